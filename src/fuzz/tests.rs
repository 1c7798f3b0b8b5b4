use std::panic::catch_unwind;

use fastrand::Rng;

use super::{TARGETS, Target};
use crate::testing::random::seeds;

const INPUTS: usize = 1000;

fn check(target: &Target, input: &[u8]) -> bool {
    catch_unwind(|| (target.run)(input))
        .unwrap_or_else(|_| panic!("{}: b\"{}\"", target.name, input.escape_ascii()))
}

fn mutate(random: &mut Rng, samples: &[Vec<u8>]) -> Vec<u8> {
    let [mut input, other] = [(); 2].map(|()| random.choice(samples).unwrap().clone());
    for _ in 0..random.usize(1..3) {
        let (at, from) = (random.usize(..=input.len()), random.usize(..=other.len()));
        let (end, piece) = (
            (at + random.usize(..8)).min(input.len()),
            &other[from..(from + random.usize(..16)).min(other.len())],
        );
        match (random.u8(..8), input.get_mut(at)) {
            (0..=2, Some(byte)) => *byte ^= 1 << random.u8(..8),
            (3, Some(byte)) => *byte = *random.choice(b"\0\xff\xc0\n \"\\.*{}()9").unwrap(),
            (4, _) => input.truncate(at),
            (5, _) => drop(input.drain(at..end)),
            _ => drop(input.splice(at..end, piece.iter().copied())),
        }
    }
    input
}

#[test]
fn every_sample_is_usable_as_it_is() {
    // Some of the seeded queries are damaged on purpose, and their replies are errors.
    for target in TARGETS
        .iter()
        .filter(|it| !["query", "reply"].contains(&it.name))
    {
        for sample in (target.samples)() {
            let text = sample.escape_ascii().to_string();
            assert!(check(target, &sample), "{}: {text:.300}", target.name);
        }
    }
}

#[test]
fn every_parser_takes_or_refuses_damaged_input_and_what_it_takes_is_served() {
    for (target, seed) in itertools::iproduct!(&TARGETS, seeds(0..1)) {
        let (mut random, samples) = (Rng::with_seed(seed), (target.samples)());
        let usable = (0..INPUTS)
            .filter(|_| check(target, &mutate(&mut random, &samples)))
            .count();
        assert!(
            (INPUTS / 50..INPUTS).contains(&usable),
            "{}: {usable}",
            target.name
        );
    }
}

/// Each file is named for its target, and then for what is special about it.
#[test]
fn what_the_fuzzer_found_stays_harmless() {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cases/fuzz");
    for file in std::fs::read_dir(folder).unwrap().map(Result::unwrap) {
        let target = TARGETS
            .iter()
            .find(|target| file.file_name().to_str().unwrap().starts_with(target.name));
        check(target.unwrap(), &std::fs::read(file.path()).unwrap());
    }
}
