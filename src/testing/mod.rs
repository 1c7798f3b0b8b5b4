//! What the unit tests of several modules share, and the fuzzer.

#[cfg(test)]
pub mod answers;
#[cfg(test)]
pub mod cluster;
pub mod paths;
#[cfg(test)]
pub mod plugin;
pub mod random;
#[cfg(test)]
pub mod upstream;

use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};

use tokio::runtime::Runtime;

use crate::config::{Config, ConfigError, values};
use crate::forward::{self, CachePolicy, Forwarder, RouteOptions};
use crate::metrics::{DnsMetrics, ForwardMetrics};
use crate::model::{
    Batch, Change, Claim, Command, Endpoint, EndpointSet, Name, Object, ObjectId, Packed, Platform,
    Records, SourceId, Standing, Timestamp,
};
use crate::node::Loader;
use crate::plugins::{External, Host, Plugins};
use crate::query::Pipeline;
use crate::state::{Expected, State};
use crate::store::Store;

/// The claim to `namespace/name`.
pub fn claim(key: &str) -> Claim {
    let (namespace, name) = key.split_once('/').unwrap();
    Claim {
        platform: Platform::Bcs,
        namespace: namespace.parse().unwrap(),
        name: name.parse().unwrap(),
        standing: Standing::Own,
        labels: Default::default(),
        exported: false,
    }
}

pub fn endpoints(key: &str, addresses: &[&str]) -> Object {
    let endpoint = |address: &&str| Endpoint {
        address: address.parse().unwrap(),
        hostname: None,
        reverse: true,
        pod: None,
        ports: [].into(),
    };
    Object::Endpoints(EndpointSet {
        claim: claim(key),
        endpoints: addresses.iter().map(endpoint).collect(),
        left_out: [].into(),
        ports: [].into(),
    })
}

pub fn put(id: &str, object: Object) -> Change {
    Change::Put(Packed::new(id, &object))
}

/// Under its own id.
pub fn packed_pod(pod: &Object) -> Packed {
    Packed::new(pod.pod().unwrap().id.as_str(), pod)
}

pub fn delete(id: &str) -> Change {
    Change::Delete(ObjectId::new(id))
}

/// A batch that leaves the source synced.
pub fn write(source: &str, changes: impl IntoIterator<Item = Change>) -> Command {
    Command::Write(Batch {
        source: SourceId::local(source),
        changes: changes.into_iter().collect(),
        synced_at: Some(Timestamp(1)),
        version: None,
    })
}

/// The puts for a file with this name and text, which must be flawless.
pub fn file(name: &str, text: &str) -> Vec<Change> {
    let objects = crate::source::parse_file(name, text).into_iter();
    let put = objects.map(|(id, conversion)| {
        assert_eq!(conversion.problem, None, "in {text}");
        Change::put(&id, &conversion.object.unwrap())
    });
    put.collect()
}

/// That of a server without a Corefile. The cluster's zone is `c.bcs.com`, and there is one route
/// for every name, which is [`Rig::forwarder`]'s.
pub fn config() -> Config {
    let mut config = Config::default();
    config.names.cluster_id = Some("c".parse().unwrap());
    config.forwarding.upstreams = values::upstreams("192.0.2.1").unwrap();
    config
}

/// What a Corefile in `folder` says. Errors and warnings name it by its whole path.
pub fn read_corefile(
    folder: &std::path::Path,
    text: impl AsRef<[u8]>,
) -> Result<Config, ConfigError> {
    let path = folder.join("Corefile");
    std::fs::write(&path, text).unwrap();
    Loader::read_alone(path)
}

/// The configuration of a flawless Corefile.
pub fn corefile(text: &str) -> Config {
    read_corefile(tempfile::tempdir().unwrap().path(), text).unwrap()
}

/// For every name and for clients on 127.0.0.1 and in 10.8.0.0/15, with no cap on TTLs.
pub fn forwarder(upstreams: &[SocketAddr]) -> Arc<Forwarder> {
    let read = |each: &SocketAddr| {
        forward::parse_destination(&each.to_string(), |_| Ok(String::new())).unwrap()
    };
    let upstreams = upstreams.iter().map(read).collect();
    let mut route = RouteOptions::new(Name::root(), upstreams);
    route.cache = CachePolicy::standard();
    route.cache.rules.success.max_ttl = u32::MAX;
    route.cache.rules.denial.max_ttl = u32::MAX;
    let options = forward::Options {
        routes: vec![route],
        clients: forward::Clients {
            networks: Vec::from_iter(["127.0.0.1/32", "10.8.0.0/15"].map(|it| it.parse().unwrap())),
            cluster: Some(Arc::default()),
        },
        cache_bytes: 64 << 20,
    };
    let metrics = ForwardMetrics::register(&prometheus::Registry::new(), "test");
    Forwarder::new(options, 1000, Arc::new(metrics.unwrap())).unwrap()
}

/// A state without a disk or raft, which expects the sources `api` and `zones`.
pub struct Rig {
    pub store: Arc<Store>,
    pub state: Arc<State>,
    pub config: Config,
    /// Without one, names that would be forwarded are refused.
    pub forwarder: Option<Arc<Forwarder>>,
    pub external: Vec<External>,
    runtime: OnceLock<Runtime>,
}

impl Rig {
    pub fn unsynced(config: Config) -> Self {
        let state = State::new(Expected {
            services: ["api", "zones"].map(SourceId::local).into(),
            zones: vec![SourceId::local("zones")],
        });
        Self {
            store: Arc::clone(state.store()),
            state,
            config,
            forwarder: None,
            external: Vec::new(),
            runtime: OnceLock::new(),
        }
    }

    pub fn synced(config: Config) -> Self {
        let mut rig = Self::unsynced(config);
        rig.apply(write("api", []));
        rig.apply(write("zones", []));
        rig
    }

    /// The plugins of all its blocks, with no log open.
    pub fn plugins(&self) -> (Plugins, Arc<DnsMetrics>) {
        let metrics = Arc::new(DnsMetrics::register(&prometheus::Registry::new()).unwrap());
        let host = Host {
            metrics: &metrics,
            external: &self.external,
            open_logs: None,
        };
        (Plugins::build(&self.config, &host).unwrap(), metrics)
    }

    pub fn pipeline(&self) -> Arc<Pipeline> {
        let (plugins, metrics) = self.plugins();
        let blocks = plugins.blocks.into_iter().map(|(block, _)| block).collect();
        let (store, forwarder) = (Arc::clone(&self.store), self.forwarder.clone());
        Pipeline::new(blocks, store, forwarder, plugins.clients, metrics)
    }

    /// The forwarder's sockets belong to the runtime that opened them, so a rig keeps to one.
    pub fn runtime(&self) -> &Runtime {
        let new = || {
            tokio::runtime::Builder::new_current_thread()
                .enable_all()
                .build()
                .unwrap()
        };
        self.runtime.get_or_init(new)
    }

    pub fn apply(&mut self, command: Command) {
        let index = self.state.applied().index + 1;
        self.state.log_feed().apply(index, Some(command), true);
    }

    pub fn records(&self) -> Records {
        self.state.applied().served.clone()
    }
}
