//! The flags for outside names.

use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::value_parser;
use ipnet::IpNet;

use super::{MAX_TTL, duration};
use crate::forward::{self, CacheOptions, Target};

/// Loopback, and the ranges that are not routed on the internet and that clusters use.
const PRIVATE_NETWORKS: &str = "127.0.0.0/8,10.0.0.0/8,172.16.0.0/12,192.168.0.0/16,\
    100.64.0.0/10,169.254.0.0/16,198.18.0.0/15,240.0.0.0/4,::1/128,fc00::/7,fe80::/10";

#[derive(Debug, Clone, clap::Args)]
#[command(next_help_heading = "Outside names")]
pub struct ForwardingConfig {
    /// Where outside names go: [DOMAIN=]IP[:PORT], also as tcp://… or tls://…[#NAME], or a file in
    /// resolv.conf form; repeat it, or use commas [default: they get REFUSED]
    #[arg(long, env = "BCSDNS_UPSTREAM", value_name = "ADDR|FILE", value_parser = targets)]
    upstream: Vec<Targets>,

    /// The certificates that tls:// upstreams are verified with [default: the system's]
    #[arg(long, env = "BCSDNS_UPSTREAM_CA_FILE", value_name = "FILE")]
    upstream_ca_file: Option<PathBuf>,

    /// The clients that may ask for outside names; repeat it, or use commas [default: loopback and
    /// non-public ranges]
    #[arg(
        long,
        env = "BCSDNS_ALLOW_FORWARDING",
        value_name = "NETWORK",
        value_delimiter = ','
    )]
    #[arg(default_value = PRIVATE_NETWORKS, hide_default_value = true, value_parser = network)]
    allow_forwarding: Vec<IpNet>,

    /// How many questions may wait for one domain's upstreams; more get REFUSED
    #[arg(
        long,
        env = "BCSDNS_MAX_CONCURRENT",
        value_name = "N",
        default_value_t = 1000
    )]
    #[arg(value_parser = value_parser!(u16).range(1..))]
    max_concurrent: u16,

    /// The memory for upstreams' replies; 0 keeps none
    #[arg(
        long,
        env = "BCSDNS_CACHE_SIZE",
        value_name = "MIB",
        default_value_t = 16
    )]
    cache_size: u16,

    /// The longest TTL of an upstream's records, here and for clients
    #[arg(
        long,
        env = "BCSDNS_CACHE_TTL",
        value_name = "SECONDS",
        default_value_t = 3600
    )]
    #[arg(value_parser = value_parser!(u32).range(..=MAX_TTL))]
    cache_ttl: u32,

    /// The same for denials, if it is less
    #[arg(
        long,
        env = "BCSDNS_CACHE_DENIAL_TTL",
        value_name = "SECONDS",
        default_value_t = 30
    )]
    cache_denial_ttl: u32,

    /// How long after its TTL a reply may be served while upstreams fail; 0s for never
    #[arg(long, env = "BCSDNS_SERVE_STALE", value_name = "DURATION")]
    #[arg(default_value = "1h", value_parser = duration)]
    serve_stale: Duration,
}

/// Those of one `--upstream`.
#[derive(Debug, Clone)]
struct Targets(Vec<Target>);

impl ForwardingConfig {
    /// Nothing without an upstream.
    pub fn options(&self, max_sockets: usize) -> Option<forward::Options> {
        let targets = self.upstream.iter().flat_map(|each| each.0.clone());
        let targets: Vec<_> = targets.collect();
        (!targets.is_empty()).then(|| forward::Options {
            targets,
            ca_file: self.upstream_ca_file.clone(),
            clients: self.allow_forwarding.clone(),
            max_concurrent: self.max_concurrent.into(),
            max_sockets,
            cache: CacheOptions {
                bytes: u64::from(self.cache_size) << 20,
                max_ttl: self.cache_ttl,
                max_denial_ttl: self.cache_denial_ttl.min(self.cache_ttl),
                serve_stale: self.serve_stale,
            },
        })
    }
}

fn targets(text: &str) -> Result<Targets, String> {
    let read = |file: &str| match crate::source::read_text(Path::new(file)) {
        Ok(bytes) => Ok(String::from_utf8_lossy(&bytes).into_owned()),
        Err(crate::source::ReadError::Empty) => Ok(String::new()),
        Err(error) => Err(error.to_string()),
    };
    forward::parse_targets(text, read).map(Targets)
}

fn network(text: &str) -> Result<IpNet, &'static str> {
    let text = text.trim();
    let single = |_| text.parse::<IpAddr>().map(IpNet::from);
    let parsed = text.parse().or_else(single);
    parsed.map_err(|_| "expected a network, such as 10.0.0.0/8 or fd00::/8, or one address")
}
