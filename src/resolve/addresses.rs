//! A service's addresses, with the domain names among its cluster IPs followed.

use std::collections::{BTreeSet, VecDeque};
use std::net::IpAddr;
use std::sync::Arc;

use hickory_server::proto::op::ResponseCode;
use hickory_server::proto::rr::RecordType;

use super::route::Route;
use super::services::Node;
use super::{Question, Resolver, zone};
use crate::model::{Name, NameRef};
use crate::store::{Reader, Service};

/// How many domain names one answer follows. Those past it count as failed.
const MAX_ALIASES: usize = 256;

/// A breadth-first walk that visits each name once, so cycles end.
#[derive(Default)]
struct Walk {
    addresses: Vec<IpAddr>,
    queue: VecDeque<Name>,
    seen: BTreeSet<Name>,
    /// Some entry led to a name that exists, though perhaps one without addresses.
    resolved: bool,
}

impl Walk {
    fn add_services(&mut self, services: &[Arc<Service>]) {
        for service in services {
            if let Some(spec) = service.virtual_spec() {
                self.addresses.extend(&spec.addresses);
                spec.aliases.iter().for_each(|a| self.add_alias(a.as_ref()));
            } else {
                let endpoints = service.endpoints().iter();
                self.addresses.extend(endpoints.map(|each| each.address));
            }
        }
    }

    fn add_alias(&mut self, alias: NameRef<'_>) {
        if self.seen.len() < MAX_ALIASES && self.seen.insert(alias.to_name()) {
            self.queue.push_back(alias.to_name());
        }
    }
}

impl Resolver {
    /// Addresses of both families, unsorted; nothing if every entry failed.
    pub(super) fn addresses(
        &self,
        services: &[Arc<Service>],
        store: &Reader<'_>,
    ) -> Option<Vec<IpAddr>> {
        let mut walk = Walk::default();
        walk.add_services(services);
        while let Some(alias) = walk.queue.pop_front() {
            let name = alias.as_ref();
            // Short names are switched off for clients, not for the objects that refer to them.
            match self.route_with(name, store, true) {
                Route::Cluster(name) => match self.node(&name, store) {
                    Node::Services(services) => walk.add_services(&services),
                    Node::Hosts(addresses) => walk.addresses.extend(addresses),
                    _ => {}
                },
                Route::Zone(file) => {
                    for qtype in [RecordType::A, RecordType::AAAA] {
                        let answer = zone::answer(file, Question { name, qtype });
                        let found = answer.records.iter().filter_map(|r| r.data.ip_addr());
                        walk.addresses.extend(found);
                        match answer.alias {
                            Some(target) => walk.add_alias(target),
                            None => {
                                let exists = answer.rcode == ResponseCode::NoError;
                                walk.resolved |= exists && answer.authoritative;
                            }
                        }
                    }
                }
                Route::Unsynced(_) | Route::Outside(_) => {}
            }
        }
        (walk.resolved || !walk.addresses.is_empty()).then_some(walk.addresses)
    }
}
