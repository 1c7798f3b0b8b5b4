//! `--query-log`.

use std::fs;

use hickory_server::proto::op::Edns;
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::support::dns::{self, Transport, query};
use crate::support::process::command;
use crate::support::server::Home;
use crate::support::{endpoint, wait_for};

#[test]
fn every_reply_is_a_line_by_the_time_of_exit_and_a_name_stays_text() {
    let home = Home::new();
    home.write("zones/web.yaml", endpoint("web", &["192.0.2.1"]));
    home.write("queries", "{}\n");
    let mut server = home.serve_zones(&["--query-log", "queries", "--workers", "1"]);
    assert_eq!(server.ask("Web.shop"), "NOERROR 192.0.2.1");
    let mut hostile = query("abcd.svc", "A").to_vec().unwrap();
    hostile[13..17].copy_from_slice(b"\n\".\x1b");
    hostile[22] = 0xff;
    dns::exchange(server.dns[0], Transport::Tcp, &hostile);
    let mut future = query("web.shop", "AAAA");
    future.edns.insert(Edns::new()).set_version(1);
    dns::send(server.dns[0], Transport::Udp, &future);
    dns::exchange(server.dns[0], Transport::Udp, &hostile[..14]);
    server.process.signal(Signal::SIGTERM);
    server.process.wait();

    let text = fs::read_to_string(home.path().join("queries")).unwrap();
    let keys = ["client", "proto", "name", "type", "rcode", "answers"];
    let fields = |line: &str| keys.map(|key| line.parse::<Value>().unwrap()[key].clone());
    let expected = json!([
        [null, null, null, null, null, null],
        ["127.0.0.1", "udp", "web.shop.", "A", "NOERROR", 1],
        [
            "127.0.0.1",
            "tcp",
            r"\010\034\046\027.svc.",
            "TYPE65281",
            "NXDOMAIN",
            0
        ],
        ["127.0.0.1", "udp", "web.shop.", "AAAA", "BADVERS", 0],
        ["127.0.0.1", "udp", null, null, "FORMERR", 0],
    ]);
    assert_eq!(json!(Vec::from_iter(text.lines().map(fields))), expected);
}

#[test]
fn a_log_that_nobody_reads_loses_lines_and_no_answer_and_does_not_block_the_exit() {
    let home = Home::new();
    let pipe = home.path().join("pipe");
    assert!(command("mkfifo").arg(&pipe).status().unwrap().success());
    let mut server = home.serve_zones(&["--query-log", "pipe"]);
    let (socket, packet) = (dns::udp(server.dns[0]), query("svc", "A").to_vec().unwrap());
    wait_for(true, || {
        for _ in 0..2000 {
            socket.send(&packet).unwrap();
            assert_eq!(dns::describe(&dns::receive(&socket)), "NOERROR");
        }
        server.metric("bcsdns_query_log_dropped_total", &[]) > 0.0
    });
    server.process.signal(Signal::SIGTERM);
    assert!(server.process.wait().success());
}
