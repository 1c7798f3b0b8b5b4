use std::fs;

use super::*;
use crate::source::parse_file;

const HEAD: &str = "$TTL 60\n@ SOA ns hostmaster 1 2 3 4 5\n";

fn convert(text: impl AsRef<[u8]>) -> Conversion {
    parse_file("t.test.zone", text)
        .into_values()
        .next()
        .unwrap()
}

/// The owner, TTL and data of each record but the SOA.
fn records(conversion: &Conversion) -> Vec<(String, u32, Vec<u8>)> {
    let Some(Object::Zone(zone)) = conversion.object.as_deref() else {
        panic!("{conversion:?}");
    };
    let others = zone.records.iter().filter(|record| record.rtype != 6);
    (others.map(|record| (record.owner.to_string(), record.ttl, record.rdata.to_vec()))).collect()
}

#[test]
fn each_form_of_a_record_gives_its_bytes() {
    let cases: [(&str, &str, u32, &[u8]); 13] = [
        ("a A 192.0.2.1", "a.t.test.", 60, &[192, 0, 2, 1]),
        (
            "My_Host in 1h30M a 192.0.2.1 ; note",
            "my_host.t.test.",
            5400,
            &[192, 0, 2, 1],
        ),
        ("\t7 IN A 192.0.2.1", "t.test.", 7, &[192, 0, 2, 1]),
        (
            "$origin s.t.test.\n$ttl 1d\n* A 192.0.2.1",
            "*.s.t.test.",
            86400,
            &[192, 0, 2, 1],
        ),
        ("$ORIGIN s\n@ A 192.0.2.1", "s.t.test.", 60, &[192, 0, 2, 1]),
        (r"a\.b CNAME @", r"a\046b.t.test.", 60, b"\x01t\x04test\0"),
        (
            "a MX 1 MAIL",
            "a.t.test.",
            60,
            b"\0\x01\x04mail\x01t\x04test\0",
        ),
        ("a SRV 1 2 3 .", "a.t.test.", 60, b"\0\x01\0\x02\0\x03\0"),
        (
            "a TXT ( \"x; (y\" ; note\n  \"z\" )",
            "a.t.test.",
            60,
            b"\x05x; (y\x01z",
        ),
        (
            r#"a TXT "\065\"é" @ """#,
            "a.t.test.",
            60,
            b"\x04A\"\xc3\xa9\x01@\0",
        ),
        (r#"a CAA 0 issue "ca""#, "a.t.test.", 60, b"\0\x05issueca"),
        (
            r#"a HTTPS 1 . alpn="h2""#,
            "a.t.test.",
            60,
            b"\0\x01\0\0\x01\0\x03\x02h2",
        ),
        (r"a TYPE999 \# 2 abcd", "a.t.test.", 60, &[0xab, 0xcd]),
    ];
    for (text, owner, ttl, data) in cases {
        for text in [text.to_owned(), format!("{text}\n").replace('\n', "\r\n")] {
            let expected = [(owner.to_owned(), ttl, data.to_vec())];
            assert_eq!(
                records(&convert(format!("{HEAD}{text}"))),
                expected,
                "{text}"
            );
        }
    }
}

#[test]
fn a_missing_ttl_is_the_last_one_given_or_the_soas_and_a_set_shares_its_first() {
    let zone = "@ SOA ns me 1 2 3 4 5m\na A 192.0.2.1\nb 9 A 192.0.2.2\nc A 192.0.2.1\n\
                b 20 A 192.0.2.1\nb A 192.0.2.2";
    let records = records(&convert(zone));
    assert!(records.iter().map(|record| record.1).eq([300, 9, 9, 300]));
    let records = self::records(&convert(zone.replace("@ SOA", "@ 7 SOA")));
    assert!(records.iter().map(|record| record.1).eq([7, 9, 9, 9]));
}

#[test]
fn a_mistake_is_reported_with_its_line() {
    let long_text = format!("a TXT {}", "x".repeat(256));
    for (text, expected) in [
        ("a A 192.0.2.300", "bad A data"),
        ("a A 192.0.2.1 192.0.2.2", "bad A data"),
        ("a A", "bad A data"),
        ("a AA 192.0.2.1", "\"AA\" is not a record type"),
        ("a ANY x", "not a record type"),
        ("a 5x A 192.0.2.1", "\"5x\" is not a time"),
        ("a 4294967295 A 192.0.2.1", "is not a time"),
        ("a CH TXT x", "only the class IN"),
        ("a..b A 192.0.2.1", "bad name"),
        ("a CNAME b..c", "bad name"),
        ("a\u{a0}A 192.0.2.1", "outside ASCII"),
        (r"a A \# 1 00", "bad A data"),
        (r"a TYPE9 \# 2 abcd", "a name in it is damaged"),
        (r"a AFSDB \# 4 0001 00 00", "a name in it is damaged"),
        (r"a MX \# 4 0000 c000", "damaged or compressed"),
        (&long_text, "bad TXT data"),
        ("a TXT \"open", "a quote is never closed"),
        ("a TXT ( x\n\n", "a parenthesis is never closed"),
        ("; note\ra A 192.0.2.1", "a carriage return alone"),
        ("a TXT x )", "was not opened"),
        ("@ CNAME a", "t.test. has a CNAME and other records"),
        ("b SOA ns me 1 2 3 4 5", "a second SOA"),
        ("a DNAME b", "DNAME is not supported"),
        (
            "$GENERATE 1-9 h$ A 192.0.2.$",
            "\"$GENERATE\" is not supported",
        ),
        (
            "$INCLUDE /etc/hosts",
            "must be relative and inside the folder",
        ),
        ("$INCLUDE ../x", "must be relative and inside the folder"),
        ("$INCLUDE missing.inc", "No such file"),
    ] {
        let conversion = convert(format!("{HEAD}{text}"));
        assert_eq!(conversion.object, None, "{text}");
        let problem = conversion.problem.unwrap();
        assert!(
            problem.starts_with("t.test.zone:3: ") && problem.contains(expected),
            "{problem}"
        );
    }
    for (text, expected) in [
        ("a 5 A 192.0.2.1", ":1: the zone has no SOA record"),
        (
            "$ORIGIN t.test\n@ SOA ns me 1 2 3 4 5",
            ":1: the origin \"t.test\" needs a final dot",
        ),
        (
            "@ SOA ns me 1 2 3 4 5\na CNAME b\na CNAME c",
            ":3: a.t.test. has a CNAME and other",
        ),
        ("$INCLUDE t.test.zone", "does a file include itself?"),
    ] {
        let problem = convert(text).problem.unwrap();
        assert!(problem.contains(expected), "{problem}");
    }
}

#[test]
fn a_record_outside_the_zone_is_reported_and_the_rest_is_served() {
    let conversion = convert(format!("{HEAD}a A 192.0.2.1\nb.other. A 192.0.2.2"));
    assert_eq!(records(&conversion).len(), 1);
    let expected = "t.test.zone:4: b.other. is outside t.test.; the rest is served";
    assert_eq!(conversion.problem.unwrap(), expected);
}

#[test]
fn a_delegation_that_hides_a_record_or_lacks_its_glue_is_reported() {
    let sound = "@ NS ns\nlab NS ns.lab\n NS ns.other.\n DS 1 8 1 00112233445566778899aabbccddeeff00112233\n\
                 ns.lab A 192.0.2.1\nself NS self\n AAAA ::1\n";
    assert_eq!(convert(format!("{HEAD}{sound}")).problem, None);
    for (more, expected) in [
        (
            "a A 192.0.2.2\n NS ns",
            "the NS record of a.t.test. hides this A record",
        ),
        (
            "a.lab A 192.0.2.2",
            "the NS record of lab.t.test. hides this A record",
        ),
        (
            "ns.lab TXT x",
            "the NS record of lab.t.test. hides this TXT record",
        ),
        (
            "a.lab NS ns",
            "the NS record of lab.t.test. hides this NS record",
        ),
        (
            "lab NS b.lab",
            "lab.t.test. is delegated to b.lab.t.test., which has no address",
        ),
    ] {
        let conversion = convert(format!("{HEAD}{sound}{more}"));
        assert!(conversion.object.is_some());
        let expected = format!("t.test.zone:10: {expected}; the rest is served");
        assert_eq!(conversion.problem, Some(expected));
    }
}

#[test]
fn a_type_without_a_parser_is_reported_and_the_rest_is_served() {
    let conversion = convert(format!("{HEAD}a SPF \"x\"\nb LOC 52 N 4 E 0m"));
    assert_eq!(
        records(&conversion),
        [("a.t.test.".into(), 60, b"\x01x".into())]
    );
    let problem = conversion.problem.unwrap();
    assert!(
        problem.starts_with("t.test.zone:4: LOC data can be read only as \\#"),
        "{problem}"
    );
}

#[test]
fn an_included_file_has_an_origin_of_its_own() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("x.inc"), "a A 192.0.2.1\n$ORIGIN gone.").unwrap();
    let text = format!("{HEAD}$INCLUDE x.inc sub\nb A 192.0.2.2");
    let contents = parse(
        Some(folder.path()),
        "t.test.zone",
        text.as_bytes(),
        "t.test".parse().ok(),
    );
    let records = records(contents.objects.values().next().unwrap());
    assert!(
        records
            .iter()
            .map(|r| &r.0)
            .eq(["a.sub.t.test.", "b.t.test."])
    );
    assert_eq!(contents.includes, [Path::new("x.inc")]);

    fs::write(folder.path().join("x.inc"), "\n").unwrap();
    let contents = parse(
        Some(folder.path()),
        "t.test.zone",
        text.as_bytes(),
        "t.test".parse().ok(),
    );
    let conversion = contents.objects.into_values().next().unwrap();
    assert!(conversion.object.is_none() && conversion.problem.unwrap().contains("is empty"));
}
