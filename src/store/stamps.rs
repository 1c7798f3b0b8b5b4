//! Tells in a few memory reads whether anything that a reply was built from has changed since.
//!
//! Everything that can be read, present or absent, hashes to a slot, and a slot holds the generation
//! of its last change. The writer stamps a slot *before* it changes what is behind it. Two topics
//! in one slot cost a needless rebuild, never a stale reply.

use std::hash::BuildHasher;
use std::net::IpAddr;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering, fence};

use smallvec::SmallVec;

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

/// Addresses come and go far faster than names, so they get slots of their own and leave most of
/// the names' slots untouched: see [`Stamps::never_written`].
const FIXED_SLOTS: u32 = 3;
const LAYOUT_SLOT: u32 = 0;
const ADDRESS_SLOTS: u32 = 1 << 14;
const NAME_SLOTS: u32 = 1 << 17;

/// The size of the table of stamps.
pub const STAMP_SLOTS: u32 = FIXED_SLOTS + ADDRESS_SLOTS + NAME_SLOTS;

/// Memory for a second table of stamps, which someone outside this process reads.
pub type StampCopy = Box<dyn AsRef<[AtomicU64]> + Send + Sync>;

pub(super) struct Stamps {
    slots: Box<[AtomicU64]>,
    copy: OnceLock<StampCopy>,
    hasher: foldhash::quality::RandomState,
}

impl Stamps {
    /// As if every topic had last changed at `generation`.
    pub fn new(generation: Generation) -> Self {
        let slots = 0..STAMP_SLOTS;
        Self {
            slots: slots.map(|_| AtomicU64::new(generation.0)).collect(),
            copy: OnceLock::new(),
            hasher: Default::default(),
        }
    }

    pub fn slot(&self, topic: Topic<'_>) -> Slot {
        let hash = |topic: Topic<'_>| self.hasher.hash_one(topic) as u32;
        Slot(match topic {
            Topic::Layout => LAYOUT_SLOT,
            Topic::AllServices(platform) => 1 + platform as u32,
            Topic::Address(_) => FIXED_SLOTS + hash(topic) % ADDRESS_SLOTS,
            // A denial looks for a service of each platform, and so reads one line of memory.
            Topic::Service(key) => {
                let name = self.hasher.hash_one((key.cluster, key.namespace, key.name));
                FIXED_SLOTS + ADDRESS_SLOTS + name as u32 % NAME_SLOTS
            }
            _ => FIXED_SLOTS + ADDRESS_SLOTS + hash(topic) % NAME_SLOTS,
        })
    }

    pub fn stamp(&self, topic: Topic<'_>, generation: Generation) {
        let slot = self.slot(topic).0 as usize;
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

    /// If so, nothing has ever existed under the slot. That denies most unknown names without
    /// asking moka, whose reads write to memory that all threads share.
    pub fn never_written(&self, slot: Slot) -> bool {
        self.read(slot) == Generation::default()
    }

    pub fn holds(&self, basis: &Basis) -> bool {
        let unchanged = |slot| self.read(slot) <= basis.generation;
        unchanged(self.slot(Topic::Layout)) && basis.slots.iter().copied().all(unchanged)
    }
}

/// What a reply was built from.
#[derive(Debug, Clone)]
pub struct Basis {
    pub(super) generation: Generation,
    pub(super) slots: SmallVec<[Slot; 4]>,
}

impl Basis {
    /// It holds while none of its [slots](Self::slots) has a greater stamp than this.
    pub fn generation(&self) -> u64 {
        self.generation.0
    }

    pub fn slots(&self) -> impl Iterator<Item = u32> {
        std::iter::once(LAYOUT_SLOT).chain(self.slots.iter().map(|slot| slot.0))
    }
}
