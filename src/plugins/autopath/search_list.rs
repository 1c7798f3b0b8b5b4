//! The node's search domains, which the kubelet puts after the cluster's three.

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use prometheus::IntGauge;

use crate::BoxError;
use crate::config::Config;
use crate::config::values::file_text;
use crate::config::watched::INTERVAL;
use crate::model::Name;

#[derive(Debug, thiserror::Error)]
#[error(
    "autopath cannot use {path:?}: {cause}; mend it, or name another with --autopath-resolv-conf"
)]
pub struct BadResolvConf {
    path: PathBuf,
    cause: BoxError,
}

/// Once it is known it stays the same until a reload, because cached replies rest on it.
pub struct SearchList {
    path: PathBuf,
    cluster_domain: Name,
    domains: OnceLock<Vec<Name>>,
}

impl SearchList {
    pub(super) fn new(path: PathBuf, cluster_domain: Name) -> Arc<Self> {
        let list = Self {
            path,
            cluster_domain,
            domains: OnceLock::new(),
        };
        // Whoever runs the plugins reports a failure, by `load` or `await_file`.
        let _ = list.load();
        Arc::new(list)
    }

    /// The domains as the file has them now, or none if it is unusable.
    pub fn of_node(config: &Config) -> Vec<Name> {
        let list = Self::new(config.pods.resolv_conf(), config.names.cluster_domain());
        list.domains().unwrap_or_default().to_vec()
    }

    /// It is `None` while the file is unusable.
    pub(super) fn domains(&self) -> Option<&[Name]> {
        self.domains.get().map(Vec::as_slice)
    }

    /// Reads the file, unless the list is known.
    pub fn load(&self) -> Result<(), BadResolvConf> {
        if self.domains.get().is_none() {
            let mut domains = searches(&self.path).map_err(|cause| BadResolvConf {
                path: self.path.clone(),
                cause,
            })?;
            // The cluster's own come first anyway.
            domains.retain(|domain| !domain.as_ref().is_in(&self.cluster_domain));
            let _ = self.domains.set(domains);
        }
        Ok(())
    }

    /// Reports an unusable file, and returns once it has been read.
    pub async fn await_file(self: Arc<Self>, is_unusable: IntGauge) {
        let mut is_reported = false;
        while self.domains().is_none() {
            let list = Arc::clone(&self);
            if let Ok(Err(why)) = tokio::task::spawn_blocking(move || list.load()).await {
                if !std::mem::replace(&mut is_reported, true) {
                    tracing::warn!("{why}; until then, pods search for outside names themselves");
                }
                is_unusable.set(1);
                tokio::time::sleep(INTERVAL).await;
            }
        }
        is_unusable.set(0);
    }
}

/// As in resolv.conf, the last `search` or `domain` line counts.
pub(super) fn searches(path: &Path) -> Result<Vec<Name>, BoxError> {
    let text = file_text(path)?;
    let mut lines = text.lines().map(|line| {
        line.split(['#', ';'])
            .next()
            .unwrap_or_default()
            .split_whitespace()
    });
    let last = lines.rfind(|words| matches!(words.clone().next(), Some("search" | "domain")));
    let words = last
        .into_iter()
        .flatten()
        .skip(1)
        .filter(|word| *word != ".");
    Ok(words.map(str::parse).collect::<Result<_, _>>()?)
}
