//! How far behind its sources the log leaves this node.
//!
//! Heartbeats say nothing of that: they pass a full link and a hung disk. So each call from the
//! leader is taken as a claim that whoever has the log up to some index is current as of some time.
//! The node is as fresh as the latest claim whose index it has applied.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::lock;
use crate::model::{Aspect, SourceId};

/// With this many unmet claims, later ones are dropped.
const MAX_CLAIMS: usize = 256;
/// After a commit, a source offers the changes that came meanwhile within this time. After a slow
/// one there are more to read, so it gets an eighth of that commit's time on top, up to a limit.
const NEXT_OFFER: Duration = Duration::from_millis(250);
const MAX_NEXT_OFFER: Duration = Duration::from_millis(750);

/// How the leader fares with its sources.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Readings {
    /// How long it has waited for its first lists, while it does.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub listing: Option<Duration>,
    /// The names of the sources that it cannot read.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub failing: Vec<String>,
    /// The names of its sources of details. An earlier release has none, nor has another Corefile.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub details: Vec<String>,
    /// Those of [`Self::FOR_ISOLATION`] that it is not set to read. An earlier release does not say.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unwatched: Option<Vec<String>>,
}

impl Readings {
    /// The sources that a node with isolation reads, and that its leader may not while that is
    /// being turned on.
    pub const FOR_ISOLATION: [&str; 2] = ["pods", "namespaces"];

    /// Those of a leader that has not begun to read.
    pub fn at_start() -> Self {
        Self {
            listing: Some(Duration::ZERO),
            ..Self::default()
        }
    }

    /// Whether the leader does not keep `source` current.
    pub fn lack(&self, source: &SourceId) -> bool {
        let name = source.to_string();
        let is_left_out = || !self.details.contains(&name) && *self != Self::at_start();
        self.failing.contains(&name)
            || self.unwatched.iter().flatten().any(|each| *each == name)
            || (Aspect::of(source).is_some() && is_left_out())
    }

    /// Whether they are those of a leader that has listed, and is of a release that does not say
    /// if it reads `source`.
    pub fn are_silent_on(&self, source: &SourceId) -> bool {
        self.unwatched.is_none()
            && self.listing.is_none()
            && Self::FOR_ISOLATION.contains(&&*source.to_string())
    }
}

/// What a leader says of itself with each part of its log. A release that says nothing is taken to
/// be current.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct LeaderReport {
    behind: Duration,
    readings: Readings,
}

struct Claim {
    index: u64,
    as_of: Instant,
    readings: Readings,
    /// When this node, as the leader, first waited for the index.
    awaited_since: Option<Instant>,
}

/// A source's wait for a commit, during which it offers no change.
struct Wait {
    since: Instant,
    ended: Option<Instant>,
}

/// Dropping it ends the wait.
pub struct Waiting<'a>(&'a Progress, Instant);

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.end_wait(self.1, Instant::now());
    }
}

pub struct Progress(Mutex<Inner>);

struct Inner {
    unmet: Vec<Claim>,
    /// The latest claim that was met. It is `None` until the first after a start.
    met: Option<Claim>,
    own_readings: Readings,
    /// Oldest first. The log may lack any change since the first began.
    waits: Vec<Wait>,
}

impl Default for Progress {
    fn default() -> Self {
        Self(Mutex::new(Inner {
            unmet: Vec::new(),
            met: None,
            own_readings: Readings::at_start(),
            waits: Vec::new(),
        }))
    }
}

impl Inner {
    fn add(&mut self, claim: Claim) {
        if let Some(same) = self.unmet.iter_mut().find(|it| it.index == claim.index) {
            if claim.as_of > same.as_of {
                (same.as_of, same.readings) = (claim.as_of, claim.readings);
            }
        } else if self.unmet.len() < MAX_CLAIMS {
            self.unmet.push(claim);
        }
    }

    fn behind(&self, now: Instant) -> Option<Duration> {
        let age = now.saturating_duration_since(self.met.as_ref()?.as_of);
        // A change that comes during a commit waits for that one and for its own.
        let awaited = self.unmet.iter().filter_map(|it| it.awaited_since).min();
        let awaited = awaited.map_or(Duration::ZERO, |it| now.saturating_duration_since(it));
        Some(age.max(2 * awaited))
    }

    fn forget_old_waits(&mut self, now: Instant) {
        self.waits.retain(|wait| {
            let due = |at: Instant| at + MAX_NEXT_OFFER.min(NEXT_OFFER + (at - wait.since) / 8);
            wait.ended.is_none_or(|at| now < due(at))
        });
    }
}

impl Progress {
    /// The leader's log is committed up to `index`.
    pub fn hear(&self, index: u64, report: LeaderReport, now: Instant) {
        if let Some(as_of) = now.checked_sub(report.behind) {
            lock(&self.0).add(Claim {
                index,
                as_of,
                readings: report.readings,
                awaited_since: None,
            });
        }
    }

    /// This node leads, its log ends at `index`, and a majority last answered `silence` ago.
    pub fn lead(&self, index: u64, silence: Duration, now: Instant) {
        let mut inner = lock(&self.0);
        inner.forget_old_waits(now);
        if let Some(heard) = now.checked_sub(silence) {
            let as_of = inner.waits.first().map_or(heard, |it| heard.min(it.since));
            let readings = inner.own_readings.clone();
            inner.add(Claim {
                index,
                as_of,
                readings,
                awaited_since: Some(now),
            });
        }
    }

    /// One of this node's sources begins to wait for a commit.
    pub fn wait(&self, now: Instant) -> Waiting<'_> {
        let mut inner = lock(&self.0);
        inner.forget_old_waits(now);
        let (since, ended) = (now, None);
        inner.waits.push(Wait { since, ended });
        Waiting(self, since)
    }

    fn end_wait(&self, since: Instant, now: Instant) {
        let waits = &mut lock(&self.0).waits;
        let is_it = |wait: &&mut Wait| wait.since == since && wait.ended.is_none();
        if let Some(wait) = waits.iter_mut().find(is_it) {
            wait.ended = Some(now);
        }
    }

    /// Queries see the log up to `index`.
    pub fn reach(&self, index: u64) {
        let Inner { unmet, met, .. } = &mut *lock(&self.0);
        let reached = unmet.extract_if(.., |claim| claim.index <= index);
        *met = met
            .take()
            .into_iter()
            .chain(reached)
            .max_by_key(|it| it.as_of);
        // A deposed leader's last entries never arrive.
        unmet.retain(|claim| met.as_ref().is_none_or(|met| claim.as_of >= met.as_of));
    }

    /// It is `None` if the node has not been current since it started.
    pub fn behind(&self, now: Instant) -> Option<Duration> {
        lock(&self.0).behind(now)
    }

    /// The leader's readings, as of the records that queries see.
    pub fn readings(&self) -> Readings {
        let inner = lock(&self.0);
        (inner.met.as_ref()).map_or_else(Readings::at_start, |met| met.readings.clone())
    }

    pub fn set_own_readings(&self, readings: Readings) {
        lock(&self.0).own_readings = readings;
    }

    /// What this node says of itself as the leader.
    pub fn report(&self, now: Instant) -> LeaderReport {
        let inner = lock(&self.0);
        LeaderReport {
            // No follower can subtract this from the time, so none takes it for a claim.
            behind: inner.behind(now).unwrap_or(Duration::MAX),
            readings: inner.own_readings.clone(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn clock() -> impl Fn(u64) -> Instant {
        let start = Instant::now();
        move |seconds| start + Duration::from_secs(seconds)
    }

    #[test]
    fn a_leader_that_names_no_details_lacks_them_once_it_has_begun_and_no_other_source() {
        let [external, services] = ["external.services", "services"].map(SourceId::local);
        let earlier: LeaderReport = serde_json::from_str(r#"{"readings": {}}"#).unwrap();
        assert!(earlier.readings.lack(&external) && !earlier.readings.lack(&services));
        assert!(!Readings::at_start().lack(&external));
    }

    #[test]
    fn heartbeats_make_a_node_no_fresher_than_the_entries_that_it_has_applied() {
        let (progress, at) = (Progress::default(), clock());
        assert_eq!(progress.behind(at(0)), None);
        for second in 0..1000 {
            progress.hear(10 + second, LeaderReport::default(), at(second));
            progress.reach(12);
        }
        assert_eq!(progress.behind(at(1000)), Some(Duration::from_secs(998)));
        progress.reach(2000);
        progress.hear(2000, LeaderReport::default(), at(1001));
        progress.reach(2000);
        assert_eq!(progress.behind(at(1001)), Some(Duration::ZERO));
    }

    #[test]
    fn a_leader_whose_commit_hangs_passes_that_on_to_followers_that_have_all_it_committed() {
        let (leader, follower, at) = (Progress::default(), Progress::default(), clock());
        follower.hear(0, leader.report(at(0)), at(0));
        follower.reach(0);
        assert_eq!(follower.behind(at(0)), None);
        for (second, last) in [(10, 5), (11, 6), (12, 6), (13, 6)] {
            leader.lead(last, Duration::ZERO, at(second));
            leader.reach(5);
        }
        follower.hear(5, leader.report(at(13)), at(13));
        follower.reach(5);
        assert_eq!(follower.behind(at(13)), Some(Duration::from_secs(2 * 2)));
        leader.reach(6);
        assert_eq!(leader.behind(at(13)), Some(Duration::ZERO));
    }

    #[test]
    fn a_slow_commit_leaves_a_follower_only_as_fresh_as_when_that_commit_began() {
        let (leader, follower, at) = (Progress::default(), Progress::default(), clock());
        let tell = |last, committed, second| {
            leader.lead(last, Duration::ZERO, at(second));
            leader.reach(committed);
            follower.hear(committed, leader.report(at(second)), at(second));
            follower.reach(committed);
            follower.behind(at(second)).map(|it| it.as_secs())
        };
        assert_eq!(tell(5, 5, 10), Some(0));
        let _first = leader.wait(at(10));
        assert_eq!(tell(6, 5, 10), Some(0));
        leader.end_wait(at(10), at(13));
        // What changed from 10 to 13 is in no entry yet.
        assert_eq!(tell(6, 6, 13), Some(3));
        let _second = leader.wait(at(13));
        assert_eq!(tell(7, 6, 14), Some(4));
        leader.end_wait(at(13), at(15));
        assert_eq!([tell(7, 7, 15), tell(7, 7, 16)], [Some(2), Some(0)]);
    }

    #[test]
    fn a_source_has_longer_to_offer_what_came_during_a_slow_commit() {
        let is_owed = |commit: u64, since_its_end: u64| {
            let (leader, began) = (Progress::default(), Instant::now());
            let ended = began + Duration::from_millis(commit);
            let now = ended + Duration::from_millis(since_its_end);
            let _waiting = leader.wait(began);
            leader.end_wait(began, ended);
            leader.lead(1, Duration::ZERO, now);
            leader.reach(1);
            leader.behind(now) == Some(now - began)
        };
        assert!(is_owed(8, 240) && is_owed(2400, 540) && is_owed(60_000, 740));
        assert!(!is_owed(8, 260) && !is_owed(2400, 560) && !is_owed(60_000, 760));
    }
}
