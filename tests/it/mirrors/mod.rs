//! Mirrors, as real processes.

mod api_server;
mod mishaps;
mod trust;

use std::io::Write;
use std::net::TcpStream;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use nix::sys::signal::Signal;
use serde_json::json;

use crate::support::group::Group;
use crate::support::kube::own_address;
use crate::support::mirrors::{follow, read_frame};
use crate::support::process::{Process, bcsdns};
use crate::support::relay::Relay;
use crate::support::server::{Home, Server};
use crate::support::{Raise, dns, domains, eventually, isolated, repository, transcript, wait_for};

const WEB: &str = "web.shop.svc";

fn group() -> Group {
    Group::new(&["--zones", "zones"])
}

fn lone_member() -> Group {
    let mut group = group();
    group.start("a", &[]);
    group.publish("192.0.2.1");
    group
}

#[track_caller]
fn publish(group: &Group, mirrors: &[&Server], address: &str) {
    group.publish(address);
    for mirror in mirrors {
        wait_for(format!("NOERROR {address}"), || mirror.ask(WEB));
    }
}

/// Asks the mirrors for a name while `work` runs. Each must answer every query, and its address
/// must never go down.
fn asking_throughout(mirrors: &[&Server], name: &str, work: impl FnOnce()) {
    let (done, addresses) = (AtomicBool::new(false), mirrors.iter().map(|it| it.dns[0]));
    std::thread::scope(|scope| {
        let _stop = Raise(&done);
        for address in addresses {
            let done = &done;
            scope.spawn(move || {
                let mut last = None;
                while !done.load(SeqCst) || last.is_none() {
                    let reply = dns::try_ask(address, name, Duration::from_secs(5)).unwrap();
                    let seen = reply.answers.first().and_then(|it| it.data.ip_addr());
                    assert!(seen.is_some() && seen >= last, "{reply} after {last:?}");
                    last = seen;
                    std::thread::sleep(Duration::from_millis(5));
                }
            });
        }
        work();
    });
}

#[test]
fn a_tree_serves_what_its_group_does_without_a_disk_and_spares_the_leader() {
    let group = group().of_three();
    let leader = &group.nodes[&group.settled(3)];
    group.publish("192.0.2.1");
    let parents = [vec![&*leader.peer], group.peers()].concat();
    let top = group.mirror("top", &parents, &[]).ready();
    let middle = group.mirror("middle", &[&top.peer], &[]).ready();
    let leaf = group.mirror("leaf", &[&middle.peer], &[]).ready();
    assert_eq!(leaf.ask(WEB), "NOERROR 192.0.2.1");
    assert_eq!(leaf.ask("none.shop.svc.local.bcs.com"), "NXDOMAIN");

    publish(&group, &[&top, &middle, &leaf], "192.0.2.2");
    let messages = json!([{"alias": "a", "host": "192.0.2.9"}]);
    domains::write(leader.http, "db", &messages);
    wait_for("NOERROR 192.0.2.9", || leaf.ask("db.bcscustom.com"));
    wait_for("NXDOMAIN", || leaf.ask("none.bcscustom.com"));
    let keys = ["digest", "applied", "leader"];
    wait_for(true, || {
        let [ours, theirs] = [&leaf, leader].map(Server::status);
        keys.iter().all(|key| ours[key] == theirs[key]) && ours["stale"].is_null()
    });
    assert_eq!(leaf.status()["parent"]["depth"], 3);
    assert_eq!(leaf.metric("bcsdns_raft_role", &[r#"role="mirror""#]), 1.0);
    assert!(leaf.run("status").contains("parent middle"));
    assert_eq!(leaf.source("zones")["state"], "synced");
    wait_for(0, || leader.status()["followers"].take());
    assert_eq!(leader.status()["members"].as_array().unwrap().len(), 3);
    assert!(!group.directory("leaf").exists());

    assert!(leaf.run(&format!("explain {WEB}")).contains("192.0.2.2"));
    assert!(leaf.run("top names").contains(WEB));
    let everyone = leader.json("/v1/top?group=true");
    assert_eq!(
        everyone["nodes"],
        json!(["a", "b", "c", "leaf", "middle", "top"])
    );
    assert!(everyone["names"].to_string().contains("none.bcscustom.com"));
    let below = middle.json("/v1/top?group=true");
    assert_eq!(below["nodes"], json!(["leaf", "middle"]));
    assert_eq!(below["unanswered"][0]["node"], "the group");

    for (method, path) in [
        ("DELETE", "/v1/members/a"),
        ("DELETE", "/v1/sources/zones"),
        ("DELETE", "/bcsdns/v1/domains?domain=db.bcscustom.com"),
    ] {
        let (_, body) = leaf.request(method, path);
        assert!(body.contains("this node is a mirror"), "{path}: {body}");
    }
}

#[test]
fn a_mirror_resumes_from_another_parent_when_one_dies_or_hangs_and_outlasts_its_group() {
    let mut group = group().of_three();
    group.publish("192.0.2.1");
    let [one, two] = ["one", "two"].map(|name| group.mirror(name, &group.peers(), &[]).ready());
    let leaf = group.mirror("leaf", &[&one.peer, &two.peer], &[]).ready();
    let parent = leaf.await_parent(|_| true);
    let (doomed, other) = if parent == "one" {
        (one, two)
    } else {
        (two, one)
    };
    asking_throughout(&[&other, &leaf], WEB, || {
        drop(doomed);
        publish(&group, &[&leaf], "192.0.2.2");
        let hanging = other.await_parent(|_| true);
        let hanging = group.nodes.remove(&hanging).unwrap();
        hanging.process.signal(Signal::SIGSTOP);
        publish(&group, &[&other, &leaf], "192.0.2.3");
        for mirror in [&other, &leaf] {
            assert_eq!(mirror.logged(r#""by":"a snapshot""#).len(), 1);
        }

        group.nodes.clear();
        wait_for(true, || leaf.status()["stale"].is_string());
        assert!(other.status()["joinError"].is_string());
        let late = group.mirror("late", &[&leaf.peer], &[]).ready();
        assert_eq!(late.ask(WEB), "NOERROR 192.0.2.3");
    });
}

#[test]
fn a_mirror_leaves_a_parent_that_is_behind_and_never_goes_back_to_its_records() {
    let group = lone_member();
    let member = &group.nodes["a"].peer;
    let link = Relay::to(member.parse().unwrap());
    let cut_off = group
        .mirror("cut-off", &[&link.address.to_string()], &[])
        .ready();
    let current = group.mirror("current", &[member], &[]).ready();
    wait_for(true, || {
        cut_off.status()["behindSeconds"].as_f64() < Some(0.5)
    });
    let leaf = group
        .mirror("leaf", &[&cut_off.peer, &current.peer], &[])
        .ready();
    asking_throughout(&[&leaf], WEB, || {
        drop(link);
        wait_for(true, || cut_off.status()["parent"].is_null());
        publish(&group, &[&leaf], "192.0.2.2");
        assert_eq!(leaf.status()["parent"]["node"], "current");
        drop(current);
        eventually(|| {
            let error = leaf.status()["joinError"].to_string();
            error
                .contains("is behind this mirror")
                .then_some(())
                .ok_or(error)
        });
        assert_eq!(cut_off.ask(WEB), "NOERROR 192.0.2.1");
    });
}

#[test]
fn mirrors_that_name_each_other_form_no_circle_and_follow_the_group_that_replaces_theirs() {
    let (mut group, host) = (group(), own_address());
    let [member, one, two] = [1, 2, 3].map(|n| format!("{host}:2710{n}"));
    group.start("a", &["--peer-listen", &member]);
    group.publish("192.0.2.1");
    let start = |name, own| group.mirror(name, &[&one, &two, &member], &["--peer-listen", own]);
    let mirrors = [start("one", &one).ready(), start("two", &two).ready()];
    asking_throughout(&mirrors.each_ref(), WEB, || {
        group.kill("a");
        wait_for(1, || {
            let all = mirrors.each_ref().map(Server::status);
            let is_root = |it: &&serde_json::Value| {
                it["stale"].is_string() && it["joinError"].to_string().contains("or follows it")
            };
            all.iter().filter(is_root).count()
        });
        group.wipe("a");
        (group.home).write(
            "zones/web.yaml",
            crate::support::endpoint("web", &["192.0.2.2"]),
        );
        group.start("a", &["--peer-listen", &member]);
        publish(&group, &mirrors.each_ref(), "192.0.2.2");
    });
}

#[test]
fn a_follower_that_reads_nothing_or_sends_rubbish_is_dropped_and_holds_up_nobody() {
    let group = lone_member();
    let member = &group.nodes["a"];
    let mirror = group.mirror("mirror", &[&member.peer], &[]).ready();
    for rubbish in [&[0xff; 64][..], b"\0\0\0\x0anot sealed"] {
        let mut stream = follow(&member.peer).unwrap();
        stream.get_ref().write_all(rubbish).unwrap();
        while read_frame(&mut stream).is_ok() {}
    }
    let _mute = TcpStream::connect(&member.peer).unwrap();
    let _stalled = follow(&member.peer).unwrap();
    wait_for(2, || member.status()["followers"].take());
    group.outgrow_the_log();
    publish(&group, &[&mirror], "192.0.2.2");
    wait_for(1, || member.status()["followers"].take());
    assert_eq!(mirror.logged("following a parent").len(), 1);
}

#[test]
#[ignore = "needs dig and user namespaces: run scripts/e2e"]
fn the_manuals_first_mirror_answers() {
    if !isolated::is_inside("mirrors::the_manuals_first_mirror_answers") {
        return;
    }
    let (home, zones) = (Home::new(), repository("zones"));
    isolated::shell(&home, &format!("cp {zones:?}/* zones"));
    let lines = transcript::commands("docs/mirrors.md", "## Try it");
    let (servers, [dig, status]) = lines.split_last_chunk().unwrap();
    let _running = Vec::from_iter(servers.iter().map(|(line, _)| {
        let words = line.strip_prefix("bcsdns ").unwrap().split(' ');
        Process::spawn(bcsdns().current_dir(home.path()).args(words))
    }));
    let prints = |line: &str, text| transcript::run(&home, &[], line).stdout.contains(text);
    wait_for(true, || prints(&dig.0, "web.shop.svc.local.bcs.com."));
    assert!(prints(&status.0, "mirror") && prints(&status.0, "parent"));
}
