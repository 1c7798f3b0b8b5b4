//! A server block: a zone, the plugins that its names go through, and what holds for all its replies.

use std::sync::Arc;
use std::time::Duration;

use ipnet::IpNet;

use super::{Networks, Plugin, Query, Transfers};
use crate::model::{Name, NameRef};
use crate::store::ZoneIndex;
use crate::wire::MAX_UDP_PAYLOAD;

/// How many lists of networks the rules of one block may have.
const MAX_NETWORK_LISTS: usize = 4096;

pub struct Block {
    pub zone: Name,
    pub options: BlockOptions,
    pub(super) plugins: Vec<Arc<dyn Plugin>>,
    pub(super) observers: Vec<Arc<dyn Plugin>>,
}

/// What directives say about their block as a whole.
#[derive(Clone)]
pub struct BlockOptions {
    pub view: Option<View>,
    /// The largest UDP message that is sent to a client, or asked of an upstream.
    pub max_payload: u16,
    /// The server's name, for clients that ask for it (RFC 5001).
    pub nsid: Option<Arc<[u8]>>,
    /// How long a query may wait before it gets SERVFAIL.
    pub deadline: Option<Duration>,
    /// With these, the block has a plugin that answers every question for a transfer.
    pub transfers: Option<Transfers>,
    pub(super) networks: Vec<Networks>,
}

/// The condition under which a block takes a query. Other queries go to the next block.
#[derive(Clone)]
pub struct View {
    pub name: String,
    pub takes: Arc<dyn Fn(&Query<'_>) -> bool + Send + Sync>,
}

#[derive(Debug, thiserror::Error)]
#[error("a server block can have {MAX_NETWORK_LISTS} rules about networks; list several in one")]
pub struct TooManyNetworks;

impl BlockOptions {
    /// Those of a block without such directives, and of a reply from no block.
    pub const USUAL: &Self = &Self {
        view: None,
        max_payload: MAX_UDP_PAYLOAD,
        nsid: None,
        deadline: None,
        transfers: None,
        networks: Vec::new(),
    };

    /// Has the cache of replies tell the clients in these networks from all others.
    pub fn watch(&mut self, networks: &[IpNet]) -> Result<Networks, TooManyNetworks> {
        if self.networks.len() == MAX_NETWORK_LISTS {
            return Err(TooManyNetworks);
        }
        let networks = Networks::new(networks);
        self.networks.push(networks.clone());
        Ok(networks)
    }

    /// The `view` label of the metrics.
    pub fn view_name(&self) -> &str {
        self.view.as_ref().map_or("", |view| &view.name)
    }
}

impl Default for BlockOptions {
    fn default() -> Self {
        Self::USUAL.clone()
    }
}

impl Block {
    pub fn new(zone: Name, options: BlockOptions, plugins: Vec<Arc<dyn Plugin>>) -> Self {
        let observers = plugins.iter().filter(|each| each.observes()).cloned();
        Self {
            zone,
            options,
            observers: observers.collect(),
            plugins,
        }
    }

    /// The plugins that must see each answer for `name`, such as a log.
    pub fn observers_of(&self, name: NameRef<'_>) -> impl Iterator<Item = &str> {
        let all = self.observers.iter();
        (all.filter(move |each| each.observes_answers(name))).map(|each| each.name())
    }

    /// The zones that its plugins read from files of their own.
    pub fn master_files(&self) -> impl Iterator<Item = &ZoneIndex> {
        self.plugins.iter().flat_map(|plugin| plugin.master_files())
    }

    /// In the order of their places, which [`Responder::Plugin`](crate::metrics::Responder) refers to.
    pub fn plugin_names(&self) -> impl Iterator<Item = &str> {
        self.plugins.iter().map(|plugin| plugin.name())
    }
}
