//! What the other pods say when they are greeted.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use futures_util::future::join_all;

use super::condition::Greetings;
use super::workload::Pods;
use crate::replication::types::GroupId;
use crate::replication::{Greeting, Heard, Replica};

/// By the pods' names. A pod without an address is left out.
#[derive(Debug, Default)]
pub struct Survey(pub BTreeMap<String, Heard>);

impl Survey {
    /// Greets the chosen pods at `port`, all at once.
    pub async fn of(
        replica: &Replica,
        pods: &Pods,
        port: u16,
        choose: impl Fn(&str) -> bool,
    ) -> Self {
        let chosen = pods.iter().filter(|(name, _)| choose(name));
        let greet = |(name, address): (&String, _)| {
            let name = name.clone();
            async move { (name, replica.greet(SocketAddr::new(address, port)).await) }
        };
        let calls =
            Vec::from_iter(chosen.filter_map(|(name, pod)| Some(greet((name, pod.address?)))));
        Self(join_all(calls).await.into_iter().collect())
    }

    pub fn greeting(&self, pod: &str) -> Greeting {
        self.0.get(pod).map_or(Greeting::Unknown, |it| it.greeting)
    }

    pub fn greetings(&self) -> Greetings {
        self.0
            .iter()
            .map(|(pod, it)| (pod.clone(), it.greeting))
            .collect()
    }

    /// Whether some pod has the data of some group.
    pub fn has_data(&self) -> bool {
        (self.0.values()).any(|it| !matches!(it.greeting, Greeting::Blank | Greeting::Unknown))
    }

    /// Disregards it if a pod says that `group` has a leader.
    pub fn doubt_leader_of(&mut self, group: GroupId) {
        for heard in self.0.values_mut() {
            heard.led_group.take_if(|led| *led == group);
        }
    }

    /// The group of each pod that has a leader.
    pub fn led_groups(&self) -> impl Iterator<Item = GroupId> {
        self.0.values().filter_map(|it| it.led_group)
    }
}
