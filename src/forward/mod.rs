//! Outside names: the upstreams that they go to, and a cache of what came back.
//!
//! It knows nothing of the store. The resolver decides which names come here.

mod address;
mod cache;
mod datagrams;
mod query;
mod received;
mod route;
mod transport;
mod upstream;

use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use futures_util::future::join_all;
use hickory_server::proto::op::ResponseCode;
use hickory_server::proto::rr::RecordType;
use ipnet::IpNet;
use serde::Serialize;
use tokio::sync::SetOnce;

pub use address::{Target, parse_targets};
pub use cache::{CacheOptions, Outcome};
pub use query::{Dnssec, Key};
pub use received::Sections;

use crate::metrics::{CacheUse, ForwardMetrics};
use crate::model::NameRef;
use address::Protocol;
use cache::{Cache, Entry};
use received::Verdict;
use route::Route;
use upstream::{State, Upstream};

/// How long a client waits, before a stale answer or SERVFAIL: just under the 2 s at which stub
/// resolvers may give up (RFC 8767, section 5).
const PATIENCE: Duration = Duration::from_millis(1800);
/// The same when some answer is at hand, and the upstreams are expected to fail.
const SHORT_PATIENCE: Duration = Duration::from_millis(200);

#[derive(Debug, Clone)]
pub struct Options {
    /// For each domain, in the order of preference.
    pub targets: Vec<Target>,
    pub ca_file: Option<PathBuf>,
    /// Who may have any name forwarded.
    pub clients: Vec<IpNet>,
    /// Questions in flight, for each domain.
    pub max_concurrent: usize,
    /// The most sockets that they may take together, which can lower that.
    pub max_sockets: usize,
    pub cache: CacheOptions,
}

/// Is set to the reply, or to none.
type Flight = Arc<SetOnce<Option<Arc<Entry>>>>;

/// Ends a flight when it is dropped, so a panic does not leave its name stuck.
struct Landing<'a>(&'a Forwarder, &'a Key);

impl Drop for Landing<'_> {
    fn drop(&mut self) {
        self.0.flights().remove(self.1);
    }
}

pub struct Forwarder {
    /// The most specific first.
    routes: Vec<Route>,
    clients: Vec<IpNet>,
    has_refused_a_client: AtomicBool,
    cache: Cache,
    flights: Mutex<HashMap<Key, Flight>>,
    /// For all domains together.
    max_flights: usize,
    max_waiting: usize,
    metrics: ForwardMetrics,
}

#[derive(Serialize)]
pub struct UpstreamStatus {
    domain: String,
    address: String,
    state: State,
}

impl Forwarder {
    pub fn new(options: Options, metrics: ForwardMetrics) -> Result<Arc<Self>, String> {
        let uses_tls = |each: &Target| matches!(each.address.protocol, Protocol::Tls(_));
        let tls = options.targets.iter().any(uses_tls) || options.ca_file.is_some();
        let tls = tls
            .then(|| transport::tls_connector(options.ca_file.as_deref()))
            .transpose()?;

        let mut domains: Vec<_> = options.targets.iter().map(|each| &each.domain).collect();
        domains.sort_by_key(|&domain| (std::cmp::Reverse(domain.as_ref().wire().len()), domain));
        domains.dedup();
        // No one domain may take all, where there are several.
        let affordable = (options.max_sockets / route::MAX_PARALLEL).max(2);
        let max_concurrent = (options.max_concurrent).min(affordable / domains.len().clamp(1, 2));
        if max_concurrent < options.max_concurrent {
            tracing::warn!(
                max_concurrent,
                "the descriptor limit lowers --max-concurrent"
            );
        }
        let route = |domain: &crate::model::Name| {
            let mut route = Route::new(domain.clone(), max_concurrent);
            for target in options.targets.iter().filter(|each| each.domain == *domain) {
                if route
                    .upstreams
                    .iter()
                    .all(|known| known.transport.address != target.address)
                {
                    route
                        .upstreams
                        .push(Upstream::new(target.clone(), tls.clone(), &metrics));
                }
            }
            route
        };
        Ok(Arc::new(Self {
            max_waiting: domains.len() * max_concurrent * route::CLIENTS_PER_FLIGHT,
            routes: domains.into_iter().map(route).collect(),
            clients: options.clients,
            has_refused_a_client: AtomicBool::new(false),
            cache: Cache::new(options.cache),
            flights: Mutex::default(),
            max_flights: affordable,
            metrics,
        }))
    }

    /// How many calls of [`Self::fetch`] can be waiting at once.
    pub fn max_waiting(&self) -> usize {
        self.max_waiting
    }

    pub fn admits(&self, client: IpAddr) -> bool {
        let client = client.to_canonical();
        self.clients.iter().any(|network| network.contains(&client))
    }

    /// Says once why outside names are refused, as a cluster may have pods on public addresses.
    pub fn note_refusal(&self, client: IpAddr, name: NameRef<'_>, qtype: RecordType) {
        if self.is_loop_check(name, qtype) {
            return;
        }
        let flag = &self.has_refused_a_client;
        if !flag.load(Ordering::Relaxed) && !flag.swap(true, Ordering::Relaxed) {
            let client = client.to_canonical();
            tracing::warn!(%client, "refusing outside names to clients that --allow-forwarding lacks");
        }
    }

    fn is_loop_check(&self, name: NameRef<'_>, qtype: RecordType) -> bool {
        self.upstreams().any(|each| each.recognises(name, qtype))
    }

    pub fn has_route(&self, name: NameRef<'_>) -> bool {
        self.route(name).is_some()
    }

    fn route(&self, name: NameRef<'_>) -> Option<&Route> {
        let mut routes = self.routes.iter();
        routes.find(|route| name.depth_in(route.domain.as_ref()).is_some())
    }

    fn upstreams(&self) -> impl Iterator<Item = &Upstream> {
        self.routes.iter().flat_map(|route| &route.upstreams)
    }

    /// A fresh reply, without waiting. One that is about to expire is fetched again meanwhile, on
    /// the current runtime.
    pub fn cached(self: &Arc<Self>, key: &Key, now: Instant) -> Option<Outcome> {
        let held = self
            .cache
            .get(key, now)
            .filter(|held| held.cache != CacheUse::Stale)?;
        if held
            .entry
            .as_ref()
            .is_ok_and(|entry| entry.claim_prefetch(now))
            && self.take_flight(&mut self.flights(), key, true).is_some()
        {
            self.metrics.prefetches.inc();
        }
        Some(held)
    }

    /// Asks an upstream, together with whoever else wants the same. `is_optional` if the client
    /// can be answered without it.
    pub async fn fetch(self: &Arc<Self>, key: &Key, is_optional: bool) -> Outcome {
        let miss = |entry| Outcome {
            entry,
            cache: CacheUse::Miss,
        };
        let route = self.route(key.name());
        let Some(route) = route.filter(|_| !self.is_loop_check(key.name(), key.qtype())) else {
            return miss(Err(ResponseCode::Refused));
        };
        let place = route.clients.try_acquire().ok();
        let (stale, flight) = {
            // Under the lock, as a flight that has just ended has filled the cache.
            let mut flights = self.flights();
            let stale = match self.cache.get(key, Instant::now()) {
                Some(fresh) if fresh.cache != CacheUse::Stale => return fresh,
                stale => stale,
            };
            let take = |_| self.take_flight(&mut flights, key, stale.is_some());
            let flight = place.as_ref().and_then(take);
            (stale, flight)
        };
        let Some(flight) = flight else {
            self.metrics.rejects.inc();
            return stale.unwrap_or(miss(Err(ResponseCode::Refused)));
        };
        // A stale answer's first client waits for all, as RFC 8767's recheck timer has it.
        let held = stale.as_ref().and_then(|stale| stale.entry.as_ref().ok());
        let hopeless = route.is_broken() && (held.is_some() || is_optional);
        let patience = match hopeless || held.is_some_and(|entry| entry.has_stood_in()) {
            true => SHORT_PATIENCE,
            false => PATIENCE,
        };
        let reply = tokio::time::timeout(patience, flight.wait()).await;
        match reply.ok().and_then(Option::clone) {
            Some(entry) if entry.reply.verdict != Verdict::Failure => miss(Ok(entry)),
            failure => {
                held.inspect(|entry| entry.stand_in());
                stale.unwrap_or(miss(failure.ok_or(ResponseCode::ServFail)))
            }
        }
    }

    fn flights(&self) -> MutexGuard<'_, HashMap<Key, Flight>> {
        self.flights.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Joins the flight for `key`, or starts one if there is room. It outlasts its clients.
    fn take_flight(
        self: &Arc<Self>,
        flights: &mut HashMap<Key, Flight>,
        key: &Key,
        is_held: bool,
    ) -> Option<Flight> {
        if let Some(flight) = flights.get(key) {
            return Some(Arc::clone(flight));
        }
        let route = self.route(key.name());
        let route = route.filter(|_| flights.len() < self.max_flights)?;
        let permit = Arc::clone(&route.flights).try_acquire_owned().ok()?;
        if route.is_broken() {
            self.metrics.all_down.inc();
        }
        let flight = Flight::default();
        flights.insert(key.clone(), Arc::clone(&flight));
        let (this, key, outcome) = (Arc::clone(self), key.clone(), Arc::clone(&flight));
        tokio::spawn(async move {
            let landing = Landing(&this, &key);
            let reply = this.route(key.name())?.ask(&key).await;
            let entry = reply.map(|reply| this.cache.put(&key, reply, is_held));
            drop((landing, permit));
            outcome.set(entry).ok()
        });
        Some(flight)
    }

    /// Checks the upstreams, until it is dropped.
    pub async fn monitor(self: Arc<Self>) {
        join_all(self.upstreams().map(Upstream::monitor)).await;
    }

    pub fn status(&self) -> Vec<UpstreamStatus> {
        let status = |upstream: &Upstream| UpstreamStatus {
            domain: upstream.domain.to_string(),
            address: upstream.transport.address.to_string(),
            state: upstream.state(),
        };
        self.upstreams().map(status).collect()
    }

    /// Brings the gauges up to date.
    pub fn export(&self) {
        for (gauge, count) in self.metrics.entries.iter().zip(self.cache.counts()) {
            gauge.set(count as i64);
        }
        self.metrics.in_flight.set(self.flights().len() as i64);
        for upstream in self.upstreams() {
            upstream
                .metrics
                .up
                .set((upstream.state() == State::Up).into());
        }
    }
}

#[cfg(test)]
mod tests;
