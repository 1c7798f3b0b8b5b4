//! The time from a write to the API server until replicas answer with it. Nothing is pinned here:
//! the API server, etcd and all replicas share the machine.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::{Duration, Instant};

use serde_json::json;

use crate::figures::{Samples, target};
use crate::load;
use crate::machine::{CORES, cpu_share};
use crate::real_api::RealApi;
use crate::servers::Server;
use crate::support::group::Group;
use crate::world::{SERVICES, Service};

const WRITES: usize = 400;
const PAUSE_BETWEEN_WRITES: Duration = Duration::from_millis(50);
const LEARNERS: usize = 50;

/// Creates a Service. Returns, for each set of servers, the ms from sending the request until the
/// last of them answers with it.
fn write_and_wait<const N: usize>(api: &RealApi, sets: [&[SocketAddr]; N]) -> [f64; N] {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    let number = NEXT.fetch_add(1, Relaxed);
    let (service, address) = (
        Service(2 * SERVICES + number),
        Ipv4Addr::from(0x0a60_1000 + number),
    );
    let mut object = service.service();
    object["spec"]["clusterIP"] = json!(address);
    let (name, started) = (service.domain(), Instant::now());
    let wait = |servers: &[SocketAddr]| {
        for &server in servers {
            load::await_address(server, &name, address, Duration::from_micros(300));
        }
        started.elapsed().as_secs_f64() * 1e3
    };
    let times = std::thread::scope(|scope| {
        let waiting = sets.map(|servers| scope.spawn(move || wait(servers)));
        api.write("POST", &object);
        waiting.map(|each| each.join().unwrap())
    });
    std::thread::sleep(PAUSE_BETWEEN_WRITES);
    times
}

/// Without resyncs, whose cost does not depend on the group.
pub fn voters(api: &RealApi) -> (Group, String) {
    let group = Group::new(&[
        "--kubeconfig",
        &api.kubeconfig,
        "--workers",
        "1",
        "--resync",
        "1h",
    ])
    .of_three();
    let leader = group.settled(3);
    (group, leader)
}

pub fn to_a_follower(api: &RealApi) {
    let (group, leader) = voters(api);
    let follower = group.nodes[&group.others(&leader)[0]].dns[0];
    let coredns =
        Server::coredns(&[CORES.server, CORES.load], &api.admin_kubeconfig, "").verified(SERVICES);
    let times =
        Vec::from_iter((0..WRITES).map(|_| write_and_wait(api, [&[follower], &[coredns.address]])));
    let [ours, theirs] =
        [0, 1].map(|index| Samples(times.iter().map(|each| each[index]).collect()));
    println!("| Server | Write to answer, ms | p99 |\n|---|---|---|");
    for (name, times) in [("A follower of three", &ours), (&coredns.name, &theirs)] {
        println!("| {name} | {times:.1} | {:.1} |", times.quantile(0.99));
    }
    println!();
    target(
        "The median beyond CoreDNS's",
        ours.median() - theirs.median(),
        10.0,
    );
    target("p99", ours.quantile(0.99), 50.0);
}

pub fn to_learners(api: &RealApi) {
    let (group, name) = voters(api);
    let leader = &group.nodes[&name];
    let mut addresses = Vec::from_iter(group.nodes.values().map(|node| node.dns[0]));
    let (mut learners, mut p99) = (Vec::new(), 0.0);
    println!(
        "| Learners | Leader's CPU at rest, % | Its CPU per write, ms | Its memory, MB | Most entries behind | \
         Write to the last answer, ms | p99 |\n|---|---|---|---|---|---|---|"
    );
    for count in [0, LEARNERS / 2, LEARNERS] {
        while learners.len() < count {
            let learner = group
                .spawn(
                    &format!("l{}", learners.len()),
                    &["--learner", "--join", &leader.peer],
                )
                .ready();
            addresses.push(learner.dns[0]);
            learners.push(learner);
        }
        let at_rest = (0..5).map(|_| {
            cpu_share(&leader.process, || {
                std::thread::sleep(Duration::from_secs(2))
            })
        });
        let at_rest = Samples(at_rest.collect()).median();
        let (mut times, mut costs, mut lag) = (Samples::default(), Samples::default(), 0);
        for _ in 0..5 {
            let started = Instant::now();
            let share = cpu_share(&leader.process, || {
                times
                    .0
                    .extend((0..WRITES / 5).flat_map(|_| write_and_wait(api, [&addresses])));
            });
            costs.0.push(
                (share - at_rest) * 10.0 * started.elapsed().as_secs_f64() / (WRITES / 5) as f64,
            );
        }
        // Apart, as the status costs the leader more than a write does.
        std::thread::scope(|scope| {
            let writer = scope
                .spawn(|| (0..WRITES / 10).for_each(|_| _ = write_and_wait(api, [&addresses])));
            while !writer.is_finished() {
                let status = leader.status();
                let lags = status["members"]
                    .as_array()
                    .unwrap()
                    .iter()
                    .filter_map(|each| each["lag"].as_u64());
                lag = lags.fold(lag, u64::max);
                std::thread::sleep(Duration::from_millis(5));
            }
        });
        assert_eq!(group.settled(3), name, "the leader changed");
        let (cost, size) = (costs.median(), leader.process.memory("VmRSS"));
        p99 = times.quantile(0.99);
        println!(
            "| {count} | {at_rest:.1} | {cost:.1} | {size:.0} | {lag} | {times:.1} | {p99:.1} |"
        );
    }
    println!();
    target("p99 with the most learners", p99, 250.0);
}
