//! When a blank pod with a volume may found the group: only when no pod that could hold the group's
//! data does.

use std::collections::BTreeSet;
use std::time::Duration;

use itertools::Itertools;

use super::condition::{Condition, Greetings, Phase};
use super::ledger::VOTERS;
use super::workload::Workload;
use crate::replication::Greeting;

/// How long a first founder waits for a minority of pods that do not start. One of them may have a volume from an
/// installation whose ConfigMap is gone.
pub const FOUNDING_DELAY: Duration = Duration::from_secs(30);

/// Why the blank `node` may not found a group, if it may not. `greetings` must be newer than `voters`.
pub fn objection(
    node: &str,
    voters: &BTreeSet<String>,
    set: &Workload,
    greetings: &Greetings,
    waited: Duration,
) -> Option<Condition> {
    let is_late = waited >= FOUNDING_DELAY;
    let has_data = |greeting: &Greeting| !matches!(greeting, Greeting::Blank | Greeting::Unknown);
    if let Some((pod, _)) = greetings.iter().find(|(_, greeting)| has_data(greeting)) {
        return Some(match is_late {
            false => Condition::new(Phase::Creating, format!("joining the group of {pod}")),
            true => Condition::new(
                Phase::Failed,
                format!(
                    "this pod has no data, and cannot join the group of {pod}; the status of {pod} says why"
                ),
            ),
        });
    }
    let is_unheard = |pod: &String| pod != node && greetings.get(pod) != Some(&Greeting::Blank);
    let unheard: BTreeSet<_> = voters
        .iter()
        .cloned()
        .chain(set.wanted())
        .filter(is_unheard)
        .collect();
    let (names, are_few) = (
        unheard.iter().join(", "),
        unheard.len() * 2 < set.wanted().count(),
    );
    if unheard.is_empty() || (voters.is_empty() && is_late && are_few) {
        return None;
    }
    let enough = unheard
        .iter()
        .filter_map(|pod| set.replicas_for(pod))
        .max()
        .filter(|enough| *enough > set.replicas());
    let start = match enough {
        None if !is_late => {
            return Some(Condition::new(
                Phase::Creating,
                format!("waiting for {names} to start"),
            ));
        }
        None => "start them".into(),
        Some(enough) => format!("scale the StatefulSet to {enough}"),
    };
    let otherwise = match voters.is_empty() {
        true => "scale down".into(),
        false => format!(
            "remove the key {VOTERS} from the ConfigMap {}-group",
            set.name
        ),
    };
    let reason = format!(
        "this pod has no data, and {names} may have the group's; {start}, or if their volumes are gone, {otherwise}"
    );
    Some(Condition::new(Phase::Failed, reason))
}
