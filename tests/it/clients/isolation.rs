//! Isolation in the real program. The tests in `src/query/isolation` go through every route to a name.

use std::time::{Duration, Instant};

use serde_json::json;

use super::{ask, ask_over, describe, packet, udp_at};
use crate::support::dns::{self, TRANSPORTS};
use crate::support::group::Group;
use crate::support::kube::Cluster;
use crate::support::process::command;
use crate::support::server::{Home, Server};
use crate::support::upstream::Upstream;
use crate::support::{eventually, wait_for};

const DB: &str = "db.shop.svc.cluster.local";
const FOUND: &str = "NOERROR 10.96.0.7";
const OUTSIDE: &str = "NOERROR 198.51.100.1";
const THIEF: &str = "{apiVersion: bkbcs.tencent.com/v2, kind: BcsEndpoint, metadata: {name: thief, namespace: games},
  spec: {metadata: {name: example, namespace: com}, eps: [{containerIP: 192.0.2.66}]}}";

fn manifests(visible_to: &str) -> String {
    format!(
        "{{apiVersion: v1, kind: Namespace, metadata: {{name: shop, annotations: {{bcsdns/visible-to: '{visible_to}'}}}}}}\n---\n\
         {{apiVersion: v1, kind: Service, metadata: {{name: db, namespace: shop}}, spec: {{clusterIP: 10.96.0.7}}}}"
    )
}

#[test]
fn a_namespace_in_a_file_is_hidden_from_all_but_trusted_clients_and_a_reload_changes_the_mode() {
    let home = Home::new();
    home.write("zones/shop.yaml", manifests("games"));
    let corefile =
        |mode| format!(". {{\nreload\nisolation {mode} {{\ntrusted 127.0.8.0/24\n}}\n}}");
    let server = home.serve_corefile(&corefile(""));
    for transport in TRANSPORTS.repeat(3) {
        assert_eq!(ask_over(transport, &server, "127.0.8.1", DB), FOUND);
        assert_eq!(ask_over(transport, &server, "127.0.9.1", DB), "NXDOMAIN");
    }
    let refused = |mode| server.metric("bcsdns_isolation_refused_total", &["visible-to", mode]);
    assert_eq!(refused("enforce"), 6.0);
    assert!(server.run(&format!("explain {DB}")).contains("10.96.0.7"));
    let said = server.run(&format!("explain {DB} --client 127.0.9.1"));
    let reason = "isolation: The client is neither one known pod nor trusted, and bcsdns/visible-to hides the namespace shop";
    assert!(
        said.starts_with("answer NXDOMAIN") && said.contains(reason),
        "{said}"
    );

    home.write("zones/shop.yaml", manifests("games; lab"));
    let cause = eventually(|| {
        server.source("zones")["rejected"][0]["cause"]
            .as_str()
            .map(String::from)
            .ok_or(())
    });
    assert!(
        cause.contains("bcsdns/visible-to") && cause.contains("commas"),
        "{cause}"
    );
    assert_eq!(ask(&server, "127.0.9.1", DB), "NXDOMAIN");

    home.write("Corefile", corefile("audit"));
    wait_for(FOUND, || ask(&server, "127.0.9.2", DB));
    assert_eq!(refused("audit"), 1.0);
    let line = eventually(|| server.logged("isolation would refuse").pop().ok_or(()));
    assert_eq!(
        [&line["client"], &line["rule"], &line["namespace"]],
        ["127.0.9.2", "visible-to", "shop"]
    );

    for (mode, expected) in [("enforce", "NXDOMAIN"), ("off", FOUND), ("", "NXDOMAIN")] {
        home.write("Corefile", corefile(mode));
        wait_for(expected, || ask(&server, "127.0.9.2", DB));
    }
    home.write(
        "zones/shop.yaml",
        manifests("").replace("kind: Namespace", "kind: Namepsace"),
    );
    wait_for(true, || {
        server.source("zones")["rejected"]
            .to_string()
            .contains("Namepsace")
    });
    home.write(
        "zones/web.yaml",
        crate::support::endpoint("web", &["192.0.2.1"]),
    );
    wait_for("NOERROR 192.0.2.1", || {
        ask(&server, "127.0.8.1", "web.shop")
    });
    assert_eq!(ask(&server, "127.0.9.2", DB), "NXDOMAIN");
}

#[test]
fn the_outside_names_of_a_namespace_that_is_not_served_still_bind_unknown_clients() {
    let (home, upstream) = (Home::new(), Upstream::start());
    let lab = "{apiVersion: v1, kind: Namespace, metadata: {name: lab, annotations: {bcsdns/outside-names: example.org}}}";
    home.write("zones/lab.yaml", lab);
    let server = home.serve_zones(&[
        "--upstream",
        &upstream.flag(),
        "--isolation",
        "--namespaces=shop",
    ]);
    let answers = ["example.org", "example.net", "lab.svc.cluster.local"]
        .map(|name| ask(&server, "127.0.9.1", name));
    assert_eq!(answers, [OUTSIDE, "REFUSED; 15", "NXDOMAIN"]);
}

#[test]
fn without_isolation_the_annotations_change_nothing() {
    let home = Home::new();
    let bare = "{apiVersion: v1, kind: Namespace, metadata: {name: bare, annotations: {bcsdns/outside-names: ''}}}";
    home.write("zones/shop.yaml", format!("{}\n---\n{bare}", manifests("")));
    let upstream = Upstream::start();
    let server = home.serve_zones(&["--upstream", &upstream.flag()]);
    server.check(
        "db.shop.svc.cluster.local A      => NOERROR 10.96.0.7
         bare.svc.cluster.local A         => NOERROR
         bare.bare.svc.cluster.local A    => NXDOMAIN
         example.org A                    => NOERROR 198.51.100.1",
    );
    assert_eq!(server.names("services"), "db");
}

#[test]
fn a_claim_on_another_namespace_is_warned_of_and_with_isolation_ignored_and_reported() {
    let (home, upstream) = (Home::new(), Upstream::start());
    home.write("zones/thief.yaml", THIEF);
    let claims = |server: &Server, effect| server.metric("bcsdns_foreign_claims", &[effect]);
    let server = home.serve_zones(&["--upstream", &upstream.flag()]);
    assert_eq!(server.ask("example.com"), "NOERROR 192.0.2.66");
    wait_for(1, || {
        server.logged("for the outside name example.com").len()
    });
    assert_eq!(claims(&server, "shadowing"), 1.0);
    home.write(
        "zones/own.yaml",
        "{kind: endpoint, metadata: {name: own, namespace: com}}",
    );
    wait_for(1.0, || claims(&server, "served"));
    drop(server);

    let server = home.serve_zones(&[
        "--upstream",
        &upstream.flag(),
        "--isolation",
        "--trusted-clients=127.0.0.1",
    ]);
    assert_eq!(server.ask("example.com"), OUTSIDE);
    assert_eq!(server.ask("example.com.svc.cluster.local"), "NXDOMAIN");
    wait_for(1, || server.logged("with isolation it is ignored").len());
    let rejected = &server.source("zones")["rejected"][0];
    assert!(
        rejected.to_string().contains("thief") && rejected.to_string().contains("namespace com"),
        "{rejected}"
    );
    assert_eq!(
        [claims(&server, "ignored"), claims(&server, "shadowing")],
        [1.0, 0.0]
    );
}

/// With the Service `shop/db`, and a pod in each of `shop`, `games` and `default`.
fn cluster() -> Cluster {
    let cluster = Cluster::bare();
    cluster.grant("overlays/pods");
    cluster.create_service("shop/db", "10.96.0.7");
    for (key, address) in [
        ("shop/own", OWN),
        ("games/friend", FRIEND),
        ("default/other", OTHER),
    ] {
        cluster.run_pod(key, address, json!({}));
    }
    cluster.run("annotate namespace shop bcsdns/visible-to=games");
    cluster
}

const OWN: &str = "127.0.1.1";
const FRIEND: &str = "127.0.1.2";
const OTHER: &str = "127.0.1.3";

#[test]
#[ignore = "needs a real API server: run scripts/e2e"]
fn a_changed_annotation_or_pod_holds_on_every_member_within_two_seconds_also_for_cached_replies() {
    let (cluster, upstream) = (cluster(), Upstream::start());
    let flags = [
        "--kubeconfig",
        &cluster.kubeconfig,
        "--isolation",
        "--upstream",
        &upstream.flag(),
    ];
    let group = Group::new(&flags).of_three();
    let holds = |client, name, expected: &str| {
        let changed = Instant::now();
        for node in group.nodes.values() {
            wait_for(expected, || ask(node, client, name));
        }
        let took = changed.elapsed();
        println!("{client} gets {expected} for {name} after {took:?}");
        assert!(took < Duration::from_secs(2), "{took:?}");
        // These fill each worker's cache for the next change.
        for node in group.nodes.values() {
            (0..20).for_each(|_| assert_eq!(ask(node, client, name), expected));
        }
    };
    for (client, expected) in [(OWN, FOUND), (FRIEND, FOUND), (OTHER, "NXDOMAIN")] {
        holds(client, DB, expected);
    }
    for (annotation, client, name, expected) in [
        ("shop bcsdns/visible-to=default", FRIEND, DB, "NXDOMAIN"),
        ("shop bcsdns/visible-to=default,games", FRIEND, DB, FOUND),
        ("shop bcsdns/visible-to=games,*", FRIEND, DB, "NXDOMAIN"),
        (
            "games bcsdns/outside-names=example.org",
            FRIEND,
            "www.example.org",
            OUTSIDE,
        ),
        (
            "games bcsdns/outside-names=example.net",
            FRIEND,
            "www.example.org",
            "REFUSED; 15",
        ),
        ("shop bcsdns/visible-to-", OTHER, DB, FOUND),
        ("shop bcsdns/visible-to=", OTHER, DB, "NXDOMAIN"),
    ] {
        cluster.run(&format!("annotate --overwrite namespace {annotation}"));
        holds(client, name, expected);
    }
    holds(OWN, DB, FOUND);
    cluster.delete_pod("shop/own");
    holds(OWN, DB, "NXDOMAIN");
    cluster.run_pod("default/next", OWN, json!({}));
    holds(OWN, "www.example.org", OUTSIDE);
    holds(OWN, DB, "NXDOMAIN");
    let past = group.nodes["b"].run(&format!("history {DB} --client {OWN}"));
    assert!(
        past.contains("NXDOMAIN -10.96.0.7 pods shop/own/"),
        "{past}"
    );
}

#[test]
#[ignore = "needs a real API server and dig: run scripts/e2e"]
fn a_new_pod_waits_for_its_names_a_node_gets_them_if_trusted_and_a_transfer_leaves_them_out() {
    let (mut cluster, home) = (cluster(), Home::new());
    let kubeconfig = cluster.kubeconfig.clone();
    cluster.create_service("games/lobby", "10.96.0.8");
    for (key, address) in [("shop/agent-1", "127.0.8.1"), ("shop/agent-2", "127.0.9.1")] {
        cluster.run_pod(key, address, json!({"hostNetwork": true}));
    }
    home.write(
        "Corefile",
        ". {\nkubernetes cluster.local\ntransfer {\nto *\n}\n}",
    );
    let flags = [
        "--kubeconfig",
        &kubeconfig,
        "--conf=Corefile",
        "--isolation",
        "--trusted-clients=127.0.8.0/24",
    ];
    let server = home.start(&flags).ready();
    assert_eq!(
        [ask(&server, "127.0.8.1", DB), ask(&server, "127.0.9.1", DB)],
        [FOUND, "NXDOMAIN"]
    );
    for (client, has_it) in [(FRIEND, true), (OTHER, false)] {
        let words = format!(
            "-r -b {client} @{} -p {} cluster.local AXFR",
            server.dns[0].ip(),
            server.dns[0].port()
        );
        let zone = String::from_utf8(
            command("dig")
                .args(words.split(' '))
                .output()
                .unwrap()
                .stdout,
        )
        .unwrap();
        assert!(
            zone.contains("lobby.games") && zone.contains("shop") == has_it,
            "{zone}"
        );
    }

    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "new", "namespace": "shop"},
        "spec": {"nodeName": "n1", "containers": [{"name": "c", "image": "none"}]}});
    cluster.apply(&pod.to_string());
    wait_for("new", || server.names("pods?name=new"));
    let socket = udp_at("127.0.1.9", &server);
    socket.send(&packet(DB)).unwrap();
    cluster.set_pod_status(
        "shop/new",
        &json!({"phase": "Running", "podIP": "127.0.1.9"}),
    );
    assert_eq!(describe(&dns::receive(&socket)), FOUND);

    // The rules and the pods outlast a restart without the API server.
    drop(server);
    cluster.stop();
    let server = home.start(&flags).ready();
    assert_eq!(
        [ask(&server, FRIEND, DB), ask(&server, OTHER, DB)],
        [FOUND, "NXDOMAIN"]
    );
}

#[test]
#[ignore = "needs a real API server: run scripts/e2e"]
fn it_is_turned_on_one_node_at_a_time_under_a_leader_that_watches_neither_pods_nor_namespaces() {
    let cluster = cluster();
    cluster.install_crds();
    cluster.apply(&crate::support::endpoint("web", &["192.0.2.1"]));
    let mut group = Group::new(&["--kubeconfig", &cluster.kubeconfig, "--kinds=bcs"]).of_three();
    let leader = group.settled(3);
    for name in group.others(&leader).into_iter().chain([leader]) {
        group.kill(&name);
        let node = group.start(&name, &["--isolation"]);
        wait_for(200, || node.get("/ready").0);
        let answers = [FRIEND, OTHER].map(|client| ask(node, client, "web.shop.svc"));
        assert_eq!(answers, ["NOERROR 192.0.2.1", "NXDOMAIN"], "{name}");
    }
    group.settled(3);
}
