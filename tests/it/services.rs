//! Lists and watches of services, and the commands for them.

use std::io::{Read, Write};

use serde_json::json;

use crate::support::process::{Process, bcsdns};
use crate::support::server::{Home, Server};
use crate::support::watch::Watch;
use crate::support::{dns, endpoint, wait_for};

const SERVICES: &str = "
{apiVersion: v1, kind: Service, metadata: {name: api, namespace: shop, labels: {tier: front, rank: '3'}},
 spec: {clusterIP: 10.96.0.7, ports: [{name: http, port: 80}]}}
---
{kind: EndpointSlice, metadata: {name: api-1, namespace: shop, labels: {kubernetes.io/service-name: api}}, endpoints: [
  {addresses: [10.0.0.1], hostname: a}, {addresses: [10.0.0.2], conditions: {ready: false}, targetRef: {name: api-b}}]}
---
{kind: EndpointSlice, metadata: {name: orphan, namespace: shop, labels: {kubernetes.io/service-name: orphan}}}
---
{apiVersion: v1, kind: Service, metadata: {name: db, namespace: lab, labels: {tier: back}}, spec: {clusterIP: None}}
---
{kind: endpoint, metadata: {name: web, namespace: shop, labels: {tier: front}}, eps: [{containerIP: 10.0.0.3}]}
";

fn started() -> (Server, Home) {
    let home = Home::new();
    home.write("zones/all.yaml", SERVICES);
    (home.serve_zones(&[]), home)
}

fn labelled(name: &str, tier: &str, address: &str) -> String {
    json!({"kind": "endpoint", "metadata": {"name": name, "namespace": "shop", "labels": {"tier": tier}}, "eps": [{"containerIP": address}]}).to_string()
}

#[test]
fn values_of_one_filter_are_ored_filters_are_anded_and_pages_cover_all() {
    let (server, _home) = started();
    for (query, expected) in [
        ("", "web db api"),
        ("namespace=lab,shop&kind=kubernetes", "db api"),
        ("name=db&name=WEB", "web db"),
        ("name=db&namespace=shop", ""),
        ("address=10.96.0.7,10.0.0.3", "web api"),
        ("search=10.0.0.2", "api"),
        ("search=b.s", "web"),
        ("labelSelector=tier%3Dfront", "web api"),
        ("labelSelector=tier+notin+(back),rank%3E2", "api"),
        ("labelSelector=!rank", "web db"),
    ] {
        assert_eq!(
            server.names(&format!("services?{query}")),
            expected,
            "{query}"
        );
    }
    let first = server.json("/v1/services?limit=2");
    let second = server.json(&format!(
        "/v1/services?limit=2&continue={}",
        first["continue"].as_str().unwrap()
    ));
    let api = json!({
        "namespace": "shop", "name": "api", "kind": "kubernetes", "domain": "api.shop.svc.cluster.local.",
        "labels": {"rank": "3", "tier": "front"}, "addresses": ["10.96.0.7"], "aliases": [], "cluster": "local", "exported": false, "externalName": null,
        "ports": [{"name": "http", "protocol": "tcp", "number": 80}],
        "endpoints": [{"address": "10.0.0.1", "hostname": "a", "ports": []}],
        "leftOut": [{"address": "10.0.0.2", "name": "api-b", "reason": "it is not ready"}],
        "objects": [{"source": "zones", "id": "all.yaml/EndpointSlice/shop/api-1"}, {"source": "zones", "id": "all.yaml/Service/shop/api"}],
    });
    assert_eq!(
        second,
        json!({"items": [api], "revision": first["revision"], "continue": null, "warning": null})
    );
}

#[test]
fn a_bad_request_gets_a_400_that_names_the_cause() {
    let (server, _home) = started();
    for (path, status, expected) in [
        ("services?colour=red", 400, r#"\"colour\" is no index"#),
        (
            "watch/services?labelSelector=a+in+b",
            400,
            r#"labelSelector: \"a in b\""#,
        ),
        ("services?address=10.0.0", 400, "address"),
        ("services?limit=-1", 400, "limit"),
        ("services?continue=1/zz", 400, "continue"),
        ("pods?at=", 400, "at: "),
        ("pods?env.other=1", 400, "env.appId, env.serviceId"),
        ("pods?at=noon", 400, r#"at: \"noon\""#),
        ("watch/pods?at=2026-01-01T00:00:00Z", 400, "at is for lists"),
        ("pods", 404, "--watch-pods"),
        ("explain?name=a..b", 400, "name"),
        ("explain?name=a&type=%C3%A9", 400, "type"),
    ] {
        let (code, body) = server.get(&format!("/v1/{path}"));
        assert!(
            code == status && body.contains(expected),
            "{path}: {code} {body}"
        );
    }
}

#[test]
fn a_watch_gives_matches_then_changes_and_resumes_across_a_restart_but_not_in_another_group() {
    let (server, home) = started();
    let path = "services?labelSelector=tier%3Dfront";
    let mut watch = Watch::open(server.http, path);
    assert_eq!((watch.summary(), watch.revision), ("ADDED web".into(), 1));
    assert_eq!(watch.summary(), "ADDED api");
    for (tier, address, expected) in [
        ("front", "10.0.0.4", "ADDED new"),
        ("front", "10.0.0.5", "MODIFIED new"),
        ("back", "10.0.0.5", "DELETED new"),
    ] {
        home.write("zones/new.json", labelled("new", tier, address));
        assert_eq!(watch.summary(), expected);
    }
    let resumed = format!("{path}&revision={}", watch.revision);
    home.write("zones/new.json", labelled("missed", "front", "10.0.0.6"));
    wait_for("NOERROR 10.0.0.6", || server.ask("missed.shop.svc"));
    drop(server);
    let server = home.serve_zones(&[]);
    let mut watch = Watch::open(server.http, &format!("{resumed}&bookmarks=true"));
    assert_eq!(
        [watch.summary(), watch.summary()],
        ["ADDED missed", "BOOKMARK "]
    );
    assert_eq!(server.get("/v1/watch/services?revision=1").0, 410);
    assert_eq!(started().0.get(&format!("/v1/watch/{resumed}")).0, 410);
}

#[test]
fn a_client_that_does_not_read_holds_nothing_up_and_is_told_that_it_missed_changes() {
    let (server, home) = started();
    let (mut slow, mut quick) = (
        Watch::open(server.http, "services?name=big"),
        Watch::open(server.http, "services?name=big"),
    );
    // Each change has a number, and is about a third of the journal and of a socket's buffers.
    let rounds = 16;
    for round in 0..rounds {
        let addresses = (0..12_000).map(|n| {
            format!(
                "2001:db8:1111:2222:3333:4444:{:x}:{:x}",
                0x1000 + round,
                0x1000 + n
            )
        });
        let addresses = Vec::from_iter(addresses);
        home.write(
            "zones/big.json",
            endpoint("big", &Vec::from_iter(addresses.iter().map(String::as_str))),
        );
        assert_eq!(
            quick.event().unwrap()["object"]["endpoints"][0]["address"],
            addresses[0]
        );
    }
    let mut events = Vec::from_iter(std::iter::from_fn(|| slow.event()));
    let last = events.pop().unwrap();
    assert!(
        last["type"] == "ERROR" && last["object"]["code"] == 410 && events.len() < rounds,
        "{last}"
    );
    for (event, round) in events.iter().zip(0x1000..) {
        assert!(
            event["object"]["endpoints"][0]["address"]
                .as_str()
                .unwrap()
                .ends_with(&format!("{round:x}:1000"))
        );
    }
}

#[test]
fn more_watchers_than_connections_leave_the_probes_their_room() {
    let (server, home) = started();
    let mut watches =
        Vec::from_iter((0..270).map(|_| Watch::open(server.http, "services?name=new")));
    assert_eq!(server.get("/health").0, 200);
    home.write("zones/new.json", labelled("new", "front", "10.0.0.4"));
    assert!(
        watches
            .iter_mut()
            .all(|watch| watch.summary() == "ADDED new")
    );
}

#[test]
fn get_prints_a_table_or_json_and_with_watch_goes_on_through_a_restart() {
    let home = Home::new();
    home.write("zones/all.yaml", SERVICES);
    let http = format!("{}:29153", crate::support::kube::own_address());
    let server = home.serve_zones(&["--http", &http]);
    let table = "NAMESPACE NAME KIND POINTS-AT ENDPOINTS LEFT-OUT\nshop web bcs - 10.0.0.3 0\nshop api kubernetes 10.96.0.7 10.0.0.1 1";
    assert_eq!(server.run("get services -n shop -l tier"), table);
    let listed: serde_json::Value = server.run("get svc name=db -o json").parse().unwrap();
    assert_eq!(
        listed["items"],
        server.json("/v1/services?name=db")["items"]
    );
    assert_eq!(
        server.run("get pods -w"),
        "error: pods are not watched; start with --watch-pods"
    );

    let watching = Process::spawn(&mut server.command("get services -w kind=bcs"));
    let events = || {
        Vec::from_iter(
            watching
                .output()
                .lines()
                .filter(|line| line.contains(" bcs "))
                .map(|line| Vec::from_iter(line.split_whitespace().take(3)).join(" ")),
        )
    };
    wait_for(["ADDED shop web"], events);
    drop(server);
    home.write("zones/new.json", labelled("new", "front", "10.0.0.4"));
    let _server = home.serve_zones(&["--http", &http]);
    wait_for(["ADDED shop web", "ADDED shop new"], events);
}

#[test]
fn bash_completes_commands_and_their_values() {
    let home = Home::new();
    home.write(
        "completions",
        bcsdns()
            .args(["completions", "bash"])
            .output()
            .unwrap()
            .stdout,
    );
    let script = "source completions; COMP_WORDS=(bcsdns ex); COMP_CWORD=1; _bcsdns bcsdns ex bcsdns; echo $COMPREPLY; \
                  COMP_WORDS=(bcsdns get po); COMP_CWORD=2; _bcsdns bcsdns po get; echo $COMPREPLY";
    let output = std::process::Command::new("bash")
        .current_dir(home.path())
        .args(["-c", script])
        .output()
        .unwrap();
    assert_eq!(String::from_utf8(output.stdout).unwrap(), "explain\npods\n");
}

#[test]
fn a_browser_reads_with_the_token_as_its_password_and_no_other_site_gets_in() {
    let status = |server: &Server, request: &str, header: &str| {
        let (mut stream, mut reply) = (dns::tcp(server.http), String::new());
        write!(stream, "{request} HTTP/1.0\r\n{header}\r\n\r\n").unwrap();
        stream.read_to_string(&mut reply).unwrap();
        (
            reply[9..12].to_owned(),
            reply.contains("www-authenticate: Basic"),
        )
    };
    let (open, home) = started();
    for (header, expected) in [
        ("Host: localhost:9153", "200"),
        ("Host: [::1]", "200"),
        ("Host: rebound.example:9153", "403"),
        ("Origin: null", "403"),
    ] {
        assert_eq!(status(&open, "GET /", header).0, expected, "{header}");
    }
    drop(open);
    home.write("token", "secret");
    let server = home.serve_zones(&["--api-token-file", "token"]);
    // Of `x:secret` and `secret:x`.
    let (right, wrong) = (
        "Authorization: Basic eDpzZWNyZXQ=",
        "Authorization: Basic c2VjcmV0Ong=",
    );
    assert_eq!(status(&server, "GET /", wrong), ("401".into(), true));
    assert_eq!(status(&server, "GET /", right).0, "200");
    assert_eq!(
        status(&server, "GET /v1/services", "Authorization: bearer secret").0,
        "200"
    );
    assert_eq!(status(&server, "POST /v1/members/a/lead", right).0, "401");
}
