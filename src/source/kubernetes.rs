//! Converts Kubernetes' own Services, EndpointSlices and Namespaces.

use std::collections::BTreeSet;
use std::net::IpAddr;

use k8s_openapi::Resource;
use k8s_openapi::api::{core, discovery};
use serde_json::Value;

use super::field::{Field, FieldError};
use super::parts::{exported, optional, ports, usable};
use super::{Conversion, Kind, PodIndex};
use crate::BoxError;
use crate::model::{
    Claim, Endpoint, EndpointSet, Label, Labels, LeftOut, NameError, Object, Omission, Platform,
    PodMark, Selector, ServiceSpec, Standing, Timestamp,
};

pub(super) const SERVICE_NAME_LABEL: &str = "kubernetes.io/service-name";
const HEADLESS_LABEL: &str = "service.kubernetes.io/headless";
const TRIGGER_ANNOTATION: &str = "endpoints.kubernetes.io/last-change-trigger-time";

pub const SERVICE: Kind =
    kind::<core::v1::Service>(|value, intake| convert(value, intake, service));
pub const ENDPOINT_SLICE: Kind = kind::<discovery::v1::EndpointSlice>(|value, intake| {
    let mut conversion = convert(value, intake, slice)?;
    conversion.triggered_at = headless_trigger(&value["metadata"]);
    Some(conversion)
});
pub const NAMESPACE: Kind =
    kind::<core::v1::Namespace>(|value, intake| convert(value, intake, super::namespace::read));

pub(super) const fn kind<R: Resource>(convert: fn(&Value, &Intake) -> Option<Conversion>) -> Kind {
    Kind {
        platform: Platform::Kubernetes,
        group: R::GROUP,
        version: R::VERSION,
        kind: R::KIND,
        plural: R::URL_PATH_SEGMENT,
        is_named_by_uid: false,
        convert,
    }
}

/// Which Kubernetes objects are taken in, and how.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Intake {
    /// Empty for all.
    pub namespaces: BTreeSet<Label>,
    /// For Services and slices, which inherit their Service's labels.
    pub labels: Selector,
    /// Call an endpoint without a hostname by its pod's name.
    pub pod_names: bool,
    /// Besides those that pods always have.
    pub pod_indexes: BTreeSet<PodIndex>,
}

impl Intake {
    pub(super) fn takes_namespace(&self, name: &Label) -> bool {
        self.namespaces.is_empty() || self.namespaces.contains(name)
    }

    /// The object's namespace and labels, if it passes the filters.
    pub(super) fn admit(
        &self,
        metadata: &Field<'_>,
    ) -> Result<Option<(Label, Labels)>, FieldError> {
        let namespace = metadata
            .get("namespace")?
            .parse()?
            .unwrap_or(Label::DEFAULT);
        let labels = metadata.get("labels")?.labels()?;
        let taken = self.takes_namespace(&namespace) && self.labels.matches(&labels);
        Ok(taken.then_some((namespace, labels)))
    }
}

/// The result of reading an object. It is `Ok(None)` if the object is not to be served.
pub(super) type Reading = Result<Option<Object>, FieldError>;

pub(super) fn convert(
    value: &Value,
    intake: &Intake,
    read: fn(&Field<'_>, &Intake, &mut Vec<FieldError>) -> Reading,
) -> Option<Conversion> {
    let mut flaws = Vec::new();
    match read(&Field::root(value), intake, &mut flaws) {
        Ok(object) => Some(Conversion::usable(object?, &flaws)),
        Err(cause) => Some(Conversion::rejected(cause)),
    }
}

pub(super) fn required<T: std::str::FromStr<Err: Into<BoxError>>>(
    field: &Field<'_>,
) -> Result<T, FieldError> {
    field.parse()?.ok_or_else(|| field.missing())
}

fn claim(namespace: Label, name: Label, labels: Labels) -> Claim {
    Claim {
        platform: Platform::Kubernetes,
        namespace,
        name,
        standing: Standing::Own,
        exported: false,
        labels,
    }
}

fn service(root: &Field<'_>, intake: &Intake, flaws: &mut Vec<FieldError>) -> Reading {
    let (metadata, spec) = (root.get("metadata")?, root.get("spec")?);
    let Some((namespace, labels)) = intake.admit(&metadata)? else {
        return Ok(None);
    };
    let external = spec
        .get("type")?
        .text()?
        .eq_ignore_ascii_case("ExternalName");
    let (addresses, external_name) = match external {
        true => (Vec::new(), Some(required(&spec.get("externalName")?)?)),
        false => (cluster_ips(&spec, flaws)?, None),
    };
    Ok(Some(Object::Service(ServiceSpec {
        claim: Claim {
            exported: exported(&metadata, flaws).unwrap_or(false),
            ..claim(namespace, required(&metadata.get("name")?)?, labels)
        },
        // Without cluster IPs, the ports that count are the slices'.
        ports: match addresses.is_empty() {
            true => [].into(),
            false => ports(&spec.get("ports")?, &["port"], flaws),
        },
        addresses: addresses.into(),
        aliases: [].into(),
        external_name,
    })))
}

/// Returns an empty list for a headless service.
fn cluster_ips(spec: &Field<'_>, flaws: &mut Vec<FieldError>) -> Result<Vec<IpAddr>, FieldError> {
    let read = |field: &Field<'_>| match field.text()?.eq_ignore_ascii_case("None") {
        true => Ok(None),
        false => required(field).map(Some),
    };
    let (list, single) = (spec.get("clusterIPs")?, spec.get("clusterIP")?);
    if list.items()?.next().is_some() {
        return usable(&list, flaws, |item, _| read(item));
    }
    if single.is_empty() {
        return Err(FieldError::Unallocated {
            path: single.to_string(),
        });
    }
    read(&single).map(Vec::from_iter)
}

/// The namespace of a slice that is taken in, and the service that its `label` names.
pub(super) fn owner_of_slice(
    root: &Field<'_>,
    intake: &Intake,
    label: &str,
) -> Result<Option<(Label, Label)>, FieldError> {
    let metadata = root.get("metadata")?;
    let Some((namespace, labels)) = intake.admit(&metadata)? else {
        return Ok(None);
    };
    // Slices of no Service, and of domain names, are for other controllers.
    let has_names = root
        .get("addressType")?
        .text()?
        .eq_ignore_ascii_case("FQDN");
    let Some(name) = labels.get(label).filter(|_| !has_names) else {
        return Ok(None);
    };
    let invalid = |cause: NameError| FieldError::Invalid {
        path: format!("the label {label}"),
        text: name.into(),
        source: cause.into(),
    };
    Ok(Some((namespace, name.parse().map_err(invalid)?)))
}

/// Unknown counts as ready. For `publishNotReadyAddresses`, the controller writes true here.
pub(super) fn is_ready(endpoint: &Field<'_>) -> Result<bool, FieldError> {
    Ok(endpoint.get("conditions")?.get("ready")?.boolean()? != Some(false))
}

fn slice(root: &Field<'_>, intake: &Intake, flaws: &mut Vec<FieldError>) -> Reading {
    let Some((namespace, name)) = owner_of_slice(root, intake, SERVICE_NAME_LABEL)? else {
        return Ok(None);
    };
    let mut left_out = BTreeSet::new();
    let endpoints = usable(&root.get("endpoints")?, flaws, |item, flaws| {
        if is_ready(item)? {
            return ready_endpoints(item, intake, flaws).map(Some);
        }
        left_out.extend(unready(item).ok());
        Ok(None)
    })?;
    Ok(Some(Object::Endpoints(EndpointSet {
        claim: claim(namespace, name, Labels::default()),
        endpoints: endpoints.concat().into(),
        ports: ports(&root.get("ports")?, &["port"], flaws),
        left_out: left_out.into_iter().collect(),
    })))
}

/// One for each of the item's addresses.
pub(super) fn ready_endpoints(
    item: &Field<'_>,
    intake: &Intake,
    flaws: &mut Vec<FieldError>,
) -> Result<Vec<Endpoint>, FieldError> {
    let mut hostname = optional(item.get("hostname")?.parse(), flaws);
    if intake.pod_names && hostname.is_none() {
        // A pod's name may be longer than a label, or have dots. That is no flaw.
        hostname = item.get("targetRef")?.get("name")?.parse().unwrap_or(None);
    }
    let addresses = usable(&item.get("addresses")?, flaws, |each, _| each.parse())?;
    let pod = pod_name(item).ok().and_then(|name| PodMark::of(&name));
    let endpoint = |address| Endpoint {
        address,
        hostname: hostname.clone(),
        reverse: true,
        ports: [].into(),
        pod,
    };
    Ok(addresses.into_iter().map(endpoint).collect())
}

fn pod_name(item: &Field<'_>) -> Result<String, FieldError> {
    Ok(item.get("targetRef")?.get("name")?.text()?.into())
}

fn unready(item: &Field<'_>) -> Result<LeftOut, FieldError> {
    let is_terminating = item.get("conditions")?.get("terminating")?.boolean()? == Some(true);
    let (hostname, addresses) = (item.get("hostname")?.text()?, item.get("addresses")?);
    Ok(LeftOut {
        address: addresses.items()?.find_map(|each| each.parse().ok()?),
        name: if hostname.is_empty() {
            pod_name(item)?.into()
        } else {
            hostname.into()
        },
        why: if is_terminating {
            Omission::Terminating
        } else {
            Omission::NotReady
        },
    })
}

/// When a pod's change made the controller write this slice of a headless service. Other
/// services' answers do not wait for their slices.
fn headless_trigger(metadata: &Value) -> Option<Timestamp> {
    metadata["labels"].get(HEADLESS_LABEL)?;
    metadata["annotations"][TRIGGER_ANNOTATION]
        .as_str()?
        .parse()
        .ok()
}

#[cfg(test)]
mod tests;
