//! `bcsdns top`.

use serde_json::Value;

use super::client::{Output, Target, cell, items, query, say_unanswered};
use super::{Failure, say};

#[derive(clap::Args)]
pub struct Top {
    /// What to rank
    #[arg(default_value = "clients")]
    what: Ranked,
    /// How far back to look, up to 5m [default: 2m]
    #[arg(long, value_name = "DURATION")]
    window: Option<String>,
    /// How many lines to show, up to 256 [default: 20]
    #[arg(long, value_name = "N")]
    limit: Option<String>,
    /// Add up all the members of the group, and their mirrors
    #[arg(long)]
    group: bool,
    #[command(flatten)]
    target: Target,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Ranked {
    Clients,
    /// Each with the client that sent most of its queries, if one did
    Names,
}

const HEADINGS: &str = "CLIENT NAMESPACE POD OWNER QUERIES/S SHARE DENIED FAILED SEARCH-MISSES";

fn row(it: &Value) -> Vec<String> {
    let number = |key: &str| it[key].as_f64().unwrap_or_default();
    let pod = match (&it["pod"], &it["node"]) {
        (Value::Null, node @ Value::String(_)) => format!("node/{}", cell(node)),
        (pod, _) => cell(pod),
    };
    let sender = [
        cell(&it["client"]),
        cell(&it["namespace"]),
        pod,
        cell(&it["owner"]),
    ];
    let rate = format!(
        "{:.*}",
        if number("rate") < 1.0 { 2 } else { 1 },
        number("rate")
    );
    let shares = ["share", "denialShare", "failureShare", "searchMissShare"];
    let shares = shares.map(|key| format!("{:.0}%", 100.0 * number(key)));
    (it.get("name")
        .map(cell)
        .into_iter()
        .chain(sender)
        .chain([rate])
        .chain(shares))
    .collect()
}

impl Top {
    pub fn run(&self) -> Result<(), Failure> {
        let query = query([
            ("window", self.window.clone()),
            ("limit", self.limit.clone()),
            ("group", self.group.then(|| "true".into())),
        ]);
        let it = self.target.fetch(&format!("/v1/top?{query}"))?;
        let (list, first) = match self.what {
            Ranked::Clients => (&it["clients"], None),
            Ranked::Names => (&it["names"], Some("NAME")),
        };
        let headings = first
            .into_iter()
            .chain(HEADINGS.split(' '))
            .map(Into::into)
            .collect();
        (self.target).print(
            &it,
            &[[headings].into_iter().chain(items(list).map(row)).collect()],
        )?;
        if self.target.output == Output::Table && it["watchesPods"] == false {
            say("note: clients are named only by a server that runs with --watch-pods");
        }
        say_unanswered(&it);
        Ok(())
    }
}
