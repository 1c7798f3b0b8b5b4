//! Upstreams' replies, bounded by size, with TTLs that count down.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use hickory_server::proto::op::ResponseCode;
use hickory_server::proto::rr::RecordType;

use super::Key;
use super::received::{Received, Sections, Verdict};
use crate::doorkeeper::Doorkeeper;
use crate::metrics::CacheUse;

/// The most that a stale record's TTL is (RFC 8767, section 4).
const STALE_TTL: u32 = 30;
/// A reply that lasts less than this is not worth fetching ahead of time.
const MIN_PREFETCH_TTL: u32 = 5;
/// Roughly what moka and we spend on an entry beyond its bytes.
const ENTRY_OVERHEAD: usize = 640;
/// Entries that were asked for only once get one part in this many, so a flood of names gets no more.
const TRIAL_SHARE: u64 = 8;

#[derive(Debug, Clone)]
pub struct CacheOptions {
    pub bytes: u64,
    pub max_ttl: u32,
    pub max_denial_ttl: u32,
    /// How long after its TTL a reply may stand in for an upstream that fails.
    pub serve_stale: Duration,
}

pub(super) struct Entry {
    pub reply: Received,
    /// No record is served with a longer TTL.
    max_ttl: u32,
    prefetched: AtomicBool,
    stood_in: AtomicBool,
    trial: Option<Trial>,
}

fn weight(key: &Key, entry: &Entry) -> u32 {
    (ENTRY_OVERHEAD + key.name().wire().len() + entry.reply.len()) as u32
}

/// An entry's part in the weight of those on trial, until it is used again or is gone.
struct Trial {
    total: Arc<AtomicU64>,
    weight: AtomicU32,
}

impl Trial {
    fn begin(total: &Arc<AtomicU64>, weight: u32) -> Self {
        total.fetch_add(weight.into(), Ordering::Relaxed);
        Self {
            total: Arc::clone(total),
            weight: weight.into(),
        }
    }

    fn end(&self) {
        if self.weight.load(Ordering::Relaxed) > 0 {
            let weight = self.weight.swap(0, Ordering::Relaxed);
            self.total.fetch_sub(weight.into(), Ordering::Relaxed);
        }
    }
}

impl Drop for Trial {
    fn drop(&mut self) {
        self.end();
    }
}

impl Entry {
    fn ttl(&self) -> u32 {
        self.reply.ttl.min(self.max_ttl)
    }

    /// Notes that it was served stale, because its upstreams failed.
    pub fn stand_in(&self) {
        self.stood_in.store(true, Ordering::Relaxed);
    }

    pub fn has_stood_in(&self) -> bool {
        self.stood_in.load(Ordering::Relaxed)
    }

    /// True once, for a question in the last tenth of its life.
    pub fn claim_prefetch(&self, now: Instant) -> bool {
        let ttl = self.ttl();
        ttl >= MIN_PREFETCH_TTL
            && ttl.saturating_sub(self.reply.age(now)) <= ttl.div_ceil(10)
            && !self.prefetched.swap(true, Ordering::Relaxed)
    }
}

/// What a question got, and how.
#[derive(Clone)]
pub struct Outcome {
    pub(super) entry: Result<Arc<Entry>, ResponseCode>,
    pub cache: CacheUse,
}

impl Outcome {
    /// The size of the upstream's reply.
    pub fn len(&self) -> usize {
        self.entry.as_ref().map_or(0, |entry| entry.reply.len())
    }

    /// The records with their TTLs as of `now`, and until when those hold.
    pub fn sections(&self, qtype: RecordType, now: Instant) -> (Sections, Instant) {
        let entry = match &self.entry {
            Ok(entry) => entry,
            Err(rcode) => return (Sections::failure(*rcode), now),
        };
        let (most, age) = match self.cache {
            CacheUse::Stale => (entry.max_ttl.min(STALE_TTL), 0),
            _ => (entry.max_ttl, entry.reply.age(now)),
        };
        let mut sections = entry.reply.sections(qtype);
        for record in sections.records_mut() {
            record.ttl = record.ttl.min(most).saturating_sub(age);
        }
        (sections, entry.reply.next_tick(now))
    }
}

/// Frees an entry when it is too old even to be served stale.
struct Lifetime(Duration);

impl moka::Expiry<Key, Arc<Entry>> for Lifetime {
    fn expire_after_create(&self, _: &Key, entry: &Arc<Entry>, _: Instant) -> Option<Duration> {
        Some(Duration::from_secs(entry.ttl().into()) + self.0)
    }

    fn expire_after_update(
        &self,
        key: &Key,
        entry: &Arc<Entry>,
        now: Instant,
        _: Option<Duration>,
    ) -> Option<Duration> {
        self.expire_after_create(key, entry, now)
    }
}

pub(super) struct Cache {
    options: CacheOptions,
    /// When it is full, a new entry gets in only if it is asked for more than those that would go.
    entries: moka::sync::Cache<Key, Arc<Entry>, foldhash::quality::RandomState>,
    doorkeeper: Doorkeeper,
    on_trial: Arc<AtomicU64>,
}

impl Cache {
    pub fn new(options: CacheOptions) -> Self {
        let builder = moka::sync::Cache::builder()
            .max_capacity(options.bytes)
            .weigher(|key, entry: &Arc<Entry>| weight(key, entry));
        let builder = builder.expire_after(Lifetime(options.serve_stale));
        Self {
            entries: builder.build_with_hasher(Default::default()),
            doorkeeper: Doorkeeper::new(),
            on_trial: Arc::default(),
            options,
        }
    }

    /// A fresh entry, or one that may be served stale.
    pub fn get(&self, key: &Key, now: Instant) -> Option<Outcome> {
        let entry = self.entries.get(key)?;
        entry.trial.iter().for_each(Trial::end);
        let cache = match entry.reply.age(now).checked_sub(entry.ttl()) {
            None if entry.reply.verdict == Verdict::Denial => CacheUse::Denial,
            None => CacheUse::Success,
            Some(overdue) if u64::from(overdue) < self.options.serve_stale.as_secs() => {
                CacheUse::Stale
            }
            Some(_) => return None,
        };
        let entry = Ok(entry);
        Some(Outcome { entry, cache })
    }

    /// A failure changes nothing. Anything else replaces what was held, even if it cannot be kept.
    /// `was_held` if the key had an entry when it was asked for.
    pub fn put(&self, key: &Key, reply: Received, was_held: bool) -> Arc<Entry> {
        let max_ttl = match reply.verdict {
            Verdict::Denial => self.options.max_denial_ttl,
            _ => self.options.max_ttl,
        };
        let mut entry = Entry {
            reply,
            max_ttl,
            prefetched: AtomicBool::new(false),
            stood_in: AtomicBool::new(false),
            trial: None,
        };
        let is_failure = entry.reply.verdict == Verdict::Failure;
        let mut keep = !is_failure && entry.ttl() > 0;
        if keep && !was_held && self.doorkeeper.visit(key).is_first {
            keep = self.on_trial.load(Ordering::Relaxed) < self.options.bytes / TRIAL_SHARE;
            entry.trial = keep.then(|| Trial::begin(&self.on_trial, weight(key, &entry)));
        }
        let entry = Arc::new(entry);
        if keep {
            self.entries.insert(key.clone(), Arc::clone(&entry));
        } else if was_held && !is_failure {
            self.entries.invalidate(key);
        }
        entry
    }

    /// How many successes and denials are held.
    pub fn counts(&self) -> [u64; 2] {
        self.entries.run_pending_tasks();
        let mut counts = [0; 2];
        for (_, entry) in &self.entries {
            counts[usize::from(entry.reply.verdict == Verdict::Denial)] += 1;
        }
        counts
    }
}

#[cfg(test)]
mod tests;
