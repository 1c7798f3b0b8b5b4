//! Starting, failing to start, stopping and restarting.

use std::net::{TcpListener, UdpSocket};

use nix::sys::signal::Signal;

use crate::support::process::{Process, limited};
use crate::support::server::{Home, Server};
use crate::support::{dns, endpoint, wait_for};

fn with_web() -> Home {
    let home = Home::new();
    home.write("zones/a.yaml", endpoint("web", &["192.0.2.1"]));
    home
}

#[test]
fn sigterm_exits_cleanly_despite_an_open_connection_and_sighup_changes_nothing() {
    let home = with_web();
    let mut server = home.serve_zones(&[]);
    let _idle = dns::tcp(server.dns[0]);
    server.process.signal(Signal::SIGHUP);
    assert_eq!(server.ask("web.shop"), "NOERROR 192.0.2.1");
    server.process.signal(Signal::SIGTERM);
    assert_eq!(server.process.wait().code(), Some(0));
    let complaints = [server.logged("WARN"), server.logged("ERROR")].concat();
    assert!(complaints.is_empty(), "{complaints:?}");
}

#[test]
fn during_lameduck_the_node_is_unready_but_answers_and_follows_changes() {
    let home = with_web();
    let mut server = home.serve_zones(&["--lameduck", "1h"]);
    server.process.signal(Signal::SIGTERM);
    wait_for((503, "shutting down".to_owned()), || server.get("/ready"));
    assert_eq!(server.get("/health").0, 200);
    home.write("zones/a.yaml", endpoint("web", &["192.0.2.2"]));
    wait_for("NOERROR 192.0.2.2", || server.ask("web.shop"));
    server.process.signal(Signal::SIGINT);
    assert_eq!(server.process.wait().code(), Some(0));
}

#[test]
fn a_source_whose_flag_is_left_out_is_served_until_it_is_dropped() {
    let home = with_web();
    let server = home.serve_zones(&[]);
    assert_eq!(server.request("DELETE", "/v1/sources/zones").0, 409);
    drop(server);

    let server = home.start(&[]);
    assert_eq!(server.ask("web.shop.svc"), "NOERROR 192.0.2.1");
    assert_eq!(server.source("zones")["state"], "unconfigured");
    wait_for(200, || server.request("DELETE", "/v1/sources/zones").0);
    assert_eq!(server.ask("web.shop.svc"), "NXDOMAIN");
    drop(server);
    assert_eq!(home.start(&[]).status()["sources"], serde_json::json!([]));
}

#[test]
fn a_node_that_never_reached_its_api_server_denies_nothing_and_serves_its_zone_files() {
    let (home, mute) = (with_web(), TcpListener::bind("127.0.0.1:0").unwrap());
    home.write(
        "zones/t.test.zone",
        "@ SOA ns me 1 2 3 4 5\nwww A 192.0.2.2",
    );
    home.write(
        "kubeconfig",
        format!(
            "current-context: c\ncontexts: [{{name: c, context: {{cluster: c}}}}]\n\
             clusters: [{{name: c, cluster: {{server: 'http://{}'}}}}]",
            mute.local_addr().unwrap()
        ),
    );
    let server = home.start(&["--zones", "zones", "--kubeconfig", "kubeconfig"]);
    wait_for("NOERROR 192.0.2.2", || server.ask("www.t.test"));
    assert_eq!(server.ask("other.shop.svc.local.bcs.com"), "SERVFAIL");
    let waiting = "never synced: bcsservices, bcsendpoints, services, endpointslices, namespaces";
    wait_for((503, waiting.to_owned()), || server.get("/ready"));
    assert_eq!(server.status()["clusters"][0]["state"], "processing");
}

#[test]
fn a_node_whose_disk_is_full_keeps_answering_says_so_and_recovers_on_restart() {
    let home = with_web();
    let server =
        Server::spawn(&mut home.prepare(limited("-f 2048"), &["--zones", "zones"])).ready();
    let text = (0..10_000).map(|n| format!("t{n} TXT {}\n", "x".repeat(250)));
    let zone = format!("@ SOA ns me 1 2 3 4 5\n{}", text.collect::<String>());
    home.write("zones/t.test.zone", zone);

    wait_for(1, || server.logged("nothing more can be stored").len());
    assert_eq!(server.ask("web.shop"), "NOERROR 192.0.2.1");
    assert_eq!(server.get("/ready").0, 200);
    assert_eq!(server.metric("bcsdns_raft_stopped", &[]), 1.0);
    let status = server.status();
    assert!(status["error"].as_str().unwrap().contains("too large"));
    assert_eq!(status["clusters"][0]["state"], "abnormal");
    drop(server);
    let server = home.serve_zones(&[]);
    wait_for("NOERROR", || server.ask("t1.t.test"));
}

#[test]
fn what_stops_a_start_is_said_in_one_line_with_what_to_do() {
    let (home, other) = (Home::new(), Home::new());
    let running = other.serve_zones(&["--workers", "2"]);
    let udp = UdpSocket::bind("127.0.0.1:0").unwrap();
    let taken = [running.dns[0], udp.local_addr().unwrap(), running.http].map(|a| a.to_string());
    let locked = other.path().join("data");
    home.write("garbled", "users: [{user: {token: secret}}\nclusters: 7");
    home.write("no-context", "clusters: []");
    for (flags, cause, advice) in [
        (
            &["--listen", &taken[0]][..],
            "already in use",
            "with --listen",
        ),
        (&["--listen", &taken[1]], "already in use", "with --listen"),
        (&["--http", &taken[2]], "already in use", "with --http"),
        (
            &["--kubeconfig", "missing"],
            "No such file",
            "must be a readable file",
        ),
        (
            &["--kubeconfig", "garbled"],
            "\"garbled\"",
            "must be a readable file",
        ),
        (
            &["--kubeconfig", "no-context"],
            "context",
            "must be a readable file",
        ),
        (&["--in-cluster"], "--in-cluster", "use --kubeconfig"),
        (
            &["--in-cluster", "--kubeconfig", "x"],
            "two API servers",
            "give one",
        ),
        (
            &[
                "--peer-listen",
                "0.0.0.0:0",
                "--peer-advertise",
                "127.0.0.1:1",
            ],
            "not on loopback",
            "add --peer-tls-dir",
        ),
        (
            &["--peer-listen", "0.0.0.0:0"],
            "wildcard",
            "--peer-advertise",
        ),
        (
            &["--peer-listen", "127.0.0.1:0", "--peer-tls-dir", "zones"],
            "ca.crt: No such",
            "PEM",
        ),
        (&["--learner"], "cannot start a group", "--join"),
        (
            &["--api-token-file", "missing"],
            "No such file",
            "--api-token-file needs",
        ),
        (&["--zones", "missing"], "No such file", "--zones needs"),
        (
            &["--data-dir", locked.to_str().unwrap()],
            "in use by another",
            "--data-dir",
        ),
        (
            &["--data-dir", "garbled"],
            "\"garbled\"",
            "must be a directory",
        ),
    ] {
        let mut process = Process::spawn(&mut home.command(flags));
        assert_eq!(process.wait().code(), Some(1), "{flags:?}");
        let output = process.output();
        assert!(
            output.contains(cause) && output.contains(advice),
            "{output}"
        );
        assert!(
            output.lines().count() == 1 && !output.contains("secret"),
            "{output}"
        );
        assert!(!home.path().join("data").exists(), "{flags:?}");
    }
}

#[test]
fn a_restarted_node_does_not_take_its_last_terms_leadership_for_the_new_one() {
    let home = Home::new();
    for _ in 0..10 {
        let server = home.start(&["--zones", "zones"]);
        wait_for(1, || server.logged("\"loaded\"").len());
        assert_eq!(server.metric("bcsdns_raft_leaderships_total", &[]), 1.0);
    }
}
