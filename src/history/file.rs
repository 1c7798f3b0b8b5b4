//! The history in the data directory.
//!
//! The file is a line that names its format, and then each frame as its length, a checksum and
//! MessagePack. It is only appended to, without fsync, and is written afresh when half of it is
//! out of date. Whatever follows a damaged frame is passed over.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, BufWriter, ErrorKind, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use tokio::sync::oneshot;
use tokio::time::timeout;
use xxhash_rust::xxh3::xxh3_64;

use super::{Frame, History, Limits};
use crate::model::encode;

const FILE: &str = "history";
pub(super) const HEAD: &[u8] = b"bcsdns history 1\n";
/// How long a start waits for the disk, and longer if the history may be large.
const READ_TIMEOUT: Duration = Duration::from_secs(1);
const SLOWEST_BYTES_PER_SECOND: usize = 16 << 20;
const STOP_TIMEOUT: Duration = Duration::from_secs(1);
const RETRY_AFTER: Duration = Duration::from_secs(10);
/// A file may be this much larger than twice the history, so that a small one is seldom rewritten.
const SLACK_BYTES: usize = 64 << 10;

fn read_frame(file: &mut impl Read) -> Option<Frame> {
    let (mut length, mut checksum, mut body) = ([0; 4], [0; 8], Vec::new());
    file.read_exact(&mut length).ok()?;
    file.read_exact(&mut checksum).ok()?;
    let mut rest = file.take(u32::from_be_bytes(length).into());
    rest.read_to_end(&mut body).ok()?;
    (xxh3_64(&body) == u64::from_be_bytes(checksum)).then(|| rmp_serde::from_slice(&body).ok())?
}

/// The latest frames that fit in `limits`, up to the first that cannot be read.
pub(super) fn read_frames(file: impl Read, limits: Limits) -> Vec<Frame> {
    let (mut file, mut head) = (BufReader::new(file), [0; HEAD.len()]);
    if file.read_exact(&mut head).is_err() || head != HEAD {
        tracing::warn!("the stored history is damaged or of a later release, so a new one begins");
        return Vec::new();
    }
    let (mut frames, mut bytes) = (VecDeque::<Frame>::new(), 0);
    while !file.fill_buf().is_ok_and(<[u8]>::is_empty) {
        let Some(frame) = read_frame(&mut file) else {
            let after = frames.back().map(|last| last.at.to_string());
            tracing::warn!(
                after,
                "the end of the stored history is cut off or damaged, and is left out"
            );
            break;
        };
        bytes += frame.bytes();
        frames.push_back(frame);
        while bytes > limits.bytes
            && let Some(first) = frames.pop_front()
        {
            bytes -= first.bytes();
        }
    }
    frames.into()
}

/// Runs `work` on a thread that nobody waits for. The runtime's would hold up its shutdown if a disk hangs.
fn detach<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> io::Result<oneshot::Receiver<T>> {
    let (sender, outcome) = oneshot::channel();
    let thread = std::thread::Builder::new().name("history".into());
    thread.spawn(move || drop(sender.send(work())))?;
    Ok(outcome)
}

/// The frames that a data directory has. Queries wait for this, so a disk that is too slow costs
/// the history.
pub async fn read(directory: &Path, limits: Limits) -> Vec<Frame> {
    let path = directory.join(FILE);
    let reading = async {
        let frames = detach(move || Ok(read_frames(File::open(path)?, limits)))?;
        let patience =
            READ_TIMEOUT + Duration::from_secs((limits.bytes / SLOWEST_BYTES_PER_SECOND) as u64);
        timeout(patience, frames).await?.map_err(io::Error::other)?
    };
    reading.await.unwrap_or_else(|error: io::Error| {
        if !matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) {
            tracing::warn!(%error, "cannot read the stored history, so a new one begins");
        }
        Vec::new()
    })
}

/// Removes the file, for a node that keeps no history any more.
pub fn discard(directory: &Path) -> io::Result<()> {
    let path = std::path::absolute(directory)?.join(FILE);
    detach(move || fs::remove_file(path)).map(drop)
}

/// Returns how many bytes they took.
pub(super) fn write_frames(
    file: impl Write,
    frames: &[Arc<Frame>],
    is_new: bool,
) -> io::Result<usize> {
    let (mut file, mut bytes) = (BufWriter::new(file), 0);
    file.write_all(if is_new { HEAD } else { &[] })?;
    for body in frames.iter().map(encode) {
        bytes += write_sealed(&mut file, &body)?;
    }
    file.flush().map(|()| bytes)
}

/// Writes one frame's body after its length and checksum, and returns how many bytes that took.
pub(super) fn write_sealed(file: &mut impl Write, body: &[u8]) -> io::Result<usize> {
    let length = u32::try_from(body.len()).map_err(io::Error::other)?;
    let parts = [
        &length.to_be_bytes()[..],
        &xxh3_64(body).to_be_bytes(),
        body,
    ];
    parts.iter().try_for_each(|part| file.write_all(part))?;
    Ok(parts.iter().map(|part| part.len()).sum())
}

/// What the file has.
#[derive(Clone, Copy)]
struct Written {
    /// The number of the frame after its last, counted from the start of the history.
    end: u64,
    bytes: usize,
}

struct Scribe {
    history: Arc<History>,
    path: PathBuf,
    may_write: Box<dyn Fn() -> bool + Send>,
    /// It is `None` if the file must be written afresh.
    written: Option<Written>,
}

impl Scribe {
    /// Waits for frames that the file lacks, but no less than until `earliest`. If they do not follow
    /// what it has, `written` is then `None`. Also returns their end, and whether they are the last.
    fn next_frames(&mut self, earliest: Instant) -> (Vec<Arc<Frame>>, u64, bool) {
        let (history, mut inner) = (&self.history, self.history.lock());
        loop {
            let end = inner.dropped + inner.frames.len() as u64;
            let is_of_use =
                |it: &Written| it.end >= inner.dropped && it.bytes <= 2 * inner.bytes + SLACK_BYTES;
            self.written = self.written.filter(is_of_use);
            let held = self
                .written
                .map_or(0, |it| (it.end - inner.dropped) as usize);
            let lacking = inner
                .frames
                .range(held..)
                .filter(|_| inner.stored.is_none());
            let is_due = Instant::now() >= earliest && lacking.clone().next().is_some();
            if is_due || inner.is_closed {
                return (lacking.cloned().collect(), end, inner.is_closed);
            }
            let woken = history.changed.wait_timeout(inner, RETRY_AFTER);
            inner = woken.unwrap_or_else(PoisonError::into_inner).0;
        }
    }

    fn write(&self, frames: &[Arc<Frame>]) -> io::Result<usize> {
        if let Some(written) = self.written {
            let file = File::options().append(true).open(&self.path)?;
            return Ok(written.bytes + write_frames(file, frames, false)?);
        }
        let new = self.path.with_added_extension("new");
        let bytes = write_frames(File::create(&new)?, frames, true);
        // On a full disk, the log needs the room more.
        let bytes = bytes.inspect_err(|_| drop(fs::remove_file(&new)))?;
        fs::rename(new, &self.path).map(|()| bytes)
    }

    fn run(mut self) {
        let (mut earliest, mut is_failing) = (Instant::now(), false);
        loop {
            let (frames, end, are_last) = self.next_frames(earliest);
            let outcome = (!frames.is_empty() && (self.may_write)()).then(|| self.write(&frames));
            if let Some(Err(error)) = outcome.as_ref().filter(|_| !is_failing) {
                tracing::warn!(%error, "cannot keep the history in the data directory; it stays in memory");
            }
            is_failing = matches!(outcome, Some(Err(_)));
            self.written = outcome
                .and_then(Result::ok)
                .map(|bytes| Written { end, bytes });
            if are_last {
                return;
            } else if self.written.is_none() {
                earliest = Instant::now() + RETRY_AFTER;
            }
        }
    }
}

/// Writes the history on a thread of its own, so a disk that hangs holds up nothing else.
pub struct HistoryWriter {
    history: Arc<History>,
    finished: oneshot::Receiver<()>,
}

impl HistoryWriter {
    /// `may_write` says whether the directory is this node's. Any other is left untouched.
    pub fn start(
        history: Arc<History>,
        directory: &Path,
        may_write: impl Fn() -> bool + Send + 'static,
    ) -> io::Result<Self> {
        let scribe = Scribe {
            history: Arc::clone(&history),
            // A program that embeds the server may change its working directory.
            path: std::path::absolute(directory)?.join(FILE),
            may_write: Box::new(may_write),
            written: None,
        };
        let finished = detach(move || scribe.run())?;
        Ok(Self { history, finished })
    }

    /// Writes what is left, unless the disk takes too long.
    pub async fn finish(mut self) {
        self.history.close(SystemTime::now().into());
        let _ = timeout(STOP_TIMEOUT, &mut self.finished).await;
    }
}

impl Drop for HistoryWriter {
    fn drop(&mut self) {
        self.history.close(SystemTime::now().into());
    }
}
