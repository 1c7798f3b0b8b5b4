//! The group as this node sees it. Nodes go by the names that people gave them.

use std::collections::BTreeSet;
use std::net::SocketAddr;

use openraft::ServerState;
use serde::Serialize;

use super::Replica;
use super::types::{Member, NodeId};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Leader,
    Follower,
    Candidate,
    Learner,
    /// Its log is late, so it follows the sources itself.
    Detached,
    /// It is no member, and follows one or another mirror.
    Mirror,
}

impl Role {
    pub const ALL: [(Self, &str); 6] = [
        (Self::Leader, "leader"),
        (Self::Follower, "follower"),
        (Self::Candidate, "candidate"),
        (Self::Learner, "learner"),
        (Self::Detached, "detached"),
        (Self::Mirror, "mirror"),
    ];
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct GroupStatus {
    pub node: String,
    pub role: Role,
    /// The leader is `None` if the last one has fallen silent or has lost its quorum.
    pub leader: Option<String>,
    pub term: u64,
    pub members: Vec<MemberStatus>,
    /// The weight of the entries after the snapshot.
    pub log_bytes: u64,
    pub snapshot_bytes: u64,
    pub snapshot_index: u64,
    /// Why the log has stopped, if it has. What was applied is still served.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// Why the data directory cannot be used, or is not keeping up.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub storage_error: Option<String>,
    /// How old the log's records may be. It is `None` if they have not been current since the start.
    pub behind_seconds: Option<f64>,
    /// Why the group does not list this node, or cannot be asked to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub join_error: Option<String>,
}

#[derive(Debug, Serialize)]
pub struct MemberStatus {
    pub node: String,
    pub voter: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub address: Option<SocketAddr>,
    /// How many entries it lacks. This and `error` are known only to the leader, and of others.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lag: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

impl GroupStatus {
    pub fn voters(&self) -> impl Iterator<Item = &String> {
        self.members
            .iter()
            .filter(|member| member.voter)
            .map(|member| &member.node)
    }
}

impl Replica {
    pub fn status(&self) -> GroupStatus {
        let (core, metrics) = (&self.core, self.core.metrics());
        let membership = metrics.membership_config.membership();
        let name = |id| match id == metrics.id {
            true => Some(core.member.name.clone()),
            false => Some(membership.get_node(&id)?.name.clone()),
        };
        let length = |last: Option<u64>| last.map_or(0, |index| index + 1);
        let member = |(&id, listed): (_, &Member)| {
            let progress = metrics.replication.as_ref().filter(|_| id != metrics.id);
            let matched = progress.and_then(|progress| progress.get(&id));
            let held = matched.map(|matched| length(matched.map(|at| at.index)));
            MemberStatus {
                node: name(id).unwrap_or_default(),
                voter: is_voter(membership.get_joint_config(), id),
                address: core.peers.book.address(id).or(listed.address),
                lag: held.map(|held| length(metrics.last_log_index).saturating_sub(held)),
                error: matched.and_then(|_| core.peers.book.error(id)),
            }
        };
        let mut members: Vec<_> = membership.nodes().map(member).collect();
        members.sort_by(|a, b| a.node.cmp(&b.node));
        let error = metrics.running_state.as_ref().err();
        let led = error.is_none() && core.has_leader();
        let (log_bytes, snapshot_bytes) = core.disk.sizes();
        GroupStatus {
            node: core.options.name.clone(),
            role: match metrics.state {
                _ if self.applied().detached => Role::Detached,
                ServerState::Leader if led => Role::Leader,
                // It goes on trying, but can commit nothing.
                ServerState::Leader | ServerState::Candidate => Role::Candidate,
                ServerState::Learner => Role::Learner,
                ServerState::Follower | ServerState::Shutdown => Role::Follower,
            },
            leader: metrics.current_leader.filter(|_| led).and_then(name),
            term: metrics.current_term,
            members,
            log_bytes,
            snapshot_bytes,
            snapshot_index: metrics.snapshot.map_or(0, |last| last.index),
            error: error.map(ToString::to_string),
            storage_error: core.storage_error(),
            behind_seconds: core.behind().map(|it| it.as_millis() as f64 / 1000.0),
            join_error: core.join_error(),
        }
    }
}

/// Half-way through a change there are two sets of voters, and each needs a majority. A new voter
/// cannot stand in for a lost one until that is over, so the earlier set is the one that is shown.
fn is_voter(sets: &[BTreeSet<NodeId>], id: NodeId) -> bool {
    sets.first().is_some_and(|voters| voters.contains(&id))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_member_is_no_voter_while_it_is_being_promoted() {
        let [old, new] = [1, 2].map(NodeId::from);
        let sets = [BTreeSet::from([old]), BTreeSet::from([old, new])];
        assert!(is_voter(&sets, old) && !is_voter(&sets, new));
        assert!(is_voter(&sets[1..], new) && !is_voter(&[], old));
    }
}
