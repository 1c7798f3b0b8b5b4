//! A group and a real API server, with no resync to cover for anything. Each test prints how long
//! its recovery took; run them one at a time for figures.

use std::time::Instant;

use nix::sys::signal::Signal;

use crate::support::group::Group;
use crate::support::kube::{Cluster, write_endpoint};
use crate::support::relay::Relay;
use crate::support::{endpoint, eventually, wait_for};

fn watching(kubeconfig: &str) -> Group {
    Group::new(&["--kubeconfig", kubeconfig, "--resync", "1h"])
}

#[test]
#[ignore = "needs a real API server: run scripts/e2e"]
fn changes_made_as_the_leader_goes_are_served_and_no_query_is_lost() {
    let cluster = Cluster::with_crds();
    let (_proxy, api) = cluster.plain_proxy();
    cluster.apply(&endpoint("kept", &["192.0.2.1"]));
    let mut group = watching(&cluster.kubeconfig).of_three();
    for signal in [Signal::SIGKILL, Signal::SIGTERM].repeat(3) {
        assert!(write_endpoint(api, "old", Some("192.0.2.2")) && write_endpoint(api, "new", None));
        for node in group.nodes.values() {
            wait_for(["NOERROR 192.0.2.2", "REFUSED"], || {
                [node.ask("old.shop"), node.ask("new.shop")]
            });
        }
        let name = group.settled(3);
        let (mut leader, started) = (group.nodes.remove(&name).unwrap(), Instant::now());
        leader.process.signal(signal);
        assert!(write_endpoint(api, "old", None) && write_endpoint(api, "new", Some("192.0.2.3")));
        wait_for(true, || {
            let done = group.nodes.values().filter(|node| {
                assert_eq!(node.ask("kept.shop"), "NOERROR 192.0.2.1");
                [node.ask("old.shop"), node.ask("new.shop")] == ["REFUSED", "NOERROR 192.0.2.3"]
            });
            done.count() == 2
        });
        println!("served {:?} after {signal}", started.elapsed());
        leader.process.wait();
        group.start(&name, &[]);
    }
}

#[test]
#[ignore = "needs a real API server: run scripts/e2e"]
fn a_node_without_a_quorum_follows_the_api_server_alone_and_without_both_still_answers() {
    let mut cluster = Cluster::with_crds();
    cluster.apply(&endpoint("kept", &["192.0.2.1"]));
    let mut group = watching(&cluster.kubeconfig).of_three();
    for (round, survivor_leads) in [false, true].into_iter().enumerate() {
        let leader = group.settled(3);
        let survivor = if survivor_leads {
            leader
        } else {
            group.others(&leader).remove(0)
        };
        let (dead, started) = (group.others(&survivor), Instant::now());
        dead.iter().for_each(|name| group.kill(name));
        cluster.apply(&endpoint(&format!("new{round}"), &["192.0.2.2"]));
        let (node, new) = (&group.nodes[&survivor], format!("new{round}.shop"));
        wait_for("NOERROR 192.0.2.2", || node.ask(&new));
        println!("served {:?} after the quorum was lost", started.elapsed());
        assert_eq!(
            (node.status()["role"].as_str(), node.get("/ready").0),
            (Some("detached"), 200)
        );

        dead.iter().for_each(|name| _ = group.start(name, &[]));
        let node = &group.nodes[&survivor];
        wait_for(false, || {
            assert_eq!(node.ask(&new), "NOERROR 192.0.2.2");
            node.status()["role"] == "detached"
        });
        assert_eq!(node.ask(&new), "NOERROR 192.0.2.2");
    }

    cluster.stop();
    group.nodes.clear();
    let started = Instant::now();
    assert_eq!(group.start("b", &[]).ask("kept.shop"), "NOERROR 192.0.2.1");
    println!(
        "answered {:?} after a start with nobody there",
        started.elapsed()
    );
}

#[test]
#[ignore = "needs a real API server: run scripts/e2e"]
fn a_leader_that_alone_has_lost_the_api_server_hands_over() {
    let cluster = Cluster::with_crds();
    let (_proxy, api) = cluster.plain_proxy();
    let relay = Relay::to(api);
    let own = cluster.kubeconfig_for("bcsdns", &format!("http://{}", relay.address));
    let mut group = Group::new(&["--resync", "1h"]);
    group.start("a", &["--kubeconfig", &own]);
    group.start("b", &["--kubeconfig", &cluster.kubeconfig]);
    // It can read all its sources, having none, and must not be chosen.
    group.start("c", &[]);
    group.settled(3);
    eventually(|| group.admin("a", "member transfer a"));
    drop(relay);
    cluster.apply(&endpoint("new", &["192.0.2.1"]));
    wait_for("NOERROR 192.0.2.1", || group.nodes["a"].ask("new.shop"));
    assert_eq!(group.settled(3), "b");
}

#[test]
#[ignore = "needs a real API server: run scripts/e2e"]
fn twenty_learners_add_no_watch_and_one_more_gets_ready_without_the_api_server() {
    let mut cluster = Cluster::with_crds();
    cluster.apply(&endpoint("kept", &["192.0.2.1"]));
    let watches = || -> u32 {
        let metrics = cluster.kubectl(&["get", "--raw", "/metrics"], "");
        let is_ours = |line: &&str| {
            let kinds = [
                "bcsservices",
                "bcsendpoints",
                "services",
                "endpointslices",
                "namespaces",
            ];
            line.starts_with("apiserver_longrunning_requests{")
                && line.contains("WATCH")
                && kinds
                    .iter()
                    .any(|kind| line.contains(&format!("resource=\"{kind}\"")))
        };
        let value = |line: &str| line.rsplit(' ').next().unwrap().parse::<u32>().unwrap();
        metrics.lines().filter(is_ours).map(value).sum()
    };
    // The API server watches itself too.
    let with_ours = watches() + 5;
    let mut group = watching(&cluster.kubeconfig);
    let peer = group.start("a", &[]).peer.clone();
    wait_for(with_ours, watches);
    group.start("b", &[]);
    group.start("c", &[]);
    let learner = ["--learner", "--workers", "1", "--join", &peer];
    let learners: Vec<_> = (0..20)
        .map(|n| group.spawn(&format!("l{n}"), &learner).ready())
        .collect();
    group.settled(3);
    for node in &learners {
        wait_for("learner", || node.status()["role"].clone());
    }
    wait_for(with_ours, watches);

    cluster.stop();
    assert_eq!(
        group.spawn("late", &learner).ready().ask("kept.shop"),
        "NOERROR 192.0.2.1"
    );
}
