//! The UDP front end's replies: it replays what the resolver produced and hickory encoded.
//!
//! It holds no DNS policy. A packet that is anything but a plain, cheap query is left to the
//! handler.

mod pending;
mod query;
mod template;

use std::net::SocketAddr;
use std::time::Instant;

use quick_cache::unsync::Cache;

use super::Backend;
use super::outside::{Asker, Lookups};
use crate::doorkeeper::{Doorkeeper, Visit};
use crate::metrics::Exchange;
use crate::model::{MAX_NAME_LEN, NameRef};
use crate::resolve::Question;
use crate::store::Snapshot;
pub use pending::Pending;
use query::PlainQuery;
use template::Template;

/// A key is a name, its type or outcome, and the kind of client.
type KeyBuffer = [u8; MAX_NAME_LEN + 9];

/// A larger reply from an upstream is left to the handler. Whoever owns an outside zone chooses
/// its size, and a worker would decode it every second.
const MAX_OUTSIDE_BYTES: usize = 2048;

/// Roughly what the cache spends on an entry beyond its bytes.
const ENTRY_OVERHEAD: usize = 192;

#[derive(Clone)]
struct ByBytes;

impl quick_cache::Weighter<Box<[u8]>, Template> for ByBytes {
    fn weight(&self, key: &Box<[u8]>, template: &Template) -> u64 {
        (ENTRY_OVERHEAD + key.len() + template.len()) as u64
    }
}

/// Bounded, and resistant to scans: entries that are used once do not push out those in use.
type Templates = Cache<Box<[u8]>, Template, ByBytes, foldhash::quality::RandomState>;

fn templates(bytes: usize) -> Templates {
    Cache::with(
        bytes as u64,
        ByBytes,
        Default::default(),
        Default::default(),
    )
}

/// One worker's replies. Nothing in it is shared.
pub struct FastPath {
    /// By lower-case name and type.
    by_question: Templates,
    /// Denials and errors, by what all names with that reply have in common. An unseen name costs
    /// a run of the resolver and adds no entry.
    generic: Templates,
    doorkeeper: Doorkeeper,
    /// Replies built since the count was last taken.
    encoded: usize,
}

impl FastPath {
    pub fn new(cache_bytes: usize) -> Self {
        Self {
            by_question: templates(cache_bytes),
            generic: templates(cache_bytes / 16),
            doorkeeper: Doorkeeper::new(),
            encoded: 0,
        }
    }

    pub fn take_encoded(&mut self) -> usize {
        std::mem::take(&mut self.encoded)
    }

    /// Writes the reply to `packet` into `out`, or leaves it to the handler.
    pub fn answer(
        &mut self,
        backend: &Backend,
        (snapshot, now): (&Snapshot<'_>, Instant),
        (packet, client): (&[u8], SocketAddr),
        out: &mut Vec<u8>,
    ) -> Result<Exchange, Option<Pending>> {
        let query = PlainQuery::parse(packet).ok_or(None)?;
        let mut asker = query.asker(backend, client);
        let mut replay = |template: &Template| Ok(template.replay(&query, client, out));
        let fresh = |template: &&Template| template.holds(snapshot, now);

        let mut buffer: KeyBuffer = [0; _];
        let key = make_key(&mut buffer, query.name, &query.qtype.to_be_bytes(), asker);
        key[..query.name.len()].make_ascii_lowercase();
        if backend.resolver.has_autopath() {
            let (name, detail) = key.split_at_mut(query.name.len());
            asker = asker.asking_for(NameRef::from_wire(name).ok_or(None)?, backend, snapshot);
            detail[size_of::<u16>()] = asker.kind();
        }
        let key = &*key;
        let outdated = match self.by_question.get(key) {
            Some(template) if fresh(&template) => return replay(template),
            Some(_) => self.by_question.remove(key),
            None => None,
        };

        let question = Question {
            name: NameRef::from_wire(&key[..query.name.len()]).ok_or(None)?,
            qtype: query.qtype.into(),
        };
        if backend.resolver.is_costly(question.name) {
            return Err(None);
        }
        let reader = snapshot.reader();
        let lookups = Lookups {
            forwarder: backend.forwarder.as_ref(),
            asker,
            now,
            max_bytes: MAX_OUTSIDE_BYTES,
            notes: Default::default(),
        };
        let answer = backend.resolver.resolve(question, &reader, &lookups);
        let notes = lookups.notes.into_inner();
        if !notes.missing.is_empty() {
            let draft = answer.rcode;
            return Err(Some(Pending { notes, draft }));
        }

        let block = backend.resolver.block_of(question.name);
        let mut generic_buffer: KeyBuffer = [0; _];
        let generic = answer.generic_under(question.name);
        let (cache, key, name) = match generic.filter(|_| notes.known.is_empty()) {
            Some(apex) => {
                let [a, b] = block.0.to_be_bytes();
                let [c, d, e, f] = answer.denial.map_or(0, |each| each.max_ttl).to_be_bytes();
                let outcome = &[answer.rcode.low(), answer.responder as u8, a, b, c, d, e, f];
                let key = make_key(&mut generic_buffer, question.name.wire(), outcome, asker);
                let name_len = question.name.wire().len();
                mask(&mut key[..name_len - apex.wire().len()]);
                if let Some(template) = self.generic.get(&*key).filter(fresh) {
                    return replay(template);
                }
                let name = NameRef::from_wire(&key[..name_len]).ok_or(None)?;
                (&mut self.generic, &*key, name)
            }
            None => (&mut self.by_question, key, question.name),
        };
        let template = Template::build(
            (name, block),
            query.qtype,
            asker,
            answer,
            (reader.basis(), &notes),
        );
        let template = template.ok_or(None)?;
        let (keep, turn) = match outdated {
            Some((_, old)) => (true, old.turn()),
            None => {
                // Its ticket spreads the clients even of replies that are never kept.
                let Visit { is_first, ticket } = self.doorkeeper.visit(key);
                (!is_first, ticket)
            }
        };
        template.set_turn(turn);
        let exchange = replay(&template);
        self.encoded += 1;
        if keep {
            cache.insert(key.into(), template);
        }
        exchange
    }

    #[cfg(test)]
    pub fn entries(&self) -> usize {
        self.by_question.len() + self.generic.len()
    }
}

fn make_key<'a>(
    buffer: &'a mut KeyBuffer,
    name: &[u8],
    detail: &[u8],
    asker: Asker,
) -> &'a mut [u8] {
    let end = name.len() + detail.len();
    let key = &mut buffer[..=end];
    key[..name.len()].copy_from_slice(name);
    key[name.len()..end].copy_from_slice(detail);
    key[end] = asker.kind();
    key
}

/// Replaces labels with others of the same total length. They are in upper case, so that no name
/// in a record is compressed against them.
fn mask(labels: &mut [u8]) {
    labels.fill(b'X');
    let mut rest = labels;
    while !rest.is_empty() {
        // Never leave a single byte, which would be an empty label.
        let length = if rest.len() > 64 { 32 } else { rest.len() };
        rest[0] = length as u8 - 1;
        rest = &mut rest[length..];
    }
}
