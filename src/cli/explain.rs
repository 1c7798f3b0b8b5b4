//! `bcsdns explain`.

use std::net::IpAddr;

use itertools::Itertools;
use serde_json::Value;

use super::client::{Target, cell, items, query};
use super::{Failure, history};

#[derive(clap::Args)]
pub struct Explain {
    /// A whole name, or an address for its PTR record
    name: String,
    /// Such as AAAA or SRV [default: A]
    #[arg(value_name = "TYPE")]
    qtype: Option<String>,
    /// Answer as for a query from this address, which counts for isolation, forwarding, autopath and plugins
    #[arg(long, value_name = "IP")]
    client: Option<IpAddr>,
    /// The answer as it was at a time such as 2026-01-31T12:00:00Z, or as long ago as 10m
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    at: Option<String>,
    #[command(flatten)]
    target: Target,
}

/// The title stands beside the first line.
fn titled(title: &str, lines: impl IntoIterator<Item = String>) -> Vec<Vec<String>> {
    let titles = [title].into_iter().chain(std::iter::repeat(""));
    titles
        .zip(lines)
        .map(|(title, line)| vec![title.into(), line])
        .collect()
}

fn step(step: &Value) -> Vec<Vec<String>> {
    let list =
        |title, key: &str, line: fn(&Value) -> String| titled(title, items(&step[key]).map(line));
    [
        titled("name", [cell(&step["name"])]),
        titled(
            "rule",
            [format!(
                "{}: {}",
                cell(&step["rule"]),
                cell(&step["reason"])
            )],
        ),
        list("objects", "objects", |each| {
            let winner = each
                .get("displacedBy")
                .map(|other| format!(", ignored for {}", cell(other)));
            format!(
                "{} {}{}",
                cell(&each["source"]),
                cell(&each["id"]),
                winner.unwrap_or_default()
            )
        }),
        list("left out", "leftOut", |each| {
            let known = [&each["name"], &each["address"]]
                .into_iter()
                .filter(|value| value.as_str() > Some(""));
            format!("{}: {}", known.map(cell).join(" "), cell(&each["reason"]))
        }),
        list("rejected", "rejected", |each| {
            format!("{}: {}", cell(&each["object"]), cell(&each["cause"]))
        }),
        list("upstreams", "upstreams", |each| {
            format!("{} is {}", cell(&each["address"]), cell(&each["state"]))
        }),
        list("nearest", "nearest", cell),
    ]
    .concat()
}

/// A name can also go while its objects stay, as when its last endpoint stops being ready.
fn gone(change: &Value) -> Vec<Vec<String>> {
    let is_deleted = items(&change["objects"]).any(|each| each["change"] == "delete");
    let time = change.is_object().then(|| history::time(change));
    let lines = time.into_iter().chain(history::objects(change));
    titled(if is_deleted { "deleted" } else { "gone" }, lines)
}

impl Explain {
    pub fn run(&self) -> Result<(), Failure> {
        let query = query([
            ("name", Some(self.name.clone())),
            ("type", self.qtype.clone()),
            ("client", self.client.map(|each| each.to_string())),
            ("at", self.at.clone()),
        ]);
        let it = self.target.fetch(&format!("/v1/explain?{query}"))?;
        let outcome = format!(
            "{} for {} {}",
            if it["dropped"] == true {
                "no reply".into()
            } else {
                cell(&it["rcode"])
            },
            cell(&it["name"]),
            cell(&it["type"])
        );
        let answer = titled(
            "answer",
            [outcome].into_iter().chain(items(&it["answers"]).map(cell)),
        );
        let cause = it["extendedError"].as_object().map(|error| {
            format!(
                "{} (extended error {})",
                cell(&error["text"]),
                cell(&error["code"])
            )
        });
        let answer = [
            titled("at", it.get("at").map(cell)),
            answer,
            titled("cause", cause),
            gone(&it["gone"]),
        ]
        .concat();
        let ages = items(&it["sources"]).map(|each| match &each["ageSeconds"] {
            Value::Null => format!("{} never synced", cell(&each["name"])),
            seconds => format!("{} {seconds} s", cell(&each["name"])),
        });
        let data = [
            titled(
                "age",
                Some(Vec::from_iter(ages).join(", ")).filter(|text| !text.is_empty()),
            ),
            titled("stale", it["stale"].is_string().then(|| cell(&it["stale"]))),
            titled("note", it["restart"].as_object().map(|restart| {
                format!(
                    "this node was restarting from {} to {}, and dates what changed in that time at its end",
                    cell(&restart["after"]),
                    cell(&restart["by"])
                )
            })),
            titled("cache", it["cache"].as_str().map(Into::into)),
            titled(
                "note",
                (it["detached"] == true).then(|| "this node is detached from its group".into()),
            ),
        ];
        let rows = [answer]
            .into_iter()
            .chain(items(&it["steps"]).map(step))
            .chain([data.concat()]);
        let blank = vec![vec![String::new(); 2]];
        let rows = Itertools::intersperse(rows.filter(|rows| !rows.is_empty()), blank);
        self.target.print(&it, &[rows.concat()])
    }
}
