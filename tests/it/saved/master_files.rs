//! Generated master files, read by bcsdns and by BIND. `BCSDNS_TEST_SEED` gives others.

use std::collections::BTreeSet;

use fastrand::Rng;

use crate::support::dns::dig_command;
use crate::support::process::command;
use crate::support::server::Home;

const FILES: usize = 300;
const OWNERS: &str = r"@ www WWW a.b *.w dot\.ted \065bc x-1 _s._tcp 300 in mx";
const RECORDS: &str = r#"A 192.0.2.1|A 192.0.2.2|AAAA 2001:DB8::1|AAAA ::ffff:192.0.2.1|MX 10 mail|MX 0 .|MX 5 @|TXT plain|TXT "two words" "a;b" c|TXT "q\"\\\065\009"|TXT ""|TXT "é"|SRV 1 2 3 www.example.org.|PTR Www|CAA 0 issue "ca.test"|TYPE999 \# 3 ab CDEF|TYPE1 \# 4 c0000203|TYPE998 \# 0|NAPTR 1 2 "u" "E2U+sip" "!^.*$!a!" .|SSHFP 1 1 0123456789abcdef0123456789abcdef01234567|HINFO "a b" c|TLSA 3 1 0 ab cd|HTTPS 1 . alpn=h2,h3 port=8443"#;

fn pick<'a>(random: &mut Rng, list: &'a str, separator: char) -> &'a str {
    random
        .choice(Vec::from_iter(list.split(separator)))
        .unwrap()
}

/// Also says whether TTLs can be compared. Where one set has several, which RFC 2181 forbids, BIND's choice depends on
/// what stands between them.
fn generate(random: &mut Rng, zone: &str) -> (String, bool) {
    let (mut sets, mut last_owner, mut has_one_ttl) = (BTreeSet::new(), "@".to_owned(), true);
    let mut text = String::from(pick(
        random,
        "|$TTL 77\n|$ttl 1h30m ; why\n|; note\n\n",
        '|',
    ));
    let apex = if random.bool() {
        "@".into()
    } else {
        format!("{zone}.")
    };
    text += &format!(
        "{apex} {} SOA ns.example.org. me ( 1 ; serial\n\t1h 2M 1w 55 )\n NS ns.example.org.\n",
        pick(random, "|IN|88|88 IN|in 88", '|')
    );
    for number in 0..random.usize(1..12) {
        let (owner, record) = match random.u8(..12) {
            0 => {
                text += &format!(
                    "$ORIGIN {}\n",
                    pick(random, &format!("sub {zone}. Deep.{zone}."), ' ')
                );
                continue;
            }
            1 => {
                text += &format!("$TTL {}\n", pick(random, "0 5m 1W2d", ' '));
                continue;
            }
            2 => (format!("c{number}"), "CNAME elsewhere.example.org."),
            3 | 4 if !text.ends_with(".org.\n") => (String::new(), pick(random, RECORDS, '|')),
            _ => (pick(random, OWNERS, ' ').into(), pick(random, RECORDS, '|')),
        };
        let (rtype, data) = record.split_once(' ').unwrap();
        if !owner.is_empty() {
            last_owner = owner.to_lowercase();
        }
        has_one_ttl &= sets.insert((last_owner.clone(), rtype.replace("TYPE1", "A")));
        let rtype = if random.bool() {
            rtype.to_lowercase()
        } else {
            rtype.into()
        };
        let data = if random.u8(..5) == 0 {
            format!("( ; (\n {data}\n)")
        } else {
            data.into()
        };
        let (gap, middle) = (
            pick(random, " |\t|  \t", '|'),
            pick(random, "||IN|60|2h IN|IN 60", '|'),
        );
        text += &format!(
            "{owner}{gap}{middle} {rtype}{gap}{data}{}\n",
            pick(random, "||| ;x| ", '|')
        );
    }
    // A slip of the hand.
    if let Some((at, _)) = random
        .choice(Vec::from_iter(text.char_indices()))
        .filter(|_| random.u8(..3) == 0)
    {
        match random.bool() {
            true => drop(text.remove(at)),
            false => text.insert(at, random.choice(*b" .;(\"\\0x\n").unwrap().into()),
        }
    }
    let text = match random.u8(..4) {
        0 => text.replace('\n', "\r\n"),
        1 => text.trim_end().into(),
        _ => text,
    };
    (text, has_one_ttl)
}

/// Records as BIND prints them. Letter case counts only between quotes.
fn records(output: &[u8], with_ttls: bool) -> BTreeSet<String> {
    let text = String::from_utf8_lossy(output);
    let tidy = |line: &str| {
        let mut words = Vec::from_iter(line.split_whitespace());
        if !with_ttls {
            words[1] = "-";
        }
        let line = words.join(" ");
        let (front, quoted) = line.split_at(line.find('"').unwrap_or(line.len()));
        front.to_lowercase() + quoted
    };
    text.lines()
        .filter(|line| !line.is_empty() && !line.starts_with(';'))
        .map(tidy)
        .collect()
}

#[test]
#[ignore = "needs named-checkzone and dig: run scripts/e2e"]
fn a_master_file_is_served_as_bind_reads_it_or_is_reported() {
    let seed = std::env::var("BCSDNS_TEST_SEED").map_or(1, |seed| seed.parse().unwrap());
    let (mut random, home) = (Rng::with_seed(seed), Home::new());
    let zones = Vec::from_iter((0..FILES).map(|n| {
        (
            format!("z{n}.test"),
            generate(&mut random, &format!("z{n}.test")),
        )
    }));
    zones
        .iter()
        .for_each(|(zone, (text, _))| home.write(&format!("zones/{zone}.zone"), text));
    let server = home.serve_zones(&[]);
    let (mut same, mut refused, mut differences) = (0, 0, Vec::new());
    let reports = server.logged("rejected");
    for (zone, (text, with_ttls)) in &zones {
        let mut bind = command("named-checkzone");
        let options = "-q -i none -k ignore -n ignore -m ignore -W ignore -D -o -".split(' ');
        let bind = bind
            .current_dir(home.path())
            .args(options)
            .args([zone, &format!("zones/{zone}.zone")])
            .output()
            .expect("named-checkzone");
        let report = reports
            .iter()
            .find(|line| line["object"] == format!("{zone}.zone"));
        let theirs = records(&bind.stdout, *with_ttls);
        match (bind.status.success(), report) {
            (false, Some(_)) => refused += 1,
            (true, Some(report)) => println!("only bcsdns reports: {}", report["cause"]),
            (false, None) => println!("only BIND refuses: {text:?}"),
            (true, None) => {
                let column = |at| {
                    BTreeSet::from_iter(
                        theirs
                            .iter()
                            .map(|record| record.split(' ').nth(at).unwrap()),
                    )
                };
                let questions = itertools::iproduct!(column(0), Vec::from_iter(column(3)))
                    .map(|(name, rtype)| format!("-q {name} -t {rtype}\n"));
                home.write("questions", String::from_iter(questions));
                let mut dig = dig_command();
                dig.args([
                    "@127.0.0.1",
                    "-p",
                    &server.dns[0].port().to_string(),
                    "+noall",
                    "+answer",
                    "+noidnout",
                    "-f",
                ]);
                let ours = records(
                    &dig.arg(home.path().join("questions"))
                        .output()
                        .expect("dig")
                        .stdout,
                    *with_ttls,
                );
                same += usize::from(ours == theirs);
                differences.extend((ours != theirs).then(|| {
                    format!(
                        "{text}\nonly ours: {:?}\nonly BIND's: {:?}",
                        ours.difference(&theirs).collect::<Vec<_>>(),
                        theirs.difference(&ours).collect::<Vec<_>>()
                    )
                }));
            }
        }
    }
    println!("of {FILES} files, {same} are served as BIND reads them, and both refuse {refused}");
    assert!(differences.is_empty(), "{}", differences.join("\n\n"));
    assert!(same > FILES * 2 / 3 && refused > FILES / 20);
}
