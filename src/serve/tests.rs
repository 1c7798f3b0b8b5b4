//! The UDP front end against the handler, which is the reference.

mod upstream;

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;

use fastrand::Rng;
use hickory_server::net::xfer::Protocol;
use hickory_server::proto::op::{Message, ResponseCode};
use hickory_server::proto::rr::Record;

use super::fast::{FastPath, Pending};
use super::*;
use crate::model::{Change, Command, DomainEntry, Host, Name, Object, SourceId};
use crate::testing::{Rig, delete, endpoints, file, options, put, resolver_of, write};
use crate::wire;

const CLIENT: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(std::net::Ipv4Addr::LOCALHOST), 9);

/// Two seeds in eight have these blocks in place of the standard one.
const COREFILE: &str = ". {
    rewrite name suffix .w.t.test .x.svc.cluster.local
    rewrite name gone.t.test many.example.org
    hosts /dev/null mx.t.test {
        10.0.0.3 mx.t.test
    }
    kubernetes cluster.local 10.in-addr.arpa {
        pods insecure
        ttl 9
        fallthrough y.svc.cluster.local
    }
    bcsscheduler bcs.com {
        cluster c
        fallthrough
    }
    bcscustom bcscustom.com {
        fallthrough
    }
    forward . 192.0.2.1
    cache 3 cluster.local t.test {
        disable denial a.x.svc.cluster.local
    }
    loadbalance
}
b.x.svc.c.bcs.com svc {
    bcsscheduler bcs.com {
        cluster c
    }
    cache 2
}";

struct Paths {
    rig: Rig,
    handler: Handler,
    fast: FastPath,
    runtime: tokio::runtime::Runtime,
}

impl Paths {
    fn new(rig: Rig, cache_bytes: usize, forwarder: Option<Arc<Forwarder>>) -> Self {
        let backend = rig.backend(forwarder);
        Self {
            rig,
            handler: Handler::new(backend, Some(CLIENT)),
            fast: FastPath::new(cache_bytes),
            runtime: tokio::runtime::Builder::new_current_thread()
                .enable_all()
                .build()
                .unwrap(),
        }
    }

    fn front_end(&mut self, packet: &[u8]) -> Result<Vec<u8>, Option<Pending>> {
        let (backend, mut out) = (&self.handler.backend, Vec::new());
        let (snapshot, now) = (backend.store.snapshot(), std::time::Instant::now());
        (self.fast).answer(backend, (&snapshot, now), (packet, CLIENT), &mut out)?;
        Ok(out)
    }

    /// The front end's reply, at once or when it has its outside names.
    fn fast(&mut self, packet: &[u8]) -> Option<Vec<u8>> {
        self.front_end(packet).map(Some).unwrap_or_else(|pending| {
            let finish = pending?.finish(&self.handler.backend, packet, CLIENT);
            self.runtime.block_on(finish).map(|(reply, _)| reply)
        })
    }

    fn slow(&self, packet: &[u8], protocol: Protocol) -> Option<Vec<u8>> {
        let reply = self.handler.exchange(packet, CLIENT, protocol);
        let reply = self.runtime.block_on(reply);
        assert_eq!(self.handler.backend.metrics.panics.get(), 0, "{packet:?}");
        reply
    }
}

fn query(name: &str, qtype: u16) -> Vec<u8> {
    let mut packet = vec![0x12, 0x34, 0, 0, 0, 1, 0, 0, 0, 0, 0, 0];
    for label in name.split('.').filter(|label| !label.is_empty()) {
        packet.push(label.len() as u8);
        packet.extend(label.bytes());
    }
    packet.push(0);
    packet.extend(qtype.to_be_bytes());
    packet.extend([0, 1]);
    packet
}

fn pick<'a>(random: &mut Rng, words: &'a str) -> &'a str {
    let words: Vec<_> = words.split(' ').collect();
    words[random.usize(..words.len())]
}

/// Names from a small vocabulary, so that most exist at some time and are asked for again.
fn random_name(random: &mut Rng) -> String {
    let service = format!("{}.{}", pick(random, "a b c *"), pick(random, "x y *"));
    let long = "q".repeat(random.usize(1..64));
    let zone = pick(random, "c.bcs.com c.bcs.com cluster.local");
    match random.u8(..18) {
        16 | 17 => format!(
            "{}.{}.bcscustom.com",
            pick(random, "a b p.a q.a"),
            pick(random, "x y *")
        ),
        0..=2 => format!("{service}.svc.{zone}"),
        14 => format!(
            "{}.pod.cluster.local",
            pick(random, "x y 10-0-0-1.x 10-0-0-1.y")
        ),
        15 => format!("{}.example.org", pick(random, "www no many alias")),
        3 => service,
        4 => format!("{service}.svc"),
        5 => format!(
            "{}.{service}.svc.{zone}",
            pick(random, "p0 p1 10-0-0-1 _tcp")
        ),
        6 => format!(
            "{}.{service}.svc.{zone}",
            pick(random, "_h._tcp *.* _h._udp")
        ),
        7 => format!(
            "{}.{zone}",
            pick(random, "x.svc y.svc svc dns-version ns.dns z.dns")
        ),
        8 => format!("{}.0.0.10.in-addr.arpa", random.u8(..4)),
        9 | 10 => format!(
            "{}.t.test",
            pick(random, "www w.w big ns x.sub svc mx all gone")
        ),
        11 => pick(random, "t.test c.bcs.com d.bcs.com example.org . svc").into(),
        12 => format!("{long}.{}", pick(random, "x.svc.c.bcs.com t.test org svc")),
        _ => format!(
            "{long}.{long}.{long}.{}",
            pick(random, "c.bcs.com t.test w.t.test")
        ),
    }
}

fn random_query(random: &mut Rng) -> Vec<u8> {
    let name = random_name(random);
    let recase = |c: char| [c, c.to_ascii_uppercase()][random.usize(..2)];
    let name: String = name.chars().map(recase).collect();
    let types = [
        1, 1, 1, 1, 28, 28, 33, 33, 12, 16, 6, 2, 15, 5, 255, 252, 41, 254, 65,
    ];
    let mut packet = query(&name, types[random.usize(..types.len())]);
    random.fill(&mut packet[..2]);
    packet[2] = random.u8(..) & 0x07;
    packet[3] = random.u8(..);
    if random.bool() {
        let options: &[&[u8]] = &[
            &[],
            &[],
            b"\0\x0a\0\x08cookie!!",
            b"\0\x0c\0\0",
            b"\0\x08\0\0",
        ];
        let options = options[random.usize(..options.len())];
        let payload: u16 = [0, 512, random.u16(500..1300), 4096][random.usize(..4)];
        packet[11] = 1;
        packet.extend([0, 0, 41]);
        packet.extend(payload.to_be_bytes());
        packet.extend([0, u8::from(random.u8(..30) == 0), random.u8(..), 0]);
        packet.extend([0, options.len() as u8]);
        packet.extend(options);
    }
    let at = random.usize(..packet.len());
    match random.u8(..20) {
        0 | 1 => packet[at] = random.u8(..),
        2 => packet[at] ^= 1 << random.u8(..8),
        3 => packet.truncate(at),
        4 => packet.insert(at, random.u8(..)),
        _ => {}
    }
    packet
}

fn random_change(random: &mut Rng) -> Command {
    let (name, namespace) = (pick(random, "a b c"), pick(random, "x y"));
    let id = format!("o{}", random.u8(..16));
    let named = |changes: Vec<Change>| {
        changes.into_iter().map(|change| match change {
            Change::Put(_, object) => put(&id, (*object).clone()),
            other => other,
        })
    };
    let metadata = format!("metadata: {{name: {name}, namespace: {namespace}}}");
    match random.u8(..38) {
        32.. => {
            let domain = Name::from_labels(
                [name, pick(random, "x y *"), "bcscustom", "com"].map(str::as_bytes),
            )
            .unwrap();
            let host = pick(
                random,
                "10.3.0.1 10.3.0.2 a.x.svc b.y.bcscustom.com www.example.org",
            );
            let entry = DomainEntry {
                name: domain
                    .as_ref()
                    .child(&[pick(random, "p q").as_bytes()])
                    .unwrap(),
                domain,
                host: host
                    .parse()
                    .map_or_else(|_| Host::Name(host.parse().unwrap()), Host::Address),
                spelling: host.into(),
                port: random.u16(..2),
                priority: 0,
                weight: 0,
                text: pick(random, " t").into(),
                mail: random.bool(),
                ttl: random.u32(..3),
                target_strip: 0,
                group: pick(random, " g h").into(),
            };
            let change = match random.u8(..3) {
                0 => Change::DeleteAll(DomainEntry::id_prefix(&entry.domain)),
                _ => Change::Put(entry.id(), Arc::new(Object::Domain(Box::new(entry)))),
            };
            write("custom-domains", [change])
        }
        20..=24 => {
            let specs = "clusterIP:None clusterIP:None clusterIP:10.0.0.1 clusterIP:10.0.0.2 \
                externalName:a.x.svc.cluster.local externalName:www.example.org externalName:no.example.org";
            let spec = pick(random, specs).replace(':', ": ");
            let spec = spec.replace("externalName", "type: ExternalName, externalName");
            let text = format!("{{apiVersion: v1, kind: Service, {metadata}, spec: {{{spec}}}}}");
            write("api", named(file("k.yaml", &text)))
        }
        25..=29 => {
            let text = format!(
                "{{kind: EndpointSlice, ports: [{{name: h, port: 1}}], metadata: {{name: s, \
                   namespace: {namespace}, labels: {{kubernetes.io/service-name: {name}}}}}, \
                   endpoints: [{{addresses: [10.0.0.{}], hostname: {}}}]}}",
                random.u8(..4),
                pick(random, "p0 p1 null"),
            );
            write("api", named(file("k.yaml", &text)))
        }
        30 | 31 => {
            let text = format!("{{kind: Namespace, metadata: {{name: {namespace}}}}}");
            write("api", named(file("k.yaml", &text)))
        }
        0..=7 => {
            let count = [0, 1, 2, 3, 3, 12, 29, 30, 74, 130][random.usize(..10)];
            let (port, first) = (random.u8(1..3), random.u8(..3));
            let endpoint = |n: u8| {
                let address = match n % 7 {
                    6 => format!("'fd00::{n}'"),
                    _ => format!("10.0.0.{n}"),
                };
                format!(
                    "{{containerIP: {address}, targetRef: {{name: p{n}}}, \
                       ports: [{{name: h, containerPort: {port}}}]}}"
                )
            };
            let eps: Vec<_> = (first..first + count).map(endpoint).collect();
            let text = format!("{{kind: endpoint, {metadata}, eps: [{}]}}", eps.join(","));
            write("api", named(file("e.yaml", &text)))
        }
        8..=11 => {
            let entries = "10.1.0.1 10.1.0.2 a.x.svc b.y c.x.svc.c.bcs.com www.t.test example.org";
            let entries = [pick(random, entries), pick(random, entries)].join(",");
            let text = format!(
                "{{kind: service, {metadata}, spec: {{type: ClusterIP, clusterIP: [{entries}], \
                   ports: [{{name: h, servicePort: 1}}]}}}}"
            );
            write("api", named(file("s.yaml", &text)))
        }
        12..=14 => {
            let n = random.u8(1..60);
            let big = (0..n).map(|n| format!("big A 10.2.0.{n}\nbig TXT \"{n:040}\"\n"));
            let text = format!(
                "@ SOA ns z.t.test. {n} 1 1 1 {n}\n@ NS ns\nns A 10.2.1.{n}\nwww CNAME big\n\
                 *.w CNAME {name}.{namespace}.svc.c.bcs.com.\nsvc CNAME {name}.{namespace}.\n\
                 sub NS big\nmx MX 1 big\nall CNAME {name}.*.svc.c.bcs.com.\n{}",
                big.collect::<String>()
            );
            write("zones", file("t.test.zone", &text))
        }
        15 => write("zones", [delete("t.test.zone")]),
        16 if random.u8(..4) == 0 => Command::Drop(SourceId::local(pick(random, "api zones"))),
        _ => write("api", [delete(&id)]),
    }
}

/// Records as a client would read them. The order of a set is free.
fn read(records: &[Record]) -> Vec<String> {
    let mut lines = Vec::new();
    for set in records.chunk_by(|a, b| (&a.name, a.record_type()) == (&b.name, b.record_type())) {
        // An upstream's TTLs may count down between two replies.
        let line = |r: &Record| format!("{} {} {}", r.name, r.ttl.min(1000), r.data).to_lowercase();
        let set: BTreeSet<_> = set.iter().map(line).collect();
        lines.extend(set);
    }
    lines
}

fn assert_equivalent(paths: &Paths, packet: &[u8], fast: &[u8], context: &str) {
    let slow = paths.slow(packet, Protocol::Udp).expect(context);
    let question_end = wire::question_end(packet).unwrap();
    assert_eq!(fast[..question_end], slow[..question_end], "{context}");
    assert_eq!(
        fast[12..question_end],
        packet[12..question_end],
        "{context}"
    );

    let [fast, slow] = [fast, &slow].map(|bytes| Message::from_vec(bytes).expect(context));
    assert_eq!(fast.edns, slow.edns, "{context}");
    assert_eq!(
        read(&fast.authorities),
        read(&slow.authorities),
        "{context}"
    );
    assert_eq!(
        read(&fast.additionals),
        read(&slow.additionals),
        "{context}"
    );
    if fast.metadata.truncation {
        // Each has its own turn, so they may have cut different addresses.
        let whole = Message::from_vec(&paths.slow(packet, Protocol::Tcp).unwrap()).unwrap();
        let (whole, part) = (read(&whole.answers), read(&fast.answers));
        assert_eq!(part.len(), slow.answers.len(), "{context}");
        assert!(part.iter().all(|each| whole.contains(each)), "{context}");
    } else {
        assert_eq!(read(&fast.answers), read(&slow.answers), "{context}");
    }
}

/// `BCSDNS_TEST_SEEDS=100..200` runs other seeds.
#[test]
fn the_front_end_and_the_handler_give_equivalent_replies_across_changes() {
    let seeds = std::env::var("BCSDNS_TEST_SEEDS").unwrap_or("0..8".into());
    let (first, end) = seeds.split_once("..").unwrap();
    let mut seen = BTreeMap::<String, usize>::new();
    for seed in first.parse::<u64>().unwrap()..end.parse().unwrap() {
        let mut random = Rng::with_seed(seed);
        // Every third seed has a cache so small that it evicts all the time.
        let cache_bytes = if seed % 3 == 2 { 16 << 10 } else { 4 << 20 };
        let mut rig = Rig::unsynced(options());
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
