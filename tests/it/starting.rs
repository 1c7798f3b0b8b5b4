//! A node serves the cluster's names whatever is wrong with its files.

use std::fs;
use std::path::Path;
use std::time::Duration;

use nix::sys::signal::Signal;
use serde_json::json;

use crate::support::disk::{self, Disk, HUNG};
use crate::support::dns::{self, Transport};
use crate::support::group::Group;
use crate::support::kube::{Cluster, own_address};
use crate::support::process::{Process, bcsdns};
use crate::support::relay::Relay;
use crate::support::server::{Home, Server};
use crate::support::{domains, endpoint, eventually, isolated, wait_for};

fn write_domain(node: &Server, label: &str, host: &str) {
    domains::write(node.http, label, &json!([{"alias": "a", "host": host}]));
}

/// A killed node has stored the service `web`, and then the custom domains `older` and `newest`.
fn killed_after_two_domains() -> Home {
    let home = Home::new();
    home.write("zones/a.yaml", endpoint("web", &["192.0.2.1"]));
    let server = home.serve_zones(&[]);
    write_domain(&server, "older", "192.0.2.2");
    write_domain(&server, "newest", "192.0.2.3");
    home
}

#[track_caller]
fn assert_reports(node: &Server, cause: &str) {
    eventually(|| {
        let error = node.status()["storageError"].to_string();
        error.contains(cause).then_some(()).ok_or(error)
    });
    assert!(!node.logged(cause).is_empty());
    assert_eq!(node.metric("bcsdns_storage_ok", &[]), 0.0);
    assert!(node.run("status").contains("storageError"));
}

fn await_storage(node: &Server) {
    wait_for(1.0, || node.metric("bcsdns_storage_ok", &[]));
}

#[test]
fn a_lone_node_serves_its_sources_whatever_is_wrong_with_its_directory_and_changes_nothing_there() {
    fn edit(path: std::path::PathBuf, change: fn(&mut Vec<u8>)) {
        let mut bytes = fs::read(&path).unwrap();
        change(&mut bytes);
        fs::write(path, bytes).unwrap();
    }
    type Harm = fn(&Path);
    let cases: [(Harm, &str); 6] = [
        (|data| disk::damage(data, "older"), "is damaged"),
        (
            |data| edit(data.join("raft.redb"), Vec::clear),
            "is damaged",
        ),
        (
            |data| edit(data.join("raft.redb"), |it| it.truncate(9000)),
            "is damaged",
        ),
        (
            |data| edit(data.join("raft.redb"), |it| it[4096..].fill(7)),
            "is damaged",
        ),
        (
            |data| fs::remove_file(data.join("raft.redb")).unwrap(),
            "is missing",
        ),
        (
            |data| fs::write(data.join("format"), "99").unwrap(),
            "format version 99",
        ),
    ];
    for (harm, cause) in cases {
        let home = killed_after_two_domains();
        let data = home.path().join("data");
        harm(&data);
        let before = disk::files(&data);
        home.write(
            "Corefile",
            ". {\nbcsscheduler bcs.com {\ncluster local\n}\n}",
        );
        let mut server = home.serve_zones(&["--conf", "Corefile"]);
        assert_reports(&server, cause);
        home.write("zones/a.yaml", endpoint("web", &["192.0.2.4"]));
        wait_for("NOERROR 192.0.2.4", || {
            server.ask("web.shop.svc.local.bcs.com")
        });
        server.check(
            "other.shop.svc.local.bcs.com A => NXDOMAIN
             older.bcscustom.com A          => SERVFAIL",
        );
        let body = domains::body("new", &json!([{"alias": "a", "host": "192.0.2.5"}]));
        let refusal = domains::call(server.http, "POST", "", &body);
        assert_eq!(refusal["code"], 503, "{refusal}");
        assert_eq!(server.get("/v1/snapshot").0, 409);
        server.process.signal(Signal::SIGTERM);
        assert_eq!(server.process.wait().code(), Some(0));
        assert!(disk::files(&data) == before, "{cause}: a file has changed");
    }
}

#[test]
fn damage_to_the_last_commit_is_noticed_and_its_name_is_not_denied_until_the_files_are_moved() {
    let home = killed_after_two_domains();
    let data = home.path().join("data");
    disk::damage(&data, "newest");
    let server = home.serve_zones(&[]);
    assert_reports(&server, "lost its last writes");
    server.check(
        "web.shop A                => NOERROR 192.0.2.1
         older.bcscustom.com A     => NOERROR 192.0.2.2
         older.bcscustom.com AAAA  => SERVFAIL
         newest.bcscustom.com A    => SERVFAIL",
    );

    disk::move_aside(&data);
    wait_for("NXDOMAIN", || {
        assert_eq!(server.ask("web.shop"), "NOERROR 192.0.2.1");
        assert_eq!(server.ask("older.bcscustom.com"), "NOERROR 192.0.2.2");
        assert_eq!(server.get("/ready").0, 200);
        server.ask("newest.bcscustom.com")
    });
    await_storage(&server);
    write_domain(&server, "again", "192.0.2.4");
    drop(server);
    home.serve_zones(&[]).check(
        "older.bcscustom.com A => NOERROR 192.0.2.2
         again.bcscustom.com A => NOERROR 192.0.2.4",
    );
}

#[test]
fn a_founder_keeps_all_that_it_could_read_on_a_new_directory_and_founds_no_second_group() {
    for others in [&[][..], &["b", "c"]] {
        let mut group = Group::new(&["--zones", "zones"]);
        for name in ["a"].iter().chain(others) {
            group.start(name, &[]);
        }
        group.settled(1 + others.len());
        let many = (0..1000).map(|n| json!({"alias": format!("a{n}"), "host": "192.0.2.1"}));
        let many = json!(Vec::from_iter(many));
        for label in ["m1", "m2", "m3"] {
            domains::write(group.nodes["a"].http, label, &many);
        }
        write_domain(&group.nodes["a"], "zz", "192.0.2.2");
        group.nodes.clear();
        fs::remove_file(group.directory("a").join("format")).unwrap();

        let node = group.spawn("a", &[]).ready();
        assert_reports(&node, "is damaged");
        disk::move_aside(&group.directory("a"));
        let absent = if others.is_empty() {
            "NXDOMAIN"
        } else {
            "SERVFAIL"
        };
        wait_for((absent.to_owned(), 1.0), || {
            assert_eq!(node.ask("zz.bcscustom.com"), "NOERROR 192.0.2.2");
            (
                node.ask("none.bcscustom.com"),
                node.metric("bcsdns_storage_ok", &[]),
            )
        });
        if !others.is_empty() {
            wait_for(true, || node.status()["joinError"].is_string());
            assert_eq!(node.status()["members"], json!([]));
            continue;
        }
        group.nodes.insert("a".into(), node);
        group.start("b", &[]);
        group.settled(2);
        assert_eq!(
            group.nodes["b"].ask("zz.bcscustom.com"),
            "NOERROR 192.0.2.2"
        );
    }
}

#[test]
fn no_write_is_acknowledged_into_a_directory_that_was_removed_under_the_node() {
    let home = Home::new();
    let server = home.serve_zones(&[]);
    fs::remove_dir_all(home.path().join("data")).unwrap();
    let body = domains::body("new", &json!([{"alias": "a", "host": "192.0.2.5"}]));
    assert_eq!(domains::call(server.http, "POST", "", &body)["code"], 503);
    wait_for(true, || {
        server.status()["error"]
            .to_string()
            .contains("removed while in use")
    });
    home.write("zones/a.yaml", endpoint("web", &["192.0.2.1"]));
    wait_for("NOERROR 192.0.2.1", || server.ask("web.shop"));
}

#[test]
fn a_domain_that_is_stored_but_not_known_to_be_committed_is_not_denied() {
    let mut group = Group::new(&["--zones", "zones"]).of_three();
    let leader = group.settled(3);
    write_domain(&group.nodes[&leader], "older", "192.0.2.2");
    // A power cut leaves an older mark of what is committed.
    let mark = group.directory(&leader).join("committed");
    let older = fs::read(&mark).unwrap();
    write_domain(&group.nodes[&leader], "newest", "192.0.2.3");
    group
        .nodes
        .get_mut(&leader)
        .unwrap()
        .process
        .signal(Signal::SIGTERM);
    group.nodes.get_mut(&leader).unwrap().process.wait();
    group.nodes.clear();
    fs::write(mark, older).unwrap();
    assert_eq!(
        group.start(&leader, &[]).ask("newest.bcscustom.com"),
        "SERVFAIL"
    );
    for name in ["a", "b", "c"].into_iter().filter(|name| *name != leader) {
        group.start(name, &[]);
    }
    wait_for("NOERROR 192.0.2.3", || {
        group.nodes[&leader].ask("newest.bcscustom.com")
    });
    wait_for("NXDOMAIN", || {
        group.nodes[&leader].ask("other.bcscustom.com")
    });
}

#[test]
fn a_node_whose_disk_hangs_at_the_start_serves_without_it_and_takes_it_up_when_it_is_back() {
    let home = killed_after_two_domains();
    let disk = Disk::of(&home.path().join("data"));
    disk.delay(HUNG);
    let server = Server::spawn(disk.attach(&mut home.command(&["--zones", "zones"]))).ready();
    assert_reports(&server, "slow or hangs");
    // Only its writes hang, so what it has stored can be read.
    assert_eq!(server.ask("newest.bcscustom.com"), "NOERROR 192.0.2.3");
    disk.mend();
    wait_for("NOERROR 192.0.2.3", || {
        assert_eq!(server.ask("web.shop"), "NOERROR 192.0.2.1");
        let outcome = server.ask("newest.bcscustom.com");
        assert_ne!(outcome, "NXDOMAIN");
        outcome
    });
    await_storage(&server);
}

#[test]
#[ignore = "needs user namespaces: run scripts/e2e"]
fn a_read_only_volume_is_served_as_it_is_and_used_again_once_it_can_be_written() {
    let test =
        "starting::a_read_only_volume_is_served_as_it_is_and_used_again_once_it_can_be_written";
    if !isolated::is_inside(test) {
        return;
    }
    let home = killed_after_two_domains();
    isolated::shell(
        &home,
        "mount --bind data data && mount -o remount,bind,ro data",
    );
    let server = home.serve_zones(&[]);
    assert_reports(&server, "Read-only file system");
    server.check(
        "web.shop A             => NOERROR 192.0.2.1
         newest.bcscustom.com A => NOERROR 192.0.2.3",
    );
    isolated::shell(&home, "mount -o remount,bind,rw data");
    await_storage(&server);
    write_domain(&server, "again", "192.0.2.4");
    assert_eq!(server.ask("newest.bcscustom.com"), "NOERROR 192.0.2.3");
    drop(server);
    isolated::shell(&home, "umount data");
}

#[test]
fn a_damaged_voter_follows_its_group_without_a_vote_and_takes_its_place_again_on_a_new_directory() {
    let mut group = Group::new(&["--zones", "zones"]);
    // It is the founder, and is never told where the others are.
    let address = format!("{}:27001", own_address());
    let start = |group: &mut Group| {
        let node = group.spawn("a", &["--peer-listen", &address]);
        group.nodes.insert("a".into(), node);
    };
    start(&mut group);
    for name in ["b", "c"] {
        group.start(name, &[]);
    }
    group.settled(3);
    write_domain(&group.nodes["a"], "older", "192.0.2.2");
    write_domain(&group.nodes["a"], "newest", "192.0.2.3");
    group.kill("a");
    disk::damage(&group.directory("a"), "older");
    let before = disk::files(&group.directory("a"));

    start(&mut group);
    let node = &group.nodes["a"];
    let await_domain = |name, expected: &str| {
        wait_for(expected, || {
            let outcome = node.ask(name);
            assert_ne!(outcome, "NXDOMAIN");
            outcome
        });
    };
    await_domain("older.bcscustom.com", "NOERROR 192.0.2.2");
    assert_reports(node, "is damaged");
    group.settled(3);
    assert_eq!(node.status()["role"], "learner");
    write_domain(node, "through", "192.0.2.4");
    assert!(disk::files(&group.directory("a")) == before);

    disk::move_aside(&group.directory("a"));
    wait_for(json!(["a", true, "b", true, "c", true]), || {
        await_domain("through.bcscustom.com", "NOERROR 192.0.2.4");
        let members = group.nodes["b"].status()["members"].take();
        let pairs = members.as_array().unwrap().iter();
        json!(Vec::from_iter(
            pairs.flat_map(|it| [&it["node"], &it["voter"]])
        ))
    });
    await_storage(node);
    group.settled(3);
    group.kill("b");
    group.publish("192.0.2.1");
    assert_eq!(group.settled(3).len(), 1);
    write_domain(&group.nodes["a"], "after", "192.0.2.5");
}

#[test]
fn after_a_bad_edit_the_last_good_corefile_is_used_and_check_or_a_first_start_still_fails() {
    let home = Home::new();
    let hosts = |n| format!("hosts /dev/null {{\n192.0.2.{n} a.test\n}}");
    let (good, flags) = (". {\ncache\nimport *.part\n}", ["--conf", "Corefile"]);
    home.write("Corefile", ". {\ncahce\n}");
    assert_eq!(
        Process::spawn(&mut home.command(&flags)).wait().code(),
        Some(1)
    );

    home.write("a.part", hosts(1));
    let server = home.serve_corefile(good);
    home.write("a.part", hosts(2));
    wait_for(1, || server.logged("reloaded the configuration").len());
    drop(server);
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let on_taken_port = format!(". {{\nready {}\n}}", taken.local_addr().unwrap());
    for (file, text, cause) in [
        ("Corefile", Some(". {\ncahce\n}"), "cahce"),
        ("Corefile", Some(""), "no server block"),
        ("Corefile", None, "cannot read"),
        ("Corefile", Some(&on_taken_port), "already in use"),
        (
            "Corefile",
            Some(". {\nkubernetes {\nkubeconfig gone\n}\n}"),
            "gone",
        ),
        ("a.part", Some("hosts {"), "never closed"),
    ] {
        home.write("Corefile", good);
        match text {
            Some(text) => home.write(file, text),
            None => fs::remove_file(home.path().join(file)).unwrap(),
        }
        let server = home.serve_zones(&flags);
        assert_eq!(server.ask("a.test"), "NOERROR 192.0.2.2", "{cause}");
        let error = server.status()["reloadError"].to_string();
        assert!(error.contains(cause), "{error}");
        assert_eq!(server.metric("bcsdns_config_current", &[]), 0.0);
    }
    let mut check = bcsdns();
    let check = check.current_dir(home.path()).arg("check").args(flags);
    assert_eq!(check.output().unwrap().status.code(), Some(1));

    let server = home.serve_zones(&flags);
    home.write("a.part", hosts(3));
    wait_for(1.0, || server.metric("bcsdns_config_current", &[]));
    assert_eq!(server.ask("a.test"), "NOERROR 192.0.2.3");
    drop(server);

    // A kept copy that is damaged is no copy.
    let kept = fs::read_to_string(home.path().join("data/corefile")).unwrap();
    home.write("data/corefile", kept.replace("192.0.2.3", "192.0.2.7"));
    home.write("Corefile", ". {\ncahce\n}");
    assert_eq!(
        Process::spawn(&mut home.command(&flags)).wait().code(),
        Some(1)
    );
}

#[test]
#[ignore = "needs a real API server: run scripts/e2e"]
fn after_a_restart_stored_names_answer_at_once_and_readiness_waits_for_what_was_missed() {
    let mut cluster = Cluster::with_crds();
    let (proxy, api) = cluster.plain_proxy();
    let relay = Relay::to(api);
    let kubeconfig = cluster.kubeconfig_for("bcsdns", &format!("http://{}", relay.address));
    let (home, flags) = (Home::new(), ["--kubeconfig", &kubeconfig]);
    cluster.create_service("shop/old", "10.96.0.7");
    drop(home.start(&flags).ready());
    cluster.create_service("shop/new", "10.96.0.8");

    relay.delay_requests(Duration::from_millis(500));
    let server = home.start(&flags);
    let ask = |name| dns::send(server.dns[0], Transport::Udp, &dns::query(name, "A"));
    let mut denials = 0;
    while server.get("/ready").0 != 200 {
        assert_eq!(
            server.ask("old.shop.svc.cluster.local"),
            "NOERROR 10.96.0.7"
        );
        for soa in ask("new.shop.svc.cluster.local").authorities {
            assert_eq!(soa.ttl, 0);
            denials += 1;
        }
    }
    assert!(denials > 0);
    assert_eq!(
        server.ask("new.shop.svc.cluster.local"),
        "NOERROR 10.96.0.8"
    );
    assert_eq!(ask("none.shop.svc.cluster.local").authorities[0].ttl, 5);
    assert_eq!(server.status().get("stale"), None);
    drop(server);

    // An API server that never replies, and one that is not there.
    relay.block(Some(""));
    for _ in 0..2 {
        let server = home.start(&flags).ready();
        assert_eq!(
            server.ask("new.shop.svc.cluster.local"),
            "NOERROR 10.96.0.8"
        );
        wait_for(0.0, || server.metric("bcsdns_fresh", &[]));
        relay.block(None);
        cluster.stop();
    }
    drop(proxy);
}

#[test]
#[ignore = "needs a real API server: run scripts/e2e"]
fn a_new_node_whose_group_is_down_or_whose_directory_is_taken_serves_from_the_api_server() {
    let cluster = Cluster::with_crds();
    cluster.create_service("shop/api", "10.96.0.7");
    let mut group = Group::new(&["--kubeconfig", &cluster.kubeconfig, "--zones", "zones"]);
    let address = format!("{}:27001", own_address());
    let node = group.spawn("b", &["--join", &address]).ready();
    let table = "api.shop.svc.cluster.local A  => NOERROR 10.96.0.7
                 none.shop.svc.cluster.local A => NXDOMAIN
                 job.bcscustom.com A           => SERVFAIL";
    node.check(table);
    assert_eq!(node.status()["role"], "detached");
    let readiness = node.get("/ready").1;
    assert!(readiness.contains(&address), "{readiness}");

    let twin = group.spawn("b", &[]).ready();
    twin.check(table);
    assert_reports(&twin, "in use by another");

    group.nodes.insert("b".into(), node);
    let founder = group.spawn("a", &["--peer-listen", &address]);
    group.nodes.insert("a".into(), founder);
    group.settled(2);
    wait_for("NXDOMAIN", || group.nodes["b"].ask("job.bcscustom.com"));
}

#[test]
#[ignore = "needs a real API server: run scripts/e2e"]
fn a_pod_that_may_not_read_its_peers_secret_serves_and_says_why_it_is_in_no_group() {
    let cluster = Cluster::with_crds();
    cluster.create_service("shop/api", "10.96.0.7");
    cluster.run("-n bcsdns delete rolebinding bcsdns");
    let group = Group::new(&["--kubeconfig", &cluster.kubeconfig]);
    let node = group.spawn(
        "bcsdns-0",
        &["--statefulset", "bcsdns", "--peer-tls-dir", "zones"],
    );
    let cause = "cannot read the Secret bcsdns-peers";
    wait_for(true, || node.get("/ready").1.contains(cause));
    wait_for(false, || node.logged(cause).is_empty());
    assert_eq!(
        node.ready().ask("api.shop.svc.cluster.local"),
        "NOERROR 10.96.0.7"
    );
}
