//! A line of JSON for each reply. A thread of its own writes them, and what it cannot keep up
//! with is dropped and counted, so no answer waits for a disk or a pipe.

use std::fs::OpenOptions;
use std::io::{self, Write};
use std::net::{IpAddr, SocketAddr};
use std::os::unix::fs::FileTypeExt;
use std::path::Path;
use std::sync::mpsc::{self, Receiver, SyncSender, TryRecvError};
use std::time::{Duration, SystemTime};

use hickory_server::net::xfer::Protocol;
use hickory_server::proto::op::ResponseCode;
use hickory_server::proto::rr::RecordType;
use prometheus::IntCounter;
use serde::Serialize;
use smallvec::SmallVec;
use tokio::sync::oneshot;

use crate::metrics::rcode_name;
use crate::model::Name;
use crate::wire::{self, HEADER_LEN, QUESTION_TAIL_LEN};

const QUEUE_LINES: usize = 16_384;
/// The writer looks this often instead of being woken, which would cost a query a system call.
const POLL: Duration = Duration::from_millis(10);
const LINES_PER_WRITE: u64 = 256;
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

pub struct QueryLog {
    queue: SyncSender<Message>,
    dropped: IntCounter,
}

enum Message {
    Reply(Entry),
    Flush(oneshot::Sender<()>),
}

struct Entry {
    at: SystemTime,
    client: SocketAddr,
    protocol: Protocol,
    took: Duration,
    size: usize,
    /// The upper bits of the response code.
    extended_code: u8,
    /// The reply's header and question.
    head: SmallVec<[u8; 96]>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Line {
    time: String,
    client: IpAddr,
    port: u16,
    proto: &'static str,
    name: Option<String>,
    r#type: Option<String>,
    rcode: &'static str,
    answers: u16,
    truncated: bool,
    size: usize,
    seconds: f64,
}

impl QueryLog {
    /// Appends to the file, or with `-` writes to standard output.
    pub fn open(path: &Path, dropped: IntCounter) -> io::Result<Self> {
        let (file, mut options) = (path.to_owned(), OpenOptions::new());
        options.create(true).append(true);
        // Opening a pipe waits for its reader, so only the writer's thread may.
        if path != "-" && !path.metadata().is_ok_and(|file| file.file_type().is_fifo()) {
            options.open(path)?;
        }
        let ((queue, messages), lost) = (mpsc::sync_channel(QUEUE_LINES), dropped.clone());
        let write = move || match (file != Path::new("-")).then(|| options.open(&file)) {
            None => write_lines(&messages, io::stdout(), &lost),
            Some(Ok(file)) => write_lines(&messages, file, &lost),
            Some(Err(error)) => tracing::error!(%error, "cannot open the query log"),
        };
        std::thread::Builder::new()
            .name("query-log".into())
            .spawn(write)?;
        Ok(Self { queue, dropped })
    }

    /// `reply` is one of ours.
    pub fn record(&self, client: SocketAddr, protocol: Protocol, reply: &[u8], took: Duration) {
        let end = wire::question_end(reply).unwrap_or(HEADER_LEN);
        let (head, records) = reply.split_at_checked(end).unwrap_or((reply, &[]));
        let entry = Entry {
            at: SystemTime::now(),
            client,
            protocol,
            took,
            size: reply.len(),
            // A reply that has such a code has no record but OPT.
            extended_code: match *records {
                [0, 0, 41, _, _, code, ..] => code,
                _ => 0,
            },
            head: SmallVec::from_slice(head),
        };
        if self.queue.try_send(Message::Reply(entry)).is_err() {
            self.dropped.inc();
        }
    }

    /// Waits, but not for long, until the lines so far are written.
    pub async fn flush(&self) {
        let (sender, written) = oneshot::channel();
        if self.queue.try_send(Message::Flush(sender)).is_ok() {
            let _ = tokio::time::timeout(FLUSH_TIMEOUT, written).await;
        }
    }
}

impl Entry {
    fn line(&self) -> Option<Line> {
        let (header, question) = self.head.split_first_chunk::<HEADER_LEN>()?;
        let question = question.split_last_chunk::<QUESTION_TAIL_LEN>();
        let qtype = question.and_then(|(_, tail)| wire::read_u16(tail, 0));
        Some(Line {
            time: humantime::format_rfc3339_micros(self.at.max(SystemTime::UNIX_EPOCH)).to_string(),
            client: self.client.ip().to_canonical(),
            port: self.client.port(),
            proto: if self.protocol == Protocol::Udp {
                "udp"
            } else {
                "tcp"
            },
            name: question.and_then(|(name, _)| Some(Name::from_wire(name).ok()?.to_string())),
            r#type: qtype.map(|number| match RecordType::from(number) {
                RecordType::Unknown(_) => format!("TYPE{number}"),
                known => known.to_string(),
            }),
            rcode: rcode_name(match (self.extended_code, header[3] & wire::RCODE) {
                // hickory would read it as TSIG's code of the same number.
                (1, 0) => ResponseCode::BADVERS,
                (high, low) => ResponseCode::from(high, low),
            }),
            answers: wire::read_u16(header, wire::ANCOUNT)?,
            truncated: header[2] & wire::TC != 0,
            size: self.size,
            seconds: self.took.as_micros() as f64 / 1e6,
        })
    }
}

fn write_lines(messages: &Receiver<Message>, mut out: impl Write, dropped: &IntCounter) {
    let (mut text, mut lines, mut failing) = (Vec::new(), 0, false);
    loop {
        let message = messages.try_recv();
        if let Ok(Message::Reply(entry)) = &message {
            // Writing to a vector cannot fail.
            let _ = serde_json::to_writer(&mut text, &entry.line());
            text.push(b'\n');
            lines += 1;
            if lines < LINES_PER_WRITE {
                continue;
            }
        }
        if lines > 0 {
            let result = out.write_all(&text).and_then(|()| out.flush());
            if let Err(error) = &result {
                dropped.inc_by(lines);
                if !failing {
                    tracing::warn!(%error, "cannot write the query log");
                }
            }
            (lines, failing) = (0, result.is_err());
            text.clear();
        }
        match message {
            Ok(Message::Reply(_)) => {}
            Ok(Message::Flush(done)) => _ = done.send(()),
            Err(TryRecvError::Empty) => std::thread::sleep(POLL),
            Err(TryRecvError::Disconnected) => return,
        }
    }
}
