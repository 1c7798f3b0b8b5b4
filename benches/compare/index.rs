//! The index of pods, and watchers.

use std::net::Ipv4Addr;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::figures::{ROUNDS, Samples, target};
use crate::footprint::{fill_log, force_snapshot, slice_writer};
use crate::load;
use crate::machine::{self, CORES, cpu_share};
use crate::servers::Server;
use crate::stand_in::StandIn;
use crate::support::wait_for;
use crate::support::watch::Watch;
use crate::world::{self, SERVICES, Service, namespace};

const PODS: u32 = 150_000;
const NODES: u32 = 5000;
const WATCHERS: u32 = 1000;
const CHANGES: u32 = 300;
const ROUND: Duration = Duration::from_secs(3);

fn address(pod: u32) -> Ipv4Addr {
    Ipv4Addr::from(0x0a40_0000 + pod)
}

fn node(number: u32) -> String {
    format!(
        "ip-10-0-{}-{}.ec2.internal",
        number % NODES / 250,
        number % NODES % 250
    )
}

/// One of a Deployment, with four labels and both indexed variables.
fn pod(number: u32) -> Value {
    let (service, started) = (Service(number % SERVICES), "2026-01-01T00:00:00Z");
    let (app, team) = (service.name(), namespace(service.0));
    let variables = json!([{"name": "APP_ID", "value": (service.0 / 10).to_string()}, {"name": "SERVICE_ID", "value": app}]);
    json!({
        "kind": "Pod",
        "metadata": {
            "name": format!("{app}-7d9c6b8f54-{number:05x}"), "namespace": team, "creationTimestamp": started,
            "uid": format!("{number:08x}-0000-4000-8000-000000000000"),
            "labels": {"app.kubernetes.io/name": app, "app.kubernetes.io/version": "1.4.2", "pod-template-hash": "7d9c6b8f54", "team": team},
            "ownerReferences": [{"kind": "ReplicaSet", "name": format!("{app}-7d9c6b8f54"), "controller": true}],
        },
        "spec": {"nodeName": node(number / 7), "containers": [{"name": "main", "env": variables}]},
        "status": {"phase": "Running", "podIP": address(number), "startTime": started},
    })
}

pub fn pods() {
    let api = StandIn::with(SERVICES);
    (0..PODS).for_each(|number| api.write(pod(number)));
    let [without, mut with] =
        ["--resync 1h", "--resync 1h --watch-pods"].map(|flags| api.follower(flags));
    let lists = |server: &Server| {
        server
            .process
            .output()
            .matches("listed source=pods")
            .count()
    };
    wait_for(1, || lists(&with));
    api.expire_watches();
    wait_for(2, || lists(&with));
    force_snapshot(&with, &mut slice_writer(&api));
    let [settled, peak] =
        ["VmRSS", "VmHWM"].map(|key| with.process.memory(key) - without.process.memory(key));
    println!(
        "{PODS} pods add {settled:.1} MB, and {peak:.1} MB to the peak, through a list, snapshots and a relist\n"
    );

    type Query = fn(u32) -> String;
    let queries: [(&str, Query, usize); 7] = [
        ("podIP", |n| format!("podIP={}", address(n)), 1),
        (
            "podIP and at",
            |n| format!("podIP={}&at=2026-01-02T00:00:00Z", address(n)),
            1,
        ),
        (
            "env.serviceId",
            |n| format!("env.serviceId={}", Service(n % SERVICES).name()),
            15,
        ),
        ("nodeName", |n| format!("nodeName={}", node(n)), 28),
        (
            "env.appId and namespace",
            |n| format!("env.appId={}&namespace={}", n % SERVICES / 10, namespace(n)),
            15,
        ),
        (
            "namespace, a full page",
            |n| format!("namespace={}", namespace(n)),
            500,
        ),
        (
            "labelSelector alone, which has no index",
            |n| {
                format!(
                    "labelSelector=app.kubernetes.io/name={}",
                    Service(n % SERVICES).name()
                )
            },
            15,
        ),
    ];
    let mut slowest = 0.0_f64;
    for (title, query, least) in queries {
        let time = |_| {
            let (path, started) = (
                format!("/v1/pods?{}", query(fastrand::u32(..PODS))),
                Instant::now(),
            );
            let (body, took) = (with.get(&path), started.elapsed());
            assert!(
                body.parse::<Value>().unwrap()["items"]
                    .as_array()
                    .unwrap()
                    .len()
                    >= least,
                "{path}"
            );
            took.as_secs_f64() * 1e3
        };
        let times = machine::on(&[CORES.load], || Samples((0..200).map(time).collect()));
        println!("{title}: {times} ms");
        slowest = slowest.max(if title.contains("no index") {
            0.0
        } else {
            times.median()
        });
    }
    fill_log(&with, &mut slice_writer(&api));
    drop(without);
    let [answers, loaded] = with.restarts();
    println!("A restart answers after {answers:.0} ms, and has loaded all after {loaded:.0} ms\n");
    target("MB added to the peak", peak, 60.0);
    target(
        "Restart to the first cluster name, ms",
        answers.median(),
        500.0,
    );
    target("The slowest indexed query, ms", slowest, 5.0);
}

/// The watchers read after each round, so that they do not take the core from the timed client.
pub fn watchers() {
    let (api, cases) = (StandIn::with(SERVICES), world::hits(SERVICES));
    let (server, mut number) = (api.follower("--resync 1h"), 0);
    let mut p99_under_changes = |samples: &mut [Samples; 2]| {
        let change = || {
            let started = Instant::now();
            for step in 0..CHANGES {
                std::thread::sleep(
                    (started + ROUND * step / CHANGES).saturating_duration_since(Instant::now()),
                );
                number += 1;
                let service = Service(number % SERVICES);
                let [one, two, _] = service.addresses();
                api.write(service.slice(0, &[one, two, Ipv4Addr::from(0x0b00_0000 + number)]));
            }
        };
        let share = cpu_share(&server.process, || {
            std::thread::scope(|scope| {
                scope.spawn(change);
                samples[0]
                    .0
                    .push(load::round_trips(server.address, &cases, ROUND).quantile(0.99));
            });
        });
        samples[1].0.push(share);
    };
    let mut figures: [[Samples; 2]; 3] = Default::default();
    machine::on(&[CORES.load], || {
        for _ in 0..ROUNDS {
            p99_under_changes(&mut figures[0]);
            for (case, events) in [(1, CHANGES / world::NAMESPACES), (2, CHANGES)] {
                wait_for(true, || {
                    let before = server.status("applied");
                    std::thread::sleep(Duration::from_millis(50));
                    server.status("applied") == before
                });
                let revision =
                    server.get("/v1/services?limit=1").parse::<Value>().unwrap()["revision"]
                        .clone();
                let filter = |n| {
                    if case == 1 {
                        format!("&namespace={}", namespace(n))
                    } else {
                        String::new()
                    }
                };
                let open = |n| {
                    Watch::open(
                        server.http(),
                        &format!("services?revision={revision}{}", filter(n)),
                    )
                };
                let watches = Vec::from_iter((0..WATCHERS).map(open));
                p99_under_changes(&mut figures[case]);
                for mut watch in watches {
                    (0..events)
                        .for_each(|_| assert_eq!(watch.event().unwrap()["type"], "MODIFIED"));
                }
            }
        }
    });
    for (title, [p99, cpu]) in [
        "No watcher",
        "Each watches a namespace",
        "Each gets every change",
    ]
    .iter()
    .zip(&figures)
    {
        println!("{title}: query p99 {p99:.0} µs, {cpu:.0}% of the core");
    }
    println!("Peak memory: {:.1} MB\n", server.process.memory("VmHWM"));
    target(
        "Query p99 with watchers of a namespace over none",
        figures[1][0].over(&figures[0][0]),
        1.5,
    );
    target(
        "Query p99 with watchers of everything over none",
        figures[2][0].over(&figures[0][0]),
        1.5,
    );
}
