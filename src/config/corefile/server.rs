//! The directives about the server itself: its addresses and its life.

use std::net::{IpAddr, SocketAddr};

use super::Draft;
use super::lexer::Word;
use super::syntax::Line;
use crate::config::values::{address, at_least, duration};
use crate::config::watched::INTERVAL;

/// An address, or those of an interface.
fn addresses(word: &Word) -> Result<Vec<IpAddr>, String> {
    if let Ok(address) = word.text.parse() {
        return Ok(vec![address]);
    }
    let interfaces = nix::ifaddrs::getifaddrs().map_err(|cause| word.says(cause))?;
    let own = interfaces.filter(|each| each.interface_name == word.text);
    let found = own.filter_map(|each| {
        let address = each.address?;
        // A link-local address cannot be bound without its scope.
        let v6 = address
            .as_sockaddr_in6()
            .map(|each| each.ip())
            .filter(|ip| !ip.is_unicast_link_local());
        v6.map(IpAddr::from)
            .or(address.as_sockaddr_in().map(|each| each.ip().into()))
    });
    let found = Some(Vec::from_iter(found)).filter(|all| !all.is_empty());
    found.ok_or_else(|| word.says("it is no IP address, and no interface that has one"))
}

pub fn bind(draft: &mut Draft<'_>, line: &Line) -> Result<(), String> {
    let all = |words: &[Word]| {
        Ok::<_, String>(
            words
                .iter()
                .map(addresses)
                .collect::<Result<Vec<_>, _>>()?
                .concat(),
        )
    };
    let mut chosen = all(line.args("ADDRESS|INTERFACE...")?)?;
    for option in line.options()? {
        if option.key() != "except" {
            return Err(option.unknown_option(line, "except"));
        }
        let except = all(option.args("ADDRESS|INTERFACE...")?)?;
        chosen.retain(|address| !except.contains(address));
    }
    if chosen.is_empty() {
        return Err(line.name.says("no address is left"));
    }
    for address in chosen {
        draft
            .binds
            .extend((!draft.binds.contains(&address)).then_some(address));
    }
    Ok(())
}

fn listener(line: &Line, default: &str) -> Result<SocketAddr, String> {
    match line.args("[ADDRESS]")?.first() {
        Some(given) => given.read(address),
        None => Ok(address(default)?),
    }
}

pub fn health(draft: &mut Draft<'_>, line: &Line) -> Result<(), String> {
    draft.config.http.health.push(listener(line, ":8080")?);
    for option in line.options()? {
        if option.key() != "lameduck" {
            return Err(option.unknown_option(line, "lameduck"));
        }
        draft.config.lameduck = draft
            .config
            .lameduck
            .max(option.arg("DURATION")?.read(duration)?);
    }
    Ok(())
}

pub fn ready(draft: &mut Draft<'_>, line: &Line) -> Result<(), String> {
    draft.config.http.ready.push(listener(line, ":8181")?);
    line.no_options()
}

pub fn prometheus(draft: &mut Draft<'_>, line: &Line) -> Result<(), String> {
    draft
        .config
        .http
        .all
        .push(listener(line, "localhost:9153")?);
    line.no_options()
}

/// Jitter keeps CoreDNS's replicas from restarting together. A reload here stops nothing.
pub fn reload(draft: &mut Draft<'_>, line: &Line) -> Result<(), String> {
    let args = line.args("[INTERVAL] [JITTER]")?;
    if let Some(interval) = args.first() {
        draft.files.watched.interval = Some(interval.read(|text| at_least(INTERVAL, text))?);
    }
    if let Some(jitter) = args.get(1) {
        jitter.read(duration)?;
        draft.warn(
            jitter,
            "jitter has no effect, as a reload interrupts nothing",
        );
    }
    line.no_options()
}

pub fn loadbalance(draft: &mut Draft<'_>, line: &Line) -> Result<(), String> {
    if let Some(policy) = line
        .args
        .first()
        .filter(|policy| policy.text != "round_robin")
    {
        return Err(policy.unknown("policy", &["round_robin"]));
    }
    line.args("[round_robin]")?;
    draft.block.rules.rotates = true;
    line.no_options()
}
