//! A running bcsdns.

use std::net::SocketAddr;
use std::path::Path;
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use super::dns::{self, Transport};
use super::process::{Process, bcsdns};
use super::{eventually, wait_for};

/// A working directory, with an empty folder `zones`. The data directory goes there too.
pub struct Home(TempDir);

impl Home {
    pub fn new() -> Self {
        let home = Self(tempfile::tempdir().unwrap());
        std::fs::create_dir(home.path().join("zones")).unwrap();
        home
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    /// Replaces a file in one step.
    pub fn write(&self, file: &str, text: impl AsRef<[u8]>) {
        let new = self.path().join("new");
        std::fs::write(&new, text).unwrap();
        std::fs::rename(new, self.path().join(file)).unwrap();
    }

    /// `bcsdns serve` on free ports, unless `flags` choose others.
    pub fn command(&self, flags: &[&str]) -> Command {
        self.prepare(bcsdns(), flags)
    }

    /// The same, from a command that runs bcsdns with the arguments added to it.
    pub fn prepare(&self, mut command: Command, flags: &[&str]) -> Command {
        command.current_dir(self.path()).arg("serve").args(flags);
        command.env("BCSDNS_LISTEN", "127.0.0.1:0");
        command.env("BCSDNS_HTTP", "127.0.0.1:0");
        command.env("BCSDNS_LOG_FORMAT", "json");
        command
    }

    /// Returns once the ports are open, ready or not.
    pub fn start(&self, flags: &[&str]) -> Server {
        Server::spawn(&mut self.command(flags))
    }

    /// Ready, and serving the folder `zones`.
    pub fn serve_zones(&self, flags: &[&str]) -> Server {
        self.start(&[&["--zones", "zones"], flags].concat()).ready()
    }

    /// The same with this Corefile, whose first port is replaced by a free one.
    pub fn serve_corefile(&self, text: &str) -> Server {
        self.write("Corefile", text);
        self.serve_zones(&["--conf", "Corefile"])
    }
}

pub struct Server {
    pub process: Process,
    pub dns: Vec<SocketAddr>,
    pub http: SocketAddr,
    /// Empty without a peer listener.
    pub peer: String,
}

fn log_of(process: &Process) -> impl Iterator<Item = Value> + use<> {
    let output = process.output();
    let lines = output.lines().filter_map(|line| line.parse().ok());
    lines.collect::<Vec<_>>().into_iter()
}

impl Server {
    pub fn spawn(command: &mut Command) -> Self {
        let mut process = Process::spawn(command);
        let line = eventually(|| {
            assert_eq!(process.exited(), None, "bcsdns did not start");
            let found = log_of(&process).find(|line| line["message"] == "listening");
            found.ok_or("not listening")
        });
        let dns = line["dns"].as_str().unwrap().split(',');
        Self {
            dns: dns.map(|address| address.parse().unwrap()).collect(),
            http: line["http"].as_str().unwrap().parse().unwrap(),
            peer: line["peer"].as_str().unwrap_or_default().into(),
            process,
        }
    }

    pub fn ready(self) -> Self {
        wait_for(200, || self.get("/ready").0);
        self
    }

    /// The log lines that have `text` in them.
    pub fn logged(&self, text: &str) -> Vec<Value> {
        let lines = log_of(&self.process);
        lines.filter(|l| l.to_string().contains(text)).collect()
    }

    pub fn request(&self, method: &str, path: &str) -> (u16, String) {
        super::http(self.http, method, path, "").unwrap()
    }

    pub fn get(&self, path: &str) -> (u16, String) {
        self.request("GET", path)
    }

    pub fn status(&self) -> Value {
        self.json("/v1/status")
    }

    #[track_caller]
    pub fn json(&self, path: &str) -> Value {
        let (status, body) = self.get(path);
        assert_eq!(status, 200, "{path}: {body}");
        body.parse().unwrap()
    }

    /// The names in a list, such as `pods?nodeName=a`, with spaces between them.
    #[track_caller]
    pub fn names(&self, list: &str) -> String {
        let page = self.json(&format!("/v1/{list}"));
        let items = page["items"].as_array().unwrap().iter();
        Vec::from_iter(items.map(|item| item["name"].as_str().unwrap())).join(" ")
    }

    /// A command against this server, such as `get pods`.
    pub fn command(&self, words: &str) -> Command {
        let mut command = bcsdns();
        command
            .args(words.split(' '))
            .args(["--http", &self.http.to_string()]);
        command
    }

    /// What that command prints, with single spaces.
    pub fn run(&self, words: &str) -> String {
        let output = self.command(words).output().unwrap();
        let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        Vec::from_iter(
            text.lines()
                .map(|line| Vec::from_iter(line.split_whitespace()).join(" ")),
        )
        .join("\n")
    }

    /// One source's part of the status.
    pub fn source(&self, name: &str) -> Value {
        self.status_item("sources", "name", name)
    }

    /// One cluster's.
    pub fn cluster(&self, id: &str) -> Value {
        self.status_item("clusters", "id", id)
    }

    fn status_item(&self, list: &str, key: &str, value: &str) -> Value {
        let status = self.status();
        let mut items = status[list].as_array().unwrap().iter();
        items
            .find(|item| item[key] == value)
            .cloned()
            .unwrap_or_default()
    }

    /// The sum of the series called `name` that have all of `labels`, such as `type="A"`.
    #[track_caller]
    pub fn metric(&self, name: &str, labels: &[&str]) -> f64 {
        let text = self.get("/metrics").1;
        let values: Vec<f64> = (text.lines())
            .filter_map(|line| line.strip_prefix(name))
            .filter(|rest| rest.starts_with(['{', ' ']))
            .filter(|rest| labels.iter().all(|label| rest.contains(label)))
            .map(|rest| rest.rsplit(' ').next().unwrap().parse().unwrap())
            .collect();
        assert!(!values.is_empty(), "no series {name} {labels:?}");
        values.iter().sum()
    }

    /// Each row is a name, a type, `=>` and the outcome, which UDP and TCP must both give.
    #[track_caller]
    pub fn check(&self, table: &str) {
        dns::check(self.dns[0], table);
    }

    /// The outcome of an A query over UDP, such as `NOERROR 192.0.2.1`.
    pub fn ask(&self, name: &str) -> String {
        dns::ask(self.dns[0], Transport::Udp, name, "A")
    }
}
