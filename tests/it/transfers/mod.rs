//! Outgoing zone transfers, and NOTIFY.

mod compared;

use std::io::Write;
use std::net::{SocketAddr, TcpStream, UdpSocket};

use hickory_server::proto::op::{Message, MessageType, OpCode, ResponseCode};
use hickory_server::proto::rr::{RData, Record, RecordType};
use serde_json::json;

use crate::support::dns::{self, Transport, query};
use crate::support::server::{Home, Server};
use crate::support::{PATIENCE, eventually, wait_for};

const OPEN: &str = "transfer {\nto *\n}";

fn zone(origin: &str, serial: u32) -> String {
    format!(
        "$ORIGIN {origin}.\n$TTL 300\n@ SOA ns me {serial} 7200 1800 86400 60\n@ NS ns\nns A 192.0.2.1\n"
    )
}

fn service(name: &str, number: u32) -> String {
    let address = std::net::Ipv4Addr::from_bits(10 << 24 | number);
    let spec = json!({"clusterIP": address, "ports": [{"name": "web", "port": 80}]});
    let metadata = json!({"name": name, "namespace": "shop"});
    let object = json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec});
    format!("---\n{object}\n")
}

fn serial_of(record: &Record) -> Option<u32> {
    match &record.data {
        RData::SOA(soa) => Some(soa.serial),
        _ => None,
    }
}

fn serial(server: &Server, transport: Transport, zone: &str) -> u32 {
    let reply = dns::send(server.dns[0], transport, &query(zone, "SOA"));
    serial_of(&reply.answers[0]).unwrap()
}

fn send(stream: &mut TcpStream, message: &Message) {
    let framed = dns::frame(&message.to_vec().unwrap());
    stream.write_all(&framed).unwrap();
}

/// Reads on after `records`, up to the second SOA record.
fn read_rest(stream: &mut TcpStream, mut records: Vec<Record>) -> Vec<Record> {
    while records.len() < 2 || records.last().and_then(serial_of).is_none() {
        let message = dns::read_framed(stream);
        assert_eq!(message.metadata.response_code, ResponseCode::NoError);
        records.extend(message.answers);
    }
    assert_eq!(records.first(), records.last());
    records
}

fn transfer(server: SocketAddr, zone: &str) -> Vec<Record> {
    let mut stream = dns::tcp(server);
    send(&mut stream, &query(zone, "AXFR"));
    read_rest(&mut stream, Vec::new())
}

#[test]
fn a_transfer_and_other_queries_share_a_connection_and_udp_is_refused() {
    let home = Home::new();
    home.write("zones/corp.zone", zone("corp.example", 7));
    let server = home.serve_corefile(&format!(". {{\n{OPEN}\n}}"));
    let mut stream = dns::tcp(server.dns[0]);
    for (name, qtype) in [("ns.corp.example", "A"), ("CORP.example", "AXFR")].repeat(2) {
        send(&mut stream, &query(name, qtype));
    }
    let sizes = [(); 4].map(|()| dns::read_framed(&mut stream).answers.len());
    assert_eq!(sizes, [1, 4, 1, 4]);
    for _ in 0..3 {
        let outcome = dns::ask(server.dns[0], Transport::Udp, "corp.example", "AXFR");
        assert_eq!(outcome, "REFUSED");
    }
    let mut without_serial = query("corp.example", "AXFR");
    without_serial.queries[0].set_query_type(RecordType::IXFR);
    let reply = dns::send(server.dns[0], Transport::Tcp, &without_serial);
    assert_eq!(dns::describe(&reply), "FORMERR");
    let labels = ["plugin=\"transfer\"", "rcode=\"NOERROR\""];
    assert_eq!(server.metric("coredns_dns_responses_total", &labels), 2.0);
    assert!((server.run("explain corp.example AXFR")).contains("lets the client copy the zone"));
}

#[test]
fn a_rewritten_name_opens_no_zone_and_no_transfer_is_forwarded() {
    let (home, upstream) = (Home::new(), crate::support::upstream::Upstream::start());
    home.write("zones/open.zone", zone("open.example", 1));
    home.write("zones/closed.zone", zone("closed.example", 1));
    let server = home.serve_corefile(&format!(
        ". {{\nrewrite name closed.example open.example\nforward . {}\n\
         transfer open.example far.example {{\nto *\n}}\n}}",
        upstream.address
    ));
    assert_eq!(transfer(server.dns[0], "open.example").len(), 4);
    server.check(
        "closed.example AXFR => REFUSED
         far.example AXFR    => REFUSED",
    );
    assert!(upstream.asked("example").is_empty());
}

#[test]
fn the_serial_of_a_cluster_domain_grows_when_a_service_changes() {
    let home = Home::new();
    home.write("zones/a.yaml", service("a", 1));
    let server = home.serve_corefile(&format!(". {{\n{OPEN}\n}}"));
    let copy = || {
        let records = transfer(server.dns[0], "cluster.local");
        let names = records
            .iter()
            .filter(|it| it.record_type() == RecordType::A);
        (names.count(), serial_of(&records[0]).unwrap())
    };
    let (addresses, first) = copy();
    for _ in 0..3 {
        assert!(serial(&server, Transport::Udp, "cluster.local") >= first);
    }
    home.write("zones/b.yaml", service("b", 2));
    let later = eventually(|| match copy() {
        (count, later) if count == addresses + 1 && later > first => Ok(later),
        other => Err(other),
    });
    for transport in dns::TRANSPORTS {
        assert!(serial(&server, transport, "cluster.local") >= later);
    }
}

#[test]
fn a_client_that_stops_reading_a_large_zone_delays_nobody_and_gets_it_as_it_was() {
    const SERVICES: u32 = 10_000;
    let home = Home::new();
    let services = (0..SERVICES).map(|n| service(&format!("s{n}"), n));
    home.write("zones/all.yaml", String::from_iter(services));
    home.write("zones/last.yaml", service("zz", SERVICES));
    let server = home.serve_corefile(&format!(". {{\n{OPEN}\ntimeouts {{\nwrite 1h\n}}\n}}"));
    let mut slow = dns::tcp(server.dns[0]);
    send(&mut slow, &query("cluster.local", "AXFR"));
    let first = dns::read_framed(&mut slow).answers;

    std::fs::remove_file(home.path().join("zones/last.yaml")).unwrap();
    wait_for("NXDOMAIN", || server.ask("zz.shop.svc.cluster.local"));
    // The SOA record twice, the name server's two, and an address and two SRV records each.
    let expected = |services| 4 + 3 * services as usize;
    assert_eq!(
        transfer(server.dns[0], "cluster.local").len(),
        expected(SERVICES)
    );
    wait_for(1, || server.logged("transferred a zone").len());
    assert_eq!(read_rest(&mut slow, first).len(), expected(SERVICES + 1));
}

#[test]
fn a_secondary_is_notified_at_the_start_and_of_each_new_serial() {
    let (home, secondary) = (Home::new(), UdpSocket::bind("127.0.0.1:0").unwrap());
    secondary.set_read_timeout(Some(PATIENCE)).unwrap();
    let next = |replies: bool| {
        let mut buffer = [0; 512];
        let (length, from) = secondary.recv_from(&mut buffer).unwrap();
        let mut message = Message::from_vec(&buffer[..length]).unwrap();
        assert_eq!(from.ip().to_string(), "127.0.0.53");
        assert_eq!(message.metadata.op_code, OpCode::Notify);
        assert_eq!(message.queries[0].query_type(), RecordType::SOA);
        message.metadata.message_type = MessageType::Response;
        if replies {
            secondary.send_to(&message.to_vec().unwrap(), from).unwrap();
        }
        message.queries[0].name().to_string()
    };
    home.write("own.zone", zone("own.example", 1));
    home.write("zones/other.zone", zone("other.test", 1));
    let server = home.serve_corefile(&format!(
        ". {{\nfile own.zone own.example\ntransfer example {{\nto {}\nsource 127.0.0.53\n}}\n}}",
        secondary.local_addr().unwrap()
    ));
    assert_eq!([next(false), next(true)], ["own.example."; 2]);
    for number in [1, 2] {
        home.write("zones/shared.zone", zone("shared.example", number));
        assert_eq!(next(true), "shared.example.");
    }
    home.write("own.zone", zone("own.example", 2));
    assert_eq!(next(true), "own.example.");
    assert_eq!(serial(&server, Transport::Udp, "own.example"), 2);
    assert!(server.logged("WARN").is_empty());
}

#[test]
fn a_secondary_that_refuses_a_notification_is_not_sent_it_again() {
    let (home, secondary) = (Home::new(), UdpSocket::bind("127.0.0.1:0").unwrap());
    secondary.set_read_timeout(Some(PATIENCE)).unwrap();
    home.write("own.zone", zone("own.example", 1));
    let server = home.serve_corefile(&format!(
        ". {{\nfile own.zone own.example\ntransfer {{\nto {}\n}}\n}}",
        secondary.local_addr().unwrap()
    ));
    let mut buffer = [0; 512];
    let (length, from) = secondary.recv_from(&mut buffer).unwrap();
    let mut message = Message::from_vec(&buffer[..length]).unwrap();
    message.metadata.message_type = MessageType::Response;
    message.metadata.response_code = ResponseCode::Refused;
    secondary.send_to(&message.to_vec().unwrap(), from).unwrap();
    wait_for(1, || server.logged("it replied").len());
    secondary.set_nonblocking(true).unwrap();
    assert!(secondary.recv(&mut buffer).is_err());
}
