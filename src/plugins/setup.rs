//! Builds every server block's plugins from a configuration.

use std::net::SocketAddr;
use std::sync::Arc;

use super::autopath::SearchList;
use super::{External, LogWriters, ORDER, ServiceZones};
use crate::config::{Config, ConfigError, ServerBlock};
use crate::forward::RouteOptions;
use crate::metrics::{CounterFamily, DnsMetrics};
use crate::model::{Platform, RouteId};
use crate::query::{Block, ClientPolicy, Counter, Plugin};

/// What the running server gives its plugins, besides the configuration.
pub struct Host<'a> {
    pub metrics: &'a Arc<DnsMetrics>,
    pub external: &'a [External],
    /// The logs that are already open. It is `None` for a check, which opens none.
    pub open_logs: Option<&'a LogWriters>,
}

/// The plugins of one configuration, and what they share.
pub struct Plugins {
    /// Each block, with the addresses that it is served at.
    pub blocks: Vec<(Arc<Block>, Vec<SocketAddr>)>,
    pub services: Arc<ServiceZones>,
    /// The forwarder must have these, in this order.
    pub routes: Vec<RouteOptions>,
    pub clients: Arc<ClientPolicy>,
    pub logs: LogWriters,
    /// It is `None` if no block has `autopath`.
    pub search_list: Option<Arc<SearchList>>,
}

/// One server block while its plugins are built.
pub(super) struct Setup<'a> {
    pub config: &'a Config,
    pub block: &'a ServerBlock,
    pub host: &'a Host<'a>,
    pub shared: &'a mut Plugins,
    plugins: Vec<Arc<dyn Plugin>>,
}

impl Plugins {
    pub fn build(config: &Config, host: &Host<'_>) -> Result<Self, ConfigError> {
        let searches = SearchList::of_node(config);
        let clients = ClientPolicy::new(config, searches, host.metrics);
        let mut all = Self {
            clients: Arc::new(clients.map_err(ConfigError::setup)?),
            blocks: Vec::new(),
            services: Arc::new(ServiceZones::new(config)?),
            routes: Vec::new(),
            logs: LogWriters::default(),
            search_list: None,
        };
        for block in config.server_blocks() {
            let mut setup = Setup {
                config,
                block: &block,
                host,
                shared: &mut all,
                plugins: Vec::new(),
            };
            ORDER.iter().try_for_each(|each| (each.build)(&mut setup))?;
            let options = setup.settings().cloned().unwrap_or_default();
            let built = Block::new(block.zone.clone(), options, setup.plugins);
            all.blocks.push((Arc::new(built), block.addresses));
        }
        Ok(all)
    }
}

impl<'a> Setup<'a> {
    /// Puts a plugin after those that the block has so far.
    pub fn add(&mut self, plugin: impl Plugin) {
        self.plugins.push(Arc::new(plugin));
    }

    /// Adds the plugin that its directive left in this block, if it stands there.
    pub fn add_settings<T: Plugin + Clone>(&mut self) {
        if let Some(plugin) = self.settings::<T>() {
            self.add(plugin.clone());
        }
    }

    /// What the plugin's directive left in this block, if it stands there.
    pub fn settings<T: Send + Sync + 'static>(&self) -> Option<&'a T> {
        self.block.settings.get()
    }

    pub fn counter(&self, family: &CounterFamily) -> Result<Counter, ConfigError> {
        Counter::new(self.host.metrics, family).map_err(ConfigError::setup)
    }

    /// Whether the block answers for this platform's services.
    pub fn serves(&self, platform: Platform) -> bool {
        self.block.platforms.contains(&platform)
    }

    pub fn services(&self) -> Arc<ServiceZones> {
        Arc::clone(&self.shared.services)
    }

    /// Blocks with equal routes share one, and so its connections and its cache.
    pub fn route(&mut self, route: RouteOptions) -> RouteId {
        let routes = &mut self.shared.routes;
        let known = routes.iter().position(|known| *known == route);
        let id = RouteId(known.unwrap_or(routes.len()));
        routes.extend(known.is_none().then_some(route));
        id
    }
}
