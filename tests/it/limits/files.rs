//! Files that `bcsdns check` must refuse.

use super::CAP;
use crate::support::process::limited;
use crate::support::server::Home;

fn assert_refused(file: &str, text: &str, expected: &str) {
    let home = Home::new();
    home.write(file, text);
    let flag = match file {
        "Corefile" => "--conf=Corefile",
        _ => "--zones=zones",
    };
    let mut check = limited(CAP);
    check.current_dir(home.path()).args(["check", flag]);
    let output = check.output().unwrap();
    let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert!(
        output.status.code() == Some(1) && said.contains(expected) && said.len() < 500,
        "{expected}: {} {said:.500}",
        output.status
    );
}

#[test]
fn a_file_past_a_limit_is_refused_with_its_cause() {
    let tenfold = |line: fn(usize, String) -> String, each: fn(usize) -> String| {
        String::from_iter((1..12).map(|n| line(n, each(n - 1).repeat(10))))
    };
    let laughs = "a0: &a0 x\n".to_owned()
        + &tenfold(
            |n, all| format!("a{n}: &a{n} [{all}]\n"),
            |n| format!("*a{n},"),
        );
    let imports = format!("(a0) {{\nlog {}\n}}\n", "a ".repeat(50_000))
        + &tenfold(
            |n, all| format!("(a{n}) {{\n{all}}}\n"),
            |n| format!("import a{n}\n"),
        );
    let repeated = format!(
        "a: &a {}\nb: [{}]\n---\n",
        "x".repeat(10_000),
        "*a,".repeat(100)
    );
    let mappings = |count| format!("{{\"a\": [{}0]}}", "{\"a\": 0},".repeat(count));
    for (file, text, expected) in [
        (
            "zones/a.yaml",
            "#".repeat((64 << 20) + 1),
            "larger than 64 MiB",
        ),
        ("zones/a.yaml", "[".repeat(100_000), "nests over 64 deep"),
        ("zones/a.yaml", "- ".repeat(100_000), "nests over 64 deep"),
        (
            "zones/a.json",
            "{\"a\":".repeat(100_000) + "0" + &"}".repeat(100_000),
            "recursion limit",
        ),
        ("zones/a.yaml", laughs, "aliases repeat too much"),
        (
            "zones/a.yaml",
            repeated.repeat(100),
            "aliases repeat over 1000000 values",
        ),
        ("zones/a.json", mappings(199_000), "the kind is"),
        ("zones/a.json", mappings(1_500_000), "over 1000000 values"),
        (
            "zones/a.yaml",
            format!("a: &a {}\nb: [*a, *a, *a]", mappings(60_000)),
            "over 1000000 values",
        ),
        (
            "zones/a.json",
            format!("[{}0]", "0,".repeat(20_000_000)),
            "over 10000 documents",
        ),
        (
            "zones/a.json",
            "{}\n".repeat(1_000_000),
            "over 10000 documents",
        ),
        (
            "zones/a.zone",
            format!("@ SOA (\n{}", "a\n".repeat(20_000_000)),
            "the record takes over 1 MiB",
        ),
        (
            "zones/a.zone",
            "$INCLUDE a.zone\n".repeat(100),
            "too many includes",
        ),
        (
            "Corefile",
            imports + ". {\nimport a11\n}",
            "too long or too deep",
        ),
        ("Corefile", "a ".repeat(10_000_000), "over 1000000 words"),
        (
            "Corefile",
            "a {\n".repeat(100_000),
            "no block can begin here",
        ),
    ] {
        assert_refused(file, &text, expected);
    }
}

#[test]
fn a_master_file_past_a_limit_is_refused_with_its_cause() {
    let string = "x".repeat(250);
    for (lines, expected) in [
        (
            "$GENERATE 1-2000000000 h$ A 192.0.2.1".into(),
            "over 1048576 records",
        ),
        (
            format!("$GENERATE 1-1000000 h$ TXT {string}"),
            "64 MiB of text",
        ),
        (
            "$GENERATE 1-2 h${0,2000000000} A 192.0.2.1".into(),
            "a width up to 255",
        ),
        (
            "a A x\n".repeat(1_000_000),
            "over 100000 records cannot be read",
        ),
        ("$INCLUDE /dev/zero".into(), "cannot include"),
    ] {
        let zone = format!("@ SOA ns me 1 2 3 4 5\n{lines}\n");
        assert_refused("zones/a.zone", &zone, expected);
    }
}

#[test]
fn a_rule_past_a_limit_is_refused_with_its_cause() {
    let template = |option: &str| format!("template IN A {{\n{option}\n}}");
    let answer = |text: String| template(&format!("answer \"{text}\""));
    let view = |expression: String| format!("view a {{\nexpr {expression}\n}}");
    let lists = (0..4097).map(|n| format!("block net 10.{}.{}.0/24\n", n / 256, n % 256));
    for (rule, expected) in [
        (
            template(&format!("match {}", "a".repeat(10_001))),
            "may have 10000 bytes",
        ),
        (
            template("match ((a{1000}){1000}){1000}"),
            "takes over 4 MiB",
        ),
        (
            template(&format!("match {}a{}", "(".repeat(4000), ")".repeat(4000))),
            "nested",
        ),
        (answer("a".repeat(16_385)), "may have 16384 bytes"),
        (
            answer(format!(
                "{{{{ {}1{} }}}}",
                "(".repeat(8000),
                ")".repeat(8000)
            )),
            "depth",
        ),
        (
            answer("{{if 1}}".repeat(1000) + &"{{end}}".repeat(1000)),
            "depth",
        ),
        (
            view("true || ".repeat(10_000) + "true"),
            "may have 65536 bytes",
        ),
        (
            view("(".repeat(30_000) + "true" + &")".repeat(30_000)),
            "deeper than 64",
        ),
        (view("!".repeat(60_000) + "true"), "deeper than 64"),
        (view("1+".repeat(30_000) + "1 == 1"), "deeper than 64"),
        (format!("acl {{\n{}}}", String::from_iter(lists)), "4096"),
    ] {
        assert_refused("Corefile", &format!(". {{\n{rule}\n}}"), expected);
    }
}
