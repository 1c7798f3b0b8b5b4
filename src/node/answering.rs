//! The part of a server that a reload replaces: each listener's plugins, their logs, and the forwarder.

use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};

use prometheus::Registry;
use tokio_util::task::AbortOnDropHandle;

use super::open::eighth_of_descriptors;
use super::{Settings, networks};
use crate::config::{Config, ConfigError};
use crate::forward::{self, Clients, ClusterNetworks, Destination, Forwarder};
use crate::metrics::{DnsMetrics, EnabledPlugins, ForwardMetrics, server_label};
use crate::model::RouteId;
use crate::plugins::{External, Host, LogWriters, Plugins};
use crate::query::{Block, Pipeline};
use crate::source::Api;
use crate::store::Store;
use crate::transport::Listener;

/// What every configuration of one server is built on.
pub struct Shared {
    store: Arc<Store>,
    dns_metrics: Arc<DnsMetrics>,
    pub forward_metrics: Arc<ForwardMetrics>,
    enabled_plugins: EnabledPlugins,
    /// The listeners' addresses in their order, as the configuration names them.
    addresses: Vec<SocketAddr>,
    pub external: Vec<External>,
    /// The local cluster's API server, if one is watched.
    pub api: Option<Arc<Api>>,
    /// A check opens no log.
    pub is_check: bool,
    cluster_networks: Arc<ClusterNetworks>,
    /// Learns those, from the first configuration that wants them.
    learner: OnceLock<AbortOnDropHandle<()>>,
}

impl Shared {
    /// The listeners share the cache, which is counted under `server`.
    pub fn new(
        config: &Config,
        store: Arc<Store>,
        registry: &Registry,
        server: &str,
    ) -> prometheus::Result<Self> {
        Ok(Self {
            store,
            dns_metrics: Arc::new(DnsMetrics::register(registry)?),
            forward_metrics: Arc::new(ForwardMetrics::register(registry, server)?),
            enabled_plugins: EnabledPlugins::register(registry)?,
            addresses: config.addresses(),
            external: Vec::new(),
            api: None,
            is_check: false,
            cluster_networks: Arc::default(),
            learner: OnceLock::new(),
        })
    }

    /// The cluster's own pods and nodes are among them, unless the user has said who is.
    fn clients(&self, config: &Config, forwards: bool) -> Clients {
        let (networks, own) = (config.forwarding.clients(), &self.cluster_networks);
        let is_exact = config.forwarding.clients.is_some();
        if let Some(api) = self.api.as_ref().filter(|_| forwards && !is_exact) {
            self.learner.get_or_init(|| {
                let count = self.forward_metrics.cluster_networks.clone();
                let learn =
                    networks::learn(Arc::clone(api), networks.clone(), Arc::clone(own), count);
                AbortOnDropHandle::new(tokio::spawn(learn))
            });
        }
        Clients {
            networks,
            cluster: (!is_exact).then(|| Arc::clone(own)),
        }
    }

    /// Keeps `earlier` if it is the same, and else what its unchanged routes have cached.
    fn forwarder(
        &self,
        options: forward::Options,
        earlier: Option<&Forwarding>,
    ) -> Result<Forwarding, ConfigError> {
        if let Some(same) = earlier.filter(|(old, _)| *old == options) {
            return Ok(same.clone());
        }
        let (sockets, metrics) = (
            3 * eighth_of_descriptors(),
            Arc::clone(&self.forward_metrics),
        );
        let forwarder =
            Forwarder::new(options.clone(), sockets, metrics).map_err(ConfigError::setup)?;
        if let Some((old, earlier)) = earlier {
            let same = |route| {
                options
                    .routes
                    .iter()
                    .position(|each| each == route)
                    .map(RouteId)
            };
            forwarder.inherit(earlier, &Vec::from_iter(old.routes.iter().map(same)));
        }
        Ok((options, forwarder))
    }
}

type Forwarding = (forward::Options, Arc<Forwarder>);

pub struct Answering {
    /// One for each listener.
    pub listeners: Vec<Listener>,
    pub blocks: Vec<Arc<Block>>,
    pub settings: Settings,
    pub logs: LogWriters,
    forwarding: Option<Forwarding>,
    _search_list_reader: Option<AbortOnDropHandle<()>>,
}

impl Answering {
    /// It takes over the open logs and the forwarder of `earlier`.
    pub fn new(
        config: &Config,
        shared: &Shared,
        earlier: Option<&Self>,
    ) -> Result<Self, ConfigError> {
        let no_logs = LogWriters::default();
        let host = Host {
            metrics: &shared.dns_metrics,
            external: &shared.external,
            open_logs: (!shared.is_check).then_some(earlier.map_or(&no_logs, |each| &each.logs)),
        };
        let Plugins {
            blocks,
            services,
            routes,
            clients,
            logs,
            search_list,
        } = Plugins::build(config, &host)?;
        // A server starts without the node's resolv.conf, but a check is there to find that out.
        if shared.is_check {
            for upstream in routes.iter().flat_map(|route| &route.upstreams) {
                if let Destination::Unusable(why) = upstream {
                    return Err(ConfigError::setup(why.clone()));
                }
            }
            (search_list.iter().try_for_each(|list| list.load())).map_err(ConfigError::setup)?;
        }
        let options = forward::Options {
            clients: shared.clients(config, !routes.is_empty()),
            routes,
            cache_bytes: config.forwarding.cache_bytes(),
        };
        let earlier = earlier.and_then(|each| each.forwarding.as_ref());
        let forwarding = (!options.routes.is_empty()).then(|| shared.forwarder(options, earlier));
        let forwarding = forwarding.transpose()?;

        // A backend without a listener of its own has all blocks in one pipeline.
        let pipeline = |address: Option<&SocketAddr>| {
            let served = blocks
                .iter()
                .filter(|(_, own)| address.is_none_or(|address| own.contains(address)));
            Pipeline::new(
                served.map(|(block, _)| Arc::clone(block)).collect(),
                Arc::clone(&shared.store),
                forwarding
                    .as_ref()
                    .map(|(_, forwarder)| Arc::clone(forwarder)),
                Arc::clone(&clients),
                Arc::clone(&shared.dns_metrics),
            )
        };
        let options = config.listeners();
        let listeners = Vec::from_iter(shared.addresses.iter().map(|address| Listener {
            pipeline: pipeline(Some(address)),
            options: options.get(address).cloned().unwrap_or_default(),
        }));
        let settings = Settings {
            cluster_id: config.names.cluster_id(),
            custom_zone: config.names.custom_zone(),
            pipeline: (listeners.first())
                .map_or_else(|| pipeline(None), |it| Arc::clone(&it.pipeline)),
            services,
            pod_indexes: config
                .intake()
                .all_pod_indexes()
                .map(|index| index.name)
                .collect(),
            answers_need_pods: config.answers_need_pods(),
            domains_tls: config.http.domains_tls.clone(),
            reload_error: None,
        };
        let mut enabled = Vec::new();
        for (block, addresses) in &blocks {
            for (at, name) in itertools::iproduct!(addresses, Vec::from_iter(block.plugin_names()))
            {
                let scheme = options.get(at).map(|it| it.scheme).unwrap_or_default();
                enabled.push([
                    server_label(scheme, *at),
                    block.zone.to_string(),
                    block.options.view_name().into(),
                    name.into(),
                ]);
            }
        }
        shared.enabled_plugins.replace(enabled.into_iter());
        let is_unusable = &shared.forward_metrics.lacks_search_list;
        is_unusable.set(0);
        let reader = search_list.filter(|_| !shared.is_check);
        let reader = reader.map(|list| tokio::spawn(list.await_file(is_unusable.clone())));
        Ok(Self {
            _search_list_reader: reader.map(AbortOnDropHandle::new),
            listeners,
            blocks: blocks.into_iter().map(|(block, _)| block).collect(),
            settings,
            logs,
            forwarding,
        })
    }

    pub fn forwarder(&self) -> Option<&Arc<Forwarder>> {
        self.forwarding.as_ref().map(|(_, forwarder)| forwarder)
    }
}
