//! What a name in an external zone stands for, and how `explain` says so.

use std::net::IpAddr;

use itertools::Itertools;

use super::{K8sExternal, Zone};
use crate::model::{
    Aspect, Cluster, External, Fact, Label, Name, ObjectKey, Platform, ServiceKeyRef,
};
use crate::plugins::reverse::{MAX_POINTERS, address_of, is_partial_address};
use crate::plugins::services::{Lookup, host_label};
use crate::query::{Query, Step};
use crate::store::{EndpointRef, PortRef, ServiceRef};

/// All that the answer for one name is made from.
pub struct Search<'a> {
    pub plugin: &'a K8sExternal,
    pub zone: &'a Zone,
    pub query: Query<'a>,
    pub lookup: Lookup<'a>,
}

pub enum Target<'a> {
    /// With the reason.
    Absent(&'static str),
    /// A name that has no records, only names below it.
    Empty,
    Top,
    NameServer,
    /// The names of the Services that have an address.
    Pointers(Vec<Name>),
    Exposed(Exposed<'a>, Below<'a>),
    Endpoints(ServiceRef<'a>, Below<'a>),
}

/// A Service that has an external address or a load balancer.
pub struct Exposed<'a> {
    pub service: ServiceRef<'a>,
    pub object: &'a ObjectKey,
    pub external: &'a External,
}

/// The labels in front of a Service's name.
#[derive(Clone, Copy)]
pub enum Below<'a> {
    Nothing,
    Host(&'a [u8]),
    Port { name: &'a [u8], protocol: &'a [u8] },
}

impl Below<'_> {
    pub fn takes_port(self, port: PortRef<'_>) -> bool {
        let Self::Port { name, protocol } = self else {
            return true;
        };
        port.name.map(str::as_bytes) == Some(name) && port.protocol.as_bytes() == protocol
    }

    /// A name without a port also stands for what has no ports.
    fn takes_any<'p>(self, mut ports: impl Iterator<Item = PortRef<'p>>) -> bool {
        !matches!(self, Self::Port { .. }) || ports.any(|port| self.takes_port(port))
    }

    pub fn endpoints<'s>(
        self,
        service: &'s ServiceRef<'_>,
    ) -> impl Iterator<Item = EndpointRef<'s>> {
        service.endpoints().filter(move |each| match self {
            Self::Host(label) => host_label(*each).as_bytes() == label,
            _ => self.takes_any(each.ports()),
        })
    }
}

impl<'a> Search<'a> {
    pub fn is_synced(&self) -> bool {
        let store = self.query.store();
        store.synced().services
            && store.has_listed(Aspect::External)
            && self.lookup.unlisted().is_none()
    }

    /// `depth` is how many labels the name has in front of the zone.
    pub fn target(&self, depth: usize) -> Target<'a> {
        let (name, zone) = (self.query.name, self.zone);
        if depth == 0 {
            return Target::Top;
        } else if name == zone.name_server.as_ref() {
            return Target::NameServer;
        } else if name == zone.apex.as_ref() {
            return Target::Empty;
        } else if name.is_in(&zone.apex) {
            return Target::Absent("The name server is the only name below the apex.");
        } else if let Some(address) = address_of(name) {
            return self.pointers(address);
        } else if is_partial_address(name) && !self.plugin.settings.fallthrough.cover(name) {
            return Target::Empty;
        }
        let bare = |label: &'a [u8]| label.strip_prefix(b"_").unwrap_or(label);
        let labels: smallvec::SmallVec<[_; 4]> = name.labels().take(depth).collect();
        let (below, service, namespace) = match labels[..] {
            [namespace] if self.lookup.has_namespace_object(&Cluster::Local, namespace) => {
                return Target::Empty;
            }
            [_] => return Target::Absent("There is no such namespace, or it is left out."),
            [service, namespace] => (Below::Nothing, service, namespace),
            [host, service, namespace] => (Below::Host(bare(host)), service, namespace),
            [name, protocol, service, namespace] => {
                let (name, protocol) = (bare(name), bare(protocol));
                (Below::Port { name, protocol }, service, namespace)
            }
            _ => {
                return Target::Absent(
                    "A name has at most two labels in front of service.namespace.",
                );
            }
        };
        match self.service(namespace, service) {
            Some(service) => self.below(service, below),
            None => Target::Absent("There is no such Service, or it is left out."),
        }
    }

    fn service(&self, namespace: &[u8], name: &[u8]) -> Option<ServiceRef<'a>> {
        let service = self.query.store().service(ServiceKeyRef {
            cluster: &Cluster::Local,
            platform: Platform::Kubernetes,
            namespace,
            name,
        });
        self.lookup
            .as_served(service.filter(ServiceRef::is_defined)?)
    }

    pub fn exposed(&self, service: &ServiceRef<'a>) -> Option<Exposed<'a>> {
        let key = service.key_ref();
        let mut all = (self.query.store()).details(Aspect::External, key.namespace, key.name);
        all.find_map(|(object, fact)| match fact {
            Fact::External(external) => Some(Exposed {
                service: service.clone(),
                object,
                external,
            }),
            _ => None,
        })
    }

    fn below(&self, service: ServiceRef<'a>, below: Below<'a>) -> Target<'a> {
        if let Some(exposed) = self.exposed(&service) {
            return match below.takes_any(exposed.external.ports.iter().map(PortRef::of)) {
                true => Target::Exposed(exposed, below),
                false => Target::Absent("The Service has no such port."),
            };
        }
        let names_endpoints = service.is_headless() || matches!(below, Below::Host(_));
        if !self.plugin.settings.has_headless || !names_endpoints {
            return Target::Absent("The Service has no external IP and no load balancer.");
        }
        let has_any = below.endpoints(&service).next().is_some();
        match has_any {
            true => Target::Endpoints(service, below),
            false => Target::Absent("The Service has no such ready endpoint."),
        }
    }

    fn pointers(&self, address: IpAddr) -> Target<'a> {
        let name_of = |(namespace, name): &(Label, Label)| {
            let (namespace, name) = (namespace.as_bytes(), name.as_bytes());
            self.service(namespace, name)?;
            self.plugin.primary.as_ref().child(&[name, namespace]).ok()
        };
        let all = self.query.store().exposed_at(address).filter_map(name_of);
        match Vec::from_iter(all.take(MAX_POINTERS)) {
            none if none.is_empty() => Target::Absent("No Service has this external address."),
            names => Target::Pointers(names),
        }
    }

    /// The external addresses of the Services that lead to this server, or without any, its own.
    pub fn name_server_addresses(&self) -> Vec<IpAddr> {
        let of = |service: &ServiceRef<'a>| match self.exposed(service) {
            Some(exposed) => exposed.external.addresses.to_vec(),
            None if self.plugin.settings.has_headless && service.is_headless() => {
                service.endpoints().map(EndpointRef::address).collect()
            }
            None => Vec::new(),
        };
        match Vec::from_iter(
            self.lookup
                .own_services()
                .iter()
                .flat_map(of)
                .sorted()
                .dedup(),
        ) {
            none if none.is_empty() => self.lookup.own_addresses(),
            found => found,
        }
    }

    pub fn step(&self, target: &Target<'_>) -> Step {
        let mut step = match target {
            Target::Absent(why) => Step::new("absent", *why),
            Target::Empty => Step::new("zone", "It exists because names below it can."),
            Target::Top | Target::NameServer => {
                Step::new("zone", "It is one of the zone's own names.")
            }
            Target::Pointers(_) => Step::new("address", "It is an external address of a Service."),
            Target::Exposed(..) => Step::new(
                "external",
                "It has the Service's external IPs, and those of its load balancers.",
            ),
            Target::Endpoints(..) => Step::new(
                "endpoints",
                "With headless, a Service without an external address has its ready endpoints.",
            ),
        };
        match target {
            Target::Absent(_) => step.rests_on_all_sources = true,
            Target::Exposed(exposed, _) => {
                step.services.push(exposed.service.clone().into_owned());
                step.objects.push(exposed.object.clone());
            }
            Target::Endpoints(service, _) => step.services.push(service.clone().into_owned()),
            _ => {}
        }
        step
    }
}
