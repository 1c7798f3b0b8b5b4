//! bcsdns alone: under changes, with a large service, under a flood, and with more workers.

use std::net::Ipv4Addr;
use std::time::{Duration, Instant};

use crate::cpu::ROUND;
use crate::figures::{ROUNDS, Samples, target};
use crate::load;
use crate::machine::{self, CORES, cpu_share};
use crate::servers::Server;
use crate::stand_in::StandIn;
use crate::world::{self, SERVICES, Service};

const CHANGES_PER_SECOND: u32 = 1000;
const CHURN_SECONDS: u32 = 3;
const SHORT_PAUSE: Duration = Duration::from_micros(200);

fn milliseconds_until(server: &Server, name: &str, address: Ipv4Addr) -> f64 {
    let started = Instant::now();
    load::await_address(server.address, name, address, SHORT_PAUSE);
    started.elapsed().as_secs_f64() * 1e3
}

/// Replaces one endpoint of one service after another. Returns how long the last change took.
fn change_steadily(api: &StandIn, server: &Server, first: u32) -> f64 {
    let (started, count) = (Instant::now(), CHANGES_PER_SECOND * CHURN_SECONDS);
    let change = |number: u32| {
        let due = started + Duration::from_secs(number.into()) / CHANGES_PER_SECOND;
        std::thread::sleep(due.saturating_duration_since(Instant::now()));
        let number = first * count + number;
        let (service, new) = (
            Service(number % SERVICES),
            Ipv4Addr::from(0x0b00_0000 + number),
        );
        let [one, two, _] = service.addresses();
        api.write(service.slice(0, &[one, two, new]));
        (service, new)
    };
    (0..count - 1).for_each(|number| _ = change(number));
    let (service, address) = change(count - 1);
    milliseconds_until(server, &service.domain(), address)
}

pub fn churn() {
    let (api, cases) = (StandIn::with(SERVICES), world::hits(SERVICES));
    let (server, duration) = (api.follower(""), Duration::from_secs(CHURN_SECONDS.into()));
    let [mut quiet, mut busy, mut backlog, mut cpu] = [(); 4].map(|()| Samples::default());
    let p99 = || load::round_trips(server.address, &cases, duration).quantile(0.99);
    machine::on(&[CORES.load], || {
        for round in 0..ROUNDS as u32 {
            let querying = cpu_share(&server.process, || quiet.0.push(p99()));
            let changing = cpu_share(&server.process, || {
                std::thread::scope(|scope| {
                    scope.spawn(|| backlog.0.push(change_steadily(&api, &server, round)));
                    busy.0.push(p99());
                });
            });
            cpu.0.push(changing - querying);
        }
    });
    println!(
        "Query p99 in µs: {quiet:.0} without changes, {busy:.0} with {CHANGES_PER_SECOND} a second"
    );
    println!(
        "The last change is served after {backlog:.1} ms; the changes take {cpu:.0}% of the core"
    );
    println!("Peak memory: {:.1} MB\n", server.process.memory("VmHWM"));
    target("Backlog, ms", backlog.median(), 50.0);
    target(
        "Query p99 over that without changes",
        busy.over(&quiet),
        2.0,
    );
}

pub fn slices() {
    let (api, big) = (StandIn::with(SERVICES), Service(SERVICES));
    let addresses =
        |first: u32| Vec::from_iter((first..first + 100).map(|n| Ipv4Addr::from(0x0b00_0000 + n)));
    let server = api.follower("");
    let logged = |write: &dyn Fn() -> Ipv4Addr| {
        let (before, last) = (
            ["logBytes", "snapshotIndex"].map(|key| server.status(key)),
            write(),
        );
        let name = format!("{}.{}", last.to_string().replace('.', "-"), big.domain());
        let took = milliseconds_until(&server, &name, last);
        (server.status("snapshotIndex") == before[1])
            .then(|| ((server.status("logBytes") - before[0]) as f64, took))
    };
    api.write(big.service());
    let put = |slice: u32, first: u32| {
        api.write(big.slice(slice, &addresses(first)));
        addresses(first)[99]
    };
    let added = Samples(
        (0..50)
            .filter_map(|n| Some(logged(&|| put(n, n * 100))?.0))
            .collect(),
    );
    let (bytes, times) = (0..50)
        .filter_map(|n| logged(&|| put(n, 10_000 + n * 100)))
        .unzip();
    let (bytes, times) = (Samples(bytes), Samples(times));
    println!(
        "Adding 50 slices of 100 endpoints logs {:.0} bytes",
        added.median() * 50.0
    );
    println!("Changing one logs {bytes:.0} bytes, and is served after {times:.1} ms\n");
    target(
        "A change's bytes over those of adding a slice",
        bytes.median() / added.median(),
        1.1,
    );
}

pub fn flood() {
    let (api, upstream) = (StandIn::with(SERVICES), Server::upstream());
    let server = api.follower(&format!("--upstream {}", upstream.address));
    let (inside, outside) = (world::hits(SERVICES), world::outside_names(1000));
    // How many hot answers had to be encoded or fetched again.
    let pushed_out = || {
        let kinds = [
            (&inside, "bcsdns_dns_replies_encoded_total"),
            (&outside, "coredns_cache_misses_total"),
        ];
        let count = |(cases, metric): (&Vec<_>, _)| {
            let before = server.metric(metric);
            server.cost(|at| load::udp(at, cases, ROUND));
            server.metric(metric) - before
        };
        kinds.map(count).iter().sum::<f64>()
    };
    assert!(pushed_out() > 1000.0);
    println!(
        "| Flood | Names | Memory after each third, MB | Hot answers pushed out |\n|---|---|---|---|"
    );
    println!("| None | | {:.1} | |", server.process.memory("VmRSS"));
    let (pods, mut lost, mut growth) = (
        format!("{}.pod.cluster.local", world::namespace(0)),
        0.0,
        0.0,
    );
    for (title, suffix, answers) in [
        ("Absent names", "svc.cluster.local", None),
        ("Pod names", &pods, Some(1)),
        ("Outside names", "example.org", Some(1)),
        ("Absent outside names", "absent.example.org", None),
    ] {
        let (mut names, cases) = (0, [world::never_seen(suffix, answers)]);
        let [first, second, third] = [(); 3].map(|()| {
            names += machine::on(&[CORES.load], || {
                load::udp(server.address, &cases, ROUND * 3)
            });
            server.process.memory("VmRSS")
        });
        let count = pushed_out();
        println!("| {title} | {names} | {first:.1}, {second:.1}, {third:.1} | {count} |");
        (lost, growth) = (lost + count, f64::max(growth, third - first));
    }
    println!();
    target("Hot answers pushed out", lost, 0.0);
    target("Growth after a flood's first third, MB", growth, 1.0);
}

/// Server and load share both cores here. Pod names that are new each time cost the server more
/// than the load, so a second worker has something to gain.
pub fn workers() {
    let (api, both) = (StandIn::with(SERVICES), [CORES.server, CORES.load]);
    let start = |count| {
        Server::bcsdns_on(&both, &format!("{} --workers {count}", api.flags())).verified(SERVICES)
    };
    let servers = [1, 2].map(start);
    let pods = vec![world::never_seen(
        &format!("{}.pod.cluster.local", world::namespace(0)),
        Some(1),
    )];
    println!("| Load | Workers | µs of CPU per query | Queries a second |\n|---|---|---|---|");
    for (title, cases) in [("Hits", world::hits(SERVICES)), ("New pod names", pods)] {
        let mut results = [(); 2].map(|()| (Samples::default(), Samples::default()));
        for _ in 0..ROUNDS {
            for (server, (costs, rates)) in servers.iter().zip(&mut results) {
                // The kernel deals clients to workers by a hash, so it takes several.
                let clients = |at| {
                    machine::on(&both, || {
                        load::in_parallel(8, || load::udp(at, &cases, ROUND))
                    })
                };
                let (cost, rate) = server.cost(clients);
                costs.0.push(cost);
                rates.0.push(rate);
            }
        }
        for (count, (costs, rates)) in (1..).zip(results) {
            println!("| {title} | {count} | {costs} | {rates:.0} |");
        }
    }
}
