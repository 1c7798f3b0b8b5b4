//! Writing through any member, for records that come from no source.

use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::leadership::CommitError;
use super::peer::{Call, Client, PeerError, Reply};
use super::{Core, LEADER_TIMEOUT, Replica};
use crate::config::NeedsPersistence;
use crate::model::{Batch, Change, Command};
use crate::store::Domains;

/// Long enough for an election.
const WRITE_TIMEOUT: Duration = Duration::from_secs(5);
const RETRY_PAUSE: Duration = Duration::from_millis(50);
const APPLY_POLL: Duration = Duration::from_millis(1);
/// A read is better given a little stale than late.
const READ_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Debug, thiserror::Error)]
pub enum SubmitError {
    #[error("the group has no leader with a quorum; nothing was written")]
    NoQuorum,
    #[error("this node cannot use its data directory and has no group; nothing was written")]
    NoStorage,
    #[error("the write is not confirmed ({0}); it may yet take effect, and is safe to repeat")]
    Unconfirmed(#[source] AttemptError),
}

/// Why one attempt to commit through the leader failed.
#[derive(Debug, thiserror::Error)]
pub enum AttemptError {
    #[error("the group has no leader")]
    NoLeader,
    /// This node leads, and its own log failed.
    #[error(transparent)]
    Commit(#[from] CommitError),
    /// Another node leads, and the call to it failed.
    #[error(transparent)]
    Forward(#[from] PeerError),
    #[error("it took too long")]
    Timeout,
}

impl Core {
    /// As the leader, commits `batch` if there is one. Returns an index that every write so far is
    /// at or before.
    pub(super) async fn commit_here(&self, batch: Option<Batch>) -> Result<u64, CommitError> {
        let leader = self.confirm_leadership().await?;
        if let Some(batch) = batch {
            // A member with a volume may ask, while the others have yet to get theirs.
            let adds = batch.changes.iter().any(|it| matches!(it, Change::Put(..)));
            if adds && self.options.is_scratch {
                return Err(NeedsPersistence.into());
            }
            self.commit(leader, Command::Write(batch)).await?;
        }
        Ok(self.state.applied().index)
    }

    /// The same at whichever node leads. Returns once this one serves that index.
    async fn commit_there(&self, batch: Option<Batch>) -> Result<(), AttemptError> {
        let leader = self
            .metrics()
            .current_leader
            .ok_or(AttemptError::NoLeader)?;
        let index = match leader == self.peers.node {
            true => self.commit_here(batch).await?,
            false => match Client::new(&self.peers)
                .call(leader, Call::Commit(batch))
                .await?
            {
                Reply::Applied(index) => index,
                _ => return Err(PeerError::Unexpected.into()),
            },
        };
        while !self.serves_domains_of(index) {
            sleep(APPLY_POLL).await;
        }
        Ok(())
    }

    /// Whether queries get the custom domains as of `index` or later. To have applied it is not
    /// enough: while a new log arrives, they get those that are left from the last.
    pub(super) fn serves_domains_of(&self, index: u64) -> bool {
        if self.state.applied().index >= index {
            self.trust_domains();
        }
        let applied = self.state.applied();
        applied.index >= index
            && (applied.synced.domains == Domains::Whole || self.stores_nowhere())
    }
}

impl Replica {
    /// Waits until this node has every write that any member has acknowledged.
    pub async fn catch_up(&self) -> Result<(), SubmitError> {
        let attempts = async {
            while !matches!(
                timeout(LEADER_TIMEOUT, self.core.commit_there(None)).await,
                Ok(Ok(()))
            ) {
                sleep(RETRY_PAUSE).await;
            }
        };
        timeout(WRITE_TIMEOUT, attempts)
            .await
            .map_err(|_| SubmitError::NoQuorum)
    }

    /// The same if there is a quorum, and otherwise it soon returns.
    pub async fn try_to_catch_up(&self) {
        if self.core.has_leader() {
            let _ = timeout(READ_TIMEOUT, self.core.commit_there(None)).await;
        }
    }

    /// Returns once a majority has the batch on disk and this node's queries see it. It is sent only
    /// once, as a second copy could undo a write that came between.
    pub async fn submit(&self, batch: Batch) -> Result<(), SubmitError> {
        if self.core.stores_nowhere() {
            return Err(SubmitError::NoStorage);
        }
        let outcome = timeout(WRITE_TIMEOUT, self.core.commit_there(Some(batch))).await;
        let outcome = outcome.unwrap_or(Err(AttemptError::Timeout));
        outcome.map_err(SubmitError::Unconfirmed)
    }
}
