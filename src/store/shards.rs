//! The services in moka, where queries look them up.
//!
//! An entry costs moka about 300 bytes, which is as much as a service takes. So each entry is a
//! *shard*, with all the services whose keys hash to it.

use std::hash::BuildHasher;
use std::sync::Arc;

use super::{Event, Service};
use crate::model::ServiceKeyRef;

/// A change copies its shard, which has about 50 of 100,000 services.
const SHARDS: u64 = 2048;

/// Sorted by the hashes.
type Shard = Arc<[(u64, Service)]>;

pub(super) struct Shards {
    /// No capacity and no expiry: only the writer removes an entry.
    cache: moka::sync::Cache<u64, Shard, foldhash::fast::RandomState>,
    hasher: foldhash::quality::RandomState,
}

impl Shards {
    pub fn new() -> Self {
        Self {
            cache: moka::sync::Cache::builder().build_with_hasher(Default::default()),
            hasher: Default::default(),
        }
    }

    pub fn get(&self, key: ServiceKeyRef<'_>) -> Option<Service> {
        let hash = self.hasher.hash_one(key);
        let shard = self.cache.get(&(hash % SHARDS))?;
        let later = &shard[shard.partition_point(|(each, _)| *each < hash)..];
        let mut alike = later.iter().take_while(|(each, _)| *each == hash);
        let (_, service) = alike.find(|(_, service)| service.key() == key)?;
        Some(service.clone())
    }

    /// A replacement is in place before what it replaces is gone.
    pub fn write(&self, events: &[Event]) {
        let hashed = events
            .iter()
            .map(|it| (self.hasher.hash_one(it.key_ref()), it));
        let mut hashed = Vec::from_iter(hashed);
        let place = |(hash, event): &(u64, &Event)| (event.new.is_none(), hash % SHARDS);
        hashed.sort_unstable_by_key(|each| (place(each), each.0));
        for changes in hashed.chunk_by(|a, b| place(a) == place(b)) {
            self.write_shard(changes[0].0 % SHARDS, changes);
        }
    }

    fn write_shard(&self, number: u64, changes: &[(u64, &Event)]) {
        let stays = |(hash, service): &&(u64, Service)| {
            let later = &changes[changes.partition_point(|(each, _)| each < hash)..];
            let mut alike = later.iter().take_while(|(each, _)| each == hash);
            !alike.any(|(_, event)| event.key_ref() == service.key())
        };
        let old = self.cache.get(&number).unwrap_or_default();
        let new = (changes.iter()).filter_map(|(hash, event)| Some((*hash, event.new.clone()?)));
        let mut shard = Vec::from_iter(old.iter().filter(stays).cloned().chain(new));
        shard.sort_by_key(|(hash, _)| *hash);
        match shard.is_empty() {
            true => self.cache.invalidate(&number),
            false => self.cache.insert(number, shard.into()),
        }
    }

    /// Otherwise moka's bookkeeping for the writes would fall to a query.
    pub fn tidy(&self) {
        self.cache.run_pending_tasks();
    }
}
