//! The last good Corefile, in the data directory, for a start after a bad edit.
//!
//! The file is a line with a checksum, and then JSON with the text of the Corefile and its imports.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use tokio::sync::watch;
use tokio::task::spawn_blocking;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;
use xxhash_rust::xxh3::xxh3_64;

use crate::atomic_file::{self, Readers};
use crate::config::corefile::Texts;

const FILE: &str = "corefile";
/// How long a start or a reload waits for the disk.
const DISK_TIMEOUT: Duration = Duration::from_secs(1);

fn checksum(body: &str) -> String {
    format!("{:016x}", xxh3_64(body.as_bytes()))
}

/// Returns `None` if nothing whole is kept.
pub fn read(directory: &Path) -> Option<Texts> {
    let text = fs::read_to_string(directory.join(FILE)).ok()?;
    let (sum, body) = text.split_once('\n')?;
    serde_json::from_str(body)
        .ok()
        .filter(|_| sum == checksum(body))
}

fn write(directory: &Path, texts: &Texts) -> io::Result<()> {
    if read(directory).as_ref() == Some(texts) {
        return Ok(());
    }
    let (path, body) = (directory.join(FILE), serde_json::to_string(texts)?);
    fs::create_dir_all(directory)?;
    let text = format!("{}\n{body}", checksum(&body));
    atomic_file::replace(&path, Readers::Owner, |new| fs::write(new, text))
}

/// Writes one version at a time, so a disk that hangs holds up nothing else.
pub struct LastGoodWriter {
    wanted: watch::Sender<Texts>,
    tried: watch::Receiver<()>,
    _task: AbortOnDropHandle<()>,
}

impl LastGoodWriter {
    pub fn start(directory: PathBuf) -> Self {
        let (wanted, mut versions) = watch::channel(Texts::default());
        let (has_tried, tried) = watch::channel(());
        let run = async move {
            while versions.changed().await.is_ok() {
                let (directory, texts) = (directory.clone(), versions.borrow_and_update().clone());
                if let Ok(Err(error)) = spawn_blocking(move || write(&directory, &texts)).await {
                    tracing::warn!(%error, "cannot keep the Corefile in the data directory");
                }
                has_tried.send_replace(());
            }
        };
        let _task = AbortOnDropHandle::new(tokio::spawn(run));
        Self {
            wanted,
            tried,
            _task,
        }
    }

    pub async fn keep(&mut self, texts: Texts) {
        self.tried.mark_unchanged();
        self.wanted.send_replace(texts);
        // It is still written when the disk is back.
        let _ = timeout(DISK_TIMEOUT, self.tried.changed()).await;
    }
}
