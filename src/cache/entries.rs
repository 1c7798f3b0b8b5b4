//! The kept replies. There may be one for each name of a large cluster, so they are small: a reply's
//! key and records are one allocation, and most of the rest is shared with other replies.

use std::hash::BuildHasher;
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::Instant;

use foldhash::HashMap;
use quick_cache::unsync::Cache;

use super::plain_query::PlainQuery;
use super::template::{Form, Rotation, Template};
use crate::metrics::Exchange;
use crate::query::{Conditions, Counts, Dependencies, Facets};
use crate::store::{Basis, Snapshot};

/// Roughly what the cache spends on an entry beyond its bytes, and what [`Terms`] of its own add.
const ENTRY_OVERHEAD: usize = 110;
const TERMS_OVERHEAD: usize = 180;
/// With so many, all are forgotten. The replies that have them keep them.
const MAX_FORMS: usize = 1024;

/// A reply's form, and what it [depends on](Dependencies) besides records.
pub struct Terms {
    form: Form,
    pub conditions: Conditions,
    pub counts: Counts,
    valid_until: Option<Instant>,
}

impl Terms {
    fn are_only_a_form(&self) -> bool {
        matches!(self.conditions, Conditions::None)
            && self.counts.is_empty()
            && self.valid_until.is_none()
    }
}

struct Kept {
    /// The key, and then a reply's records.
    bytes: Box<[u8]>,
    value: Value,
}

enum Value {
    Reply {
        terms: Rc<Terms>,
        basis: Basis,
        turn: Rotation,
        /// Where the key ends.
        start: u32,
    },
    Varies(Facets),
}

#[derive(Clone)]
struct ByBytes;

impl quick_cache::Weighter<u64, Kept> for ByBytes {
    fn weight(&self, _: &u64, kept: &Kept) -> u64 {
        let own = matches!(&kept.value, Value::Reply { terms, .. } if !terms.are_only_a_form());
        (ENTRY_OVERHEAD + kept.bytes.len() + usize::from(own) * TERMS_OVERHEAD) as u64
    }
}

#[derive(Clone, Copy)]
pub enum Entry<'a> {
    Reply(Reply<'a>),
    /// The replies to this question differ by these facts about the client.
    Varies(Facets),
}

#[derive(Clone, Copy)]
pub struct Reply<'a> {
    pub terms: &'a Terms,
    records: &'a [u8],
    basis: &'a Basis,
    turn: &'a Rotation,
}

impl<'a> Entry<'a> {
    /// The reply, unless something that it depends on has changed.
    pub fn fresh(self, snapshot: &Snapshot<'_>, now: Instant) -> Option<Reply<'a>> {
        let Self::Reply(reply) = self else {
            return None;
        };
        let is_valid = reply.terms.valid_until.is_none_or(|until| now < until);
        (is_valid && snapshot.holds(reply.basis)).then_some(reply)
    }
}

impl Reply<'_> {
    pub fn replay(self, asked: (&PlainQuery<'_>, SocketAddr), out: &mut Vec<u8>) -> Exchange {
        (self.terms.form).replay((self.records, self.turn), asked, out)
    }
}

/// It is bounded, and resists scans: entries that are used once do not push out those in use.
pub struct Entries {
    /// By the hashes of their keys. Two keys with one hash only take each other's place.
    cache: Cache<u64, Kept, ByBytes, foldhash::fast::RandomState>,
    hasher: foldhash::quality::RandomState,
    forms: HashMap<Form, Rc<Terms>>,
}

impl Entries {
    pub fn new(bytes: usize) -> Self {
        Self {
            cache: Cache::with(
                bytes as u64,
                ByBytes,
                Default::default(),
                Default::default(),
            ),
            hasher: Default::default(),
            forms: HashMap::default(),
        }
    }

    #[inline]
    pub fn get(&self, key: &[u8]) -> Option<Entry<'_>> {
        let Kept { bytes, value } = self.cache.get(&self.hasher.hash_one(key))?;
        match value {
            Value::Varies(facets) => (**bytes == *key).then_some(Entry::Varies(*facets)),
            Value::Reply {
                terms,
                basis,
                turn,
                start,
            } => {
                let (own_key, records) = bytes.split_at(*start as usize);
                (own_key == key).then_some(Entry::Reply(Reply {
                    terms,
                    records,
                    basis,
                    turn,
                }))
            }
        }
    }

    /// If it was a reply, returns which of its addresses would have come first next.
    pub fn remove(&mut self, key: &[u8]) -> Option<usize> {
        match self.cache.remove(&self.hasher.hash_one(key))?.1.value {
            Value::Reply { turn, .. } => Some(turn.first()),
            Value::Varies(_) => None,
        }
    }

    fn insert(&mut self, key: &[u8], records: &[u8], value: Value) {
        let bytes = [key, records].concat().into();
        (self.cache).insert(self.hasher.hash_one(key), Kept { bytes, value });
    }

    pub fn keep(&mut self, key: &[u8], (template, first): (Template, usize), on: Dependencies) {
        let turn = template.form.turn(first);
        let terms = Terms {
            form: template.form,
            conditions: on.conditions,
            counts: on.counts,
            valid_until: on.valid_until,
        };
        if self.forms.len() == MAX_FORMS {
            self.forms.clear();
        }
        let terms = match terms.are_only_a_form() {
            true => Rc::clone(
                self.forms
                    .entry(terms.form.clone())
                    .or_insert_with(|| terms.into()),
            ),
            false => terms.into(),
        };
        let (basis, start) = (on.records, key.len() as u32);
        self.insert(
            key,
            &template.records,
            Value::Reply {
                terms,
                basis,
                turn,
                start,
            },
        );
    }

    pub fn note_variance(&mut self, key: &[u8], facets: Facets) {
        self.insert(key, &[], Value::Varies(facets));
    }

    #[cfg(test)]
    pub fn len(&self) -> usize {
        self.cache.len()
    }
}
