//! Groups of real processes, fed from a shared zones folder.

use std::io::{Read, Write};

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::support::disk;
use crate::support::group::Group;
use crate::support::server::Server;
use crate::support::tls::Authority;
use crate::support::{dns, eventually, wait_for};

fn on_files(flags: &[&str]) -> Group {
    Group::new(&[&["--zones", "zones"], flags].concat())
}

fn wait_for_join_error(node: &Server, expected: &str) {
    eventually(|| match node.status()["joinError"].to_string() {
        error if error.contains(expected) => Ok(()),
        other => Err(other),
    });
}

fn member_names(node: &Server) -> Vec<Value> {
    let members = node.status()["members"].as_array().unwrap().clone();
    members.iter().map(|each| each["node"].clone()).collect()
}

#[test]
fn five_voters_outlive_two_leaders_and_agree_on_the_digest() {
    let mut group = on_files(&[]).of_three();
    let follower = group.others(&group.settled(3)).remove(0);
    for name in ["d", "e"] {
        let node = group.spawn(name, &["--join", &group.nodes[&follower].peer]);
        group.nodes.insert(name.into(), node);
    }
    for address in ["192.0.2.1", "192.0.2.2"] {
        let leader = group.settled(5);
        group.kill(&leader);
        group.publish(address);
    }
    let leader = &group.nodes[&group.settled(5)];
    for node in group.nodes.values() {
        assert_eq!(node.status()["digest"], leader.status()["digest"]);
        assert_eq!(node.metric("bcsdns_raft_has_leader", &[]), 1.0);
    }
    assert_eq!(leader.metric("bcsdns_raft_role", &["\"leader\""]), 1.0);
    assert!(leader.metric("bcsdns_raft_lag_entries", &[]) > 0.0);
}

#[test]
fn a_leader_hands_over_on_sigterm() {
    let mut group = on_files(&[]).of_three();
    let mut leader = group.nodes.remove(&group.settled(3)).unwrap();
    leader.process.signal(Signal::SIGTERM);
    assert_eq!(leader.process.wait().code(), Some(0));
    assert_eq!(leader.logged("handed over the leadership").len(), 1);
    group.publish("192.0.2.1");
}

#[test]
fn a_group_whose_nodes_all_return_at_new_addresses_answers_at_once_and_then_recovers() {
    let mut group = on_files(&[]).of_three();
    group.publish("192.0.2.1");
    group.nodes.clear();
    for name in ["c", "a", "b"] {
        assert_eq!(group.start(name, &[]).ask("web.shop"), "NOERROR 192.0.2.1");
    }
    group.settled(3);
    group.publish("192.0.2.2");
}

#[test]
fn a_node_that_is_far_behind_or_has_lost_its_disk_catches_up_by_snapshot() {
    let mut group = on_files(&[]).of_three();
    group.publish("192.0.2.1");
    group.kill("c");
    group.outgrow_the_log();
    group.publish("192.0.2.2");
    for wiped in [false, true] {
        let node = group.start("c", &[]);
        wait_for("NOERROR 192.0.2.2", || {
            let outcome = node.ask("web.shop.svc");
            let before = if wiped {
                "SERVFAIL"
            } else {
                "NOERROR 192.0.2.1"
            };
            assert!(outcome == before || outcome.ends_with(".2"), "{outcome}");
            outcome
        });
        wait_for(false, || node.logged("installed a snapshot").is_empty());
        wait_for("follower", || node.status()["role"].clone());
        assert_eq!(
            member_names(&group.nodes[&group.settled(3)]),
            ["a", "b", "c"]
        );
        group.kill("c");
        group.wipe("c");
    }
}

#[test]
fn a_learner_has_no_vote_until_promoted_and_is_forgotten_when_long_dead() {
    let mut group = on_files(&["--learner-timeout", "2s"]);
    group.start("a", &[]);
    group.start("l", &["--learner"]);
    group.publish("192.0.2.1");
    assert_eq!(group.nodes["l"].status()["role"], "learner");
    group.kill("l");
    wait_for(["a"], || member_names(&group.nodes["a"]));
    group.start("l", &["--learner"]);
    group.publish("192.0.2.2");
    group.settled(1);
    eventually(|| group.admin("l", "member promote l"));
    group.settled(2);
}

#[test]
fn members_are_managed_through_any_node_but_never_out_of_a_quorum() {
    let mut group = on_files(&[]).of_three();
    eventually(|| group.admin("c", "member transfer b"));
    assert_eq!(group.settled(3), "b");
    let table = group.admin("b", "status").unwrap();
    assert!(
        table.contains("NODE  VOTER  ADDRESS") && table.contains("zones"),
        "{table}"
    );
    let list: Value = group
        .admin("a", "member list -o json")
        .unwrap()
        .parse()
        .unwrap();
    assert_eq!(
        [&list[2]["node"], &list[2]["voter"]],
        [&json!("c"), &json!(true)]
    );
    assert!(
        group
            .admin("a", "member remove x")
            .unwrap_err()
            .contains("no member is called")
    );

    group.kill("c");
    wait_for(true, || {
        group.nodes["b"].status()["members"][2]["error"].is_string()
    });
    let refusal = group.admin("a", "member remove a").unwrap_err();
    assert!(refusal.contains("would break the quorum"), "{refusal}");
    eventually(|| group.admin("a", "member remove c"));
    group.settled(2);
    wait_for_join_error(&group.spawn("c", &[]), "was removed from the group");
    group.publish("192.0.2.1");
}

#[test]
fn a_snapshot_is_the_way_back_from_a_lost_majority() {
    let mut group = on_files(&[]).of_three();
    group.publish("192.0.2.1");
    let digest = group.nodes["a"].status()["digest"].clone();
    group.kill("b");
    group.kill("c");
    group.admin("a", "snapshot save backup").unwrap();
    group.kill("a");

    let refusal = group
        .run("snapshot restore backup --data-dir a")
        .unwrap_err();
    assert!(refusal.contains("has data"), "{refusal}");
    let bytes = std::fs::read(group.home.path().join("backup")).unwrap();
    group.home.write("cut", &bytes[..bytes.len() - 1]);
    assert!(
        group
            .run("snapshot restore cut --data-dir x")
            .unwrap_err()
            .contains("damaged")
    );
    assert!(!group.home.path().join("x").exists());

    group.wipe("a");
    group.run("snapshot restore backup --data-dir a").unwrap();
    let restored = group.home.start(&["--data-dir", "a"]);
    assert_eq!(restored.ask("web.shop"), "NOERROR 192.0.2.1");
    assert_eq!(restored.status()["digest"], digest);
    drop(restored);

    let peer = group.start("a", &[]).peer.clone();
    wait_for_join_error(&group.spawn("b", &["--join", &peer]), "different groups");
    for name in ["b", "c"] {
        group.wipe(name);
        group.start(name, &[]);
    }
    assert_eq!(
        member_names(&group.nodes[&group.settled(3)]),
        ["a", "b", "c"]
    );
    group.publish("192.0.2.2");
}

#[test]
fn a_second_node_with_a_live_members_name_is_refused_and_is_not_ready() {
    let mut group = on_files(&[]);
    let peer = group.start("a", &[]).peer.clone();
    let twin = group.spawn("twin", &["--node-id", "a", "--join", &peer]);
    wait_for_join_error(&twin, "a live member is called");
    assert_eq!(
        (twin.get("/ready").0, twin.ask("x.y.svc")),
        (503, "SERVFAIL".into())
    );
}

#[test]
fn peers_need_certificates_from_one_authority_and_new_ones_need_no_restart() {
    let (mut group, ours, theirs) = (on_files(&[]), Authority::new(), Authority::new());
    ours.issue(&group.home, "tls-a", &ours);
    group.start("a", &["--peer-tls-dir", "tls-a"]);
    theirs.issue(&group.home, "tls-b", &theirs);
    group.start("b", &["--peer-tls-dir", "tls-b"]);
    wait_for_join_error(&group.nodes["b"], "invalid peer certificate");
    theirs.issue(&group.home, "tls-b", &ours);
    wait_for(false, || {
        group.nodes["a"]
            .logged("invalid peer certificate")
            .is_empty()
    });
    let plain = group.spawn("plain", &["--join", &group.nodes["a"].peer]);
    wait_for_join_error(&plain, &group.nodes["a"].peer);
    assert_eq!(member_names(&group.nodes["a"]), ["a"]);

    ours.issue(&group.home, "tls-b", &ours);
    group.settled(2);
    theirs.issue(&group.home, "stray", &theirs);
    for file in ["tls.crt", "tls.key"] {
        let stray = std::fs::read(group.home.path().join("stray").join(file)).unwrap();
        group.home.write(&format!("tls-a/{file}"), stray);
    }
    group.start("c", &["--peer-tls-dir", "tls-b"]);
    group.settled(3);
    group.publish("192.0.2.1");
    assert!(!group.nodes["a"].logged("keeping the old").is_empty());
}

#[test]
fn a_follower_whose_disk_is_put_back_from_a_copy_catches_up() {
    let mut group = on_files(&[]).of_three();
    let follower = group.others(&group.settled(3)).remove(0);
    group.kill(&follower);
    let copy = disk::files(&group.home.path().join(&follower));
    group.start(&follower, &[]);
    group.publish("192.0.2.1");
    group.kill(&follower);
    for (path, bytes) in copy {
        std::fs::write(path, bytes).unwrap();
    }
    assert_eq!(
        group.start(&follower, &[]).status().get("storageError"),
        None
    );
    group.publish("192.0.2.2");
    assert!(
        group
            .nodes
            .values()
            .all(|node| node.logged("nothing more").is_empty())
    );
}

#[test]
fn a_node_joins_only_a_group_that_works_and_a_founder_that_is_told_to_join_says_so() {
    let mut group = on_files(&[]).of_three();
    group.kill("b");
    group.kill("c");
    wait_for(Value::Null, || group.nodes["a"].status()["leader"].clone());
    let given_up = group.nodes["a"].peer.clone();
    wait_for_join_error(&group.spawn("y", &["--join", &given_up]), "has no leader");

    let founder = group.spawn("x", &[]).ready();
    group
        .spawn("y", &["--join", &given_up, "--join", &founder.peer])
        .ready();
    drop(group.spawn("second", &[]).ready());
    wait_for_join_error(
        &group.spawn("second", &["--join", &founder.peer]),
        "different groups",
    );
}

#[test]
fn a_garbled_or_oversized_peer_message_is_refused_with_its_cause() {
    let mut group = on_files(&[]);
    group.start("a", &[]);
    group.publish("192.0.2.1");
    for (path, length, body, expected) in [
        ("/bcsdns/peer/v1", 12, "twelve bytes", "checksum is wrong"),
        ("/bcsdns/peer/v1", 1_u64 << 40, "", "larger than"),
        (
            "/bcsdns/peer/v2",
            0,
            "",
            "speaks only the protocol /bcsdns/peer/v1",
        ),
    ] {
        let mut stream = dns::tcp(group.nodes["a"].peer.parse().unwrap());
        let request = format!("POST {path} HTTP/1.0\r\nContent-Length: {length}\r\n\r\n{body}");
        stream.write_all(request.as_bytes()).unwrap();
        let mut reply = String::new();
        stream.read_to_string(&mut reply).unwrap();
        assert!(
            reply.contains(" 400 ") && reply.contains(expected),
            "{reply}"
        );
    }
    group.publish("192.0.2.2");
}

#[test]
fn with_a_token_file_the_api_needs_the_token_even_on_loopback() {
    let mut group = on_files(&["--api-token-file", "token"]);
    group.home.write("token", "first\n");
    group.home.write("old", "first");
    let node = group.start("a", &[]);
    assert_eq!(
        (node.get("/v1/status").0, node.get("/metrics").0),
        (401, 200)
    );
    assert!(
        group
            .admin("a", "status")
            .unwrap_err()
            .contains("needs the token")
    );
    group.admin("a", "status --api-token-file old").unwrap();
    group.home.write("token", "second");
    group.admin("a", "status --api-token-file old").unwrap_err();
    group
        .admin("a", "member list --api-token-file token")
        .unwrap();
}
