//! Three replicas, a tree of mirrors and a real API server, under constant changes, writes and queries and a seeded
//! series of faults. Each fault lasts until the replicas that should go on have been seen to.
//!
//! `BCSDNS_TEST_FAULTS` and `BCSDNS_TEST_SEED` choose a longer or another series. `BCSDNS_TEST_SOAK=1m` spaces the faults
//! that far apart, spares one node, and checks that what it uses stays flat.

mod bench;
mod history;
mod kinds;
mod soak;
mod traffic;
mod writes;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Instant;

use crate::support::group::Group;
use crate::support::kube::{Cluster, own_address};
use crate::support::relay::Relay;
use crate::support::upstream::Upstream;
use crate::support::{Raise, wait_for};
use bench::{Bench, MIRRORS, NODES};
use kinds::FAULTS;
use traffic::Traffic;

#[test]
#[ignore = "needs a real API server: run scripts/e2e"]
fn through_any_series_of_faults_no_replica_is_wrong_silent_or_late_and_no_write_is_lost() {
    let setting = |name, default| std::env::var(name).map_or(default, |v| v.parse().unwrap());
    let (count, seed) = (
        setting("BCSDNS_TEST_FAULTS", FAULTS.len()),
        setting("BCSDNS_TEST_SEED", 1),
    );
    let mut random = fastrand::Rng::with_seed(seed as u64);
    let soak = std::env::var("BCSDNS_TEST_SOAK")
        .ok()
        .map(|pace| humantime::parse_duration(&pace).unwrap());

    let (cluster, traffic) = (Cluster::with_crds(), &Traffic::default());
    let (_proxy, proxy) = cluster.plain_proxy();
    traffic.change_once(proxy);
    let api = Relay::to(proxy);
    let kubeconfig = cluster.kubeconfig_for("bcsdns", &format!("http://{}", api.address));
    let door = |name| {
        let listen = SocketAddr::new(own_address(), 27000);
        (name, (listen, Relay::to(listen)))
    };
    let mut bench = Bench {
        group: Group::new(&[
            "--kubeconfig",
            &kubeconfig,
            "--zones",
            "zones",
            "--resync",
            "4s",
            "--conf",
            "Corefile",
            // The history grows until it is full, which in a soak must happen while it warms up.
            "--history-size",
            "1",
        ])
        .with_faulty_disks(),
        doors: NODES.map(door).into(),
        mirrors: BTreeMap::new(),
        mirror_addresses: MIRRORS
            .map(|it| (it, format!("{}:27000", own_address())))
            .into(),
        kubeconfig,
        cluster,
        traffic,
        api,
        upstream: Upstream::start(),
        reloads: 0,
        runs: 0,
        spared: soak.map(|_| NODES[0]),
    };

    bench.write_corefile();
    if soak.is_some() {
        bench.cluster.grant("overlays/pods");
        (bench.cluster).run("annotate namespace shop bcsdns/visible-to=games");
    }

    let history = std::thread::scope(|scope| {
        let stopper = [&traffic.stop_changes, &traffic.stop_queries].map(Raise);
        let changer = scope.spawn(move || traffic.change(proxy));
        let observers =
            [NODES, MIRRORS].map(|all| all.map(|it| scope.spawn(move || traffic.observe(it))));
        let writers = NODES.map(|name| scope.spawn(move || writes::write_through(traffic, name)));
        NODES.iter().for_each(|name| bench.start(name));
        MIRRORS.iter().for_each(|name| bench.start_mirror(name));
        bench.set_api_works(true);
        // Every kind of fault, in a new order each time round.
        let (mut order, mut usage, started) = (FAULTS, Vec::new(), Instant::now());
        for number in 0..count {
            if number % order.len() == 0 {
                random.shuffle(&mut order);
            }
            bench.inflict(order[number % order.len()], &mut random);
            bench.reload();
            if let (Some(pace), Some(spared)) = (soak, bench.spared) {
                bench.lead(spared);
                while started.elapsed() < pace * (number as u32 + 1) {
                    bench.reload();
                    usage.push(soak::Usage::of(&bench.group, spared));
                }
            }
        }
        soak.inspect(|_| assert_eq!(soak::growth(&usage), [""; 0]));
        traffic.stop_changes.store(true, SeqCst);
        wait_for(true, || changer.is_finished());
        let ledger: writes::Ledger = writers
            .into_iter()
            .flat_map(|each| each.join().unwrap())
            .collect();
        bench.assert_converged();
        for node in bench.servers().values() {
            writes::assert_kept(&ledger, node.http, node.dns[0]);
        }
        let acknowledged = ledger.values().flatten().count();
        println!(
            "{acknowledged} of {} custom domains ended with an acknowledged request",
            ledger.len()
        );
        assert!(acknowledged > 10 * count);
        drop(stopper);
        Vec::from_iter(
            observers
                .into_iter()
                .flatten()
                .flat_map(|each| each.join().unwrap()),
        )
    });
    let rounds = traffic.round.load(SeqCst);
    println!(
        "{count} faults, {rounds} rounds of changes, {} answers, the latest by {:?}",
        history.len(),
        history
            .iter()
            .map(|it| it.lateness)
            .max()
            .unwrap_or_default()
    );
    assert!(history.len() > 100 * count);
    assert_eq!(history::violations(&history), [""; 0], "seed {seed}");
}
