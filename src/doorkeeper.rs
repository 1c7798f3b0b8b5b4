//! Remembers which keys were seen before, in a fixed amount of memory. A cache that takes a key
//! only at its second visit spends nothing on a flood of names that never repeat.

use std::hash::{BuildHasher, Hash};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

const SLOTS: usize = 1 << 16;

pub struct Doorkeeper {
    /// Each has part of the hash of a key that fell here, and that key's ticket. Zero if none has.
    slots: Box<[AtomicU32]>,
    hasher: foldhash::quality::RandomState,
}

pub struct Visit {
    pub is_first: bool,
    /// Random at a key's first visit, and one more after that.
    pub ticket: usize,
}

impl Doorkeeper {
    pub fn new() -> Self {
        Self {
            slots: (0..SLOTS).map(|_| AtomicU32::new(0)).collect(),
            hasher: Default::default(),
        }
    }

    pub fn visit(&self, key: impl Hash) -> Visit {
        let hash = self.hasher.hash_one(key);
        let (slot, tag) = (&self.slots[hash as usize % SLOTS], (hash >> 48) as u32 | 1);
        let held = slot.load(Relaxed);
        let is_first = held >> 16 != tag;
        let ticket = if is_first {
            fastrand::u32(..1 << 16)
        } else {
            (held & 0xffff) + 1
        };
        // By chance, or two keys that come in turn would keep each other out for good.
        if is_first && (held == 0 || fastrand::bool()) {
            slot.store(tag << 16 | ticket, Relaxed);
        }
        let ticket = ticket as usize;
        Visit { is_first, ticket }
    }
}
