//! Compares each client's replies with those of a server without isolation, in which the namespaces
//! that are hidden from that client do not exist.

use std::collections::BTreeMap;
use std::sync::Arc;

use fastrand::Rng;
use hickory_server::net::xfer::Protocol;
use hickory_server::proto::op::{Edns, Message, ResponseCode};
use hickory_server::proto::rr::rdata::CNAME;
use hickory_server::proto::rr::{Name, RData, Record, RecordType};
use itertools::Itertools;

use super::world::{CLIENTS, Identity, NAMESPACES, World, bring_to};
use crate::config::values::network;
use crate::forward::Forwarder;
use crate::model::{BlockId, ZoneRecord};
use crate::query::{Grant, Listing, address_data};
use crate::testing::Rig;
use crate::testing::cluster::config_of;
use crate::testing::paths::Paths;
use crate::testing::random::{query, seeds};
use crate::testing::upstream::forwarder_with;

const COREFILE: &str = ". {
    rewrite name suffix .short.test .svc.cluster.local answer auto
    autopath @kubernetes
    kubernetes cluster.local imports.test in-addr.arpa {
        pods verified
        zonal
        multicluster imports.test
    }
    k8s_external out.test 203.in-addr.arpa
    bcsscheduler bcs.com {
        cluster c
        fallthrough
    }
    transfer {
        to *
    }
    forward . 192.0.2.1
    loadbalance
    ISOLATION
}";

/// Each route to a name, with its type. `N` stands for a namespace, `#` for its number, and `M` for
/// that of the client.
const ROUTES: &str = "
    web.N.svc.cluster.local A
    web.N.svc.cluster.local AAAA
    N.svc.cluster.local A
    p0.db.N.svc.cluster.local A
    db.N.svc.cluster.local SRV
    _h._tcp.db.N.svc.cluster.local SRV
    _tcp.web.N.svc.cluster.local SRV
    z.pin._zone.db.N.svc.cluster.local A
    10-1-#-1.N.pod.cluster.local A
    N.pod.cluster.local A
    alias.N.svc.cluster.local A
    alias.N.svc.cluster.local CNAME
    out.N.svc.cluster.local A
    old.N.svc.cluster.local A
    old.N.svc.c.bcs.com A
    web.N.svc.c.bcs.com A
    N.svc.c.bcs.com A
    mix.N.svc.c.bcs.com A
    _h._tcp.mix.N.svc.c.bcs.com SRV
    old.N A
    p0.old.N.svc A
    _h._tcp.old.N SRV
    old.*.svc.c.bcs.com A
    *.N.svc.c.bcs.com A
    _h._tcp.*.*.svc.c.bcs.com SRV
    db.N.svc.east.bcs.com A
    old.*.svc.east.bcs.com A
    db.N.svc.clusterset.local A
    _h._tcp.old.N.svc.clusterset.local SRV
    N.svc.clusterset.local A
    web.N.svc.imports.test A
    web.N.out.test A
    #.113.0.203.in-addr.arpa PTR
    1.#.1.10.in-addr.arpa PTR
    2.#.1.10.in-addr.arpa PTR
    #.9.1.10.in-addr.arpa PTR
    1.#.96.10.in-addr.arpa PTR
    N.t.test A
    N.back.one.example A
    web.N.short.test A
    web.N.M.svc.cluster.local A";

/// Nothing is hidden in these. They are for the outside names, and for the claims of `thief`.
const OTHERS: &str = "
    www.N A
    www.N.svc.cluster.local A
    1.0.66.10.in-addr.arpa PTR
    www.one.example A
    two.example A
    a.b.example.net A
    none.example A
    www.one.example.M.svc.cluster.local A";

/// `N.back.DOMAIN` is an alias of a service. The names in two domains have an address.
fn upstream(mut message: Message) -> Message {
    let name = message.queries[0].name().clone();
    let text = name.to_string();
    let mut reply = Message::response(message.metadata.id, message.metadata.op_code);
    reply.queries = std::mem::take(&mut message.queries);
    let record = |data| Record::from_rdata(name.clone(), 100_000, data);
    if let Some((namespace, _)) = text.split_once(".back.") {
        let target = Name::from_ascii(format!("web.{namespace}.svc.cluster.local.")).unwrap();
        reply.answers.push(record(RData::CNAME(CNAME(target))));
        reply.metadata.response_code = ResponseCode::NXDomain;
    } else if text.contains("example") && !text.starts_with("none") {
        reply
            .answers
            .push(record(address_data([198, 51, 100, 7].into())));
    } else {
        reply.metadata.response_code = ResponseCode::NXDomain;
    }
    reply
}

fn server(isolation: &str, forwarder: &Arc<Forwarder>) -> Paths {
    let mut config = config_of(&COREFILE.replace("ISOLATION", isolation));
    config.pods.autopath_resolv_conf = Some("/dev/null".into());
    config.clients.trusted = Some(vec![network("10.8.0.0/24").unwrap()]);
    let mut rig = Rig::synced(config);
    rig.forwarder = Some(Arc::clone(forwarder));
    Paths::new(rig, 1 << 22)
}

/// All of a reply but its id, and the order of its records. The TTLs of an unknown client's denials
/// are checked apart, as they are zero.
fn contents(reply: &[u8], has_ttls: bool) -> String {
    let mut reply = Message::from_vec(reply).unwrap();
    reply.metadata.id = 0;
    let has_ttls = has_ttls || reply.metadata.response_code == ResponseCode::NoError;
    let line = |it: &Record| {
        format!(
            "{} {:?} {}",
            it.name,
            has_ttls.then_some(it.ttl.min(1000)),
            it.data
        )
    };
    let sections = [&reply.answers, &reply.authorities, &reply.additionals];
    let sections = sections.map(|all| all.iter().map(line).sorted().collect_vec());
    format!("{:?} {:?} {sections:#?}", reply.metadata, reply.edns)
}

fn transfer(paths: &Paths) -> Vec<ZoneRecord> {
    let (snapshot, zone) = (paths.rig.store.snapshot(), "cluster.local".parse().unwrap());
    let grant = Grant {
        client: paths.client.ip(),
        block: BlockId(0),
        zone,
        serial: 1,
    };
    let mut listing = Listing::new(&paths.pipeline, &snapshot, &grant);
    std::iter::from_fn(|| listing.next_records().unwrap())
        .flatten()
        .collect()
}

fn packet(route: &str, namespace: usize, own: &str) -> Vec<u8> {
    let (name, qtype) = route.trim().split_once(' ').unwrap();
    let name = name.replace('N', NAMESPACES[namespace]).replace('M', own);
    let qtype = qtype.parse::<RecordType>().unwrap().into();
    let mut message =
        Message::from_vec(&query(&name.replace('#', &namespace.to_string()), qtype)).unwrap();
    message.edns.insert(Edns::new()).set_max_payload(1232);
    message.to_vec().unwrap()
}

struct Servers {
    enforcing: Paths,
    auditing: Paths,
    /// It has every object, and no isolation.
    open: Paths,
    /// It has what the current client may see, and no isolation.
    partial: Paths,
}

/// How often each route showed less than the open server's, and how often it showed something.
type Coverage = BTreeMap<&'static str, [usize; 2]>;

fn compare(
    servers: &mut Servers,
    (world, client): (&World, &str),
    random: &mut Rng,
    seen: &mut Coverage,
) {
    let Servers {
        enforcing,
        auditing,
        open,
        partial,
    } = servers;
    bring_to(&mut partial.rig, world.objects(Some(client)));
    for paths in [&mut *enforcing, auditing, open, partial] {
        paths.client.set_ip(client.parse().unwrap());
    }
    let who = world.identity(client);
    let own = if let Identity::Pod(own) = who {
        own
    } else {
        "a"
    };
    let routes = ROUTES.trim().lines().chain(OTHERS.trim().lines());
    for route in routes.filter(|it| !it.contains(".M.") || world.has_one_pod_at_most(client)) {
        let packet = packet(route, random.usize(..NAMESPACES.len()), own);
        let context = format!(
            "{client}, {who:?}, asks {}",
            Message::from_vec(&packet).unwrap().queries[0]
        );
        let [whole, expected] =
            [&open, &partial].map(|it| it.slow(&packet, Protocol::Udp).unwrap());
        assert_eq!(
            contents(&auditing.fast(&packet).unwrap(), true),
            contents(&whole, true),
            "audit: {context}"
        );

        let steps = partial.explain(&packet).steps;
        let mut forwarded = steps.iter().filter(|step| step.route.is_some());
        let is_allowed = forwarded.all(|step| world.may_look_up(who, &step.name.to_string()));
        // The second is kept, and the third is from the cache unless something was withheld.
        let mut replies = [(); 3].map(|()| enforcing.fast(&packet).unwrap()).to_vec();
        replies.push(enforcing.slow(&packet, Protocol::Udp).unwrap());
        let has_ttls = who != Identity::Unknown;
        for reply in &replies {
            let message = Message::from_vec(reply).unwrap();
            let mut records = message.answers.iter().chain(&message.authorities);
            let is_denied = message.metadata.response_code != ResponseCode::NoError;
            assert!(
                has_ttls || !is_denied || records.all(|it| it.ttl == 0),
                "{context}"
            );
            if is_allowed {
                assert_eq!(
                    contents(reply, has_ttls),
                    contents(&expected, has_ttls),
                    "{context}"
                );
            } else {
                // A service that lists several names keeps the addresses of the others.
                let merges = route.contains("mix.") || route.contains('*');
                assert!(is_denied || merges, "{context}: {message}");
                assert!(!contents(reply, true).contains("198.51.100.7"), "{context}");
            }
        }
        let [less, some] = seen.entry(route.trim()).or_default();
        *less += usize::from(contents(&whole, true) != contents(&expected, true));
        *some += usize::from(
            Message::from_vec(&expected).unwrap().metadata.response_code == ResponseCode::NoError,
        );
    }
    assert_eq!(transfer(enforcing), transfer(partial), "{client}");
    assert_eq!(transfer(auditing), transfer(open), "{client}");
    let [less, some] = seen.entry("a transfer").or_default();
    *less += usize::from(transfer(partial).len() + 1 < transfer(open).len());
    *some += usize::from(transfer(partial).len() > 4);
}

#[test]
fn each_client_gets_the_replies_of_a_server_in_which_its_hidden_namespaces_do_not_exist() {
    let (mut seen, mut refused) = (Coverage::new(), 0);
    for seed in seeds(0..3) {
        println!("seed {seed}");
        let (mut random, forwarder) = (Rng::with_seed(seed), forwarder_with(upstream));
        let mut world = World::new(&mut random);
        let mut servers = Servers {
            enforcing: server("isolation", &forwarder),
            auditing: server("isolation audit", &forwarder),
            open: server("", &forwarder),
            partial: server("", &forwarder),
        };
        for _ in 0..12 {
            (0..random.u8(1..5)).for_each(|_| world.change(&mut random));
            for paths in [
                &mut servers.enforcing,
                &mut servers.auditing,
                &mut servers.open,
            ] {
                bring_to(&mut paths.rig, world.objects(None));
            }
            for _ in 0..4 {
                let client = random.choice(CLIENTS).unwrap();
                compare(&mut servers, (&world, client), &mut random, &mut seen);
                refused +=
                    usize::from(!world.may_look_up(world.identity(client), "www.one.example."));
            }
        }
        assert!(servers.enforcing.cache.entries() > 50);
    }
    assert!(refused > 3, "{refused}");
    for route in ROUTES.trim().lines().map(str::trim).chain(["a transfer"]) {
        assert!(
            seen[route].iter().all(|count| *count > 0),
            "{route} proves nothing: {:?}",
            seen[route]
        );
    }
}

#[test]
#[cfg(target_os = "linux")]
#[ignore = "needs root, to load eBPF"]
fn in_the_kernel_each_client_gets_the_handlers_replies_while_rules_and_pods_change() {
    let mut answered = BTreeMap::<&str, usize>::new();
    for seed in seeds(0..3) {
        let (mut random, forwarder) = (Rng::with_seed(seed), forwarder_with(upstream));
        let mut world = World::new(&mut random);
        let mut paths = server(
            ["isolation", "isolation audit"][seed as usize % 3 / 2],
            &forwarder,
        );
        let mut probe = crate::kernel::Probe::new(&paths);
        for _ in 0..30 {
            world.change(&mut random);
            bring_to(&mut paths.rig, world.objects(None));
            for route in ROUTES.trim().lines().chain(OTHERS.trim().lines()) {
                // Several clients ask the same, so that one would get what was learned for another.
                let packet = packet(route, random.usize(..2), "a");
                for client in random.choose_multiple(CLIENTS, 4) {
                    paths.client.set_ip(client.parse().unwrap());
                    let context = format!("seed {seed}, {client} asks {route}");
                    let is_answered = probe.agrees(&paths, &packet, &context);
                    *answered.entry(route.trim()).or_default() += usize::from(is_answered);
                }
            }
        }
    }
    for route in [
        "web.N.svc.cluster.local A",
        "web.N.svc.cluster.local AAAA",
        "web.N.M.svc.cluster.local A",
        "www.N.svc.cluster.local A",
        "www.one.example A",
        "www.one.example.M.svc.cluster.local A",
    ] {
        assert!(answered[route] > 30, "{route}: {answered:#?}");
    }
}
