//! The flags of `bcsdns serve`, each of which also reads `BCSDNS_<FLAG>`. One that is given
//! overrides the Corefile, so their defaults are in [`Config`] and not here.

mod clusters;
mod forwarding;
mod kubernetes;
mod node;
mod pods;

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use clap::builder::BoolishValueParser;
use itertools::Itertools;

pub use forwarding::targets;
pub use node::NodeFlags;

use super::values::{address, duration, resync, ttl};
use super::{Config, ServerBlock, Watch};
use crate::model::{Label, Name, Platform, Zones};
use crate::serve::{Classes, Format, LogOutput, LogRule};
use crate::source::ApiAccess;
use forwarding::ForwardingFlags;
use kubernetes::KubernetesFlags;
use pods::PodFlags;

#[derive(Debug, Clone, Default, clap::Args)]
pub struct Flags {
    /// A Corefile, which is read again when it changes
    #[arg(long, env = "BCSDNS_CONF", value_name = "FILE")]
    pub conf: Option<PathBuf>,

    /// The port of the Corefile's server blocks that name none [default: 53]
    #[arg(
        long,
        env = "BCSDNS_DEFAULT_PORT",
        value_name = "PORT",
        requires = "conf"
    )]
    pub default_port: Option<u16>,

    /// An address for DNS over UDP and TCP; repeat it, or use commas [default: 127.0.0.1:1053]
    #[arg(
        long,
        env = "BCSDNS_LISTEN",
        value_name = "ADDR",
        value_delimiter = ','
    )]
    #[arg(value_parser = address)]
    pub listen: Vec<SocketAddr>,

    /// The address for metrics, health and the API [default: 127.0.0.1:9153]
    #[arg(long, env = "BCSDNS_HTTP", value_name = "ADDR", value_parser = address)]
    pub http: Option<SocketAddr>,

    /// Watch the API server of this file's current context
    #[arg(long, env = "BCSDNS_KUBECONFIG", value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,

    /// Watch the API server of the cluster that this pod runs in
    #[arg(long, env = "BCSDNS_IN_CLUSTER", value_parser = BoolishValueParser::new())]
    pub in_cluster: bool,

    /// Whose objects to watch in the API server [default: bcs,kubernetes]
    #[arg(long, env = "BCSDNS_KINDS", value_name = "LIST", value_delimiter = ',')]
    pub kinds: Vec<Platform>,

    /// Services are named <service>.<namespace>.svc.<ID>.<bcs-zone> [default: local]
    #[arg(long, env = "BCSDNS_CLUSTER_ID", value_name = "ID")]
    pub cluster_id: Option<Label>,

    /// The zone that all BCS clusters share [default: bcs.com]
    #[arg(long, env = "BCSDNS_BCS_ZONE", value_name = "ZONE")]
    pub bcs_zone: Option<Name>,

    /// The zone of the names that are written over HTTP [default: bcscustom.com]
    #[arg(long, env = "BCSDNS_CUSTOM_ZONE", value_name = "ZONE")]
    pub custom_zone: Option<Name>,

    /// How long clients may cache services' records and denials [default: 5]
    #[arg(long, env = "BCSDNS_TTL", value_name = "SECONDS", value_parser = ttl)]
    pub ttl: Option<u32>,

    /// Do not answer <service>.<namespace> and <service>.<namespace>.svc
    #[arg(long, env = "BCSDNS_NO_SHORT_NAMES", value_parser = BoolishValueParser::new())]
    pub no_short_names: bool,

    /// Do not read * in a question as any service, namespace, port or protocol, or any custom domain's cluster
    #[arg(long, env = "BCSDNS_NO_WILDCARDS", value_parser = BoolishValueParser::new())]
    pub no_wildcards: bool,

    /// How often to list everything again and repair what the watch missed [default: 60s]
    #[arg(long, env = "BCSDNS_RESYNC", value_name = "DURATION", value_parser = resync)]
    pub resync: Option<Duration>,

    /// After SIGTERM, keep answering this long while /ready gives 503 [default: 0s]
    #[arg(long, env = "BCSDNS_LAMEDUCK", value_name = "DURATION", value_parser = duration)]
    pub lameduck: Option<Duration>,

    /// Append a line of JSON for each query to this file; - is standard output
    #[arg(long, env = "BCSDNS_QUERY_LOG", value_name = "FILE")]
    pub query_log: Option<PathBuf>,

    #[command(flatten)]
    pub kubernetes: KubernetesFlags,

    #[command(flatten)]
    pub pods: PodFlags,

    #[command(flatten)]
    pub forwarding: ForwardingFlags,

    #[command(flatten)]
    pub node: NodeFlags,
}

fn set<T: Clone>(setting: &mut T, flag: &Option<T>) {
    if let Some(value) = flag {
        setting.clone_from(value);
    }
}

impl Flags {
    pub fn apply(&self, config: &mut Config) -> Result<(), String> {
        let names = &mut config.names;
        set(&mut names.cluster_id, &self.cluster_id);
        set(&mut names.bcs_zone, &self.bcs_zone);
        set(&mut names.custom_zone, &self.custom_zone);
        set(&mut names.ttl, &self.ttl);
        set(&mut names.kubernetes_ttl, &self.ttl);
        (names.short_names, names.wildcards) = (!self.no_short_names, !self.no_wildcards);
        set(&mut config.lameduck, &self.lameduck);
        set(
            &mut config.http.all,
            &self.http.map(|address| vec![address]),
        );
        config.names.awaits_members = self.node.clusters.has_members();
        config
            .member_watch
            .kinds
            .retain(|each| self.kinds.is_empty() || self.kinds.contains(each));
        set(&mut config.member_watch.resync, &self.resync);
        self.apply_sources(config)?;
        self.kubernetes.apply(config);
        self.pods.apply(config)?;

        // A Corefile's other ports serve other purposes, and stay.
        let port = |block: &ServerBlock| block.addresses.first().map(SocketAddr::port);
        let first_port = config.blocks.first().and_then(port);
        for block in &mut config.blocks {
            if !self.listen.is_empty() && port(block) == first_port {
                block.addresses.clone_from(&self.listen);
            }
            block.rules.custom_passes &= self.custom_zone.is_none();
            set(
                &mut block.logs,
                &self.query_log.clone().map(|path| vec![json_log(path)]),
            );
        }
        let mut served = BTreeSet::new();
        for (block, address) in config.blocks.iter().flat_map(|block| {
            block
                .addresses
                .iter()
                .unique()
                .map(move |each| (&block.rules, each))
        }) {
            if !served.insert((&block.zone, address)) {
                return Err(format!(
                    "--listen puts two server blocks for {} on {address}",
                    block.zone
                ));
            }
        }
        let domain = self.kubernetes.cluster_domain.as_ref();
        let serves = |domain: &Name, block: &ServerBlock| {
            domain.as_ref().is_in(&block.rules.zone)
                && block.rules.kubernetes.cover(domain.as_ref())
        };
        if let Some(domain) =
            domain.filter(|domain| !config.blocks.iter().any(|block| serves(domain, block)))
        {
            return Err(format!(
                "--cluster-domain: no server block with kubernetes has {domain}"
            ));
        }
        self.forwarding.apply(config)
    }

    fn apply_sources(&self, config: &mut Config) -> Result<(), String> {
        // Not left to clap, for which `BCSDNS_IN_CLUSTER=false` would conflict too.
        let access = match (self.kubeconfig.clone(), self.in_cluster) {
            (Some(_), true) => {
                return Err(
                    "--kubeconfig and --in-cluster name two API servers; give one of them".into(),
                );
            }
            (Some(path), false) => Some(ApiAccess::Kubeconfig {
                path,
                context: None,
            }),
            (None, in_cluster) => in_cluster.then_some(ApiAccess::InCluster),
        };
        // A flag about services stands for the directive that a Corefile lacks.
        let wants_both =
            config.watches.is_empty() && (access.is_some() || self.node.zones.is_some());
        let known = config
            .watches
            .values()
            .next()
            .and_then(|watch| watch.access.clone());
        for (platform, is_named) in [
            (
                Platform::Bcs,
                self.cluster_id.is_some() || self.bcs_zone.is_some(),
            ),
            (
                Platform::Kubernetes,
                self.kubernetes.cluster_domain.is_some(),
            ),
        ] {
            if (wants_both || is_named || self.kinds.contains(&platform))
                && !config.watches.contains_key(&platform)
            {
                config.watches.insert(platform, Watch::of(known.clone()));
                for block in config
                    .blocks
                    .iter_mut()
                    .filter(|each| each.rules.zone == Name::root())
                {
                    match platform {
                        Platform::Bcs => block.rules.bcs = true,
                        Platform::Kubernetes => block
                            .rules
                            .set_cluster_domain(config.names.cluster_domain.clone()),
                    }
                }
            }
        }

        let only_folder =
            self.node.zones.is_some() && std::env::var_os("KUBERNETES_SERVICE_HOST").is_none();
        for (platform, watch) in &mut config.watches {
            set(&mut watch.resync, &self.resync);
            if !self.kinds.is_empty() && !self.kinds.contains(platform) {
                watch.access = None;
            } else if access.is_some() {
                watch.access.clone_from(&access);
            } else if only_folder
                && watch
                    .access
                    .take_if(|each| *each == ApiAccess::InCluster)
                    .is_some()
            {
                let text = "this is no pod and the Corefile names no kubeconfig, so services come from --zones alone";
                config.warnings.insert(text.into());
            }
        }
        Ok(())
    }
}

fn json_log(path: PathBuf) -> LogRule {
    LogRule {
        names: Zones::all(),
        classes: Classes::ALL,
        format: Arc::new(Format::Json),
        output: if path == *"-" {
            LogOutput::Stdout
        } else {
            LogOutput::File(path)
        },
    }
}
