//! `bcsdns get`.

mod watch;

use std::io::{self, Write};
use std::net::IpAddr;

use serde_json::{Value, json};

use super::Failure;
use super::client::{Target, block_on, cell, items};
use crate::model::Timestamp;

#[derive(clap::Args)]
pub struct Get {
    kind: Kind,
    /// Such as podIP=10.0.0.7, nodeName=a,b, cluster=east, at=2026-01-31T12:00:00Z or just a name. Deleted pods are
    /// shown only with podIP, at or deleted
    #[arg(value_name = "INDEX=VALUE", value_parser = filter)]
    filters: Vec<(String, String)>,
    /// Only these namespaces, with commas between them
    #[arg(short, long, value_name = "NAME")]
    namespace: Option<String>,
    /// As for kubectl; it is the default
    #[arg(short = 'A', long, hide = true)]
    all_namespaces: bool,
    /// A label selector, as for kubectl
    #[arg(short = 'l', long)]
    selector: Option<String>,
    /// Go on to print each change
    #[arg(short, long)]
    watch: bool,
    #[command(flatten)]
    target: Target,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Kind {
    #[value(alias = "service", alias = "svc")]
    Services,
    #[value(alias = "pod")]
    Pods,
}

fn filter(text: &str) -> Result<(String, String), std::convert::Infallible> {
    let (index, value) = text.split_once('=').unwrap_or(("name", text));
    Ok((index.into(), value.into()))
}

fn few<'a>(values: impl Iterator<Item = &'a Value>) -> String {
    match &Vec::from_iter(values.filter(|each| !each.is_null()).map(cell))[..] {
        [] => "-".into(),
        [a, b, rest @ ..] if rest.len() > 1 => format!("{a},{b},+{}", rest.len()),
        all => all.join(","),
    }
}

impl Kind {
    fn path(self) -> &'static str {
        match self {
            Self::Services => "services",
            Self::Pods => "pods",
        }
    }

    fn headings(self) -> Vec<String> {
        let text = match self {
            Self::Services => "NAMESPACE NAME KIND POINTS-AT ENDPOINTS LEFT-OUT",
            Self::Pods => "NAMESPACE NAME PHASE ADDRESSES NODE SERVICES SINCE UNTIL",
        };
        text.split(' ').map(Into::into).collect()
    }
}

impl Get {
    /// The last that `podIP` and `at` ask for, if they ask for any.
    fn asked_tenancy<'a>(&self, pod: &'a Value) -> Option<&'a Value> {
        let values = |key: &'static str| {
            self.filters
                .iter()
                .filter(move |(index, _)| index == key)
                .flat_map(|(_, all)| all.split(','))
        };
        let addresses: Vec<IpAddr> = values("podIP").flat_map(str::parse).collect();
        let at: Option<Timestamp> = values("at").find_map(|text| text.parse().ok());
        let is_asked = |held: &&Value| {
            let has_begun = at.is_none() || cell(&held["since"]).parse().ok() <= at;
            has_begun
                && cell(&held["address"])
                    .parse()
                    .is_ok_and(|address| addresses.contains(&address))
        };
        items(&pod["held"]).filter(is_asked).last()
    }

    fn shows_clusters(&self) -> bool {
        self.filters.iter().any(|(index, _)| index == "cluster")
    }

    fn headings(&self) -> Vec<String> {
        self.shows_clusters()
            .then(|| "CLUSTER".into())
            .into_iter()
            .chain(self.kind.headings())
            .collect()
    }

    fn row(&self, it: &Value) -> Vec<String> {
        let mut row = Vec::from_iter(self.shows_clusters().then(|| cell(&it["cluster"])));
        row.extend([cell(&it["namespace"]), cell(&it["name"])]);
        if self.kind == Kind::Services {
            let targets = items(&it["addresses"])
                .chain(items(&it["aliases"]))
                .chain([&it["externalName"]]);
            let endpoints = items(&it["endpoints"]).map(|each| &each["address"]);
            row.extend([
                cell(&it["kind"]),
                few(targets),
                few(endpoints),
                cell(&it["leftOut"]),
            ]);
        } else {
            let phase = if it["deleted"] == true {
                "Deleted".into()
            } else {
                cell(&it["phase"])
            };
            let asked = self.asked_tenancy(it);
            let held = asked.or(items(&it["held"]).last()).unwrap_or(&Value::Null);
            row.extend([
                phase,
                asked.map_or_else(
                    || few(items(&it["addresses"])),
                    |held| cell(&held["address"]),
                ),
                cell(&it["nodeName"]),
                few(items(&it["services"])),
            ]);
            row.extend([cell(&held["since"]), cell(&held["until"])]);
        }
        row
    }

    fn path(&self, prefix: &str, more: &[(&str, &str)]) -> String {
        let mut query = form_urlencoded::Serializer::new(String::new());
        query.extend_pairs(&self.filters).extend_pairs(more);
        query.extend_pairs(self.namespace.iter().map(|each| ("namespace", each)));
        query.extend_pairs(self.selector.iter().map(|each| ("labelSelector", each)));
        let asks_for_the_past = self
            .filters
            .iter()
            .any(|(index, _)| ["podIP", "at", "deleted"].contains(&&**index));
        if self.kind == Kind::Pods && !asks_for_the_past {
            query.append_pair("deleted", "false");
        }
        format!("{prefix}/{}?{}", self.kind.path(), query.finish())
    }

    pub fn run(&self) -> Result<(), Failure> {
        if self.watch {
            return block_on(watch::follow(self));
        }
        let (mut all, mut next) = (Vec::new(), Some(String::new()));
        while let Some(token) = next {
            let mut page = self
                .target
                .fetch(&self.path("/v1", &[("limit", "5000"), ("continue", &token)]))?;
            all.extend(
                page["items"]
                    .as_array_mut()
                    .map(std::mem::take)
                    .unwrap_or_default(),
            );
            next = page["continue"].as_str().map(Into::into);
            if next.is_none() && page["warning"].is_string() {
                writeln!(io::stderr(), "warning: {}", cell(&page["warning"]))?;
            }
        }
        let rows = [self.headings()]
            .into_iter()
            .chain(all.iter().map(|each| self.row(each)))
            .collect();
        self.target.print(&json!({ "items": all }), &[rows])
    }
}
