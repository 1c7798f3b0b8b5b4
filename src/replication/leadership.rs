//! The right to write, for one term.

use std::sync::Arc;
use std::time::{Duration, Instant};

use openraft::async_runtime::WatchReceiver;
use openraft::impls::ProgressResponder;
use openraft::{ReadPolicy, ServerState};

use super::types::LeaderId;
use super::{Core, LEADER_TIMEOUT, Replica};
use crate::model::Command;
use crate::state::Applied;

const COMMIT_TIMEOUT: Duration = Duration::from_secs(30);
const CONFIRM_PAUSE: Duration = Duration::from_millis(20);

/// Why a command is not known to be applied. It may still be, so read the records again.
#[derive(Debug, thiserror::Error)]
pub enum CommitError {
    #[error("this node is not the leader")]
    NotLeader,
    #[error("the log did not take the write within {COMMIT_TIMEOUT:?}")]
    Timeout,
    #[error("the log has stopped: {0}")]
    Stopped(String),
    #[error(transparent)]
    Scratch(#[from] crate::config::NeedsPersistence),
}

/// Writes through this are refused once its term is over, even if this node leads a later one.
pub struct Leadership {
    core: Arc<Core>,
    leader: LeaderId,
}

impl Core {
    /// This node's term as the leader, once every earlier write is applied.
    pub(super) async fn confirm_leadership(&self) -> Result<LeaderId, CommitError> {
        // By its state and not its vote: after a restart, that is still the one of its last term.
        let now = self.metrics();
        if now.state != ServerState::Leader {
            return Err(CommitError::NotLeader);
        }
        let caught_up = self.raft.ensure_linearizable(ReadPolicy::ReadIndex);
        match tokio::time::timeout(COMMIT_TIMEOUT, caught_up).await {
            Ok(Ok(_)) => Ok(now.vote.leader_id),
            Ok(Err(_)) => Err(CommitError::NotLeader),
            Err(_) => Err(CommitError::Timeout),
        }
    }

    pub(super) async fn commit(
        &self,
        leader: LeaderId,
        command: Command,
    ) -> Result<(), CommitError> {
        let (responder, outcome) = ProgressResponder::complete_only();
        let write = self.raft.write(command).with_leader(leader);
        let commit = async {
            let sent = write.responder(responder).await;
            sent.map_err(|fatal| CommitError::Stopped(fatal.to_string()))?;
            match outcome.await {
                Ok(Ok(_)) => Ok(()),
                Ok(Err(_)) | Err(_) => Err(CommitError::NotLeader),
            }
        };
        let result = tokio::time::timeout(COMMIT_TIMEOUT, commit).await;
        result.map_err(|_| CommitError::Timeout)?
    }
}

impl Replica {
    /// This node's leadership, with every earlier leader's writes applied.
    pub async fn leadership(&self) -> Result<Leadership, CommitError> {
        let leader = self.core.confirm_leadership().await?;
        let core = Arc::clone(&self.core);
        Ok(Leadership { core, leader })
    }

    /// Waits until this node leads. Fails only when the log has stopped for good.
    pub async fn next_leadership(&self) -> Result<Leadership, CommitError> {
        let mut metrics = self.core.raft.metrics();
        loop {
            if let Err(fatal) = &metrics.borrow_and_update().running_state {
                return Err(CommitError::Stopped(fatal.to_string()));
            }
            if let Ok(leadership) = self.leadership().await {
                return Ok(leadership);
            }
            // A leader that is handing over refuses at once, and each refusal changes the metrics.
            if self.leads() {
                tokio::time::sleep(CONFIRM_PAUSE).await;
                continue;
            }
            if metrics.changed().await.is_err() && metrics.borrow_watched().running_state.is_ok() {
                return Err(CommitError::Stopped("it ended without a cause".into()));
            }
        }
    }
}

impl Leadership {
    pub fn applied(&self) -> Arc<Applied> {
        self.core.state.applied()
    }

    /// Whether every member can serve a zone from pages. It is `None` while that is not known.
    pub fn takes_zone_pages(&self) -> Option<bool> {
        self.core.takes_zone_pages()
    }

    /// Returns once the command is on disk and queries see it.
    pub async fn commit(&self, command: Command) -> Result<(), CommitError> {
        let _waiting = self.core.peers.progress.wait(Instant::now());
        self.core.commit(self.leader, command).await
    }

    /// Returns when the term is over, or a majority has stopped answering.
    pub async fn lost(&self) {
        // The same channel that the term was read from: another may not show it yet.
        let mut metrics = self.core.raft.metrics();
        loop {
            let leads = {
                let now = metrics.borrow_watched();
                now.state == ServerState::Leader && now.vote.leader_id == self.leader
            };
            let cut_off = self.core.leader_silence() > LEADER_TIMEOUT;
            // Silence is no change to be woken by.
            let changed = tokio::time::timeout(LEADER_TIMEOUT / 4, metrics.changed());
            if !leads || cut_off || matches!(changed.await, Ok(Err(_))) {
                return;
            }
        }
    }
}
