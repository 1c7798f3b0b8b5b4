//! Files as people save them. Each gives the clean file's answers, or a message that names the cause.

mod master_files;

use crate::support::process::bcsdns;
use crate::support::server::Home;
use crate::support::upstream::Upstream;

const FILES: [(&str, &str); 7] = [
    (
        "Corefile",
        ". {\n hosts hosts {\n  fallthrough\n }\n kubernetes cluster.local\n import parts/*\n}\n",
    ),
    ("parts/forward", "forward . resolv.conf\n"),
    (
        "hosts",
        "192.0.2.1 a.hosts.test # one\n2001:db8::a b.hosts.test\n",
    ),
    ("resolv.conf", "search a.test\nnameserver UPSTREAM\n"),
    (
        "zones/t.test.zone",
        "$ttl 1h\n@ in soa ns me ( 1 2 3\n 4 5 )\nwww a 192.0.2.2\n aaaa 2001:db8::b\n",
    ),
    (
        "zones/a.yaml",
        "apiVersion: v1\nkind: Service\nmetadata: {name: api, namespace: shop}\nspec: {clusterIP: 10.96.0.7, ports: [{name: h, port: 80}]}\n",
    ),
    (
        "zones/b.json",
        "{\"apiVersion\": \"v1\", \"kind\": \"Service\",\n \"metadata\": {\"name\": \"db\"}, \"spec\": {\"clusterIP\": \"10.96.0.8\", \"ports\": [{\"port\": 80}]}}\n",
    ),
];
const ANSWERS: &str = "a.hosts.test A => NOERROR 192.0.2.1
    b.hosts.test AAAA => NOERROR 2001:db8::a
    www.example.org A => NOERROR 198.51.100.1
    www.t.test A => NOERROR 192.0.2.2
    www.t.test AAAA => NOERROR 2001:db8::b
    _h._tcp.api.shop.svc.cluster.local SRV => NOERROR 80 api.shop.svc.cluster.local.
    db.default.svc.cluster.local SRV => NOERROR 80 db.default.svc.cluster.local.";

/// From a file's name and text.
type Editor = fn(&str, &str) -> Vec<u8>;

fn utf16(text: &str) -> Vec<u8> {
    text.encode_utf16().flat_map(u16::to_le_bytes).collect()
}

fn saved(edit: impl Fn(&str, &str) -> Vec<u8>, upstream: &str) -> Home {
    let home = Home::new();
    std::fs::create_dir(home.path().join("parts")).unwrap();
    for (file, text) in FILES {
        home.write(file, edit(file, &text.replace("UPSTREAM", upstream)));
        for backup in ["~", ".bak", ".orig", ".swp"] {
            home.write(&format!("{file}{backup}"), "an older { version");
        }
    }
    home
}

#[test]
fn every_usual_way_to_save_a_file_gives_the_same_answers() {
    let upstream = Upstream::start();
    let editors: [Editor; 11] = [
        |_, text| text.into(),
        |_, text| format!("\u{feff}{text}").into(),
        |_, text| text.replace('\n', "\r\n").into(),
        |_, text| utf16(&format!("\u{feff}{}", text.replace('\n', "\r\n"))),
        |_, text| text.trim_end().into(),
        |file, text| {
            if file.starts_with("zones") {
                text.into()
            } else {
                text.replace('\n', "\r").into()
            }
        },
        |file, text| {
            if file.starts_with("zones") {
                text.into()
            } else {
                text.replace('\n', "\n\u{feff}").into()
            }
        },
        |_, text| text.replace(' ', "\t").into(),
        |_, text| format!("\n{}\n", text.replace('\n', " \n\n")).into(),
        |file, text| {
            if text.contains("forward") || file == "Corefile" {
                text.into()
            } else {
                text.to_uppercase().into()
            }
        },
        |file, text| match file {
            "zones/a.yaml" => {
                format!("---\n---\n{}---\n# end\n", text.replace("80", "'80'")).into()
            }
            _ => text.replace(": 80", ": \"80\"").into(),
        },
    ];
    for (number, edit) in editors.into_iter().enumerate() {
        println!("editor {number}");
        let home = saved(edit, &upstream.flag());
        let server = home.serve_zones(&["--conf", "Corefile"]);
        assert_eq!(server.logged("\"WARN\""), server.logged("this is no pod"));
        server.check(ANSWERS);
    }
}

#[test]
fn what_cannot_be_read_for_certain_is_named() {
    let refuses = |file: &str, edit: Editor, expected: &str| {
        let home = saved(
            |name, text| {
                if name == file {
                    edit(name, text)
                } else {
                    text.into()
                }
            },
            "192.0.2.53",
        );
        let output = bcsdns()
            .current_dir(home.path())
            .args(["check", "--conf=Corefile", "--zones=zones"])
            .output()
            .unwrap();
        let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        let name = file.rsplit('/').next().unwrap();
        assert!(
            !output.status.success() && said.contains(name) && said.contains(expected),
            "{file}: {said}"
        );
    };
    for (file, _) in FILES {
        refuses(file, |_, text| utf16(text), "save it as UTF-8");
    }
    refuses(
        "Corefile",
        |_, text| text.replace("kubernetes", "Kubernetes").into(),
        "did you mean \"kubernetes\"",
    );
    refuses(
        "zones/t.test.zone",
        |_, text| text.replace('\n', "\r").into(),
        "carriage return",
    );
    refuses(
        "zones/t.test.zone",
        |_, text| text.replace("www ", "www\u{a0}").into(),
        "outside ASCII",
    );
    refuses(
        "zones/a.yaml",
        |_, text| text.replace("spec: {", "spec:\n\t{").into(),
        "tab",
    );
    refuses("zones/a.yaml", |_, _| "\n".into(), "empty");
}

#[test]
fn joined_lines_of_a_hosts_file_give_no_name_the_wrong_address() {
    let home = Home::new();
    home.write(
        "hosts",
        "192.0.2.1 a.test192.0.2.2 b.test\n192.0.2.3 c.test ; d.test",
    );
    let server = home.serve_corefile(". {\nhosts hosts\n}");
    server.check("b.test A => SERVFAIL\nc.test A => NOERROR 192.0.2.3\nd.test A => SERVFAIL");
    assert_eq!(server.logged("a line break is missing").len(), 1);
}
