//! What a name in one of the cluster's zones stands for.

use std::net::IpAddr;

use smallvec::SmallVec;

use super::zonal::Zonal;
use super::zone::undash;
use super::{ClusterName, Lookup, Scope};
use crate::config::PodNames;
use crate::model::{Aspect, Cluster, Name, Platform, ServiceKeyRef};
use crate::store::{EndpointRef, PortRef, ServiceRef};

/// A wildcard over more services than this is refused: their addresses fit in no message.
const MAX_WILDCARD_SERVICES: usize = 4096;

pub(super) type Services<'a> = SmallVec<[ServiceRef<'a>; 1]>;

pub(super) enum Node<'a> {
    Absent,
    /// A wildcard that matches too many services.
    TooWide,
    /// A pod's name, before pods have been listed.
    Unverified,
    /// A name that rests on details, before those have been listed.
    Unlisted(Aspect),
    /// A name that has no records, only names below it.
    Empty,
    Apex,
    Version,
    Addresses(Vec<IpAddr>),
    Alias(Name),
    Services(Services<'a>),
    Host(Services<'a>, Host<'a>),
    Ports(Services<'a>, PortPattern<'a>),
    Zonal(Box<Zonal<'a>>),
}

/// The label in front of a service's name, which picks some of its endpoints.
#[derive(Clone, Copy)]
pub(super) struct Host<'a> {
    label: &'a [u8],
    address: Option<IpAddr>,
}

impl Host<'_> {
    /// A Kubernetes endpoint has one name. A BCS endpoint answers to its address as well.
    fn matches(&self, service: &ServiceRef<'_>, endpoint: EndpointRef<'_>) -> bool {
        let hostname = endpoint.hostname().map(str::as_bytes);
        let goes_by_address = hostname.is_none() || !service.is_kubernetes();
        hostname == Some(self.label)
            || (goes_by_address && self.address == Some(endpoint.address()))
    }

    pub fn addresses(&self, services: &[ServiceRef<'_>]) -> impl Iterator<Item = IpAddr> {
        services.iter().flat_map(move |service| {
            let all = service.endpoints();
            all.filter_map(move |each| self.matches(service, each).then_some(each.address()))
        })
    }
}

/// Which ports a name stands for. `None` stands for any.
#[derive(Default)]
pub(super) struct PortPattern<'a> {
    name: Option<&'a [u8]>,
    protocol: Option<&'a [u8]>,
    host: Option<Host<'a>>,
}

impl<'a> PortPattern<'a> {
    /// Reads `_port._proto`.
    fn parse(name: Option<&'a [u8]>, protocol: &'a [u8], wildcards: bool) -> Option<Self> {
        let part = |label: &'a [u8]| match label {
            b"*" if wildcards => Some(None),
            _ => label.strip_prefix(b"_").map(Some),
        };
        Some(Self {
            name: name.map_or(Some(None), part)?,
            protocol: part(protocol)?,
            host: None,
        })
    }

    pub fn of_host(host: Host<'a>) -> Self {
        let host = Some(host);
        Self {
            host,
            ..Self::default()
        }
    }

    fn matches(&self, port: PortRef<'_>) -> bool {
        let name = port.name.map(str::as_bytes);
        self.name.is_none_or(|wanted| name == Some(wanted))
            && (self.protocol).is_none_or(|wanted| wanted == port.protocol.as_bytes())
    }

    /// The matching ports, each with the endpoint that has it, unless it is the service's own.
    pub fn select<'s>(
        &self,
        service: &'s ServiceRef<'_>,
    ) -> impl Iterator<Item = (PortRef<'s>, Option<EndpointRef<'s>>)> {
        let are_own = service.is_virtual() && self.host.is_none();
        let own = service.ports().take_while(move |_| are_own);
        let others = (service.endpoints().take_while(move |_| !are_own))
            .filter(move |each| self.host.is_none_or(|host| host.matches(service, *each)))
            .flat_map(|each| each.ports().map(move |port| (port, Some(each))));
        let all = own.map(|port| (port, None)).chain(others);
        all.filter(|(port, _)| self.matches(*port))
    }

    fn matches_any(&self, services: &[ServiceRef<'_>]) -> bool {
        services.iter().any(|s| self.select(s).next().is_some())
    }
}

pub(super) fn present<'a>(exists: bool) -> Node<'a> {
    if exists { Node::Empty } else { Node::Absent }
}

/// What one or two `labels` in front of the name of `services` stand for.
pub(super) fn below_services<'a>(
    services: Services<'a>,
    labels: &[&'a [u8]],
    wildcards: bool,
) -> Node<'a> {
    match *labels {
        [label] => {
            let address = undash(label);
            let host = Host { label, address };
            if host.addresses(&services).next().is_some() {
                return Node::Host(services, host);
            }
            let ports = PortPattern::parse(None, label, wildcards);
            present(ports.is_some_and(|ports| ports.matches_any(&services)))
        }
        [port, protocol] => match PortPattern::parse(Some(port), protocol, wildcards) {
            Some(ports) if ports.matches_any(&services) => Node::Ports(services, ports),
            _ => Node::Absent,
        },
        _ => Node::Absent,
    }
}

impl<'a> Lookup<'a> {
    pub(super) fn node(&self, name: &ClusterName<'a>) -> Node<'a> {
        let (zones, options) = (self.zones, &self.zones.options);
        if let Some(aspect) = self.unlisted()
            && let [_, .., b"svc" | b"pod"] = name.labels[..]
            && !name.is_short
        {
            return Node::Unlisted(aspect);
        }
        let is_bcs = name.zone.platform == Platform::Bcs;
        let wildcards = zones.wildcards && is_bcs && !name.is_short;
        let pods = options.pods != PodNames::Disabled && name.has_pod_names();
        let (below, service, namespace) = match name.labels[..] {
            [] => return Node::Apex,
            [b"dns-version"] => return Node::Version,
            [b"svc" | b"dns"] => return Node::Empty,
            [b"ns", b"dns"] => return Node::Addresses(self.name_server_addresses()),
            [b"*", b"svc"] => return present(wildcards),
            [namespace, b"svc"] => return present(self.has_namespace(name, namespace)),
            [b"pod"] => return present(name.has_pod_names()),
            [namespace, b"pod"] => return present(pods && self.has_namespace(name, namespace)),
            [_, _, b"pod"]
                if pods && options.pods == PodNames::Verified && !self.store.synced().pods =>
            {
                return Node::Unverified;
            }
            [pod, namespace, b"pod"] if pods => {
                let address = undash(pod).filter(|&address| match options.pods {
                    PodNames::Verified => {
                        let mut pods = self.store.pods_at(address);
                        pods.any(|pod| pod.view().namespace().as_bytes() == namespace)
                            && self.hides_namespace(&Cluster::Local, namespace).is_none()
                    }
                    _ => self.has_namespace(name, namespace),
                });
                return address.map_or(Node::Absent, |address| Node::Addresses(vec![address]));
            }
            [ref front @ .., b"_zone", service, namespace, b"svc"]
                if options.is_zonal && name.is_local() && !is_bcs =>
            {
                return self.zonal(name, front, (namespace, service));
            }
            [ref below @ .., service, namespace, b"svc"] if below.len() <= 2 => {
                (below, service, namespace)
            }
            _ => return Node::Absent,
        };

        if name.scope == Scope::Imports {
            return self.imported(below, (namespace, service));
        }
        let Some(services) = self.select(name, service, namespace, wildcards) else {
            return Node::TooWide;
        };
        let Some(first) = services.first() else {
            return Node::Absent;
        };
        if !below.is_empty() {
            return below_services(services, below, wildcards);
        }
        match first.external_name() {
            Some(target) => Node::Alias(self.as_meant_in(first.cluster(), target)),
            None => Node::Services(services),
        }
    }

    pub fn is_absent(&self, name: &ClusterName<'a>) -> bool {
        matches!(self.node(name), Node::Absent)
    }

    /// Manifests need not declare a namespace, so its services prove it too.
    pub(super) fn has_namespace(&self, name: &ClusterName<'_>, namespace: &[u8]) -> bool {
        let is_shown = |service: &ServiceRef<'_>| self.hides(service).is_none();
        let cluster = match name.scope {
            Scope::One(cluster) => cluster,
            Scope::Imports => &Cluster::Local,
            Scope::Set => return self.store.exports(namespace, None).any(|it| is_shown(&it)),
        };
        let has_services = |platform| {
            let mut services = self
                .store
                .services_in_namespace(cluster, platform, namespace);
            services.any(|service| service.has_targets() && is_shown(&service))
        };
        (!name.is_short && self.has_namespace_object(cluster, namespace))
            || name.platforms().any(has_services)
    }

    /// Whether the cluster has this Namespace, and the block does not leave it out.
    pub fn has_namespace_object(&self, cluster: &Cluster, namespace: &[u8]) -> bool {
        self.store.has_namespace(cluster, namespace)
            && self.hides_namespace(cluster, namespace).is_none()
    }

    /// The services that two labels stand for and that have a name. It is `None` if they are too
    /// many, or must be read on the slow lane.
    fn select(
        &self,
        asked: &ClusterName<'a>,
        name: &[u8],
        namespace: &[u8],
        wildcards: bool,
    ) -> Option<Services<'a>> {
        fn bounded<'a>(all: impl Iterator<Item = ServiceRef<'a>>) -> Option<Services<'a>> {
            let all: Services = all.take(MAX_WILDCARD_SERVICES + 1).collect();
            (all.len() <= MAX_WILDCARD_SERVICES).then_some(all)
        }
        let served = |mut services: Services<'a>| {
            services.retain(|service| service.has_targets() && !self.is_ignored(service));
            Some(services)
        };
        let (Scope::One(cluster), store) = (asked.scope, self.store) else {
            return served(self.union(namespace, name));
        };
        let defined = |platform| {
            let key = ServiceKeyRef {
                cluster,
                platform,
                namespace,
                name,
            };
            self.as_served(store.service(key).filter(|service| service.is_defined())?)
        };
        served(match (name, namespace) {
            (b"*", _) | (_, b"*") if wildcards && !self.query.may_take_long() => return None,
            (b"*", b"*") if wildcards => bounded(store.bcs_services(cluster))?,
            (b"*", _) if wildcards => {
                bounded(store.services_in_namespace(cluster, Platform::Bcs, namespace))?
            }
            (_, b"*") if wildcards => bounded(store.bcs_services_named(cluster, name))?,
            _ => Services::from_iter(asked.platforms().find_map(defined)),
        })
    }

    pub(super) fn is_ignored(&self, service: &ServiceRef<'_>) -> bool {
        self.zones.options.ignores_empty
            && service.allocated_addresses().next().is_some()
            && service.endpoints().next().is_none()
    }
}
