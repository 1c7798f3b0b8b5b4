//! Opening the data directory at the start, and how long that may take.

use std::path::Path;
use std::time::Duration;

use tokio::sync::{oneshot, watch};
use tokio::time::{Instant, sleep_until};

use super::OpenError;
use super::disk::{Disk, Observer, Opening};
use crate::state::Preview;

/// How long the disk may take before the snapshot is loaded, and again after that.
pub const OPEN_TIMEOUT: Duration = Duration::from_secs(5);
/// Loading takes CPU time, of which a pod may get little.
const LOAD_TIMEOUT: Duration = Duration::from_secs(60);

struct Patience {
    is_loading: watch::Receiver<bool>,
    deadline: Instant,
    /// The directory could be read a moment ago.
    has_read: bool,
}

impl Patience {
    async fn allow<T>(&mut self, mut work: impl Future<Output = T> + Unpin) -> Option<T> {
        loop {
            tokio::select! {
                biased;
                done = &mut work => return Some(done),
                Ok(()) = self.is_loading.changed() => {
                    let is_loading = *self.is_loading.borrow_and_update();
                    self.has_read = true;
                    self.deadline = Instant::now() + if is_loading { LOAD_TIMEOUT } else { OPEN_TIMEOUT };
                }
                () = sleep_until(self.deadline) => return None,
            }
        }
    }
}

pub struct FirstOpening {
    opening: Opening,
    preview: oneshot::Receiver<Preview>,
    patience: Patience,
}

pub(super) struct Overdue {
    pub opening: Opening,
    /// It has got past reading the database, so only writes may hang.
    pub is_readable: bool,
}

impl FirstOpening {
    pub fn begin(directory: &Path, wants_preview: bool) -> Self {
        let ((previewer, preview), (is_loading, loads)) =
            (oneshot::channel(), watch::channel(false));
        let observer = Observer {
            previewer: wants_preview.then_some(previewer),
            is_loading,
        };
        Self {
            opening: Disk::open_aside(directory, observer),
            patience: Patience {
                is_loading: loads,
                deadline: Instant::now() + OPEN_TIMEOUT,
                has_read: false,
            },
            preview,
        }
    }

    /// What can be served while the rest is loaded. A directory without a snapshot file has none.
    pub async fn preview(&mut self) -> Option<Preview> {
        let preview = self.patience.allow(&mut self.preview).await;
        self.preview.close();
        preview?.ok()
    }

    /// Gives the opening back if it takes too long.
    pub(super) async fn finish(mut self) -> Result<Result<Disk, OpenError>, Overdue> {
        let opened = self.patience.allow(&mut self.opening).await;
        opened.ok_or(Overdue {
            opening: self.opening,
            is_readable: self.patience.has_read,
        })
    }
}

#[cfg(test)]
mod tests {
    use std::future::pending;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn the_time_that_a_snapshot_takes_to_load_is_not_counted_against_the_disk() {
        for (load_seconds, given_up_after) in [(0, 5), (20, 25), (100, 60)] {
            let ((sender, is_loading), began) = (watch::channel(false), Instant::now());
            let load = async {
                sender.send_replace(true);
                sleep_until(began + Duration::from_secs(load_seconds)).await;
                sender.send_replace(false);
                pending::<()>().await;
            };
            let mut patience = Patience {
                is_loading,
                deadline: began + OPEN_TIMEOUT,
                has_read: false,
            };
            assert_eq!(patience.allow(Box::pin(load)).await, None);
            assert_eq!(began.elapsed().as_secs(), given_up_after);
        }
    }
}
