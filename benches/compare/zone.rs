//! One edit in a large master file, in a group of three.

use std::fmt::Write;
use std::net::Ipv4Addr;
use std::time::{Duration, Instant};

use crate::figures::{Samples, target};
use crate::load;
use crate::support::group::Group;
use crate::support::server::Home;

const RECORDS: u32 = 500_000;
const EDITS: u32 = 5;

fn address(number: u32) -> Ipv4Addr {
    Ipv4Addr::from(0x0a00_0000 + number)
}

/// Each edit has a new serial, and gives one more host another address.
fn zone(edits: u32) -> String {
    let mut text = format!("$TTL 60\n@ SOA ns me {edits} 2 3 4 60\n@ NS ns\n");
    for host in 0..RECORDS {
        let number = host + if host < edits { RECORDS } else { 0 };
        writeln!(text, "host-{host} A {}", address(number)).unwrap();
    }
    text
}

/// What a process has given to `write` and its like for files, and has dirtied in the page cache.
fn bytes_written(process: &str) -> f64 {
    let text = std::fs::read_to_string(format!("/proc/{process}/io")).unwrap();
    let value = |key| {
        text.lines()
            .find_map(|line| line.strip_prefix(key)?.parse().ok())
    };
    ["wchar: ", "write_bytes: "]
        .into_iter()
        .filter_map(value)
        .fold(0.0, f64::max)
}

pub fn one_edit() {
    let folder = Home::new();
    let zones = folder.path().to_str().unwrap();
    let group = Group::new(&["--zones", zones, "--workers", "1"]).of_three();
    let leader = group.settled(3);
    let term = || group.nodes[&leader].status()["term"].as_u64().unwrap();
    let (first_term, follower) = (term(), &group.nodes[&group.others(&leader)[0]]);
    let (mut written, mut times) = (Samples::default(), Samples::default());
    for edits in 0..=EDITS {
        let (text, before) = (zone(edits), bytes_written(&follower.process.id()));
        let (host, started) = (edits.saturating_sub(1), Instant::now());
        folder.write("example.org.zone", text);
        for node in group.nodes.values() {
            let (name, new) = (
                format!("host-{host}.example.org"),
                host + RECORDS * edits.min(1),
            );
            load::await_address(node.dns[0], &name, address(new), Duration::from_millis(20));
        }
        let took = started.elapsed();
        // A snapshot that the change has made due is a part of its cost.
        std::thread::sleep(Duration::from_secs(4));
        let megabytes = (bytes_written(&follower.process.id()) - before) / 1e6;
        match edits {
            0 => {
                println!("The first load takes {took:.1?}, and a follower writes {megabytes:.1} MB")
            }
            _ => {
                written.0.push(megabytes);
                times.0.push(took.as_secs_f64());
            }
        }
    }
    println!("An edit is served by all after {times:.1} s, and a follower writes {written:.3} MB");
    let peak = |name: &String| group.nodes[name].process.memory("VmHWM");
    let of_followers = group.others(&leader).iter().map(peak).fold(0.0, f64::max);
    println!(
        "The leader's peak is {:.1} MB, and a follower's {of_followers:.1} MB\n",
        peak(&leader)
    );
    target(
        "MB written by a follower for an edit",
        written.quantile(1.0),
        1.0,
    );
    target(
        "Peak of any member, MB",
        peak(&leader).max(of_followers),
        130.0,
    );
    target("Elections", (term() - first_term) as f64, 0.0);
}
