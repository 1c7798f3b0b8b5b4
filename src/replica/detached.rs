//! Following a source without the log, so that losing the quorum is no worse than having no raft.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::{Applied, Core, LEADER_TIMEOUT, Replica};
use crate::model::{Batch, SourceId};

/// How long a node waits for a leader before it follows a source alone.
const PATIENCE: Duration = Duration::from_secs(5);
const TICK: Duration = Duration::from_millis(100);
/// With a leader back, how long a change is held so that the log can draw level. Otherwise, under
/// constant changes, the log would always be a moment behind.
const HOLD: Duration = Duration::from_secs(1);

/// The right to show queries one source's changes that are not in the log.
pub struct Detached {
    core: Arc<Core>,
    source: SourceId,
}

#[derive(Debug, thiserror::Error)]
#[error("the log's records are served again")]
pub struct Rejoined;

impl Replica {
    /// Waits until this node has been without a leader for too long.
    pub async fn next_detachment(&self, source: SourceId) -> Detached {
        // A source that failed while it was followed alone is still owed changes.
        while self.core.leader_silence() < PATIENCE && self.core.serving.try_rejoin(&source) {
            sleep(TICK * 2).await;
        }
        let core = Arc::clone(&self.core);
        Detached { core, source }
    }
}

impl Detached {
    pub fn applied(&self) -> Arc<Applied> {
        self.core.serving.applied()
    }

    fn has_leader(&self) -> bool {
        self.core.leader_silence() < LEADER_TIMEOUT
    }

    /// Returns once there is a leader, and its records have taken over.
    pub async fn rejoined(&self) {
        while !(self.has_leader() && self.core.serving.try_rejoin(&self.source)) {
            sleep(TICK).await;
        }
    }

    pub async fn write(&self, batch: Batch) -> Result<(), Rejoined> {
        if self.has_leader() && timeout(HOLD, self.rejoined()).await.is_ok() {
            return Err(Rejoined);
        }
        self.core
            .serving
            .write_alone(batch)
            .then_some(())
            .ok_or(Rejoined)
    }
}
