//! The way from a question to its answer, which every transport and `explain` share.
//!
//! A [`Pipeline`] has a listener's server [`Block`]s, and each block has its [`Plugin`]s in order.
//! The driver gives a [`Query`] to one plugin after another until one has an [`Answer`]. It never
//! waits: what a lookup lacks is noted in its [`Context`], fetched, and the lookup is made again.
//! The context also notes what the plugins read, which is what the cache of replies is keyed by.
//!
//! This module has no DNS policy of its own. Denying a name allocates nothing, because most of a
//! cluster's queries are misses along a search list.

mod answer;
mod audience;
mod block;
mod catalog;
mod client;
mod context;
mod count;
mod driver;
mod isolation;
mod merge;
mod networks;
mod outside_alias;
mod past;
mod pipeline;
mod plugin;
mod policy;
mod rate_limit;
mod rehearsal;
mod reply;
mod request;
mod sample;
mod trace;
mod transfer;
mod upstream;

use hickory_server::proto::rr::RecordType;

pub use answer::{Answer, Denial, MAX_RECORDS, address_data, proto_name, zone_record};
pub use audience::Reach;
pub use block::{Block, BlockOptions, View};
pub use catalog::{ADDRESS_TYPES, Catalog, Page, Place};
pub use client::{Client, ClientInfo, Edns, Facets, Packet, Pod, SearchDoubt};
pub use context::{Context, Dependencies, Pace, Progress};
pub use count::{Counter, Counts};
pub use driver::{Altered, Query};
pub use isolation::{Conditions, IdentityCache};
pub use merge::Addresses;
pub use networks::{NetworkClass, Networks};
pub use past::{Alteration, Hindsight, Said};
pub use pipeline::{EMBEDDED_SERVER, Pipeline, Resolution};
pub use plugin::{Outcome, Plugin, Sent};
pub use policy::ClientPolicy;
pub use rehearsal::{CacheMisses, Outlook};
pub use reply::{Reply, encoder_after};
pub use trace::Step;
pub use transfer::{
    Contents, Grant, Listing, MAX_TRANSFER_QUERY_BYTES, Secondary, Serial, ServiceZone,
    TransferRule, Transfers, is_transfer,
};

pub use crate::wire::Cause;

use crate::model::NameRef;

/// What a client asks. Its class is in the [`ClientInfo`], and is nearly always IN.
#[derive(Debug, Clone, Copy)]
pub struct Question<'a> {
    pub name: NameRef<'a>,
    pub qtype: RecordType,
}

/// Who chose the name that is looked up.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    Client,
    /// A CNAME record of ours points at it.
    Cname,
    /// A service or a custom domain has the name's addresses among its own.
    Merge,
    /// A CNAME record in an upstream's reply points at it. It is not forwarded again.
    Upstream,
}

#[cfg(test)]
mod tests;
