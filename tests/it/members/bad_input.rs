//! Members that cannot be followed.

use std::io::{Read, Write};
use std::net::TcpListener;

use super::*;
use crate::support::kube::{TOKENS, own_address};
use crate::support::server::Home;

const QUICK: [&str; 4] = ["--scout-delay", "0s", "--scout-timeout", "1s"];

fn plain_kubeconfig(server: impl std::fmt::Display, user: &str) -> String {
    format!(
        "contexts: [{{name: c, context: {{cluster: c, user: u}}}}]\ncurrent-context: c\nclusters: [{{name: c, cluster: {{server: 'http://{server}'}}}}]\nusers: [{{name: u, user: {{{user}}}}}]"
    )
}

/// A proxy whose error page repeats the request, credentials and all.
fn tactless_proxy() -> std::net::SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let mut request = [0; 4096];
            let length = client.read(&mut request).unwrap_or(0);
            let head = format!(
                "HTTP/1.1 502 Bad Gateway\r\nConnection: close\r\nContent-Length: {length}\r\n\r\n"
            );
            let _ = client.write_all(&[head.as_bytes(), &request[..length]].concat());
        }
    });
    address
}

#[test]
#[ignore = "needs a real API server: run scripts/e2e"]
fn a_bad_member_harms_only_itself_and_no_credential_is_shown_or_stored() {
    let home = home();
    home.apply(&exported("192.0.2.1"));
    let mut group = watching(
        &home,
        &[
            "--scout-delay",
            "0s",
            "--scout-timeout",
            "3s",
            "--log-level",
            "trace",
        ],
    );
    let (good, token, mark) = (
        home.whole_kubeconfig(TOKENS[0]),
        format!("token: {}", TOKENS[0]),
        group.home.path().join("ran"),
    );
    let exec = format!(
        "exec: {{apiVersion: client.authentication.k8s.io/v1, command: touch, args: [{mark:?}]}}"
    );
    let secrets = [
        ("good", "good", good.clone()),
        ("twin", "GOOD", good.clone()),
        ("dotted", "a.b", good.clone()),
        ("self", "home", good.clone()),
        ("broken", "broken", good.replace("}}]", "}]")),
        (
            "down",
            "down",
            plain_kubeconfig(format!("{}:1", own_address()), &token),
        ),
        (
            "tactless",
            "tactless",
            plain_kubeconfig(tactless_proxy(), &token),
        ),
    ];
    home.apply(
        &secrets
            .map(|(name, id, text)| Cluster::member_secret(name, id, &text))
            .concat(),
    );
    let node = group.start("a", &[]);
    wait_for("normal", || node.cluster("good")["state"].clone());
    // The kind appears while the server runs.
    install_kubecube(&home);
    home.apply(&kubecube_cluster("runs", &good.replace(&token, &exec)));

    for (id, state, reason) in [
        ("runs", "initFailed", "it has exec, which runs a command"),
        ("broken", "initFailed", "is not YAML"),
        ("down", "abnormal", "Connection refused"),
        ("tactless", "abnormal", "Bearer [credentials]"),
    ] {
        wait_for(state, || node.cluster(id)["state"].clone());
        assert!(
            node.cluster(id)["reason"]
                .as_str()
                .unwrap()
                .contains(reason),
            "{}",
            node.cluster(id)
        );
        assert_eq!(node.ask(&format!("web.shop.svc.{id}.bcs.com")), "SERVFAIL");
    }
    assert!(
        node.run("explain web.shop.svc.runs.bcs.com")
            .contains("has never synced: the kubeconfig is refused")
    );
    node.check(
        "web.shop.svc.good.bcs.com A       => NOERROR 192.0.2.1
         web.shop.svc.clusterset.local A   => NOERROR 192.0.2.1
         none.shop.svc.clusterset.local A  => NXDOMAIN",
    );
    assert_eq!(node.get("/ready").0, 200);
    let rejected = node.source("member.clusters")["rejected"].to_string();
    for cause in [
        "is a duplicate; secret/good has it",
        "is invalid",
        "is the local cluster's",
    ] {
        assert!(rejected.contains(cause), "{rejected}");
    }
    assert!(!mark.exists());

    home.apply(&kubecube_cluster("runs", &good));
    wait_for("NOERROR 192.0.2.1", || {
        node.ask("web.shop.svc.runs.bcs.com")
    });
    let mut shown = [
        node.process.output(),
        node.get("/v1/status").1,
        node.get("/metrics").1,
    ]
    .map(String::into_bytes)
    .to_vec();
    group.admin("a", "snapshot save backup").unwrap();
    shown.push(std::fs::read(group.home.path().join("backup")).unwrap());
    let stored = crate::support::disk::files(&group.directory("a")).into_values();
    shown.push(stored.flatten().collect());
    for (place, bytes) in shown.iter().enumerate() {
        let text = String::from_utf8_lossy(bytes);
        assert!(text.contains("tactless"));
        assert!(
            !text.contains(TOKENS[0]) && !text.contains(&BASE64_STANDARD.encode(&good)[..40]),
            "in {place}"
        );
    }
}

#[test]
fn a_member_by_flag_needs_no_good_file_to_start_and_goes_only_by_command() {
    let home = Home::new();
    let node = home.serve_zones(&[&["--member-cluster", "east=east.yaml"], &QUICK[..]].concat());
    wait_for("initFailed", || node.cluster("east")["state"].clone());
    assert_eq!(node.request("DELETE", "/v1/clusters/east").0, 409);
    home.write(
        "east.yaml",
        plain_kubeconfig(format!("{}:1", own_address()), "token: t0ken"),
    );
    wait_for("abnormal", || node.cluster("east")["state"].clone());
    assert_eq!(node.request("DELETE", "/v1/clusters/east").0, 409);
    drop(node);

    let node = home.serve_zones(&[&["--member-cluster", "west=east.yaml"], &QUICK[..]].concat());
    wait_for(true, || {
        node.cluster("east")["reason"]
            .to_string()
            .contains("DELETE /v1/clusters/")
    });
    assert_eq!(node.ask("a.b.svc.east.bcs.com"), "SERVFAIL");
    assert_eq!(node.request("DELETE", "/v1/clusters/east").0, 200);
    assert_eq!(node.ask("a.b.svc.east.bcs.com"), "REFUSED");
    drop(node);

    let node = home.serve_zones(&QUICK);
    wait_for(true, || {
        node.cluster("west")["reason"]
            .to_string()
            .contains("the leader's flags do not have it")
    });
    assert_eq!(node.source("member.clusters")["state"], "unconfigured");
    assert_eq!(node.ask("a.b.svc.clusterset.local"), "NXDOMAIN");
    wait_for(200, || {
        node.request("DELETE", "/v1/sources/member.clusters").0
    });
    assert_eq!(
        [
            node.ask("a.b.svc.west.bcs.com"),
            node.ask("a.b.svc.clusterset.local")
        ],
        ["REFUSED"; 2]
    );
}

#[test]
fn flags_for_members_that_cannot_work_are_refused() {
    for (flags, cause) in [
        ("--watch-clusters", "add --kubeconfig or --in-cluster"),
        (
            "--member-cluster east",
            "expected an id, = and a kubeconfig",
        ),
        ("--member-cluster a.b=file", "not '.'"),
        ("--member-cluster a=one,A=two", "a is given twice"),
        ("--member-cluster local=file", "the local cluster's id"),
    ] {
        let output = Home::new()
            .command(&Vec::from_iter(flags.split(' ')))
            .output()
            .unwrap();
        let message = String::from_utf8(output.stderr).unwrap();
        assert!(
            !output.status.success() && message.contains(cause),
            "{flags}: {message}"
        );
    }
}
