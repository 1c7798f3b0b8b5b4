//! A line for each reply. A thread of its own writes them, and what it cannot keep up with is
//! dropped and counted, so no answer waits for a disk or a pipe.

mod entry;
mod format;
mod writer;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Instant;

use hickory_server::net::xfer::Protocol;
use prometheus::IntCounter;

pub use format::Format;
pub use writer::LogOutput;

use crate::model::{Name, NameRef, Zones};
use crate::store::Store;
use crate::wire;
use entry::Entry;
use writer::Writer;

const SERVFAIL: u8 = 2;

/// A query, and our reply to it.
pub struct Logged<'a> {
    pub client: SocketAddr,
    pub server: Option<SocketAddr>,
    pub protocol: Protocol,
    pub query: &'a [u8],
    pub reply: &'a [u8],
    pub started: Instant,
    pub pods: Option<&'a Store>,
}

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

/// The logs of one block.
#[derive(Default)]
pub struct BlockLogs {
    /// The first that covers a name decides.
    rules: Vec<(LogRule, Arc<Writer>)>,
    /// Gets every SERVFAIL.
    errors: Option<(Arc<Format>, Arc<Writer>)>,
}

impl BlockLogs {
    pub fn record(&self, logged: &Logged<'_>) {
        if let Some((format, writer)) = &self.errors
            && logged
                .reply
                .get(3)
                .is_some_and(|flags| flags & wire::RCODE == SERVFAIL)
        {
            writer.send(Entry::new(logged), format);
        }
        if self.rules.is_empty() {
            return;
        }
        let entry = Entry::new(logged);
        let name = entry.name();
        let name = name.as_ref().map_or(NameRef::ROOT, Name::as_ref);
        let rule = self.rules.iter().find(|(rule, _)| rule.names.cover(name));
        if let Some((rule, writer)) = rule.filter(|(rule, _)| entry.is_of(rule.classes)) {
            writer.send(entry, &rule.format);
        }
    }
}

/// One writer for each output, so that lines never mix.
#[derive(Default)]
pub struct LogWriters(BTreeMap<LogOutput, Arc<Writer>>);

impl LogWriters {
    /// Opens the outputs that it lacks, or takes them from `earlier`.
    pub fn logs(
        &mut self,
        earlier: &Self,
        rules: &[LogRule],
        errors: bool,
        dropped: &IntCounter,
    ) -> Result<BlockLogs, String> {
        let mut writer = |output: &LogOutput| -> Result<_, String> {
            let writer = match self.0.get(output).or(earlier.0.get(output)) {
                Some(open) => Arc::clone(open),
                None => Writer::open(output, dropped.clone())
                    .map_err(|cause| format!("cannot open the query log {output}: {cause}"))?,
            };
            self.0.insert(output.clone(), Arc::clone(&writer));
            Ok(writer)
        };
        let mut logs = BlockLogs::default();
        for rule in rules {
            logs.rules.push((rule.clone(), writer(&rule.output)?));
        }
        if errors {
            let format = Format::template("{type} {name} from {remote}");
            logs.errors = Some((Arc::new(format), writer(&LogOutput::Errors)?));
        }
        Ok(logs)
    }

    /// Waits, but not for long, until the lines so far are written.
    pub async fn flush(&self) {
        futures_util::future::join_all(self.0.values().map(|writer| writer.flush())).await;
    }
}
