//! The protocol between a mirror and its parent. An HTTP request is upgraded to a stream of frames,
//! each a length and then a [sealed](message::seal) value.
//!
//! The parent begins with its [`Claim`], by which the mirror chooses. The mirror then sends one
//! [`Request`], and gets what it lacks up to [`Frame::Level`], and each change after that. It
//! sends nothing more, except the answers to a [`Frame::Ask`].

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use hyper::body::Bytes;
use hyper::upgrade::Upgraded;
use hyper_util::rt::TokioIo;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;

use super::{Claim, Question};
use crate::model::{Batch, Command, Digest};
use crate::replication::peer::{PeerError, message};
use crate::state::Origin;
use crate::store::{Domains, Moment};

/// The protocol's version is in its path.
pub const PATH: &str = "/bcsdns/mirror/v1";
pub const PROTOCOL: &str = "bcsdns-mirror";
/// A parent sends its claim this often.
pub const BEAT: Duration = Duration::from_millis(500);
/// The other end is given up after this long without a byte.
const SILENCE: Duration = Duration::from_millis(2500);
/// A mirror that takes less than so many bytes in this time is given up.
pub const CHUNK_BYTES: usize = 256 << 10;
const CHUNK_TIMEOUT: Duration = Duration::from_secs(10);

/// Which records a parent serves.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mark {
    pub digest: Digest,
    position: Position,
    domains: Domains,
}

/// A [`Moment`]. That of a node which serves its log is the group's id and the index in the log.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    history: u64,
    index: u64,
}

impl From<Moment> for Position {
    fn from(Moment { history, index }: Moment) -> Self {
        Self { history, index }
    }
}

impl Mark {
    /// No log gets this far, and revisions have no room for more.
    const MAX_INDEX: u64 = 1 << 40;

    pub fn new(digest: Digest, origin: Origin) -> Self {
        Self {
            digest,
            position: origin.moment.into(),
            domains: origin.domains,
        }
    }

    pub fn is_before(self, other: Position) -> bool {
        self.position.history == other.history && self.position.index < other.index
    }

    /// It is `None` unless this can be the mark of records with `digest`.
    pub fn origin_of(self, digest: Digest) -> Option<Origin> {
        let (Position { history, index }, domains) = (self.position, self.domains);
        let moment = Moment { history, index };
        (digest == self.digest && index <= Self::MAX_INDEX).then_some(Origin { moment, domains })
    }
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Request {
    pub node: String,
    /// That of the last parent's records. Any parent that has lately served the same goes on from there.
    pub digest: Option<Digest>,
    pub position: Option<Position>,
    /// Its peer address, if its siblings may follow it there.
    pub sibling: Option<SocketAddr>,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Frame {
    /// After `Level`, it holds for the records that the frames before it have built.
    Claim(Box<Claim>),
    /// The parent's last frame, with its reason.
    Refusal(String),
    /// The parts of a snapshot follow, and build the records from nothing.
    Snapshot,
    Part(Batch),
    Step(Vec<Command>, Mark),
    /// The mirror now has the parent's records. These are all of their sources.
    Level(Vec<Batch>, Mark),
    Ask(Question),
}

pub fn frame(value: &impl Serialize) -> Bytes {
    with_length(&message::seal(value))
}

/// It names its fields, so that another release may have more or fewer.
pub fn frame_of_claim(claim: Claim) -> Bytes {
    let body = rmp_serde::to_vec_named(&Frame::Claim(claim.into())).unwrap_or_default();
    with_length(&message::with_checksum(&body))
}

fn with_length(sealed: &[u8]) -> Bytes {
    let length = u32::try_from(sealed.len()).unwrap_or(u32::MAX);
    [&length.to_be_bytes(), sealed].concat().into()
}

pub struct Stream {
    io: TokioIo<Upgraded>,
    unread: Vec<u8>,
}

impl From<Upgraded> for Stream {
    fn from(upgraded: Upgraded) -> Self {
        let (io, unread) = (TokioIo::new(upgraded), Vec::new());
        Self { io, unread }
    }
}

impl Stream {
    pub async fn send(&mut self, frames: &[u8]) -> Result<(), PeerError> {
        for chunk in frames.chunks(CHUNK_BYTES) {
            timeout(CHUNK_TIMEOUT, self.io.write_all(chunk)).await??;
        }
        Ok(timeout(CHUNK_TIMEOUT, self.io.flush()).await??)
    }

    /// Small ones leave together.
    pub async fn send_all(&mut self, frames: &[Bytes]) -> Result<(), PeerError> {
        if frames.len() > 1 && frames.iter().map(Bytes::len).sum::<usize>() <= CHUNK_BYTES {
            return self.send(&frames.concat()).await;
        }
        for frame in frames {
            self.send(frame).await?;
        }
        Ok(())
    }

    async fn fill(&mut self, length: usize) -> Result<(), PeerError> {
        while self.unread.len() < length {
            // Only what has arrived takes memory, whatever the length says.
            let missing = length - self.unread.len();
            self.unread.reserve(missing.clamp(512, CHUNK_BYTES));
            match timeout(SILENCE, self.io.read_buf(&mut self.unread)).await? {
                Ok(1..) => {}
                Err(cause) if cause.kind() != io::ErrorKind::UnexpectedEof => {
                    return Err(cause.into());
                }
                _ => return Err(io::Error::other("it closed the connection").into()),
            }
        }
        Ok(())
    }

    /// The next value, with its size.
    pub async fn receive<T: DeserializeOwned>(
        &mut self,
        max_bytes: usize,
    ) -> Result<(T, usize), PeerError> {
        const HEAD: usize = size_of::<u32>();
        self.fill(HEAD).await?;
        let length = (self.unread.first_chunk()).map_or(0, |head| u32::from_be_bytes(*head));
        let length = length as usize;
        if length > max_bytes {
            let cause = format!("a message is larger than {max_bytes} bytes");
            return Err(PeerError::Refused(cause));
        }
        self.fill(HEAD + length).await?;
        let value = message::open(&self.unread[HEAD..HEAD + length]);
        self.unread.drain(..HEAD + length);
        self.unread.shrink_to(CHUNK_BYTES);
        let value = value.map_err(|error| PeerError::Refused(error.to_string()))?;
        Ok((value, length))
    }
}
