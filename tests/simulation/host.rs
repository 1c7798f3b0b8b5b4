//! A simulated machine, as the preloaded library lets the test control it.

use std::net::Ipv4Addr;
use std::process::{Child, Command};
use std::time::Duration;

use nix::sys::signal::Signal;

/// In the order of `enum request` in preload/world.c.
enum Request {
    /// Sets the address, and returns the number of the next process's first thread.
    Admit,
    /// Waits in real time until that process has loaded the library.
    AwaitStart,
    /// Its process has been killed.
    Forget,
    Freeze,
    FreezeInSync,
    IsFrozen,
    Signal,
    /// Returns -1 while the process runs.
    ExitStatus,
    SetWallClock,
    DelaySyncs,
    FailDisk,
    Trace,
}

/// It runs one process at a time.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Host(pub u8);

impl Host {
    /// The test's own, which is also that of the API server.
    pub const TEST: Self = Self(0);

    #[allow(unsafe_code)]
    fn ask(self, request: Request, value: i64) -> i64 {
        const SIMULATION: libc::c_long = 100_000;
        // SAFETY: the library takes only these numbers, and the kernel knows no such call.
        unsafe { libc::syscall(SIMULATION, request as i64, i64::from(self.0), value) }
    }

    pub fn start(self, command: &mut Command, address: Ipv4Addr) -> Child {
        let thread = self.ask(Request::Admit, address.to_bits().into());
        let library = std::env::var_os("LD_PRELOAD").unwrap();
        command.env_clear().env("LD_PRELOAD", library);
        command.env("SIMULATION_THREAD", format!("{thread:04}"));
        let child = command.spawn().unwrap();
        self.ask(Request::AwaitStart, 0);
        child
    }

    pub fn kill(self, mut process: Child) {
        process.kill().unwrap();
        process.wait().unwrap();
        self.ask(Request::Forget, 0);
    }

    /// None of its threads runs meanwhile, so to them the monotonic clock jumps.
    pub fn set_frozen(self, is_frozen: bool) {
        self.ask(Request::Freeze, is_frozen.into());
    }

    /// Has it freeze in the middle of that many syncs from now. Zero calls that off.
    pub fn freeze_in_sync(self, syncs: u8) {
        self.ask(Request::FreezeInSync, syncs.into());
    }

    pub fn is_frozen(self) -> bool {
        self.ask(Request::IsFrozen, 0) != 0
    }

    pub fn signal(self, signal: Signal) {
        self.ask(Request::Signal, signal as i64);
    }

    pub fn exit_status(self) -> Option<u8> {
        self.ask(Request::ExitStatus, 0).try_into().ok()
    }

    /// Sets its wall clock so many seconds ahead of the others'.
    pub fn set_wall_clock(self, seconds: i64) {
        self.ask(Request::SetWallClock, seconds * 1_000_000_000);
    }

    /// It also holds for a sync that is already waiting.
    pub fn delay_syncs(self, delay: Duration) {
        self.ask(Request::DelaySyncs, delay.as_nanos() as i64);
    }

    pub fn set_disk_fails(self, fails: bool) {
        self.ask(Request::FailDisk, fails.into());
    }
}

/// A hash of which thread has had each turn so far, and when.
pub fn trace() -> u64 {
    Host::TEST.ask(Request::Trace, 0) as u64
}
