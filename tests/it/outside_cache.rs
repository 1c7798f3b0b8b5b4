//! `bcsdns cache`.

use hickory_server::proto::op::ResponseCode;
use hickory_server::proto::rr::rdata::CNAME;
use hickory_server::proto::rr::{RData, Record};

use crate::support::group::Group;
use crate::support::server::{Home, Server};
use crate::support::upstream::Upstream;

const NAMES: [&str; 4] = ["a.one.test", "b.one.test", "two.test", "alias.test"];

/// Every name has this address, and `alias.test` has it by way of `a.one.test`.
fn answer_with(upstream: &Upstream, address: &'static str) {
    upstream.script(move |asked| {
        let mut reply = asked.address(address, 300);
        if asked.name() == "alias.test." {
            let target = "a.one.test.".parse().unwrap();
            let alias = std::mem::replace(&mut reply.answers[0].name, target);
            let data = RData::CNAME(CNAME(reply.answers[0].name.clone()));
            reply
                .answers
                .insert(0, Record::from_rdata(alias, 300, data));
        }
        asked.send(&reply);
    });
}

/// The last number of each name's address. Each is asked often enough for the workers to keep it.
fn served(node: &Server) -> String {
    let last_digit = |name| {
        let answers = std::collections::BTreeSet::from_iter((0..8).map(|_| node.ask(name)));
        assert_eq!(answers.len(), 1, "{answers:?}");
        answers
            .first()
            .unwrap()
            .chars()
            .nth("NOERROR 192.0.2.".len())
            .unwrap()
    };
    NAMES.into_iter().map(last_digit).collect()
}

#[test]
fn replies_are_shown_and_flushed_by_name_or_domain_on_one_node_or_in_the_group() {
    let upstream = Upstream::start();
    answer_with(&upstream, "192.0.2.1");
    let mut group = Group::new(&["--upstream", &upstream.flag()]).of_three();
    let all = |group: &Group| Vec::from_iter(group.nodes.values().map(served));
    assert_eq!(all(&group), ["1111"; 3]);
    let lines = |table: String| {
        let without_ttl = |line: &str| {
            let mut cells = Vec::from_iter(line.split(' '));
            assert!(
                cells
                    .remove(4)
                    .parse()
                    .map_or(true, |ttl: u32| (200..=300).contains(&ttl)),
                "{line}"
            );
            cells.join(" ")
        };
        Vec::from_iter(table.lines().map(without_ttl))
    };
    assert_eq!(
        lines(group.nodes["b"].run("cache get A.one.test.")),
        [
            "NODE NAME TYPE RCODE ANSWERS",
            "b a.one.test. A NOERROR 192.0.2.1",
            "b alias.test. A NOERROR CNAME a.one.test., 192.0.2.1",
        ]
    );
    assert_eq!(
        group.nodes["b"].json("/v1/cache?domain=one.test&group=true")["count"],
        9
    );
    assert!(
        group.nodes["b"]
            .run("cache get --domain . --limit 1")
            .ends_with("note: these are 1 of 4")
    );

    answer_with(&upstream, "192.0.2.2");
    assert_eq!(
        group.nodes["a"].run("cache flush one.test"),
        "NODE FLUSHED\na 0"
    );
    assert_eq!(
        group.nodes["a"].run("cache flush two.test"),
        "NODE FLUSHED\na 1"
    );
    assert_eq!(all(&group), ["1121", "1111", "1111"]);
    assert_eq!(
        group.nodes["c"].run("cache flush --domain one.test --group"),
        "NODE FLUSHED\na 3\nb 3\nc 3"
    );
    assert_eq!(all(&group), ["2222", "2212", "2212"]);

    group.kill("b");
    let error = group
        .admin("a", "cache flush --domain . --group")
        .unwrap_err();
    assert!(
        error.contains("b is left out") && error.contains("1 member may still have"),
        "{error}"
    );
    assert!(
        group
            .admin("a", "cache flush")
            .unwrap_err()
            .contains("required")
    );
    assert!(
        group.nodes["a"]
            .run("cache flush *.one.test")
            .contains("a domain stands for")
    );
    assert_eq!(group.nodes["a"].request("DELETE", "/v1/cache").0, 400);
}

#[test]
fn a_flush_also_forgets_a_failure_and_needs_the_token() {
    let (home, upstream) = (Home::new(), Upstream::start());
    home.write("token", "secret");
    let flags = [
        "--upstream",
        &upstream.flag(),
        "--api-token-file=token",
        "--cache-failures=5m",
    ];
    let server = home.serve_zones(&flags);
    upstream.fail_with(ResponseCode::ServFail);
    assert_eq!(server.ask("two.test"), "SERVFAIL");
    upstream.answer_with("192.0.2.1", 300);
    for (method, path) in [
        ("DELETE", "/v1/cache?domain=."),
        ("GET", "/v1/cache?domain=."),
        ("GET", "/v1/top"),
        ("GET", "/v1/history?name=a"),
    ] {
        assert_eq!(server.request(method, path).0, 401, "{path}");
    }
    assert_eq!(server.ask("two.test"), "SERVFAIL");
    server.run(&format!(
        "cache flush two.test --api-token-file {}/token",
        home.path().display()
    ));
    assert_eq!(server.ask("two.test"), "NOERROR 192.0.2.1");
}
