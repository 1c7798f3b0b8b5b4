//! What a pod waits for: one lookup at a time, each on a new socket, over a veth and through a
//! translated Service address.

use std::net::{Ipv4Addr, SocketAddr};
use std::time::{Duration, Instant};

use crate::figures::{ROUNDS, Samples, target};
use crate::load::Case;
use crate::machine::{self, CORES};
use crate::servers::Server;
use crate::stand_in::StandIn;
use crate::support::dns::{self, Transport};
use crate::support::isolated::{Pod, shell, translate};
use crate::support::process::command;
use crate::support::server::Home;
use crate::support::{eventually, repository, wait_for};
use crate::world::{self, SERVICES};

/// `benches/run` sets it where eBPF can be loaded, once it has made a network for the benchmark.
const IS_ROOT: &str = "BCSDNS_BENCH_IS_ROOT";
const MAX_RATIO: f64 = 0.45;
const MAX_PER_CENT_PASSED_ON: f64 = 10.0;
const LOOKUPS: usize = 20_000;
/// The responder's answers are in its metrics well within this time.
const COUNTING: Duration = Duration::from_secs(1);
/// A pod's mix is sent at this rate, which the responder can learn from, and for longer than the
/// TTL of its outside names.
const MIX_PAUSE: Duration = Duration::from_millis(1);
const MIX_TIME: Duration = Duration::from_secs(45);
/// So many of the mix's queries come again and again.
const MIX_QUERIES: usize = 5000;

fn service(number: usize) -> SocketAddr {
    (Ipv4Addr::new(10, 96, 0, 10 + number as u8), 53).into()
}

/// A folder with the timed client, and the names that it asks for.
fn client() -> Home {
    let (home, source) = (Home::new(), repository("benches/compare/lookups.c"));
    let names = world::shuffled(0..SERVICES).map(|service| service.domain() + "\n");
    home.write("names", String::from_iter(names));
    shell(&home, &format!("cc -O2 -o lookups '{}'", source.display()));
    home
}

/// The median and the 99th percentile, and the CPU of client and server for each lookup, in µs.
fn round((pod, client): (&Pod, &Home), server: &Server, address: SocketAddr) -> [f64; 3] {
    let mut lookups = command("./lookups");
    lookups.current_dir(client.path());
    lookups.args([&address.ip().to_string(), "names", &LOOKUPS.to_string()]);
    let before = machine::cpu_time(&server.process);
    let output = machine::on(&[CORES.load], || pod.run(|| lookups.output().unwrap()));
    let cpu = (machine::cpu_time(&server.process) - before).as_secs_f64() * 1e6 / LOOKUPS as f64;
    assert!(
        output.status.success(),
        "{} gave a wrong reply, or none",
        server.name
    );
    let text = String::from_utf8(output.stdout).unwrap();
    let figures = Vec::from_iter(text.split_whitespace().map(|it| it.parse::<f64>().unwrap()));
    [figures[0], figures[1], figures[2] + cpu]
}

/// How many of the queries of `work` the responder passed on, as a share of all.
fn passed_on(kernel: &Server, work: impl FnOnce() -> usize) -> f64 {
    let counts = || {
        std::thread::sleep(COUNTING);
        let series = |result| format!("bcsdns_kernel_queries_total{{result=\"{result}\"}}");
        ["answered", "passed"].map(|result| kernel.metric(&series(result)))
    };
    let (before, queries, after) = (counts(), work() as f64, counts());
    let [answered, passed] = [0, 1].map(|at| after[at] - before[at]);
    assert_eq!(answered + passed, queries);
    passed / queries
}

/// Sends `cases` at the pace of a busy pod, round and round, and returns how many it sent.
fn trickle(pod: &Pod, address: SocketAddr, cases: &[Case], at_least: Duration) -> usize {
    let (began, mut sent) = (Instant::now(), 0);
    let (mut cases, mut random) = (Vec::from_iter(cases), fastrand::Rng::with_seed(1));
    while sent == 0 || began.elapsed() < at_least {
        // In a fixed order, no query might ever come at the moment when its TTL ends.
        random.shuffle(&mut cases);
        pod.run(|| {
            for case in &cases {
                let reply = dns::exchange(address, Transport::Udp, &case.packet);
                let outcome = (reply.metadata.response_code, reply.answers.len());
                assert_eq!(outcome, (case.rcode, case.answers.into()));
                std::thread::sleep(MIX_PAUSE);
            }
        });
        sent += cases.len();
    }
    sent
}

pub fn from_a_pod() {
    if std::env::var_os(IS_ROOT).is_none() {
        return println!("Skipped, as it needs root and Linux 6.6 to load eBPF.");
    }
    let (pod, api) = (Pod::new(1), StandIn::with(SERVICES));
    // The servers are on loopback addresses.
    shell(
        &Home::new(),
        "echo 1 >/proc/sys/net/ipv4/conf/veth1/route_localnet",
    );
    let upstream = Server::upstream();
    let forwarding = format!("--upstream {} --cache-ttl 30", upstream.address);
    let responder = format!(
        "--kernel-address {} --kernel-interface veth*",
        service(2).ip()
    );
    let servers = [
        Server::knot(CORES.server, "cluster.local", &world::cluster_zone()).verified(SERVICES),
        api.follower(&forwarding),
        api.follower(&format!("{forwarding} {responder}")),
    ];
    let names = [
        &servers[0].name,
        "bcsdns, from sockets",
        "bcsdns, from the kernel",
    ];
    for (number, server) in servers.iter().enumerate() {
        translate(service(number).ip(), server.address);
    }
    let (hits, kernel) = (world::hits(SERVICES), &servers[2]);
    wait_for(1.0, || kernel.metric("bcsdns_kernel_up "));
    wait_for(1.0, || kernel.metric("bcsdns_kernel_interfaces "));
    eventually(
        || match passed_on(kernel, || trickle(&pod, service(2), &hits, Duration::ZERO)) {
            0.0 => Ok(()),
            share => Err(share),
        },
    );

    let (client, mut figures) = (client(), <[[Samples; 3]; 3]>::default());
    for number in 0..=ROUNDS {
        for (place, server) in servers.iter().enumerate() {
            let new = round((&pod, &client), server, service(place));
            // The first fills the caches.
            let all = figures[place].iter_mut().zip(new).filter(|_| number > 0);
            all.for_each(|(samples, value)| samples.0.push(value));
        }
    }
    println!(
        "| Answered by | p50, µs | p99, µs | CPU of client and server, µs |\n|---|---|---|---|"
    );
    for (name, [median, slow, cpu]) in names.iter().zip(&figures) {
        println!("| {name} | {median:.1} | {slow:.0} | {cpu:.1} |");
    }
    println!();
    target(
        "A lookup from the kernel over Knot's",
        figures[2][0].over(&figures[0][0]),
        MAX_RATIO,
    );

    let mix = &world::pod_mix()[..MIX_QUERIES];
    // Its denials are new to the responder, and its outside names come at a limited rate.
    trickle(&pod, service(2), mix, MIX_TIME / 3);
    let share = passed_on(kernel, || trickle(&pod, service(2), mix, MIX_TIME));
    target(
        "Per cent of a pod's mix that is passed on",
        100.0 * share,
        MAX_PER_CENT_PASSED_ON,
    );
}
