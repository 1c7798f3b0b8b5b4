//! A node serves a change whatever its disk, link or leader does, or says that it cannot.
//!
//! Each fault lasts until the change is served. The series in `faults` checks the bound in seconds.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::time::{Duration, SystemTime};

use serde_json::json;

use crate::support::disk::HUNG;
use crate::support::group::Group;
use crate::support::kube::{Cluster, own_address};
use crate::support::relay::Relay;
use crate::support::server::Server;
use crate::support::{domains, endpoint, eventually, wait_for};

fn on_files() -> Group {
    Group::new(&["--zones", "zones"]).with_faulty_disks()
}

fn await_stale(node: &Server, cause: &str) {
    eventually(|| {
        let stale = node.status()["stale"].to_string();
        stale.contains(cause).then_some(()).ok_or(stale)
    });
    assert_eq!(node.metric("bcsdns_fresh", &[]), 0.0);
    assert!(node.run("explain web.shop").contains(cause));
}

#[test]
fn a_lone_node_whose_disk_hangs_stays_fresh_says_so_and_stores_it_all_afterwards() {
    let mut group = on_files();
    group.start("a", &[]);
    group.publish("192.0.2.1");
    group.disk("a").delay(HUNG);
    for address in ["192.0.2.2", "192.0.2.3"] {
        group.publish(address);
    }
    let node = &group.nodes["a"];
    wait_for(0.0, || node.metric("bcsdns_storage_ok", &[]));
    let status = node.status();
    assert!(status["storageError"].to_string().contains("has waited"));
    assert_eq!(
        (&status["role"], status.get("stale")),
        (&json!("detached"), None)
    );
    wait_for(1, || node.logged("slow or hangs").len());

    group.disk("a").mend();
    wait_for("leader", || {
        assert_eq!(node.ask("web.shop"), "NOERROR 192.0.2.3");
        node.status()["role"].clone()
    });
    group.kill("a");
    assert_eq!(group.spawn("a", &[]).ask("web.shop"), "NOERROR 192.0.2.3");
}

#[test]
fn a_slow_fsync_of_the_leader_causes_no_election_and_a_hung_one_a_hand_over() {
    let group = on_files().of_three();
    let leader = group.settled(3);
    let node = &group.nodes[&leader];
    let term = node.status()["term"].clone();
    group.disk(&leader).delay(HUNG);
    domains::write(
        node.http,
        "job",
        &json!([{"alias": "a", "host": "192.0.2.9"}]),
    );
    group.publish("192.0.2.1");
    // That is after three seconds, and so after any timeout of an election.
    wait_for(0.0, || node.metric("bcsdns_storage_ok", &[]));
    group.disk(&leader).mend();
    wait_for(1.0, || node.metric("bcsdns_storage_ok", &[]));
    assert_eq!(
        (group.settled(3), &node.status()["term"]),
        (leader.clone(), &term)
    );

    group.disk(&leader).delay(HUNG);
    group.publish("192.0.2.2");
    let other = &group.nodes[&group.others(&leader)[0]];
    wait_for(true, || {
        let now = other.status()["leader"].take();
        now.is_string() && now != *leader
    });
    group.publish("192.0.2.3");
    group.disk(&leader).mend();
    group.settled(3);
}

#[test]
fn while_no_disk_takes_a_write_every_node_follows_the_source_itself_at_a_time_of_its_own() {
    let mut group = on_files().of_three();
    for name in ["l1", "l2", "l3"] {
        group.start(name, &["--learner"]);
    }
    group.settled(3);
    group.publish("192.0.2.1");
    let began = SystemTime::now();
    group
        .nodes
        .keys()
        .for_each(|name| group.disk(name).delay(HUNG));
    group.publish("192.0.2.2");
    let detached_after = |node: &Server| {
        let line = node.logged("following the source alone").pop().unwrap();
        let time = humantime::parse_rfc3339(line["timestamp"].as_str().unwrap());
        time.unwrap().duration_since(began).unwrap()
    };
    let times = BTreeSet::from_iter(group.nodes.values().map(detached_after));
    let spread = *times.last().unwrap() - *times.first().unwrap();
    assert!(spread > Duration::from_millis(20), "{times:?}");
    group.nodes.keys().for_each(|name| group.disk(name).mend());
    group.settled(3);
}

/// Starts `name`, whose peers reach it only through the relay that is returned.
fn start_behind_relay(group: &mut Group, name: &str, flags: &[&str]) -> Relay {
    let listen = SocketAddr::new(own_address(), 27002);
    let relay = Relay::to(listen);
    let (listen, door) = (listen.to_string(), relay.address.to_string());
    let own = ["--peer-listen", &listen, "--peer-advertise", &door];
    group.start(name, &[&own, flags].concat());
    relay
}

#[test]
fn a_follower_behind_a_slow_link_reads_the_source_itself_or_says_that_it_is_stale() {
    let (mut group, zones) = (Group::new(&[]), ["--zones", "zones"]);
    group.start("a", &zones);
    let links = [("reader", &zones[..]), ("blind", &[])].map(|(name, flags)| {
        start_behind_relay(&mut group, name, &[&["--learner"], flags].concat())
    });
    group.settled(1);
    group.publish("192.0.2.1");

    // Heartbeats still pass, and the log needs over a minute.
    links
        .iter()
        .for_each(|link| link.limit_requests(Some(64_000)));
    group.outgrow_the_log();
    group
        .home
        .write("zones/web.yaml", endpoint("web", &["192.0.2.2"]));
    let (reader, blind) = (&group.nodes["reader"], &group.nodes["blind"]);
    wait_for("NOERROR 192.0.2.2", || reader.ask("web.shop"));
    // Queries see a change a moment before the status does.
    wait_for("detached", || reader.status()["role"].clone());
    await_stale(blind, "s behind");
    assert_eq!(blind.ask("web.shop"), "NOERROR 192.0.2.1");

    links.iter().for_each(|link| link.limit_requests(None));
    wait_for("NOERROR 192.0.2.2", || blind.ask("web.shop"));
    wait_for(1.0, || blind.metric("bcsdns_fresh", &[]));
    wait_for("learner", || {
        assert_eq!(reader.ask("web.shop"), "NOERROR 192.0.2.2");
        reader.status()["role"].clone()
    });
}

#[test]
#[ignore = "needs a real API server: run scripts/e2e"]
fn a_learner_that_can_read_what_the_leader_cannot_does_so_and_one_that_cannot_says_so() {
    let cluster = Cluster::with_crds();
    let (_proxy, api) = cluster.plain_proxy();
    let relay = Relay::to(api);
    let relayed = cluster.kubeconfig_for("bcsdns", &format!("http://{}", relay.address));
    let mut group = Group::new(&["--resync", "1h"]);
    group.start("a", &["--kubeconfig", &relayed]);
    group.start("blind", &["--learner", "--kubeconfig", &relayed]);
    group.start(
        "reader",
        &["--learner", "--kubeconfig", &cluster.kubeconfig],
    );
    group.settled(1);
    drop(relay);
    cluster.apply(&endpoint("web", &["192.0.2.1"]));
    wait_for("NOERROR 192.0.2.1", || {
        group.nodes["reader"].ask("web.shop")
    });
    await_stale(&group.nodes["a"], "this node cannot read");
    await_stale(&group.nodes["blind"], "cannot read");
}
