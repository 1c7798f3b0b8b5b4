//! The index of pods, against a real API server.

use std::time::SystemTime;

use serde_json::{Value, json};

use crate::support::group::Group;
use crate::support::kube::Cluster;
use crate::support::process::Process;
use crate::support::relay::Relay;
use crate::support::server::{Home, Server};
use crate::support::watch::Watch;
use crate::support::{eventually, wait_for};

fn now() -> String {
    humantime::format_rfc3339_millis(SystemTime::now()).to_string()
}

fn cluster() -> Cluster {
    let cluster = Cluster::bare();
    cluster.grant("overlays/pods");
    cluster
}

/// Waits until exactly one pod matches.
#[track_caller]
fn only(server: &Server, query: &str) -> Value {
    eventually(|| {
        let page = server.json(&format!("/v1/pods?{query}"));
        <[Value; 1]>::try_from(page["items"].as_array().unwrap().clone()).map(|[pod]| pod)
    })
}

#[test]
#[ignore = "needs a real API server: run scripts/e2e"]
fn two_pods_of_one_name_are_told_apart_and_at_finds_who_held_a_reused_address() {
    let (cluster, home) = (cluster(), Home::new());
    let flags = [
        "--kubeconfig",
        &cluster.kubeconfig,
        "--watch-pods",
        "--pod-index-label",
        "app",
    ];
    let server = home.start(&flags).ready();
    wait_for(200, || server.get("/v1/pods").0);
    let (before, variables) = (
        now(),
        json!([{"name": "APP_ID", "value": "7"}, {"name": "PASSWORD", "value": "hunter2"}]),
    );
    let mut times = Vec::new();
    for (key, node) in [
        ("shop/web", "n1"),
        ("shop/web", "n2"),
        ("games/other", "n1"),
    ] {
        cluster.run_pod(key, "10.244.0.7", json!({"nodeName": node, "containers": [{"name": "c", "image": "none", "env": variables}]}));
        times.push((
            only(&server, "podIP=10.244.0.7&deleted=false")["uid"].clone(),
            now(),
        ));
        if key == "shop/web" {
            cluster.delete_pod(key);
            wait_for("", || server.names("pods?deleted=false"));
        }
    }
    cluster.apply(&json!({
        "apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice", "addressType": "IPv4",
        "metadata": {"name": "s", "namespace": "games", "labels": {"kubernetes.io/service-name": "lobby"}},
        "endpoints": [{"addresses": ["10.244.0.7"], "targetRef": {"kind": "Pod", "name": "other"}}],
    }).to_string());
    cluster.create_service("games/lobby", "10.96.0.7");
    wait_for(json!(["lobby"]), || {
        only(&server, "name=other")["services"].clone()
    });

    // A status that changes nothing that is held writes nothing.
    let changes = || server.metric("bcsdns_source_changes_total", &["pods"]);
    let written = changes();
    cluster.set_pod_status(
        "games/other",
        &json!({"conditions": [{"type": "Ready", "status": "True"}], "message": "x"}),
    );
    cluster.kubectl(&["-n", "games", "label", "pod", "other", "tier=1"], "");
    only(&server, "labelSelector=tier");
    wait_for(written + 1.0, changes);

    // The past needs no API server.
    drop((server, cluster));
    let server = home.start(&[]);
    for (uid, time) in &times {
        assert_eq!(
            only(&server, &format!("podIP=10.244.0.7&at={time}"))["uid"],
            *uid
        );
    }
    for (query, expected) in [
        (&*format!("podIP=10.244.0.7&at={before}"), ""),
        ("podIP=10.244.0.7,10.244.0.8", "other web web"),
        ("env.appId=7&nodeName=n1", "other web"),
        ("namespace=shop&deleted=true", "web web"),
        ("env.serviceId=7", ""),
    ] {
        assert_eq!(server.names(&format!("pods?{query}")), expected, "{query}");
    }
    let table = server.run(&format!("get pods podIP=10.244.0.7 at={}", times[1].1));
    assert!(
        table.lines().count() == 3 && table.contains("\nshop web Deleted 10.244.0.7 n2 - 20"),
        "{table}"
    );
    let live = server.run("get pods -A");
    assert!(
        live.lines().count() == 3 && live.contains("\nwarning: this node does not watch pods"),
        "{live}"
    );
    let stored = Vec::from_iter(
        crate::support::disk::files(&home.path().join("data"))
            .into_values()
            .flatten(),
    );
    let has = |text: &str| {
        stored
            .windows(text.len())
            .any(|each| each == text.as_bytes())
    };
    assert!(has("label.app") && !has("hunter2") && !has("PASSWORD"));
}

#[test]
#[ignore = "needs a real API server: run scripts/e2e"]
fn a_delete_missed_between_leaders_is_marked_and_a_watch_resumes_on_another_replica() {
    let cluster = cluster();
    let (_proxy, proxy) = cluster.plain_proxy();
    let api = Relay::to(proxy);
    let kubeconfig = cluster.kubeconfig_for("bcsdns", &format!("http://{}", api.address));
    let mut group = Group::new(&[
        "--kubeconfig",
        &kubeconfig,
        "--kinds",
        "kubernetes",
        "--watch-pods",
        "--resync",
        "1h",
        "--pod-history",
        "2",
    ])
    .of_three();
    let leader = group.settled(3);
    wait_for(200, || group.nodes[&leader].get("/v1/pods").0);
    let mut watch = Watch::open(group.nodes[&leader].http, "pods?namespace=shop");
    cluster.run_pod("shop/old", "10.244.0.7", json!({}));
    assert_eq!(
        [watch.summary(), watch.summary()],
        ["ADDED old", "MODIFIED old"]
    );
    let (while_old, seen) = (now(), watch.revision);
    cluster.kubectl(&["-n", "shop", "label", "pod", "old", "a=b"], "");
    assert_eq!(watch.summary(), "MODIFIED old");

    api.silence_current_watches();
    api.block(Some("/pods"));
    cluster.delete_pod("shop/old");
    // Kubernetes' times are whole seconds, and the new pod's start must tell it from the old.
    let second = now()[..19].to_owned();
    wait_for(false, || now().starts_with(&second));
    cluster.run_pod("shop/new", "10.244.0.7", json!({}));
    let while_new = now();
    assert_eq!(group.nodes[&leader].names("pods?deleted=false"), "old");
    group.kill(&leader);
    api.block(None);

    for node in group.nodes.values() {
        let mut resumed = Watch::open(node.http, &format!("pods?namespace=shop&revision={seen}"));
        assert_eq!(
            (resumed.summary(), resumed.revision),
            ("MODIFIED old".into(), watch.revision)
        );
        assert_eq!(
            [resumed.summary(), resumed.summary()],
            ["ADDED new", "DELETED old"]
        );
        assert_eq!(node.names("pods?deleted=true"), "old");
        for (time, expected) in [(&while_old, "old"), (&while_new, "new")] {
            assert_eq!(
                node.names(&format!("pods?podIP=10.244.0.7&at={time}")),
                expected
            );
        }
    }

    cluster.run_pod("shop/x", "10.244.0.8", json!({}));
    cluster.delete_pod("shop/new");
    cluster.delete_pod("shop/x");
    for node in group.nodes.values() {
        wait_for("new x", || node.names("pods?deleted=true"));
    }

    // A node without a leader has a history of its own, and its watchers are told.
    let [last, other] = <[String; 2]>::try_from(group.others("")).unwrap();
    cluster.run_pod("shop/ghost", "10.244.0.10", json!({}));
    let printing = Process::spawn(&mut group.nodes[&last].command("get pods ghost -w"));
    wait_for(true, || printing.output().contains("10.244.0.10"));
    let mut watch = Watch::open(group.nodes[&last].http, "pods?name=none");
    group.kill(&other);
    cluster.delete_pod("shop/ghost");
    assert!(watch.summary().starts_with("ERROR changes were missed"));
    wait_for(true, || printing.output().contains("\nDELETED"));
    cluster.run_pod("shop/alone", "10.244.0.9", json!({}));
    wait_for("alone", || {
        group.nodes[&last].names("pods?podIP=10.244.0.9")
    });
}

#[test]
#[ignore = "needs a real API server: run scripts/e2e"]
fn without_the_right_to_list_pods_only_what_needs_them_waits() {
    let (cluster, home) = (Cluster::bare(), Home::new());
    cluster.grant("");
    let server = home
        .start(&["--kubeconfig", &cluster.kubeconfig, "--watch-pods"])
        .ready();
    assert_eq!(
        server.ask("kubernetes.default.svc.cluster.local"),
        "NOERROR 10.96.0.1"
    );
    assert_eq!(server.get("/v1/pods").0, 503);
    drop(server);
    let server = home.start(&["--kubeconfig", &cluster.kubeconfig, "--pods", "verified"]);
    server.check("10-0-0-1.shop.pod.cluster.local A => SERVFAIL\nkubernetes.default.svc.cluster.local A => NOERROR 10.96.0.1");
    assert_eq!(server.get("/ready"), (503, "never synced: pods".into()));
}

#[test]
#[ignore = "needs a real API server: run scripts/e2e"]
fn what_was_seen_of_an_address_is_not_undone_by_a_pod_that_overlaps_its_holder() {
    let (cluster, home) = (cluster(), Home::new());
    let server = home
        .start(&["--kubeconfig", &cluster.kubeconfig, "--watch-pods"])
        .ready();
    wait_for(200, || server.get("/v1/pods").0);
    let (query, mut history) = ("pods?podIP=10.244.0.7", Vec::new());
    let mut note = |expected: &'static str| {
        wait_for(expected, || server.names(&format!("{query}&deleted=false")));
        history.push((now(), expected));
    };
    cluster.run_pod("games/new", "10.244.0.8", json!({}));
    cluster.run_pod("shop/old", "10.244.0.7", json!({}));
    note("old");
    cluster.run_pod("games/twin", "10.244.0.7", json!({}));
    note("twin old");
    cluster.delete_pod("games/twin");
    note("old");
    cluster.set_pod_status(
        "games/new",
        &json!({"podIP": "10.244.0.7", "podIPs": [{"ip": "10.244.0.7"}]}),
    );
    note("new old");
    cluster.delete_pod("shop/old");
    note("new");
    for (time, expected) in &history {
        assert_eq!(server.names(&format!("{query}&at={time}")), *expected);
    }
    let table = server.run("get pods podIP=10.244.0.8");
    assert!(
        table.contains("\ngames new Running 10.244.0.8 ") && table.ends_with('Z'),
        "{table}"
    );
}
