//! The body of `/v1/status`, and the gauges that say the same.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::SystemTime;

use serde::Serialize;

use super::Node;
use crate::forward::UpstreamStatus;
use crate::metrics::ControlMetrics;
use crate::model::{DomainEntry, Label, Records, SourceId, Timestamp};
use crate::replica::{GroupStatus, Role};
use crate::source::{Problem, Report};

/// How many rejected objects are listed for each source.
const MAX_PROBLEMS: usize = 100;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    #[serde(flatten)]
    group: GroupStatus,
    version: &'static str,
    ready: bool,
    applied: u64,
    digest: String,
    clusters: Vec<ClusterStatus>,
    sources: Vec<SourceStatus>,
    upstreams: Vec<UpstreamStatus>,
    custom_messages: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    reload_error: Option<String>,
}

#[derive(Serialize)]
struct ClusterStatus {
    id: Label,
    state: ClusterState,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
enum ClusterState {
    /// A source has never synced.
    Processing,
    Normal,
    /// A source cannot be read or the log has stopped, and the last records are served.
    Abnormal,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct SourceStatus {
    name: String,
    state: SourceState,
    objects: usize,
    /// The time since its records were last known to be current.
    age_seconds: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
    rejected: Vec<Problem>,
}

#[derive(Serialize, PartialEq, Eq)]
#[serde(rename_all = "camelCase")]
enum SourceState {
    Syncing,
    Synced,
    Failing,
    /// The API server lacks the kind.
    Absent,
    /// Its records are stored and served, but no flag keeps them current.
    Unconfigured,
}

impl SourceStatus {
    fn of(source: &SourceId, report: Option<&Report>, records: &Records) -> Self {
        let (error, synced_at) = (report.and_then(Report::error), records.synced_at(source));
        let now = Timestamp::from(SystemTime::now());
        Self {
            name: source.to_string(),
            state: match report {
                None => SourceState::Unconfigured,
                Some(_) if error.is_some() => SourceState::Failing,
                Some(report) if report.is_absent() => SourceState::Absent,
                Some(_) if synced_at.is_none() => SourceState::Syncing,
                Some(_) => SourceState::Synced,
            },
            objects: records.count(source),
            age_seconds: synced_at.map(|at| now.since(at).as_millis() as f64 / 1000.0),
            error,
            rejected: report.map_or(Vec::new(), |report| report.problems(MAX_PROBLEMS)),
        }
    }
}

impl Status {
    pub fn of(node: &Node) -> Self {
        let applied = node.replica.applied();
        let records = &applied.served;
        let configured = node.reports.iter().map(|report| &report.source);
        let never_synced = configured.clone().any(|s| records.synced_at(s).is_none());
        let (settings, custom) = (node.settings.load(), DomainEntry::source());
        let stored = records.sources().filter(|source| **source != custom);
        let all: BTreeSet<_> = configured.chain(stored).collect();
        let status = |source| SourceStatus::of(source, node.report(source), records);
        let sources: Vec<_> = all.into_iter().map(status).collect();
        let group = node.replica.status();
        let failing = sources.iter().any(|s| s.state == SourceState::Failing);
        let state = if never_synced {
            ClusterState::Processing
        } else if failing || group.error.is_some() {
            ClusterState::Abnormal
        } else {
            ClusterState::Normal
        };
        let id = settings.cluster_id.clone();
        Self {
            group,
            version: env!("CARGO_PKG_VERSION"),
            ready: node.unready(&applied).is_none(),
            applied: applied.index,
            digest: applied.records.digest().to_string(),
            clusters: vec![ClusterStatus { id, state }],
            sources,
            custom_messages: records.count(&custom),
            reload_error: settings.reload_error.clone(),
            upstreams: settings
                .backend
                .forwarder
                .iter()
                .flat_map(|each| each.status(None))
                .collect(),
        }
    }

    pub fn export(&self, metrics: &ControlMetrics) {
        metrics.ready.set(self.ready.into());
        metrics.applied_index.set(self.applied as i64);
        metrics.raft_stopped.set(self.group.error.is_some().into());
        metrics.custom_entries.set(self.custom_messages as i64);
        metrics
            .config_current
            .set(self.reload_error.is_none().into());
        let group = &self.group;
        metrics.log_bytes.set(group.log_bytes as i64);
        metrics.snapshot_bytes.set(group.snapshot_bytes as i64);
        metrics.term.set(group.term as i64);
        metrics.has_leader.set(group.leader.is_some().into());
        for (role, name) in Role::ALL {
            let gauge = metrics.role.with_label_values(&[name]);
            gauge.set((role == group.role).into());
        }
        metrics.lag.reset();
        for member in &group.members {
            if let Some(lag) = member.lag {
                let gauge = metrics.lag.with_label_values(&[&member.node]);
                gauge.set(lag as i64);
            }
        }
        for source in &self.sources {
            let label = &[&source.name];
            let objects = metrics.source_objects.with_label_values(label);
            objects.set(source.objects as i64);
            if let Some(age) = source.age_seconds {
                metrics.source_age.with_label_values(label).set(age);
            }
        }
    }
}

/// Lets peers ask for this node's status.
pub fn share_status(node: &Arc<Node>) {
    let weak = Arc::downgrade(node);
    let account = move || {
        weak.upgrade()
            .and_then(|node| serde_json::to_string(&Status::of(&node)).ok())
    };
    node.replica
        .give_account(move || account().unwrap_or_default());
}

/// The status of the node that reads the sources: the leader's, or without one this node's.
pub async fn of_reader(node: &Node) -> serde_json::Value {
    let leaders = node
        .replica
        .leaders_account()
        .await
        .and_then(|text| text.parse().ok());
    leaders.unwrap_or_else(|| serde_json::json!(Status::of(node)))
}
