//! Gives a new follower all the records. They are encoded as they are sent, so that a mirror's start
//! costs its parent little memory. Only a crowd shares a whole encoded copy, as encoding for each of
//! thousands would take minutes.

use std::io;
use std::sync::{Arc, Weak};
use std::time::Duration;

use hyper::body::Bytes;
use tokio::sync::{Mutex, OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::task::spawn_blocking;
use tokio::time::{Instant, timeout, timeout_at};

use super::Followers;
use crate::model::Records;
use crate::replication::mirror::steps::{self, Count};
use crate::replication::mirror::stream::{BEAT, Frame, Stream, frame};
use crate::replication::peer::PeerError;

/// So many followers at once have a snapshot encoded for them alone, each on a thread.
const MAX_STREAMED: usize = 4;
/// So many more get a shared copy at once, and the rest wait, so that those who have begun finish
/// soon. A follower that takes longer than [`turn_for`] goes on without a turn.
const TURNS: usize = 16;
/// How many shared copies of different moments may be in memory.
const MAX_COPIES: usize = 3;

/// The time that `bytes` take at 2 MB a second.
fn turn_for(bytes: usize) -> Duration {
    BEAT + Duration::from_secs_f64(bytes as f64 / 2e6)
}

fn frames_of(records: &Records) -> impl Iterator<Item = Bytes> {
    let parts = records.to_batches().map(Frame::Part);
    let all = [Frame::Snapshot].into_iter().chain(parts);
    all.map(|each| frame(&each))
}

struct SharedCopy {
    count: Count,
    frames: Vec<Bytes>,
    _room: OwnedSemaphorePermit,
}

pub struct Snapshots {
    streamed: Semaphore,
    turns: Semaphore,
    room: Arc<Semaphore>,
    /// It lasts while some follower is getting it.
    latest: Mutex<Weak<SharedCopy>>,
}

impl Default for Snapshots {
    fn default() -> Self {
        Self {
            streamed: Semaphore::new(MAX_STREAMED),
            turns: Semaphore::new(TURNS),
            room: Arc::new(Semaphore::new(MAX_COPIES)),
            latest: Mutex::default(),
        }
    }
}

impl Followers {
    /// Returns how many steps the follower then has.
    pub(super) async fn send_snapshot(&self, stream: &mut Stream) -> Result<Count, PeerError> {
        let has_copy = (self.snapshots.latest.try_lock()).map_or(true, |it| it.strong_count() > 0);
        match self
            .snapshots
            .streamed
            .try_acquire()
            .ok()
            .filter(|_| !has_copy)
        {
            Some(_place) => self.encode_and_send(stream).await,
            None => self.send_shared_copy(stream).await,
        }
    }

    fn current(&self) -> (Records, Count) {
        let steps = &self.news.borrow().steps;
        (steps.records.clone(), steps.count)
    }

    async fn encode_and_send(&self, stream: &mut Stream) -> Result<Count, PeerError> {
        let ((records, count), (sender, mut frames)) = (self.current(), mpsc::channel(1));
        // It ends early when this future is dropped.
        let encoder =
            spawn_blocking(move || frames_of(&records).all(|it| sender.blocking_send(it).is_ok()));
        let (started, mut bytes) = (Instant::now(), 0);
        while let Some(frame) = frames.recv().await {
            bytes += frame.len();
            let deadline = started + turn_for(bytes) + steps::MAX_AGE;
            timeout_at(deadline, stream.send(&frame)).await??;
        }
        encoder.await.map_err(io::Error::other)?;
        Ok(count)
    }

    /// The one that other followers are getting, if the steps since are all held.
    async fn shared_copy(&self) -> Result<Arc<SharedCopy>, PeerError> {
        let mut latest = self.snapshots.latest.lock().await;
        let is_usable = |it: &Arc<SharedCopy>| self.news.borrow().steps.holds_all_after(it.count);
        if let Some(shared) = latest.upgrade().filter(is_usable) {
            return Ok(shared);
        }
        let room = Arc::clone(&self.snapshots.room).acquire_owned().await;
        let (_room, (records, count)) = (room.map_err(io::Error::other)?, self.current());
        let frames = spawn_blocking(move || frames_of(&records).collect()).await;
        let copy = Arc::new(SharedCopy {
            count,
            frames: frames.map_err(io::Error::other)?,
            _room,
        });
        *latest = Arc::downgrade(&copy);
        Ok(copy)
    }

    async fn send_shared_copy(&self, stream: &mut Stream) -> Result<Count, PeerError> {
        let mut waiting = std::pin::pin!(async {
            let turn = self.snapshots.turns.acquire().await;
            self.shared_copy().await.map(|copy| (copy, turn))
        });
        let (copy, turn) = loop {
            match timeout(BEAT, &mut waiting).await {
                Ok(ready) => break ready?,
                Err(_) => stream.send(&self.claim()?).await?,
            }
        };
        let mut sending = std::pin::pin!(stream.send_all(&copy.frames));
        let length = turn_for(copy.frames.iter().map(Bytes::len).sum());
        let in_turn = timeout(length, &mut sending).await;
        drop(turn);
        match in_turn {
            Ok(sent) => sent?,
            Err(_) => timeout(steps::MAX_AGE, sending).await??,
        }
        Ok(copy.count)
    }
}
