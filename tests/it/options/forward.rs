//! Which upstream `forward` asks, and how it finds out that one is down.

use hickory_server::proto::op::ResponseCode;
use hickory_server::proto::rr::RecordType;

use super::serve;
use crate::support::server::{Home, Server};
use crate::support::upstream::Upstream;
use crate::support::wait_for;

fn state(server: &Server) -> serde_json::Value {
    server.status()["upstreams"][0]["state"].clone()
}

fn failed_probes(server: &Server) -> f64 {
    server.metric("coredns_proxy_healthcheck_failures_total", &[])
}

/// It denies names that begin with `no`, refuses `busy`, has no record for `empty`, and is silent on `mute`.
fn choosy() -> Upstream {
    let upstream = Upstream::start();
    upstream.script(|asked| match asked.name().split('.').next().unwrap() {
        "no" => asked.send(&asked.reply(ResponseCode::NXDomain)),
        "busy" => asked.send(&asked.reply(ResponseCode::Refused)),
        "empty" => asked.send(&asked.reply(ResponseCode::NoError)),
        "mute" => {}
        _ => asked.send(&asked.address("192.0.2.1", 300)),
    });
    upstream
}

#[test]
fn next_hands_a_name_to_the_following_lines_after_the_replies_that_it_lists() {
    let (home, [a, b], c) = (
        Home::new(),
        [choosy(), choosy()],
        Upstream::answering("192.0.2.3"),
    );
    let [a_at, b_at, c_at] = [&a, &b, &c].map(Upstream::flag);
    let server = serve(
        &home,
        &format!(
            "forward . {a_at} {{; next nxdomain REFUSED SERVFAIL; next_on_nodata; }}
             forward test {b_at} {{; next NXDOMAIN; }}
             forward test {c_at}"
        ),
    );
    server.check(
        "yes.test A   => NOERROR 192.0.2.1
         no.test A    => NOERROR 192.0.2.3
         busy.test A  => REFUSED
         empty.test A => NOERROR
         no.other A   => NXDOMAIN",
    );
    // Silence is no SERVFAIL of the upstream's.
    assert_eq!(server.ask("mute.test"), "SERVFAIL");
    let seen = |by: &Upstream| {
        ["yes", "no", "busy", "empty", "mute"]
            .map(|name| !by.asked(&format!("{name}.test")).is_empty())
    };
    assert_eq!(seen(&b), [false, true, true, true, false]);
    assert_eq!(seen(&c), [false, true, false, false, false]);
    assert!(server.logged("an earlier line").is_empty());
    let explanation = server.run("explain no.test");
    assert!(
        explanation.contains("next option") && explanation.contains(&c_at),
        "{explanation}"
    );
}

#[test]
fn a_name_is_handed_on_through_eight_lines() {
    let (home, last) = (Home::new(), Upstream::answering("192.0.2.3"));
    let line = |()| format!("forward . {} {{; next NXDOMAIN; }};", choosy().flag());
    let lines = format!("{}forward . {}", [(); 7].map(line).concat(), last.flag());
    serve(&home, &lines).check("no.test A => NOERROR 192.0.2.3");
}

#[test]
fn failover_on_nxdomain_asks_every_upstream_before_it_denies() {
    let (home, [a, b], c) = (
        Home::new(),
        [choosy(), choosy()],
        Upstream::answering("192.0.2.3"),
    );
    let [a, b, c] = [&a, &b, &c].map(Upstream::flag);
    let closed = Upstream::vacant_address();
    let options = "{; policy sequential; failover SERVFAIL NXDOMAIN; }";
    let server = serve(
        &home,
        &format!(
            "forward found {a} {b} {c} {options}; forward denied {a} {b} {closed} {options}
             forward plain {a} {c} {{; policy sequential; failover SERVFAIL; }}"
        ),
    );
    server.check(
        "no.found A   => NOERROR 192.0.2.3
         no.denied A  => NXDOMAIN
         no.plain A   => NXDOMAIN
         busy.plain A => NOERROR 192.0.2.3",
    );
}

#[test]
fn max_connect_attempts_bounds_the_upstreams_that_are_tried() {
    let (home, good) = (Home::new(), Upstream::answering("192.0.2.1"));
    let to = format!("{} {}", Upstream::vacant_address(), good.flag());
    let line = |most| {
        format!(
            "forward n{most} {to} {{; policy sequential; max_fails 0; max_connect_attempts {most}; }};"
        )
    };
    serve(&home, &[0, 1, 2].map(line).concat()).check(
        "a.n0 A => NOERROR 192.0.2.1
         a.n1 A => SERVFAIL
         a.n2 A => NOERROR 192.0.2.1",
    );
}

#[test]
fn probes_ask_for_the_domain_of_health_check_until_max_fails_have_failed() {
    let (home, upstream) = (Home::new(), Upstream::start());
    // It replies to the third probe, and never to any other query.
    let probes = std::sync::Mutex::new(std::collections::BTreeSet::new());
    upstream.script(move |asked| {
        let mut probes = probes.lock().unwrap();
        if asked.name() == "probe.test." {
            probes.insert(asked.query.metadata.id);
            if probes.len() == 3 {
                asked.send(&asked.reply(ResponseCode::Refused));
            }
        }
    });
    let options = "read_timeout 1s; max_fails 3; health_check 20ms no_rec domain probe.test";
    let server = serve(
        &home,
        &format!("forward . {} {{; {options}; }}", upstream.flag()),
    );
    wait_for("down", || {
        assert_eq!(server.ask("a.test"), "SERVFAIL");
        state(&server)
    });
    // Two failed before the reply, and three after it.
    assert!(failed_probes(&server) >= 5.0);
    for probe in upstream.asked("probe.test") {
        assert_eq!(probe.query.queries[0].query_type(), RecordType::NS);
        assert!(!probe.query.metadata.recursion_desired);
    }
    assert!(upstream.asked("a.test")[0].query.metadata.recursion_desired);
    upstream.answer_with("192.0.2.1", 300);
    wait_for("up", || state(&server));
}

#[test]
fn with_max_fails_of_0_an_upstream_is_never_probed() {
    let (home, [unchecked, checked]) = (Home::new(), [(); 2].map(|()| Upstream::vacant_address()));
    let server = serve(
        &home,
        &format!(
            "forward a {unchecked} {{; max_fails 0; }}; forward b {checked} {{; health_check 10ms; }}"
        ),
    );
    server.check("x.a A => SERVFAIL\nx.b A => SERVFAIL");
    wait_for(true, || failed_probes(&server) > 5.0);
    let own = format!("to=\"{unchecked}\"");
    assert_eq!(
        server.metric("coredns_proxy_healthcheck_failures_total", &[&own]),
        0.0
    );
    assert_eq!(state(&server), "up");
}

#[test]
fn failfast_asks_no_upstream_while_all_are_down() {
    let (home, upstream) = (Home::new(), Upstream::start());
    upstream.fall_silent();
    let options = "read_timeout 500ms; health_check 20ms; failfast_all_unhealthy_upstreams";
    let server = serve(
        &home,
        &format!("forward . {} {{; {options}; }}", upstream.flag()),
    );
    assert_eq!(server.ask("first.test"), "SERVFAIL");
    wait_for("down", || state(&server));
    server.check("second.test A => SERVFAIL");
    assert!(
        server
            .run("explain second.test")
            .contains("every upstream is down")
    );
    assert!(upstream.asked("second.test").is_empty());
    upstream.answer_with("192.0.2.1", 300);
    wait_for("NOERROR 192.0.2.1", || server.ask("second.test"));
}

#[test]
fn a_host_name_is_looked_up_until_its_resolver_knows_it_and_is_kept_through_a_reload() {
    let (home, resolver, upstream) = (
        Home::new(),
        Upstream::start(),
        Upstream::answering("192.0.2.1"),
    );
    resolver.fail_with(ResponseCode::NXDomain);
    let line = format!(
        "forward . dns.corp.test:{} {{; resolver {} {}; }}",
        upstream.address.port(),
        Upstream::vacant_address(),
        resolver.flag()
    );
    let server = serve(&home, &line);
    assert_eq!(server.ask("a.test"), "SERVFAIL");
    wait_for("unusable", || state(&server));
    let address = upstream.address.ip().to_string();
    resolver.script(move |asked| match asked.query.queries[0].query_type() {
        RecordType::A => asked.send(&asked.address(&address, 300)),
        _ => asked.send(&asked.reply(ResponseCode::NoError)),
    });
    wait_for("NOERROR 192.0.2.1", || server.ask("a.test"));
    drop(server);

    let server = serve(&home, &line);
    assert_eq!(server.ask("a.test"), "NOERROR 192.0.2.1");
    resolver.fail_with(ResponseCode::ServFail);
    let other = Upstream::answering("192.0.2.2");
    home.write(
        "Corefile",
        super::block(&format!("forward new {}; {line}", other.flag())),
    );
    wait_for("NOERROR 192.0.2.2", || server.ask("a.new"));
    assert_eq!(server.ask("b.test"), "NOERROR 192.0.2.1");
}
