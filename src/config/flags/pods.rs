//! The flags for the index of pods, and for what is built on it.

use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::builder::{BoolishValueParser, NonEmptyStringValueParser};

use super::set;
use crate::config::Config;
use crate::config::values::{duration, file_text};
use crate::model::{Name, Zones};
use crate::resolve::Autopath;
use crate::source::PodIndex;

#[derive(Debug, Clone, Default, clap::Args)]
#[command(next_help_heading = "Pods")]
pub struct PodFlags {
    /// Keep an index of pods, and of who had which address
    #[arg(long, env = "BCSDNS_WATCH_PODS", value_parser = BoolishValueParser::new())]
    watch_pods: bool,

    /// Store this variable of pods, as the index env.<NAME>; repeat it, or use commas
    #[arg(
        long,
        env = "BCSDNS_POD_INDEX_ENV",
        value_name = "NAME",
        value_delimiter = ','
    )]
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    pod_index_env: Vec<String>,

    /// Index this label of pods, as label.<KEY>; repeat it, or use commas
    #[arg(
        long,
        env = "BCSDNS_POD_INDEX_LABEL",
        value_name = "KEY",
        value_delimiter = ','
    )]
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    pod_index_label: Vec<String>,

    /// How long a deleted pod stays in the index [default: 7d]
    #[arg(long, env = "BCSDNS_POD_RETENTION", value_name = "DURATION", value_parser = duration)]
    pod_retention: Option<Duration>,

    /// How many deleted pods stay; the oldest go first [default: 50000]
    #[arg(long, env = "BCSDNS_POD_HISTORY", value_name = "N")]
    pod_history: Option<usize>,

    /// Walk a pod's search list in the server, to save it three rounds of queries
    #[arg(long, env = "BCSDNS_AUTOPATH", value_parser = BoolishValueParser::new())]
    autopath: bool,

    /// The file with the nodes' search domains, for autopath [default: /etc/resolv.conf]
    #[arg(long, env = "BCSDNS_AUTOPATH_RESOLV_CONF", value_name = "FILE")]
    autopath_resolv_conf: Option<PathBuf>,
}

/// As in resolv.conf, the last `search` or `domain` line counts. The cluster's own come first anyway.
fn searches(path: &Path, cluster_domain: &Name) -> Result<Vec<Name>, String> {
    let unusable = |cause: &dyn std::error::Error| {
        format!("autopath cannot use {path:?}: {cause}; name another with --autopath-resolv-conf")
    };
    let text = file_text(path).map_err(|cause| unusable(&cause))?;
    let mut lines = text.split(['\n', '\r']).map(|line| {
        line.split(['#', ';'])
            .next()
            .unwrap_or_default()
            .split_whitespace()
    });
    let last = lines.rfind(|words| matches!(words.clone().next(), Some("search" | "domain")));
    let domains = last
        .into_iter()
        .flatten()
        .skip(1)
        .filter(|word| *word != ".")
        .map(str::parse::<Name>);
    let mut domains = domains
        .collect::<Result<Vec<_>, _>>()
        .map_err(|cause| unusable(&cause))?;
    domains.retain(|domain| !domain.as_ref().is_in(cluster_domain));
    Ok(domains)
}

impl PodFlags {
    pub(super) fn apply(&self, config: &mut Config) -> Result<(), String> {
        let variables = self
            .pod_index_env
            .iter()
            .map(|name| PodIndex::of_variable(name.trim()));
        let labels = self
            .pod_index_label
            .iter()
            .map(|key| PodIndex::of_label(key.trim()));
        config.intake.pod_indexes = variables.chain(labels).collect();
        config.indexes_pods = self.watch_pods || !config.intake.pod_indexes.is_empty();
        set(&mut config.pod_history.retention, &self.pod_retention);
        set(&mut config.pod_history.count, &self.pod_history);
        let path = self
            .autopath_resolv_conf
            .as_deref()
            .unwrap_or("/etc/resolv.conf".as_ref());
        for block in config.blocks.iter_mut().map(|block| &mut block.rules) {
            if self.autopath && !block.kubernetes.0.is_empty() {
                block.autopath = Some(Autopath {
                    zones: Zones::all(),
                    searches: Vec::new(),
                });
            }
            if let Some(autopath) = &mut block.autopath {
                autopath.searches = searches(path, &config.names.cluster_domain)?;
            }
        }
        Ok(())
    }
}
