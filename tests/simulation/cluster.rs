//! The simulated cluster: an API server, a network, a StatefulSet and two mirrors.

use std::cell::Cell;
use std::rc::Rc;

use serde_json::json;

use crate::api::{self, ApiServer};
use crate::host::Host;
use crate::network::Network;
use crate::pod::Pod;

pub const SET: &str = "bcsdns";
pub const USUAL_REPLICAS: usize = 3;
pub const MAX_REPLICAS: usize = 5;
const MIRRORS: usize = 2;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Storage {
    /// A voter's data outlasts its pod, and the group takes custom domains.
    Volumes,
    Scratch,
}

pub struct Cluster {
    pub api: Rc<ApiServer>,
    pub network: Rc<Network>,
    pub storage: Storage,
    /// All that there may ever be.
    pub pods: Vec<Pod>,
    replicas: Cell<usize>,
    last_number: Cell<u32>,
}

impl Cluster {
    pub async fn install(storage: Storage) -> Self {
        let kubeconfig = json!({
            "contexts": [{"name": "only", "context": {"cluster": "only"}}],
            "clusters": [{"name": "only", "cluster": {"server": format!("http://{}", api::ADDRESS)}}],
        });
        std::fs::write("kubeconfig", kubeconfig.to_string()).unwrap();
        let voters = (0..MAX_REPLICAS).map(|n| (format!("{SET}-{n}"), Some(n)));
        let mirrors = (0..MIRRORS).map(|n| (format!("mirror-{n}"), None));
        let pod = |((name, ordinal), host)| Pod::new(Host(host), name, ordinal);
        let cluster = Self {
            api: ApiServer::start().await,
            network: Network::start().await,
            storage,
            pods: voters.chain(mirrors).zip(1..).map(pod).collect(),
            replicas: Cell::default(),
            last_number: Cell::default(),
        };
        for (plural, kind, suffix) in [
            ("configmaps", "ConfigMap", "group"),
            ("secrets", "Secret", "peers"),
            ("secrets", "Secret", "mirrors"),
        ] {
            let metadata = json!({"name": format!("{SET}-{suffix}")});
            let object = json!({"apiVersion": "v1", "kind": kind, "metadata": metadata});
            cluster.api.put(plural, object);
        }
        cluster.scale(USUAL_REPLICAS);
        cluster
    }

    pub fn scale(&self, replicas: usize) {
        self.replicas.set(replicas);
        let set = json!({"metadata": {"name": SET}, "spec": {"replicas": replicas}});
        self.api.put("statefulsets", set);
    }

    pub fn wants(&self, pod: &Pod) -> bool {
        pod.ordinal.is_none_or(|n| n < self.replicas.get())
    }

    /// The mirrors too.
    pub fn wanted(&self) -> Vec<&Pod> {
        self.pods.iter().filter(|pod| self.wants(pod)).collect()
    }

    /// The pods that a StatefulSet of the usual size has.
    pub fn voters(&self) -> &[Pod] {
        &self.pods[..USUAL_REPLICAS]
    }

    /// Whether the API server works, and so does every pod's link to it.
    pub fn has_sound_api(&self) -> bool {
        let is_sound = |pod: &Pod| self.network.is_sound(pod.host, Host::TEST);
        self.api.is_sound() && self.pods.iter().all(is_sound)
    }

    /// Each call gives another, for an address or a run.
    pub fn next_number(&self) -> u32 {
        self.last_number.update(|last| last + 1);
        self.last_number.get()
    }
}
