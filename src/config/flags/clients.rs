//! The flags for isolation and the rate limit.

use ipnet::IpNet;

use super::given;
use crate::config::values::network;
use crate::config::{Clients, IsolationMode};

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Clients")]
pub struct ClientFlags {
    /// Heed the annotations bcsdns/visible-to and bcsdns/outside-names of Namespaces; with audit,
    /// only log and count what they would refuse [possible values: enforce, audit, off]
    #[arg(long, env = "BCSDNS_ISOLATION", value_name = "MODE")]
    #[arg(num_args = 0..=1, default_missing_value = "enforce")]
    isolation: Option<IsolationMode>,

    /// The clients that are no pod and see everything, without a rate limit, such as the nodes;
    /// repeat it, or use commas
    #[arg(long, env = "BCSDNS_TRUSTED_CLIENTS", value_name = "NETWORK")]
    #[arg(value_delimiter = ',', value_parser = network)]
    trusted_clients: Vec<IpNet>,

    /// How many queries a second one client may send; more get REFUSED [default: 0, for no limit]
    #[arg(long, env = "BCSDNS_RATE_LIMIT", value_name = "N")]
    rate_limit: Option<u32>,
}

impl From<ClientFlags> for Clients {
    fn from(flags: ClientFlags) -> Self {
        Self {
            isolation: flags.isolation,
            trusted: given(flags.trusted_clients),
            rate_limit: flags.rate_limit,
            were_isolated: false,
        }
    }
}
