use hickory_server::proto::op::Message;
use hickory_server::proto::rr::RecordType::{self, A, ANY, CNAME, DNAME, HTTPS};

use crate::model::Change;
use crate::source::parse_file;
use crate::testing::answers::{check, explain, rig};
use crate::testing::paths::{Paths, assert_equivalent};
use crate::testing::random::query;
use crate::testing::{file, write};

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
         loop.example.test A      => NOERROR loop2.example.test., loop.example.test.",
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

/// A server with these records in `t.test`, whatever is reported of them.
fn serving(records: &str) -> Paths {
    let (mut rig, text) = (rig(), format!("@ 60 SOA ns me 1 1 1 1 9\n{records}"));
    let (id, conversion) = parse_file("t.test.zone", text).pop_first().unwrap();
    let put = Change::put(&id, &conversion.object.unwrap());
    rig.apply(write("zones", [put]));
    Paths::new(rig, 1 << 20)
}

/// Each row has a name in `t.test`, a type, and the reply's code, answers and additional records.
#[track_caller]
fn check_replies(paths: &mut Paths, rows: &[(&str, RecordType, &str)]) {
    // The second time, the reply comes from the cache.
    for (name, qtype, expected) in rows.iter().chain(rows) {
        let packet = query(&format!("{name}.t.test"), (*qtype).into());
        let bytes = paths.fast(&packet).unwrap();
        assert_equivalent(paths, &packet, &bytes, name);
        let reply = Message::from_vec(&bytes).unwrap();
        assert!(reply.metadata.authoritative, "{name}");
        let mut text = format!("{:?}", reply.metadata.response_code);
        for record in reply.answers.iter().chain(&reply.additionals) {
            text += &format!(" | {} {} {}", record.name, record.ttl, record.record_type());
            text.extend((record.record_type() == CNAME).then(|| format!(" {}", record.data)));
        }
        assert_eq!(text.replace(".t.test.", ""), *expected, "{name} {qtype}");
    }
}

#[test]
#[rustfmt::skip]
fn a_dname_gives_each_name_below_it_a_cname_as_rfc_6672_has_it() {
    let label = "x".repeat(60);
    let mut paths = serving(&format!(
        "$TTL 60\nold 7 DNAME new\nold A 192.0.2.1\nhidden.old A 192.0.2.2\nwww.new A 192.0.2.3\n\
         shop DNAME shop.svc.c.bcs.com.\nout DNAME example.org.\n*.w DNAME new\n\
         long DNAME {label}.{label}.{label}.{label}."
    ));
    check_replies(&mut paths, &[
        ("www.old", A, "NoError | old 7 DNAME | www.old 7 CNAME www.new | www.new 60 A"),
        ("www.old", CNAME, "NoError | old 7 DNAME | www.old 7 CNAME www.new"),
        ("www.old", ANY, "NoError | old 7 DNAME | www.old 7 CNAME www.new"),
        ("www.old", DNAME, "NoError | old 7 DNAME | www.old 7 CNAME www.new"),
        ("hidden.old", A, "NXDomain | old 7 DNAME | hidden.old 7 CNAME hidden.new"),
        ("old", A, "NoError | old 60 A"),
        ("old", DNAME, "NoError | old 7 DNAME"),
        ("a.b.out", A, "NoError | out 60 DNAME | a.b.out 60 CNAME a.b.example.org."),
        ("vip.shop", A, "NoError | shop 60 DNAME | vip.shop 60 CNAME vip.shop.svc.c.bcs.com. \
                         | vip.shop.svc.c.bcs.com. 5 A"),
        ("www.a.w", A, "NoError"),
        ("a.w", DNAME, "NoError | a.w 60 DNAME"),
        ("www.*.w", A, "NoError | *.w 60 DNAME | www.*.w 60 CNAME www.new | www.new 60 A"),
        ("ten-letter.long", A, "YXDomain | long 60 DNAME"),
    ]);
    assert!(explain(&paths.rig, "www.old.t.test A")[0].ends_with("has a DNAME record above it."));

    check_replies(&mut serving("@ DNAME example.test."), &[
        ("ns", A, "NoError | t.test. 60 DNAME | ns 60 CNAME ns.example.test. | ns.example.test. 300 A"),
        ("", A, "NoError"),
    ]);
}

#[test]
#[rustfmt::skip]
fn a_circle_within_a_zone_is_answered_with_the_chain_so_far() {
    let label = "x".repeat(60);
    let mut paths = serving(&format!("*.w CNAME x.w\ngrow DNAME more.grow\nfast DNAME {label}.fast"));
    check_replies(&mut paths, &[
        ("a.w", A, "NoError | a.w 60 CNAME x.w | x.w 60 CNAME x.w"),
        ("x.w", A, "NoError | x.w 60 CNAME x.w"),
        ("a.grow", A, "NoError | grow 60 DNAME | a.grow 60 CNAME a.more.grow"),
        ("a.fast", A, &format!("NoError | fast 60 DNAME | a.fast 60 CNAME a.{label}.fast")),
    ]);
    assert!(explain(&paths.rig, "a.w.t.test A")[0].contains("It leads in a circle"));
}

#[test]
fn what_only_looks_like_a_circle_is_followed_into_the_closer_zone() {
    let mut rig = rig();
    let zone = "@ SOA ns. me. 1 1 1 1 9\n* CNAME vip.shop.svc.c";
    rig.apply(write("zones", file("bcs.com.zone", zone)));
    check(&rig, "a.bcs.com A => NOERROR vip.shop.svc.Z., 203.0.113.1");
}

#[test]
fn a_service_binding_comes_with_the_addresses_of_its_target() {
    check_replies(
        &mut serving("a HTTPS 1 b key19=x\nb A 192.0.2.1"),
        &[("a", HTTPS, "NoError | a 60 HTTPS | b 60 A")],
    );
}
