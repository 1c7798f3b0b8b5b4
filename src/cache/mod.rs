//! The UDP front end's cache of encoded replies, each with all that it depends on.
//!
//! It holds no DNS policy: it replays what the plugins answered and hickory encoded. A packet that
//! is anything but a plain, cheap query is left to the handler.
//!
//! A reply for which plugins read something of the client is kept as HTTP's `Vary` has it. The
//! question's own key then says which facts were read, and the reply is under a longer key that has
//! the client's values of those facts.

mod key;
mod pending;
mod plain_query;
mod replica;
mod template;

use std::net::SocketAddr;
use std::time::Instant;

use quick_cache::unsync::Cache;

pub use pending::finish;
pub use replica::{MAX_REPLICA_BYTES, Rehearsal, Replica, rehearse};

use crate::doorkeeper::{Doorkeeper, Visit};
use crate::metrics::Exchange;
use crate::model::NameRef;
use crate::query::{
    Acquaintances, Context, Dependencies, Facets, Pace, Pipeline, Progress, Question,
};
use crate::store::Snapshot;
use key::{KeyBuffer, VariantKey};
use plain_query::PlainQuery;
use template::Template;

/// Roughly what the cache spends on an entry beyond its bytes.
const ENTRY_OVERHEAD: usize = 240;

/// What became of a query.
pub enum Served {
    Replied(Exchange),
    /// A plugin has decided that it gets no reply.
    Dropped,
    /// Its lookup must wait for an upstream or the slow lane. Give it to [`finish`].
    Unfinished(Progress),
}

enum Entry {
    Reply(Template, Dependencies),
    /// The replies to this question differ by these facts about the client.
    Varies(Facets),
}

impl Entry {
    /// The reply, unless something that it depends on has changed.
    fn fresh(&self, snapshot: &Snapshot<'_>, now: Instant) -> Option<(&Template, &Dependencies)> {
        let Self::Reply(template, on) = self else {
            return None;
        };
        (on.is_valid_at(now) && snapshot.holds(&on.records)).then_some((template, on))
    }
}

#[derive(Clone)]
struct ByBytes;

impl quick_cache::Weighter<Box<[u8]>, Entry> for ByBytes {
    fn weight(&self, key: &Box<[u8]>, entry: &Entry) -> u64 {
        let bytes = match entry {
            Entry::Reply(template, _) => template.len(),
            Entry::Varies(_) => 0,
        };
        (ENTRY_OVERHEAD + key.len() + bytes) as u64
    }
}

/// It is bounded, and resists scans: entries that are used once do not push out those in use.
type Entries = Cache<Box<[u8]>, Entry, ByBytes, foldhash::quality::RandomState>;

fn entries(bytes: usize) -> Entries {
    Cache::with(
        bytes as u64,
        ByBytes,
        Default::default(),
        Default::default(),
    )
}

/// One worker's replies. No other thread shares them.
pub struct ReplyCache {
    by_question: Entries,
    /// Denials and errors, by what all names with that reply have in common. Each such query goes
    /// through the plugins, and an unseen name adds no entry.
    by_outcome: Entries,
    doorkeeper: Doorkeeper,
    clients: Acquaintances,
    /// How many replies were built since the count was last taken.
    encoded: usize,
}

impl ReplyCache {
    pub fn new(cache_bytes: usize) -> Self {
        Self {
            by_question: entries(cache_bytes),
            by_outcome: entries(cache_bytes / 16),
            doorkeeper: Doorkeeper::new(),
            clients: Acquaintances::default(),
            encoded: 0,
        }
    }

    pub fn take_encoded(&mut self) -> usize {
        std::mem::take(&mut self.encoded)
    }

    /// Writes the reply to `packet` into `out`. Returns `None` for a packet that needs the handler.
    pub fn answer(
        &mut self,
        pipeline: &Pipeline,
        (snapshot, now): (&Snapshot<'_>, Instant),
        (packet, from): (&[u8], SocketAddr),
        out: &mut Vec<u8>,
    ) -> Option<Served> {
        let query = PlainQuery::parse(packet)?;
        let viewer = self.clients.viewer(from.ip(), pipeline, snapshot);
        let client = (query.client(pipeline, from).known_as(viewer)).counted(pipeline, now);
        let mut replay =
            |template: &Template| Some(Served::Replied(template.replay(&query, from, out)));
        let mut buffer: KeyBuffer = [0; _];
        let own_key = key::of_question(&mut buffer, &query, &client);
        let variant_key = |facets| {
            let mut key = VariantKey::from_slice(own_key);
            client.describe(facets, pipeline, snapshot, &mut key);
            key
        };

        let (mut held, mut varies) = (self.by_question.get(own_key), Facets::default());
        if let Some(&Entry::Varies(facets)) = held {
            (held, varies) = (self.by_question.get(&*variant_key(facets)), facets);
        }
        if let Some((template, on)) = held.and_then(|entry| entry.fresh(snapshot, now)) {
            if on.conditions.are_met_by(&client, pipeline, snapshot) {
                on.counts.add_up();
                return replay(template);
            }
            // The entry stays for those who may have it. What this client gets is not kept.
            held = None;
        }
        let outdated = match held {
            None => None,
            Some(_) if varies.is_empty() => self.by_question.remove(own_key),
            Some(_) => self.by_question.remove(&*variant_key(varies)),
        };

        let name = NameRef::from_wire(&own_key[..query.name.len()])?;
        let qtype = query.qtype.into();
        let context = Context::new(pipeline, (snapshot, now), &client, Pace::Worker);
        let answer = context.resolve(Question { name, qtype });
        if let Some(progress) = context.unfinished(&answer) {
            return Some(Served::Unfinished(progress));
        }
        context.count();
        if answer.is_dropped {
            return Some(Served::Dropped);
        }

        let (block, cache_use) = (context.block(), context.cache_use());
        let mut buffer: KeyBuffer = [0; _];
        let shared = key::of_outcome(&mut buffer, (name, block), &answer, &client);
        let shared = shared.filter(|_| cache_use.is_none());
        let held = shared.and_then(|key| self.by_outcome.get(key));
        if let Some((template, _)) = held.and_then(|entry| entry.fresh(snapshot, now)) {
            return replay(template);
        }

        let (mut dependencies, variant) = (context.dependencies(), &mut VariantKey::new());
        let (entries, key) = match shared {
            Some(key) => {
                // The plugins run for each such query, so only the SOA record can be outdated.
                dependencies.valid_until = None;
                (&mut self.by_outcome, key)
            }
            None if dependencies.client.is_empty() => (&mut self.by_question, own_key),
            None => {
                // One client's lookup may read more than another's, and the key must cover both.
                varies = varies.union(dependencies.client);
                *variant = variant_key(varies);
                (&mut self.by_question, &**variant)
            }
        };
        let name = NameRef::from_wire(&key[..query.name.len()])?;
        let block = (block, pipeline.options(block));
        let template =
            Template::build(Question { name, qtype }, block, &client, answer, cache_use)?;
        let (is_wanted, turn) = match outdated {
            Some((_, Entry::Reply(old, _))) => (true, old.turn()),
            _ => {
                // Its ticket spreads the clients even of replies that are never kept.
                let Visit { is_first, ticket } = self.doorkeeper.visit(key);
                (!is_first, ticket)
            }
        };
        template.set_turn(turn);
        let served = replay(&template);
        self.encoded += 1;
        if is_wanted && dependencies.is_valid_at(now) {
            entries.insert(key.into(), Entry::Reply(template, dependencies));
            if !variant.is_empty() {
                entries.insert(own_key.into(), Entry::Varies(varies));
            }
        }
        served
    }

    #[cfg(test)]
    pub fn entries(&self) -> usize {
        self.by_question.len() + self.by_outcome.len()
    }
}

#[cfg(test)]
mod tests;
