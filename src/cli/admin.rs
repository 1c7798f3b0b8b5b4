//! The commands that talk to a running server.

use std::fs;
use std::io::{self, Write};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use hyper::body::Bytes;
use hyper::{Method, Request, header};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;
use tabwriter::TabWriter;

use super::Failure;
use crate::api::read_token;
use crate::http::Connection;
use crate::replica::Backup;

const MAX_REPLY_BYTES: usize = 1 << 30;
/// Longer than a server takes to give up on a change itself.
const TIMEOUT: Duration = Duration::from_secs(40);

#[derive(clap::Args)]
pub struct Target {
    /// The HTTP address of any member
    #[arg(long, env = "BCSDNS_HTTP", value_name = "ADDR", global = true)]
    #[arg(default_value = "127.0.0.1:9153", value_parser = crate::config::address)]
    http: SocketAddr,
    /// A file with the server's token, if it has one
    #[arg(
        long,
        env = "BCSDNS_API_TOKEN_FILE",
        value_name = "FILE",
        global = true
    )]
    api_token_file: Option<PathBuf>,
    /// A table for people, or JSON for scripts
    #[arg(
        short,
        long,
        value_name = "FORMAT",
        default_value = "table",
        global = true
    )]
    output: Output,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Output {
    Table,
    Json,
}

#[derive(clap::Subcommand)]
pub enum MemberCommand {
    /// List the members
    List,
    /// Take a member out of the group, unless that would break the quorum
    Remove { node: String },
    /// Give a learner a vote
    Promote { node: String },
    /// Make a voter the leader
    Transfer { node: String },
}

#[derive(clap::Subcommand)]
pub enum SnapshotCommand {
    /// Copy a running node's records to a file; it needs no quorum
    Save { file: PathBuf },
    /// Make an empty data directory a new group of one, with a file's records
    Restore {
        file: PathBuf,
        /// The directory
        #[arg(
            long,
            env = "BCSDNS_DATA_DIR",
            value_name = "DIR",
            default_value = "data"
        )]
        data_dir: PathBuf,
    },
}

impl Target {
    fn call(&self, method: Method, path: &str) -> Result<Bytes, Failure> {
        let mut request = Request::builder().method(method).uri(path);
        if let Some(file) = &self.api_token_file {
            let value = format!("Bearer {}", read_token(file)?);
            request = request.header(header::AUTHORIZATION, value);
        }
        // A server's own setting may name every address, which means this machine.
        let address = match self.http.ip().is_unspecified() {
            true => ([127, 0, 0, 1], self.http.port()).into(),
            false => self.http,
        };
        let exchange = async {
            let stream = tokio::net::TcpStream::connect(address).await?;
            Connection::over(stream)
                .await?
                .send(request, Vec::new(), MAX_REPLY_BYTES)
                .await
        };
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        let runtime = runtime.enable_all().build()?;
        let reply = runtime.block_on(async { tokio::time::timeout(TIMEOUT, exchange).await? });
        let (status, body) = reply.map_err(|cause| {
            format!("cannot reach bcsdns at {address}: {cause}; give its address with --http")
        })?;
        if status.is_success() {
            return Ok(body);
        }
        let body: Value = serde_json::from_slice(&body).unwrap_or_default();
        Err(match body.get("error") {
            Some(why) => cell(why).into(),
            None => format!("{address} answered {status}").into(),
        })
    }

    fn fetch_status(&self) -> Result<Value, Failure> {
        let body = self.call(Method::GET, "/v1/status")?;
        serde_json::from_slice(&body).map_err(|_| format!("{} is no bcsdns", self.http).into())
    }

    pub fn snapshot(&self, command: &SnapshotCommand) -> Result<(), Failure> {
        let (SnapshotCommand::Save { file } | SnapshotCommand::Restore { file, .. }) = command;
        let unusable = |cause: &dyn std::error::Error| format!("cannot use {file:?}: {cause}");
        let bytes = match command {
            SnapshotCommand::Save { .. } => self.call(Method::GET, "/v1/snapshot")?,
            SnapshotCommand::Restore { .. } => fs::read(file).map_err(|e| unusable(&e))?.into(),
        };
        let backup = Backup::decode(&bytes).map_err(|cause| unusable(&cause))?;
        let objects = backup.object_count();
        let done = match command {
            SnapshotCommand::Save { .. } => {
                replace(file, &bytes).map_err(|cause| unusable(&cause))?;
                let status = self.fetch_status()?;
                let doubt =
                    "; it has no leader, so another node may have more: compare their `applied`";
                let doubt = if status["leader"].is_null() {
                    doubt
                } else {
                    ""
                };
                format!(
                    "saved {objects} objects to {file:?}, from a node at entry {}{doubt}",
                    status["applied"]
                )
            }
            SnapshotCommand::Restore { data_dir, .. } => {
                tokio::runtime::Runtime::new()?.block_on(backup.restore(data_dir))?;
                format!("restored {objects} objects into {data_dir:?}, as a new group of one")
            }
        };
        self.print(
            &serde_json::json!({ "objects": objects }),
            &[vec![vec![done]]],
        )
    }

    fn print(&self, json: &Value, tables: &[Vec<Vec<String>>]) -> Result<(), Failure> {
        if self.output == Output::Json {
            return Ok(writeln!(io::stdout(), "{json:#}")?);
        }
        let line = |row: &Vec<String>| row.join("\t").trim_end().to_owned() + "\n";
        let tables = tables.iter().map(|rows| rows.iter().map(line).collect());
        let mut out = TabWriter::new(io::stdout());
        out.write_all(tables.collect::<Vec<String>>().join("\n").as_bytes())?;
        Ok(out.flush()?)
    }

    pub fn status(&self) -> Result<(), Failure> {
        let status = self.fetch_status()?;
        let keys =
            "node role leader term ready applied digest error joinError reloadError".split(' ');
        let summary = keys.filter(|key| status.get(key).is_some());
        let summary = summary.map(|key| vec![key.into(), cell(&status[key])]);
        let columns = [
            "name",
            "state",
            "objects",
            "ageSeconds",
            "rejected",
            "error",
        ];
        let sources = table(&status["sources"], &columns);
        let upstreams = table(&status["upstreams"], &["address", "domain", "state"]);
        let mut tables = vec![summary.collect(), members(&status), sources];
        tables.extend((upstreams.len() > 1).then_some(upstreams));
        self.print(&status, &tables)
    }

    pub fn member(&self, command: &MemberCommand) -> Result<(), Failure> {
        let (method, node, action, done) = match command {
            MemberCommand::List => {
                let status = self.fetch_status()?;
                return self.print(&status["members"], &[members(&status)]);
            }
            MemberCommand::Remove { node } => (Method::DELETE, node, "", "removed"),
            MemberCommand::Promote { node } => (Method::POST, node, "/promote", "voter"),
            MemberCommand::Transfer { node } => (Method::POST, node, "/lead", "leader"),
        };
        let name = utf8_percent_encode(node, NON_ALPHANUMERIC);
        self.call(method, &format!("/v1/members/{name}{action}"))?;
        let json = serde_json::json!({ "node": node, "now": done });
        self.print(&json, &[vec![vec![format!("{node} is now: {done}")]]])
    }
}

/// An earlier backup of that name stays whole until the new one is.
fn replace(file: &Path, bytes: &[u8]) -> io::Result<()> {
    let new = file.with_added_extension("new");
    fs::write(&new, bytes)?;
    fs::File::open(&new)?.sync_all()?;
    fs::rename(new, file)
}

fn members(status: &Value) -> Vec<Vec<String>> {
    let columns = ["node", "voter", "address", "lag", "error"];
    table(&status["members"], &columns)
}

fn table(items: &Value, columns: &[&str]) -> Vec<Vec<String>> {
    let heading = |column: &&str| column.replace("Seconds", "(s)").to_uppercase();
    let row = |item: &Value| columns.iter().map(|key| cell(&item[key])).collect();
    let rows = items.as_array().into_iter().flatten().map(row);
    let heading = std::iter::once(columns.iter().map(heading).collect());
    heading.chain(rows).collect()
}

fn cell(value: &Value) -> String {
    match value {
        Value::Null => "-".into(),
        Value::String(text) => text.replace(char::is_control, "\u{fffd}"),
        Value::Array(items) => items.len().to_string(),
        other => other.to_string(),
    }
}
