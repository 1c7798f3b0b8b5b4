//! A Corefile's meaning. To add a directive, write its function and list it in [`DIRECTIVES`].

mod bcs;
mod cache;
mod forward;
mod kubernetes;
mod lexer;
mod log;
mod records;
mod rewrite;
mod server;
mod syntax;
mod zones;

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv6Addr, SocketAddr};

use hickory_server::proto::op::ResponseCode;

pub use records::Files;
pub use syntax::Corefile;

use super::{Config, Forwarding, HttpConfig, ServerBlock};
use crate::model::{Name, Zones};
use crate::resolve::Block;
use lexer::Word;
use syntax::Line;

/// Zones and addresses multiply.
const MAX_BLOCKS: usize = 4096;

type Directive = fn(&mut Draft<'_>, &Line) -> Result<(), String>;

/// Each with whether one server block may have it several times.
const DIRECTIVES: [(&str, bool, Directive); 20] = [
    ("autopath", false, kubernetes::autopath),
    ("bcscustom", false, bcs::custom),
    ("bcsscheduler", false, bcs::scheduler),
    ("bind", true, server::bind),
    ("cache", false, cache::cache),
    ("errors", false, log::errors),
    ("file", true, records::file),
    ("forward", true, forward::forward),
    ("health", true, server::health),
    ("hosts", false, records::hosts),
    ("kubernetes", false, kubernetes::kubernetes),
    ("loadbalance", false, server::loadbalance),
    ("log", true, log::log),
    ("loop", false, forward::check_for_loops),
    ("metadata", false, kubernetes::metadata),
    ("prometheus", false, server::prometheus),
    ("proxy", true, forward::forward),
    ("ready", false, server::ready),
    ("reload", false, server::reload),
    ("rewrite", true, rewrite::rewrite),
];

/// CoreDNS's other plugins, and what to do instead.
const OTHERS: [(&str, &str); 12] = [
    ("etcd", "write the names through bcscustom's API"),
    (
        "auto",
        "put the files in a folder, and name it with --zones",
    ),
    ("template", "use hosts, file or rewrite"),
    (
        "secondary transfer",
        "zones are not transferred; use file, or forward the zone",
    ),
    (
        "acl",
        "limit who gets outside names with --allow-forwarding",
    ),
    ("debug", "use --log-level debug"),
    ("root", "give each file's whole path"),
    ("multisocket", "use --workers"),
    ("dnstap trace", "use log"),
    (
        "any bufsize cancel minimal",
        "remove it: bcsdns always does the like",
    ),
    (
        "chaos nsid pprof timeouts",
        "remove it: names resolve without it",
    ),
    (
        "azure clouddns dns64 dnssec erratic federation geoip grpc header k8s_external local on route53 sign tls tsig view whoami",
        "keep a CoreDNS for the names that need it, and forward those to it",
    ),
];

/// One server block while it is read.
struct Draft<'a> {
    config: &'a mut Config,
    files: &'a mut Files,
    /// The first line that gave each setting of the whole server.
    firsts: &'a mut BTreeMap<String, (Word, String)>,
    /// Those of its heading, which are the default of most directives.
    zones: Zones,
    ports: Vec<u16>,
    has_rewrites: bool,
    binds: Vec<IpAddr>,
    block: ServerBlock,
    /// The `upstream` options of BCS's directives, which come before any `forward`.
    upstreams: Vec<Forwarding>,
    /// A directive that lets no name on to `forward`.
    dead_end: Option<Word>,
}

impl Draft<'_> {
    fn warn(&mut self, word: &Word, what: &str) {
        self.config.warnings.insert(word.says(what));
    }

    fn warn_if_outside(&mut self, word: &Word, zone: &Name) {
        let overlaps = |own: &Name| own.as_ref().is_in(zone) || zone.as_ref().is_in(own);
        if !self.has_rewrites && !self.zones.0.iter().any(overlaps) {
            self.warn(
                word,
                &format!("it has no effect, as no name in {zone} comes to this block"),
            );
        }
    }

    /// bcs-dns's manual names the server itself as an upstream, which could only loop.
    fn drop_own_upstreams(&mut self, word: &Word) {
        let is_bound = |ip: IpAddr| {
            self.binds.is_empty()
                || self
                    .binds
                    .iter()
                    .any(|each| *each == ip || each.is_unspecified())
        };
        let is_own = |to: SocketAddr| {
            to.ip().is_loopback() && is_bound(to.ip()) && self.ports.contains(&to.port())
        };
        let mut has_own = false;
        for each in &mut self.upstreams {
            has_own |= each
                .route
                .upstreams
                .extract_if(.., |to| is_own(to.socket))
                .count()
                > 0;
            self.block.rules.custom_passes &=
                !each.route.upstreams.is_empty() || each.from != self.config.names.custom_zone;
        }
        self.upstreams
            .retain(|each| !each.route.upstreams.is_empty());
        if has_own {
            self.warn(word, "an upstream that is this server is left out");
        }
    }

    /// Fails if the directive stands in another block with other `settings`.
    fn agree(&mut self, directive: &Line, settings: impl std::fmt::Debug) -> Result<(), String> {
        let settings = format!("{settings:?}");
        let first = || (directive.name.clone(), settings.clone());
        let (word, known) = self
            .firsts
            .entry(directive.key().into())
            .or_insert_with(first);
        let rule = format!(
            "its options differ from those at {}; a server has one set of them",
            word.place()
        );
        (*known == settings)
            .then_some(())
            .ok_or_else(|| directive.name.says(rule))
    }

    fn read(&mut self, directives: &[Line]) -> Result<(), String> {
        let mut seen = BTreeSet::new();
        for line in directives {
            let Some((_, repeats, read)) = DIRECTIVES.iter().find(|(name, ..)| *name == line.key())
            else {
                let other = OTHERS
                    .iter()
                    .find(|(names, _)| names.split(' ').any(|name| name == line.key()));
                let known = [&DIRECTIVES.map(|(name, ..)| name)[..], &["import"]].concat();
                return Err(match other {
                    Some((_, advice)) => line
                        .name
                        .says(format_args!("bcsdns lacks this plugin; {advice}")),
                    None => line.name.unknown("directive", &known),
                });
            };
            if !seen.insert(line.key()) && !repeats {
                return Err(line.name.says("it can stand only once in a server block"));
            }
            read(self, line)?;
        }
        let mut options = directives
            .iter()
            .filter(|line| line.key().starts_with("bcs"))
            .flat_map(Line::lines);
        if let Some(option) = options.find(|option| option.key() == "upstream") {
            self.drop_own_upstreams(&option.name);
        }
        // In CoreDNS these handle no query, and a block with no handler refuses its zone.
        if seen.is_subset(&["bind", "health", "ready", "reload"].into()) {
            self.block.rules.unanswered = ResponseCode::Refused;
        }
        if let Some(word) = self.dead_end.take() {
            if !self.block.forwards.is_empty() {
                self.warn(
                    &word,
                    "without fallthrough, other names get NXDOMAIN and are not forwarded",
                );
            }
            self.block.rules.unanswered = ResponseCode::NXDomain;
            self.block
                .forwards
                .iter_mut()
                .for_each(|each| each.for_clients = false);
        }
        // The names that records point at go to those upstreams too, if nothing else takes them.
        let last_resort = self.upstreams.first().map(|first| Forwarding {
            for_clients: false,
            ..Forwarding::new(Name::root(), first.route.upstreams.clone())
        });
        let forwards = &mut self.block.forwards;
        let takes_all =
            |each: &Forwarding| each.route.domain == Name::root() && each.except.0.is_empty();
        forwards.extend(last_resort.filter(|_| !forwards.iter().any(takes_all)));
        forwards.splice(..0, self.upstreams.drain(..));
        Ok(())
    }

    /// The block for one of the heading's zones.
    fn block_for(&self, zone: &Name, port: u16) -> ServerBlock {
        let mut block = self.block.clone();
        let everywhere = self
            .binds
            .is_empty()
            .then_some(Ipv6Addr::UNSPECIFIED.into());
        let addresses = self.binds.iter().copied().chain(everywhere);
        block.addresses = addresses.map(|ip| SocketAddr::new(ip, port)).collect();
        block.rules.zone.clone_from(zone);
        block.forwards.retain_mut(|each| {
            if zone.as_ref().is_in(&each.from) {
                each.route.domain.clone_from(zone);
            }
            each.route.domain.as_ref().is_in(zone) || !self.block.rules.rewrites.is_empty()
        });
        block
    }
}

/// `default_port` is for the zones that name none.
pub fn interpret(
    corefile: &Corefile,
    default_port: u16,
    files: &mut Files,
) -> Result<Config, String> {
    let mut config = Config {
        blocks: Vec::new(),
        watches: BTreeMap::new(),
        cache_bytes: 0,
        warnings: corefile.warnings.iter().cloned().collect(),
        ..Config::default()
    };
    config.http.all.clear();
    let (mut firsts, mut served) = (BTreeMap::new(), BTreeMap::new());
    for server in &corefile.servers {
        if server.block.is_none() || DIRECTIVES.iter().any(|(name, ..)| *name == server.key()) {
            return Err(server
                .name
                .says("expected a server block, such as .:53 { … }; is a brace misplaced?"));
        }
        let keys = zones::keys(server.words())?;
        if keys.is_empty() || config.blocks.len() + keys.len() > MAX_BLOCKS {
            return Err(server
                .name
                .says(format_args!("a Corefile has from 1 to {MAX_BLOCKS} zones")));
        }
        let mut draft = Draft {
            config: &mut config,
            files,
            firsts: &mut firsts,
            zones: Zones(Vec::new()),
            ports: keys
                .iter()
                .map(|key| key.port.unwrap_or(default_port))
                .collect(),
            has_rewrites: server.lines().iter().any(|line| line.key() == "rewrite"),
            binds: Vec::new(),
            block: ServerBlock::new(Block::empty(Name::root())),
            upstreams: Vec::new(),
            dead_end: None,
        };
        for key in &keys {
            draft
                .zones
                .0
                .extend((!draft.zones.0.contains(&key.zone)).then(|| key.zone.clone()));
        }
        draft.read(server.lines())?;
        let mut own = BTreeSet::new();
        for key in keys
            .iter()
            .filter(|key| own.insert((&key.zone, key.port.unwrap_or(default_port))))
        {
            let block = draft.block_for(&key.zone, key.port.unwrap_or(default_port));
            claim(&mut served, key.word, &block)?;
            if draft
                .config
                .blocks
                .iter()
                .any(|other| splits_ipv4(other, &block) || splits_ipv4(&block, other))
            {
                return Err(key
                    .word
                    .says("0.0.0.0 overlaps [::]; give the blocks of one port the same bind"));
            }
            draft.config.blocks.push(block);
        }
    }
    if config.cache_bytes == 0 {
        config.cache_bytes = Config::default().cache_bytes;
    }
    if config.http.all.is_empty() {
        config.http.all = HttpConfig::default().all;
    }
    Ok(config)
}

/// `[::]` takes IPv4 clients too, until another block takes them all with `0.0.0.0`.
fn splits_ipv4(one: &ServerBlock, other: &ServerBlock) -> bool {
    let mut wide = other
        .addresses
        .iter()
        .filter(|each| each.is_ipv4() && each.ip().is_unspecified() && each.port() != 0);
    wide.any(|v4| {
        !one.addresses.contains(v4)
            && one
                .addresses
                .contains(&(Ipv6Addr::UNSPECIFIED, v4.port()).into())
    })
}

/// Notes which zones each address has, and fails if `block` cannot be served beside those.
fn claim(
    served: &mut BTreeMap<SocketAddr, BTreeMap<Name, String>>,
    word: &Word,
    block: &ServerBlock,
) -> Result<(), String> {
    for &address in &block.addresses {
        let wide = |each: &SocketAddr| each.ip().is_unspecified();
        let overlaps = |other: &&SocketAddr| {
            other.port() == address.port() && address.port() != 0 && wide(other) != wide(&address)
        };
        if let Some(other) = served.keys().find(overlaps) {
            return Err(word.says(format_args!(
                "{address} overlaps {other}; give the blocks of one port the same bind"
            )));
        }
        let zones = served.entry(address).or_default();
        if let Some(earlier) = zones.insert(block.rules.zone.clone(), word.place()) {
            return Err(word.says(format_args!(
                "the block at {earlier} already has this zone on {address}"
            )));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests;
