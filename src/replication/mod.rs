//! Makes changes durable and ordered: an openraft group, with its log in redb.
//! [Mirrors](mirror) follow it without being members.
//!
//! openraft's types stay inside this module, and out of the bytes on disk and on the wire.

mod asking;
mod backup;
mod compaction;
mod data_dir;
mod detached;
mod disk;
mod dry_run;
mod first_opening;
mod format;
#[cfg(any(test, fuzzing))]
#[allow(clippy::expect_used, clippy::unwrap_used)]
pub mod fuzz;
mod health;
mod leadership;
mod log;
mod machine;
mod marks;
mod membership;
mod mirror;
pub mod operator;
mod outage;
mod peer;
mod progress;
mod recovery;
mod releases;
mod renewal;
mod shared;
mod snapshot;
mod status;
mod steering;
mod submit;
mod tail;
mod types;
mod writer;

use std::net::SocketAddr;
use std::ops::Bound;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use openraft::{Config, SnapshotPolicy};
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

pub use backup::Backup;
pub use data_dir::{OpenError, wait_until_free};
pub use detached::{Detached, Patience};
pub use first_opening::FirstOpening;
pub use health::Lag;
pub use leadership::Leadership;
pub use membership::{MAX_VOTERS, ManageError, Request};
pub use mirror::{Answers, Claim, Followers, Mirror, MirrorOptions, ParentStatus, Parents, Pods};
pub use outage::Outage;
pub use peer::{Certificates, Holder, Tls};
pub use progress::Readings;
pub use recovery::Recovery;
pub use renewal::Successor;
pub use status::{GroupStatus, MemberStatus, Role};
pub use steering::{Greeting, Guidance, Heard};
pub use submit::SubmitError;

use crate::model::SourceId;
use crate::state::{Applied, State};
use disk::Disk;
use peer::Peers;
use shared::Core;
use types::{Member, Raft};

/// A leader that has been silent for this long, or has not heard from a majority, counts as gone.
const LEADER_TIMEOUT: Duration = Duration::from_secs(2);
/// How long handing over the leadership may delay a shutdown.
const HAND_OVER_TIMEOUT: Duration = Duration::from_secs(3);

/// How long a slow disk may delay the start of the log, or its end.
const DISK_TIMEOUT: Duration = Duration::from_secs(2);

/// Says whether this node has these sources, and could read them now.
pub type Probe = Arc<dyn Fn(Vec<SourceId>) -> BoxFuture<'static, bool> + Send + Sync>;

/// Gives the node's status, for a peer that asks for [`Replica::leaders_account`].
pub type Account = Box<dyn Fn() -> String + Send + Sync>;

/// Carries out what an operator asks of [every member](Replica::ask_others). It may block.
pub type Answerer = Box<dyn Fn(&str) -> String + Send + Sync>;

#[derive(Clone)]
pub struct Options {
    pub probe: Probe,
    /// It is set once the node can report on itself.
    pub account: Arc<OnceLock<Account>>,
    pub answerer: Arc<OnceLock<Answerer>>,
    pub directory: PathBuf,
    /// The directory lasts only as long as the pod, so it gets nothing that exists nowhere else.
    pub is_scratch: bool,
    pub name: String,
    /// This is `None` for a node that can only be a group of one.
    pub peering: Option<Peering>,
}

impl Options {
    /// For a node without peers, which nobody can ask about its sources.
    pub fn alone(directory: &std::path::Path, name: &str) -> Self {
        Self {
            directory: directory.into(),
            is_scratch: false,
            name: name.into(),
            peering: None,
            probe: Arc::new(|_| Box::pin(async { false })),
            account: Arc::default(),
            answerer: Arc::default(),
        }
    }
}

#[derive(Clone)]
pub struct Peering {
    pub listener: Arc<tokio::net::TcpListener>,
    /// Where peers reach the listener.
    pub address: SocketAddr,
    pub tls: Option<Arc<Tls>>,
    /// The mirrors that follow this node. They outlast its log.
    pub followers: Arc<Followers>,
    /// Members to join through. With none, a new data directory founds a group.
    pub join: Vec<SocketAddr>,
    /// An orchestrator finds the group or founds it, and guides its leader.
    pub is_steered: bool,
    /// Never ask for a vote.
    pub learner: bool,
    /// When this node leads, it removes a learner that has been silent for this long.
    pub learner_timeout: Duration,
}

pub struct Replica {
    core: Arc<Core>,
    tasks: Mutex<JoinSet<()>>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Replica {
    /// Opens the data directory. On return `state` holds the last applied records, whether or not
    /// there is a leader.
    pub async fn open(options: Options, state: Arc<State>) -> Result<Self, OpenError> {
        let disk = Disk::open_aside(&options.directory, Default::default()).await?;
        Self::start(disk, options, state).await
    }

    /// A node whose `disk` is in memory never votes, as it would forget, and founds no group that
    /// others could join.
    async fn start(disk: Disk, options: Options, state: Arc<State>) -> Result<Self, OpenError> {
        let (disk, peering) = (Arc::new(disk), options.peering.clone());
        let damaged = |cause: &dyn std::fmt::Display| OpenError::damaged(&options.directory, cause);
        let is_standing_in = peering.is_some() && !disk.is_durable();
        let joining = is_standing_in || peering.as_ref().is_some_and(|p| !p.join.is_empty());
        let is_steered = peering.as_ref().is_some_and(|peering| peering.is_steered);
        let group = disk.run(move |disk| disk.group(joining)).await;
        let group = group.map_err(|cause| damaged(&cause))?;
        let is_learner = peering.as_ref().is_some_and(|peering| peering.learner);
        let member = Member {
            name: match is_standing_in && !is_learner {
                true => recovery::stand_in_name(&options.name),
                false => options.name.clone(),
            },
            address: peering.as_ref().map(|peering| peering.address),
            learner: is_learner || is_standing_in,
        };
        let tls = peering.as_ref().and_then(|peering| peering.tls.clone());
        let peers = Peers::new(disk.node(), group, member.address, tls);

        group
            .into_iter()
            .for_each(|id| state.set_history(id.into()));
        let machine = machine::Machine::new(Arc::clone(&disk), Arc::clone(&state));
        let log = log::Log::new(disk.clone()).map_err(|e| OpenError::io(&options.directory, e))?;
        let network = peer::Network(peers.clone(), Arc::clone(&disk));
        let raft = Raft::new(peers.node, Arc::new(config()), network, log, machine).await;
        let raft = raft.map_err(|cause| damaged(&cause))?;
        // The group may have acknowledged these entries, and this node cannot tell yet.
        let unapplied = (Bound::Excluded(state.applied().index), Bound::Unbounded);
        let unapplied = disk.run(move |disk| disk.entries(unapplied, usize::MAX));
        let unapplied = unapplied.await.map_err(|cause| damaged(&cause))?;
        if unapplied.iter().any(format::Entry::is_irreplaceable) {
            state.doubt_domains();
        }
        drop(unapplied);
        let loading = Arc::clone(&state);
        let loaded = tokio::task::spawn_blocking(move || loading.finish_loading()).await;
        loaded.map_err(|cause| damaged(&cause))?;
        let core = Core::new(raft, disk, peers, state, options, member);
        core.guidance.store(Guidance::unknown(is_steered).into());

        let starting = Arc::clone(&core);
        let mut starting = AbortOnDropHandle::new(tokio::spawn(async move {
            if let Err(error) = starting.start(joining || is_steered).await {
                // What is stored is still worth serving, for instance from a full disk.
                tracing::error!(error = error.to_string(), "cannot start the log");
            }
        }));
        let is_late = timeout(DISK_TIMEOUT, &mut starting).await.is_err();

        let mut tasks = JoinSet::new();
        if is_late {
            tasks.spawn(starting.map(drop));
        }
        tasks.spawn(Arc::clone(&core).notice_end());
        tasks.spawn(Arc::clone(&core).watch_health());
        tasks.spawn(compaction::run(core.raft.clone(), Arc::clone(&core.disk)));
        if let Some(peering) = peering {
            let door =
                peer::PeerListener::new(peering.tls, Some(Arc::clone(&core)), peering.followers);
            tasks.spawn(door.serve(peering.listener));
            tasks.spawn(membership::announce(Arc::clone(&core), peering.join));
            tasks.spawn(membership::tend(Arc::clone(&core), peering.learner_timeout));
        } else if core.metrics().membership_config.nodes().count() > 1 {
            let advice = "this node belongs to a group, and needs --peer-listen to follow it";
            core.set_join_error(Some(advice.into()));
        }
        Ok(Self {
            core,
            tasks: Mutex::new(tasks),
        })
    }

    pub fn applied(&self) -> Arc<Applied> {
        self.core.state.applied()
    }

    pub fn leads(&self) -> bool {
        self.core.raft.is_leader()
    }

    pub fn is_scratch(&self) -> bool {
        self.core.options.is_scratch
    }

    /// Whether the group has lately told this node that it is no member any more.
    pub fn is_removed(&self) -> bool {
        let is_recent = |at: std::time::Instant| at.elapsed() < health::IN_REACH;
        lock(&self.core.turned_away_at).is_some_and(is_recent) && !self.has_leader()
    }

    pub fn has_other_voters(&self) -> bool {
        let mut voters = self.core.raft.voter_ids();
        voters.any(|id| id != self.core.peers.node)
    }

    /// Makes a voter that can read `sources` the leader, if there is one.
    pub async fn hand_over_to_a_reader(&self, sources: &[SourceId]) {
        let members = self.core.metrics().membership_config;
        for id in members.voter_ids().filter(|&id| id != self.core.peers.node) {
            let mut client = peer::Client::new(&self.core.peers);
            let probe = client.call(id, peer::Call::Probe(sources.into())).await;
            let Some(member) = members.get_node(&id).filter(|_| probe.is_ok()) else {
                continue;
            };
            let peer = member.name.clone();
            tracing::warn!(peer, "handing over to a voter that can read the sources");
            if (self.core.manage(Request::Transfer(Some(peer)), false).await).is_ok() {
                return;
            }
        }
    }

    /// Sets what this node tells a peer that asks for [`Self::leaders_account`].
    pub fn give_account(&self, account: impl Fn() -> String + Send + Sync + 'static) {
        (self.core.options.account).get_or_init(|| Box::new(account));
    }

    /// What the leader says of itself, if it is another node and soon answers.
    pub async fn leaders_account(&self) -> Option<String> {
        let is_there = |id: &_| *id != self.core.peers.node && self.core.has_leader();
        let (leader, mut client) = (
            self.core.metrics().current_leader.filter(is_there)?,
            peer::Client::new(&self.core.peers),
        );
        match timeout(LEADER_TIMEOUT, client.call(leader, peer::Call::Account)).await {
            Ok(Ok(peer::Reply::Account(text))) => Some(text),
            _ => None,
        }
    }

    /// Has the leader carry out `request`, whichever member this is.
    pub async fn manage(&self, request: Request) -> Result<(), ManageError> {
        self.core.manage(request, true).await
    }

    /// Hands over the leadership if there is anyone to take it, and stops the log.
    pub async fn shutdown(&self) {
        let raft = &self.core.raft;
        if self.leads() && self.has_other_voters() {
            // A voter that is a moment behind will do shortly; without a quorum, none will.
            let transfer = async {
                while self.leads() && self.core.leader_silence() < LEADER_TIMEOUT / 2 {
                    if (self.core.manage(Request::Transfer(None), false).await).is_err() {
                        tokio::time::sleep(HAND_OVER_TIMEOUT / 100).await;
                    }
                }
                !self.leads()
            };
            match timeout(HAND_OVER_TIMEOUT, transfer).await {
                Ok(true) => tracing::info!("handed over the leadership"),
                _ => tracing::warn!("no voter took over the leadership"),
            }
        }
        let stop = async {
            self.core.peers.stopped.cancel();
            if let Err(error) = raft.shutdown().await {
                tracing::warn!(%error, "the log did not stop cleanly");
            }
            // A failure has been reported when it happened.
            let _ = self.core.disk.backlog.drain().await;
        };
        if timeout(DISK_TIMEOUT, stop).await.is_err() {
            tracing::warn!("stopping without the last writes, as the disk does not take them");
        }
        lock(&self.tasks).abort_all();
    }
}

fn config() -> Config {
    Config {
        cluster_name: "bcsdns".into(),
        // A dead leader is replaced after its lease, which is the longest timeout, and one more.
        heartbeat_interval: 150,
        election_timeout_min: 600,
        election_timeout_max: 900,
        // A follower whose disk was put back from a copy must catch up, which needs its progress reset.
        allow_log_reversion: Some(true),
        enable_pre_vote: Some(true),
        // A leader that can send but not receive would otherwise keep the others from electing.
        quorum_loss_probe_interval: Some(3000),
        // A restored leader would call an election without a pre-vote, and depose a sound successor.
        enable_leader_restore: Some(false),
        // openraft counts entries, which differ in size a thousandfold. See `compaction`.
        snapshot_policy: SnapshotPolicy::Never,
        max_in_snapshot_log_to_keep: u64::MAX,
        ..Config::default()
    }
}

#[cfg(test)]
mod tests;
