//! Mirrors with a real API server: without their group, as pods, and with isolation.

use std::net::{IpAddr, SocketAddr};
use std::time::{Duration, Instant};

use serde_json::json;

use super::{WEB, asking_throughout};
use crate::support::group::Group;
use crate::support::kube::{Cluster, own_address};
use crate::support::relay::Relay;
use crate::support::server::Server;
use crate::support::{dns, endpoint, wait_for};

const READY_WITHOUT_GROUP: Duration = Duration::from_secs(15);

#[track_caller]
fn change(cluster: &Cluster, mirrors: &[&Server], address: &str) {
    cluster.apply(&endpoint("web", &[address]));
    for mirror in mirrors {
        wait_for(format!("NOERROR {address}"), || mirror.ask(WEB));
    }
}

fn has_listed(mirror: &Server) -> bool {
    !mirror.logged("following the source alone").is_empty()
}

#[test]
#[ignore = "needs a real API server: run scripts/e2e"]
fn without_its_group_the_top_of_a_tree_lists_and_the_rest_follow_it() {
    let cluster = Cluster::with_crds();
    let kubeconfig = cluster.admin_kubeconfig();
    let flags = ["--kubeconfig", &kubeconfig];
    let (mut group, member) = (Group::new(&flags), format!("{}:27100", own_address()));
    group.start("a", &["--peer-listen", &member]);
    let top = group.mirror("top", &[&member], &flags);
    let middle = group.mirror("middle", &[&top.peer], &flags);
    let bare = group.mirror("bare", &[&middle.peer], &[]);
    let all = [&top, &middle, &bare];
    change(&cluster, &all, "192.0.2.1");
    asking_throughout(&all, WEB, || {
        group.kill("a");
        let (began, new) = (
            Instant::now(),
            group.mirror("new", &[&member], &flags).ready(),
        );
        assert!(began.elapsed() < READY_WITHOUT_GROUP);
        assert_eq!(new.ask(WEB), "NOERROR 192.0.2.1");
        change(&cluster, &all, "192.0.2.2");
        change(&cluster, &all, "192.0.2.3");
        wait_for(true, || all.iter().all(|it| it.status()["stale"].is_null()));
        assert_eq!([has_listed(&top), has_listed(&middle)], [true, false]);

        // Its stored records are older than those that the mirrors serve.
        group.start("a", &["--peer-listen", &member]);
        wait_for(true, || {
            let [alone, again] = ["the source alone", "the parent again"].map(|it| top.logged(it));
            alone.len() == again.len()
        });
        change(&cluster, &all, "192.0.2.4");
    });
}

/// A pod of the namespace `shop` whose address is another on loopback.
fn add_pod(cluster: &Cluster, name: &str, label: &str) -> SocketAddr {
    let address = own_address();
    let labels = json!({ label: "yes" });
    let metadata = json!({"name": name, "namespace": "shop", "labels": labels});
    let spec = json!({"containers": [{"name": "a", "image": "a"}]});
    cluster.apply(
        &json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}).to_string(),
    );
    let status = json!({"phase": "Running", "podIP": address, "podIPs": [{"ip": address}]});
    cluster.set_pod_status(&format!("shop/{name}"), &status);
    (address, 27100).into()
}

#[test]
#[ignore = "needs a real API server: run scripts/e2e"]
fn pods_find_their_group_and_without_it_follow_the_first_sibling_that_runs() {
    let cluster = Cluster::with_crds();
    let kubeconfig = cluster.admin_kubeconfig();
    let mut group = Group::new(&["--kubeconfig", &kubeconfig]);
    let member = add_pod(&cluster, "dns-0", "statefulset.kubernetes.io/pod-name").to_string();
    group.start("a", &["--peer-listen", &member]);
    let mut addresses = [(); 4].map(|()| SocketAddr::new(own_address(), 27100));
    addresses.sort();
    let named = json!({"siblings.dns-0": addresses.map(|it| it.to_string()).join("\n")});
    let metadata = json!({"name": "dns-mirrors", "namespace": "shop"});
    cluster.apply(
        &json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": named})
            .to_string(),
    );
    let start = |number: usize| {
        let flags = format!(
            "--kubeconfig {kubeconfig} --own-namespace shop --statefulset dns --mirror-group \
             --mirror-siblings --peer-listen {}",
            addresses[number]
        );
        let (name, flags) = (format!("node-{number}"), Vec::from_iter(flags.split(' ')));
        Server::spawn(group.home.command(&flags).env("BCSDNS_NODE_ID", name))
    };
    // The first is a pod whose process is gone.
    let mirrors = [1, 2, 3].map(start);
    let all = mirrors.each_ref();
    change(&cluster, &all, "192.0.2.1");
    assert_eq!(all.map(|it| it.await_parent(|_| true)), ["a"; 3]);
    asking_throughout(&all, WEB, || {
        group.kill("a");
        change(&cluster, &all, "192.0.2.2");
        assert_eq!(all.map(has_listed), [true, false, false]);
        group.start("a", &["--peer-listen", &member]);
        all.iter()
            .for_each(|it| _ = it.await_parent(|name| name == "a"));
        change(&cluster, &all, "192.0.2.3");
    });
}

fn ask_from(client: IpAddr, server: &Server, name: &str) -> String {
    let socket = std::net::UdpSocket::bind((client, 0)).unwrap();
    socket
        .set_read_timeout(Some(crate::support::PATIENCE))
        .unwrap();
    let query = dns::query(name, "A").to_vec().unwrap();
    socket.send_to(&query, server.dns[0]).unwrap();
    dns::describe(&dns::receive(&socket))
}

#[test]
#[ignore = "needs a real API server: run scripts/e2e"]
fn isolation_holds_on_a_mirror_whether_its_pods_come_from_its_parent_or_from_its_own_list() {
    let cluster = Cluster::with_crds();
    let kubeconfig = cluster.admin_kubeconfig();
    let mut group = Group::new(&["--kubeconfig", &kubeconfig]);
    let member = group.start("a", &[]).peer.clone();
    let lister = group.mirror(
        "lister",
        &[&member],
        &["--isolation", "--kubeconfig", &kubeconfig],
    );
    let bare = group.mirror("bare", &[&lister.peer], &["--isolation"]);
    let friend = add_pod(&cluster, "client", "client").ip();
    cluster.run("create namespace vault");
    cluster.create_service("vault/db", "10.96.0.7");
    for (visible_to, expected) in [("shop", "NOERROR 10.96.0.7"), ("lab", "NXDOMAIN")] {
        cluster.run(&format!(
            "annotate --overwrite namespace vault bcsdns/visible-to={visible_to}"
        ));
        for mirror in [&lister, &bare] {
            let name = "db.vault.svc.cluster.local";
            wait_for("NXDOMAIN", || mirror.ask(name));
            wait_for(expected, || ask_from(friend, mirror, name));
        }
    }
    let deprived = group
        .mirror("deprived", &[&member], &["--isolation"])
        .ready();
    assert!(deprived.status()["stale"].to_string().contains("pods"));
    assert!(bare.run("top clients").contains("shop client"));
}

#[test]
#[ignore = "needs a real API server: run scripts/e2e"]
fn a_mirror_on_a_slow_link_lists_by_itself_and_does_not_wait_for_its_parent() {
    let cluster = Cluster::with_crds();
    let kubeconfig = cluster.admin_kubeconfig();
    let mut group = Group::new(&["--kubeconfig", &kubeconfig, "--zones", "zones"]);
    let link = Relay::to(group.start("a", &[]).peer.parse().unwrap());
    let start = |name| {
        group.mirror(
            name,
            &[&link.address.to_string()],
            &["--kubeconfig", &kubeconfig],
        )
    };
    let mirror = start("mirror").ready();
    change(&cluster, &[&mirror], "192.0.2.1");
    link.limit_replies(Some(3000));
    let records = (0..2000).map(|n| format!("t{n} TXT {n:0250}\n"));
    let zone = format!("@ SOA ns me 1 2 3 4 5\n{}", String::from_iter(records));
    group.home.write("zones/big.test.zone", zone);
    wait_for("NOERROR", || group.nodes["a"].ask("t1.big.test"));
    let (new, began) = (start("new"), Instant::now());
    change(&cluster, &[&mirror], "192.0.2.2");
    assert!(began.elapsed() < Duration::from_secs(8) && has_listed(&mirror));
    assert_eq!(new.ready().ask(WEB), "NOERROR 192.0.2.2");
    assert!(began.elapsed() < READY_WITHOUT_GROUP);
}
