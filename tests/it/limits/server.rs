//! A running server, and clients and peers that ask too much of it.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener};

use serde_json::json;

use super::CAP;
use crate::support::dns::{self, Transport};
use crate::support::process::limited;
use crate::support::server::{Home, Server};
use crate::support::watch::Watch;
use crate::support::{domains, endpoint, isolated, repository, wait_for};

fn capped(home: &Home, flags: &[&str]) -> Server {
    Server::spawn(&mut home.prepare(limited(CAP), &[flags, &["--workers=2"]].concat()))
}

#[test]
fn a_server_past_a_limit_refuses_or_cuts_and_goes_on_answering() {
    let home = Home::new();
    let addresses =
        Vec::from_iter((0..20_000).map(|n| Ipv4Addr::from(0x0a00_0000 + n).to_string()));
    let addresses = Vec::from_iter(addresses.iter().map(String::as_str));
    home.write("zones/big.json", endpoint("big", &addresses));
    home.write(
        "zones/many.json",
        String::from_iter((0..4097).map(|n| endpoint(&format!("s{n}"), &addresses[n..=n]))),
    );
    let chain = String::from_iter((1..=17).map(|n| format!("c{n} CNAME c{}\n", n - 1)));
    home.write(
        "zones/t.test.zone",
        format!("@ SOA ns me 1 2 3 4 5\nc0 A 192.0.2.1\n{chain}"),
    );
    // These descriptors allow 128 connections and 16 watchers.
    let flags = [
        "--zones",
        "zones",
        "--peer-listen",
        "127.0.0.1:0",
        "--workers",
        "2",
    ];
    let server =
        Server::spawn(&mut home.prepare(limited(&format!("{CAP} -n 256")), &flags)).ready();

    let over_tcp = |name| dns::send(server.dns[0], Transport::Tcp, &dns::query(name, "A"));
    let big = over_tcp("big.shop.svc.local.bcs.com");
    assert!(big.metadata.truncation && big.answers.len() > 4000);
    assert_eq!(over_tcp("c16.t.test").answers.len(), 17);
    server.check("c17.t.test A => SERVFAIL\n*.shop.svc.local.bcs.com A => REFUSED");

    let _idle = Vec::from_iter((0..300).map(|_| dns::tcp(server.dns[0])));
    server.check("s1.shop A => NOERROR 10.0.0.1");
    assert!(server.metric("bcsdns_dns_connections_shed_total", &[]) >= 172.0);
    let _watches = Vec::from_iter((0..16).map(|_| Watch::open(server.http, "services?name=s1")));
    let (code, said) = server.get("/v1/watch/services");
    assert!(
        code == 429 && said.contains("as many watchers as it takes"),
        "{code} {said}"
    );

    let messages =
        Vec::from_iter((0..1001).map(|n| json!({"alias": format!("a{n}"), "host": "192.0.2.1"})));
    for (body, expected) in [
        (" ".repeat(20 << 20), "larger than 1 MiB"),
        (domains::body("a.b", &json!(messages)), "1000"),
        ("[".repeat(100_000), "recursion limit"),
    ] {
        let reply = domains::call(server.http, "POST", "", &body);
        assert!(
            reply["result"] == false && reply["message"].as_str().unwrap().contains(expected),
            "{reply}"
        );
    }
    let (mut peer, mut said) = (dns::tcp(server.peer.parse().unwrap()), String::new());
    write!(
        peer,
        "POST /bcsdns/peer/v1 HTTP/1.0\r\nContent-Length: {}\r\n\r\n",
        73 << 20
    )
    .unwrap();
    peer.read_to_string(&mut said).unwrap();
    assert!(said.contains("larger than"), "{said}");

    domains::write(server.http, "a.b", &json!(messages[..1]));
    server.check("s1.shop A => NOERROR 10.0.0.1\na.b.bcscustom.com A => NOERROR 192.0.2.1");
}

#[test]
fn a_template_that_would_run_or_grow_for_ever_gives_servfail_and_explain_says_why() {
    let cases = [
        ("{{range 2000000000}}{{end}}", "more than 1000 turns"),
        (
            "{{define `a`}}{{if .}}{{template `a` slice . 1}}{{template `a` slice . 1}}{{end}}{{end}}\
          {{template `a` printf `%030d` 1}}",
            "more than 10000 steps",
        ),
        (
            "{{ $a := `x` }}{{range 100}}{{ $a = print $a $a }}{{end}}",
            "more than 16384 bytes",
        ),
        ("{{printf `%02000000000d` 1}}", "more than 16384 bytes"),
        (
            "{{range 900}}{{printf `%09000d` 1}}{{end}}",
            "makes more than 16384 bytes",
        ),
    ];
    let templates = (cases.iter().enumerate())
        .map(|(n, (text, _))| format!("template IN A t{n} {{\nanswer \"{text}\"\n}}\n"));
    let home = Home::new();
    home.write(
        "Corefile",
        format!(". {{\n{}whoami\n}}", String::from_iter(templates)),
    );
    let server = capped(&home, &["--conf=Corefile"]).ready();
    for (n, (_, expected)) in cases.iter().enumerate() {
        assert_eq!(server.ask(&format!("a.t{n}")), "SERVFAIL");
        let said = server.run(&format!("explain a.t{n}."));
        assert!(said.contains(expected), "{expected}: {said:.2000}");
    }
    assert_eq!(server.ask("other.test"), "NOERROR");
}

#[test]
fn an_https_request_without_an_end_is_refused_with_a_status() {
    let home = Home::new();
    home.write("Corefile", "https://. {\nwhoami\n}");
    let server = capped(&home, &["--conf=Corefile"]).ready();
    let chunk = format!("400\r\n{}\r\n", "a".repeat(0x400));
    for (start, repeated, status) in [
        ("GET /dns-query?dns=", "a", "431"),
        ("GET /dns-query HTTP/1.1\r\n", "a: b\r\n", "431"),
        (
            "POST /dns-query HTTP/1.1\r\nContent-Length: 4000000000\r\n\r\n",
            "a",
            "400",
        ),
        (
            "POST /dns-query HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n",
            &chunk,
            "400",
        ),
    ] {
        let (stream, mut said) = (dns::tcp(server.dns[0]), [0; 12]);
        std::thread::scope(|scope| {
            scope.spawn(|| {
                let more = repeated.repeat(1024);
                (&stream).write_all(start.as_bytes()).unwrap();
                while (&stream).write_all(more.as_bytes()).is_ok() {}
            });
            let read = (&stream).read_exact(&mut said);
            let _ = stream.shutdown(Shutdown::Both);
            read.unwrap();
        });
        assert_eq!(said, format!("HTTP/1.1 {status}").as_bytes(), "{start}");
    }
}

#[test]
fn a_mirror_refuses_a_frame_of_four_gigabytes_and_says_so() {
    let parent = TcpListener::bind("127.0.0.1:0").unwrap();
    let (home, address) = (Home::new(), parent.local_addr().unwrap().to_string());
    let mirror = capped(&home, &["--mirror", &address]);
    let mut stream = BufReader::new(parent.accept().unwrap().0);
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") && stream.read_line(&mut head).unwrap() > 0 {}
    let reply = b"HTTP/1.1 101 Switching Protocols\r\nConnection: upgrade\r\n\
                  Upgrade: bcsdns-mirror\r\n\r\n\xff\xff\xff\xff";
    stream.get_ref().write_all(reply).unwrap();
    while stream.get_ref().write_all(&[0; 1 << 16]).is_ok() {}
    wait_for(false, || {
        mirror
            .logged("a message is larger than 1048576 bytes")
            .is_empty()
    });
    assert_eq!(mirror.get("/health").0, 200);
}

#[test]
fn a_history_or_a_snapshot_that_claims_gigabytes_is_left_out_and_the_sources_are_served() {
    let home = Home::new();
    home.write("zones/web.json", endpoint("web", &["192.0.2.1"]));
    let flags = ["--zones=zones", "--data-dir=data", "--node-id=a"];
    let copy = format!(
        "cp -r {} data",
        repository("tests/cases/format-3/data").display()
    );
    isolated::shell(&home, &copy);
    home.write(
        "data/history",
        b"bcsdns history 1\n\xff\xff\xff\xffchecksum and no more",
    );
    let snapshots = glob::glob(&format!("{}/data/snapshot-*", home.path().display()));
    let snapshot = snapshots.unwrap().next().unwrap().unwrap();
    let snapshot = File::options().write(true).open(snapshot).unwrap();
    snapshot.set_len(4 << 30).unwrap();

    let server = capped(&home, &flags).ready();
    server.check("web.shop A => NOERROR 192.0.2.1");
    assert_eq!(server.logged("the stored history is cut off").len(), 1);
    let error = server.status()["storageError"].to_string();
    assert!(error.contains("too long"), "{error}");
}
