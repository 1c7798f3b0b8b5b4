//! Each limit, passed by a program whose memory and CPU time the kernel caps.

use std::io::{Read, Write};
use std::net::Ipv4Addr;

use serde_json::json;

use crate::support::dns::{self, Transport};
use crate::support::process::limited;
use crate::support::server::{Home, Server};
use crate::support::watch::Watch;
use crate::support::{domains, endpoint};

/// Half of the manifests' memory limit, and CPU seconds enough for a debug build.
const CAP: &str = "-d 524288 -t 60";

#[test]
fn a_file_past_a_limit_is_refused_with_its_cause() {
    let tenfold = |line: fn(usize, String) -> String, each: fn(usize) -> String| {
        String::from_iter((1..12).map(|n| line(n, each(n - 1).repeat(10))))
    };
    let laughs = "a0: &a0 x\n".to_owned()
        + &tenfold(
            |n, all| format!("a{n}: &a{n} [{all}]\n"),
            |n| format!("*a{n},"),
        );
    let imports = format!("(a0) {{\nlog {}\n}}\n", "a ".repeat(50_000))
        + &tenfold(
            |n, all| format!("(a{n}) {{\n{all}}}\n"),
            |n| format!("import a{n}\n"),
        );
    let repeated = format!(
        "a: &a {}\nb: [{}]\n---\n",
        "x".repeat(10_000),
        "*a,".repeat(100)
    );
    let mappings = |count| format!("{{\"a\": [{}0]}}", "{\"a\": 0},".repeat(count));
    for (file, text, expected) in [
        (
            "zones/a.yaml",
            "#".repeat((64 << 20) + 1),
            "larger than 64 MiB",
        ),
        ("zones/a.yaml", "[".repeat(100_000), "nests over 64 deep"),
        ("zones/a.yaml", "- ".repeat(100_000), "nests over 64 deep"),
        (
            "zones/a.json",
            "{\"a\":".repeat(100_000) + "0" + &"}".repeat(100_000),
            "recursion limit",
        ),
        ("zones/a.yaml", laughs, "aliases repeat too much"),
        (
            "zones/a.yaml",
            repeated.repeat(100),
            "aliases repeat over 1000000 values",
        ),
        ("zones/a.json", mappings(199_000), "the kind is"),
        ("zones/a.json", mappings(1_500_000), "over 1000000 values"),
        (
            "zones/a.yaml",
            format!("a: &a {}\nb: [*a, *a, *a]", mappings(60_000)),
            "over 1000000 values",
        ),
        (
            "zones/a.json",
            format!("[{}0]", "0,".repeat(20_000_000)),
            "over 10000 documents",
        ),
        (
            "zones/a.json",
            "{}\n".repeat(1_000_000),
            "over 10000 documents",
        ),
        (
            "zones/a.zone",
            format!("@ SOA (\n{}", "a\n".repeat(20_000_000)),
            "the record takes over 1 MiB",
        ),
        (
            "zones/a.zone",
            "$INCLUDE a.zone\n".repeat(100),
            "too many includes",
        ),
        (
            "Corefile",
            imports + ". {\nimport a11\n}",
            "too long or too deep",
        ),
        ("Corefile", "a ".repeat(10_000_000), "over 1000000 words"),
        (
            "Corefile",
            "a {\n".repeat(100_000),
            "no block can begin here",
        ),
    ] {
        let home = Home::new();
        home.write(file, text);
        let flag = if file == "Corefile" {
            "--conf=Corefile"
        } else {
            "--zones=zones"
        };
        let output = limited(CAP)
            .current_dir(home.path())
            .args(["check", flag])
            .output()
            .unwrap();
        let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert!(
            output.status.code() == Some(1) && said.contains(expected) && said.len() < 500,
            "{expected}: {} {said:.500}",
            output.status
        );
    }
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
