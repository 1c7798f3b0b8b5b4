//! The filters and the JSON of services.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use serde::Serialize;

use super::{Selection, unsynced};
use crate::api::parameters::{ParameterError, Parameters};
use crate::api::{Node, Refusal};
use crate::model::{
    Cluster, DomainEntry, Label, MemberCluster, ObjectKey, Platform, Pod, Selector, ServiceKey,
    SourceId,
};
use crate::plugins::ServiceZones;
use crate::store::{Inventory, Journal, LeftOutRef, PortRef, ServiceRef};

/// The filters of a request for services. A filter that is `None` matches every service.
pub struct Services {
    /// Ids, or `*`. Without the parameter, it is the local cluster's.
    clusters: Vec<String>,
    local_id: Label,
    namespaces: Option<Vec<String>>,
    names: Option<Vec<String>>,
    kinds: Option<Vec<Platform>>,
    addresses: Option<Vec<IpAddr>>,
    /// A part of `name.namespace`, or a whole address.
    search: Option<String>,
    selector: Selector,
    zones: Arc<ServiceZones>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct ServiceView<'a> {
    cluster: &'a Label,
    namespace: &'a Label,
    name: &'a Label,
    kind: &'static str,
    exported: bool,
    domain: Option<String>,
    labels: BTreeMap<&'a str, &'a str>,
    addresses: Vec<IpAddr>,
    aliases: Vec<String>,
    external_name: Option<String>,
    ports: Vec<PortRef<'a>>,
    endpoints: Vec<EndpointView<'a>>,
    left_out: Vec<LeftOutView<'a>>,
    objects: Vec<ObjectView>,
}

#[derive(Serialize)]
struct EndpointView<'a> {
    address: IpAddr,
    hostname: Option<&'a str>,
    ports: Vec<PortRef<'a>>,
}

#[derive(Serialize)]
pub struct LeftOutView<'a> {
    address: Option<IpAddr>,
    name: &'a str,
    reason: &'static str,
}

impl<'a> From<LeftOutRef<'a>> for LeftOutView<'a> {
    fn from(each: LeftOutRef<'a>) -> Self {
        Self {
            address: each.address,
            name: each.name,
            reason: each.why.as_str(),
        }
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ObjectView {
    pub source: String,
    id: String,
    /// The object that is served in its place.
    #[serde(skip_serializing_if = "Option::is_none")]
    displaced_by: Option<String>,
}

impl ObjectView {
    pub fn of(key: &ObjectKey) -> Self {
        Self {
            source: key.source.to_string(),
            id: key.id.to_string(),
            displaced_by: None,
        }
    }

    pub fn all_of(service: &ServiceRef<'_>) -> impl Iterator<Item = Self> {
        let displaced: BTreeMap<_, _> = service.displaced().collect();
        service.objects().map(move |key| Self {
            displaced_by: displaced.get(&key).map(ToString::to_string),
            ..Self::of(&key)
        })
    }
}

fn has_address(service: &ServiceRef<'_>, wanted: &[IpAddr]) -> bool {
    let own = service.cluster_ips();
    let left_out = service.left_out().filter_map(|each| each.address);
    own.chain(service.endpoints().map(|each| each.address()))
        .chain(left_out)
        .any(|each| wanted.contains(&each))
}

fn parse_key(text: &str) -> Option<ServiceKey> {
    let (cluster, text) = match text.split_once('.') {
        Some((id, rest)) => (Cluster::Member(id.parse().ok()?), rest),
        None => (Cluster::Local, text),
    };
    let mut parts = text.split('/');
    let (platform, namespace, name) = (
        parts.next()?.parse().ok()?,
        parts.next()?.parse().ok()?,
        parts.next()?.parse().ok()?,
    );
    Some(ServiceKey::new(cluster, platform, namespace, name))
}

impl Services {
    fn id_of<'a>(&'a self, cluster: &'a Cluster) -> &'a Label {
        cluster.member().unwrap_or(&self.local_id)
    }

    fn selects(&self, service: &ServiceRef<'_>) -> bool {
        let key = service.key();
        let has = |wanted: &Option<Vec<String>>, own: &Label| {
            wanted.as_ref().is_none_or(|all| {
                all.iter()
                    .any(|each| each.eq_ignore_ascii_case(own.as_str()))
            })
        };
        let is_found = |text: &String| match text.parse() {
            Ok(address) => has_address(service, &[address]),
            Err(_) => format!("{}.{}", key.name(), key.namespace()).contains(text),
        };
        self.has_cluster(key.cluster())
            && has(&self.namespaces, key.namespace())
            && has(&self.names, key.name())
            && self
                .kinds
                .as_ref()
                .is_none_or(|all| all.contains(&key.platform()))
            && service.is_defined()
            && self
                .addresses
                .as_ref()
                .is_none_or(|all| has_address(service, all))
            && self.search.as_ref().is_none_or(is_found)
            && service.is_selected_by(&self.selector)
    }

    fn has_cluster(&self, cluster: &Cluster) -> bool {
        let id = self.id_of(cluster).as_str();
        self.clusters
            .iter()
            .any(|each| each == "*" || each.eq_ignore_ascii_case(id))
    }
}

impl Selection for Services {
    type Item = ServiceRef<'static>;

    fn new(node: &Node, mut parameters: Parameters, _: bool) -> Result<Self, ParameterError> {
        let local_id = node.settings.load().cluster_id.clone();
        let this = Self {
            clusters: parameters
                .any("cluster")?
                .unwrap_or_else(|| vec![local_id.to_string()]),
            local_id,
            namespaces: parameters.any("namespace")?,
            names: parameters.any("name")?,
            kinds: parameters.any("kind")?,
            addresses: parameters.any("address")?,
            search: parameters
                .one::<String>("search")?
                .map(|text| text.to_ascii_lowercase()),
            selector: parameters.one("labelSelector")?.unwrap_or_default(),
            zones: Arc::clone(&node.settings.load().services),
        };
        parameters.finish("cluster, namespace, name, kind, address, search and labelSelector")?;
        Ok(this)
    }

    fn unavailable(_: &Node, inventory: &Inventory) -> Option<Refusal> {
        (!inventory.synced().services).then(|| unsynced("services"))
    }

    fn is_from(&self, source: &SourceId) -> bool {
        ![
            Pod::source(),
            DomainEntry::source(),
            MemberCluster::source(),
        ]
        .contains(source)
            && self.has_cluster(&source.cluster)
    }

    fn journal(inventory: &Inventory) -> &Journal<ServiceRef<'static>> {
        inventory.service_changes()
    }

    fn after<'a>(
        &'a self,
        inventory: &'a Inventory,
        last: &str,
    ) -> impl Iterator<Item = ServiceRef<'static>> + 'a {
        inventory
            .services(parse_key(last))
            .filter(|each| self.selects(each))
            .map(ServiceRef::into_owned)
    }

    fn key(service: &ServiceRef<'static>) -> String {
        let key = service.key();
        let member = key.cluster().member().map(|id| format!("{id}."));
        format!(
            "{}{}/{key}",
            member.unwrap_or_default(),
            key.platform().as_str()
        )
    }

    fn matches(&self, service: &ServiceRef<'static>) -> bool {
        self.selects(service)
    }

    fn json(&self, service: &ServiceRef<'static>) -> String {
        let key = service.key();
        let endpoints = service.endpoints().map(|each| EndpointView {
            address: each.address(),
            hostname: each.hostname(),
            ports: each.ports().collect(),
        });
        let view = ServiceView {
            cluster: self.id_of(key.cluster()),
            namespace: key.namespace(),
            name: key.name(),
            kind: key.platform().as_str(),
            exported: service.is_exported(),
            domain: self.zones.name_of(&key, None).map(|name| name.to_string()),
            labels: service.labels().collect(),
            addresses: service.cluster_ips().collect(),
            aliases: service.aliases().map(|name| name.to_string()).collect(),
            external_name: service.external_name().map(|name| name.to_string()),
            ports: service.ports().collect(),
            endpoints: endpoints.collect(),
            left_out: service.left_out().map(Into::into).collect(),
            objects: ObjectView::all_of(service).collect(),
        };
        serde_json::to_string(&view).unwrap_or_default()
    }
}
