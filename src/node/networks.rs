//! Learns the addresses of the cluster's pods and nodes, so that public ones may forward too.
//!
//! It reads only kinds without a namespace, which no tenant can write: an EndpointSlice can name any
//! address. Each node reads them for itself and keeps only the networks, in memory. A cluster that
//! shows no sign of public addresses is never asked.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::net::IpAddr;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::join_all;
use ipnet::{IpNet, Ipv6Net};
use kube::ResourceExt;
use kube::core::{ApiResource, GroupVersionKind, Object};
use kube::runtime::watcher::{self, Event};
use prometheus::IntGauge;
use serde::Deserialize;
use tokio::time::{Instant, sleep, timeout};

use crate::config::values::network;
use crate::forward::ClusterNetworks;
use crate::source::{Api, ApiError, Backoff};

/// The group, version, kind and plural. Calico and Cilium can hand out addresses by themselves, and
/// then a Node has no range or another one.
const KINDS: [[&str; 4]; 3] = [
    ["", "v1", "Node", "nodes"],
    ["crd.projectcalico.org", "v1", "IPPool", "ippools"],
    ["cilium.io", "v2", "CiliumNode", "ciliumnodes"],
];
/// kube's watcher has no deadline on a list.
const LIST_TIMEOUT: Duration = Duration::from_secs(60);
/// It does notice a watch that is silent for longer than this, in seconds.
const WATCH_SECONDS: u32 = 60;
/// The pause after the Nodes were forbidden, and after a CNI's kind was forbidden or absent.
const FORBIDDEN_PAUSE: Duration = Duration::from_secs(10);
const ABSENT_PAUSE: Duration = Duration::from_secs(300);
/// A wider network is a mistake, and would open the server to much of the internet.
const WIDEST_V4: u8 = 8;
const WIDEST_V6: u8 = 32;
const LINK_V6: u8 = 64;

/// The fields of all three kinds that have addresses.
#[derive(Debug, Clone, Default, Deserialize)]
struct Spec {
    #[serde(rename = "podCIDR")]
    pod_cidr: Option<String>,
    #[serde(rename = "podCIDRs")]
    pod_cidrs: Option<Vec<String>>,
    cidr: Option<String>,
    ipam: Option<Box<Spec>>,
}

#[derive(Debug, Clone, Default, Deserialize)]
struct Status {
    addresses: Option<Vec<NodeAddress>>,
}

/// It may also be a host name.
#[derive(Debug, Clone, Deserialize)]
struct NodeAddress {
    address: Option<String>,
}

type Holder = Object<Option<Spec>, Status>;
type ByName = BTreeMap<String, Vec<IpNet>>;

fn networks_of(holder: &Holder) -> Vec<IpNet> {
    let specs = std::iter::successors(holder.spec.as_ref(), |spec| spec.ipam.as_deref());
    let ranges = specs.flat_map(|spec| {
        let single = spec.pod_cidr.iter().chain(&spec.cidr);
        single.chain(spec.pod_cidrs.iter().flatten())
    });
    let addresses = holder
        .status
        .iter()
        .flat_map(|status| status.addresses.iter().flatten());
    let addresses = addresses.flat_map(|each| network(each.address.as_ref()?).ok());
    let all = ranges
        .flat_map(|text| network(text))
        .chain(addresses.map(with_its_link));
    let is_plausible = |each: &IpNet| match each {
        IpNet::V4(_) => each.prefix_len() >= WIDEST_V4,
        IpNet::V6(_) => each.prefix_len() >= WIDEST_V6,
    };
    all.filter(is_plausible).collect()
}

/// On EKS with IPv6, pods have public addresses in their node's subnet, and no object lists them.
fn with_its_link(address: IpNet) -> IpNet {
    match address {
        IpNet::V6(it) => Ipv6Net::new_assert(it.addr(), LINK_V6).trunc().into(),
        IpNet::V4(_) => address,
    }
}

/// A server in a cluster with public addresses mostly has one itself.
fn has_address_outside(admitted: &[IpNet]) -> bool {
    let interfaces = nix::ifaddrs::getifaddrs().into_iter().flatten();
    let mut addresses = interfaces.filter_map(|interface| {
        let address = interface.address?;
        let v4 = address.as_sockaddr_in().map(|each| IpAddr::from(each.ip()));
        v4.or(address.as_sockaddr_in6().map(|each| each.ip().into()))
    });
    addresses.any(|address| !admitted.iter().any(|each| each.contains(&address)))
}

struct NetworkWatcher {
    api: Arc<Api>,
    /// For each of [`KINDS`]. They stay through a failure.
    known: Mutex<[ByName; KINDS.len()]>,
    cluster: Arc<ClusterNetworks>,
    count: IntGauge,
}

/// Keeps `cluster` current, until it is dropped. `admitted` are the networks that may forward anyway.
pub async fn learn(
    api: Arc<Api>,
    admitted: Vec<IpNet>,
    cluster: Arc<ClusterNetworks>,
    count: IntGauge,
) {
    if !has_address_outside(&admitted) {
        cluster.missed().await;
    }
    let networks = NetworkWatcher {
        api,
        known: Mutex::default(),
        cluster,
        count,
    };
    join_all((0..KINDS.len()).map(|kind| networks.keep_following(kind))).await;
}

impl NetworkWatcher {
    async fn keep_following(&self, kind: usize) {
        let [group, _, _, plural] = KINDS[kind];
        let (mut backoff, mut has_warned) = (Backoff::default(), false);
        loop {
            let began = Instant::now();
            let Err(error) = self.follow(kind).await;
            if began.elapsed() > LIST_TIMEOUT {
                backoff = Backoff::default();
            }
            tracing::debug!(plural, %error, "cannot follow the cluster's networks");
            let pause = match error {
                ApiError::Forbidden(why) if group.is_empty() => {
                    if !std::mem::replace(&mut has_warned, true) {
                        tracing::warn!(
                            error = why,
                            "pods and nodes with public addresses get no outside names; grant the \
                             verbs list and watch on nodes, or name their networks with --allow-forwarding"
                        );
                    }
                    FORBIDDEN_PAUSE
                }
                ApiError::Forbidden(_) | ApiError::NotFound | ApiError::Garbled(_) => ABSENT_PAUSE,
                _ => backoff.next_pause(),
            };
            sleep(pause).await;
        }
    }

    /// One list, and the watch after it until that fails.
    async fn follow(&self, kind: usize) -> Result<Infallible, ApiError> {
        let [group, version, name, plural] = KINDS[kind];
        let resource =
            ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(group, version, name), plural);
        let holders = kube::Api::<Holder>::all_with(self.api.client().await, &resource);
        // The API server's cache will do, and answers also while etcd is down.
        let config = watcher::Config::default()
            .any_semantic()
            .timeout(WATCH_SECONDS);
        let (mut events, mut listed) = (
            watcher::watcher(holders, config).boxed(),
            Some(ByName::new()),
        );
        loop {
            let event = match listed {
                Some(_) => timeout(LIST_TIMEOUT, events.next()).await.ok().flatten(),
                None => events.next().await,
            };
            match event.ok_or(ApiError::Silent(LIST_TIMEOUT))?? {
                Event::Init => listed = Some(ByName::new()),
                Event::InitApply(holder) => {
                    (listed.get_or_insert_default())
                        .insert(holder.name_any(), networks_of(&holder));
                }
                Event::InitDone => self.change(kind, |known| {
                    *known = listed.take().unwrap_or_default();
                    true
                }),
                // Most events are a Node's heartbeats, which change nothing here.
                Event::Apply(holder) => self.change(kind, |known| {
                    let networks = networks_of(&holder);
                    known.insert(holder.name_any(), networks.clone()) != Some(networks)
                }),
                Event::Delete(holder) => {
                    self.change(kind, |known| known.remove(&holder.name_any()).is_some());
                }
            }
        }
    }

    /// `edit` returns whether it has changed anything.
    fn change(&self, kind: usize, edit: impl FnOnce(&mut ByName) -> bool) {
        let mut known = self.known.lock().unwrap_or_else(PoisonError::into_inner);
        if edit(&mut known[kind]) {
            let all = known.iter().flat_map(BTreeMap::values).flatten();
            self.count
                .set(self.cluster.set(all.copied().collect()) as i64);
        }
    }
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;
    use serde_json::json;

    use super::*;

    #[test]
    fn each_kind_gives_its_networks_and_none_gives_the_whole_internet() {
        let addresses = json!([{"address": "198.51.100.9"}, {"address": "node-a"}]);
        for (spec, status, expected) in [
            (
                json!({"podCIDRs": ["203.0.113.0/24", "2001:db8::/64"], "taints": []}),
                json!({"addresses": addresses}),
                "203.0.113.0/24 2001:db8::/64 198.51.100.9/32",
            ),
            (
                json!({"cidr": "2001:db8::/48"}),
                json!(null),
                "2001:db8::/48",
            ),
            (
                json!({"ipam": {"podCIDRs": ["192.0.2.0/26"], "pool": {}}}),
                json!({"ipam": {}}),
                "192.0.2.0/26",
            ),
            (
                json!({"podCIDRs": ["0.0.0.0/0", "2000::/3", "x"]}),
                json!({}),
                "",
            ),
            (json!(null), json!({"addresses": null}), ""),
        ] {
            let object = json!({"metadata": {"name": "a"}, "spec": spec, "status": status});
            let networks = networks_of(&serde_json::from_value(object).unwrap());
            assert_eq!(networks.iter().join(" "), expected);
        }
    }
}
