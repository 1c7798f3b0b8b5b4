//! Runs costly questions one at a time on a thread of their own, so that a client that floods us
//! with them delays only its like.

use tokio::sync::Semaphore;

const MAX_WAITING: usize = 32;

pub struct SlowLane {
    waiting: Semaphore,
    running: Semaphore,
}

impl SlowLane {
    pub fn new() -> Self {
        Self {
            waiting: Semaphore::new(MAX_WAITING),
            running: Semaphore::new(1),
        }
    }

    /// Nothing if the lane is full. A panic in `work` is the caller's.
    pub async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Option<T> {
        let _place = self.waiting.try_acquire().ok()?;
        let _turn = self.running.acquire().await.ok()?;
        match tokio::task::spawn_blocking(work).await {
            Ok(done) => Some(done),
            Err(error) => std::panic::resume_unwind(error.try_into_panic().ok()?),
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::future::join_all;

    use super::*;

    #[tokio::test]
    async fn work_past_the_limit_is_turned_away_and_the_lane_recovers() {
        let lane = SlowLane::new();
        let busy = lane.running.acquire().await.unwrap();
        let mut queued = std::pin::pin!(join_all((0..MAX_WAITING).map(|n| lane.run(move || n))));
        assert!(futures_util::poll!(&mut queued).is_pending());
        assert_eq!(lane.run(|| 0).await, None);
        drop(busy);
        assert!(queued.await.into_iter().eq((0..MAX_WAITING).map(Some)));
        assert_eq!(lane.run(|| 0).await, Some(0));
    }
}
