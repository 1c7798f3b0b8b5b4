//! Keeps a learner in whichever group the StatefulSet's pods are.

use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

use super::succession::is_stranded;
use super::survey::Survey;
use super::workload::pods_of;
use super::{INTERVAL, Operator, RETRY_RENEWAL};
use crate::replication::{Replica, Successor};

/// A learner looks for its group after this long without a leader.
const SEARCH_DELAY: Duration = Duration::from_secs(5);

impl Operator {
    /// There may be a learner on every machine, so one watches the pods only while it has no leader.
    pub(super) async fn follow_voters(&self, replica: &Replica) -> Successor {
        loop {
            let successor = tokio::select! {
                successor = self.search(replica) => successor,
                never = self.pods.run(&self.objects.api) => match never {},
            };
            if let Some(successor) = successor {
                return successor;
            }
            let mut led_at = Instant::now();
            while led_at.elapsed() < SEARCH_DELAY {
                sleep(INTERVAL).await;
                if replica.status().leader.is_some() {
                    led_at = Instant::now();
                }
            }
        }
    }

    /// Returns `None` once there is a leader, or a blank log if the pods have become another group.
    async fn search(&self, replica: &Replica) -> Option<Successor> {
        let mut reflector = self.pods.subscribe();
        while replica.status().leader.is_none() {
            self.set_seeds(replica, &reflector.borrow_and_update());
            let pods = pods_of(&self.objects.set, &reflector.borrow());
            let survey = Survey::of(replica, &pods, self.peer.port(), |_| true).await;
            if is_stranded(&survey) && !replica.is_blank().await {
                tracing::warn!("the voters are a new group; leaving the old one for it");
                match replica.successor(None).await {
                    Ok(successor) => return Some(successor),
                    Err(error) => {
                        tracing::error!(error = error.to_string(), "cannot begin a new log")
                    }
                }
                sleep(RETRY_RENEWAL).await;
            }
            let _ = timeout(INTERVAL, reflector.changed()).await;
        }
        None
    }
}
