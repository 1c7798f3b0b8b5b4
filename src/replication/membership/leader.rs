//! The leader's changes to the membership. None may leave the group without a live majority.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use openraft::{ChangeMembers, Instant as _};

use super::ManageError::{self, Refused, Unavailable};
use super::{REMOVED, Request, SCALED_AWAY};
use crate::replication::Core;
use crate::replication::types::{Member, Metrics, NodeId};

/// Further nodes stay learners: each voter slows every write.
pub const MAX_VOTERS: usize = 7;
/// A member that answered within this time is alive.
const ALIVE: Duration = Duration::from_secs(1);
/// How long a member must be silent before a new node may take its name.
const GONE: Duration = Duration::from_secs(3);
/// A member this few entries behind has caught up.
const MAX_LAG: u64 = 16;
const TIMEOUT: Duration = Duration::from_secs(10);
const TEND_INTERVAL: Duration = Duration::from_millis(200);

/// What the leader knows of the members.
struct Roll {
    metrics: Metrics,
    voters: BTreeSet<NodeId>,
    /// The members whose last call failed.
    failing: BTreeSet<NodeId>,
}

impl Roll {
    fn of(core: &Core) -> Self {
        let metrics = core.metrics();
        let configs = metrics.membership_config.get_joint_config();
        let voters = configs.last().cloned().unwrap_or_default();
        let ids = metrics.membership_config.nodes().map(|(id, _)| *id);
        let failing = ids
            .filter(|&id| core.peers.book.error(id).is_some())
            .collect();
        Self {
            metrics,
            voters,
            failing,
        }
    }

    fn members(&self) -> impl Iterator<Item = (NodeId, &Member)> {
        let nodes = self.metrics.membership_config.nodes();
        nodes.map(|(id, member)| (*id, member))
    }

    fn named(&self, name: &str) -> Result<NodeId, ManageError> {
        let found = self.members().find(|(_, member)| member.name == name);
        let unknown = || Refused(format!("no member is called {name:?}"));
        found.map(|(id, _)| id).ok_or_else(unknown)
    }

    /// Returns the time since the member last answered, or `None` if it has not answered in this
    /// term.
    fn silence(&self, id: NodeId) -> Option<Duration> {
        let answered = || *self.metrics.heartbeat.as_ref()?.get(&id)?;
        match id == self.metrics.id {
            true => Some(Duration::ZERO),
            false => answered().map(|at| at.elapsed()),
        }
    }

    fn is_alive(&self, id: NodeId) -> bool {
        !self.failing.contains(&id) && self.silence(id).is_some_and(|silence| silence < ALIVE)
    }

    /// How many entries a live member lacks, once it has the one that lists it.
    fn lag(&self, id: NodeId) -> Option<u64> {
        let matched = (*self.metrics.replication.as_ref()?.get(&id)?)?;
        let listed = Some(matched) >= *self.metrics.membership_config.log_id();
        let lag = self.metrics.last_log_index?.saturating_sub(matched.index);
        (listed && self.is_alive(id)).then_some(lag)
    }

    fn has_caught_up(&self, id: NodeId) -> bool {
        self.lag(id).is_some_and(|lag| lag <= MAX_LAG)
    }

    fn require_majority(&self, voters: &BTreeSet<NodeId>) -> Result<(), ManageError> {
        let alive = voters.iter().filter(|&&id| self.is_alive(id)).count();
        match (alive * 2 > voters.len(), voters.len()) {
            (true, _) => Ok(()),
            (false, all) => Err(Refused(format!(
                "that would break the quorum: {alive} of {all} voters would be alive"
            ))),
        }
    }
}

impl Core {
    pub(super) async fn manage_as_leader(&self, request: Request) -> Result<(), ManageError> {
        let carry_out = async {
            let _one_at_a_time = self.managing.lock().await;
            let roll = Roll::of(self);
            match request {
                Request::Admit {
                    id,
                    member,
                    returning,
                } => self.admit(&roll, id, member, returning).await,
                Request::Remove(name) => self.remove(&roll, roll.named(&name)?).await,
                Request::Promote(name) => self.promote(&roll, roll.named(&name)?).await,
                Request::Transfer(name) => {
                    let to = name.map(|name| roll.named(&name)).transpose()?;
                    self.transfer(&roll, to).await
                }
            }
        };
        let late = |_| Unavailable("the group did not complete the change in time".into());
        tokio::time::timeout(TIMEOUT, carry_out)
            .await
            .map_err(late)?
    }

    /// An entry that cannot commit would still bind this node, so the majority is checked first.
    async fn change(
        &self,
        roll: &Roll,
        change: ChangeMembers<NodeId, Member>,
    ) -> Result<(), ManageError> {
        let no_quorum = |_| Unavailable("the group has no quorum".into());
        roll.require_majority(&roll.voters).map_err(no_quorum)?;
        let changed = self.raft.change_membership(change, false).await;
        changed.map(drop).map_err(|e| Unavailable(e.to_string()))
    }

    async fn admit(
        &self,
        roll: &Roll,
        id: NodeId,
        member: Member,
        returning: bool,
    ) -> Result<(), ManageError> {
        let listed = roll.metrics.membership_config.get_node(&id);
        if listed == Some(&member) {
            return Ok(());
        }
        let guidance = self.guidance.load_full();
        let is_wanted = (guidance.wants)(&member.name);
        if listed.is_none() && is_wanted == Some(false) {
            return Err(Refused(SCALED_AWAY.into()));
        }
        // Its vote and its log are its own still, so it is safe to take it back.
        if listed.is_none() && returning && !member.learner && is_wanted.is_none() {
            return Err(Refused(REMOVED.into()));
        }
        if listed.is_none() {
            self.check_release_of(&member).await?;
        }
        let name = member.name.clone();
        if let Some(old) = roll.named(&name).ok().filter(|&old| old != id) {
            if self.silent_for(roll, old) < GONE {
                let advice = "give each node its own --node-id";
                return Err(Refused(format!(
                    "a live member is called {name:?}; {advice}"
                )));
            }
            if member.learner && roll.voters.contains(&old) {
                let advice = "remove it first, or give the learner another --node-id";
                return Err(Refused(format!("a voter is called {name:?}; {advice}")));
            }
            if guidance.is_frozen && roll.voters.contains(&old) {
                return Err(Refused(format!(
                    "the voter {name:?} is not replaced while reconciliation is paused"
                )));
            }
            self.remove(roll, old).await?;
        }
        let entry = BTreeMap::from([(id, member)]);
        self.change(&Roll::of(self), ChangeMembers::SetNodes(entry))
            .await?;
        tracing::info!(peer = name, "listed a member");
        Ok(())
    }

    /// A member that has not answered this leader gets the benefit of the doubt for a while.
    fn silent_for(&self, roll: &Roll, id: NodeId) -> Duration {
        let since_listed = || self.listed_at().get(&id).map(Instant::elapsed);
        roll.silence(id).or_else(since_listed).unwrap_or_default()
    }

    async fn remove(&self, roll: &Roll, id: NodeId) -> Result<(), ManageError> {
        let mut voters = roll.voters.clone();
        let change = match voters.remove(&id) {
            true => ChangeMembers::RemoveVoters([id].into()),
            false => ChangeMembers::RemoveNodes([id].into()),
        };
        roll.require_majority(&voters)?;
        self.change(roll, change).await?;
        let member = roll.metrics.membership_config.get_node(&id);
        tracing::info!(peer = member.map(|m| m.name.as_str()), "removed a member");
        Ok(())
    }

    async fn promote(&self, roll: &Roll, id: NodeId) -> Result<(), ManageError> {
        if roll.voters.contains(&id) {
            return Ok(());
        }
        if roll.voters.len() >= MAX_VOTERS {
            return Err(Refused(format!("a group has at most {MAX_VOTERS} voters")));
        }
        if !roll.has_caught_up(id) {
            return Err(Refused("that learner is down or has not caught up".into()));
        }
        self.change(roll, ChangeMembers::AddVoterIds([id].into()))
            .await?;
        let member = roll.metrics.membership_config.get_node(&id);
        tracing::info!(peer = member.map(|m| m.name.as_str()), "made a voter");
        Ok(())
    }

    async fn transfer(&self, roll: &Roll, to: Option<NodeId>) -> Result<(), ManageError> {
        let own = roll.metrics.id;
        if to == Some(own) {
            return Ok(());
        }
        let able = roll.voters.iter().copied();
        let able = able.filter(|&id| id != own && roll.has_caught_up(id));
        let able = able.filter(|&id| to.is_none_or(|to| to == id));
        let nobody = || Refused("only a live voter that has caught up can lead".into());
        let to = able.min_by_key(|&id| roll.lag(id)).ok_or_else(nobody)?;

        let failed = |error: &dyn std::error::Error| Unavailable(error.to_string());
        let triggered = self.raft.trigger().transfer_leader(to).await;
        triggered.map_err(|error| failed(&error))?;
        let (wait, term) = (self.raft.wait(Some(TIMEOUT)), roll.metrics.current_term);
        let elected = |now: &Metrics| now.current_term > term && now.current_leader.is_some();
        match wait.metrics(elected, "a new leader").await {
            Ok(now) if now.current_leader == Some(to) => Ok(()),
            Ok(_) => Err(Unavailable("another voter won the election".into())),
            Err(error) => Err(failed(&error)),
        }
    }

    /// Takes at most one step that nobody has to ask for.
    async fn tend_once(&self, learner_timeout: Duration) -> Result<(), ManageError> {
        let _one_at_a_time = self.managing.lock().await;
        let roll = Roll::of(self);
        {
            let mut listed_at = self.listed_at();
            listed_at.retain(|id, _| roll.metrics.membership_config.get_node(id).is_some());
            for (id, _) in roll.members() {
                listed_at.entry(id).or_insert_with(Instant::now);
            }
        }
        // An earlier leader stopped half-way through a change of voters.
        if roll.metrics.membership_config.get_joint_config().len() > 1 {
            let finish = ChangeMembers::ReplaceAllVoters(roll.voters.clone());
            return self.change(&roll, finish).await;
        }
        let guidance = self.guidance.load_full();
        for (id, member) in roll.members().filter(|(id, _)| !roll.voters.contains(id)) {
            if member.learner && self.silent_for(&roll, id) > learner_timeout {
                return self.remove(&roll, id).await;
            }
            let may_vote = !member.learner
                && !guidance.is_frozen
                && (guidance.wants)(&member.name) != Some(false);
            if may_vote && roll.voters.len() < MAX_VOTERS && roll.has_caught_up(id) {
                return self.promote(&roll, id).await;
            }
        }
        Ok(())
    }
}

/// While this node leads, promotes the nodes that have caught up and removes dead learners.
pub async fn tend(core: Arc<Core>, learner_timeout: Duration) {
    loop {
        if core.raft.is_leader() {
            let step = tokio::time::timeout(TIMEOUT, core.tend_once(learner_timeout));
            if let Ok(Err(error)) = step.await {
                tracing::debug!(%error, "cannot change the membership now");
            }
        } else {
            core.listed_at().clear();
        }
        tokio::time::sleep(TEND_INTERVAL).await;
    }
}
