//! What the unit tests of several modules share.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use crate::forward::{self, CacheOptions, Forwarder};
use crate::metrics::ForwardMetrics;
use crate::model::{
    Batch, Change, Claim, Command, Endpoint, EndpointSet, Object, ObjectId, Platform, Records,
    SourceId, Standing, Timestamp,
};
use crate::resolve::{Options, Resolver};
use crate::store::{Expected, Store, Writer};

/// The claim to `namespace/name`.
pub fn claim(key: &str) -> Claim {
    let (namespace, name) = key.split_once('/').unwrap();
    Claim {
        platform: Platform::Bcs,
        namespace: namespace.parse().unwrap(),
        name: name.parse().unwrap(),
        standing: Standing::Own,
    }
}

pub fn endpoints(key: &str, addresses: &[&str]) -> Object {
    let endpoint = |address: &&str| Endpoint {
        address: address.parse().unwrap(),
        hostname: None,
        reverse: true,
        ports: [].into(),
    };
    Object::Endpoints(EndpointSet {
        claim: claim(key),
        endpoints: addresses.iter().map(endpoint).collect(),
        ports: [].into(),
    })
}

pub fn put(id: &str, object: Object) -> Change {
    Change::Put(ObjectId::new(id), Arc::new(object))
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
        Change::Put(id, conversion.object.unwrap())
    });
    put.collect()
}

/// The cluster's zone is `c.bcs.com`.
pub fn options() -> Options {
    Options {
        cluster_id: "c".parse().unwrap(),
        bcs_zone: "bcs.com".parse().unwrap(),
        cluster_domain: "cluster.local".parse().unwrap(),
        ttl: 5,
        pod_addresses: true,
        ignore_empty_services: false,
        short_names: true,
        wildcards: true,
        own_addresses: vec![[127, 0, 0, 1].into()],
    }
}

/// For every name and for clients on 127.0.0.1, with no cap on TTLs.
pub fn forwarder(upstreams: &[SocketAddr]) -> Arc<Forwarder> {
    let text = Vec::from_iter(upstreams.iter().map(ToString::to_string)).join(",");
    let options = forward::Options {
        targets: forward::parse_targets(&text, |_| Ok(String::new())).unwrap(),
        ca_file: None,
        clients: vec!["127.0.0.1/32".parse().unwrap()],
        max_concurrent: 100,
        max_sockets: 1000,
        cache: CacheOptions {
            bytes: 64 << 20,
            max_ttl: u32::MAX,
            max_denial_ttl: u32::MAX,
            serve_stale: Duration::from_secs(3600),
        },
    };
    let metrics = ForwardMetrics::register(&prometheus::Registry::new(), upstreams[0]);
    Forwarder::new(options, metrics.unwrap()).unwrap()
}

/// A store without a log, which expects the sources `api` and `zones`.
pub struct Rig {
    pub store: Arc<Store>,
    pub writer: Writer,
    pub resolver: Arc<Resolver>,
    records: Records,
}

impl Rig {
    pub fn unsynced(options: Options) -> Self {
        let (store, writer) = Store::new(Expected {
            services: ["api", "zones"].map(SourceId::local).into(),
            zones: vec![SourceId::local("zones")],
        });
        Self {
            store,
            writer,
            resolver: Arc::new(Resolver::new(options).unwrap()),
            records: Records::default(),
        }
    }

    pub fn synced(options: Options) -> Self {
        let mut rig = Self::unsynced(options);
        rig.apply(write("api", []));
        rig.apply(write("zones", []));
        rig
    }

    pub fn apply(&mut self, command: Command) {
        let deltas = self.records.apply(command);
        self.writer.apply(&deltas, Some(&self.records));
    }
}
