//! `bcsdns get -w`: one stream of events, through broken connections and relists.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};
use std::time::Duration;

use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::{Method, StatusCode};
use serde_json::{Value, json};

use super::Get;
use crate::cli::Failure;
use crate::cli::client::{Output, Refused, TIMEOUT, cell};

const RETRY_PAUSE: Duration = Duration::from_secs(1);
/// Of one event.
const MAX_LINE_BYTES: usize = 256 << 20;
/// A column is at least this wide, as its later rows are not known.
const MIN_WIDTH: usize = 12;

struct Printer<'a> {
    get: &'a Get,
    revision: u64,
    widths: Vec<usize>,
    /// The JSON of each object that was printed and not deleted.
    shown: BTreeMap<String, String>,
    /// Those that a relist has not brought yet.
    unconfirmed: BTreeSet<String>,
}

pub async fn follow(get: &Get) -> Result<(), Failure> {
    let mut printer = Printer {
        get,
        revision: 0,
        widths: Vec::new(),
        shown: BTreeMap::new(),
        unconfirmed: BTreeSet::new(),
    };
    let mut last_warning: Option<String> = None;
    loop {
        let path = get.path(
            "/v1/watch",
            &[
                ("bookmarks", "true"),
                ("revision", &printer.revision.to_string()),
            ],
        );
        let why = match get.target.open(Method::GET, &path).await {
            Ok((body, _connection)) => printer.print_stream(body).await?,
            Err(error) if last_warning.is_none() => return Err(error),
            Err(error) => match error.downcast_ref() {
                Some(Refused(StatusCode::GONE, _)) => {
                    (printer.revision, printer.unconfirmed) =
                        (0, printer.shown.keys().cloned().collect());
                    "changes were missed, so the difference follows".into()
                }
                Some(Refused(status, _)) if status.is_client_error() => return Err(error),
                _ => error.to_string(),
            },
        };
        if last_warning.replace(why.clone()).as_ref() != Some(&why) {
            writeln!(io::stderr(), "warning: {why}")?;
        }
        tokio::time::sleep(RETRY_PAUSE).await;
    }
}

impl Printer<'_> {
    /// Returns why the stream ended.
    async fn print_stream(&mut self, mut body: Incoming) -> Result<String, Failure> {
        let mut pending = Vec::new();
        while let Ok(Some(Ok(frame))) = tokio::time::timeout(TIMEOUT, body.frame()).await {
            pending.extend(frame.into_data().unwrap_or_default());
            if pending.len() > MAX_LINE_BYTES {
                return Err("an event is too large".into());
            }
            let (end, mut news) = (
                pending
                    .iter()
                    .rposition(|&byte| byte == b'\n')
                    .map_or(0, |at| at + 1),
                Vec::new(),
            );
            for event in serde_json::Deserializer::from_slice(&pending[..end]).into_iter::<Value>()
            {
                let event = event?;
                if event["type"] == "ERROR" {
                    self.print(&news)?;
                    return Ok(cell(&event["object"]["message"]));
                }
                news.extend(self.news(event));
            }
            pending.drain(..end);
            self.print(&news)?;
        }
        Ok("the connection ended; resuming".into())
    }

    /// What an event adds to all that was printed. The first bookmark ends a relist.
    fn news(&mut self, mut event: Value) -> Vec<Value> {
        self.revision = event["revision"].as_u64().unwrap_or(0);
        if event["type"] == "BOOKMARK" {
            let gone = std::mem::take(&mut self.unconfirmed)
                .into_iter()
                .filter_map(|key| self.shown.remove(&key)?.parse::<Value>().ok());
            return gone.map(|object| json!({"type": "DELETED", "revision": event["revision"], "object": object})).collect();
        }
        let (key, text) = (
            ["cluster", "kind", "namespace", "name", "uid"]
                .map(|each| cell(&event["object"][each]))
                .join("/"),
            event["object"].to_string(),
        );
        self.unconfirmed.remove(&key);
        if event["type"] == "DELETED" {
            self.shown.remove(&key);
        } else if let Some(before) = self.shown.insert(key, text.clone()) {
            event["type"] = "MODIFIED".into();
            return Vec::from_iter((before != text).then_some(event));
        }
        vec![event]
    }

    /// Columns only ever widen.
    fn print(&mut self, events: &[Value]) -> io::Result<()> {
        if self.get.target.output == Output::Json {
            return events
                .iter()
                .try_for_each(|event| writeln!(io::stdout(), "{event}"));
        }
        let row =
            |event: &Value| [vec![cell(&event["type"])], self.get.row(&event["object"])].concat();
        let mut rows = Vec::from_iter(events.iter().map(row));
        if self.widths.is_empty() {
            rows.insert(0, [vec!["EVENT".into()], self.get.headings()].concat());
            self.widths.resize(rows[0].len(), MIN_WIDTH);
        }
        for row in &rows {
            self.widths
                .iter_mut()
                .zip(row)
                .for_each(|(width, text)| *width = text.len().max(*width));
        }
        for row in rows {
            let line: String = row
                .iter()
                .zip(&self.widths)
                .map(|(text, width)| format!("{text:width$}  "))
                .collect();
            writeln!(io::stdout(), "{}", line.trim_end())?;
        }
        Ok(())
    }
}
