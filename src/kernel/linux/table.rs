//! Records that the program reads while the agent writes them, each with what the agent knows of it.
//!
//! A record's version is odd while it is written. The program uses what it has copied only if the
//! version was even and is still the same.

use std::sync::atomic::{AtomicU64, Ordering, fence};

use aya::maps::{HashMap, MapData};

use super::layout::HEAD_WORDS;
use super::memory::Memory;
use super::slots::{Row, SlotTable};

/// The program's array of records, and its map from their hashes to their places.
pub struct Records {
    pub memory: Memory,
    pub places: HashMap<MapData, u64, u32>,
    /// The size of one.
    pub words: usize,
}

/// How often a record was used: for queries without EDNS, and with it.
pub type Hits = [u64; 2];

impl Records {
    fn at(&self, place: u32) -> &[AtomicU64] {
        &self.memory.as_ref()[place as usize * self.words..][..self.words]
    }

    fn take_hits(&self, place: u32) -> Hits {
        // Reading alone leaves the line in the caches of the CPUs that answer.
        let take = |count: &AtomicU64| match count.load(Ordering::Relaxed) {
            0 => 0,
            _ => count.swap(0, Ordering::Relaxed),
        };
        [1, 2].map(|word| take(&self.at(place)[word]))
    }

    /// Returns the hits of the record that was there.
    fn write(&self, place: u32, words: &[u64]) -> Hits {
        let record = self.at(place);
        record[0].fetch_add(1, Ordering::SeqCst);
        fence(Ordering::SeqCst);
        for (at, word) in record[HEAD_WORDS..].iter().zip(words) {
            at.store(*word, Ordering::Relaxed);
        }
        let hits = self.take_hits(place);
        record[0].fetch_add(1, Ordering::SeqCst);
        hits
    }
}

pub struct Table<T> {
    records: Records,
    pub shelf: SlotTable<T>,
}

impl<T> Table<T> {
    pub fn new(records: Records) -> Self {
        let shelf = SlotTable::new(records.memory.as_ref().len() / records.words);
        Self { records, shelf }
    }

    /// The first word of what was written at `place`, as the program has left it.
    pub fn first_word(&self, place: u32) -> u64 {
        self.records.at(place)[HEAD_WORDS].load(Ordering::Relaxed)
    }

    /// Returns what had the place before, with its hits that were not taken yet.
    pub fn put(&mut self, (hash, owner): (u64, u32), words: &[u64], value: T) -> Option<(T, Hits)> {
        let (place, earlier) = self.shelf.put(hash, owner, value)?;
        let hits = self.records.write(place, words);
        if earlier.as_ref().is_none_or(|row| row.hash != hash) {
            earlier.iter().for_each(|row| self.unlist(row.hash));
            if let Err(error) = self.records.places.insert(hash, place, 0) {
                tracing::debug!(%error, "cannot give the kernel a record");
            }
        }
        Some((earlier?.value, hits))
    }

    fn unlist(&mut self, hash: u64) {
        // It fails only for a hash that could not be listed.
        let _ = self.records.places.remove(&hash);
    }

    pub fn remove(&mut self, is_done: impl Fn(&T) -> bool) {
        for hash in self.shelf.remove(is_done) {
            self.unlist(hash);
        }
    }

    /// Each row, with its hits since they were last taken.
    pub fn take_hits(&mut self) -> impl Iterator<Item = (&mut Row<T>, Hits)> {
        let records = &self.records;
        (self.shelf.rows_mut()).map(|(place, row)| (row, records.take_hits(place)))
    }
}
