//! Keeps the records of one kind equal to the API server's: list, watch, and list again at
//! intervals while the watch goes on.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures_util::FutureExt;
use futures_util::stream::{BoxStream, Fuse, StreamExt};
use tokio::task::JoinError;
use tokio::time::{Instant, sleep, sleep_until, timeout_at};
use tokio_util::task::AbortOnDropHandle;

use super::backoff::{Backoff, resync_pause};
use super::requests::{ApiError, Event, Listing, Requests};
use super::{Api, Kind};
use crate::model::{
    Cluster, Interval, ObjectId, Platform, SourceId, SourceVersion as Version, Timestamp,
};
use crate::source::publisher::Wanted;
use crate::source::{Intake, Publisher, SinkError, Source};

/// A commit costs far more than an event. So an event that comes this soon after one waits for
/// others until this much time has passed, or there are that many.
const COMMIT_PAUSE: Duration = Duration::from_millis(10);
const EVENTS_PER_COMMIT: usize = 512;
/// How often to ask whether a missing kind has appeared.
pub(super) const ABSENT_POLL: Duration = Duration::from_secs(2);
/// How long a kind must stay missing before its records go. An API server that is starting may
/// not show it yet.
pub(super) const ABSENT_GRACE: Duration = Duration::from_secs(15);
/// A watch that lasted this long was sound, even if it brought nothing.
const SOUND_WATCH: Duration = Duration::from_secs(10);
const PROBE_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Informer {
    cluster: Cluster,
    requests: Requests,
    resync: Duration,
}

/// Why following a kind stopped.
enum Stop {
    /// Start again with a list.
    Api(ApiError),
    Sink(SinkError),
}

impl From<ApiError> for Stop {
    fn from(error: ApiError) -> Self {
        Self::Api(error)
    }
}

impl From<SinkError> for Stop {
    fn from(error: SinkError) -> Self {
        Self::Sink(error)
    }
}

#[async_trait::async_trait]
impl Source for Informer {
    fn id(&self) -> SourceId {
        SourceId {
            cluster: self.cluster.clone(),
            name: self.requests.kind.plural.into(),
        }
    }

    fn has_bcs_objects(&self) -> bool {
        self.requests.kind.platform == Platform::Bcs
    }

    fn is_versioned(&self) -> bool {
        true
    }

    async fn probe(&self) -> bool {
        self.check(PROBE_TIMEOUT).await.is_ok()
    }

    async fn run(&self, publisher: &Publisher<'_>) -> Result<Infallible, SinkError> {
        let mut backoff = Backoff::default();
        loop {
            let Err(mut stop) = self.follow(publisher, &mut backoff).await;
            if let Stop::Api(ApiError::NotFound | ApiError::Forbidden(_)) = stop
                && let Ok(true) = self.requests.is_absent().await
            {
                match self.wait_for_kind(publisher).await {
                    Ok(()) => continue,
                    Err(other) => stop = other,
                }
            }
            match stop {
                Stop::Sink(error) => return Err(error),
                Stop::Api(ApiError::Expired) => {
                    tracing::info!(source = %self.id(), "the watch has expired; listing again");
                }
                Stop::Api(error) => publisher.report.failed(&error),
            }
            sleep(backoff.next_pause()).await;
        }
    }
}

impl Informer {
    pub fn new(api: Arc<Api>, kind: &'static Kind, intake: Arc<Intake>, resync: Duration) -> Self {
        let requests = Requests { api, kind, intake };
        Self {
            cluster: Cluster::Local,
            requests,
            resync,
        }
    }

    /// The same for another cluster than the local one.
    pub fn of(self, cluster: Cluster) -> Self {
        Self { cluster, ..self }
    }

    /// Why a list would fail now, if it would.
    pub async fn check(&self, patience: Duration) -> Result<(), ApiError> {
        self.requests.check(patience).await
    }

    /// A kind that does not exist has no objects, which counts as synced.
    async fn wait_for_kind(&self, publisher: &Publisher<'_>) -> Result<(), Stop> {
        publisher.report.recovered();
        publisher.report.absent(match self.requests.kind.platform {
            Platform::Bcs => "for BCS names, `bcsdns crds | kubectl apply -f -` adds it",
            Platform::Kubernetes => "it needs Kubernetes 1.21 or later",
        });
        publisher.report.retain_problems(|_| false);
        let since = Instant::now();
        loop {
            let gone = publisher.all_but(|_| false);
            if gone.is_empty() || since.elapsed() >= ABSENT_GRACE {
                publisher
                    .publish(gone, SystemTime::now().into(), None)
                    .await?;
            }
            sleep(ABSENT_POLL).await;
            if !self.requests.is_absent().await? {
                return Ok(());
            }
        }
    }

    async fn follow(
        &self,
        publisher: &Publisher<'_>,
        backoff: &mut Backoff,
    ) -> Result<Infallible, Stop> {
        let listing = self.requests.list(publisher.lookup()).await?;
        let (cursor, took, count) = (listing.version, listing.took, listing.objects.len());
        publisher.report.present();
        let changes = reconcile(publisher, listing, cursor, |_| false).await?;
        tracing::info!(source = %self.id(), objects = count, changes, "listed");

        let mut session = Session {
            informer: self,
            publisher,
            backoff,
            cursor,
            watch: Watch::open(&self.requests, cursor, Duration::ZERO),
            committed_at: Instant::now(),
            has_had_a_break: false,
            resync: None,
            resync_at: Instant::now() + resync_pause(self.resync, took),
        };
        loop {
            session.step().await?;
        }
    }
}

/// Makes the records equal to `listing`, except for the objects that the watch knows `better`.
/// They are then as of `version`. Returns how many changed.
async fn reconcile(
    publisher: &Publisher<'_>,
    listing: Listing,
    version: Version,
    better: impl Fn(&ObjectId) -> bool,
) -> Result<usize, SinkError> {
    let report = publisher.report;
    let listed = |id: &ObjectId| listing.objects.binary_search_by(|(each, _)| each.cmp(id));
    let stays = |id: &ObjectId| better(id) || listed(id).is_ok();
    report.retain_problems(stays);
    let (mut wanted, held) = (publisher.all_but(stays), publisher.lookup());
    for (id, conversion) in listing.objects.into_iter().filter(|(id, _)| !better(id)) {
        report.set_problem(&id, conversion.problem.as_deref());
        // A rejected version leaves the last good one.
        if conversion.object.is_some() && conversion.object != held(&id) {
            wanted.insert(id, conversion.object);
        }
    }
    drop(held);
    let done = publisher
        .publish(wanted, listing.started_at, Some(version))
        .await?;
    done.iter().for_each(|&each| report.metrics.notified(each));
    Ok(done.len())
}

/// One connection of the watch.
struct Watch<'a> {
    events: Fuse<BoxStream<'a, Result<Event, ApiError>>>,
    connected_at: Option<Instant>,
}

impl<'a> Watch<'a> {
    fn open(requests: &'a Requests, from: Version, pause: Duration) -> Self {
        Self {
            events: requests.watch(from, pause).fuse(),
            connected_at: None,
        }
    }
}

/// A periodic list in progress.
struct Resync {
    /// A task of its own, so that it and the watch never wait for each other.
    listing: AbortOnDropHandle<Result<Listing, ApiError>>,
    /// The cursor when it began. A list that is older than this comes from a restored etcd.
    from: Version,
    /// The latest version of each object that the watch has delivered since.
    watched: BTreeMap<ObjectId, Version>,
}

/// The watch that follows one successful list.
struct Session<'a> {
    informer: &'a Informer,
    publisher: &'a Publisher<'a>,
    backoff: &'a mut Backoff,
    /// The records hold every change up to this version.
    cursor: Version,
    watch: Watch<'a>,
    committed_at: Instant,
    has_had_a_break: bool,
    resync: Option<Resync>,
    resync_at: Instant,
}

impl Session<'_> {
    async fn step(&mut self) -> Result<(), Stop> {
        let resync = async {
            match &mut self.resync {
                Some(resync) => {
                    let panicked = |error: JoinError| Err(ApiError::Garbled(error.to_string()));
                    Some((&mut resync.listing).await.unwrap_or_else(panicked))
                }
                None => sleep_until(self.resync_at).map(|()| None).await,
            }
        };
        tokio::select! {
            event = self.watch.events.next() => match event {
                Some(first) => {
                    let events = self.gather(first).await;
                    self.apply(events).await?;
                }
                None => self.reopen(),
            },
            listing = resync => match listing {
                Some(listing) => self.finish_resync(listing).await?,
                None => self.start_resync(),
            },
        }
        Ok(())
    }

    async fn gather(&mut self, first: Result<Event, ApiError>) -> Vec<Result<Event, ApiError>> {
        let (mut events, until) = (vec![first], self.committed_at + COMMIT_PAUSE);
        while events.len() < EVENTS_PER_COMMIT
            && events.last().is_some_and(Result::is_ok)
            && Instant::now() < until
            && let Ok(Some(event)) = timeout_at(until, self.watch.events.next()).await
        {
            events.push(event);
        }
        events
    }

    async fn apply(&mut self, events: Vec<Result<Event, ApiError>>) -> Result<(), Stop> {
        let report = self.publisher.report;
        let (mut wanted, mut current, mut failure) = (Wanted::new(), false, None);
        let mut triggers = Vec::new();
        for event in events {
            match event {
                Ok(Event::Connected) => self.watch.connected_at = Some(Instant::now()),
                Ok(Event::Completed) => current = true,
                Ok(Event::Bookmark(version)) => {
                    (self.cursor, current) = (self.cursor.max(version), true);
                }
                Ok(Event::Changed {
                    operation,
                    id,
                    version,
                    conversion,
                }) => {
                    (self.cursor, current) = (self.cursor.max(version), true);
                    report.metrics.notified(operation);
                    let problem = conversion.as_ref().and_then(|c| c.problem.as_deref());
                    report.set_problem(&id, problem);
                    let news = conversion.as_ref().filter(|conversion| {
                        conversion.triggered_at.is_some()
                            && conversion.object != self.publisher.lookup()(&id)
                    });
                    triggers.extend(news.and_then(|conversion| conversion.triggered_at));
                    let object = conversion.map(|conversion| conversion.object);
                    // A rejected version leaves the last good one, which a list may yet bring.
                    if object == Some(None) {
                        continue;
                    }
                    if let Some(resync) = &mut self.resync {
                        resync.watched.insert(id.clone(), version);
                    }
                    wanted.insert(id, object.flatten());
                }
                Err(error) => {
                    failure = Some(error);
                    break;
                }
            }
        }
        if current {
            *self.backoff = Backoff::default();
            let now = SystemTime::now().into();
            // After a break, events come that happened at any time during it.
            let (version, seen) = (
                Some(self.cursor),
                Interval {
                    after: Some(now),
                    by: now,
                },
            );
            match std::mem::take(&mut self.has_had_a_break) {
                true => self.publisher.publish(wanted, now, version).await?,
                false => self.publisher.publish_within(wanted, seen, version).await?,
            };
            self.committed_at = Instant::now();
            let now = Timestamp::from(SystemTime::now());
            (triggers.into_iter()).for_each(|at| report.metrics.programmed(now.since(at)));
        }
        match failure {
            None => report.recovered(),
            Some(error @ (ApiError::Expired | ApiError::NotFound | ApiError::Garbled(_))) => {
                return Err(error.into());
            }
            Some(error) => {
                report.failed(&error);
                self.has_had_a_break = true;
                self.reopen();
            }
        }
        Ok(())
    }

    /// Resumes at the cursor: at once after a sound watch, else after a growing pause.
    fn reopen(&mut self) {
        let pause = match self.watch.connected_at {
            Some(since) if since.elapsed() >= SOUND_WATCH => {
                *self.backoff = Backoff::default();
                Duration::ZERO
            }
            _ => self.backoff.next_pause(),
        };
        self.watch = Watch::open(&self.informer.requests, self.cursor, pause);
    }

    fn start_resync(&mut self) {
        let (requests, held) = (self.informer.requests.clone(), self.publisher.lookup());
        let listing = tokio::spawn(async move { requests.list(held).await });
        self.resync = Some(Resync {
            listing: AbortOnDropHandle::new(listing),
            from: self.cursor,
            watched: BTreeMap::new(),
        });
    }

    async fn finish_resync(&mut self, listing: Result<Listing, ApiError>) -> Result<(), Stop> {
        let (report, resync) = (self.publisher.report, self.resync.take());
        let took = listing.as_ref().map_or(Duration::ZERO, |done| done.took);
        self.resync_at = Instant::now() + resync_pause(self.informer.resync, took);
        let (listing, resync) = match (listing, resync) {
            (Ok(listing), Some(resync)) => (listing, resync),
            (Err(error), _) => {
                report.failed(&error);
                return Ok(());
            }
            (Ok(_), None) => return Ok(()),
        };

        let version = listing.version;
        let rewound = version < resync.from;
        let newer = |id: &ObjectId| !rewound && resync.watched.get(id) > Some(&version);
        let reached = if rewound {
            version
        } else {
            version.max(self.cursor)
        };
        let repairs = reconcile(self.publisher, listing, reached, newer).await?;
        if repairs > 0 {
            report.metrics.repairs.inc_by(repairs as u64);
            tracing::info!(source = %report.source, repairs, "a resync was ahead of the watch");
        }
        // A watch that is behind the list would now deliver older versions, so it starts again
        // from the list. That also replaces one that has died unnoticed.
        if rewound || self.cursor < version {
            self.cursor = version;
            self.watch = Watch::open(&self.informer.requests, version, Duration::ZERO);
        } else if self.watch.connected_at.is_some() {
            report.recovered();
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests;
