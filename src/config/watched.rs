//! The files that a configuration was read from, and noticing when one changes.
//!
//! They are polled, which also sees a ConfigMap's swapped symlink.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::source::{Fingerprint, fingerprint};

/// How often a file is looked at, unless the Corefile says otherwise.
pub const INTERVAL: Duration = Duration::from_secs(1);
const TICK: Duration = Duration::from_millis(200);
/// A file is read once it has been still for a tick, so that it is not caught half written, or
/// after this many.
const MAX_SETTLE_TICKS: usize = 15;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Target {
    File(PathBuf),
    Glob(String),
}

pub type Seen = Vec<(PathBuf, Fingerprint)>;

fn is_backup(path: &str) -> bool {
    "~ # .bak .old .orig .save .swp .tmp .dpkg-dist .dpkg-old .rpmnew .rpmsave"
        .split(' ')
        .any(|end| path.ends_with(end))
}

impl Target {
    pub fn look(&self) -> Seen {
        let paths = match self {
            Self::File(path) => vec![path.clone()],
            Self::Glob(pattern) => {
                // Editors' backups and a ConfigMap's `..data` are not for importing.
                let options = glob::MatchOptions {
                    require_literal_leading_dot: true,
                    ..glob::MatchOptions::new()
                };
                glob::glob_with(pattern, options)
                    .into_iter()
                    .flatten()
                    .flatten()
                    .filter(|path| {
                        !pattern.ends_with('*')
                            || !is_backup(&path.to_string_lossy().to_lowercase())
                    })
                    .collect()
            }
        };
        let with_fingerprint = |path: PathBuf| (fingerprint(&path), path);
        paths
            .into_iter()
            .map(with_fingerprint)
            .map(|(seen, path)| (path, seen))
            .collect()
    }
}

struct Entry {
    seen: Seen,
    /// It is `None` for a part of the Corefile itself.
    interval: Option<Duration>,
    looked_at: Instant,
}

#[derive(Default)]
pub struct Watched {
    entries: BTreeMap<Target, Entry>,
    /// That of `reload`.
    pub interval: Option<Duration>,
}

impl Watched {
    /// Call it before reading, so that a change in between is seen. A zero interval means never.
    pub fn add(&mut self, target: Target, interval: Option<Duration>) -> Seen {
        let seen = target.look();
        self.insert(target, seen.clone(), interval);
        seen
    }

    fn insert(&mut self, target: Target, seen: Seen, interval: Option<Duration>) {
        if interval != Some(Duration::ZERO) {
            self.entries.entry(target).or_insert(Entry {
                seen,
                interval,
                looked_at: Instant::now(),
            });
        }
    }

    /// For a file that is only found while another is read. `file` has what it was before its own reading.
    pub fn add_read_file(&mut self, file: (PathBuf, Fingerprint), interval: Duration) {
        self.insert(Target::File(file.0.clone()), vec![file], Some(interval));
    }

    /// For a file that the Corefile names.
    pub fn add_file(&mut self, path: &Path, interval: Duration) -> Seen {
        self.add(Target::File(path.into()), Some(interval))
    }

    /// Returns once a file differs from what was read.
    pub async fn changed(&mut self) {
        if self.entries.is_empty() {
            return std::future::pending().await;
        }
        let usual = self.interval.unwrap_or(INTERVAL);
        let differs = |(target, entry): (&Target, &mut Entry)| {
            let is_due = entry.looked_at.elapsed() >= entry.interval.unwrap_or(usual);
            is_due && {
                entry.looked_at = Instant::now();
                target.look() != entry.seen
            }
        };
        while !self.entries.iter_mut().any(differs) {
            sleep(TICK).await;
        }
        let look = || Vec::from_iter(self.entries.keys().map(Target::look));
        for _ in 0..MAX_SETTLE_TICKS {
            let before = look();
            sleep(TICK).await;
            if look() == before {
                break;
            }
        }
    }
}
