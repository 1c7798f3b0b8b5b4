//! Facts about Kubernetes objects that only some options of a Corefile need, such as a Service's
//! external addresses.
//!
//! Each [`Aspect`] has a source of its own, which runs only if an option needs it. A detail is
//! stored as a slice without endpoints, with the fact in a label. That is an object of format 1, so
//! a release that knows nothing of details stores it, gets the same digest, and serves none of it.

use std::net::IpAddr;

use base64::prelude::{BASE64_STANDARD_NO_PAD as BASE64, Engine};
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use super::{
    Claim, Cluster, Endpoint, EndpointSet, Label, Labels, Name, NamespaceRules, Object, ObjectId,
    Platform, Port, SourceId, Standing,
};

/// No label of Kubernetes has a space in its key.
const LABEL: &str = "bcsdns detail";

/// One sort of detail.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Aspect {
    External,
    Imports,
    ImportedEndpoints,
    Zones,
    PodNames,
    NamespaceLabels,
}

impl Aspect {
    pub const ALL: [Self; 6] = [
        Self::External,
        Self::Imports,
        Self::ImportedEndpoints,
        Self::Zones,
        Self::PodNames,
        Self::NamespaceLabels,
    ];

    /// With the dot, it is no library source's name.
    pub fn source_name(self) -> &'static str {
        match self {
            Self::External => "external.services",
            Self::Imports => "imported.services",
            Self::ImportedEndpoints => "imported.endpointslices",
            Self::Zones => "zonal.endpointslices",
            Self::PodNames => "named.endpointslices",
            Self::NamespaceLabels => "labelled.namespaces",
        }
    }

    /// What `source` holds, if it holds details.
    pub fn of(source: &SourceId) -> Option<Self> {
        let mut all = Self::ALL.into_iter();
        all.find(|each| source.cluster == Cluster::Local && each.source_name() == source.name)
    }

    /// The object that a source has beside its details. Its id sorts last, so it is written after
    /// the rest of the first list, and whoever holds it has them all.
    pub fn end_of_list(self) -> (ObjectId, Object) {
        let detail = Detail {
            namespace: Label::DEFAULT,
            name: Label::DEFAULT,
            fact: Fact::Listed(self),
        };
        (ObjectId::new("~listed"), detail.into())
    }
}

/// A fact, and the service that it is about. A namespace's goes by the namespace's name twice.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Detail {
    pub namespace: Label,
    pub name: Label,
    pub fact: Fact,
}

/// A release passes over a variant that it cannot read. So add variants, and change none.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Fact {
    /// See [`Aspect::end_of_list`].
    Listed(Aspect),
    External(External),
    Import(Import),
    ImportedEndpoints(ImportedEndpoints),
    /// The topology zone of each address in a slice, in lower case. It is sorted.
    Zones(Box<[(IpAddr, SmolStr)]>),
    /// The pod at each address in a slice that has no hostname. It is sorted.
    PodNames(Box<[(IpAddr, Label)]>),
    NamespaceLabels(Labels),
    /// It stands for the Namespace itself, in the Namespace's own source, and so is of no aspect.
    AnnotatedNamespace(NamespaceRules),
    /// The same for one whose names are not served. Its rules still count.
    UnservedNamespace(NamespaceRules),
}

/// How a Service is reached from outside: its `externalIPs`, and its load balancers.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct External {
    pub addresses: Box<[IpAddr]>,
    /// Of the load balancers that have no address.
    pub hostnames: Box<[Name]>,
    pub ports: Box<[Port]>,
}

/// A ServiceImport of the Multi-Cluster Services API.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Import {
    pub is_headless: bool,
    pub addresses: Box<[IpAddr]>,
    pub ports: Box<[Port]>,
}

/// One slice of a ServiceImport.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ImportedEndpoints {
    /// The cluster that exports them, if the slice says.
    pub cluster: Option<Label>,
    pub labels: Labels,
    pub endpoints: Box<[Endpoint]>,
    /// As in [`Fact::PodNames`].
    pub pod_names: Box<[(IpAddr, Label)]>,
    pub ports: Box<[Port]>,
}

impl Fact {
    pub fn aspect(&self) -> Option<Aspect> {
        Some(match self {
            Self::Listed(aspect) => *aspect,
            Self::External(_) => Aspect::External,
            Self::Import(_) => Aspect::Imports,
            Self::ImportedEndpoints(_) => Aspect::ImportedEndpoints,
            Self::Zones(_) => Aspect::Zones,
            Self::PodNames(_) => Aspect::PodNames,
            Self::NamespaceLabels(_) => Aspect::NamespaceLabels,
            Self::AnnotatedNamespace(_) | Self::UnservedNamespace(_) => return None,
        })
    }
}

impl From<Detail> for Object {
    fn from(detail: Detail) -> Self {
        let fact = BASE64.encode(super::encode(&detail.fact));
        Self::Endpoints(EndpointSet {
            claim: Claim {
                platform: Platform::Kubernetes,
                namespace: detail.namespace,
                name: detail.name,
                standing: Standing::Own,
                labels: Labels::from_iter([(LABEL, fact)]),
                exported: false,
            },
            endpoints: [].into(),
            ports: [].into(),
            left_out: [].into(),
        })
    }
}

impl Object {
    fn encoded_fact(&self) -> Option<(&Claim, &str)> {
        match self {
            Self::Endpoints(EndpointSet { claim, .. })
                if claim.platform == Platform::Kubernetes =>
            {
                Some((claim, claim.labels.get(LABEL)?))
            }
            _ => None,
        }
    }

    /// Whether it holds a detail, which may be one of a later release.
    pub fn is_detail(&self) -> bool {
        self.encoded_fact().is_some()
    }

    pub fn detail(&self) -> Option<Detail> {
        let (claim, text) = self.encoded_fact()?;
        Some(Detail {
            namespace: claim.namespace.clone(),
            name: claim.name.clone(),
            fact: rmp_serde::from_slice(&BASE64.decode(text).ok()?).ok()?,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_fact_is_stored_as_it_always_was() {
        let (address, label) = (IpAddr::from([192, 0, 2, 1]), Label::LOCAL);
        let (addresses, labels) = (Box::from([address]), Labels::from_iter([("k", "v")]));
        let ports = Box::from([Port {
            name: None,
            protocol: Label::TCP,
            number: 80.try_into().unwrap(),
        }]);
        let facts = [
            Fact::Listed(Aspect::Imports),
            Fact::External(External {
                addresses: Box::clone(&addresses),
                hostnames: ["lb.test".parse().unwrap()].into(),
                ports: Box::clone(&ports),
            }),
            Fact::Import(Import {
                is_headless: false,
                addresses,
                ports: Box::clone(&ports),
            }),
            Fact::ImportedEndpoints(ImportedEndpoints {
                cluster: Some(label.clone()),
                labels: labels.clone(),
                endpoints: [].into(),
                pod_names: [(address, label.clone())].into(),
                ports,
            }),
            Fact::Zones([(address, "a".into())].into()),
            Fact::PodNames([(address, label)].into()),
            Fact::NamespaceLabels(labels),
            Fact::AnnotatedNamespace(NamespaceRules {
                visible_to: Some([Label::LOCAL].into()),
                outside_names: Some(["a.test".parse().unwrap()].into()),
            }),
            Fact::UnservedNamespace(NamespaceRules::default()),
        ];
        let stored = facts.map(|fact| BASE64.encode(crate::model::encode(&fact)));
        let released = [
            "gaZMaXN0ZWSnSW1wb3J0cw",
            "gahFeHRlcm5hbJORgaJWNJTMwAACAZHECQJsYgR0ZXN0AJGTwKN0Y3BQ",
            "gaZJbXBvcnSTwpGBolY0lMzAAAIBkZPAo3RjcFA",
            "gbFJbXBvcnRlZEVuZHBvaW50c5WlbG9jYWykawB2AJCRkoGiVjSUzMAAAgGlbG9jYWyRk8CjdGNwUA",
            "gaVab25lc5GSgaJWNJTMwAACAaFh",
            "gahQb2ROYW1lc5GSgaJWNJTMwAACAaVsb2NhbA",
            "ga9OYW1lc3BhY2VMYWJlbHOkawB2AA",
            "gbJBbm5vdGF0ZWROYW1lc3BhY2WSkaVsb2NhbJHECAFhBHRlc3QA",
            "gbFVbnNlcnZlZE5hbWVzcGFjZZLAwA",
        ];
        assert_eq!(stored, released);
    }

    #[test]
    fn a_detail_of_a_later_release_is_known_as_one_and_passed_over() {
        let (_, mut object) = Aspect::Zones.end_of_list();
        assert_eq!(object.detail().unwrap().fact, Fact::Listed(Aspect::Zones));
        let Object::Endpoints(set) = &mut object else {
            panic!("{object:?} is no slice");
        };
        let later = BASE64.encode(crate::model::encode(&"Later"));
        set.claim.labels = Labels::from_iter([(LABEL, later)]);
        assert_eq!((object.is_detail(), object.detail()), (true, None));
    }
}
