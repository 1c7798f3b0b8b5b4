//! What the server does for each client, whichever listener and server block its query comes to.

use std::net::IpAddr;

use super::Networks;
use super::isolation::Isolation;
use super::rate_limit::RateLimit;
use crate::config::Config;
use crate::metrics::DnsMetrics;
use crate::model::{Name, NameRef};
use crate::store::{Snapshot, Viewer};

pub struct ClientPolicy {
    /// If pods are not watched, any that the store has are out of date.
    pub watches_pods: bool,
    pub(super) isolation: Option<Isolation>,
    pub(super) rate_limit: Option<RateLimit>,
    trusted: Networks,
    pub(super) cluster_domain: Name,
    /// Those that follow the cluster's three in a pod's search list.
    node_searches: Vec<Name>,
}

impl ClientPolicy {
    pub fn new(
        config: &Config,
        node_searches: Vec<Name>,
        metrics: &DnsMetrics,
    ) -> Result<Self, crate::BoxError> {
        let clients = &config.clients;
        let isolation = clients
            .are_isolated()
            .then(|| Isolation::new(config, metrics));
        let rate_limit = clients.rate_limit().map(|it| RateLimit::new(it, metrics));
        Ok(Self {
            watches_pods: config.watches_pods(),
            isolation: isolation.transpose()?,
            rate_limit: rate_limit.transpose()?,
            trusted: Networks::new(clients.trusted.as_deref().unwrap_or_default()),
            cluster_domain: config.names.cluster_domain(),
            node_searches,
        })
    }

    /// Whether it is on, if only for an audit.
    pub fn has_isolation(&self) -> bool {
        self.isolation.is_some()
    }

    pub fn has_rate_limit(&self) -> bool {
        self.rate_limit.is_some()
    }

    /// Whether isolation withholds names, and does not only note what it would.
    pub fn enforces_isolation(&self) -> bool {
        self.isolation.as_ref().is_some_and(|it| it.enforces)
    }

    /// A known pod is never trusted, so the trusted networks may be ones that nodes and pods share.
    pub(super) fn viewer<'s>(&self, client: IpAddr, snapshot: &'s Snapshot<'_>) -> Viewer<'s> {
        let is_trusted = || self.trusted.contain(client);
        match self.watches_pods {
            true => snapshot.viewer(client, is_trusted),
            false if is_trusted() => Viewer::Trusted,
            false => Viewer::Unknown,
        }
    }

    /// What a client may have meant, if it got `name` by adding one of the node's search domains.
    pub(super) fn stem_of(&self, name: NameRef<'_>) -> Option<Name> {
        let depths = self.node_searches.iter().map(Name::as_ref);
        let depth = depths.filter_map(|domain| name.depth_in(domain)).min()?;
        Name::from_labels(name.labels().take(depth))
            .ok()
            .filter(|_| depth > 0)
    }
}
