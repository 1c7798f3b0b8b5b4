//! The values on disk, and their conversion to and from openraft's.
//!
//! Values are MessagePack, with a struct as an array and an enum variant by name. Old data stays
//! readable when a variant is added, or a field is added last with `#[serde(default)]`. Any other
//! change needs a migration. Both need a new [`VERSION`], so that an older release refuses the
//! directory instead of failing half-way through it. A [detail](crate::model::Detail) needs neither.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::SocketAddr;

use openraft::EntryPayload;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::types::{self, Member, NodeId};
use crate::model::{Command, DomainEntry};

/// 2 added member clusters and exported services. Every value of 1 is a value of 2.
///
/// 3 moved the snapshot from the database to a [file](super::snapshot) of its own, and may have a zone
/// as [pages](crate::model::pages). It has the same values as 2.
pub const VERSION: u32 = 3;
pub const READABLE: std::ops::RangeInclusive<u32> = 1..=VERSION;

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> io::Result<T> {
    rmp_serde::from_slice(bytes).map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))
}

/// A place in the log.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    term: u64,
    leader: NodeId,
    pub index: u64,
}

impl From<types::LogId> for Position {
    fn from(id: types::LogId) -> Self {
        Self {
            term: id.leader_id.term,
            leader: id.leader_id.node_id,
            index: id.index,
        }
    }
}

impl From<Position> for types::LogId {
    fn from(at: Position) -> Self {
        let (term, node_id) = (at.term, at.leader);
        Self::new(types::LeaderId { term, node_id }, at.index)
    }
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Vote {
    term: u64,
    candidate: NodeId,
    won: bool,
}

impl From<&types::Vote> for Vote {
    fn from(vote: &types::Vote) -> Self {
        Self {
            term: vote.leader_id.term,
            candidate: vote.leader_id.node_id,
            won: vote.committed,
        }
    }
}

impl From<Vote> for types::Vote {
    fn from(vote: Vote) -> Self {
        match vote.won {
            true => Self::new_committed(vote.term, vote.candidate),
            false => Self::new(vote.term, vote.candidate),
        }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Members {
    /// Two sets while the voters are changing.
    voters: Vec<BTreeSet<NodeId>>,
    all: BTreeMap<NodeId, Member>,
}

impl From<&openraft::Membership<NodeId, Member>> for Members {
    fn from(membership: &openraft::Membership<NodeId, Member>) -> Self {
        let all = membership.nodes().map(|(id, member)| (*id, member.clone()));
        Self {
            voters: membership.get_joint_config().clone(),
            all: all.collect(),
        }
    }
}

impl TryFrom<Members> for openraft::Membership<NodeId, Member> {
    type Error = io::Error;

    fn try_from(members: Members) -> io::Result<Self> {
        if members.all.is_empty() {
            return Ok(Self::new_with_defaults(members.voters, []));
        }
        Self::new(members.voters, members.all).map_err(io::Error::other)
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Entry {
    pub position: Position,
    payload: Payload,
}

#[derive(Debug, Serialize, Deserialize)]
enum Payload {
    Blank,
    Command(Command),
    Members(Members),
}

impl Members {
    pub fn has(&self, node: NodeId) -> bool {
        self.all.contains_key(&node)
    }

    /// Where the voters are, other than `own`.
    pub fn other_voters(&self, own: NodeId) -> Vec<SocketAddr> {
        let others = self.voters.iter().flatten().filter(|id| **id != own);
        others.filter_map(|id| self.all.get(id)?.address).collect()
    }
}

impl Entry {
    /// The log of a new group of one, which begins with `commands`. Its first leader commits them.
    pub fn founding(
        node: NodeId,
        member: Member,
        commands: impl Iterator<Item = Command>,
    ) -> impl Iterator<Item = Self> {
        let members = Payload::Members(Members {
            voters: vec![[node].into()],
            all: [(node, member)].into(),
        });
        let payloads = [members].into_iter().chain(commands.map(Payload::Command));
        payloads.zip(0..).map(move |(payload, index)| {
            let (term, leader) = (0, node);
            let position = Position {
                term,
                leader,
                index,
            };
            Self { position, payload }
        })
    }

    pub fn members(&self) -> Option<&Members> {
        match &self.payload {
            Payload::Members(members) => Some(members),
            Payload::Blank | Payload::Command(_) => None,
        }
    }

    pub fn into_command(self) -> Option<Command> {
        match self.payload {
            Payload::Command(command) => Some(command),
            Payload::Blank | Payload::Members(_) => None,
        }
    }

    /// Whether it changes custom domains, which no source can give again.
    pub fn is_irreplaceable(&self) -> bool {
        matches!(&self.payload, Payload::Command(it) if *it.source() == DomainEntry::source())
    }
}

impl From<types::Entry> for Entry {
    fn from(entry: types::Entry) -> Self {
        Self {
            position: entry.log_id.into(),
            payload: match entry.payload {
                EntryPayload::Blank => Payload::Blank,
                EntryPayload::Normal(command) => Payload::Command(command),
                EntryPayload::Membership(members) => Payload::Members((&members).into()),
            },
        }
    }
}

impl TryFrom<Entry> for types::Entry {
    type Error = io::Error;

    fn try_from(entry: Entry) -> io::Result<Self> {
        Ok(Self {
            log_id: entry.position.into(),
            payload: match entry.payload {
                Payload::Blank => EntryPayload::Blank,
                Payload::Command(command) => EntryPayload::Normal(command),
                Payload::Members(members) => EntryPayload::Membership(members.try_into()?),
            },
        })
    }
}

/// What a snapshot covers.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct SnapshotHead {
    pub last: Option<Position>,
    members_at: Option<Position>,
    pub members: Members,
}

impl From<&types::SnapshotMeta> for SnapshotHead {
    fn from(meta: &types::SnapshotMeta) -> Self {
        Self {
            last: meta.last_log_id.map(Into::into),
            members_at: meta.last_membership.log_id().map(Into::into),
            members: meta.last_membership.membership().into(),
        }
    }
}

impl TryFrom<SnapshotHead> for types::SnapshotMeta {
    type Error = io::Error;

    fn try_from(head: SnapshotHead) -> io::Result<Self> {
        let members_at = head.members_at.map(Into::into);
        Ok(Self {
            last_log_id: head.last.map(Into::into),
            last_membership: types::Membership::new(members_at, head.members.try_into()?),
        })
    }
}
