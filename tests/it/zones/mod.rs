//! The zones folder as a source.

mod bind;
mod directives;
mod large;

use std::fs;
use std::os::unix::fs::symlink;

use crate::support::dns::{TRANSPORTS, ask};
use crate::support::process::bcsdns;
use crate::support::server::Home;
use crate::support::{cases, endpoint, repository, wait_for};

fn zone(address: &str) -> String {
    format!("@ SOA ns me 1 2 3 4 5\nwww A {address}\n")
}

#[test]
fn the_bcs_cases_are_answered_over_udp_and_tcp_on_ipv4_and_ipv6() {
    let home = Home::new();
    home.write("zones/bcs.yaml", cases::MANIFEST);
    let listen = ["--listen", "127.0.0.1:0", "--listen", "[::1]:0"];
    let server = home.serve_zones(&[&cases::FLAGS[..], &listen].concat());
    assert_eq!(server.dns.len(), 2);
    for &address in &server.dns {
        for transport in TRANSPORTS {
            let ask = |name: &str, qtype: &str| ask(address, transport, name, qtype);
            assert_eq!(
                cases::mismatches(cases::BCS, ask),
                [""; 0],
                "{address} {transport:?}"
            );
        }
    }
}

#[test]
fn the_example_folder_is_flawless_and_each_of_its_files_answers() {
    let (home, zones) = (Home::new(), repository("zones"));
    let server = home.start(&["--zones", zones.to_str().unwrap()]).ready();
    assert_eq!(server.source("zones")["rejected"], serde_json::json!([]));
    assert_eq!(server.ask("db.shop"), "NOERROR 203.0.113.5 | 203.0.113.6");
    assert_eq!(server.ask("lobby.games.svc"), "NOERROR 203.0.113.9");
    assert_eq!(server.ask("any.apps.example.test"), "NOERROR 203.0.113.80");
    let www = "NOERROR 198.51.100.1 | 198.51.100.2 | web.shop.svc.local.bcs.com.";
    assert_eq!(server.ask("www.example.test"), www);
}

#[test]
fn files_are_followed_as_they_are_added_edited_renamed_and_removed() {
    let home = Home::new();
    let (server, path) = (home.serve_zones(&[]), |file| home.path().join(file));
    assert_eq!(server.ask("web.shop.svc"), "NXDOMAIN");
    for ignored in ["zones/.a.yaml", "zones/a.yaml~", "zones/a.yaml.bak"] {
        home.write(ignored, endpoint("ghost", &["192.0.2.9"]));
    }
    for address in ["192.0.2.1", "192.0.2.2"] {
        // In place, and at the same size.
        fs::write(path("zones/a.json"), endpoint("web", &[address])).unwrap();
        fs::write(path("zones/t.test.zone"), zone(address)).unwrap();
        wait_for(format!("NOERROR {address}"), || server.ask("web.shop.svc"));
        wait_for(format!("NOERROR {address}"), || server.ask("www.t.test"));
    }
    assert_eq!(server.ask("ghost.shop.svc"), "NXDOMAIN");

    let digest = server.status()["digest"].clone();
    fs::rename(path("zones/a.json"), path("zones/b.yaml")).unwrap();
    wait_for(false, || {
        assert_eq!(server.ask("web.shop.svc"), "NOERROR 192.0.2.2");
        server.status()["digest"] == digest
    });
    fs::remove_file(path("zones/b.yaml")).unwrap();
    fs::remove_file(path("zones/t.test.zone")).unwrap();
    wait_for("NXDOMAIN", || server.ask("web.shop.svc"));
    wait_for("REFUSED", || server.ask("www.t.test"));
}

#[test]
fn a_configmaps_symlink_swap_is_followed_without_a_gap_includes_too() {
    let home = Home::new();
    let path = |file: &str| home.path().join("zones").join(file);
    let publish = |version: u8| {
        let (folder, address) = (format!("..v{version}"), format!("192.0.2.{version}"));
        fs::create_dir(path(&folder)).unwrap();
        home.write(
            &format!("zones/{folder}/a.yaml"),
            endpoint("web", &[&address]),
        );
        home.write(&format!("zones/{folder}/www.inc"), zone(&address));
        symlink(folder, path("..data_tmp")).unwrap();
        fs::rename(path("..data_tmp"), path("..data")).unwrap();
        let _ = fs::remove_dir_all(path(&format!("..v{}", version - 1)));
    };
    publish(1);
    for file in ["a.yaml", "www.inc"] {
        symlink(format!("..data/{file}"), path(file)).unwrap();
    }
    home.write("zones/t.test.zone", "$INCLUDE www.inc");
    let server = home.serve_zones(&[]);
    for version in 2..4 {
        publish(version);
        for name in ["web.shop.svc", "www.t.test"] {
            wait_for(format!("NOERROR 192.0.2.{version}"), || {
                let outcome = server.ask(name);
                assert!(outcome.starts_with("NOERROR 192"), "{outcome}");
                outcome
            });
        }
    }
}

#[test]
fn a_file_that_stops_parsing_keeps_its_records_even_through_a_restart() {
    let home = Home::new();
    let files = ["zones/a.yaml", "zones/b.json", "zones/t.test.zone"];
    home.write(files[0], endpoint("a", &["192.0.2.1"]));
    home.write(files[1], endpoint("b", &["192.0.2.1"]));
    home.write(files[2], zone("192.0.2.1"));
    let mut server = home.serve_zones(&[]);
    home.write(files[0], "# one\nkind: [}");
    home.write(files[1], "");
    home.write(files[2], zone("192.0.2"));

    for round in ["192.0.2.7", "192.0.2.8"] {
        wait_for(3.0, || server.metric("bcsdns_rejected_objects", &[]));
        home.write("zones/other.yaml", endpoint("other", &[round]));
        wait_for(format!("NOERROR {round}"), || server.ask("other.shop"));
        for name in ["a.shop", "b.shop", "www.t.test"] {
            assert_eq!(server.ask(name), "NOERROR 192.0.2.1");
        }
        for report in ["a.yaml:2: ", "b.json: the file is empty", "t.test.zone:2: "] {
            assert_eq!(server.logged(report).len(), 1, "{report}");
        }
        drop(server);
        server = home.serve_zones(&[]);
    }

    home.write(files[0], "# nothing left\n");
    home.write(files[2], zone("192.0.2.2"));
    fs::remove_file(home.path().join(files[1])).unwrap();
    wait_for("NOERROR 192.0.2.2", || server.ask("www.t.test"));
    wait_for("NXDOMAIN", || server.ask("a.shop.svc"));
    wait_for("NXDOMAIN", || server.ask("b.shop.svc"));
    assert_eq!(server.metric("bcsdns_rejected_objects", &[]), 0.0);
}

#[test]
fn a_folder_that_vanishes_keeps_its_records_and_is_followed_again_when_it_returns() {
    let home = Home::new();
    home.write("zones/a.yaml", endpoint("web", &["192.0.2.1"]));
    let (server, path) = (home.serve_zones(&[]), |file| home.path().join(file));
    fs::rename(path("zones"), path("away")).unwrap();
    wait_for("failing", || server.source("zones")["state"].clone());
    assert_eq!(server.ask("web.shop"), "NOERROR 192.0.2.1");
    assert_eq!(server.get("/ready").0, 200);
    home.write("away/a.yaml", endpoint("web", &["192.0.2.2"]));
    fs::rename(path("away"), path("zones")).unwrap();
    wait_for("NOERROR 192.0.2.2", || server.ask("web.shop"));
    wait_for("synced", || server.source("zones")["state"].clone());
}

#[test]
fn two_files_with_one_zone_or_one_service_are_reported_and_the_first_is_served() {
    let home = Home::new();
    for (stem, address) in [("b", "192.0.2.2"), ("a", "192.0.2.1")] {
        home.write(
            &format!("zones/{stem}.zone"),
            format!("$ORIGIN t.test.\n{}", zone(address)),
        );
        home.write(&format!("zones/{stem}.yaml"), endpoint("web", &[address]));
    }
    let server = home.serve_zones(&[]);
    assert_eq!(server.logged("a.zone also has the zone t.test.").len(), 1);
    assert_eq!(server.logged("two objects claim one service").len(), 1);
    assert_eq!(server.logged("also has the endpoints of shop/web").len(), 1);
    for (file, name) in [("zones/a.zone", "www.t.test"), ("zones/a.yaml", "web.shop")] {
        assert_eq!(server.ask(name), "NOERROR 192.0.2.1");
        fs::remove_file(home.path().join(file)).unwrap();
        wait_for("NOERROR 192.0.2.2", || server.ask(name));
    }
    assert_eq!(server.metric("bcsdns_rejected_objects", &[]), 0.0);
}

#[test]
fn check_lists_each_problem_with_its_file_and_line_and_fails() {
    let home = Home::new();
    let check = || {
        let mut check = bcsdns();
        check
            .current_dir(home.path())
            .args(["check", "--zones", "zones"]);
        let output = check.output().unwrap();
        (
            output.status.code(),
            String::from_utf8(output.stdout).unwrap(),
        )
    };
    home.write("zones/a.yaml", cases::MANIFEST);
    assert_eq!(
        check(),
        (Some(0), "no problems; usable objects: 7\n".into())
    );
    home.write("zones/t.test.zone", zone("x"));
    let (code, output) = check();
    assert!(
        code == Some(1) && output.starts_with("t.test.zone:2: bad A data"),
        "{output}"
    );
}

#[test]
fn a_mistyped_record_keeps_its_last_version_and_holds_up_no_other_edit() {
    let home = Home::new();
    let write = |www: &str, more: &str| home.write("zones/t.test.zone", zone(www) + more);
    write("192.0.2.1", "old A 192.0.2.2\nnever A x\n");
    let server = home.serve_zones(&[]);
    server.check("old.t.test A => NOERROR 192.0.2.2\nnever.t.test A => NXDOMAIN");
    write("192.0.2", "new A 192.0.2.3\n");
    wait_for("NOERROR 192.0.2.3", || server.ask("new.t.test"));
    server.check("www.t.test A => NOERROR 192.0.2.1\nold.t.test A => NXDOMAIN");
    wait_for(1, || server.logged("kept from the last version: 1").len());
}
