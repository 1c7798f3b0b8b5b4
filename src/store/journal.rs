//! The latest changes, in order, for watches.
//!
//! A revision is made of the log index and the change's place in that entry, so it means the same
//! on every replica. Each history starts from a random number, so that a revision of another group,
//! or of a detached node, is far outside the range that is held and is not mistaken for one in it.

use std::sync::{Arc, OnceLock};

use serde::Serialize;

use crate::model::{Delta, Ordered, entries_from};

/// Revisions stay below 2⁵³, so that JavaScript reads them exactly.
const HISTORY_BITS: u32 = 36;
const PLACE_BITS: u32 = 16;
const MAX_PLACE: u64 = (1 << PLACE_BITS) - 1;
/// Of what is kept alive for one kind's changes.
const MAX_BYTES: usize = 8 << 20;

/// Which state of which history the store shows.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Moment {
    /// Random.
    pub history: u64,
    pub index: u64,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Revision(pub u64);

impl Moment {
    fn at(self, place: u64) -> Revision {
        let first = 1 + self.history % (1 << HISTORY_BITS);
        Revision((first + self.index) << PLACE_BITS | place)
    }

    /// After all its changes.
    pub(super) fn revision(self) -> Revision {
        self.at(MAX_PLACE)
    }

    /// Whether `deltas` are the changes of one entry since `earlier`, or there has been none.
    pub fn is_a_step_from(self, earlier: Self, deltas: &[Delta]) -> bool {
        let entries = self.index.checked_sub(earlier.index);
        self.history == earlier.history
            && (entries == Some(1) || (entries == Some(0) && deltas.is_empty()))
    }
}

impl Revision {
    /// Before every journal.
    pub const TOO_OLD: Self = Self(1);

    /// Whether a replica at `head` may just be lagging.
    pub fn is_shortly_after(self, head: Self) -> bool {
        self > head && self.0 - head.0 < 1 << (PLACE_BITS + 20)
    }
}

/// One object's step from one state to the next.
pub struct Transition<T> {
    pub old: Option<T>,
    pub new: Option<T>,
    /// The text of the last of those, which the first watcher that needs it fills in for all.
    pub text: OnceLock<Box<str>>,
    bytes: usize,
}

impl<T> Transition<T> {
    /// `bytes` estimates the memory of a state and its text.
    pub(super) fn new(old: Option<T>, new: Option<T>, bytes: impl Fn(&T) -> usize) -> Self {
        Self {
            bytes: old.iter().chain(&new).map(bytes).sum(),
            text: OnceLock::new(),
            old,
            new,
        }
    }
}

pub struct Journal<T> {
    changes: Ordered<Revision, Arc<Transition<T>>>,
    /// Every change after this one is held.
    floor: Revision,
    bytes: usize,
}

impl<T> Clone for Journal<T> {
    fn clone(&self) -> Self {
        Self {
            changes: self.changes.clone(),
            ..*self
        }
    }
}

impl<T> Default for Journal<T> {
    fn default() -> Self {
        Self::beginning_after(Moment::default())
    }
}

impl<T> Journal<T> {
    pub(super) fn beginning_after(moment: Moment) -> Self {
        Self {
            changes: Ordered::new(),
            floor: moment.revision(),
            bytes: 0,
        }
    }

    /// Adds all changes of the entry after the last. Only older ones make room for them.
    pub(super) fn add(&mut self, moment: Moment, changes: Vec<Transition<T>>) {
        if changes.len() as u64 > MAX_PLACE {
            return *self = Self::beginning_after(moment);
        }
        self.bytes += changes.iter().map(|each| each.bytes).sum::<usize>();
        while self.bytes > MAX_BYTES
            && !changes.is_empty()
            && let Some((oldest, bytes)) = self.oldest()
        {
            (self.floor, self.bytes) = (oldest, self.bytes - bytes);
            self.changes.remove_cow(&oldest);
        }
        for (change, place) in changes.into_iter().zip(0..) {
            self.changes.insert_cow(moment.at(place), Arc::new(change));
        }
    }

    fn oldest(&self) -> Option<(Revision, usize)> {
        self.changes
            .into_iter()
            .next()
            .map(|(at, change)| (*at, change.bytes))
    }

    /// Returns the changes after `revision`, or `None` if the journal no longer holds them all.
    pub fn after(
        &self,
        revision: Revision,
    ) -> Option<impl Iterator<Item = (Revision, &Transition<T>)>> {
        let later = entries_from(&self.changes, &Revision(revision.0.saturating_add(1)));
        (revision >= self.floor).then(|| later.map(|(at, change)| (*at, &**change)))
    }
}
