//! Several bcsdns processes in one raft group. Every start gets new ports.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::Command;

use super::disk::Disk;
use super::process::bcsdns;
use super::server::{Home, Server};
use super::{endpoint, eventually, wait_for};

pub struct Group {
    pub nodes: BTreeMap<String, Server>,
    pub home: Home,
    /// Nodes that are started from now on run this.
    pub program: fn() -> Command,
    /// What every node is given.
    flags: Vec<String>,
    has_faulty_disks: bool,
}

impl Group {
    /// No nodes yet. They share one working directory, and so one folder `zones`.
    pub fn new(flags: &[&str]) -> Self {
        Self {
            nodes: BTreeMap::new(),
            home: Home::new(),
            program: bcsdns,
            flags: flags.iter().map(|&flag| flag.into()).collect(),
            has_faulty_disks: false,
        }
    }

    /// Lets [`Self::disk`] slow down the nodes that are started from now on.
    pub fn with_faulty_disks(mut self) -> Self {
        self.has_faulty_disks = true;
        self
    }

    pub fn directory(&self, name: &str) -> PathBuf {
        self.home.path().join(name)
    }

    pub fn disk(&self, name: &str) -> Disk {
        assert!(self.has_faulty_disks);
        Disk::of(&self.directory(name))
    }

    /// The voters `a`, `b` and `c`, which have settled.
    pub fn of_three(mut self) -> Self {
        for name in ["a", "b", "c"] {
            self.start(name, &[]);
        }
        self.settled(3);
        self
    }

    /// Starts a node that joins through every running one.
    pub fn start(&mut self, name: &str, flags: &[&str]) -> &Server {
        let peers: Vec<_> = self.nodes.values().map(|node| node.peer.clone()).collect();
        let join = peers.iter().flat_map(|peer| ["--join", peer]);
        let server = self.spawn(name, &join.chain(flags.iter().copied()).collect::<Vec<_>>());
        self.nodes
            .entry(name.into())
            .insert_entry(server)
            .into_mut()
    }

    /// Starts a node that is not counted among the running ones. Its data directory is `name`.
    pub fn spawn(&self, name: &str, flags: &[&str]) -> Server {
        let own = self
            .flags
            .iter()
            .map(String::as_str)
            .chain(["--data-dir", name]);
        let flags = Vec::from_iter(own.chain(flags.iter().copied()));
        let mut command = self.home.prepare((self.program)(), &flags);
        command.env("BCSDNS_NODE_ID", name);
        if self.has_faulty_disks {
            self.disk(name).attach(&mut command);
        }
        Server::spawn(command.env("BCSDNS_PEER_LISTEN", "127.0.0.1:0"))
    }

    pub fn kill(&mut self, name: &str) {
        self.nodes.remove(name).unwrap();
    }

    pub fn wipe(&self, name: &str) {
        std::fs::remove_dir_all(self.directory(name)).unwrap();
    }

    /// Waits until all running nodes are ready, follow one leader and know of this many voters.
    /// Returns the leader.
    #[track_caller]
    pub fn settled(&self, voters: usize) -> String {
        eventually(|| {
            let all: Vec<_> = self.nodes.values().map(Server::status).collect();
            let leader = all[0]["leader"]
                .as_str()
                .filter(|l| self.nodes.contains_key(*l));
            let agrees = |status: &serde_json::Value| {
                let members = status["members"].as_array().unwrap();
                status["leader"].as_str() == leader
                    && status["ready"] == true
                    && status["role"] != "detached"
                    && status.get("joinError").is_none()
                    && members.iter().filter(|m| m["voter"] == true).count() == voters
            };
            let leader = leader.filter(|_| all.iter().all(agrees));
            leader
                .map(Into::into)
                .ok_or_else(|| serde_json::to_string(&all).unwrap())
        })
    }

    pub fn others(&self, than: &str) -> Vec<String> {
        self.nodes.keys().filter(|n| *n != than).cloned().collect()
    }

    /// Gives the service `web` this address in the folder, and waits for every node to serve it.
    #[track_caller]
    pub fn publish(&self, address: &str) {
        self.home
            .write("zones/web.yaml", endpoint("web", &[address]));
        for node in self.nodes.values() {
            wait_for(format!("NOERROR {address}"), || node.ask("web.shop.svc"));
        }
    }

    /// Logs enough for the log to be compacted past any node that is down.
    pub fn outgrow_the_log(&self) {
        let node = self.nodes.values().next().unwrap();
        for _ in 0..5 {
            // Only records that differ are logged, so each has the mark.
            let mark = fastrand::u32(..);
            let text = format!("{mark:x>250} ").repeat(200);
            let records: String = (0..24).map(|n| format!("t{n} TXT {text}\n")).collect();
            let address = std::net::Ipv4Addr::from(mark);
            let zone = format!("@ SOA ns me 1 2 3 4 5\nmark A {address}\n{records}");
            self.home.write("zones/big.test.zone", zone);
            wait_for(format!("NOERROR {address}"), || node.ask("mark.big.test"));
        }
    }

    /// Runs a command against one node. Returns what it printed, or its error.
    pub fn admin(&self, node: &str, words: &str) -> Result<String, String> {
        self.run(&format!("{words} --http {}", self.nodes[node].http))
    }

    pub fn run(&self, words: &str) -> Result<String, String> {
        let mut command = bcsdns();
        let output = command
            .current_dir(self.home.path())
            .args(words.split(' '))
            .output();
        let (output, text) = (output.unwrap(), |bytes| String::from_utf8(bytes).unwrap());
        match output.status.success() {
            true => Ok(text(output.stdout)),
            false => Err(text(output.stderr)),
        }
    }
}
