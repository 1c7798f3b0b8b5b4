//! What one process uses over a long run, and whether that grows.

use std::fs;

use crate::support::group::Group;

/// What a measure may do and not count as a leak.
#[derive(Clone, Copy)]
enum Allowance {
    /// Its median may gain a tenth and so much from the second third of a run to the last. The first third warms up.
    Gain(f64),
    /// It may never be above this.
    Peak(f64),
}

const MEASURES: [(&str, Allowance); 4] = [
    ("memory, MB", Allowance::Gain(1.0)),
    ("descriptors", Allowance::Gain(2.0)),
    // redb doubles its file for a burst, and shrinks it only if the pages at its end happen to be free. So its median
    // tells when the last burst was. That of `outgrow_the_log` fits 18 MB, even if none of it is purged in time.
    ("database, MB", Allowance::Peak(20.0)),
    ("other files, MB", Allowance::Gain(1.0)),
];

#[derive(Clone, Copy)]
pub struct Usage([f64; MEASURES.len()]);

impl Usage {
    pub fn of(group: &Group, node: &str) -> Self {
        let process = &group.nodes[node].process;
        let descriptors = fs::read_dir(format!("/proc/{}/fd", process.id()))
            .unwrap()
            .count();
        let (mut database, mut others) = (0.0, 0.0);
        for file in fs::read_dir(group.home.path().join(node)).unwrap() {
            let file = file.unwrap();
            // An old snapshot may be gone by now.
            let megabytes = file.metadata().map_or(0.0, |it| it.len() as f64 / 1e6);
            match file.file_name() == "raft.redb" {
                true => database += megabytes,
                false => others += megabytes,
            }
        }
        Self([
            process.memory("VmRSS"),
            descriptors as f64,
            database,
            others,
        ])
    }
}

/// Prints the medians of each third, and returns the measures that grew.
pub fn growth(samples: &[Usage]) -> Vec<&'static str> {
    let grew = |(at, (name, allowance)): (usize, (&'static str, Allowance))| {
        let thirds = Vec::from_iter(samples.chunks(samples.len().div_ceil(3)).map(|third| {
            let mut values = Vec::from_iter(third.iter().map(|usage| usage.0[at]));
            values.sort_by(f64::total_cmp);
            values[values.len() / 2]
        }));
        let peak = samples.iter().map(|usage| usage.0[at]).fold(0.0, f64::max);
        println!(
            "{name}: {thirds:.1?} in {} samples, and at most {peak:.1}",
            samples.len()
        );
        let is_over = match allowance {
            Allowance::Gain(slack) => thirds[2] > thirds[1] * 1.1 + slack,
            Allowance::Peak(limit) => peak > limit,
        };
        is_over.then_some(name)
    };
    MEASURES.into_iter().enumerate().filter_map(grew).collect()
}

#[test]
fn a_steady_leak_counts_as_growth_and_warming_up_a_sawtooth_or_a_late_burst_does_not() {
    let growth_of = |usage: fn(f64) -> [f64; 4]| {
        let samples = (0..90).map(|n| Usage(usage(f64::from(n))));
        growth(&Vec::from_iter(samples))
    };
    let sound = |n: f64| {
        let database = if n < 65.0 { 2.3 } else { 8.9 };
        [n.min(20.0) * 3.0, 30.0, database, n % 10.0]
    };
    assert_eq!(growth_of(sound), [""; 0]);
    let leaky = |n: f64| [60.0 + n, 30.0 + n / 3.0, n / 4.0, n / 10.0];
    assert_eq!(growth_of(leaky), MEASURES.map(|(name, _)| name));
}
