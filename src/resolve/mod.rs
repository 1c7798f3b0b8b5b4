//! Question and store in, answer out. Pure and synchronous, and all DNS policy is here.
//!
//! Denying a name allocates nothing: most of a cluster's queries are search-path misses.

mod addresses;
mod answer;
mod reverse;
mod route;
mod services;
mod zone;

use std::net::IpAddr;

use hickory_server::proto::op::ResponseCode;
use hickory_server::proto::rr::RecordType;

pub use answer::{Answer, Responder};

use crate::model::{Label, Name, NameError, NameRef, ZoneRecord};
use crate::store::Reader;
use route::Route;

/// How many CNAME records one answer follows.
const MAX_CHAIN: usize = 16;

#[derive(Debug, Clone, Copy)]
pub struct Question<'a> {
    pub name: NameRef<'a>,
    pub qtype: RecordType,
}

#[derive(Debug, Clone)]
pub struct Options {
    pub cluster_id: Label,
    pub bcs_zone: Name,
    pub ttl: u32,
    /// Answer `svc.ns` and `svc.ns.svc`.
    pub short_names: bool,
    /// Read `*` as any service, namespace, port or protocol.
    pub wildcards: bool,
    /// The addresses of the zone's name server.
    pub own_addresses: Vec<IpAddr>,
}

pub struct Resolver {
    options: Options,
    /// `<cluster-id>.<bcs-zone>`.
    zone: Name,
    name_server: Name,
    soa: ZoneRecord,
}

impl Resolver {
    /// Fails if the cluster's zone is too long to have names in it.
    pub fn new(options: Options) -> Result<Self, NameError> {
        let zone = options.bcs_zone.as_ref();
        let zone = zone.child(&[options.cluster_id.as_bytes()])?;
        let name_server = zone.as_ref().child(&[b"ns", b"dns"])?;
        let mailbox = zone.as_ref().child(&[b"hostmaster"])?;
        // The zone is never transferred, so only the last of these, the TTL of denials, matters.
        let numbers = [1, 7200, 1800, 86400, options.ttl].map(u32::to_be_bytes);
        let names = [name_server.as_ref().wire(), mailbox.as_ref().wire()];
        let soa = ZoneRecord {
            owner: zone.clone(),
            rtype: RecordType::SOA.into(),
            rdata: [&names.concat(), numbers.as_flattened()].concat().into(),
            ttl: options.ttl,
        };
        Ok(Self {
            options,
            zone,
            name_server,
            soa,
        })
    }

    /// Whether answering `name` may read many services, and so take milliseconds.
    pub fn is_costly(&self, name: NameRef<'_>) -> bool {
        self.options.wildcards
            && name.labels().any(|label| label == b"*")
            && name.depth_in(self.zone.as_ref()).is_some()
    }

    /// Answers a question of class IN.
    pub fn resolve<'a>(&'a self, question: Question<'a>, store: &Reader<'a>) -> Answer<'a> {
        const MAILB: u16 = 253;
        const MAILA: u16 = 254;
        let rejection = match question.qtype {
            RecordType::AXFR | RecordType::IXFR => ResponseCode::Refused,
            RecordType::OPT | RecordType::TSIG => ResponseCode::FormErr,
            RecordType::Unknown(MAILA | MAILB) => ResponseCode::NotImp,
            _ => return self.follow(question, store),
        };
        Answer::failure(Responder::Nobody, rejection)
    }

    /// Looks up a name, and then the targets of its CNAME records for as long as they are ours.
    fn follow<'a>(&'a self, question: Question<'a>, store: &Reader<'a>) -> Answer<'a> {
        let mut answer = self.look_up(question, store);
        let mut seen = smallvec::SmallVec::<[NameRef<'_>; 4]>::from_elem(question.name, 1);
        while let Some(name) = answer.alias.take() {
            if seen.len() > MAX_CHAIN || seen.contains(&name) {
                return Answer::failure(answer.responder, ResponseCode::ServFail);
            }
            seen.push(name);
            answer = answer.continued_by(self.look_up(Question { name, ..question }, store));
        }
        answer
    }

    fn look_up<'a>(&'a self, question: Question<'a>, store: &Reader<'a>) -> Answer<'a> {
        if let Some(answer) = self.reverse(question, store) {
            return answer;
        }
        match self.route(question.name, store) {
            Route::Cluster(name) => self.cluster_answer(&name, question, store),
            Route::Zone(zone) => zone::answer(zone, question),
            Route::Unsynced(responder) => Answer::failure(responder, ResponseCode::ServFail),
            Route::Outside(responder) => Answer::failure(responder, ResponseCode::Refused),
        }
    }
}

#[cfg(test)]
mod tests;
