//! Runs the sources into the log while this node leads.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures_util::future::{try_join, try_join_all};
use tokio::time::{Instant, sleep};

use super::Node;
use super::sources::{PAUSE_BETWEEN_LISTS, Sources, can_read};
use crate::model::{Aspect, Batch, Command, Records, SourceId};
use crate::replication::{Leadership, Readings, Replica};
use crate::source::{MemberSink, Members, Publisher, Sink, SinkError};

/// How often a leader that cannot read a source looks for a voter that can.
const HAND_OVER_INTERVAL: Duration = Duration::from_secs(2);
/// How often the followers get news of the sources: while readiness may wait for it, and later.
const LISTING_POLL: Duration = Duration::from_millis(10);
const READING_POLL: Duration = Duration::from_millis(250);

/// One source's way into the log, for one term.
struct Term<'a> {
    log: &'a Leadership,
    has_listed: AtomicBool,
}

/// Returns only if the log stops for good.
pub async fn lead(node: &Node, replica: &Replica, sources: &Sources, members: &Members) {
    let stopped = loop {
        let log = &match replica.next_leadership().await {
            Ok(leadership) => Arc::new(leadership),
            Err(stopped) => break stopped,
        };
        node.metrics.elections_won.inc();
        let terms = Vec::from_iter(sources.iter().map(|_| Term {
            log,
            has_listed: AtomicBool::new(false),
        }));
        let run = sources.iter().zip(&node.reports).zip(&terms);
        let run = run.map(async |((it, report), term)| it.run(&Publisher::new(report, term)).await);
        let has_members = members.options.are_wanted() || log.records().members().next().is_some();
        let run = try_join(
            try_join_all(run),
            try_join_all(has_members.then(|| members.run(log.clone()))),
        );
        tokio::select! {
            () = log.lost() => tracing::info!("no longer the leader; the sources stop"),
            Err(error) = run => {
                tracing::warn!(error = error.to_string(), "cannot commit; the sources stop");
            }
            () = hand_over_if_cut_off(node, replica, sources) => {}
            () = share_readings(node, replica, sources, &terms) => {}
        }
        replica.set_readings(Readings::at_start());
        let applied = node.state.applied();
        let idle = (node.reports.iter()).filter(|it| !applied.follows_alone(&it.source));
        idle.for_each(|report| report.reset());
        sleep(PAUSE_BETWEEN_LISTS).await;
    };
    tracing::error!(
        error = stopped.to_string(),
        "nothing more can be stored; mend the data directory's disk and restart"
    );
}

/// Tells the followers, and this node's own readiness, how the sources fare.
async fn share_readings(node: &Node, replica: &Replica, sources: &Sources, terms: &[Term<'_>]) {
    let began = Instant::now();
    let is_unwatched = |name: &&str| node.report(&SourceId::local(name)).is_none();
    let unwatched = Readings::FOR_ISOLATION.into_iter().filter(is_unwatched);
    let unwatched = Vec::from_iter(unwatched.map(String::from));
    loop {
        let mut readings = Readings {
            unwatched: Some(unwatched.clone()),
            ..Readings::default()
        };
        for ((source, report), term) in sources.iter().zip(&node.reports).zip(terms) {
            if Aspect::of(&report.source).is_some() {
                readings.details.push(report.source.to_string());
            }
            // A program's own source need not begin with a list.
            let is_awaited = source.can_be_followed_alone() && node.is_essential(&report.source);
            if report.error().is_some() {
                readings.failing.push(report.source.to_string());
            } else if is_awaited && !term.has_listed.load(Ordering::Relaxed) {
                readings.listing = Some(began.elapsed());
            }
        }
        let pause = readings.listing.map_or(READING_POLL, |_| LISTING_POLL);
        replica.set_readings(readings);
        sleep(pause).await;
    }
}

/// Whenever this node cannot read its sources, offers the leadership to a voter that can.
async fn hand_over_if_cut_off(node: &Node, replica: &Replica, sources: &Sources) {
    let ids: Vec<_> = sources.iter().map(|source| source.id()).collect();
    loop {
        sleep(HAND_OVER_INTERVAL).await;
        let failing = node.reports.iter().any(|report| report.error().is_some());
        if failing && replica.has_other_voters() && !can_read(sources.clone(), ids.clone()).await {
            replica.hand_over_to_a_reader(&ids).await;
        }
    }
}

#[async_trait::async_trait]
impl Sink for Term<'_> {
    fn records(&self) -> Records {
        self.log.records()
    }

    async fn commit(&self, batch: Batch) -> Result<(), SinkError> {
        let is_whole = batch.synced_at.is_some();
        Sink::commit(self.log, batch).await?;
        self.has_listed.fetch_or(is_whole, Ordering::Relaxed);
        Ok(())
    }

    fn takes_zone_pages(&self) -> Option<bool> {
        self.log.takes_zone_pages()
    }
}

#[async_trait::async_trait]
impl Sink for Leadership {
    fn records(&self) -> Records {
        self.applied().records.clone()
    }

    async fn commit(&self, batch: Batch) -> Result<(), SinkError> {
        self.carry_out(Command::Write(batch)).await
    }
}

#[async_trait::async_trait]
impl MemberSink for Leadership {
    async fn carry_out(&self, command: Command) -> Result<(), SinkError> {
        let committed = Leadership::commit(self, command).await;
        committed.map_err(|error| SinkError(error.into()))
    }
}
