//! libFuzzer's entry point, as `scripts/fuzz` builds it. It puts the target's samples into the folder `corpus`.
#![cfg_attr(fuzzing, no_main)]

#[cfg(not(fuzzing))]
fn main() -> Result<(), &'static str> {
    Err("run scripts/fuzz")
}

#[cfg(fuzzing)]
static TARGET: std::sync::LazyLock<&bcsdns::fuzz::Target> = std::sync::LazyLock::new(|| {
    let name = std::env::var("BCSDNS_FUZZ_TARGET").unwrap();
    let mut all = bcsdns::fuzz::TARGETS.iter();
    all.find(|target| target.name == name)
        .expect("no such target")
});

#[cfg(fuzzing)]
libfuzzer_sys::fuzz_target!(
    init: for (number, sample) in (TARGET.samples)().iter().enumerate() {
        std::fs::write(format!("corpus/sample-{number}"), sample).unwrap();
    },
    |input: &[u8]| {
        (TARGET.run)(input);
    }
);
