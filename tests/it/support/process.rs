//! A child process that ends with the test, and whose output is shown if the test fails.

use std::fs;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tempfile::NamedTempFile;

use super::eventually;

pub struct Process {
    child: Child,
    output: NamedTempFile,
}

/// A command that inherits no setting of bcsdns and no proxy.
pub fn command(program: &str) -> Command {
    let mut command = Command::new(program);
    for (name, _) in std::env::vars_os() {
        let upper = name.to_string_lossy().to_uppercase();
        if upper.starts_with("BCSDNS_") || upper.starts_with("KUBE") || upper.ends_with("_PROXY") {
            command.env_remove(name);
        }
    }
    command
}

pub fn bcsdns() -> Command {
    command(env!("CARGO_BIN_EXE_bcsdns"))
}

/// The folder with the last release's files and its program, which `scripts/released` makes.
pub fn released_folder() -> PathBuf {
    let folder = std::env::var_os("BCSDNS_TEST_RELEASED");
    folder.expect("run scripts/released").into()
}

pub fn released_bcsdns() -> Command {
    command(released_folder().join("bcsdns").to_str().unwrap())
}

/// bcsdns under these options of `ulimit`. A write past the limit on a file's size fails, as on a full disk.
pub fn limited(options: &str) -> Command {
    let mut bash = command("bash");
    bash.args([
        "-c",
        &format!("trap '' XFSZ; ulimit {options} && exec \"$0\" \"$@\""),
        env!("CARGO_BIN_EXE_bcsdns"),
    ]);
    bash
}

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        let output = NamedTempFile::new().unwrap();
        let file = || output.as_file().try_clone().unwrap();
        let child = command.stdin(Stdio::null()).stdout(file()).stderr(file());
        let child = child.spawn();
        let child = child.unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
        Self { child, output }
    }

    pub fn output(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.output.path()).unwrap()).into_owned()
    }

    pub fn id(&self) -> String {
        self.child.id().to_string()
    }

    /// In MB of 10⁶ bytes. `key` is `VmRSS` for now, or `VmHWM` for the peak.
    pub fn memory(&self, key: &str) -> f64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.id())).unwrap();
        let line = status.lines().find(|line| line.starts_with(key)).unwrap();
        line.split_whitespace()
            .nth(1)
            .unwrap()
            .parse::<f64>()
            .unwrap()
            * 1024.0
            / 1e6
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.child.id() as i32), signal).unwrap();
    }

    pub fn exited(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().unwrap()
    }

    pub fn wait(&mut self) -> ExitStatus {
        eventually(|| self.exited().ok_or("still running"))
    }
}

impl Drop for Process {
    /// SIGKILL.
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            let output = self.output();
            let lines: Vec<_> = output.lines().collect();
            eprintln!(
                "---\n{}",
                lines[lines.len().saturating_sub(25)..].join("\n")
            );
        }
    }
}
