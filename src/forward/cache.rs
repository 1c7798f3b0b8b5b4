//! Upstreams' replies, bounded by size, with TTLs that count down.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use hickory_server::proto::rr::RecordType;

use super::received::{Received, Sections, Verdict};
use super::{CachePolicy, Key, Prefetch, Stale};
use crate::doorkeeper::Doorkeeper;
use crate::metrics::CacheUse;
use crate::wire::Cause;

/// A reply that lasts less than this is not worth fetching ahead of time.
const MIN_PREFETCH_TTL: u32 = 5;
/// Roughly what moka and we spend on an entry beyond its bytes.
const ENTRY_OVERHEAD: usize = 640;
/// Entries that were asked for only once get one part in this many, so a flood of names gets no more.
const TRIAL_SHARE: u64 = 8;

pub(super) struct Entry {
    pub reply: Received,
    /// The bounds of its records' TTLs.
    min_ttl: u32,
    max_ttl: u32,
    stale: Stale,
    keeps_ttls: bool,
    /// Its age in milliseconds before which no upstream is asked again.
    recheck_at: AtomicU64,
    /// How often it was used without a long pause, and its age at the last time.
    hits: AtomicU32,
    last_hit: AtomicU32,
    prefetched: AtomicBool,
    stood_in: AtomicBool,
    trial: Option<Trial>,
}

/// A reply of any kind, or why there is none.
pub(super) type Fetched = Result<Arc<Entry>, Cause>;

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
        self.reply.ttl.max(self.min_ttl).min(self.max_ttl)
    }

    /// Notes that it was served stale, because its upstreams failed.
    pub fn stand_in(&self) {
        self.stood_in.store(true, Ordering::Relaxed);
    }

    pub fn has_stood_in(&self) -> bool {
        self.stood_in.load(Ordering::Relaxed)
    }

    /// Whether it stays, though an upstream has since given `newer`.
    pub fn outranks(&self, newer: &Received) -> bool {
        self.stale.prefers_records
            && self.reply.verdict == Verdict::Success
            && newer.verdict == Verdict::Denial
    }

    /// Counts a use. True once, when it is popular and near its end.
    pub fn claim_prefetch(&self, rule: Prefetch, now: Instant) -> bool {
        let age = self.reply.age(now);
        let is_popular = rule.hits <= 1 || {
            let pause = age.saturating_sub(self.last_hit.swap(age, Ordering::Relaxed));
            if Duration::from_secs(pause.into()) >= rule.gap {
                self.hits.store(0, Ordering::Relaxed);
            }
            self.hits.fetch_add(1, Ordering::Relaxed) >= rule.hits - 1
        };
        is_popular
            && self.is_near_its_end(rule, now)
            && !self.prefetched.swap(true, Ordering::Relaxed)
    }

    /// Whether a prefetch may replace it. That changes only when its TTLs count down.
    pub fn is_near_its_end(&self, rule: Prefetch, now: Instant) -> bool {
        let left = self.ttl().saturating_sub(self.reply.age(now));
        self.last_part(rule).is_some_and(|last| left <= last)
    }

    /// For how many seconds at its end a prefetch may replace it.
    pub fn last_part(&self, rule: Prefetch) -> Option<u32> {
        let seconds = (u64::from(self.ttl()) * u64::from(rule.percent)).div_ceil(100);
        (self.ttl() >= MIN_PREFETCH_TTL).then_some(seconds as u32)
    }
}

/// What a question got, and how.
#[derive(Clone)]
pub struct Outcome {
    pub(super) entry: Fetched,
    pub cache: CacheUse,
    /// A newer reply may replace it at any moment. Nobody may keep a copy then, or clients would get
    /// the old and the new in turns.
    pub(super) is_fleeting: bool,
}

impl Outcome {
    /// Returns `None` if the entry is too old even to be served stale.
    fn held(entry: Arc<Entry>, now: Instant) -> Option<Self> {
        let cache = match entry.reply.age(now).checked_sub(entry.ttl()) {
            None if entry.reply.verdict == Verdict::Denial => CacheUse::Denial,
            None => CacheUse::Success,
            Some(overdue) if u64::from(overdue) < entry.stale.window.as_secs() => CacheUse::Stale,
            Some(_) => return None,
        };
        Some(Self {
            entry: Ok(entry),
            cache,
            is_fleeting: cache == CacheUse::Stale,
        })
    }

    /// For how much longer it is fresh.
    pub(super) fn seconds_left(&self, now: Instant) -> u32 {
        (self.entry.as_ref()).map_or(0, |it| it.ttl().saturating_sub(it.reply.age(now)))
    }

    /// One that is not from the cache of replies.
    pub(super) fn passing(entry: Fetched, cache: CacheUse) -> Self {
        Self {
            entry,
            cache,
            is_fleeting: true,
        }
    }

    /// Whether it is stale, and the upstreams were tried too recently to be asked again.
    pub(super) fn awaits_recheck(&self, now: Instant) -> bool {
        self.entry.as_ref().is_ok_and(|entry| {
            entry.reply.age_in_millis(now) < entry.recheck_at.load(Ordering::Relaxed)
        })
    }

    /// The size of the upstream's reply.
    pub fn len(&self) -> usize {
        self.entry.as_ref().map_or(0, |entry| entry.reply.len())
    }

    /// The records with their TTLs as of `now`, and until when those hold.
    pub fn sections(&self, qtype: RecordType, now: Instant) -> (Sections, Instant) {
        let entry = match &self.entry {
            Ok(entry) => entry,
            Err(cause) => return (Sections::failure(*cause), now),
        };
        let (least, most, age) = match self.cache {
            CacheUse::Stale => (
                entry.min_ttl.max(entry.stale.min_ttl),
                entry.max_ttl.min(entry.stale.max_ttl),
                0,
            ),
            _ if entry.keeps_ttls => (entry.min_ttl, entry.max_ttl, 0),
            _ => (entry.min_ttl, entry.max_ttl, entry.reply.age(now)),
        };
        let mut sections = entry.reply.sections(qtype);
        for record in sections.records_mut() {
            record.ttl = record.ttl.max(least).min(most).saturating_sub(age);
        }
        match self.is_fleeting {
            true => (sections, now),
            false => (sections, entry.reply.next_tick(now)),
        }
    }
}

/// Frees an entry when it is too old even to be served stale.
struct Lifetime;

impl moka::Expiry<Key, Arc<Entry>> for Lifetime {
    fn expire_after_create(&self, _: &Key, entry: &Arc<Entry>, _: Instant) -> Option<Duration> {
        Some(Duration::from_secs(entry.ttl().into()) + entry.stale.window)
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
    bytes: u64,
    /// When it is full, a new entry gets in only if it is asked for more than those that would go.
    entries: moka::sync::Cache<Key, Arc<Entry>, foldhash::quality::RandomState>,
    doorkeeper: Doorkeeper,
    on_trial: Arc<AtomicU64>,
}

impl Cache {
    pub fn new(bytes: u64) -> Self {
        let builder = moka::sync::Cache::builder()
            .max_capacity(bytes)
            .weigher(|key, entry: &Arc<Entry>| weight(key, entry));
        let builder = builder.expire_after(Lifetime);
        Self {
            entries: builder.build_with_hasher(Default::default()),
            doorkeeper: Doorkeeper::new(),
            on_trial: Arc::default(),
            bytes,
        }
    }

    /// A fresh entry, or one that may be served stale.
    pub fn get(&self, key: &Key, now: Instant) -> Option<Outcome> {
        let entry = self.entries.get(key)?;
        entry.trial.iter().for_each(Trial::end);
        Outcome::held(entry, now)
    }

    /// Every such entry. This counts as no use of them.
    pub fn all(&self, now: Instant) -> impl Iterator<Item = (Key, Outcome)> {
        let all = self.entries.iter();
        all.filter_map(move |(key, entry)| Some((Key::clone(&key), Outcome::held(entry, now)?)))
    }

    pub fn forget(&self, key: &Key) {
        self.entries.invalidate(key);
    }

    /// Has the entry, if it is stale, served without asking the upstreams for its time of recheck.
    pub fn put_off_recheck(&self, key: &Key, now: Instant) {
        let stale = self.get(key, now).filter(|it| it.cache == CacheUse::Stale);
        if let Some(Ok(entry)) = stale.map(|it| it.entry) {
            let age = entry.reply.age_in_millis(now + entry.stale.recheck);
            entry.recheck_at.store(age, Ordering::Relaxed);
        }
    }

    /// The same for a key that has just been missed. Another miss is cheaper, as moka does not note it.
    pub fn get_again(&self, key: &Key, now: Instant) -> Option<Outcome> {
        self.entries.contains_key(key).then(|| self.get(key, now))?
    }

    /// A failure changes nothing. Anything else replaces what was held, even if it cannot be kept,
    /// unless that [outranks](Entry::outranks) it.
    /// `was_held` if the key had an entry when it was asked for.
    pub fn put(
        &self,
        key: &Key,
        reply: Received,
        policy: &CachePolicy,
        was_held: bool,
    ) -> Arc<Entry> {
        let retention = policy
            .rules
            .retention(key.name(), reply.verdict == Verdict::Denial);
        let is_failure = reply.verdict == Verdict::Failure;
        let mut entry = Entry {
            reply,
            min_ttl: retention
                .filter(|_| !is_failure)
                .map_or(0, |each| each.min_ttl),
            max_ttl: retention.map_or(u32::MAX, |each| each.max_ttl),
            stale: policy.stale,
            keeps_ttls: policy.keeps_ttls,
            recheck_at: AtomicU64::new(0),
            // The question that fetched it.
            hits: AtomicU32::new(1),
            last_hit: AtomicU32::new(0),
            prefetched: AtomicBool::new(false),
            stood_in: AtomicBool::new(false),
            trial: None,
        };
        if was_held
            && policy.stale.prefers_records
            && (self.entries.get(key)).is_some_and(|held| held.outranks(&entry.reply))
        {
            return Arc::new(entry);
        }
        let mut keep = !is_failure && retention.is_some() && entry.ttl() > 0;
        if keep && !was_held && self.doorkeeper.visit(key).is_first {
            keep = self.on_trial.load(Ordering::Relaxed) < self.bytes / TRIAL_SHARE;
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

    pub fn inherit(&self, earlier: &Self, new_key: impl Fn(&Key) -> Option<Key>) {
        for (key, entry) in &earlier.entries {
            new_key(&key)
                .into_iter()
                .for_each(|key| self.entries.insert(key, Arc::clone(&entry)));
        }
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
