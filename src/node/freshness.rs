//! Whether the served records are current: for readiness after a start, and for saying so later.

use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use itertools::Itertools;
use tokio::time::{Instant, sleep};

use super::Node;
use super::mirroring::listable;
use crate::model::{Aspect, SourceId};
use crate::source::Report;

/// Records that may be this old are reported, well before a change is eight seconds late.
const STALE: Duration = Duration::from_secs(6);
/// How long after a start readiness waits for the changes that were missed.
const START_TIMEOUT: Duration = Duration::from_millis(4500);
/// The same while a leader is sending this node its first log, which has the custom domains.
const JOIN_TIMEOUT: Duration = Duration::from_secs(30);
const POLL: Duration = Duration::from_millis(250);
const START_POLL: Duration = Duration::from_millis(10);

/// Why some records may be out of date.
#[derive(Debug, thiserror::Error)]
enum Doubt {
    #[error("this node cannot read {0}: {1}")]
    Unreadable(String, String),
    #[error("the leader cannot read {0}")]
    LeaderCannotRead(String),
    #[error("the log is {} s behind", .0.as_secs())]
    Behind(Duration),
    #[error("the log has stopped, or has not been current since the start")]
    NeverCurrent,
    #[error("the leader has been listing for {} s", .0.as_secs())]
    Listing(Duration),
    #[error("answers depend on pods, and no parent has given this mirror any")]
    NoPods,
    #[error("the records were last known to be current {} s ago", .0.as_secs())]
    Unproven(Duration),
}

/// When the served records were last known to be current. A new leader, parent or role ends one doubt
/// before the next begins, and this lasts through them all.
pub struct LastCurrent(Mutex<Times>);

struct Times {
    current_at: Instant,
    doubted_at: Instant,
}

impl Default for LastCurrent {
    fn default() -> Self {
        let start = Instant::now();
        Self(Mutex::new(Times {
            current_at: start,
            doubted_at: start,
        }))
    }
}

impl LastCurrent {
    /// Returns the time since then. `age` is `None` while the records are in doubt. An age that reaches
    /// back into a doubt proves nothing.
    fn note(&self, age: Option<Duration>, now: Instant) -> Duration {
        let mut times = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        match age.and_then(|age| now.checked_sub(age)) {
            Some(as_of) if as_of >= times.doubted_at => {
                times.current_at = times.current_at.max(as_of)
            }
            Some(_) => {}
            None => times.doubted_at = now,
        }
        now - times.current_at
    }
}

impl Node {
    /// `source` is `None` for the log as a whole.
    fn doubt(&self, source: Option<&SourceId>) -> Option<Doubt> {
        let (name, report) = (
            source.map(ToString::to_string),
            source.and_then(|it| self.report(it)),
        );
        if let Some((name, error)) = name.clone().zip(report.and_then(Report::error)) {
            return Some(Doubt::Unreadable(name, error));
        }
        if source.is_some_and(|it| self.state.applied().follows_alone(it)) {
            return None;
        }
        let lag = self.log.lag(source);
        match (lag.behind, name.filter(|_| lag.is_lacked)) {
            (None, _) => Some(Doubt::NeverCurrent),
            (Some(behind), _) if behind >= STALE => Some(Doubt::Behind(behind)),
            (_, Some(name)) => Some(Doubt::LeaderCannotRead(name)),
            (_, None) => lag.listing.map(Doubt::Listing),
        }
    }

    /// The sources that names wait for. With none of those, it has `None` for the log as a whole.
    fn judged(&self) -> Vec<Option<SourceId>> {
        let (applied, is_mirror) = (self.state.applied(), self.log.replica().is_err());
        // A mirror serves its parent's sources, whichever it is configured with.
        let inherited =
            listable(&applied.served).filter(|it| is_mirror && Aspect::of(it).is_none());
        let sources = self.reports.iter().map(|it| &it.source).chain(inherited);
        let sources = sources.unique().filter(|it| self.is_essential(it));
        sources.cloned().map(Some).pad_using(1, |_| None).collect()
    }

    fn doubts(&self) -> Vec<Doubt> {
        let judged = self.judged().into_iter();
        judged.filter_map(|it| self.doubt(it.as_ref())).collect()
    }

    /// How old the served records may be, if there is no doubt about them.
    fn age(&self) -> Option<Duration> {
        let applied = self.state.applied();
        let age = |source: Option<SourceId>| match &source {
            Some(own) if applied.follows_alone(own) => Some(Duration::ZERO),
            _ => self.log.lag(source.as_ref()).behind,
        };
        self.judged().into_iter().filter_map(age).max()
    }

    /// Why a change may take more than eight seconds to be served, if it may.
    pub fn staleness(&self) -> Option<String> {
        let mut doubts = self.doubts();
        let age = doubts.is_empty().then(|| self.age()).flatten();
        let unproven = self.last_current.note(age, Instant::now());
        doubts.retain(|doubt| !matches!(doubt, Doubt::Listing(time) if *time < STALE));
        if doubts.is_empty() && unproven >= STALE {
            doubts.push(Doubt::Unproven(unproven));
        }
        let needs_pods = self.settings.load().answers_need_pods && self.log.replica().is_err();
        if needs_pods && !self.state.applied().synced.pods {
            doubts.push(Doubt::NoPods);
        }
        // One outage fails every kind, and the status of each source has its own error.
        let doubts = doubts.iter().unique_by(|it| std::mem::discriminant(*it));
        Some(doubts.format("; ").to_string()).filter(|text| !text.is_empty())
    }

    /// Runs until it is dropped. It sees the doubts that nobody asks about, and keeps the kernel
    /// responder quiet while this node is cut off from its group and its sources. A group that only
    /// lacks the API server has nothing newer, and is spared the queries.
    pub(super) async fn watch_freshness(&self) {
        loop {
            let is_stale = self.staleness().is_some();
            if self.kernel.is_wanted() {
                let is_cut_off = self.log.lag(None).behind.is_none_or(|age| age >= STALE);
                self.kernel.set_stale(is_cut_off && is_stale);
            }
            sleep(POLL).await;
        }
    }

    /// Returns once every source that names wait for has synced, now or before a restart, and at
    /// the latest after `patience`.
    pub(super) async fn await_lists(&self, patience: Duration) {
        let (started, sources) = (Instant::now(), self.reports.iter().map(|it| &it.source));
        let lacks = |source| self.is_essential(source) && !self.state.applied().has_synced(source);
        while !patience.is_zero() && sources.clone().any(lacks) {
            if started.elapsed() >= patience {
                return tracing::warn!(
                    "startup_timeout has passed; cluster names get SERVFAIL until they are listed"
                );
            }
            sleep(START_POLL).await;
        }
    }

    /// Ends the provisional time after a start, once the node has caught up or cannot.
    pub(super) async fn settle(&self) {
        let started = Instant::now();
        loop {
            let is_hopeless =
                |it: &Doubt| matches!(it, Doubt::Unreadable(..) | Doubt::LeaderCannotRead(_));
            let applied = self.state.applied();
            let patience = match !applied.complete && self.log.is_arriving(&applied) {
                true => JOIN_TIMEOUT,
                false => START_TIMEOUT,
            };
            let is_done = applied.complete
                && !applied.withholds_a_member()
                && self.doubts().iter().all(is_hopeless);
            if is_done || started.elapsed() >= patience {
                return self.state.set_provisional(false);
            }
            sleep(START_POLL).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_doubt_that_ends_without_newer_records_leaves_them_as_old_as_they_were() {
        let (last, start, seconds) = (LastCurrent::default(), Instant::now(), Duration::from_secs);
        let unproven =
            |at, age: Option<u64>| last.note(age.map(seconds), start + seconds(at)).as_secs();
        assert_eq!(unproven(10, Some(0)), 0);
        // The leader cannot read its source. Then it loses its term, and knows only the age of its log.
        assert_eq!([unproven(11, None), unproven(17, None)], [1, 7]);
        assert_eq!(unproven(18, Some(2)), 8);
        // The next leader has listed.
        assert_eq!(unproven(20, Some(1)), 1);
    }
}
