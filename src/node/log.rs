//! What brings a node its group's records: a replica of the raft log, or a mirror's parent.

use std::sync::Arc;

use arc_swap::ArcSwap;

use crate::model::SourceId;
use crate::replication::{Answers, Claim, GroupStatus, Lag, Mirror, ParentStatus, Replica};
use crate::state::Applied;

pub enum Log {
    /// It is replaced when a data directory that could not be used comes back, or its group is gone.
    Member(ArcSwap<Replica>),
    Mirror(Arc<Mirror>),
}

#[derive(Debug, thiserror::Error)]
#[error("this node is a mirror, which cannot change anything; ask a member of its group")]
pub struct ReadOnly;

impl Log {
    pub fn replica(&self) -> Result<Arc<Replica>, ReadOnly> {
        match self {
            Self::Member(replica) => Ok(replica.load_full()),
            Self::Mirror(_) => Err(ReadOnly),
        }
    }

    /// Whether the data directory is in use. If not, nothing may be written to it.
    pub fn has_directory(&self) -> bool {
        self.replica().is_ok_and(|replica| replica.has_directory())
    }

    pub fn status(&self) -> GroupStatus {
        match self {
            Self::Member(replica) => replica.load().status(),
            Self::Mirror(mirror) => mirror.status(),
        }
    }

    pub fn parent(&self) -> Option<ParentStatus> {
        match self {
            Self::Member(_) => None,
            Self::Mirror(mirror) => mirror.parent(),
        }
    }

    /// Sets how this node answers a request to the whole group.
    pub fn answer_with(&self, answerer: impl Fn(&str) -> String + Send + Sync + 'static) {
        match self {
            Self::Member(replica) => replica.load().answer_with(answerer),
            Self::Mirror(mirror) => mirror.answer_with(answerer),
        }
    }

    /// The answers of the other members and of their mirrors. A mirror cannot ask them.
    pub async fn ask_others(&self, request: &str) -> Answers {
        match self.replica() {
            Ok(replica) => replica.ask_others(request).await,
            Err(ReadOnly) => {
                let why = "a mirror reaches only the mirrors below it; ask a member";
                vec![("the group".into(), Err(why.into()))]
            }
        }
    }

    pub(super) fn lag(&self, source: Option<&SourceId>) -> Lag {
        match self {
            Self::Member(replica) => replica.load().lag(source),
            Self::Mirror(mirror) => mirror.served_lag(source),
        }
    }

    pub(super) fn claim(&self) -> Claim {
        match self {
            Self::Member(replica) => replica.load().claim(),
            Self::Mirror(mirror) => mirror.claim(),
        }
    }

    /// Whether a node that has not caught up is being sent the records.
    pub(super) fn is_arriving(&self, applied: &Applied) -> bool {
        match self {
            Self::Member(replica) => replica.load().has_leader(),
            // One that has listed meanwhile need not wait for a slow link.
            Self::Mirror(mirror) => mirror.is_loading() && !applied.synced.services,
        }
    }
}
