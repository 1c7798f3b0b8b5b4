//! A group goes from the last release to today's and back, one node at a time, under queries and writes.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::process::Command;
use std::sync::RwLock;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::time::Duration;

use itertools::Itertools;
use nix::sys::signal::Signal;
use serde_json::json;

use super::{POD_ADDRESS, cluster};
use crate::support::group::Group;
use crate::support::process::{Process, bcsdns, released_bcsdns};
use crate::support::server::Server;
use crate::support::{Raise, disk, dns, domains, eventually, http, kube, wait_for};

const NODES: [&str; 3] = ["a", "b", "c"];
const PACE: Duration = Duration::from_millis(5);
/// No query is sent twice, and a stub resolver waits this long.
const QUERY_TIMEOUT: Duration = Duration::from_secs(2);
/// These exist throughout.
const NAMES: [(&str, &str); 5] = [
    ("web.shop.svc.home.bcs.com", "192.0.2.1"),
    ("web.shop.svc.west.bcs.com", "192.0.2.1"),
    ("api.shop.svc.cluster.local", "10.96.0.9"),
    ("api.shop.svc.west.bcs.com", "10.96.0.9"),
    ("d0.c.bcscustom.com", "0.0.0.1"),
];

#[derive(Default)]
struct Traffic {
    /// The DNS and HTTP addresses of the nodes that a Service would send clients to: each from when it
    /// is ready until it is told to stop. A client holds the lock until it has its reply.
    in_service: RwLock<BTreeMap<&'static str, (SocketAddr, SocketAddr)>>,
    queries: AtomicU32,
    /// The domains and the changes to the API server up to this number have been acknowledged.
    written: AtomicU32,
    stop: AtomicBool,
}

fn address_of(write: u32) -> String {
    Ipv4Addr::from(write + 1).to_string()
}

fn write_domain(http: SocketAddr, number: u32) -> bool {
    let messages = json!([{"alias": "a", "host": address_of(number)}]);
    let body = domains::body(&format!("d{number}.c"), &messages);
    domains::try_call(http, "POST", "", &body).is_some_and(|reply| reply["result"] == true)
}

impl Traffic {
    /// Calls `request` with one node after another, until the test ends.
    fn keep(&self, mut request: impl FnMut(SocketAddr, SocketAddr)) {
        let _stop_the_rest = Raise(&self.stop);
        while !self.stop.load(SeqCst) {
            std::thread::sleep(PACE);
            let nodes = self.in_service.read().unwrap();
            let (dns, http) = *fastrand::choice(nodes.values()).unwrap();
            request(dns, http);
        }
    }

    fn ask(&self) {
        self.keep(|server, web| {
            for (name, address) in NAMES {
                let reply = dns::try_ask(server, name, QUERY_TIMEOUT).expect("a query is lost");
                let answers = reply.answers.iter().map(|it| &it.data).join(" ");
                assert_eq!(answers, address, "{name}");
                self.queries.fetch_add(1, SeqCst);
            }
            let pods = http(web, "GET", &format!("/v1/pods?podIP={POD_ADDRESS}"), "");
            assert!(pods.as_ref().unwrap().1.contains("\"n1\""), "{pods:?}");
        });
    }

    /// Returns how many writes had to be repeated, as the API allows.
    fn write(&self, api: SocketAddr) -> usize {
        let mut repeats = 0;
        self.keep(|_, http| {
            let number = self.written.load(SeqCst) + 1;
            assert!(kube::write_endpoint(
                api,
                "moving",
                Some(&address_of(number))
            ));
            match write_domain(http, number) {
                true => self.written.store(number, SeqCst),
                false => repeats += 1,
            }
        });
        repeats
    }

    fn admit(&self, name: &'static str, node: &Server) {
        wait_for(200, || node.get("/ready").0);
        (self.in_service.write().unwrap()).insert(name, (node.dns[0], node.http));
    }

    fn await_progress(&self) {
        let (written, queries) = (self.written.load(SeqCst), self.queries.load(SeqCst));
        wait_for(true, || {
            assert!(!self.stop.load(SeqCst), "a client has failed");
            self.written.load(SeqCst) > written + 10 && self.queries.load(SeqCst) > queries + 200
        });
    }
}

fn stop(group: &mut Group, traffic: &Traffic, name: &str) {
    traffic.in_service.write().unwrap().remove(name);
    let mut node = group.nodes.remove(name).unwrap();
    node.process.signal(Signal::SIGTERM);
    assert!(node.process.wait().success());
    traffic.await_progress();
}

/// Afterwards each node leads for a while, so each release leads the other.
fn start(group: &mut Group, traffic: &Traffic, name: &'static str, program: fn() -> Command) {
    group.program = program;
    traffic.admit(name, group.start(name, &[]));
    for leader in NODES {
        group.settled(3);
        eventually(|| group.admin(leader, &format!("member transfer {leader}")));
        traffic.await_progress();
    }
}

/// The last release cannot take an upgraded directory back, and leaves it as it is.
fn assert_refused(group: &Group, name: &str) {
    let before = disk::files(&group.directory(name));
    let mut command = group.home.prepare(released_bcsdns(), &["--data-dir", name]);
    let mut process = Process::spawn(&mut command);
    assert!(!process.wait().success());
    assert!(process.output().contains("has format version 3"));
    assert!(disk::files(&group.directory(name)) == before);
}

#[test]
#[ignore = "needs the last release: run scripts/released"]
fn a_released_group_upgrades_and_goes_back_node_by_node_and_loses_no_query_and_no_write() {
    let ((cluster, flags), traffic) = (cluster(), &Traffic::default());
    let (_proxy, api) = cluster.plain_proxy();
    let mut group = Group::new(&Vec::from_iter(flags.iter().map(String::as_str)));
    group.program = released_bcsdns;
    group = group.of_three();
    assert!(write_domain(group.nodes["a"].http, 0));
    // Once this pod is deleted, only the group knows of it.
    cluster.run_pod(
        "shop/gone",
        "10.244.0.8",
        json!({"containers": [{"name": "c", "image": "none"}]}),
    );
    for name in NODES {
        let node = &group.nodes[name];
        wait_for(true, || {
            node.get("/v1/pods?podIP=10.244.0.8").1.contains("gone")
        });
        NAMES
            .iter()
            .for_each(|(name, it)| wait_for(format!("NOERROR {it}"), || node.ask(name)));
        traffic.admit(name, node);
    }
    cluster.delete_pod("shop/gone");

    let repeats = std::thread::scope(|scope| {
        let stopper = Raise(&traffic.stop);
        scope.spawn(|| traffic.ask());
        let writer = scope.spawn(|| traffic.write(api));
        for name in NODES {
            stop(&mut group, traffic, name);
            start(&mut group, traffic, name, bcsdns);
        }
        for name in NODES {
            stop(&mut group, traffic, name);
            assert_refused(&group, name);
            group.wipe(name);
            start(&mut group, traffic, name, released_bcsdns);
        }
        drop(stopper);
        writer.join().unwrap()
    });

    let (queries, written) = (traffic.queries.load(SeqCst), traffic.written.load(SeqCst));
    println!("{queries} queries and {written} writes, of which {repeats} were repeated");
    assert!(kube::write_endpoint(api, "moving", Some("192.0.2.99")));
    for node in group.nodes.values() {
        wait_for("NOERROR 192.0.2.99", || {
            node.ask("moving.shop.svc.home.bcs.com")
        });
        wait_for("NOERROR 192.0.2.99", || {
            node.ask("moving.shop.svc.west.bcs.com")
        });
        for number in 0..=written {
            let answer = node.ask(&format!("d{number}.c.bcscustom.com"));
            assert_eq!(answer, format!("NOERROR {}", address_of(number)));
        }
        assert_eq!(node.names("pods?deleted=true"), "gone");
    }
}
