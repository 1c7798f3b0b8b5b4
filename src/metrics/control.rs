//! Series about sources, the log and the store.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use prometheus::{
    Gauge, GaugeVec, Histogram, HistogramVec, IntCounter, IntCounterVec, IntGauge, IntGaugeVec,
};

use super::Registrar;
use crate::model::{Operation, SourceId};

pub struct ControlMetrics {
    /// The sources that have series. Each [`SourceMetrics`] holds a clone of its value.
    sources: Mutex<BTreeMap<String, Arc<()>>>,
    /// Held through a scrape, which empties some gauges and fills them again.
    pub scraping: Mutex<()>,
    notifications: IntCounterVec,
    writes: IntCounterVec,
    write_latency: HistogramVec,
    rejections: IntCounterVec,
    problems: IntGaugeVec,
    failures: IntCounterVec,
    repairs: IntCounterVec,
    changes: IntCounterVec,
    programming: Histogram,
    /// BcsService and BcsEndpoint objects in the store.
    pub objects: IntGauge,
    pub custom_entries: IntGauge,
    pub foreign_claims: IntGaugeVec,
    pub failed_reloads: IntCounter,
    pub config_current: IntGauge,
    pub source_objects: IntGaugeVec,
    pub source_age: GaugeVec,
    pub applied_index: IntGauge,
    pub log_bytes: IntGauge,
    pub snapshot_bytes: IntGauge,
    pub raft_stopped: IntGauge,
    pub storage_ok: IntGauge,
    pub behind: Gauge,
    pub fresh: IntGauge,
    pub ready: IntGauge,
    pub role: IntGaugeVec,
    pub followers: IntGauge,
    pub mirror_depth: IntGauge,
    pub term: IntGauge,
    pub has_leader: IntGauge,
    pub lag: IntGaugeVec,
    pub elections_won: IntCounter,
    pub cluster_state: IntGaugeVec,
    pub heartbeat_age: GaugeVec,
    pub reconcile_duration: Histogram,
    pub reconcile_failures: IntCounter,
    pub phase: IntGaugeVec,
    pub members: IntGaugeVec,
}

impl ControlMetrics {
    pub fn register(registry: &prometheus::Registry) -> prometheus::Result<Self> {
        let new = Registrar::Now(registry);
        let single = |name, help| new.add(IntGauge::new(name, help)?);
        let source = &["source"];
        let build = new.gauge("bcsdns_build_info", "Always 1.", &["version"])?;
        build.with_label_values(&[env!("CARGO_PKG_VERSION")]).set(1);
        // Dashboards for CoreDNS find their instances by this one.
        let labels = ["version", "revision", "goversion"];
        let build = new.gauge("coredns_build_info", "Always 1.", &labels)?;
        build
            .with_label_values(&[env!("CARGO_PKG_VERSION"), "bcsdns", ""])
            .set(1);
        let metrics = Self {
            sources: Mutex::default(),
            scraping: Mutex::default(),
            reconcile_duration: new
                .latency(
                    "bcsdns_reconcile_duration_seconds",
                    "Time of the leader's reconciliations with its StatefulSet.",
                    &[],
                )?
                .with_label_values::<&str>(&[]),
            reconcile_failures: new.add(IntCounter::new(
                "bcsdns_reconcile_failures_total",
                "Reconciliations with the StatefulSet that failed.",
            )?)?,
            phase: new.gauge(
                "bcsdns_group_phase",
                "1 for the phase of a group in a StatefulSet.",
                &["phase"],
            )?,
            members: new.gauge(
                "bcsdns_group_members",
                "Its members and pods, by what they do.",
                &["state"],
            )?,
            foreign_claims: new.gauge(
                "bcsdns_foreign_claims",
                "BCS objects that name a service in another namespace than their own.",
                &["effect"],
            )?,
            cluster_state: new.gauge(
                "bcsdns_cluster_state",
                "1 for a cluster's state.",
                &["cluster", "state"],
            )?,
            heartbeat_age: new.seconds_gauge(
                "bcsdns_cluster_heartbeat_age_seconds",
                "Time since a member cluster's last recorded heartbeat.",
                &["cluster"],
            )?,
            notifications: new.counter(
                "coredns_bcsscheduler_zookeeper_notify_total",
                "Changes that an informer learned of from the API server.",
                &["operator"],
            )?,
            writes: new.counter(
                "coredns_bcsscheduler_storage_operator_total",
                "Changes to records that this node read from a source.",
                &["operator"],
            )?,
            write_latency: new.latency(
                "coredns_bcsscheduler_storage_operator_latency_seconds",
                "Time to commit and apply a change; status holds the operation.",
                &["status"],
            )?,
            rejections: new.counter(
                "bcsdns_rejected_objects_total",
                "Objects and files that could not be used, wholly or in part.",
                source,
            )?,
            problems: new.gauge(
                "bcsdns_rejected_objects",
                "Objects and files that cannot be used now, wholly or in part.",
                source,
            )?,
            failures: new.counter(
                "bcsdns_source_failures_total",
                "Failed attempts to list, watch or read a source.",
                source,
            )?,
            repairs: new.counter(
                "bcsdns_resync_repairs_total",
                "Changes that a periodic list found before the watch delivered them.",
                source,
            )?,
            changes: new.counter(
                "bcsdns_source_changes_total",
                "Objects that this node added, updated or deleted.",
                source,
            )?,
            programming: new
                .histogram(
                    "coredns_kubernetes_dns_programming_duration_seconds",
                    "Time from a pod's change until a headless service's records have it.",
                    &["service_kind"],
                    // CoreDNS's buckets: this takes far longer than a query.
                    prometheus::exponential_buckets(0.001, 2.0, 20)?,
                )?
                .with_label_values(&["headless_with_selector"]),
            objects: single(
                "coredns_bcsscheduler_dns_total",
                "BcsService and BcsEndpoint objects held.",
            )?,
            custom_entries: single(
                "coredns_bcscustom_dns_total",
                "Messages of custom domains held.",
            )?,
            failed_reloads: new.add(IntCounter::new(
                "coredns_reload_failed_total",
                "Changes of the configuration that were not applied.",
            )?)?,
            config_current: single(
                "bcsdns_config_current",
                "0 while the last change of the configuration is not applied.",
            )?,
            source_objects: new.gauge("bcsdns_source_objects", "Objects held.", source)?,
            source_age: new.seconds_gauge(
                "bcsdns_source_age_seconds",
                "Time since the source's records were last known to be current.",
                source,
            )?,
            applied_index: single("bcsdns_raft_applied_index", "The last log entry applied.")?,
            log_bytes: single("bcsdns_raft_log_bytes", "The log since the last snapshot.")?,
            snapshot_bytes: single("bcsdns_raft_snapshot_bytes", "The last snapshot's size.")?,
            raft_stopped: single(
                "bcsdns_raft_stopped",
                "1 if a storage error has stopped the log.",
            )?,
            storage_ok: single(
                "bcsdns_storage_ok",
                "0 while the data directory cannot be used, or does not keep up.",
            )?,
            behind: new.add(Gauge::new(
                "bcsdns_raft_behind_seconds",
                "How old the log's records may be.",
            )?)?,
            fresh: single(
                "bcsdns_fresh",
                "0 while a change may take more than eight seconds to be served.",
            )?,
            role: new.gauge("bcsdns_raft_role", "1 for this node's role.", &["role"])?,
            followers: single("bcsdns_followers", "Mirrors that follow this node.")?,
            mirror_depth: single(
                "bcsdns_mirror_depth",
                "Nodes that a mirror's records come through; 0 without a parent.",
            )?,
            term: single(
                "bcsdns_raft_term",
                "The raft term, which each election raises.",
            )?,
            has_leader: single(
                "bcsdns_raft_has_leader",
                "1 if a leader with a quorum is known.",
            )?,
            lag: new.gauge(
                "bcsdns_raft_lag_entries",
                "On the leader, entries that a member lacks.",
                &["member"],
            )?,
            elections_won: new.add(IntCounter::new(
                "bcsdns_raft_leaderships_total",
                "Times that this node began to lead.",
            )?)?,
            ready: single("bcsdns_ready", "1 if /ready gives 200.")?,
        };
        for operation in Operation::ALL {
            let label = &[operation.as_str()];
            metrics.notifications.with_label_values(label);
            metrics.writes.with_label_values(label);
            metrics.write_latency.with_label_values(label);
        }
        Ok(metrics)
    }

    fn sources(&self) -> MutexGuard<'_, BTreeMap<String, Arc<()>>> {
        self.sources.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Removes the series of the sources that are not among `held`, and that nothing writes to.
    pub fn keep_sources<'a>(&self, held: impl Iterator<Item = &'a str>) {
        let (held, mut sources) = (BTreeSet::from_iter(held), self.sources());
        for name in &held {
            sources.entry((*name).into()).or_default();
        }
        for (name, _) in sources.extract_if(.., |name, users| {
            Arc::strong_count(users) == 1 && !held.contains(name.as_str())
        }) {
            let label = &[name];
            for counters in [
                &self.changes,
                &self.rejections,
                &self.failures,
                &self.repairs,
            ] {
                let _ = counters.remove_label_values(label);
            }
            let _ = self.problems.remove_label_values(label);
            let _ = self.source_objects.remove_label_values(label);
            let _ = self.source_age.remove_label_values(label);
        }
    }

    pub fn source(&self, id: &SourceId, has_bcs_objects: bool) -> SourceMetrics {
        let (label, mut sources) = (&[id.to_string()], self.sources());
        SourceMetrics {
            has_bcs_objects,
            _in_use: Arc::clone(sources.entry(id.to_string()).or_default()),
            changes: self.changes.with_label_values(label),
            programming: self.programming.clone(),
            notifications: self.notifications.clone(),
            writes: self.writes.clone(),
            write_latency: self.write_latency.clone(),
            rejections: self.rejections.with_label_values(label),
            problems: self.problems.with_label_values(label),
            failures: self.failures.with_label_values(label),
            repairs: self.repairs.with_label_values(label),
        }
    }
}

/// The series that one source writes to.
pub struct SourceMetrics {
    /// Only such a source counts in bcs-dns's series.
    has_bcs_objects: bool,
    _in_use: Arc<()>,
    changes: IntCounter,
    programming: Histogram,
    notifications: IntCounterVec,
    writes: IntCounterVec,
    write_latency: HistogramVec,
    pub rejections: IntCounter,
    pub problems: IntGauge,
    pub failures: IntCounter,
    pub repairs: IntCounter,
}

impl SourceMetrics {
    pub fn notified(&self, operation: Operation) {
        if self.has_bcs_objects {
            let label = &[operation.as_str()];
            self.notifications.with_label_values(label).inc();
        }
    }

    pub fn committed(&self, operation: Operation, latency: Duration) {
        self.changes.inc();
        if self.has_bcs_objects {
            let label = &[operation.as_str()];
            self.writes.with_label_values(label).inc();
            let histogram = self.write_latency.with_label_values(label);
            histogram.observe(latency.as_secs_f64());
        }
    }

    pub fn programmed(&self, delay: Duration) {
        self.programming.observe(delay.as_secs_f64());
    }
}
