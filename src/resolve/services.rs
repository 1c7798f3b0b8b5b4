//! The names in a cluster's zone: services, their endpoints and ports, and the zone's own records.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;

use hickory_server::proto::op::ResponseCode;
use hickory_server::proto::rr::rdata::{NS, SRV, TXT};
use hickory_server::proto::rr::{RData, Record, RecordType};
use smallvec::SmallVec;

use super::answer::{Denial, address_data, proto_name, zone_record};
use super::route::ClusterName;
use super::{Answer, Question, Resolver, Responder};
use crate::model::{Cluster, Endpoint, Label, Name, Port, ServiceKey, ServiceKeyRef};
use crate::store::{Reader, Service};

/// The version of the naming scheme that bcs-dns reports.
const SCHEMA_VERSION: &str = "1.0.0";
/// A wildcard over more services than this is refused: their addresses fit in no message.
const MAX_WILDCARD_SERVICES: usize = 4096;
/// More records than the largest message holds, so that a cut answer is still marked as cut.
const MAX_RECORDS: usize = 4200;

pub(super) type Services = SmallVec<[Arc<Service>; 1]>;

/// What a name in the cluster's zone stands for.
pub(super) enum Node<'a> {
    Absent,
    /// A wildcard that matches too many services.
    TooWide,
    /// A name that has no records, only names below it.
    Empty,
    Apex,
    Version,
    Hosts(Vec<IpAddr>),
    Services(Services),
    Ports(Services, PortPattern<'a>),
}

/// The `_port._proto` of a name; nothing stands for `*`.
pub(super) struct PortPattern<'a> {
    name: Option<&'a [u8]>,
    protocol: Option<&'a [u8]>,
}

impl<'a> PortPattern<'a> {
    fn parse(name: Option<&'a [u8]>, protocol: &'a [u8], wildcards: bool) -> Option<Self> {
        let part = |label: &'a [u8]| match label {
            b"*" if wildcards => Some(None),
            _ => label.strip_prefix(b"_").map(Some),
        };
        Some(Self {
            name: name.map_or(Some(None), part)?,
            protocol: part(protocol)?,
        })
    }

    fn matches(&self, port: &Port) -> bool {
        let name = port.name.as_ref().map(Label::as_bytes);
        self.name.is_none_or(|wanted| name == Some(wanted))
            && (self.protocol).is_none_or(|wanted| wanted == port.protocol.as_bytes())
    }

    /// The matching ports, each with the endpoint that has it, unless it is the service's own.
    fn select<'s>(
        &self,
        service: &'s Service,
    ) -> impl Iterator<Item = (&'s Port, Option<&'s Endpoint>)> {
        let (own, endpoints) = match service.virtual_spec() {
            Some(spec) => (&*spec.ports, &[][..]),
            None => (&[][..], service.endpoints()),
        };
        let own = own.iter().map(|port| (port, None));
        let others = endpoints.iter();
        let others = others.flat_map(|each| each.ports.iter().map(move |port| (port, Some(each))));
        own.chain(others).filter(|(port, _)| self.matches(port))
    }

    fn matches_any(&self, services: &[Arc<Service>]) -> bool {
        services.iter().any(|s| self.select(s).next().is_some())
    }
}

impl Resolver {
    pub(super) fn node<'a>(&self, name: &ClusterName<'a>, store: &Reader<'_>) -> Node<'a> {
        let wildcards = name.wildcards;
        let present = |exists| if exists { Node::Empty } else { Node::Absent };
        let (below, service, namespace) = match name.labels[..] {
            [] => return Node::Apex,
            [b"dns-version"] => return Node::Version,
            [b"svc" | b"dns"] => return Node::Empty,
            [b"ns", b"dns"] => return Node::Hosts(self.options.own_addresses.clone()),
            [b"*", b"svc"] => return present(wildcards),
            [namespace, b"svc"] => {
                let mut services = store.services_in_namespace(&Cluster::Local, namespace);
                return present(services.any(|service| service.has_targets()));
            }
            [ref below @ .., service, namespace, b"svc"] if below.len() <= 2 => {
                (below, service, namespace)
            }
            _ => return Node::Absent,
        };

        let Some(services) = select(service, namespace, wildcards, store) else {
            return Node::TooWide;
        };
        match *below {
            _ if services.is_empty() => Node::Absent,
            [host] => {
                let addresses = host_addresses(&services, host);
                if !addresses.is_empty() {
                    return Node::Hosts(addresses);
                }
                let ports = PortPattern::parse(None, host, wildcards);
                present(ports.is_some_and(|ports| ports.matches_any(&services)))
            }
            [port, protocol] => match PortPattern::parse(Some(port), protocol, wildcards) {
                Some(ports) if ports.matches_any(&services) => Node::Ports(services, ports),
                _ => Node::Absent,
            },
            _ => Node::Services(services),
        }
    }

    pub(super) fn cluster_answer<'a>(
        &'a self,
        name: &ClusterName<'a>,
        question: Question<'a>,
        store: &Reader<'a>,
    ) -> Answer<'a> {
        use RecordType::{A, AAAA, ANY};
        let denial = Denial {
            apex: name.apex,
            soa: &self.soa,
        };
        let record = |data| Record::from_rdata(proto_name(question.name), self.options.ttl, data);
        let mut additional = Vec::new();
        let records = match (self.node(name, store), question.qtype) {
            (Node::Absent, _) => return Answer::no_such_name(Responder::Cluster, denial),
            (Node::TooWide, _) => {
                return Answer::failure(Responder::Cluster, ResponseCode::Refused);
            }
            (Node::Apex, RecordType::SOA | ANY) => vec![zone_record(question.name, &self.soa)],
            (Node::Apex, RecordType::NS) => {
                additional.extend(self.glue(&self.name_server, &self.options.own_addresses));
                vec![record(RData::NS(NS(proto_name(self.name_server.as_ref()))))]
            }
            (Node::Version, RecordType::TXT | ANY) => {
                let text = TXT::try_from(SCHEMA_VERSION.to_owned());
                text.map(RData::TXT).into_iter().map(record).collect()
            }
            (Node::Hosts(addresses), A | AAAA | ANY) => self.address_records(question, addresses),
            (Node::Services(services), A | AAAA | ANY) => match self.addresses(&services, store) {
                Some(addresses) => self.address_records(question, addresses),
                None => return Answer::failure(Responder::Cluster, ResponseCode::ServFail),
            },
            (Node::Ports(services, ports), RecordType::SRV | ANY) => {
                let (data, glue) = self.srv_data(&services, &ports, store);
                additional = glue;
                data.into_iter().map(record).collect()
            }
            _ => Vec::new(),
        };
        Answer {
            additional,
            ..Answer::found(Responder::Cluster, records, denial)
        }
    }

    /// ANY gets one set of records, as RFC 8482 allows: IPv4 if there is any.
    fn address_records(&self, question: Question<'_>, mut addresses: Vec<IpAddr>) -> Vec<Record> {
        let ipv4 = match question.qtype {
            RecordType::ANY => addresses.iter().any(IpAddr::is_ipv4),
            qtype => qtype == RecordType::A,
        };
        addresses.retain(|address| address.is_ipv4() == ipv4);
        addresses.sort_unstable();
        addresses.dedup();
        addresses.truncate(MAX_RECORDS);
        self.glue(&question.name.to_name(), &addresses).collect()
    }

    fn glue<'s>(
        &self,
        owner: &Name,
        addresses: impl IntoIterator<Item = &'s IpAddr>,
    ) -> impl Iterator<Item = Record> {
        let (owner, ttl) = (proto_name(owner.as_ref()), self.options.ttl);
        let addresses = addresses.into_iter();
        addresses.map(move |&address| Record::from_rdata(owner.clone(), ttl, address_data(address)))
    }

    /// One SRV record for each target and port, and the targets' addresses.
    fn srv_data(
        &self,
        services: &[Arc<Service>],
        ports: &PortPattern<'_>,
        store: &Reader<'_>,
    ) -> (Vec<RData>, Vec<Record>) {
        let mut pairs = BTreeSet::new();
        let mut targets = BTreeMap::<Name, BTreeSet<IpAddr>>::new();
        let selected = services.iter();
        let selected = selected.flat_map(|each| ports.select(each).map(move |port| (each, port)));
        for (service, (port, endpoint)) in selected.take(MAX_RECORDS) {
            let Some(target) = self.full_name(service.key(), endpoint) else {
                continue;
            };
            let addresses = targets.entry(target.clone()).or_default();
            match endpoint {
                Some(endpoint) => addresses.extend([endpoint.address]),
                None if addresses.is_empty() => {
                    let own = self.addresses(std::slice::from_ref(service), store);
                    addresses.extend(own.into_iter().flatten());
                }
                None => {}
            }
            pairs.insert((target, port.number));
        }

        let weight = (100 / pairs.len().max(1)).max(1) as u16;
        let data = pairs.into_iter().map(|(target, port)| {
            RData::SRV(SRV::new(0, weight, port.get(), proto_name(target.as_ref())))
        });
        let glue = targets.iter().flat_map(|(name, all)| self.glue(name, all));
        (data.collect(), glue.take(MAX_RECORDS).collect())
    }

    /// The name of a service or of one of its endpoints; nothing if it would be too long.
    pub(super) fn full_name(&self, key: &ServiceKey, endpoint: Option<&Endpoint>) -> Option<Name> {
        let host = endpoint.map(|endpoint| match &endpoint.hostname {
            Some(hostname) => hostname.to_string(),
            None => endpoint.address.to_string().replace(['.', ':'], "-"),
        });
        let service = [key.name().as_bytes(), key.namespace().as_bytes(), b"svc"];
        let host = host.as_ref().map(String::as_bytes).into_iter();
        Name::from_labels(host.chain(service).chain(self.zone.as_ref().labels())).ok()
    }
}

/// The services that these two labels stand for and that have a name; nothing if too many.
fn select(name: &[u8], namespace: &[u8], wildcards: bool, store: &Reader<'_>) -> Option<Services> {
    fn bounded<'a>(all: impl Iterator<Item = &'a Arc<Service>>) -> Option<Services> {
        let all: Services = all.take(MAX_WILDCARD_SERVICES + 1).cloned().collect();
        (all.len() <= MAX_WILDCARD_SERVICES).then_some(all)
    }
    let cluster = &Cluster::Local;
    let mut services = match (name, namespace) {
        (b"*", b"*") if wildcards => bounded(store.all_services(cluster))?,
        (b"*", _) if wildcards => bounded(store.services_in_namespace(cluster, namespace))?,
        (_, b"*") if wildcards => bounded(store.services_named(cluster, name))?,
        _ => Services::from_iter(store.service(ServiceKeyRef {
            cluster,
            namespace,
            name,
        })),
    };
    services.retain(|service| service.has_targets());
    Some(services)
}

/// The addresses of the endpoints that are called `host`, by name or by dashed address.
fn host_addresses(services: &[Arc<Service>], host: &[u8]) -> Vec<IpAddr> {
    let dashed = undash(host);
    let endpoints = services.iter().flat_map(|service| service.endpoints());
    endpoints
        .filter(|endpoint| {
            let hostname = endpoint.hostname.as_ref().map(Label::as_bytes);
            hostname == Some(host) || dashed == Some(endpoint.address)
        })
        .map(|endpoint| endpoint.address)
        .collect()
}

/// Reads `192-0-2-1` and `2001-db8--1`.
fn undash(label: &[u8]) -> Option<IpAddr> {
    if !label.iter().all(|&b| b.is_ascii_hexdigit() || b == b'-') {
        return None;
    }
    let text = str::from_utf8(label).ok()?;
    let with = |separator| text.replace('-', separator).parse().ok();
    with(".").or_else(|| with(":"))
}
