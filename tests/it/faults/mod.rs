//! Three replicas, a tree of mirrors and a real API server, under constant changes, writes and queries and a seeded
//! series of faults. Each fault lasts until the replicas that should go on have been seen to.
//!
//! `BCSDNS_TEST_FAULTS` and `BCSDNS_TEST_SEED` choose a longer or another series. `BCSDNS_TEST_SOAK=1m` spaces the faults
//! that far apart, spares one node, and checks that what it uses stays flat.

mod history;
mod soak;
mod traffic;
mod writes;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;

use crate::support::disk::{self, HUNG};
use crate::support::group::Group;
use crate::support::kube::{Cluster, own_address};
use crate::support::relay::Relay;
use crate::support::server::Server;
use crate::support::upstream::Upstream;
use crate::support::{Raise, eventually, wait_for};
use history::{Name, Run, Seen};
use traffic::{STEADY_NAMES, Target, Traffic};

const NODES: [&str; 3] = ["a", "b", "c"];
/// The last follows the others, which follow the replicas. Only they can reach the API server.
const MIRRORS: [&str; 3] = ["m", "n", "leaf"];

#[derive(Debug, Clone, Copy)]
enum Fault {
    KillLeader,
    KillFollower,
    KillAll,
    Stop,
    Partition,
    /// The others' calls do not reach the node, while its own reach them.
    PartitionInbound,
    PartitionOutbound,
    WipeDisk,
    FallBehind,
    ApiOutage,
    ExpireWatch,
    SilenceWatch,
    SlowDisks,
    HangDisk,
    HangAllDisks,
    DamageDisk,
    SlowLink,
    KillMirror,
    StopMirror,
    /// Every replica stays down until the mirrors have gone on without them.
    KillGroup,
}

const FAULTS: [Fault; 20] = {
    use Fault::*;
    [
        KillLeader,
        KillFollower,
        KillAll,
        Stop,
        Partition,
        PartitionInbound,
        PartitionOutbound,
        WipeDisk,
        FallBehind,
        ApiOutage,
        ExpireWatch,
        SilenceWatch,
        SlowDisks,
        HangDisk,
        HangAllDisks,
        DamageDisk,
        SlowLink,
        KillMirror,
        StopMirror,
        KillGroup,
    ]
};

fn corefile(edition: u32, upstream: &Upstream) -> String {
    format!(
        ". {{\nhosts /dev/null {{\n{} reloads.test\nfallthrough\n}}\nkubernetes cluster.local\n\
         bcsscheduler bcs.com {{\ncluster local\nfallthrough\n}}\nbcscustom bcscustom.com {{\nfallthrough\n}}\nforward . {}\ncache {}\n}}",
        std::net::Ipv4Addr::from(edition),
        upstream.flag(),
        30 + edition % 2
    )
}

struct Bench<'a> {
    cluster: Cluster,
    group: Group,
    mirrors: BTreeMap<&'static str, Server>,
    /// Where each mirror listens for others.
    mirror_addresses: BTreeMap<&'static str, String>,
    kubeconfig: String,
    traffic: &'a Traffic,
    api: Relay,
    upstream: Upstream,
    reloads: u32,
    /// Where each node listens for peers, and the relay that they reach it through.
    doors: BTreeMap<&'static str, (SocketAddr, Relay)>,
    runs: usize,
    /// It is never killed.
    spared: Option<&'static str>,
}

impl Bench<'_> {
    /// Always with the same flags, except that the very first start founds the group.
    fn start(&mut self, name: &'static str) {
        self.start_from(name, !self.group.directory(name).exists());
    }

    fn start_from(&mut self, name: &'static str, from_nothing: bool) {
        let (listen, door) = &self.doors[name];
        let mut flags = format!("--peer-listen {listen} --peer-advertise {}", door.address);
        for (_, door) in self.doors.values().filter(|_| self.runs > 0) {
            flags += &format!(" --join {}", door.address);
        }
        let node = (self.group).spawn(name, &Vec::from_iter(flags.split(' ')));
        self.watch(name, &node, from_nothing);
        self.group.nodes.insert(name.into(), node);
    }

    fn start_mirror(&mut self, name: &'static str) {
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
    fn servers(&self) -> BTreeMap<&str, &Server> {
        let replicas = self.group.nodes.iter().map(|(name, it)| (&**name, it));
        (replicas.chain(self.mirrors.iter().map(|(name, it)| (*name, it)))).collect()
    }

    fn kill(&mut self, name: &str) {
        self.traffic.replicas.lock().unwrap().remove(name);
        if self.mirrors.remove(name).is_none() {
            self.group.kill(name);
        }
    }

    fn set_running(&self, name: &str, is_running: bool) {
        let mut replicas = self.traffic.replicas.lock().unwrap();
        let signal = if is_running {
            Signal::SIGCONT
        } else {
            Signal::SIGSTOP
        };
        self.servers()[name].process.signal(signal);
        replicas.get_mut(name).unwrap().running_since = is_running.then(Instant::now);
    }

    fn set_api_works(&self, works: bool) {
        *self.traffic.api_works_since.lock().unwrap() = works.then(Instant::now);
    }

    /// Keeps these disks slow until every node has served two changes in a row.
    fn delay_disks(&self, names: &[&str], delay: Duration) {
        names.iter().for_each(|it| self.group.disk(it).delay(delay));
        self.progress("");
        self.progress("");
        names.iter().for_each(|name| self.group.disk(name).mend());
    }

    /// Waits until the running nodes, but for one, serve a change made after now.
    #[track_caller]
    fn progress(&self, except: &str) {
        let wanted = self.traffic.round.load(SeqCst) + 2;
        for (name, node) in self.servers().into_iter().filter(|it| it.0 != except) {
            eventually(|| match traffic::ask(node.dns[0], Name::Steady(0)) {
                Some(Seen::Version(version)) if version >= wanted => Ok(()),
                other => Err(format!("{name} has {other:?}, not {wanted}")),
            });
        }
    }

    fn partition(&self, name: &str, inbound: bool, outbound: bool) {
        let caller = format!("peer {}", self.doors[name].1.address);
        for (&other, (_, door)) in &self.doors {
            match other == name {
                true => door.block(inbound.then_some("")),
                false => door.block(outbound.then_some(&caller)),
            }
        }
    }

    fn lead(&self, name: &str) -> String {
        eventually(|| self.group.admin(name, &format!("member transfer {name}")));
        self.group.settled(3)
    }

    /// Edits the Corefile, and waits for every node to apply it.
    fn reload(&mut self) {
        self.reloads += 1;
        self.group
            .home
            .write("Corefile", corefile(self.reloads, &self.upstream));
        for node in self.servers().values() {
            let seen = Some(Seen::Version(self.reloads));
            wait_for(seen, || traffic::ask_for(node.dns[0], "reloads.test"));
            assert_eq!(
                node.ask(&format!("n{}.example.org", self.reloads % 10)),
                "NOERROR 198.51.100.1"
            );
        }
    }

    fn inflict(&mut self, fault: Fault, random: &mut fastrand::Rng) {
        let (mortal, mut leader) = (
            Vec::from_iter(NODES.into_iter().filter(|name| Some(*name) != self.spared)),
            self.group.settled(3),
        );
        if !mortal.contains(&&*leader) {
            leader = self.lead(mortal[random.usize(..mortal.len())]);
        }
        let (leaders, followers): (Vec<_>, Vec<_>) = mortal.iter().partition(|n| **n == leader);
        let (leader, follower): (&str, &str) =
            (leaders[0], followers[random.usize(..followers.len())]);
        let anyone = if random.bool() { leader } else { follower };
        let round = self.traffic.round.load(SeqCst);
        println!("{fault:?} in round {round}: the leader is {leader}, and any one is {anyone}");
        match fault {
            Fault::KillLeader | Fault::KillFollower | Fault::WipeDisk => {
                let victim = match fault {
                    Fault::KillLeader => leader,
                    Fault::KillFollower => follower,
                    _ => anyone,
                };
                self.kill(victim);
                self.progress("");
                if matches!(fault, Fault::WipeDisk) {
                    self.group.wipe(victim);
                }
                self.start(victim);
            }
            Fault::KillAll => {
                mortal.iter().for_each(|name| self.kill(name));
                mortal.iter().for_each(|name| self.start(name));
            }
            Fault::KillGroup => {
                mortal.iter().for_each(|name| self.kill(name));
                self.progress("");
                mortal.iter().for_each(|name| self.start(name));
            }
            Fault::KillMirror | Fault::StopMirror => {
                let parent = self.mirrors[MIRRORS[2]].await_parent(|_| true);
                let parent = MIRRORS.into_iter().find(|it| *it == parent).unwrap();
                match fault {
                    Fault::KillMirror => self.kill(parent),
                    _ => self.set_running(parent, false),
                }
                self.progress(parent);
                match fault {
                    Fault::KillMirror => self.start_mirror(parent),
                    _ => self.set_running(parent, true),
                }
            }
            Fault::Stop => {
                self.set_running(anyone, false);
                self.progress(anyone);
                self.set_running(anyone, true);
            }
            Fault::Partition | Fault::PartitionInbound | Fault::PartitionOutbound => {
                let inbound = !matches!(fault, Fault::PartitionOutbound);
                self.partition(anyone, inbound, !matches!(fault, Fault::PartitionInbound));
                self.progress("");
                self.partition(anyone, false, false);
            }
            Fault::FallBehind => {
                self.kill(follower);
                self.group.outgrow_the_log();
                self.start(follower);
                let node = &self.group.nodes[follower];
                wait_for(false, || node.logged("installed a snapshot").is_empty());
            }
            Fault::ApiOutage => {
                self.set_api_works(false);
                self.cluster.stop();
                self.kill(anyone);
                self.start(anyone);
                self.cluster.start();
                self.set_api_works(true);
            }
            Fault::ExpireWatch => {
                let expiries = || -> usize {
                    let nodes = self.group.nodes.values();
                    nodes.map(|node| node.logged("has expired").len()).sum()
                };
                let before = expiries();
                self.api.expire_watches(true);
                wait_for(true, || expiries() > before);
                self.api.expire_watches(false);
            }
            Fault::SilenceWatch => {
                // A watch that only says nothing is a lost API server, until a resync gets past it.
                self.set_api_works(false);
                self.api.silence_current_watches();
                self.progress("");
                self.set_api_works(true);
            }
            Fault::SlowDisks => {
                self.delay_disks(&NODES, Duration::from_millis(random.u64(200..2500)))
            }
            Fault::HangDisk => self.delay_disks(&[anyone], HUNG),
            Fault::HangAllDisks => self.delay_disks(&NODES, HUNG),
            Fault::DamageDisk => {
                let directory = self.group.directory(anyone);
                self.kill(anyone);
                disk::damage(&directory, "steady-0");
                let damaged = disk::files(&directory);
                self.start_from(anyone, true);
                self.progress("");
                let is_storing = || self.group.nodes[anyone].metric("bcsdns_storage_ok", &[]);
                assert!(is_storing() == 0.0 && disk::files(&directory) == damaged);
                disk::move_aside(&directory);
                wait_for(1.0, is_storing);
                wait_for(true, || {
                    self.group.nodes[anyone].status()["role"] == "follower"
                });
            }
            Fault::SlowLink => {
                let link = &self.doors[follower].1;
                link.limit_requests(Some(50_000));
                let records = (0..2000).map(|n| format!("t{n} TXT {:0250}\n", random.u64(..)));
                let zone = format!("@ SOA ns me 1 2 3 4 5\n{}", String::from_iter(records));
                self.group.home.write("zones/big.test.zone", zone);
                wait_for("detached", || {
                    self.group.nodes[follower].status()["role"].clone()
                });
                self.progress("");
                link.limit_requests(None);
            }
        }
        self.progress("");
    }

    /// Every replica has the API server's objects, and no others.
    fn assert_converged(&self) {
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

#[test]
#[ignore = "needs a real API server: run scripts/e2e"]
fn through_any_series_of_faults_no_replica_is_wrong_silent_or_late_and_no_write_is_lost() {
    let setting = |name, default| std::env::var(name).map_or(default, |v| v.parse().unwrap());
    let (count, seed) = (
        setting("BCSDNS_TEST_FAULTS", FAULTS.len()),
        setting("BCSDNS_TEST_SEED", 1),
    );
    let mut random = fastrand::Rng::with_seed(seed as u64);
    let soak = std::env::var("BCSDNS_TEST_SOAK")
        .ok()
        .map(|pace| humantime::parse_duration(&pace).unwrap());

    let (cluster, traffic) = (Cluster::with_crds(), &Traffic::default());
    let (_proxy, proxy) = cluster.plain_proxy();
    traffic.change_once(proxy);
    let api = Relay::to(proxy);
    let kubeconfig = cluster.kubeconfig_for("bcsdns", &format!("http://{}", api.address));
    let door = |name| {
        let listen = SocketAddr::new(own_address(), 27000);
        (name, (listen, Relay::to(listen)))
    };
    let mut bench = Bench {
        group: Group::new(&[
            "--kubeconfig",
            &kubeconfig,
            "--zones",
            "zones",
            "--resync",
            "4s",
            "--conf",
            "Corefile",
        ])
        .with_faulty_disks(),
        doors: NODES.map(door).into(),
        mirrors: BTreeMap::new(),
        mirror_addresses: MIRRORS
            .map(|it| (it, format!("{}:27000", own_address())))
            .into(),
        kubeconfig,
        cluster,
        traffic,
        api,
        upstream: Upstream::start(),
        reloads: 0,
        runs: 0,
        spared: soak.map(|_| NODES[0]),
    };

    bench
        .group
        .home
        .write("Corefile", corefile(0, &bench.upstream));

    let history = std::thread::scope(|scope| {
        let stopper = [&traffic.stop_changes, &traffic.stop_queries].map(Raise);
        let changer = scope.spawn(move || traffic.change(proxy));
        let observers =
            [NODES, MIRRORS].map(|all| all.map(|it| scope.spawn(move || traffic.observe(it))));
        let writers = NODES.map(|name| scope.spawn(move || writes::write_through(traffic, name)));
        NODES.iter().for_each(|name| bench.start(name));
        MIRRORS.iter().for_each(|name| bench.start_mirror(name));
        bench.set_api_works(true);
        // Every kind of fault, in a new order each time round.
        let (mut order, mut usage, started) = (FAULTS, Vec::new(), Instant::now());
        for number in 0..count {
            if number % order.len() == 0 {
                random.shuffle(&mut order);
            }
            bench.inflict(order[number % order.len()], &mut random);
            bench.reload();
            if let (Some(pace), Some(spared)) = (soak, bench.spared) {
                bench.lead(spared);
                while started.elapsed() < pace * (number as u32 + 1) {
                    bench.reload();
                    usage.push(soak::Usage::of(&bench.group, spared));
                }
            }
        }
        soak.inspect(|_| assert_eq!(soak::growth(&usage), [""; 0]));
        traffic.stop_changes.store(true, SeqCst);
        wait_for(true, || changer.is_finished());
        let ledger: writes::Ledger = writers
            .into_iter()
            .flat_map(|each| each.join().unwrap())
            .collect();
        bench.assert_converged();
        for node in bench.servers().values() {
            writes::assert_kept(&ledger, node.http, node.dns[0]);
        }
        let acknowledged = ledger.values().flatten().count();
        println!(
            "{acknowledged} of {} custom domains ended with an acknowledged request",
            ledger.len()
        );
        assert!(acknowledged > 10 * count);
        drop(stopper);
        Vec::from_iter(
            observers
                .into_iter()
                .flatten()
                .flat_map(|each| each.join().unwrap()),
        )
    });
    let rounds = traffic.round.load(SeqCst);
    println!(
        "{count} faults, {rounds} rounds of changes, {} answers, the latest by {:?}",
        history.len(),
        history
            .iter()
            .map(|it| it.lateness)
            .max()
            .unwrap_or_default()
    );
    assert!(history.len() > 100 * count);
    assert_eq!(history::violations(&history), [""; 0], "seed {seed}");
}
