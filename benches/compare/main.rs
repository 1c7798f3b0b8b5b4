//! The figures of `docs/performance.md`. Run it with `benches/run`.
//!
//! A server is pinned to one core and its load to another. Rounds alternate between the servers, so
//! that a slow minute of the machine falls on all of them.
#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

mod chart;
mod cpu;
mod earlier;
mod figures;
mod footprint;
mod index;
mod isolation;
mod load;
mod lookup;
mod machine;
mod members;
mod mirrors;
mod pair;
mod propagation;
mod real_api;
mod rules;
mod servers;
mod stand_in;
mod stress;
#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../../tests/it/support/mod.rs"]
mod support;
mod world;
mod zone;

use std::cell::LazyCell;
use std::process::ExitCode;
use std::sync::atomic::Ordering;

use real_api::RealApi;

/// With the API server that the real ones share, which takes a minute to fill.
type Part = fn(&LazyCell<RealApi>);

const PARTS: [(&str, Part); 18] = [
    ("scale", |_| footprint::ten_times_the_size()),
    ("files", |_| footprint::from_files()),
    ("zone", |_| zone::one_edit()),
    ("churn", |_| stress::churn()),
    ("slices", |_| stress::slices()),
    ("flood", |_| stress::flood()),
    ("workers", |_| stress::workers()),
    ("pods", |_| index::pods()),
    ("watchers", |_| index::watchers()),
    ("members", |_| members::fifty()),
    ("isolation", |_| isolation::compare()),
    ("lookup", |_| lookup::from_a_pod()),
    ("cpu", |api| cpu::compare(api)),
    ("rules", |api| rules::compare(api)),
    ("latency", |api| propagation::to_a_follower(api)),
    ("learners", |api| propagation::to_learners(api)),
    ("mirrors", |api| mirrors::tree(api)),
    ("memory", |api| footprint::beside_coredns(api)),
];

/// The comparison with an earlier program. It is part of `cpu`, and this name runs it alone.
const EARLIER: &str = "earlier";

fn main() -> ExitCode {
    let wanted: Vec<_> = std::env::args()
        .skip(1)
        .filter(|each| each != "--bench")
        .collect();
    let names = Vec::from_iter(PARTS.iter().map(|(name, _)| *name).chain([EARLIER]));
    if let Some(unknown) = wanted.iter().find(|each| !names.contains(&each.as_str())) {
        panic!("{unknown:?} is none of {names:?}");
    }
    let is_named = |name| wanted.iter().any(|each| each == name);
    let is_wanted = |name| wanted.is_empty() || is_named(name);
    let program = earlier::program().filter(|_| is_wanted("cpu") || is_named(EARLIER));
    assert!(
        program.is_some() || !is_named(EARLIER),
        "set {} to the path of an earlier bcsdns",
        earlier::VARIABLE
    );
    if ["cpu", "latency", "memory"].into_iter().any(is_wanted) {
        // Better now than half an hour from now.
        servers::current_coredns();
    }
    println!("{}", machine::describe());
    let api: LazyCell<RealApi> = LazyCell::new(RealApi::start);
    for (name, run) in PARTS {
        if is_wanted(name) {
            println!("\n## {name}\n");
            run(&api);
        }
    }
    if let Some(program) = program {
        println!("\n## {EARLIER}\n");
        earlier::compare(&program, &api);
    }
    u8::from(figures::MISSED_A_TARGET.load(Ordering::Relaxed)).into()
}
