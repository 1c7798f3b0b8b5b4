//! Opening a data directory. Nothing is written to it before all of it has been checked.

use std::io;
use std::path::Path;
use std::pin::Pin;
use std::sync::Arc;

use redb::backends::InMemoryBackend;
use redb::{Database, ReadableDatabase};
use tokio::sync::{oneshot, watch};

use super::{CHUNKS, Disk, Files, LOG, Result, Single, builder, get, set, snapshots};
use crate::atomic_file::{self, Readers};
use crate::model::Records;
use crate::replication::data_dir::{self, DataDir, OpenError};
use crate::replication::dry_run::DryRun;
use crate::replication::format::SnapshotHead;
use crate::replication::marks::Marks;
use crate::replication::snapshot::{Overlay, SnapshotFile};
use crate::replication::types::NodeId;
use crate::state::Preview;

pub type Opening =
    Pin<Box<dyn Future<Output = std::result::Result<Disk, OpenError>> + Send + Sync>>;

/// Is told how the opening goes.
#[derive(Default)]
pub struct Observer {
    /// Takes what can be served before the snapshot has been loaded.
    pub previewer: Option<oneshot::Sender<Preview>>,
    /// Whether the snapshot is being loaded, which takes a while even on a sound disk.
    pub is_loading: watch::Sender<bool>,
}

/// Gives a new database its tables and its node's id.
fn initialize(database: &Database) -> Result<NodeId> {
    let (node, txn) = (NodeId::from(fastrand::u64(..)), database.begin_write()?);
    txn.open_table(LOG)?;
    txn.open_table(CHUNKS)?;
    set(&txn, Single::Node, &node)?;
    txn.commit()?;
    Ok(node)
}

fn create(file: &Path) -> io::Result<()> {
    let create = || initialize(&builder().create(file)?);
    create().map(drop).map_err(io::Error::other)
}

/// Why a database that could be read is not to be used.
#[derive(Debug, thiserror::Error)]
enum Damage {
    #[error(transparent)]
    Database(#[from] redb::Error),
    #[error("the database is empty")]
    Empty,
    #[error("the database is missing")]
    Missing,
    #[error("the database has lost its last writes")]
    LostWrites,
}

impl Damage {
    /// A read that the system refuses may work later, and says nothing of what the files hold.
    fn into_error(self, path: &Path) -> OpenError {
        match self {
            Self::Database(redb::Error::Io(cause)) if is_the_systems(&cause) => {
                OpenError::io(path, cause)
            }
            damage => OpenError::damaged(path, damage),
        }
    }
}

/// Damage also shows as I/O errors, but those have no code, or are of a missing file.
pub(super) fn is_the_systems(error: &io::Error) -> bool {
    error.raw_os_error().is_some() && error.kind() != io::ErrorKind::NotFound
}

impl Disk {
    /// Verifies every checksum without writing to the file.
    fn inspect(file: DryRun) -> std::result::Result<Self, Damage> {
        let mut builder = builder();
        builder.set_check_integrity_on_open(true);
        let open = || -> Result<_> {
            let database = builder.create_with_backend(file)?;
            let node = get(&database.begin_read()?, Single::Node)?;
            Ok(node.map(|node| Self::new(database, node, None)))
        };
        open()?.ok_or(Damage::Empty)
    }

    /// Fails if the marks speak of more than the database has.
    fn check_against(&self, marks: &Marks) -> std::result::Result<(), Damage> {
        let held = || -> Result<_> {
            let txn = self.database.begin_read()?;
            let in_snapshot = snapshots::stored(&txn)?.and_then(|(head, _)| head.last);
            let ends = [self.log_ends()?.1, in_snapshot].map(|end| end.map(|end| end.index));
            Ok((
                get(&txn, Single::Writes)?.unwrap_or(0),
                ends[0].max(ends[1]),
            ))
        };
        let (writes, last) = held()?;
        let is_whole = marks.writes() <= writes && marks.committed().map(|at| at.index) <= last;
        is_whole.then_some(()).ok_or(Damage::LostWrites)
    }

    /// What the committed entries make of a snapshot. It is `None` if they do not list this node, and
    /// so may be an early part of the log.
    fn preview(
        &self,
        (head, file, small): (&SnapshotHead, &Arc<SnapshotFile>, &Records),
        marks: Option<&Marks>,
    ) -> Result<Option<Preview>> {
        let committed = self.committed_by(marks)?.map(|position| position.index);
        let (mut overlay, mut doubts_domains) = (Overlay::new(small.clone()), false);
        let mut is_listed = head.members.has(self.node);
        self.for_each_after(head.last.map(|last| last.index), |entry| {
            if Some(entry.position.index) > committed {
                doubts_domains |= entry.is_irreplaceable();
            } else if let Some(members) = entry.members() {
                is_listed |= members.has(self.node);
            } else if let Some(command) = entry.into_command() {
                overlay.apply(command);
            }
        })?;
        Ok(is_listed.then(|| overlay.over(Arc::clone(file), doubts_domains)))
    }

    pub fn open(path: &Path, observer: Observer) -> std::result::Result<Self, OpenError> {
        Self::open_locked(DataDir::lock(path)?, path, observer)
    }

    /// A new node's database, which takes this one's place. Writes to this one fail from then on.
    pub fn successor(&self) -> io::Result<Self> {
        let Some(Files { directory, .. }) = &self.files else {
            return Self::in_memory().map_err(io::Error::other);
        };
        let renewed = directory.with_new_database(create)?;
        Self::open_locked(renewed, directory.path(), Observer::default()).map_err(io::Error::other)
    }

    fn open_locked(
        directory: DataDir,
        path: &Path,
        observer: Observer,
    ) -> std::result::Result<Self, OpenError> {
        let io = |cause| OpenError::io(path, cause);
        let redb = |cause: redb::Error| io(io::Error::other(cause));
        let damaged = |cause: Damage| cause.into_error(path);
        let file = directory.database();
        if !file.try_exists().map_err(io)? {
            if directory.has_marks() {
                return Err(damaged(Damage::Missing));
            }
            atomic_file::replace(&file, Readers::AsTheUmaskSays, create).map_err(io)?;
        }
        let found = Self::inspect(DryRun::open(&file).map_err(io)?).map_err(damaged)?;
        let marks = directory.marks_to_read();
        (marks.iter().try_for_each(|it| found.check_against(it))).map_err(damaged)?;
        observer.is_loading.send_replace(true);
        let snapshot = found.load_snapshot(directory.path(), |head, file, small| {
            if let Some(previewer) = observer.previewer
                && let Some(preview) = found.preview((head, file, small), marks.as_ref())?
            {
                // The start may have stopped waiting for it.
                drop(previewer.send(preview));
            }
            Ok(())
        });
        observer.is_loading.send_replace(false);
        let snapshot = snapshot.map_err(|cause| damaged(cause.into()))?;

        directory.upgrade().map_err(io)?;
        let marks = directory.marks().map_err(io)?;
        let database = builder().open(&file).map_err(|e| redb(e.into()))?;
        let files = Files {
            marks,
            identity: directory.database_identity().map_err(io)?,
            directory,
        };
        let disk = Self::new(database, found.node, Some(files));
        disk.begin_with(snapshot).map_err(redb)?;
        Ok(disk)
    }

    /// Opens it where that may block. It goes on even if it is not awaited.
    pub fn open_aside(path: &Path, observer: Observer) -> Opening {
        let (path, own) = (path.to_owned(), path.to_owned());
        let opening = tokio::task::spawn_blocking(move || Self::open(&own, observer));
        // redb panics on some damage.
        Box::pin(async move { opening.await.map_err(|it| OpenError::damaged(&path, it))? })
    }

    /// The database of a directory that cannot be used, if its checksums hold. Writes to it are lost.
    pub fn remains_in(path: &Path) -> Option<Self> {
        Self::inspect(DryRun::open(&data_dir::readable_database(path)?).ok()?).ok()
    }

    /// A new node's database, which ends with the process.
    pub fn in_memory() -> Result<Self> {
        let database = builder().create_with_backend(InMemoryBackend::new())?;
        let node = initialize(&database)?;
        Ok(Self::new(database, node, None))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failed_read_is_no_damage_and_a_short_or_missing_file_is() {
        let is_damage = |cause: io::Error| {
            let error = Damage::Database(cause.into()).into_error(Path::new("data"));
            matches!(error, OpenError::Damaged { .. })
        };
        assert!(!is_damage(io::Error::from_raw_os_error(libc::EIO)));
        assert!(!is_damage(io::Error::from_raw_os_error(libc::ESTALE)));
        assert!(is_damage(io::Error::from_raw_os_error(libc::ENOENT)));
        assert!(is_damage(io::ErrorKind::UnexpectedEof.into()));
    }
}
