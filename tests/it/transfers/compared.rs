//! What dig gets for the cases of `cases.yaml`. If `BCSDNS_TEST_COREDNS` is the path of CoreDNS 1.13
//! or later, that must give the same.
//!
//! A question is dig's arguments. Its reply is the records between the first and the last SOA record,
//! sorted and without the weights of SRV records, or else `SOA` for that record alone, or the error.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr, TcpStream};

use itertools::Itertools;
use serde::Deserialize;

use super::zone;
use crate::support::cases::KUBERNETES_MANIFEST;
use crate::support::dns::dig_command;
use crate::support::kube::{Cluster, own_address};
use crate::support::process::{Process, command};
use crate::support::server::Home;
use crate::support::tls::Authority;
use crate::support::{eventually, wait_for};

const PORT: u16 = 21053;

const RECORDS: &str = r#"* 60 TXT "any name"
link CNAME ns
@ MX 10 ns
_sip._udp SRV 0 5 5060 ns
sub NS ns.sub
ns.sub AAAA 2001:db8::1
odd TYPE65280 \# 2 ABCD
"#;

const EXPOSED: &str = "
apiVersion: v1
kind: Service
metadata: {name: edge, namespace: prod}
spec:
  clusterIP: 10.96.7.9
  externalIPs: [203.0.113.80]
  ports:
  - {name: web, port: 80}
";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Case {
    name: String,
    corefile: String,
    replies: BTreeMap<String, Vec<String>>,
    /// It is not put to CoreDNS.
    #[serde(default)]
    is_only_ours: bool,
}

fn reply(server: SocketAddr, question: &str) -> Vec<String> {
    let mut dig = dig_command();
    dig.args([format!("@{}", server.ip()), format!("-p{}", server.port())]);
    dig.args(["+noall", "+comments", "+answer", "+timeout=30", "+tries=1"]);
    let output = dig.args(question.split(' ')).output().expect("dig");
    let text = String::from_utf8(output.stdout).unwrap();
    let lines = text
        .lines()
        .filter(|it| !it.is_empty() && !it.starts_with(';'));
    let records = Vec::from_iter(lines.map(|line| Vec::from_iter(line.split_whitespace())));
    let line = |words: &Vec<&str>| {
        let data = &words[if words[3] == "SRV" { 6 } else { 4 }..];
        match data.join(" ") {
            // CoreDNS may give its own address a TTL of 0.
            own if own == server.ip().to_string() => format!("{} A own", words[0]),
            data => format!("{} {} {} {data}", words[0], words[1], words[3]),
        }
    };
    match &records[..] {
        [only] if only[3] == "SOA" => vec!["SOA".into()],
        // CoreDNS repeats the records of an endpoint that stands in two slices.
        [first, rest @ .., last] if first[3] == "SOA" && first == last => {
            rest.iter().map(line).sorted().dedup().collect()
        }
        [] if text.contains("status: REFUSED") => vec!["REFUSED".into()],
        _ => vec![text.clone()],
    }
}

impl Case {
    /// Writes the Corefile and its files, and returns the address that it binds.
    fn install(&self, home: &Home, (ip, kubeconfig): (IpAddr, &str)) -> SocketAddr {
        let address = SocketAddr::new(ip, PORT);
        let text = (self.corefile)
            .replace("{$ADDRESS}", &address.ip().to_string())
            .replace("{$PORT}", &PORT.to_string())
            .replace("{$KUBECONFIG}", kubeconfig);
        home.write("Corefile", text);
        home.write("corp.zone", zone("corp.example", 7) + RECORDS);
        std::fs::create_dir(home.path().join("auto")).unwrap();
        for origin in ["a.example", "b.example"] {
            home.write(&format!("auto/db.{origin}"), zone(origin, 7));
        }
        Authority::new().install(home);
        address
    }

    fn mismatches(&self, server: SocketAddr) -> Vec<String> {
        let check = |(question, expected): (&String, &Vec<String>)| {
            let seen = reply(server, question);
            (seen != *expected).then(|| format!("{}: {question}: {seen:?}", self.name))
        };
        self.replies.iter().filter_map(check).collect()
    }
}

/// CoreDNS listens at `ip`.
fn play(ip: IpAddr, kubeconfig: Option<&str>) {
    let mut cases: Vec<Case> = serde_saphyr::from_str(include_str!("cases.yaml")).unwrap();
    cases.retain(|case| case.corefile.contains("{$KUBECONFIG}") == kubeconfig.is_some());
    assert!(!cases.is_empty());
    let kubeconfig = kubeconfig.unwrap_or_default();
    let coredns = std::env::var("BCSDNS_TEST_COREDNS").unwrap_or_default();
    for case in &cases {
        let home = Home::new();
        case.install(&home, (ip, kubeconfig));
        let ours = home.start(&["--conf", "Corefile"]).ready();
        // External addresses are listed after the server is ready.
        wait_for([""; 0], || case.mismatches(ours.dns[0]));
        if !coredns.is_empty() && !case.is_only_ours {
            let home = Home::new();
            let address = case.install(&home, (ip, kubeconfig));
            let _theirs = Process::spawn(command(&coredns).current_dir(home.path()));
            eventually(|| TcpStream::connect(address));
            // On a busy machine it listens before it has listed.
            wait_for([""; 0], || case.mismatches(address));
        }
    }
}

#[test]
#[ignore = "needs dig: run scripts/e2e"]
fn master_files_are_transferred_as_by_coredns() {
    play(own_address(), None);
}

#[test]
#[cfg(target_os = "linux")]
#[ignore = "needs a real API server, dig and network namespaces: run scripts/e2e"]
fn services_are_transferred_as_by_coredns() {
    use crate::support::isolated::{is_inside, shell};
    if !is_inside("transfers::compared::services_are_transferred_as_by_coredns") {
        return;
    }
    // CoreDNS 1.13 needs an address of its own to transfer, and finds none in 127/8 or in `bind`.
    let ip = IpAddr::from([198, 18, 0, 53]);
    shell(&Home::new(), &format!("ip address add {ip}/32 dev lo"));
    let cluster = Cluster::bare();
    cluster.run("create namespace prod");
    cluster.apply(KUBERNETES_MANIFEST);
    cluster.apply(EXPOSED);
    play(ip, Some(&cluster.admin_kubeconfig()));
}
