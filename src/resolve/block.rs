//! What answers the names of one zone: a Corefile's server block, or all that the flags say.

use std::sync::Arc;

use hickory_server::proto::op::ResponseCode;

use super::cluster_zone::ClusterZone;
use super::{Autopath, Hosts, Options, Origin, Rewrite};
use crate::model::{CacheRules, Name, NameError, NameRef, Platform, RouteId, Zones};
use crate::store::ZoneIndex;

/// A block's place among those of one listener. One past the last stands for none.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct BlockId(pub u16);

/// The fields are in the order in which they get a question.
#[derive(Clone)]
pub struct Block {
    pub zone: Name,
    pub autopath: Option<Autopath>,
    pub rewrites: Vec<Rewrite>,
    pub hosts: Option<Arc<Hosts>>,
    /// Cluster domains and reverse zones.
    pub kubernetes: Zones,
    /// Where a name that Kubernetes lacks is passed on instead of denied.
    pub kubernetes_passes: Zones,
    pub bcs: bool,
    /// The same for the custom zone.
    pub custom_passes: bool,
    pub files: Vec<ZoneFile>,
    /// The first that takes a name gets it.
    pub forwards: Vec<Forward>,
    /// What a client gets for a name that nothing takes.
    pub unanswered: ResponseCode,
    /// Caps the TTLs of its own answers, as a cache in front of them would.
    pub cache: CacheRules,
    /// Addresses take turns at coming first.
    pub rotates: bool,
}

#[derive(Clone)]
pub struct ZoneFile {
    pub index: Arc<ZoneIndex>,
    pub passes: Zones,
}

#[derive(Debug, Clone)]
pub struct Forward {
    pub from: Name,
    pub except: Zones,
    /// Otherwise it is only for the names that our records point at.
    pub for_clients: bool,
    pub route: RouteId,
}

/// `in-addr.arpa` and `ip6.arpa`.
pub fn reverse_zones() -> Zones {
    let zones = ["in-addr.arpa", "ip6.arpa"].into_iter();
    Zones(zones.filter_map(|zone| zone.parse().ok()).collect())
}

impl Block {
    /// It answers only with the zones folder's master files, and the custom domains that exist.
    pub fn empty(zone: Name) -> Self {
        Self {
            zone,
            autopath: None,
            rewrites: Vec::new(),
            hosts: None,
            kubernetes: Zones::default(),
            kubernetes_passes: Zones::default(),
            bcs: false,
            custom_passes: true,
            files: Vec::new(),
            forwards: Vec::new(),
            unanswered: ResponseCode::ServFail,
            cache: CacheRules::default(),
            rotates: false,
        }
    }

    /// What there is without a Corefile, but for upstreams.
    pub fn standard(cluster_domain: Name) -> Self {
        let mut block = Self {
            bcs: true,
            custom_passes: false,
            unanswered: ResponseCode::Refused,
            rotates: true,
            ..Self::empty(Name::root())
        };
        block.set_cluster_domain(cluster_domain);
        block
    }

    /// Replaces its cluster domains. If it had none, it now answers for services' addresses too.
    pub fn set_cluster_domain(&mut self, domain: Name) {
        let reverse = reverse_zones();
        if self.kubernetes.0.is_empty() {
            (self.kubernetes, self.kubernetes_passes) = (reverse.clone(), reverse.clone());
        }
        self.kubernetes
            .0
            .retain(|zone| reverse.cover(zone.as_ref()));
        self.kubernetes.0.push(domain);
    }

    pub(super) fn upstreams(&self, name: NameRef<'_>, origin: Origin) -> Option<RouteId> {
        let takes = |each: &&Forward| {
            (each.for_clients || origin == Origin::Record)
                && name.is_in(&each.from)
                && !each.except.cover(name)
        };
        self.forwards.iter().find(takes).map(|each| each.route)
    }
}

/// A block, with the records at the top of its Kubernetes zones.
pub(super) struct Site {
    pub block: Block,
    pub domains: Vec<ClusterZone>,
    pub reverse: Vec<ClusterZone>,
}

impl Site {
    pub fn new(block: Block, options: &Options) -> Result<Self, NameError> {
        let zone = |name: &Name| {
            ClusterZone::new(Platform::Kubernetes, name.clone(), options.kubernetes_ttl)
        };
        let zones: Vec<_> = block
            .kubernetes
            .0
            .iter()
            .map(zone)
            .collect::<Result<_, _>>()?;
        let arpa = reverse_zones();
        let (reverse, domains) = zones
            .into_iter()
            .partition(|zone| arpa.cover(zone.name.as_ref()));
        Ok(Self {
            block,
            domains,
            reverse,
        })
    }
}
