//! Calls a running server, and prints what it says.

use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Duration;

use http_body_util::{BodyExt, Limited};
use hyper::body::{Bytes, Incoming};
use hyper::{Method, Request, StatusCode, header};
use serde_json::Value;
use tabwriter::TabWriter;

use super::Failure;
use super::address::HttpAddress;
use crate::config::read_token;
use crate::http::Connection;

pub const MAX_REPLY_BYTES: usize = 1 << 30;
/// Longer than a server takes to give up on a change itself.
pub const TIMEOUT: Duration = Duration::from_secs(40);

#[derive(clap::Args)]
pub struct Target {
    /// The HTTP address of any member, as HOST:PORT
    #[arg(long, env = "BCSDNS_HTTP", value_name = "ADDR", global = true)]
    #[arg(default_value = "127.0.0.1:9153")]
    pub http: HttpAddress,
    /// A file with the server's token, if it has one
    #[arg(
        long,
        env = "BCSDNS_API_TOKEN_FILE",
        value_name = "FILE",
        global = true
    )]
    pub api_token_file: Option<PathBuf>,
    /// A table for people, or JSON for scripts
    #[arg(
        short,
        long,
        value_name = "FORMAT",
        default_value = "table",
        global = true
    )]
    pub output: Output,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Output {
    Table,
    Json,
}

/// The server was reached, and said no.
#[derive(Debug, thiserror::Error)]
#[error("{1}")]
pub struct Refused(pub StatusCode, pub String);

pub fn block_on<T>(work: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
    tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?
        .block_on(work)
}

impl Target {
    /// The body of a success, which lasts as long as its connection.
    pub async fn open(
        &self,
        method: Method,
        path: &str,
    ) -> Result<(Incoming, Connection), Failure> {
        let mut request = Request::builder().method(method).uri(path);
        if let Some(file) = &self.api_token_file {
            let value = format!("Bearer {}", read_token(file)?);
            request = request.header(header::AUTHORIZATION, value);
        }
        let address = &self.http;
        if address.is_https {
            return Err(format!("--http {address}: only `bcsdns domain` speaks HTTPS").into());
        }
        let exchange = async {
            let mut connection = Connection::over(address.connect().await?).await?;
            Ok((connection.begin(request, Vec::new()).await?, connection))
        };
        let reply: io::Result<_> = tokio::time::timeout(TIMEOUT, exchange)
            .await
            .unwrap_or_else(|late| Err(late.into()));
        let (reply, connection) = reply.map_err(|cause| {
            format!("cannot reach bcsdns at {address}: {cause}; give its address with --http")
        })?;
        let (status, body) = (reply.status(), reply.into_body());
        if status.is_success() {
            return Ok((body, connection));
        }
        let body: Value = serde_json::from_slice(&whole(body).await?).unwrap_or_default();
        let why = body
            .get("error")
            .map_or_else(|| format!("{address} answered {status}"), cell);
        Err(Refused(status, why).into())
    }

    pub fn call(&self, method: Method, path: &str) -> Result<Bytes, Failure> {
        block_on(async {
            let (body, _connection) = self.open(method, path).await?;
            whole(body).await
        })
    }

    pub fn fetch(&self, path: &str) -> Result<Value, Failure> {
        self.json(Method::GET, path)
    }

    pub fn json(&self, method: Method, path: &str) -> Result<Value, Failure> {
        let body = self.call(method, path)?;
        serde_json::from_slice(&body).map_err(|_| format!("{} is no bcsdns", self.http).into())
    }

    pub fn print(&self, json: &Value, tables: &[Vec<Vec<String>>]) -> Result<(), Failure> {
        if self.output == Output::Json {
            return Ok(writeln!(io::stdout(), "{json:#}")?);
        }
        let line = |row: &Vec<String>| row.join("\t") + "\n";
        let tables = tables.iter().map(|rows| rows.iter().map(line).collect());
        let mut aligned = Vec::new();
        let mut aligner = TabWriter::new(&mut aligned);
        aligner.write_all(tables.collect::<Vec<String>>().join("\n").as_bytes())?;
        aligner.flush()?;
        for line in String::from_utf8(aligned)?.lines() {
            writeln!(io::stdout(), "{}", line.trim_end())?;
        }
        Ok(())
    }
}

async fn whole(body: Incoming) -> Result<Bytes, Failure> {
    let read = tokio::time::timeout(TIMEOUT, Limited::new(body, MAX_REPLY_BYTES).collect()).await;
    Ok(read??.to_bytes())
}

/// A query string with the parameters that have a value.
pub fn query<'a>(parameters: impl IntoIterator<Item = (&'a str, Option<String>)>) -> String {
    let given = parameters
        .into_iter()
        .filter_map(|(key, value)| Some((key, value?)));
    (form_urlencoded::Serializer::new(String::new()).extend_pairs(given)).finish()
}

/// Names the members that did not answer a request to the group, and returns how many they are.
pub fn say_unanswered(reply: &Value) -> usize {
    let say = |it: &Value| {
        super::say(format_args!(
            "warning: {} is left out: {}",
            cell(&it["node"]),
            cell(&it["error"])
        ))
    };
    items(&reply["unanswered"]).map(say).count()
}

/// A record without its owner, TTL and class. An address needs no type either.
pub fn record_data(record: &Value) -> String {
    let text = cell(record);
    match text.splitn(5, ' ').collect::<Vec<_>>()[..] {
        [_, _, _, "A" | "AAAA", address] => address.into(),
        [_, _, _, rtype, data] => format!("{rtype} {data}"),
        _ => text,
    }
}

/// The items of a list, or none.
pub fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

pub fn table(list: &Value, columns: &[&str]) -> Vec<Vec<String>> {
    let heading = |column: &&str| {
        column
            .replace("Seconds", "(s)")
            .replace("last", "last-")
            .to_uppercase()
    };
    let row = |item: &Value| columns.iter().map(|key| cell(&item[key])).collect();
    let rows = items(list).map(row);
    let heading = std::iter::once(columns.iter().map(heading).collect());
    heading.chain(rows).collect()
}

/// Someone's text, without what would steer a terminal.
pub fn printable(text: &str) -> String {
    text.replace(char::is_control, "\u{fffd}")
}

pub fn cell(value: &Value) -> String {
    match value {
        Value::Null => "-".into(),
        Value::String(text) => printable(text),
        Value::Array(items) => items.len().to_string(),
        other => other.to_string(),
    }
}
