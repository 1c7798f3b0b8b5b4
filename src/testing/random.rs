//! Seeded queries and changes.

use std::ops::Range;

use fastrand::Rng;

use super::{delete, file, put, write};
use crate::model::{Change, Command, DomainEntry, Host, Name, Object, SourceId};

/// Blocks for the names that are drawn here.
pub const COREFILE: &str = ". {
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

/// `BCSDNS_TEST_SEEDS=100..200` gives others than the `usual` ones.
pub fn seeds(usual: Range<u64>) -> Range<u64> {
    std::env::var("BCSDNS_TEST_SEEDS").map_or(usual, |text| {
        let (first, end) = text.split_once("..").unwrap();
        first.parse().unwrap()..end.parse().unwrap()
    })
}

pub fn query(name: &str, qtype: u16) -> Vec<u8> {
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
pub fn random_name(random: &mut Rng) -> String {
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

pub fn random_query(random: &mut Rng) -> Vec<u8> {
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

pub fn random_change(random: &mut Rng) -> Command {
    let (name, namespace) = (pick(random, "a b c"), pick(random, "x y"));
    let id = format!("o{}", random.u8(..16));
    let named = |changes: Vec<Change>| {
        changes.into_iter().map(|change| match change {
            Change::Put(object) => put(&id, object.to_object()),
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
                _ => Change::put(&entry.id(), &Object::Domain(Box::new(entry))),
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
