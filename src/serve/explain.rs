//! Answers a question as a client would have it answered, and says how.

use std::net::{IpAddr, Ipv4Addr};
use std::time::Instant;

use hickory_server::proto::op::ResponseCode;
use hickory_server::proto::rr::{Record, RecordType};

use super::Backend;
use super::outside::{Asker, Lookups, Notes};
use crate::forward::Dnssec;
use crate::metrics::CacheUse;
use crate::model::Name;
use crate::resolve::{Question, Step};

/// A question on its way to being explained.
pub struct Inquiry {
    backend: Backend,
    name: Name,
    qtype: RecordType,
    asker: Asker,
    notes: Notes,
    has_client: bool,
    has_fetched: bool,
}

pub struct Explanation {
    pub rcode: ResponseCode,
    pub answers: Vec<Record>,
    pub authority: Vec<Record>,
    pub steps: Vec<Step>,
    /// Nothing if no upstream had a part in it.
    pub cache: Option<CacheUse>,
    pub may_forward: bool,
}

impl Inquiry {
    /// Without a client, it is for one that may have names forwarded and is no pod.
    pub fn new(backend: Backend, name: Name, qtype: RecordType, client: Option<IpAddr>) -> Self {
        let address = client.unwrap_or(Ipv4Addr::UNSPECIFIED.into());
        let asker = Asker::new(&backend, address, Dnssec::default(), false);
        let mut asker = asker.asking_for(name.as_ref(), &backend, &backend.store.snapshot());
        asker.may_forward |= client.is_none();
        Self {
            backend,
            name,
            qtype,
            asker,
            notes: Notes::default(),
            has_client: client.is_some(),
            has_fetched: false,
        }
    }

    /// Nothing if outside names must be [fetched](Self::fetch) first, which is once at most. This may
    /// read every service.
    pub fn explain(&mut self) -> Option<Explanation> {
        let Backend {
            store,
            resolver,
            forwarder,
            ..
        } = &self.backend;
        let lookups = Lookups {
            forwarder: forwarder.as_ref(),
            asker: self.asker,
            now: Instant::now(),
            max_bytes: usize::MAX,
            notes: std::mem::take(&mut self.notes).into(),
        };
        let (snapshot, question) = (
            store.snapshot(),
            Question {
                name: self.name.as_ref(),
                qtype: self.qtype,
            },
        );
        let reader = snapshot.reader();
        let answer = resolver.resolve(question, &reader, &lookups);
        let first = resolver
            .first_try(question.name)
            .filter(|_| self.has_client);
        let search = first.map(|first| match self.asker.doubt(first.namespace, &snapshot) {
            Some(doubt) => Err(doubt),
            None => resolver.search_target(question, &reader, &lookups),
        });
        self.notes = lookups.notes.into_inner();
        if !self.notes.missing.is_empty() && !self.has_fetched {
            return None;
        }
        let mut steps = resolver.explain(question, &reader);
        let step = |reason| Step::new(question.name, "autopath", reason);
        match search {
            Some(Ok(target)) => {
                steps.push(step(format!(
                    "The client's search list goes on to {target}"
                )));
                steps.extend(resolver.explain(
                    Question {
                        name: target.as_ref(),
                        ..question
                    },
                    &reader,
                ));
            }
            Some(Err(why)) if answer.rcode == ResponseCode::NXDomain => {
                steps.push(step(format!("The client is left to search, as {why}.")))
            }
            _ => {}
        }
        Some(Explanation {
            rcode: answer.rcode,
            authority: answer
                .authority
                .into_iter()
                .chain(answer.denial.map(|each| each.record()))
                .collect(),
            answers: answer.records,
            cache: self.notes.cache_use(),
            may_forward: self.asker.may_forward,
            steps,
        })
    }

    pub async fn fetch(&mut self) {
        self.has_fetched = true;
        if let Some(forwarder) = &self.backend.forwarder {
            self.notes.complete(forwarder, ResponseCode::ServFail).await;
        }
    }
}
