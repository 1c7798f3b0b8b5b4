//! The program, run on single frames. The seeded tests of `transport` and of isolation use its
//! [`Probe`] too. Loading it takes root, so `scripts/e2e` runs the tests that do.

mod frame;
mod probe;

use std::net::SocketAddr;

use hickory_server::proto::op::Message;

pub use probe::Probe;

use super::program::OBJECT;
use crate::config::Config;
use crate::config::values::network;
use crate::testing::cluster::config_of;
use crate::testing::paths::Paths;
use crate::testing::plugin::pod;
use crate::testing::random::query;
use crate::testing::{Rig, config, endpoints, put, upstream, write};

const NAME: &str = "a.x.svc.c.bcs.com";
const CLIENTS: [&str; 2] = ["10.9.0.1:4000", "[fd09::1]:4000"];

fn with_service(mut rig: Rig, addresses: &[&str]) -> Paths {
    rig.apply(write("api", [put("o", endpoints("x/a", addresses))]));
    let mut paths = Paths::new(rig, 1 << 20);
    paths.client = CLIENTS[0].parse().unwrap();
    paths
}

fn serving(config: Config) -> Paths {
    with_service(Rig::synced(config), &["192.0.2.1"])
}

fn with_cookie(mut packet: Vec<u8>) -> Vec<u8> {
    packet[11] = 1;
    packet.extend(b"\0\0\x29\x04\xd0\0\0\0\0\0\x0c\0\x0a\0\x08cookie!!");
    packet
}

/// What POSIX's `cksum` prints.
fn cksum(bytes: &[u8]) -> String {
    let length = bytes.len().to_le_bytes();
    let length = &length[..length.iter().rposition(|byte| *byte > 0).unwrap() + 1];
    let shift = |crc: u32, _| crc << 1 ^ ((crc >> 31) * 0x04c1_1db7);
    let add = |crc: u32, byte: &u8| (0..8).fold(crc ^ u32::from(*byte) << 24, shift);
    format!(
        "{} {}",
        !bytes.iter().chain(length).fold(0, add),
        bytes.len()
    )
}

#[test]
fn the_committed_object_was_built_from_the_present_source() {
    let source = [
        &include_bytes!("../../linux.h")[..],
        include_bytes!("../../responder.bpf.c"),
    ];
    let mark = format!("built from {}\n", cksum(&source.concat()));
    let is_current = memchr::memmem::find(OBJECT, mark.as_bytes()).is_some();
    assert!(is_current, "run scripts/kernel-program");
}

/// Frames that differ from a sound one for `packet` in one way each.
fn damaged(client: SocketAddr, packet: &[u8]) -> Vec<Vec<u8>> {
    let (sound, udp) = (frame::query(client, packet), frame::udp_at(client));
    let mut all = Vec::from_iter((udp..sound.len()).map(|length| sound[..length].to_vec()));
    all.extend((0..packet.len()).map(|length| frame::query(client, &packet[..length])));
    all.push(frame::query(client, &[packet, &[0]].concat()));
    all.push([&sound[..], &[0]].concat());
    let mut edit = |change: &dyn Fn(&mut Vec<u8>)| {
        all.push(sound.clone());
        change(all.last_mut().unwrap());
    };
    // No checksum covers IPv6's traffic class, flow label or hop limit.
    let is_covered = |at: &usize| client.is_ipv4() || ![14, 15, 16, 17, 21].contains(at);
    for (at, bit) in itertools::iproduct!((14..sound.len()).filter(is_covered), 0..8) {
        edit(&|frame| frame[at] ^= 1 << bit);
    }
    // A multicast sender or receiver.
    edit(&|frame| frame[0] |= 1);
    edit(&|frame| frame[6] |= 1);
    // A checksum that was left to the interface, on a packet of which the kernel does not say so.
    let addresses = &sound[udp - if client.is_ipv4() { 8 } else { 32 }..udp];
    let partial = frame::checksum(&[addresses, &[0, 17], &sound[udp + 4..udp + 6]].concat());
    edit(&|frame| frame[udp + 6..udp + 8].copy_from_slice(&partial.map(|byte| !byte)));
    if client.is_ipv4() {
        // Another version, two fragments, a wrong length and another protocol, each with a right sum.
        for (at, byte) in [(14, 0x55), (20, 0x20), (21, 1), (17, 28), (23, 136)] {
            edit(&|frame| {
                frame[at] = byte;
                frame::seal_ipv4(frame);
            });
        }
        edit(&|frame| {
            frame.splice(udp..udp, [1; 4]);
            (frame[14], frame[17]) = (0x46, frame[17] + 4);
            frame::seal_ipv4(frame);
        });
        edit(&|frame| (frame[udp + 5], frame[udp + 6], frame[udp + 7]) = (20, 0, 0));
    } else {
        edit(&|frame| frame[14] = 0x40);
        edit(&|frame| frame[udp + 6..udp + 8].fill(0));
        // A fragment header, and one with options.
        for kind in [44, 60] {
            edit(&|frame| {
                frame.splice(udp..udp, [17, 0, 0, 0, 0, 0, 0, 0]);
                (frame[19], frame[20]) = (frame[19] + 8, kind);
            });
        }
    }
    let service = frame::service_for(client);
    for (from, to) in [
        ((client.ip(), 0).into(), service),
        (client, (service.ip(), 54).into()),
        (client, (client.ip(), 53).into()),
    ] {
        all.push(frame::query_to(from, to, packet));
    }
    all
}

#[test]
#[ignore = "needs root, to load eBPF"]
fn in_the_kernel_damaged_and_truncated_packets_pass_through_untouched() {
    let mut paths = serving(config());
    let mut probe = Probe::new(&paths);
    for (client, has_edns) in itertools::iproduct!(CLIENTS, [false, true]) {
        paths.client = client.parse().unwrap();
        let packet = [query(NAME, 1), with_cookie(query(NAME, 1))][usize::from(has_edns)].clone();
        assert!(probe.agrees(&paths, &packet, client));
        for frame in damaged(paths.client, &packet) {
            assert_eq!(probe.run(&frame), None, "{frame:?}");
        }
        assert!(probe.ask(&paths, &packet).is_some());
    }

    // IPv4 allows a datagram without a checksum, and IPv6 is no way to an IPv4 address.
    let (client, packet) = (CLIENTS[0].parse().unwrap(), query(NAME, 1));
    let mut unsummed = frame::query(client, &packet);
    unsummed[frame::udp_at(client) + 6..][..2].fill(0);
    frame::message_in(&probe.run(&unsummed).unwrap(), client);
    let [from, to] = ["[::ffff:10.9.0.1]:4000", "[::ffff:10.96.0.10]:53"].map(str::parse);
    assert_eq!(
        probe.run(&frame::query_to(from.unwrap(), to.unwrap(), &packet)),
        None
    );
}

#[test]
#[ignore = "needs root, to load eBPF"]
fn in_the_kernel_a_reply_has_at_most_512_bytes_and_each_address_comes_first_equally_often() {
    let all = Vec::from_iter((0..30).map(|n| format!("192.0.2.{n}")));
    let all = Vec::from_iter(all.iter().map(String::as_str));
    let (mut paths, packet) = (with_service(Rig::synced(config()), &all), query(NAME, 1));
    let mut probe = Probe::new(&paths);
    assert_eq!(probe.ask_twice(&paths, &packet), None);

    // With the OPT record, 29 addresses make 510 bytes.
    (paths.rig).apply(write("api", [put("o", endpoints("x/a", &all[..29]))]));
    let first = |_| {
        assert!(probe.agrees(&paths, &with_cookie(packet.clone()), "29 addresses"));
        Message::from_vec(&probe.ask(&paths, &packet).unwrap())
            .unwrap()
            .answers[0]
            .data
            .ip_addr()
    };
    assert_eq!(
        std::collections::BTreeSet::from_iter((0..29).map(first)).len(),
        29
    );
}

#[test]
#[ignore = "needs root, to load eBPF"]
fn in_the_kernel_nothing_is_answered_before_the_sources_have_synced_or_while_that_is_provisional() {
    let mut paths = with_service(Rig::unsynced(config()), &["192.0.2.1"]);
    let (mut probe, packet) = (Probe::new(&paths), query(NAME, 1));
    assert_eq!(probe.ask_twice(&paths, &packet), None);
    paths.rig.apply(write("zones", []));
    assert!(probe.agrees(&paths, &packet, "synced"));
    paths.rig.state.set_provisional(true);
    assert_eq!(probe.ask_twice(&paths, &packet), None);
}

#[test]
#[ignore = "needs root, to load eBPF"]
fn in_the_kernel_an_address_that_is_not_routed_to_its_sender_gets_only_what_anyone_would() {
    let block = |more: &str| {
        let names = "bcsscheduler bcs.com {\ncluster c\n}\nkubernetes cluster.local";
        config_of(&format!(". {{\n{names}\n{more}\n}}"))
    };
    let acl = "acl {\nblock net 10.7.0.0/16\n}";
    // Whether a hit, and a denial, come from the kernel.
    for (directive, is_proven, expected) in [
        ("", false, [true, true]),
        ("isolation", true, [true, true]),
        ("isolation", false, [true, false]),
        (acl, true, [true, true]),
        (acl, false, [false, false]),
    ] {
        let mut paths = serving(block(directive));
        let namespace = "{kind: Namespace, metadata: {name: x}}";
        (paths.rig).apply(write("api", crate::testing::file("x.yaml", namespace)));
        paths.rig.apply(pod("x", "p", "10.9.0.1", "web"));
        let mut probe = Probe::with_proof(&paths, is_proven);
        let names = [NAME, "b.x.svc.c.bcs.com"];
        let answered = names.map(|name| probe.agrees(&paths, &query(name, 1), name));
        assert_eq!(answered, expected, "{directive}, {is_proven}");
    }
}

#[test]
#[ignore = "needs root, to load eBPF"]
fn in_the_kernel_a_rate_limit_leaves_only_trusted_clients() {
    let mut config = config();
    config.clients.rate_limit = Some(1000);
    config.clients.trusted = Some(vec![network("fd09::/64").unwrap()]);
    let mut paths = serving(config);
    let mut probe = Probe::new(&paths);
    for (client, expected) in [(CLIENTS[1], true), (CLIENTS[0], false)] {
        paths.client = client.parse().unwrap();
        assert_eq!(probe.agrees(&paths, &query(NAME, 1), client), expected);
    }
}

#[test]
#[ignore = "needs root, to load eBPF"]
fn in_the_kernel_a_flood_of_names_is_learned_and_fetched_at_a_bounded_rate() {
    let mut rig = Rig::synced(config());
    rig.forwarder = Some(upstream::forwarder());
    let paths = with_service(rig, &["192.0.2.1"]);
    let (mut probe, began) = (Probe::new(&paths), std::time::Instant::now());
    for number in 0..20_000 {
        let domain = ["example.org", "x.svc.c.bcs.com"][number % 2];
        assert_eq!(
            probe.ask(&paths, &query(&format!("n{number}.{domain}"), 1)),
            None
        );
        if number % 20 == 0 {
            probe.learn(&paths);
        }
    }
    let (seconds, metrics) = (began.elapsed().as_secs_f64(), &probe.metrics);
    let (fetches, replies) = (metrics.fetches.get() as f64, metrics.replies.get() as f64);
    assert!(
        (100.0..=101.0 + 50.0 * seconds).contains(&fetches),
        "{fetches} in {seconds} s"
    );
    assert!(
        (250.0..=501.0 + 1000.0 * seconds).contains(&replies),
        "{replies} in {seconds} s"
    );
}
