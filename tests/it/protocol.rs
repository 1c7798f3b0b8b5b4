//! The DNS protocol, on real sockets.

use std::collections::BTreeMap;
use std::io::Write;
use std::net::SocketAddr;

use hickory_server::proto::op::{Edns, Message, OpCode};
use hickory_server::proto::rr::{DNSClass, RecordType};

use crate::support::dns::{self, TRANSPORTS, Transport, describe, exchange, query};
use crate::support::server::{Home, Server};
use crate::support::{cases, endpoint};

const WEB: &str = "web.shop.svc.10002.bcs.com";
const WEB_ADDRESSES: &str = "NOERROR 198.51.100.1 | 198.51.100.2";

fn serve(flags: &[&str]) -> (Server, Home) {
    let home = Home::new();
    home.write("zones/bcs.yaml", cases::MANIFEST);
    let addresses: Vec<_> = (1..=200).map(|n| format!("192.0.2.{n}")).collect();
    let addresses: Vec<_> = addresses.iter().map(String::as_str).collect();
    home.write("zones/big.yaml", endpoint("big", &addresses));
    let ep =
        |n| format!("{{containerIP: '2001:db8::{n}', ports: [{{name: a, containerPort: 1}}]}}");
    let eps = (1..=6).map(ep).collect::<Vec<_>>().join(",");
    let manifest = format!("{{kind: endpoint, metadata: {{name: six}}, eps: [{eps}]}}");
    home.write("zones/six.yaml", manifest);
    (home.serve_zones(&[&cases::FLAGS, flags].concat()), home)
}

fn with_edns(mut message: Message, change: impl FnOnce(&mut Edns)) -> Message {
    change(message.edns.insert(Edns::new()));
    message
}

fn send(server: &Server, transport: Transport, message: &Message) -> Message {
    exchange(server.dns[0], transport, &message.to_vec().unwrap())
}

#[test]
fn a_reply_echoes_the_questions_case_and_flags_and_is_authoritative() {
    let (server, _home) = serve(&["--ttl", "17"]);
    let asked = "wEb.ShOp.svc.10002.Bcs.COM";
    let mut message = with_edns(query(asked, "A"), |edns| _ = edns.set_dnssec_ok(true));
    message.metadata.recursion_desired = true;
    message.metadata.checking_disabled = true;
    message.metadata.authentic_data = true;
    for transport in TRANSPORTS {
        let reply = send(&server, transport, &message);
        let (flags, edns) = (reply.metadata, reply.edns.as_ref().unwrap());
        assert!(flags.authoritative && flags.recursion_desired && flags.checking_disabled);
        assert!(!flags.recursion_available && !flags.authentic_data);
        assert!(edns.flags().dnssec_ok && edns.max_payload() == 1232);
        for name in [reply.queries[0].name(), &reply.answers[0].name] {
            assert_eq!(name.to_ascii(), format!("{asked}."));
        }
        assert_eq!(reply.answers[0].ttl, 17);
        assert_eq!(send(&server, transport, &query(asked, "A")).edns, None);
    }
}

#[test]
fn a_denial_carries_the_zones_soa() {
    let (server, _home) = serve(&[]);
    for transport in TRANSPORTS {
        for (name, expected) in [(WEB, "NOERROR"), ("no.shop.svc.10002.bcs.com", "NXDOMAIN")] {
            let reply = send(&server, transport, &query(name, "AAAA"));
            assert_eq!(describe(&reply), expected);
            let [soa] = &reply.authorities[..] else {
                panic!("{reply}");
            };
            let seen = (soa.name.to_ascii(), soa.record_type(), soa.ttl);
            assert_eq!(seen, ("10002.bcs.com.".into(), RecordType::SOA, 5));
        }
    }
}

#[test]
fn what_cannot_be_answered_gets_the_proper_error() {
    let (server, _home) = serve(&[]);
    let changed = |change: fn(&mut Message)| {
        let mut message = with_edns(query(WEB, "A"), |_| {});
        change(&mut message);
        message.to_vec().unwrap()
    };
    let plain = query(WEB, "A").to_vec().unwrap();
    let mut two_opts = changed(|_| {});
    two_opts.extend_from_within(plain.len()..);
    two_opts[11] = 2;
    let cases = [
        (
            changed(|m| _ = m.edns.as_mut().map(|e| e.set_version(1))),
            "BADVERS",
            true,
        ),
        (
            changed(|m| m.metadata.op_code = OpCode::Update),
            "NOTIMP",
            true,
        ),
        (
            changed(|m| m.metadata.op_code = OpCode::Notify),
            "NOTIMP",
            true,
        ),
        (changed(|m| m.queries.clear()), "FORMERR", true),
        (
            changed(|m| m.queries.push(m.queries[0].clone())),
            "FORMERR",
            true,
        ),
        (
            changed(|m| m.queries[0].query_class = DNSClass::CH),
            "REFUSED",
            true,
        ),
        (
            query("10002.bcs.com", "AXFR").to_vec().unwrap(),
            "REFUSED",
            false,
        ),
        (
            query("example.org", "A").to_vec().unwrap(),
            "REFUSED",
            false,
        ),
        (two_opts, "FORMERR", true),
        (plain[..20].to_vec(), "FORMERR", false),
        (
            [&plain[..12], b"\xc0\x0c\0\x01\0\x01"].concat(),
            "FORMERR",
            false,
        ),
        (
            [&plain[..12], b"\xc0\x04\0\x01\0\x01"].concat(),
            "FORMERR",
            false,
        ),
    ];
    for (packet, expected, has_opt) in cases {
        for transport in TRANSPORTS {
            let reply = exchange(server.dns[0], transport, &packet);
            assert_eq!(describe(&reply), expected, "{packet:?}");
            assert_eq!(reply.edns.map(|edns| edns.version()), has_opt.then_some(0));
        }
    }
}

#[test]
fn replies_and_scraps_get_no_reply_and_harm_nothing() {
    let (server, _home) = serve(&[]);
    let (socket, good) = (dns::udp(server.dns[0]), query(WEB, "A").to_vec().unwrap());
    let mut reply = good.clone();
    reply[2] |= 0x80;
    for packet in [&reply[..], &reply[..15], &good[..11], &[]] {
        socket.send(packet).unwrap();
    }
    let dropped = || server.metric("bcsdns_dns_dropped_total", &["not_a_query"]);
    crate::support::wait_for(4.0, dropped);
    socket.send(&good).unwrap();
    assert_eq!(describe(&dns::receive(&socket)), WEB_ADDRESSES);
    assert_eq!(server.metric("coredns_dns_responses_total", &[]), 1.0);
}

#[test]
fn udp_is_truncated_only_when_answers_are_cut_and_tcp_has_them_all() {
    let (server, _home) = serve(&[]);
    let shape = |transport, message: &Message| {
        let reply = send(&server, transport, message);
        (
            reply.metadata.truncation,
            reply.answers.len(),
            reply.additionals.len(),
        )
    };
    let big = query("big.shop", "A");
    assert_eq!(shape(Transport::Udp, &big), (true, 30, 0));
    assert_eq!(shape(Transport::Tcp, &big), (false, 200, 0));
    let srv = query("_a._tcp.six.default", "SRV");
    assert_eq!(shape(Transport::Udp, &srv), (false, 6, 0));
    let roomy = with_edns(srv, |edns| _ = edns.set_max_payload(1232));
    assert_eq!(shape(Transport::Udp, &roomy), (false, 6, 6));
}

#[test]
fn an_srv_target_is_never_compressed() {
    let (server, _home) = serve(&[]);
    let (socket, mut reply) = (dns::udp(server.dns[0]), [0; 512]);
    let packet = query(&format!("_http._tcp.{WEB}"), "SRV").to_vec();
    socket.send(&packet.unwrap()).unwrap();
    socket.recv(&mut reply).unwrap();
    let target = b"\x1f\x90\x05web-0\x03web\x04shop\x03svc\x0510002\x03bcs\x03com\0";
    assert!(reply.windows(target.len()).any(|window| window == target));
}

#[test]
fn each_address_comes_first_equally_often_even_for_a_client_that_alternates_types() {
    let (server, _home) = serve(&["--workers", "1"]);
    for transport in TRANSPORTS {
        let mut firsts = BTreeMap::<_, usize>::new();
        for _ in 0..30 {
            send(&server, transport, &query("six.default", "A"));
            let reply = send(&server, transport, &query("six.default", "AAAA"));
            *firsts.entry(reply.answers[0].data.ip_addr()).or_default() += 1;
        }
        assert_eq!(firsts.into_values().collect::<Vec<_>>(), [5; 6]);
    }
}

#[test]
fn tcp_takes_queries_pipelined_and_in_pieces_while_other_clients_stall() {
    let (server, _home) = serve(&[]);
    let mut stalled = dns::tcp(server.dns[0]);
    stalled.write_all(&[0xff, 0xff, 1]).unwrap();
    let mut stream = dns::tcp(server.dns[0]);
    stream.set_nodelay(true).unwrap();
    let framed = dns::frame(&query(WEB, "A").to_vec().unwrap());
    for piece in framed.repeat(50).chunks(7).chain([&framed.repeat(50)[..]]) {
        stream.write_all(piece).unwrap();
    }
    for _ in 0..100 {
        assert_eq!(describe(&dns::read_framed(&mut stream)), WEB_ADDRESSES);
    }
}

/// The client's socket is connected, so it would never see a reply from another address.
#[cfg(target_os = "linux")]
#[test]
fn on_a_wildcard_address_the_reply_leaves_from_the_address_that_was_asked() {
    for (listen, asked) in [
        ("0.0.0.0:0", &["127.0.0.1", "127.0.0.2"][..]),
        (":0", &["127.0.0.3", "::1"]),
    ] {
        let (server, _home) = serve(&["--listen", listen, "--workers", "3"]);
        for address in asked {
            let address = SocketAddr::new(address.parse().unwrap(), server.dns[0].port());
            let mut message = query(WEB, "A");
            // The first is the front end's to answer, the second the handler's.
            for class in [DNSClass::IN, DNSClass::ANY] {
                message.queries[0].query_class = class;
                let reply = exchange(address, Transport::Udp, &message.to_vec().unwrap());
                assert_eq!(describe(&reply), WEB_ADDRESSES);
            }
        }
        assert_eq!(server.metric("bcsdns_dns_fast_path_total", &[]), 2.0);
        let ipv6 = server.metric("coredns_dns_requests_total", &["family=\"2\""]);
        assert_eq!(ipv6, if listen == ":0" { 2.0 } else { 0.0 });
    }
}

#[test]
fn a_query_for_any_class_is_answered_but_not_with_authority() {
    let (server, _home) = serve(&[]);
    let mut message = query(WEB, "A");
    message.queries[0].query_class = DNSClass::ANY;
    for transport in TRANSPORTS {
        let reply = send(&server, transport, &message);
        assert_eq!(
            (reply.answers.is_empty(), reply.metadata.authoritative),
            (false, false)
        );
    }
}
