//! Giving up the log of a group that is gone, for a new one. Queries keep their records throughout.

use std::path::PathBuf;
use std::sync::Arc;

use tokio::task::spawn_blocking;

use super::disk::Disk;
use super::recovery::found_with;
use super::types::GroupId;
use super::{Backup, OpenError, Replica, lock};

/// The file in the data directory for the records of the last log that was given up with custom domains.
const GIVEN_UP: &str = "given-up.snapshot";

/// The log that is to take the place of a replica's.
pub struct Successor {
    disk: Disk,
    /// Where the custom domains of the old log are, if it had any.
    pub saved: Option<PathBuf>,
}

impl Replica {
    /// Replaces the stored log with a blank one, or with that of the group `founding`, which begins
    /// with this node's records. This replica stores nothing from then on.
    pub(super) async fn successor(
        &self,
        founding: Option<GroupId>,
    ) -> Result<Successor, OpenError> {
        let (options, applied) = (&self.core.options, self.applied());
        let (records, old) = (applied.whole(), Arc::clone(&self.core.disk));
        let replace = move || {
            let saved = match applied.serves_domains() {
                true => old.keep_file(GIVEN_UP, |file| Backup::write(&applied.served, file))?,
                false => None,
            };
            Ok((old.successor()?, saved))
        };
        let replaced = async { spawn_blocking(replace).await? }.await;
        let (mut disk, saved) = replaced.map_err(|it| OpenError::io(&options.directory, it))?;
        if let Some(file) = &saved {
            tracing::warn!(
                ?file,
                "saved a snapshot with the old group's custom domains"
            );
        }
        if let Some(group) = founding {
            disk = found_with(disk, options, group, records).await?;
        }
        Ok(Successor { disk, saved })
    }

    /// Stops this replica, and starts the next. Its sources must have stopped.
    pub async fn give_way(&self, successor: Successor) -> Result<Self, OpenError> {
        let core = &self.core;
        self.shutdown().await;
        core.state.hold(self.applied().whole());
        let next = Self::start(
            successor.disk,
            core.options.clone(),
            Arc::clone(&core.state),
        );
        let next = next.await?;
        lock(&next.core.directory_error).clone_from(&lock(&core.directory_error));
        Ok(next)
    }
}
