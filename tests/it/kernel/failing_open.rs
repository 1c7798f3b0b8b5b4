//! Whatever becomes of the server, queries go on to the Service.

use std::time::{Duration, Instant};

use aya::programs::{SchedClassifier, TcAttachType, loaded_programs};
use nix::sys::signal::Signal;

use super::*;
use crate::support::isolated::is_inside_as_root;

/// The ids of the programs at an interface's ingress.
fn programs_on(interface: &str) -> Vec<u32> {
    let all = SchedClassifier::query_tcx(interface, TcAttachType::Ingress).unwrap();
    all.1.iter().map(|program| program.id()).collect()
}

#[test]
#[ignore = "needs root, to load eBPF"]
fn a_server_that_is_stopped_killed_or_ended_loses_no_query_and_leaves_nothing() {
    if !is_inside_as_root(
        "kernel::failing_open::a_server_that_is_stopped_killed_or_ended_loses_no_query_and_leaves_nothing",
    ) {
        return;
    }
    let (node, pod) = (Node::new(), Pod::new(1));
    let socket = socket(&pod, SERVICES[0]);
    for signal in [Signal::SIGKILL, Signal::SIGTERM] {
        let mut server = node.start(&[]);
        assert_eq!(learn(&socket, WEB), FROM_KERNEL);
        if signal == Signal::SIGKILL {
            server.process.signal(Signal::SIGSTOP);
            let stopped = Instant::now();
            wait_for(FROM_SERVICE, || {
                let (sent, reply) = (stopped.elapsed(), ask(&socket, WEB));
                assert!(reply == FROM_SERVICE || sent < Duration::from_secs(5));
                reply
            });
            server.process.signal(Signal::SIGCONT);
            assert_eq!(learn(&socket, WEB), FROM_KERNEL);
        }
        let [own] = programs_on("veth1")[..] else {
            panic!("not one program");
        };
        server.process.signal(signal);
        server.process.wait();
        wait_for(FROM_SERVICE, || ask(&socket, WEB));
        wait_for(0, || programs_on("veth1").len());
        wait_for(false, || {
            loaded_programs().flatten().any(|it| it.id() == own)
        });
        assert!(!output_of("tc", "qdisc show dev veth1").contains("clsact"));
    }
}

#[test]
#[ignore = "needs root, to load eBPF"]
fn without_either_capability_it_says_so_once_and_serves_from_sockets() {
    if !is_inside_as_root(
        "kernel::failing_open::without_either_capability_it_says_so_once_and_serves_from_sockets",
    ) {
        return;
    }
    let (node, pod) = (Node::new(), Pod::new(1));
    for capabilities in ["", ",+bpf", ",+net_admin"] {
        let server = Server::spawn(&mut node.command(capabilities, &[])).ready();
        wait_for("unavailable", || server.status()["kernel"]["state"].clone());
        let reason = server.status()["kernel"]["reason"].to_string();
        assert!(reason.contains("BPF and NET_ADMIN"), "{reason}");
        wait_for(1, || server.logged("BPF and NET_ADMIN").len());
        assert_eq!(server.metric("bcsdns_kernel_up", &[]), 0.0);
        assert_eq!(server.ask(WEB), "NOERROR 192.0.2.1");
        assert_eq!(ask(&socket(&pod, SERVICES[0]), WEB), FROM_SERVICE);
    }
}

#[test]
#[ignore = "needs root, to load eBPF"]
fn a_mirror_that_is_cut_off_leaves_its_queries_to_the_service_until_it_is_current_again() {
    if !is_inside_as_root(
        "kernel::failing_open::a_mirror_that_is_cut_off_leaves_its_queries_to_the_service_until_it_is_current_again",
    ) {
        return;
    }
    let (node, pod) = (Node::new(), Pod::new(1));
    let member = node.home.serve_zones(&["--peer-listen", "127.0.0.1:0"]);
    let responder = ["--kernel-address=10.96.0.10", "--kernel-interface=veth*"];
    let flags = [&responder[..], &["--mirror", &member.peer]].concat();
    let (mirror, socket) = (
        answering(&mut node.home.command(&flags)),
        socket(&pod, SERVICES[0]),
    );
    assert_eq!(learn(&socket, WEB), FROM_KERNEL);
    member.process.signal(Signal::SIGSTOP);
    wait_for(FROM_SERVICE, || ask(&socket, WEB));
    assert_eq!(mirror.status()["kernel"]["state"], "stale");
    assert_eq!(mirror.ask(WEB), FROM_KERNEL);
    node.home
        .write("zones/web.yaml", endpoint("web", &["192.0.2.2"]));
    member.process.signal(Signal::SIGCONT);
    wait_for("NOERROR 192.0.2.2", || ask(&socket, WEB));
}
