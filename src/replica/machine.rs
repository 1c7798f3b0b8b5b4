//! The state machine: applies commands to the records, and passes what changed to the store.
//!
//! It lives in memory. A restart rebuilds it from the snapshot and the committed log.

use std::io;
use std::sync::Arc;

use arc_swap::ArcSwap;
use futures_util::{Stream, TryStreamExt};
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::{EntryPayload, OptionalSend, RaftSnapshotBuilder};

use super::disk::Disk;
use super::format::{SnapshotHead, decode};
use super::types::{Chunks, LogId, Membership, Snapshot, SnapshotMeta, Types};
use crate::model::{Command, Records, encode};
use crate::store::Writer;

/// The records as of one log index. Queries see them too by the time this is published.
#[derive(Default)]
pub struct Applied {
    pub index: u64,
    pub records: Records,
}

pub struct Machine {
    disk: Arc<Disk>,
    store: Writer,
    records: Records,
    /// The last entry applied, and the membership as of it.
    meta: SnapshotMeta,
    published: Arc<ArcSwap<Applied>>,
}

impl Machine {
    pub fn new(disk: Arc<Disk>, store: Writer) -> Self {
        Self {
            disk,
            store,
            records: Records::default(),
            meta: SnapshotMeta::default(),
            published: Arc::default(),
        }
    }

    pub fn applied(&self) -> Arc<ArcSwap<Applied>> {
        Arc::clone(&self.published)
    }

    fn publish(&self) {
        self.published.store(Arc::new(Applied {
            index: self.meta.last_log_id.map_or(0, |id| id.index),
            records: self.records.clone(),
        }));
    }
}

impl RaftStateMachine<Types> for Machine {
    type SnapshotData = Chunks;
    type SnapshotBuilder = Builder;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, Membership)> {
        Ok((self.meta.last_log_id, self.meta.last_membership.clone()))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + OptionalSend,
    {
        while let Some((entry, responder)) = entries.try_next().await? {
            match entry.payload {
                EntryPayload::Blank => {}
                EntryPayload::Normal(command) => {
                    let deltas = self.records.apply(command);
                    self.store.apply(&deltas, &self.records);
                }
                EntryPayload::Membership(members) => {
                    self.meta.last_membership = Membership::new(Some(entry.log_id), members);
                }
            }
            self.meta.last_log_id = Some(entry.log_id);
            self.publish();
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
            records: self.records.clone(),
        }
    }

    /// Only the difference reaches the store, so no query sees a gap and subscribers see changes.
    async fn install_snapshot(&mut self, meta: &SnapshotMeta, chunks: Chunks) -> io::Result<()> {
        let head = SnapshotHead::from(meta);
        let load = move |disk: &Disk| {
            let mut records = Records::default();
            for chunk in &chunks {
                records.apply(Command::Write(decode(chunk)?));
            }
            disk.save_snapshot(&head, &chunks)?;
            Ok(records)
        };
        let records = self.disk.run(load).await?;
        self.store.apply(&self.records.diff(&records), &records);
        (self.records, self.meta) = (records, meta.clone());
        self.publish();
        Ok(())
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<Snapshot>> {
        let Some((head, snapshot)) = self.disk.run(Disk::snapshot).await? else {
            return Ok(None);
        };
        let meta = head.try_into()?;
        Ok(Some(Snapshot { meta, snapshot }))
    }
}

pub struct Builder {
    disk: Arc<Disk>,
    meta: SnapshotMeta,
    records: Records,
}

impl RaftSnapshotBuilder<Types> for Builder {
    type SnapshotData = Chunks;

    async fn build_snapshot(&mut self) -> io::Result<Snapshot> {
        let (head, records) = (SnapshotHead::from(&self.meta), self.records.clone());
        let build = move |disk: &Disk| {
            let chunks = records.to_batches().map(|batch| encode(&batch)).collect();
            disk.save_snapshot(&head, &chunks)?;
            Ok(chunks)
        };
        Ok(Snapshot {
            meta: self.meta.clone(),
            snapshot: self.disk.run(build).await?,
        })
    }
}
