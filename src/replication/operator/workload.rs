//! The StatefulSet and its pods, as far as they matter to the group.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::ops::Range;

use kube::ResourceExt;

use crate::source::Reflected;

const PAUSE_ANNOTATION: &str = "bcsdns/paused";
const REVISION_LABEL: &str = "controller-revision-hash";

#[derive(Debug, Clone, Default)]
pub struct Workload {
    pub name: String,
    pub uid: Option<String>,
    /// Those of the pods that it wants.
    pub ordinals: Range<u64>,
    pub is_paused: bool,
    /// That of the pods that it makes now.
    pub update_revision: Option<String>,
    pub pods: Pods,
}

/// Why the StatefulSet is not known now. The operator looks again in its next round.
#[derive(Debug, Clone, thiserror::Error)]
pub enum WorkloadError {
    /// Holds the last failure that the watch reported.
    #[error("cannot read the StatefulSet and its pods: {0}")]
    Unreadable(String),
    #[error("the StatefulSet and its pods have not been read yet")]
    NotListed,
    #[error("there is no StatefulSet {0} in this namespace")]
    NotFound(String),
}

pub type Pods = BTreeMap<String, PodView>;

#[derive(Debug, Clone, Default)]
pub struct PodView {
    pub address: Option<IpAddr>,
    pub is_ready: bool,
    pub is_deleted: bool,
    pub revision: Option<String>,
}

/// Returns the pod's ordinal, or `None` if no pod of the StatefulSet can have this name.
pub fn ordinal(set: &str, pod: &str) -> Option<u64> {
    let digits = pod.strip_prefix(set)?.strip_prefix('-')?;
    digits
        .parse()
        .ok()
        .filter(|number: &u64| number.to_string() == digits)
}

pub fn pods_of(set: &str, pods: &Reflected) -> Pods {
    let own = pods
        .objects
        .iter()
        .filter(|(name, _)| ordinal(set, name).is_some());
    own.map(|(name, pod)| {
        let status = &pod.data["status"];
        let mut conditions = status["conditions"].as_array().into_iter().flatten();
        let is_deleted = pod.metadata.deletion_timestamp.is_some();
        let view = PodView {
            is_deleted,
            revision: pod.labels().get(REVISION_LABEL).cloned(),
            address: status["podIP"].as_str().and_then(|text| text.parse().ok()),
            is_ready: !is_deleted
                && conditions.any(|each| each["type"] == "Ready" && each["status"] == "True"),
        };
        (name.clone(), view)
    })
    .collect()
}

impl Workload {
    /// Fails unless both are current: what is known from before a failure may have been undone since.
    pub fn of(name: &str, sets: &Reflected, pods: &Reflected) -> Result<Self, WorkloadError> {
        if let Some(error) = sets.error.as_ref().or(pods.error.as_ref()) {
            return Err(WorkloadError::Unreadable(error.clone()));
        }
        if !sets.is_whole || !pods.is_whole {
            return Err(WorkloadError::NotListed);
        }
        let set = sets
            .objects
            .get(name)
            .filter(|set| set.metadata.deletion_timestamp.is_none());
        let set = set.ok_or_else(|| WorkloadError::NotFound(name.into()))?;
        let (spec, mut annotations) =
            (&set.data["spec"], set.metadata.annotations.iter().flatten());
        let first = spec["ordinals"]["start"].as_u64().unwrap_or(0);
        Ok(Self {
            name: name.into(),
            uid: set.metadata.uid.clone(),
            ordinals: first..first.saturating_add(spec["replicas"].as_u64().unwrap_or(1)),
            // Whoever writes anything else than false there means to pause.
            is_paused: annotations.any(|(key, value)| {
                key == PAUSE_ANNOTATION && !value.eq_ignore_ascii_case("false")
            }),
            update_revision: set.data["status"]["updateRevision"]
                .as_str()
                .map(Into::into),
            pods: pods_of(name, pods),
        })
    }

    pub fn replicas(&self) -> u64 {
        self.ordinals.end - self.ordinals.start
    }

    /// The names of the pods that it wants, as far as a group could use them.
    pub fn wanted(&self) -> impl Iterator<Item = String> {
        self.ordinals
            .clone()
            .take(100)
            .map(|ordinal| format!("{}-{ordinal}", self.name))
    }

    /// Returns whether the StatefulSet wants this node, or `None` if the node is not one of its
    /// pods.
    pub fn wants(&self, node: &str) -> Option<bool> {
        Some(self.ordinals.contains(&ordinal(&self.name, node)?))
    }

    /// Whether the process at `address` is this pod, and is meant to go on. That of a pod which was
    /// deleted by force may outlive it.
    pub fn keeps(&self, node: &str, address: IpAddr) -> bool {
        let is_this = |pod: &PodView| !pod.is_deleted && pod.address.is_none_or(|it| it == address);
        self.wants(node) == Some(true) && self.pods.get(node).is_some_and(is_this)
    }

    /// At zero the group is stopped, not shrunk: it must find its members as it left them.
    pub fn is_frozen(&self) -> bool {
        self.is_paused || self.ordinals.is_empty()
    }

    pub fn is_surplus(&self, node: &str) -> bool {
        !self.is_frozen() && self.wants(node) == Some(false)
    }

    /// The replicas that it takes to run this pod.
    pub fn replicas_for(&self, pod: &str) -> Option<u64> {
        ordinal(&self.name, pod)?
            .checked_sub(self.ordinals.start)?
            .checked_add(1)
    }
}
