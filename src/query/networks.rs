//! Which of the Corefile's networks a client is in.
//!
//! Clients that are in the same ones form a class, and every cached reply is kept for one class. So
//! a rule about networks costs a cached reply one search among their bounds, and no entry per client.

use std::collections::{BTreeSet, HashMap};
use std::net::{IpAddr, Ipv6Addr};
use std::sync::Arc;

use ipnet::IpNet;

/// Networks that a plugin may ask [`Client::is_in`](super::Client::is_in) about. A plugin
/// gets one only from [`BlockOptions::watch`](super::BlockOptions::watch), so that classes cover it.
#[derive(Debug, Clone)]
pub struct Networks(Arc<[IpNet]>);

impl Networks {
    pub(super) fn new(networks: &[IpNet]) -> Self {
        // They come back sorted, and none overlaps another.
        Self(IpNet::aggregate(&networks.to_vec()).into())
    }

    pub(super) fn contain(&self, address: IpAddr) -> bool {
        let after = self.0.partition_point(|each| each.network() <= address);
        (self.0[..after].last()).is_some_and(|each| each.contains(&address))
    }
}

/// Clients of one class are in exactly the same [`Networks`].
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct NetworkClass(pub u32);

/// Each address at which the class changes, in order. Those before the first are in no network.
pub(super) struct Classes(Vec<(IpAddr, NetworkClass)>);

/// The address after the last of `network`. IPv6 addresses follow those of IPv4.
fn end(network: &IpNet) -> Option<IpAddr> {
    Some(match network.broadcast() {
        IpAddr::V4(last) => match last.to_bits().checked_add(1) {
            Some(next) => IpAddr::V4(next.into()),
            None => Ipv6Addr::UNSPECIFIED.into(),
        },
        IpAddr::V6(last) => IpAddr::V6(last.to_bits().checked_add(1)?.into()),
    })
}

impl Classes {
    pub fn new<'a>(all: impl Iterator<Item = &'a Networks>) -> Self {
        // The zones of one server block share their lists.
        let distinct = BTreeSet::from_iter(all.map(|each| &*each.0));
        let mut bounds = Vec::new();
        for (list, networks) in distinct.into_iter().enumerate() {
            bounds.extend(networks.iter().map(|each| (each.network(), true, list)));
            bounds.extend(networks.iter().filter_map(end).map(|at| (at, false, list)));
        }
        bounds.sort_unstable();
        let (mut inside, mut changes) = (BTreeSet::new(), Vec::new());
        let mut known = HashMap::from([(Vec::new(), NetworkClass::default())]);
        for here in bounds.chunk_by(|a, b| a.0 == b.0) {
            for &(_, begins, list) in here {
                match begins {
                    true => inside.insert(list),
                    false => inside.remove(&list),
                };
            }
            let next = NetworkClass(known.len() as u32);
            let class = known.entry(Vec::from_iter(inside.iter().copied()));
            changes.push((here[0].0, *class.or_insert(next)));
        }
        Self(changes)
    }

    pub fn of(&self, address: IpAddr) -> NetworkClass {
        let after = self.0.partition_point(|(start, _)| *start <= address);
        self.0[..after]
            .last()
            .map_or(NetworkClass::default(), |(_, class)| *class)
    }
}

#[cfg(test)]
mod tests {
    use itertools::iproduct;

    use super::*;

    #[test]
    fn two_addresses_share_a_class_exactly_if_they_are_in_the_same_lists() {
        let lists = [
            "10.0.0.0/8 192.0.2.0/24",
            "10.1.0.0/16 10.1.2.0/24 10.2.0.0/16 fd00::/8",
            "0.0.0.0/1 255.255.255.255/32 ::/127",
            "ffff::/16",
        ];
        let nets = lists.map(|list| Vec::from_iter(list.split(' ').flat_map(str::parse::<IpNet>)));
        let lists = nets.each_ref().map(|each| Networks::new(each));
        let classes = Classes::new(lists.iter());
        let addresses = "0.0.0.0 9.255.255.255 10.0.0.0 10.1.2.3 10.1.255.255 10.2.0.0 10.3.0.0 11.0.0.0 \
            128.0.0.0 192.0.2.255 192.0.3.0 255.255.255.254 255.255.255.255 :: ::1 ::2 fd00::1 fe00:: ffff::1";
        let addresses = Vec::from_iter(addresses.split(' ').map(|each| each.parse().unwrap()));
        let inside =
            |at: &IpAddr| (nets.each_ref()).map(|list| list.iter().any(|each| each.contains(at)));
        for (a, b) in iproduct!(&addresses, &addresses) {
            assert_eq!(lists.each_ref().map(|list| list.contain(*a)), inside(a));
            let is_same = classes.of(*a) == classes.of(*b);
            assert_eq!(is_same, inside(a) == inside(b), "{a} {b}");
        }
    }
}
