//! Gives the resolver what the forwarder has, and notes what it lacked.

use std::cell::RefCell;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use futures_util::future::join_all;
use hickory_server::proto::op::ResponseCode;

use super::Backend;
use crate::forward::{Dnssec, Forwarder, Key, Outcome, Sections};
use crate::metrics::CacheUse;
use crate::model::{NameRef, RouteId, Timestamp};
use crate::resolve::{Answer, Origin, Outside, Question, Responder};
use crate::store::Snapshot;

/// For this long after an address has changed hands, a query from it may be either pod's.
const REUSE_DOUBT: Duration = Duration::from_secs(30);

/// All that makes two clients' replies to one question differ.
#[derive(Clone, Copy)]
pub struct Asker {
    address: IpAddr,
    dnssec: Dnssec,
    /// It understands the AD bit (RFC 6840, section 5.8).
    pub wants_authentic: bool,
    pub may_forward: bool,
    /// It is a pod, and asks for a name under the first domain of its search list.
    pub searches: bool,
}

impl Asker {
    pub fn new(backend: &Backend, address: IpAddr, dnssec: Dnssec, authentic: bool) -> Self {
        let forwarder = backend.forwarder.as_ref();
        Self {
            address,
            dnssec,
            wants_authentic: authentic || dnssec.ok,
            may_forward: forwarder.is_some_and(|forwarder| forwarder.admits(address)),
            searches: false,
        }
    }

    /// Finds out whether autopath is for this client and name. The name has the pod's namespace in
    /// it, so a reply that is kept under it is never given to a pod of another.
    pub fn asking_for(
        mut self,
        name: NameRef<'_>,
        backend: &Backend,
        store: &Snapshot<'_>,
    ) -> Self {
        let first = backend.resolver.first_try(name);
        self.searches = first.is_some_and(|first| self.doubt(first.namespace, store).is_none());
        self
    }

    /// Why it may not be a pod of `namespace` with the usual search list.
    pub fn doubt(self, namespace: &[u8], store: &Snapshot<'_>) -> Option<&'static str> {
        let Some(pod) = store.pod_of(self.address) else {
            return Some("the client's address is not that of exactly one pod, or is a node's");
        };
        if !pod.searches_as_usual || pod.namespace().as_bytes() != namespace {
            return Some("the pod's search list does not begin with this domain, or is its own");
        }
        let recently = Timestamp::from(SystemTime::now() - REUSE_DOUBT);
        let is_new = pod.tenancies.iter().any(|each| each.since >= recently);
        (is_new && store.changed_hands_after(self.address, recently))
            .then_some("the client's address has just changed hands")
    }

    /// Equal for clients that get equal replies.
    pub fn kind(self) -> u8 {
        let Dnssec {
            ok,
            checking_disabled,
        } = self.dnssec;
        let bits = [
            ok,
            checking_disabled,
            self.wants_authentic,
            self.may_forward,
            self.searches,
        ];
        bits.into_iter()
            .fold(0, |kind, bit| kind << 1 | u8::from(bit))
    }
}

/// The outside names of one answer.
#[derive(Default)]
pub struct Notes {
    pub known: Vec<(Key, Outcome)>,
    /// The answer was made as if these had failed.
    pub missing: Vec<Key>,
    /// When a TTL in the answer counts down.
    pub valid_until: Option<Instant>,
}

impl Notes {
    /// Fetches what is missing. `draft` is the code of the answer that was made without it.
    pub async fn complete(&mut self, forwarder: &Arc<Forwarder>, draft: ResponseCode) {
        let fetch = async |key: Key| {
            let outcome = forwarder.fetch(&key, draft == ResponseCode::NoError).await;
            (key, outcome)
        };
        if self.missing.len() > 1 {
            let all = join_all(self.missing.drain(..).map(fetch));
            self.known.extend(all.await);
        } else if let Some(only) = self.missing.pop() {
            self.known.push(fetch(only).await);
        }
    }

    pub fn cache_use(&self) -> Option<CacheUse> {
        self.known.iter().map(|(_, outcome)| outcome.cache).max()
    }
}

pub struct Lookups<'a> {
    pub forwarder: Option<&'a Arc<Forwarder>>,
    pub asker: Asker,
    pub now: Instant,
    /// A cached reply that is larger counts as missing.
    pub max_bytes: usize,
    pub notes: RefCell<Notes>,
}

impl Lookups<'_> {
    fn sections(&self, forwarder: &Arc<Forwarder>, key: Key) -> Option<Sections> {
        let notes = &mut *self.notes.borrow_mut();
        let qtype = key.qtype();
        let index = match notes.known.iter().position(|(known, _)| *known == key) {
            Some(index) => index,
            None => {
                let held = forwarder.cached(&key, self.now);
                let Some(held) = held.filter(|held| held.len() <= self.max_bytes) else {
                    if !notes.missing.contains(&key) {
                        notes.missing.push(key);
                    }
                    return None;
                };
                notes.known.push((key, held));
                notes.known.len() - 1
            }
        };
        let (sections, until) = notes.known[index].1.sections(qtype, self.now);
        notes.valid_until = Some(notes.valid_until.map_or(until, |other| other.min(until)));
        Some(sections)
    }
}

impl Outside for Lookups<'_> {
    fn client_searches(&self) -> bool {
        self.asker.searches
    }

    fn ask(
        &self,
        route: RouteId,
        question: Question<'_>,
        origin: Origin,
    ) -> Option<Answer<'static>> {
        let forwarder = self.forwarder?;
        let key = Key::new(
            route,
            question.name.to_name(),
            question.qtype,
            self.asker.dnssec,
        );
        // The names that our records point at are few, and no client chooses them.
        if origin == Origin::Client && !self.asker.may_forward {
            forwarder.note_refusal(self.asker.address, &key);
            return None;
        }
        let sections = self.sections(forwarder, key);
        let sections = sections.unwrap_or(Sections::failure(ResponseCode::ServFail));
        Some(Answer {
            authentic: sections.authentic,
            records: sections.answers,
            authority: sections.authority,
            additional: sections.additional,
            ..Answer::failure(Responder::Upstream, sections.rcode)
        })
    }
}
