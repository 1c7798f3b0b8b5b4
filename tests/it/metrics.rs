//! `/metrics` and `/v1/status`.

use serde_json::json;

use crate::support::dns::{Transport, ask};
use crate::support::server::Home;
use crate::support::upstream::Upstream;
use crate::support::{cases, repository};

#[test]
fn queries_are_counted_under_the_names_and_labels_of_coredns_and_bcs_dns() {
    let home = Home::new();
    home.write("zones/bcs.yaml", cases::MANIFEST);
    home.write("zones/t.test.zone", "@ SOA ns me 1 2 3 4 5");
    let server = home.serve_zones(&cases::FLAGS);
    for (transport, name, qtype) in [
        (Transport::Udp, "web.shop", "A"),
        (Transport::Udp, "web.shop", "A"),
        (Transport::Tcp, "web.shop", "A"),
        (Transport::Udp, "no.shop.svc", "NAPTR"),
        (Transport::Udp, "a.b.svc.other.bcs.com", "AAAA"),
        (Transport::Tcp, "t.test", "SOA"),
    ] {
        ask(server.dns[0], transport, name, qtype);
    }

    let at = format!(r#"server="dns://{}""#, server.dns[0]);
    let table = format!(
        r#"dns_requests_total 2 {at} zone="." view="" proto="udp" family="1" type="A"
        dns_requests_total 1 type="other"
        dns_requests_total 2 proto="tcp"
        dns_responses_total 3 {at} zone="." view="" rcode="NOERROR" plugin="bcsscheduler"
        dns_responses_total 1 rcode="NOERROR" plugin="file"
        dns_responses_total 1 rcode="NXDOMAIN"
        dns_responses_total 1 rcode="REFUSED"
        dns_request_duration_seconds_bucket 6 {at} le="8.192"
        dns_do_requests_total 0 {at}
        dns_request_size_bytes_bucket 4 proto="udp" le="100"
        dns_response_size_bytes_count 2 proto="tcp"
        dns_response_size_bytes_count 4 proto="udp"
        bcsscheduler_request_count_total 3 status="success"
        bcsscheduler_request_count_total 1 status="failure"
        bcsscheduler_request_out_proxy_count_total 1 status="failure"
        bcsscheduler_request_latency_seconds_count 3 status="success"
        bcsscheduler_dns_total 7
        panics_total 0"#
    );
    for row in table.lines() {
        let words: Vec<_> = row.split_whitespace().collect();
        let seen = server.metric(&format!("coredns_{}", words[0]), &words[2..]);
        assert_eq!(seen.to_string(), words[1], "{row}");
    }
    #[cfg(target_os = "linux")]
    assert!(server.metric("process_resident_memory_bytes", &[]) > 0.0);
}

#[test]
fn the_manual_lists_every_series_and_every_flag() {
    let (home, upstream) = (Home::new(), Upstream::start());
    let manual = |page| std::fs::read_to_string(repository(page)).unwrap();
    let (metrics, page) = (
        home.serve_zones(&["--upstream", &upstream.flag()])
            .get("/metrics")
            .1,
        manual("docs/monitoring.md"),
    );
    let series = metrics
        .lines()
        .filter_map(|line| line.strip_prefix("# TYPE "));
    for name in series.filter_map(|rest| rest.split(' ').next()) {
        assert!(
            name.starts_with("process_") || page.contains(&format!("`{name}`")),
            "{name}"
        );
    }

    let help = home.command(&["--help"]).output().unwrap().stdout;
    let (help, page) = (String::from_utf8(help).unwrap(), manual("docs/running.md"));
    let flags = help
        .lines()
        .filter_map(|line| line.trim().strip_prefix("--"));
    let flags: Vec<_> = flags.filter_map(|rest| rest.split(' ').next()).collect();
    assert!(flags.len() > 10);
    for flag in flags {
        assert!(page.contains(&format!("| `--{flag}")), "{flag}");
    }
}

#[test]
fn status_shows_a_group_of_one_under_its_current_name() {
    let home = Home::new();
    home.write("zones/bcs.yaml", cases::MANIFEST);
    let mut digests = Vec::new();
    for name in ["first", "renamed"] {
        let server = home.serve_zones(&["--node-id", name, "--cluster-id", "C7"]);
        crate::support::wait_for("leader", || server.status()["role"].clone());
        let status = server.status();
        assert_eq!([&status["node"], &status["leader"]], [name; 2]);
        assert_eq!(status["members"], json!([{"node": name, "voter": true}]));
        assert_eq!(status["clusters"], json!([{"id": "c7", "state": "normal"}]));
        assert!(status["applied"].as_u64() > Some(1));
        assert_eq!(server.source("zones")["objects"], 7);
        digests.push(status["digest"].as_str().unwrap().to_owned());
    }
    assert_eq!(digests[0], digests[1]);
}
