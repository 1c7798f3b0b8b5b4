//! Wires the modules together, and decides which sources run when: sources to replication,
//! replication to the state, and the state's store to the listeners.

mod alone;
mod answering;
mod claims;
mod freshness;
mod last_good;
mod leading;
mod loader;
mod log;
mod mirroring;
mod networks;
mod notices;
mod notify;
mod open;
mod peers;
mod server;
mod sources;
mod starting;

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use arc_swap::ArcSwap;
use prometheus::Registry;

pub use claims::{Effect, ForeignClaim};
pub use loader::Loader;
pub use log::{Log, ReadOnly};
pub use open::max_watchers;
pub use server::{Embedding, Server, check};

use crate::config::{DomainsTls, NeedsPersistence};
use crate::history::{self, History, HistoryWriter};
use crate::kernel::Responder;
use crate::metrics::ControlMetrics;
use crate::model::{Label, MemberCluster, Name, Pod, SourceId};
use crate::plugins::ServiceZones;
use crate::query::Pipeline;
use crate::replication::operator::{Flaw, Operator};
use crate::replication::{Followers, Replica};
use crate::source::{Report, Roster};
use crate::state::{Applied, State};

/// The parts of a running server that its sources write to and its edges report on.
pub struct Node {
    pub log: Log,
    /// The mirrors that follow this node.
    pub followers: Arc<Followers>,
    pub state: Arc<State>,
    /// It is `None` if no history is kept.
    pub history: Option<Arc<History>>,
    pub settings: ArcSwap<Settings>,
    /// One for each source that this node is configured with.
    pub reports: Vec<Arc<Report>>,
    pub roster: Arc<Roster>,
    pub operator: Option<Operator>,
    pub kernel: Arc<Responder>,
    pub registry: Registry,
    pub metrics: Arc<ControlMetrics>,
    /// Set on the way to shutdown, while DNS still answers.
    pub draining: AtomicBool,
    pub last_current: freshness::LastCurrent,
}

/// What a reload can change.
#[derive(Clone)]
pub struct Settings {
    pub cluster_id: Label,
    pub custom_zone: Name,
    /// The first listener's.
    pub pipeline: Arc<Pipeline>,
    pub services: Arc<ServiceZones>,
    /// Those of pods' variables and labels.
    pub pod_indexes: Vec<String>,
    /// Some answers wait for pods, and so readiness does.
    pub answers_need_pods: bool,
    pub domains_tls: Option<DomainsTls>,
    /// Why the last change of the configuration is not applied.
    pub reload_error: Option<String>,
}

impl Node {
    /// Has the history written to `directory` whenever the node has that for its log.
    fn keep_history(self: &Arc<Self>, directory: &Path) -> io::Result<Option<HistoryWriter>> {
        if self.history.is_none() && self.log.has_directory() {
            history::discard(directory)?;
        }
        let node = Arc::downgrade(self);
        let may_write = move || node.upgrade().is_some_and(|it| it.log.has_directory());
        let start = |history| HistoryWriter::start(history, directory, may_write);
        self.history.clone().map(start).transpose()
    }

    /// Whether names wait for this source. Member clusters have their own states.
    fn is_essential(&self, source: &SourceId) -> bool {
        *source != MemberCluster::source()
            && (*source != Pod::source() || self.settings.load().answers_need_pods)
    }

    /// Why the node does not have its group's log, if it does not.
    pub fn outside_group(&self, applied: &Applied) -> Option<String> {
        let cause = || {
            let group = self.log.status();
            let condition = self.operator.as_ref().and_then(Operator::condition);
            let condition = condition.map(|it| it.reason);
            let causes = [group.storage_error, condition, group.join_error];
            let cause = causes.into_iter().flatten().next();
            cause.map_or(String::new(), |cause| format!(": {cause}"))
        };
        (!applied.complete).then(|| format!("not caught up with the group{}", cause()))
    }

    /// Why the node is not ready, if it is not. Losing a source that has once synced is no reason.
    pub fn unready(&self, applied: &Applied) -> Option<String> {
        let catching_up = || "catching up after the start".into();
        let replica = self.log.replica().ok();
        let removed = || "this node was removed from its group, and misses its changes".into();
        let held = || {
            self.operator
                .as_ref()?
                .holds_back(self.flaw(replica.as_ref()?, applied))
        };
        (self.unable(applied))
            .or_else(|| applied.synced.is_provisional.then(catching_up))
            .or_else(|| replica.as_ref()?.is_removed().then(removed))
            .or_else(held)
    }

    /// Why a rollout should not go on from this pod, if it should not.
    fn flaw(&self, replica: &Replica, applied: &Applied) -> Option<Flaw> {
        if let Some(error) = &self.settings.load().reload_error {
            return Some(Flaw::Corefile(error.clone()));
        }
        if replica.is_scratch() && applied.serves_domains() {
            return Some(Flaw::Domains(NeedsPersistence));
        }
        (!replica.has_its_place()).then_some(Flaw::NoVote)
    }

    /// Why the node cannot answer for all its names, however old its records may be.
    pub fn unable(&self, applied: &Applied) -> Option<String> {
        if self.draining.load(Ordering::Relaxed) {
            return Some("shutting down".into());
        }
        // Clients are better off with a peer that has custom domains, for as long as there is one.
        let lacks_domains =
            || !applied.serves_domains() && self.log.replica().is_ok_and(|it| it.reaches_domains());
        let synced = applied.synced;
        if !applied.complete && (!synced.services || synced.is_provisional || lacks_domains()) {
            return self.outside_group(applied);
        }
        let waiting = self.reports.iter().map(|report| &report.source);
        let waiting = waiting.filter(|it| self.is_essential(it) && !applied.has_synced(it));
        let waiting: Vec<_> = waiting.map(SourceId::to_string).collect();
        (!waiting.is_empty()).then(|| format!("never synced: {}", waiting.join(", ")))
    }

    pub fn report(&self, source: &SourceId) -> Option<&Report> {
        self.reports
            .iter()
            .map(Arc::as_ref)
            .find(|report| report.source == *source)
    }
}
