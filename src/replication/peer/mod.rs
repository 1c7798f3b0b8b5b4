//! Calls between the nodes of a group: HTTP/1.1, under mutual TLS unless on loopback.

mod book;
mod certificates;
mod client;
mod listener;
pub(super) mod message;
mod network;
mod server;
mod tls;

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use tokio_util::sync::CancellationToken;

pub use certificates::Certificates;
pub use client::{Client, PeerError, connect};
pub use listener::{PeerListener, Refusal};
pub use message::{Call, Reply};
pub use network::Network;
pub use tls::{Holder, Tls};

use super::progress::Progress;
use super::types::{GroupId, NodeId};

/// What both ends of the transport know about this node and its peers.
pub struct Peers {
    pub node: NodeId,
    /// Unset until a joining node has heard from its group.
    group: Mutex<Option<GroupId>>,
    /// The address at which peers reach this node. It is `None` if the node has no peer listener.
    pub address: Option<SocketAddr>,
    pub tls: Option<Arc<Tls>>,
    pub book: book::AddressBook,
    pub progress: Progress,
    /// When a peer that serves custom domains last answered a greeting.
    pub saw_domains_at: Mutex<Option<Instant>>,
    /// Ends raft's calls, which outlive raft itself and would keep the data directory locked.
    pub stopped: CancellationToken,
}

impl Peers {
    pub fn group(&self) -> Option<GroupId> {
        *super::lock(&self.group)
    }

    pub fn set_group(&self, group: GroupId) {
        *super::lock(&self.group) = Some(group);
    }

    pub fn new(
        node: NodeId,
        group: Option<GroupId>,
        address: Option<SocketAddr>,
        tls: Option<Arc<Tls>>,
    ) -> Arc<Self> {
        Arc::new(Self {
            node,
            group: Mutex::new(group),
            address,
            tls,
            book: book::AddressBook::default(),
            progress: Progress::default(),
            saw_domains_at: Mutex::default(),
            stopped: CancellationToken::new(),
        })
    }
}
