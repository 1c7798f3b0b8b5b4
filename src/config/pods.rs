//! The index of pods, and what is built on it.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use super::{Config, PodNames};
use crate::model::Platform;
use crate::source::{History, PodIndex};

#[derive(Debug, Clone, Default)]
pub struct Pods {
    /// Watch them, because they are asked for or a directive needs them.
    pub are_wanted: bool,
    pub indexes: BTreeSet<PodIndex>,
    /// How long a deleted pod stays, and how many do.
    pub retention: Option<Duration>,
    pub history: Option<usize>,
    /// Walk pods' search lists in every block that answers for Kubernetes.
    pub autopath: bool,
    pub autopath_resolv_conf: Option<PathBuf>,
}

impl Pods {
    pub(super) fn or(self, corefile: Self) -> Self {
        Self {
            are_wanted: self.are_wanted || corefile.are_wanted,
            ..self
        }
    }

    /// The file with the nodes' search domains.
    pub fn resolv_conf(&self) -> PathBuf {
        (self.autopath_resolv_conf.clone()).unwrap_or("/etc/resolv.conf".into())
    }

    pub fn history(&self) -> History {
        let usual = History::default();
        History {
            retention: self.retention.unwrap_or(usual.retention),
            count: self.history.unwrap_or(usual.count),
        }
    }
}

impl Config {
    pub fn watches_pods(&self) -> bool {
        let pods = &self.pods;
        pods.are_wanted
            || !pods.indexes.is_empty()
            || self.verifies_pods()
            || self.clients.need_watches()
            || (pods.autopath && self.watches().contains_key(&Platform::Kubernetes))
    }

    /// Whether some answers cannot be given without the index.
    pub fn answers_need_pods(&self) -> bool {
        self.verifies_pods() || self.clients.are_isolated()
    }

    /// Whether any server block does.
    pub fn verifies_pods(&self) -> bool {
        match self.names.pods {
            Some(given) => given == PodNames::Verified,
            None => self.sources.needs.iter().any(|needs| needs.verifies_pods),
        }
    }
}
