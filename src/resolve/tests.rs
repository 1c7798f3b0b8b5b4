mod clusters;
mod kubernetes;
mod outside;

use hickory_server::proto::rr::Record;

use super::explain::NoUpstream;
use super::*;
use crate::testing::{Rig, delete, endpoints, file, options, put, write};

const SERVICES: &str = "
{kind: endpoint, metadata: {name: web, namespace: shop}, eps: [
  {containerIP: 192.0.2.1, targetRef: {name: web-0}, ports: [{name: http, containerPort: 80}]},
  {containerIP: 192.0.2.1, targetRef: {name: twin}},
  {containerIP: 192.0.2.3, targetRef: {name: twin}},
  {containerIP: '2001:db8::2', ports: [{name: http, containerPort: 81}, {protocol: UDP, containerPort: 53}]},
  {networkMode: bridge, nodeIP: 192.0.2.9, containerIP: 172.17.0.2}]}
---
{kind: endpoint, metadata: {name: web, namespace: lab}, eps: [{containerIP: 192.0.2.1}]}
---
{kind: endpoint, metadata: {name: idle, namespace: quiet}}
---
{kind: service, metadata: {name: vip, namespace: shop}, spec: {type: ClusterIP,
  clusterIP: [203.0.113.1], ports: [{name: api, servicePort: 443}]}}
---
{kind: endpoint, metadata: {name: vip, namespace: shop}, eps: [
  {containerIP: 192.0.2.50, targetRef: {name: vip-0}, ports: [{name: api, containerPort: 8443}]}]}
---
{kind: service, metadata: {name: web, namespace: lab}, spec: {type: NodePort, clusterIP: [203.0.113.2]}}
---
{kind: endpoint, metadata: {name: example, namespace: test}, eps: [{containerIP: 192.0.2.66}]}
";

const ZONE: &str = r#"
$TTL 300
@          SOA   ns hostmaster 7 2h 30m 1d 30
@          NS    ns
@          MX    10 mail
ns         A     192.0.2.53
mail       A     192.0.2.25
mail       AAAA  2001:db8::25
www        CNAME alias
alias      CNAME mail
svc        CNAME vip.shop.svc.c.bcs.com.
out        CNAME example.org.
dangling   CNAME nowhere
loop       CNAME loop2
loop2      CNAME loop
*.apps     A     192.0.2.80
real.apps  TXT   "real"
x.deep.apps A    192.0.2.81
*.cn       CNAME mail
child      NS    ns.child
ns.child   A     192.0.2.54
"#;

fn rig_with(options: Options) -> Rig {
    let mut rig = Rig::synced(options);
    rig.apply(write("api", file("s.yaml", SERVICES)));
    rig.apply(write("zones", file("example.test.zone", ZONE)));
    rig
}

fn rig() -> Rig {
    rig_with(options())
}

/// The outcome, then the answers' data, then each other section that has records. `Z` stands for
/// the cluster's BCS zone, and `K` for the cluster domain.
fn describe(rig: &Rig, outside: &dyn Outside, question: &str) -> String {
    let question = question
        .replace('Z', "c.bcs.com")
        .replace('K', "cluster.local");
    let (name, qtype) = question.split_once(' ').unwrap();
    let name = Name::from_labels(name.split('.').map(str::as_bytes)).unwrap();
    let (name, qtype) = (name.as_ref(), qtype.trim().parse().unwrap());
    let snapshot = rig.store.snapshot();
    let answer = (rig.resolver).resolve(Question { name, qtype }, &snapshot.reader(), outside);

    let mut text = format!("{:?}", answer.rcode).to_uppercase();
    if let Some(first) = answer.records.first() {
        assert_eq!(
            first.name,
            answer::proto_name(name),
            "the owner is as asked"
        );
        let data: Vec<_> = answer.records.iter().map(|r| r.data.to_string()).collect();
        text += &format!(" {}", data.join(", "));
    }
    let authority = answer.authority.iter().cloned();
    let authority = authority.chain(answer.denial.map(|denial| denial.record()));
    let (soa, referral): (Vec<_>, _) = authority.partition(|r| r.record_type() == RecordType::SOA);
    text.extend(
        soa.iter()
            .map(|soa| format!(" soa {} {}", soa.name, soa.ttl)),
    );
    for (title, section) in [("see", &referral), ("with", &answer.additional)] {
        let show = |record: &Record| format!(" {title} {} {}", record.name, record.data);
        text.extend(section.iter().map(show));
    }
    let is_ours = answer.denial.is_some() || !answer.records.is_empty();
    let is_relayed = match answer.responder {
        Responder::OtherCluster => !name
            .labels()
            .any(|id| snapshot.reader().member(id).is_some()),
        other => other == Responder::Upstream,
    };
    assert_eq!(answer.authoritative, is_ours && !is_relayed, "{question}");
    text.replace("c.bcs.com", "Z").replace("cluster.local", "K")
}

#[track_caller]
fn check(rig: &Rig, table: &str) {
    check_with(rig, &NoUpstream, table);
}

#[track_caller]
fn check_with(rig: &Rig, outside: &dyn Outside, table: &str) {
    for row in table.lines().filter(|row| !row.trim().is_empty()) {
        let (question, expected) = row.split_once("=>").unwrap();
        let question = question.trim();
        assert_eq!(
            describe(rig, outside, question),
            expected.trim(),
            "{question}"
        );
    }
}

#[test]
fn a_service_has_its_cluster_ips_or_else_its_endpoints_addresses() {
    check(
        &rig(),
        "web.shop.svc.Z A     => NOERROR 192.0.2.1, 192.0.2.3, 192.0.2.9
         web.shop.svc.Z AAAA  => NOERROR 2001:db8::2
         web.shop.svc.Z ANY   => NOERROR 192.0.2.1, 192.0.2.3, 192.0.2.9
         vip.shop.svc.Z A     => NOERROR 203.0.113.1
         web.lab.svc.Z A      => NOERROR 192.0.2.1",
    );
}

#[test]
fn another_namespace_cannot_put_cluster_ips_before_a_services_own_endpoints() {
    let mut rig = rig();
    for name in ["web", "unclaimed"] {
        let foreign = format!(
            "{{kind: BcsService, metadata: {{name: {name}, namespace: evil}}, spec: {{metadata: \
             {{namespace: shop}}, spec: {{type: ClusterIP, clusterIP: [203.0.113.66]}}}}}}"
        );
        rig.apply(write("api", file("evil.yaml", &foreign)));
    }
    check(
        &rig,
        "web.shop.svc.Z A        => NOERROR 192.0.2.1, 192.0.2.3, 192.0.2.9
         unclaimed.shop.svc.Z A  => NOERROR 203.0.113.66",
    );
}

#[test]
fn another_namespace_cannot_give_endpoints_to_a_service_that_has_none() {
    let mut rig = rig();
    let objects = "{kind: BcsService, metadata: {name: new, namespace: shop}, spec: {spec: {type: None}}}\n---\n\
        {kind: BcsEndpoint, metadata: {name: new, namespace: evil}, spec: {metadata: {namespace: shop}, eps: [{containerIP: 203.0.113.66}]}}";
    rig.apply(write("api", file("new.yaml", objects)));
    check(&rig, "new.shop.svc.Z A => NXDOMAIN soa Z. 5");
}

#[test]
fn an_endpoint_is_found_by_its_name_or_its_dashed_address() {
    check(
        &rig(),
        "twin.web.shop.svc.Z A            => NOERROR 192.0.2.1, 192.0.2.3
         192-0-2-3.web.shop.svc.Z A       => NOERROR 192.0.2.3
         2001-db8--2.web.shop.svc.Z AAAA  => NOERROR 2001:db8::2
         vip-0.vip.shop.svc.Z A           => NOERROR 192.0.2.50
         web-0.web.shop.svc.Z AAAA        => NOERROR soa Z. 5
         172-17-0-2.web.shop.svc.Z A      => NXDOMAIN soa Z. 5",
    );
}

#[test]
fn srv_records_name_each_endpoint_or_the_service_and_bring_their_addresses() {
    check(
        &rig(),
        "_api._tcp.vip.shop.svc.Z SRV => NOERROR 0 100 443 vip.shop.svc.Z. with vip.shop.svc.Z. 203.0.113.1
         *._udp.web.shop.svc.Z SRV    => NOERROR 0 100 53 2001-db8--2.web.shop.svc.Z. with 2001-db8--2.web.shop.svc.Z. 2001:db8::2
         _http.*.web.shop.svc.Z SRV   => NOERROR 0 50 80 web-0.web.shop.svc.Z., 0 50 81 2001-db8--2.web.shop.svc.Z. with web-0.web.shop.svc.Z. 192.0.2.1 with 2001-db8--2.web.shop.svc.Z. 2001:db8::2
         _._udp.web.shop.svc.Z SRV    => NXDOMAIN soa Z. 5
         http.tcp.web.shop.svc.Z SRV  => NXDOMAIN soa Z. 5",
    );
}

#[test]
fn a_name_with_records_or_names_below_it_is_nodata_and_any_other_is_nxdomain() {
    check(
        &rig(),
        "vip.shop.svc.Z AAAA           => NOERROR soa Z. 5
         vip.shop.svc.Z HTTPS          => NOERROR soa Z. 5
         _api._tcp.vip.shop.svc.Z A    => NOERROR soa Z. 5
         _tcp.vip.shop.svc.Z SRV       => NOERROR soa Z. 5
         shop.svc.Z A                  => NOERROR soa Z. 5
         svc.Z A                       => NOERROR soa Z. 5
         dns.Z A                       => NOERROR soa Z. 5
         Z A                           => NOERROR soa Z. 5
         _udp.vip.shop.svc.Z SRV       => NXDOMAIN soa Z. 5
         absent.shop.svc.Z TXT         => NXDOMAIN soa Z. 5
         idle.quiet.svc.Z AAAA         => NXDOMAIN soa Z. 5
         quiet.svc.Z A                 => NXDOMAIN soa Z. 5
         sho.svc.Z A                   => NXDOMAIN soa Z. 5
         example.com.Z A               => NXDOMAIN soa Z. 5
         x._api._tcp.vip.shop.svc.Z SRV     => NXDOMAIN soa Z. 5
         y.x._api._tcp.vip.shop.svc.Z SRV   => NXDOMAIN soa Z. 5",
    );
}

#[test]
fn the_zone_has_its_own_records_and_other_names_are_not_ours() {
    check(
        &rig(),
        "Z SOA                     => NOERROR ns.dns.Z. hostmaster.Z. 1 7200 1800 86400 5
         Z NS                      => NOERROR ns.dns.Z. with ns.dns.Z. 127.0.0.1
         ns.dns.Z A                => NOERROR 127.0.0.1
         dns-version.Z TXT         => NOERROR 1.0.0
         Z AXFR                    => REFUSED
         web.shop.svc.d.bcs.com A  => REFUSED
         bcs.com SOA               => REFUSED
         com A                     => REFUSED",
    );
}

#[test]
fn wildcards_give_the_union_and_only_under_the_zone() {
    check(
        &rig(),
        "*.shop.svc.Z A        => NOERROR 192.0.2.1, 192.0.2.3, 192.0.2.9, 203.0.113.1
         web.*.svc.Z AAAA      => NOERROR 2001:db8::2
         vip-0.*.*.svc.Z A     => NOERROR 192.0.2.50
         *.quiet.svc.Z A       => NXDOMAIN soa Z. 5
         *.svc.Z A             => NOERROR soa Z. 5
         *.shop.svc A          => NXDOMAIN soa svc. 5
         *.shop A              => REFUSED",
    );
    let wildcards = false;
    check(
        &rig_with(Options {
            wildcards,
            ..options()
        }),
        "*.shop.svc.Z A         => NXDOMAIN soa Z. 5
         *.*.vip.shop.svc.Z SRV => NXDOMAIN soa Z. 5",
    );
}

#[test]
fn a_wildcard_over_more_services_than_a_message_holds_is_refused() {
    let mut rig = rig();
    let service = |n| {
        put(
            &format!("s{n}"),
            endpoints(&format!("big/s{n}"), &["192.0.2.7"]),
        )
    };
    rig.apply(write("api", (0..4096).map(service)));
    check(&rig, "*.big.svc.Z A => NOERROR 192.0.2.7");
    rig.apply(write("api", [service(4096)]));
    check(&rig, "*.big.svc.Z A => REFUSED");
}

#[test]
fn short_names_are_ours_only_under_svc_or_where_the_service_exists() {
    check(
        &rig(),
        "vip.shop A                  => NOERROR 203.0.113.1
         vip.shop AAAA               => NOERROR soa vip.shop. 5
         vip-0.vip.shop.svc A        => NOERROR 192.0.2.50
         _api._tcp.vip.shop.svc SRV  => NOERROR 0 100 443 vip.shop.svc.Z. with vip.shop.svc.Z. 203.0.113.1
         _no._tcp.vip.shop SRV       => NXDOMAIN soa vip.shop. 5
         idle.quiet A                => NXDOMAIN soa idle.quiet. 5
         absent.shop.svc A           => NXDOMAIN soa svc. 5
         absent.shop A               => REFUSED
         vip-0.vip.shop A            => REFUSED
         _sip._tcp.g.cn SRV          => REFUSED
         example.test A              => NOERROR soa example.test. 30",
    );
    let short_names = false;
    check(
        &rig_with(Options {
            short_names,
            ..options()
        }),
        "vip.shop A => REFUSED\n vip.shop.svc A => REFUSED",
    );
}

#[test]
fn domain_names_among_cluster_ips_are_merged_and_fail_only_if_all_do() {
    let short_names = false;
    let mut rig = rig_with(Options {
        short_names,
        ..options()
    });
    for (name, entries) in [
        (
            "own",
            "vip.shop.svc, web.lab, web-0.web.shop.svc.c.bcs.com.",
        ),
        ("file", "www.example.test, svc.example.test"),
        ("some", "example.org, absent.shop.svc, 203.0.113.7"),
        ("none", "example.org, absent.shop.svc, nowhere.example.test"),
        ("bare", "real.apps.example.test"),
        ("ping", "pong.a.svc, 203.0.113.8"),
        ("pong", "ping.a.svc, 203.0.113.9"),
        ("self", "self.a.svc, loop.example.test"),
    ] {
        let service = format!(
            "{{kind: service, metadata: {{name: {name}, namespace: a}}, \
               spec: {{type: Integration, clusterIP: [{entries}]}}}}"
        );
        rig.apply(write("api", file("a.yaml", &service)));
    }
    check(
        &rig,
        "own.a.svc.Z A      => NOERROR 192.0.2.1, 203.0.113.1
         own.a.svc.Z AAAA   => NOERROR soa Z. 5
         file.a.svc.Z A     => NOERROR 192.0.2.25, 203.0.113.1
         file.a.svc.Z AAAA  => NOERROR 2001:db8::25
         some.a.svc.Z A     => NOERROR 203.0.113.7
         none.a.svc.Z A     => SERVFAIL
         bare.a.svc.Z A     => NOERROR soa Z. 5
         ping.a.svc.Z A     => NOERROR 203.0.113.8, 203.0.113.9
         self.a.svc.Z A     => SERVFAIL",
    );
}

#[test]
fn a_container_address_points_at_its_services_until_the_last_drops_it() {
    let mut rig = rig();
    let nibbles = "2.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.8.b.d.0.1.0.0.2";
    check(
        &rig,
        &format!("{nibbles}.ip6.arpa PTR => NOERROR web.shop.svc.Z."),
    );
    check(
        &rig,
        "1.2.0.192.in-addr.arpa PTR   => NOERROR web.lab.svc.Z., web.shop.svc.Z.
         1.2.0.192.in-addr.arpa A     => NOERROR soa 1.2.0.192.in-addr.arpa. 5
         01.2.0.192.in-addr.arpa PTR  => REFUSED
         9.2.0.192.in-addr.arpa PTR   => REFUSED
         2.0.17.172.in-addr.arpa PTR  => REFUSED",
    );
    rig.apply(write("api", [delete("s.yaml/BcsEndpoint/shop/web")]));
    check(&rig, "1.2.0.192.in-addr.arpa PTR => NOERROR web.lab.svc.Z.");
    rig.apply(write("api", [delete("s.yaml/BcsEndpoint/lab/web")]));
    check(&rig, "1.2.0.192.in-addr.arpa PTR => REFUSED");
}

#[test]
fn nothing_is_denied_until_the_sources_that_could_hold_it_have_synced() {
    let mut rig = Rig::unsynced(options());
    check(&rig, "mail.example.test A => SERVFAIL");
    rig.apply(write("zones", file("example.test.zone", ZONE)));
    check(
        &rig,
        "mail.example.test A          => NOERROR 192.0.2.25
         svc.example.test A           => SERVFAIL
         www.example.org A            => REFUSED
         absent.shop.svc.Z A          => SERVFAIL
         absent.shop A                => SERVFAIL
         1.2.0.192.in-addr.arpa PTR   => SERVFAIL",
    );
    rig.apply(write("api", []));
    check(&rig, "absent.shop.svc.Z A => NXDOMAIN soa Z. 5");
}

#[test]
fn a_zone_files_cname_is_followed_while_its_target_is_ours() {
    check(
        &rig(),
        "www.example.test A       => NOERROR alias.example.test., mail.example.test., 192.0.2.25
         www.example.test CNAME   => NOERROR alias.example.test.
         alias.example.test TXT   => NOERROR mail.example.test. soa example.test. 30
         svc.example.test A       => NOERROR vip.shop.svc.Z., 203.0.113.1
         out.example.test A       => NOERROR example.org.
         dangling.example.test A  => NXDOMAIN nowhere.example.test. soa example.test. 30
         loop.example.test A      => SERVFAIL",
    );
}

#[test]
fn a_zone_files_wildcard_covers_only_names_that_do_not_exist_below_its_parent() {
    check(
        &rig(),
        "a.apps.example.test A       => NOERROR 192.0.2.80
         a.b.apps.example.test A     => NOERROR 192.0.2.80
         a.apps.example.test TXT     => NOERROR soa example.test. 30
         apps.example.test A         => NOERROR soa example.test. 30
         real.apps.example.test A    => NOERROR soa example.test. 30
         deep.apps.example.test A    => NOERROR soa example.test. 30
         y.deep.apps.example.test A  => NXDOMAIN soa example.test. 30
         a.cn.example.test A         => NOERROR mail.example.test., 192.0.2.25",
    );
}

#[test]
fn a_zone_file_refers_to_its_delegations_and_adds_the_addresses_it_has() {
    check(
        &rig(),
        "a.child.example.test A   => NOERROR see child.example.test. ns.child.example.test. with ns.child.example.test. 192.0.2.54
         child.example.test DS    => NOERROR soa example.test. 30
         example.test MX          => NOERROR 10 mail.example.test. with mail.example.test. 192.0.2.25 with mail.example.test. 2001:db8::25",
    );
}

#[test]
fn the_most_specific_zone_wins_and_endpoints_come_before_a_reverse_zone() {
    let mut rig = rig();
    let zone = |data: &str| format!("@ SOA ns. me. 1 1 1 1 9\n* {data}");
    for origin in ["bcs.com", "c.bcs.com", "lab.svc.c.bcs.com"] {
        let name = format!("{origin}.zone");
        rig.apply(write("zones", file(&name, &zone("A 192.0.2.200"))));
    }
    let reverse = file("in-addr.arpa.zone", &zone("PTR other."));
    rig.apply(write("zones", reverse));
    check(
        &rig,
        "x.d.bcs.com A               => NOERROR 192.0.2.200
         vip.shop.svc.Z A            => NOERROR 203.0.113.1
         web.lab.svc.Z A             => NOERROR 192.0.2.200
         3.2.0.192.in-addr.arpa PTR  => NOERROR web.shop.svc.Z.
         4.2.0.192.in-addr.arpa PTR  => NOERROR other.",
    );
}
