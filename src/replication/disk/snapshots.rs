//! The latest snapshot, and when the next is due.

use std::io;
use std::ops::Range;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use redb::{ReadTransaction, ReadableDatabase, ReadableTable};

use super::{CHUNKS, Disk, ENTRY_WEIGHT, LOG, Result, SINGLES, Single, get, set};
use crate::model::{Command, Records};
use crate::replication::format::{SnapshotHead, decode};
use crate::replication::lock;
use crate::replication::snapshot::{Contents, FileId, SnapshotFile};

/// A log lighter than this is not worth a snapshot.
const MIN_LOG_WEIGHT: u64 = 1 << 20;
/// Nor is one lighter than the snapshot divided by this. A restart reads the log after the snapshot
/// before it answers.
const LOG_SHARE: u64 = 8;

#[derive(Clone)]
struct Latest {
    head: SnapshotHead,
    contents: Contents,
    bytes: u64,
}

#[derive(Default)]
pub(super) struct Snapshots {
    latest: Mutex<Option<Latest>>,
    /// The records of the file, from when it was checked until the state machine takes them.
    loaded: Mutex<Option<Records>>,
    /// The latest is in an earlier format, or cannot be read any more.
    is_unfit: AtomicBool,
    /// Held while one is written.
    saving: Mutex<()>,
}

/// A snapshot as the database names it.
pub(super) enum Stored {
    File(FileId),
    Chunks(Range<u64>),
}

pub(super) fn stored(txn: &ReadTransaction) -> Result<Option<(SnapshotHead, Stored)>> {
    Ok(match get(txn, Single::SnapshotFile)? {
        Some((head, id)) => Some((head, Stored::File(id))),
        None => get(txn, Single::Chunks)?.map(|(head, keys)| (head, Stored::Chunks(keys))),
    })
}

/// A snapshot that has been read whole, and so is known to be sound.
pub struct Loaded {
    pub head: SnapshotHead,
    pub records: Records,
    file: Option<Arc<SnapshotFile>>,
}

impl Disk {
    /// As the database has it, whatever has become of the file.
    pub fn snapshot_head(&self) -> Result<Option<SnapshotHead>> {
        Ok(stored(&self.database.begin_read()?)?.map(|(head, _)| head))
    }

    /// Reads the snapshot from `folder`. `meanwhile` is called with a file and its small objects,
    /// before the rest of it is read.
    pub fn load_snapshot(
        &self,
        folder: &Path,
        meanwhile: impl FnOnce(&SnapshotHead, &Arc<SnapshotFile>, &Records) -> Result<()>,
    ) -> Result<Option<Loaded>> {
        let txn = self.database.begin_read()?;
        let Some((head, stored)) = stored(&txn)? else {
            return Ok(None);
        };
        let mut records = Records::default();
        let file = match stored {
            Stored::Chunks(keys) => {
                for row in txn.open_table(CHUNKS)?.range(keys)? {
                    records.apply(Command::Write(decode(row?.1.value())?));
                }
                None
            }
            Stored::File(id) => {
                let named = |cause: io::Error| match super::opening::is_the_systems(&cause) {
                    true => cause,
                    false => io::Error::other(format!("{}: {cause}", id.name())),
                };
                let file = Arc::new(SnapshotFile::open(folder, id).map_err(named)?);
                let small = file.load(file.small_blocks(), &records).map_err(named)?;
                meanwhile(&head, &file, &small)?;
                records = file.load(file.large_blocks(), &small).map_err(named)?;
                Some(file)
            }
        };
        Ok(Some(Loaded {
            head,
            records,
            file,
        }))
    }

    pub(super) fn begin_with(&self, loaded: Option<Loaded>) -> Result<()> {
        let Some(Loaded {
            head,
            records,
            file,
        }) = loaded
        else {
            return self.note_latest(None);
        };
        self.snapshots
            .is_unfit
            .store(file.is_none(), Ordering::Relaxed);
        *lock(&self.snapshots.loaded) = file.as_ref().map(|_| records.clone());
        self.note_latest(Some((
            head,
            file.map_or(Contents::Memory(records), Contents::File),
        )))
    }

    pub fn snapshot(&self) -> Option<(SnapshotHead, Contents)> {
        lock(&self.snapshots.latest)
            .clone()
            .map(|it| (it.head, it.contents))
    }

    pub fn records_in(&self, file: &SnapshotFile) -> io::Result<Records> {
        let all = file.small_blocks().chain(file.large_blocks());
        let loaded = lock(&self.snapshots.loaded).take();
        loaded.map_or_else(|| file.load(all, &Records::default()), Ok)
    }

    /// Replaces the snapshot, unless the stored one is newer. The log is written meanwhile.
    pub fn save_snapshot(&self, head: SnapshotHead, records: &Records) -> Result<()> {
        let _saving = lock(&self.snapshots.saving);
        let index = |head: &SnapshotHead| head.last.map(|last| last.index);
        if (self.snapshot()).is_some_and(|(stored, _)| index(&stored) >= index(&head)) {
            return Ok(());
        }
        let Some(files) = &self.files else {
            return self.note_latest(Some((head, Contents::Memory(records.clone()))));
        };
        let file = SnapshotFile::write(&files.directory, records)?;
        self.write(|txn| {
            txn.open_table(CHUNKS)?.retain(|_, _| false)?;
            txn.open_table(SINGLES)?.remove(Single::Chunks as u64)?;
            set(txn, Single::SnapshotFile, &(&head, file.id))
        })?;
        self.snapshots.is_unfit.store(false, Ordering::Relaxed);
        self.note_latest(Some((head, Contents::File(file.into()))))
    }

    fn note_latest(&self, latest: Option<(SnapshotHead, Contents)>) -> Result<()> {
        let last = latest.as_ref().and_then(|(head, _)| head.last);
        let table = self.database.begin_read()?.open_table(LOG)?;
        let mut weight = 0;
        for row in table.range(last.map_or(0, |last| last.index + 1)..)? {
            weight += row?.1.value().len() as u64 + ENTRY_WEIGHT;
        }
        self.log_weight.store(weight, Ordering::Relaxed);
        if let Some(files) = &self.files {
            files.directory.remove_snapshots_but(match &latest {
                Some((_, Contents::File(file))) => Some(file.id.name()),
                _ => None,
            });
        }
        *lock(&self.snapshots.latest) = latest.map(|(head, contents)| Latest {
            bytes: contents.size(),
            head,
            contents,
        });
        Ok(())
    }

    /// The weight of the log after the snapshot, and the snapshot's size in bytes.
    pub fn sizes(&self) -> (u64, u64) {
        let snapshot = lock(&self.snapshots.latest).as_ref().map(|it| it.bytes);
        (
            self.log_weight.load(Ordering::Relaxed),
            snapshot.unwrap_or(0),
        )
    }

    pub fn needs_snapshot(&self) -> bool {
        let (log, snapshot) = self.sizes();
        log > MIN_LOG_WEIGHT.max(snapshot / LOG_SHARE)
            || self.snapshots.is_unfit.load(Ordering::Relaxed)
    }

    /// Has the snapshot replaced soon, as it cannot be read. The records in memory are sound.
    pub fn distrust_snapshot(&self, cause: &io::Error) {
        if !self.snapshots.is_unfit.swap(true, Ordering::Relaxed) {
            let error = cause.to_string();
            tracing::error!(
                error,
                "the stored snapshot cannot be read, so a new one is written"
            );
        }
    }

    /// Notices that somebody has removed the file, which the next start would need.
    pub(super) fn look_for_snapshot(&self) {
        if let Ok(_not_saving) = self.snapshots.saving.try_lock()
            && let Some((_, Contents::File(file))) = self.snapshot()
            && !file.is_there()
        {
            self.distrust_snapshot(&io::ErrorKind::NotFound.into());
        }
    }
}
