//! bcsdns as a pod's only name server: on port 53 in a network namespace, asked by C libraries.
#![cfg(target_os = "linux")]

use std::collections::BTreeSet;
use std::process::Command;

use serde_json::json;

use crate::support::process::{Process, command};
use crate::support::server::{Home, Server};
use crate::support::{cases, repository, wait_for};

/// With one attempt, a query that gets no reply or an error cannot end as "no such name".
const RESOLV_CONF: &str = "search prod.svc.cluster.local svc.cluster.local cluster.local node.example\n\
                           nameserver 10.96.0.10\noptions ndots:5 attempts:1\n";
const SET_UP: &str = "ip link set lo up && ip address add 10.96.0.10 dev lo && \
                      mount --bind resolv.conf /etc/resolv.conf && \
                      mount --bind nsswitch.conf /etc/nsswitch.conf && echo ready && exec sleep 600";
const ROOT_ZONE: &str = "$ORIGIN .\n. 60 SOA ns. me. 1 1 1 1 60\n\
                         www.example.org A 198.51.100.80\nwww.example.org AAAA 2001:db8::80\n\
                         example.org A 198.51.100.81\n";

/// Namespaces for users, network and mounts, which last as long as this.
struct Pod(Process);

impl Pod {
    fn start(home: &Home) -> Self {
        home.write("resolv.conf", RESOLV_CONF);
        home.write("nsswitch.conf", "hosts: dns\n");
        let mut unshare = command("unshare");
        unshare.args(["--map-root-user", "--net", "--mount", "sh", "-c", SET_UP]);
        let mut holder = Process::spawn(unshare.current_dir(home.path()));
        wait_for("ready\n", || {
            assert_eq!(holder.exited(), None, "cannot make the namespaces");
            holder.output()
        });
        Self(holder)
    }

    fn command(&self, home: &Home, program: &str) -> Command {
        let mut nsenter = command("nsenter");
        nsenter.args([
            "--target",
            &self.0.id(),
            "--user",
            "--preserve-credentials",
            "--net",
            "--mount",
        ]);
        nsenter
            .arg(format!("--wd={}", home.path().display()))
            .arg(program);
        nsenter
    }

    fn serve(&self, home: &Home, flags: &[&str]) -> Server {
        let bcsdns = self.command(home, env!("CARGO_BIN_EXE_bcsdns"));
        Server::spawn(&mut home.prepare(bcsdns, &[&["--zones", "zones"], flags].concat()))
    }
}

fn headless_service(addresses: &BTreeSet<String>) -> String {
    let addresses = Vec::from_iter(addresses);
    let slice = |(n, part): (usize, &[&String])| {
        let labels = json!({"kubernetes.io/service-name": "big"});
        json!({
            "kind": "EndpointSlice",
            "metadata": {"name": format!("big-{n}"), "namespace": "prod", "labels": labels},
            "endpoints": Vec::from_iter(part.iter().map(|each| json!({"addresses": [each]}))),
        })
    };
    let mut objects = Vec::from_iter(addresses.chunks(100).enumerate().map(slice));
    let metadata = json!({"name": "big", "namespace": "prod"});
    objects.push(json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": {"clusterIP": "None"}}));
    json!(objects).to_string()
}

#[test]
#[ignore = "needs musl and network namespaces: run scripts/e2e"]
fn glibc_and_musl_resolve_cluster_and_outside_names_through_a_pods_search_list() {
    let (home, upstream_home) = (Home::new(), Home::new());
    let many: BTreeSet<_> = (1..=200).map(|n| format!("10.244.0.{n}")).collect();
    home.write("zones/bcs.yaml", cases::MANIFEST);
    home.write("zones/kubernetes.yaml", cases::KUBERNETES_MANIFEST);
    home.write("zones/big.json", headless_service(&many));
    home.write(
        "zones/external.yaml",
        "{apiVersion: v1, kind: Service, metadata: {name: site, namespace: prod}, \
          spec: {type: ExternalName, externalName: www.example.org}}",
    );
    upstream_home.write("zones/root.zone", ROOT_ZONE);
    let pod = Pod::start(&home);
    let servers = [
        pod.serve(&upstream_home, &["--listen", "127.0.0.53:53"]),
        pod.serve(
            &home,
            &[
                "--listen",
                "10.96.0.10:53",
                "--upstream",
                "127.0.0.53",
                "--cluster-id",
                "10002",
            ],
        ),
    ];
    for server in &servers {
        wait_for(1, || server.logged("\"loaded\"").len());
    }

    for (compiler, library) in [("cc", "./glibc"), ("musl-gcc", "./musl")] {
        let mut compile = command(compiler);
        compile
            .current_dir(home.path())
            .arg(repository("tests/cases/getaddrinfo.c"));
        assert!(
            compile
                .args(["-o", library])
                .status()
                .expect(compiler)
                .success()
        );
        let resolve = |name: &str| -> BTreeSet<String> {
            let output = pod.command(&home, library).arg(name).output().unwrap();
            assert!(output.status.success(), "{output:?}");
            String::from_utf8(output.stdout)
                .unwrap()
                .lines()
                .map(Into::into)
                .collect()
        };
        for (name, expected) in [
            ("api", "10.96.7.1"),
            ("dual.prod", "10.96.7.2 fd00:96::72"),
            ("db-0.db", "198.51.100.31"),
            ("site", "198.51.100.80 2001:db8::80"),
            ("web.shop.svc.10002.bcs.com", "198.51.100.1 198.51.100.2"),
            ("web.shop", "198.51.100.1 198.51.100.2"),
            ("www.example.org", "198.51.100.80 2001:db8::80"),
            ("example.org", "198.51.100.81"),
            ("absent", "EAI_NONAME"),
            ("empty", "EAI_NONAME"),
            ("absent.example.org", "EAI_NONAME"),
        ] {
            assert_eq!(
                Vec::from_iter(resolve(name)).join(" "),
                expected,
                "{library} {name}"
            );
        }
        // musl returns at most 48 addresses, and before 1.2.4 only those that fit in a datagram.
        let (found, least) = (resolve("big"), if compiler == "cc" { 200 } else { 29 });
        println!("{library} found {} of 200 addresses", found.len());
        assert!(
            found.is_subset(&many) && found.len() >= least,
            "{library} {found:?}"
        );
    }
}
