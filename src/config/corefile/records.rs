//! `hosts` and `file`: records that each node reads for itself, and that are not replicated.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::lexer::Word;
use super::syntax::Line;
use super::{Draft, zones};
use crate::config::values::{duration, file_text, ttl};
use crate::config::watched::{INTERVAL, Seen, Watched};
use crate::forward::Address;
use crate::model::{Name, Zones, quoted};
use crate::resolve::{Hosts, ZoneFile};
use crate::source::{ReadError, read_zone};
use crate::store::ZoneIndex;

/// Lines of a hosts file that are reported one by one.
const MAX_WARNINGS: usize = 10;

const KEPT: &str = "; the last good version is served";

/// What outlasts one reading of the Corefile.
#[derive(Default)]
pub struct Files {
    pub watched: Watched,
    /// The last good version of each zone, for as long as a block serves it.
    zones: BTreeMap<(PathBuf, Name), Loaded>,
    /// The same of each word that names upstreams, which may be a file.
    pub(super) upstreams: BTreeMap<String, Vec<Address>>,
}

struct Loaded {
    index: Arc<ZoneIndex>,
    /// The file and those that it includes, as they were when they were last read.
    seen: Seen,
    problem: Option<String>,
}

impl Files {
    /// Begins a new reading.
    pub fn forget_watched(&mut self) {
        self.watched = Watched::default();
        self.zones
            .retain(|_, zone| Arc::strong_count(&zone.index) > 1);
    }

    /// The zone, and what is wrong with its file.
    fn zone(
        &mut self,
        path: &Path,
        origin: &Name,
        interval: Duration,
    ) -> Result<(Arc<ZoneIndex>, Option<String>), String> {
        let key = (path.to_owned(), origin.clone());
        let last = self.zones.remove(&key);
        let others = last
            .iter()
            .flat_map(|last| last.seen.iter().skip(1))
            .map(|(path, _)| path.as_path());
        let mut seen: Seen = [path]
            .into_iter()
            .chain(others)
            .flat_map(|each| self.watched.add_file(each, interval))
            .collect();
        let (index, problem) = match last {
            Some(last) if last.seen == seen || interval.is_zero() => (last.index, last.problem),
            last => {
                let (conversion, includes) = read_zone(path, origin);
                seen.truncate(1);
                seen.extend(
                    includes
                        .iter()
                        .flat_map(|each| self.watched.add_file(each, interval)),
                );
                match (
                    conversion.object.as_ref().and_then(ZoneIndex::new),
                    conversion.problem,
                ) {
                    (Some(index), problem) if index.origin() == origin.as_ref() => {
                        (Arc::new(index), problem)
                    }
                    (other, problem) => {
                        let misplaced = other.map(|other| {
                            format!("its SOA record is for {}, not {origin}", other.origin())
                        });
                        let cause = misplaced.or(problem).unwrap_or_default();
                        let last = last.ok_or_else(|| cause.clone())?;
                        (last.index, Some(format!("{cause}{KEPT}")))
                    }
                }
            }
        };
        let loaded = Loaded {
            index: Arc::clone(&index),
            seen,
            problem: problem.clone(),
        };
        self.zones.insert(key, loaded);
        Ok((index, problem))
    }
}

pub fn file(draft: &mut Draft<'_>, line: &Line) -> Result<(), String> {
    let (path, origins) = line.args("FILE [ZONE...]")?.split_at(1);
    let (path, mut interval, mut passes) = (&path[0], INTERVAL, Zones::default());
    for option in line.options()? {
        match option.key() {
            "reload" => interval = option.arg("DURATION")?.read(duration)?,
            "fallthrough" => passes = zones::zones(&option.args, &Zones::all())?,
            "upstream" => draft.warn(
                &option.name,
                "it has no effect: a CNAME is followed like any other name",
            ),
            "transfer" => {
                return Err(option
                    .name
                    .says("zones are not transferred; give the file to each server"));
            }
            _ => return Err(option.unknown_option(line, "reload fallthrough")),
        }
    }
    for origin in zones::zones(origins, &draft.zones)?.0 {
        let (index, problem) =
            path.read(|path| draft.files.zone(path.as_ref(), &origin, interval))?;
        match problem {
            Some(problem) if problem.ends_with(KEPT) => {
                draft.config.outdated = Some(path.says(problem))
            }
            Some(problem) => draft.warn(path, &problem),
            None => draft.warn_if_outside(path, &origin),
        }
        let passes = passes.clone();
        draft.block.rules.files.push(ZoneFile { index, passes });
    }
    Ok(())
}

fn host_address(text: &str) -> Option<IpAddr> {
    let unscoped = text.split('%').next()?;
    unscoped
        .parse::<IpAddr>()
        .ok()
        .map(|address| address.to_canonical())
}

/// Adds a line of a hosts file, and says what of it could not be used.
fn add_hosts<'a>(
    hosts: &mut Hosts,
    mut words: impl Iterator<Item = &'a str>,
) -> Result<(), String> {
    let Some(first) = words.next() else {
        return Ok(());
    };
    let address =
        host_address(first).ok_or_else(|| format!("{} is no IP address", quoted(first)))?;
    let mut outcome = Err("the address has no name".into());
    for (at, word) in words.enumerate() {
        let last = word.rsplit('.').next().unwrap_or_default();
        if word.contains('.') && last.parse::<u8>().is_ok() || host_address(word).is_some() {
            return Err(format!(
                "{} ends as an address does, so a line break is missing",
                quoted(word)
            ));
        }
        let name = word
            .parse()
            .map_err(|cause| format!("{}: {cause}", quoted(word)));
        let added = name.map(|name| hosts.add(address, name));
        outcome = if at == 0 { added } else { outcome.and(added) };
    }
    outcome
}

pub fn hosts(draft: &mut Draft<'_>, line: &Line) -> Result<(), String> {
    let (file, origins) = line
        .args
        .split_first()
        .map_or((None, &[][..]), |(file, rest)| (Some(file), rest));
    let (mut hosts, mut interval) = (Hosts::new(zones::zones(origins, &draft.zones)?), INTERVAL);
    let mut inline = Vec::new();
    for option in line.options()? {
        match option.key() {
            "ttl" => hosts.ttl = option.arg("SECONDS")?.read(ttl)?,
            "no_reverse" => hosts.reverse = !option.flag()?,
            "reload" => interval = option.arg("DURATION")?.read(duration)?,
            "fallthrough" => hosts.passes = zones::zones(&option.args, &Zones::all())?,
            key if key.contains(['.', ':']) => inline.push(option),
            _ => return Err(option.unknown_option(line, "ttl no_reverse reload fallthrough")),
        }
    }

    let (path, word): (&Path, &Word) = (
        file.map_or("/etc/hosts", |word| &word.text).as_ref(),
        file.unwrap_or(&line.name),
    );
    draft.files.watched.add_file(path, interval);
    let text = match file_text(path) {
        // It may be written later, and a name that is no file is the usual way to do without one.
        Err(ReadError::Io(cause)) if cause.kind() == std::io::ErrorKind::NotFound => {
            draft.warn(word, "there is no such file yet");
            String::new()
        }
        // Such as /dev/null.
        Err(ReadError::NotAFile) if !path.is_dir() => String::new(),
        text => text.map_err(|cause| word.says(cause))?,
    };
    let add = |(number, text): (usize, &str)| {
        let words = text
            .split(['#', ';'])
            .next()
            .unwrap_or_default()
            .split_whitespace();
        add_hosts(&mut hosts, words)
            .err()
            .map(|cause| format!("line {number}: {cause}; the rest is served"))
    };

    let problems: Vec<_> = (1..).zip(text.lines()).filter_map(add).collect();
    problems
        .iter()
        .take(MAX_WARNINGS)
        .for_each(|problem| draft.warn(word, problem));
    if let Some(more @ 1..) = problems.len().checked_sub(MAX_WARNINGS) {
        draft.warn(word, &format!("{more} more lines have a problem"));
    }
    for entry in inline {
        add_hosts(&mut hosts, entry.words().map(|word| word.text.as_str()))
            .map_err(|cause| entry.name.says(cause))?;
    }
    draft.block.rules.hosts = Some(Arc::new(hosts));
    Ok(())
}
