//! The peer protocol. A body is a checksum and then MessagePack, under the rules of `format`.

use std::net::SocketAddr;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use crate::model::{Batch, SourceId, encode};
use crate::replication::format::{self, Entry, Position, SnapshotHead, Vote};
use crate::replication::membership::Request;
use crate::replication::mirror::Answers;
use crate::replication::types::{GroupId, NodeId};

/// The protocol's version is in its path.
pub const PATH: &str = "/bcsdns/peer/v1";
/// Carries a leader's report as JSON. It is a header, which releases that do not know it ignore.
pub const REPORT_HEADER: &str = "bcsdns-leader";
/// Is on the reply to a greeting if the callee serves custom domains.
pub const DOMAINS_HEADER: &str = "bcsdns-has-domains";
/// Is on every reply and refusal of a release that can serve a zone from [pages](crate::model::pages).
pub const PAGES_HEADER: &str = "bcsdns-zone-pages";
/// Room for the largest object, on top of a call's usual share of the log.
pub const MAX_BODY_BYTES: usize = crate::model::Object::MAX_BYTES + (8 << 20);
pub const MAX_SNAPSHOT_BYTES: usize = 1 << 30;
/// The body of the refusal from a node that is in no group. A refusal has no code, so callers
/// recognise this text, and it must never change.
pub const NO_GROUP: &str = "this node is in no group yet";

#[derive(Serialize, Deserialize)]
pub struct Envelope {
    pub group: Option<GroupId>,
    pub from: NodeId,
    pub from_address: Option<SocketAddr>,
    /// Whom it is meant for: the node at an address may have lost its disk, and be another.
    pub to: Option<NodeId>,
    pub call: Call,
}

#[derive(Serialize, Deserialize)]
pub enum Call {
    /// The only call that may come from outside the group.
    Hello,
    /// For the leader. Another member passes it on, once.
    Manage { request: Request, forwarded: bool },
    /// Asks the leader to commit the batch. With `None`, the leader only confirms that it leads.
    Commit(Option<Batch>),
    /// Succeeds if the callee has these sources and can read them.
    Probe(Vec<SourceId>),
    /// For the callee's status, which has what only a leader knows.
    Account,
    Append {
        vote: Vote,
        previous: Option<Position>,
        entries: Vec<Entry>,
        committed: Option<Position>,
    },
    Vote {
        vote: Vote,
        last: Option<Position>,
        /// Only asks whether the vote would be granted.
        pre_vote: bool,
        transfer: bool,
    },
    Transfer {
        vote: Vote,
        to: NodeId,
        last: Option<Position>,
    },
    SnapshotChunk {
        upload: u64,
        index: usize,
        #[serde(with = "serde_bytes")]
        bytes: Vec<u8>,
    },
    SnapshotEnd {
        upload: u64,
        chunks: usize,
        vote: Vote,
        head: SnapshotHead,
    },
    /// An operator's request to every member. The reply is an account.
    Ask(String),
    /// The same for the mirrors below the callee.
    AskMirrors(String),
}

impl Call {
    /// It is `None` for any other call.
    pub fn copy_of_heartbeat(&self) -> Option<Self> {
        match *self {
            Self::Append {
                vote,
                previous,
                ref entries,
                committed,
            } if entries.is_empty() => Some(Self::Append {
                vote,
                previous,
                entries: Vec::new(),
                committed,
            }),
            _ => None,
        }
    }
}

#[derive(Serialize, Deserialize)]
pub enum Reply {
    Done,
    Account(String),
    Answers(Answers),
    Hello {
        group: GroupId,
        node: NodeId,
        has_leader: bool,
        /// Members that are not where the membership says.
        moves: Vec<(NodeId, SocketAddr)>,
    },
    /// The leader has applied the log this far.
    Applied(u64),
    AppendedUpTo(Option<Position>),
    Conflict,
    /// The callee's vote: after a snapshot, or because it is higher than the caller's.
    Vote(Vote),
    Ballot {
        vote: Vote,
        granted: bool,
        last: Option<Position>,
    },
}

#[derive(Debug, thiserror::Error)]
pub enum MessageError {
    #[error("the message is garbled: its checksum is wrong")]
    Checksum,
    #[error("the message is garbled: {0}")]
    Decode(#[source] std::io::Error),
}

pub fn seal(message: &impl Serialize) -> Vec<u8> {
    with_checksum(&encode(message))
}

pub fn with_checksum(body: &[u8]) -> Vec<u8> {
    [&xxh3_64(body).to_be_bytes(), body].concat()
}

pub fn open<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, MessageError> {
    match bytes.split_first_chunk() {
        Some((checksum, body)) if u64::from_be_bytes(*checksum) == xxh3_64(body) => {
            format::decode(body).map_err(MessageError::Decode)
        }
        _ => Err(MessageError::Checksum),
    }
}
