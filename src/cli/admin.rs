//! The commands that show and manage a running group.

use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::{fs, io};

use hyper::Method;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

use super::Failure;
use super::client::{Target, cell, table};
use crate::atomic_file::{self, Readers};
use crate::replication::Backup;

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
    /// Copy a running node's records to a file, or with - to standard output; it needs no quorum
    Save { file: PathBuf },
    /// Make an empty data directory a new group of one, with a file's records; - is standard input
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
    pub fn snapshot(&self, command: &SnapshotCommand) -> Result<(), Failure> {
        let (SnapshotCommand::Save { file } | SnapshotCommand::Restore { file, .. }) = command;
        let unusable = |cause: &dyn std::error::Error| format!("cannot use {file:?}: {cause}");
        let is_piped = file == Path::new("-");
        let bytes = match command {
            SnapshotCommand::Save { .. } => self.call(Method::GET, "/v1/snapshot")?,
            SnapshotCommand::Restore { .. } if is_piped => {
                let mut bytes = Vec::new();
                io::stdin().read_to_end(&mut bytes)?;
                bytes.into()
            }
            SnapshotCommand::Restore { .. } => fs::read(file).map_err(|e| unusable(&e))?.into(),
        };
        let backup = Backup::decode(&bytes).map_err(|cause| unusable(&cause))?;
        let objects = backup.object_count();
        let done = match command {
            SnapshotCommand::Save { .. } if is_piped => return Ok(io::stdout().write_all(&bytes)?),
            SnapshotCommand::Save { .. } => {
                atomic_file::replace(file, Readers::AsTheUmaskSays, |new| fs::write(new, &bytes))
                    .map_err(|cause| unusable(&cause))?;
                let status = self.fetch("/v1/status")?;
                let doubt =
                    "; it has no leader, so another node may have more: compare their `applied`";
                let doubt = if status["storageError"].is_string() {
                    "; its data directory fails, so the last custom domains may be missing"
                } else if status["leader"].is_null() {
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

    pub fn status(&self) -> Result<(), Failure> {
        let status = self.fetch("/v1/status")?;
        let keys = "node role leader term followers ready stale applied digest error storageError \
                    joinError reloadError";
        let keys = keys.split(' ');
        let summary = keys.filter(|key| status.get(key).is_some());
        let summary = summary.map(|key| vec![key.into(), cell(&status[key])]);
        let set = [
            ("parent", &status["parent"]["node"]),
            ("phase", &status["statefulSet"]["phase"]),
            ("reason", &status["statefulSet"]["reason"]),
            ("kernel", &status["kernel"]["state"]),
            ("kernelReason", &status["kernel"]["reason"]),
        ];
        let summary = summary.chain(
            set.into_iter()
                .filter(|(_, value)| !value.is_null())
                .map(|(key, value)| vec![key.into(), cell(value)]),
        );
        let columns = [
            "name",
            "state",
            "objects",
            "ageSeconds",
            "rejected",
            "error",
        ];
        // Of the members' many sources, those that need attention.
        let list = |value: &Value| value.as_array().cloned().unwrap_or_default();
        let theirs = list(&status["clusters"])
            .into_iter()
            .flat_map(|cluster| list(&cluster["sources"]));
        let theirs = theirs.filter(|source| {
            source["state"] == "failing"
                || source["state"] == "unconfigured"
                || !list(&source["rejected"]).is_empty()
        });
        let sources = table(
            &list(&status["sources"]).into_iter().chain(theirs).collect(),
            &columns,
        );
        let upstreams = table(&status["upstreams"], &["address", "domain", "state"]);
        let mut tables = vec![summary.collect()];
        tables.extend((status["role"] != "mirror").then(|| members(&status)));
        tables.push(sources);
        let clusters = table(
            &status["clusters"],
            &[
                "id",
                "state",
                "origin",
                "objects",
                "lastHeartbeat",
                "reason",
            ],
        );
        tables.extend((clusters.len() > 2).then_some(clusters));
        tables.extend((upstreams.len() > 1).then_some(upstreams));
        self.print(&status, &tables)
    }

    pub fn member(&self, command: &MemberCommand) -> Result<(), Failure> {
        let (method, node, action, done) = match command {
            MemberCommand::List => {
                let status = self.fetch("/v1/status")?;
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

fn members(status: &Value) -> Vec<Vec<String>> {
    let columns = ["node", "voter", "address", "lag", "error"];
    table(&status["members"], &columns)
}
