use super::*;
use crate::source::parse_file;

const WEB: &str = r#"{"kind": "BcsEndpoint", "metadata": {"name": "web", "namespace": "shop"}, "spec": {"eps": [{"containerIP": "192.0.2.1"}]}}"#;
const BAD: &str = r#"{"kind": "BcsEndpoint", "metadata": {"name": "bad"}, "spec": {"eps": 7}}"#;

fn parse_yaml(file: &str, bytes: &[u8]) -> Contents {
    super::parse_yaml(
        file,
        Input::Bytes(bytes),
        &FileReader::alone(Default::default()),
    )
    .unwrap()
}

fn parse_json(file: &str, bytes: &[u8]) -> Contents {
    super::parse_json(
        file,
        Input::Bytes(bytes),
        &FileReader::alone(Default::default()),
    )
    .unwrap()
}

fn objects(file: &str, text: impl AsRef<[u8]>) -> Vec<Conversion> {
    parse_file(file, text).into_values().collect()
}

fn problems(file: &str, text: impl AsRef<[u8]>) -> Vec<String> {
    let objects = objects(file, text).into_iter();
    objects.filter_map(|each| each.problem).collect()
}

#[test]
fn every_way_to_write_and_save_an_object_gives_the_same_one() {
    let expected = objects("a.json", WEB);
    assert!(matches!(&expected[..], [one] if one.object.is_some() && one.problem.is_none()));
    let block = "---\n# note\n---\nkind: BcsEndpoint\nmetadata:\n  name: web\n  namespace: shop\n\
                 spec:\n  eps:\n  - containerIP: 192.0.2.1\n...\n---\n";
    let utf16 = |unit: fn(u16) -> [u8; 2]| -> Vec<u8> {
        let text = format!("\u{feff}{block}");
        text.encode_utf16().flat_map(unit).collect()
    };
    for (file, text) in [
        ("a.yaml", block.into()),
        (
            "a.yaml",
            block.replace("spec:", "hash: 12e45678\nspec:").into(),
        ),
        (
            "a.yaml",
            block
                .replace(
                    "spec:",
                    &format!("a: &a x\nb: [{}]\nspec:", "*a,".repeat(500)),
                )
                .into(),
        ),
        ("a.YML", block.replace('\n', "\r\n").into()),
        ("a.yaml", format!("\u{feff}{block}").into()),
        ("a.yaml", utf16(u16::to_le_bytes)),
        ("a.yaml", utf16(u16::to_be_bytes)),
        ("a.yaml", format!("items:\n- {WEB}\nkind: List").into()),
        ("a.json", format!("\u{feff}\t[{WEB}]").into()),
        (
            "a.json",
            format!(r#"{{"items": null}} {{"kind": "List", "items": [{WEB}]}}"#).into(),
        ),
    ] {
        let shown = String::from_utf8_lossy(&text).into_owned();
        assert_eq!(objects(file, text), expected, "{shown}");
    }
}

#[test]
fn a_bad_object_is_reported_with_its_line_and_harms_no_other() {
    for (file, text) in [
        ("a.yaml", format!("{WEB}\n---\n{BAD}")),
        ("a.yaml", format!("items:\n- {WEB}\n- {BAD}")),
        ("a.json", format!("{WEB}\n\n{BAD}")),
        ("a.json", format!("{{\"items\": [\n{WEB},\n{BAD}]}}")),
    ] {
        let expected = format!("{file}:3: spec.eps: expected a list, found 7");
        assert_eq!(problems(file, &text), [expected]);
        assert!(objects(file, text).iter().any(|each| each.object.is_some()));
    }
}

#[test]
fn each_number_in_a_list_is_reported_with_its_own_line() {
    let problems = problems("a.json", "{\"items\": [\n5\n,6]}");
    let places = problems.iter().map(|it| it.split(' ').next().unwrap());
    assert_eq!(Vec::from_iter(places), ["a.json:2:", "a.json:3:"]);
}

#[test]
fn a_file_that_does_not_parse_is_reported_with_its_line_and_removes_nothing() {
    let laughs = (1..12).map(|n| format!("l{n}: &l{n} [{}]\n", format!("*l{},", n - 1).repeat(9)));
    for (contents, expected) in [
        (
            parse_yaml("a", format!("{WEB}\n---\na: [}}").as_bytes()),
            "a:3: ",
        ),
        (parse_yaml("a", b"a: 1\nb: caf\xe9"), "a:2: not UTF-8"),
        (parse_yaml("a", b"just words"), "a:1: "),
        (parse_yaml("a", "[".repeat(100_000).as_bytes()), "a:1: "),
        (
            parse_yaml(
                "a",
                format!("l0: &l0 x\n{}", laughs.collect::<String>()).as_bytes(),
            ),
            "a:",
        ),
        (
            parse_json("a", format!("{WEB}\n{{\"a\": }}").as_bytes()),
            "a:2: ",
        ),
        (parse_json("a", "[".repeat(100_000).as_bytes()), "a:1: "),
        (
            parse_json("a", br#"{"spec": 1, "spec": 2}"#),
            r#"a:1: the key "spec" is there twice"#,
        ),
        (
            parse_json("a", br#"{"items": [], "Items": []}"#),
            r#"a:1: the key "Items" is there twice"#,
        ),
        (
            parse_json("a", b"[\n{\"spec\": {\"eps\": [],\n\"eps\": []}}]"),
            r#"a:3: the key "eps" is there twice"#,
        ),
        (
            parse_yaml("a", b"kind: BcsService\nspec: {a: 1}"),
            "a:1: metadata.name is missing",
        ),
        (
            parse_yaml(
                "a",
                b"apiVersion: v1\nkind: Servic\nspec: {clusterIP: None}",
            ),
            "a:1: the kind",
        ),
        (
            parse_yaml("a", b"apiVersion: v4\nkind: servic"),
            "a:1: the kind",
        ),
        (
            parse_yaml("a", b"apiVersion: bkbcs.tencent.com/v2\nkind: BcsServic"),
            "a:1: the kind",
        ),
    ] {
        let conversion = contents.conversions().into_values().next().unwrap();
        assert!(!contents.complete && conversion.object.is_none());
        let problem = conversion.problem.as_ref().unwrap();
        assert!(problem.starts_with(expected), "{problem}");
    }
}

#[test]
fn the_parsers_limits_are_told_apart() {
    let laughs = (1..12).map(|n| format!("l{n}: &l{n} [{}]\n", format!("*l{},", n - 1).repeat(9)));
    let laughs = format!("l0: &l0 x\n{}", String::from_iter(laughs));
    for (text, expected) in [
        ("[".repeat(100_000), ": it nests over 64 deep"),
        ("- ".repeat(100_000), ": it nests over 64 deep"),
        (laughs, ": aliases repeat too much: "),
        (
            "a: 1\na: 2".into(),
            "a.yaml:2: duplicate mapping key: a; is a --- missing?",
        ),
    ] {
        let problem = &problems("a.yaml", text)[0];
        assert!(problem.contains(expected), "{problem}");
    }
}

#[test]
fn a_slip_in_the_layout_is_named() {
    let object = "kind: endpoint\nmetadata:\n  name: a\n";
    assert!(problems("a.yaml", object.repeat(2))[0].ends_with("is a --- missing?"));
    assert!(
        problems("a.yaml", format!("{object}namespace: b"))[0]
            .ends_with("indent it under metadata")
    );
}

#[test]
fn another_kind_is_reported_but_does_not_keep_removed_objects_alive() {
    for (version, kind) in [("v1", "ConfigMap"), ("serving.knative.dev/v1", "Service")] {
        let text = format!("apiVersion: {version}\nkind: {kind}\nmetadata: {{name: a}}");
        let contents = parse_yaml("a", text.as_bytes());
        let problem = contents
            .conversions()
            .into_values()
            .next()
            .unwrap()
            .problem
            .clone();
        let expected = format!(
            "a:1: the kind is {kind:?} of {version:?}; only these of BCS and Kubernetes are read: \
             BcsService, BcsEndpoint, Service, EndpointSlice, Namespace"
        );
        assert_eq!((problem, contents.complete), (Some(expected), true));
    }
}

#[test]
fn names_that_yaml_could_take_for_other_things_are_read_as_written() {
    for name in ["no", "y", "007", "10002", "1e3", "1_000", "true"] {
        let text = format!("kind: endpoint\nmetadata: {{name: {name}}}");
        let conversion = objects("a.yaml", text).remove(0);
        match conversion.object {
            Some(object) => assert_eq!(object.claim().unwrap().name.as_str(), name),
            None => assert!(conversion.problem.unwrap().contains("expected text")),
        }
    }
}

#[test]
fn a_character_between_two_pieces_of_a_long_file_is_whole_and_a_bad_one_has_its_line() {
    for padding in 0..4 {
        let comment = format!("#{}{}\n", " ".repeat(padding), "😀".repeat(40_000));
        let text = [comment.as_bytes(), WEB.as_bytes(), b"\n"].concat();
        assert_eq!(objects("a.yaml", &text), objects("a.yaml", WEB));
        let broken = problems(
            "a.yaml",
            [&text, &b"# \xe9\n"[..], comment.as_bytes()].concat(),
        );
        assert_eq!(broken, ["a.yaml:3: not UTF-8; save the file as UTF-8"]);
    }
}

#[test]
fn a_list_that_breaks_after_good_items_gives_none_of_them() {
    for (file, text) in [
        ("a.json", format!("{{\"items\": [{WEB},\n{{")),
        ("a.yaml", format!("items:\n- {WEB}\n- {{")),
    ] {
        let [only] = &objects(file, text)[..] else {
            panic!("{file}");
        };
        assert!(only.object.is_none() && only.problem.is_some());
    }
}
