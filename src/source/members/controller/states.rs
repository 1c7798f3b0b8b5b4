//! Writes each member's state to the records, as its follower finds it.

use std::convert::Infallible;
use std::time::{Duration, SystemTime};

use tokio::time::{Instant, sleep};

use super::{Controller, Follower, Work};
use crate::model::{
    Batch, Change, Health, MemberCluster, MemberOrigin, Object, Records, Timestamp,
};
use crate::source::SinkError;
use crate::source::members::claims::Claims;
use crate::source::members::health::{Sighting, judge};

const JUDGE_INTERVAL: Duration = Duration::from_millis(200);
/// Heartbeats alone are written this often, all in one entry.
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(5);

impl Controller<'_> {
    fn sighting(
        &self,
        follower: &Follower,
        records: &Records,
        stored: Option<&MemberCluster>,
    ) -> Sighting {
        let unheard = |why: &str| {
            let is_overdue = follower.started_at.elapsed() >= self.grace(stored);
            Sighting::Followed {
                has_synced: None,
                heartbeat: None,
                is_overdue,
                trouble: is_overdue.then(|| why.into()),
            }
        };
        match &follower.work {
            // An unusable kubeconfig stays so until it has been tried again.
            Work::Connecting => match stored.filter(|it| it.health == Health::InitFailed) {
                Some(failed) => Sighting::Unusable(failed.reason.clone().unwrap_or_default()),
                None => unheard("the command in its kubeconfig has not ended"),
            },
            Work::Scouting(_, scout, _) => scout.sighting(records),
            Work::Unusable(_, cause) => Sighting::Unusable(cause.clone()),
            Work::Stranded => unheard(match (&follower.origin, &self.members.options.home) {
                (MemberOrigin::Flag, _) | (_, None) => {
                    "the leader's flags do not have it; DELETE /v1/clusters/<id> removes it"
                }
                _ => "the leader cannot read its kubeconfig; see the source member.clusters",
            }),
        }
    }

    /// Reports how the lists fare. Returns whether the members are known as well as they can be.
    fn is_informed(&self, claims: &Claims) -> bool {
        let error = self
            .reflectors
            .iter()
            .find_map(|reflector| reflector.borrow().error.clone());
        let (report, error) = (&self.members.report, error.as_ref());
        match error {
            Some(error) if report.error().as_ref() != Some(error) => {
                report.failed(&std::io::Error::other(error.clone()))
            }
            Some(_) => {}
            None => report.recovered(),
        }
        let has_synced = self.sink.records().synced_at(&report.source).is_some();
        self.members.options.home.is_none()
            || (claims.are_answered && (error.is_none() || !has_synced))
    }

    pub(super) async fn record_states(&self) -> Result<Infallible, SinkError> {
        let mut all_written_at: Option<Instant> = None;
        loop {
            sleep(JUDGE_INTERVAL).await;
            let followers = self.followers.lock().await;
            let (records, now) = (self.sink.records(), Timestamp::from(SystemTime::now()));
            let claims = self.claims.load_full();
            let is_whole = self.members.options.are_wanted()
                && self.is_informed(&claims)
                && claims.by_id.keys().all(|id| followers.contains_key(id));
            let is_due = all_written_at.is_none_or(|at| at.elapsed() >= HEARTBEAT_INTERVAL);
            let mut changes = Vec::new();
            for (id, follower) in followers.iter() {
                let stored = records.member(id);
                if stored.is_none() && matches!(follower.work, Work::Stranded) {
                    continue;
                }
                let member = judge(
                    id,
                    &follower.origin,
                    stored,
                    self.sighting(follower, &records, stored),
                    now,
                );
                let is_news = stored.is_none_or(|old| {
                    *old != MemberCluster {
                        heartbeat: old.heartbeat,
                        ..member.clone()
                    }
                });
                log_change(stored, &member);
                if is_news || (is_due && stored != Some(&member)) {
                    changes.push(Change::put(
                        &MemberCluster::object_id(id),
                        &Object::Member(member.into()),
                    ));
                }
            }
            let is_first = is_whole && records.synced_at(&MemberCluster::source()).is_none();
            if !changes.is_empty() || is_first || (is_due && is_whole) {
                let synced_at = is_whole.then_some(now);
                self.sink
                    .commit(Batch {
                        source: MemberCluster::source(),
                        changes,
                        synced_at,
                        version: None,
                    })
                    .await?;
                all_written_at = if is_due {
                    Some(Instant::now())
                } else {
                    all_written_at
                };
            }
        }
    }
}

fn log_change(old: Option<&MemberCluster>, new: &MemberCluster) {
    let (cluster, state, reason) = (new.id.as_str(), new.health.as_str(), new.reason.as_deref());
    match new.health {
        same if old.is_some_and(|old| old.health == same) => {}
        Health::Processing | Health::Normal => {
            tracing::info!(cluster, state, "a member cluster's state changed")
        }
        Health::Abnormal | Health::InitFailed => {
            tracing::warn!(cluster, state, reason, "a member cluster's state changed")
        }
    }
}
