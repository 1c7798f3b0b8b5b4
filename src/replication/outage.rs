//! Following the member clusters without the log. Their sources come and go, so they are detached as one.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::detached::{Patience, Rejoined, TICK};
use super::{Core, Replica};
use crate::model::{Batch, MemberCluster, Records, SourceId};
use crate::state::Applied;

/// A leader that has not drawn level by then cannot reach some member, and its records count.
const MAX_REJOIN: Duration = Duration::from_secs(30);

/// The right to show queries changes to member clusters that are not in the log.
pub struct Outage {
    core: Arc<Core>,
    /// The served records at the start.
    from: Records,
    patience: Patience,
}

impl Replica {
    /// Waits until the log has left this node behind for too long. It returns at once if the last
    /// outage could not be rejoined, because nothing keeps those records current.
    pub async fn next_outage(&self) -> Outage {
        let patience = Patience::random();
        while !self.is_overdue(patience) && !follows_members_alone(&self.applied()) {
            sleep(TICK * 2).await;
        }
        Outage {
            core: Arc::clone(&self.core),
            from: self.applied().served.clone(),
            patience,
        }
    }
}

fn follows_members_alone(applied: &Applied) -> bool {
    let is_of_members =
        |id: &SourceId| *id == MemberCluster::source() || id.cluster.member().is_some();
    (applied.own()).any(|id| is_of_members(id) && applied.follows_alone(id))
}

impl Outage {
    pub fn applied(&self) -> Arc<Applied> {
        self.core.state.applied()
    }

    /// Returns once the log keeps up again.
    pub async fn ended(&self) {
        while !self.core.is_level() {
            sleep(TICK).await;
        }
    }

    pub fn write(&self, batch: Batch) -> Result<(), Rejoined> {
        let from = self.from.version(&batch.source);
        (!self.core.is_level() && self.core.state.write_alone(batch, from))
            .then_some(())
            .ok_or(Rejoined)
    }

    /// Goes back to the log's records as they become as new as this node's. The members' states go
    /// last, as they decide which records are served. It gives up if the log is overdue again, and
    /// not for a shorter lag, at each of which every member would be listed anew.
    pub async fn rejoin(&self) {
        // A log that lags may equal this node's records, and yet have changes to replay.
        if !self.core.is_level() {
            return;
        }
        let (state, states, began) = (&self.core.state, MemberCluster::source(), Instant::now());
        while !self.core.is_overdue(self.patience) {
            let mut own = state.own_sources();
            own.retain(|source| {
                *source == states
                    || (source.cluster.member().is_some() && !state.try_rejoin(source))
            });
            let applied = self.applied();
            let is_empty = |source: &SourceId| {
                applied.served.count(source) + applied.records.count(source) == 0
            };
            let is_level = own
                .iter()
                .all(|source| *source == states || is_empty(source))
                && !knows_better(&self.from, &applied.served, &applied.records);
            if is_level || began.elapsed() >= MAX_REJOIN {
                return state.rejoin(&own);
            }
            sleep(TICK).await;
        }
    }
}

/// Whether this node, which had the members' states `from` and now has `own`, may know something
/// of them that `log` does not. A member that it has not yet found, or listed, is no such thing:
/// the log must take over at once, or that member's names would fail.
fn knows_better(from: &Records, own: &Records, log: &Records) -> bool {
    let differs = |own: &MemberCluster| match log.member(&own.id) {
        Some(logged) => own.has_synced && (!logged.has_synced || logged.health != own.health),
        None => true,
    };
    let is_removed = |logged: &MemberCluster| {
        own.member(&logged.id).is_none() && from.member(&logged.id).is_some()
    };
    own.members().any(differs) || log.members().any(is_removed)
}

#[cfg(test)]
mod tests {
    use std::path::Path;
    use std::pin::pin;

    use futures_util::FutureExt;
    use tokio::time::timeout;

    use super::*;
    use crate::model::{Command, Health, MemberOrigin, Object};
    use crate::replication::Options;
    use crate::state::State;
    use crate::testing::{put, write};

    /// One member in this state, or none.
    fn state(health: Option<Health>) -> Command {
        let member = |health| MemberCluster {
            id: "west".parse().unwrap(),
            origin: MemberOrigin::Flag,
            health,
            reason: None,
            has_synced: health != Health::Processing,
            heartbeat: None,
            lost_at: None,
        };
        let change = |health| put("west", Object::Member(member(health).into()));
        write("member.clusters", health.map(change))
    }

    fn states(health: Option<Health>) -> Records {
        let mut records = Records::default();
        records.apply(state(health));
        records
    }

    /// A lone leader whose log has the member as normal, and which serves it as still listing.
    async fn with_a_state_left_over(directory: &Path) -> Replica {
        let options = Options::alone(directory, "a");
        let opened = Replica::open(options, State::new(Default::default()));
        let replica = opened.await.unwrap();
        let leader = replica.next_leadership().await.unwrap();
        leader.commit(state(Some(Health::Normal))).await.unwrap();
        assert!(!follows_members_alone(&replica.applied()));

        serve_alone(&replica, Health::Processing);
        replica
    }

    fn serve_alone(replica: &Replica, health: Health) {
        let Command::Write(batch) = state(Some(health)) else {
            unreachable!()
        };
        assert!(replica.core.state.write_alone(batch, None));
        assert_eq!(served(replica), Some(health));
    }

    fn served(replica: &Replica) -> Option<Health> {
        Some(replica.applied().served.members().next()?.health)
    }

    #[tokio::test]
    async fn an_outage_whose_rejoining_was_cut_short_is_resumed_though_the_log_is_never_late_again()
    {
        let directory = tempfile::tempdir().unwrap();
        let replica = with_a_state_left_over(directory.path()).await;
        let resumed = timeout(MAX_REJOIN, async {
            let outage = replica.next_outage().await;
            outage.ended().await;
            outage.rejoin().await;
        });
        resumed.await.unwrap();
        assert_eq!(served(&replica), Some(Health::Normal));
        assert!(!follows_members_alone(&replica.applied()));
    }

    #[tokio::test]
    async fn rejoining_begins_with_a_level_log_outlasts_a_lag_and_ends_with_an_overdue_log() {
        let directory = tempfile::tempdir().unwrap();
        let replica = with_a_state_left_over(directory.path()).await;
        serve_alone(&replica, Health::Abnormal);
        let (hasty, mut patient) = (replica.next_outage().await, replica.next_outage().await);
        patient.patience = Patience(Duration::from_secs(3600));
        patient.ended().await;
        let (mut given_up, mut kept_up) = (pin!(hasty.rejoin()), pin!(patient.rejoin()));
        assert!(given_up.as_mut().now_or_never().is_none());
        assert!(kept_up.as_mut().now_or_never().is_none());

        let _commit = replica.core.peers.progress.wait(std::time::Instant::now());
        given_up.await;
        assert!(replica.is_overdue(hasty.patience));
        assert!(kept_up.as_mut().now_or_never().is_none());
        assert_eq!(served(&replica), Some(Health::Abnormal));

        serve_alone(&replica, Health::Normal);
        patient.rejoin().await;
        assert!(follows_members_alone(&replica.applied()));
        kept_up.await;
        assert!(!follows_members_alone(&replica.applied()));
    }

    #[test]
    fn a_node_waits_for_a_log_that_is_behind_on_a_member_and_not_for_one_that_is_ahead() {
        let [absent, listing, normal, lost] = [
            None,
            Some(Health::Processing),
            Some(Health::Normal),
            Some(Health::Abnormal),
        ];
        for (from, own, log, waits) in [
            (absent, listing, normal, false),
            (absent, absent, normal, false),
            (normal, normal, normal, false),
            (absent, normal, listing, true),
            (absent, listing, absent, true),
            (normal, lost, normal, true),
            (normal, absent, normal, true),
        ] {
            let found = knows_better(&states(from), &states(own), &states(log));
            assert_eq!(found, waits, "{from:?} {own:?} {log:?}");
        }
    }
}
