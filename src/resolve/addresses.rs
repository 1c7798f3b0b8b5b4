//! A service's addresses, with the domain names among its cluster IPs followed.

use std::collections::{BTreeSet, VecDeque};
use std::net::IpAddr;
use std::sync::Arc;

use hickory_server::proto::op::ResponseCode;
use hickory_server::proto::rr::RecordType;

use super::node::Node;
use super::route::Route;
use super::{Answer, Lookup, Origin, Question, zone};
use crate::model::Name;
use crate::store::Service;

/// How many domain names one answer follows. Those past it count as failed.
const MAX_ALIASES: usize = 256;

pub(super) struct Found {
    /// Unsorted, and perhaps of a family that was not asked for.
    pub addresses: Vec<IpAddr>,
    /// Ours, unless an upstream's is shorter.
    pub ttl: u32,
}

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
                spec.aliases.iter().for_each(|alias| self.add_alias(alias));
            } else {
                let endpoints = service.endpoints();
                self.addresses.extend(endpoints.map(|each| each.address));
            }
        }
    }

    fn add_alias(&mut self, alias: &Name) {
        if self.seen.len() < MAX_ALIASES && self.seen.insert(alias.clone()) {
            self.queue.push_back(alias.clone());
        }
    }

    fn add_answer(&mut self, answer: &Answer<'_>) {
        let found = answer.records.iter().filter_map(|r| r.data.ip_addr());
        self.addresses.extend(found);
    }
}

impl Lookup<'_, '_> {
    /// For A, AAAA or ANY. Nothing if every entry failed.
    pub(super) fn addresses(&self, services: &[Arc<Service>], wanted: RecordType) -> Option<Found> {
        let families = [RecordType::A, RecordType::AAAA].into_iter();
        let families = families.filter(|qtype| wanted == *qtype || wanted == RecordType::ANY);
        let (mut walk, mut ttl) = (Walk::default(), self.resolver.options.ttl);
        walk.add_services(services);
        while let Some(alias) = walk.queue.pop_front() {
            let name = alias.as_ref();
            let questions = families.clone().map(|qtype| Question { name, qtype });
            // Short names are switched off for clients, not for the objects that refer to them.
            match self.route(name, true) {
                Route::Cluster(name) => match self.node(&name) {
                    Node::Services(services) => walk.add_services(&services),
                    Node::Host(services, host) => walk.addresses.extend(host.addresses(&services)),
                    Node::Addresses(addresses) => walk.addresses.extend(addresses),
                    Node::Alias(target) => walk.add_alias(&target),
                    _ => {}
                },
                Route::Zone(file) => {
                    for answer in questions.map(|question| zone::answer(file, question)) {
                        walk.add_answer(&answer);
                        let exists = answer.rcode == ResponseCode::NoError && answer.authoritative;
                        match &answer.alias {
                            Some(target) => walk.add_alias(target),
                            None => walk.resolved |= exists,
                        }
                    }
                }
                Route::Outside(_) => {
                    for answer in questions.filter_map(|q| self.outside.ask(q, Origin::Record)) {
                        walk.add_answer(&answer);
                        walk.resolved |= answer.rcode == ResponseCode::NoError;
                        ttl = answer.records.iter().map(|r| r.ttl).fold(ttl, u32::min);
                    }
                }
                Route::Unsynced(_) | Route::Doubtful(_) => {}
            }
        }
        let addresses = walk.addresses;
        (walk.resolved || !addresses.is_empty()).then_some(Found { addresses, ttl })
    }
}
