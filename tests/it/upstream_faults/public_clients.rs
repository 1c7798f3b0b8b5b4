//! Clients with public addresses: the cluster's own may forward, and strangers may not.
#![cfg(target_os = "linux")]

use std::net::UdpSocket;

use serde_json::json;

use super::FOUND;
use crate::support::dns::{self, describe, query};
use crate::support::isolated::{is_inside, shell};
use crate::support::kube::Cluster;
use crate::support::server::{Home, Server};
use crate::support::upstream::Upstream;
use crate::support::{PATIENCE, wait_for};

const POD: &str = "203.0.113.5";
const POD_V6: &str = "2001:db8:1::5";
const NODE: &str = "198.51.100.9";
const NODE_V6: &str = "2001:db8:2::9";
/// As on EKS.
const POD_ON_ITS_LINK: &str = "2001:db8:2:0:1::5";
const STRANGER_V6: &str = "2001:db8:2:1::5";
const POOLED: &str = "192.0.2.70";
const STRANGER: &str = "192.0.2.200";

fn ask_from(server: &Server, client: &str) -> String {
    let socket = UdpSocket::bind((client, 0)).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    let packet = query("a.example.org", "A").to_vec().unwrap();
    let address = server.dns[usize::from(client.contains(':'))];
    socket.send_to(&packet, address).unwrap();
    describe(&dns::receive(&socket))
}

#[test]
#[ignore = "needs a real API server and network namespaces: run scripts/e2e"]
fn the_clusters_own_public_addresses_may_forward_and_no_tenant_can_add_to_them() {
    let test = "the_clusters_own_public_addresses_may_forward_and_no_tenant_can_add_to_them";
    if !is_inside(&format!("upstream_faults::public_clients::{test}")) {
        return;
    }
    let (home, cluster, upstream) = (Home::new(), Cluster::bare(), Upstream::start());
    cluster.grant("overlays/pods");
    let ranges = ["203.0.113.0/24", "2001:db8:1::/64"];
    let node = json!({
        "apiVersion": "v1", "kind": "Node", "metadata": {"name": "a"},
        "spec": {"podCIDR": ranges[0], "podCIDRs": ranges},
        "status": {"addresses": [{"type": "InternalIP", "address": NODE}, {"type": "InternalIP", "address": NODE_V6}]},
    });
    cluster.apply(&node.to_string());
    let forged = json!({
        "apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice", "addressType": "IPv4",
        "metadata": {"name": "s", "namespace": "shop", "labels": {"kubernetes.io/service-name": "s"}},
        "endpoints": [{"addresses": [STRANGER]}],
    });
    cluster.apply(&forged.to_string());
    let start = |flags: &str| {
        let (kubeconfig, to) = (&cluster.kubeconfig, upstream.flag());
        let flags = format!(
            "--kubeconfig {kubeconfig} --upstream {to} --listen 127.0.0.1:0 --listen [::1]:0 {flags}"
        );
        home.start(&Vec::from_iter(flags.split(' '))).ready()
    };
    let learned = |server: &Server| server.metric("bcsdns_forward_cluster_networks", &[]);

    // With only private addresses in sight, the Nodes are not read until a client is refused.
    let private = start("--data-dir private");
    assert_eq!(
        (private.ask("a.example.org").as_str(), learned(&private)),
        (FOUND, 0.0)
    );
    for address in [POD, NODE, POOLED, STRANGER] {
        shell(&home, &format!("ip address add {address} dev lo"));
    }
    for address in [POD_V6, POD_ON_ITS_LINK, STRANGER_V6] {
        shell(&home, &format!("ip address add {address} dev lo nodad"));
    }
    wait_for(FOUND, || ask_from(&private, POD));
    drop(private);

    let server = start("--data-dir public --watch-pods");
    let exact = start("--data-dir exact --watch-pods --allow-forwarding 127.0.0.1");
    wait_for(4.0, || learned(&server));
    for client in [POD, POD_V6, NODE, POD_ON_ITS_LINK] {
        assert_eq!(ask_from(&server, client), FOUND, "{client}");
    }
    for client in [POOLED, STRANGER, STRANGER_V6] {
        assert_eq!(ask_from(&server, client), "REFUSED", "{client}");
    }
    // A CNI may give a pod an address from no Node's range.
    cluster.run_pod("shop/pooled", POOLED, json!({}));
    wait_for(FOUND, || ask_from(&server, POOLED));
    wait_for("pooled", || exact.names("pods"));
    for client in [POD, POOLED] {
        assert_eq!(ask_from(&exact, client), "REFUSED", "{client}");
    }
    cluster.run("delete node a");
    wait_for("REFUSED", || ask_from(&server, POD));
    drop((server, exact));

    // Missing rights cost only this, and are named.
    cluster.run("delete clusterrolebinding bcsdns");
    cluster.apply(&node.to_string());
    let server = start("--data-dir public");
    wait_for(1, || server.logged("list and watch on nodes").len());
    assert_eq!(server.ask("a.example.org"), FOUND);
    cluster.grant("overlays/pods");
    wait_for(FOUND, || ask_from(&server, POD));
}
