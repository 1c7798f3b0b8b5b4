//! libFuzzer's entry point, which only `scripts/fuzz` builds. It puts the target's samples into the folder `corpus`.
#![no_main]

use std::sync::LazyLock;

use bcsdns::fuzz::{TARGETS, Target};

static TARGET: LazyLock<&Target> = LazyLock::new(|| {
    let name = std::env::var("BCSDNS_FUZZ_TARGET").unwrap();
    TARGETS
        .iter()
        .find(|target| target.name == name)
        .expect("no such target")
});

libfuzzer_sys::fuzz_target!(
    init: for (number, sample) in (TARGET.samples)().iter().enumerate() {
        std::fs::write(format!("corpus/sample-{number}"), sample).unwrap();
    },
    |input: &[u8]| _ = (TARGET.run)(input)
);
