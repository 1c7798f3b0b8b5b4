//! `bcsdns get`.

use std::io::{self, Write};
use std::time::Duration;

use http_body_util::BodyExt;
use hyper::{Method, StatusCode};
use serde_json::{Value, json};

use super::Failure;
use super::client::{Output, Refused, TIMEOUT, Target, block_on, cell, items};

const RETRY_PAUSE: Duration = Duration::from_secs(1);
/// Of one event.
const MAX_LINE_BYTES: usize = 256 << 20;
/// A column of a watch is at least this wide, as its later rows are not known.
const MIN_WIDTH: usize = 12;

#[derive(clap::Args)]
pub struct Get {
    kind: Kind,
    /// Such as podIP=10.0.0.7, nodeName=a,b, at=2026-01-31T12:00:00Z or name=web. Deleted pods are
    /// shown only with podIP, at or deleted
    #[arg(value_name = "INDEX=VALUE", value_parser = filter)]
    filters: Vec<(String, String)>,
    /// Only these namespaces, with commas between them
    #[arg(short, long, value_name = "NAME")]
    namespace: Option<String>,
    /// A label selector, as for kubectl
    #[arg(short = 'l', long)]
    selector: Option<String>,
    /// Go on to print each change
    #[arg(short, long)]
    watch: bool,
    #[command(flatten)]
    target: Target,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Kind {
    #[value(alias = "service", alias = "svc")]
    Services,
    #[value(alias = "pod")]
    Pods,
}

fn filter(text: &str) -> Result<(String, String), &'static str> {
    let (index, value) = text
        .split_once('=')
        .ok_or("expected an index and a value, such as name=web")?;
    Ok((index.into(), value.into()))
}

fn few<'a>(values: impl Iterator<Item = &'a Value>) -> String {
    match &Vec::from_iter(values.filter(|each| !each.is_null()).map(cell))[..] {
        [] => "-".into(),
        [a, b, rest @ ..] if rest.len() > 1 => format!("{a},{b},+{}", rest.len()),
        all => all.join(","),
    }
}

impl Kind {
    fn path(self) -> &'static str {
        match self {
            Self::Services => "services",
            Self::Pods => "pods",
        }
    }

    fn headings(self) -> Vec<String> {
        let text = match self {
            Self::Services => "NAMESPACE NAME KIND POINTS-AT ENDPOINTS LEFT-OUT",
            Self::Pods => "NAMESPACE NAME PHASE ADDRESSES NODE SERVICES SINCE UNTIL",
        };
        text.split(' ').map(Into::into).collect()
    }

    fn row(self, it: &Value) -> Vec<String> {
        let mut row = vec![cell(&it["namespace"]), cell(&it["name"])];
        if self == Self::Services {
            let targets = items(&it["addresses"])
                .chain(items(&it["aliases"]))
                .chain([&it["externalName"]]);
            let endpoints = items(&it["endpoints"]).map(|each| &each["address"]);
            row.extend([
                cell(&it["kind"]),
                few(targets),
                few(endpoints),
                cell(&it["leftOut"]),
            ]);
        } else {
            let phase = if it["deleted"] == true {
                "Deleted".into()
            } else {
                cell(&it["phase"])
            };
            let held = items(&it["held"]).last().unwrap_or(&Value::Null);
            row.extend([
                phase,
                few(items(&it["addresses"])),
                cell(&it["nodeName"]),
                few(items(&it["services"])),
            ]);
            row.extend([cell(&held["since"]), cell(&held["until"])]);
        }
        row
    }
}

impl Get {
    fn path(&self, prefix: &str, more: &[(&str, &str)]) -> String {
        let mut query = form_urlencoded::Serializer::new(String::new());
        query.extend_pairs(&self.filters).extend_pairs(more);
        query.extend_pairs(self.namespace.iter().map(|each| ("namespace", each)));
        query.extend_pairs(self.selector.iter().map(|each| ("labelSelector", each)));
        let asks_for_the_past = self
            .filters
            .iter()
            .any(|(index, _)| ["podIP", "at", "deleted"].contains(&&**index));
        if self.kind == Kind::Pods && !asks_for_the_past {
            query.append_pair("deleted", "false");
        }
        format!("{prefix}/{}?{}", self.kind.path(), query.finish())
    }

    pub fn run(&self) -> Result<(), Failure> {
        if self.watch {
            return block_on(self.follow());
        }
        let (mut all, mut next) = (Vec::new(), Some(String::new()));
        while let Some(token) = next {
            let mut page = self
                .target
                .fetch(&self.path("/v1", &[("limit", "5000"), ("continue", &token)]))?;
            all.extend(
                page["items"]
                    .as_array_mut()
                    .map(std::mem::take)
                    .unwrap_or_default(),
            );
            next = page["continue"].as_str().map(Into::into);
        }
        let rows = [self.kind.headings()]
            .into_iter()
            .chain(all.iter().map(|each| self.kind.row(each)))
            .collect();
        self.target.print(&json!({ "items": all }), &[rows])
    }

    /// Resumes a watch that breaks, and begins again where it cannot.
    async fn follow(&self) -> Result<(), Failure> {
        let (mut revision, mut widths) = (0, Vec::new());
        let mut has_connected = false;
        loop {
            let path = self.path(
                "/v1/watch",
                &[("bookmarks", "true"), ("revision", &revision.to_string())],
            );
            let why = match self.target.open(Method::GET, &path).await {
                Ok((body, _connection)) => {
                    has_connected = true;
                    self.print_events(body, &mut revision, &mut widths).await?
                }
                Err(error) if !has_connected => return Err(error),
                Err(error) => match error.downcast_ref() {
                    Some(Refused(StatusCode::GONE, _)) => {
                        revision = 0;
                        "changes were missed, so every match follows again".into()
                    }
                    Some(Refused(status, _)) if status.is_client_error() => return Err(error),
                    _ => error.to_string(),
                },
            };
            writeln!(io::stderr(), "warning: {why}")?;
            tokio::time::sleep(RETRY_PAUSE).await;
        }
    }

    /// Returns why the stream ended.
    async fn print_events(
        &self,
        mut body: hyper::body::Incoming,
        revision: &mut u64,
        widths: &mut Vec<usize>,
    ) -> Result<String, Failure> {
        let mut pending = Vec::new();
        while let Ok(Some(Ok(frame))) = tokio::time::timeout(TIMEOUT, body.frame()).await {
            pending.extend(frame.into_data().unwrap_or_default());
            if pending.len() > MAX_LINE_BYTES {
                return Err("an event is too large".into());
            }
            let (end, mut rows) = (
                pending
                    .iter()
                    .rposition(|&byte| byte == b'\n')
                    .map_or(0, |at| at + 1),
                Vec::new(),
            );
            let mut error = None;
            for event in serde_json::Deserializer::from_slice(&pending[..end]).into_iter::<Value>()
            {
                let event = event?;
                match event["type"].as_str() {
                    Some("ERROR") => error = Some(cell(&event["object"]["message"])),
                    kind => {
                        *revision = event["revision"].as_u64().unwrap_or(0);
                        match (kind, self.target.output) {
                            (Some("BOOKMARK"), _) => {}
                            (_, Output::Json) => writeln!(io::stdout(), "{event}")?,
                            _ => rows.push(
                                [vec![cell(&event["type"])], self.kind.row(&event["object"])]
                                    .concat(),
                            ),
                        }
                    }
                }
            }
            pending.drain(..end);
            self.print_rows(rows, widths)?;
            if let Some(why) = error {
                return Ok(why);
            }
        }
        Ok("the connection ended; resuming".into())
    }

    /// Columns only ever widen.
    fn print_rows(&self, mut rows: Vec<Vec<String>>, widths: &mut Vec<usize>) -> io::Result<()> {
        if widths.is_empty() && self.target.output == Output::Table {
            rows.insert(0, [vec!["EVENT".into()], self.kind.headings()].concat());
            widths.resize(rows[0].len(), MIN_WIDTH);
        }
        for row in &rows {
            widths
                .iter_mut()
                .zip(row)
                .for_each(|(width, text)| *width = text.len().max(*width));
        }
        for row in rows {
            let line: String = row
                .iter()
                .zip(&*widths)
                .map(|(text, width)| format!("{text:width$}  "))
                .collect();
            writeln!(io::stdout(), "{}", line.trim_end())?;
        }
        Ok(())
    }
}
