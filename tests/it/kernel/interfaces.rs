//! The ways in which pods are connected to a node.

use socket2::SockRef;

use super::*;
use crate::support::isolated::is_inside_as_root;

#[test]
#[ignore = "needs root, to load eBPF"]
fn it_follows_interfaces_of_each_kind_as_they_come_and_go() {
    if !is_inside_as_root(
        "kernel::interfaces::it_follows_interfaces_of_each_kind_as_they_come_and_go",
    ) {
        return;
    }
    let node = Node::new();
    let server = node.start(&[]);
    let interfaces = || server.metric("bcsdns_kernel_interfaces", &[]);
    let bridged = "ip link add cni0 type bridge && ip link add veth2 type veth peer name eth0 netns POD && \
                   ip link set veth2 master cni0 up";
    // As with a virtual machine, the reply must leave by the interface itself.
    let indirect = "ip link add cali3 type veth peer name wire && ip link set wire up && \
                    ip link add link wire name eth0 netns POD type macvlan";
    let pods = [
        Pod::new(1),
        Pod::behind(bridged, "cni0", 2),
        Pod::behind(indirect, "cali3", 3),
    ];
    let other = Pod::behind(
        "ip link add other type veth peer name eth0 netns POD",
        "other",
        4,
    );
    wait_for(3.0, interfaces);
    for (offload, pod, service) in itertools::iproduct!(["on", "off"], &pods, SERVICES) {
        // A macvlan has the features of the interface under it.
        shell(
            &node.home,
            &format!("ethtool -K wire tx {offload} && ethtool -K cali3 tx off"),
        );
        pod.shell(&format!("ethtool -K eth0 tx {offload} || true"));
        let socket = socket(pod, service);
        assert_eq!(learn(&socket, WEB), FROM_KERNEL);

        // The second part of such a datagram is in a page of its own.
        let packet = dns::query(WEB, "A").to_vec().unwrap();
        (SockRef::from(&socket).send_with_flags(&packet[..20], libc::MSG_MORE)).unwrap();
        socket.send(&packet[20..]).unwrap();
        assert_eq!(dns::describe(&dns::receive(&socket)), FROM_KERNEL);
    }
    assert_eq!(ask(&socket(&other, SERVICES[0]), WEB), FROM_SERVICE);

    shell(&node.home, "ip link delete veth1");
    wait_for(2.0, interfaces);
    assert_eq!(learn(&socket(&Pod::new(1), SERVICES[0]), WEB), FROM_KERNEL);
    assert_eq!(server.logged("cannot answer").len(), 0);
}

#[test]
#[ignore = "needs root, to load eBPF"]
fn other_programs_on_the_interface_get_all_that_it_passes_on() {
    if !is_inside_as_root(
        "kernel::interfaces::other_programs_on_the_interface_get_all_that_it_passes_on",
    ) {
        return;
    }
    let (node, pod) = (Node::new(), Pod::new(1));
    // A classic program that drops every IPv6 packet, as a CNI's might.
    let filter = "tc qdisc add dev veth1 clsact && \
                  tc filter add dev veth1 ingress protocol ipv6 bpf da bytecode '1,6 0 0 2'";
    let neighbour = Home::new();
    neighbour.write("zones/web.yaml", endpoint("web", &["192.0.2.9"]));
    translate([10, 96, 0, 11].into(), address(BACKENDS[0]));
    let flags = "--zones zones --kernel-address 10.96.0.11 --kernel-interface veth1";
    let _earlier = answering(&mut neighbour.command(&Vec::from_iter(flags.split(' '))));
    let mut server = node.start(&[]);
    let [short, long] = SERVICES.map(|service| socket(&pod, service));
    let second = socket(&pod, "10.96.0.11:53");
    assert_eq!([&short, &long].map(|it| learn(it, WEB)), [FROM_KERNEL; 2]);
    assert_eq!(learn(&second, WEB), "NOERROR 192.0.2.9");

    shell(&node.home, filter);
    let dropped = || output_of("tc", "-s qdisc show dev veth1 ingress");
    assert_eq!(ask(&long, WEB), FROM_KERNEL);
    // The reply to this one would come first.
    long.send(&dns::query("new.test", "A").to_vec().unwrap())
        .unwrap();
    wait_for(false, || dropped().contains("dropped 0,"));
    assert_eq!(ask(&long, WEB), FROM_KERNEL);

    server.process.signal(nix::sys::signal::Signal::SIGKILL);
    server.process.wait();
    assert_eq!(learn(&second, WEB), "NOERROR 192.0.2.9");
    assert!(output_of("tc", "filter show dev veth1 ingress").contains("bytecode"));
}

#[test]
#[ignore = "needs root, to load eBPF"]
fn a_pod_that_forges_anothers_address_does_not_get_that_ones_replies() {
    if !is_inside_as_root(
        "kernel::interfaces::a_pod_that_forges_anothers_address_does_not_get_that_ones_replies",
    ) {
        return;
    }
    let (node, [allowed, forger]) = (Node::new(), [1, 2].map(Pod::new));
    let acl = "acl {\nallow net 10.244.1.0/24\nblock\n}";
    node.home
        .write("Corefile", format!(". {{\n{acl}\nbcsscheduler bcs.com\n}}"));
    let server = node.start(&["--conf", "Corefile"]);
    wait_for(2.0, || server.metric("bcsdns_kernel_interfaces", &[]));
    assert_eq!(learn(&socket(&allowed, SERVICES[0]), WEB), FROM_KERNEL);

    forger.shell("ip address add 10.244.1.2/32 dev eth0");
    assert_eq!(ask(&socket(&forger, SERVICES[0]), WEB), FROM_SERVICE);
    let forged = forger.run(|| UdpSocket::bind("10.244.1.2:0").unwrap());
    let packet = dns::query(WEB, "A").to_vec().unwrap();
    forged.send_to(&packet, SERVICES[0]).unwrap();
    wait_for(3.0, || server.metric("bcsdns_kernel_clients", &[]));
    // A reply to this would come before that to the next.
    forged.send_to(&packet, SERVICES[0]).unwrap();
    assert_eq!(ask(&socket(&forger, SERVICES[0]), WEB), FROM_SERVICE);
    forged.set_nonblocking(true).unwrap();
    assert!(forged.recv(&mut [0; 512]).is_err());
}
