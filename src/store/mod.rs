//! What queries read: services in a moka cache, their indexes, zones,
//! pods, and the latest changes.
//!
//! One [`Writer`] changes the store; any number of [`Reader`]s use it without waiting. A reader
//! notes what it looked at, so that a reply built from it can later be checked for freshness. It
//! gives out views such as [`ServiceRef`], and never the records as they are laid out here.

mod addresses;
mod clients;
mod details;
mod feed;
mod fork;
mod inventory;
mod journal;
mod pods;
mod reader;
mod rules;
mod service;
mod service_ref;
mod shards;
mod stamps;
mod unloaded;
mod view;
mod visibility;
mod writer;
mod zone;
mod zones;

use std::sync::Arc;

use arc_swap::ArcSwap;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

pub use feed::{Event, Subscriber};
pub use inventory::{Inventory, PodState};
pub use journal::{Journal, Moment, Revision, Transition};
pub use pods::{PodFilter, PodRef, Term};
pub use reader::{Reader, Snapshot};
pub use rules::{Annotated, Rules, Viewer};
pub use service::Part;
pub use service_ref::ServiceRef;
pub use stamps::{Basis, STAMP_SLOTS, StampCopy};
pub use unloaded::{Lack, ReadParts, Step};
pub use view::Member;
pub use visibility::{Seen, Withheld};
pub use writer::Writer;
pub use zone::ZoneIndex;

pub use crate::model::{EndpointRef, LeftOutRef, PortRef};
use service::Service;

/// Which kinds of record are known to be complete, now or before a restart. A name that an
/// incomplete kind could hold must not be denied. The history stores it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Synced {
    pub domains: Domains,
    /// The node has just started, and may lack what changed while it was down.
    pub is_provisional: bool,
    pub services: bool,
    pub zones: bool,
    pub pods: bool,
    /// A leader has found out which member clusters there are.
    pub members: bool,
}

/// How much is known of the custom domains, which are nowhere but in the log.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Domains {
    /// Those that are held are from an early part of the log, and may be long gone.
    #[default]
    Unknown,
    /// Those that are held can be served, but some may be missing.
    Partial,
    Whole,
}

pub struct Store {
    services: shards::Shards,
    view: ArcSwap<view::View>,
    stamps: stamps::Stamps,
    written: watch::Sender<()>,
    /// It is a [copy](Writer::fork), whose services are in its view alone.
    is_fork: bool,
}

impl Store {
    /// An empty store and its only writer.
    pub fn new() -> (Arc<Self>, Writer) {
        let store = Arc::new(Self {
            services: shards::Shards::new(),
            view: ArcSwap::default(),
            stamps: stamps::Stamps::new(Default::default()),
            written: watch::Sender::default(),
            is_fork: false,
        });
        let writer = Writer::new(Arc::clone(&store));
        (store, writer)
    }

    /// The store as of now, for one query or one batch of them. Take it after they have arrived.
    pub fn snapshot(&self) -> Snapshot<'_> {
        Snapshot::new(self)
    }

    /// Has the writer stamp `copy` too, so that a [`Basis`] can be checked against that. A store has
    /// at most one copy, and returns false for a second.
    pub fn copy_stamps_to(&self, copy: StampCopy) -> bool {
        self.stamps.copy_to(copy)
    }

    pub fn inventory(&self) -> Inventory {
        Inventory(self.view.load_full())
    }

    pub fn readers_of_writes(&self) -> usize {
        self.written.receiver_count()
    }

    /// Is marked as changed after each write.
    pub fn writes(&self) -> watch::Receiver<()> {
        self.written.subscribe()
    }
}

#[cfg(test)]
mod tests;
