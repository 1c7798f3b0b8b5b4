//! All that one attempt at a lookup may read, and what it noted on the way.

use std::cell::{Cell, RefCell};
use std::time::Instant;

use hickory_server::proto::op::ResponseCode;

use super::isolation::{self, Conditions, Wait};
use super::merge::Walk;
use super::trace::Trace;
use super::upstream::Fetches;
use super::{Answer, ClientInfo, Counts, Facets, Pipeline, Step};
use crate::metrics::{CacheUse, Responder};
use crate::model::BlockId;
use crate::store::{Basis, Lack, Reader, Snapshot};

/// A lookup that reads more names and records than this moves to the slow lane.
const MAX_QUICK_WORK: usize = 10_000;
/// There it fails after this many. No answer that fits in a message needs nearly as many.
const MAX_WORK: usize = 2_000_000;

/// Which kind of thread an attempt runs on, and so how much it may do.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Pace {
    /// A UDP worker, which a whole batch of queries waits for.
    Worker,
    Handler,
    /// The slow lane.
    Slow,
}

/// What one attempt at a lookup hands to the next.
#[derive(Default)]
pub struct Progress {
    pub(super) fetches: Fetches,
    /// The answer was NOERROR even without the missing outside names.
    pub(super) can_do_without: bool,
    /// The lookup must be made on the slow lane.
    pub(super) is_costly: bool,
    /// Whom the answer so far would be counted for, and so a refusal by the slow lane too.
    pub(super) responder: Option<Responder>,
    pub(super) block: BlockId,
    pub(super) is_traced: bool,
    /// The client may be a pod that the index is about to have.
    pub(super) wait: Option<Box<Wait>>,
    pub(super) has_waited: bool,
    /// The store is being loaded, and does not have this yet.
    pub(super) lack: Option<Lack>,
}

/// What a reply depends on, besides the question and [`ClientInfo::kind`].
pub struct Dependencies {
    pub records: Basis,
    pub client: Facets,
    /// What isolation requires of any other client that is to get the reply.
    pub conditions: Conditions,
    /// The reply must not be reused from this time on.
    pub valid_until: Option<Instant>,
    /// What each query that gets the reply counts in.
    pub counts: Counts,
}

impl Dependencies {
    pub fn is_valid_at(&self, time: Instant) -> bool {
        self.valid_until.is_none_or(|until| time < until)
    }
}

fn earlier(one: Option<Instant>, other: Option<Instant>) -> Option<Instant> {
    match (one, other) {
        (Some(one), Some(other)) => Some(one.min(other)),
        _ => one.or(other),
    }
}

pub struct Context<'a> {
    pub(super) pipeline: &'a Pipeline,
    pub(super) snapshot: &'a Snapshot<'a>,
    pub(super) store: Reader<'a>,
    pub(super) client: &'a ClientInfo<'a>,
    pub(super) now: Instant,
    pub(super) pace: Pace,
    pub(super) facets: Cell<Facets>,
    pub(super) fetches: RefCell<Fetches>,
    /// The walk that is merging addresses, while there is one.
    pub(super) walk: RefCell<Option<Box<Walk>>>,
    pub(super) trace: Option<Trace>,
    /// The server block that took the client's question.
    pub(super) block: Cell<BlockId>,
    pub(super) counts: RefCell<Counts>,
    /// It stays `None` for most lookups, also with isolation.
    pub(super) isolation: RefCell<Option<Box<isolation::Notes>>>,
    /// The lookup may be put off until the index has its client.
    pub(super) may_wait: bool,
    /// The lookup is for no client's query, so it logs nothing.
    pub(super) is_rehearsal: bool,
    pub(super) valid_until: Cell<Option<Instant>>,
    /// When the TTLs of an upstream's reply next count down.
    pub(super) next_tick: Cell<Option<Instant>>,
    work: Cell<usize>,
    /// How much work the attempt may do off the slow lane.
    pub(super) quick_work: usize,
    is_costly: Cell<bool>,
}

impl<'a> Context<'a> {
    pub fn new(
        pipeline: &'a Pipeline,
        (snapshot, now): (&'a Snapshot<'a>, Instant),
        client: &'a ClientInfo<'a>,
        pace: Pace,
    ) -> Self {
        // A worker still gives a heavy client the replies that it has kept, as those need no lookup.
        let is_barred = pace == Pace::Worker && pipeline.costs.is_heavy(client.address, now);
        Self {
            pipeline,
            snapshot,
            store: match &pipeline.clients.isolation {
                None => snapshot.reader(),
                Some(it) => {
                    (snapshot.reader()).seen_by(client.viewer(pipeline, snapshot), it.enforces)
                }
            },
            client,
            now,
            pace,
            facets: Cell::default(),
            fetches: RefCell::default(),
            walk: RefCell::default(),
            trace: None,
            block: Cell::default(),
            counts: RefCell::default(),
            isolation: RefCell::default(),
            may_wait: !pipeline.is_past,
            is_rehearsal: false,
            valid_until: Cell::default(),
            next_tick: Cell::default(),
            work: Cell::default(),
            quick_work: if is_barred { 0 } else { MAX_QUICK_WORK },
            is_costly: Cell::default(),
        }
    }

    /// Goes on from where an earlier attempt ended.
    pub(super) fn resuming(self, progress: Progress) -> Self {
        Self {
            fetches: progress.fetches.into(),
            trace: progress.is_traced.then(Trace::default),
            may_wait: !progress.has_waited && !progress.is_traced,
            ..self
        }
    }

    /// Returns what the next attempt needs, unless `answer` is final.
    pub fn unfinished(&self, answer: &Answer<'_>) -> Option<Progress> {
        // A pod may ask upstreams from any address.
        if answer.rcode == ResponseCode::Refused
            && !self.client.may_forward
            && self.pipeline.clients.watches_pods
        {
            self.store.require_pods();
        }
        self.is_unfinished().then(|| Progress {
            fetches: self.fetches.take(),
            can_do_without: answer.rcode == ResponseCode::NoError,
            is_costly: self.is_costly.get(),
            responder: Some(answer.responder),
            block: self.block(),
            is_traced: self.trace.is_some(),
            wait: (self.isolation.take()).and_then(|notes| notes.wait.map(Box::new)),
            has_waited: !self.may_wait,
            lack: self.store.lack(),
        })
    }

    pub(super) fn is_unfinished(&self) -> bool {
        let waits = || (self.isolation.borrow().as_ref()).is_some_and(|it| it.wait.is_some());
        self.is_costly.get()
            || self.fetches.borrow().has_missing()
            || waits()
            || self.store.is_lacking()
    }

    pub fn block(&self) -> BlockId {
        self.block.get()
    }

    /// Adds the query to the counters that its plugins have noted.
    pub fn count(&self) {
        self.counts.borrow().add_up();
    }

    pub fn dependencies(&self) -> Dependencies {
        Dependencies {
            // First, as it may end the reply's validity.
            conditions: Conditions::of(self),
            records: self.store.basis(),
            client: self.facets.get(),
            valid_until: earlier(self.valid_until.get(), self.next_tick.get()),
            counts: self.counts.borrow().clone(),
        }
    }

    /// How the cache of outside names served the lookup, if it needed one.
    pub fn cache_use(&self) -> Option<CacheUse> {
        self.fetches.borrow().cache_use()
    }

    pub(super) fn take_steps(&self) -> Vec<Step> {
        self.trace.as_ref().map_or_else(Vec::new, Trace::take)
    }

    pub(super) fn expire_at(&self, time: Instant) {
        self.valid_until.update(|until| earlier(until, Some(time)));
    }

    pub(super) fn tick_at(&self, time: Instant) {
        self.next_tick.update(|tick| earlier(tick, Some(time)));
    }

    /// Returns whether the attempt may take long. If it may not, it is made again where it may.
    pub(super) fn may_take_long(&self) -> bool {
        self.is_costly.set(self.pace != Pace::Slow);
        self.pace == Pace::Slow
    }

    /// Counts names and records, and returns whether the attempt may go on.
    pub(super) fn spend(&self, work: usize) -> bool {
        self.work.update(|done| done.saturating_add(work));
        self.work.get() <= self.quick_work || (self.may_take_long() && self.work.get() <= MAX_WORK)
    }
}
