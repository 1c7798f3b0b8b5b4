//! Users' Corefiles and the manual's, unchanged: on port 53, with /etc/resolv.conf and a pod's
//! service account, in namespaces of the test's own.
#![cfg(target_os = "linux")]

use std::net::SocketAddr;
use std::path::Path;

use crate::support::dns::{self, Transport};
use crate::support::isolated::{is_inside, mount_resolv_conf, shell};
use crate::support::kube::Cluster;
use crate::support::process::{Process, bcsdns, command};
use crate::support::server::{Home, Server};
use crate::support::tls::Authority;
use crate::support::{cases, http, repository, wait_for};

const UPSTREAM: &str = "198.18.0.2";

/// It is on another host, as the server under test takes port 53 on all of this one's addresses.
fn start_upstream(home: &Home) -> Process {
    mount_resolv_conf(home, &format!("nameserver {UPSTREAM}\n"));
    home.write(
        "zones/root.zone",
        "$ORIGIN .\n$TTL 600\n. SOA ns. me. 1 1 1 1 60\n* A 198.51.100.80\n* PTR outside.\n",
    );
    let mut unshare = command("unshare");
    unshare.args([
        "--net",
        "sh",
        "-c",
        "ip link set lo up && exec \"$0\" \"$@\"",
        env!("CARGO_BIN_EXE_bcsdns"),
    ]);
    let upstream =
        Server::spawn(&mut home.prepare(unshare, &["--zones", "zones", "--listen", "0.0.0.0:53"]));
    let there = format!("nsenter --net --target {}", upstream.process.id());
    shell(
        home,
        &format!(
            "ip link add near type veth peer name far netns {} && ip address add 198.18.0.1/24 dev near && \
         ip link set near up && {there} ip address add {UPSTREAM}/24 dev far && {there} ip link set far up",
            upstream.process.id()
        ),
    );
    wait_for("NOERROR 198.51.100.80", || {
        dns::ask(
            SocketAddr::new(UPSTREAM.parse().unwrap(), 53),
            Transport::Tcp,
            "a",
            "A",
        )
    });
    upstream.process
}

fn manuals_corefiles() -> Vec<String> {
    let pages = repository("docs")
        .read_dir()
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let pages = pages
        .filter(|path| path.extension().is_some_and(|kind| kind == "md"))
        .chain([repository("README.md")])
        .map(|path| std::fs::read_to_string(path).unwrap());
    let blocks = |page: String| {
        Vec::from_iter(
            page.split("```corefile\n")
                .skip(1)
                .map(|rest| rest.split("```").next().unwrap().to_owned()),
        )
    };
    pages.flat_map(blocks).collect()
}

#[test]
#[ignore = "needs a real API server and network namespaces: run scripts/e2e"]
fn the_corefiles_of_kubeadm_bcs_dns_and_the_manual_run_as_they_are() {
    if !is_inside(
        "corefile::as_given::the_corefiles_of_kubeadm_bcs_dns_and_the_manual_run_as_they_are",
    ) {
        return;
    }
    let upstream_home = Home::new();
    let (_upstream, cluster) = (start_upstream(&upstream_home), Cluster::with_crds());
    cluster.apply(cases::MANIFEST);
    cluster.create_service("shop/api", "10.96.0.7");
    let pod = cluster.service_account(Path::new("/var/run/secrets/kubernetes.io/serviceaccount"));
    let start = |text: &str| {
        let (home, mut command) = (Home::new(), bcsdns());
        home.write("Corefile", text);
        Authority::new().install(&home);
        home.write(
            "zones/example.test.zone",
            include_str!("../../../zones/example.test.zone"),
        );
        command
            .current_dir(home.path())
            .args(["-conf", "Corefile"])
            .envs(pod.clone());
        command.envs([
            ("DNS_PORT", "5353"),
            ("UPSTREAM", UPSTREAM),
            ("KUBECONFIG", &cluster.kubeconfig),
        ]);
        let mut server = Server::spawn(command.env("BCSDNS_LOG_FORMAT", "json")).ready();
        server.dns[0].set_ip([127, 0, 0, 1].into());
        server.check("www.example.org A => NOERROR 198.51.100.80");
        (server, home)
    };
    let case = |name: &str| {
        std::fs::read_to_string(repository(&format!("tests/cases/Corefile.{name}"))).unwrap()
    };

    let (server, _home) = start(&case("kubeadm"));
    assert_eq!(server.dns[0].port(), 53);
    server.check(
        "api.shop.svc.cluster.local A       => NOERROR 10.96.0.7
         absent.shop.svc.cluster.local A    => NXDOMAIN
         192-0-2-1.shop.pod.cluster.local A => NOERROR 192.0.2.1
         7.0.96.10.in-addr.arpa PTR         => NOERROR api.shop.svc.cluster.local.
         8.0.96.10.in-addr.arpa PTR         => NOERROR outside.",
    );
    assert_eq!(
        ["api.shop.svc.cluster.local", "new.example.org"].map(|name| super::ttls(&server, name)[0]),
        [30; 2]
    );
    for (port, path) in [(8080, "/health"), (8181, "/ready"), (9153, "/metrics")] {
        assert_eq!(
            http(([198, 18, 0, 1], port).into(), "GET", path, "")
                .unwrap()
                .0,
            200,
            "{path}"
        );
    }
    assert!(server.logged("WARN").is_empty());
    drop(server);

    let (server, _home) = start(&case("bcs"));
    assert_eq!(server.dns[0].port(), 5353);
    server.check(
        "web.shop.svc.10002.bcs.com A    => NOERROR 198.51.100.1 | 198.51.100.2
         web.shop A                      => NOERROR 198.51.100.1 | 198.51.100.2
         absent.shop.svc.10002.bcs.com A => NXDOMAIN
         web.shop.svc.10003.bcs.com A    => NOERROR 198.51.100.80",
    );
    assert_eq!(server.logged("it has no effect").len(), 2);
    wait_for(true, || {
        server
            .process
            .output()
            .contains("127.0.0.1 - A IN web.shop. udp 26 NOERROR 58\n")
    });
    drop(server);

    let examples = manuals_corefiles();
    assert!(examples.len() >= 3);
    for text in examples {
        let complaints = start(&text).0.logged("WARN");
        assert!(complaints.is_empty(), "{text}{complaints:?}");
    }
}
