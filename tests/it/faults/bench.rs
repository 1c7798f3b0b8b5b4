//! The servers of a series, and the means to start, stop and watch them.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;

use super::history::{Name, Run, Seen};
use super::traffic::{self, STEADY_NAMES, Target, Traffic};
use crate::support::group::Group;
use crate::support::kube::Cluster;
use crate::support::relay::Relay;
use crate::support::server::Server;
use crate::support::upstream::Upstream;
use crate::support::{eventually, wait_for};

pub const NODES: [&str; 3] = ["a", "b", "c"];
/// The last follows the others, which follow the replicas. Only they can reach the API server.
pub const MIRRORS: [&str; 3] = ["m", "n", "leaf"];

const RULES: &str = r#"
rewrite name regex ^renamed-(.*)\.test\.$ {1}.test. answer auto
template IN A made.test {
    match ^n(?P<n>\d+)\.made\.test\.$
    answer "{{ .Name }} 5 A 192.0.2.{{ .Group.n }}"
}
acl barred.test {
    block
}
"#;

pub struct Bench<'a> {
    pub cluster: Cluster,
    pub group: Group,
    pub mirrors: BTreeMap<&'static str, Server>,
    /// Where each mirror listens for others.
    pub mirror_addresses: BTreeMap<&'static str, String>,
    pub kubeconfig: String,
    pub traffic: &'a Traffic,
    pub api: Relay,
    pub upstream: Upstream,
    pub reloads: u32,
    /// Where each node listens for peers, and the relay that they reach it through.
    pub doors: BTreeMap<&'static str, (SocketAddr, Relay)>,
    pub runs: usize,
    /// It is never killed.
    pub spared: Option<&'static str>,
}

impl Bench<'_> {
    /// Always with the same flags, except that the very first start founds the group.
    pub fn start(&mut self, name: &'static str) {
        self.start_from(name, !self.group.directory(name).exists());
    }

    pub fn start_from(&mut self, name: &'static str, from_nothing: bool) {
        let (listen, door) = &self.doors[name];
        let mut flags = format!("--peer-listen {listen} --peer-advertise {}", door.address);
        for (_, door) in self.doors.values().filter(|_| self.runs > 0) {
            flags += &format!(" --join {}", door.address);
        }
        let node = (self.group).spawn(name, &Vec::from_iter(flags.split(' ')));
        self.watch(name, &node, from_nothing);
        self.group.nodes.insert(name.into(), node);
    }

    pub fn start_mirror(&mut self, name: &'static str) {
        let ([tops @ .., leaf], addresses) = (MIRRORS, &self.mirror_addresses);
        let doors = Vec::from_iter(self.doors.values().map(|it| it.1.address.to_string()));
        let mut flags = vec!["--conf", "Corefile", "--peer-listen", &addresses[name]];
        let parents = match name == leaf {
            true => {
                flags.extend(["--zones", "zones"]);
                tops.map(|top| &*addresses[top]).into()
            }
            false => {
                flags.extend(["--kubeconfig", &self.kubeconfig, "--resync", "4s"]);
                Vec::from_iter(doors.iter().map(String::as_str))
            }
        };
        let mirror = self.group.mirror(name, &parents, &flags);
        self.watch(name, &mirror, true);
        self.mirrors.insert(name, mirror);
    }

    fn watch(&mut self, name: &'static str, node: &Server, from_nothing: bool) {
        self.runs += 1;
        let target = Target {
            run: Run {
                number: self.runs,
                from_nothing,
            },
            dns: node.dns[0],
            http: node.http,
            running_since: Some(Instant::now()),
        };
        self.traffic.replicas.lock().unwrap().insert(name, target);
    }

    /// The replicas and mirrors that have a process.
    pub fn servers(&self) -> BTreeMap<&str, &Server> {
        let replicas = self.group.nodes.iter().map(|(name, it)| (&**name, it));
        (replicas.chain(self.mirrors.iter().map(|(name, it)| (*name, it)))).collect()
    }

    pub fn kill(&mut self, name: &str) {
        self.traffic.replicas.lock().unwrap().remove(name);
        if self.mirrors.remove(name).is_none() {
            self.group.kill(name);
        }
    }

    pub fn set_running(&self, name: &str, is_running: bool) {
        let mut replicas = self.traffic.replicas.lock().unwrap();
        let signal = if is_running {
            Signal::SIGCONT
        } else {
            Signal::SIGSTOP
        };
        self.servers()[name].process.signal(signal);
        replicas.get_mut(name).unwrap().running_since = is_running.then(Instant::now);
    }

    pub fn set_api_works(&self, works: bool) {
        *self.traffic.api_works_since.lock().unwrap() = works.then(Instant::now);
    }

    /// Keeps these disks slow until every node has served two changes in a row.
    pub fn delay_disks(&self, names: &[&str], delay: Duration) {
        names.iter().for_each(|it| self.group.disk(it).delay(delay));
        self.progress("");
        self.progress("");
        names.iter().for_each(|name| self.group.disk(name).mend());
    }

    /// Waits until the running nodes, but for one, serve a change made after now.
    #[track_caller]
    pub fn progress(&self, except: &str) {
        let wanted = self.traffic.round.load(SeqCst) + 2;
        for (name, node) in self.servers().into_iter().filter(|it| it.0 != except) {
            eventually(|| match traffic::ask(node.dns[0], Name::Steady(0)) {
                Some(Seen::Version(version)) if version >= wanted => Ok(()),
                other => Err(format!("{name} has {other:?}, not {wanted}")),
            });
        }
    }

    pub fn partition(&self, name: &str, inbound: bool, outbound: bool) {
        let caller = format!("peer {}", self.doors[name].1.address);
        for (&other, (_, door)) in &self.doors {
            match other == name {
                true => door.block(inbound.then_some("")),
                false => door.block(outbound.then_some(&caller)),
            }
        }
    }

    pub fn lead(&self, name: &str) -> String {
        eventually(|| self.group.admin(name, &format!("member transfer {name}")));
        self.group.settled(3)
    }

    /// A soak also judges each query by the rules of isolation, which needs an index of pods.
    pub fn write_corefile(&self) {
        let isolation = self.spared.map_or("", |_| "isolation audit");
        let corefile = format!(
            ". {{{RULES}{isolation}\nhosts /dev/null {{\n{} reloads.test\nfallthrough\n}}\nkubernetes cluster.local\n\
             bcsscheduler bcs.com {{\ncluster local\nfallthrough\n}}\nbcscustom bcscustom.com {{\nfallthrough\n}}\n\
             forward . {}\ncache {}\n}}",
            std::net::Ipv4Addr::from(self.reloads),
            self.upstream.flag(),
            30 + self.reloads % 2
        );
        self.group.home.write("Corefile", corefile);
    }

    /// Edits the Corefile, and waits for every node to apply it.
    pub fn reload(&mut self) {
        self.reloads += 1;
        self.write_corefile();
        for node in self.servers().values() {
            let seen = Some(Seen::Version(self.reloads));
            wait_for(seen, || {
                traffic::ask_for(node.dns[0], "renamed-reloads.test")
            });
            assert_eq!(node.ask("n7.made.test"), "NOERROR 192.0.2.7");
            assert_eq!(node.ask("a.barred.test"), "REFUSED");
            assert_eq!(
                node.ask(&format!("n{}.example.org", self.reloads % 10)),
                "NOERROR 198.51.100.1"
            );
        }
    }

    /// Every replica has the API server's objects, and no others.
    pub fn assert_converged(&self) {
        let columns = "custom-columns=:.metadata.name,:.spec.eps[0].containerIP";
        let list = [
            "-n",
            "shop",
            "get",
            "bcsendpoints",
            "--no-headers",
            "-o",
            columns,
        ];
        let list = self.cluster.kubectl(&list, "");
        let leader = &self.group.nodes[&self.group.settled(3)];
        for node in self.servers().values() {
            for (name, address) in list.lines().filter_map(|line| line.split_once(' ')) {
                let expected = format!("NOERROR {}", address.trim());
                wait_for(expected, || node.ask(&format!("{name}.shop")));
            }
            wait_for(list.lines().count(), || {
                node.source("bcsendpoints")["objects"].clone()
            });
            wait_for(true, || {
                node.status()["digest"] == leader.status()["digest"]
            });
        }
        assert!(list.lines().count() > STEADY_NAMES as usize);
    }
}
