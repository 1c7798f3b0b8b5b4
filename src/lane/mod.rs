//! Runs costly work a few pieces at a time on threads of its own, so that a flood of it delays only
//! its like. Clients share the threads equally by time, and the places by number.

mod queues;

use std::cell::Cell;
use std::net::IpAddr;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};

use tokio::sync::{Notify, oneshot};

use crate::turnstile::Turnstile;
use queues::{Queues, Ticket};

/// A whole queue may run out of patience together. This many of its callers hear so at once.
const REFUSALS_AT_ONCE: usize = 8;

thread_local! {
    /// The lane that this thread is working for, or null.
    static CURRENT: Cell<*const Shared> = const { Cell::new(std::ptr::null()) };
}

/// Its clones share its limits.
#[derive(Clone)]
pub struct Lane(Arc<Shared>);

struct Shared {
    patience: Duration,
    state: Mutex<State>,
    refusals: Turnstile,
}

struct State {
    queues: Queues<Job>,
    free_threads: usize,
}

/// Dropping it tells its caller that it was turned away. It may own anything, so it is never
/// dropped under the lock.
struct Job {
    work: Box<dyn FnOnce() + Send>,
    offered_at: Instant,
}

#[derive(Debug, thiserror::Error)]
pub enum LaneError {
    /// The work was not begun, and may be offered again later.
    #[error("too much costly work is waiting")]
    Full,
    /// The panic has been reported by its hook, and the lane goes on.
    #[error("the work panicked")]
    Panicked,
}

impl Lane {
    /// `places` is how many pieces may be waiting at once.
    pub fn new(threads: usize, places: usize) -> Self {
        Self::with_patience(threads, places, Duration::MAX)
    }

    /// The same, but a piece is turned away if it has waited longer than `patience` for its turn.
    pub fn with_patience(threads: usize, places: usize, patience: Duration) -> Self {
        let state = Mutex::new(State {
            queues: Queues::new(places),
            free_threads: threads,
        });
        Self(Arc::new(Shared {
            patience,
            state,
            refusals: Turnstile::new(REFUSALS_AT_ONCE),
        }))
    }

    /// Runs `work` in a turn of `client`. Once begun, it goes on even if its caller gives up.
    pub async fn run<T: Send + 'static>(
        &self,
        client: IpAddr,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, LaneError> {
        // Work that is part of other work on this lane already has its turn.
        if CURRENT.get() == Arc::as_ptr(&self.0) {
            return Ok(work());
        }
        let (sender, outcome) = oneshot::channel();
        let job = Job {
            work: Box::new(move || drop(sender.send(catch_unwind(AssertUnwindSafe(work))))),
            offered_at: Instant::now(),
        };
        let _place = self.offer(client.to_canonical(), job);
        let Ok(outcome) = outcome.await else {
            self.0.refusals.pass().await;
            return Err(LaneError::Full);
        };
        outcome.map_err(|_| LaneError::Panicked)
    }

    /// Runs each step of `future` in a turn of `client`. It holds no thread while it waits.
    pub async fn drive<F>(&self, client: IpAddr, future: F) -> Result<F::Output, LaneError>
    where
        F: Future<Output: Send> + Send + 'static,
    {
        let (mut future, alarm) = (Box::pin(future), Arc::<Alarm>::default());
        loop {
            let waker = Waker::from(Arc::clone(&alarm));
            let step = move || {
                let poll = future.as_mut().poll(&mut Context::from_waker(&waker));
                (poll, future)
            };
            future = match self.run(client, step).await? {
                (Poll::Ready(output), _) => return Ok(output),
                (Poll::Pending, future) => future,
            };
            alarm.0.notified().await;
        }
    }

    fn offer(&self, client: IpAddr, job: Job) -> QueueGuard<'_> {
        let mut state = self.0.state();
        let (ticket, _turned_away) = state.queues.push(client, job);
        let has_free_thread = state.free_threads > 0;
        state.free_threads -= usize::from(has_free_thread);
        drop(state);
        if has_free_thread {
            let thread = Thread(Some(Arc::clone(&self.0)));
            tokio::task::spawn_blocking(move || thread.work());
        }
        QueueGuard(&self.0, ticket)
    }
}

impl Shared {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Withdraws a job whose caller gives up before its turn.
struct QueueGuard<'a>(&'a Shared, Ticket);

impl Drop for QueueGuard<'_> {
    fn drop(&mut self) {
        let _job = self.0.state().queues.withdraw(self.1);
    }
}

/// One of a lane's threads. It is given back even if a runtime that is shutting down never runs it.
struct Thread(Option<Arc<Shared>>);

impl Thread {
    fn work(mut self) {
        let Some(lane) = self.0.take() else { return };
        CURRENT.set(Arc::as_ptr(&lane));
        let mut state = lane.state();
        while let Some((client, job)) = state.queues.begin() {
            drop(state);
            let started = Instant::now();
            match started.duration_since(job.offered_at) <= lane.patience {
                true => (job.work)(),
                false => drop(job),
            }
            state = lane.state();
            state.queues.end(client, started.elapsed());
        }
        // Under the lock that found no work, so that the next job starts a thread.
        state.free_threads += 1;
        CURRENT.set(std::ptr::null());
    }
}

impl Drop for Thread {
    fn drop(&mut self) {
        if let Some(lane) = &self.0 {
            lane.state().free_threads += 1;
        }
    }
}

/// Remembers a wake-up that comes while the future is still on the lane.
#[derive(Default)]
struct Alarm(Notify);

impl Wake for Alarm {
    fn wake(self: Arc<Self>) {
        self.0.notify_one();
    }
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;
    use std::pin::pin;

    use futures_util::future::join_all;
    use futures_util::poll;

    use super::*;

    const CLIENT: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);

    /// Keeps a thread of the lane until the result is dropped.
    async fn occupy(lane: &Lane) -> std::sync::mpsc::Sender<()> {
        let ((begin, begun), (release, released)) =
            (oneshot::channel(), std::sync::mpsc::channel());
        let mut running = pin!(lane.run(CLIENT, move || (begin.send(()), released.recv())));
        assert!(poll!(&mut running).is_pending());
        begun.await.unwrap();
        release
    }

    #[tokio::test]
    async fn work_past_the_limit_is_turned_away_and_the_lane_recovers() {
        let lane = Lane::new(1, 24);
        let busy = occupy(&lane).await;
        let mut queued = pin!(join_all((0..24).map(|n| lane.run(CLIENT, move || n))));
        assert!(poll!(&mut queued).is_pending());
        assert!(matches!(lane.run(CLIENT, || 0).await, Err(LaneError::Full)));
        drop(busy);
        assert!(queued.await.into_iter().map(Result::unwrap).eq(0..24));
        assert_eq!(lane.run(CLIENT, || 0).await.unwrap(), 0);
    }

    #[tokio::test]
    async fn a_caller_that_gives_up_leaves_its_place() {
        let lane = Lane::new(1, 1);
        let busy = occupy(&lane).await;
        assert!(poll!(Box::pin(lane.run(CLIENT, || 1))).is_pending());
        let mut next = pin!(lane.run(CLIENT, || 2));
        assert!(poll!(&mut next).is_pending());
        drop(busy);
        assert_eq!(next.await.unwrap(), 2);
    }

    #[tokio::test]
    async fn work_that_has_waited_too_long_is_turned_away() {
        let lane = Lane::with_patience(1, 1, Duration::from_secs(60));
        let (sender, outcome) = oneshot::channel();
        let job = Job {
            work: Box::new(move || sender.send(()).unwrap()),
            offered_at: Instant::now() - Duration::from_secs(61),
        };
        let _place = lane.offer(CLIENT, job);
        assert!(outcome.await.is_err());
    }

    #[tokio::test]
    async fn a_panic_costs_the_lane_no_thread() {
        let lane = Lane::new(1, 1);
        let failed = lane.run(CLIENT, || std::panic::resume_unwind(Box::new(())));
        assert!(matches!(failed.await, Err(LaneError::Panicked)));
        assert_eq!(lane.run(CLIENT, || 1).await.unwrap(), 1);
    }

    #[tokio::test]
    async fn a_future_runs_on_the_lane_and_holds_no_thread_while_it_waits() {
        let (lane, (sender, receiver)) = (Lane::new(1, 8), oneshot::channel());
        let inner = lane.clone();
        let future = async move {
            let number = receiver.await.unwrap();
            let nested = inner.run(CLIENT, move || number).await.unwrap();
            (nested, std::thread::current().id())
        };
        let (driven, _) = tokio::join!(
            biased;
            lane.drive(CLIENT, future),
            lane.run(CLIENT, move || sender.send(7))
        );
        let (number, thread) = driven.unwrap();
        assert_eq!(number, 7);
        assert_ne!(thread, std::thread::current().id());
    }
}
