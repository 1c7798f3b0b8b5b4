//! Who may have any name forwarded: the networks of the settings, and the cluster's own.

use std::net::IpAddr;
use std::sync::Arc;

use arc_swap::ArcSwap;
use ipnet::IpNet;
use tokio::sync::SetOnce;

use super::copies::CacheObserver;

/// The addresses of the cluster's pods and nodes, as far as they have been learned.
#[derive(Debug, Default)]
pub struct ClusterNetworks {
    /// They are sorted, and none overlaps another.
    networks: ArcSwap<Vec<IpNet>>,
    stranger: SetOnce<()>,
    pub(super) keeper: CacheObserver,
}

impl ClusterNetworks {
    /// Replaces them all, and returns how many are left once neighbours are joined.
    pub fn set(&self, networks: Vec<IpNet>) -> usize {
        let mut networks = IpNet::aggregate(&networks);
        networks.sort_by_key(IpNet::network);
        let count = networks.len();
        let networks = Arc::new(networks);
        if self.networks.swap(Arc::clone(&networks)) != networks {
            self.keeper.outdate();
        }
        count
    }

    fn contain(&self, address: IpAddr) -> bool {
        let networks = self.networks.load();
        let after = networks.partition_point(|each| each.network() <= address);
        (networks[..after].last()).is_some_and(|network| network.contains(&address))
    }

    /// Returns once some client has been refused.
    pub async fn missed(&self) {
        self.stranger.wait().await;
    }
}

#[derive(Debug, Clone)]
pub struct Clients {
    pub networks: Vec<IpNet>,
    /// It is `None` where the user has named the networks, which are then all that there is.
    pub cluster: Option<Arc<ClusterNetworks>>,
}

impl PartialEq for Clients {
    fn eq(&self, other: &Self) -> bool {
        let cluster = |clients: &Self| clients.cluster.as_ref().map(Arc::as_ptr);
        self.networks == other.networks && cluster(self) == cluster(other)
    }
}

impl Eq for Clients {}

impl Clients {
    /// `is_pod` is asked last, and only if the cluster's own clients are admitted.
    pub(super) fn admit(&self, client: IpAddr, is_pod: impl FnOnce() -> bool) -> bool {
        let is_the_clusters = |own: &Arc<ClusterNetworks>| own.contain(client) || is_pod();
        self.networks.iter().any(|each| each.contains(&client))
            || self.cluster.as_ref().is_some_and(is_the_clusters)
    }

    pub(super) fn note_stranger(&self) {
        if let Some(cluster) = &self.cluster {
            let _ = cluster.stranger.set(());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_the_clusters_only_inside_one_of_its_networks() {
        let cluster = ClusterNetworks::default();
        let networks = "2001:db8:1::/64 203.0.113.0/25 192.0.2.7/32 203.0.113.8/29".split(' ');
        assert_eq!(cluster.set(networks.flat_map(str::parse).collect()), 3);
        for (addresses, expected) in [
            ("192.0.2.7 203.0.113.0 203.0.113.127 2001:db8:1::9", true),
            ("192.0.2.6 192.0.2.8 203.0.113.128 ::1 2001:db8:2::", false),
        ] {
            for address in addresses.split(' ') {
                let is_inside = cluster.contain(address.parse().unwrap());
                assert_eq!(is_inside, expected, "{address}");
            }
        }
    }
}
