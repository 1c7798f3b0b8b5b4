//! Changing the configuration of a running server.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use nix::sys::signal::Signal;

use crate::support::dns::{self, TRANSPORTS};
use crate::support::server::{Home, Server};
use crate::support::tls::Authority;
use crate::support::upstream::Upstream;
use crate::support::{endpoint, wait_for};

fn with_host(address: &str, more: &str) -> String {
    format!(". {{\nhosts hosts {{\n{address} a.test\nfallthrough\n}}\n{more}\n}}")
}

fn reload_error(server: &Server) -> String {
    server.status()["reloadError"]
        .as_str()
        .unwrap_or_default()
        .into()
}

#[test]
fn no_query_is_lost_and_no_connection_closed_while_signals_reload_it() {
    let (home, upstreams) = (
        Home::new(),
        ["192.0.2.1", "192.0.2.2"].map(Upstream::answering),
    );
    home.write("zones/web.yaml", endpoint("web", &["192.0.2.80"]));
    // It is not looked at for an hour, so only the signals count.
    let corefile = |n: usize| {
        let more = format!(
            "reload 1h\nbcsscheduler bcs.com {{\nfallthrough\n}}\nforward . {}",
            upstreams[n % 2].flag()
        );
        with_host(&format!("198.51.100.{n}"), &more)
    };
    let (server, done) = (home.serve_corefile(&corefile(0)), &AtomicBool::new(false));
    let (address, mut connection) = (server.dns[0], dns::tcp(server.dns[0]));
    std::thread::scope(|scope| {
        let _stop = crate::support::Raise(done);
        for transport in TRANSPORTS {
            scope.spawn(move || {
                for name in ["a.test", "web.shop.svc", "out.example.org"]
                    .iter()
                    .cycle()
                    .take_while(|_| !done.load(SeqCst))
                {
                    assert!(
                        dns::ask(address, transport, name, "A").starts_with("NOERROR 19"),
                        "{name}"
                    );
                }
            });
        }
        for n in 1..=30 {
            home.write("Corefile", corefile(n));
            server
                .process
                .signal([Signal::SIGHUP, Signal::SIGUSR1][n % 2]);
            wait_for(format!("NOERROR 198.51.100.{n}"), || server.ask("a.test"));
            assert_eq!(
                server.ask("out.example.org"),
                format!("NOERROR 192.0.2.{}", 1 + n % 2)
            );
            std::io::Write::write_all(
                &mut connection,
                &dns::frame(&dns::query("a.test", "A").to_vec().unwrap()),
            )
            .unwrap();
            assert_eq!(
                dns::describe(&dns::read_framed(&mut connection)),
                format!("NOERROR 198.51.100.{n}")
            );
        }
    });
}

#[test]
fn a_bad_edit_or_one_that_needs_a_restart_changes_nothing_and_says_why() {
    let home = Home::new();
    let server = home.serve_corefile(&with_host("192.0.2.1", ""));
    for (more, cause) in [
        ("cahce", "Corefile:6: \"cahce\""),
        (
            "ready 127.0.0.1:1",
            "needs a restart: an address of health, ready",
        ),
    ] {
        home.write("Corefile", with_host("192.0.2.2", more));
        wait_for(true, || reload_error(&server).contains(cause));
        server.check("a.test A => NOERROR 192.0.2.1");
    }
    assert_eq!(server.metric("coredns_reload_failed_total", &[]), 2.0);
    assert_eq!(server.metric("bcsdns_config_current", &[]), 0.0);
    assert_eq!(server.get("/ready").0, 200);

    // The files that the running Corefile names are still followed.
    home.write("hosts", "192.0.2.3 b.test");
    wait_for("NOERROR 192.0.2.3", || server.ask("b.test"));
    home.write("Corefile", with_host("192.0.2.4", ""));
    wait_for("", || reload_error(&server));
    server.check("a.test A => NOERROR 192.0.2.4");
}

#[test]
fn a_zone_file_an_import_and_a_swapped_symlink_are_followed_and_the_cache_is_kept() {
    let (home, upstream) = (Home::new(), Upstream::answering("192.0.2.9"));
    let zone =
        |address: &str| home.write("db", format!("@ 60 SOA ns me 1 2 3 4 5\nwww A {address}\n"));
    let mount = |version: &str, more: &str| {
        std::fs::create_dir(home.path().join(version)).unwrap();
        let text = format!(
            ". {{\nfile db z.test\nforward . {}\ncache\nimport *.part\n{more}\n}}",
            upstream.flag()
        );
        home.write(&format!("{version}/Corefile"), text);
        std::os::unix::fs::symlink(version, home.path().join("link")).unwrap();
        std::fs::rename(home.path().join("link"), home.path().join("..data")).unwrap();
    };
    zone("192.0.2.1");
    mount("v1", "");
    std::os::unix::fs::symlink("..data/Corefile", home.path().join("Corefile")).unwrap();
    let server = home.start(&["--conf", "Corefile"]).ready();
    server.check("www.z.test A => NOERROR 192.0.2.1\nout.example.org A => NOERROR 192.0.2.9");

    zone("192.0.2.2");
    wait_for("NOERROR 192.0.2.2", || server.ask("www.z.test"));
    home.write("db", "www A (");
    wait_for(true, || {
        reload_error(&server).contains("the last good version is served")
    });
    home.write("a.part", "rewrite name a.z.test www.z.test");
    wait_for("NOERROR 192.0.2.2", || server.ask("a.z.test"));
    mount(
        "v2",
        "rewrite name b.z.test www.z.test\n}\nstub.test {\nforward . 127.0.0.1:1",
    );
    wait_for("NOERROR 192.0.2.2", || server.ask("b.z.test"));
    server.check("out.example.org A => NOERROR 192.0.2.9");
    assert_eq!(upstream.asked("out.example.org").len(), 1);
}

#[test]
fn the_files_of_forward_are_followed_and_an_emptied_one_freezes_nothing() {
    let (home, old, new) = (Home::new(), Authority::new(), Authority::new());
    old.issue(&home, "tls", &old);
    home.write("resolv.conf", "nameserver 127.0.0.99\n");
    let tls = "forward tls.test tls://127.0.0.99 {\ntls tls/ca.crt\n}";
    let server = home.serve_corefile(&with_host(
        "192.0.2.1",
        &format!("{tls}\nforward file.test resolv.conf"),
    ));
    new.issue(&home, "tls", &new);
    wait_for(1, || server.logged("reloaded").len());

    home.write("resolv.conf", "");
    home.write("hosts", "192.0.2.3 b.test");
    wait_for("NOERROR 192.0.2.3", || server.ask("b.test"));
    wait_for(true, || {
        reload_error(&server).contains("its last upstreams are used")
    });
    assert_eq!(server.status()["upstreams"][1]["address"], "127.0.0.99:53");
}
