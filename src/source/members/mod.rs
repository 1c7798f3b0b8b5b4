//! Member clusters: which there are, their informers, and their health.
//!
//! Their states are records of the source `member.clusters`, so that every node answers alike. Their
//! credentials stay in the memory of the node that follows them.

mod claims;
mod controller;
mod health;
mod kubeconfig;
mod scout;

use std::convert::Infallible;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;

use k8s_openapi::api::core::v1::Secret;
use kube::core::ApiResource;
use kube::runtime::watcher;

use super::api::Reflector;
use super::{Api, Intake, Kind, Report, Sink, SinkError};
use crate::metrics::ControlMetrics;
use crate::model::{Command, Label, SourceId};
use controller::Controller;

pub struct MemberOptions {
    pub local_id: Label,
    /// Where Clusters are, and the namespace of Secrets.
    pub home: Option<(Arc<Api>, String)>,
    /// Members by flag, with their kubeconfigs.
    pub files: Vec<(Label, PathBuf)>,
    pub kinds: Vec<&'static Kind>,
    pub intake: Arc<Intake>,
    pub resync: Duration,
    pub scout_delay: Duration,
    pub scout_timeout: Duration,
}

impl MemberOptions {
    /// Whether any flag asks for members. Without one, those in the records are only watched growing old.
    pub fn are_wanted(&self) -> bool {
        self.home.is_some() || !self.files.is_empty()
    }
}

/// Takes the batches of any source, and drops sources.
#[async_trait::async_trait]
pub trait MemberSink: Sink {
    async fn carry_out(&self, command: Command) -> Result<(), SinkError>;
}

/// The reports of the members' sources that this node follows now. A leader whose log is late has
/// two for each source.
#[derive(Default)]
pub struct Roster(Mutex<Vec<Weak<Report>>>);

impl Roster {
    fn entries(&self) -> MutexGuard<'_, Vec<Weak<Report>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn enter(&self, report: Report) -> Arc<Report> {
        let (report, mut entries) = (Arc::new(report), self.entries());
        entries.retain(|each| each.strong_count() > 0);
        entries.push(Arc::downgrade(&report));
        report
    }

    pub fn has(&self, is_sought: impl Fn(&SourceId) -> bool) -> bool {
        self.reports()
            .iter()
            .any(|report| is_sought(&report.source))
    }

    /// The newest comes first.
    pub fn reports(&self) -> Vec<Arc<Report>> {
        let entries = self.entries();
        entries.iter().rev().filter_map(Weak::upgrade).collect()
    }
}

pub struct Members {
    pub options: MemberOptions,
    /// Of the source `member.clusters`.
    pub report: Arc<Report>,
    pub roster: Arc<Roster>,
    pub metrics: Arc<ControlMetrics>,
}

impl Members {
    /// Reconciles every member, and then each that changes, until the sink fails.
    pub async fn run(&self, sink: Arc<dyn MemberSink>) -> Result<Infallible, SinkError> {
        let home = self.options.home.as_ref();
        let clusters = Reflector::new(claims::cluster_resource(), None, watcher::Config::default());
        let secrets = Reflector::new(
            ApiResource::erase::<Secret>(&()),
            home.map(|(_, namespace)| namespace.as_str()),
            watcher::Config::default().labels(claims::ID_LABEL),
        );
        let reflectors = async {
            match home {
                Some((api, _)) => tokio::join!(clusters.run(api), secrets.run(api)).0,
                None => std::future::pending().await,
            }
        };
        let controller = Controller::new(self, sink, [clusters.subscribe(), secrets.subscribe()]);
        tokio::select! {
            never = reflectors => Ok(never),
            stopped = controller.run() => stopped,
        }
    }
}

#[cfg(test)]
mod tests;
