//! The thread that writes the log, so that raft never waits for the disk to take an entry.
//!
//! Changes are written in their order, and those that queue up during one fsync share the next.

use std::collections::VecDeque;
use std::io;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

use super::disk::{Disk, ENTRY_WEIGHT, LogChange};
use super::format::Position;

/// With this much unwritten, raft waits after all, and another voter takes over.
const MAX_UNWRITTEN_BYTES: u64 = 64 << 20;

/// Is told how a change ended, on the writer's thread.
pub type Done = Box<dyn FnOnce(io::Result<()>) + Send>;

pub enum Work {
    Log {
        change: LogChange,
        /// Its loss could not be made good from a source, so it is worth a second fsync to notice.
        is_irreplaceable: bool,
        done: Option<Done>,
    },
    Committed(Option<Position>),
}

/// Counts the pieces of work that have been queued.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(u64);

/// What the disk has yet to do.
#[derive(Default)]
pub struct Backlog(watch::Sender<Queue>);

#[derive(Default)]
struct Queue {
    finished: Ticket,
    /// When each unfinished piece was queued, and its bytes.
    waiting: VecDeque<(Instant, u64)>,
    bytes: u64,
    /// After one failure nothing more is written, so that the log gets no gap.
    failure: Option<String>,
}

impl Queue {
    fn last(&self) -> Ticket {
        Ticket(self.finished.0 + self.waiting.len() as u64)
    }

    fn check(&self) -> io::Result<()> {
        let failure = self.failure.as_deref();
        failure.map_or(Ok(()), |cause| Err(io::Error::other(cause)))
    }
}

impl Backlog {
    /// The work up to this ticket has been done.
    pub fn finished(&self) -> Ticket {
        self.0.borrow().finished
    }

    /// How long the oldest unfinished work has waited.
    pub fn stall(&self) -> Duration {
        let oldest = self.0.borrow().waiting.front().map(|(at, _)| *at);
        oldest.map_or(Duration::ZERO, |at| at.elapsed())
    }

    /// Waits for all the work that is queued now.
    pub async fn drain(&self) -> io::Result<()> {
        let last = self.0.borrow().last();
        self.wait_for(|queue| queue.finished >= last).await
    }

    /// The same, unless some of that work takes longer than `patience`.
    pub async fn drain_within(&self, patience: Duration) {
        let oldest = self.0.borrow().waiting.front().map(|(at, _)| *at);
        if let Some(oldest) = oldest {
            // A failure reaches raft through the log.
            let _ = timeout_at(oldest + patience, self.drain()).await;
        }
    }

    async fn wait_for(&self, condition: impl FnMut(&Queue) -> bool) -> io::Result<()> {
        let mut changes = self.0.subscribe();
        let queue = changes.wait_for(condition).await;
        queue.map_err(io::Error::other)?.check()
    }
}

/// The thread ends when the last clone of this is dropped.
#[derive(Clone)]
pub struct Writer {
    disk: Arc<Disk>,
    queue: mpsc::Sender<Work>,
}

impl Writer {
    pub fn start(disk: Arc<Disk>) -> io::Result<Self> {
        let ((queue, works), own) = (mpsc::channel(), Arc::clone(&disk));
        let run = move || {
            while let Ok(first) = works.recv() {
                finish(&own, [first].into_iter().chain(works.try_iter()).collect());
            }
        };
        std::thread::Builder::new().name("log".into()).spawn(run)?;
        Ok(Self { disk, queue })
    }

    /// Returns as soon as the work is queued.
    pub async fn queue(&mut self, work: Work) -> io::Result<Ticket> {
        let backlog = &self.disk.backlog;
        (backlog.wait_for(|queue| queue.bytes < MAX_UNWRITTEN_BYTES)).await?;
        let entries = match &work {
            Work::Log {
                change: LogChange::Append(entries),
                ..
            } => &entries[..],
            _ => &[],
        };
        let bytes = ENTRY_WEIGHT + entries.iter().map(|(_, it)| it.len() as u64).sum::<u64>();
        backlog.0.send_modify(|queue| {
            queue.waiting.push_back((Instant::now(), bytes));
            queue.bytes += bytes;
        });
        let ticket = backlog.0.borrow().last();
        let ended = |_| io::Error::other("the thread that writes the log has ended");
        self.queue.send(work).map_err(ended)?;
        Ok(ticket)
    }
}

fn write(disk: &Disk, works: &[Work]) -> io::Result<()> {
    let (mut changes, mut needs_sync, mut committed) = (Vec::new(), false, None);
    for work in works {
        match work {
            Work::Log {
                change,
                is_irreplaceable,
                ..
            } => {
                changes.push(change);
                needs_sync |= is_irreplaceable;
            }
            Work::Committed(position) => committed = Some(*position),
        }
    }
    if !changes.is_empty() {
        (disk.change_log(changes.into_iter())).map_err(io::Error::other)?;
    }
    committed.map_or(Ok(()), |position| disk.save_committed(position))?;
    if needs_sync {
        disk.sync_marks()?;
    }
    Ok(())
}

fn finish(disk: &Disk, works: Vec<Work>) {
    let earlier = disk.backlog.0.borrow().check();
    let attempt = std::panic::AssertUnwindSafe(|| write(disk, &works));
    let panicked = |_| Err(io::Error::other("the database panicked"));
    let outcome = earlier.and_then(|()| std::panic::catch_unwind(attempt).unwrap_or_else(panicked));
    disk.backlog.0.send_modify(|queue| {
        let written = queue.waiting.drain(..works.len());
        queue.bytes -= written.map(|(_, bytes)| bytes).sum::<u64>();
        queue.finished.0 += works.len() as u64;
        queue.failure = outcome.err().map(|cause| cause.to_string());
    });
    for work in works {
        if let Work::Log {
            done: Some(done), ..
        } = work
        {
            let outcome = disk.backlog.0.borrow().check();
            done(outcome);
        }
    }
}

#[cfg(test)]
mod tests {
    use openraft::storage::RaftStateMachine;

    use super::*;
    use crate::replication::machine::Machine;
    use crate::replication::snapshot::Contents;
    use crate::state::State;

    #[tokio::test]
    async fn no_snapshot_is_saved_before_the_logs_queued_changes() {
        let disk = Arc::new(Disk::in_memory().unwrap());
        let mut machine = Machine::new(Arc::clone(&disk), State::new(Default::default()));
        // No thread takes this work.
        (disk.backlog.0).send_modify(|queue| queue.waiting.push_back((Instant::now(), 0)));
        let (meta, contents) = (Default::default(), Contents::Memory(Default::default()));
        let install = machine.install_snapshot(&meta, contents);
        assert!(
            tokio::time::timeout(Duration::from_millis(300), install)
                .await
                .is_err()
        );
        assert!(disk.snapshot_head().unwrap().is_none());
    }
}
