//! Upstreams' replies, bounded by size, with TTLs that count down.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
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
const ENTRY_OVERHEAD: usize = 512;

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
}

impl Cache {
    pub fn new(options: CacheOptions) -> Self {
        let weight = |key: &Key, entry: &Arc<Entry>| {
            (ENTRY_OVERHEAD + key.name().wire().len() + entry.reply.len()) as u32
        };
        let builder = moka::sync::Cache::builder()
            .max_capacity(options.bytes)
            .weigher(weight);
        let builder = builder.expire_after(Lifetime(options.serve_stale));
        Self {
            entries: builder.build_with_hasher(Default::default()),
            doorkeeper: Doorkeeper::new(),
            options,
        }
    }

    /// A fresh entry, or one that may be served stale.
    pub fn get(&self, key: &Key, now: Instant) -> Option<Outcome> {
        let entry = self.entries.get(key)?;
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
    pub fn put(&self, key: &Key, reply: Received) -> Arc<Entry> {
        let entry = Arc::new(Entry {
            max_ttl: match reply.verdict {
                Verdict::Denial => self.options.max_denial_ttl,
                _ => self.options.max_ttl,
            },
            reply,
            prefetched: AtomicBool::new(false),
            stood_in: AtomicBool::new(false),
        });
        match entry.ttl() {
            _ if entry.reply.verdict == Verdict::Failure => {}
            0 => self.entries.invalidate(key),
            _ if self.turns_away(key) => {}
            _ => self.entries.insert(key.clone(), Arc::clone(&entry)),
        }
        entry
    }

    /// Names that were asked for only once get a quarter of the cache, and a flood of them no more.
    fn turns_away(&self, key: &Key) -> bool {
        self.entries.weighted_size() >= self.options.bytes / 4
            && self.doorkeeper.visit(key).is_first
            && !self.entries.contains_key(key)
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
