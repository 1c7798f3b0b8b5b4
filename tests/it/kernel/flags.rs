//! The flags of the responder.

use super::*;
use crate::support::isolated::is_inside_as_root;
use crate::support::process::Process;

#[test]
fn a_flag_that_lacks_its_partner_is_refused() {
    for (flags, expected) in [
        (
            "--kernel-address 10.96.0.10",
            "--kernel-address needs --kernel-interface",
        ),
        (
            "--kernel-interface veth*",
            "--kernel-interface needs --kernel-address",
        ),
        ("--kernel-only", "--kernel-only needs --kernel-address"),
        ("--kernel-interface veth[", "invalid range pattern"),
    ] {
        let home = Home::new();
        let mut process = Process::spawn(&mut home.command(&Vec::from_iter(flags.split(' '))));
        assert!(!process.wait().success());
        assert!(process.output().contains(expected), "{}", process.output());
    }
}

#[test]
#[ignore = "needs root, to load eBPF"]
fn alone_it_opens_none_of_the_corefiles_ports_and_answers_as_port_53_would() {
    if !is_inside_as_root(
        "kernel::flags::alone_it_opens_none_of_the_corefiles_ports_and_answers_as_port_53_would",
    ) {
        return;
    }
    let (node, pod) = (Node::new(), Pod::new(1));
    let corefile =
        ".:5300 {\nwhoami\n}\n.:53 {\nhealth\nready\nprometheus :9153\nbcsscheduler bcs.com\n}";
    node.home.write("Corefile", corefile);
    let flags = [
        "--conf",
        "Corefile",
        "--kernel-only",
        "--http",
        "127.0.0.1:9253",
    ];
    let mut command = node.command(",+bpf,+net_admin", &flags);
    let server = Server {
        process: Process::spawn(command.env_remove("BCSDNS_LISTEN")),
        dns: Vec::new(),
        http: address("127.0.0.1:9253"),
        peer: String::new(),
    };
    assert_eq!(learn(&socket(&pod, SERVICES[0]), WEB), FROM_KERNEL);
    let sockets = output_of("ss", "-Hlntup");
    let own = Vec::from_iter(sockets.lines().filter(|line| line.contains("\"bcsdns\"")));
    assert!(
        own.len() == 1 && own[0].contains("127.0.0.1:9253"),
        "{sockets}"
    );
    wait_for(1.0, || queries(&server, "answered"));
    assert_eq!(
        server.metric("coredns_dns_requests_total", &["dns://:53\""]),
        1.0
    );
}
