//! A large master file in a group: its edits, and members of an earlier release.

use std::net::Ipv4Addr;

use crate::support::group::Group;
use crate::support::process::{bcsdns, released_bcsdns};
use crate::support::server::Server;
use crate::support::{domains, eventually, wait_for};

const HOSTS: u32 = 20_000;

/// The address of `h7` ends with the serial.
fn write_zone(group: &Group, serial: u8) {
    let host = |n| format!("h{n} A {}\n", Ipv4Addr::from(0x0a00_0000 + n));
    let hosts = String::from_iter((0..HOSTS).filter(|n| *n != 7).map(host));
    let text = format!("@ 9 SOA ns me {serial} 1 1 1 9\nh7 A 192.0.2.{serial}\n{hosts}");
    group.home.write("zones/big.test.zone", text);
}

/// Meanwhile, no node may lose the zone.
fn edit(group: &Group, serial: u8) {
    write_zone(group, serial);
    for node in group.nodes.values() {
        wait_for(format!("NOERROR 192.0.2.{serial}"), || {
            assert_whole(group);
            node.ask("h7.big.test")
        });
    }
}

#[track_caller]
fn assert_whole(group: &Group) {
    for node in group.nodes.values() {
        node.check("h19999.big.test A => NOERROR 10.0.78.31\nh20000.big.test A => NXDOMAIN");
    }
}

/// Waits until the log has the zone as pages, or as one object.
#[track_caller]
fn await_form(group: &Group, has_pages: bool) {
    for node in group.nodes.values() {
        wait_for(has_pages, || {
            assert_whole(group);
            node.source("zones")["objects"].as_u64() > Some(1)
        });
    }
}

#[test]
fn an_edit_logs_a_small_part_of_the_zone_and_all_else_sees_it_whole() {
    let mut group = Group::new(&["--zones", "zones"]);
    write_zone(&group, 1);
    group = group.of_three();
    await_form(&group, true);
    let leader = group.settled(3);
    let follower = group.others(&leader).remove(0);
    let mut serial = 1;
    // A snapshot in between would spoil the count.
    let (before, logged) = eventually(|| {
        let read = || group.nodes[&follower].status();
        let (before, time) = (
            read(),
            humantime::format_rfc3339_millis(std::time::SystemTime::now()),
        );
        serial += 1;
        edit(&group, serial);
        let [old, new] = [&before, &read()].map(|it| {
            (
                it["snapshotIndex"].clone(),
                it["logBytes"].as_u64().unwrap(),
            )
        });
        (old.0 == new.0)
            .then(|| (time, new.1 - old.1))
            .ok_or("a snapshot was taken")
    });
    assert!((1..50_000).contains(&logged), "{logged}");
    let past = group.nodes[&follower].run(&format!("explain h7.big.test --at {before}"));
    assert!(past.contains(&format!("192.0.2.{}", serial - 1)), "{past}");

    group.kill(&follower);
    group.start(&follower, &[]);
    assert_whole(&group);
    group.admin(&leader, "snapshot save saved").unwrap();
    let restored = group
        .run("snapshot restore saved --data-dir restored")
        .unwrap();
    assert!(restored.contains("restored 1 objects"), "{restored}");

    std::fs::remove_file(group.home.path().join("zones/big.test.zone")).unwrap();
    for node in group.nodes.values() {
        wait_for(0, || node.source("zones")["objects"].clone());
    }
}

fn start_released(group: &mut Group, name: &str) {
    group.program = released_bcsdns;
    let node = group.start(name, &[]);
    wait_for(200, || node.get("/ready").0);
    group.program = bcsdns;
}

#[test]
#[ignore = "needs the last release: run scripts/released"]
fn a_released_group_upgrades_with_a_large_zone_and_takes_a_released_node_back() {
    let (mut group, mut serial) = (Group::new(&["--zones", "zones"]), 1);
    write_zone(&group, serial);
    for name in ["a", "b", "c"] {
        start_released(&mut group, name);
    }
    group.settled(3);
    let message = serde_json::json!([{"alias": "a", "host": "192.0.2.44"}]);
    domains::write(group.nodes["a"].http, "job", &message);
    let mut go_on = |group: &Group| {
        group.settled(3);
        serial += 1;
        edit(group, serial);
        for node in group.nodes.values() {
            node.check("job.bcscustom.com A => NOERROR 192.0.2.44");
        }
        wait_for(true, || {
            itertools::Itertools::all_equal(
                &mut group.nodes.values().map(|it| it.status()["digest"].clone()),
            )
        });
    };
    go_on(&group);
    for name in ["a", "b", "c"] {
        await_form(&group, false);
        group.kill(name);
        group.start(name, &[]);
        // A leader of this release must still write for the earlier one.
        eventually(|| group.admin(name, &format!("member transfer {name}")));
        go_on(&group);
    }
    await_form(&group, true);

    group.admin("a", "snapshot save saved").unwrap();
    let mut restore = released_bcsdns();
    restore.current_dir(group.home.path());
    assert!(
        restore
            .args(["snapshot", "restore", "saved", "--data-dir", "back"])
            .status()
            .unwrap()
            .success()
    );
    let back = Server::spawn(
        &mut group
            .home
            .prepare(released_bcsdns(), &["--data-dir", "back"]),
    )
    .ready();
    back.check(
        "h19999.big.test A => NOERROR 10.0.78.31\njob.bcscustom.com A => NOERROR 192.0.2.44",
    );

    group.kill("b");
    group.wipe("b");
    start_released(&mut group, "b");
    go_on(&group);
    await_form(&group, false);
}
