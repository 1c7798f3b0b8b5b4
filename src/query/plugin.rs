//! The trait that every directive's answers are written against.

use std::net::SocketAddr;
use std::time::Instant;

use hickory_server::net::xfer::Protocol;
use hickory_server::proto::rr;

use super::{Answer, Catalog, Contents, Query};
use crate::metrics::Responder;
use crate::model::NameRef;
use crate::store::{ServiceRef, Store, ZoneIndex};

/// One step on the way of a query. Add one with [`Builder::plugin`](crate::Builder::plugin).
///
/// Its methods run on the threads that answer queries, so they must never wait. They may be called
/// several times for one query, for the names that its answer leads to, and for `explain`.
pub trait Plugin: Send + Sync + 'static {
    /// What `explain` and the `plugin` label of the metrics call it.
    fn name(&self) -> &str;

    /// Decides what becomes of a query that no earlier plugin has answered. By default, it passes.
    fn answer<'a>(&'a self, query: &Query<'a>) -> Outcome<'a> {
        let _ = query;
        Outcome::Pass
    }

    /// Changes an answer on its way out. It is called for every plugin that the query reached, the
    /// last one first, and not for a query that is dropped. To change each record only once, leave
    /// [nested](Query::is_nested) lookups alone.
    fn adjust(&self, query: &Query<'_>, answer: &mut Answer<'_>) {
        let _ = (query, answer);
    }

    /// Whether replies may be cached after this plugin has seen their query. By default they are
    /// not, which makes every query that reaches the plugin slower.
    ///
    /// Return `true` if the plugin decides by nothing but the [`Query`], and calls
    /// [`Query::cache_for`] whenever it reads anything else. What it reads of the client needs no
    /// care, because a reply is only reused for clients that are alike in that.
    fn is_cacheable(&self) -> bool {
        false
    }

    /// How many labels the name has in front of the plugin's closest zone. A plugin need not look
    /// for a depth of `limit` or more. Only the plugin with the closest zone is given
    /// [`Query::depth`], and the earlier one wins a tie.
    #[doc(hidden)]
    fn zone_depth(&self, query: &Query<'_>, limit: usize) -> Option<usize> {
        let _ = (query, limit);
        None
    }

    /// Whether it also gets questions of a class other than IN. Those that none answers are refused.
    #[doc(hidden)]
    fn takes_every_class(&self) -> bool {
        false
    }

    /// The plugin's zone whose top the name is, if that can be transferred.
    #[doc(hidden)]
    fn contents<'a>(&'a self, query: &Query<'a>) -> Option<Contents<'a>> {
        let _ = query;
        None
    }

    /// Lists the names that it answers, but for those of a service.
    #[doc(hidden)]
    fn list<'a>(&'a self, query: &Query<'a>, catalog: &mut Catalog<'_>) {
        let _ = (query, catalog);
    }

    /// Lists the names that it has for one service.
    #[doc(hidden)]
    fn list_service<'a>(
        &'a self,
        query: &Query<'a>,
        service: &ServiceRef<'a>,
        catalog: &mut Catalog<'_>,
    ) {
        let _ = (query, service, catalog);
    }

    /// The zones that it reads from files of its own.
    #[doc(hidden)]
    fn master_files(&self) -> Vec<&ZoneIndex> {
        Vec::new()
    }

    /// Whether [`Self::observe`] is to be called.
    #[doc(hidden)]
    fn observes(&self) -> bool {
        false
    }

    /// Whether [`Self::observe`] needs to see records or a denial for this name, and not only errors.
    #[doc(hidden)]
    fn observes_answers(&self, name: NameRef<'_>) -> bool {
        let _ = name;
        self.observes()
    }

    /// Sees every reply of its server block as it is sent, also those from the cache.
    #[doc(hidden)]
    fn observe(&self, sent: &Sent<'_>) {
        let _ = sent;
    }
}

/// What a [`Plugin`] makes of a query.
#[derive(Debug)]
#[non_exhaustive]
pub enum Outcome<'a> {
    /// The next plugin gets it.
    Pass,
    /// This is the answer. If it ends with a CNAME record, the target is looked up and appended.
    Answer(Answer<'a>),
    /// The next plugins look up this name instead, and their records get the name that was asked.
    Rewrite(rr::Name),
    /// The client gets no reply.
    Drop,
    /// The next plugin gets it, but the name may be in a source that has never synced. Records from
    /// a later plugin are passed on, and anything else becomes SERVFAIL.
    #[doc(hidden)]
    Doubt(Responder),
    /// The plugin has asked the next ones itself, and this is what it makes of their answer.
    #[doc(hidden)]
    Relay(Answer<'a>),
}

impl<'a> From<Answer<'a>> for Outcome<'a> {
    fn from(answer: Answer<'a>) -> Self {
        Self::Answer(answer)
    }
}

/// A query and our reply to it, as they were on the wire.
pub struct Sent<'a> {
    pub(crate) client: SocketAddr,
    pub(crate) server: Option<SocketAddr>,
    pub(crate) protocol: Protocol,
    pub(crate) query: &'a [u8],
    pub(crate) reply: &'a [u8],
    pub(crate) started: Instant,
    /// The store, if it has current pods.
    pub(crate) pods: Option<&'a Store>,
}
