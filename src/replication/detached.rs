//! Following a source without the log, so that a log that is late is no worse than having no raft.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::time::{sleep, timeout};

use super::{Core, Replica, lock};
use crate::model::{Batch, Command, Records, SourceId, SourceVersion};
use crate::state::State;

/// How far behind a node gets before it follows a source alone, at least. With the jitter, that
/// leaves it over two seconds to list before a change is eight seconds old.
pub(super) const DETACH_DELAY: Duration = Duration::from_secs(4);
pub(super) const JITTER: Duration = Duration::from_millis(1500);
/// After a start it waits less: it may have been detached before, and then what it has stored is
/// older than what it served.
pub(super) const DELAY_AT_START: Duration = Duration::from_secs(1);
/// The same while a leader is bringing it up to date.
const DELAY_AT_START_WITH_LEADER: Duration = Duration::from_millis(2500);
pub(super) const TICK: Duration = Duration::from_millis(100);
/// Once the log keeps up again, how long a change is held so that the log can draw level. Otherwise,
/// under constant changes, the log would always be a moment behind.
const HOLD: Duration = Duration::from_secs(1);
/// Files have no versions to compare. If the leader's still differ after this long, they count.
const MAX_UNVERSIONED: Duration = Duration::from_secs(10);

/// How long one node waits for its log. It is random, so that nodes that lose their leader together do
/// not list together.
#[derive(Clone, Copy)]
pub struct Patience(pub(super) Duration);

impl Patience {
    pub fn random() -> Self {
        Self(JITTER.mul_f64(fastrand::f64()))
    }

    pub fn jitter(self) -> Duration {
        self.0
    }
}

/// What a node detaches from: its raft log, or on a mirror its parent.
pub(super) trait Log: Send + Sync {
    fn state(&self) -> &State;
    fn keeps_current(&self, source: &SourceId) -> bool;
}

impl Log for Core {
    fn state(&self) -> &State {
        &self.state
    }

    fn keeps_current(&self, source: &SourceId) -> bool {
        self.is_level() && !leader_cannot_read(self, source)
    }
}

/// The right to show queries one source's changes that are not in the log.
pub struct Detached {
    log: Arc<dyn Log>,
    source: SourceId,
    /// The served version of the source at the start.
    from: Option<SourceVersion>,
    /// The records that the source writes to, until queries see them. The log goes on meanwhile, as
    /// it may be slow and yet the only way to any news.
    unseen: Mutex<Option<Records>>,
    /// It does not rejoin before this.
    stays_until: Instant,
}

#[derive(Debug, thiserror::Error)]
#[error("the log's records are served again")]
pub struct Rejoined;

impl Core {
    pub(super) fn is_overdue(&self, Patience(jitter): Patience) -> bool {
        let at_start = || match self.has_leader() {
            true => DELAY_AT_START_WITH_LEADER,
            false => DELAY_AT_START,
        };
        match self.behind() {
            Some(behind) => behind >= DETACH_DELAY + jitter,
            None => self.opened_at.elapsed() >= at_start() + jitter / 2,
        }
    }
}

impl Replica {
    /// Whether the log has left this node behind for too long.
    pub fn is_overdue(&self, patience: Patience) -> bool {
        self.core.is_overdue(patience)
    }

    /// Whether another node leads, and cannot read `source`.
    pub fn leader_cannot_read(&self, source: &SourceId) -> bool {
        leader_cannot_read(&self.core, source)
    }

    /// Once queries see the source's own records, they go on doing so for at least `stay`.
    pub fn detach(&self, source: SourceId, stay: Duration) -> Detached {
        Detached::new(self.core.clone(), source, stay)
    }
}

fn leader_cannot_read(core: &Core, source: &SourceId) -> bool {
    let (readings, applied) = (core.peers.progress.readings(), core.state.applied());
    let is_missing = applied.complete && applied.records.synced_at(source).is_none();
    !core.raft.is_leader()
        && (readings.lack(source) || (is_missing && readings.are_silent_on(source)))
}

impl Detached {
    pub(super) fn new(log: Arc<dyn Log>, source: SourceId, stay: Duration) -> Self {
        let mut unseen = Records::default();
        unseen.take_source(&source, &log.state().applied().served);
        Self {
            log,
            from: unseen.version(&source),
            unseen: Mutex::new(Some(unseen)),
            stays_until: Instant::now() + stay,
            source,
        }
    }

    pub fn records(&self) -> Records {
        let unseen = lock(&self.unseen).clone();
        unseen.unwrap_or_else(|| self.log.state().applied().served.clone())
    }

    fn may_rejoin(&self) -> bool {
        let has_stayed = lock(&self.unseen).is_some() || Instant::now() >= self.stays_until;
        has_stayed && self.log.keeps_current(&self.source)
    }

    /// Returns once the log keeps up again, and its records have taken over.
    pub async fn rejoined(&self) {
        let (state, mut differs_since) = (self.log.state(), None);
        while !(self.may_rejoin() && state.try_rejoin(&self.source)) {
            let applied = state.applied();
            let cannot_compare = self.may_rejoin()
                && applied.records.synced_at(&self.source).is_some()
                && applied.records.version(&self.source).is_none();
            differs_since = cannot_compare.then(|| differs_since.unwrap_or_else(Instant::now));
            if differs_since.is_some_and(|since| since.elapsed() >= MAX_UNVERSIONED) {
                return state.rejoin(std::slice::from_ref(&self.source));
            }
            sleep(TICK).await;
        }
    }

    pub async fn write(&self, batch: Batch) -> Result<(), Rejoined> {
        if self.may_rejoin() && timeout(HOLD, self.rejoined()).await.is_ok() {
            return Err(Rejoined);
        }
        let (state, mut unseen) = (self.log.state(), lock(&self.unseen));
        let Some(records) = &mut *unseen else {
            let is_shown = state.write_alone(batch, self.from);
            return is_shown.then_some(()).ok_or(Rejoined);
        };
        let is_whole = batch.synced_at.is_some();
        records.apply(Command::Write(batch));
        if is_whole && state.take_over(&self.source, records, self.from) {
            *unseen = None;
        }
        Ok(())
    }
}
