//! The heaviest clients and names of the last minutes, in a fixed amount of memory.
//!
//! Up to a thousand queries a second are all counted. Of more, a random sample is, so that a busy
//! server spends next to nothing on each query, and the figures are estimates.

mod sampling;
mod tally;

use std::collections::VecDeque;
use std::net::IpAddr;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use serde::{Deserialize, Serialize};

pub use sampling::Weight;
pub use tally::{Counts, Row};

use crate::model::{Name, NameRef};
use sampling::{Sampler, Tick};
use tally::Tally;

const PERIOD: Duration = Duration::from_secs(10);
pub const MAX_WINDOW: Duration = Duration::from_secs(300);
pub const USUAL_WINDOW: Duration = Duration::from_secs(120);
/// How many clients, and how many names, are kept of each period and given in a report.
pub const MAX_ROWS: usize = 256;

/// What a query got.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    Answered,
    Denied,
    /// A denial of a name that a search list has made.
    SearchMiss,
    /// An error, or no reply.
    Failed,
}

/// The heaviest first.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Report {
    /// How long a time it covers.
    pub seconds: f64,
    /// Of all queries, also those that are in no row.
    pub total: Counts,
    pub clients: Vec<(IpAddr, Row)>,
    pub names: Vec<(Name, Row)>,
}

impl Report {
    /// Adds up reports of several periods or nodes. It covers the longest of their times.
    pub fn sum<'a>(parts: impl IntoIterator<Item = &'a Self>) -> Self {
        let (mut sum, mut clients, mut names) =
            (Self::default(), Tally::default(), Tally::default());
        for part in parts {
            sum.seconds = sum.seconds.max(part.seconds);
            sum.total += part.total;
            clients.merge(&part.clients);
            names.merge(&part.names);
        }
        (sum.clients, sum.names) = (clients.heaviest(), names.heaviest());
        sum
    }
}

#[derive(Default)]
struct Periods {
    /// Each with its number, the oldest first.
    closed: VecDeque<(u64, Arc<Report>)>,
    number: u64,
    total: Counts,
    clients: Tally<IpAddr>,
    names: Tally<Name>,
    tick: Tick,
}

impl Periods {
    fn open(&self) -> Report {
        Report {
            seconds: 0.0,
            total: self.total,
            clients: self.clients.heaviest(),
            names: self.names.heaviest(),
        }
    }

    fn advance_to(&mut self, number: u64) {
        if number > self.number {
            self.closed.push_back((self.number, Arc::new(self.open())));
            let first = number.saturating_sub(period_at(MAX_WINDOW));
            self.closed.retain(|(each, _)| *each >= first);
            (self.number, self.total) = (number, Counts::default());
            (self.clients, self.names) = Default::default();
        }
    }
}

fn period_at(age: Duration) -> u64 {
    age.as_secs() / PERIOD.as_secs()
}

pub struct Top {
    started: Instant,
    sampler: Sampler,
    periods: Mutex<Periods>,
}

impl Default for Top {
    fn default() -> Self {
        Self {
            started: Instant::now(),
            sampler: Sampler::default(),
            periods: Mutex::default(),
        }
    }
}

impl Top {
    fn age(&self, now: Instant) -> Duration {
        now.saturating_duration_since(self.started)
    }

    /// How many queries one sample stands for now. It is good for a whole batch of them.
    pub fn weight(&self, now: Instant) -> Weight {
        self.sampler.weight(self.age(now))
    }

    /// Counts a query that [`Weight::is_drawn`]. No query waits for another thread, so a sample
    /// that comes at the very moment of another is lost.
    pub fn record(
        &self,
        (client, name): (IpAddr, Option<NameRef<'_>>),
        ending: Ending,
        weight: Weight,
        now: Instant,
    ) {
        let Ok(mut periods) = self.periods.try_lock() else {
            return;
        };
        let (age, row) = (
            self.age(now),
            Row::new(client, ending, weight, SystemTime::now().into()),
        );
        self.sampler.adapt(&mut periods.tick, weight, age);
        periods.advance_to(period_at(age));
        periods.total += row.counts;
        periods.clients.add(&client, || client, &row);
        if let Some(name) = name {
            periods.names.add(name.wire(), || name.to_name(), &row);
        }
    }

    /// It covers whole periods of ten seconds, so up to that much more than `window`.
    pub fn report(&self, window: Duration, now: Instant) -> Report {
        let age = self.age(now);
        let first = period_at(age.saturating_sub(window.min(MAX_WINDOW)));
        let parts = {
            let periods = self.periods.lock().unwrap_or_else(PoisonError::into_inner);
            let open = (periods.number, Arc::new(periods.open()));
            Vec::from_iter(periods.closed.iter().cloned().chain([open]))
        };
        let recent = parts.iter().filter(|(number, _)| *number >= first);
        Report {
            seconds: age.as_secs_f64() - (first * PERIOD.as_secs()) as f64,
            ..Report::sum(recent.map(|(_, part)| &**part))
        }
    }
}

#[cfg(test)]
mod tests;
