//! The kinds of fault, and how each is inflicted and mended.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use super::bench::{Bench, MIRRORS, NODES};
use crate::support::disk::{self, HUNG};
use crate::support::wait_for;

#[derive(Debug, Clone, Copy)]
pub enum Fault {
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

pub const FAULTS: [Fault; 20] = {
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

impl Bench<'_> {
    pub fn inflict(&mut self, fault: Fault, random: &mut fastrand::Rng) {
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
}
