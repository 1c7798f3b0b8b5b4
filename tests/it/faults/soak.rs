//! What one process uses over a long run, and whether that grows.

use std::fs;

use crate::support::group::Group;

/// Each with what it may gain from the second third of a run to the last, besides a tenth. The first third warms up.
const MEASURES: [(&str, f64); 3] = [("memory, MB", 1.0), ("descriptors", 2.0), ("disk, MB", 1.0)];

#[derive(Clone, Copy)]
pub struct Usage([f64; 3]);

impl Usage {
    pub fn of(group: &Group, node: &str) -> Self {
        let process = &group.nodes[node].process;
        let descriptors = fs::read_dir(format!("/proc/{}/fd", process.id()))
            .unwrap()
            .count();
        let files = fs::read_dir(group.home.path().join(node)).unwrap();
        let bytes: u64 = files
            .filter_map(|file| Some(file.ok()?.metadata().ok()?.len()))
            .sum();
        Self([
            process.memory("VmRSS"),
            descriptors as f64,
            bytes as f64 / 1e6,
        ])
    }
}

/// Prints the medians of each third, and returns the measures that grew.
pub fn growth(samples: &[Usage]) -> Vec<&'static str> {
    let grew = |(at, (name, slack)): (usize, (&'static str, f64))| {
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
        (thirds[2] > thirds[1] * 1.1 + slack).then_some(name)
    };
    MEASURES.into_iter().enumerate().filter_map(grew).collect()
}

#[test]
fn a_steady_leak_counts_as_growth_and_warming_up_or_a_sawtooth_does_not() {
    let samples = Vec::from_iter(
        (0..90)
            .map(f64::from)
            .map(|n| Usage([n.min(20.0) * 3.0, 30.0 + n / 3.0, n % 10.0])),
    );
    assert_eq!(growth(&samples), ["descriptors"]);
}
