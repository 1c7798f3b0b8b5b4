//! The zones folder: manifests and master files, read again when they change.
//!
//! It is polled. Unlike notifications, that also sees a swapped symlink at any level, a replaced
//! folder and a network file system.

mod configmaps;
mod load;
mod manifest;
mod rivals;
mod scan;
mod text;
mod zonefile;

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::{Intake, Problem, Publisher, SinkError, Source};
use crate::model::{Assembled, ById, Name, SourceId, Zone};
pub use configmaps::ConfigMaps;
use load::{Files, load};
use rivals::rivals;
use scan::{Contents, FileReader, Scan};
pub use scan::{Fingerprint, fingerprint};
use text::Input;
pub use text::{ReadError, decode as decode_text, read as read_text};
pub use zonefile::parse_record;

const POLL: Duration = Duration::from_millis(200);
/// Changed files are read once the folder has been still for a poll, so that none is caught half
/// written; but a file that never stops changing delays the others no longer than this.
const MAX_SETTLE: Duration = Duration::from_secs(3);
/// How often a file that could not be read is tried again, and the log told that all is current.
const RETRY: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
#[error("cannot read the zones folder {path:?}: {cause}; --zones needs a readable directory")]
pub struct FolderError {
    path: PathBuf,
    cause: io::Error,
}

pub struct Folder {
    path: PathBuf,
    intake: Arc<Intake>,
}

impl Folder {
    pub fn open(path: &Path, intake: Arc<Intake>) -> Result<Self, FolderError> {
        let folder = Self {
            path: path.into(),
            intake,
        };
        std::fs::read_dir(path).map_err(|cause| folder.error(cause))?;
        Ok(folder)
    }

    fn error(&self, cause: io::Error) -> FolderError {
        let path = self.path.clone();
        FolderError { path, cause }
    }

    /// Reads every file once. Returns how many objects are usable, and what is wrong.
    pub fn check(&self) -> Result<(usize, Vec<Problem>), FolderError> {
        let scan = Scan::new(&self.path, &BTreeSet::new()).map_err(|cause| self.error(cause))?;
        let (mut usable, mut problems) = (Vec::new(), Vec::new());
        let reader = FileReader::alone(Arc::clone(&self.intake));
        for file in scan.files() {
            let contents = reader.read(&self.path, file);
            let found = contents.problems.into_iter();
            problems.extend(found.map(|(object, cause)| Problem { object, cause }));
            usable.extend(contents.objects);
        }
        problems.extend(rivals(usable.iter().map(|ById(object)| object).collect()));
        Ok((usable.len(), problems))
    }

    async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Path) -> io::Result<T> + Send + 'static,
    ) -> Result<T, FolderError> {
        let path = self.path.clone();
        let done = tokio::task::spawn_blocking(move || work(&path)).await;
        let done = done.unwrap_or_else(|panic| Err(panic.into()));
        done.map_err(|cause| self.error(cause))
    }
}

#[async_trait::async_trait]
impl Source for Folder {
    fn id(&self) -> SourceId {
        SourceId::local(SourceId::FOLDER)
    }

    fn has_bcs_objects(&self) -> bool {
        true
    }

    fn is_versioned(&self) -> bool {
        false
    }

    async fn probe(&self) -> bool {
        let open = |path: &Path| std::fs::read_dir(path).map(drop);
        self.blocking(open).await.is_ok()
    }

    async fn run(&self, publisher: &Publisher<'_>) -> Result<Infallible, SinkError> {
        let mut follower = Follower {
            folder: self,
            publisher,
            loaded: None,
            previous: None,
            includes: BTreeMap::new(),
            unread: BTreeSet::new(),
            settled_at: Instant::now(),
            loaded_at: Instant::now(),
        };
        loop {
            let scan_took = match follower.poll().await? {
                Ok(took) => {
                    publisher.recovered();
                    took
                }
                Err(error) => {
                    publisher.failed(&error);
                    Duration::ZERO
                }
            };
            // However large the folder, looking at it takes at most 2% of the time.
            sleep((scan_took * 49).clamp(POLL, RETRY)).await;
        }
    }
}

struct Follower<'a> {
    folder: &'a Folder,
    publisher: &'a Publisher<'a>,
    /// The folder as it was when the records were last made equal to it, and at the last poll.
    loaded: Option<Scan>,
    previous: Option<Scan>,
    /// The files that each master file includes.
    includes: BTreeMap<String, Vec<PathBuf>>,
    /// Files that the system would not let us read, or that kept changing.
    unread: BTreeSet<String>,
    settled_at: Instant,
    loaded_at: Instant,
}

impl Follower<'_> {
    /// Returns how long it took to look at the folder.
    async fn poll(&mut self) -> Result<Result<Duration, FolderError>, SinkError> {
        let included = self.includes.values().flatten().cloned().collect();
        let scan = self.folder.blocking(move |path| {
            let started = std::time::Instant::now();
            Ok((Scan::new(path, &included)?, started.elapsed()))
        });
        let (scan, took) = match scan.await {
            Ok(done) => done,
            Err(error) => return Ok(Err(error)),
        };
        let still = self.previous.as_ref().is_none_or(|last| *last == scan);
        self.previous = Some(scan.clone());
        if !still && self.settled_at.elapsed() < MAX_SETTLE {
            return Ok(Ok(took));
        }
        self.settled_at = Instant::now();
        if self.loaded.as_ref() == Some(&scan) && self.loaded_at.elapsed() < RETRY {
            return Ok(Ok(took));
        }

        let changed = |file: &&str| {
            let includes = self.includes.get(*file).map_or(&[][..], Vec::as_slice);
            let same = |loaded: &Scan| loaded.agrees_on(&scan, file, includes);
            self.unread.contains(*file) || !self.loaded.as_ref().is_some_and(same)
        };
        let changed: Vec<String> = scan.files().filter(changed).map(Into::into).collect();
        let reader = FileReader {
            intake: Arc::clone(&self.folder.intake),
            source: self.folder.id(),
            held: self.publisher.records(),
        };
        let read = self.folder.blocking(move |path| {
            let read = |file: String| (file.clone(), reader.read(path, &file));
            Ok(changed.into_iter().map(read).collect())
        });
        match read.await {
            Ok(read) => self.load(scan, read).await.map(|()| Ok(took)),
            Err(error) => Ok(Err(error)),
        }
    }

    async fn load(
        &mut self,
        scan: Scan,
        read: BTreeMap<String, Contents>,
    ) -> Result<(), SinkError> {
        self.includes.retain(|file, _| scan.has(file));
        self.unread.clear();
        for (file, contents) in &read {
            self.unread.extend(contents.retry.then(|| file.clone()));
            let includes = contents.includes.iter().map(|(path, _)| path.clone());
            self.includes.insert(file.clone(), includes.collect());
        }
        let all = scan.clone();
        let exists = Box::new(move |file: &str| all.has(file));
        load(
            self.publisher,
            Files { read, exists },
            self.loaded.is_none(),
        )
        .await?;
        (self.loaded, self.loaded_at) = (Some(scan), Instant::now());
        Ok(())
    }
}

/// A master file outside the folder, as it was read.
pub struct ReadZone {
    /// It is `None` if no part of the file is usable.
    pub zone: Option<Zone>,
    pub problem: Option<String>,
    /// Each as it was before it was read.
    pub includes: Vec<(PathBuf, Fingerprint)>,
    /// The file is missing, the system would not let us read it, or it kept changing.
    pub is_unopened: bool,
    /// Records of the last version stand in for some that are mistyped.
    pub is_restored: bool,
}

/// Reads the zone `origin`, or one within it. `last` is the version that is being served.
pub fn read_zone(path: &Path, origin: &Name, last: Option<&Assembled>) -> ReadZone {
    let (folder, file) = (path.parent().unwrap_or(path), path.to_string_lossy());
    let name = || zonefile::ZoneName::Given(origin.clone());
    let parse = |input: Input<'_>| zonefile::parse(Some(folder), &file, input, name());
    let mut contents = scan::guarded(&file, || text::read_with(path, parse));
    let mut problem = contents.problems.pop_first().map(|(_, cause)| cause);
    let new = contents.objects.first().and_then(|ById(it)| it.zone());
    let restore = |(new, last)| contents.unread.restore(new, last, problem.as_mut());
    let restored = new.zip(last).and_then(restore);
    ReadZone {
        includes: Vec::from_iter(
            contents
                .includes
                .iter()
                .map(|(path, seen)| (folder.join(path), *seen)),
        ),
        is_unopened: contents.retry,
        is_restored: restored.is_some(),
        zone: restored.or(new.cloned()),
        problem,
    }
}

/// The objects of a file with this name and text.
#[cfg(any(test, fuzzing))]
#[allow(clippy::unwrap_used)]
pub fn parse(
    file: &str,
    text: impl AsRef<[u8]>,
) -> BTreeMap<crate::model::ObjectId, super::Conversion> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join(file), text).unwrap();
    FileReader::alone(Arc::default())
        .read(folder.path(), file)
        .conversions()
}
