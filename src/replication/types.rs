//! This crate's choices for openraft's type parameters.

use std::fmt;
use std::net::SocketAddr;

use openraft::type_config::alias;
use serde::{Deserialize, Serialize};

use super::machine::Machine;
use super::snapshot::Contents;
use crate::model::Command;

openraft::declare_raft_types!(pub Types: D = Command, R = (), NodeId = NodeId, Node = Member);

pub type Raft = openraft::Raft<Types, Machine>;
pub type Metrics = openraft::RaftMetrics<Types>;
pub type LogId = alias::LogIdOf<Types>;
pub type Vote = alias::VoteOf<Types>;
pub type LeaderId = openraft::impls::leader_id_adv::LeaderId<u64, NodeId>;
pub type Entry = openraft::Entry<LeaderId, openraft::EntryPayload<Command, Members>>;
pub type Members = openraft::Membership<NodeId, Member>;
pub type Membership = alias::StoredMembershipOf<Types>;
pub type SnapshotMeta = alias::SnapshotMetaOf<Types>;
pub type Snapshot = alias::SnapshotOf<Types, Contents>;

/// Random, and kept in the data directory: a node that lost its disk is another node to raft,
/// whatever its name.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct NodeId(u64);

impl From<u64> for NodeId {
    fn from(id: u64) -> Self {
        Self(id)
    }
}

impl fmt::Display for NodeId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

/// Random. Tells this group's nodes and data from another's.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct GroupId(u64);

impl From<GroupId> for u64 {
    fn from(id: GroupId) -> Self {
        id.0
    }
}

impl fmt::Display for GroupId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

impl std::str::FromStr for GroupId {
    type Err = std::num::ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        u64::from_str_radix(text.trim(), 16).map(Self)
    }
}

impl GroupId {
    pub fn random() -> Self {
        Self(fastrand::u64(..))
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Member {
    /// The node's `--node-id`.
    pub name: String,
    pub address: Option<SocketAddr>,
    /// It does not want a vote.
    pub learner: bool,
}
