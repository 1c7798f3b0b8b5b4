//! The flags of `bcsdns serve`, each of which also reads `BCSDNS_<FLAG>`. One that is given
//! overrides the Corefile, so their defaults are in [`Config`] and not here.

mod clients;
mod clusters;
mod forwarding;
mod kernel;
mod kubernetes;
mod node;
mod pods;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::BoolishValueParser;

use super::values::{address, duration, resync, ttl};
use super::{Config, Http, Names, Sources};
use crate::model::{Label, Name, Platform};
use clients::ClientFlags;
use clusters::ClusterFlags;
use forwarding::ForwardingFlags;
use kernel::KernelFlags;
use kubernetes::KubernetesFlags;
use node::NodeFlags;
use pods::PodFlags;

#[derive(Debug, clap::Args)]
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
    listen: Vec<SocketAddr>,

    /// The address for metrics, health and the API [default: 127.0.0.1:9153]
    #[arg(long, env = "BCSDNS_HTTP", value_name = "ADDR", value_parser = address)]
    http: Option<SocketAddr>,

    /// Watch the API server of this file's current context
    #[arg(long, env = "BCSDNS_KUBECONFIG", value_name = "FILE")]
    kubeconfig: Option<PathBuf>,

    // That it excludes --kubeconfig is not left to clap, for which `BCSDNS_IN_CLUSTER=false` would too.
    /// Watch the API server of the cluster that this pod runs in
    #[arg(long, env = "BCSDNS_IN_CLUSTER", value_parser = BoolishValueParser::new())]
    in_cluster: bool,

    /// Whose objects to watch in the API server [default: bcs,kubernetes]
    #[arg(long, env = "BCSDNS_KINDS", value_name = "LIST", value_delimiter = ',')]
    kinds: Vec<Platform>,

    /// Services are named <service>.<namespace>.svc.<ID>.<bcs-zone> [default: local]
    #[arg(long, env = "BCSDNS_CLUSTER_ID", value_name = "ID")]
    cluster_id: Option<Label>,

    /// The zone that all BCS clusters share [default: bcs.com]
    #[arg(long, env = "BCSDNS_BCS_ZONE", value_name = "ZONE")]
    bcs_zone: Option<Name>,

    /// The zone of the names that are written over HTTP [default: bcscustom.com]
    #[arg(long, env = "BCSDNS_CUSTOM_ZONE", value_name = "ZONE")]
    custom_zone: Option<Name>,

    /// How long clients may cache services' records and denials [default: 5]
    #[arg(long, env = "BCSDNS_TTL", value_name = "SECONDS", value_parser = ttl)]
    ttl: Option<u32>,

    /// Do not answer <service>.<namespace> and <service>.<namespace>.svc
    #[arg(long, env = "BCSDNS_NO_SHORT_NAMES", value_parser = BoolishValueParser::new())]
    no_short_names: bool,

    /// Do not read * in a question as any service, namespace, port or protocol, or any custom domain's cluster
    #[arg(long, env = "BCSDNS_NO_WILDCARDS", value_parser = BoolishValueParser::new())]
    no_wildcards: bool,

    /// How often to list everything again and repair what the watch missed [default: 60s]
    #[arg(long, env = "BCSDNS_RESYNC", value_name = "DURATION", value_parser = resync)]
    resync: Option<Duration>,

    /// After SIGTERM, keep answering this long while /ready gives 503 [default: 0s]
    #[arg(long, env = "BCSDNS_LAMEDUCK", value_name = "DURATION", value_parser = duration)]
    lameduck: Option<Duration>,

    /// Append a line of JSON for each query to this file; - is standard output
    #[arg(long, env = "BCSDNS_QUERY_LOG", value_name = "FILE")]
    query_log: Option<PathBuf>,

    #[command(flatten)]
    kubernetes: KubernetesFlags,

    #[command(flatten)]
    pods: PodFlags,

    #[command(flatten)]
    clients: ClientFlags,

    #[command(flatten)]
    forwarding: ForwardingFlags,

    #[command(flatten)]
    kernel: KernelFlags,

    #[command(flatten)]
    node: NodeFlags,

    #[command(flatten)]
    clusters: ClusterFlags,
}

/// A flag that repeats says nothing if it is not given at all.
fn given<T, C: FromIterator<T>>(values: Vec<T>) -> Option<C> {
    (!values.is_empty()).then(|| values.into_iter().collect())
}

impl From<Flags> for Config {
    fn from(flags: Flags) -> Self {
        let (kubernetes, node) = (flags.kubernetes, flags.node);
        Self {
            listen: given(flags.listen),
            http: Http {
                all: flags.http.map(|address| vec![address]),
                ..Http::default()
            },
            lameduck: flags.lameduck,
            query_log: flags.query_log,
            names: Names {
                cluster_id: flags.cluster_id,
                bcs_zone: flags.bcs_zone,
                cluster_domain: kubernetes.cluster_domain,
                first_directive: None,
                // The flag stands for a directive without an upstream.
                custom_fallthrough: flags.custom_zone.is_some().then_some(false),
                custom_zone: flags.custom_zone,
                bcs_ttl: flags.ttl,
                kubernetes_ttl: flags.ttl,
                no_short_names: flags.no_short_names,
                no_wildcards: flags.no_wildcards,
                pods: kubernetes.pods,
                ignore_empty_services: kubernetes.ignore_empty_service,
            },
            sources: Sources {
                declared: Default::default(),
                kubeconfig: flags.kubeconfig,
                in_cluster: flags.in_cluster,
                needs: None,
                details: Default::default(),
                kinds: given(flags.kinds),
                resync: flags.resync,
                zones: node.zones.clone(),
                zone_configmaps: node.zone_configmaps,
                namespaces: given(kubernetes.namespaces),
                labels: kubernetes.labels,
                endpoint_pod_names: kubernetes.endpoint_pod_names,
                members: flags.clusters.into(),
            },
            pods: flags.pods.into(),
            clients: flags.clients.into(),
            forwarding: flags.forwarding.into(),
            kernel: flags.kernel.into(),
            node: node.into(),
            ..Self::default()
        }
    }
}
