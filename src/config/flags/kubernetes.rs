//! The flags for Kubernetes' own names. They follow the options of CoreDNS's kubernetes plugin.

use clap::builder::BoolishValueParser;

use super::set;
use crate::config::Config;
use crate::config::values::pod_names;
use crate::model::{Label, Name, Selector};
use crate::resolve::PodNames;

#[derive(Debug, Clone, Default, clap::Args)]
#[command(next_help_heading = "Kubernetes names")]
pub struct KubernetesFlags {
    /// Services are also named <service>.<namespace>.svc.<ZONE> [default: cluster.local]
    #[arg(long, env = "BCSDNS_CLUSTER_DOMAIN", value_name = "ZONE")]
    pub cluster_domain: Option<Name>,

    /// When <dashed-address>.<namespace>.pod.<cluster-domain> is answered: insecure (always),
    /// verified (if a pod has the address) or disabled [default: insecure]
    #[arg(long, env = "BCSDNS_PODS", value_name = "MODE", value_parser = pod_names)]
    pods: Option<PodNames>,

    /// Call an endpoint without a hostname by its pod's name, not by its dashed address
    #[arg(long, env = "BCSDNS_ENDPOINT_POD_NAMES", value_parser = BoolishValueParser::new())]
    endpoint_pod_names: bool,

    /// Deny a Service that has a cluster IP but no ready endpoint
    #[arg(long, env = "BCSDNS_IGNORE_EMPTY_SERVICE", value_parser = BoolishValueParser::new())]
    ignore_empty_service: bool,

    /// Serve only the Services of these namespaces; repeat it, or use commas
    #[arg(
        long,
        env = "BCSDNS_NAMESPACES",
        value_name = "NAME",
        value_delimiter = ','
    )]
    namespaces: Vec<Label>,

    /// Serve only the Services and EndpointSlices that match, as with kubectl -l
    #[arg(long, env = "BCSDNS_LABELS", value_name = "SELECTOR")]
    labels: Option<Selector>,
}

impl KubernetesFlags {
    pub(super) fn apply(&self, config: &mut Config) {
        if let Some(domain) = &self.cluster_domain {
            config.names.cluster_domain.clone_from(domain);
            let blocks = config.blocks.iter_mut().map(|block| &mut block.rules);
            let blocks = blocks.filter(|block| !block.kubernetes.0.is_empty());
            blocks.for_each(|block| block.set_cluster_domain(domain.clone()));
        }
        set(&mut config.names.pods, &self.pods);
        config.names.ignore_empty_services |= self.ignore_empty_service;
        config.intake.pod_names |= self.endpoint_pod_names;
        set(&mut config.intake.labels, &self.labels);
        if !self.namespaces.is_empty() {
            config.intake.namespaces = self.namespaces.iter().cloned().collect();
        }
    }
}
