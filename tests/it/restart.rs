//! A restart from the snapshot file, and a file that is damaged or gone.

use std::fs;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use itertools::Itertools;
use serde_json::json;

use crate::support::disk::{self, Disk, HUNG};
use crate::support::dns::{self, Transport};
use crate::support::group::Group;
use crate::support::kube::own_address;
use crate::support::process::Process;
use crate::support::server::{Home, Server};
use crate::support::{domains, endpoint, eventually, wait_for};

/// Enough for a snapshot. The first is `s0`, with the addresses from 10.0.0.0.
fn write_many_services(home: &Home) {
    let service = |n: u32| {
        let all = Vec::from_iter((0..250).map(|host| format!("10.0.{n}.{host}")));
        endpoint(
            &format!("s{n}"),
            &Vec::from_iter(all.iter().map(String::as_str)),
        )
    };
    // Long records fill the log with little text to parse.
    let zone = String::from_iter(
        (0..20).map(|n| format!("t{n} TXT {}\n", format!("{:x>250} ", "").repeat(200))),
    );
    home.write(
        "zones/big.test.zone",
        format!("@ SOA ns me 1 2 3 4 5\n{zone}"),
    );
    home.write("zones/many.yaml", (0..50).map(service).join("\n---\n"));
}

fn snapshot_files(directory: &Path) -> Vec<PathBuf> {
    let all = fs::read_dir(directory)
        .unwrap()
        .map(|it| it.unwrap().path());
    all.filter(|path| path.to_string_lossy().contains("/snapshot-"))
        .collect()
}

fn snapshot_file(directory: &Path) -> PathBuf {
    eventually(|| match &snapshot_files(directory)[..] {
        [only] if only.extension().is_none() => Ok(only.clone()),
        others => Err(others.to_vec()),
    })
}

fn await_snapshot(server: &Server) {
    eventually(|| {
        let status = server.status();
        let has_one = status["snapshotIndex"].as_u64() > Some(0);
        (has_one && status["logBytes"].as_u64() < Some(1 << 20))
            .then_some(())
            .ok_or(status)
    });
}

/// The snapshot has `old` and `web`. The log after it deletes the first, moves the second and adds `new`.
fn killed_with_a_snapshot() -> Home {
    let home = Home::new();
    home.write("zones/a.yaml", endpoint("old", &["192.0.2.1"]));
    home.write("zones/b.yaml", endpoint("web", &["192.0.2.2"]));
    let server = home.serve_zones(&[]);
    domains::write(
        server.http,
        "early",
        &json!([{"alias": "a", "host": "192.0.2.8"}]),
    );
    write_many_services(&home);
    wait_for("NOERROR 10.0.49.7", || server.ask("10-0-49-7.s49.shop.svc"));
    await_snapshot(&server);
    domains::write(
        server.http,
        "late",
        &json!([{"alias": "a", "host": "192.0.2.9"}]),
    );
    home.write("zones/a.yaml", endpoint("new", &["192.0.2.3"]));
    home.write("zones/b.yaml", endpoint("web", &["192.0.2.4"]));
    wait_for("NOERROR 192.0.2.3", || server.ask("new.shop"));
    wait_for("NOERROR 192.0.2.4", || server.ask("web.shop"));
    home
}

#[test]
fn a_restart_answers_before_it_has_loaded_and_holds_back_what_it_cannot_know_yet() {
    let (home, address) = (
        killed_with_a_snapshot(),
        SocketAddr::from((own_address(), 21054)),
    );
    // The load ends with the database's first fsync.
    let disk = Disk::of(&home.path().join("data"));
    disk.delay(HUNG);
    let mut command = home.command(&["--zones", "zones", "--listen", &address.to_string()]);
    let process = Process::spawn(disk.attach(&mut command));
    wait_for(true, || process.output().contains("while it is loaded"));

    let reverse = dns::udp(address);
    let query = dns::query("7.0.0.10.in-addr.arpa", "PTR");
    reverse.send(&query.to_vec().unwrap()).unwrap();
    for (name, expected) in [
        ("10-0-0-7.s0", "NOERROR 10.0.0.7"),
        ("web", "NOERROR 192.0.2.4"),
        ("new", "NOERROR 192.0.2.3"),
        ("old", "NXDOMAIN"),
        ("never", "NXDOMAIN"),
    ] {
        let name = format!("{name}.shop.svc.local.bcs.com");
        assert_eq!(dns::ask(address, Transport::Udp, &name, "A"), expected);
    }
    assert!(!process.output().contains("listening"));
    reverse.set_nonblocking(true).unwrap();
    assert!(reverse.peek(&mut [0]).is_err());

    reverse.set_nonblocking(false).unwrap();
    disk.delay(Duration::ZERO);
    let reply = dns::describe(&dns::receive(&reverse));
    assert_eq!(reply, "NOERROR s0.shop.svc.local.bcs.com.");
}

#[test]
fn a_damaged_or_missing_snapshot_file_is_reported_and_left_and_the_names_come_from_their_sources() {
    let harms: [fn(&Path); 3] = [
        |file| {
            let mut bytes = fs::read(file).unwrap();
            // In the first block of services.
            bytes[100] ^= 1;
            fs::write(file, bytes).unwrap();
        },
        |file| fs::write(file, "").unwrap(),
        |file| fs::remove_file(file).unwrap(),
    ];
    for (harm, early) in harms
        .into_iter()
        .zip(["NOERROR 192.0.2.8", "SERVFAIL", "SERVFAIL"])
    {
        let home = killed_with_a_snapshot();
        let data = home.path().join("data");
        // A second one may have been under way.
        snapshot_files(&data)
            .iter()
            .filter(|it| it.extension().is_none())
            .for_each(|file| harm(file));
        let before = disk::files(&data);
        let server = home.serve_zones(&[]);
        let error = server.status()["storageError"].to_string();
        assert!(
            error.contains("is damaged") && error.contains("snapshot-"),
            "{error}"
        );
        server.check("web.shop A => NOERROR 192.0.2.4\nold.shop.svc.local.bcs.com A => NXDOMAIN");
        assert_eq!(server.ask("early.bcscustom.com"), early);
        assert_eq!(server.ask("late.bcscustom.com"), "NOERROR 192.0.2.9");
        assert!(disk::files(&data) == before);
    }
}

#[test]
fn a_snapshot_file_that_goes_bad_while_in_use_is_replaced_and_a_new_member_gets_the_records() {
    let mut group = Group::new(&["--zones", "zones"]);
    write_many_services(&group.home);
    await_snapshot(group.start("a", &[]));
    let directory = group.directory("a");
    let removed = snapshot_file(&directory);
    fs::remove_file(&removed).unwrap();
    group.publish("192.0.2.1");
    assert_ne!(snapshot_file(&directory), removed);

    // The log's start is purged by now, so the new member needs the file.
    await_snapshot(&group.nodes["a"]);
    let file = fs::File::options()
        .write(true)
        .open(snapshot_file(&directory));
    std::os::unix::fs::FileExt::write_all_at(&file.unwrap(), b"garbage", 5000).unwrap();
    group.start("b", &[]);
    group.settled(2);
    wait_for(group.nodes["a"].status()["digest"].clone(), || {
        group.nodes["b"].status()["digest"].clone()
    });
    assert_eq!(group.nodes["a"].logged("a checksum is wrong").len(), 1);
    group.kill("a");
    let status = group.start("a", &[]).status();
    assert!(status.get("storageError").is_none(), "{status}");
}
