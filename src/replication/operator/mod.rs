//! Runs a group as a StatefulSet: its pods find each other through the API server, and the leader keeps
//! the membership equal to them.

mod bootstrap;
mod condition;
mod leaderless;
mod leading;
mod learner;
mod ledger;
mod mirrors;
mod own_objects;
mod plan;
mod reconciler;
mod rollout;
mod succession;
mod survey;
mod workload;

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::Pod;
use kube::core::ApiResource;
use kube::runtime::watcher;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

pub use condition::{Condition, Phase};
pub use own_objects::OwnObjects;
pub use rollout::Flaw;
pub use workload::ordinal;

use crate::metrics::ControlMetrics;
use crate::model::SourceId;
use crate::replication::{Guidance, Replica, Role, Successor};
use crate::source::{Reflected, Reflector};
use reconciler::Reconciler;
use rollout::Trial;
use workload::{Workload, WorkloadError, pods_of};

const INTERVAL: Duration = Duration::from_secs(1);
const POLL: Duration = Duration::from_millis(100);
/// A condition must last this long to become an Event.
const EVENT_PAUSE: Duration = Duration::from_secs(1);
/// How long a pod that is scaled away waits to be removed. With the lameduck, it is within the grace period.
const MAX_LINGER: Duration = Duration::from_secs(15);
/// After failing to replace its log, a pod leaves it to the others for this long.
const RETRY_RENEWAL: Duration = Duration::from_secs(30);

pub struct Operator {
    objects: OwnObjects,
    /// This node's peer address. Every pod has its port.
    peer: SocketAddr,
    is_learner: bool,
    /// Those that this node is configured with.
    sources: Vec<SourceId>,
    metrics: Arc<ControlMetrics>,
    sets: Reflector,
    pods: Reflector,
    condition: watch::Sender<Condition>,
    trial: Mutex<Trial>,
}

impl Operator {
    pub fn new(
        objects: OwnObjects,
        peer: SocketAddr,
        is_learner: bool,
        sources: Vec<SourceId>,
        metrics: Arc<ControlMetrics>,
    ) -> Self {
        let (namespace, all) = (Some(objects.namespace.as_str()), watcher::Config::default);
        Self {
            sets: Reflector::new(
                ApiResource::erase::<StatefulSet>(&()),
                namespace,
                all().fields(&format!("metadata.name={}", objects.set)),
            ),
            pods: Reflector::new(
                ApiResource::erase::<Pod>(&()),
                namespace,
                all().labels("statefulset.kubernetes.io/pod-name"),
            ),
            condition: watch::Sender::new(Condition::new(
                Phase::Creating,
                "this pod has just started",
            )),
            trial: Mutex::default(),
            objects,
            peer,
            is_learner,
            sources,
            metrics,
        }
    }

    /// Returns the group's condition, or `None` on a learner, which does not track it.
    pub fn condition(&self) -> Option<Condition> {
        (!self.is_learner).then(|| self.condition.borrow().clone())
    }

    fn workload(&self) -> Result<Workload, WorkloadError> {
        Workload::of(
            &self.objects.set,
            &self.sets.subscribe().borrow(),
            &self.pods.subscribe().borrow(),
        )
    }

    /// Runs until the replica's group is gone, and returns the log that takes the place of its own.
    pub async fn run(&self, replica: &Replica) -> Successor {
        if self.is_learner {
            return self.follow_voters(replica).await;
        }
        let api = &self.objects.api;
        let beside = async {
            tokio::join!(
                self.sets.run(api),
                self.pods.run(api),
                self.guide(replica),
                self.record_events(replica),
                Box::pin(self.tend_mirrors(replica)),
                self.watch_cover(replica)
            )
        };
        tokio::select! {
            (never, ..) = beside => match never {},
            successor = Box::pin(self.reconcile(replica)) => successor,
        }
    }

    fn set_seeds(&self, replica: &Replica, pods: &Reflected) {
        let addresses = pods_of(&self.objects.set, pods)
            .into_values()
            .filter_map(|pod| pod.address);
        let seeds = addresses.map(|address| SocketAddr::new(address, self.peer.port()));
        replica.set_seeds(seeds.collect());
    }

    /// Passes each change on to the replica at once, whatever a round is waiting for.
    async fn guide(&self, replica: &Replica) {
        let (mut sets, mut pods) = (self.sets.subscribe(), self.pods.subscribe());
        loop {
            self.set_seeds(replica, &pods.borrow_and_update());
            if let Ok(set) = self.workload() {
                replica.guide(Guidance {
                    is_frozen: set.is_frozen(),
                    is_paused: set.is_paused,
                    wants: Box::new(move |node| set.wants(node)),
                });
            }
            tokio::select! { _ = sets.changed() => {}, _ = pods.changed() => {} }
        }
    }

    async fn reconcile(&self, replica: &Replica) -> Successor {
        let (mut reconciler, mut sets, mut pods) = (
            Reconciler::new(self, replica),
            self.sets.subscribe(),
            self.pods.subscribe(),
        );
        loop {
            let led = replica.leads();
            if let Some(condition) = reconciler.round(&self.workload()).await {
                self.condition.send_if_modified(|known| {
                    if known.phase != condition.phase {
                        tracing::info!(phase = ?condition.phase, reason = condition.reason, "the group's phase changed");
                    } else if known.reason != condition.reason && !replica.applied().complete {
                        tracing::info!(reason = condition.reason, "not in the group yet");
                    }
                    std::mem::replace(known, condition) != *known
                });
            }
            if let Some(successor) = reconciler.successor.take() {
                return successor;
            }
            // After a hand-over, the pods that are to be removed are already stopping.
            let new_leadership = async {
                while led || !replica.leads() {
                    sleep(POLL).await;
                }
            };
            tokio::select! { _ = sets.changed() => {}, _ = pods.changed() => {}, () = new_leadership => {}, () = sleep(INTERVAL) => {} }
        }
    }

    /// The leader speaks for the group, and without one each pod that finds it failed.
    async fn record_events(&self, replica: &Replica) {
        let (mut conditions, mut last_failure) = (self.condition.subscribe(), None);
        while conditions.changed().await.is_ok() {
            sleep(EVENT_PAUSE).await;
            let (condition, group) = (conditions.borrow_and_update().clone(), replica.status());
            let speaks = group.role == Role::Leader
                || (group.leader.is_none() && condition.phase == Phase::Failed);
            if let Some(set) = self
                .workload()
                .ok()
                .filter(|set| speaks && set.wants(&group.node) == Some(true))
            {
                let failure = self
                    .objects
                    .announce(&group.node, set.uid, &condition)
                    .await
                    .err()
                    .map(|error| error.to_string());
                if let Some(error) = failure.as_ref().filter(|_| failure != last_failure) {
                    tracing::warn!(error, "an Event is lost");
                }
                last_failure = failure;
            }
        }
    }

    /// A voter that is scaled away stays until it is removed, as that may take its vote.
    pub async fn linger(&self, replica: &Replica) {
        let is_needed = || {
            let group = replica.status();
            group.voters().any(|voter| *voter == group.node)
                && group.leader.is_some()
                && self.workload().is_ok_and(|set| set.is_surplus(&group.node))
        };
        let removed = async {
            while is_needed() {
                sleep(POLL).await;
            }
        };
        if timeout(MAX_LINGER, removed).await.is_err() {
            tracing::warn!("stopping before the group has removed this voter");
        }
    }
}

#[cfg(test)]
mod tests;
