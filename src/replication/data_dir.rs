//! The data directory: its lock, its format version, and the files in it.

use std::fmt::Display;
use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::format::{READABLE, VERSION};
use super::marks::Marks;
use crate::atomic_file::{self, Readers};

const RELEASE_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(5);
const LOCK: &str = "lock";
const FORMAT: &str = "format";
const DATABASE: &str = "raft.redb";
const COMMITTED: &str = "committed";
pub const SNAPSHOT_PREFIX: &str = "snapshot-";
/// The folder that [`set_aside`] fills.
const DAMAGED: &str = "damaged";

/// Why a data directory cannot be used. None of these changes what is in it.
#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error(
        "the data directory {0:?} is in use by another bcsdns; stop that one, or choose another \
         directory with --data-dir"
    )]
    Locked(PathBuf),
    #[error(
        "the data directory {path:?} has format version {found} and this bcsdns reads up to \
         {VERSION}; run the newer release again, or choose an empty directory with --data-dir"
    )]
    Newer { path: PathBuf, found: u32 },
    #[error(
        "the data directory {path:?} is damaged ({cause}); if the node's group has a quorum \
         without it, move the directory aside; otherwise stop the node, move it aside and restore \
         a snapshot, or move it aside and keep only the custom domains that are served now"
    )]
    Damaged { path: PathBuf, cause: String },
    #[error(
        "cannot use the data directory {path:?}: {cause}; it must be a directory that bcsdns can \
         write to, set with --data-dir"
    )]
    Io { path: PathBuf, cause: io::Error },
    #[error("the data directory {0:?} is still opening; its disk is slow or hangs")]
    Slow(PathBuf),
}

impl OpenError {
    pub(super) fn damaged(path: &Path, cause: impl Display) -> Self {
        let (path, cause) = (path.to_owned(), cause.to_string());
        Self::Damaged { path, cause }
    }

    pub(super) fn io(path: &Path, cause: io::Error) -> Self {
        let path = path.to_owned();
        Self::Io { path, cause }
    }
}

/// A directory of a readable format, locked for as long as this lives.
pub struct DataDir {
    path: PathBuf,
    version: u32,
    _lock: File,
}

pub fn is_in_use(path: &Path) -> bool {
    path.join(DATABASE).exists()
}

/// The database of a directory, unless that is known to be from a newer release. It takes no lock.
pub fn readable_database(path: &Path) -> Option<PathBuf> {
    let version = read_version(path).ok().flatten();
    (version <= Some(VERSION)).then(|| path.join(DATABASE))
}

fn read_version(path: &Path) -> io::Result<Option<u32>> {
    let text = fs::read(path.join(FORMAT))?;
    Ok(String::from_utf8_lossy(&text).trim().parse().ok())
}

/// Tasks that were told to stop let go of the directory a moment later. The wait is bounded.
pub async fn wait_until_free(path: &Path) {
    let is_locked = || File::open(path.join(LOCK)).is_ok_and(|lock| lock.try_lock().is_err());
    let free = async {
        while is_locked() {
            tokio::time::sleep(RELEASE_TIMEOUT / 1000).await;
        }
    };
    let _ = tokio::time::timeout(RELEASE_TIMEOUT, free).await;
}

fn open_or_create(path: &Path) -> io::Result<File> {
    let mut options = File::options();
    options.read(true).write(true).create(true).truncate(false);
    options.open(path)
}

fn take_lock(path: &Path) -> Result<File, OpenError> {
    let io = |cause| OpenError::io(path, cause);
    fs::create_dir_all(path).map_err(io)?;
    let lock = open_or_create(&path.join(LOCK)).map_err(io)?;
    lock.try_lock().map_err(|error| match error {
        TryLockError::WouldBlock => OpenError::Locked(path.to_owned()),
        TryLockError::Error(cause) => io(cause),
    })?;
    Ok(lock)
}

fn unless_absent(outcome: io::Result<()>) -> io::Result<()> {
    match outcome {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        other => other,
    }
}

/// The names of those that bcsdns has written or begun to write, and of none that a user has saved here.
fn snapshot_files(path: &Path) -> io::Result<Vec<String>> {
    let is_ours = |name: &String| {
        let number = name.trim_end_matches(".new").strip_prefix(SNAPSHOT_PREFIX);
        number.is_some_and(|it| it.len() == 16 && u64::from_str_radix(it, 16).is_ok())
    };
    let names = (fs::read_dir(path)?.flatten()).filter_map(|it| it.file_name().into_string().ok());
    Ok(names.filter(is_ours).collect())
}

/// Moves the log's files into a folder of the directory, which then opens as an empty one.
pub fn set_aside(path: &Path) -> Result<PathBuf, OpenError> {
    let (_lock, aside) = (take_lock(path)?, path.join(DAMAGED));
    let move_all = || {
        fs::create_dir_all(&aside)?;
        (snapshot_files(&aside)?.iter()).try_for_each(|old| fs::remove_file(aside.join(old)))?;
        let fixed = [COMMITTED, DATABASE, FORMAT].map(String::from);
        let mut files = fixed.into_iter().chain(snapshot_files(path)?);
        files.try_for_each(|file| unless_absent(fs::rename(path.join(&file), aside.join(&file))))
    };
    move_all().map_err(|cause| OpenError::io(path, cause))?;
    Ok(aside)
}

impl DataDir {
    pub fn lock(path: &Path) -> Result<Self, OpenError> {
        let (io, lock) = (|cause| OpenError::io(path, cause), take_lock(path)?);
        let mut directory = Self {
            version: VERSION,
            // A program that embeds the server may change its working directory.
            path: std::path::absolute(path).map_err(io)?,
            _lock: lock,
        };

        let version = match read_version(path) {
            Ok(version) => version,
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(io(error)),
            Err(_) if directory.database().exists() || directory.has_marks() => None,
            Err(_) => {
                directory.write_version().map_err(io)?;
                Some(VERSION)
            }
        };
        match version {
            Some(found) if READABLE.contains(&found) => {
                directory.version = found;
                Ok(directory)
            }
            Some(found) if found > VERSION => Err(OpenError::Newer {
                path: path.to_owned(),
                found,
            }),
            _ => Err(OpenError::damaged(
                path,
                format_args!("the file {FORMAT:?} is missing or holds no version"),
            )),
        }
    }

    /// Puts the database that `write` makes in place of this directory's. The lock is shared with
    /// the result, or taken again if somebody has removed its file.
    pub fn with_new_database(
        &self,
        write: impl FnOnce(&Path) -> io::Result<()>,
    ) -> io::Result<Self> {
        let directory = Self {
            path: self.path.clone(),
            version: VERSION,
            _lock: take_lock(&self.path).or_else(|_| self._lock.try_clone())?,
        };
        directory.write_version()?;
        atomic_file::replace(&self.database(), Readers::AsTheUmaskSays, |new| {
            write(new)?;
            // Without its marks the old database still opens, and with them the new one would not.
            unless_absent(fs::remove_file(self.path.join(COMMITTED)))
        })?;
        Ok(directory)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    fn write_version(&self) -> io::Result<()> {
        atomic_file::replace(&self.path.join(FORMAT), Readers::AsTheUmaskSays, |new| {
            fs::write(new, format!("{VERSION}\n"))
        })
    }

    /// Makes an older release refuse the directory. Call it once that is known to be sound, and
    /// before anything is stored.
    pub fn upgrade(&self) -> io::Result<()> {
        if self.version < VERSION {
            self.write_version()?;
            tracing::info!(
                from = self.version,
                to = VERSION,
                "upgraded the data directory's format"
            );
        }
        Ok(())
    }

    pub fn database(&self) -> PathBuf {
        self.path.join(DATABASE)
    }

    /// One that cannot be removed only takes room, and is tried again after the next snapshot.
    pub fn remove_snapshots_but(&self, current: Option<String>) {
        for name in snapshot_files(&self.path).unwrap_or_default() {
            if Some(&name) != current.as_ref() {
                let _ = fs::remove_file(self.path.join(name));
            }
        }
    }

    /// Tells the file that is the database now from any that takes its place.
    pub fn database_identity(&self) -> io::Result<(u64, u64)> {
        fs::metadata(self.database()).map(|file| (file.dev(), file.ino()))
    }

    /// Whether a database has ever been written to here.
    pub fn has_marks(&self) -> bool {
        fs::metadata(self.path.join(COMMITTED)).is_ok_and(|file| file.len() > 0)
    }

    /// Returns `None` if there is no such file, and does not make one.
    pub fn marks_to_read(&self) -> Option<Marks> {
        File::open(self.path.join(COMMITTED)).ok().map(Marks::new)
    }

    pub fn marks(&self) -> io::Result<Marks> {
        open_or_create(&self.path.join(COMMITTED)).map(Marks::new)
    }
}
