//! The flags for Kubernetes' own names. They follow the options of CoreDNS's kubernetes plugin.

use std::sync::Arc;

use clap::builder::BoolishValueParser;
use kube::core::Selector;

use crate::model::{Label, Name};
use crate::source::{Intake, parse_selector};

#[derive(Debug, Clone, clap::Args)]
#[command(next_help_heading = "Kubernetes names")]
pub struct KubernetesConfig {
    /// Services are also named <service>.<namespace>.svc.<ZONE>
    #[arg(long, env = "BCSDNS_CLUSTER_DOMAIN", value_name = "ZONE")]
    #[arg(default_value = "cluster.local")]
    pub(super) cluster_domain: Name,

    /// Whether <dashed-address>.<namespace>.pod.<cluster-domain> is answered
    #[arg(
        long,
        env = "BCSDNS_PODS",
        value_name = "MODE",
        default_value = "insecure"
    )]
    pub(super) pods: PodNames,

    /// Call an endpoint without a hostname by its pod's name, not by its dashed address
    #[arg(long, env = "BCSDNS_ENDPOINT_POD_NAMES", value_parser = BoolishValueParser::new())]
    endpoint_pod_names: bool,

    /// Deny a Service that has a cluster IP but no ready endpoint
    #[arg(long, env = "BCSDNS_IGNORE_EMPTY_SERVICE", value_parser = BoolishValueParser::new())]
    pub(super) ignore_empty_service: bool,

    /// Serve only the Services of these namespaces; repeat it, or use commas
    #[arg(
        long,
        env = "BCSDNS_NAMESPACES",
        value_name = "NAME",
        value_delimiter = ','
    )]
    namespaces: Vec<Label>,

    /// Serve only the Services and EndpointSlices that match, as with kubectl -l
    #[arg(long, env = "BCSDNS_LABELS", value_name = "SELECTOR", value_parser = parse_selector)]
    labels: Option<Selector>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(super) enum PodNames {
    /// With the address in the name, whether or not a pod has it
    Insecure,
    /// Never
    Disabled,
}

impl KubernetesConfig {
    pub fn intake(&self) -> Arc<Intake> {
        Arc::new(Intake {
            namespaces: self.namespaces.iter().cloned().collect(),
            labels: self.labels.clone().unwrap_or_default(),
            pod_names: self.endpoint_pod_names,
        })
    }
}
