//! A copy of the store that is taken back in time.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Frame;
use super::frame::Undo;
use crate::model::{Delta, ObjectKey, Packed, Records, SourceId, Timestamp};
use crate::store::{Store, Writer};

/// A time in which the node was not running, or was catching up.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Restart {
    pub after: Timestamp,
    pub by: Timestamp,
}

pub struct Past {
    writer: Writer,
    present: Records,
    /// The objects that differ from the present ones.
    earlier: BTreeMap<ObjectKey, Option<Packed>>,
    /// Those that have not been undone.
    frames: Vec<Arc<Frame>>,
    restarts: Vec<Restart>,
    start: Timestamp,
}

impl Past {
    pub(super) fn new(
        writer: Writer,
        present: Records,
        frames: Vec<Arc<Frame>>,
        start: Timestamp,
    ) -> Self {
        let restart = |frame: &Arc<Frame>| {
            Some(Restart {
                after: frame.restarted_after?,
                by: frame.at,
            })
        };
        Self {
            restarts: frames.iter().filter_map(restart).collect(),
            earlier: BTreeMap::new(),
            writer,
            present,
            frames,
            start,
        }
    }

    /// It has what was last [shown](Self::show).
    pub fn store(&self) -> &Arc<Store> {
        self.writer.store()
    }

    /// The earliest time that it can go back to.
    pub fn start(&self) -> Timestamp {
        self.start
    }

    /// The restart that `time` lies in. What changed during one is dated at its end.
    pub fn restart_at(&self, time: Timestamp) -> Option<Restart> {
        let mut all = self.restarts.iter().copied();
        all.find(|each| each.after <= time && time <= each.by)
    }

    /// The time of the change that would be undone next, if there is one.
    pub fn last_change(&self) -> Option<Timestamp> {
        let last = self.frames.last().filter(|_| self.frames.len() > 1)?;
        Some(last.at).filter(|at| *at > self.start)
    }

    fn set(&mut self, key: ObjectKey, new: Option<Packed>) -> Delta {
        let old = self.earlier.insert(key.clone(), new.clone());
        let old = old.unwrap_or_else(|| self.present.get(&key.source, key.id.as_str()).cloned());
        let source = key.source;
        Delta { source, old, new }
    }

    fn keys_of(&self, source: &Arc<SourceId>) -> Vec<ObjectKey> {
        let present = (self.present.objects(source)).map(|it| ObjectKey::new(source, it.id()));
        let earlier = self.earlier.keys().filter(|key| key.source == *source);
        present.chain(earlier.cloned()).collect()
    }

    /// Undoes the [last change](Self::last_change) object by object, and calls `undone` after each.
    /// A delta's `old` is the object as the change left it.
    pub fn step_back(&mut self, mut undone: impl FnMut(&mut Self, &Delta)) {
        let Some(frame) = self.last_change().and_then(|_| self.frames.last()) else {
            return;
        };
        let Some(all) = frame.undo() else {
            return self.start = frame.at;
        };
        for undo in all.into_iter().rev() {
            let objects = match undo {
                Undo::Object(source, id, object) => {
                    let object = object.map(|it| Packed::new(id.as_str(), &it));
                    vec![(ObjectKey { source, id }, object)]
                }
                Undo::Source(source) => self
                    .keys_of(&source)
                    .into_iter()
                    .map(|key| (key, None))
                    .collect(),
            };
            for (key, object) in objects {
                let delta = self.set(key, object);
                if delta.old != delta.new {
                    self.writer.rewind(&delta);
                    undone(self, &delta);
                }
            }
        }
        self.frames.pop();
        if let Some(frame) = self.frames.last() {
            self.writer.set_synced(frame.synced);
        }
    }

    /// Lets readers of the store see what has been undone so far.
    pub fn show(&mut self) {
        self.writer.show_rewound();
    }

    /// Shows the records as they were at `time`. Returns false if that is before the start.
    pub fn rewind_to(&mut self, time: Timestamp) -> bool {
        while time >= self.start && self.last_change().is_some_and(|at| at > time) {
            self.step_back(|_, _| {});
        }
        self.show();
        time >= self.start
    }
}
