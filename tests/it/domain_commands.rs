//! `bcsdns domain`. A second bcsdns with a `listen` address stands for bcs-dns, whose API it has.

use std::net::SocketAddr;

use serde_json::{Value, json};

use crate::support::kube::own_address;
use crate::support::server::{Home, Server};
use crate::support::tls::Authority;
use crate::support::transcript::{self, Ran};
use crate::support::upstream::Upstream;
use crate::support::{domains, endpoint};

/// A server, and a shell whose commands call it.
struct Site {
    server: Server,
    home: Home,
    /// Its `listen` address.
    api: SocketAddr,
}

impl Site {
    fn new() -> Self {
        Self::with(Home::new(), "", &[])
    }

    fn with(home: Home, options: &str, flags: &[&str]) -> Self {
        let api = SocketAddr::new(own_address(), 28099);
        home.write("zones/web.json", endpoint("web", &["192.0.2.80"]));
        home.write(
            "Corefile",
            format!(". {{\nbcscustom bcscustom.com {{\nlisten {api}\n{options}\n}}\n}}"),
        );
        let server = home.serve_zones(&[&["--conf", "Corefile"], flags].concat());
        Self { server, home, api }
    }

    fn run(&self, line: &str) -> Ran {
        transcript::run(
            &self.home,
            &[("BCSDNS_HTTP", self.server.http.to_string())],
            line,
        )
    }

    #[track_caller]
    fn domain(&self, words: &str) -> String {
        self.run(&format!("bcsdns domain {words}"))
            .expect(0, "")
            .stdout
    }

    fn list(&self) -> Value {
        self.domain("list -o json").parse().unwrap()
    }
}

#[test]
fn the_manuals_commands_print_what_it_shows() {
    let site = Site::new();
    let commands = ["# Custom domains", "## Importing"]
        .map(|it| transcript::commands("docs/custom-domains.md", it));
    assert!(commands.iter().all(|all| all.len() > 2));
    for (line, shown) in commands.concat() {
        assert_eq!(
            site.run(&format!("({line}) 2>&1")).expect(0, "").stdout,
            shown,
            "{line}"
        );
    }
    site.server.check(
        "db.c1.bcscustom.com A   => NOERROR 192.0.2.1
         db.c1.bcscustom.com SRV => NOERROR 5432 a.db.c1.bcscustom.com.
         old.c1.bcscustom.com A  => NXDOMAIN",
    );
}

#[test]
fn the_migrations_commands_copy_the_domains_there_and_back() {
    let (old, new) = (Site::new(), Site::new());
    // More than one request holds, by number and by size.
    let many = (0..1200).map(
        |n| json!({"alias": format!("a{n}"), "host": format!("10.0.{}.{}", n / 250, n % 250)}),
    );
    let long = (0..300)
        .map(|n| json!({"alias": format!("a{n}"), "host": "192.0.2.1", "text": "\"".repeat(4000)}));
    for (front, messages) in [
        ("many.c1", Vec::from_iter(many)),
        ("long.c1", Vec::from_iter(long)),
    ] {
        for part in messages.chunks(100) {
            domains::write(old.server.http, front, &json!(part));
        }
    }
    old.domain("add 'job.*.bcscustom.com' 192.0.2.2 2001:db8::2");
    old.domain("add gone.c1.bcscustom.com 192.0.2.3");
    let variables = [
        ("BCSDNS_HTTP", new.server.http.to_string()),
        ("OLD_API", format!("http://{}", old.api)),
        ("OLD", old.server.dns[0].to_string()),
        ("NEW", new.server.dns[0].to_string()),
    ];
    let commands = transcript::commands("docs/migrating.md", "## From bcs-dns");
    let [import, compare, way_back] = &commands[..] else {
        panic!("{commands:?}");
    };
    let run = |(line, _): &(String, String)| transcript::run(&new.home, &variables, line);

    assert_eq!(
        run(import).expect(0, "").stdout,
        "wrote 1503 messages of 4 domains\n"
    );
    assert_eq!(new.list(), old.list());
    run(compare).expect(0, "no name differs");

    new.domain("delete gone.c1.bcscustom.com");
    new.domain("delete many.c1.bcscustom.com --alias a7");
    new.domain("add later.c1.bcscustom.com web.shop.svc.local.bcs.com");
    let before = old.list();
    let trial = run(&(format!("{} --dry-run", way_back.0), String::new()));
    trial.expect(0, "would delete many.c1.bcscustom.com., alias a7");
    assert_eq!(old.list(), before);
    run(way_back).expect(0, "deleted gone.c1.bcscustom.com.");
    assert_eq!(old.list(), new.list());
}

#[test]
fn add_writes_each_field_and_gives_a_message_the_alias_that_the_api_would() {
    let site = Site::new();
    site.domain("add a.bcscustom.com 192.0.2.3");
    domains::write(site.server.http, "a", &json!([{"host": "192.0.2.3"}]));
    site.domain(
        "add b.bcscustom.com mail.test --alias x --port 1 --priority 2 --weight 3 --text $'a\\e[0m' \
         --mail --ttl 4 --targetstrip 5 --group g",
    );
    let full = json!({"alias": "x", "host": "mail.test", "port": 1, "priority": 2, "weight": 3,
        "text": "a\x1b[0m", "mail": true, "ttl": 4, "targetstrip": 5, "group": "g"});
    assert_eq!(
        site.list(),
        json!([
            {"domain": "a.bcscustom.com.", "messages": [{"alias": "bad52b7a", "host": "192.0.2.3"}]},
            {"domain": "b.bcscustom.com.", "messages": [full]},
        ])
    );
    let table = site.domain("list b.bcscustom.com");
    assert!(
        table.lines().count() == 2 && table.ends_with(" a\u{fffd}[0m\n"),
        "{table}"
    );
}

#[test]
fn an_error_has_the_servers_message_or_says_what_to_do() {
    let (site, vacant) = (Site::new(), Upstream::vacant_address());
    site.domain("add a.bcscustom.com 192.0.2.1");
    let held = site.list();
    site.home.write("empty.json", "[]");
    site.home.write(
        "unnamed.json",
        domains::body("b", &json!([{"host": "192.0.2.1"}])),
    );
    for (words, expected) in [
        (
            "add a.example.org 192.0.2.1",
            "it is outside the custom zone, bcscustom.com",
        ),
        (
            "add b.bcscustom.com 192.0.2.1 192.0.2.300",
            "messages[1].host",
        ),
        (
            "add b.bcscustom.com 192.0.2.1 192.0.2.2 --alias x",
            "give a single host",
        ),
        (
            "delete b.bcscustom.com",
            "error: domain b.bcscustom.com. not found",
        ),
        ("delete a.bcscustom.com --alias ''", "alias is missing"),
        (
            &format!("list --http {vacant}"),
            "cannot reach the custom-domain API",
        ),
        (
            &format!("import {vacant}"),
            "cannot read the source: cannot reach",
        ),
        (
            &format!("import unnamed.json --http {vacant}"),
            "stopped after 0 messages",
        ),
        (
            &format!("import unnamed.json --dry-run --http {vacant}"),
            "cannot reach the custom-domain API",
        ),
        (
            "import http://127.0.0.1:1/bcsdns",
            "expected a host and a port",
        ),
        ("import absent.json", "No such file"),
        ("import Corefile", "it is not the JSON of"),
        ("import - < /dev/null", "standard input: it is empty"),
        (
            "import empty.json --zone bcscustom.com --prune",
            "would delete every domain",
        ),
        (
            "import unnamed.json --zone bcscustom.com --prune",
            "needs an alias",
        ),
        ("list --ca-file ca.crt", "write https://"),
    ] {
        site.run(&format!("bcsdns domain {words}"))
            .expect(1, expected);
    }
    site.run("bcsdns domain import empty.json --prune")
        .expect(2, "--zone");
    site.run("bcsdns domain import empty.json")
        .expect(0, "the source has no domain");
    assert_eq!(site.list(), held);
}

#[test]
fn a_rejected_message_costs_only_itself_and_keeps_anything_from_being_pruned() {
    let site = Site::new();
    site.domain("add kept.c1.bcscustom.com 192.0.2.9");
    // As bcs-dns lists them, and as PowerShell saves that.
    let reply = json!({"result": true, "code": 0, "message": "list success", "data": [
        {"domain": "db.c1.bcscustom.com", "messages": [
            {"alias": "One", "host": "192.0.2.1"},
            {"alias": "bad", "host": "a b"},
            {"alias": "two", "host": "192.0.2.2"}]},
        {"domain": "db.c2.bcscustom.com", "messages": [{"alias": "a", "host": "192.0.2.3"}]},
    ]});
    let text = format!("\u{feff}{reply:#}").replace('\n', "\r\n");
    site.home.write(
        "saved",
        Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes)),
    );
    let ran = site.run("bcsdns domain import saved --zone c1.bcscustom.com --prune -o json");
    assert_eq!(
        ran.expect(
            1,
            "rejected db.c1.bcscustom.com, alias bad: messages[0].host"
        )
        .json(),
        json!({"domains": 1, "written": 2, "deleted": 0, "rejected": 1, "dryRun": false})
    );
    site.server.check(
        "c1.bcscustom.com A => NOERROR 192.0.2.1 | 192.0.2.2 | 192.0.2.9
         c2.bcscustom.com A => NXDOMAIN",
    );
}

#[test]
fn each_server_gets_its_own_token_or_certificate() {
    let (home, ours, other) = (Home::new(), Authority::new(), Authority::new());
    ours.issue(&home, "tls", &ours);
    other.issue(&home, "other", &other);
    home.write("token", "secret\n");
    let files = "ca-file tls/ca.crt\ncert-file tls/tls.crt\nkey-file tls/tls.key";
    let (old, new) = (
        Site::with(home, files, &["--api-token-file", "token"]),
        Site::new(),
    );
    let trust = |prefix: &str| format!("{prefix}ca-file tls/ca.crt {prefix}server-name anything");
    let show = |prefix: &str| format!("{prefix}cert-file tls/tls.crt {prefix}key-file tls/tls.key");

    let add = format!(
        "bcsdns domain add a.bcscustom.com 192.0.2.1 --http https://{}",
        old.api
    );
    for (flags, code, expected) in [
        (trust("--"), 1, "401 Unauthorized: this needs the token"),
        ("--ca-file tls/ca.crt".into(), 1, "not valid for name"),
        (
            "--ca-file other/ca.crt --server-name anything".into(),
            1,
            "UnknownIssuer",
        ),
        (
            trust("--") + " --cert-file tls/tls.crt",
            1,
            "need each other",
        ),
        (trust("--") + " --api-token-file token", 0, ""),
        (format!("{} {}", trust("--"), show("--")), 0, ""),
    ] {
        old.run(&format!("{add} {flags}")).expect(code, expected);
    }

    let import = format!(
        "bcsdns domain import https://{} --http {} {}",
        old.api,
        new.api,
        trust("--from-")
    );
    old.run(&format!("{import} --api-token-file token"))
        .expect(1, "cannot read the source");
    for flags in ["--from-token-file token", &show("--from-")] {
        old.run(&format!("{import} {flags}")).expect(0, "");
        new.domain("delete a.bcscustom.com");
    }
}

#[test]
fn import_warns_of_a_misspelt_field() {
    let site = Site::new();
    let messages = json!([{"Host": "192.0.2.1", "prot": 80}]);
    site.home.write("typo.json", domains::body("b", &messages));
    let ran = site.run("bcsdns domain import typo.json");
    let warned = ran.expect(0, "the field \"prot\"").stderr;
    assert_eq!(warned.matches("warning").count(), 1, "{warned}");
}
