//! The round of a pod without a leader: found the group, leave one that is gone, or say what it takes.

use std::time::Duration;

use tokio::time::Instant;

use super::bootstrap::{FOUNDING_DELAY, objection};
use super::condition::{Condition, Greetings, Phase};
use super::ledger::Ledger;
use super::reconciler::Reconciler;
use super::succession::{LEASE, Step};
use super::workload::{Workload, WorkloadError};
use crate::BoxError;
use crate::replication::GroupStatus;
use crate::replication::types::GroupId;

/// An election takes less.
const LEADERLESS_DELAY: Duration = Duration::from_secs(5);

fn waiting(cause: impl ToString) -> Condition {
    Condition::new(Phase::Creating, cause.to_string())
}

impl Reconciler<'_> {
    pub async fn do_without_leader(
        &mut self,
        group: &GroupStatus,
        workload: &Result<Workload, WorkloadError>,
    ) -> Option<Condition> {
        if let Err(cause) = self.get_certificates().await {
            return Some(waiting(cause));
        }
        let is_blank = self.replica.is_blank().await;
        let is_late = self.led_at.elapsed() >= LEADERLESS_DELAY;
        let is_paused = workload.as_ref().is_ok_and(|set| set.is_paused);
        let mends_itself = self.is_disposable() && !is_paused;
        let outcome = match workload {
            Ok(set) if mends_itself || (is_late && !is_blank) => self.move_on(group, set).await,
            Ok(_) => Ok(()),
            Err(cause) => Err(cause.clone().into()),
        };
        if self.successor.is_some() {
            return Some(waiting("beginning a new log"));
        }
        if let Some(error) = group
            .storage_error
            .as_ref()
            .filter(|_| !self.replica.has_directory())
        {
            return Some(Condition::new(Phase::Failed, error));
        }
        if mends_itself {
            return self.condition_on_scratch(is_blank, is_late, outcome);
        }
        if is_blank {
            let outcome = self.bootstrap(&group.node, workload).await;
            return outcome.unwrap_or_else(|cause| Some(waiting(cause)));
        }
        if !self.replica.applied().complete {
            return Some(match self.led_at.elapsed() < FOUNDING_DELAY {
                true => waiting("catching up with the group"),
                false => Condition::new(
                    Phase::Failed,
                    "the group lost its leader before this pod had caught up; ask a pod that has data, and if none has, delete this one's volume",
                ),
            });
        }
        match outcome {
            _ if !is_late => None,
            Err(cause) if workload.is_ok() => {
                let condition = self.without_quorum(group, workload.as_ref().ok()).await?;
                let reason = format!("{}; also, {cause}", condition.reason);
                Some(Condition {
                    reason,
                    ..condition
                })
            }
            _ => self.without_quorum(group, workload.as_ref().ok()).await,
        }
    }

    fn condition_on_scratch(
        &self,
        is_blank: bool,
        is_late: bool,
        outcome: Result<(), BoxError>,
    ) -> Option<Condition> {
        let remedy = match outcome {
            Err(cause) => cause.to_string(),
            Ok(()) if self.heard_of_leader_at.elapsed() < LEADERLESS_DELAY && is_late => {
                "other pods have one, and this one is trying to join them".into()
            }
            Ok(()) => "the group is founded again unless one shows itself".into(),
        };
        let phase = match is_blank {
            true if self.led_at.elapsed() < 2 * LEASE => Phase::Creating,
            false if !is_late => return None,
            _ => Phase::Failed,
        };
        Some(Condition::new(
            phase,
            format!("there is no leader; {remedy}"),
        ))
    }

    /// Joins the group that has replaced this pod's, or founds one in place of a lost one.
    async fn move_on(&mut self, group: &GroupStatus, set: &Workload) -> Result<(), BoxError> {
        let (objects, node) = (&self.operator.objects, &group.node);
        let ledger = self.ledger.read(objects).await?;
        let mut survey = self.greet(set, |pod| pod != node).await;
        // A leader without a quorum still calls whom it can reach, and those then say that they are led.
        if let Some(own) = self.replica.group().await.filter(|_| self.replica.leads()) {
            survey.doubt_leader_of(own);
        }
        let is_led = survey.led_groups().next().is_some();
        if is_led {
            self.heard_of_leader_at = Instant::now();
        }
        let situation = self.situation(group, set, &ledger, &survey).await;
        let (is_blank, is_disposable) = (situation.group.is_none(), situation.is_disposable);
        match situation.leaderless_step(self.heard_of_leader_at.elapsed()) {
            _ if !self.may_renew(node, set) || self.replica.has_leader() => Ok(()),
            Step::Join => self.renew(node, set, None).await,
            // Its log has stopped, and the group has all that it had.
            Step::Stay if is_disposable && is_led && group.error.is_some() => {
                self.renew(node, set, None).await
            }
            // A log in memory cannot vote.
            Step::Found if !self.replica.has_directory() => Ok(()),
            Step::Found if is_blank => self.found(node, set, ledger).await,
            Step::Found => {
                let id = GroupId::random();
                match ledger.claim(objects, node, id).await? {
                    true => self.renew(node, set, Some(id)).await,
                    false => Ok(()),
                }
            }
            Step::Stay | Step::Record => Ok(()),
        }
    }

    async fn bootstrap(
        &mut self,
        node: &str,
        workload: &Result<Workload, WorkloadError>,
    ) -> Result<Option<Condition>, BoxError> {
        let set = workload.as_ref().map_err(WorkloadError::clone)?;
        let ledger = self.ledger.read(&self.operator.objects).await?;
        let greetings = self.greet(set, |pod| pod != node).await.greetings();
        let objection = objection(
            node,
            &ledger.record.voters,
            set,
            &greetings,
            self.led_at.elapsed(),
        );
        if objection.is_none() && set.wants(node) == Some(true) {
            self.found(node, set, ledger).await?;
        }
        Ok(objection)
    }

    /// Founds an empty group, if this pod is still blank and wins the claim.
    async fn found(&self, node: &str, set: &Workload, ledger: Ledger) -> Result<(), BoxError> {
        let (id, is_first) = (GroupId::random(), ledger.record.voters.is_empty());
        let claim = ledger.claim(&self.operator.objects, node, id);
        if !self.replica.found_if(id, claim).await? {
            return Ok(());
        }
        tracing::info!("founded the group");
        let loss = "no pod had the group's data any more, so a new group was founded";
        let news = match self.replica.is_scratch() {
            _ if is_first => return Ok(()),
            true => waiting(loss),
            false => Condition::new(
                Phase::Failed,
                format!("{loss}; restore a backup for the custom domains"),
            ),
        };
        self.tell(node, set, news).await;
        Ok(())
    }

    async fn without_quorum(
        &self,
        group: &GroupStatus,
        set: Option<&Workload>,
    ) -> Option<Condition> {
        let mut greetings = Greetings::new();
        match set {
            Some(set) => greetings = self.greet(set, |pod| pod != group.node).await.greetings(),
            None => {
                for member in group.members.iter().filter(|member| member.voter) {
                    if let Some(address) = member.address {
                        let heard = self.replica.greet(address).await;
                        greetings.insert(member.node.clone(), heard.greeting);
                    }
                }
            }
        }
        let is_leaderless = self.replica.status().leader.is_none();
        is_leaderless.then(|| Condition::without_quorum(group, set, &greetings))
    }

    /// The kubelet takes a minute to show a Secret that was empty when the pod started.
    async fn get_certificates(&self) -> Result<(), BoxError> {
        let (objects, Some(tls)) = (
            &self.operator.objects,
            self.replica.tls().filter(|tls| tls.is_waiting()),
        ) else {
            return Ok(());
        };
        let certificates = objects
            .certificates()
            .await?
            .ok_or("another pod is making the certificates")?;
        Ok(tls
            .stand_in(certificates.files())
            .map_err(|cause| format!("cannot use the Secret {}-peers: {cause}", objects.set))?)
    }
}
