//! What the replica's tasks share, and what this node knows of its leader.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use openraft::Instant as _;
use openraft::async_runtime::WatchReceiver;
use openraft::errors::Fatal;

use super::disk::Disk;
use super::peer::Peers;
use super::types::{GroupId, Member, Metrics, NodeId, Raft};
use super::{Guidance, LEADER_TIMEOUT, MAX_VOTERS, Options, lock};
use crate::state::{LogFeed, State};

pub struct Core {
    pub raft: Raft,
    pub disk: Arc<Disk>,
    pub peers: Arc<Peers>,
    pub state: Arc<State>,
    /// A request can outlast this log, and must then not speak for the next one.
    pub feed: LogFeed,
    pub options: Options,
    pub opened_at: Instant,
    /// Why the data directory is not used, while the log is in memory instead.
    pub directory_error: Mutex<Option<String>>,
    ended: AtomicBool,
    /// This node, as the membership should have it.
    pub member: Member,
    /// When a leader last called.
    leader_heard_at: Mutex<Instant>,
    term_began: Mutex<(u64, Instant)>,
    join_error: Mutex<Option<String>>,
    /// When a leader last refused this node because it is no member any more.
    pub turned_away_at: Mutex<Option<Instant>>,
    /// When this node, as leader, last had to put off a node of an earlier release.
    pub earlier_release_asked_at: Mutex<Option<Instant>>,
    /// Held by the leader through each change of membership.
    pub managing: tokio::sync::Mutex<()>,
    pub guidance: ArcSwap<Guidance>,
    pub seeds: Mutex<Vec<SocketAddr>>,
    /// Held while a node without a group takes one, so that it cannot both join and found.
    pub choosing_group: tokio::sync::Mutex<()>,
    pub is_claiming: AtomicBool,
    /// When this node, as leader, first saw each member.
    listed_at: Mutex<BTreeMap<NodeId, Instant>>,
}

impl Core {
    pub fn new(
        raft: Raft,
        disk: Arc<Disk>,
        peers: Arc<Peers>,
        state: Arc<State>,
        options: Options,
        member: Member,
    ) -> Arc<Self> {
        let now = Instant::now();
        Arc::new(Self {
            raft,
            disk,
            peers,
            feed: state.log_feed(),
            state,
            options,
            opened_at: now,
            directory_error: Mutex::default(),
            member,
            ended: AtomicBool::new(false),
            leader_heard_at: Mutex::new(now.checked_sub(2 * LEADER_TIMEOUT).unwrap_or(now)),
            term_began: Mutex::new((0, Instant::now())),
            join_error: Mutex::default(),
            turned_away_at: Mutex::default(),
            earlier_release_asked_at: Mutex::default(),
            managing: Default::default(),
            guidance: ArcSwap::from_pointee(Guidance::unknown(false)),
            seeds: Mutex::default(),
            choosing_group: Default::default(),
            is_claiming: AtomicBool::new(false),
            listed_at: Mutex::default(),
        })
    }

    pub fn set_group(&self, group: GroupId) {
        self.state.set_history(group.into());
        self.peers.set_group(group);
    }

    /// A member has called for the node that was at this address. That is all that a node without its
    /// data directory may know of its group, unless it is told where the group is.
    pub fn note_caller(&self, address: Option<SocketAddr>) {
        let peering = self.options.peering.as_ref();
        let is_told = peering.is_some_and(|it| it.is_steered || !it.join.is_empty());
        let mut seeds = lock(&self.seeds);
        let is_news = |new: &_| !is_told && seeds.len() < MAX_VOTERS && !seeds.contains(new);
        let address = address.filter(is_news);
        seeds.extend(address);
    }

    /// It has neither a log nor a vote.
    pub async fn is_blank(&self) -> bool {
        let metrics = self.metrics();
        metrics.current_term == 0
            && metrics.last_log_index.is_none()
            && !self.raft.is_initialized().await.unwrap_or(true)
    }

    pub fn metrics(&self) -> Metrics {
        let mut metrics = self.raft.metrics().borrow_watched().clone();
        if metrics.running_state.is_ok() && self.ended.load(Ordering::Relaxed) {
            metrics.running_state = Err(Fatal::Panicked);
        }
        metrics
    }

    /// A panic leaves raft's last metrics standing, as if it still ran.
    pub async fn notice_end(self: Arc<Self>) {
        let mut metrics = self.raft.server_metrics();
        while metrics.changed().await.is_ok() {}
        self.ended.store(true, Ordering::Relaxed);
    }

    pub fn heard_from_leader(&self) {
        *lock(&self.leader_heard_at) = Instant::now();
    }

    /// The time since this node last knew of a leader with a quorum, which may be itself.
    pub fn leader_silence(&self) -> Duration {
        let metrics = self.metrics();
        let alone = metrics.membership_config.voter_ids().eq([metrics.id]);
        let acknowledged = metrics.last_quorum_acked.map(|at| at.elapsed());
        let called = lock(&self.leader_heard_at).elapsed();
        let silence = match metrics.current_leader == Some(metrics.id) {
            _ if metrics.running_state.is_err() => Duration::MAX,
            true if alone => Duration::ZERO,
            // A majority has just voted for it, if none has answered it yet.
            true => acknowledged.unwrap_or_else(|| self.time_in_term(metrics.current_term)),
            false => called,
        };
        // A leader that is deposed has not been without one since it was last a follower.
        if silence < called
            && let Some(then) = Instant::now().checked_sub(silence)
        {
            *lock(&self.leader_heard_at) = then;
        }
        silence
    }

    pub fn has_leader(&self) -> bool {
        self.leader_silence() < LEADER_TIMEOUT
    }

    /// The time since this was first asked about `term`.
    fn time_in_term(&self, term: u64) -> Duration {
        let mut known = lock(&self.term_began);
        if known.0 != term {
            *known = (term, Instant::now());
        }
        known.1.elapsed()
    }

    pub fn join_error(&self) -> Option<String> {
        lock(&self.join_error).clone()
    }

    pub fn set_join_error(&self, error: Option<String>) {
        let mut known = lock(&self.join_error);
        if let Some(error) = error.as_ref().filter(|_| *known != error) {
            tracing::warn!(error, "out of touch with the group; retrying");
        }
        *known = error;
    }

    pub fn listed_at(&self) -> MutexGuard<'_, BTreeMap<NodeId, Instant>> {
        lock(&self.listed_at)
    }

    /// Makes this node, which must be blank, the only voter of `group`.
    pub async fn found(&self, group: GroupId) -> Result<(), crate::BoxError> {
        self.disk.run(move |disk| disk.save_group(group)).await?;
        self.set_group(group);
        let founder = BTreeMap::from([(self.peers.node, self.member.clone())]);
        Ok(self.raft.initialize(founder).await?)
    }

    /// Founds a group if this node has none and is told of none.
    pub async fn start(
        &self,
        joining: bool,
    ) -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
        let id = self.peers.node;
        if !joining && !self.raft.is_initialized().await? {
            // Also after a join that never completed: that group's id must not be used twice.
            self.found(GroupId::random()).await?;
        } else if self.raft.voter_ids().eq([id]) {
            // Nobody else can lead, so there is no reason to wait for a timeout.
            self.raft.trigger().elect(false).await?;
        }
        Ok(())
    }
}
