//! Tells in a few memory reads whether anything that a reply was built from has changed since.
//!
//! Everything that can be read, present or absent, hashes to a slot, and a slot holds the generation
//! of its last change. The writer stamps a slot *before* it changes what is behind it. Two topics
//! in one slot cost a needless rebuild, never a stale reply.

use std::cell::Cell;
use std::hash::BuildHasher;
use std::net::IpAddr;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering, fence};

use crate::model::{Aspect, Cluster, NameRef, Platform, ServiceKeyRef};

/// Counts writes to one store. It starts afresh with each process.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Generation(u64);

impl Generation {
    pub fn next(self) -> Self {
        Self(self.0 + 1)
    }
}

/// Something that a reply can depend on.
#[derive(Hash)]
pub(super) enum Topic<'a> {
    /// Which zones exist, which sources have synced, and the Namespaces' rules. Every reply depends
    /// on it.
    Layout,
    AllServices(Platform),
    Service(ServiceKeyRef<'a>),
    /// The services in a namespace.
    Services(&'a Cluster, Platform, &'a [u8]),
    /// The Namespace object.
    Namespace(&'a Cluster, &'a [u8]),
    /// A member cluster, by its id.
    Member(&'a [u8]),
    /// The services of a namespace and name that any cluster exports; without a name, of any name.
    Exports(&'a [u8], Option<&'a [u8]>),
    /// The details of one aspect, by their namespace and name.
    Details(Aspect, &'a [u8], &'a [u8]),
    Address(IpAddr),
    Zone(NameRef<'a>),
    /// The custom domains at and below a name.
    Domains(NameRef<'a>),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Slot(u32);

/// Where a topic is noted.
#[derive(Clone, Copy)]
pub(super) struct Place {
    pub slot: Slot,
    /// In the filter, which has only the topics of names.
    bit: Option<u32>,
}

/// Addresses come and go far faster than names, so they get slots of their own, and outdate no
/// reply that read only names.
const FIXED_SLOTS: u32 = 3;
const LAYOUT_SLOT: u32 = 0;
const ADDRESS_SLOTS: u32 = 1 << 14;
const NAME_SLOTS: u32 = 1 << 17;
/// The words of the filter of topics that have been stamped. At 128 KiB it stays in a core's cache, and
/// with 100,000 services it still rules out nine unknown names in ten.
const FILTER_WORDS: usize = 1 << 14;

/// The size of the table of stamps.
pub const STAMP_SLOTS: u32 = FIXED_SLOTS + ADDRESS_SLOTS + NAME_SLOTS;

/// Memory for a second table of stamps, which someone outside this process reads.
pub type StampCopy = Box<dyn AsRef<[AtomicU64]> + Send + Sync>;

pub(super) struct Stamps {
    slots: Box<[AtomicU64]>,
    /// The greatest of them.
    latest: AtomicU64,
    /// A bit for each topic of a name that has ever been stamped.
    filter: Box<[AtomicU64]>,
    copy: OnceLock<StampCopy>,
    hasher: foldhash::quality::RandomState,
}

impl Stamps {
    /// As if every topic had last changed at `generation`.
    pub fn new(generation: Generation) -> Self {
        let slots = 0..STAMP_SLOTS;
        let stamped = if generation == Generation::default() {
            0
        } else {
            u64::MAX
        };
        Self {
            slots: slots.map(|_| AtomicU64::new(generation.0)).collect(),
            latest: AtomicU64::new(generation.0),
            filter: (0..FILTER_WORDS).map(|_| AtomicU64::new(stamped)).collect(),
            copy: OnceLock::new(),
            hasher: Default::default(),
        }
    }

    pub fn place(&self, topic: Topic<'_>) -> Place {
        let hash = match topic {
            // A denial looks for a service of each platform, and so reads one line of memory.
            Topic::Service(key) => self.hasher.hash_one((key.cluster, key.namespace, key.name)),
            _ => self.hasher.hash_one(&topic),
        };
        let bit = Some((hash >> 32) as u32);
        let (slot, bit) = match topic {
            Topic::Layout => (LAYOUT_SLOT, None),
            Topic::AllServices(platform) => (1 + platform as u32, None),
            Topic::Address(_) => (FIXED_SLOTS + hash as u32 % ADDRESS_SLOTS, None),
            _ => (FIXED_SLOTS + ADDRESS_SLOTS + hash as u32 % NAME_SLOTS, bit),
        };
        let slot = Slot(slot);
        Place { slot, bit }
    }

    fn filter_bit(&self, place: Place) -> Option<(&AtomicU64, u64)> {
        let bit = place.bit? as usize;
        Some((&self.filter[bit / 64 % FILTER_WORDS], 1 << (bit % 64)))
    }

    pub fn stamp(&self, topic: Topic<'_>, generation: Generation) {
        let place = self.place(topic);
        if let Some((word, bit)) = self.filter_bit(place) {
            word.fetch_or(bit, Ordering::SeqCst);
        }
        let slot = place.slot.0 as usize;
        self.latest.store(generation.0, Ordering::Relaxed);
        self.slots[slot].store(generation.0, Ordering::SeqCst);
        // With the fence in `copy_to`, either that sees this stamp or this sees the copy.
        fence(Ordering::SeqCst);
        if let Some(copy) = self.copied().get(slot) {
            copy.store(generation.0, Ordering::SeqCst);
        }
    }

    fn copied(&self) -> &[AtomicU64] {
        self.copy.get().map_or(&[], |copy| (**copy).as_ref())
    }

    /// Returns false, and does nothing, if there is a copy already.
    pub fn copy_to(&self, copy: StampCopy) -> bool {
        if self.copy.set(copy).is_err() {
            return false;
        }
        fence(Ordering::SeqCst);
        for (own, copy) in self.slots.iter().zip(self.copied()) {
            copy.fetch_max(own.load(Ordering::SeqCst), Ordering::SeqCst);
        }
        true
    }

    fn read(&self, slot: Slot) -> Generation {
        Generation(self.slots[slot.0 as usize].load(Ordering::SeqCst))
    }

    /// If so, nothing has ever existed under the topic. That denies most unknown names without
    /// asking moka, whose reads write to memory that all threads share.
    pub fn never_written(&self, place: Place) -> bool {
        (self.filter_bit(place)).is_some_and(|(word, bit)| word.load(Ordering::SeqCst) & bit == 0)
    }

    /// Returns whether `basis` holds, and if so moves it up to `published`.
    pub fn renew(&self, basis: &Basis, published: Generation) -> bool {
        let known = basis.generation.get();
        if self.latest.load(Ordering::SeqCst) <= known.0 {
            return true;
        }
        let holds = basis.slots().all(|slot| self.read(Slot(slot)) <= known);
        if holds {
            basis.generation.set(known.max(published));
        }
        holds
    }
}

/// What a reply was built from. Each cached reply has one, so it is small.
#[derive(Debug, Clone)]
pub struct Basis {
    generation: Cell<Generation>,
    slots: Slots,
}

#[derive(Debug, Clone)]
enum Slots {
    /// The places that are left over have the layout's slot.
    Few([Slot; 3]),
    /// Boxed twice, as a thin pointer keeps the enum at 16 bytes.
    Many(Box<Box<[Slot]>>),
}

impl Basis {
    pub(super) fn new(generation: Generation, read: &[Slot]) -> Self {
        let slot = |at| read.get(at).copied().unwrap_or(Slot(LAYOUT_SLOT));
        Self {
            generation: Cell::new(generation),
            slots: match read.len() {
                ..=3 => Slots::Few(std::array::from_fn(slot)),
                _ => Slots::Many(Box::new(read.into())),
            },
        }
    }

    pub(super) fn is_of(&self, generation: Generation) -> bool {
        self.generation.get() == generation
    }

    /// It holds while none of its [slots](Self::slots) has a greater stamp than this.
    pub fn generation(&self) -> u64 {
        self.generation.get().0
    }

    pub fn slots(&self) -> impl Iterator<Item = u32> {
        let own: &[Slot] = match &self.slots {
            Slots::Few(few) => few,
            Slots::Many(many) => many,
        };
        let own = own.iter().map(|slot| slot.0);
        std::iter::once(LAYOUT_SLOT).chain(own.filter(|slot| *slot != LAYOUT_SLOT))
    }
}
