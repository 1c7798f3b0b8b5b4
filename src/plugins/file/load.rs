//! Reads a master file, and keeps its last good version for as long as a block serves it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::Duration;

use crate::config::corefile::Files;
use crate::config::watched::Seen;
use crate::model::Name;
use crate::source::read_zone;
use crate::store::ZoneIndex;

#[derive(Clone, Default)]
struct Kept(BTreeMap<(PathBuf, Name), Loaded>);

#[derive(Clone)]
struct Loaded {
    index: Weak<ZoneIndex>,
    /// The file and those that it includes, as they were when they were last read.
    seen: Seen,
    problem: Option<Problem>,
}

/// What is wrong with the file of a zone that is served all the same.
#[derive(Debug, Clone, thiserror::Error)]
pub enum Problem {
    /// The rest of the file is served.
    #[error("{0}")]
    Partial(String),
    /// The next start would not serve all that is served now.
    #[error("{0}")]
    Outdated(String),
}

#[derive(Debug, Clone, thiserror::Error)]
pub enum Unusable {
    /// The file is missing or cannot be read, which may pass.
    #[error("{0}")]
    Unopened(String),
    #[error("{0}")]
    Broken(String),
}

/// Forgets the zones that no block serves any more.
pub fn tidy(files: &mut Files) {
    let Kept(zones) = files.kept.get_or_insert_default();
    zones.retain(|_, zone| zone.index.strong_count() > 0);
}

/// The zone, and what is wrong with its file. A zero `interval` means that it is read only once.
pub fn zone(
    Files { watched, kept }: &mut Files,
    path: &Path,
    origin: &Name,
    interval: Duration,
) -> Result<(Arc<ZoneIndex>, Option<Problem>), Unusable> {
    let (Kept(zones), key) = (
        kept.get_or_insert_default(),
        (path.to_owned(), origin.clone()),
    );
    let last = zones
        .remove(&key)
        .and_then(|last| Some((last.index.upgrade()?, last)));
    let includes = last.iter().flat_map(|(_, last)| last.seen.iter().skip(1));
    let all = [path]
        .into_iter()
        .chain(includes.map(|(path, _)| path.as_path()));
    let mut seen: Seen = all
        .flat_map(|each| watched.add_file(each, interval))
        .collect();
    let (index, problem) = match last {
        Some((index, last)) if last.seen == seen || interval.is_zero() => (index, last.problem),
        last => {
            let last = last.map(|(index, _)| index);
            let read = read_zone(path, origin, last.as_deref().map(ZoneIndex::zone));
            seen.truncate(1);
            for include in read.includes {
                watched.add_read_file(include.clone(), interval);
                seen.push(include);
            }
            let index = read.zone.map(Into::into).and_then(ZoneIndex::new);
            let problem = read.problem;
            match (index.map(Arc::new), last) {
                (Some(index), _) if read.is_restored => (index, problem.map(Problem::Outdated)),
                (Some(index), _) => (index, problem.map(Problem::Partial)),
                (None, Some(last)) => {
                    let note = |cause| format!("{cause}; the last good version is served");
                    (last, problem.map(note).map(Problem::Outdated))
                }
                (None, None) if read.is_unopened => {
                    return Err(Unusable::Unopened(problem.unwrap_or_default()));
                }
                (None, None) => return Err(Unusable::Broken(problem.unwrap_or_default())),
            }
        }
    };
    let loaded = Loaded {
        index: Arc::downgrade(&index),
        seen,
        problem: problem.clone(),
    };
    zones.insert(key, loaded);
    Ok((index, problem))
}
