//! What this node has served lately, so that an answer can be given as it was.
//!
//! Each change of the served records leaves a [`Frame`] that says how to undo it. The [`Past`] is a
//! copy of the store, from which frames are undone one by one. The history is this node's own, and
//! no part of the log.

mod file;
mod frame;
#[cfg(any(test, fuzzing))]
#[allow(clippy::unwrap_used)]
pub mod fuzz;
mod past;

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

pub use file::{HistoryWriter, discard, read};
pub use frame::Frame;
pub use past::{Past, Restart};

use crate::model::{Delta, Digest, Records, Timestamp};
use crate::store::{Synced, Writer};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Limits {
    pub retention: Duration,
    pub bytes: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            retention: Duration::from_secs(24 * 3600),
            bytes: 16 << 20,
        }
    }
}

/// The frames from before a restart. They undo changes from the records that they end with, so they
/// are of use only once the log has brought this node to those very records.
struct Stored {
    frames: Vec<Frame>,
    /// The last frame that has each digest.
    places: HashMap<Digest, usize>,
    /// The latest frame whose records have been seen again.
    reached: Option<usize>,
}

pub struct History {
    limits: Limits,
    inner: Mutex<Inner>,
    changed: Condvar,
}

#[derive(Default)]
struct Inner {
    /// The oldest first. The history begins with the records that the first has left.
    frames: VecDeque<Arc<Frame>>,
    bytes: usize,
    /// How many frames have been dropped from the front.
    dropped: u64,
    /// It is `Some` until the node has caught up after its start.
    stored: Option<Stored>,
    /// The records before the next change.
    records: Records,
    is_closed: bool,
}

impl Inner {
    fn push(&mut self, mut frame: Frame, limits: Limits) {
        // A clock that is set back must not put changes out of order.
        frame.at = (self.frames.back()).map_or(frame.at, |last| last.at.max(frame.at));
        if frame.bytes() > limits.bytes {
            self.drop_while(|_| true);
            frame.forget_changes();
        }
        self.bytes += frame.bytes();
        self.frames.push_back(Arc::new(frame));
        self.drop_while(|this| this.bytes > limits.bytes && this.frames.len() > 1);
    }

    fn drop_while(&mut self, is_due: impl Fn(&Self) -> bool) {
        while is_due(self)
            && let Some(first) = self.frames.pop_front()
        {
            self.bytes -= first.bytes();
            self.dropped += 1;
        }
    }

    /// While the node catches up, keeps only the changes since the latest stored frame that it has
    /// come by.
    fn retrace(&mut self, change: impl FnOnce(Synced) -> Frame, digest: Digest, limits: Limits) {
        let Some(stored) = &mut self.stored else {
            return;
        };
        let place = stored.places.get(&digest).copied();
        if place.is_some() && place >= stored.reached {
            stored.reached = place;
            (self.frames, self.bytes, self.dropped) = Default::default();
        } else if let Some(reached) = stored.reached.filter(|_| digest != self.records.digest()) {
            let frame = change(stored.frames[reached].synced);
            self.push(frame, limits);
        }
    }

    /// Puts the stored frames in front of those made since, if none is missing in between.
    fn resume(&mut self, mut first: Frame, limits: Limits) {
        let Some(stored) = self.stored.take() else {
            return;
        };
        let recent = std::mem::take(&mut self.frames);
        if let Some(reached) = stored.reached.filter(|_| self.dropped == 0) {
            first.restarted_after = Some(stored.frames[reached].at);
            self.bytes = 0;
            let earlier = stored.frames.into_iter().take(reached + 1);
            let all = earlier.chain(recent.into_iter().map(Arc::unwrap_or_clone));
            all.for_each(|frame| self.push(frame, limits));
        } else {
            if !stored.frames.is_empty() {
                tracing::warn!(
                    "the stored history does not lead to these records, so a new one begins"
                );
            }
            self.bytes = 0;
        }
        self.push(first, limits);
    }
}

impl History {
    /// `stored` is what [`read`] found.
    pub fn new(limits: Limits, frames: Vec<Frame>) -> Arc<Self> {
        let stored = Stored {
            places: (frames.iter().map(|frame| frame.digest).zip(0..)).collect(),
            frames,
            reached: None,
        };
        let inner = Inner {
            stored: Some(stored),
            ..Inner::default()
        };
        Arc::new(Self {
            limits,
            inner: Mutex::new(inner),
            changed: Condvar::new(),
        })
    }

    fn lock(&self) -> MutexGuard<'_, Inner> {
        self.inner.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn horizon(&self, now: Timestamp) -> Timestamp {
        Timestamp(
            now.0
                .saturating_sub(self.limits.retention.as_millis() as u64),
        )
    }

    /// Notes that `deltas` have made the served records `records`.
    pub fn record(&self, deltas: &[Delta], (records, synced): (&Records, Synced), now: Timestamp) {
        let inner = &mut *self.lock();
        let (before, digest) = (inner.records.clone(), records.digest());
        let frame = |deltas, synced| Frame::new(deltas, &before, (digest, synced), now);
        if inner.stored.is_some() {
            inner.retrace(|synced| frame(deltas, synced), digest, self.limits);
            if synced.services && !synced.is_provisional {
                inner.resume(frame(&[], synced), self.limits);
            }
        } else if (inner.frames.back()).is_some_and(|it| (it.digest, it.synced) != (digest, synced))
        {
            inner.push(frame(deltas, synced), self.limits);
        }
        inner.records = records.clone();
        if inner.stored.is_none() {
            let horizon = self.horizon(now);
            inner.drop_while(|this| this.frames.get(1).is_some_and(|next| next.at <= horizon));
            self.changed.notify_one();
        }
    }

    /// The present, to go back from. `writer` must be that of the records that were last
    /// [recorded](Self::record). It is `None` until the history has begun.
    pub fn past(&self, writer: &Writer, now: Timestamp) -> Option<Past> {
        let inner = self.lock();
        let first = inner.frames.front().filter(|_| inner.stored.is_none())?;
        let (start, frames) = (
            first.at.max(self.horizon(now)),
            inner.frames.iter().cloned(),
        );
        Some(Past::new(
            writer.fork(),
            inner.records.clone(),
            frames.collect(),
            start,
        ))
    }

    /// When it begins, and how many bytes it has. It is `None` until it has begun.
    pub fn extent(&self, now: Timestamp) -> Option<(Timestamp, usize)> {
        let inner = self.lock();
        let first = inner.frames.front().filter(|_| inner.stored.is_none())?;
        Some((first.at.max(self.horizon(now)), inner.bytes))
    }

    /// Notes that nothing has changed up to `now`, and has the [`HistoryWriter`] finish.
    fn close(&self, now: Timestamp) {
        let inner = &mut *self.lock();
        let last = inner.frames.back().map(|it| (it.digest, it.synced));
        if let Some(last) = last.filter(|_| inner.stored.is_none() && !inner.is_closed) {
            inner.push(Frame::new(&[], &inner.records, last, now), self.limits);
        }
        inner.is_closed = true;
        self.changed.notify_one();
    }
}

#[cfg(test)]
mod tests;
