//! Server blocks: which zones are answered at which addresses.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{Ipv4Addr, SocketAddr};

use hyper::http::Extensions;
use itertools::Itertools;

use super::{Config, ConfigError};
use crate::listen::{ListenerOptions, Scheme};
use crate::model::{Name, Platform};

/// The port of a server without a Corefile, which needs no privileges.
const STANDARD_PORT: u16 = 1053;

/// How one zone is answered at some addresses.
#[derive(Clone)]
pub struct ServerBlock {
    pub zone: Name,
    pub addresses: Vec<SocketAddr>,
    /// What it says about the listeners of those addresses.
    pub listener: ListenerOptions,
    /// Whose services it answers for.
    pub platforms: BTreeSet<Platform>,
    /// What its directives say. Each plugin keeps its part under a type of its own.
    pub settings: Extensions,
    /// Some directive of it handles queries. In CoreDNS, a block without one refuses its zone.
    pub has_handler: bool,
    /// A directive changes names, so that later ones may see names outside the block's zones.
    pub sees_other_zones: bool,
    /// It takes only some queries, so a later block may have the same zone.
    pub has_view: bool,
    /// It stands in for a Corefile, so plugins that are on by default need no directive.
    pub is_standard: bool,
}

impl ServerBlock {
    /// A block for the root without a directive or an address.
    pub(super) fn empty() -> Self {
        Self {
            zone: Name::root(),
            addresses: Vec::new(),
            listener: ListenerOptions::default(),
            platforms: BTreeSet::new(),
            settings: Extensions::new(),
            has_handler: false,
            sees_other_zones: false,
            has_view: false,
            is_standard: false,
        }
    }

    /// The only block of a server without a Corefile.
    fn standard() -> Self {
        Self {
            addresses: vec![(Ipv4Addr::LOCALHOST, STANDARD_PORT).into()],
            platforms: Platform::ALL.into(),
            is_standard: true,
            ..Self::empty()
        }
    }

    fn port(&self) -> Option<u16> {
        self.addresses.first().map(SocketAddr::port)
    }
}

impl Config {
    /// The blocks in effect.
    pub fn server_blocks(&self) -> Vec<ServerBlock> {
        let mut blocks = self.blocks.clone();
        blocks.extend(self.blocks.is_empty().then(ServerBlock::standard));
        let first_port = blocks.first().and_then(ServerBlock::port);
        for block in &mut blocks {
            // A Corefile's other ports serve other purposes, and stay.
            if let Some(listen) = self.listen.as_ref().filter(|_| block.port() == first_port) {
                block.addresses.clone_from(listen);
            }
            if block.zone == Name::root() {
                block.platforms.extend(self.implied_platforms());
            }
        }
        blocks
    }

    /// What the blocks of each address say together. Where they differ, the later one counts.
    pub fn listeners(&self) -> BTreeMap<SocketAddr, ListenerOptions> {
        let mut all = BTreeMap::new();
        for block in self.server_blocks() {
            for address in block.addresses {
                let earlier = all.remove(&address).unwrap_or_default();
                all.insert(address, block.listener.clone().or(earlier));
            }
        }
        all
    }

    /// The addresses that get sockets, each with its scheme. They are the first of [`Self::addresses`].
    pub fn schemes(&self) -> Vec<(SocketAddr, Scheme)> {
        let is_given = |address| self.listen.iter().flatten().contains(&address);
        let mut all = self.all_schemes();
        all.retain(|(address, _)| !self.kernel.is_alone || is_given(*address));
        all
    }

    /// [`Self::addresses`], each with its scheme.
    pub(super) fn all_schemes(&self) -> Vec<(SocketAddr, Scheme)> {
        let listeners = self.listeners();
        let with_scheme = |address| Some((address, listeners.get(&address)?.scheme));
        (self.addresses().into_iter().filter_map(with_scheme)).collect()
    }
}

/// Fails if a setting puts two blocks in one place, or is about a zone that no block has.
pub(super) fn check(config: &Config) -> Result<(), ConfigError> {
    let (blocks, mut served) = (config.server_blocks(), BTreeSet::new());
    let mut schemes = BTreeMap::new();
    for block in &blocks {
        for &address in block.addresses.iter().unique() {
            if *schemes.entry(address).or_insert(block.listener.scheme) != block.listener.scheme {
                return Err(ConfigError::TwoSchemes(address));
            }
            if !block.has_view && !served.insert((&block.zone, address)) {
                let zone = block.zone.clone();
                return Err(ConfigError::TwoBlocks { zone, address });
            }
        }
    }
    let around = |domain: &Name| {
        Vec::from_iter(
            blocks
                .iter()
                .filter(|block| domain.as_ref().is_in(&block.zone)),
        )
    };
    if let Some(domain) = &config.names.cluster_domain
        && !around(domain)
            .iter()
            .any(|block| block.platforms.contains(&Platform::Kubernetes))
    {
        return Err(ConfigError::DomainWithoutBlock(domain.clone()));
    }
    let mut domains = config.forwarding.upstreams.iter().map(|each| &each.domain);
    match domains.find(|domain| around(domain).is_empty()) {
        Some(domain) => Err(ConfigError::UpstreamWithoutBlock(domain.clone())),
        None => Ok(()),
    }
}
