//! Takes a snapshot whenever the disk needs one, and purges the log before the previous one.

use std::sync::Arc;
use std::time::Duration;

use openraft::async_runtime::WatchReceiver;
use tokio::time::{Instant, sleep};

use super::disk::Disk;
use super::types::Raft;

/// After a snapshot, the next waits so many times as long as that took, up to a limit. During a large
/// list, that leaves most of the time to the list.
const PAUSE_FACTOR: u32 = 9;
const MAX_PAUSE: Duration = Duration::from_secs(2);

/// Runs until raft stops.
pub async fn run(raft: Raft, disk: Arc<Disk>) {
    while let Some(took) = compact_when_due(&raft, &disk).await {
        sleep(MAX_PAUSE.min(PAUSE_FACTOR * took)).await;
    }
}

/// Returns how long the snapshot took.
async fn compact_when_due(raft: &Raft, disk: &Disk) -> Option<Duration> {
    let mut metrics = raft.data_metrics();
    let previous = loop {
        let (applied, previous) = {
            let metrics = metrics.borrow_watched();
            (metrics.last_applied, metrics.snapshot)
        };
        if disk.needs_snapshot() && applied > previous {
            break previous;
        }
        metrics.changed().await.ok()?;
    };

    let began = Instant::now();
    raft.trigger().snapshot().await.ok()?;
    while metrics.borrow_watched().snapshot == previous {
        metrics.changed().await.ok()?;
    }
    // The log since the previous snapshot stays, for replicas that are a little behind.
    if let Some(previous) = previous {
        raft.trigger().purge_log(previous.index).await.ok()?;
    }
    Some(began.elapsed())
}
