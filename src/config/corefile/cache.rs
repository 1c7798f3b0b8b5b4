//! `cache`.

use std::time::Duration;

use super::syntax::Line;
use super::{Draft, zones};
use crate::config::values::{duration, ttl};
use crate::forward::{CachePolicy, Prefetch, Stale};
use crate::model::{CacheRules, Retention, Zones};

const DEFAULT_CAPACITY: u32 = 9984;
const MIN_CAPACITY: u32 = 1024;
/// Capacities count replies, and the cache counts bytes. This is what a usual one takes.
const BYTES_PER_REPLY: u64 = 840;

/// Reads `success` or `denial`, and returns its capacity.
fn limits(option: &Line, retention: &mut Retention) -> Result<u32, String> {
    let args = option.args("CAPACITY [TTL] [MINTTL]")?;
    for (word, limit) in args[1..]
        .iter()
        .zip([&mut retention.max_ttl, &mut retention.min_ttl])
    {
        *limit = word.read(ttl)?;
    }
    Ok(args[0].parse::<u32>()?.max(MIN_CAPACITY))
}

fn prefetch(option: &Line) -> Result<Prefetch, String> {
    let args = option.args("AMOUNT [DURATION] [PERCENTAGE%]")?;
    let mut prefetch = Prefetch {
        hits: args[0].parse()?,
        gap: Duration::from_secs(60),
        percent: 10,
    };
    for word in &args[1..] {
        match word.text.strip_suffix('%').map(str::parse) {
            None => prefetch.gap = word.read(duration)?,
            Some(Ok(percent @ 10..=90)) => prefetch.percent = percent,
            Some(_) => return Err(word.says("expected from 10% to 90%")),
        }
    }
    Ok(prefetch)
}

fn serve_stale(option: &Line) -> Result<Stale, String> {
    let args = option.args("[DURATION] [immediate|verify]")?;
    let timed = args
        .first()
        .filter(|word| args.len() == 2 || !word.text.starts_with(char::is_alphabetic));
    let window = timed.map(|word| word.read(duration)).transpose()?;
    Ok(Stale {
        window: window.unwrap_or(Duration::from_secs(3600)),
        at_once: match args.get(usize::from(timed.is_some())) {
            Some(mode) if mode.text == "verify" => false,
            Some(mode) if mode.text != "immediate" => {
                return Err(mode.unknown("mode", &["immediate", "verify"]));
            }
            _ => true,
        },
        // CoreDNS gives 0, which RFC 8767 forbids in section 4.
        ttl: 1,
    })
}

pub fn cache(draft: &mut Draft<'_>, line: &Line) -> Result<(), String> {
    let is_number = |text: &str| {
        text.trim_start_matches('-')
            .trim_end_matches(['s', 'm', 'h'])
            .parse::<u128>()
            .is_ok()
    };
    let (cap, names) = match line.args.split_first() {
        Some((first, rest)) if is_number(&first.text) => (Some(first.read(ttl)?), rest),
        _ => (None, &line.args[..]),
    };
    let up_to = |default| Retention {
        max_ttl: cap.unwrap_or(default),
        ..Retention::default()
    };
    let mut rules = CacheRules {
        zones: zones::zones(names, &draft.zones)?,
        success: up_to(3600),
        denial: up_to(1800),
    };
    let (mut policy, mut capacities) = (CachePolicy::default(), [DEFAULT_CAPACITY; 2]);
    for option in line.options()? {
        match option.key() {
            "success" => capacities[0] = limits(option, &mut rules.success)?,
            "denial" => capacities[1] = limits(option, &mut rules.denial)?,
            "prefetch" => policy.prefetch = Some(prefetch(option)?).filter(|rule| rule.hits > 0),
            "serve_stale" => policy.stale = serve_stale(option)?,
            "disable" => {
                let args = option.args("success|denial [ZONE...]")?;
                let kind = match args[0].text.as_str() {
                    "success" => &mut rules.success,
                    "denial" => &mut rules.denial,
                    _ => return Err(args[0].unknown("kind of reply", &["success", "denial"])),
                };
                kind.except
                    .0
                    .extend(zones::zones(&args[1..], &Zones::all())?.0);
            }
            "keepttl" => return Err(option.lacked("remove it: TTLs count down")),
            "servfail" if option.arg("DURATION")?.read(duration)?.is_zero() => {}
            "servfail" => draft.warn(&option.name, "it has no effect: failures are never cached"),
            _ => {
                return Err(option
                    .unknown_option(line, "success denial prefetch serve_stale disable servfail"));
            }
        }
    }
    draft.config.cache_bytes += capacities.map(u64::from).iter().sum::<u64>() * BYTES_PER_REPLY;
    draft.block.rules.cache = rules.clone();
    draft.block.cache = CachePolicy { rules, ..policy };
    Ok(())
}
