//! Whether the log keeps this node current, and whether its disk keeps up with the log.

use std::sync::Arc;
use std::time::{Duration, Instant};

use openraft::ServerState;
use tokio::time::sleep;

use super::{Core, Readings, Replica, Request, lock};
use crate::model::SourceId;

/// A node that is less than this behind is level with its group.
pub(super) const LEVEL: Duration = Duration::from_millis(1500);
/// A write that has waited this long is reported.
const SLOW_WRITE: Duration = Duration::from_secs(3);
/// After this long, a leader hands over to a voter whose disk works.
const HUNG_WRITE: Duration = Duration::from_secs(10);
/// A round of greetings takes less, also if some members are silent.
pub(super) const IN_REACH: Duration = Duration::from_secs(10);
const TICK: Duration = Duration::from_millis(200);

/// How current the records are that a node gets from others.
#[derive(Debug, Default)]
pub struct Lag {
    /// How old they may be. It is `None` if they have not been current since the start.
    pub behind: Option<Duration>,
    /// The leader does not keep this source current.
    pub is_lacked: bool,
    /// How long the leader has waited for its first lists, while it does.
    pub listing: Option<Duration>,
}

impl Lag {
    /// `source` is `None` for the log as a whole.
    pub(super) fn of_log(
        behind: Option<Duration>,
        readings: &Readings,
        source: Option<&SourceId>,
    ) -> Self {
        Self {
            behind,
            is_lacked: source.is_some_and(|source| readings.lack(source)),
            listing: readings.listing,
        }
    }
}

impl Core {
    /// How old the log's records may be. It is `None` if they have not been current since the start,
    /// or the log has stopped.
    pub(super) fn behind(&self) -> Option<Duration> {
        let (metrics, progress) = (self.metrics(), &self.peers.progress);
        if metrics.state == ServerState::Leader {
            let last = metrics.last_log_index.unwrap_or(0);
            progress.lead(last, self.leader_silence(), Instant::now());
        }
        let applied = self.state.applied();
        if applied.complete {
            progress.reach(applied.index);
        }
        let behind = progress.behind(Instant::now());
        behind.filter(|_| metrics.running_state.is_ok())
    }

    pub(super) fn is_level(&self) -> bool {
        self.behind().is_some_and(|behind| behind < LEVEL)
    }

    /// The log is in this process's memory and nowhere else.
    pub(super) fn stores_nowhere(&self) -> bool {
        !self.disk.is_durable() && self.peers.address.is_none()
    }

    /// Call it when the log has just been current.
    pub(super) fn trust_domains(&self) {
        if !self.stores_nowhere() {
            self.feed.trust_domains();
        }
    }

    /// Why changes are not being stored, unless the log has stopped over it.
    pub(super) fn storage_error(&self) -> Option<String> {
        let stall = self.disk.backlog.stall();
        let slow = || {
            format!(
                "a write to the data directory has waited for {} s",
                stall.as_secs()
            )
        };
        let unusable = lock(&self.directory_error).clone();
        unusable.or_else(|| (stall >= SLOW_WRITE).then(slow))
    }

    /// Runs until it is dropped.
    pub(super) async fn watch_health(self: Arc<Self>) {
        let judge = async {
            let mut was_slow = false;
            loop {
                // This also keeps what a leader tells its followers up to date.
                if self.is_level() {
                    self.trust_domains();
                }
                let is_slow = self.disk.backlog.stall() >= SLOW_WRITE;
                match (std::mem::replace(&mut was_slow, is_slow), is_slow) {
                    (false, true) => tracing::error!("the data directory's disk is slow or hangs"),
                    (true, false) => tracing::info!("the data directory's disk has caught up"),
                    _ => {}
                }
                sleep(TICK).await;
            }
        };
        let hand_over = async {
            loop {
                sleep(5 * TICK).await;
                if self.disk.backlog.stall() >= HUNG_WRITE
                    && self.manage(Request::Transfer(None), false).await.is_ok()
                {
                    tracing::warn!("handed over the leadership, as this node's disk hangs");
                }
            }
        };
        tokio::join!(judge, hand_over);
    }
}

impl Replica {
    /// How old the log's records may be. It is `None` if they have not been current since the start,
    /// or the log has stopped.
    pub fn behind(&self) -> Option<Duration> {
        self.core.behind()
    }

    /// That of one source, or with `None` of the log as a whole.
    pub fn lag(&self, source: Option<&SourceId>) -> Lag {
        Lag::of_log(self.behind(), &self.readings(), source)
    }

    /// Whether the log's records are current, as far as the leader's are.
    pub fn is_level(&self) -> bool {
        self.core.is_level()
    }

    pub fn has_leader(&self) -> bool {
        self.core.has_leader()
    }

    /// Whether a peer that serves custom domains is in reach. It is known while this node is not in
    /// its group, as it then greets the members all the time.
    pub fn reaches_domains(&self) -> bool {
        lock(&self.core.peers.saw_domains_at).is_some_and(|at| at.elapsed() < IN_REACH)
    }

    /// The leader's readings, as of the log's records.
    pub fn readings(&self) -> Readings {
        self.core.peers.progress.readings()
    }

    /// Sets what this node tells its followers about its sources.
    pub fn set_readings(&self, readings: Readings) {
        self.core.peers.progress.set_own_readings(readings);
    }

    /// Whether the data directory is in use. If not, nothing may be written to it.
    pub fn has_directory(&self) -> bool {
        self.core.disk.is_durable()
    }
}
