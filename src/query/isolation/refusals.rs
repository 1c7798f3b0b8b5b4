//! Counts, logs and explains what isolation refuses, or in an audit would refuse.

use std::hash::BuildHasher;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{SyncSender, sync_channel};
use std::time::{Duration, Instant};

use prometheus::IntCounter;

use crate::metrics::{CounterFamily, DnsMetrics};
use crate::model::{Name, NameRef, NamespaceRules};
use crate::query::{Context, Step};
use crate::store::{Annotated, Viewer, Withheld};

const COUNTER: CounterFamily = CounterFamily {
    name: "bcsdns_isolation_refused_total",
    help: "Queries from which a Namespace's rule withheld something, or in an audit would have.",
    labels: &["rule", "mode"],
};
const RULES: [&str; 2] = ["visible-to", "outside-names"];

/// A client's refusals for one namespace or outside name are logged once in this time.
const REPEAT_AFTER: Duration = Duration::from_secs(60);
const RECENT_SLOTS: usize = 4096;
/// The log gets 50 lines a second. Those that find the queue full are left out.
const LINE_INTERVAL: Duration = Duration::from_millis(20);
const MAX_QUEUED: usize = 512;

pub(super) enum Refusal {
    Hidden(Withheld),
    OutsideName(Name, Arc<Annotated>),
}

impl Refusal {
    fn rule(&self) -> usize {
        usize::from(matches!(self, Self::OutsideName(..)))
    }

    fn namespace(&self) -> &str {
        match self {
            Self::Hidden(withheld) => withheld.namespace.as_str(),
            Self::OutsideName(_, by) => by.namespace.as_str(),
        }
    }

    pub(super) fn step(&self, viewer: Viewer<'_>, is_enforced: bool) -> Step {
        let client = match viewer {
            Viewer::Pod(namespace) => format!("The client is a pod in {namespace}"),
            _ => "The client is neither one known pod nor trusted".into(),
        };
        let namespace = self.namespace();
        let (why, by) = match self {
            Self::Hidden(Withheld { by: None, .. }) => (
                format!("the Namespace {namespace} is not known, so its names are hidden"),
                None,
            ),
            Self::Hidden(Withheld { by, .. }) => {
                let annotation = NamespaceRules::VISIBLE_TO;
                (
                    format!("{annotation} hides the namespace {namespace} from it"),
                    by.as_ref(),
                )
            }
            Self::OutsideName(name, by) => {
                let annotation = NamespaceRules::OUTSIDE_NAMES;
                (
                    format!("{annotation} of the namespace {namespace} lacks {name}"),
                    Some(by),
                )
            }
        };
        let audit = if is_enforced {
            ""
        } else {
            " This is an audit, so it is answered all the same."
        };
        let reason = format!("{client}, and {}.{audit}", why.trim_end_matches('.'));
        let mut step = Step::new("isolation", reason);
        step.objects.extend(by.map(|each| each.object.clone()));
        step
    }
}

struct Line {
    client: IpAddr,
    pod: Option<String>,
    name: Name,
    refusal: Refusal,
}

impl Line {
    fn write(&self, is_enforced: bool) {
        let Self {
            client,
            pod,
            name,
            refusal,
        } = self;
        let (rule, namespace) = (RULES[refusal.rule()], refusal.namespace());
        let outside = match refusal {
            Refusal::OutsideName(outside, _) if outside != name => Some(outside.to_string()),
            _ => None,
        };
        match is_enforced {
            true => {
                tracing::info!(%client, pod, %name, outside, rule, namespace, "isolation refused a query")
            }
            false => {
                tracing::warn!(%client, pod, %name, outside, rule, namespace, "isolation would refuse a query")
            }
        }
    }
}

pub(super) struct Refusals {
    /// In the order of [`RULES`].
    pub counters: [IntCounter; 2],
    /// To a thread of its own, so that no query waits for the log.
    lines: SyncSender<Line>,
    /// Each has the hash of a line that was logged, and of the minute in which it was.
    recent: Box<[AtomicU64]>,
    hasher: foldhash::quality::RandomState,
    started: Instant,
}

impl Refusals {
    pub fn new(is_enforced: bool, metrics: &DnsMetrics) -> Result<Self, crate::BoxError> {
        let (family, mode) = (
            metrics.family(&COUNTER)?,
            if is_enforced { "enforce" } else { "audit" },
        );
        let (lines, queue) = sync_channel::<Line>(MAX_QUEUED);
        std::thread::Builder::new()
            .name("isolation-log".into())
            .spawn(move || {
                for line in queue {
                    line.write(is_enforced);
                    std::thread::sleep(LINE_INTERVAL);
                }
            })?;
        Ok(Self {
            counters: RULES.map(|rule| family.with_label_values(&[rule, mode])),
            lines,
            recent: (0..RECENT_SLOTS).map(|_| AtomicU64::new(0)).collect(),
            hasher: Default::default(),
            started: Instant::now(),
        })
    }

    pub fn counter(&self, refusal: &Refusal) -> IntCounter {
        self.counters[refusal.rule()].clone()
    }

    pub fn log(&self, context: &Context<'_>, name: NameRef<'_>, refusal: Refusal) {
        let (client, age) = (
            context.client.address,
            context.now.saturating_duration_since(self.started),
        );
        let subject = match &refusal {
            Refusal::Hidden(withheld) => withheld.namespace.as_bytes(),
            Refusal::OutsideName(name, _) => name.as_ref().wire(),
        };
        let hash = self
            .hasher
            .hash_one((client, subject, age.as_secs() / REPEAT_AFTER.as_secs()));
        let slot = &self.recent[hash as usize % RECENT_SLOTS];
        if slot.load(Relaxed) == hash {
            return;
        }
        let pod = context.snapshot.pod_of(client).map(|pod| pod.view());
        let line = Line {
            client,
            pod: pod.map(|pod| format!("{}/{}", pod.namespace(), pod.name())),
            name: name.to_name(),
            refusal,
        };
        if self.lines.try_send(line).is_ok() {
            slot.store(hash, Relaxed);
        }
    }
}
