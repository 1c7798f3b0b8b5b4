//! Outside names: the upstreams that they go to, and a cache of what came back.
//!
//! It knows nothing of the store. The `forward` plugin decides which names come here.

mod address;
mod batch;
mod cache;
mod clients;
mod contents;
mod copies;
mod datagrams;
mod dialer;
mod failures;
mod flights;
mod health;
mod host;
mod https;
mod limiter;
mod observer;
mod options;
mod query;
mod received;
mod resolv_conf;
mod roster;
mod route;
mod streams;
mod tls;
mod transport;
mod upstream;

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use futures_util::future::{OptionFuture, join_all};
use serde::Serialize;

pub use address::{
    Address, AddressError, Destination, Protocol, Target, parse_destination, parse_socket,
    parse_targets,
};
pub use cache::Outcome;
pub use clients::{Clients, ClusterNetworks};
pub use contents::{CacheListing, Selection};
pub use dialer::ConnectionPolicy;
pub use health::HealthCheck;
pub use host::Host;
pub use observer::{Exchange, Observer, Observers};
pub use options::{CachePolicy, Options, Order, Prefetch, RouteOptions, Stale, Timeouts, TlsFiles};
pub use query::{Asking, Dnssec, Key, Query};
pub use received::Sections;
pub use resolv_conf::{NameServers, Unusable};
pub use route::{ALL_DOWN, NO_ADDRESS};
pub use tls::{TlsError, connector as tls_connector};

use crate::metrics::{CacheUse, ForwardMetrics};
use crate::model::RouteId;
use crate::wire::Cause;
use cache::{Cache, Entry, Fetched};
use failures::Failures;
use flights::Flights;
use limiter::FairLimiter;
use received::Verdict;
use route::Route;
use upstream::State;

/// How long a client waits when some answer is at hand, such as a stale one: just under the 2 s at
/// which stub resolvers may give up (RFC 8767, section 5). Without one it waits for the upstreams.
const STALE_DELAY: Duration = Duration::from_millis(1800);
/// The same when the upstreams are expected to fail.
const SHORT_STALE_DELAY: Duration = Duration::from_millis(200);
/// Failures get one part in this many of the cache's size, on top of it.
const FAILURE_SHARE: u64 = 16;

pub struct Forwarder {
    routes: Vec<Route>,
    clients: Clients,
    has_refused_a_client: AtomicBool,
    cache: Cache,
    failures: Failures,
    flushes: AtomicU64,
    keeper: copies::CacheObserver,
    flights: Flights,
    /// For the flights of all routes together. It is `None` if their own limits suffice.
    sockets: Option<Arc<FairLimiter>>,
    max_waiting: usize,
    metrics: Arc<ForwardMetrics>,
}

#[derive(Serialize)]
pub struct UpstreamStatus {
    domain: String,
    /// For the state `unusable`, it is the name of the file or the host.
    address: String,
    state: State,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<String>,
}

/// Whether it says what exists.
fn is_conclusive(fetched: &Fetched) -> bool {
    (fetched.as_ref()).is_ok_and(|entry| entry.reply.verdict != Verdict::Failure)
}

/// What a client gets for a failure: records that are cut but new, or else those that are stale.
fn after_failure(failure: Fetched, cache: CacheUse, stale: Option<Outcome>) -> Outcome {
    let has_records = (failure.as_ref()).is_ok_and(|entry| entry.reply.has_some_records());
    (stale.filter(|_| !has_records)).unwrap_or(Outcome::passing(failure, cache))
}

impl Forwarder {
    /// Its flights take at most `max_sockets` together, which can lower each route's limit.
    pub fn new(
        options: Options,
        max_sockets: usize,
        metrics: Arc<ForwardMetrics>,
    ) -> Result<Arc<Self>, TlsError> {
        // No one route may take all, where there are several.
        let affordable = (max_sockets / route::MAX_PARALLEL).max(2);
        let most = affordable / options.routes.len().clamp(1, 2);
        if options
            .routes
            .iter()
            .any(|route| route.max_concurrent > most)
        {
            tracing::warn!(
                max_concurrent = most,
                "the descriptor limit lowers --max-concurrent"
            );
        }
        let (mut routes, mut max_flights) = (Vec::new(), 0);
        for mut route in options.routes {
            route.max_concurrent = route.max_concurrent.min(most);
            max_flights += route.max_concurrent;
            routes.push(Route::new(route, Arc::clone(&metrics))?);
        }
        Ok(Arc::new(Self {
            max_waiting: max_flights * route::CLIENTS_PER_FLIGHT,
            routes,
            clients: options.clients,
            has_refused_a_client: AtomicBool::new(false),
            cache: Cache::new(options.cache_bytes),
            failures: Failures::new(options.cache_bytes / FAILURE_SHARE),
            flushes: AtomicU64::new(0),
            keeper: Default::default(),
            flights: Flights::default(),
            sockets: (max_flights > affordable).then(|| FairLimiter::new(affordable)),
            metrics,
        }))
    }

    /// Takes over `earlier`'s replies. `routes` has what each of its routes is here, if it still is one.
    pub fn inherit(&self, earlier: &Self, routes: &[Option<RouteId>]) {
        self.cache.inherit(&earlier.cache, |key| {
            Some(key.on_route((*routes.get(key.route().0)?)?))
        });
        for (old, id) in earlier.routes.iter().zip(routes) {
            if let Some(new) = id.and_then(|id| self.routes.get(id.0)) {
                new.roster.inherit(&old.roster);
            }
        }
    }

    /// How many calls of [`Self::fetch`] can be waiting at once.
    pub fn max_waiting(&self) -> usize {
        self.max_waiting
    }

    /// `is_pod` says whether the index of pods has the client, which is seldom asked.
    pub fn admits(&self, client: IpAddr, is_pod: impl FnOnce() -> bool) -> bool {
        self.clients.admit(client.to_canonical(), is_pod)
    }

    /// Says once why outside names are refused, as a cluster may have pods on public addresses.
    pub fn note_refusal(&self, client: IpAddr, key: &Key) {
        if self.is_loop_check(key) {
            return;
        }
        let flag = &self.has_refused_a_client;
        if !flag.load(Ordering::Relaxed) && !flag.swap(true, Ordering::Relaxed) {
            self.clients.note_stranger();
            let client = client.to_canonical();
            tracing::warn!(%client, "refusing outside names to clients that --allow-forwarding lacks");
        }
    }

    /// One route may lead to another of this server's, so only coming back to the same one counts.
    fn is_loop_check(&self, key: &Key) -> bool {
        let recognises = |route: &Route| {
            let upstreams = &route.roster.lineup.load().upstreams;
            upstreams.iter().any(|each| each.recognises(key.name()))
        };
        key.qtype() == upstream::LOOP_CHECK_TYPE && self.route(key).is_some_and(recognises)
    }

    fn route(&self, key: &Key) -> Option<&Route> {
        self.routes.get(key.route().0)
    }

    /// What can be given without waiting. A reply that is about to expire, or has, is fetched again
    /// meanwhile, on the current runtime and in `client`'s share of the places.
    pub fn cached(self: &Arc<Self>, key: &Key, client: IpAddr, now: Instant) -> Option<Outcome> {
        let route = self.route(key)?;
        let refresh = || {
            let asker = (client, tokio::time::Instant::now());
            self.join_flight(&mut self.flights.lock(), key, asker, true)
                .is_some()
        };
        let mut held = match self.cache.get(key, now) {
            Some(fresh) if fresh.cache != CacheUse::Stale => fresh,
            stale => {
                if let Some(failure) = self.failures.get(key, now, || route.recoveries()) {
                    return Some(after_failure(failure, CacheUse::Denial, stale));
                }
                if stale.as_ref().is_some_and(|it| it.awaits_recheck(now)) {
                    return stale;
                }
                return stale
                    .filter(|_| route.cache().stale.at_once)
                    .inspect(|_| _ = refresh());
            }
        };
        if let (Some(rule), Ok(entry)) = (route.cache().prefetch, &held.entry) {
            held.is_fleeting = entry.is_near_its_end(rule, now);
            if entry.claim_prefetch(rule, now) && refresh() {
                self.metrics.prefetches.inc();
            }
        }
        Some(held)
    }

    /// Asks an upstream, together with whoever else wants the same. `is_optional` if the client
    /// can be answered without it.
    pub async fn fetch(self: &Arc<Self>, key: &Key, client: IpAddr, is_optional: bool) -> Outcome {
        let Some(route) = self.route(key).filter(|_| !self.is_loop_check(key)) else {
            return Outcome::passing(Err(Cause::OWN_LOOP_CHECK), CacheUse::Miss);
        };
        let arrived = tokio::time::Instant::now();
        let place = route.clients.take(client, arrived);
        let (stale, flight) = {
            // Under the lock, as a flight that has just ended has filled one of the caches.
            let (mut flights, now) = (self.flights.lock(), Instant::now());
            let stale = match self.cache.get_again(key, now) {
                Some(fresh) if fresh.cache != CacheUse::Stale => return fresh,
                Some(stale) if stale.awaits_recheck(now) => return stale,
                stale => stale,
            };
            if let Some(failure) = self.failures.get(key, now, || route.recoveries()) {
                return after_failure(failure, CacheUse::Denial, stale);
            }
            let join = |_| self.join_flight(&mut flights, key, (client, arrived), stale.is_some());
            let flight = place.as_ref().and_then(join);
            (stale, flight)
        };
        let held = stale.as_ref().and_then(|stale| stale.entry.as_ref().ok());
        // A stale answer's first client waits longer, as RFC 8767's recheck timer has it.
        let patience = (held.is_some() || is_optional).then(|| {
            let most = held
                .and(route.cache().stale.patience)
                .unwrap_or(STALE_DELAY);
            match route.is_broken() || held.is_some_and(|entry| entry.has_stood_in()) {
                true => most.min(SHORT_STALE_DELAY),
                false => most,
            }
        });
        let fetched = match place.zip(flight) {
            None => Err(Cause::BUSY),
            Some((mut place, flight)) => tokio::select! {
                biased;
                fetched = flight.wait() => fetched.clone(),
                () = place.lost() => Err(Cause::BUSY),
                Some(()) = OptionFuture::from(patience.map(tokio::time::sleep)) => Err(Cause::SILENT),
            },
        };
        if is_conclusive(&fetched) {
            let outranks =
                |held: &Arc<Entry>| fetched.as_ref().is_ok_and(|new| held.outranks(&new.reply));
            let is_overruled = held.is_some_and(outranks);
            return (stale.filter(|_| is_overruled))
                .unwrap_or(Outcome::passing(fetched, CacheUse::Miss));
        }
        // As a pattern, the constant sends rustc in a circle when it optimizes this future.
        if fetched.as_ref().is_err_and(|cause| *cause == Cause::BUSY) {
            self.metrics.rejects.inc();
        } else if let Some(entry) = held {
            entry.stand_in();
        }
        after_failure(fetched, CacheUse::Miss, stale)
    }

    /// Checks the upstreams and follows their files, until it is dropped.
    pub async fn monitor(self: Arc<Self>) {
        join_all(self.routes.iter().map(|route| route.roster.monitor())).await;
    }

    /// Of one route, or of all.
    pub fn status(&self, only: Option<RouteId>) -> Vec<UpstreamStatus> {
        let mut all = Vec::new();
        let routes = self.routes.iter().enumerate();
        for (_, route) in routes.filter(|(at, _)| only.is_none_or(|id| id.0 == *at)) {
            let (lineup, domain) = (route.roster.lineup.load(), &route.roster.options.domain);
            all.extend(lineup.upstreams.iter().map(|upstream| UpstreamStatus {
                domain: domain.to_string(),
                address: upstream.transport.address.to_string(),
                state: upstream.state(),
                reason: None,
            }));
            all.extend(lineup.unusable.iter().map(|why| UpstreamStatus {
                domain: domain.to_string(),
                address: why.subject().into(),
                state: State::Unusable,
                reason: Some(why.to_string()),
            }));
        }
        all
    }

    /// Brings the gauges up to date.
    pub fn export(&self) {
        for (gauge, count) in self.metrics.entries.iter().zip(self.cache.counts()) {
            gauge.set(count as i64);
        }
        self.metrics.in_flight.set(self.flights.lock().len() as i64);
        for route in &self.routes {
            let (lineup, domain) = (route.roster.lineup.load(), &route.roster.options.domain);
            for upstream in &lineup.upstreams {
                let is_up = upstream.state() == State::Up;
                (self.metrics).set_up(upstream.transport.address.socket, domain, is_up);
            }
            for why in &lineup.unusable {
                self.metrics.set_up(why.subject(), domain, false);
            }
        }
    }
}

/// What would be relayed of an upstream's reply.
#[cfg(any(test, fuzzing))]
pub fn read_reply(bytes: &[u8], qtype: hickory_server::proto::rr::RecordType) -> Option<Sections> {
    Some(received::Received::new(bytes.into(), qtype, Instant::now())?.sections(qtype))
}

#[cfg(test)]
mod tests;
