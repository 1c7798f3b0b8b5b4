//! Plugins' own counters. A lookup only notes them, so that each client's query counts once, however
//! many attempts it takes, and also when its reply comes from the cache.

use std::net::SocketAddr;
use std::sync::OnceLock;

use prometheus::{IntCounter, IntCounterVec};
use smallvec::SmallVec;

use super::Query;
use crate::metrics::{CounterFamily, DnsMetrics};

/// One metric, for one server block.
pub struct Counter {
    series: IntCounterVec,
    labels: &'static [&'static str],
    /// The series without values of the plugin's own, for the first listener that counted it.
    first: OnceLock<(Option<SocketAddr>, IntCounter)>,
}

impl Counter {
    pub fn new(metrics: &DnsMetrics, family: &CounterFamily) -> prometheus::Result<Self> {
        Ok(Self {
            series: metrics.family(family)?,
            labels: family.labels,
            first: OnceLock::new(),
        })
    }
}

/// The series that a query adds one to.
#[derive(Clone, Default)]
pub struct Counts(SmallVec<[IntCounter; 2]>);

impl Counts {
    pub(super) fn push(&mut self, series: IntCounter) {
        self.0.push(series);
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn add_up(&self) {
        self.add(1);
    }

    pub fn add(&self, queries: u64) {
        self.0.iter().for_each(|series| series.inc_by(queries));
    }
}

impl Query<'_> {
    /// Counts the client's query. `values` are those of the labels other than `server` and `view`.
    pub(crate) fn count(&self, counter: &Counter, values: &[&str]) {
        if self.is_nested() {
            return;
        }
        let listener = self.listener();
        let series = || {
            let (server, mut own) = (self.context.pipeline.server_label(), values.iter().copied());
            let values = counter.labels.iter().map(|label| match *label {
                "server" => &server,
                "view" => self.view_name(),
                _ => own.next().unwrap_or_default(),
            });
            counter.series.with_label_values(&Vec::from_iter(values))
        };
        let first = || counter.first.get_or_init(|| (listener, series()));
        let series = match values.is_empty().then(first) {
            Some((address, known)) if *address == listener => known.clone(),
            _ => series(),
        };
        self.context.counts.borrow_mut().push(series);
    }
}
