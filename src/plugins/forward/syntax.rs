//! The syntax of `forward` and `proxy`.

use std::time::Duration;

use hickory_server::proto::op::ResponseCode;
use rustls::pki_types::ServerName;
use xxhash_rust::xxh3::xxh3_64;

use super::{Rule, Settings, upstreams};
use crate::config::corefile::{Line, Parser, Word, name, zones};
use crate::config::values::{duration, file_text};
use crate::config::watched::INTERVAL;
use crate::config::{Diagnostic, Forwarding};
use crate::forward::{
    Destination, HealthCheck, Order, Protocol, RouteOptions, TlsFiles, parse_socket,
};
use crate::model::{Name, Zones};
use crate::pem;
use crate::plugins::text::response_code;

const OPTIONS: &str = "except force_tcp prefer_udp max_concurrent policy tls tls_servername protocol \
    read_timeout health_check max_fails expire max_age max_idle_conns max_connect_attempts next \
    next_on_nodata failover failfast_all_unhealthy_upstreams source_address resolver doh_method \
    fail_timeout spray";

/// What CoreDNS's `max_concurrent 0` stands for.
const NO_LIMIT: usize = u16::MAX as usize;
/// Where a verdict of down fails every query, one lost probe must not be enough for it.
const FAILFAST_MAX_FAILS: u32 = 2;

/// One line while its options are read.
struct Draft {
    rule: Rule,
    force_tcp: bool,
    server_name: Option<ServerName<'static>>,
    max_fails: Option<u32>,
}

fn tls_files(parser: &mut Parser<'_>, option: &Line) -> Result<TlsFiles, Diagnostic> {
    let read = |word: &Word| {
        let path = parser.path(word);
        parser.files.watched.add_file(&path, INTERVAL);
        file_text(&path).unwrap_or_default()
    };
    let digest = (!option.args.is_empty())
        .then(|| xxh3_64(String::from_iter(option.args.iter().map(read)).as_bytes()));
    let certificates = |word: &Word| {
        let path = parser.path(word);
        word.read(|_| pem::certificates(&path).map(|_| path))
    };
    let key = |word: &Word| {
        let path = parser.path(word);
        word.read(|_| pem::key(&path).map(|_| path))
    };
    let (identity, authorities) = match option.args("[CERT] [KEY] [CA]")? {
        [chain, secret, rest @ ..] => (Some((certificates(chain)?, key(secret)?)), rest),
        rest => (None, rest),
    };
    let authorities = authorities.first().map(certificates).transpose()?;
    Ok(TlsFiles {
        authorities,
        identity,
        digest,
    })
}

fn order(policy: &Word) -> Result<Order, Diagnostic> {
    match policy.text.as_str() {
        "random" => Ok(Order::Random),
        "round_robin" => Ok(Order::RoundRobin),
        "sequential" | "first" => Ok(Order::Sequential),
        _ => Err(policy.unknown("policy", &["random", "round_robin", "sequential"])),
    }
}

fn health_check(option: &Line) -> Result<HealthCheck, Diagnostic> {
    let args = option.args("DURATION [no_rec] [domain NAME]...")?;
    let mut check = HealthCheck {
        pause: args[0].read(duration)?.max(HealthCheck::MIN_PAUSE),
        ..HealthCheck::default()
    };
    let mut words = args[1..].iter();
    while let Some(word) = words.next() {
        match word.text.as_str() {
            "no_rec" => check.wants_recursion = false,
            "domain" => {
                let missing = || word.says("a value is missing; expected: domain NAME");
                check.name = name(words.next().ok_or_else(missing)?)?;
            }
            _ => return Err(word.unknown("option of health_check", &["no_rec", "domain"])),
        }
    }
    Ok(check)
}

/// A number for which 0 means that there is no limit.
fn limit(option: &Line) -> Result<Option<usize>, Diagnostic> {
    Ok(Some(option.arg("MAX")?.parse()?).filter(|most| *most > 0))
}

impl Draft {
    /// These options decide no answer, and `proxy` had other values for them. So a value that
    /// cannot be read costs only its option.
    fn read_tuning(&mut self, option: &Line) -> Result<(), Diagnostic> {
        let route = &mut self.rule.route;
        match option.key() {
            "health_check" => route.health = health_check(option)?,
            "max_fails" => self.max_fails = Some(option.arg("COUNT")?.parse()?),
            _ => route.connections.idle_timeout = option.arg("DURATION")?.read(duration)?,
        }
        Ok(())
    }

    fn read(
        &mut self,
        parser: &mut Parser<'_>,
        line: &Line,
        option: &Line,
    ) -> Result<(), Diagnostic> {
        let Rule {
            route,
            except,
            next,
            ..
        } = &mut self.rule;
        let period = || option.arg("DURATION")?.read(duration);
        match option.key() {
            "except" => (except.0).extend(zones(option.args("NAME...")?, &Zones::default())?.0),
            "force_tcp" => self.force_tcp = option.flag()?,
            // UDP always comes first here, whatever the client used.
            "prefer_udp" => _ = option.flag()?,
            "max_concurrent" => {
                route.max_concurrent = limit(option)?.unwrap_or(NO_LIMIT).min(NO_LIMIT)
            }
            "read_timeout" => {
                let timeout = option.arg("DURATION")?;
                route.timeouts.read = Some(timeout.read(Forwarding::parse_read_timeout)?);
            }
            "tls" => route.tls = tls_files(parser, option)?,
            "tls_servername" => {
                let name = option.arg("NAME")?;
                self.server_name = Some(name.read(|name| ServerName::try_from(name.to_owned()))?);
            }
            "policy" => route.order = order(option.arg("POLICY")?)?,
            "protocol" => match option.args("dns [force_tcp]")? {
                [dns] if dns.text == "dns" => {}
                [dns, tcp] if dns.text == "dns" && tcp.text == "force_tcp" => self.force_tcp = true,
                _ => return Err(option.name.says(
                    "expected: protocol dns [force_tcp]; for TLS, write tls:// before the address",
                )),
            },
            "health_check" | "max_fails" | "expire" => {
                if let Err(mistake) = self.read_tuning(option) {
                    let warning = format!("{mistake}; {} has no effect", option.key());
                    parser.config.warnings.insert(warning);
                }
            }
            "fail_timeout" | "spray" => parser.warn(
                &option.name,
                "it has no effect: an upstream that is down is asked last, until it replies",
            ),
            "max_age" => {
                route.connections.max_age = Some(period()?).filter(|it| *it > Duration::ZERO)
            }
            "max_idle_conns" => route.connections.max_idle = limit(option)?,
            "max_connect_attempts" => route.max_attempts = limit(option)?,
            "source_address" => route.connections.source = Some(option.arg("IP")?.parse()?),
            "doh_method" => {
                let method = option.arg("GET|POST")?;
                route.connections.uses_get = match method.text.as_str() {
                    "GET" => true,
                    "POST" => false,
                    _ => return Err(method.says("expected GET or POST")),
                };
            }
            "resolver" => {
                for word in option.args("ADDRESS...")? {
                    route.resolvers.push(word.read(parse_socket)?);
                }
            }
            "next" => {
                for word in option.args("RCODE...")? {
                    next.codes.push(response_code(word)?);
                }
            }
            "next_on_nodata" => next.on_nodata = option.flag()?,
            "failover" => {
                for word in option.args("RCODE...")? {
                    match response_code(word)? {
                        ResponseCode::NoError => return Err(word.says("it is no failure")),
                        ResponseCode::NXDomain => route.fails_over_on_nxdomain = true,
                        // Every other code has the next upstream asked anyway.
                        _ => {}
                    }
                }
            }
            "failfast_all_unhealthy_upstreams" => route.fails_fast = option.flag()?,
            _ => return Err(option.unknown_option(line, OPTIONS)),
        }
        Ok(())
    }

    /// Applies the options that depend on others.
    fn finish(mut self) -> Rule {
        let route = &mut self.rule.route;
        let usual = route.fails_fast.then_some(FAILFAST_MAX_FAILS);
        route.health.max_fails = self.max_fails.or(usual).unwrap_or(route.health.max_fails);
        for upstream in &mut route.upstreams {
            let (has_own_name, protocol) = match upstream {
                Destination::Address(address) => (
                    matches!(address.protocol.server_name(), Some(ServerName::DnsName(_))),
                    &mut address.protocol,
                ),
                Destination::Host(host) => (host.has_server_name(), &mut host.protocol),
                _ => continue,
            };
            match (protocol, &self.server_name) {
                (plain @ Protocol::Udp, _) if self.force_tcp => *plain = Protocol::Tcp,
                (Protocol::Tls(name) | Protocol::Https(name), Some(common)) if !has_own_name => {
                    name.clone_from(common)
                }
                _ => {}
            }
        }
        self.rule
    }
}

fn warn_of_mismatches(parser: &mut Parser<'_>, line: &Line, draft: &Draft) {
    let RouteOptions {
        upstreams,
        tls,
        connections,
        ..
    } = &draft.rule.route;
    let mut protocols = upstreams.iter().filter_map(Destination::protocol);
    if (draft.server_name.is_some() || *tls != TlsFiles::default())
        && protocols.all(|each| each.server_name().is_none())
    {
        parser.warn(
            &line.name,
            "its TLS options have no effect, as no upstream begins with tls:// or https://",
        );
    }
    for upstream in upstreams.iter().filter_map(Destination::address) {
        if (connections.source).is_some_and(|own| own.is_ipv4() != upstream.socket.is_ipv4()) {
            parser.warn(
                &line.name,
                format_args!(
                    "{upstream} cannot be reached from a source_address of the other family"
                ),
            );
        }
    }
}

pub fn read(parser: &mut Parser<'_>, line: &Line) -> Result<(), Diagnostic> {
    let (from, to) = line.args("FROM TO...")?.split_at(1);
    let mut draft = Draft {
        rule: Rule::new(Name::root(), upstreams(parser, to)?),
        force_tcp: false,
        server_name: None,
        max_fails: None,
    };
    draft.rule.route.order = Order::Random;
    for option in line.options()? {
        draft.read(parser, line, option)?;
    }
    warn_of_mismatches(parser, line, &draft);
    let mut each = draft.finish();
    for domain in zones(from, &Zones::all())?.0 {
        let keeps_them = |known: &Rule| {
            domain.as_ref().is_in(&known.route.domain)
                && known.except.0.is_empty()
                && !known.next.is_set()
        };
        if parser.settings::<Settings>().rules.iter().any(keeps_them) {
            parser.warn(
                &from[0],
                "an earlier line takes all these names; put this one first",
            );
        }
        parser.warn_if_outside(&from[0], &domain);
        (each.from, each.route.domain) = (domain.clone(), domain);
        parser.settings::<Settings>().rules.push(each.clone());
    }
    Ok(())
}
