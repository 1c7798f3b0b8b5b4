//! A parent's latest changes, encoded once for all its followers.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use hyper::body::Bytes;

use super::stream::{CHUNK_BYTES, Frame, Mark, frame};
use crate::model::{Digest, Records};
use crate::replication::peer::message::MAX_BODY_BYTES;
use crate::state::Shown;

/// A follower that lacks an older step gets a snapshot.
const MAX_BYTES: usize = 8 << 20;
pub const MAX_AGE: Duration = Duration::from_secs(60);
/// While there are followers, steps beyond that stay this long, up to room for the largest.
const BURST_AGE: Duration = Duration::from_secs(10);
const MAX_BURST_BYTES: usize = MAX_BODY_BYTES + MAX_BYTES;
/// Roughly what is spent on a step beyond its bytes.
const STEP_OVERHEAD: usize = 128;

/// Counts the steps that a process has made.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Count(u64);

struct Step {
    /// That of the records before it.
    from: Digest,
    frame: Bytes,
    at: Instant,
}

#[derive(Default)]
pub struct Steps {
    pub records: Records,
    pub mark: Mark,
    pub is_ready: bool,
    pub count: Count,
    latest: VecDeque<Step>,
    bytes: usize,
    is_followed: bool,
}

/// Fails once it has been given more than it has room for.
struct Room(usize);

impl std::io::Write for Room {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        let taken = bytes.len().min(self.0);
        self.0 -= taken;
        Ok(taken)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

impl Steps {
    /// Returns whether followers have anything to learn from it.
    pub fn add(&mut self, shown: Shown<'_>, is_followed: bool, now: Instant) -> bool {
        let (from, mark) = (self.mark, Mark::new(shown.records.digest(), shown.origin));
        let step = (self.is_ready && shown.is_ready)
            .then(|| self.records.commands_for(&shown.records, shown.deltas));
        if from == mark && step.as_ref().is_some_and(Vec::is_empty) {
            return false;
        }
        (self.records, self.mark, self.is_ready) = (shown.records, mark, shown.is_ready);
        self.count.0 += 1;
        self.is_followed = is_followed;
        let room = if is_followed {
            MAX_BODY_BYTES - STEP_OVERHEAD
        } else {
            MAX_BYTES / 2
        };
        let fits = |step: &Frame| rmp_serde::encode::write(&mut Room(room), step).is_ok();
        let Some(step) = step.map(|it| Frame::Step(it, mark)).filter(fits) else {
            (self.latest, self.bytes) = Default::default();
            return true;
        };
        let (from, frame, at) = (from.digest, frame(&step), now);
        self.bytes += STEP_OVERHEAD + frame.len();
        self.latest.push_back(Step { from, frame, at });
        self.forget_old(now);
        true
    }

    pub fn forget_old(&mut self, now: Instant) {
        let is_followed = self.is_followed;
        let room = |age| match age {
            _ if age > MAX_AGE => 0,
            _ if is_followed && age <= BURST_AGE => MAX_BURST_BYTES,
            _ => MAX_BYTES,
        };
        while let Some(old) = (self.latest).pop_front_if(|it| self.bytes > room(now - it.at)) {
            self.bytes -= STEP_OVERHEAD + old.frame.len();
        }
    }

    /// After how many steps the records last had this digest, if the later steps are all held.
    pub fn find(&self, digest: Digest) -> Option<Count> {
        let earlier = self.latest.iter().rev().map(|step| step.from);
        let back = ([self.mark.digest].into_iter().chain(earlier)).position(|it| it == digest)?;
        Some(Count(self.count.0 - back as u64))
    }

    pub fn holds_all_after(&self, sent: Count) -> bool {
        self.count.0 - sent.0 <= self.latest.len() as u64
    }

    /// A chunk of the steps after `sent`, which it moves past them. It is `None` if some are gone.
    pub fn take_after(&self, sent: &mut Count) -> Option<Vec<Bytes>> {
        let missing = usize::try_from(self.count.0 - sent.0).ok()?;
        let (first, mut bytes) = (self.latest.len().checked_sub(missing)?, 0);
        let frames = self.latest.range(first..).map_while(|step| {
            let has_room = bytes == 0 || bytes + step.frame.len() <= CHUNK_BYTES;
            bytes += step.frame.len();
            has_room.then(|| step.frame.clone())
        });
        let frames = Vec::from_iter(frames);
        sent.0 += frames.len() as u64;
        Some(frames)
    }
}
