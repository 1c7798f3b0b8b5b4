//! Calls one peer, over a connection that is kept while it works.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::net::TcpStream;
use tokio::time::timeout;

use super::message::{self, Call, Envelope, NO_GROUP, Reply};
use super::{Holder, Peers, Tls};
use crate::http::Connection;
use crate::replication::lock;
use crate::replication::mirror::MAX_ANSWER_BYTES;
use crate::replication::types::NodeId;

const MAX_REPLY_BYTES: usize = 1 << 20;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);
/// A call gets this long, and more if it is large.
const CALL_TIMEOUT: Duration = Duration::from_secs(3);
const SLOWEST_BYTES_PER_SECOND: usize = 32 << 10;
const MAX_SENDING: Duration = Duration::from_secs(90);
/// Installing a snapshot, or committing a change of members.
const SLOW_CALL_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Debug, thiserror::Error)]
pub enum PeerError {
    #[error("it has no peer address")]
    NoAddress,
    #[error("{0}")]
    Unreachable(#[from] io::Error),
    #[error("no reply in time")]
    Timeout(#[from] tokio::time::error::Elapsed),
    /// The peer's own words.
    #[error("{0}")]
    Refused(String),
    /// The peer has neither founded nor joined a group.
    #[error("{NO_GROUP}")]
    NoGroup,
    #[error(
        "the nodes are in different groups; to change a node's group, start it with an empty \
         data directory and --join"
    )]
    OtherGroup,
    #[error("that group has no leader")]
    Leaderless,
    #[error("the reply does not fit the call")]
    Unexpected,
    #[error("this node is stopping")]
    Stopping,
}

impl PeerError {
    /// Decodes the body of a refusal.
    pub fn from_refusal(body: &[u8]) -> Self {
        match &*String::from_utf8_lossy(body) {
            NO_GROUP => Self::NoGroup,
            text => Self::Refused(text.chars().take(300).collect()),
        }
    }
}

pub struct Client {
    peers: Arc<Peers>,
    connection: Option<(SocketAddr, Connection)>,
    /// What the last node that answered said of itself.
    takes_zone_pages: Option<bool>,
}

impl Client {
    pub fn new(peers: &Arc<Peers>) -> Self {
        Self {
            peers: Arc::clone(peers),
            connection: None,
            takes_zone_pages: None,
        }
    }

    /// Calls a member, wherever it is now.
    pub async fn call(&mut self, to: NodeId, call: Call) -> Result<Reply, PeerError> {
        let address = self.peers.book.address(to).ok_or(PeerError::NoAddress)?;
        let reply = self.send(address, Some(to), call).await?;
        self.peers
            .book
            .set_takes_zone_pages(to, self.takes_zone_pages);
        Ok(reply)
    }

    /// Whether the node at `address` can serve a zone from pages. It is `None` if it does not answer.
    pub async fn takes_zone_pages(mut self, address: SocketAddr) -> Option<bool> {
        // A node that has yet to join refuses this, and the refusal says it too.
        drop(self.call_at(address, Call::Hello).await);
        self.takes_zone_pages
    }

    /// Calls whoever is at `address`.
    pub async fn call_at(&mut self, address: SocketAddr, call: Call) -> Result<Reply, PeerError> {
        self.send(address, None, call).await
    }

    async fn send(
        &mut self,
        address: SocketAddr,
        to: Option<NodeId>,
        call: Call,
    ) -> Result<Reply, PeerError> {
        let deadline = match call {
            Call::Manage { .. } | Call::SnapshotEnd { .. } => SLOW_CALL_TIMEOUT,
            Call::AskMirrors(_) => 2 * CALL_TIMEOUT,
            _ => CALL_TIMEOUT,
        };
        let room = match call {
            Call::AskMirrors(_) => MAX_REPLY_BYTES + MAX_ANSWER_BYTES,
            _ => MAX_REPLY_BYTES,
        };
        let report = matches!(call, Call::Append { .. })
            .then(|| serde_json::to_string(&self.peers.progress.report(Instant::now())).ok());
        let body = message::seal(&Envelope {
            group: self.peers.group(),
            from: self.peers.node,
            from_address: self.peers.address,
            to,
            call,
        });
        let sending = Duration::from_secs((body.len() / SLOWEST_BYTES_PER_SECOND) as _);
        let deadline = deadline + sending.min(MAX_SENDING);

        // Taken out, so that a call that fails or is cancelled closes it.
        let mut connection = match self.connection.take() {
            Some((at, open)) if at == address && !open.is_closed() => open,
            _ => connect(address, self.peers.tls.as_deref(), Holder::Member).await?,
        };
        // For whoever reads a capture or a proxy's log.
        let caller = self.peers.address.map(|own| own.to_string());
        let agent = format!("bcsdns peer {}", caller.unwrap_or_default());
        let mut request =
            hyper::Request::post(message::PATH).header(hyper::header::USER_AGENT, agent);
        if let Some(report) = report.flatten() {
            request = request.header(message::REPORT_HEADER, report);
        }
        let (head, reply) = timeout(deadline, connection.send(request, body, room)).await??;
        self.connection = Some((address, connection));
        self.takes_zone_pages = Some(head.headers.contains_key(message::PAGES_HEADER));
        if head.headers.contains_key(message::DOMAINS_HEADER) {
            *lock(&self.peers.saw_domains_at) = Some(Instant::now());
        }
        if !head.status.is_success() {
            return Err(PeerError::from_refusal(&reply));
        }
        message::open(&reply).map_err(|error| PeerError::Refused(error.to_string()))
    }
}

/// With [`Holder::Mirror`], the other end may be a mirror as well as a member.
pub async fn connect(
    address: SocketAddr,
    tls: Option<&Tls>,
    least: Holder,
) -> Result<Connection, PeerError> {
    let keys = tls.map(Tls::current).transpose()?;
    let open = async {
        let stream = TcpStream::connect(address).await?;
        stream.set_nodelay(true)?;
        match keys {
            Some(keys) => Connection::over(keys.connect(address, stream, least).await?).await,
            None => Connection::over(stream).await,
        }
    };
    Ok(timeout(CONNECT_TIMEOUT, open).await??)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_peer_without_a_group_is_told_from_other_refusals() {
        let error = PeerError::from_refusal(b"this node is in no group yet");
        assert!(matches!(error, PeerError::NoGroup));
        assert_eq!(error.to_string(), "this node is in no group yet");
        let error = PeerError::from_refusal(b"this node may be founding a group");
        assert!(matches!(error, PeerError::Refused(_)));
    }
}
