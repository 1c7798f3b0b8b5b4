//! Makes changes durable and ordered: an openraft group, with its log and snapshots in redb.
//!
//! openraft's types stay inside this module, and out of the bytes on disk.

mod compaction;
mod data_dir;
mod disk;
mod dry_run;
mod format;
mod leadership;
mod log;
mod machine;
mod network;
mod types;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use arc_swap::ArcSwap;
use openraft::async_runtime::WatchReceiver;
use openraft::{Config, ServerState, SnapshotPolicy};
use serde::Serialize;
use tokio_util::task::AbortOnDropHandle;

pub use data_dir::OpenError;
pub use leadership::Leadership;
pub use machine::Applied;

use crate::store::Writer;
use disk::Disk;
use types::{Member, Raft};

pub struct Replica {
    raft: Raft,
    name: String,
    applied: Arc<ArcSwap<Applied>>,
    _compaction: AbortOnDropHandle<()>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Leader,
    Follower,
    Candidate,
    Learner,
}

/// The group as this node sees it. Nodes go by the names that people gave them.
#[derive(Debug, Serialize)]
pub struct GroupStatus {
    pub node: String,
    pub role: Role,
    pub leader: Option<String>,
    pub term: u64,
    pub members: Vec<MemberStatus>,
    /// Why the log has stopped, if it has. What was applied is still served.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

#[derive(Debug, Serialize)]
pub struct MemberStatus {
    pub node: String,
    pub voter: bool,
}

impl Replica {
    /// Opens the data directory, founding a group of one if it is new. On return `store` holds
    /// the last applied state, whether or not there is a leader.
    pub async fn open(directory: &Path, name: &str, store: Writer) -> Result<Self, OpenError> {
        let path = directory.to_owned();
        let opened = tokio::task::spawn_blocking(move || Disk::open(&path)).await;
        let disk = Arc::new(opened.map_err(|panic| OpenError::damaged(directory, panic))??);
        let machine = machine::Machine::new(Arc::clone(&disk), store);
        let applied = machine.applied();

        let id = disk.identity().node;
        let log = log::Log::new(Arc::clone(&disk));
        let raft = Raft::new(id, Arc::new(config()), network::NoPeers, log, machine).await;
        let raft = raft.map_err(|error| OpenError::damaged(directory, error))?;

        let start = async {
            if !raft.is_initialized().await? {
                let founder = BTreeMap::from([(id, Member::named(name))]);
                raft.initialize(founder).await?;
            } else if raft.voter_ids().eq([id]) {
                // Nobody else can lead, so there is no reason to wait for a timeout.
                raft.trigger().elect(false).await?;
            }
            Ok::<_, Box<dyn std::error::Error + Send + Sync>>(())
        };
        if let Err(error) = start.await {
            // What is stored is still worth serving, for instance from a full disk.
            tracing::error!(error = error.to_string(), "cannot start the log");
        }

        let compaction = tokio::spawn(compaction::run(raft.clone(), disk));
        Ok(Self {
            raft,
            name: name.to_owned(),
            applied,
            _compaction: AbortOnDropHandle::new(compaction),
        })
    }

    pub fn applied(&self) -> Arc<Applied> {
        self.applied.load_full()
    }

    pub fn status(&self) -> GroupStatus {
        let metrics = self.raft.metrics().borrow_watched().clone();
        let membership = metrics.membership_config.membership();
        let name = |id| match id == metrics.id {
            true => Some(self.name.clone()),
            false => Some(membership.get_node(&id)?.name.clone()),
        };
        let members = membership.nodes().map(|(&id, _)| MemberStatus {
            node: name(id).unwrap_or_default(),
            voter: membership.voter_ids().any(|voter| voter == id),
        });
        let error = metrics.running_state.as_ref().err();
        GroupStatus {
            node: self.name.clone(),
            role: match metrics.state {
                ServerState::Leader => Role::Leader,
                ServerState::Candidate => Role::Candidate,
                ServerState::Learner => Role::Learner,
                ServerState::Follower | ServerState::Shutdown => Role::Follower,
            },
            leader: (metrics.current_leader.filter(|_| error.is_none())).and_then(name),
            term: metrics.current_term,
            members: members.collect(),
            error: error.map(ToString::to_string),
        }
    }

    pub async fn shutdown(&self) {
        if let Err(error) = self.raft.shutdown().await {
            tracing::warn!(%error, "the log did not stop cleanly");
        }
    }
}

fn config() -> Config {
    Config {
        cluster_name: "bcsdns".into(),
        heartbeat_interval: 200,
        election_timeout_min: 800,
        election_timeout_max: 1200,
        // A restored leader would skip the election, and with it the signal to start the sources.
        enable_leader_restore: Some(false),
        // openraft counts entries, which differ in size a thousandfold. See `compaction`.
        snapshot_policy: SnapshotPolicy::Never,
        max_in_snapshot_log_to_keep: u64::MAX,
        ..Config::default()
    }
}

#[cfg(test)]
mod tests;
