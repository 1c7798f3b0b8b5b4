//! The UDP front end against the handler, which is the reference.

mod upstream;

use std::collections::BTreeMap;
use std::sync::Arc;

use fastrand::Rng;
use hickory_server::net::xfer::Protocol;
use hickory_server::proto::op::{Message, ResponseCode};

use super::paths::{Paths, assert_equivalent};
use crate::testing::random::{COREFILE, query, random_change, random_name, random_query, seeds};
use crate::testing::{Rig, endpoints, file, options, put, resolver_of, write};

#[test]
fn the_front_end_and_the_handler_give_equivalent_replies_across_changes() {
    let mut seen = BTreeMap::<String, usize>::new();
    for seed in seeds(0..8) {
        let mut random = Rng::with_seed(seed);
        // Every third seed has a cache so small that it evicts all the time.
        let cache_bytes = if seed % 3 == 2 { 16 << 10 } else { 4 << 20 };
        let mut rig = Rig::unsynced(options());
        // Two in eight have a Corefile's blocks in place of the standard one.
        if seed % 8 >= 6 {
            rig.resolver = Arc::new(resolver_of(COREFILE));
        }
        let mut paths = Paths::new(rig, cache_bytes, (seed % 2 == 1).then(upstream::forwarder));
        let favourites: Vec<_> = (0..120).map(|_| random_query(&mut random)).collect();
        for step in 0..12_000 {
            if random.u8(..40) == 0 {
                paths.rig.apply(random_change(&mut random));
            }
            let packet = match random.bool() {
                true => favourites[random.usize(..favourites.len())].clone(),
                false => random_query(&mut random),
            };
            let context = format!("seed {seed}, step {step}, query {packet:?}");
            let outcome = match paths.fast(&packet) {
                Some(fast) => {
                    assert_equivalent(&paths, &packet, &fast, &context);
                    let reply = Message::from_vec(&fast).unwrap();
                    let asked = Message::from_vec(&packet).unwrap();
                    assert!(
                        fast.len() <= asked.max_payload().min(1232).into(),
                        "{context}"
                    );
                    match (reply.metadata.truncation, reply.answers.is_empty()) {
                        (true, _) => "truncated".into(),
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
    let outcomes =
        "answered,relayed,truncated,NoError,NXDomain,ServFail,Refused,handed over,dropped";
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
            Paths::new(Rig::synced(options()), 1 << 20, None),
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
    let mut rig = Rig::synced(options());
    let addresses = (0..count).map(|n| std::net::Ipv4Addr::from(0x0a00_0000 + n).to_string());
    let addresses: Vec<_> = addresses.collect();
    let addresses: Vec<_> = addresses.iter().map(String::as_str).collect();
    rig.apply(write("api", [put("o", endpoints("x/a", &addresses))]));
    Paths::new(rig, 1 << 20, None)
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
    assert_eq!(paths.fast(&packet), None);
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
    assert_eq!(paths.fast.entries(), 1);
}

#[test]
fn a_reply_is_kept_from_its_second_use_so_a_flood_of_names_that_exist_adds_next_to_none() {
    let mut paths = with_addresses(1);
    for expected in [1, 1, 0] {
        paths.fast(&query("a.x.svc.c.bcs.com", 1)).unwrap();
        assert_eq!(paths.fast.take_encoded(), expected);
    }
    for n in 0..20_000 {
        let name = format!("10-0-{}-{}.x.pod.cluster.local", n / 256, n % 256);
        assert_eq!(paths.fast(&query(&name, 1)).unwrap()[7], 1);
    }
    assert!(paths.fast.entries() < 10, "{}", paths.fast.entries());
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
