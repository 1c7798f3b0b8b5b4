//! The addresses that this server goes by as the name server of its zones.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};

use itertools::Itertools;

use super::Lookup;
use crate::store::{EndpointRef, ServiceRef};

/// How many of the services that have one of this server's addresses are looked at.
const MAX_SERVICES: usize = 256;

#[derive(Clone)]
pub(super) struct NameServer {
    addresses: Vec<IpAddr>,
    ports: BTreeSet<u16>,
    has_wildcard: bool,
}

/// This machine's addresses, as they are now.
pub(super) fn interface_addresses() -> Vec<IpAddr> {
    let interfaces = nix::ifaddrs::getifaddrs().into_iter().flatten();
    let addresses = interfaces.filter_map(|interface| {
        let address = interface.address?;
        let v4 = address.as_sockaddr_in().map(|each| IpAddr::from(each.ip()));
        v4.or(address.as_sockaddr_in6().map(|each| each.ip().into()))
    });
    addresses.collect()
}

impl NameServer {
    /// A wildcard stands for those of `interfaces` that other machines can use, or if there are
    /// none, for loopback.
    pub fn new(bound: &[SocketAddr], interfaces: impl FnOnce() -> Vec<IpAddr>) -> Self {
        let (wildcards, given): (Vec<_>, Vec<_>) =
            (bound.iter().map(SocketAddr::ip)).partition(IpAddr::is_unspecified);
        let has_wildcard = !wildcards.is_empty();
        let mut found = has_wildcard.then(interfaces).unwrap_or_default();
        found.retain(|address| match address {
            IpAddr::V4(_) => true,
            IpAddr::V6(v6) => wildcards.iter().any(IpAddr::is_ipv6) && !v6.is_unicast_link_local(),
        });
        if !found.iter().all(IpAddr::is_loopback) {
            found.retain(|address| !address.is_loopback());
        }
        Self {
            addresses: given.into_iter().chain(found).sorted().dedup().collect(),
            ports: bound.iter().map(SocketAddr::port).collect(),
            has_wildcard,
        }
    }
}

impl<'a> Lookup<'a> {
    /// The Services that lead to this server. On a node's network others have its address too, so
    /// the port must be its own as well.
    pub fn own_services(&self) -> Vec<ServiceRef<'a>> {
        let NameServer {
            addresses, ports, ..
        } = &self.zones.name_server;
        let is_own = |endpoint: EndpointRef<'_>| {
            addresses.contains(&endpoint.address())
                && (endpoint.ports()).any(|port| ports.contains(&port.number.get()))
        };
        let all = addresses
            .iter()
            .flat_map(|address| self.store.services_at(*address));
        let all = all
            .take(MAX_SERVICES)
            .filter_map(|each| self.as_served(each));
        all.filter(|each| each.is_kubernetes() && each.endpoints().any(is_own))
            .collect()
    }

    /// The addresses that it listens on.
    pub fn own_addresses(&self) -> Vec<IpAddr> {
        self.zones.name_server.addresses.clone()
    }

    /// A pod listens on a wildcard, and its clients know it by its Service.
    pub(super) fn name_server_addresses(&self) -> Vec<IpAddr> {
        let services = self
            .zones
            .name_server
            .has_wildcard
            .then(|| self.own_services());
        let cluster_ips = services.iter().flatten().flat_map(ServiceRef::cluster_ips);
        match Vec::from_iter(cluster_ips.sorted().dedup()) {
            none if none.is_empty() => self.own_addresses(),
            found => found,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wildcard_stands_for_the_addresses_of_its_families_that_others_can_use() {
        let pod = "127.0.0.1 ::1 10.1.0.5 fd00::5 fe80::5";
        for (bound, interfaces, expected) in [
            ("[::]:53", pod, "10.1.0.5 fd00::5"),
            ("0.0.0.0:53", pod, "10.1.0.5"),
            ("[::]:53", "127.0.0.1 ::1 fe80::5", "127.0.0.1 ::1"),
            ("127.0.0.2:53", pod, "127.0.0.2"),
        ] {
            let interfaces = || {
                interfaces
                    .split(' ')
                    .map(|each| each.parse().unwrap())
                    .collect()
            };
            let server = NameServer::new(&[bound.parse().unwrap()], interfaces);
            assert_eq!(server.addresses.iter().join(" "), expected, "{bound}");
        }
    }
}
