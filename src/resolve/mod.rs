//! Question and store in, answer out. Pure and synchronous, and all DNS policy is here.
//!
//! Denying a name allocates nothing: most of a cluster's queries are search-path misses.

mod addresses;
mod answer;
mod cluster_zone;
mod node;
mod reverse;
mod route;
mod services;
mod zone;

use std::net::IpAddr;

use hickory_server::proto::op::ResponseCode;
use hickory_server::proto::rr::RecordType;

pub use answer::{Answer, Responder};

use crate::model::{Label, Name, NameError, NameRef, Platform};
use crate::store::Reader;
use cluster_zone::ClusterZone;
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
    pub cluster_domain: Name,
    pub ttl: u32,
    /// Answer `svc.ns` and `svc.ns.svc`.
    pub short_names: bool,
    /// Read `*` as any service, namespace, port or protocol.
    pub wildcards: bool,
    /// Answer `192-0-2-1.ns.pod` with that address, whether or not a pod has it.
    pub pod_addresses: bool,
    /// Deny a Kubernetes Service that has a cluster IP but no ready endpoint.
    pub ignore_empty_services: bool,
    /// The addresses of the zones' name server.
    pub own_addresses: Vec<IpAddr>,
}

/// What upstreams have said. It never waits: the caller notes what it lacked, fetches that, and
/// resolves again.
pub trait Outside {
    /// Nothing if this question is not one to be forwarded.
    fn ask(&self, question: Question<'_>, origin: Origin) -> Option<Answer<'static>>;
}

/// Who chose a name.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    Client,
    /// One of our records points at it.
    Record,
}

pub struct Resolver {
    options: Options,
    /// `<cluster-id>.<bcs-zone>`.
    bcs: ClusterZone,
    kubernetes: ClusterZone,
}

/// All that one answer is made from.
struct Lookup<'a, 'r> {
    resolver: &'a Resolver,
    store: &'r Reader<'a>,
    outside: &'r dyn Outside,
}

impl Resolver {
    /// Fails if one of the cluster's zones is too long to have names in it.
    pub fn new(options: Options) -> Result<Self, NameError> {
        let bcs = options.bcs_zone.as_ref();
        let bcs = bcs.child(&[options.cluster_id.as_bytes()])?;
        let kubernetes = options.cluster_domain.clone();
        Ok(Self {
            bcs: ClusterZone::new(Platform::Bcs, bcs, options.ttl)?,
            kubernetes: ClusterZone::new(Platform::Kubernetes, kubernetes, options.ttl)?,
            options,
        })
    }

    fn zone_of(&self, platform: Platform) -> &ClusterZone {
        match platform {
            Platform::Bcs => &self.bcs,
            Platform::Kubernetes => &self.kubernetes,
        }
    }

    /// Whether `name` is in one of the cluster's zones, and so never an upstream's.
    pub fn owns(&self, name: NameRef<'_>) -> bool {
        let is_in = |platform| {
            name.depth_in(self.zone_of(platform).name.as_ref())
                .is_some()
        };
        Platform::ALL.into_iter().any(is_in)
    }

    /// Whether answering `name` may read many services, and so take milliseconds.
    pub fn is_costly(&self, name: NameRef<'_>) -> bool {
        self.options.wildcards
            && name.labels().any(|label| label == b"*")
            && name.depth_in(self.bcs.name.as_ref()).is_some()
    }

    /// Answers a question of class IN.
    pub fn resolve<'a>(
        &'a self,
        question: Question<'a>,
        store: &Reader<'a>,
        outside: &dyn Outside,
    ) -> Answer<'a> {
        const MAILB: u16 = 253;
        const MAILA: u16 = 254;
        let lookup = Lookup {
            resolver: self,
            store,
            outside,
        };
        let rejection = match question.qtype {
            RecordType::AXFR | RecordType::IXFR => ResponseCode::Refused,
            RecordType::OPT | RecordType::TSIG => ResponseCode::FormErr,
            RecordType::Unknown(MAILA | MAILB) => ResponseCode::NotImp,
            _ => return lookup.follow(question),
        };
        Answer::failure(Responder::Nobody, rejection)
    }
}

impl<'a> Lookup<'a, '_> {
    /// Looks up a name, and then the targets of its CNAME records.
    fn follow(&self, question: Question<'a>) -> Answer<'a> {
        let mut answer = self.look_up(question, Origin::Client);
        let mut seen = Vec::new();
        while let Some(target) = answer.alias.take() {
            let name = target.as_ref();
            if seen.len() >= MAX_CHAIN || name == question.name || seen.contains(&target) {
                return Answer::failure(answer.responder, ResponseCode::ServFail);
            }
            let next = self.look_up(Question { name, ..question }, Origin::Record);
            answer = answer.continued_by(next);
            seen.push(target);
        }
        answer
    }

    fn look_up<'q>(&self, question: Question<'q>, origin: Origin) -> Answer<'q>
    where
        'a: 'q,
    {
        if let Some(answer) = self.reverse(question) {
            return answer;
        }
        let failure = |responder| Answer::failure(responder, ResponseCode::ServFail);
        match self.route(question.name, self.resolver.options.short_names) {
            Route::Cluster(name) => self.cluster_answer(&name, question),
            Route::Zone(zone) => zone::answer(zone, question),
            Route::Unsynced(responder) => failure(responder),
            Route::Doubtful(responder) => match self.outside.ask(question, origin) {
                Some(answer) if answer.rcode == ResponseCode::NoError => answer,
                _ => failure(responder),
            },
            Route::Outside(responder) => match self.outside.ask(question, origin) {
                None => Answer::failure(responder, ResponseCode::Refused),
                Some(answer) if origin == Origin::Record && !answer.is_conclusive() => {
                    failure(responder)
                }
                Some(answer) if responder == Responder::Nobody => answer,
                Some(answer) => Answer {
                    responder,
                    ..answer
                },
            },
        }
    }
}

#[cfg(test)]
mod tests;
