//! Gives a lookup what the forwarder has cached, and fetches what it lacked.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Instant;

use futures_util::future::join_all;
use hickory_server::net::xfer::Protocol;
use hickory_server::proto::op::ResponseCode;

use super::{Answer, Cause, Origin, Pace, Query};
use crate::forward::{Forwarder, Key, Outcome, Sections};
use crate::metrics::{CacheUse, Responder};
use crate::model::RouteId;

/// A UDP worker leaves a larger reply from an upstream to the handler. Whoever owns an outside zone
/// chooses its size, and a worker would decode it every second.
const MAX_WORKER_BYTES: usize = 2048;

/// The outside names of one answer.
#[derive(Clone, Default)]
pub(super) struct Fetches {
    known: Vec<(Key, Outcome)>,
    /// The answer was made as if these had failed. Each has the client whose share it takes.
    missing: Vec<(Key, IpAddr)>,
}

impl Fetches {
    pub fn has_missing(&self) -> bool {
        !self.missing.is_empty()
    }

    /// Fetches all that is missing at once. `is_optional` if the client can be answered without it.
    pub async fn complete(&mut self, forwarder: &Arc<Forwarder>, is_optional: bool) {
        let fetch = async |(key, client): (Key, IpAddr)| {
            let outcome = forwarder.fetch(&key, client, is_optional).await;
            (key, outcome)
        };
        if self.missing.len() > 1 {
            let all = join_all(self.missing.drain(..).map(fetch));
            self.known.extend(all.await);
        } else if let Some(only) = self.missing.pop() {
            self.known.push(fetch(only).await);
        }
    }

    /// Fetches what is missing, and returns whether the forwarder has kept all of it.
    pub async fn warm(mut self, forwarder: &Arc<Forwarder>) -> bool {
        self.known.clear();
        self.complete(forwarder, false).await;
        (self.known.iter()).all(|(key, _)| forwarder.has_fresh(key, Instant::now()))
    }

    /// How many more times the TTLs count down before one of the replies may be replaced.
    pub fn steady_seconds(&self, forwarder: &Forwarder, now: Instant) -> u32 {
        let each = self.known.iter();
        let each = each.map(|(key, held)| forwarder.steady_seconds(key, held, now));
        each.min().unwrap_or(0)
    }

    /// Forgets what is missing, for an attempt that will find that out again.
    pub fn forget_missing(&mut self) {
        self.missing.clear();
    }

    pub fn cache_use(&self) -> Option<CacheUse> {
        self.known.iter().map(|(_, outcome)| outcome.cache).max()
    }

    /// The records for `key`, and when their TTLs next count down. It is `None` if they are missing.
    fn sections(
        &mut self,
        forwarder: &Arc<Forwarder>,
        (key, client): (Key, IpAddr),
        now: Instant,
        pace: Pace,
    ) -> Option<(Sections, Instant)> {
        let qtype = key.qtype();
        if let Some((_, known)) = self.known.iter().find(|(known, _)| *known == key) {
            return Some(known.sections(qtype, now));
        }
        let fits = |held: &Outcome| pace != Pace::Worker || held.len() <= MAX_WORKER_BYTES;
        let Some(held) = forwarder.cached(&key, client, now).filter(fits) else {
            if self.missing.iter().all(|(missing, _)| *missing != key) {
                self.missing.push((key, client));
            }
            return None;
        };
        let sections = held.sections(qtype, now);
        self.known.push((key, held));
        Some(sections)
    }
}

impl Query<'_> {
    /// What the upstreams of `route` say to this question, or `None` if the client may not ask them.
    /// It never waits: if the reply is not cached, it gives SERVFAIL, and the lookup is made again
    /// once the reply has been fetched.
    pub(crate) fn ask_upstreams(&self, route: RouteId) -> Option<Answer<'static>> {
        let (context, client) = (self.context, self.context.client);
        let forwarder = context.pipeline.forwarder.as_ref()?;
        let key = Key::new(route, self.name.to_name(), self.qtype, client.dnssec);
        let key = key.asked_as(self.asking, self.block.options.max_payload);
        // The names that our records point at are few, and no client chooses them.
        if self.origin == Origin::Client && !client.may_forward {
            forwarder.note_refusal(client.address, &key);
            return None;
        }
        let (fetches, asked) = (&mut *context.fetches.borrow_mut(), (key, client.address));
        let failure = |cause| Some(Answer::server_failure(Responder::Upstream).because(cause));
        let Some((sections, until)) = fetches.sections(forwarder, asked, context.now, context.pace)
        else {
            return failure(Cause::NOT_FETCHED);
        };
        context.tick_at(until);
        // Only a client on UDP heeds the TC bit. Anyone else would take this for a denial.
        let is_blank = sections.rcode == ResponseCode::NoError && sections.answers.is_empty();
        if sections.is_truncated
            && is_blank
            && (self.origin != Origin::Client || self.client().protocol() != Protocol::Udp)
        {
            return failure(Cause::TRUNCATED);
        }
        Some(Answer {
            is_truncated: sections.is_truncated,
            cause: sections.cause,
            authentic: sections.authentic,
            records: sections.answers,
            authority: sections.authority,
            additional: sections.additional,
            ..Answer::failure(Responder::Upstream, sections.rcode)
        })
    }
}
