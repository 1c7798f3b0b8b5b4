//! CPU per query, beside Knot DNS, NSD and CoreDNS on the same names.

use std::net::SocketAddr;
use std::time::Duration;

use crate::figures::{ROUNDS, Samples, target};
use crate::machine::CORES;
use crate::real_api::RealApi;
use crate::servers::Server;
use crate::support::dns::{self, Transport};
use crate::support::process::command;
use crate::support::server::Home;
use crate::world::{self, SERVICES, Service};
use crate::{chart, load};

pub const ROUND: Duration = Duration::from_secs(1);

/// CoreDNS at its best: every hit comes from its cache.
const ROOMY_CACHE: &str = "cache 3600 {\nsuccess 50000\n}";

/// One load's µs per query, by server.
pub struct Comparison {
    pub title: &'static str,
    pub costs: Vec<(String, Samples)>,
}

impl Comparison {
    /// Prints a row for each server. The first two rounds, which fill caches, do not count.
    pub fn run(
        title: &'static str,
        servers: &[&Server],
        load: impl Fn(usize, SocketAddr) -> usize + Sync,
    ) -> Self {
        let mut results = vec![(Samples::default(), Samples::default()); servers.len()];
        for round in 0..ROUNDS + 2 {
            for (index, (costs, rates)) in results.iter_mut().enumerate() {
                let (cost, rate) = servers[index].cost(|address| load(index, address));
                costs.0.extend((round >= 2).then_some(cost));
                rates.0.extend((round >= 2).then_some(rate));
            }
        }
        let row = |(server, (costs, rates)): (&&Server, (Samples, Samples))| {
            println!(
                "| {title} | {} | {costs} | {:.0} |",
                server.name,
                rates.median()
            );
            (server.name.clone(), costs)
        };
        let costs = servers.iter().zip(results).map(row).collect();
        Self { title, costs }
    }

    pub fn heading() {
        println!("| Load | Server | µs of CPU per query | Queries a second |\n|---|---|---|---|");
    }

    /// The first server's cost over that of another.
    pub fn over(&self, index: usize) -> f64 {
        self.costs[0].1.over(&self.costs[index].1)
    }
}

pub fn compare(api: &RealApi) {
    let (upstream, zone) = (Server::upstream(), world::cluster_zone());
    let forward = upstream.address;
    let bcsdns = Server::bcsdns(&format!(
        "--kubeconfig {} --upstream {forward}",
        api.kubeconfig
    ));
    let directives = format!("{ROOMY_CACHE}\nforward . {forward}");
    let coredns = Server::coredns(&[CORES.server], &api.admin_kubeconfig, &directives);
    let (knot, nsd) = (
        Server::knot(CORES.server, "cluster.local", &zone),
        Server::nsd(&zone),
    );
    let all = [bcsdns, coredns, knot, nsd].map(|server| server.verified(SERVICES));
    let all = all.each_ref();

    for server in &all[..2] {
        let answer = dns::ask(server.address, Transport::Udp, "a.example.org", "A");
        assert_eq!(answer, "NOERROR 192.0.2.1");
    }

    Comparison::heading();
    let over_udp = |title, servers, cases: Vec<_>| {
        Comparison::run(title, servers, |_, at| load::udp(at, &cases, ROUND))
    };
    let hit_cases = world::hits(SERVICES);
    let results = [
        over_udp("Hits", &all[..], hit_cases.clone()),
        over_udp("Denials", &all, world::denials()),
        over_udp("A pod's mix", &all[..2], world::pod_mix()),
        over_udp(
            "Uncached forwarding",
            &all[..2],
            vec![world::never_seen("example.org", Some(1))],
        ),
        Comparison::run("Pipelined TCP", &all, |_, at| {
            load::tcp(at, &hit_cases, ROUND)
        }),
    ];
    let home = Home::new();
    home.write(
        "names",
        String::from_iter((0..SERVICES).map(|n| Service(n).domain() + " A\n")),
    );
    Comparison::run("Hits from dnsperf", &all, |_, at| dnsperf(&home, at));

    println!();
    let [hits, denials, mix, forwarding, tcp] = &results;
    target("A hit over Knot's", hits.over(2), 0.8);
    target("A denial over Knot's", denials.over(2), 0.8);
    for load in [hits, denials, mix, forwarding, tcp] {
        println!("{} over CoreDNS's: {:.3}", load.title, load.over(1));
    }
    let path = concat!(env!("CARGO_TARGET_TMPDIR"), "/cpu.svg");
    std::fs::write(path, chart::draw(&results)).unwrap();
    println!("The chart is in {path}");
}

/// Returns how many replies came, all of which must be NOERROR.
fn dnsperf(home: &Home, server: SocketAddr) -> usize {
    let (ip, port, seconds) = (server.ip(), server.port(), ROUND.as_secs());
    let flags = format!("-s {ip} -p {port} -d names -q 160 -l {seconds}");
    let output = command("dnsperf")
        .current_dir(home.path())
        .args(flags.split(' '))
        .output();
    let output = String::from_utf8(output.unwrap().stdout).unwrap();
    let counts = output
        .split_once("NOERROR ")
        .and_then(|(_, rest)| rest.split_once(" (100.00%)"));
    counts.expect(&output).0.parse().unwrap()
}
