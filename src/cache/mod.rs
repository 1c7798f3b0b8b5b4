//! The UDP front end's cache of encoded replies, each with all that it depends on.
//!
//! It holds no DNS policy: it replays what the plugins answered and hickory encoded. A packet that
//! is anything but a plain, cheap query is left to the handler.
//!
//! A reply for which plugins read something of the client is kept as HTTP's `Vary` has it. The
//! question's own key then says which facts were read, and the reply is under a longer key that has
//! the client's values of those facts.

mod entries;
mod export;
mod key;
mod pending;
mod plain_query;
mod template;

use std::net::SocketAddr;
use std::time::Instant;

pub use export::{ExportedReply, MAX_REPLICA_BYTES, Rehearsal, rehearse};
pub use pending::finish;

use crate::doorkeeper::{Doorkeeper, Visit};
use crate::metrics::Exchange;
use crate::model::NameRef;
use crate::query::{Context, Facets, IdentityCache, Pace, Pipeline, Progress, Question};
use crate::store::Snapshot;
use entries::{Entries, Entry};
use key::{KeyBuffer, VariantKey};
use plain_query::PlainQuery;
use template::Template;

/// What became of a query.
pub enum Served {
    Replied(Exchange),
    /// A plugin has decided that it gets no reply.
    Dropped,
    /// Its lookup must wait for an upstream or the slow lane. Give it to [`finish`].
    Unfinished(Progress),
}

/// One worker's replies. No other thread shares them.
pub struct ReplyCache {
    by_question: Entries,
    /// Denials and errors, by what all names with that reply have in common. Each such query goes
    /// through the plugins, and an unseen name adds no entry.
    by_outcome: Entries,
    doorkeeper: Doorkeeper,
    clients: IdentityCache,
    /// How many replies were built since the count was last taken.
    encoded: usize,
}

impl ReplyCache {
    pub fn new(cache_bytes: usize) -> Self {
        Self {
            by_question: Entries::new(cache_bytes),
            by_outcome: Entries::new(cache_bytes / 16),
            doorkeeper: Doorkeeper::new(),
            clients: IdentityCache::default(),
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
        let asked = (&query, from);
        let mut buffer: KeyBuffer = [0; _];
        let own_key = key::of_question(&mut buffer, &query, &client);
        let variant_key = |facets| {
            let mut key = VariantKey::from_slice(own_key);
            client.describe(facets, pipeline, snapshot, &mut key);
            key
        };

        let (mut held, mut varies) = (self.by_question.get(own_key), Facets::default());
        if let Some(Entry::Varies(facets)) = held {
            (held, varies) = (self.by_question.get(&variant_key(facets)), facets);
        }
        if let Some(reply) = held.and_then(|entry| entry.fresh(snapshot, now)) {
            if (reply.terms.conditions).are_met_by(&client, pipeline, snapshot) {
                reply.terms.counts.add_up();
                return Some(Served::Replied(reply.replay(asked, out)));
            }
            // The entry stays for those who may have it. What this client gets is not kept.
            held = None;
        }
        let outdated = match held {
            None => None,
            Some(_) if varies.is_empty() => self.by_question.remove(own_key),
            Some(_) => self.by_question.remove(&variant_key(varies)),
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
        if let Some(reply) = held.and_then(|entry| entry.fresh(snapshot, now)) {
            return Some(Served::Replied(reply.replay(asked, out)));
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
            Some(turn) => (true, turn),
            None => {
                // Its ticket spreads the clients even of replies that are never kept.
                let Visit { is_first, ticket } = self.doorkeeper.visit(key);
                (!is_first, ticket)
            }
        };
        let served = Served::Replied(template.replay(turn, asked, out));
        self.encoded += 1;
        if is_wanted && dependencies.is_valid_at(now) {
            entries.keep(key, (template, turn + 1), dependencies);
            if !variant.is_empty() {
                entries.note_variance(own_key, varies);
            }
        }
        Some(served)
    }

    #[cfg(test)]
    pub fn entries(&self) -> usize {
        self.by_question.len() + self.by_outcome.len()
    }
}

#[cfg(test)]
mod tests;
