//! `log`: a line for each reply. A thread of its own writes them, and what it cannot keep up with is
//! dropped and counted, so no answer waits for a disk or a pipe.

mod entry;
mod format;
mod syntax;
mod writer;

use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::sync::Arc;

pub(super) use entry::Entry;
pub(super) use format::Format;
pub(super) use writer::{LogOutput, Writer};

use super::dnstap::OpenTaps;
use super::{Registration, Setup};
use crate::config::ConfigError;
use crate::config::corefile::Directive;
use crate::model::{Name, NameRef, Zones};
use crate::query::{Plugin, Sent};

pub const PLUGIN: Registration =
    Registration::new(Directive::new(&["log"], syntax::read).repeating(), build);

/// Which replies are logged.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Classes {
    pub success: bool,
    /// NXDOMAIN and NODATA.
    pub denial: bool,
    pub error: bool,
}

impl Classes {
    pub const ALL: Self = Self {
        success: true,
        denial: true,
        error: true,
    };
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct LogRule {
    pub names: Zones,
    pub classes: Classes,
    pub format: Arc<Format>,
    pub output: LogOutput,
}

/// The first rule that covers a name decides.
struct Log(Vec<(LogRule, Arc<Writer>)>);

fn json_log(path: &Path) -> LogRule {
    LogRule {
        names: Zones::all(),
        classes: Classes::ALL,
        format: Arc::new(Format::Json),
        output: if path == "-" {
            LogOutput::Stdout
        } else {
            LogOutput::File(path.into())
        },
    }
}

fn build(setup: &mut Setup<'_>) -> Result<(), ConfigError> {
    let flagged = setup
        .config
        .query_log
        .as_deref()
        .map(|path| vec![json_log(path)]);
    let mut rules = Vec::new();
    for rule in flagged.as_ref().or(setup.settings()).into_iter().flatten() {
        rules.extend(open(setup, &rule.output)?.map(|writer| (rule.clone(), writer)));
    }
    if !rules.is_empty() {
        setup.add(Log(rules));
    }
    Ok(())
}

impl Plugin for Log {
    fn name(&self) -> &str {
        PLUGIN.name
    }

    fn observes(&self) -> bool {
        true
    }

    fn observes_answers(&self, name: NameRef<'_>) -> bool {
        let rule = self.0.iter().find(|(rule, _)| rule.names.cover(name));
        rule.is_some_and(|(rule, _)| rule.classes.success || rule.classes.denial)
    }

    fn observe(&self, sent: &Sent<'_>) {
        let entry = Entry::new(sent);
        let name = entry.name();
        let name = name.as_ref().map_or(NameRef::ROOT, Name::as_ref);
        let rule = self.0.iter().find(|(rule, _)| rule.names.cover(name));
        if let Some((rule, writer)) = rule.filter(|(rule, _)| entry.is_of(rule.classes)) {
            writer.send(entry, &rule.format);
        }
    }
}

/// All that queries are recorded in, which a reload takes over.
#[derive(Default)]
pub struct LogWriters {
    /// One for each output, so that lines never mix.
    writers: BTreeMap<LogOutput, Arc<Writer>>,
    pub(super) taps: OpenTaps,
}

#[derive(Debug, thiserror::Error)]
#[error("cannot open the query log {0}: {1}")]
struct OpenError(LogOutput, io::Error);

/// The writer of `output`, which a reload takes over. It is `None` during a check.
pub(super) fn open(
    setup: &mut Setup<'_>,
    output: &LogOutput,
) -> Result<Option<Arc<Writer>>, ConfigError> {
    let (Some(earlier), writers) = (setup.host.open_logs, &mut setup.shared.logs.writers) else {
        return Ok(None);
    };
    let writer = match writers.get(output).or(earlier.writers.get(output)) {
        Some(open) => Arc::clone(open),
        None => Writer::open(output, setup.host.metrics.unlogged.clone())
            .map_err(|cause| ConfigError::setup(OpenError(output.clone(), cause)))?,
    };
    writers.insert(output.clone(), Arc::clone(&writer));
    Ok(Some(writer))
}

impl LogWriters {
    /// Waits, but not for long, until all so far is written. It is for shutdown, as it ends
    /// the streams of dnstap.
    pub async fn flush(&self) {
        let lines = self.writers.values().map(|writer| writer.flush());
        tokio::join!(futures_util::future::join_all(lines), self.taps.close());
    }
}
