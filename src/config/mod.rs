//! The flags of `bcsdns serve`, each of which also reads `BCSDNS_<FLAG>`.

mod forwarding;
mod kubernetes;

use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::BoolishValueParser;

use crate::model::{Label, Name, Platform};
use crate::resolve;
use crate::source::ApiAccess;
use forwarding::ForwardingConfig;
use kubernetes::{KubernetesConfig, PodNames};

const MAX_WORKERS: u64 = 1024;
const MAX_TTL: i64 = i32::MAX as i64;
const MAX_DURATION: Duration = Duration::from_secs(365 * 86_400);
const MIN_LEARNER_TIMEOUT: Duration = Duration::from_secs(2);
const MIN_RESYNC: Duration = Duration::from_millis(100);

#[derive(Debug, Clone, clap::Args)]
pub struct Config {
    /// An address for DNS over UDP and TCP; repeat it, or separate several with commas
    #[arg(
        long,
        env = "BCSDNS_LISTEN",
        value_name = "ADDR",
        value_delimiter = ','
    )]
    #[arg(default_value = "127.0.0.1:1053", value_parser = address)]
    pub listen: Vec<SocketAddr>,

    /// The address for metrics, health and status
    #[arg(long, env = "BCSDNS_HTTP", value_name = "ADDR")]
    #[arg(default_value = "127.0.0.1:9153", value_parser = address)]
    pub http: SocketAddr,

    /// Where the raft log and snapshots are kept
    #[arg(
        long,
        env = "BCSDNS_DATA_DIR",
        value_name = "DIR",
        default_value = "data"
    )]
    pub data_dir: PathBuf,

    /// A watched folder of *.zone master files and *.yaml, *.yml and *.json manifests
    #[arg(long, env = "BCSDNS_ZONES", value_name = "DIR")]
    pub zones: Option<PathBuf>,

    /// Watch the API server of this file's current context
    #[arg(long, env = "BCSDNS_KUBECONFIG", value_name = "FILE")]
    kubeconfig: Option<PathBuf>,

    /// Watch the API server of the cluster that this pod runs in
    #[arg(long, env = "BCSDNS_IN_CLUSTER", value_parser = BoolishValueParser::new())]
    in_cluster: bool,

    /// Whose objects to watch in the API server
    #[arg(long, env = "BCSDNS_KINDS", value_name = "LIST", value_delimiter = ',')]
    #[arg(default_value = "bcs,kubernetes", value_parser = platform)]
    pub kinds: Vec<Platform>,

    /// Services are named <service>.<namespace>.svc.<ID>.<bcs-zone>
    #[arg(
        long,
        env = "BCSDNS_CLUSTER_ID",
        value_name = "ID",
        default_value = "local"
    )]
    pub cluster_id: Label,

    /// The zone that all BCS clusters share
    #[arg(
        long,
        env = "BCSDNS_BCS_ZONE",
        value_name = "ZONE",
        default_value = "bcs.com"
    )]
    bcs_zone: Name,

    /// How long clients may cache services' records and denials
    #[arg(long, env = "BCSDNS_TTL", value_name = "SECONDS", default_value_t = 5)]
    #[arg(value_parser = clap::value_parser!(u32).range(..=MAX_TTL))]
    ttl: u32,

    /// Do not answer <service>.<namespace> and <service>.<namespace>.svc
    #[arg(long, env = "BCSDNS_NO_SHORT_NAMES", value_parser = BoolishValueParser::new())]
    no_short_names: bool,

    /// Do not read * as any service, namespace, port or protocol
    #[arg(long, env = "BCSDNS_NO_WILDCARDS", value_parser = BoolishValueParser::new())]
    no_wildcards: bool,

    /// How often to list everything again and repair what the watch missed
    #[arg(long, env = "BCSDNS_RESYNC", value_name = "DURATION")]
    #[arg(default_value = "60s", value_parser = resync)]
    pub resync: Duration,

    /// UDP threads for each address [default: the CPUs allowed]
    #[arg(long, env = "BCSDNS_WORKERS", value_name = "N")]
    #[arg(value_parser = clap::value_parser!(u64).range(1..=MAX_WORKERS))]
    workers: Option<u64>,

    /// After SIGTERM, keep answering this long while /ready gives 503
    #[arg(long, env = "BCSDNS_LAMEDUCK", value_name = "DURATION")]
    #[arg(default_value = "0s", value_parser = duration)]
    pub lameduck: Duration,

    /// Append a line of JSON for each query to this file; - is standard output
    #[arg(long, env = "BCSDNS_QUERY_LOG", value_name = "FILE")]
    pub query_log: Option<PathBuf>,

    /// This node's name in logs and status [default: the host name]
    #[arg(long, env = "BCSDNS_NODE_ID", value_name = "NAME")]
    #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
    node_id: Option<String>,

    /// A file with a token that the routes under /v1 then need; without it they are for loopback
    #[arg(long, env = "BCSDNS_API_TOKEN_FILE", value_name = "FILE")]
    pub api_token_file: Option<PathBuf>,

    /// The address for the group's other nodes
    #[arg(long, env = "BCSDNS_PEER_LISTEN", value_name = "ADDR", value_parser = address)]
    pub peer_listen: Option<SocketAddr>,

    /// Where the other nodes reach that address [default: the same]
    #[arg(long, env = "BCSDNS_PEER_ADVERTISE", value_name = "ADDR", value_parser = address)]
    #[arg(requires = "peer_listen")]
    pub peer_advertise: Option<SocketAddr>,

    /// A folder with ca.crt, tls.crt and tls.key; needed unless all peers are on loopback
    #[arg(
        long,
        env = "BCSDNS_PEER_TLS_DIR",
        value_name = "DIR",
        requires = "peer_listen"
    )]
    pub peer_tls_dir: Option<PathBuf>,

    /// Any member's peer address; without one, an empty data directory starts a new group
    #[arg(long, env = "BCSDNS_JOIN", value_name = "ADDR", value_delimiter = ',')]
    #[arg(value_parser = address, requires = "peer_listen")]
    pub join: Vec<SocketAddr>,

    /// Follow the group without a vote
    #[arg(long, env = "BCSDNS_LEARNER", value_parser = BoolishValueParser::new())]
    pub learner: bool,

    /// While this node leads, remove a learner that has been silent for this long
    #[arg(long, env = "BCSDNS_LEARNER_TIMEOUT", value_name = "DURATION")]
    #[arg(default_value = "1h", value_parser = learner_timeout)]
    pub learner_timeout: Duration,

    #[command(flatten)]
    pub kubernetes: KubernetesConfig,

    #[command(flatten)]
    pub forwarding: ForwardingConfig,
}

#[derive(Debug, thiserror::Error)]
#[error("--kubeconfig and --in-cluster name two API servers; give one of them")]
pub struct TwoApiServers;

impl Config {
    /// Not left to clap, for which `BCSDNS_IN_CLUSTER=false` would conflict too.
    pub fn api_access(&self) -> Result<Option<ApiAccess>, TwoApiServers> {
        match (&self.kubeconfig, self.in_cluster) {
            (Some(_), true) => Err(TwoApiServers),
            (Some(path), false) => Ok(Some(ApiAccess::Kubeconfig(path.clone()))),
            (None, in_cluster) => Ok(in_cluster.then_some(ApiAccess::InCluster)),
        }
    }

    pub fn resolver_options(&self) -> resolve::Options {
        let addresses = self.listen.iter().map(SocketAddr::ip);
        resolve::Options {
            cluster_id: self.cluster_id.clone(),
            bcs_zone: self.bcs_zone.clone(),
            cluster_domain: self.kubernetes.cluster_domain.clone(),
            ttl: self.ttl,
            pod_addresses: self.kubernetes.pods == PodNames::Insecure,
            ignore_empty_services: self.kubernetes.ignore_empty_service,
            short_names: !self.no_short_names,
            wildcards: !self.no_wildcards,
            own_addresses: addresses.filter(|ip| !ip.is_unspecified()).collect(),
        }
    }

    /// The default honours CPU affinity and a container's CPU limit.
    pub fn workers(&self) -> NonZeroUsize {
        let given = self.workers.and_then(|n| NonZeroUsize::new(n as usize));
        let allowed = || std::thread::available_parallelism().ok();
        given.or_else(allowed).unwrap_or(NonZeroUsize::MIN)
    }

    pub fn node_name(&self) -> String {
        let host = || nix::unistd::gethostname().ok()?.into_string().ok();
        let name = self.node_id.clone().or_else(host);
        name.unwrap_or_else(|| "bcsdns".into())
    }
}

pub fn address(text: &str) -> Result<SocketAddr, &'static str> {
    let parsed = match text.strip_prefix(':') {
        Some(port) => format!("[::]:{port}").parse(),
        None => text.parse(),
    };
    parsed.map_err(|_| "expected an IP address and a port, such as 127.0.0.1:53, [::1]:53 or :53")
}

fn platform(text: &str) -> Result<Platform, &'static str> {
    match text.trim() {
        "bcs" => Ok(Platform::Bcs),
        "kubernetes" => Ok(Platform::Kubernetes),
        _ => Err("expected bcs, kubernetes, or both with a comma"),
    }
}

fn duration(text: &str) -> Result<Duration, String> {
    match humantime::parse_duration(text) {
        Ok(duration) if duration <= MAX_DURATION => Ok(duration),
        Ok(_) => Err("it must be at most a year".into()),
        Err(error) => Err(error.to_string()),
    }
}

fn at_least(least: Duration, text: &str) -> Result<Duration, String> {
    let period = Some(duration(text)?).filter(|period| *period >= least);
    period.ok_or_else(|| format!("it must be at least {least:?}"))
}

fn resync(text: &str) -> Result<Duration, String> {
    at_least(MIN_RESYNC, text)
}

fn learner_timeout(text: &str) -> Result<Duration, String> {
    at_least(MIN_LEARNER_TIMEOUT, text)
}
