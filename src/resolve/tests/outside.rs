//! The rules that need an upstream.

use super::*;

/// Names that start with `no` are absent, and those with `busy` are refused. The rest have one
/// IPv4 address, with a TTL of 2.
struct Upstream;

impl Outside for Upstream {
    fn ask(&self, _: RouteId, question: Question<'_>, _: Origin) -> Option<Answer<'static>> {
        let name = question.name.to_string();
        let rcode = match name {
            _ if name.starts_with("no") => ResponseCode::NXDomain,
            _ if name.starts_with("busy") => ResponseCode::Refused,
            _ => ResponseCode::NoError,
        };
        let data = answer::address_data([198, 51, 100, 7].into());
        let record = Record::from_rdata(answer::proto_name(question.name), 2, data);
        let found = rcode == ResponseCode::NoError && question.qtype == RecordType::A;
        Some(Answer {
            records: found.then_some(record).into_iter().collect(),
            ..Answer::failure(Responder::Upstream, rcode)
        })
    }
}

#[test]
fn what_is_not_ours_goes_upstream_and_nothing_of_ours_does() {
    check_with(
        &rig(),
        &Upstream,
        "g.cn A                     => NOERROR 198.51.100.7
         web.shop.svc.d.bcs.com A   => NOERROR 198.51.100.7
         9.9.0.192.in-addr.arpa A   => NOERROR 198.51.100.7
         no.example.org A           => NXDOMAIN
         busy.example.org A         => REFUSED
         example.org AXFR           => REFUSED
         vip.shop A                 => NOERROR 203.0.113.1
         absent.shop.svc A          => NXDOMAIN soa svc. 5
         example.com.K A            => NXDOMAIN soa K. 5
         absent.example.test A      => NXDOMAIN soa example.test. 30",
    );
}

#[test]
fn a_cname_is_followed_upstream_and_takes_its_targets_outcome() {
    let mut rig = rig();
    for name in ["yes", "no", "busy"] {
        let service = format!(
            "{{apiVersion: v1, kind: Service, metadata: {{name: {name}}}, \
               spec: {{type: ExternalName, externalName: {name}.example.org}}}}"
        );
        rig.apply(write("api", file("a.yaml", &service)));
    }
    check_with(
        &rig,
        &Upstream,
        "out.example.test A        => NOERROR example.org., 198.51.100.7
         yes.default.svc.K A       => NOERROR yes.example.org., 198.51.100.7
         yes.default.svc.K AAAA    => NOERROR yes.example.org.
         no.default.svc.K A        => NXDOMAIN no.example.org.
         busy.default.svc.K A      => SERVFAIL
         busy.default.svc.K CNAME  => NOERROR busy.example.org.",
    );
}

#[test]
fn outside_names_among_cluster_ips_are_merged_and_their_ttl_is_not_raised() {
    let mut rig = rig();
    for (name, entries) in [
        ("some", "example.org, busy.example.org, 203.0.113.7"),
        ("none", "no.example.org, busy.example.org"),
        ("far", "web.shop.svc.d.bcs.com"),
    ] {
        let service = format!(
            "{{kind: service, metadata: {{name: {name}, namespace: a}}, \
               spec: {{type: Integration, clusterIP: [{entries}]}}}}"
        );
        rig.apply(write("api", file("a.yaml", &service)));
    }
    check_with(
        &rig,
        &Upstream,
        "some.a.svc.Z A    => NOERROR 198.51.100.7, 203.0.113.7
         none.a.svc.Z A    => SERVFAIL
         far.a.svc.Z A     => NOERROR 198.51.100.7
         far.a.svc.Z AAAA  => NOERROR soa Z. 5",
    );
    let (name, snapshot) = ("some.a".parse::<Name>().unwrap(), rig.store.snapshot());
    let (name, qtype) = (name.as_ref(), RecordType::A);
    let answer = (rig.resolver).resolve(Question { name, qtype }, &snapshot.reader(), &Upstream);
    assert_eq!(Vec::from_iter(answer.records.iter().map(|r| r.ttl)), [2, 2]);
}

#[test]
fn before_the_first_sync_outside_names_are_forwarded_but_none_that_may_be_ours_is_denied() {
    let mut rig = Rig::unsynced(options());
    rig.apply(write("zones", file("s.yaml", SERVICES)));
    check_with(
        &rig,
        &Upstream,
        "www.example.org A          => NOERROR 198.51.100.7
         no.example.org A           => NXDOMAIN
         example.org A              => NOERROR 198.51.100.7
         example.org AAAA           => NOERROR
         9.9.0.192.in-addr.arpa A   => NOERROR 198.51.100.7
         no.shop A                  => SERVFAIL
         vip.shop A                 => SERVFAIL
         a.shop.svc A               => SERVFAIL
         a.shop.svc.K A             => SERVFAIL",
    );
}
