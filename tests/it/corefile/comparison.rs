//! One Corefile under bcsdns and under CoreDNS.

use std::collections::BTreeSet;
use std::net::SocketAddr;

use hickory_server::proto::rr::{Record, RecordType};

use crate::support::coredns::CoreDns;
use crate::support::dns::{self, TRANSPORTS, Transport};
use crate::support::kube::{Cluster, own_address};
use crate::support::server::{Home, Server};
use crate::support::wait_for;

const COREFILE: &str = "
(common) {
    bind {$ADDRESS}
}
. {
    import common
    rewrite name alias.test one.hosts.test
    rewrite name exact shop.example.net api.shop.svc.cluster.local
    rewrite name exact gone.test absent.file.test
    rewrite name suffix .old.test .file.test answer auto
    rewrite name suffix .away.test .outside.test answer auto
    rewrite continue name suffix .first.test .second.test answer auto
    rewrite stop name suffix .second.test .hosts.test answer auto
    hosts hosts {
        192.0.2.3 inline.hosts.test shadowed.file.test
        ttl 77
        fallthrough
    }
    kubernetes cluster.local in-addr.arpa {
        kubeconfig KUBECONFIG c
        fallthrough in-addr.arpa open.svc.cluster.local
    }
    file file.zone file.test
    forward . OUTSIDE {
        except excepted.test
    }
}
corp.test 10.9.0.0/16 {
    import common
    forward . STUB
}
deep.corp.test {
    import common
    hosts hosts deep.corp.test {
        no_reverse
        fallthrough open.deep.corp.test
    }
    forward . OUTSIDE
}
moved.test {
    import common
    rewrite name suffix .moved.test .outside.test answer auto
    forward . STUB
}
bare.test {
    import common
}
logged.test {
    import common
    errors
}
";

const HOSTS: &str = "# A comment.
192.0.2.1 one.hosts.test ALSO.hosts.test # Another.
192.0.2.2\tone.hosts.test
2001:db8::1 one.hosts.test six.hosts.test
192.0.2.4 a.deep.corp.test
";

const ZONE: &str = "$TTL 300
@ SOA ns me 1 7200 1800 86400 300
@ NS ns
@ MX 10 www
ns A 192.0.2.53
www A 192.0.2.10
www A 192.0.2.11
www 60 AAAA 2001:db8::10
www TXT \"a b\" c
shadowed A 192.0.2.12
link CNAME www
out CNAME www.outside.test.
_s._tcp SRV 1 2 3 www
*.wild A 192.0.2.13
a.b.empty A 192.0.2.14
child NS ns.child
ns.child A 192.0.2.54
";

const NAMES: &str = "one.hosts.test also.hosts.test ONE.Hosts.test six.hosts.test inline.hosts.test absent.hosts.test \
    1.2.0.192.in-addr.arpa 3.2.0.192.in-addr.arpa 99.2.0.192.in-addr.arpa 1.0.9.10.in-addr.arpa \
    file.test www.file.test shadowed.file.test link.file.test out.file.test _s._tcp.file.test x.y.wild.file.test \
    b.empty.file.test absent.file.test x.child.file.test \
    alias.test x.alias.test gone.test www.old.test absent.old.test old.test www.away.test one.first.test one.second.test \
    corp.test www.corp.test a.deep.corp.test b.deep.corp.test b.open.deep.corp.test notcorp.test x.bare.test x.logged.test www.moved.test \
    www.outside.test x.excepted.test";
const TYPES: [&str; 9] = ["A", "AAAA", "PTR", "TXT", "MX", "SRV", "CNAME", "NS", "SOA"];
/// The other types of these are the subject of the comparison of Kubernetes names.
const CLUSTER_QUESTIONS: [(&str, &str); 6] = [
    ("shop.example.net", "A"),
    ("shop.example.net", "AAAA"),
    ("api.shop.svc.cluster.local", "A"),
    ("absent.shop.svc.cluster.local", "A"),
    ("absent.open.svc.cluster.local", "A"),
    ("7.0.96.10.in-addr.arpa", "PTR"),
];

/// The code, the answers with their TTLs, and without any, who denies the name or has it.
fn ask(server: SocketAddr, transport: Transport, name: &str, qtype: &str) -> String {
    let reply = dns::send(server, transport, &dns::query(name, qtype));
    let line =
        |r: &Record| format!("{} {} {} {}", r.name, r.ttl, r.record_type(), r.data).to_lowercase();
    let mut lines = BTreeSet::from_iter(reply.answers.iter().map(line));
    if lines.is_empty() {
        let authority = |r: &Record| {
            if r.record_type() == RecordType::SOA {
                format!("soa {}", r.name)
            } else {
                line(r)
            }
        };
        lines.extend(reply.authorities.iter().map(authority));
    }
    format!("{:?} {lines:?}", reply.metadata.response_code)
}

/// Their outcome without the two faults of theirs that the manual lists.
fn corrected(theirs: &str, name: &str, qtype: &str) -> String {
    match (name, qtype) {
        ("one.first.test", _) => theirs.replace("one.second.test", name),
        (_, "TXT" | "SOA") => theirs.replace("soa in-addr.arpa.", "soa ."),
        _ => theirs.into(),
    }
}

/// An upstream that has every name.
fn upstream(address: &str) -> (Server, Home) {
    let home = Home::new();
    home.write(
        "zones/root.zone",
        format!(
            "$ORIGIN .\n$TTL 60\n. SOA ns. me. 1 1 1 1 60\n* A {address}\n* PTR host-{address}.\n"
        ),
    );
    (home.serve_zones(&["--cluster-domain", "unused"]), home)
}

#[test]
#[ignore = "needs a real API server and CoreDNS: run scripts/e2e"]
fn hosts_file_rewrite_stub_domains_and_fallthrough_answer_as_in_coredns() {
    let (home, cluster) = (Home::new(), Cluster::bare());
    cluster.create_service("shop/api", "10.96.0.7");
    let [outside, stub] = ["198.51.100.1", "198.51.100.2"].map(upstream);
    home.write("hosts", HOSTS);
    home.write("file.zone", ZONE);
    let text = COREFILE.replace("KUBECONFIG", &cluster.admin_kubeconfig());
    let text = text
        .replace("OUTSIDE", &outside.0.dns[0].to_string())
        .replace("STUB", &stub.0.dns[0].to_string());
    let theirs = CoreDns::with_corefile(&home, &text);
    let mut command = home.command(&["-conf", "Corefile", "-dns.port", "21053"]);
    let ours = Server::spawn(
        command
            .env_remove("BCSDNS_LISTEN")
            .env("ADDRESS", own_address().to_string()),
    )
    .ready();
    wait_for("NOERROR 10.96.0.7", || {
        dns::ask(
            theirs.address,
            Transport::Udp,
            "api.shop.svc.cluster.local",
            "A",
        )
    });

    let questions = NAMES
        .split_whitespace()
        .flat_map(|name| TYPES.map(|qtype| (name, qtype)));
    let (mut differences, mut outcomes, mut count) = (BTreeSet::new(), BTreeSet::new(), 0);
    let mut same = 0;
    for (name, qtype) in questions.chain(CLUSTER_QUESTIONS) {
        for transport in TRANSPORTS {
            let [ours, theirs] =
                [ours.dns[0], theirs.address].map(|each| ask(each, transport, name, qtype));
            differences.extend(
                (ours != corrected(&theirs, name, qtype))
                    .then(|| format!("{name} {qtype}: {ours}, but CoreDNS has {theirs}")),
            );
            let is_same = ours == theirs;
            outcomes.insert(ours);
            count += 1;
            same += usize::from(is_same);
        }
    }
    println!(
        "{same} of {count} are the same, with {} distinct outcomes",
        outcomes.len()
    );
    assert!(
        differences.is_empty(),
        "{}",
        Vec::from_iter(differences).join("\n")
    );
    assert!(outcomes.len() > 50);
    assert_eq!(count - same, 18);
}
