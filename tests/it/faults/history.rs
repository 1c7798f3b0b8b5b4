//! What the replicas answered, and the guarantees that it must show.

use std::collections::BTreeMap;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Name {
    /// Exists throughout, and its version only rises.
    Steady(u32),
    /// Is created once and deleted once.
    Passing(u32),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Seen {
    Version(u32),
    Denied,
    Failed,
}

/// One life of one process.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Run {
    pub number: usize,
    /// It began with an empty disk, so it may fail until it first answers.
    pub from_nothing: bool,
}

/// A run's queries are made one after another, and stand in that order.
pub type Observation = (Run, Name, Seen);

pub fn violations(history: &[Observation]) -> Vec<String> {
    let (mut last, mut answering) = (BTreeMap::new(), BTreeMap::new());
    let mut found = Vec::new();
    for (at, &(run, name, seen)) in history.iter().enumerate() {
        let answers = answering.entry(run).or_insert(!run.from_nothing);
        // How far the name has come: for a passing one, 0 before, 1 during and 2 after its life.
        let before = last.get(&(run, name)).copied().unwrap_or(0);
        let now = match (name, seen) {
            (_, Seen::Failed) if !*answers => continue,
            (_, Seen::Failed) => Err("a replica that has records fails no query"),
            (Name::Steady(_), Seen::Denied) => Err("a name that exists is never denied"),
            (Name::Steady(_), Seen::Version(version)) => Ok(version),
            (Name::Passing(_), Seen::Version(_)) => Ok(1),
            (Name::Passing(_), Seen::Denied) => Ok(if before == 0 { 0 } else { 2 }),
        };
        *answers = true;
        let forwards = |now| {
            (now >= before)
                .then_some(now)
                .ok_or("answers never go backwards")
        };
        match now.and_then(forwards) {
            Ok(now) => _ = last.insert((run, name), now),
            Err(broken) => found.push(format!("{broken}: at {at}, {run:?} {name:?} {seen:?}")),
        }
    }
    found
}

#[test]
fn the_checker_names_each_broken_guarantee_and_passes_what_is_allowed() {
    use Name::{Passing, Steady};
    use Seen::{Denied, Failed, Version};
    let check = |from_nothing, name, seen: &[Seen]| {
        let run = Run {
            number: 0,
            from_nothing,
        };
        let history: Vec<_> = seen.iter().map(|&seen| (run, name, seen)).collect();
        violations(&history).concat()
    };
    assert_eq!(
        check(
            true,
            Steady(0),
            &[Failed, Version(1), Version(1), Version(3)]
        ),
        ""
    );
    assert_eq!(
        check(false, Passing(0), &[Denied, Version(0), Denied, Denied]),
        ""
    );
    for (from_nothing, name, seen, expected) in [
        (true, Steady(0), &[Denied][..], "never denied"),
        (
            false,
            Steady(0),
            &[Version(2), Version(1)],
            "never go backwards",
        ),
        (
            false,
            Passing(0),
            &[Version(0), Denied, Version(0)],
            "never go backwards",
        ),
        (false, Steady(0), &[Failed], "fails no query"),
        (true, Steady(0), &[Version(1), Failed], "fails no query"),
    ] {
        assert!(
            check(from_nothing, name, seen).contains(expected),
            "{seen:?}"
        );
    }

    let run = |number| Run {
        number,
        from_nothing: false,
    };
    let restarted = [
        (run(0), Steady(0), Version(2)),
        (run(1), Steady(0), Version(1)),
    ];
    assert_eq!(violations(&restarted), [""; 0]);
}
