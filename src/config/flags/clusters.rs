//! The flags for member clusters.

use std::path::PathBuf;
use std::time::Duration;

use clap::builder::BoolishValueParser;

use crate::config::values::{at_least, duration};
use crate::model::{Label, quoted};

const SCOUT_DEFAULT: Duration = Duration::from_secs(10);
const MIN_SCOUT_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, Default, clap::Args)]
#[command(next_help_heading = "Member clusters")]
pub struct ClusterFlags {
    /// Also serve the clusters that KubeCube Clusters, and Secrets labelled bcsdns/cluster-id, name
    #[arg(long, env = "BCSDNS_WATCH_CLUSTERS", value_parser = BoolishValueParser::new())]
    pub watch_clusters: bool,

    /// Also serve the cluster of this kubeconfig, under this id; repeat it, or use commas
    #[arg(long, env = "BCSDNS_MEMBER_CLUSTER", value_name = "ID=FILE", value_delimiter = ',', value_parser = member)]
    pub member_cluster: Vec<(Label, PathBuf)>,

    /// How long a member that is new to this leader is not judged [default: 10s]
    #[arg(long, env = "BCSDNS_SCOUT_DELAY", value_name = "DURATION", value_parser = duration)]
    scout_delay: Option<Duration>,

    /// How long a member may go without a heartbeat before it is abnormal [default: 10s]
    #[arg(long, env = "BCSDNS_SCOUT_TIMEOUT", value_name = "DURATION")]
    #[arg(value_parser = |text: &str| at_least(MIN_SCOUT_TIMEOUT, text))]
    scout_timeout: Option<Duration>,
}

fn member(text: &str) -> Result<(Label, PathBuf), String> {
    let (id, file) = text
        .split_once('=')
        .filter(|(_, file)| !file.is_empty())
        .ok_or("expected an id, = and a kubeconfig, such as 10003=east.yaml")?;
    Ok((
        id.trim()
            .parse()
            .map_err(|cause| format!("the id {}: {cause}", quoted(id)))?,
        file.into(),
    ))
}

impl ClusterFlags {
    pub fn has_members(&self) -> bool {
        self.watch_clusters || !self.member_cluster.is_empty()
    }

    pub fn scout_delay(&self) -> Duration {
        self.scout_delay.unwrap_or(SCOUT_DEFAULT)
    }

    pub fn scout_timeout(&self) -> Duration {
        self.scout_timeout.unwrap_or(SCOUT_DEFAULT)
    }
}
