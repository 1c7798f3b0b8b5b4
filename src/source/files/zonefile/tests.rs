mod providers;

use std::fs;

use super::*;
use crate::model::Zone;
use crate::source::parse_file;

const HEAD: &str = "$TTL 60\n@ SOA ns hostmaster 1 2 3 4 5\n";

fn parse(folder: Option<&Path>, file: &str, text: &str, name: ZoneName) -> Contents {
    super::parse(folder, file, Input::Bytes(text.as_bytes()), name).unwrap()
}

fn convert(text: impl AsRef<[u8]>) -> Conversion {
    parse_file("t.test.zone", text)
        .into_values()
        .next()
        .unwrap()
}

fn zone(conversion: &Conversion) -> &Zone {
    match conversion.object.as_deref() {
        Some(Object::Zone(zone)) => zone,
        _ => panic!("{conversion:?}"),
    }
}

/// `text` gives the records of `plain`, which has no flaw. Returns what is reported.
#[track_caller]
fn assert_same(text: &str, plain: &str) -> String {
    let (ours, expected) = (convert(text), convert(plain));
    assert_eq!(expected.problem, None);
    assert_eq!(zone(&ours), zone(&expected), "{text}: {:?}", ours.problem);
    ours.problem.unwrap_or_default()
}

/// The owner, TTL and data of each record but the SOA.
fn records(conversion: &Conversion) -> Vec<(String, u32, Vec<u8>)> {
    let others = zone(conversion)
        .records()
        .iter()
        .filter(|record| record.rtype != 6);
    (others.map(|record| (record.owner.to_string(), record.ttl, record.rdata.to_vec()))).collect()
}

#[test]
fn each_form_of_a_record_gives_its_bytes() {
    let cases: [(&str, &str, u32, &[u8]); 19] = [
        ("a 2147483648 A 0.0.0.0", "a.t.test.", 0, &[0; 4]),
        ("a CLASS1 A 0.0.0.0", "a.t.test.", 60, &[0; 4]),
        ("\"a b\" A 0.0.0.0", r"a\032b.t.test.", 60, &[0; 4]),
        ("a TXT é", "a.t.test.", 60, b"\x02\xc3\xa9"),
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
        (r"a TYPE65305 \# 2 abcd", "a.t.test.", 60, &[0xab, 0xcd]),
        (r"a MX \# 5 0041 014100", "a.t.test.", 60, b"\0A\x01a\0"),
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
fn every_type_gives_the_bytes_that_bind_makes_of_it() {
    let text = include_str!("../../../../tests/cases/record-types.zone");
    let lines = Vec::from_iter(text.lines().skip_while(|line| !line.is_empty()).skip(1));
    assert!(lines.len() > 200);
    for [own, generic] in lines.as_chunks().0 {
        let owner = own.split(' ').next().unwrap();
        let problem = assert_same(&format!("{HEAD}{own}"), &format!("{HEAD}{owner}{generic}"));
        assert!(problem.is_empty(), "{problem}");
    }
}

#[test]
fn generate_makes_the_records_that_bind_makes() {
    let text = include_str!("../../../../tests/cases/generate.zone");
    let written = text.lines().filter_map(|line| line.strip_prefix(";= "));
    let written = Vec::from_iter(written).join("\n");
    let plain =
        format!("$TTL 60\n@ SOA ns.other.test. me 1 2 3 4 5\n NS ns.other.test.\n{written}");
    assert_eq!(assert_same(text, &plain), "");
    // CoreDNS needs no quotes.
    let unquoted = format!("{HEAD}$GENERATE 1-1 a MX $ m$");
    assert_eq!(assert_same(&unquoted, &format!("{HEAD}a MX 1 m1")), "");
}

#[test]
fn a_generated_record_that_is_bad_costs_no_other() {
    let problem = assert_same(
        &format!("{HEAD}$GENERATE 255-300 h$ A 192.0.2.$"),
        &format!("{HEAD}h255 A 192.0.2.255"),
    );
    let expected = "t.test.zone:3: bad A data \"192.0.2.256\": expected an IPv4 address, found \
                    \"192.0.2.256\" (and 44 more); the rest is served";
    assert_eq!(problem, expected);
}

#[test]
fn a_record_that_cannot_be_served_is_reported_with_its_line_and_the_rest_is_served() {
    let long = "x".repeat(256);
    let (long_string, long_data) = (format!("a HINFO {long} b"), long.repeat(256));
    let long_data = format!("a TXT {long_data}");
    for (text, expected) in [
        ("a A 192.0.2.300", "expected an IPv4 address"),
        ("a A 192.0.2.1 192.0.2.2", "is one word too many"),
        ("a A", "an IPv4 address is missing"),
        ("a AA 192.0.2.1", "\"AA\" is not a record type"),
        ("a ANY x", "not a record type"),
        ("a 5x A 192.0.2.1", "\"5x\" is not a time"),
        ("a 4294967296 A 192.0.2.1", "is not a time"),
        ("a CH TXT x", "only the class IN"),
        ("a..b A 192.0.2.1\n AAAA ::1", "bad name"),
        ("a CNAME b..c", "bad name"),
        ("a\u{a0}A 192.0.2.1", "outside ASCII"),
        ("a TXT “b c”", "outside ASCII"),
        ("a CNAME bücher", "outside ASCII"),
        (r"a TXT \256", "escapes"),
        (r"a A \# 1 00", "bad A data"),
        (r"a A \# 4 00", "it has 1 bytes, not 4"),
        (r"a TYPE9 \# 2 abcd", "a name in it is damaged"),
        (r"a AFSDB \# 4 0001 00 00", "a name in it is damaged"),
        (r"a MX \# 4 0000 c000", "damaged or compressed"),
        ("a TYPE999 x", r"only as \# LENGTH HEX"),
        (&long_string, "at most 255 bytes"),
        (&long_data, "over 65,535 bytes"),
        ("a LOC 91 N 4 E 0", "expected a latitude"),
        ("a LOC 52 60 N 4 E 0", "expected a latitude"),
        ("a LOC 52 N 4 0m", "a longitude such as"),
        ("a LOC 52 N 4 E 0 100000000m", "a length up to"),
        ("a DNSKEY 256 3 RSA AwEAAQ==", "an algorithm"),
        ("a SSHFP 1 1 abc", "pairs of hexadecimal digits"),
        ("a EUI48 00-00-5e", "an address such as"),
        ("a APL 2:192.0.2.0/24", "a prefix"),
        ("a RRSIG A 8 1 1 20301301000000 1 1 . AA==", "a date"),
        ("a HTTPS 1 . port=1 key3=ab", "key3 is there twice"),
        ("a HTTPS 1 . mandatory=port", "key3 is needed"),
        ("a HTTPS 1 . alpn=h2,", "a parameter"),
        ("a HTTPS 1 . key4=abc", "bad HTTPS data"),
        ("@ CNAME a", "t.test. has a CNAME and other records"),
        ("$GENERATE 9-1 h$ A 192.0.2.$", "is not a range"),
        ("$GENERATE 1-9/0 h$ A 192.0.2.$", "is not a range"),
        ("$GENERATE 1-9 h$ A", "expected: $GENERATE"),
        ("$GENERATE 1-9 h${0,3,q} TXT x", "found \"${0,3,q}\""),
        ("$GENERATE 1-9 h${0,256} TXT x", "a width up to 255"),
        ("$GENERATE 1-9 h${0 TXT x", "found \"${0\""),
        ("$GENERATE 1-9 h$ TXT \"(\"", "never closed"),
        ("$GENERATE 0-2147483647 h$ TXT x", "over 1048576 records"),
        ("$GENERATE 1-999999 h TXT ${0,255}", "64 MiB of text"),
    ] {
        let rest = "\nz A 192.0.2.1";
        let problem = assert_same(&format!("{HEAD}{text}{rest}"), &format!("{HEAD}{rest}"));
        assert!(
            problem.starts_with("t.test.zone:3: ") && problem.contains(expected),
            "{expected}: {problem}"
        );
    }
}

#[test]
fn the_first_ten_flaws_are_reported_each_with_its_line() {
    let problem = assert_same(&format!("{HEAD}{}", "a A x\n".repeat(12)), HEAD);
    assert!((3..13).all(|line| problem.contains(&format!("t.test.zone:{line}: "))));
    assert!(problem.ends_with("(and 2 more); the rest is served"));
}

#[test]
fn of_records_that_exclude_each_other_the_first_alias_is_served() {
    for (text, served, expected) in [
        ("a CNAME c\na CNAME b", "a CNAME c", ":4: a.t.test. can"),
        ("a DNAME c\na DNAME b", "a DNAME c", "only one DNAME"),
        ("a TXT x\na CNAME b", "a CNAME b", "this TXT record is left"),
        ("a CNAME b\na NS b.", "a NS b.", "this CNAME record is left"),
    ] {
        let problem = assert_same(&format!("{HEAD}{text}"), &format!("{HEAD}{served}"));
        assert!(problem.contains(expected), "{problem}");
    }
    let signed = convert(format!("{HEAD}a CNAME b\n CNAME B\n NSEC b CNAME"));
    assert_eq!((records(&signed).len(), signed.problem), (2, None));
}

#[test]
fn a_file_whose_structure_is_broken_is_rejected_with_its_line() {
    for (text, expected) in [
        ("a TXT \"open", "a quote is never closed"),
        ("a TXT ( x\n\n", "a parenthesis is never closed"),
        ("; note\ra A 192.0.2.1", "a carriage return alone"),
        ("a TXT x )", "was not opened"),
        ("b SOA ns me 1 2 3 4 5", "a second SOA"),
        ("$ORIGN b", "is none of $ORIGIN"),
        ("$ORIGIN a..b", "bad name"),
        ("$TTL soon", "is not a time"),
        ("$INCLUDE /etc/hosts", "must be inside the folder"),
        ("$INCLUDE ../x", "must be inside the folder"),
        ("$INCLUDE missing.inc", "No such file"),
        ("$GENERATE 1-9000 h$ WKS 192.0.2.1 6 65535", "over 64 MiB"),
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
            "\n@ SAO ns me 1 2 3 4 5",
            ":2: \"SAO\" is not a record type",
        ),
        ("@ SOA ns me 1 2 3 4", ":1: bad SOA data"),
        (
            "$ORIGIN u.test\n@ SOA ns me 1 2 3 4 5",
            ":1: the origin \"u.test\" needs a final dot",
        ),
        ("$INCLUDE t.test.zone", "does a file include itself?"),
        (&"x\n".repeat(100_001), "over 100000 records cannot be read"),
    ] {
        let conversion = convert(text);
        let problem = conversion.problem.unwrap();
        assert!(
            conversion.object.is_none() && problem.contains(expected),
            "{problem}"
        );
    }
}

#[test]
fn a_mistyped_edit_keeps_the_records_that_it_may_have_meant_and_no_others() {
    let [a, text, b] = ["a A 192.0.2.1\n", "a TXT x\n", "b A 192.0.2.2\n"];
    let last = zone(&convert([HEAD, a, text, b].concat())).clone().into();
    let new = "c A 192.0.2.3\n";
    for (edit, served) in [
        ("a A 192.0.2\na TXT y\n", &[a, "a TXT y\n"][..]),
        ("a A 192.0.2\na MX 1 b\n", &[a, "a MX 1 b\n"]),
        ("a A 192.0.2\na A 192.0.2.9\n", &["a A 192.0.2.9\n"]),
        ("a A 192.0.2\na CNAME c\n", &["a CNAME c\n"]),
        ("a CNAME c..d\n", &[a, text]),
        ("b AA 192.0.2.2\n", &[b]),
        ("b ALIAS c\n", &[]),
        // Any record may be missing.
        (" b A 192.0.2.2\n", &[a, text, b]),
        ("TXT x\n", &[a, text, b]),
        ("a..A 192.0.2.1\n", &[a, text, b]),
        ("a A 192.0.", &[a, text, b]),
    ] {
        let text = [HEAD, new, edit].concat();
        let name = ZoneName::Suggested("t.test".parse().ok());
        let contents = parse(None, "t", &text, name);
        let read = contents.conversions().into_values().next().unwrap();
        let restored = contents.unread.restore(zone(&read), &last, None);
        let expected = convert([HEAD, new, &served.concat()].concat());
        assert_eq!(
            restored.as_ref().unwrap_or(zone(&read)),
            zone(&expected),
            "{edit}"
        );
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
            "a.d A 192.0.2.2\nd DNAME e",
            "the DNAME record of d.t.test. hides this A record",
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
fn an_included_file_has_an_origin_of_its_own() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("x.inc"), "a A 192.0.2.1\n$ORIGIN gone.").unwrap();
    let text = format!("{HEAD}$INCLUDE x.inc sub\nb A 192.0.2.2");
    let contents = parse(
        Some(folder.path()),
        "t.test.zone",
        &text,
        ZoneName::Given("t.test".parse().unwrap()),
    );
    let records = records(contents.conversions().values().next().unwrap());
    assert!(
        records
            .iter()
            .map(|r| &r.0)
            .eq(["a.sub.t.test.", "b.t.test."])
    );
    let seen = fingerprint(&folder.path().join("x.inc"));
    assert_eq!(contents.includes, [("x.inc".into(), seen)]);

    fs::write(folder.path().join("x.inc"), "\n").unwrap();
    let contents = parse(
        Some(folder.path()),
        "t.test.zone",
        &text,
        ZoneName::Given("t.test".parse().unwrap()),
    );
    let conversion = contents.conversions().into_values().next().unwrap();
    assert!(conversion.object.is_none() && conversion.problem.unwrap().contains("is empty"));
}

#[test]
fn an_included_file_may_have_a_whole_path_inside_the_folder() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("x.inc"), "a A 192.0.2.1").unwrap();
    let is_read = |path: &str| {
        let text = format!("{HEAD}$INCLUDE {}{path}", folder.path().display());
        let name = ZoneName::Suggested("t.test".parse().ok());
        let contents = parse(Some(folder.path()), "t", &text, name);
        contents
            .conversions()
            .values()
            .all(|each| each.problem.is_none())
    };
    let around = format!("/../{}/x.inc", folder.path().file_name().unwrap().display());
    assert_eq!(["/x.inc", &around].map(is_read), [true, false]);
}
