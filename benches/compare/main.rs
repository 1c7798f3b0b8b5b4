//! The figures of `docs/performance.md`. Run it with `benches/run`.
//!
//! A server is pinned to one core and its load to another. Rounds alternate between the servers, so
//! that a slow minute of the machine falls on all of them.
#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

mod chart;
mod cpu;
mod figures;
mod footprint;
mod index;
mod load;
mod machine;
mod members;
mod propagation;
mod real_api;
mod servers;
mod stand_in;
mod stress;
#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../../tests/it/support/mod.rs"]
mod support;
mod world;

use std::cell::LazyCell;
use std::process::ExitCode;
use std::sync::atomic::Ordering;

use real_api::RealApi;

/// With the API server that the real ones share, which takes a minute to fill.
type Part = fn(&LazyCell<RealApi>);

const PARTS: [(&str, Part); 12] = [
    ("scale", |_| footprint::ten_times_the_size()),
    ("churn", |_| stress::churn()),
    ("slices", |_| stress::slices()),
    ("flood", |_| stress::flood()),
    ("workers", |_| stress::workers()),
    ("pods", |_| index::pods()),
    ("watchers", |_| index::watchers()),
    ("members", |_| members::fifty()),
    ("cpu", |api| cpu::compare(api)),
    ("latency", |api| propagation::to_a_follower(api)),
    ("learners", |api| propagation::to_learners(api)),
    ("memory", |api| footprint::beside_coredns(api)),
];

fn main() -> ExitCode {
    let wanted: Vec<_> = std::env::args()
        .skip(1)
        .filter(|each| each != "--bench")
        .collect();
    let names = PARTS.map(|(name, _)| name);
    if let Some(unknown) = wanted.iter().find(|each| !names.contains(&each.as_str())) {
        panic!("{unknown:?} is none of {names:?}");
    }
    println!("{}", machine::describe());
    let api: LazyCell<RealApi> = LazyCell::new(RealApi::start);
    for (name, run) in PARTS {
        if wanted.is_empty() || wanted.iter().any(|each| each == name) {
            println!("\n## {name}\n");
            run(&api);
        }
    }
    u8::from(figures::MISSED_A_TARGET.load(Ordering::Relaxed)).into()
}
