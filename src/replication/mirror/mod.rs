//! Mirrors: nodes that copy what a member or another mirror serves. They have no vote, no log and
//! no disk, and the group does not know of them.

mod asking;
mod choice;
mod claim;
mod discovery;
mod fallback;
mod followers;
#[cfg(any(test, fuzzing))]
#[allow(clippy::unwrap_used)]
pub mod fuzz;
mod parent;
mod steps;
mod stream;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::time::Instant;

use futures_util::future::join_all;
use serde::Serialize;
use tokio::net::TcpListener;

pub use asking::{Answers, MAX_ANSWER_BYTES, Question};
pub use claim::Claim;
pub use discovery::{Parents, Pods};
pub use followers::Followers;
pub use stream::PATH;

use super::peer::PeerListener;
use super::{Answerer, GroupStatus, LEADER_TIMEOUT, Lag, Role, Tls, lock};
use crate::model::{DomainEntry, SourceId};
use crate::state::State;
use discovery::Found;

/// A parent's word for more followers than this is not believed.
const MAX_CROWD: usize = 5000;

pub struct MirrorOptions {
    pub name: String,
    pub parents: Parents,
    pub tls: Option<Arc<Tls>>,
    /// This and `address` are `None` if no mirror can follow this one.
    pub listener: Option<Arc<TcpListener>>,
    pub address: Option<SocketAddr>,
    /// Those that this node is configured with.
    pub sources: Vec<SourceId>,
}

#[derive(Debug, Clone, Serialize)]
pub struct ParentStatus {
    node: String,
    address: SocketAddr,
    /// How many nodes the records come through. It is 1 if the parent is a member.
    pub depth: usize,
}

impl ParentStatus {
    fn new(address: SocketAddr, claim: &Claim) -> Self {
        Self {
            node: claim.node.clone(),
            address,
            depth: claim.path.len(),
        }
    }
}

/// What a mirror knows of the nodes around it.
struct Standing {
    /// The parent whose records it serves, while the stream from it lasts.
    parent: Option<ParentStatus>,
    /// While it waits for the records of a parent that is current: how many followers that has.
    loading: Option<u32>,
    /// Why it has no parent, once it has tried them all.
    failure: Option<String>,
    /// The latest claim of any parent, and when that held.
    heard: Option<(Claim, Instant)>,
    adopted_at: Instant,
    /// When a candidate last said that it would list each source.
    covered: BTreeMap<SourceId, Instant>,
    /// The most followers that a parent has had since the group was last current.
    crowd: u32,
    found: Found,
}

impl Standing {
    fn note_neighbour(&mut self, claim: &Claim) {
        let now = Instant::now();
        // If it has a source current and this mirror does not, its listing would not help.
        let awaited =
            (claim.covered.iter()).filter(|it| !claim.is_ready || !claim.is_current(Some(it)));
        self.covered = BTreeMap::from_iter(awaited.map(|it| (it.clone(), now)));
    }

    fn note_loading(&mut self, claim: &Claim) {
        self.loading = (claim.is_current(None)).then_some(claim.followers.min(MAX_CROWD) as u32);
    }

    fn note_failure(&mut self, why: String) {
        if self.failure.is_none() {
            tracing::warn!(error = why, "there is no parent to follow; retrying");
        }
        self.failure = Some(why);
    }

    fn begin(&mut self, parent: ParentStatus) {
        (self.parent, self.loading) = (Some(parent), None);
        (self.failure, self.adopted_at) = (None, Instant::now());
    }

    /// Returns whether the parent's records were served.
    fn end(&mut self) -> bool {
        self.loading = None;
        self.covered.clear();
        self.parent.take().is_some()
    }
}

pub struct Mirror {
    options: MirrorOptions,
    state: Arc<State>,
    followers: Arc<Followers>,
    answerer: Arc<OnceLock<Answerer>>,
    standing: Mutex<Standing>,
}

impl Mirror {
    pub fn new(options: MirrorOptions, state: Arc<State>, followers: Arc<Followers>) -> Arc<Self> {
        let standing = Mutex::new(Standing {
            parent: None,
            loading: None,
            failure: None,
            heard: None,
            adopted_at: Instant::now(),
            covered: BTreeMap::new(),
            crowd: 0,
            found: Found::at_start(options.parents.pods.as_ref()),
        });
        Arc::new(Self {
            options,
            state,
            followers,
            answerer: Arc::default(),
            standing,
        })
    }

    fn standing(&self) -> MutexGuard<'_, Standing> {
        lock(&self.standing)
    }

    /// Follows and is followed, until it is dropped.
    pub async fn run(&self) {
        let door = PeerListener::new(self.options.tls.clone(), None, Arc::clone(&self.followers));
        let serving = (self.options.listener.clone()).map(|listener| door.serve(listener));
        tokio::join!(self.keep_a_parent(), join_all(serving));
    }

    /// Takes the parent's claim, which held `at` that time.
    fn hear(&self, claim: Claim, at: Instant) {
        let mut standing = self.standing();
        standing.note_neighbour(&claim);
        let crowd = claim.followers.min(MAX_CROWD) as u32;
        if claim.has_log() {
            standing.crowd = crowd;
            standing.found.end_backoff();
        }
        standing.crowd = standing.crowd.max(crowd);
        if let Some(parent) = &mut standing.parent {
            parent.depth = claim.path.len();
        }
        standing.heard = Some((claim, at));
        drop(standing);
        self.release_held();
        self.followers.pass_on();
    }

    /// The latest, as of now.
    fn claim_of_parent(&self) -> Claim {
        let heard = self.standing().heard.clone();
        heard.map_or_else(Claim::default, |(claim, at)| claim.aged(at.elapsed()))
    }

    /// What its parent's claim lets this mirror claim. The node adds the sources that it follows alone.
    pub fn claim(&self) -> Claim {
        let mut claim = self.claim_of_parent();
        if self.standing().parent.is_none() {
            (claim.path, claim.covered) = Default::default();
        }
        (claim.node, claim.is_leader) = (self.options.name.clone(), false);
        claim
    }

    /// That of one source in the parent's records, or with `None` of those as a whole.
    fn lag(&self, source: Option<&SourceId>) -> Lag {
        let mut lag = self.claim_of_parent().lag(source);
        let wanted = source.filter(|source| self.options.sources.contains(source));
        lag.is_lacked |=
            wanted.is_some_and(|it| self.state.applied().records.synced_at(it).is_none());
        lag
    }

    /// The same for the records that queries get. A source that is held gets older from then on.
    pub fn served_lag(&self, source: Option<&SourceId>) -> Lag {
        let (mut lag, applied) = (self.lag(source), self.state.applied());
        let counts =
            |held: &SourceId| source.map_or(*held != DomainEntry::source(), |it| it == held);
        if applied.held().any(counts) {
            let held_for = self.standing().adopted_at.elapsed();
            lag.behind = lag.behind.map(|age| age.max(held_for));
        }
        lag
    }

    pub fn parent(&self) -> Option<ParentStatus> {
        self.standing().parent.clone()
    }

    /// Whether a parent that is current is sending this mirror its records.
    pub fn is_loading(&self) -> bool {
        self.standing().loading.is_some()
    }

    pub fn status(&self) -> GroupStatus {
        let claim = self.claim_of_parent();
        let is_led = claim.log.is_some_and(|age| age < 2 * LEADER_TIMEOUT);
        GroupStatus {
            node: self.options.name.clone(),
            role: Role::Mirror,
            behind_seconds: claim.log.map(|it| it.as_millis() as f64 / 1000.0),
            leader: claim.leader.filter(|_| is_led),
            term: claim.term,
            members: Vec::new(),
            log_bytes: 0,
            snapshot_bytes: 0,
            snapshot_index: 0,
            error: None,
            storage_error: None,
            join_error: self.standing().failure.clone(),
        }
    }
}

#[cfg(test)]
mod tests;
