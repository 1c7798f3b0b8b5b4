//! What a mirror's certificate is good for.

use std::fs;

use super::{WEB, group, publish};
use crate::support::group::Group;
use crate::support::process::Process;
use crate::support::tls::Authority;
use crate::support::{eventually, wait_for};

const OF_MIRROR: [&str; 2] = ["--peer-tls-dir", "mirror-tls"];

fn with_certificates() -> Group {
    let mut group = group();
    group.run("certificates tls --mirrors mirror-tls").unwrap();
    group.start("a", &["--peer-tls-dir", "tls"]);
    group.publish("192.0.2.1");
    group
}

#[track_caller]
fn await_error(node: &crate::support::server::Server, words: &str) {
    eventually(|| {
        let error = node.status()["joinError"].to_string();
        error.contains(words).then_some(()).ok_or(error)
    });
}

#[test]
fn a_mirrors_certificate_follows_and_can_neither_join_nor_pass_for_a_member() {
    let group = with_certificates();
    let member = &group.nodes["a"];
    let mirror = group.mirror("mirror", &[&member.peer], &OF_MIRROR).ready();
    let leaf = group.mirror("leaf", &[&mirror.peer], &OF_MIRROR).ready();
    publish(&group, &[&mirror, &leaf], "192.0.2.2");
    assert!(leaf.logged("member's key").is_empty());

    // Whoever has the key can make a node of their own take it for a member's.
    let path = |file: &str| group.home.path().join(file);
    fs::create_dir(path("forged")).unwrap();
    let read = |file: &str| fs::read_to_string(path("mirror-tls").join(file)).unwrap();
    (group.home).write("forged/ca.crt", read("ca.crt") + &read("mirrors.crt"));
    for file in ["tls.crt", "tls.key"] {
        group.home.write(&format!("forged/{file}"), read(file));
    }
    let forged = ["--peer-tls-dir", "forged"];
    let joiner = group.spawn("joiner", &[&forged[..], &["--join", &member.peer]].concat());
    await_error(&joiner, "only for following");
    assert_eq!(member.status()["members"].as_array().unwrap().len(), 1);

    let impostor = group.spawn("impostor", &forged).ready();
    let misled = group.spawn(
        "misled",
        &["--peer-tls-dir", "tls", "--join", &impostor.peer],
    );
    await_error(&misled, "invalid peer certificate");
    let lost = group.spawn("lost", &["--peer-tls-dir", "tls", "--join", &mirror.peer]);
    await_error(&lost, "invalid peer certificate");
    assert_eq!(member.ask(WEB), "NOERROR 192.0.2.2");

    fs::remove_file(path("tls/mirrors.crt")).unwrap();
    await_error(&mirror, "needs the same mirrors.crt");
    for wrong in [&member.peer, &member.http.to_string()] {
        await_error(&group.mirror("plain", &[wrong], &[]), "is no peer address");
    }
}

#[test]
fn a_mirror_follows_nobody_outside_its_authorities_and_says_when_it_has_a_members_key() {
    let group = with_certificates();
    let (member, other) = (&group.nodes["a"].peer, Authority::new());
    other.issue(&group.home, "other", &other);
    let stranger = group
        .spawn("stranger", &["--peer-tls-dir", "other"])
        .ready();
    let mirror = group.mirror("mirror", &[&stranger.peer], &OF_MIRROR);
    await_error(&mirror, "invalid peer certificate");
    assert_eq!(mirror.ask("web.shop.svc.local.bcs.com"), "SERVFAIL");
    assert_eq!(mirror.get("/ready").0, 503);

    let keyholder = group.mirror("keyholder", &[member], &["--peer-tls-dir", "tls"]);
    wait_for("NOERROR 192.0.2.1", || keyholder.ask(WEB));
    assert_eq!(keyholder.logged("member's key").len(), 1);
}

#[test]
fn flags_that_contradict_a_mirror_are_refused_with_the_cause() {
    let group = with_certificates();
    for (flags, cause) in [
        ("--mirror 192.0.2.1:7400", "add --peer-tls-dir"),
        ("--mirror 127.0.0.1:1 --learner", "no member of its group"),
        (
            "--mirror 127.0.0.1:1 --statefulset a",
            "needs --mirror-group",
        ),
        ("--mirror-group", "needs --statefulset"),
        (
            "--mirror 127.0.0.1:1 --mirror-siblings",
            "needs --mirror-group",
        ),
        ("--peer-tls-dir tls", "needs --peer-listen"),
        (
            "--peer-listen 127.0.0.1:0 --peer-tls-dir mirror-tls",
            "is a mirror's certificate",
        ),
    ] {
        let mut process =
            Process::spawn(&mut group.home.command(&Vec::from_iter(flags.split(' '))));
        assert!(!process.wait().success());
        assert!(process.output().contains(cause), "{}", process.output());
    }
    let again = group.run("certificates tls --mirrors mirror-tls").unwrap();
    assert_eq!(again.matches("has certificates already").count(), 2);
    let unrelated = group.run("certificates new --mirrors mirror-tls");
    assert!(unrelated.unwrap_err().contains("is not for the mirrors of"));
    let other = group.run("certificates tls --mirrors other").unwrap_err();
    assert!(other.contains("the authority of other mirrors"), "{other}");
}
