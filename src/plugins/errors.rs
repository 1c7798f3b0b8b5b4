//! `errors`: sums up the block's SERVFAIL replies in the program's own log.

mod causes;
mod consolidate;
mod stacktrace;

use std::sync::Arc;

use hickory_server::proto::op::ResponseCode;

use super::log::{self, Entry, Format, LogOutput, Writer};
use super::{Registration, Setup};
use crate::config::corefile::{Directive, Line, Parser};
use crate::config::{ConfigError, Diagnostic};
use crate::model::NameRef;
use crate::query::{Answer, Cause, Plugin, Query, Sent};
use crate::wire;
use causes::RecentCauses;
use consolidate::{Rule, Tally};
use stacktrace::Stacktraces;

pub const PLUGIN: Registration = Registration::new(Directive::new(&["errors"], read), build);

#[derive(Clone, Default)]
struct Settings {
    rules: Vec<Rule>,
    wants_stacktraces: bool,
}

struct Errors {
    format: Arc<Format>,
    writer: Arc<Writer>,
    causes: RecentCauses,
    /// The first that matches a failure gets it.
    tallies: Vec<Arc<Tally>>,
    _stacktraces: Option<Stacktraces>,
}

fn read(parser: &mut Parser<'_>, line: &Line) -> Result<(), Diagnostic> {
    if let Some(output) = line.args("[stdout]")?.first() {
        parser.warn(
            output,
            "errors go to standard error, with the rest of the log",
        );
    }
    let mut settings = Settings::default();
    for option in line.options()? {
        match option.key() {
            "consolidate" => match Rule::read(option) {
                Ok(rule) => settings.rules.push(rule),
                // It shapes only the log, so it is not worth a server that does not start.
                Err(mistake) => {
                    let warning = format!("{mistake}; consolidate has no effect");
                    parser.config.warnings.insert(warning);
                }
            },
            "stacktrace" => settings.wants_stacktraces = true,
            _ => return Err(option.unknown_option(line, "consolidate stacktrace")),
        }
    }
    parser.block.settings.insert(settings);
    Ok(())
}

fn build(setup: &mut Setup<'_>) -> Result<(), ConfigError> {
    if let Some(settings) = setup.settings::<Settings>()
        && let Some(writer) = log::open(setup, &LogOutput::Errors)?
    {
        setup.add(Errors {
            format: Arc::new(Format::template("{type} {name} from {remote}")),
            writer,
            causes: RecentCauses::default(),
            tallies: settings.rules.iter().cloned().map(Tally::new).collect(),
            _stacktraces: settings.wants_stacktraces.then(Stacktraces::turn_on),
        });
    }
    Ok(())
}

impl Plugin for Errors {
    fn name(&self) -> &str {
        PLUGIN.name
    }

    fn adjust(&self, query: &Query<'_>, answer: &mut Answer<'_>) {
        // Every outside name that is not cached has that cause, until its reply has come.
        if answer.rcode == ResponseCode::ServFail && answer.cause != Some(Cause::NOT_FETCHED) {
            self.causes.note(query.name, answer.cause);
        }
    }

    fn observes(&self) -> bool {
        true
    }

    fn observes_answers(&self, _: NameRef<'_>) -> bool {
        false
    }

    fn observe(&self, sent: &Sent<'_>) {
        let rcode = sent.reply.get(3).map(|flags| flags & wire::RCODE);
        if rcode != Some(ResponseCode::ServFail.low()) {
            return;
        }
        let mut entry = Entry::new(sent);
        entry.cause = entry.name().and_then(|name| self.causes.of(name.as_ref()));
        match self.tallies.iter().find(|each| each.takes(entry.cause)) {
            Some(tally) => tally.count(entry, &self.format),
            None => self.writer.send(entry, &self.format),
        }
    }
}
