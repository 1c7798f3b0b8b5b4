//! The questions that upstreams are being asked. All clients of one question share its flight.

use std::net::IpAddr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use foldhash::HashMap;
use futures_util::future::OptionFuture;
use tokio::sync::SetOnce;

use super::cache::Fetched;
use super::limiter::Permit;
use super::route::Route;
use super::{Forwarder, Key, is_conclusive};
use crate::wire::Cause;

type Flight = Arc<SetOnce<Fetched>>;
type ByKey = HashMap<Key, Flight>;

#[derive(Default)]
pub(super) struct Flights(Mutex<ByKey>);

impl Flights {
    pub fn lock(&self) -> MutexGuard<'_, ByKey> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Ends a flight when it is dropped, so a panic does not leave its name stuck.
struct Landing<'a>(&'a Flights, &'a Key);

impl Drop for Landing<'_> {
    fn drop(&mut self) {
        self.0.lock().remove(self.1);
    }
}

/// Releases a flight's clients however its task ends, as they have no deadline of their own.
struct Arrival(Flight);

impl Drop for Arrival {
    fn drop(&mut self) {
        let _ = self.0.set(Err(Cause::INTERNAL));
    }
}

impl Forwarder {
    /// Joins the flight for `key`, or starts one if `client` can have a place. It outlasts its
    /// clients. `is_held` if the cache has an entry for the key.
    pub(super) fn join_flight(
        self: &Arc<Self>,
        flights: &mut ByKey,
        key: &Key,
        (client, now): (IpAddr, tokio::time::Instant),
        is_held: bool,
    ) -> Option<Flight> {
        if let Some(flight) = flights.get(key) {
            return Some(Arc::clone(flight));
        }
        let route = self.route(key)?;
        let mut place = route.flights.take(client, now)?;
        let mut sockets = match &self.sockets {
            Some(all) => Some(all.take(client, now)?),
            None => None,
        };
        if route.is_broken() {
            self.metrics.all_down.inc();
        }
        let flight = Flight::default();
        flights.insert(key.clone(), Arc::clone(&flight));
        let (this, key, arrival) = (Arc::clone(self), key.clone(), Arrival(Arc::clone(&flight)));
        tokio::spawn(async move {
            let (arrival, landing) = (arrival, Landing(&this.flights, &key));
            let route = this.route(&key)?;
            let fetched = tokio::select! {
                biased;
                fetched = this.fly(route, &key, client, is_held) => fetched,
                () = place.lost() => Err(Cause::BUSY),
                Some(()) = OptionFuture::from(sockets.as_mut().map(Permit::lost)) => Err(Cause::BUSY),
            };
            drop((landing, place, sockets));
            arrival.0.set(fetched).ok()
        });
        Some(flight)
    }

    async fn fly(&self, route: &Route, key: &Key, client: IpAddr, is_held: bool) -> Fetched {
        let put_off_recheck = || {
            if is_held && !route.cache().stale.recheck.is_zero() {
                self.cache.put_off_recheck(key, Instant::now());
            }
        };
        put_off_recheck();
        let reply = route.ask(key, client).await;
        let fetched = reply.map(|reply| self.cache.put(key, reply, route.cache(), is_held));
        if !is_conclusive(&fetched) {
            (self.failures).put(key, &fetched, route.cache(), route.recoveries());
        }
        put_off_recheck();
        fetched
    }
}
