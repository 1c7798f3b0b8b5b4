//! A program that was written against the last release finds all that it could have used.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

use itertools::Itertools;
use serde_json::{Value, json};

use super::{POD_ADDRESS, cluster};
use crate::support::group::Group;
use crate::support::help::Help;
use crate::support::process::{bcsdns, released_bcsdns, released_folder};
use crate::support::server::Server;
use crate::support::upstream::Upstream;
use crate::support::watch::Watch;
use crate::support::{domains, http, repository, wait_for};

/// Each is one thing that a program can rely on, as a line of text.
type Facts = BTreeSet<String>;

/// `least` guards against a reading that finds too little.
#[track_caller]
fn assert_kept(released: Facts, today: Facts, least: usize) {
    println!("{} of the release's, {} today", released.len(), today.len());
    assert!(released.len() >= least, "{released:#?}");
    assert_eq!(Vec::from_iter(released.difference(&today)), [""; 0]);
}

#[test]
#[ignore = "needs the last release: run scripts/released"]
fn every_released_command_flag_and_variable_is_still_there() {
    let facts = |program: fn() -> Command| {
        let of_command = |help: Help| {
            let names = help.flags.into_iter().chain(help.variables);
            names.map(move |name| format!("{} {name}", help.command))
        };
        Facts::from_iter(
            Help::of_every_command(&program)
                .into_iter()
                .flat_map(of_command),
        )
    };
    assert_kept(facts(released_bcsdns), facts(bcsdns), 150);
}

#[test]
#[ignore = "needs the last release: run scripts/released"]
fn every_released_path_under_deploy_is_still_there_and_the_examples_are_unchanged() {
    let folder = released_folder();
    let below = |pattern: &str| {
        let paths = glob::glob(folder.join(pattern).to_str().unwrap()).unwrap();
        let own =
            |path: std::path::PathBuf| repository("").join(path.strip_prefix(&folder).unwrap());
        Vec::from_iter(paths.flatten().map(|path| (path.clone(), own(path))))
    };
    let (manifests, examples) = (below("deploy/**/*"), below("examples/*.rs"));
    assert!(manifests.len() > 30 && examples.len() == 2);
    for (_, today) in manifests {
        assert!(today.exists(), "{today:?}");
    }
    // Other tests build and run today's examples, and so these. To change one, keep its old text as another.
    let today = glob::glob(repository("examples/*.rs").to_str().unwrap()).unwrap();
    let today = Vec::from_iter(today.map(|path| fs::read(path.unwrap()).unwrap()));
    for (released, _) in examples {
        assert!(
            today.contains(&fs::read(&released).unwrap()),
            "{released:?}"
        );
    }
}

/// Adds each field's path, and its type unless it is null.
fn add_fields(facts: &mut Facts, path: &str, value: &Value) {
    facts.insert(path.into());
    let kind = match value {
        Value::Null => return,
        Value::Bool(_) => "boolean",
        Value::Number(_) => "number",
        Value::String(_) => "text",
        Value::Array(items) => {
            (items.iter()).for_each(|item| add_fields(facts, &format!("{path}[]"), item));
            "list"
        }
        Value::Object(fields) => {
            (fields.iter()).for_each(|(key, it)| add_fields(facts, &format!("{path}.{key}"), it));
            "object"
        }
    };
    facts.insert(format!("{path}: {kind}"));
}

/// Each metric's type, and the names of its labels.
fn add_metrics(facts: &mut Facts, text: &str) {
    let label = regex::Regex::new(r#"[{,](\w+)=""#).unwrap();
    for line in text.lines().filter(|line| !line.starts_with("# HELP")) {
        let name = line.split(['{', ' ']).next().unwrap();
        let labels = label.captures_iter(line).map(|it| it[1].to_owned());
        facts.insert(match name {
            "#" => line.into(),
            _ => format!("{name} by {}", labels.sorted().join(", ")),
        });
    }
}

const REQUESTS: &str = "
    GET /
    GET /health
    GET /ready
    GET /v1/status
    GET /v1/status/leader
    GET /v1/explain?name=web.shop.svc.home.bcs.com
    GET /v1/explain?name=api.shop.svc.cluster.local&type=SRV
    GET /v1/explain?name=apo.shop.svc.cluster.local
    GET /v1/explain?name=job.c.bcscustom.com
    GET /v1/explain?name=www.example.org
    GET /v1/explain
    GET /v1/services
    GET /v1/services?limit=1
    GET /v1/pods
    GET /v1/pods?nodeName=n1
    GET /v1/pods?colour=red
    GET /v1/rates
    GET /v1/snapshot
    GET /bcsdns/v1/domains?domain=job.c.bcscustom.com
    GET /bcsdns/v1/domains/subdomains?zone=bcscustom.com
    POST /bcsdns/v1/domains
    PUT /bcsdns/v1/domains
    DELETE /bcsdns/v1/domains/alias?domain=job.c.bcscustom.com&alias=a
    DELETE /bcsdns/v1/domains?domain=job.c.bcscustom.com
    POST /v1/members/a/promote
    POST /v1/members/a/lead
    DELETE /v1/members/nobody
    DELETE /v1/sources/zones
    DELETE /v1/clusters/west";

fn facts_of(server: &Server) -> Facts {
    wait_for("NOERROR 192.0.2.1", || {
        server.ask("web.shop.svc.west.bcs.com")
    });
    wait_for("normal", || server.cluster("west")["state"].clone());
    wait_for(true, || server.get("/v1/pods").1.contains(POD_ADDRESS));
    wait_for(true, || {
        server.json("/v1/rates")["samples"][0] != Value::Null
    });
    let messages = json!([{"alias": "a", "host": "192.0.2.44", "port": 80, "text": "t"}]);
    domains::write(server.http, "job.c", &messages);
    for _ in 0..2 {
        server.check(
            "www.example.org A => NOERROR 198.51.100.1\nnone.shop.svc.cluster.local A => NXDOMAIN",
        );
    }

    let mut facts = Facts::new();
    for request in REQUESTS.lines().skip(1).map(str::trim) {
        let (method, path) = request.split_once(' ').unwrap();
        let body = match (method, path) {
            ("POST" | "PUT", domains::PATH) => domains::body("new.c", &messages),
            _ => String::new(),
        };
        let (status, reply) = http(server.http, method, path, &body).unwrap();
        facts.insert(format!("{request} gives {status}"));
        add_fields(&mut facts, request, &reply.parse().unwrap_or_default());
    }
    for kind in ["services", "pods"] {
        let event = Watch::open(server.http, kind).event().unwrap();
        add_fields(&mut facts, &format!("a watch of {kind}"), &event);
    }
    add_metrics(&mut facts, &server.get("/metrics").1);
    facts
}

#[test]
#[ignore = "needs the last release: run scripts/released"]
fn every_released_route_field_and_metric_is_still_there() {
    let ((_cluster, flags), upstream) = (cluster(), Upstream::start());
    let facts = |program| {
        let mut group = Group::new(&Vec::from_iter(flags.iter().map(String::as_str)));
        group.program = program;
        group.home.write("zones/broken.yaml", "kind: [");
        let more = ["--zones", "zones", "--upstream", &upstream.flag()];
        facts_of(&group.spawn("a", &more).ready())
    };
    assert_kept(facts(released_bcsdns), facts(bcsdns), 600);
}
