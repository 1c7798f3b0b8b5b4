//! `bcsdns history`.

use std::net::IpAddr;

use itertools::Itertools;
use serde_json::Value;

use super::client::{Output, Target, cell, items, query, record_data};
use super::{Failure, say};

/// Of the records in one line.
const SHOWN: usize = 6;

#[derive(clap::Args)]
pub struct History {
    /// A whole name, or an address for its PTR record
    name: String,
    /// Such as SRV or TXT [default: A and AAAA, or what the name's form suggests]
    #[arg(value_name = "TYPE")]
    qtype: Option<String>,
    /// The answers that this address got, which counts for isolation, autopath and plugins
    #[arg(long, value_name = "IP")]
    client: Option<IpAddr>,
    /// How many of the latest changes to show, up to 1000 [default: 100]
    #[arg(long, value_name = "N")]
    limit: Option<String>,
    #[command(flatten)]
    target: Target,
}

fn few(all: impl Iterator<Item = String>) -> String {
    let all = Vec::from_iter(all);
    match all.len().saturating_sub(SHOWN) {
        _ if all.is_empty() => "-".into(),
        0 => all.join(", "),
        more => format!("{} and {more} more", all[..SHOWN].join(", ")),
    }
}

/// The objects of a change, each with what became of it.
pub fn objects(change: &Value) -> impl Iterator<Item = String> {
    items(&change["objects"]).map(|it| {
        let verb = match it["change"].as_str() {
            Some("add") => "added",
            Some("delete") => "deleted",
            _ => "changed",
        };
        format!("{} {} {verb}", cell(&it["source"]), cell(&it["id"]))
    })
}

/// The time of a change, which is a bound if the node was restarting.
pub fn time(change: &Value) -> String {
    match change["restart"].get("after") {
        Some(after) => format!("between {} and {}", cell(after), cell(&change["at"])),
        None => cell(&change["at"]),
    }
}

fn rcode(said: &Value) -> String {
    match said["forwarded"] == true {
        true => "forwarded".into(),
        false => cell(&said["rcode"]),
    }
}

fn row(change: &Value) -> Vec<String> {
    let signed =
        |sign, key: &str| items(&change[key]).map(move |it| format!("{sign}{}", record_data(it)));
    let records = few(signed('+', "added").chain(signed('-', "removed")));
    vec![time(change), rcode(change), records, few(objects(change))]
}

impl History {
    pub fn run(&self) -> Result<(), Failure> {
        let query = query([
            ("name", Some(self.name.clone())),
            ("type", self.qtype.clone()),
            ("client", self.client.map(|each| each.to_string())),
            ("limit", self.limit.clone()),
        ]);
        let it = self.target.fetch(&format!("/v1/history?{query}"))?;
        let headings = "TIME RCODE RECORDS OBJECTS"
            .split(' ')
            .map(Into::into)
            .collect_vec();
        let (earliest, is_cut) = (&it["earliest"], it["hasEarlier"] == true);
        let start = if is_cut {
            "(earlier changes are not shown)"
        } else {
            "(the history begins)"
        };
        let records = few(items(&earliest["answers"]).map(record_data));
        let first = vec![cell(&it["since"]), rcode(earliest), records, start.into()];
        let rows = [headings, first]
            .into_iter()
            .chain(items(&it["changes"]).map(row));
        self.target.print(&it, &[rows.collect()])?;
        if self.target.output == Output::Table && it["leadsOutside"] == true {
            say("note: the name leads to the upstreams, whose replies are in no history");
        }
        Ok(())
    }
}
