//! A seeded simulation of a StatefulSet and its mirrors, on virtual time, network and disk.
//!
//! The servers are the real program, unchanged. The library in `preload` runs their threads one at a
//! time, so a seed gives the same history on every run of one build. This test runs a copy of itself
//! under that library for each seed. The copy plays the API server, the kubelet, the network and the
//! clients, and inflicts the faults.
//!
//! A simulator for async Rust, such as turmoil, runs all hosts on one thread. It could not run the
//! log's writer, redb's blocking syncs or the UDP workers, which is where slow disks and crashes bite.
#![cfg(target_os = "linux")]
#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

mod api;
mod client;
mod cluster;
mod disk;
mod faults;
#[path = "../it/faults/history.rs"]
mod history;
mod host;
mod launch;
mod network;
mod pod;
mod scenario;
mod traffic;
mod writes;

use std::sync::Mutex;

use launch::Simulation;

fn setting(name: &str, default: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| default.into())
}

/// `BCSDNS_TEST_SEEDS=0..200` and `BCSDNS_TEST_FAULTS=50` choose the seeds, and the faults of each.
#[test]
#[ignore = "turns off address randomisation, which containers may forbid: run scripts/simulate"]
fn no_seeded_series_of_faults_breaks_a_guarantee() {
    let seeds = setting("BCSDNS_TEST_SEEDS", "0..4");
    let (first, end) = seeds.split_once("..").expect("seeds such as 0..4");
    let seeds = first.parse().unwrap()..end.parse().unwrap();
    let faults = setting("BCSDNS_TEST_FAULTS", "15").parse().unwrap();
    assert!(!seeds.is_empty() && faults > 0);

    let (waiting, outcomes) = (Mutex::new(seeds), Mutex::new(Vec::new()));
    let next = || waiting.lock().unwrap().next();
    std::thread::scope(|scope| {
        for core in launch::cores() {
            let (next, outcomes) = (&next, &outcomes);
            scope.spawn(move || {
                while let Some(seed) = next() {
                    let outcome = Simulation { seed, faults }.run("series", core);
                    println!("{}", outcome.as_ref().map_or_else(|it| it, |it| &it.line));
                    outcomes.lock().unwrap().push(outcome.map(|it| it.summary));
                }
            });
        }
    });
    let (passed, failures): (Vec<_>, Vec<_>) =
        itertools::Itertools::partition_result(outcomes.into_inner().unwrap().into_iter());
    let seeds = passed.len();
    let sum: scenario::Summary = passed.into_iter().sum();
    println!("{seeds} seeds passed: {sum}");
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
#[ignore = "turns off address randomisation, which containers may forbid: run scripts/simulate"]
fn a_seed_gives_the_same_history_and_logs_again_and_another_seed_does_not() {
    let cores = launch::cores();
    let files = |seed, core| {
        let outcome = Simulation { seed, faults: 6 }.run("replay", core);
        outcome.unwrap_or_else(|it| panic!("{it}")).digests
    };
    let first = files(1, cores[0]);
    assert!(first.len() > 5, "{first:?}");
    assert_eq!(files(1, cores[cores.len() - 1]), first);
    assert_ne!(files(2, cores[0])["history"], first["history"]);
}

/// The tests above start this one under the preloaded library.
#[test]
#[ignore = "only runs inside a simulation"]
fn inside_the_simulation() {
    scenario::run(Simulation::of_this_process());
}
