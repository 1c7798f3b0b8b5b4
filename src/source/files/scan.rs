//! Which files a folder has, whether they changed, and what is in one.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io, panic};

use super::text::{self, Input, ReadError};
use super::zonefile::{Unread, ZoneName};
use super::{manifest, zonefile};
use crate::model::{ById, ObjectId, Packed, Records, SourceId};
use crate::source::{Conversion, Intake};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Format {
    Zone,
    Yaml,
    Json,
}

impl Format {
    /// Returns `None` for a file with another extension, an editor's backup, or a ConfigMap's
    /// `..data`.
    fn of(file: &str) -> Option<Self> {
        let (_, extension) = file.rsplit_once('.').filter(|_| !file.starts_with('.'))?;
        match extension.to_ascii_lowercase().as_str() {
            "zone" => Some(Self::Zone),
            "yaml" | "yml" => Some(Self::Yaml),
            "json" => Some(Self::Json),
            _ => None,
        }
    }
}

/// Changes when the file behind a path is written, replaced or has its permissions changed.
/// The fingerprint is `None` if the file does not exist.
pub type Fingerprint = Option<[i128; 6]>;

pub fn fingerprint(path: &Path) -> Fingerprint {
    let file = fs::metadata(path).ok()?;
    let (mtime, ctime) = (file.mtime(), file.ctime());
    let nanos = file.ctime_nsec().into();
    let (device, inode, size) = (file.dev().into(), file.ino().into(), file.size().into());
    Some([device, inode, size, mtime.into(), ctime.into(), nanos])
}

#[derive(Clone, PartialEq, Eq)]
pub struct Scan {
    files: BTreeMap<String, Fingerprint>,
    included: BTreeMap<PathBuf, Fingerprint>,
}

impl Scan {
    pub fn new(folder: &Path, included: &BTreeSet<PathBuf>) -> io::Result<Self> {
        let mut files = BTreeMap::new();
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            let name = entry.file_name().to_string_lossy().into_owned();
            if Format::of(&name).is_some() {
                files.insert(name, fingerprint(&entry.path()));
            }
        }
        let included = included.iter();
        let included = included.map(|path| (path.clone(), fingerprint(&folder.join(path))));
        let included = included.collect();
        Ok(Self { files, included })
    }

    pub fn files(&self) -> impl Iterator<Item = &str> {
        self.files.keys().map(String::as_str)
    }

    pub fn has(&self, file: &str) -> bool {
        self.files.contains_key(file)
    }

    pub fn agrees_on(&self, other: &Self, file: &str, includes: &[PathBuf]) -> bool {
        self.files.get(file) == other.files.get(file)
            && (includes.iter()).all(|path| self.included.get(path) == other.included.get(path))
    }
}

/// What one file holds.
#[derive(Default)]
pub struct Contents {
    pub objects: BTreeSet<ById>,
    /// Of those objects, and of the rejected ones. Each begins with its file and line.
    pub problems: BTreeMap<ObjectId, String>,
    /// Every object in the file is accounted for, so those that are not here are gone.
    pub complete: bool,
    /// Each as it was before it was read, so that no later write goes unnoticed.
    pub includes: Vec<(PathBuf, Fingerprint)>,
    /// The records of a master file that could not be read.
    pub unread: Unread,
    /// Reading failed for a reason that can pass without the file changing.
    pub retry: bool,
}

impl Contents {
    /// It takes the place of an earlier one with that id.
    pub fn add(&mut self, id: &str, object: Option<Packed>, problem: Option<String>) {
        self.objects.remove(id.as_bytes());
        self.problems.remove(id);
        self.objects.extend(object.map(ById));
        (self.problems).extend(problem.map(|cause| (ObjectId::new(id), cause)));
    }

    pub fn has(&self, id: &str) -> bool {
        self.objects.contains(id.as_bytes()) || self.problems.contains_key(id)
    }

    #[cfg(any(test, fuzzing))]
    pub fn conversions(&self) -> BTreeMap<ObjectId, Conversion> {
        let ids = self.objects.iter().map(|it| it.0.id());
        let conversion = |id: &str| Conversion {
            object: (self.objects.get(id.as_bytes())).map(|it| it.0.to_object().into()),
            problem: self.problems.get(id).cloned(),
            triggered_at: None,
        };
        let ids = ids.chain(self.problems.keys().map(ObjectId::as_str));
        ids.map(|id| (ObjectId::new(id), conversion(id))).collect()
    }

    pub fn of_one(id: &str, conversion: Conversion) -> Self {
        let mut contents = Self::default();
        contents.add(id, conversion.packed(id), conversion.problem);
        contents
    }

    pub fn broken(file: &str, cause: String) -> Self {
        Self::of_one(file, Conversion::rejected(cause))
    }

    pub fn unreadable(file: &str, error: &ReadError) -> Self {
        Self {
            retry: error.is_passing(),
            ..Self::broken(file, format!("{file}: {error}"))
        }
    }
}

/// What the files of one source are read with.
#[derive(Clone)]
pub struct FileReader {
    pub intake: Arc<Intake>,
    pub source: SourceId,
    /// An object that is equal to one of these shares its memory.
    pub held: Records,
}

impl FileReader {
    /// For files that are read once, and not served.
    pub fn alone(intake: Arc<Intake>) -> Self {
        Self {
            intake,
            source: SourceId::local(SourceId::FOLDER),
            held: Records::default(),
        }
    }

    pub fn read(&self, folder: &Path, file: &str) -> Contents {
        let parse = |input: Input<'_>| self.parse(Some(folder), file, file, input);
        guarded(file, || text::read_with(&folder.join(file), parse))
    }

    /// `name` decides the format and the origin, and `file` is what ids and messages call it. Without
    /// a folder, it can include nothing.
    pub fn parse(
        &self,
        folder: Option<&Path>,
        file: &str,
        name: &str,
        input: Input<'_>,
    ) -> Result<Contents, ReadError> {
        match Format::of(name) {
            Some(Format::Zone) => {
                // Until a `$ORIGIN`, the origin is the file's name without `.zone`.
                let origin = name
                    .rsplit_once('.')
                    .and_then(|(stem, _)| stem.parse().ok());
                zonefile::parse(folder, file, input, ZoneName::Suggested(origin))
            }
            Some(Format::Json) => manifest::parse_json(file, input, self),
            Some(Format::Yaml) => manifest::parse_yaml(file, input, self),
            None => Ok(Contents::broken(
                file,
                format!("{file}: the name must end in .zone, .yaml, .yml or .json"),
            )),
        }
    }
}

/// The parsers are other people's, and one file must not take the others with it.
pub fn guarded(file: &str, parse: impl FnOnce() -> Result<Contents, ReadError>) -> Contents {
    match panic::catch_unwind(panic::AssertUnwindSafe(parse)) {
        Ok(read) => read.unwrap_or_else(|error| Contents::unreadable(file, &error)),
        Err(_) => Contents::broken(file, format!("{file}: the parser failed on this file")),
    }
}
