//! The flags that no Corefile has a directive for, and that hold for as long as the process runs.

use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::BoolishValueParser;

use crate::config::NodeConfig;
use crate::config::scratch::SCRATCH_VARIABLE;
use crate::config::values::{address, at_least, duration};
use crate::model::Label;

const MAX_WORKERS: u64 = 1024;
const MIN_LEARNER_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "This node and its group")]
pub struct NodeFlags {
    /// Where the raft log and snapshots are kept
    #[arg(
        long,
        env = "BCSDNS_DATA_DIR",
        value_name = "DIR",
        default_value = "data"
    )]
    pub data_dir: PathBuf,

    /// The data directory lasts only as long as the pod: refuse custom domains, and found a lost group again
    #[arg(long, env = SCRATCH_VARIABLE, value_parser = BoolishValueParser::new())]
    pub scratch: bool,

    /// A watched folder of *.zone master files and *.yaml, *.yml and *.json manifests
    #[arg(long, env = "BCSDNS_ZONES", value_name = "DIR")]
    pub zones: Option<PathBuf>,

    /// Also read such files from the ConfigMaps labelled bcsdns/zone in --own-namespace
    #[arg(long, env = "BCSDNS_ZONE_CONFIGMAPS", value_parser = BoolishValueParser::new())]
    pub zone_configmaps: bool,

    /// How far back `explain --at` and `history` can look; 0s keeps no history [default: 24h]
    #[arg(long, env = "BCSDNS_HISTORY_RETENTION", value_name = "DURATION", value_parser = duration)]
    pub history_retention: Option<Duration>,

    /// The memory for that history, whose oldest changes go first [default: 16]
    #[arg(long, env = "BCSDNS_HISTORY_SIZE", value_name = "MIB")]
    pub history_size: Option<u16>,

    /// UDP threads for each address [default: the CPUs allowed]
    #[arg(long, env = "BCSDNS_WORKERS", value_name = "N")]
    #[arg(value_parser = clap::value_parser!(u64).range(1..=MAX_WORKERS))]
    pub workers: Option<u64>,

    /// This node's name in logs and status [default: the host name]
    #[arg(long, env = "BCSDNS_NODE_ID", value_name = "NAME")]
    #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub node_id: Option<String>,

    /// A file with a token that /v1 and the custom domains then need; without it they are for loopback
    #[arg(long, env = "BCSDNS_API_TOKEN_FILE", value_name = "FILE")]
    pub api_token_file: Option<PathBuf>,

    /// Let anyone who can reach it use the custom-domain API, as bcs-dns does
    #[arg(long, env = "BCSDNS_OPEN_CUSTOM_API", value_parser = BoolishValueParser::new())]
    pub open_custom_api: bool,

    /// The address for the group's other nodes, and for mirrors that follow this one
    #[arg(long, env = "BCSDNS_PEER_LISTEN", value_name = "ADDR", value_parser = address)]
    pub peer_listen: Option<SocketAddr>,

    /// Where the other nodes reach that address [default: the same]
    #[arg(long, env = "BCSDNS_PEER_ADVERTISE", value_name = "ADDR", value_parser = address)]
    #[arg(requires = "peer_listen")]
    pub peer_advertise: Option<SocketAddr>,

    /// A folder with ca.crt, tls.crt and tls.key; needed unless all peers are on loopback
    #[arg(long, env = "BCSDNS_PEER_TLS_DIR", value_name = "DIR")]
    pub peer_tls_dir: Option<PathBuf>,

    /// Any member's peer address; without one, an empty data directory starts a new group
    #[arg(long, env = "BCSDNS_JOIN", value_name = "ADDR", value_delimiter = ',')]
    #[arg(value_parser = address, requires = "peer_listen")]
    pub join: Vec<SocketAddr>,

    /// Follow the group without a vote
    #[arg(long, env = "BCSDNS_LEARNER", value_parser = BoolishValueParser::new())]
    pub learner: bool,

    /// While this node leads, remove a learner that has been silent for this long [default: 1h]
    #[arg(long, env = "BCSDNS_LEARNER_TIMEOUT", value_name = "DURATION")]
    #[arg(value_parser = |text: &str| at_least(MIN_LEARNER_TIMEOUT, text))]
    pub learner_timeout: Option<Duration>,

    /// Find or found the group among this StatefulSet's pods, and keep its members equal to them
    #[arg(long, env = "BCSDNS_STATEFULSET", value_name = "NAME")]
    pub statefulset: Option<Label>,

    /// Be a mirror, which follows this member's or mirror's peer address read-only; repeat it, or use commas
    #[arg(
        long,
        env = "BCSDNS_MIRROR",
        value_name = "ADDR",
        value_delimiter = ','
    )]
    #[arg(value_parser = address)]
    pub mirror: Vec<SocketAddr>,

    /// Be a mirror that follows the pods of --statefulset
    #[arg(long, env = "BCSDNS_MIRROR_GROUP", value_parser = BoolishValueParser::new())]
    pub mirror_group: bool,

    /// While none of those is current, trust and follow the other mirrors that they have named
    #[arg(long, env = "BCSDNS_MIRROR_SIBLINGS", value_parser = BoolishValueParser::new())]
    pub mirror_siblings: bool,

    /// The namespace of this server's own objects [default: the pod's, or the kubeconfig context's]
    #[arg(long, env = "BCSDNS_OWN_NAMESPACE", value_name = "NAME")]
    pub own_namespace: Option<Label>,
}

impl From<NodeFlags> for NodeConfig {
    fn from(flags: NodeFlags) -> Self {
        Self {
            workers: flags
                .workers
                .and_then(|count| NonZeroUsize::new(count as usize)),
            data_dir: flags.data_dir,
            scratch: flags.scratch,
            history_retention: flags.history_retention,
            history_bytes: flags.history_size.map(|mib| usize::from(mib) << 20),
            node_id: flags.node_id,
            api_token_file: flags.api_token_file,
            open_custom_api: flags.open_custom_api,
            peer_listen: flags.peer_listen,
            peer_advertise: flags.peer_advertise,
            peer_tls_dir: flags.peer_tls_dir,
            join: flags.join,
            learner: flags.learner,
            learner_timeout: flags.learner_timeout,
            mirror: flags.mirror,
            mirror_group: flags.mirror_group,
            mirror_siblings: flags.mirror_siblings,
            statefulset: flags.statefulset,
            own_namespace: flags.own_namespace,
        }
    }
}
