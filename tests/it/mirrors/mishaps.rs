//! What goes wrong around a mirror: its Corefile, its group's disks, and other followers.

use std::fs;
use std::io::Read;

use super::*;
use crate::support::endpoint;

fn write_large_zone(group: &Group, address: &str) {
    let text = format!("{} ", "x".repeat(250)).repeat(200);
    let records = String::from_iter((0..100).map(|n| format!("t{n} TXT {text}\n")));
    let zone = format!("@ SOA ns me 1 2 3 4 5\nmark A {address}\n{records}");
    group.home.write("zones/big.test.zone", zone);
}

#[test]
fn slow_followers_leave_their_turns_to_others_and_a_large_change_needs_no_snapshot() {
    let group = lone_member();
    let member = &group.nodes["a"];
    write_large_zone(&group, "192.0.2.1");
    wait_for("NOERROR 192.0.2.1", || member.ask("mark.big.test"));
    let mut slow = Vec::from_iter((0..16).map(|_| follow(&member.peer).unwrap()));
    let mirror = group.mirror("mirror", &[&member.peer], &[]);
    wait_for(200, || {
        // Enough to stay connected, and so little that they would need over a minute.
        for stream in &mut slow {
            stream.read_exact(&mut [0; 700]).unwrap();
        }
        mirror.get("/ready").0
    });
    assert_eq!(member.status()["followers"], 17);
    write_large_zone(&group, "192.0.2.2");
    wait_for("NOERROR 192.0.2.2", || mirror.ask("mark.big.test"));
    assert_eq!(mirror.logged("following a parent").len(), 1);
}

#[test]
fn a_mirror_without_sources_is_stale_when_its_leader_is_and_keeps_its_last_good_corefile() {
    let group = lone_member();
    let (member, path) = (&group.nodes["a"], |name| group.home.path().join(name));
    fs::create_dir(group.directory("mirror")).unwrap();
    group.home.write("Corefile", ". {\nwhoami\n}");
    let start = || {
        group
            .mirror("mirror", &[&member.peer], &["--conf", "Corefile"])
            .ready()
    };
    drop(start());
    group.home.write("Corefile", ". {\nwhoareyou\n}");
    let mirror = start();
    assert!(
        mirror.status()["reloadError"]
            .to_string()
            .contains("whoareyou")
    );

    wait_for(1.0, || mirror.metric("bcsdns_fresh", &[]));
    fs::rename(path("zones"), path("gone")).unwrap();
    wait_for("the leader cannot read zones", || {
        mirror.status()["stale"].take()
    });
}

#[test]
fn a_mirror_stays_with_its_group_beside_a_stray_one_and_follows_a_member_that_was_put_back() {
    let (mut group, host) = (group(), own_address());
    let [own, stray] = [1, 2].map(|n| format!("{host}:2710{n}"));
    group.start("a", &["--peer-listen", &own]);
    group.publish("192.0.2.1");
    let relay = group.mirror("relay", &[&own], &[]).ready();
    let mirror = group
        .mirror("mirror", &[&stray, &relay.peer, &own], &[])
        .ready();
    mirror.await_parent(|name| name == "relay");
    let founder = group.spawn("stray", &["--peer-listen", &stray]).ready();
    drop(relay);
    mirror.await_parent(|name| name == "a");
    assert!(mirror.logged(r#""parent":"stray""#).is_empty());
    drop(founder);

    group.kill("a");
    isolated::shell(&group.home, "cp -r a copy");
    group.start("a", &["--peer-listen", &own]);
    (2..9).for_each(|n| publish(&group, &[&mirror], &format!("192.0.2.{n}")));
    group.kill("a");
    isolated::shell(&group.home, "rm -r a && mv copy a");
    group
        .home
        .write("zones/web.yaml", endpoint("web", &["192.0.2.9"]));
    group.start("a", &["--peer-listen", &own]);
    wait_for("NOERROR 192.0.2.9", || mirror.ask(WEB));
}
