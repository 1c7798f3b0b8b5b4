//! `bcsdns top`.

use std::net::UdpSocket;
use std::time::{Duration, Instant};

use serde_json::json;

use super::{ask_over, packet, udp_at};
use crate::support::dns::{self, Transport};
use crate::support::group::Group;
use crate::support::kube::Cluster;
use crate::support::server::Home;
use crate::support::{endpoint, http, wait_for};

fn exchange(socket: &UdpSocket, name: &str) {
    socket.send(&packet(name)).unwrap();
    dns::receive(socket);
}

/// The lines of a table, without the rate, which depends on the time.
fn without_rates(table: &str) -> Vec<String> {
    let keep = |line: &str| {
        let mut cells = Vec::from_iter(line.split_whitespace());
        cells.remove(cells.len() - 5);
        cells.join(" ")
    };
    table.lines().map(keep).collect()
}

#[test]
fn it_ranks_clients_and_names_with_their_shares_on_one_node_and_over_the_group() {
    let group = Group::new(&["--zones", "zones", "--autopath-resolv-conf", "resolv.conf"]);
    group
        .home
        .write("zones/web.yaml", endpoint("web", &["192.0.2.1"]));
    group.home.write("resolv.conf", "search corp.test");
    let mut group = group.of_three();
    for (node, client, transport, name, count) in [
        (
            "a",
            "127.0.1.1",
            Transport::Udp,
            "WEB.shop.svc.cluster.local",
            10,
        ),
        (
            "a",
            "127.0.1.1",
            Transport::Udp,
            "example.org.shop.svc.cluster.local",
            5,
        ),
        (
            "a",
            "127.0.1.1",
            Transport::Tcp,
            "gone.shop.svc.cluster.local",
            3,
        ),
        ("a", "127.0.1.1", Transport::Udp, "example.org", 2),
        (
            "a",
            "127.0.1.2",
            Transport::Tcp,
            "web.shop.svc.cluster.local",
            5,
        ),
        (
            "b",
            "127.0.1.2",
            Transport::Udp,
            "web.shop.svc.cluster.local",
            75,
        ),
    ] {
        (0..count).for_each(|_| drop(ask_over(transport, &group.nodes[node], client, name)));
    }
    let top = |group: &Group, words| without_rates(&group.admin("a", words).unwrap());
    assert_eq!(
        top(&group, "top clients"),
        [
            "CLIENT NAMESPACE POD OWNER SHARE DENIED FAILED SEARCH-MISSES",
            "127.0.1.1 - - - 80% 40% 10% 25%",
            "127.0.1.2 - - - 20% 0% 0% 0%",
        ]
    );
    assert_eq!(
        top(&group, "top names --group --limit 3")[1..],
        [
            "web.shop.svc.cluster.local. 127.0.1.2 - - - 90% 0% 0% 0%",
            "example.org.shop.svc.cluster.local. 127.0.1.1 - - - 5% 100% 0% 100%",
            "gone.shop.svc.cluster.local. 127.0.1.1 - - - 3% 100% 0% 0%",
        ]
    );
    assert_eq!(
        top(&group, "top clients --group")[1],
        "127.0.1.2 - - - 80% 0% 0% 0%"
    );
    assert!(!group.nodes["a"].get("/metrics").1.contains("127.0.1."));

    group.kill("b");
    let (node, said) = (&group.nodes["c"], group.nodes["c"].run("top --group"));
    assert!(
        said.contains("warning: b is left out") && said.contains("--watch-pods"),
        "{said}"
    );
    let sum = node.json("/v1/top?group=true&window=5m");
    assert_eq!(
        (&sum["nodes"], &sum["total"]["queries"]),
        (&json!(["a", "c"]), &json!(25))
    );
    for (query, cause) in [
        ("window=1h", "up to 5m"),
        ("limit=0", "1 to 256"),
        ("by=x", "window"),
    ] {
        let (status, body) = node.get(&format!("/v1/top?{query}"));
        assert!(status == 400 && body.contains(cause), "{body}");
    }
}

#[test]
#[ignore = "needs a real API server: run scripts/e2e"]
fn among_a_thousand_pods_one_that_sends_a_twentieth_is_first_within_five_seconds_by_its_name() {
    let (cluster, home) = (Cluster::bare(), Home::new());
    cluster.grant("overlays/pods");
    cluster.create_service("shop/web", "10.96.0.7");
    let (_proxy, api) = cluster.plain_proxy();
    let address = |n: usize| format!("127.44.{}.{}", n / 250, 1 + n % 250);
    for number in 0..1000 {
        let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web-7d9c", "uid": "u", "controller": true});
        let mut pod = json!({
            "apiVersion": "v1", "kind": "Pod",
            "metadata": {"name": format!("web-{number}"), "ownerReferences": [owner]},
            "spec": {"containers": [{"name": "c", "image": "none"}]},
        });
        let path = "/api/v1/namespaces/shop/pods";
        assert_eq!(http(api, "POST", path, &pod.to_string()).unwrap().0, 201);
        pod["status"] = json!({"phase": "Running", "podIP": address(number)});
        let path = format!("{path}/web-{number}/status");
        assert_eq!(http(api, "PUT", &path, &pod.to_string()).unwrap().0, 200);
    }
    // Each worker builds its own replies, and those are counted below.
    let flags = ["--kubeconfig", &cluster.kubeconfig, "--watch-pods"];
    let server = (home.start(&[&flags[..], &["--workers", "2"]].concat())).ready();
    wait_for(json!(1000), || server.source("pods")["objects"].clone());
    let send = |number| {
        exchange(
            &udp_at(&address(number), &server),
            "web.shop.svc.cluster.local",
        )
    };
    (0..20_000).for_each(|count| send(count % 1000));

    let (began, mut others) = (Instant::now(), (0..1000).cycle());
    loop {
        for _ in 0..20 {
            others.by_ref().take(19).for_each(send);
            send(617);
        }
        let table = server.run("top clients");
        if table
            .lines()
            .nth(1)
            .unwrap()
            .starts_with("127.44.2.118 shop web-617 ReplicaSet/web-7d9c ")
        {
            break println!("first after {:?}", began.elapsed());
        }
        assert!(began.elapsed() < Duration::from_secs(5), "{table}");
    }
    // The cache gave nearly all of those replies.
    assert!(server.metric("bcsdns_dns_replies_encoded_total", &[]) < 100.0);
}
