//! The custom-domain API, and the answers that it makes.

use std::net::SocketAddr;

use hickory_server::proto::rr::Record;
use serde_json::{Value, json};

use crate::support::dns::{self, Transport};
use crate::support::domains::{self, body, call, write};
use crate::support::group::Group;
use crate::support::kube::own_address;
use crate::support::process::command;
use crate::support::server::{Home, Server};
use crate::support::tls::Authority;
use crate::support::upstream::Upstream;
use crate::support::{endpoint, wait_for};

fn records(server: &Server, name: &str, qtype: &str) -> Vec<String> {
    let reply = dns::send(
        server.dns[0],
        Transport::Udp,
        &dns::query(&format!("{name}.bcscustom.com"), qtype),
    );
    let line = |record: &Record| {
        format!("{} {} {}", record.name, record.ttl, record.data).replace(".bcscustom.com.", "")
    };
    let mut lines = Vec::from_iter(reply.answers.iter().chain(&reply.additionals).map(line));
    lines.sort();
    lines
}

#[test]
fn messages_are_written_by_alias_read_listed_and_deleted_as_with_bcs_dns() {
    let home = Home::new();
    let server = home.serve_zones(&[]);
    let ask = |method, rest: &str, body: &str| call(server.http, method, rest, body);
    let one = json!({"alias": "one", "host": "192.0.2.1", "port": 80, "ttl": 9});
    let created = ask(
        "POST",
        "",
        &body(
            "web.c1",
            &json!([one, {"alias": "two", "host": "192.0.2.9"}]),
        ),
    );
    assert_eq!(
        created,
        json!({"result": true, "code": 0, "message": "create success", "data": null})
    );
    let two = json!({"alias": "two", "host": "192.0.2.2"});
    assert_eq!(
        ask("PUT", "", &body("Web.C1", &json!([two])))["message"],
        "update success"
    );
    for _ in 0..2 {
        write(server.http, "x.web.c1", &json!([{"host": "192.0.2.3"}]));
    }
    server.check(
        "web.c1.bcscustom.com A     => NOERROR 192.0.2.1 | 192.0.2.2 | 192.0.2.3
         two.web.c1.bcscustom.com A => NOERROR 192.0.2.2
         web.c1.bcscustom.com AAAA  => NOERROR
         eb.c1.bcscustom.com A      => NXDOMAIN
         bcscustom.com A            => NOERROR",
    );

    let got = ask("GET", "?domain=web.c1.bcscustom.com", "");
    assert_eq!(
        [&got["message"], &got["data"]],
        [&json!("get success"), &json!([one, two])]
    );
    assert_eq!(
        ask("GET", "?domain=web.c1.bcscustom.com.&alias=two", "")["data"],
        json!([two])
    );
    // FNV-1a of {"alias":"","host":"192.0.2.3"}.
    let hashed = json!({"alias": "bad52b7a", "host": "192.0.2.3"});
    let listed = json!([
        {"domain": "web.c1.bcscustom.com.", "messages": [one, two]},
        {"domain": "x.web.c1.bcscustom.com.", "messages": [hashed]},
    ]);
    assert_eq!(
        ask("GET", "/subdomains?zone=c1.bcscustom.com", "")["data"],
        listed
    );
    assert_eq!(
        ask("GET", "/subdomains?zone=c2.bcscustom.com", "")["data"],
        json!([])
    );
    assert_eq!(server.metric("coredns_bcscustom_dns_total", &[]), 3.0);

    for (rest, left) in [
        (
            "/alias?domain=web.c1.bcscustom.com&alias=one",
            "NOERROR 192.0.2.2 | 192.0.2.3",
        ),
        ("?domain=web.c1.bcscustom.com", "NOERROR 192.0.2.3"),
        ("?domain=x.web.c1.bcscustom.com", "NXDOMAIN"),
    ] {
        assert_eq!(ask("DELETE", rest, "")["message"], "delete success");
        assert_eq!(server.ask("web.c1.bcscustom.com"), left);
        assert_eq!(ask("DELETE", rest, "")["code"], 400);
        assert_eq!(
            ask("GET", rest.trim_start_matches("/alias"), "")["code"],
            400
        );
    }
}

#[test]
fn answers_follow_skydns() {
    let (home, upstream) = (Home::new(), Upstream::start());
    home.write("zones/web.yaml", endpoint("web", &["192.0.2.80"]));
    let server = home.serve_zones(&["--upstream", &upstream.flag()]);
    for (front, messages) in [
        (
            "db.c1",
            json!([
            {"alias": "a", "host": "192.0.2.1", "port": 5432, "weight": 30, "ttl": 60},
            {"alias": "b", "host": "2001:db8::2", "port": 5433, "weight": 10},
            {"alias": "c", "host": "web.shop.svc.local.bcs.com", "port": 1, "priority": 20}]),
        ),
        (
            "out.c1",
            json!([{"host": "www.example.org", "text": "a \"note\"", "mail": true, "priority": 5}]),
        ),
        (
            "strip.c1",
            json!([{"alias": "a", "host": "192.0.2.4", "port": 1, "targetstrip": 1}]),
        ),
        ("g.c1", json!([{"host": "192.0.2.5", "group": "blue"}])),
        (
            "x.g.c1",
            json!([{"host": "192.0.2.6", "group": "blue"}, {"host": "192.0.2.7", "group": "red"}]),
        ),
        ("job.c1", json!([{"host": "192.0.2.11"}])),
        ("job.c2", json!([{"host": "192.0.2.12"}])),
        ("any.*", json!([{"host": "192.0.2.13"}])),
        ("any.c2", json!([{"host": "192.0.2.14"}])),
        ("ping.c1", json!([{"host": "pong.c1.bcscustom.com"}])),
        ("pong.c1", json!([{"host": "ping.c1.bcscustom.com"}])),
    ] {
        write(server.http, front, &messages);
    }
    server.check(
        r#"db.c1.bcscustom.com A     => NOERROR 192.0.2.1 | 192.0.2.80
        db.c1.bcscustom.com AAAA     => NOERROR 2001:db8::2
        c.db.c1.bcscustom.com A      => NOERROR 192.0.2.80 | web.shop.svc.local.bcs.com.
        db.c1.bcscustom.com TXT      => NOERROR
        out.c1.bcscustom.com A       => NOERROR 198.51.100.1 | www.example.org.
        out.c1.bcscustom.com CNAME   => NOERROR www.example.org.
        out.c1.bcscustom.com TXT     => NOERROR "a "note""
        out.c1.bcscustom.com MX      => NOERROR 5 www.example.org.
        out.c1.bcscustom.com SRV     => NOERROR
        strip.c1.bcscustom.com SRV   => NOERROR 1 strip.c1.bcscustom.com.
        g.c1.bcscustom.com A         => NOERROR 192.0.2.5 | 192.0.2.6
        x.g.c1.bcscustom.com A       => NOERROR 192.0.2.6 | 192.0.2.7
        job.*.bcscustom.com A        => NOERROR 192.0.2.11 | 192.0.2.12
        job.c3.bcscustom.com A       => NXDOMAIN
        c3.bcscustom.com A           => NOERROR
        any.c1.bcscustom.com A       => NOERROR 192.0.2.13
        any.c2.bcscustom.com A       => NOERROR 192.0.2.14
        ping.c1.bcscustom.com A      => SERVFAIL"#,
    );
    assert_eq!(records(&server, "job.c1", "A"), ["job.c1 300 192.0.2.11"]);
    // What is merged lasts no longer than the service's own records.
    assert_eq!(
        records(&server, "db.c1", "A"),
        ["db.c1 5 192.0.2.1", "db.c1 5 192.0.2.80"]
    );
    let expected = [
        "a.db.c1 60 192.0.2.1",
        "b.db.c1 60 2001:db8::2",
        "db.c1 60 10 25 5433 b.db.c1",
        "db.c1 60 10 75 5432 a.db.c1",
        "db.c1 60 20 100 1 web.shop.svc.local.bcs.com.",
        "web.shop.svc.local.bcs.com. 5 192.0.2.80",
    ];
    assert_eq!(records(&server, "db.c1", "SRV"), expected);
}

#[test]
fn a_bad_request_names_the_field_and_writes_nothing() {
    let home = Home::new();
    let server = home.serve_zones(&[]);
    let good = json!({"host": "192.0.2.1"});
    let second = |bad: Value| body("a", &json!([good, bad]));
    let with = |field: &str, value: Value| second(json!({"host": "192.0.2.2", field: value}));
    let named = |domain: &str| json!({"domain": domain, "messages": [good]}).to_string();
    for (request, expected) in [
        ("{".into(), "no JSON"),
        ("[]".into(), "expected"),
        (json!({"messages": [good]}).to_string(), "domain is missing"),
        (body("a", &json!([])), "messages is missing"),
        (body("a", &json!(vec![&good; 1001])), "at most 1000"),
        (named("a.example.org"), "outside the custom zone"),
        (named("a.notbcscustom.com"), "outside the custom zone"),
        (named("bcscustom.com"), "a label of its own"),
        (named("a..bcscustom.com"), "domain"),
        (named("*.a.bcscustom.com"), "only for the cluster"),
        (second(json!({"port": 1})), "messages[1].host is missing"),
        (with("host", json!("192.0.2.300")), "messages[1].host"),
        (with("host", json!("a b")), "messages[1].host"),
        (with("port", json!(65536)), "messages[1].port"),
        (with("ttl", json!(-1)), "messages[1].ttl"),
        (with("mail", json!(3)), "messages[1].mail"),
        (with("alias", json!("a/b")), "messages[1].alias"),
        (with("text", json!("x".repeat(4097))), "messages[1].text"),
        (
            named("a.bcscustom.com") + &" ".repeat(1 << 20),
            "larger than 1 MiB",
        ),
    ] {
        let reply = call(server.http, "POST", "", &request);
        assert!(
            reply["code"] == 400 && reply["message"].as_str().unwrap().contains(expected),
            "{expected}: {reply}"
        );
    }
    assert_eq!(server.status()["customMessages"], 0);

    let whole = named("a.bcscustom.com");
    assert_eq!(
        call(
            server.http,
            "POST",
            "",
            &(" ".repeat((1 << 20) - whole.len()) + &whole)
        )["code"],
        0
    );
    for (rest, expected) in [
        ("", "domain is missing"),
        ("?domain=a.bcscustom.com&alias=x", "to delete one message"),
        ("/alias?domain=a.bcscustom.com&alias=", "alias is missing"),
        ("?domain=a.bcscustom.com&alias=", "to delete one message"),
        ("?domain=bcscustom.com", "not found"),
    ] {
        let reply = call(server.http, "DELETE", rest, "");
        assert!(
            reply["message"].as_str().unwrap().contains(expected),
            "{reply}"
        );
    }
    assert_eq!(call(server.http, "PATCH", "", "")["code"], 405);
    assert_eq!(
        server.request("DELETE", "/v1/sources/custom-domains").0,
        409
    );
    assert_eq!(server.ask("a.bcscustom.com"), "NOERROR 192.0.2.1");
}

#[test]
fn any_member_takes_a_write_and_it_outlasts_snapshots_crashes_a_lost_quorum_and_a_restore() {
    let mut group = Group::new(&["--zones", "zones"]).of_three();
    group.start("l", &["--learner"]);
    group.settled(3);
    let name = "w.bcscustom.com";
    for (node, n) in group.nodes.values().cycle().zip(1..=40) {
        write(
            node.http,
            "w",
            &json!([{"alias": "a", "host": format!("192.0.2.{n}")}]),
        );
        assert_eq!(node.ask(name), format!("NOERROR 192.0.2.{n}"));
        let read = call(group.nodes["b"].http, "GET", &format!("?domain={name}"), "");
        assert_eq!(read["data"][0]["host"], format!("192.0.2.{n}"));
    }
    let kept = "NOERROR 192.0.2.40";
    group.outgrow_the_log();
    let late = group.start("late", &["--learner"]);
    wait_for(kept, || {
        let outcome = late.ask(name);
        assert_ne!(outcome, "NXDOMAIN");
        outcome
    });
    assert!(!late.logged("installed a snapshot").is_empty());

    group.nodes.clear();
    let alone = group.start("c", &[]);
    assert_eq!(alone.ask(name), kept);
    let refused = call(
        alone.http,
        "POST",
        "",
        &body("lost", &json!([{"host": "192.0.2.1"}])),
    );
    assert!(
        refused["code"] == 503
            && refused["message"]
                .as_str()
                .unwrap()
                .contains("nothing was written")
    );
    assert_eq!(
        call(alone.http, "GET", &format!("?domain={name}"), "")["code"],
        0
    );

    group.admin("c", "snapshot save backup").unwrap();
    group.kill("c");
    group.run("snapshot restore backup --data-dir new").unwrap();
    let restored = group.start("new", &[]);
    assert_eq!(
        [restored.ask(name), restored.ask("lost.bcscustom.com")],
        [kept, "NXDOMAIN"]
    );
    write(restored.http, "more", &json!([{"host": "192.0.2.1"}]));
}

#[test]
fn the_names_of_an_earlier_zone_can_still_be_read_and_deleted() {
    let home = Home::new();
    write(
        home.serve_zones(&[]).http,
        "a",
        &json!([{"host": "192.0.2.1"}]),
    );
    let server = home.serve_zones(&["--custom-zone", "other.test"]);
    assert_eq!(server.ask("a.bcscustom.com"), "REFUSED");
    assert_eq!(
        call(server.http, "GET", "/subdomains?zone=bcscustom.com", "")["data"][0]["domain"],
        "a.bcscustom.com."
    );
    assert_eq!(
        call(server.http, "DELETE", "?domain=a.bcscustom.com", "")["code"],
        0
    );
}

#[test]
#[ignore = "needs curl: run scripts/e2e"]
fn its_own_listener_takes_a_certificate_from_its_authority_or_the_token() {
    let (home, ours, other) = (Home::new(), Authority::new(), Authority::new());
    ours.issue(&home, "ours", &ours);
    other.issue(&home, "other", &ours);
    home.write("token", "secret\n");
    let address = SocketAddr::new(own_address(), 28099);
    let files = "ca-file ours/ca.crt\ncert-file ours/tls.crt\nkey-file ours/tls.key";
    home.write(
        "Corefile",
        format!(". {{\nbcscustom bcscustom.com {{\nlisten {address}\n{files}\n}}\n}}"),
    );
    let server = home.serve_zones(&["--conf", "Corefile", "--api-token-file", "token"]);
    let post = |front: &str, path: &str, credentials: &[&str]| {
        let mut curl = command("curl");
        curl.current_dir(home.path()).args([
            "-qs",
            "-o",
            "reply",
            "-w",
            "%{http_code}",
            "--cacert",
            "ours/ca.crt",
        ]);
        curl.args([
            "--connect-to",
            &format!("::{address}"),
            "-d",
            &body(front, &json!([{"host": "192.0.2.1"}])),
        ]);
        let status = curl
            .args(credentials)
            .arg(format!("https://anything{path}"))
            .output()
            .expect("curl")
            .stdout;
        format!(
            "{} {}",
            String::from_utf8(status).unwrap(),
            server.ask(&format!("{front}.bcscustom.com"))
        )
    };
    let certified = ["--cert", "ours/tls.crt", "--key", "ours/tls.key"];
    assert_eq!(
        post("a", domains::PATH, &certified),
        "200 NOERROR 192.0.2.1"
    );
    assert_eq!(
        post("b", domains::PATH, &["-H", "Authorization: Bearer secret"]),
        "200 NOERROR 192.0.2.1"
    );
    assert_eq!(post("c", domains::PATH, &[]), "401 NXDOMAIN");
    assert_eq!(
        post(
            "c",
            domains::PATH,
            &["--cert", "other/tls.crt", "--key", "other/tls.key"]
        ),
        "000 NXDOMAIN"
    );
    wait_for(1, || server.logged("refused a TLS client").len());
    assert_eq!(post("c", "/v1/members/a/lead", &certified), "404 NXDOMAIN");
}
