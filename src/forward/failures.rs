//! The questions that have just failed, so that they are not asked again at once (RFC 9520).
//!
//! They are kept apart from replies, so a failure can neither replace data nor push any out.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use hickory_server::proto::op::ResponseCode;
use quick_cache::unsync::Cache;

use super::cache::Fetched;
use super::{CachePolicy, Key};
use crate::wire::Cause;

/// For all but an upstream's own SERVFAIL. It is the least that RFC 9520 allows, in section 3.2.
const BRIEFLY: Duration = Duration::from_secs(1);
/// Roughly what an entry takes beyond its name and its reply.
const ENTRY_OVERHEAD: usize = 400;

struct Failure {
    fetched: Fetched,
    until: Instant,
    /// See [`Failures::get`].
    recoveries: u64,
}

#[derive(Clone)]
struct ByBytes;

impl quick_cache::Weighter<Key, Failure> for ByBytes {
    fn weight(&self, key: &Key, failure: &Failure) -> u64 {
        let reply = failure.fetched.as_ref().map_or(0, |each| each.reply.len());
        (ENTRY_OVERHEAD + key.name().wire().len() + reply) as u64
    }
}

type Entries = Cache<Key, Failure, ByBytes, foldhash::quality::RandomState>;

pub(super) struct Failures {
    entries: Mutex<Entries>,
    began: Instant,
    /// The millisecond after `began` from which all have expired. It spares healthy times the lock.
    all_expired: AtomicU64,
}

fn lifetime(key: &Key, fetched: &Fetched, policy: &CachePolicy) -> Option<Duration> {
    policy.rules.retention(key.name(), true)?;
    let lifetime = match fetched {
        Ok(entry) if entry.reply.rcode == ResponseCode::ServFail => policy.failure,
        Ok(_) | Err(Cause::SILENT | Cause::BAD_REPLY) => policy.failure.min(BRIEFLY),
        // No server was troubled and no client waited, so trying again costs nothing.
        Err(_) => Duration::ZERO,
    };
    Some(lifetime).filter(|lifetime| !lifetime.is_zero())
}

impl Failures {
    pub fn new(bytes: u64) -> Self {
        let entries = Cache::with(bytes, ByBytes, Default::default(), Default::default());
        Self {
            entries: Mutex::new(entries),
            began: Instant::now(),
            all_expired: AtomicU64::new(0),
        }
    }

    fn entries(&self) -> MutexGuard<'_, Entries> {
        self.entries.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn millisecond(&self, time: Instant) -> u64 {
        time.saturating_duration_since(self.began).as_millis() as u64
    }

    /// `recoveries` counts how often the key's upstreams have come back or been replaced. A failure
    /// from before the last time says nothing about them any more.
    pub fn get(&self, key: &Key, now: Instant, recoveries: impl Fn() -> u64) -> Option<Fetched> {
        if self.millisecond(now) >= self.all_expired.load(Relaxed) {
            return None;
        }
        let entries = self.entries();
        let failure = entries.get(key)?;
        (now < failure.until && failure.recoveries == recoveries()).then(|| failure.fetched.clone())
    }

    pub fn forget(&self, is_meant: impl Fn(&Key) -> bool) {
        self.entries().retain(|key, _| !is_meant(key));
    }

    pub fn put(&self, key: &Key, fetched: &Fetched, policy: &CachePolicy, recoveries: u64) {
        let Some(lifetime) = lifetime(key, fetched, policy) else {
            return;
        };
        let until = Instant::now() + lifetime;
        let failure = Failure {
            fetched: fetched.clone(),
            until,
            recoveries,
        };
        self.entries().insert(key.clone(), failure);
        (self.all_expired).fetch_max(self.millisecond(until) + 1, Relaxed);
    }
}
