//! Cores, and what a process has used.

use std::fs;
use std::sync::LazyLock;
use std::time::Duration;

use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::time::clock_getcpuclockid;
use nix::unistd::Pid;

use crate::support::process::Process;

pub struct Cores {
    pub server: usize,
    pub load: usize,
}

pub static CORES: LazyLock<Cores> = LazyLock::new(|| {
    let allowed = sched_getaffinity(Pid::this()).unwrap();
    let mut cores = (0..CpuSet::count()).filter(|&core| allowed.is_set(core) == Ok(true));
    let (server, load) = cores.next().zip(cores.next()).expect("two cores");
    Cores { server, load }
});

/// Threads and processes that `work` starts stay on `cores` too.
pub fn on<T: Send>(cores: &[usize], work: impl FnOnce() -> T + Send) -> T {
    let mut set = CpuSet::new();
    cores.iter().for_each(|&core| set.set(core).unwrap());
    let pinned = || {
        sched_setaffinity(Pid::from_raw(0), &set).unwrap();
        work()
    };
    std::thread::scope(|scope| scope.spawn(pinned).join().unwrap())
}

fn field(path: &str, key: &str) -> String {
    let text = fs::read_to_string(path).unwrap();
    let line = text.lines().find(|line| line.starts_with(key));
    let value = line.and_then(|line| line.split_once(':'));
    value.map_or("unknown", |(_, value)| value.trim()).into()
}

pub fn describe() -> String {
    let kernel = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap();
    let (model, speed) = (
        field("/proc/cpuinfo", "model name"),
        field("/proc/cpuinfo", "cpu MHz"),
    );
    format!("{model} at {speed} MHz, Linux {}", kernel.trim())
}

/// User and system time of all its threads, and of its children: NSD forks.
pub fn cpu_time(process: &Process) -> Duration {
    fn of(id: &str) -> Duration {
        let clock = clock_getcpuclockid(Pid::from_raw(id.parse().unwrap())).unwrap();
        let children = fs::read_to_string(format!("/proc/{id}/task/{id}/children")).unwrap();
        Duration::from(clock.now().unwrap()) + children.split_whitespace().map(of).sum::<Duration>()
    }
    of(&process.id())
}

/// The share of a core that it uses while `work` runs, in per cent.
pub fn cpu_share(process: &Process, work: impl FnOnce()) -> f64 {
    let (before, started) = (cpu_time(process), std::time::Instant::now());
    work();
    100.0 * (cpu_time(process) - before).as_secs_f64() / started.elapsed().as_secs_f64()
}
