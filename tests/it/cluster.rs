//! Against a real kube-apiserver and etcd, with kubectl and dig. Run these with `scripts/e2e`.

use std::time::Instant;

use crate::support::dns::{TRANSPORTS, Transport, dig, dig_command};
use crate::support::kube::Cluster;
use crate::support::prometheus::Prometheus;
use crate::support::relay::Relay;
use crate::support::server::{Home, Server};
use crate::support::{cases, endpoint, eventually, repository, wait_for};

/// With no resync to cover for the watch.
fn watching(home: &Home, kubeconfig: &str, flags: &[&str]) -> Server {
    home.start(&[&["--kubeconfig", kubeconfig, "--resync", "1h"], flags].concat())
}

fn dig_a(server: &Server, service: &str) -> String {
    let name = format!("{service}.shop.svc.local.bcs.com");
    dig(server.dns[0], Transport::Udp, &name, "A")
}

#[test]
#[ignore = "needs a real API server: run scripts/e2e"]
fn the_bcs_cases_are_answered_from_a_watch_and_from_a_list_alike() {
    let (cluster, homes) = (Cluster::with_crds(), [Home::new(), Home::new()]);
    let watcher = watching(&homes[0], &cluster.kubeconfig, &cases::FLAGS).ready();
    cluster.apply(cases::MANIFEST);
    let lister = watching(&homes[1], &cluster.kubeconfig, &cases::FLAGS).ready();
    wait_for(lister.status()["digest"].clone(), || {
        watcher.status()["digest"].clone()
    });
    for server in [&watcher, &lister] {
        for transport in TRANSPORTS {
            let ask = |name: &str, qtype: &str| dig(server.dns[0], transport, name, qtype);
            assert_eq!(cases::mismatches(cases::BCS, ask), [""; 0]);
        }
        assert_eq!(server.metric("bcsdns_rejected_objects_total", &[]), 0.0);
    }

    let stored = cluster.kubectl(&["-n", "shop", "get", "bcsservice/web", "-o", "json"], "");
    let stored: serde_json::Value = stored.parse().unwrap();
    assert_eq!(stored["spec"]["spec"]["selector"]["app"], "web");
    cluster.apply(&std::fs::read_to_string(repository("zones/shop.yaml")).unwrap());
    wait_for("NOERROR 203.0.113.5", || watcher.ask("db.shop"));
}

/// Prints how long each change took to show, from when kubectl returned.
#[test]
#[ignore = "needs a real API server: run scripts/e2e"]
fn apply_edit_and_delete_show_in_dig_and_move_the_counters() {
    let (cluster, home) = (Cluster::with_crds(), Home::new());
    let server = watching(&home, &cluster.kubeconfig, &[]).ready();
    assert_eq!(dig_a(&server, "web"), "NXDOMAIN");
    let apply = |address| cluster.apply(&endpoint("web", &[address]));
    let steps: [(&str, &dyn Fn(), &str, f64); 3] = [
        ("add", &|| apply("192.0.2.1"), "NOERROR 192.0.2.1", 1.0),
        ("update", &|| apply("192.0.2.2"), "NOERROR 192.0.2.2", 1.0),
        (
            "delete",
            &|| cluster.delete_endpoint("web"),
            "NXDOMAIN",
            0.0,
        ),
    ];
    for (operation, change, expected, held) in steps {
        change();
        let started = Instant::now();
        wait_for(expected, || dig_a(&server, "web"));
        println!("{operation} showed after {:?}", started.elapsed());

        let metric = |name: &str, label: &str| {
            let label = format!("{label}=\"{operation}\"");
            server.metric(&format!("coredns_bcsscheduler_{name}"), &[&label])
        };
        wait_for(1.0, || {
            metric("storage_operator_latency_seconds_count", "status")
        });
        assert_eq!(metric("storage_operator_total", "operator"), 1.0);
        assert_eq!(metric("zookeeper_notify_total", "operator"), 1.0);
        assert_eq!(server.metric("coredns_bcsscheduler_dns_total", &[]), held);
    }
    for status in ["status=\"success\"", "status=\"failure\""] {
        assert!(server.metric("coredns_bcsscheduler_request_count_total", &[status]) >= 2.0);
    }
}

#[test]
#[ignore = "needs a real API server: run scripts/e2e"]
fn a_killed_node_answers_from_disk_without_the_api_server_and_then_catches_up() {
    let (mut cluster, home) = (Cluster::with_crds(), Home::new());
    cluster.apply(&endpoint("kept", &["192.0.2.1"]));
    let server = watching(&home, &cluster.kubeconfig, &[]).ready();
    cluster.apply(&endpoint("doomed", &["192.0.2.2"]));
    wait_for("NOERROR 192.0.2.2", || dig_a(&server, "doomed"));
    drop(server);
    cluster.start_elsewhere();
    cluster.delete_endpoint("doomed");
    cluster.apply(&endpoint("new", &["192.0.2.3"]));
    cluster.stop();

    let server = watching(&home, &cluster.kubeconfig, &[]);
    assert_eq!(dig_a(&server, "doomed"), "NOERROR 192.0.2.2");
    assert_eq!(dig_a(&server, "kept"), "NOERROR 192.0.2.1");
    assert_eq!(dig_a(&server, "new"), "NXDOMAIN");
    assert_eq!(server.get("/ready").0, 200);
    wait_for("failing", || server.source("bcsendpoints")["state"].clone());
    assert!(server.source("bcsendpoints")["ageSeconds"].as_f64() > Some(0.0));

    let fresh_home = Home::new();
    let fresh = watching(&fresh_home, &cluster.kubeconfig, &[]);
    wait_for("failing", || fresh.source("bcsendpoints")["state"].clone());
    assert_eq!(dig_a(&fresh, "kept"), "SERVFAIL");
    assert_eq!((fresh.get("/ready").0, fresh.get("/health").0), (503, 200));

    cluster.start();
    wait_for("NXDOMAIN", || {
        assert_eq!(server.ask("kept.shop"), "NOERROR 192.0.2.1");
        dig_a(&server, "doomed")
    });
    assert_eq!(dig_a(&server, "new"), "NOERROR 192.0.2.3");
    assert_eq!(dig_a(&fresh.ready(), "kept"), "NOERROR 192.0.2.1");

    // Once more with the node running, so that it is the watch that finds its version gone.
    cluster.start_elsewhere();
    cluster.delete_endpoint("new");
    cluster.start();
    wait_for("NXDOMAIN", || dig_a(&server, "new"));
    wait_for("normal", || server.status()["clusters"][0]["state"].clone());
}

#[test]
#[ignore = "needs a real API server: run scripts/e2e"]
fn crds_may_come_later_and_missing_rights_or_pruning_are_explained_once() {
    let (cluster, home) = (Cluster::bare(), Home::new());
    // A watch that is open while a CRD is replaced goes on pruning by the old one.
    let flags = ["--kubeconfig", &cluster.kubeconfig, "--resync", "2s"];
    let server = home
        .start(&[&flags[..], &["--kinds", "bcs"]].concat())
        .ready();
    assert_eq!(server.source("bcsendpoints")["state"], "absent");
    assert_eq!(dig_a(&server, "web"), "NXDOMAIN");

    // As in BCS's repository: `spec` is declared, and nothing in it.
    let keep = "x-kubernetes-preserve-unknown-fields: true";
    cluster.apply_crds(&Cluster::crds().replace(keep, "properties: {spec: {type: object}}"));
    let failures = || server.metric("bcsdns_source_failures_total", &["bcsendpoints"]);
    eventually(|| (failures() >= 4.0).then_some(()).ok_or("too few attempts"));
    let advice = server.logged("ClusterRole");
    assert_eq!(
        advice
            .iter()
            .filter(|l| l["source"] == "bcsendpoints")
            .count(),
        1
    );

    cluster.grant("");
    let web = endpoint("web", &["192.0.2.1"]);
    cluster.kubectl(&["create", "--validate=false", "-f", "-"], &web);
    wait_for("shop/web", || {
        server.source("bcsendpoints")["rejected"][0]["object"].clone()
    });
    assert_eq!(server.logged("schema that prunes it").len(), 1);

    cluster.install_crds();
    wait_for("NOERROR 192.0.2.1", || {
        cluster.kubectl(&["apply", "--validate=false", "-f", "-"], &web);
        dig_a(&server, "web")
    });
    wait_for(0.0, || server.metric("bcsdns_rejected_objects", &[]));
}

#[test]
#[ignore = "needs a real API server: run scripts/e2e"]
fn renewed_credentials_in_the_kubeconfig_are_used_without_a_restart() {
    let (cluster, home) = (Cluster::with_crds(), Home::new());
    let good = std::fs::read_to_string(&cluster.kubeconfig).unwrap();
    std::fs::write(
        &cluster.kubeconfig,
        good.replace("token: bcsdns", "token: expired"),
    )
    .unwrap();
    let server = watching(&home, &cluster.kubeconfig, &[]);
    wait_for(5, || server.logged("rejects our credentials").len());
    std::fs::write(&cluster.kubeconfig, good).unwrap();
    assert_eq!(dig_a(&server.ready(), "web"), "NXDOMAIN");
}

#[test]
#[ignore = "needs a real API server: run scripts/e2e"]
fn a_list_of_several_pages_is_served_whole_despite_a_broken_object() {
    let (cluster, home) = (Cluster::with_crds(), Home::new());
    let mut manifest: String = (0..1100)
        .map(|n| endpoint(&format!("s{n}"), &["::1"]))
        .collect();
    manifest += &endpoint("broken", &["not an address"]);
    cluster.kubectl(&["create", "--validate=false", "-f", "-"], &manifest);
    let server = watching(&home, &cluster.kubeconfig, &[]).ready();
    assert_eq!(server.source("bcsendpoints")["objects"], 1100);
    assert_eq!(server.logged("shop/broken").len(), 1);

    cluster.apply(&endpoint("good", &["192.0.2.1"]));
    cluster.apply(&endpoint("good", &["192.0.2"]));
    wait_for(2.0, || server.metric("bcsdns_rejected_objects", &[]));
    assert_eq!(dig_a(&server, "good"), "NOERROR 192.0.2.1");
}

#[test]
#[ignore = "needs a real API server: run scripts/e2e"]
fn a_dead_watch_is_repaired_by_resync_and_without_one_is_noticed() {
    let (cluster, homes) = (Cluster::with_crds(), [Home::new(), Home::new()]);
    cluster.apply(&endpoint("old", &["192.0.2.1"]));
    let (_proxy, upstream) = cluster.plain_proxy();
    let relays = [Relay::to(upstream), Relay::to(upstream)];
    let through =
        |relay: &Relay| cluster.kubeconfig_for("bcsdns", &format!("http://{}", relay.address));

    relays[0].silence_all_watches();
    let flags = ["--kubeconfig", &through(&relays[0]), "--resync", "500ms"];
    let resyncing = homes[0].start(&flags).ready();
    let waiting = watching(&homes[1], &through(&relays[1]), &[]).ready();
    wait_for(5, || relays[1].watches());
    relays[1].silence_current_watches();
    cluster.apply(&endpoint("new", &["192.0.2.2"]));
    cluster.delete_endpoint("old");
    let age = |server: &Server| server.metric("bcsdns_source_age_seconds", &["bcsendpoints"]);
    wait_for(true, || age(&waiting) > 25.0);

    for server in [&resyncing, &waiting] {
        wait_for("NOERROR 192.0.2.2", || server.ask("new.shop"));
        wait_for("NXDOMAIN", || dig_a(server, "old"));
    }
    assert_eq!(
        resyncing.metric("bcsdns_resync_repairs_total", &["bcsendpoints"]),
        2.0
    );
    assert_eq!(
        resyncing.metric("coredns_bcsscheduler_storage_operator_total", &[]),
        3.0
    );
    assert!(!waiting.logged("silent").is_empty());
    wait_for(true, || age(&waiting) < 25.0);
}

#[test]
#[ignore = "needs dig and Prometheus: run scripts/e2e"]
fn dig_gives_what_the_readme_shows_and_prometheus_scrapes_the_query() {
    let (home, zones) = (Home::new(), repository("zones"));
    let server = home.start(&["--zones", zones.to_str().unwrap()]).ready();
    let readme = std::fs::read_to_string(repository("README.md")).unwrap();
    let examples = Vec::from_iter(readme.split("\n$ dig ").skip(1));
    assert!(!examples.is_empty());
    for example in &examples {
        let example = example.replace("1053", &server.dns[0].port().to_string());
        let mut lines = example.lines();
        let arguments = lines.next().unwrap().split(' ');
        let output = dig_command().args(arguments).output();
        let output = String::from_utf8(output.unwrap().stdout).unwrap();
        let mut output: Vec<_> = output.lines().collect();
        output.sort_unstable();
        assert_eq!(
            output,
            Vec::from_iter(lines.take_while(|l| !l.starts_with('`')))
        );
    }

    let prometheus = Prometheus::scraping(&home, &[server.http]);
    let query = r#"sum(coredns_dns_responses_total{rcode="NOERROR"})"#;
    wait_for(Some(examples.len() as f64), || {
        prometheus.query(query).pop().map(|(_, value)| value)
    });
}
