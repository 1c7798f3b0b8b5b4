//! This node and its group. No Corefile has a directive for these, and they hold until a restart.

use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use crate::history::Limits;
use crate::model::Label;

const LEARNER_TIMEOUT: Duration = Duration::from_secs(3600);

/// The flag of each field's name says what it means.
#[derive(Debug, Clone, Default)]
pub struct NodeConfig {
    pub data_dir: PathBuf,
    pub scratch: bool,
    pub history_retention: Option<Duration>,
    pub history_bytes: Option<usize>,
    pub workers: Option<NonZeroUsize>,
    pub node_id: Option<String>,
    pub api_token_file: Option<PathBuf>,
    pub open_custom_api: bool,
    pub peer_listen: Option<SocketAddr>,
    pub peer_advertise: Option<SocketAddr>,
    pub peer_tls_dir: Option<PathBuf>,
    pub join: Vec<SocketAddr>,
    pub learner: bool,
    pub learner_timeout: Option<Duration>,
    pub mirror: Vec<SocketAddr>,
    pub mirror_group: bool,
    pub mirror_siblings: bool,
    pub statefulset: Option<Label>,
    pub own_namespace: Option<Label>,
}

impl NodeConfig {
    pub fn is_mirror(&self) -> bool {
        self.mirror_group || !self.mirror.is_empty()
    }

    pub fn learner_timeout(&self) -> Duration {
        self.learner_timeout.unwrap_or(LEARNER_TIMEOUT)
    }

    /// It is `None` if no history is kept.
    pub fn history(&self) -> Option<Limits> {
        let usual = Limits::default();
        let limits = Limits {
            retention: self.history_retention.unwrap_or(usual.retention),
            bytes: self.history_bytes.unwrap_or(usual.bytes),
        };
        (!limits.retention.is_zero() && limits.bytes > 0).then_some(limits)
    }

    /// The default honours CPU affinity and a container's CPU limit.
    pub fn workers(&self) -> NonZeroUsize {
        let allowed = || std::thread::available_parallelism().ok();
        self.workers.or_else(allowed).unwrap_or(NonZeroUsize::MIN)
    }

    pub fn node_name(&self) -> String {
        let host = || nix::unistd::gethostname().ok()?.into_string().ok();
        let name = self.node_id.clone().or_else(host);
        name.unwrap_or_else(|| "bcsdns".into())
    }
}
