//! What a parent says of how current its records are, and of itself.
//!
//! It gives ages and no times, so the nodes need no common clock. An age only grows on its way
//! down a tree, so mirrors that have lost their group cannot keep each other looking fresh.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use crate::model::SourceId;
use crate::replication::health::LEVEL;
use crate::replication::types::GroupId;
use crate::replication::{Lag, Readings, Replica, Role};

/// Tells a node from every other, also from itself before a restart.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct RunId(u64);

impl RunId {
    pub fn random() -> Self {
        Self(rand::random())
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Claim {
    pub(super) node: String,
    /// The nodes that the records come through, ending with this one.
    pub(super) path: Vec<RunId>,
    pub(super) group: Option<GroupId>,
    /// How old the group's log may be. It is `None` if it has never been current.
    pub(super) log: Option<Duration>,
    /// How old the sources that can be listed may be, if none of them is the log's.
    pub(super) listed: Option<Duration>,
    pub(super) readings: Readings,
    /// The ages of the sources whose records are not the log's. It is `None` if nothing keeps one current.
    pub apart: BTreeMap<SourceId, Option<Duration>>,
    /// The sources that a node on the path reads by itself if it must, so its followers need not.
    pub covered: BTreeSet<SourceId>,
    pub(super) leader: Option<String>,
    pub(super) term: u64,
    pub(super) is_leader: bool,
    pub(super) is_ready: bool,
    pub(super) followers: usize,
    /// By the parent's own clock.
    pub(super) sent_at: Duration,
}

impl Replica {
    /// What the log says. The node adds the sources that it follows alone.
    pub fn claim(&self) -> Claim {
        let status = self.status();
        Claim {
            group: self.core.peers.group(),
            log: self.behind(),
            readings: self.readings(),
            is_leader: status.role == Role::Leader,
            node: status.node,
            leader: status.leader,
            term: status.term,
            ..Claim::default()
        }
    }
}

impl Claim {
    /// Whether the records are current with the group's log.
    pub(super) fn has_log(&self) -> bool {
        self.log.is_some_and(|age| age < LEVEL)
    }

    /// Whether those of one source are current, or with `None` all that can be.
    pub(super) fn is_current(&self, source: Option<&SourceId>) -> bool {
        let lag = self.lag(source);
        !lag.is_lacked && lag.behind.is_some_and(|age| age < LEVEL)
    }

    /// The same claim, this much later.
    pub(super) fn aged(mut self, by: Duration) -> Self {
        let ages = (self.apart.values_mut()).chain([&mut self.log, &mut self.listed]);
        ages.flatten().for_each(|age| *age = age.saturating_add(by));
        self
    }

    /// Call it once `apart` is whole, with the served sources that a mirror could list.
    pub fn sum_up<'a>(&mut self, listable: impl Iterator<Item = &'a SourceId>) {
        let ages = listable.map(|source| self.apart.get(source).copied().flatten());
        let ages: Option<Vec<_>> = ages.collect();
        self.listed = ages.into_iter().flatten().max();
    }

    /// That of one source. With `None`, it is that of whatever keeps the records current.
    pub fn lag(&self, source: Option<&SourceId>) -> Lag {
        let apart = match source {
            Some(source) => self.apart.get(source).copied(),
            None => (self
                .listed
                .filter(|age| self.log.is_none_or(|log| *age < log)))
            .map(Some),
        };
        apart.map_or_else(
            || Lag::of_log(self.log, &self.readings, source),
            |behind| Lag {
                behind,
                ..Lag::default()
            },
        )
    }
}

/// Finds out how long claims wait on a slow link, from when they were sent and when they arrive.
#[derive(Default)]
pub struct Transit(Option<(Duration, Instant)>);

impl Transit {
    /// The two clocks may drift apart by one part in this many.
    const DRIFT: u32 = 1000;

    /// When the claim that was `sent_at` would have arrived on an idle link.
    pub fn undelayed(&mut self, sent_at: Duration, now: Instant) -> Instant {
        let expected = self.0.and_then(|(last, arrival)| {
            let since = sent_at.checked_sub(last)?;
            arrival.checked_add(since.saturating_add(since / Self::DRIFT))
        });
        let arrival = expected.map_or(now, |expected| expected.min(now));
        self.0 = Some((sent_at, arrival));
        arrival
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_without_the_log_is_current_only_once_it_lists_every_source() {
        let sources = ["services", "zones"].map(SourceId::local);
        let mut claim = Claim {
            log: Some(Duration::from_secs(60)),
            ..Claim::default()
        };
        let ages = sources.each_ref().map(|source| {
            claim.apart.insert(source.clone(), Some(Duration::ZERO));
            claim.sum_up(sources.iter());
            claim.clone().aged(Duration::from_secs(1)).lag(None).behind
        });
        assert_eq!(ages, [61, 1].map(|it| Some(Duration::from_secs(it))));
    }

    #[test]
    fn a_claim_that_waits_on_the_link_counts_from_when_it_was_sent_but_drift_adds_no_age() {
        let (mut transit, start, ms) = (Transit::default(), Instant::now(), Duration::from_millis);
        let mut delay = |sent: u64, arrived: u64| {
            let now = start + ms(arrived);
            (now - transit.undelayed(ms(sent), now)).as_millis()
        };
        assert_eq!([delay(7000, 0), delay(8000, 4001)], [0, 3000]);
        assert_eq!(delay(12_000, 5000), 0);
        // This mirror's clock gains a second in an hour.
        assert_eq!(delay(3_612_000, 3_606_000), 0);
    }
}
