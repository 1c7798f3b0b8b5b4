//! Runs one seed in a process of its own, and reads what came of it.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use nix::sched::{CpuSet, sched_getaffinity};
use nix::unistd::Pid;

use crate::scenario::{FAILURE, SUMMARY, Summary};

const SEED: &str = "SIMULATION_SEED";
const FAULTS: &str = "SIMULATION_FAULTS";
const PROGRAM: &str = "BCSDNS_TEST_PROGRAM";

static LIBRARY: LazyLock<PathBuf> = LazyLock::new(|| {
    let library = Path::new(env!("CARGO_TARGET_TMPDIR")).join("simulation.so");
    // Another run of the tests may be using the old one.
    let new = library.with_extension(std::process::id().to_string());
    let sources = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/simulation/preload/*.c");
    let mut cc = Command::new("cc");
    cc.args(["-O2", "-Wall", "-Wextra", "-shared", "-fPIC", "-o"]);
    cc.arg(&new).args(glob::glob(sources).unwrap().flatten());
    assert!(cc.arg("-ldl").status().expect("cc").success());
    fs::rename(new, &library).unwrap();
    library
});

/// The bcsdns that is simulated.
pub fn program() -> PathBuf {
    let given = std::env::var_os(PROGRAM).map(|path| fs::canonicalize(path).expect(PROGRAM));
    given.unwrap_or(env!("CARGO_BIN_EXE_bcsdns").into())
}

/// Those that this process may use.
pub fn cores() -> Vec<usize> {
    let allowed = sched_getaffinity(Pid::this()).unwrap();
    Vec::from_iter((0..CpuSet::count()).filter(|&core| allowed.is_set(core).unwrap()))
}

#[derive(Clone, Copy)]
pub struct Simulation {
    pub seed: u64,
    pub faults: usize,
}

pub struct Passed {
    pub summary: Summary,
    /// The seed and its summary, for people.
    pub line: String,
    /// Of the history, the story of the faults and each server's log, by file name.
    pub digests: BTreeMap<String, u64>,
}

impl Simulation {
    pub fn of_this_process() -> Self {
        let number = |name| std::env::var(name).expect("no simulation runs");
        Self {
            seed: number(SEED).parse().unwrap(),
            faults: number(FAULTS).parse().unwrap(),
        }
    }

    /// The error names the seed and the guarantee that broke. Its folder is then kept.
    pub fn run(self, test: &str, core: usize) -> Result<Passed, String> {
        let Self { seed, faults } = self;
        let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("{test}/{seed}"));
        let _ = fs::remove_dir_all(&folder);
        fs::create_dir_all(&folder).unwrap();
        let story = File::create(folder.join("story")).unwrap();
        // Hash tables take their seeds from addresses, so those must be the same on every run. On one
        // core, passing the turn is cheap.
        let status = Command::new("taskset")
            .args(["--cpu-list", &core.to_string()])
            .args(["setarch", "--addr-no-randomize", "env", "-i"])
            .arg(format!("LD_PRELOAD={}", LIBRARY.display()))
            .arg(format!("{PROGRAM}={}", program().display()))
            .args([format!("{SEED}={seed}"), format!("{FAULTS}={faults:09}")])
            .arg(std::env::current_exe().unwrap())
            .args(["inside_the_simulation", "--ignored", "--nocapture"])
            .args(["--test-threads=1", "--quiet"])
            .current_dir(&folder)
            .stdout(story.try_clone().unwrap())
            .stderr(story)
            .status()
            .expect("taskset");

        let read = |file| fs::read_to_string(folder.join(file));
        let (true, Ok(summary)) = (status.success(), read(SUMMARY)) else {
            let story = read("story").unwrap();
            let cause = read(FAILURE).unwrap_or_else(|_| story.lines().last().unwrap_or("").into());
            return Err(format!(
                "seed {seed}: {cause}\n  The story, the history and the logs are in {}. To replay \
                 it with this build, set BCSDNS_TEST_SEEDS={seed}..{} BCSDNS_TEST_FAULTS={faults}",
                folder.display(),
                seed + 1
            ));
        };
        let summary: Summary = serde_json::from_str(&summary).unwrap();
        let files = fs::read_dir(&folder).unwrap().flatten();
        let digest = |file: fs::DirEntry| {
            let hash = xxhash_rust::xxh3::xxh3_64(&fs::read(file.path()).ok()?);
            Some((file.file_name().into_string().unwrap(), hash))
        };
        let digests = BTreeMap::from_iter(files.filter_map(digest));
        fs::remove_dir_all(&folder).unwrap();
        Ok(Passed {
            line: format!(
                "seed {seed}: {summary}; history {:016x}",
                digests["history"]
            ),
            summary,
            digests,
        })
    }
}
