//! What pods get from the kernel, and what becomes of it when something changes.

use std::collections::BTreeSet;

use nix::sys::signal::Signal;

use super::*;
use crate::support::isolated::is_inside_as_root;

#[test]
#[ignore = "needs root, to load eBPF"]
fn one_query_teaches_it_and_its_answers_take_turns_are_counted_and_are_not_tracked() {
    if !is_inside_as_root(
        "kernel::answers::one_query_teaches_it_and_its_answers_take_turns_are_counted_and_are_not_tracked",
    ) {
        return;
    }
    let (node, pod) = (Node::new(), Pod::new(1));
    let addresses = ["192.0.2.1", "192.0.2.2", "192.0.2.3"];
    node.home
        .write("zones/web.yaml", endpoint("web", &addresses));
    let server = node.start(&[]);
    wait_for(1.0, || server.metric("bcsdns_kernel_interfaces", &[]));
    let absent = "absent.shop.svc.local.bcs.com";
    for (service, name) in itertools::iproduct!(SERVICES, [WEB, absent]) {
        assert_eq!(ask(&socket(&pod, service), name), FROM_SERVICE);
    }
    wait_for(4.0, || server.metric("bcsdns_kernel_replies", &[]));
    let tracked = || {
        output_of("conntrack", "-L -p udp")
            .matches("dport=53 ")
            .count()
    };
    assert!(tracked() > 0);
    output_of("conntrack", "-F");

    for service in SERVICES {
        let first = |_| {
            exchange(&socket(&pod, service), WEB).answers[0]
                .data
                .to_string()
        };
        assert_eq!(
            Vec::from_iter(BTreeSet::from_iter((0..3).map(first))),
            addresses
        );
        assert_eq!(ask(&socket(&pod, service), absent), "NXDOMAIN");
    }
    let dig = pod.run(|| output_of("dig", "-r @10.96.0.10 WEB.shop.svc.local.bcs.com +noadflag"));
    assert!(
        dig.contains("ANSWER: 3") && dig.contains(";WEB.shop."),
        "{dig}"
    );
    assert_eq!(tracked(), 0);

    wait_for([9.0, 4.0], || {
        ["answered", "passed"].map(|it| queries(&server, it))
    });
    let listener = format!("server=\"dns://{}\"", server.dns[0]);
    for (series, label, expected) in [
        ("requests_total", "family=\"1\"", 5.0),
        ("requests_total", "family=\"2\"", 4.0),
        ("responses_total", "NOERROR", 7.0),
        ("responses_total", "NXDOMAIN", 2.0),
        ("response_size_bytes_count", "udp", 9.0),
    ] {
        let value = server.metric(&format!("coredns_dns_{series}"), &[&listener, label]);
        assert_eq!(value, expected, "{series} {label}");
    }
    let first_row = |table| {
        server
            .run(table)
            .lines()
            .nth(1)
            .unwrap_or_default()
            .to_owned()
    };
    let is_ranked = |table, start: &str, share| {
        let row = first_row(table);
        (row.starts_with(start) && row.contains(share))
            .then_some(())
            .ok_or(row)
    };
    eventually(|| is_ranked("top names", WEB, " 78% "));
    eventually(|| is_ranked("top clients", "10.244.1.2", " 56% "));
}

#[test]
#[ignore = "needs root, to load eBPF"]
fn once_the_server_has_a_change_a_reload_or_a_flush_the_kernel_never_gives_the_old_reply() {
    if !is_inside_as_root(
        "kernel::answers::once_the_server_has_a_change_a_reload_or_a_flush_the_kernel_never_gives_the_old_reply",
    ) {
        return;
    }
    let (node, pod, upstream) = (Node::new(), Pod::new(1), Upstream::start());
    let configure = |number: u8, more: &str| {
        let hosts = format!("hosts /dev/null {{\n192.0.2.{number} host.test\nfallthrough\n}}");
        let names = "bcsscheduler bcs.com {\nfallthrough\n}";
        let text = format!(
            ". {{\nerrors\n{hosts}\n{names}\nforward . {}\ncache\n{more}\n}}",
            upstream.flag()
        );
        node.home.write("Corefile", text);
    };
    configure(1, "");
    let (server, socket) = (
        node.start(&["--conf", "Corefile"]),
        socket(&pod, SERVICES[0]),
    );
    let outside = [
        "198.51.100.1",
        "198.51.100.2",
        "198.51.100.3",
        "198.51.100.4",
    ];
    let assert_follows =
        |name, new: &str| assert_eq!(learn(&socket, name), format!("NOERROR {new}"));
    assert_follows(WEB, "192.0.2.1");
    for number in 2..=3 {
        let new = format!("192.0.2.{number}");
        node.home.write("zones/web.yaml", endpoint("web", &[&new]));
        wait_for(format!("NOERROR {new}"), || server.ask(WEB));
        assert_follows(WEB, &new);

        assert_follows("host.test", &format!("192.0.2.{}", number - 1));
        configure(number, "");
        server.process.signal(Signal::SIGHUP);
        wait_for(format!("NOERROR {new}"), || server.ask("host.test"));
        assert_follows("host.test", &new);
    }
    for new in outside {
        upstream.answer_with(new, 300);
        assert_eq!(server.request("DELETE", "/v1/cache?domain=.").0, 200);
        assert_follows("www.example.org", new);
    }
    assert_eq!(upstream.asked("www.example.org").len(), outside.len());

    // A log must see each query.
    configure(4, "log");
    server.process.signal(Signal::SIGHUP);
    wait_for("NOERROR 192.0.2.4", || server.ask("host.test"));
    let left_out = serde_json::json!(["the names in . that log records"]);
    assert_eq!(server.status()["kernel"]["leftOut"], left_out);
    let passed = queries(&server, "passed");
    eventually(|| {
        assert_eq!(ask(&socket, WEB), FROM_SERVICE);
        (queries(&server, "passed") > passed + 20.0)
            .then_some(())
            .ok_or("too few")
    });
}

#[test]
#[ignore = "needs root, to load eBPF"]
fn an_outside_names_ttl_counts_down_while_the_server_is_stopped_and_ends_its_reply() {
    if !is_inside_as_root(
        "kernel::answers::an_outside_names_ttl_counts_down_while_the_server_is_stopped_and_ends_its_reply",
    ) {
        return;
    }
    let (node, pod, upstream) = (Node::new(), Pod::new(1), Upstream::start());
    let (server, socket) = (
        node.start(&["--upstream", &upstream.flag()]),
        socket(&pod, SERVICES[0]),
    );
    upstream.answer_with("198.51.100.1", 3);
    // A machine that stalls can skip a second, so it has several tries.
    let mut names = (0..).map(|number| format!("n{number}.example.org"));
    wait_for(vec![3, 2, 1], || {
        let name = names.next().unwrap();
        let mut ttls = vec![learned(&socket, &name).answers[0].ttl];
        server.process.signal(Signal::SIGSTOP);
        eventually(|| match exchange(&socket, &name) {
            reply if dns::describe(&reply) == FROM_SERVICE => Ok(()),
            reply => {
                ttls.push(reply.answers[0].ttl);
                Err("it is still answered")
            }
        });
        server.process.signal(Signal::SIGCONT);
        ttls.dedup();
        ttls
    });

    // A name that was in use is fetched again at its end, with no further query.
    upstream.answer_with("198.51.100.1", 2);
    learned(&socket, "used.example.org");
    wait_for(true, || upstream.asked("used.example.org").len() > 1);
}
