//! Clients whose queries take the threads' time.

use std::net::Ipv4Addr;

use hickory_server::proto::op::ResponseCode;
use hickory_server::proto::rr::{RData, Record};

use super::noise::{Noise, plain, with_subnet};
use super::{BIG, NOISY, QUIET, SMALL, World, ask};
use crate::support::dns::{self, Transport};
use crate::support::process::bcsdns;
use crate::support::{endpoint, wait_for};

/// Two seconds of noise at 400 queries a second.
const WARM_UP: usize = 800;

/// Filling the slow lane takes more on a larger machine, where the lane has up to four threads.
fn for_each_lane_thread(per_second: usize) -> usize {
    let cores = std::thread::available_parallelism().unwrap().get();
    per_second * (cores - 1).clamp(1, 4)
}

#[test]
fn a_wildcard_behind_a_cname_is_never_looked_up_on_a_udp_worker() {
    let World { server, .. } = &World::new();
    let on_worker = || server.metric("bcsdns_dns_fast_path_total", &[]);
    for _ in 0..3 {
        assert_eq!(
            server.ask("all.t.test"),
            "NOERROR *.shop.svc.local.bcs.com. | 10.0.0.1"
        );
    }
    assert_eq!(on_worker(), 0.0);
    assert_eq!(server.ask(SMALL), "NOERROR 10.0.0.1");
    assert_eq!(on_worker(), 1.0);
}

#[test]
#[ignore = "keeps a core busy"]
fn large_answers_with_a_client_subnet_delay_no_other_client_and_no_small_answer() {
    let world = World::with_big_service();
    let rate = for_each_lane_thread(400);
    let noise = Noise::udp([NOISY], world.dns(), rate, |_| with_subnet(BIG, "SRV"));
    noise.wait_for(WARM_UP);
    world.assert_serves(QUIET);
    // As a pod does that is behind the same NAT.
    world.assert_serves(NOISY);
    let large = ask(QUIET, world.dns(), Transport::Tcp, &dns::query(BIG, "A"));
    assert!(large.unwrap().answers.len() > 4000);
    let labels = ["type=\"SRV\"", "zone=\".\""];
    wait_for(true, || world.refused() > 0.0);
    assert!(world.refused() <= world.server.metric("coredns_dns_requests_total", &labels));
}

#[test]
#[ignore = "keeps a core busy"]
fn large_answers_for_many_clients_delay_no_other() {
    let world = World::with_big_service();
    let clients = (1..=100).map(|last| Ipv4Addr::new(127, 0, 1, last));
    let noise = Noise::udp(clients, world.dns(), 400, |_| with_subnet(BIG, "SRV"));
    noise.wait_for(WARM_UP);
    world.assert_serves(QUIET);
}

#[test]
#[ignore = "keeps a core busy"]
fn large_answers_over_tcp_delay_no_other_client() {
    let world = World::with_big_service();
    let noise = Noise::tcp(NOISY, world.dns(), 12, &dns::frame(&plain(BIG, "SRV")));
    noise.wait_for(200_000);
    world.assert_serves(QUIET);
}

#[test]
#[ignore = "keeps a core busy"]
fn large_answers_under_ever_new_names_delay_no_other_client() {
    let world = World::with_big_service();
    for query in [plain, with_subnet] {
        let query = move |number| query(&format!("n{number}.any.t.test"), "SRV");
        let noise = Noise::udp([NOISY], world.dns(), 400, query);
        noise.wait_for(WARM_UP);
        world.assert_serves(QUIET);
    }
}

#[test]
#[ignore = "keeps a core busy"]
fn large_replies_from_an_upstream_delay_no_other_client() {
    let world = World::new();
    world.upstream.script(|asked| {
        let mut reply = asked.address("198.51.100.1", 300);
        if asked.name() == "large.example.org." && asked.transport == Transport::Udp {
            reply.metadata.truncation = true;
        } else if asked.name() == "large.example.org." {
            let owner = reply.answers[0].name.clone();
            let address = |n: u32| RData::A(Ipv4Addr::from(0xc612_0000 + n).into());
            let record = |n| Record::from_rdata(owner.clone(), 300, address(n));
            reply.answers.extend((0..1900).map(record));
        }
        asked.send(&reply);
    });
    let query = dns::query("large.example.org", "A");
    let reply = dns::send(world.dns(), Transport::Tcp, &query);
    assert_eq!(reply.answers.len(), 1901);
    let noise = Noise::udp([NOISY], world.dns(), 2000, |_| {
        plain("large.example.org", "A")
    });
    noise.wait_for(4000);
    world.assert_serves(QUIET);
}

#[test]
#[ignore = "keeps a core busy"]
fn a_client_that_fills_the_slow_lane_is_refused_and_another_gets_its_wildcards() {
    let service = |n| {
        endpoint(
            &format!("w{n}"),
            &[&format!("10.2.{}.{}", n / 256, n % 256)],
        )
    };
    let world = World::start(bcsdns(), &[], &String::from_iter((0..1000).map(service)));
    let rate = for_each_lane_thread(2000);
    let _noise = Noise::udp([NOISY], world.dns(), rate, |_| plain("all.t.test", "A"));
    wait_for(true, || world.refused() > 0.0);
    world.assert_serves(QUIET);
    for _ in 0..20 {
        let query = dns::query("*.shop.svc.local.bcs.com", "A");
        let reply = ask(QUIET, world.dns(), Transport::Tcp, &query).unwrap();
        assert_eq!(reply.metadata.response_code, ResponseCode::NoError);
    }
    let text = world.server.get("/metrics").1;
    let is_blamed = |line: &str| line.contains("REFUSED") && line.contains("bcsscheduler");
    assert!(!text.lines().any(is_blamed), "the name is a zone file's");
}

#[test]
#[ignore = "keeps a core busy"]
fn a_client_that_fills_the_handlers_queue_loses_only_its_own_queries() {
    // Costly enough to outrun the handler, and not enough for the slow lane.
    let addresses = Vec::from_iter((1..=30).map(|last| format!("10.3.0.{last}")));
    let addresses = Vec::from_iter(addresses.iter().map(String::as_str));
    let world = World::start(bcsdns(), &[], &endpoint("medium", &addresses));
    let query = with_subnet("medium.shop.svc.local.bcs.com", "A");
    let _noise = Noise::udp([NOISY], world.dns(), 15_000, move |_| query.clone());
    wait_for(true, || world.dropped("overload") > 0.0);
    world.assert_serves(QUIET);
}

#[test]
#[ignore = "keeps a core busy"]
fn a_client_gains_no_time_by_pipelining_on_many_connections() {
    let world = World::new();
    let noise = Noise::tcp(NOISY, world.dns(), 600, &dns::frame(&plain(SMALL, "A")));
    noise.wait_for(200_000);
    world.assert_serves(QUIET);
}
