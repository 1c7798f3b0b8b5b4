//! The state machine: hands committed entries and snapshots on, and takes snapshots.
//!
//! It lives in memory. A restart rebuilds it from the snapshot and the committed log.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{Stream, TryStreamExt};
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::{EntryPayload, OptionalSend, RaftSnapshotBuilder};

use super::disk::Disk;
use super::format::SnapshotHead;
use super::snapshot::Contents;
use super::types::{LogId, Membership, Snapshot, SnapshotMeta, Types};
use crate::model::Records;
use crate::state::{LogFeed, State};

/// What queries see is first put on disk, so that a restart serves no less, unless the disk takes
/// longer than this.
const DISK_TIMEOUT: Duration = Duration::from_millis(250);

pub struct Machine {
    disk: Arc<Disk>,
    feed: LogFeed,
    /// The last entry applied, and the membership as of it.
    meta: SnapshotMeta,
}

impl Machine {
    pub fn new(disk: Arc<Disk>, state: Arc<State>) -> Self {
        let (feed, meta) = (state.log_feed(), SnapshotMeta::default());
        Self { disk, feed, meta }
    }

    fn lists_this_node(&self) -> bool {
        let members = &self.meta.last_membership;
        members.get_node(&self.disk.node()).is_some()
    }
}

impl RaftStateMachine<Types> for Machine {
    type SnapshotData = Contents;
    type SnapshotBuilder = Builder;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, Membership)> {
        Ok((self.meta.last_log_id, self.meta.last_membership.clone()))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + OptionalSend,
    {
        self.disk.backlog.drain_within(DISK_TIMEOUT).await;
        while let Some((entry, responder)) = entries.try_next().await? {
            let command = match entry.payload {
                EntryPayload::Blank => None,
                EntryPayload::Normal(command) => Some(command),
                EntryPayload::Membership(members) => {
                    self.meta.last_membership = Membership::new(Some(entry.log_id), members);
                    None
                }
            };
            self.meta.last_log_id = Some(entry.log_id);
            (self.feed).apply(entry.log_id.index, command, self.lists_this_node());
            if let Some(responder) = responder {
                responder.send(());
            }
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> Builder {
        Builder {
            disk: Arc::clone(&self.disk),
            meta: self.meta.clone(),
            records: self.feed.records(),
        }
    }

    async fn install_snapshot(
        &mut self,
        meta: &SnapshotMeta,
        contents: Contents,
    ) -> io::Result<()> {
        let head = SnapshotHead::from(meta);
        let load = move |disk: &Disk| {
            let records = match contents {
                Contents::File(file) => disk.records_in(&file)?,
                Contents::Memory(records) => records,
            };
            disk.save_snapshot(head, &records).map(|()| records)
        };
        let records = after_the_log(&self.disk, load).await?;
        self.meta = meta.clone();
        let index = meta.last_log_id.map_or(0, |id| id.index);
        self.feed.install(index, records, self.lists_this_node());
        Ok(())
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<Snapshot>> {
        let Some((head, snapshot)) = self.disk.snapshot() else {
            return Ok(None);
        };
        let meta = head.try_into()?;
        Ok(Some(Snapshot { meta, snapshot }))
    }
}

/// Saves a snapshot once the log's queued changes are written. If a crash left the snapshot without a
/// truncation that came before it, raft would refuse the log as corrupted.
async fn after_the_log(
    disk: &Arc<Disk>,
    save: impl FnOnce(&Disk) -> Result<Records, redb::Error> + Send + 'static,
) -> io::Result<Records> {
    disk.backlog.drain().await?;
    disk.run(save).await
}

pub struct Builder {
    disk: Arc<Disk>,
    meta: SnapshotMeta,
    records: Records,
}

impl RaftSnapshotBuilder<Types> for Builder {
    type SnapshotData = Contents;

    async fn build_snapshot(&mut self) -> io::Result<Snapshot> {
        let (head, records) = (SnapshotHead::from(&self.meta), self.records.clone());
        let save = move |disk: &Disk| disk.save_snapshot(head, &records).map(|()| records);
        Ok(Snapshot {
            meta: self.meta.clone(),
            snapshot: Contents::Memory(after_the_log(&self.disk, save).await?),
        })
    }
}
