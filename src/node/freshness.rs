//! Whether the served records are current: for readiness after a start, and for saying so later.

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
const START_PATIENCE: Duration = Duration::from_millis(4500);
/// The same while a leader is sending this node its first log, which has the custom domains.
const JOIN_PATIENCE: Duration = Duration::from_secs(30);
const KERNEL_POLL: Duration = Duration::from_millis(250);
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

    fn doubts(&self) -> Vec<Doubt> {
        let (applied, is_mirror) = (self.state.applied(), self.log.replica().is_err());
        // A mirror serves its parent's sources, whichever it is configured with.
        let inherited =
            listable(&applied.served).filter(|it| is_mirror && Aspect::of(it).is_none());
        let sources = self.reports.iter().map(|it| &it.source).chain(inherited);
        let sources = Vec::from_iter(sources.unique().filter(|it| self.is_essential(it)));
        match sources.is_empty() {
            true => Vec::from_iter(self.doubt(None)),
            false => Vec::from_iter(sources.into_iter().filter_map(|it| self.doubt(Some(it)))),
        }
    }

    /// Why a change may take more than eight seconds to be served, if it may.
    pub fn staleness(&self) -> Option<String> {
        let mut doubts = self.doubts();
        doubts.retain(|doubt| !matches!(doubt, Doubt::Listing(time) if *time < STALE));
        let needs_pods = self.settings.load().answers_need_pods && self.log.replica().is_err();
        if needs_pods && !self.state.applied().synced.pods {
            doubts.push(Doubt::NoPods);
        }
        // One outage fails every kind, and the status of each source has its own error.
        let doubts = doubts.iter().unique_by(|it| std::mem::discriminant(*it));
        Some(doubts.format("; ").to_string()).filter(|text| !text.is_empty())
    }

    /// Keeps the kernel responder quiet while this node is cut off from its group and its sources. A
    /// group that only lacks the API server has nothing newer, and is spared the queries.
    pub(super) async fn guard_the_kernel(&self) {
        while self.kernel.is_wanted() {
            let is_cut_off = self.log.lag(None).behind.is_none_or(|age| age >= STALE);
            (self.kernel).set_stale(is_cut_off && self.staleness().is_some());
            sleep(KERNEL_POLL).await;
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
                true => JOIN_PATIENCE,
                false => START_PATIENCE,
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
