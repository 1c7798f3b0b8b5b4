//! `bcsdns cache`.

use hyper::Method;
use itertools::Itertools;
use serde_json::Value;

use super::client::{Target, cell, items, query, record_data, say_unanswered, table};
use super::{Failure, counted, say};

#[derive(clap::Args)]
pub struct Cache {
    #[command(subcommand)]
    command: Command,
    /// Ask all the members of the group, and not only the one at --http
    #[arg(long, global = true)]
    group: bool,
    #[command(flatten)]
    target: Target,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Show the cached replies for a name or a domain
    Get {
        #[command(flatten)]
        selection: Selection,
        /// How many replies to show of each node, up to 1000 [default: 100]
        #[arg(long, value_name = "N")]
        limit: Option<String>,
    },
    /// Forget them, so that the next query goes to the upstreams
    Flush(Selection),
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
struct Selection {
    /// One name, with all its types
    name: Option<String>,
    /// This name and all below it; . is every name
    #[arg(long)]
    domain: Option<String>,
}

fn row(it: &Value) -> Vec<String> {
    let ttl = if it["stale"] == true {
        "stale".into()
    } else {
        cell(&it["ttl"])
    };
    let answers = items(&it["answers"]).map(record_data).join(", ");
    let known = ["node", "name", "type", "rcode"].map(|key| cell(&it[key]));
    known.into_iter().chain([ttl, answers]).collect()
}

impl Cache {
    fn path(&self, selection: &Selection, limit: Option<String>) -> String {
        let query = query([
            ("name", selection.name.clone()),
            ("domain", selection.domain.clone()),
            ("limit", limit),
            ("group", self.group.then(|| "true".into())),
        ]);
        format!("/v1/cache?{query}")
    }

    pub fn run(&self) -> Result<(), Failure> {
        match &self.command {
            Command::Get { selection, limit } => {
                let it = self.target.fetch(&self.path(selection, limit.clone()))?;
                let headings = "NODE NAME TYPE RCODE TTL ANSWERS"
                    .split(' ')
                    .map(Into::into);
                let rows = [headings.collect()]
                    .into_iter()
                    .chain(items(&it["items"]).map(row));
                self.target.print(&it, &[rows.collect()])?;
                let shown = items(&it["items"]).count();
                if it["count"] != shown {
                    say(format_args!(
                        "note: these are {shown} of {}",
                        cell(&it["count"])
                    ));
                }
                say_unanswered(&it);
                Ok(())
            }
            Command::Flush(selection) => {
                let it = self
                    .target
                    .json(Method::DELETE, &self.path(selection, None))?;
                (self.target).print(&it, &[table(&it["nodes"], &["node", "flushed"])])?;
                match say_unanswered(&it) {
                    0 => Ok(()),
                    count => Err(format!(
                        "{} may still have the replies",
                        counted(count, "member")
                    )
                    .into()),
                }
            }
        }
    }
}
