//! Shows and empties the cache of upstreams' replies, for an operator.

use std::sync::atomic::Ordering;
use std::time::Instant;

use hickory_server::proto::rr::RData;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::{Forwarder, Key, Outcome};
use crate::metrics::{CacheUse, rcode_name};
use crate::model::{Name, NameRef};

/// Of one reply. With these, a listing fits in a message between peers.
const MAX_RECORDS: usize = 16;
const MAX_RECORD_CHARS: usize = 300;
const MAX_LISTING_BYTES: usize = 256 << 10;

/// Which cached replies are meant. A reply whose CNAME records lead to such a name is one too,
/// since it has that name's records.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Selection {
    Name(Name),
    /// That name, and all below it.
    Domain(Name),
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CachedReply {
    pub name: String,
    pub r#type: String,
    pub rcode: String,
    /// For how many more seconds it is fresh.
    pub ttl: u32,
    /// It has expired, and is kept for when the upstreams fail.
    pub stale: bool,
    pub answers: Vec<String>,
    /// The domain whose upstreams gave it.
    pub route: String,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct CacheListing {
    /// In the order of their names.
    pub items: Vec<CachedReply>,
    /// How many were selected, which may be more than are listed.
    pub count: usize,
}

impl Selection {
    fn has(&self, name: NameRef<'_>) -> bool {
        match self {
            Self::Name(own) => name == own.as_ref(),
            Self::Domain(own) => name.is_in(own),
        }
    }

    fn takes(&self, key: &Key, held: &Outcome, now: Instant) -> bool {
        let leads_there = |data: &RData| match data {
            RData::CNAME(target) => {
                Name::from_labels(target.iter()).is_ok_and(|it| self.has(it.as_ref()))
            }
            _ => false,
        };
        self.has(key.name())
            || (held.sections(key.qtype(), now).0.answers.iter()).any(|it| leads_there(&it.data))
    }
}

impl Forwarder {
    fn selected(
        &self,
        selection: &Selection,
        now: Instant,
    ) -> impl Iterator<Item = (Key, Outcome)> {
        (self.cache.all(now)).filter(move |(key, held)| selection.takes(key, held, now))
    }

    fn describe(&self, key: &Key, held: &Outcome, now: Instant) -> CachedReply {
        let sections = held.sections(key.qtype(), now).0;
        let answers = sections.answers.iter().take(MAX_RECORDS);
        let answers = answers.map(|it| it.to_string().chars().take(MAX_RECORD_CHARS).collect());
        let route = self.route(key).map(|it| &it.roster.options.domain);
        CachedReply {
            name: key.name().to_string(),
            r#type: key.qtype().to_string(),
            rcode: rcode_name(sections.rcode).into(),
            ttl: held.seconds_left(now),
            stale: held.cache == CacheUse::Stale,
            answers: answers.collect(),
            route: route.map(Name::to_string).unwrap_or_default(),
        }
    }

    /// It reads every entry, so it is not for a thread that answers queries.
    pub fn list_cache(&self, selection: &Selection, limit: usize) -> CacheListing {
        let (now, mut count, mut bytes) = (Instant::now(), 0, 0);
        let all = self.selected(selection, now).inspect(|_| count += 1);
        let all = all.map(|(key, held)| ((key.name().to_string(), key.qtype()), key, held));
        let first = all.k_smallest_by(limit, |a, b| a.0.cmp(&b.0));
        let items = first.map(|(_, key, held)| self.describe(&key, &held, now));
        let fits = |item: &CachedReply| {
            bytes += 100 + item.name.len() + item.answers.iter().map(String::len).sum::<usize>();
            bytes <= MAX_LISTING_BYTES
        };
        CacheListing {
            items: items.take_while(fits).collect(),
            count,
        }
    }

    /// Forgets replies, stale ones and failures too, and returns how many replies there were.
    pub fn flush_cache(&self, selection: &Selection) -> usize {
        let selected = self.selected(selection, Instant::now());
        let count = selected.map(|(key, _)| self.cache.forget(&key)).count();
        self.failures.forget(|key| selection.has(key.name()));
        self.flushes.fetch_add(1, Ordering::SeqCst);
        self.keeper.outdate();
        count
    }

    /// When this changes, whoever keeps copies of replies must drop them.
    pub fn flushes(&self) -> u64 {
        self.flushes.load(Ordering::SeqCst)
    }
}
