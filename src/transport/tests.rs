//! The UDP front end, the kernel responder and `explain` against the handler, which is the reference.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream, UdpSocket};
use std::num::NonZeroUsize;
use std::time::Duration;

use fastrand::Rng;
use hickory_server::net::xfer::Protocol;
use hickory_server::proto::op::{Message, ResponseCode};

use super::{DnsServer, Sockets};
use crate::cache::Served;
use crate::model::Command;
use crate::testing::paths::{Paths, assert_equivalent, assert_explained};
use crate::testing::plugin::{pod, text};
use crate::testing::random::{COREFILE, query, random_change, random_name, random_query, seeds};
use crate::testing::{Rig, config, corefile, endpoints, file, put, upstream, write};
use crate::{Answer, Outcome, Plugin, Query};

/// The first may have names forwarded, and the others are pods at times.
const CLIENTS: [&str; 5] = ["127.0.0.1", "10.9.0.1", "10.9.0.2", "10.9.0.3", "fd09::1"];

/// Treats some names differently for each client, by every fact that it can read of one.
struct ByClient;

impl Plugin for ByClient {
    fn name(&self) -> &str {
        "by-client"
    }

    fn answer(&self, query: &Query<'_>) -> Outcome<'static> {
        let (name, client) = (query.name().to_ascii(), query.client());
        match name.as_str() {
            "mx.t.test." => text(query, client.address()),
            "ns.t.test." => text(
                query,
                client.pod().map(|pod| (pod.name(), pod.label("tier"))),
            ),
            "all.t.test." => text(query, (client.edns(), client.edns_option(10))),
            // For some clients, the second fact is never read.
            "www.example.org." if client.namespace() == Some("x") => text(query, client.address()),
            "a.x.svc.cluster.local." if client.namespace() == Some("y") => {
                Answer::empty(ResponseCode::NXDomain).into()
            }
            _ if name.starts_with("b.y.") && client.address().is_ipv6() => Outcome::Drop,
            "c.x.svc.c.bcs.com." => match client.namespace() {
                Some(own) => Outcome::Rewrite(format!("a.{own}.svc.c.bcs.com.").parse().unwrap()),
                None => Outcome::Pass,
            },
            _ => Outcome::Pass,
        }
    }

    fn adjust(&self, query: &Query<'_>, answer: &mut Answer<'_>) {
        if query.name().to_ascii().starts_with("b.x.") && query.client().namespace().is_none() {
            answer.records_mut().truncate(1);
        }
    }

    fn is_cacheable(&self) -> bool {
        true
    }
}

fn random_pod(random: &mut Rng) -> Command {
    let number = random.usize(1..CLIENTS.len());
    let [namespace, tier] = [(); 2].map(|()| ["x", "y"][random.usize(..2)]);
    // Pods of one number in both namespaces may have one address, which is then neither's.
    let address = [CLIENTS[number], "10.9.9.9"][random.usize(..2)];
    pod(namespace, &format!("p{number}"), address, tier)
}

/// A server whose records and pods change at random, between random queries from random clients.
struct Series {
    seed: u64,
    random: Rng,
    paths: Paths,
    favourites: Vec<Vec<u8>>,
}

impl Series {
    fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        // Every third seed has a cache so small that it evicts all the time.
        let cache_bytes = if seed % 3 == 2 { 16 << 10 } else { 4 << 20 };
        // Two in eight have a Corefile's blocks in place of the standard one.
        let mut config = if seed % 8 >= 6 {
            corefile(COREFILE)
        } else {
            config()
        };
        config.pods.autopath = true;
        config.pods.autopath_resolv_conf = Some("/dev/null".into());
        config.names.no_short_names = seed % 4 == 1;
        let mut rig = Rig::unsynced(config).with_plugin(ByClient);
        rig.forwarder = (seed % 2 == 1).then(upstream::forwarder);
        Self {
            paths: Paths::new(rig, cache_bytes),
            favourites: (0..120).map(|_| random_query(&mut random)).collect(),
            seed,
            random,
        }
    }

    /// The next query, and a description of it for a failure.
    fn step(&mut self, step: usize) -> (Vec<u8>, String) {
        let Self {
            seed,
            random,
            paths,
            favourites,
        } = self;
        if random.u8(..40) == 0 {
            paths.rig.apply(random_change(random));
        }
        if random.u8(..100) == 0 {
            paths.rig.apply(random_pod(random));
        }
        // Only one client may forward, so it asks as often as the others together.
        let client = CLIENTS
            .get(random.usize(..2 * CLIENTS.len()))
            .unwrap_or(&CLIENTS[0]);
        paths.client.set_ip(client.parse().unwrap());
        let packet = match random.bool() {
            true => favourites[random.usize(..favourites.len())].clone(),
            false => random_query(random),
        };
        let context = format!("seed {seed}, step {step}, client {client}, query {packet:?}");
        (packet, context)
    }
}

#[test]
#[cfg(target_os = "linux")]
#[ignore = "needs root, to load eBPF"]
fn in_the_kernel_each_reply_is_the_handlers_for_every_client_across_changes() {
    let mut seen = BTreeMap::<String, usize>::new();
    for seed in seeds(0..8) {
        let mut series = Series::new(seed);
        let mut probe = crate::kernel::Probe::new(&series.paths);
        for step in 0..5000 {
            let ((packet, context), paths) = (series.step(step), &series.paths);
            if !probe.agrees(paths, &packet, &context) {
                continue;
            }
            let reply = Message::from_vec(&paths.slow(&packet, Protocol::Udp).unwrap()).unwrap();
            let kind = match &reply.answers[..] {
                [] => format!("{:?}", reply.metadata.response_code),
                [first, ..] if first.ttl == 7 => "from the plugin".into(),
                [_] => "one record".into(),
                _ => "several records".into(),
            };
            let family = if paths.client.is_ipv6() {
                "IPv6"
            } else {
                "IPv4"
            };
            let edns = if reply.edns.is_some() {
                "EDNS"
            } else {
                "no EDNS"
            };
            for outcome in [kind, format!("{family} with {edns}")] {
                *seen.entry(outcome).or_default() += 1;
            }
        }
        *seen.entry("relayed".into()).or_default() += probe.relayed;
    }
    println!("{seen:?}");
    assert!(seen.len() == 10 && seen.values().all(|count| *count > 50));
}

#[test]
fn the_front_end_the_handler_and_explain_agree_for_every_client_across_changes() {
    let mut seen = BTreeMap::<String, usize>::new();
    for seed in seeds(0..8) {
        let mut series = Series::new(seed);
        for step in 0..12_000 {
            let ((packet, context), paths) = (series.step(step), &mut series.paths);
            let fast = paths.fast(&packet);
            if let Some(fast) = &fast {
                assert_equivalent(paths, &packet, fast, &context);
                assert_explained(paths, &packet, &context);
            }
            let outcome = match fast {
                Some(none) if none.is_empty() => "dropped by the plugin".into(),
                Some(fast) => {
                    let reply = Message::from_vec(&fast).unwrap();
                    let asked = Message::from_vec(&packet).unwrap();
                    assert!(
                        fast.len() <= asked.max_payload().min(1232).into(),
                        "{context}"
                    );
                    match (reply.metadata.truncation, reply.answers.is_empty()) {
                        (true, _) => "truncated".into(),
                        (_, false) if reply.answers[0].ttl == 7 => "from the plugin".into(),
                        (_, false) if !reply.metadata.authoritative => "relayed".into(),
                        (_, false) => "answered".into(),
                        _ => format!("{:?}", reply.metadata.response_code),
                    }
                }
                None => match paths.slow(&packet, Protocol::Udp) {
                    Some(reply) => Message::from_vec(&reply)
                        .map(|_| "handed over")
                        .expect(&context),
                    None => "dropped",
                }
                .into(),
            };
            *seen.entry(outcome).or_default() += 1;
        }
    }
    let outcomes = "answered,relayed,truncated,NoError,NXDomain,ServFail,Refused,handed over,dropped,\
         from the plugin,dropped by the plugin";
    for outcome in outcomes.split(',') {
        assert!(
            seen.get(outcome) > Some(&100),
            "too few {outcome}: {seen:?}"
        );
    }
}

/// RFC 8020: a resolver may take NXDOMAIN for every name below.
#[test]
fn no_name_above_one_that_exists_is_denied() {
    let mut existing = 0;
    for seed in seeds(0..4) {
        let (mut random, mut paths) = (
            Rng::with_seed(seed),
            Paths::new(Rig::synced(config()), 1 << 20),
        );
        for _ in 0..3000 {
            if random.u8(..20) == 0 {
                paths.rig.apply(random_change(&mut random));
            }
            let ask = |name: &str, qtype| {
                Message::from_vec(&paths.slow(&query(name, qtype), Protocol::Tcp).unwrap()).unwrap()
            };
            let name = random_name(&mut random);
            // A wildcard is a pattern, and no name that exists.
            if name.contains('*')
                || [1, 12, 33]
                    .into_iter()
                    .all(|qtype| ask(&name, qtype).answers.is_empty())
            {
                continue;
            }
            existing += 1;
            for (at, _) in name.match_indices('.') {
                let above = ask(&name[at + 1..], 1);
                assert!(
                    above.metadata.response_code != ResponseCode::NXDomain
                        || !above.answers.is_empty(),
                    "seed {seed}: {name}, but not {}",
                    &name[at + 1..]
                );
            }
        }
    }
    assert!(existing > 1000, "{existing}");
}

fn with_addresses(count: u32) -> Paths {
    let mut rig = Rig::synced(config());
    let addresses = (0..count).map(|n| std::net::Ipv4Addr::from(0x0a00_0000 + n).to_string());
    let addresses: Vec<_> = addresses.collect();
    let addresses: Vec<_> = addresses.iter().map(String::as_str).collect();
    rig.apply(write("api", [put("o", endpoints("x/a", &addresses))]));
    Paths::new(rig, 1 << 20)
}

#[test]
fn on_both_paths_each_address_comes_first_equally_often() {
    let (mut paths, packet) = (with_addresses(4), query("a.x.svc.c.bcs.com", 1));
    let mut firsts = BTreeMap::<_, usize>::new();
    for _ in 0..40 {
        let replies = [paths.fast(&packet), paths.slow(&packet, Protocol::Udp)];
        for (path, reply) in replies.into_iter().enumerate() {
            let reply = Message::from_vec(&reply.unwrap()).unwrap();
            *firsts
                .entry((path, reply.answers[0].data.ip_addr()))
                .or_default() += 1;
        }
    }
    assert_eq!(firsts.into_values().collect::<Vec<_>>(), [10; 8]);
}

#[test]
fn a_wildcard_is_never_resolved_on_a_udp_worker() {
    let (mut paths, packet) = (with_addresses(1), query("*.*.svc.c.bcs.com", 1));
    assert!(matches!(
        paths.worker(&packet, &mut Vec::new()),
        Some(Served::Unfinished(_))
    ));
    let reply = Message::from_vec(&paths.slow(&packet, Protocol::Udp).unwrap());
    assert_eq!(reply.unwrap().answers.len(), 1);
}

#[test]
fn a_flood_of_unknown_names_adds_no_entry_for_each() {
    let mut paths = with_addresses(1);
    for n in 10_000..20_000 {
        let reply = paths.fast(&query(&format!("n{n}.x.svc.c.bcs.com"), 1));
        assert_eq!(reply.unwrap()[3] & 0x0f, ResponseCode::NXDomain.low());
    }
    assert_eq!(paths.cache.entries(), 1);
}

#[test]
fn a_reply_is_kept_from_its_second_use_so_a_flood_of_names_that_exist_adds_next_to_none() {
    let mut paths = with_addresses(1);
    for expected in [1, 1, 0] {
        paths.fast(&query("a.x.svc.c.bcs.com", 1)).unwrap();
        assert_eq!(paths.cache.take_encoded(), expected);
    }
    for n in 0..20_000 {
        let name = format!("10-0-{}-{}.x.pod.cluster.local", n / 256, n % 256);
        assert_eq!(paths.fast(&query(&name, 1)).unwrap()[7], 1);
    }
    assert!(paths.cache.entries() < 10, "{}", paths.cache.entries());
}

#[test]
fn a_reply_is_cut_only_when_it_is_a_byte_too_long() {
    // A 35-byte header and question, then 16 bytes an address: 29 make 499 and 30 make 515.
    let plain = query("a.x.svc.c.bcs.com", 1);
    let with_payload = |size: u16| {
        let mut packet = [&plain[..], &[0, 0, 41], &size.to_be_bytes(), &[0; 6]].concat();
        packet[11] = 1;
        packet
    };
    for (count, packet, expected) in [
        (29, plain.clone(), (false, 29)),
        (30, plain.clone(), (true, 29)),
        (30, with_payload(526), (false, 30)),
        (30, with_payload(525), (true, 29)),
        (74, with_payload(4096), (false, 74)),
        (75, with_payload(4096), (true, 74)),
    ] {
        let reply = with_addresses(count).slow(&packet, Protocol::Udp).unwrap();
        let reply = Message::from_vec(&reply).unwrap();
        assert_eq!((reply.metadata.truncation, reply.answers.len()), expected);
        assert_eq!(reply.edns.is_some(), packet != plain);
    }
}

#[test]
fn tcp_carries_four_thousand_addresses_and_marks_more_as_cut() {
    for (count, expected) in [(4000, (false, 4000)), (5000, (true, 4093))] {
        let reply = with_addresses(count).slow(&query("a.x.svc.c.bcs.com", 1), Protocol::Tcp);
        let reply = Message::from_vec(&reply.unwrap()).unwrap();
        assert_eq!((reply.metadata.truncation, reply.answers.len()), expected);
    }
}

#[test]
fn the_addresses_behind_a_cname_are_packed_as_densely() {
    let mut paths = with_addresses(4000);
    let alias = "{apiVersion: v1, kind: Service, metadata: {name: b}, \
                  spec: {type: ExternalName, externalName: a.x.svc.c.bcs.com}}";
    paths.rig.apply(write("api", file("b.yaml", alias)));
    let reply = paths.slow(&query("b.default.svc.cluster.local", 1), Protocol::Tcp);
    let reply = Message::from_vec(&reply.unwrap()).unwrap();
    assert_eq!(
        (reply.metadata.truncation, reply.answers.len()),
        (false, 4001)
    );
    assert_eq!(reply.answers[4000].name.to_ascii(), "a.x.svc.c.bcs.com.");
}

#[test]
fn names_are_served_from_a_state_that_has_no_data_directory_and_no_raft() {
    let rig = Rig::unsynced(config());
    let (any_port, one) = ("127.0.0.1:0".parse().unwrap(), NonZeroUsize::MIN);
    let sockets = Sockets::bind_all(&[(any_port, Default::default())], one).unwrap();
    let address = sockets[0].address;
    let listener = super::Listener {
        pipeline: rig.pipeline(),
        options: Default::default(),
    };
    let _server = DnsServer::start(sockets, vec![listener], one, 8).unwrap();
    let ask = |name: &str| {
        let (packet, mut buffer) = (query(name, 1), [0; 512]);
        let udp = UdpSocket::bind(any_port).unwrap();
        udp.set_read_timeout(Some(Duration::from_secs(30))).unwrap();
        udp.send_to(&packet, address).unwrap();
        let length = udp.recv(&mut buffer).unwrap();

        let (mut tcp, mut framed) = (TcpStream::connect(address).unwrap(), Vec::new());
        tcp.write_all(&[&[0, packet.len() as u8], &packet[..]].concat())
            .unwrap();
        tcp.shutdown(Shutdown::Write).unwrap();
        tcp.read_to_end(&mut framed).unwrap();
        assert_eq!(framed[2..], buffer[..length]);
        let reply = Message::from_vec(&framed[2..]).unwrap();
        let data = reply.answers.iter().map(|each| format!(" {}", each.data));
        format!(
            "{:?}{}",
            reply.metadata.response_code,
            String::from_iter(data)
        )
    };
    // As a detached informer does: no log is ever applied.
    let follow = |command| {
        let Command::Write(batch) = command else {
            unreachable!()
        };
        assert!(rig.state.write_alone(batch, None));
    };
    assert_eq!(ask("a.x.svc.c.bcs.com"), "ServFail");
    follow(write("zones", []));
    for address in ["192.0.2.1", "192.0.2.2"] {
        follow(write("api", [put("o", endpoints("x/a", &[address]))]));
        assert_eq!(ask("a.x.svc.c.bcs.com"), format!("NoError {address}"));
    }
    assert_eq!(ask("b.x.svc.c.bcs.com"), "NXDomain");
    assert_eq!(
        ask("a.bcscustom.com"),
        "ServFail",
        "only a log has custom domains"
    );
}
