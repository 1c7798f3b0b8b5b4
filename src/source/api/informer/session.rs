//! The watch that follows one successful list, and the resyncs beside it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures_util::FutureExt;
use futures_util::stream::StreamExt;
use tokio::task::JoinError;
use tokio::time::{Instant, sleep_until};
use tokio_util::task::AbortOnDropHandle;

use super::objects::{Converted, Held, Listing};
use super::pace::Pace;
use super::survey::{Survey, Trust};
use super::{Informer, Stop, held_by};
use crate::model::{Interval, ObjectId, Operation, SourceVersion as Version, Timestamp};
use crate::source::api::ApiError;
use crate::source::api::alarm::Alarms;
use crate::source::api::backoff::{Backoff, resync_pause};
use crate::source::api::list::ReadFrom;
use crate::source::api::watch::{Event, Events};
use crate::source::publisher::Wanted;
use crate::source::{Changes, Conversion, Publisher, SinkError};

/// A cache that is stuck can have the right number of objects, so that alone is trusted only this long.
pub const PROOF_INTERVAL: Duration = Duration::from_secs(15 * 60);

type Heard = Result<Event<Converted>, ApiError>;

/// Makes the records equal to `listing`, except for the objects that the watch knows `better`.
/// They are then as of `version`. Returns how many changed.
async fn reconcile(
    publisher: &Publisher<'_>,
    listing: Listing,
    version: Version,
    better: impl Fn(&str) -> bool,
) -> Result<usize, SinkError> {
    let report = publisher.report;
    report.retain_problems(|id| better(id) || listing.problems.contains_key(id));
    for (id, cause) in (listing.problems.iter()).filter(|(id, _)| !better(id.as_str())) {
        report.set_problem(id.as_str(), Some(cause));
    }
    // A rejected version leaves the last good one.
    let deletes = publisher.all_but(|id| better(id) || listing.has(id));
    let (mut puts, held) = (listing.objects, publisher.records());
    puts.retain(|new| !better(new.id()) && held.get(&report.source, new.id()) != Some(new));
    drop(held);
    let done = publisher
        .publish(Changes { puts, deletes }, listing.started_at, Some(version))
        .await?;
    done.iter().for_each(|&each| report.metrics.notified(each));
    Ok(done.len())
}

/// A list in progress beside the watch.
struct Resync {
    /// A task of its own, so that it and the watch never wait for each other. It gives `None` if
    /// it found that no list is needed.
    survey: AbortOnDropHandle<Option<Result<Survey, ApiError>>>,
    /// The cursor when it began. A list from etcd that is older than this comes from a restored one.
    from: Version,
    /// The latest version of each object that the watch has delivered since.
    watched: BTreeMap<ObjectId, Version>,
}

pub struct Session<'a> {
    informer: &'a Informer,
    publisher: &'a Publisher<'a>,
    alarms: &'a Alarms,
    /// The records hold every change up to this version.
    cursor: Version,
    events: Events<'a, Converted>,
    /// The watch has been accepted at least once.
    pub has_watched: bool,
    pace: Pace,
    has_had_a_break: bool,
    resync: Option<Resync>,
    resync_at: Instant,
    /// Between resyncs that failed, or could not be checked against etcd.
    backoff: Backoff,
    proof_due_at: Instant,
}

impl<'a> Session<'a> {
    /// Publishes the first list.
    pub async fn begin(
        informer: &'a Informer,
        publisher: &'a Publisher<'a>,
        alarms: &'a Alarms,
        (listing, trust): Survey,
    ) -> Result<Self, SinkError> {
        // A cached list that is older than the records has been found equal to them.
        let floor = held_by(publisher).version;
        let floor = floor.filter(|_| listing.from == ReadFrom::Cache);
        let cursor = listing.version.max(floor.unwrap_or(listing.version));
        let (took, objects) = (listing.took, listing.objects.len());
        let began = Instant::now();
        let changes = reconcile(publisher, listing, cursor, |_| false).await?;
        tracing::info!(source = %publisher.report.source, objects, changes, "listed");

        let now = Instant::now();
        let mut session = Self {
            informer,
            publisher,
            alarms,
            cursor,
            events: informer.objects.watch(cursor, &alarms.watch),
            has_watched: false,
            pace: Pace::after_commit_since(began),
            has_had_a_break: false,
            resync: None,
            resync_at: now,
            backoff: Backoff::default(),
            proof_due_at: now + PROOF_INTERVAL,
        };
        match trust {
            Trust::Unchecked => session.resync_at += session.backoff.next_pause(),
            _ => session.resync_at += resync_pause(informer.resync, took),
        }
        Ok(session)
    }

    pub async fn step(&mut self) -> Result<(), Stop> {
        let resync = async {
            match &mut self.resync {
                Some(resync) => {
                    let panicked =
                        |error: JoinError| Some(Err(ApiError::Garbled(error.to_string())));
                    Some((&mut resync.survey).await.unwrap_or_else(panicked))
                }
                None => sleep_until(self.resync_at).map(|()| None).await,
            }
        };
        tokio::select! {
            Some(first) = self.events.next() => self.take_events(vec![first]).await?,
            survey = resync => match survey {
                None => self.start_resync(false),
                Some(Some(Ok(survey))) => self.finish_resync(survey).await?,
                Some(Some(Err(error))) => {
                    self.resync = None;
                    self.resync_again(error.pause_asked());
                    self.alarms.list.raise(error);
                }
                Some(None) => self.resync = None,
            },
        }
        Ok(())
    }

    /// Applies `heard`, and the events that can share its commit.
    async fn take_events(&mut self, heard: Vec<Heard>) -> Result<(), Stop> {
        let events = self.pace.gather(heard, &mut self.events).await;
        self.apply(events).await
    }

    async fn apply(&mut self, events: Vec<Heard>) -> Result<(), Stop> {
        let report = self.publisher.report;
        let (mut wanted, mut triggers) = (Wanted::new(), Vec::new());
        let (mut current, mut had_failed, mut failure) = (false, false, None);
        for event in events {
            match event {
                Ok(Event::Reopened { after_failure }) => {
                    self.has_had_a_break = true;
                    had_failed |= after_failure;
                }
                Ok(Event::Current(version)) => {
                    (self.cursor, current) = (self.cursor.max(version), true);
                }
                Ok(Event::Changed(operation, version, (id, mut conversion))) => {
                    (self.cursor, current) = (self.cursor.max(version), true);
                    report.metrics.notified(operation);
                    if operation == Operation::Delete {
                        conversion = conversion.and_then(Conversion::remains);
                    }
                    let problem = conversion.as_ref().and_then(|c| c.problem.as_deref());
                    report.set_problem(id.as_str(), problem);
                    let object = conversion.as_ref().map(|it| it.packed(id.as_str()));
                    let is_news = || {
                        let held = self.publisher.records();
                        object
                            .iter()
                            .any(|it| it.as_ref() != held.get(&report.source, id.as_str()))
                    };
                    triggers.extend(
                        conversion
                            .and_then(|it| it.triggered_at)
                            .filter(|_| is_news()),
                    );
                    // A rejected version leaves the last good one, which a list may yet bring.
                    if object == Some(None) {
                        continue;
                    }
                    if let Some(resync) = &mut self.resync {
                        resync.watched.insert(id.clone(), version);
                    }
                    wanted.insert(id, object.flatten());
                }
                Err(error) => failure = Some(error),
            }
        }
        if current {
            self.has_watched = true;
            self.commit(wanted).await?;
            let now = Timestamp::from(SystemTime::now());
            (triggers.into_iter()).for_each(|at| report.metrics.programmed(now.since(at)));
        }
        if let Some(error) = failure {
            return Err(error.into());
        }
        if had_failed && self.resync.is_none() {
            self.start_resync(true);
        }
        Ok(())
    }

    async fn commit(&mut self, wanted: Wanted) -> Result<(), SinkError> {
        let (now, version) = (SystemTime::now().into(), Some(self.cursor));
        let seen = Interval {
            after: Some(now),
            by: now,
        };
        let began = Instant::now();
        // After a break, events come that happened at any time during it.
        match std::mem::take(&mut self.has_had_a_break) {
            true => self.publisher.publish(wanted, now, version).await?,
            false => self.publisher.publish_within(wanted, seen, version).await?,
        };
        self.pace = Pace::after_commit_since(began);
        Ok(())
    }

    fn start_resync(&mut self, only_if_restored: bool) {
        let (objects, alarm) = (Arc::clone(&self.informer.objects), self.alarms.list.clone());
        let (period, needs_proof) = (self.informer.resync, Instant::now() >= self.proof_due_at);
        let held = Held {
            version: Some(self.cursor),
            ..held_by(self.publisher)
        };
        let survey = tokio::spawn(async move {
            if only_if_restored && !objects.is_restored(&held).await {
                return None;
            }
            Some(objects.resync(&held, needs_proof, period, &alarm).await)
        });
        self.resync = Some(Resync {
            survey: AbortOnDropHandle::new(survey),
            from: self.cursor,
            watched: BTreeMap::new(),
        });
    }

    /// The alarm stays raised until a resync succeeds, so the next comes early.
    fn resync_again(&mut self, asked: Duration) {
        self.resync_at = Instant::now() + self.backoff.next_pause().max(asked);
    }

    async fn finish_resync(&mut self, survey: Survey) -> Result<(), Stop> {
        // The list may have waited behind a slow commit, and then the watch has later changes.
        self.take_events(Vec::new()).await?;
        let Some(resync) = self.resync.take() else {
            return Ok(());
        };
        let (report, (listing, trust)) = (self.publisher.report, survey);
        if trust == Trust::Unchecked {
            self.resync_again(Duration::ZERO);
        } else {
            self.alarms.list.clear();
            self.backoff = Backoff::default();
            self.resync_at = Instant::now() + resync_pause(self.informer.resync, listing.took);
        }
        if trust == Trust::Proven {
            self.proof_due_at = Instant::now() + PROOF_INTERVAL;
        }

        let version = listing.version;
        let rewound = listing.from == ReadFrom::Etcd && version < resync.from;
        let newer = |id: &str| !rewound && resync.watched.get(id) > Some(&version);
        let reached = if rewound {
            version
        } else {
            version.max(self.cursor)
        };
        let began = Instant::now();
        let repairs = reconcile(self.publisher, listing, reached, newer).await?;
        if repairs > 0 {
            self.pace = Pace::after_commit_since(began);
            report.metrics.repairs.inc_by(repairs as u64);
            tracing::info!(source = %report.source, repairs, "a resync was ahead of the watch");
        }
        // A watch that is behind the list would now deliver older versions, so it starts again
        // from the list. That also replaces one that has died unnoticed.
        if rewound || self.cursor < version {
            self.cursor = version;
            self.events = self.informer.objects.watch(version, &self.alarms.watch);
        }
        Ok(())
    }
}
