//! Plugins from outside the crate, through the library's public API alone.

#[expect(dead_code, reason = "its main is run by another test")]
#[path = "../../examples/plugin.rs"]
mod example;

use std::io::Write;
use std::net::{Ipv4Addr, SocketAddr, UdpSocket};

use bcsdns::hickory_server::net::xfer::Protocol;
use bcsdns::hickory_server::proto::op::ResponseCode;
use bcsdns::{Answer, Backend, Builder, Error, Outcome, Plugin, Query};
use serde_json::Value;
use tokio::runtime::Runtime;

use crate::support::dns::{self, Transport};
use crate::support::process::{Process, bcsdns, command};
use crate::support::server::Home;
use crate::support::{PATIENCE, endpoint, eventually, http, repository};

/// A backend with its own listeners, and the service `web.shop`.
struct Embedded {
    backend: Backend,
    _runtime: Runtime,
    _home: Home,
}

impl Embedded {
    fn start(add: impl FnOnce(Builder) -> Builder) -> Result<Self, Error> {
        let (home, runtime, any_port) = (
            Home::new(),
            Runtime::new().unwrap(),
            (Ipv4Addr::LOCALHOST, 0).into(),
        );
        home.write("zones/web.yaml", endpoint("web", &["192.0.2.1"]));
        let builder = Backend::builder(home.path().join("data")).zones(home.path().join("zones"));
        let backend = runtime.block_on(add(builder).listen(any_port).http(any_port).start())?;
        eventually(|| backend.is_ready().then_some(()).ok_or("not ready"));
        Ok(Self {
            backend,
            _runtime: runtime,
            _home: home,
        })
    }

    fn dns(&self) -> SocketAddr {
        self.backend.dns_addresses()[0]
    }

    fn get(&self, path: &str) -> String {
        http(self.backend.http_address().unwrap(), "GET", path, "")
            .unwrap()
            .1
    }

    /// The sum of the series whose lines have all of `parts`.
    fn metric(&self, parts: &[&str]) -> u64 {
        let text = self.get("/metrics");
        let lines = text
            .lines()
            .filter(|line| !line.starts_with('#') && parts.iter().all(|part| line.contains(part)));
        lines
            .map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap())
            .sum()
    }
}

#[test]
fn the_example_answers_each_client_over_udp_and_tcp_and_shows_in_explain_and_the_metrics() {
    let plugin = example::WhoAmI("whoami.test.".parse().unwrap());
    let server = Embedded::start(|builder| builder.plugin(plugin)).unwrap();
    let table = "whoami.test A => NOERROR 127.0.0.1\nWhoAmI.test AAAA => NOERROR\nweb.shop A => NOERROR 192.0.2.1";
    for transport in dns::TRANSPORTS {
        for (question, expected) in table.lines().filter_map(|row| row.split_once(" => ")) {
            let (name, qtype) = question.split_once(' ').unwrap();
            assert_eq!(dns::ask(server.dns(), transport, name, qtype), expected);
        }
    }
    // Often enough for the cache to answer most of them. Each core has a worker, and each worker
    // has its own cache.
    let workers = std::thread::available_parallelism().unwrap().get() as u64;
    for client in ["127.0.0.2", "127.0.0.3"].repeat(10 * workers as usize) {
        let socket = UdpSocket::bind((client, 0)).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket
            .send_to(
                &dns::query("whoami.test", "A").to_vec().unwrap(),
                server.dns(),
            )
            .unwrap();
        assert_eq!(
            dns::describe(&dns::receive(&socket)),
            format!("NOERROR {client}")
        );
    }
    let built = server.metric(&["bcsdns_dns_replies_encoded_total"]);
    // A worker builds each client's reply twice before it keeps it, and once more if the node's
    // provisional period ends meanwhile. A fourth time is to spare. The table took three builds.
    assert!(built <= 3 + 2 * 4 * workers, "{built}");
    assert_eq!(
        server.metric(&[
            "coredns_dns_responses_total",
            "plugin=\"whoami\"",
            "NOERROR"
        ]),
        4 + 20 * workers
    );

    let it: Value = server
        .get("/v1/explain?name=whoami.test&client=192.0.2.7")
        .parse()
        .unwrap();
    assert_eq!(it["answers"][0], "whoami.test. 0 IN A 192.0.2.7");
    assert_eq!(
        [&it["steps"][0]["plugin"], &it["steps"][0]["rule"]],
        ["whoami"; 2]
    );
}

#[test]
#[ignore = "needs the examples built: run scripts/e2e"]
fn the_example_runs_as_a_program() {
    let (home, program) = (
        Home::new(),
        std::path::Path::new(env!("CARGO_BIN_EXE_bcsdns")),
    );
    let mut run = command(program.with_file_name("examples/plugin").to_str().unwrap());
    run.current_dir(home.path())
        .arg("127.0.0.1:0")
        .arg(repository("zones"));
    let process = Process::spawn(run.args(["data", "127.0.0.1:0"]));
    let [dns, http] = ["listening on ", "HTTP on "].map(|prefix| {
        eventually(|| {
            let output = process.output();
            output
                .lines()
                .find_map(|line| line.strip_prefix(prefix)?.parse::<SocketAddr>().ok())
                .ok_or(output)
        })
    });
    for transport in dns::TRANSPORTS {
        assert!(dns::dig(dns, transport, "whoami.test", "A").starts_with("NOERROR 127."));
    }
    let explain = [
        "explain",
        "whoami.test",
        "--client",
        "192.0.2.7",
        "--http",
        &http.to_string(),
    ];
    let text = String::from_utf8(bcsdns().args(explain).output().unwrap().stdout).unwrap();
    assert!(
        text.contains("A 192.0.2.7") && text.contains("whoami: The plugin whoami answers NOERROR."),
        "{text}"
    );
}

struct Moody(&'static str);

impl Plugin for Moody {
    fn name(&self) -> &str {
        self.0
    }

    fn answer(&self, query: &Query<'_>) -> Outcome<'static> {
        match query.name().to_ascii().as_str() {
            "drop.test." => Outcome::Drop,
            "panic.test." => panic!("on purpose"),
            "tcp.test." if query.client().protocol() == Protocol::Tcp => {
                Answer::empty(ResponseCode::NXDomain).into()
            }
            _ => Outcome::Pass,
        }
    }
}

#[test]
fn a_dropped_query_and_a_panic_cost_no_other_query_its_reply() {
    let server = Embedded::start(|builder| builder.plugin(Moody("moody"))).unwrap();
    let (udp, mut tcp) = (dns::udp(server.dns()), dns::tcp(server.dns()));
    for (name, expected) in [
        ("drop.test", None),
        ("panic.test", Some(["SERVFAIL"; 2])),
        ("tcp.test", Some(["REFUSED", "NXDOMAIN"])),
        ("web.shop", Some(["NOERROR 192.0.2.1"; 2])),
    ] {
        let packet = dns::query(name, "A").to_vec().unwrap();
        udp.send(&packet).unwrap();
        tcp.write_all(&dns::frame(&packet)).unwrap();
        if let Some(expected) = expected {
            let replies = [dns::receive(&udp), dns::read_framed(&mut tcp)];
            assert_eq!(
                replies.map(|reply| dns::describe(&reply)),
                expected,
                "{name}"
            );
        }
    }
    assert_eq!(
        server.metric(&["bcsdns_dns_dropped_total{reason=\"plugin\"}"]),
        2
    );
    assert_eq!(server.metric(&["coredns_panics_total"]), 2);
    assert_eq!(server.metric(&["plugin=\"moody\"", "SERVFAIL"]), 2);
    assert_eq!(
        dns::ask(server.dns(), Transport::Udp, "web.shop", "A"),
        "NOERROR 192.0.2.1"
    );
}

#[test]
fn a_plugin_needs_a_name_of_its_own_that_is_a_label() {
    for (names, expected) in [
        (["a", "A"], "plugin: \"A\": another plugin has this name"),
        (
            ["a", "forward"],
            "plugin: \"forward\": another plugin has this name",
        ),
        (["a", "b\"c"], "a DNS label holds only"),
    ] {
        let error =
            Embedded::start(|builder| names.map(Moody).into_iter().fold(builder, Builder::plugin));
        assert!(
            matches!(error, Err(Error::Setting { message, .. }) if message.contains(expected)),
            "{names:?}"
        );
    }
}
