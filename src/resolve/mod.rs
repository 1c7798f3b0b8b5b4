//! Question and store in, answer out. Pure and synchronous, and all DNS policy is here.
//!
//! Denying a name allocates nothing: most of a cluster's queries are search-path misses.

mod addresses;
mod answer;
mod autopath;
mod block;
mod cluster_zone;
mod clusters;
mod custom;
mod explain;
mod hosts;
mod node;
mod reverse;
mod rewrite;
mod route;
mod services;
mod zone;

use std::net::IpAddr;

use hickory_server::proto::op::ResponseCode;
use hickory_server::proto::rr::RecordType;

pub use answer::{Answer, Responder, proto_name};
pub use autopath::Autopath;
pub use block::{Block, BlockId, Forward, ZoneFile, reverse_zones};
pub use explain::Step;
pub use hosts::Hosts;
pub use rewrite::{Rewrite, Rule};

use crate::model::{Label, Name, NameError, NameRef, Platform, RouteId, ServiceKey};
use crate::store::Reader;
use block::Site;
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
    /// The one that PTR records point into, where blocks have several.
    pub cluster_domain: Name,
    pub custom_zone: Name,
    /// Of BCS names, and of denials in the custom zone.
    pub ttl: u32,
    pub kubernetes_ttl: u32,
    /// Answer `svc.ns` and `svc.ns.svc`.
    pub short_names: bool,
    /// Read `*` as any service, namespace, port or protocol.
    pub wildcards: bool,
    pub pods: PodNames,
    /// Deny a Kubernetes Service that has a cluster IP but no ready endpoint.
    pub ignore_empty_services: bool,
    /// The addresses of the zones' name server.
    pub own_addresses: Vec<IpAddr>,
    /// There may be member clusters, so their names cannot be denied until that is known.
    pub awaits_members: bool,
}

/// When `192-0-2-1.namespace.pod` is answered with that address.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PodNames {
    Disabled,
    /// If the namespace exists.
    Insecure,
    /// If a pod in it has the address.
    Verified,
}

/// What upstreams have said. It never waits: the caller notes what it lacked, fetches that, and
/// resolves again.
pub trait Outside {
    /// Nothing if the client may not have this question forwarded.
    fn ask(
        &self,
        route: RouteId,
        question: Question<'_>,
        origin: Origin,
    ) -> Option<Answer<'static>>;

    /// Whether the client is known to be a pod for which the question is a [first
    /// try](Resolver::first_try).
    fn client_searches(&self) -> bool {
        false
    }
}

/// Who chose a name.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    Client,
    /// One of our records points at it.
    Record,
}

/// Answers for one listener.
pub struct Resolver {
    options: Options,
    /// `<cluster-id>.<bcs-zone>`.
    bcs: ClusterZone,
    kubernetes: ClusterZone,
    custom: ClusterZone,
    set: ClusterZone,
    sites: Vec<Site>,
    has_autopath: bool,
}

/// All that one answer is made from.
struct Lookup<'a, 'r> {
    resolver: &'a Resolver,
    store: &'r Reader<'a>,
    outside: &'r dyn Outside,
}

impl Resolver {
    /// Fails if one of the cluster's zones is too long to have names in it.
    pub fn new(options: Options, blocks: Vec<Block>) -> Result<Self, NameError> {
        let bcs = options.bcs_zone.as_ref();
        let bcs = bcs.child(&[options.cluster_id.as_bytes()])?;
        let kubernetes = options.cluster_domain.clone();
        let has_autopath = blocks.iter().any(|block| block.autopath.is_some());
        let sites = blocks.into_iter().map(|block| Site::new(block, &options));
        Ok(Self {
            bcs: ClusterZone::new(Platform::Bcs, bcs, options.ttl)?,
            kubernetes: ClusterZone::new(Platform::Kubernetes, kubernetes, options.kubernetes_ttl)?,
            custom: ClusterZone::new(Platform::Bcs, options.custom_zone.clone(), options.ttl)?,
            set: ClusterZone::new(
                Platform::Kubernetes,
                clusters::CLUSTER_SET.parse()?,
                options.kubernetes_ttl,
            )?,
            sites: sites.collect::<Result<_, _>>()?,
            has_autopath,
            options,
        })
    }

    /// Each block's zone, in the order of their ids.
    pub fn block_zones(&self) -> impl Iterator<Item = &Name> {
        self.sites.iter().map(|site| &site.block.zone)
    }

    /// The block with the most specific zone around `name`.
    pub fn block_of(&self, name: NameRef<'_>) -> BlockId {
        let around = self
            .block_zones()
            .zip(0..)
            .filter(|(zone, _)| name.is_in(zone));
        let closest = around.max_by_key(|(zone, _)| Name::as_ref(zone).wire().len());
        BlockId(closest.map_or(self.sites.len() as u16, |(_, index)| index))
    }

    fn site(&self, name: NameRef<'_>) -> Option<&Site> {
        self.sites.get(usize::from(self.block_of(name).0))
    }

    /// The zones of BCS names, Kubernetes names and custom domains.
    pub fn own_zones(&self) -> [&Name; 3] {
        [&self.bcs.name, &self.kubernetes.name, &self.custom.name]
    }

    /// The full name of a service, in its own kind's zone or its member cluster's.
    pub fn name_of(&self, key: &ServiceKey) -> Option<Name> {
        self.own_name(key, None)
    }

    fn zone_of(&self, platform: Platform) -> &ClusterZone {
        match platform {
            Platform::Bcs => &self.bcs,
            Platform::Kubernetes => &self.kubernetes,
        }
    }

    /// Whether answering `name` may read many objects, and so take milliseconds.
    pub fn is_costly(&self, name: NameRef<'_>) -> bool {
        let may_move = |site: &Site| !site.block.rewrites.is_empty();
        self.options.wildcards
            && name.labels().any(|label| label == b"*")
            && (name.is_in(&self.options.bcs_zone)
                || name.is_in(&self.custom.name)
                || self.site(name).is_some_and(may_move))
    }

    /// Answers a question of class IN.
    pub fn resolve<'a>(
        &'a self,
        question: Question<'a>,
        store: &Reader<'a>,
        outside: &dyn Outside,
    ) -> Answer<'a> {
        let lookup = Lookup {
            resolver: self,
            store,
            outside,
        };
        if let Some(rcode) = rejection(question.qtype) {
            return Answer::failure(Responder::Nobody, rcode);
        }
        let plain = lookup.answer(question);
        match outside.client_searches() {
            true => lookup
                .search(question, &plain)
                .map_or(plain, |(_, found)| found),
            false => plain,
        }
    }
}

/// For the types that are not looked up.
fn rejection(qtype: RecordType) -> Option<ResponseCode> {
    const MAILB: u16 = 253;
    const MAILA: u16 = 254;
    match qtype {
        RecordType::AXFR | RecordType::IXFR => Some(ResponseCode::Refused),
        RecordType::OPT | RecordType::TSIG => Some(ResponseCode::FormErr),
        RecordType::Unknown(MAILA | MAILB) => Some(ResponseCode::NotImp),
        _ => None,
    }
}

impl<'a> Lookup<'a, '_> {
    /// Answers a client by the block that it asked.
    fn answer(&self, question: Question<'a>) -> Answer<'a> {
        let Some(site) = self.resolver.site(question.name) else {
            return Answer::failure(Responder::Nobody, ResponseCode::Refused);
        };
        let mut answer = self.follow(site, question);
        if let Some(kept) = site
            .block
            .cache
            .retention(question.name, answer.records.is_empty())
        {
            answer.cap_ttls(kept.max_ttl);
        }
        answer.rotates = site.block.rotates;
        answer
    }

    /// Looks up a name, and then the targets of its CNAME records.
    fn follow(&self, site: &'a Site, question: Question<'a>) -> Answer<'a> {
        let mut answer = self.look_up(site, question, Origin::Client);
        let mut seen = Vec::new();
        while let Some(target) = answer.alias.take() {
            let name = target.as_ref();
            if seen.len() >= MAX_CHAIN || name == question.name || seen.contains(&target) {
                return Answer::failure(answer.responder, ResponseCode::ServFail);
            }
            let Some(site) = self.resolver.site(name) else {
                break;
            };
            let next = self.look_up(site, Question { name, ..question }, Origin::Record);
            answer = answer.continued_by(next);
            seen.push(target);
        }
        answer
    }

    fn look_up<'q>(&self, site: &'a Site, question: Question<'q>, origin: Origin) -> Answer<'q>
    where
        'a: 'q,
    {
        match rewrite::apply(&site.block.rewrites, question.name) {
            Ok(None) => self.look_up_as_is(site, question, origin),
            Ok(Some(rewritten)) => {
                let name = rewritten.as_ref();
                let answer = self.look_up_as_is(site, Question { name, ..question }, origin);
                answer.renamed(name, question.name)
            }
            Err(_) => Answer::failure(Responder::Nobody, ResponseCode::ServFail),
        }
    }

    fn look_up_as_is<'q>(
        &self,
        site: &'a Site,
        question: Question<'q>,
        origin: Origin,
    ) -> Answer<'q>
    where
        'a: 'q,
    {
        let block = &site.block;
        let listed = block
            .hosts
            .as_ref()
            .and_then(|hosts| hosts.answer(question));
        if let Some(answer) = listed.or_else(|| self.reverse(block, question)) {
            return answer;
        }
        let failure = |responder| Answer::failure(responder, ResponseCode::ServFail);
        match self.route(site, question.name, self.resolver.options.short_names) {
            Route::Cluster(name) => self.cluster_answer(&name, question),
            Route::Custom(entries) => self.custom_answer(entries, question),
            Route::Zone(zone) => zone::answer(zone, question),
            Route::Reverse(zone) => reverse::absent(zone, question),
            Route::Unsynced(responder) => failure(responder),
            Route::Doubtful(responder) => match self.forward(block, question, origin) {
                Some(answer) if answer.rcode == ResponseCode::NoError => answer,
                _ => failure(responder),
            },
            Route::Outside(responder) => match self.forward(block, question, origin) {
                None if origin == Origin::Client
                    && block.upstreams(question.name, origin).is_none() =>
                {
                    Answer::failure(responder, block.unanswered)
                }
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

    /// Nothing if no upstream takes the name, or the client may not ask one.
    fn forward(
        &self,
        block: &Block,
        question: Question<'_>,
        origin: Origin,
    ) -> Option<Answer<'static>> {
        let route = block.upstreams(question.name, origin)?;
        self.outside.ask(route, question, origin)
    }
}

#[cfg(test)]
mod tests;
