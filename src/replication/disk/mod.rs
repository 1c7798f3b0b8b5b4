//! The redb database, with the log and a few single values, and the snapshot that it names. Every
//! call blocks.
//!
//! Keys and values are only `u64` and bytes, whose encoding no redb release changes.

mod opening;
mod snapshots;

use std::fs::File;
use std::io;
use std::ops::Bound;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use redb::{
    Database, ReadTransaction, ReadableDatabase, ReadableTable, TableDefinition, WriteTransaction,
};
use serde::Serialize;
use serde::de::DeserializeOwned;

pub use opening::{Observer, Opening};

use super::data_dir::DataDir;
use super::format::{Entry, Position, Vote, decode};
use super::marks::Marks;
use super::types::{GroupId, NodeId};
use super::writer::Backlog;
use crate::atomic_file::{self, Readers};
use crate::model::encode;

type Table = TableDefinition<'static, u64, &'static [u8]>;
/// Entries by index.
const LOG: Table = TableDefinition::new("log");
/// Up to format 2, encoded batches, of which [`Single::Chunks`] names those of the snapshot.
const CHUNKS: Table = TableDefinition::new("snapshot");
const SINGLES: Table = TableDefinition::new("meta");

/// The keys of [`SINGLES`].
#[derive(Clone, Copy)]
enum Single {
    Node = 1,
    Vote = 2,
    Purged = 3,
    Chunks = 4,
    Group = 5,
    /// See [`Marks::writes`].
    Writes = 6,
    SnapshotFile = 7,
}

/// The state is in memory and the log is read about once, so redb needs little cache.
const CACHE_BYTES: usize = 1 << 20;
/// What an entry costs to keep and replay beyond its bytes.
pub const ENTRY_WEIGHT: u64 = 256;

type Result<T> = std::result::Result<T, redb::Error>;

pub struct Disk {
    database: Database,
    node: NodeId,
    pub backlog: Backlog,
    /// The weight of the entries after the snapshot.
    log_weight: AtomicU64,
    snapshots: snapshots::Snapshots,
    /// It is `None` for a database that stores nothing. It is last, so that the lock outlives the
    /// database.
    files: Option<Files>,
}

struct Files {
    marks: Marks,
    /// That of the database when it was opened.
    identity: (u64, u64),
    directory: DataDir,
}

/// One change to the log.
pub enum LogChange {
    /// Encoded entries, by index.
    Append(Vec<(u64, Vec<u8>)>),
    TruncateFrom(u64),
    PurgeThrough(Position),
    Vote(Vote),
}

fn builder() -> redb::Builder {
    let mut builder = Database::builder();
    builder.set_cache_size(CACHE_BYTES);
    builder
}

fn get<T: DeserializeOwned>(txn: &ReadTransaction, key: Single) -> Result<Option<T>> {
    let value = txn
        .open_table(SINGLES)?
        .get(key as u64)?
        .map(|v| decode(v.value()));
    Ok(value.transpose()?)
}

fn set(txn: &WriteTransaction, key: Single, value: &impl Serialize) -> Result<()> {
    let mut table = txn.open_table(SINGLES)?;
    table.insert(key as u64, &encode(value)[..])?;
    Ok(())
}

impl Disk {
    fn new(database: Database, node: NodeId, files: Option<Files>) -> Self {
        Self {
            database,
            node,
            backlog: Backlog::default(),
            log_weight: AtomicU64::new(0),
            snapshots: Default::default(),
            files,
        }
    }

    /// Writes another file of the data directory, if there is one, and returns its path.
    pub fn keep_file(
        &self,
        name: &str,
        write: impl FnOnce(File) -> io::Result<()>,
    ) -> io::Result<Option<PathBuf>> {
        let Some(Files { directory, .. }) = &self.files else {
            return Ok(None);
        };
        let path = directory.path().join(name);
        atomic_file::replace(&path, Readers::AsTheUmaskSays, |new| {
            write(File::create(new)?)
        })?;
        Ok(Some(path))
    }

    pub fn is_durable(&self) -> bool {
        self.files.is_some()
    }

    fn marks(&self) -> Option<&Marks> {
        self.files.as_ref().map(|files| &files.marks)
    }

    /// One durable transaction.
    fn write(&self, change: impl FnOnce(&WriteTransaction) -> Result<()>) -> Result<()> {
        let txn = self.database.begin_write()?;
        change(&txn)?;
        let count = get(&self.database.begin_read()?, Single::Writes)?.unwrap_or(0_u64) + 1;
        set(&txn, Single::Writes, &count)?;
        txn.commit()?;
        let Some(files) = &self.files else {
            return Ok(());
        };
        files.marks.set_writes(count)?;
        self.look_for_snapshot();
        // A file that has been removed still takes writes, and no restart would find them.
        if files.directory.database_identity().ok() != Some(files.identity) {
            return Err(io::Error::other("the database was moved or removed while in use").into());
        }
        Ok(())
    }

    /// Has the loss of any write so far noticed even after a power cut. It costs an fsync.
    pub fn sync_marks(&self) -> io::Result<()> {
        self.marks().map_or(Ok(()), Marks::sync)
    }

    /// Runs `work` where it may block.
    pub async fn run<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let disk = Arc::clone(self);
        let result = tokio::task::spawn_blocking(move || work(&disk)).await?;
        result.map_err(io::Error::other)
    }

    pub fn node(&self) -> NodeId {
        self.node
    }

    /// A group of which this node holds nothing binds it only while it is still `joining`.
    pub fn group(&self, joining: bool) -> Result<Option<GroupId>> {
        let untouched = self.vote()?.is_none() && self.log_ends()?.1.is_none();
        let group = get(&self.database.begin_read()?, Single::Group)?;
        Ok(group.filter(|_| joining || !untouched))
    }

    pub fn save_group(&self, group: GroupId) -> Result<()> {
        self.write(|txn| set(txn, Single::Group, &group))
    }

    pub fn vote(&self) -> Result<Option<Vote>> {
        get(&self.database.begin_read()?, Single::Vote)
    }

    pub fn save_committed(&self, position: Option<Position>) -> io::Result<()> {
        self.marks().map_or(Ok(()), |it| it.set_committed(position))
    }

    /// The commit mark, if the log still has its entry.
    pub fn committed(&self) -> Result<Option<Position>> {
        self.committed_by(self.marks())
    }

    fn committed_by(&self, marks: Option<&Marks>) -> Result<Option<Position>> {
        let Some(mark) = marks.and_then(Marks::committed) else {
            return Ok(None);
        };
        let at = Bound::Included(mark.index);
        let entries = self.entries((at, at), usize::MAX)?;
        Ok(entries.iter().any(|e| e.position == mark).then_some(mark))
    }

    /// Stops after the entry that takes it past `max_bytes`.
    pub fn entries(&self, range: (Bound<u64>, Bound<u64>), max_bytes: usize) -> Result<Vec<Entry>> {
        let table = self.database.begin_read()?.open_table(LOG)?;
        let (mut entries, mut bytes) = (Vec::new(), 0);
        for row in table.range(range)? {
            let (_, value) = row?;
            entries.push(decode(value.value())?);
            bytes += value.value().len();
            if bytes > max_bytes {
                break;
            }
        }
        Ok(entries)
    }

    /// Gives `take` each entry after `last`, one at a time.
    pub fn for_each_after(&self, last: Option<u64>, mut take: impl FnMut(Entry)) -> Result<()> {
        let table = self.database.begin_read()?.open_table(LOG)?;
        for row in table.range(last.map_or(0, |last| last + 1)..)? {
            take(decode(row?.1.value())?);
        }
        Ok(())
    }

    /// The last entry purged, and the last entry there has been.
    pub fn log_ends(&self) -> Result<(Option<Position>, Option<Position>)> {
        let txn = self.database.begin_read()?;
        let purged = get(&txn, Single::Purged)?;
        let table = txn.open_table(LOG)?;
        let last = table.last()?.map(|(_, bytes)| decode(bytes.value()));
        let last = last.transpose()?.map(|entry: Entry| entry.position);
        Ok((purged, last.or(purged)))
    }

    /// Makes these changes in their order, in one transaction.
    pub fn change_log<'a>(&self, changes: impl Iterator<Item = &'a LogChange>) -> Result<()> {
        self.write(|txn| {
            let mut table = txn.open_table(LOG)?;
            for change in changes {
                match change {
                    LogChange::Append(entries) => {
                        for (index, bytes) in entries {
                            table.insert(index, &bytes[..])?;
                            let weight = bytes.len() as u64 + ENTRY_WEIGHT;
                            self.log_weight.fetch_add(weight, Ordering::Relaxed);
                        }
                    }
                    LogChange::TruncateFrom(index) => table.retain_in(*index.., |_, _| false)?,
                    LogChange::PurgeThrough(last) => {
                        table.retain_in(..=last.index, |_, _| false)?;
                        set(txn, Single::Purged, last)?;
                    }
                    LogChange::Vote(vote) => set(txn, Single::Vote, vote)?,
                }
            }
            Ok(())
        })
    }
}
