//! The body of `/v1/status`, and the gauges that say the same.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::SystemTime;

use serde::Serialize;

use super::Node;
use crate::forward::UpstreamStatus;
use crate::metrics::ControlMetrics;
use crate::model::{DomainEntry, Health, Label, MemberCluster, Records, SourceId, Timestamp};
use crate::node::{Effect, ForeignClaim};
use crate::replication::operator::{Condition, Operator, Phase};
use crate::replication::{GroupStatus, ParentStatus, Role};
use crate::source::{Problem, Report};

/// How many rejected objects are listed for each source.
const MAX_PROBLEMS: usize = 100;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    #[serde(flatten)]
    group: GroupStatus,
    /// The node that a mirror follows, while it has one.
    #[serde(skip_serializing_if = "Option::is_none")]
    parent: Option<ParentStatus>,
    /// How many mirrors follow this node.
    followers: usize,
    version: &'static str,
    ready: bool,
    /// Why a change may take more than eight seconds to be served.
    #[serde(skip_serializing_if = "Option::is_none")]
    stale: Option<String>,
    applied: u64,
    digest: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    stateful_set: Option<Condition>,
    clusters: Vec<ClusterStatus>,
    sources: Vec<SourceStatus>,
    upstreams: Vec<UpstreamStatus>,
    #[serde(skip_serializing_if = "Option::is_none")]
    kernel: Option<crate::kernel::Status>,
    custom_messages: usize,
    /// It is `None` while there is none.
    history: Option<HistoryStatus>,
    #[serde(skip)]
    foreign_claims: Vec<ForeignClaim>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reload_error: Option<String>,
}

#[derive(Serialize)]
struct HistoryStatus {
    since: String,
    bytes: usize,
}

#[derive(Serialize)]
struct ClusterStatus {
    id: Label,
    state: Health,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<String>,
    #[serde(flatten)]
    member: Option<MemberStatus>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct MemberStatus {
    origin: String,
    last_heartbeat: Option<String>,
    heartbeat_age_seconds: Option<f64>,
    objects: usize,
    sources: Vec<SourceStatus>,
}

fn seconds_since(time: Timestamp) -> f64 {
    Timestamp::from(SystemTime::now()).since(time).as_millis() as f64 / 1000.0
}

impl ClusterStatus {
    fn of_member(member: &MemberCluster, reports: &[Arc<Report>], records: &Records) -> Self {
        let is_its = |source: &&SourceId| source.cluster.member() == Some(&member.id);
        let all: BTreeSet<_> = records
            .sources()
            .chain(reports.iter().map(|each| &each.source))
            .filter(is_its)
            .collect();
        let status = |source| {
            SourceStatus::of(
                source,
                reports
                    .iter()
                    .map(Arc::as_ref)
                    .find(|each| each.source == *source),
                reports.iter().any(|each| is_its(&&each.source)),
                records,
            )
        };
        let sources = Vec::from_iter(all.into_iter().map(status));
        Self {
            id: member.id.clone(),
            state: member.health,
            reason: member.reason.clone(),
            member: Some(MemberStatus {
                origin: member.origin.to_string(),
                last_heartbeat: member.heartbeat.map(|at| at.to_string()),
                heartbeat_age_seconds: member.heartbeat.map(seconds_since),
                objects: sources.iter().map(|each| each.objects).sum(),
                sources,
            }),
        }
    }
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
    /// `is_read_here` if this node would have a report on it, were it configured.
    fn of(
        source: &SourceId,
        report: Option<&Report>,
        is_read_here: bool,
        records: &Records,
    ) -> Self {
        let (error, synced_at) = (report.and_then(Report::error), records.synced_at(source));
        Self {
            name: source.to_string(),
            state: match report {
                None if is_read_here => SourceState::Unconfigured,
                _ if error.is_some() => SourceState::Failing,
                Some(report) if report.is_absent() => SourceState::Absent,
                _ if synced_at.is_none() => SourceState::Syncing,
                _ => SourceState::Synced,
            },
            objects: records.count(source),
            age_seconds: synced_at.map(seconds_since),
            error,
            rejected: report.map_or(Vec::new(), |report| report.problems(MAX_PROBLEMS)),
        }
    }

    /// Lists among the rejected objects those of `claims` that are its own, and that isolation ignores.
    fn add_ignored(&mut self, claims: &[ForeignClaim]) {
        let ignored = claims.iter().filter(|it| it.effect == Effect::Ignored);
        let own = ignored.filter(|it| it.object.source.to_string() == self.name);
        let room = MAX_PROBLEMS - self.rejected.len();
        self.rejected.extend(own.take(room).map(|claim| Problem {
            object: claim.object.id.clone(),
            cause: claim.to_string(),
        }));
    }
}

impl Status {
    pub fn of(node: &Node) -> Self {
        let applied = node.state.applied();
        let records = &applied.served;
        let configured = node.reports.iter().map(|report| &report.source);
        let own = node
            .reports
            .iter()
            .filter(|report| report.source != MemberCluster::source());
        let never_synced = own
            .clone()
            .any(|report| records.synced_at(&report.source).is_none());
        let (settings, custom) = (node.settings.load(), DomainEntry::source());
        let stored = records
            .sources()
            .filter(|source| **source != custom && source.cluster.member().is_none());
        let all: BTreeSet<_> = configured.chain(stored).collect();
        // A mirror's parent keeps its records current, whatever its own flags say.
        let is_member = node.log.replica().is_ok();
        let status = |source| SourceStatus::of(source, node.report(source), is_member, records);
        let mut sources: Vec<_> = all.into_iter().map(status).collect();
        let group = node.log.status();
        let reason = own
            .clone()
            .find_map(|report| report.error())
            .or(group.error.clone())
            .or(group.storage_error.clone());
        let state = match reason {
            _ if never_synced => Health::Processing,
            Some(_) => Health::Abnormal,
            None => Health::Normal,
        };
        let local = ClusterStatus {
            id: settings.cluster_id.clone(),
            state,
            reason,
            member: None,
        };
        let followed = node.roster.reports();
        let members = records
            .members()
            .map(|member| ClusterStatus::of_member(member, &followed, records));
        let (mut members, foreign_claims) = (Vec::from_iter(members), node.foreign_claims());
        let of_members = members
            .iter_mut()
            .flat_map(|it| &mut it.member)
            .flat_map(|it| &mut it.sources);
        for source in sources.iter_mut().chain(of_members) {
            source.add_ignored(&foreign_claims);
        }
        let extent = (node.history.as_ref()).and_then(|it| it.extent(SystemTime::now().into()));
        Self {
            group,
            parent: node.log.parent(),
            followers: node.followers.count(),
            version: env!("CARGO_PKG_VERSION"),
            ready: node.unready(&applied).is_none(),
            stale: node.staleness(),
            applied: applied.index,
            digest: applied.records.digest().to_string(),
            clusters: std::iter::once(local).chain(members).collect(),
            sources,
            stateful_set: node.operator.as_ref().and_then(Operator::condition),
            kernel: node.kernel.status(),
            custom_messages: records.count(&custom),
            history: extent.map(|(since, bytes)| HistoryStatus {
                since: since.to_string(),
                bytes,
            }),
            foreign_claims,
            reload_error: settings.reload_error.clone(),
            upstreams: settings
                .pipeline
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
        for (effect, name) in Effect::ALL {
            let count = self
                .foreign_claims
                .iter()
                .filter(|it| it.effect == effect)
                .count();
            metrics
                .foreign_claims
                .with_label_values(&[name])
                .set(count as i64);
        }
        let group = &self.group;
        metrics.log_bytes.set(group.log_bytes as i64);
        metrics.snapshot_bytes.set(group.snapshot_bytes as i64);
        metrics.fresh.set(self.stale.is_none().into());
        let is_storing = group.error.is_none() && group.storage_error.is_none();
        metrics.storage_ok.set(is_storing.into());
        metrics
            .behind
            .set(group.behind_seconds.unwrap_or(f64::INFINITY));
        metrics.followers.set(self.followers as i64);
        let depth = self.parent.as_ref().map_or(0, |parent| parent.depth);
        metrics.mirror_depth.set(depth as i64);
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
        if let Some(condition) = &self.stateful_set {
            for phase in Phase::ALL {
                metrics
                    .phase
                    .with_label_values(&[format!("{phase:?}")])
                    .set((phase == condition.phase).into());
            }
            for (state, nodes) in condition.members.lists() {
                metrics
                    .members
                    .with_label_values(&[state])
                    .set(nodes.len() as i64);
            }
        }
        metrics.cluster_state.reset();
        metrics.heartbeat_age.reset();
        for cluster in &self.clusters {
            let id = cluster.id.as_str();
            for state in Health::ALL {
                metrics
                    .cluster_state
                    .with_label_values(&[id, state.as_str()])
                    .set((state == cluster.state).into());
            }
            if let Some(age) = cluster
                .member
                .as_ref()
                .and_then(|member| member.heartbeat_age_seconds)
            {
                metrics.heartbeat_age.with_label_values(&[id]).set(age);
            }
        }
        let of_members = self
            .clusters
            .iter()
            .flat_map(|cluster| &cluster.member)
            .flat_map(|member| &member.sources);
        let sources = self.sources.iter().chain(of_members);
        metrics.keep_sources(sources.clone().map(|source| source.name.as_str()));
        for source in sources {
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
pub fn share(node: &Arc<Node>) {
    let weak = Arc::downgrade(node);
    let account = move || {
        weak.upgrade()
            .and_then(|node| serde_json::to_string(&Status::of(&node)).ok())
    };
    if let Ok(replica) = node.log.replica() {
        replica.give_account(move || account().unwrap_or_default());
    }
}

/// The status of the node that reads the sources: the leader's, or without one this node's.
pub async fn of_reader(node: &Node) -> serde_json::Value {
    let account = async { node.log.replica().ok()?.leaders_account().await };
    let leaders = account.await.and_then(|text| text.parse().ok());
    leaders.unwrap_or_else(|| serde_json::json!(Status::of(node)))
}
