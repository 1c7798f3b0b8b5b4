//! Runs the sources on a mirror that no parent keeps current, and tells this node's own followers
//! how current it is.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::{Instant, sleep};

use super::sources::{PAUSE_BETWEEN_LISTS, Sources};
use super::{Log, Node};
use crate::model::{DomainEntry, MemberCluster, Records, SourceId};
use crate::replication::{Claim, Mirror};
use crate::source::{Publisher, Report, Source};

const POLL: Duration = Duration::from_millis(200);
const PROBE_PAUSE: Duration = Duration::from_secs(2);
/// After an outage of the API server, the group has this long to be current again.
const GRACE: Duration = Duration::from_secs(3);
/// A parent that is late again within this time is slow, so the mirror then stays alone for as long.
const RELAPSE: Duration = Duration::from_secs(30);

#[derive(Debug, thiserror::Error)]
#[error("no parent keeps it current, and a request for it fails")]
struct Unreadable;

/// Returns once this mirror should list `source`, and can.
async fn await_turn(node: &Node, mirror: &Mirror, source: &dyn Source, report: &Report) {
    let (id, draw, mut current_at) = (source.id(), fastrand::f64(), Instant::now());
    let mut not_before = current_at;
    // Records that are not the parent's are owed changes, also after the source has failed.
    while !node.state.applied().follows_alone(&id) {
        let as_of = (mirror.served_age(&id)).and_then(|age| Instant::now().checked_sub(age));
        current_at = current_at.max(as_of.unwrap_or(current_at));
        let has_failed = report.error().is_some();
        if has_failed && current_at.elapsed() < GRACE {
            report.reset();
        }
        if Instant::now() >= not_before && current_at.elapsed() >= mirror.patience(&id, draw) {
            let pause = match source.probe().await {
                true if !has_failed => return,
                true => {
                    report.reset();
                    GRACE
                }
                false => {
                    report.failed(&Unreadable);
                    PROBE_PAUSE
                }
            };
            not_before = Instant::now() + pause + mirror.turn(draw);
        }
        sleep(POLL).await;
    }
}

async fn fall_back(node: &Node, mirror: &Arc<Mirror>, source: &dyn Source, report: &Report) {
    let (id, mut rejoined_at) = (source.id(), None::<Instant>);
    loop {
        await_turn(node, mirror, source, report).await;
        tracing::warn!(source = %id, "no parent keeps it current; following the source alone");
        let is_relapse = rejoined_at.is_some_and(|at| at.elapsed() < RELAPSE);
        let sink = mirror.detach(id.clone(), RELAPSE * u32::from(is_relapse));
        let publisher = Publisher::new(report, &sink);
        tokio::select! {
            () = sink.rejoined() => {}
            _rejoined = source.run(&publisher) => {}
        }
        tracing::info!(source = %id, "following the parent again");
        rejoined_at = Some(Instant::now());
        report.reset();
        sleep(PAUSE_BETWEEN_LISTS).await;
    }
}

/// Runs until it is dropped.
pub async fn follow(node: &Node, mirror: &Arc<Mirror>, sources: &Sources) {
    let falling_back = async {
        // Files alone say nothing of what else the group serves, which must not be denied.
        while !sources.iter().any(|it| it.is_versioned()) && !node.state.applied().complete {
            sleep(POLL).await;
        }
        let each = sources.iter().zip(&node.reports);
        let each = each.filter(|(source, _)| source.can_be_followed_alone());
        join_all(each.map(|(source, report)| fall_back(node, mirror, &**source, report))).await
    };
    tokio::join!(Box::pin(mirror.run()), falling_back);
}

/// Those of their sources that a mirror could list.
pub fn listable(records: &Records) -> impl Iterator<Item = &SourceId> {
    let others = [DomainEntry::source(), MemberCluster::source()];
    (records.sources()).filter(move |it| it.cluster.member().is_none() && !others.contains(it))
}

impl Node {
    fn claim(&self) -> Claim {
        let (mut claim, applied) = (self.log.claim(), self.state.applied());
        let is_failing = |source| self.report(source).is_some_and(|it| it.error().is_some());
        for source in applied.own() {
            let is_current = applied.follows_alone(source) && !is_failing(source);
            (claim.apart).insert(source.clone(), is_current.then_some(Duration::ZERO));
        }
        claim.sum_up(listable(&applied.served));
        let is_member = matches!(self.log, Log::Member(_));
        for source in self.reports.iter().map(|report| &report.source) {
            if !(is_failing(source) || (is_member && claim.lag(Some(source)).is_lacked)) {
                claim.covered.insert(source.clone());
            }
        }
        claim
    }

    /// Runs until it is dropped.
    pub(super) async fn feed_followers(self: &Arc<Self>) {
        let node = Arc::downgrade(self);
        (self.followers.run(move || Some(node.upgrade()?.claim()))).await;
    }
}
