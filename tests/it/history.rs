//! `explain --at` and `bcsdns history`.

use std::collections::BTreeMap;
use std::time::SystemTime;

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::support::group::Group;
use crate::support::server::{Home, Server};
use crate::support::{dns, domains, endpoint, eventually, wait_for};

/// A time after every change so far, and before any later one.
fn mark() -> String {
    let now = || humantime::format_rfc3339_millis(SystemTime::now()).to_string();
    let time = now();
    wait_for(false, || now() == time);
    time
}

fn outcome(explanation: &Value) -> String {
    let records = explanation["answers"].as_array().unwrap().iter();
    let data = records.map(|it| it.as_str().unwrap().rsplit(' ').next().unwrap().into());
    dns::outcome(explanation["rcode"].as_str().unwrap(), data.collect())
}

fn at(server: &Server, name: &str, time: &str) -> String {
    outcome(&server.json(&format!("/v1/explain?name={name}&at={time}")))
}

fn stop(mut server: Server) {
    server.process.signal(Signal::SIGTERM);
    assert!(server.process.wait().success());
}

const NAMES: [&str; 5] = [
    "s0.shop.svc",
    "s1.shop.svc.cluster.local",
    "*.shop.svc.local.bcs.com",
    "d0.c.bcscustom.com",
    "d1.c.bcscustom.com",
];

/// Makes one change, and returns once `node` serves it.
fn change(group: &Group, node: &Server, random: &mut fastrand::Rng) {
    let (number, address) = (random.u8(..2), format!("192.0.2.{}", random.u8(1..)));
    let (is_deletion, is_service) = (random.u8(..4) == 0, random.u8(..3) == 0);
    let file = format!("zones/s{number}.yaml");
    match (is_service, is_deletion) {
        (true, true) => drop(std::fs::remove_file(group.home.path().join(file))),
        (true, false) => group
            .home
            .write(&file, endpoint(&format!("s{number}"), &[&address])),
        (false, _) => {
            domains::call(
                node.http,
                "DELETE",
                &format!("?domain=d{number}.c.bcscustom.com"),
                "",
            );
            if !is_deletion {
                domains::write(
                    node.http,
                    &format!("d{number}.c"),
                    &json!([{"host": address}]),
                );
            }
        }
    }
    let name = if is_service {
        format!("s{number}.shop.svc")
    } else {
        format!("d{number}.c.bcscustom.com")
    };
    let expected = if is_deletion {
        "NXDOMAIN".into()
    } else {
        format!("NOERROR {address}")
    };
    wait_for(expected, || node.ask(&name));
}

#[test]
fn a_follower_gives_the_answers_that_it_gave_at_each_time_also_after_a_stop_and_a_kill() {
    let mut group = Group::new(&["--zones", "zones"]).of_three();
    let (mut random, mut recorded) = (fastrand::Rng::with_seed(7), BTreeMap::new());
    let name = group.others(&group.settled(3)).remove(0);
    for signal in [Signal::SIGTERM, Signal::SIGKILL, Signal::SIGKILL] {
        let (node, file) = (&group.nodes[&name], group.directory(&name).join("history"));
        for _ in 0..12 {
            change(&group, node, &mut random);
            recorded.insert(mark(), NAMES.map(|name| node.ask(name)));
        }
        // A kill may cut off the file's last change, so one more follows that nothing here asks for.
        let last = format!("last{}", recorded.len());
        for host in ["192.0.2.1", "192.0.2.2"] {
            domains::call(
                node.http,
                "DELETE",
                &format!("?domain={last}.c.bcscustom.com"),
                "",
            );
            domains::write(node.http, &format!("{last}.c"), &json!([{"host": host}]));
        }
        wait_for(true, || {
            String::from_utf8_lossy(&std::fs::read(&file).unwrap()).contains(&last)
        });
        match signal {
            Signal::SIGTERM => stop(group.nodes.remove(&name).unwrap()),
            _ => group.kill(&name),
        }
        let other = group.nodes.values().next().unwrap();
        change(&group, other, &mut random);
        let while_down = mark();
        group.start(&name, &[]);
        group.settled(3);

        let node = &group.nodes[&name];
        for (time, answers) in &recorded {
            assert_eq!(
                NAMES.map(|name| at(node, name, time)),
                *answers,
                "at {time}"
            );
        }
        let said = node.run(&format!("explain {} --at {while_down}", NAMES[0]));
        assert!(said.contains("this node was restarting from"), "{said}");
    }
    assert!(std::collections::BTreeSet::from_iter(recorded.values()).len() > 20);
}

#[test]
fn the_commands_show_a_names_changes_when_it_was_deleted_and_where_the_history_begins() {
    let (home, before) = (Home::new(), mark());
    let server = home.serve_zones(&[]);
    let mut times = vec![mark()];
    for addresses in [&["192.0.2.1"][..], &["192.0.2.2", "2001:db8::2"], &[]] {
        match addresses {
            [] => std::fs::remove_file(home.path().join("zones/web.yaml")).unwrap(),
            _ => home.write("zones/web.yaml", endpoint("web", addresses)),
        }
        let expected = addresses
            .first()
            .map_or("NXDOMAIN".into(), |it| format!("NOERROR {it}"));
        wait_for(expected, || server.ask("web.shop.svc"));
        times.push(mark());
    }
    let table = server.run("history web.shop.svc");
    let (dates, rest): (Vec<_>, Vec<_>) = table
        .lines()
        .map(|line| line.split_once(' ').unwrap())
        .unzip();
    let object = "zones web.yaml/BcsEndpoint/shop/web";
    assert_eq!(
        rest,
        [
            "RCODE RECORDS OBJECTS".into(),
            "NXDOMAIN - (the history begins)".into(),
            format!("NOERROR +192.0.2.1 {object} added"),
            format!("NOERROR +192.0.2.2, +2001:db8::2, -192.0.2.1 {object} changed"),
            format!("NXDOMAIN -192.0.2.2, -2001:db8::2 {object} deleted"),
        ]
    );
    for (date, bounds) in dates[2..].iter().zip(times.windows(2)) {
        assert!(
            *bounds[0] < **date && **date <= *bounds[1],
            "{date} {bounds:?}"
        );
    }
    assert!(
        server
            .run("history web.shop.svc --limit 1")
            .contains("(earlier changes are not shown)")
    );
    assert!(
        server
            .run("history 192.0.2.1")
            .contains("+PTR web.shop.svc.local.bcs.com.")
    );

    let said = server.run("explain web.shop.svc.cluster.local");
    assert!(
        said.contains(&format!("\ndeleted {}\n{object} deleted\n", dates[4])),
        "{said}"
    );
    assert!(!server.run("explain never.shop.svc").contains("deleted"));
    let said = server.run(&format!("explain web.shop.svc --at {}", times[1]));
    assert!(
        said.contains("IN A 192.0.2.1") && said.contains(object),
        "{said}"
    );
    assert_eq!(at(&server, "web.shop.svc", "0s"), "NXDOMAIN");

    assert_eq!(server.status()["history"]["since"], dates[1]);
    let (status, body) = server.get(&format!("/v1/explain?name=web.shop.svc&at={before}"));
    assert!(
        status == 410
            && body.contains(&format!(
                "before the start of this node's history, {}",
                dates[1]
            )),
        "{body}"
    );
    assert!(
        server
            .run("explain web.shop.svc --at noon")
            .contains("such as 2026-01-31T12:00:00Z")
    );

    stop(server);
    let file = home.path().join("data/history");
    let whole = std::fs::read(&file).unwrap();
    std::fs::write(&file, &whole[..whole.len() - 1]).unwrap();
    let server = home.serve_zones(&[]);
    assert_eq!(server.logged("cut off or damaged").len(), 1);
    assert_eq!(server.run("history web.shop.svc"), table);
    drop(server);
    let server = home.serve_zones(&["--history-size=0"]);
    assert!(
        server
            .run("history web.shop.svc")
            .contains("keeps no history")
    );
    wait_for(false, || file.exists());
}

#[test]
fn the_file_stays_within_twice_the_size_of_the_history() {
    let home = Home::new();
    let server = home.serve_zones(&["--history-size=1"]);
    let file = home.path().join("data/history");
    for number in 0..16 {
        let records = String::from_iter((0..1000).map(|n| format!("t{n} TXT {number:x>250}\n")));
        home.write(
            "zones/big.test.zone",
            format!("@ SOA ns me 1 2 3 4 5\nmark A 192.0.2.{number}\n{records}"),
        );
        wait_for(format!("NOERROR 192.0.2.{number}"), || {
            server.ask("mark.big.test")
        });
    }
    assert!(server.status()["history"]["bytes"].as_u64().unwrap() <= 1 << 20);
    eventually(|| {
        Some(file.metadata().unwrap().len())
            .filter(|bytes| (1 << 19..=2200 << 10).contains(bytes))
            .ok_or(())
    });
    // What three edits have replaced fits. The history begins with the version before them, and there
    // is a heading.
    assert_eq!(server.run("history mark.big.test").lines().count(), 5);
}
