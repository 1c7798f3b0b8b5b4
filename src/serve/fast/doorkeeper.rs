//! Remembers which keys were seen before, in a fixed amount of memory. A reply is kept only from
//! its second use, so a flood of names that never repeat takes no memory and pushes nothing out.

use std::hash::BuildHasher;

const SLOTS: usize = 1 << 16;

#[derive(Clone, Copy, Default)]
struct Slot {
    /// Part of the hash of the last key that fell here; zero if none has.
    tag: u16,
    /// Which address came first in its reply.
    turn: u16,
}

pub struct Doorkeeper {
    slots: Box<[Slot]>,
    hasher: foldhash::quality::RandomState,
}

impl Doorkeeper {
    pub fn new() -> Self {
        Self {
            slots: vec![Slot::default(); SLOTS].into(),
            hasher: Default::default(),
        }
    }

    /// Whether the key was seen before, and which address is to come first now. A random one at
    /// first, so that replies that are never kept still spread their clients.
    pub fn visit(&mut self, key: &[u8]) -> (bool, usize) {
        let hash = self.hasher.hash_one(key);
        let (slot, tag) = (
            &mut self.slots[hash as usize % SLOTS],
            (hash >> 48) as u16 | 1,
        );
        if slot.tag == tag {
            return (true, usize::from(slot.turn) + 1);
        }
        let turn = fastrand::u16(..);
        // By chance, or two keys that are asked for in turn would keep each other out for good.
        if slot.tag == 0 || fastrand::bool() {
            *slot = Slot { tag, turn };
        }
        (false, turn.into())
    }
}
