//! What a Corefile's directives do.

mod as_given;
mod comparison;
mod reload;

use std::net::SocketAddr;

use hickory_server::proto::op::ResponseCode;
use nix::sys::signal::Signal;
use serde_json::json;

use crate::support::dns::{self, TRANSPORTS, Transport};
use crate::support::kube::{Cluster, own_address};
use crate::support::process::bcsdns;
use crate::support::server::{Home, Server};
use crate::support::upstream::Upstream;
use crate::support::{cases, domains, endpoint, http, wait_for};

/// That of the first record, over UDP and TCP.
fn ttls(server: &Server, name: &str) -> [u32; 2] {
    TRANSPORTS.map(|transport| {
        let reply = dns::send(server.dns[0], transport, &dns::query(name, "A"));
        reply
            .answers
            .iter()
            .chain(&reply.authorities)
            .next()
            .unwrap()
            .ttl
    })
}

#[test]
fn check_opens_no_port_and_no_kubeconfig_and_fails_with_the_place_of_a_mistake() {
    let (home, taken) = (Home::new(), Upstream::start());
    let check = |directives: &str| {
        let (ip, port) = (taken.address.ip(), taken.address.port());
        home.write(
            "Corefile",
            format!(".:{port} {{\nbind {ip}\nhealth {ip}:{port}\n{directives}\n}}"),
        );
        let output = bcsdns()
            .current_dir(home.path())
            .args(["check", "--conf", "Corefile"])
            .output()
            .unwrap();
        (
            output.status.code(),
            String::from_utf8([output.stdout, output.stderr].concat()).unwrap(),
        )
    };
    let (code, text) =
        check("log . q.log {name}\nbcsscheduler b {\nkubeconfig absent\nstorage x\n}");
    assert!(
        code == Some(0) && text.starts_with("warning: Corefile:7: \"storage\""),
        "{text}"
    );
    let error = "error: Corefile:4: \"cahce\": unknown directive; did you mean \"cache\"?\n";
    assert_eq!(check("cahce"), (Some(1), error.into()));
    assert_eq!(
        home.path().read_dir().unwrap().count(),
        2,
        "only the Corefile and the zones folder"
    );
}

#[test]
fn health_ready_and_metrics_have_their_own_ports_and_lameduck_fails_only_ready() {
    let (home, ip) = (Home::new(), own_address());
    let directives =
        format!("health {ip}:28080 {{\nlameduck 1h\n}}\nready {ip}:28181\nprometheus {ip}:29153");
    home.write(
        "Corefile",
        format!(".:21053 {{\nbind {ip}\n{directives}\n}}"),
    );
    let mut command = bcsdns();
    let server = Server::spawn(command.current_dir(home.path()).args([
        "-conf=Corefile",
        "--log-format",
        "json",
    ]))
    .ready();
    assert_eq!(server.dns, [SocketAddr::new(ip, 21053)]);
    let statuses = |port| {
        ["/health", "/ready", "/metrics"]
            .map(|path| http((ip, port).into(), "GET", path, "").unwrap().0)
    };
    assert_eq!(
        [28080, 28181, 29153].map(statuses),
        [[200, 404, 404], [404, 200, 404], [200; 3]]
    );
    server.process.signal(Signal::SIGTERM);
    wait_for([[200, 404, 404], [404, 503, 404]], || {
        [28080, 28181].map(statuses)
    });
}

#[test]
fn each_block_has_its_own_zone_port_and_series() {
    let (home, ip, corp) = (Home::new(), own_address(), Upstream::answering("192.0.2.1"));
    let hosts = "hosts /dev/null {\n192.0.2.2 a.corp.test\n}";
    home.write(
        "Corefile",
        format!(
            "corp.test:21053 {{\nbind {ip}\nforward . {}\n}}\n.:21054 {{\nbind {ip}\n{hosts}\n}}",
            corp.flag()
        ),
    );
    let server = Server::spawn(
        home.command(&["--conf", "Corefile"])
            .env_remove("BCSDNS_LISTEN"),
    )
    .ready();
    server.check("a.corp.test A => NOERROR 192.0.2.1\nother.test A => REFUSED");
    dns::check(server.dns[1], "a.corp.test A => NOERROR 192.0.2.2");
    for labels in [
        [":21053", r#"zone="corp.test.""#],
        [":21053", r#"zone="dropped""#],
        [":21054", r#"zone=".""#],
    ] {
        assert_eq!(
            server.metric("coredns_dns_requests_total", &labels),
            2.0,
            "{labels:?}"
        );
    }
}

#[test]
fn flags_override_the_corefile() {
    let (home, old, new) = (
        Home::new(),
        Upstream::answering("192.0.2.1"),
        Upstream::answering("192.0.2.2"),
    );
    home.write("zones/web.yaml", endpoint("web", &["192.0.2.3"]));
    home.write(
        "Corefile",
        format!(
            ". {{\nbcsscheduler bcs.com {{\ncluster 1\nfallthrough\n}}\nforward . {}\n}}",
            old.flag()
        ),
    );
    let server = home.serve_zones(&[
        "--conf",
        "Corefile",
        "--cluster-id",
        "2",
        "--upstream",
        &new.flag(),
    ]);
    server.check("web.shop.svc.2.bcs.com A => NOERROR 192.0.2.3\nweb.shop.svc.1.bcs.com A => NOERROR 192.0.2.2");
}

#[test]
fn bcs_directives_send_their_zones_other_names_to_their_own_upstreams() {
    let home = Home::new();
    let [parent, custom, outside] =
        ["192.0.2.1", "192.0.2.2", "192.0.2.3"].map(Upstream::answering);
    home.write("zones/web.yaml", endpoint("web", &["192.0.2.4"]));
    let corefile = |option: &str| {
        let [parent, custom, outside] = [&parent, &custom, &outside].map(Upstream::flag);
        format!(
            ". {{\nbcsscheduler bcs.test {{\ncluster 7\nupstream {parent}\n{option}\n}}\n\
             bcscustom bcscustom.com {{\nupstream {custom}\nfallthrough\n}}\nproxy . {outside}\n}}"
        )
    };
    let server = home.serve_corefile(&corefile("fallthrough"));
    domains::write(server.http, "own", &json!([{"host": "192.0.2.5"}]));
    let own = "web.shop.svc.7.bcs.test A => NOERROR 192.0.2.4
               no.shop.svc.7.bcs.test A  => NXDOMAIN
               web.shop.svc.8.bcs.test A => NOERROR 192.0.2.1
               own.bcscustom.com A       => NOERROR 192.0.2.5
               other.bcscustom.com A     => NOERROR 192.0.2.2";
    server.check(&format!("{own}\nwww.example.org A => NOERROR 192.0.2.3"));
    drop(server);
    let server = home.serve_corefile(&corefile(""));
    server.check(&format!("{own}\nwww.example.org A => NXDOMAIN"));
    assert_eq!(server.logged("without fallthrough").len(), 1);
}

#[test]
fn forward_keeps_to_its_policy_protocol_and_exceptions() {
    let (home, [a, b]) = (
        Home::new(),
        ["192.0.2.1", "192.0.2.2"].map(Upstream::answering),
    );
    let both = format!("{} {}", a.flag(), b.flag());
    let server = home.serve_corefile(&format!(
        ". {{\nforward first.test {both} {{\npolicy sequential\nforce_tcp\n}}\n\
         forward turns.test {both} {{\npolicy round_robin\nprefer_udp\n}}\nforward . {both} {{\nexcept not.test\n}}\n}}"
    ));
    // An upstream that is slow to be scheduled has the other asked as well, so these are bounds.
    let counts = |zone: &str| {
        (0..60).for_each(|_| {
            assert!(
                dns::ask(server.dns[0], Transport::Tcp, &format!("x.{zone}"), "A")
                    .starts_with("NOERROR")
            )
        });
        [&a, &b].map(|each| each.asked(&format!("x.{zone}")).len())
    };
    let [first, turns, random] = ["first.test", "turns.test", "random.test"].map(counts);
    assert!(matches!(first, [60, 0..10]), "{first:?}");
    assert!(matches!(turns, [30..40, 30..40]), "{turns:?}");
    assert!(matches!(random, [5..60, 5..60]), "{random:?}");
    let transports = ["x.first.test", "x.turns.test"].map(|name| a.asked(name)[0].transport);
    assert_eq!(transports, [Transport::Tcp, Transport::Udp]);
    server.check("x.not.test A => SERVFAIL");
}

#[test]
fn cache_caps_ttls_of_own_and_outside_names_except_where_it_is_disabled() {
    let (home, upstream) = (Home::new(), Upstream::start());
    home.write("zones/kubernetes.yaml", cases::KUBERNETES_MANIFEST);
    let server = home.serve_corefile(&format!(
        ". {{\nkubernetes cluster.local {{\nttl 90\n}}\nforward . {}\n\
         cache 60 {{\ndenial 2000 7\ndisable success live.test dual.prod.svc.cluster.local\n}}\n}}",
        upstream.flag()
    ));
    assert_eq!(ttls(&server, "api.prod.svc.cluster.local"), [60; 2]);
    assert_eq!(ttls(&server, "dual.prod.svc.cluster.local"), [90; 2]);
    assert_eq!(ttls(&server, "absent.prod.svc.cluster.local"), [7; 2]);
    assert!(matches!(ttls(&server, "a.kept.test"), [1..=60, 1..=60]));
    assert!(matches!(ttls(&server, "a.live.test"), [61..=300, 61..=300]));
    assert_eq!(
        ["kept.test", "live.test"].map(|zone| upstream.asked(zone).len()),
        [1, 2]
    );
    drop(server);
    let server = home.serve_zones(&["--conf", "Corefile", "--cache-ttl", "80"]);
    assert_eq!(ttls(&server, "api.prod.svc.cluster.local"), [80; 2]);
}

#[test]
fn serve_stale_answers_at_once_and_without_it_an_expired_reply_is_gone() {
    let (home, upstream) = (Home::new(), Upstream::start());
    upstream.answer_with("192.0.2.1", 1);
    let to = upstream.flag();
    let server = home.serve_corefile(&format!("stale.test {{\nforward . {to}\ncache {{\nserve_stale\n}}\n}}\n. {{\nforward . {to}\ncache\n}}"));
    server.check("a.stale.test A => NOERROR 192.0.2.1\na.fresh.test A => NOERROR 192.0.2.1");
    upstream.fail_with(ResponseCode::ServFail);
    wait_for("SERVFAIL", || server.ask("a.fresh.test"));
    wait_for(true, || {
        assert_eq!(ttls(&server, "a.stale.test"), [1; 2]);
        server.metric("coredns_cache_served_stale_total", &[]) > 0.0
    });
    upstream.answer_with("192.0.2.2", 300);
    wait_for("NOERROR 192.0.2.2", || server.ask("a.stale.test"));
}

#[test]
fn addresses_take_turns_only_with_loadbalance() {
    let home = Home::new();
    let hosts =
        "hosts /dev/null {\n192.0.2.1 fixed.test turns.test\n192.0.2.2 fixed.test turns.test\n}";
    let server = home.serve_corefile(&format!(
        "fixed.test {{\n{hosts}\n}}\nturns.test {{\n{hosts}\nloadbalance\n}}"
    ));
    for transport in TRANSPORTS {
        let firsts = |name| {
            let first = |_| {
                dns::send(server.dns[0], transport, &dns::query(name, "A")).answers[0]
                    .data
                    .to_string()
            };
            std::collections::BTreeSet::from_iter((0..40).map(first)).len()
        };
        assert_eq!(["fixed.test", "turns.test"].map(firsts), [1, 2]);
    }
}

#[test]
fn log_writes_its_format_for_its_names_and_classes_and_errors_reports_failures() {
    let home = Home::new();
    let server = home.serve_corefile(
        ". {\nerrors\nhosts /dev/null {\n192.0.2.1 a.test a.file.test\n}\n\
         log file.test q.log \"{proto} {type} {name} {rcode}\" {\nclass success\n}\nlog\n}",
    );
    server.check("b.file.test A => SERVFAIL\na.file.test A => NOERROR 192.0.2.1\na.test A => NOERROR 192.0.2.1");
    let expected = "udp A a.file.test. NOERROR\ntcp A a.file.test. NOERROR\n";
    wait_for(expected, || {
        std::fs::read_to_string(home.path().join("q.log")).unwrap()
    });
    let common = |line: &str| {
        line.starts_with("[INFO] 127.0.0.1:")
            && line.contains("\"A IN a.test. udp 24 false 512\" NOERROR qr,aa 40 ")
    };
    wait_for(true, || server.process.output().lines().any(common));
    wait_for(false, || {
        server.logged("A b.file.test. from 127.0.0.1").is_empty()
    });
}

#[test]
#[ignore = "needs a real API server: run scripts/e2e"]
fn pods_verified_answers_only_while_a_pod_of_the_namespace_has_the_address() {
    let (home, cluster) = (Home::new(), Cluster::bare());
    cluster.grant("overlays/pods");
    let server = home.serve_corefile(&format!(
        ". {{\nkubernetes cluster.local {{\nkubeconfig {} c\npods verified\n}}\n}}",
        cluster.kubeconfig
    ));
    let name = "10-244-0-7.shop.pod.cluster.local";
    assert_eq!(server.ask(name), "NXDOMAIN");
    cluster.run_pod("shop/p", "10.244.0.7", json!({}));
    wait_for("NOERROR 10.244.0.7", || server.ask(name));
    server.check("10-244-0-7.games.pod.cluster.local A => NXDOMAIN\n10-244-0-8.shop.pod.cluster.local A => NXDOMAIN");
    cluster.set_pod_status("shop/p", &json!({"phase": "Succeeded"}));
    wait_for("NXDOMAIN", || server.ask(name));
}
