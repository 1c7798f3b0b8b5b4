//! The records of an external zone.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use hickory_server::proto::rr::rdata::{CNAME, NS, PTR};
use hickory_server::proto::rr::{RData, Record, RecordType};

use super::RESPONDER;
use super::target::{Below, Exposed, Search, Target};
use crate::model::Name;
use crate::plugins::services::{SrvTargets, address_records, host_label, one_family, srv_records};
use crate::query::{Addresses, Answer, Cause, Denial, MAX_RECORDS, proto_name, zone_record};
use crate::store::{EndpointRef, PortRef, ServiceRef};

impl<'a> Search<'a> {
    pub fn answer(&self, target: Target<'a>) -> Answer<'a> {
        use RecordType::{A, AAAA, ANY};
        let (zone, query, ttl) = (self.zone, &self.query, self.plugin.settings.ttl);
        let denial = Denial::new(zone.name.as_ref(), &zone.soa);
        let record = |data| Record::from_rdata(query.name(), ttl, data);
        let (mut additional, mut alias) = (Vec::new(), None);
        let mut srv = |targets| {
            let (data, glue) = srv_records(targets, ttl);
            additional = glue;
            data.into_iter().map(record).collect()
        };
        let records = match (target, query.qtype) {
            (Target::Absent(_), _) => return Answer::no_such_name(RESPONDER, denial),
            (Target::Top, RecordType::SOA | ANY) => vec![zone_record(query.name, &zone.soa)],
            (Target::Top, RecordType::NS) => {
                let server = zone.name_server.as_ref();
                additional.extend(address_records(server, ttl, &self.name_server_addresses()));
                vec![record(RData::NS(NS(proto_name(server))))]
            }
            (Target::NameServer, A | AAAA | ANY) => {
                one_family(query, ttl, self.name_server_addresses())
            }
            (Target::Pointers(names), RecordType::PTR | ANY) => {
                let data = names.iter().map(|name| PTR(proto_name(name.as_ref())));
                data.map(RData::PTR).map(record).collect()
            }
            (Target::Endpoints(service, below), A | AAAA | ANY) => {
                let addresses = below.endpoints(&service).map(EndpointRef::address);
                one_family(query, ttl, addresses.collect())
            }
            (Target::Endpoints(service, below), RecordType::SRV) => {
                srv(self.endpoint_targets(&service, below))
            }
            (Target::Exposed(exposed, below), RecordType::SRV) => {
                srv(self.external_targets(&exposed, below))
            }
            (Target::Exposed(Exposed { external, .. }, _), qtype) => {
                match (&external.addresses[..], &external.hostnames[..], qtype) {
                    ([], [only], _) => {
                        alias = Some(only.clone())
                            .filter(|_| !matches!(qtype, RecordType::CNAME | ANY));
                        vec![record(RData::CNAME(CNAME(proto_name(only.as_ref()))))]
                    }
                    // A CNAME cannot stand beside other records.
                    (addresses, hostnames, A | AAAA | ANY) => {
                        let addresses = addresses.to_vec();
                        match query.merge(Addresses { addresses, ttl }, hostnames.to_vec(), qtype) {
                            Some(found) => one_family(query, found.ttl, found.addresses),
                            None => {
                                return Answer::server_failure(RESPONDER).because(Cause::NO_TARGET);
                            }
                        }
                    }
                    _ => Vec::new(),
                }
            }
            _ => Vec::new(),
        };
        Answer {
            additional,
            alias,
            ..Answer::found(RESPONDER, records, denial)
        }
    }

    /// It is `None` if it would be too long.
    pub fn name_of(&self, service: &ServiceRef<'_>) -> Option<Name> {
        let key = service.key();
        let (name, namespace) = (key.name(), key.namespace());
        (self
            .zone
            .name
            .as_ref()
            .child(&[name.as_bytes(), namespace.as_bytes()]))
        .ok()
    }

    fn endpoint_targets(&self, service: &ServiceRef<'_>, below: Below<'_>) -> SrvTargets {
        let (mut targets, own) = (SrvTargets::default(), self.name_of(service));
        for endpoint in below.endpoints(service).take(MAX_RECORDS) {
            let host = host_label(endpoint);
            let Some(Ok(name)) = own
                .as_ref()
                .map(|own| own.as_ref().child(&[host.as_bytes()]))
            else {
                continue;
            };
            for port in endpoint.ports().filter(|port| below.takes_port(*port)) {
                targets.ports.insert((name.clone(), port.number));
                let addresses = targets.addresses.entry(name.clone()).or_default();
                addresses.insert(endpoint.address());
            }
        }
        targets
    }

    /// A load balancer that has only a host name is a target itself, as no target may be a CNAME.
    fn external_targets(&self, exposed: &Exposed<'_>, below: Below<'_>) -> SrvTargets {
        let external = exposed.external;
        let ports = external.ports.iter().map(PortRef::of);
        let ports = Vec::from_iter(ports.filter(|port| below.takes_port(*port)));
        if ports.is_empty() {
            return SrvTargets::default();
        }
        let resolved = |name: &Name| {
            let none = Addresses {
                addresses: Vec::new(),
                ttl: self.plugin.settings.ttl,
            };
            let found = self.query.merge(none, vec![name.clone()], RecordType::ANY);
            (
                name.clone(),
                found.into_iter().flat_map(|it| it.addresses).collect(),
            )
        };
        let own = self
            .name_of(&exposed.service)
            .filter(|_| !external.addresses.is_empty());
        let own = own.map(|name| {
            (
                name,
                BTreeSet::<IpAddr>::from_iter(external.addresses.iter().copied()),
            )
        });
        let addresses = BTreeMap::from_iter(external.hostnames.iter().map(resolved).chain(own));
        let pairs = addresses
            .keys()
            .flat_map(|name| ports.iter().map(|port| (name.clone(), port.number)));
        SrvTargets {
            ports: pairs.take(MAX_RECORDS).collect(),
            addresses,
        }
    }
}
