//! What a plugin may ask of the query that it has.

use std::net::SocketAddr;
use std::time::Duration;

use hickory_server::proto::rr::{self, RecordType};

use super::{Client, Query, proto_name};
use crate::store::Reader;

impl<'a> Query<'a> {
    /// The name that is looked up: absolute, and in lower case.
    pub fn name(&self) -> rr::Name {
        proto_name(self.name)
    }

    /// The type that is asked for.
    pub fn record_type(&self) -> RecordType {
        self.qtype
    }

    /// Whether this is a lookup on the way to another's answer, such as that of a CNAME record's
    /// target. [`Plugin::adjust`](crate::Plugin::adjust) sees its records again in that answer.
    pub fn is_nested(&self) -> bool {
        self.nesting > 0
    }

    /// Whether the lookup will be made again, so that an answer so far may only stand in for one.
    pub(crate) fn is_unfinished(&self) -> bool {
        self.context.is_unfinished()
    }

    /// Whether the lookup is of a time in the past, from which no upstream's reply is kept.
    pub(crate) fn is_past(&self) -> bool {
        self.context.pipeline.is_past
    }

    /// The address that the query came to, which may be a wildcard.
    pub(crate) fn listener(&self) -> Option<SocketAddr> {
        self.context.pipeline.listener.get().copied()
    }

    pub(crate) fn view_name(&self) -> &'a str {
        self.block.options.view_name()
    }

    /// Who is asking.
    pub fn client(&self) -> Client<'a> {
        Client(self.context)
    }

    /// Keeps the server from reusing the reply after `duration`. With zero, it is not cached.
    pub fn cache_for(&self, duration: Duration) {
        if let Some(until) = self.context.now.checked_add(duration) {
            self.context.expire_at(until);
        }
    }

    /// The records. The reply is outdated when any that were read here change.
    pub(crate) fn store(&self) -> &'a Reader<'a> {
        &self.context.store
    }
}

impl std::fmt::Debug for Query<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Query")
            .field("name", &self.name)
            .field("record_type", &self.qtype)
            .finish_non_exhaustive()
    }
}
