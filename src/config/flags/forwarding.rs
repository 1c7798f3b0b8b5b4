//! The flags for outside names.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::value_parser;
use ipnet::IpNet;

use super::set;
use crate::config::values::{duration, file_text, network, ttl};
use crate::config::{Config, Forwarding, ServerBlock};
use crate::forward::{self, Address, CachePolicy, Target};
use crate::model::Name;

#[derive(Debug, Clone, Default, clap::Args)]
#[command(next_help_heading = "Outside names")]
pub struct ForwardingFlags {
    /// Where outside names go: [DOMAIN=]IP[:PORT], also as tcp://… or tls://…[#NAME], or a file in
    /// resolv.conf form; repeat it, or use commas [default: they get REFUSED]
    #[arg(long, env = "BCSDNS_UPSTREAM", value_name = "ADDR|FILE", value_parser = targets)]
    pub upstream: Vec<Targets>,

    /// The certificates that tls:// upstreams are verified with [default: the system's]
    #[arg(long, env = "BCSDNS_UPSTREAM_CA_FILE", value_name = "FILE")]
    upstream_ca_file: Option<PathBuf>,

    /// The clients that may ask for outside names; repeat it, or use commas [default: loopback and
    /// non-public ranges]
    #[arg(long, env = "BCSDNS_ALLOW_FORWARDING", value_name = "NETWORK")]
    #[arg(value_delimiter = ',', value_parser = network)]
    allow_forwarding: Vec<IpNet>,

    /// How many questions may wait for one domain's upstreams; more get REFUSED [default: 1000]
    #[arg(long, env = "BCSDNS_MAX_CONCURRENT", value_name = "N")]
    #[arg(value_parser = value_parser!(u16).range(1..))]
    max_concurrent: Option<u16>,

    /// The memory for upstreams' replies; 0 keeps none [default: 16]
    #[arg(long, env = "BCSDNS_CACHE_SIZE", value_name = "MIB")]
    cache_size: Option<u16>,

    /// The longest TTL of an upstream's records, here and for clients [default: 3600]
    #[arg(long, env = "BCSDNS_CACHE_TTL", value_name = "SECONDS", value_parser = ttl)]
    cache_ttl: Option<u32>,

    /// The same for denials, if it is less [default: 30]
    #[arg(long, env = "BCSDNS_CACHE_DENIAL_TTL", value_name = "SECONDS", value_parser = ttl)]
    cache_denial_ttl: Option<u32>,

    /// How long after its TTL a reply may be served while upstreams fail; 0s for never [default: 1h]
    #[arg(long, env = "BCSDNS_SERVE_STALE", value_name = "DURATION", value_parser = duration)]
    serve_stale: Option<Duration>,
}

/// Those of one `--upstream`.
#[derive(Debug, Clone)]
pub struct Targets(Vec<Target>);

pub fn targets(text: &str) -> Result<Targets, String> {
    let read = |file: &str| file_text(Path::new(file)).map_err(|error| error.to_string());
    forward::parse_targets(text, read).map(Targets)
}

impl ForwardingFlags {
    pub(super) fn apply(&self, config: &mut Config) -> Result<(), String> {
        let mut by_domain = BTreeMap::<&Name, Vec<Address>>::new();
        for Target { domain, address } in self.upstream.iter().flat_map(|each| &each.0) {
            by_domain.entry(domain).or_default().push(address.clone());
        }
        let names = &config.names;
        let bcs = names
            .bcs_zone
            .as_ref()
            .child(&[names.cluster_id.as_bytes()]);
        for (domain, upstreams) in by_domain {
            let name = domain.as_ref();
            let mut blocks = config
                .blocks
                .iter_mut()
                .filter(|block| name.is_in(&block.rules.zone))
                .peekable();
            if blocks.peek().is_none() {
                return Err(format!("--upstream: no server block has {domain}"));
            }
            for block in blocks {
                let rules = &mut block.rules;
                if (rules.bcs && bcs.as_ref().is_ok_and(|zone| name.is_in(zone)))
                    || (rules.kubernetes.cover(name) && !rules.kubernetes_passes.cover(name))
                {
                    return Err(format!(
                        "--upstream: {domain} is the cluster's own, and is never forwarded"
                    ));
                }
                rules.custom_passes |= name.is_in(&names.custom_zone);
                replace_forward(block, Forwarding::new(domain.clone(), upstreams.clone()));
            }
        }

        if !self.allow_forwarding.is_empty() {
            config.clients.clone_from(&self.allow_forwarding);
        }
        set(
            &mut config.cache_bytes,
            &self.cache_size.map(|mib| u64::from(mib) << 20),
        );
        for block in &mut config.blocks {
            self.apply_to_cache(&mut block.cache);
            if !block.rules.cache.zones.0.is_empty() {
                block.rules.cache.clone_from(&block.cache.rules);
            }
            for route in block.forwards.iter_mut().map(|each| &mut each.route) {
                set(
                    &mut route.max_concurrent,
                    &self.max_concurrent.map(Into::into),
                );
                route.tls.authorities = self
                    .upstream_ca_file
                    .clone()
                    .or(route.tls.authorities.take());
            }
        }
        Ok(())
    }

    fn apply_to_cache(&self, cache: &mut CachePolicy) {
        let ttls = self.cache_ttl.or(self.cache_denial_ttl);
        let is_given = ttls.is_some() || self.cache_size.is_some() || self.serve_stale.is_some();
        if is_given && cache.rules.zones.0.is_empty() {
            *cache = CachePolicy::standard();
        }
        let rules = &mut cache.rules;
        set(&mut rules.success.max_ttl, &self.cache_ttl);
        set(&mut rules.denial.max_ttl, &self.cache_denial_ttl);
        rules.denial.max_ttl = rules.denial.max_ttl.min(self.cache_ttl.unwrap_or(u32::MAX));
        set(&mut cache.stale.window, &self.serve_stale);
    }
}

/// The first that takes a name gets it, so it goes before any of a wider domain.
fn replace_forward(block: &mut ServerBlock, new: Forwarding) {
    let (forwards, domain) = (&mut block.forwards, &new.route.domain);
    forwards.retain(|each| each.route.domain != *domain);
    let wider = forwards
        .iter()
        .position(|each| domain.as_ref().is_in(&each.route.domain));
    forwards.insert(wider.unwrap_or(forwards.len()), new);
}
