//! Where each member is, and why it cannot be reached if it cannot.
//!
//! Addresses are in the replicated membership, but changing that takes a quorum, and a group whose
//! nodes all moved has none. So what a node says about its own address counts meanwhile.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::{Mutex, MutexGuard};

use crate::replication::types::{Member, NodeId};

#[derive(Default)]
pub struct AddressBook(Mutex<BTreeMap<NodeId, Page>>);

#[derive(Default)]
struct Page {
    member: Member,
    moved_to: Option<SocketAddr>,
    error: Option<String>,
    /// It is `None` until the member has answered this process.
    takes_zone_pages: Option<bool>,
}

impl AddressBook {
    fn pages(&self) -> MutexGuard<'_, BTreeMap<NodeId, Page>> {
        crate::replication::lock(&self.0)
    }

    /// Notes a member as the membership has it. A new address there outdates a reported one.
    pub fn enter(&self, id: NodeId, member: &Member) {
        let mut pages = self.pages();
        let page = pages.entry(id).or_default();
        if page.member.address != member.address {
            page.moved_to = None;
        }
        page.member = member.clone();
    }

    pub fn retain(&self, is_member: impl Fn(&NodeId) -> bool) {
        self.pages().retain(|id, _| is_member(id));
    }

    /// Takes a member's word for where it is.
    pub fn heard_from(&self, id: NodeId, address: SocketAddr) {
        if let Some(page) = self.pages().get_mut(&id) {
            page.moved_to = Some(address).filter(|&at| Some(at) != page.member.address);
        }
    }

    /// Takes another's word for it, unless the member itself has spoken.
    pub fn heard_of(&self, id: NodeId, address: SocketAddr) {
        if let Some(page) = self.pages().get_mut(&id) {
            page.moved_to.get_or_insert(address);
        }
    }

    pub fn moves(&self) -> Vec<(NodeId, SocketAddr)> {
        let moved = |(id, page): (&NodeId, &Page)| Some((*id, page.moved_to?));
        self.pages().iter().filter_map(moved).collect()
    }

    pub fn address(&self, id: NodeId) -> Option<SocketAddr> {
        let pages = self.pages();
        let page = pages.get(&id)?;
        page.moved_to.or(page.member.address)
    }

    pub fn error(&self, id: NodeId) -> Option<String> {
        self.pages().get(&id)?.error.clone()
    }

    pub fn takes_zone_pages(&self, id: NodeId) -> Option<bool> {
        self.pages().get(&id)?.takes_zone_pages
    }

    pub fn set_takes_zone_pages(&self, id: NodeId, takes: Option<bool>) {
        if let Some(page) = self.pages().get_mut(&id) {
            page.takes_zone_pages = takes;
        }
    }

    /// Records how a call to a member went, and logs what is news.
    pub fn called(&self, id: NodeId, error: Option<String>) {
        let mut pages = self.pages();
        let Some(page) = pages.get_mut(&id).filter(|page| page.error != error) else {
            return;
        };
        let peer = page.member.name.as_str();
        match &error {
            Some(error) => tracing::warn!(peer, error, "cannot reach a member"),
            None => tracing::info!(peer, "reached the member again"),
        }
        page.error = error;
    }
}
