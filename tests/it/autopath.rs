//! Walking a pod's search list in the server.
#![cfg(target_os = "linux")]

use std::net::UdpSocket;

use hickory_server::proto::op::ResponseCode;
use serde_json::{Value, json};

use crate::support::isolated::{is_inside, mount_resolv_conf, shell};
use crate::support::kube::Cluster;
use crate::support::process::command;
use crate::support::server::{Home, Server};
use crate::support::upstream::Upstream;
use crate::support::{PATIENCE, dns, repository, wait_for};

const ZONE: &str = "$ORIGIN .\n$TTL 60\n. SOA ns. me. 1 1 1 1 60\nwww.example.org A 198.51.100.80\nwww.example.org AAAA 2001:db8::80\n\
                    db.node.example A 198.51.100.81\ndb A 198.51.100.82\ngames A 198.51.100.83\ndown A 198.51.100.85\nx.games A 198.51.100.84\n";

/// With a Service `api` in `games`, and a local upstream.
fn start(cluster: &Cluster, home: &Home, flags: &[&str]) -> (Server, Server) {
    cluster.grant("overlays/pods");
    cluster.create_service("games/api", "10.96.0.7");
    home.write("zones/root.zone", ZONE);
    let upstream = home.serve_zones(&["--data-dir", "upstream"]);
    let own = [
        "--kubeconfig",
        &cluster.kubeconfig,
        "--upstream",
        &upstream.dns[0].to_string(),
        "--autopath",
        "--autopath-resolv-conf",
        "node.conf",
    ];
    let server = home.start(&[&own, flags].concat()).ready();
    wait_for(200, || server.get("/v1/pods").0);
    (server, upstream)
}

#[test]
#[ignore = "needs a real API server and network namespaces: run scripts/e2e"]
fn glibc_resolves_an_outside_name_in_one_round_instead_of_four() {
    if !is_inside("autopath::glibc_resolves_an_outside_name_in_one_round_instead_of_four") {
        return;
    }
    let (home, cluster) = (Home::new(), Cluster::bare());
    mount_resolv_conf(
        &home,
        "search shop.svc.cluster.local svc.cluster.local cluster.local\nnameserver 10.244.0.7\noptions ndots:5\n",
    );
    home.write("nsswitch.conf", "hosts: dns\n");
    home.write("node.conf", "");
    let source = repository("tests/cases/getaddrinfo.c");
    shell(
        &home,
        &format!(
            "ip address add 10.244.0.7 dev lo && mount --bind nsswitch.conf /etc/nsswitch.conf && cc -o glibc {source:?}"
        ),
    );
    // A query to one's own address comes from it, so the server's is the pod's.
    let (server, _upstream) = start(
        &cluster,
        &home,
        &["--listen", "10.244.0.7:53", "--query-log", "queries"],
    );
    let resolve = || {
        let queries = || server.metric("coredns_dns_requests_total", &[]);
        let (before, output) = (
            queries(),
            command("./glibc")
                .current_dir(home.path())
                .arg("www.example.org")
                .output()
                .unwrap(),
        );
        let mut addresses = Vec::from_iter(
            str::from_utf8(&output.stdout)
                .unwrap()
                .lines()
                .map(String::from),
        );
        addresses.sort();
        assert_eq!(addresses, ["198.51.100.80", "2001:db8::80"]);
        queries() - before
    };
    assert_eq!(resolve(), 8.0);
    cluster.run_pod("shop/client", "10.244.0.7", json!({}));
    wait_for("client", || server.names("pods?podIP=10.244.0.7"));
    assert_eq!(resolve(), 2.0);
    let logged = || {
        Vec::from_iter(
            std::fs::read_to_string(home.path().join("queries"))
                .unwrap()
                .lines()
                .map(|line| line.parse::<Value>().unwrap()["pod"].clone()),
        )
    };
    wait_for(
        [vec![Value::Null; 8], vec!["shop/client".into(); 2]].concat(),
        logged,
    );
}

#[test]
#[ignore = "needs a real API server: run scripts/e2e"]
fn it_keeps_to_the_pods_own_list_and_steps_aside_when_in_doubt() {
    let (home, cluster, failing) = (Home::new(), Cluster::bare(), Upstream::start());
    home.write(
        "node.conf",
        "search old.example\nsearch svc.cluster.local node.example # the last counts\n",
    );
    failing.fail_with(ResponseCode::ServFail);
    let (server, _upstream) = start(
        &cluster,
        &home,
        &[
            "--upstream",
            &format!("games.node.example={}", failing.flag()),
        ],
    );
    for (key, address, spec) in [
        ("shop/plain", "127.0.0.11", json!({})),
        ("games/plain", "127.0.0.12", json!({})),
        (
            "shop/host",
            "127.0.0.13",
            json!({"hostNetwork": true, "dnsPolicy": "ClusterFirstWithHostNet"}),
        ),
        (
            "shop/own",
            "127.0.0.14",
            json!({"dnsConfig": {"searches": ["own.example"]}}),
        ),
        ("shop/twin-a", "127.0.0.15", json!({})),
        ("shop/twin-b", "127.0.0.15", json!({})),
        ("games/former", "127.0.0.16", json!({})),
    ] {
        cluster.run_pod(key, address, spec);
    }
    cluster.create_service("shop/down", "None");
    wait_for("down", || server.names("services?name=down"));
    cluster.delete_pod("games/former");
    cluster.run_pod("shop/next", "127.0.0.16", json!({}));
    wait_for("former next", || server.names("pods?podIP=127.0.0.16"));

    let ask = |client: u8, stem: &str, qtype: &str| {
        let socket = UdpSocket::bind(format!("127.0.0.{client}:0")).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket
            .send_to(
                &dns::query(&format!("{stem}.shop.svc.cluster.local"), qtype)
                    .to_vec()
                    .unwrap(),
                server.dns[0],
            )
            .unwrap();
        dns::describe(&dns::receive(&socket))
    };
    let found = "NOERROR 198.51.100.80 | www.example.org.";
    // From the second round on, the front end has replies to replay.
    for _ in 0..4 {
        for client in [1, 12, 13, 14, 15, 16] {
            assert_eq!(ask(11, "www.example.org", "A"), found);
            assert_eq!(ask(client, "www.example.org", "A"), "NXDOMAIN", "{client}");
        }
        for (stem, qtype, expected) in [
            (
                "api.games",
                "A",
                "NOERROR 10.96.0.7 | api.games.svc.cluster.local.",
            ),
            ("api.games", "AAAA", "NOERROR api.games.svc.cluster.local."),
            ("db", "A", "NOERROR 198.51.100.81 | db.node.example."),
            ("absent.example.org", "A", "NXDOMAIN"),
            // A namespace has no address, and glibc would go past it.
            ("games", "A", "NXDOMAIN"),
            // This may be a whole name, whose service has no endpoint just now.
            ("down", "A", "NXDOMAIN"),
            // An earlier domain fails, so what a later one has proves nothing.
            ("x.games", "A", "NXDOMAIN"),
        ] {
            assert_eq!(ask(11, stem, qtype), expected, "{stem} {qtype}");
        }
    }
    assert!(
        server
            .run("explain db.shop.svc.cluster.local --client 127.0.0.11")
            .contains("autopath: The client's search list goes on to db.node.example.")
    );
    assert!(
        server
            .run("explain db.shop.svc.cluster.local --client 127.0.0.13")
            .contains("or is a node's")
    );
    wait_for(found, || ask(16, "www.example.org", "A"));
}
