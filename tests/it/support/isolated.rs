//! Runs a whole test in network and mount namespaces of its own, and gives it pods there.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::{process, thread};

use nix::sched::{CloneFlags, setns, unshare};

use super::process::command;
use super::server::Home;

const INSIDE: &str = "BCSDNS_TEST_INSIDE";
/// The link /etc/resolv.conf may lead into /run.
const MOUNTS: &str = "mount -t tmpfs none /run && file=$(readlink -m /etc/resolv.conf) && mkdir -p \"${file%/*}\" && \
                      { [ -e \"$file\" ] || touch \"$file\"; } && mount --bind resolv.conf \"$file\"";

/// Runs this test again in new namespaces, and returns false; or in there, true.
pub fn is_inside(test: &str) -> bool {
    enter(test, &["--map-root-user", "--net", "--mount"])
}

/// The same without a user namespace, in which eBPF could not be loaded.
pub fn is_inside_as_root(test: &str) -> bool {
    enter(test, &["--net", "--mount"])
}

fn enter(test: &str, namespaces: &[&str]) -> bool {
    if std::env::var_os(INSIDE).is_some() {
        shell(&Home::new(), "ip link set lo up");
        return true;
    }
    let mut again = command("unshare");
    again.args(namespaces).arg(std::env::current_exe().unwrap());
    again.envs(std::env::vars().filter(|(name, _)| name.starts_with("BCSDNS_TEST_")));
    let output = again
        .args(["--ignored", "--nocapture", "--exact", test])
        .env(INSIDE, "1")
        .output()
        .expect("unshare");
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    println!("{text}");
    assert!(output.status.success() && text.contains(" 1 passed"));
    false
}

pub fn shell(home: &Home, script: &str) {
    let output = command("sh")
        .current_dir(home.path())
        .args(["-c", script])
        .output()
        .unwrap();
    assert!(output.status.success(), "{script}: {output:?}");
}

/// Also makes /run empty and writable.
pub fn mount_resolv_conf(home: &Home, text: &str) {
    assert!(std::env::var_os(INSIDE).is_some());
    home.write("resolv.conf", text);
    shell(home, MOUNTS);
}

/// A network namespace with the interface `eth0`, which lasts as long as this does.
pub struct Pod(File);

impl Pod {
    /// It is at 10.244.N.2 and fd00:244:N::2, behind the interface `vethN`.
    pub fn new(number: u8) -> Self {
        let add = format!("ip link add veth{number} type veth peer name eth0 netns POD");
        Self::behind(&add, &format!("veth{number}"), number)
    }

    /// The script `add` gives the namespace `POD` its interface. `gateway` gets the addresses that
    /// end with 1.
    pub fn behind(add: &str, gateway: &str, number: u8) -> Self {
        let create = || {
            unshare(CloneFlags::CLONE_NEWNET).unwrap();
            File::open("/proc/thread-self/ns/net").unwrap()
        };
        let (pod, home) = (Self(thread::spawn(create).join().unwrap()), Home::new());
        let path = format!("/proc/{}/fd/{}", process::id(), pod.0.as_raw_fd());
        let (short, long) = (format!("10.244.{number}"), format!("fd00:244:{number}:"));
        let bring_up = |interface, host| {
            format!(
                "ip address add {short}.{host}/24 dev {interface} && \
                 echo 0 >/proc/sys/net/ipv6/conf/{interface}/accept_dad && \
                 ip address add {long}:{host}/64 dev {interface} nodad && ip link set {interface} up"
            )
        };
        let routes =
            format!("ip route add default via {short}.1 && ip route add default via {long}:1");
        shell(
            &home,
            &format!("{} && {}", add.replace("POD", &path), bring_up(gateway, 1)),
        );
        pod.shell(&format!("{} && {routes}", bring_up("eth0", 2)));
        pod
    }

    /// The sockets that `work` opens are the pod's, wherever they are used.
    pub fn run<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        let inside = || {
            setns(&self.0, CloneFlags::CLONE_NEWNET).unwrap();
            work()
        };
        thread::scope(|scope| scope.spawn(inside).join().unwrap())
    }

    pub fn shell(&self, script: &str) {
        self.run(|| shell(&Home::new(), script));
    }
}

/// Translates port 53 of `service` to `backend`, as kube-proxy does.
pub fn translate(service: std::net::IpAddr, backend: std::net::SocketAddr) {
    let family = if service.is_ipv6() { "ip6" } else { "ip" };
    let script = format!(
        "nft 'add table {family} services; \
         add chain {family} services pods {{ type nat hook prerouting priority -100; }}; \
         add rule {family} services pods {family} daddr {service} udp dport 53 dnat to {backend}'"
    );
    shell(&Home::new(), &script);
}
