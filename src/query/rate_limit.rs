//! Each client's rate of queries, in a fixed amount of memory that all threads share.

use std::hash::BuildHasher;
use std::net::IpAddr;
use std::num::NonZeroU32;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use prometheus::IntCounter;

use crate::metrics::{CounterFamily, DnsMetrics};

const COUNTER: CounterFamily = CounterFamily {
    name: "bcsdns_rate_limited_total",
    help: "Queries that were refused because their client was over the rate limit.",
    labels: &[],
};

/// A slot is taken only while its client is ahead of its rate, which most never are for long.
const SLOTS: usize = 1 << 14;
/// How many slots a client can be in. If others have them all, it is not limited.
const WAYS: usize = 4;
/// A slot has part of a hash of its client, above the tick by which it will have earned its queries.
const TICK_BITS: u32 = 46;
const TICKS: u64 = (1 << TICK_BITS) - 1;
/// That many ticks last two years. The count then wraps, which [`RateLimit::lead`] allows for.
const TICKS_A_SECOND: u64 = 1_000_000;

pub(super) struct RateLimit {
    /// In ticks: what one query costs, and how far a client may be ahead.
    cost: u64,
    burst: u64,
    slots: Box<[[AtomicU64; WAYS]]>,
    hasher: foldhash::quality::RandomState,
    started: Instant,
    pub refused: IntCounter,
}

impl RateLimit {
    /// After a second's pause, a client may send a second's queries at once.
    pub fn new(per_second: NonZeroU32, metrics: &DnsMetrics) -> prometheus::Result<Self> {
        let per_second = u64::from(per_second.get());
        let cost = TICKS_A_SECOND / per_second;
        Ok(Self {
            cost,
            burst: cost * per_second,
            slots: (0..SLOTS / WAYS).map(|_| Default::default()).collect(),
            hasher: Default::default(),
            started: Instant::now(),
            refused: metrics.family(&COUNTER)?.with_label_values::<&str>(&[]),
        })
    }

    /// How far the client of `slot` is ahead of its rate. Another thread may have read the clock a
    /// little later than this one. Anything further ahead than that is a time in the past.
    fn lead(&self, slot: u64, tick: u64) -> u64 {
        Some(slot.wrapping_sub(tick) & TICKS)
            .filter(|lead| slot != 0 && *lead <= self.burst + TICKS_A_SECOND)
            .unwrap_or(0)
    }

    /// Counts one query, unless it is one too many.
    pub fn admits(&self, client: IpAddr, now: Instant) -> bool {
        let hash = self.hasher.hash_one(client);
        let (tag, ways) = (hash & !TICKS, &self.slots[hash as usize % self.slots.len()]);
        let tick = now.saturating_duration_since(self.started).as_micros() as u64;
        let own = ways.iter().find(|slot| slot.load(Relaxed) & !TICKS == tag);
        let free = || {
            ways.iter()
                .find(|it| self.lead(it.load(Relaxed), tick) == 0)
        };
        let charge = |held: u64| {
            let lead = match held & !TICKS == tag {
                true => self.lead(held, tick) + self.cost,
                false => self.cost,
            };
            (lead <= self.burst).then_some(tag | ((tick + lead) & TICKS))
        };
        (own.or_else(free)).is_none_or(|slot| slot.fetch_update(Relaxed, Relaxed, charge).is_ok())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;
    use std::net::Ipv4Addr;
    use std::time::Duration;

    use super::*;

    fn limit(per_second: u32) -> RateLimit {
        let metrics = DnsMetrics::register(&prometheus::Registry::new()).unwrap();
        RateLimit::new(per_second.try_into().unwrap(), &metrics).unwrap()
    }

    fn admitted(limit: &RateLimit, client: u32, queries: usize, at: Duration) -> usize {
        let admits = |_: &usize| limit.admits(Ipv4Addr::from(client).into(), limit.started + at);
        (0..queries).filter(admits).count()
    }

    #[test]
    fn a_client_gets_a_seconds_queries_at_once_and_then_its_rate() {
        // The second begins just before the count of ticks wraps.
        for start in [Duration::ZERO, Duration::from_micros(TICKS - 300_000)] {
            let limit = limit(50);
            let at = |millis| start + Duration::from_millis(millis);
            assert_eq!(admitted(&limit, 1, 1000, at(0)), 50);
            assert_eq!(admitted(&limit, 1, 1000, at(200)), 10);
            assert_eq!(admitted(&limit, 2, 1000, at(200)), 50);
            assert_eq!(admitted(&limit, 1, 1000, at(60_000)), 50);
        }
    }

    #[test]
    fn floods_from_more_clients_than_there_are_slots_take_nothing_from_a_quiet_one() {
        let (limit, now) = (limit(10), Duration::from_secs(5));
        let flooding = 0..SLOTS as u32;
        (flooding.clone()).for_each(|client| _ = admitted(&limit, client, 20, now));
        // About one client in 80,000 has a flooder's slots and tag, and is taken for it. Such a
        // client is left out, so 21 are drawn for the 20.
        let mark = |client: u32| {
            let hash = limit.hasher.hash_one(IpAddr::from(Ipv4Addr::from(client)));
            (hash & !TICKS, hash as usize % limit.slots.len())
        };
        let loud: HashSet<_> = flooding.map(mark).collect();
        let quiet = (u32::MAX - 20..=u32::MAX).filter(|client| !loud.contains(&mark(*client)));
        let quiet = (quiet.take(20)).map(|client| admitted(&limit, client, 5, now));
        assert_eq!(quiet.sum::<usize>(), 100);
    }
}
