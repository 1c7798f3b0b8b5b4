//! The records in a cluster's zones: of services, their endpoints and ports, and the zone's own.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::num::NonZeroU16;

use hickory_server::proto::op::ResponseCode;
use hickory_server::proto::rr::rdata::{CNAME, NS, SRV, TXT};
use hickory_server::proto::rr::{RData, Record, RecordType};

use super::node::{Node, PortPattern};
use super::zone::{full_name, host_label};
use super::{ClusterName, Lookup, Scope};
use crate::model::{Name, NameRef, ServiceKey};
use crate::query::{
    Addresses, Answer, Cause, Denial, MAX_RECORDS, Query, address_data, proto_name, zone_record,
};
use crate::store::{EndpointRef, ServiceRef};

/// What SRV records point at.
#[derive(Default)]
pub struct SrvTargets {
    pub ports: BTreeSet<(Name, NonZeroU16)>,
    pub addresses: BTreeMap<Name, BTreeSet<IpAddr>>,
}

/// One SRV record for each target and port, and the targets' addresses.
pub fn srv_records(targets: SrvTargets, ttl: u32) -> (Vec<RData>, Vec<Record>) {
    let weight = (100 / targets.ports.len().max(1)).max(1) as u16;
    let data = targets
        .ports
        .into_iter()
        .take(MAX_RECORDS)
        .map(|(target, port)| {
            RData::SRV(SRV::new(0, weight, port.get(), proto_name(target.as_ref())))
        });
    let glue = targets.addresses.iter();
    let glue = glue.flat_map(|(name, all)| address_records(name.as_ref(), ttl, all));
    (data.collect(), glue.take(MAX_RECORDS).collect())
}

impl<'a> Lookup<'a> {
    pub fn answer(&self, name: &ClusterName<'a>) -> Answer<'a> {
        use RecordType::{A, AAAA, ANY};
        let (zone, query, node) = (name.zone, &self.query, self.node(name));
        query.trace(|| self.step(name, &node));
        let node = match node {
            Node::Zonal(zonal) => zonal.into_node(),
            other => other,
        };
        let (responder, ttl) = (name.responder(), zone.ttl);
        let denial = Denial::new(name.apex, &zone.soa);
        let record = |data| Record::from_rdata(proto_name(query.name), ttl, data);
        let (mut additional, mut alias) = (Vec::new(), None);
        let mut srv = |services: &[ServiceRef<'_>], ports| {
            let (data, glue) = self.srv_data(name, services, &ports);
            additional = glue;
            data.into_iter().map(record).collect()
        };
        let records = match (node, query.qtype) {
            (Node::Absent, _) => return Answer::no_such_name(responder, denial),
            (Node::TooWide, _) => {
                return Answer::failure(responder, ResponseCode::Refused).because(Cause::TOO_WIDE);
            }
            (Node::Unverified | Node::Unlisted(_), _) => {
                return Answer::server_failure(responder).because(Cause::NOT_SYNCED);
            }
            (Node::Apex, RecordType::SOA | ANY) => vec![zone_record(query.name, &zone.soa)],
            (Node::Apex, RecordType::NS) => {
                let server = zone.name_server.as_ref();
                additional.extend(address_records(server, ttl, &self.name_server_addresses()));
                vec![record(RData::NS(NS(proto_name(server))))]
            }
            (Node::Version, RecordType::TXT | ANY) => {
                let text = TXT::try_from(name.schema_version().to_owned());
                text.map(RData::TXT).into_iter().map(record).collect()
            }
            (Node::Alias(target), qtype) => {
                let data = RData::CNAME(CNAME(proto_name(target.as_ref())));
                alias = Some(target).filter(|_| !matches!(qtype, RecordType::CNAME | ANY));
                vec![record(data)]
            }
            (Node::Addresses(addresses), A | AAAA | ANY) => one_family(query, ttl, addresses),
            (Node::Host(services, host), A | AAAA | ANY) => {
                one_family(query, ttl, host.addresses(&services).collect())
            }
            (Node::Services(services), A | AAAA | ANY) => {
                match self.addresses(&services, query.qtype, ttl) {
                    Some(found) => one_family(query, found.ttl, found.addresses),
                    None => return Answer::server_failure(responder).because(Cause::NO_TARGET),
                }
            }
            (Node::Ports(services, ports), RecordType::SRV | ANY) => srv(&services, ports),
            // CoreDNS adds these two, and StatefulSets find their peers with the first.
            (Node::Services(services), RecordType::SRV) if are_kubernetes(&services) => {
                srv(&services, PortPattern::default())
            }
            (Node::Host(services, host), RecordType::SRV) if are_kubernetes(&services) => {
                srv(&services, PortPattern::of_host(host))
            }
            _ => Vec::new(),
        };
        Answer {
            additional,
            alias,
            ..Answer::found(responder, records, denial)
        }
    }

    /// The addresses of `services`, for A, AAAA or ANY. It is `None` if they have only aliases,
    /// and those all fail.
    fn addresses(
        &self,
        services: &[ServiceRef<'_>],
        wanted: RecordType,
        ttl: u32,
    ) -> Option<Addresses> {
        let (mut addresses, mut aliases) = (Vec::new(), Vec::new());
        for service in services {
            if service.is_virtual() {
                addresses.extend(service.cluster_ips());
                let cluster = service.cluster();
                aliases.extend(
                    service
                        .aliases()
                        .map(|alias| self.as_meant_in(cluster, alias)),
                );
            } else {
                addresses.extend(service.endpoints().map(EndpointRef::address));
            }
        }
        self.query
            .merge(Addresses { addresses, ttl }, aliases, wanted)
    }

    /// The set's SRV records point into each cluster's own zone: two clusters may have one hostname,
    /// and give a port different numbers.
    fn srv_target(
        &self,
        asked: &ClusterName<'_>,
        key: &ServiceKey,
        endpoint: Option<EndpointRef<'_>>,
    ) -> Option<Name> {
        match asked.scope {
            Scope::One(_) => full_name(asked.origin(), key, endpoint),
            Scope::Set => self.zones.name_of(key, endpoint),
            Scope::Imports => match endpoint.zip(key.cluster().member()) {
                Some((endpoint, cluster)) => {
                    let (service, host) =
                        (full_name(asked.origin(), key, None)?, host_label(endpoint));
                    (service
                        .as_ref()
                        .child(&[host.as_bytes(), cluster.as_bytes()]))
                    .ok()
                }
                None => full_name(asked.origin(), key, endpoint),
            },
        }
    }

    fn srv_data(
        &self,
        asked: &ClusterName<'_>,
        services: &[ServiceRef<'_>],
        ports: &PortPattern<'_>,
    ) -> (Vec<RData>, Vec<Record>) {
        let mut ttl = asked.zone.ttl;
        let mut targets = SrvTargets::default();
        let selected = services.iter();
        let selected = selected.flat_map(|each| ports.select(each).map(move |port| (each, port)));
        for (service, (port, endpoint)) in selected.take(MAX_RECORDS) {
            let Some(target) = self.srv_target(asked, &service.key(), endpoint) else {
                continue;
            };
            let addresses = targets.addresses.entry(target.clone()).or_default();
            if let Some(endpoint) = endpoint {
                addresses.insert(endpoint.address());
            } else if addresses.is_empty()
                && let Some(own) =
                    self.addresses(std::slice::from_ref(service), RecordType::ANY, ttl)
            {
                ttl = ttl.min(own.ttl);
                addresses.extend(own.addresses);
            }
            targets.ports.insert((target, port.number));
        }
        srv_records(targets, ttl)
    }
}

fn are_kubernetes(services: &[ServiceRef<'_>]) -> bool {
    services.iter().all(|service| service.is_kubernetes())
}

/// ANY gets one set of records, as RFC 8482 allows: IPv4 if there is any.
pub fn one_family(query: &Query<'_>, ttl: u32, mut addresses: Vec<IpAddr>) -> Vec<Record> {
    let ipv4 = match query.qtype {
        RecordType::ANY => addresses.iter().any(IpAddr::is_ipv4),
        qtype => qtype == RecordType::A,
    };
    addresses.retain(|address| address.is_ipv4() == ipv4);
    addresses.sort_unstable();
    addresses.dedup();
    addresses.truncate(MAX_RECORDS);
    address_records(query.name, ttl, &addresses).collect()
}

pub fn address_records<'s>(
    owner: NameRef<'_>,
    ttl: u32,
    addresses: impl IntoIterator<Item = &'s IpAddr>,
) -> impl Iterator<Item = Record> {
    let (owner, addresses) = (proto_name(owner), addresses.into_iter());
    addresses.map(move |&address| Record::from_rdata(owner.clone(), ttl, address_data(address)))
}
