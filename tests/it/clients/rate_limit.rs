//! The limit on each client's queries.

use std::time::Instant;

use super::{ask, ask_over};
use crate::support::dns::TRANSPORTS;
use crate::support::server::Home;
use crate::support::{endpoint, wait_for};

const ANSWER: &str = "NOERROR 192.0.2.1";

#[test]
fn a_client_over_its_rate_is_refused_and_counted_on_each_transport_and_no_other_is() {
    let home = Home::new();
    home.write("zones/web.yaml", endpoint("web", &["192.0.2.1"]));
    let server = home.serve_zones(&[
        "--rate-limit=5",
        "--trusted-clients=127.0.3.0/24",
        "--workers=2",
    ]);
    let mut refused = 0;
    for (transport, client) in TRANSPORTS.into_iter().zip(["127.0.1.1", "127.0.1.2"]) {
        let (started, mut answered, goal) = (Instant::now(), 0, refused + 50);
        while refused < goal {
            match &*ask_over(transport, &server, client, "web.shop") {
                ANSWER => answered += 1,
                "REFUSED; 18" => refused += 1,
                other => panic!("{other}"),
            }
        }
        let allowed = 5.0 * (1.0 + started.elapsed().as_secs_f64());
        assert!(
            answered >= 5 && f64::from(answered) <= allowed,
            "{answered} of {allowed}"
        );
        assert_eq!(
            ask_over(transport, &server, "127.0.2.1", "web.shop"),
            ANSWER
        );
        (0..50).for_each(|_| {
            assert_eq!(
                ask_over(transport, &server, "127.0.3.1", "web.shop"),
                ANSWER
            )
        });
    }
    assert_eq!(server.metric("bcsdns_rate_limited_total", &[]), 100.0);
    wait_for(ANSWER, || ask(&server, "127.0.1.1", "web.shop"));
}

#[test]
fn there_is_no_limit_until_a_corefile_sets_one() {
    let home = Home::new();
    home.write("zones/web.yaml", endpoint("web", &["192.0.2.1"]));
    let server = home.serve_corefile(". {\nreload\n}");
    (0..500).for_each(|_| assert_eq!(ask(&server, "127.0.1.1", "web.shop"), ANSWER));
    home.write("Corefile", ". {\nreload\nratelimit 1\n}");
    wait_for("REFUSED; 18", || ask(&server, "127.0.1.1", "web.shop"));
    home.write("Corefile", ". {\nreload\nratelimit many\n}");
    wait_for(1, || {
        server.logged("expected a number of queries a second").len()
    });
}
