//! TCP connections, when there are too many.
#![cfg(target_os = "linux")]

use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};

use crate::support::dns::{self, describe, query};
use crate::support::process::{command, limited};
use crate::support::server::{Home, Server};
use crate::support::upstream::Upstream;
use crate::support::wait_for;

fn write(stream: &mut TcpStream, name: &str) {
    let framed = dns::frame(&query(name, "A").to_vec().unwrap());
    stream.write_all(&framed).unwrap();
}

fn ask(stream: &mut TcpStream) {
    write(stream, "cluster.local");
    assert_eq!(describe(&dns::read_framed(stream)), "NOERROR");
}

fn connect_and_ask(server: &Server) -> TcpStream {
    let mut stream = dns::tcp(server.dns[0]);
    ask(&mut stream);
    stream
}

fn shed(server: &Server) -> f64 {
    server.metric("bcsdns_dns_connections_shed_total", &[])
}

#[test]
fn at_the_limit_the_longest_idle_connection_goes_and_one_that_waits_for_an_answer_stays() {
    let (home, upstream) = (Home::new(), Upstream::start());
    upstream.fall_silent();

    let flags = ["--workers", "1", "--upstream", &upstream.flag()];
    let server = Server::spawn(&mut home.prepare(limited("-n 64"), &flags)).ready();

    let mut waiting = dns::tcp(server.dns[0]);
    write(&mut waiting, "slow.example.org");
    wait_for(1, || upstream.asked("example.org").len());
    let mut idle: Vec<_> = (1..32).map(|_| connect_and_ask(&server)).collect();
    ask(&mut idle[0]);
    // Part of a query does not make a connection busy.
    idle[1].write_all(&[0]).unwrap();
    assert_eq!(shed(&server), 0.0);

    let _new = connect_and_ask(&server);
    assert_eq!(shed(&server), 1.0);
    assert!(!matches!(idle.remove(1).read(&mut [0]), Ok(1)));
    idle.iter_mut().for_each(ask);
    let asked = upstream.asked("example.org").remove(0);
    asked.send(&asked.address("192.0.2.1", 9));
    assert_eq!(
        describe(&dns::read_framed(&mut waiting)),
        "NOERROR 192.0.2.1"
    );
}

#[test]
fn out_of_descriptors_it_sheds_idle_connections_and_with_none_it_waits_and_recovers() {
    let home = Home::new();
    let server = home.start(&["--workers", "1"]).ready();
    let limit = |count: usize| {
        let arguments = [
            "--pid",
            &server.process.id(),
            &format!("--nofile={count}:1024"),
        ];
        assert!(
            command("prlimit")
                .args(arguments)
                .status()
                .unwrap()
                .success()
        );
    };
    limit(64);
    let held: Vec<_> = (0..200).map(|_| connect_and_ask(&server)).collect();
    limit(1024);
    assert!(shed(&server) >= 136.0);
    drop(held);

    limit(3);
    let mut late = dns::tcp(server.dns[0]);
    write(&mut late, "cluster.local");
    wait_for(false, || server.logged("cannot accept").is_empty());
    assert_eq!(server.ask("cluster.local"), "NOERROR");
    limit(1024);
    assert_eq!(describe(&dns::read_framed(&mut late)), "NOERROR");
}

#[test]
fn a_client_that_has_closed_its_side_or_reads_late_gets_every_reply() {
    let (home, upstream) = (Home::new(), Upstream::start());
    let server = home.serve_zones(&["--upstream", &upstream.flag()]);
    let mut stream = dns::tcp(server.dns[0]);
    let name = |n| {
        format!(
            "n{n}.{}",
            ["example.org", "cluster.local"][usize::from(n % 8 != 0)]
        )
    };
    let mut writer = stream.try_clone().unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| {
            (0..4000).for_each(|n| write(&mut writer, &name(n)));
            writer.shutdown(Shutdown::Write).unwrap();
        });
        wait_for(true, || {
            server.metric("coredns_dns_requests_total", &[]) > 200.0
        });
        let replies = (0..4000).map(|_| describe(&dns::read_framed(&mut stream)));
        assert_eq!(replies.filter(|each| each == "NXDOMAIN").count(), 3500);
    });
    assert_eq!(stream.read(&mut [0]).unwrap(), 0);
}
