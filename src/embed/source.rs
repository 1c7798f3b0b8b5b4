//! Sources of the caller's own.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::panic::AssertUnwindSafe;

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, SystemTime};

use arc_swap::ArcSwapOption;
use futures_util::FutureExt;
use tokio::time::{Instant, sleep};

use super::{Kind, Service};
use crate::BoxError;
use crate::model::{ObjectId, Packed, SourceId};
use crate::source::{self, Backoff, Publisher, SinkError, Wanted};

/// How often a source that runs is taken to be current.
const HEARTBEAT: Duration = Duration::from_secs(10);

/// How long after a failure this node is not offered the leadership.
const DOUBT: Duration = Duration::from_secs(60);

/// Somewhere that services come from. Add one with [`Builder::source`](crate::Builder::source).
///
/// What it gives is stored and replicated like an API server's objects, and served after a restart
/// before it has run again. That holds even if it is no longer added, so to remove a source, first
/// run it once with no services.
pub trait Source: Send + Sync + 'static {
    /// Gives `feed` every service with [`Feed::replace`], and then each change.
    ///
    /// It runs only on the leader of a group, and is dropped when that stops leading. After an error
    /// or a panic it is run again, with growing pauses, and its last services are served meanwhile.
    /// A leader on which it fails hands over to a voter on which it has not. Without a quorum it runs
    /// nowhere. Returning `Ok` says that there will be no more changes.
    fn run(&self, feed: &mut Feed<'_>) -> impl Future<Output = Result<(), BoxError>> + Send;
}

/// Takes a [`Source`]'s services. Each call returns once queries see the change.
///
/// A call that is cancelled may still take effect, and later calls come after it.
///
/// A service with a bad field is no error, so that it harms no other: it keeps its last good version,
/// and is reported in the log, the status and the metrics. [`Service::check`] tells beforehand.
pub struct Feed<'a> {
    publisher: &'a Publisher<'a>,
    has_listed: &'a AtomicBool,
    /// Why nothing more can be written in this term.
    failure: Option<SinkError>,
    /// A call was cancelled, so its write may still be on its way.
    is_unsettled: bool,
}

/// Why a change was not taken. Return it from [`Source::run`].
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum FeedError {
    /// Single changes cannot show what is absent, so no name could be denied.
    #[error("the source gave a change before it gave every service with Feed::replace")]
    NotListed,
    /// The source is run again where there is a leader.
    #[error("this node can no longer write the records")]
    Stopped,
}

/// Those of its spec and its endpoints.
fn ids_of(kind: Kind, namespace: &str, name: &str) -> [ObjectId; 2] {
    let key = format!("{kind:?}/{namespace}/{name}").to_ascii_lowercase();
    [
        ObjectId::new(&key),
        ObjectId::new(format!("{key} endpoints")),
    ]
}

fn ids(service: &Service) -> [ObjectId; 2] {
    ids_of(service.kind, &service.namespace, &service.name)
}

impl Feed<'_> {
    /// Makes these the source's services, and deletes its others. Only the difference is written.
    pub async fn replace(
        &mut self,
        services: impl IntoIterator<Item = Service>,
    ) -> Result<(), FeedError> {
        let (mut wanted, mut given) = (Wanted::new(), BTreeSet::new());
        for service in services {
            given.extend(ids(&service));
            wanted.extend(self.convert(&service));
        }
        self.settle().await;
        let gone = self.publisher.all_but(|id| given.contains(id));
        wanted.extend(gone.into_iter().map(|id| (id, None)));
        self.publisher
            .report
            .retain_problems(|id| given.contains(id));
        self.publish(wanted).await?;
        self.has_listed.store(true, Ordering::Relaxed);
        self.publisher.recovered();
        Ok(())
    }

    /// Adds or updates one service.
    pub async fn put(&mut self, service: &Service) -> Result<(), FeedError> {
        self.change(self.convert(service)).await
    }

    /// Deletes one service, if it exists.
    pub async fn delete(
        &mut self,
        kind: Kind,
        namespace: &str,
        name: &str,
    ) -> Result<(), FeedError> {
        let ids = ids_of(kind, namespace, name);
        self.publisher.report.set_problem(ids[0].as_str(), None);
        self.change(ids.map(|id| (id, None)).into()).await
    }

    fn convert(&self, service: &Service) -> Wanted {
        let (ids, objects) = (ids(service), service.to_objects());
        let problem = objects.as_ref().err().map(ToString::to_string);
        self.publisher
            .report
            .set_problem(ids[0].as_str(), problem.as_deref());
        let pack =
            |(id, object): (ObjectId, _)| (id.clone(), Some(Packed::new(id.as_str(), &object)));
        (ids.into_iter().zip(objects.into_iter().flatten()))
            .map(pack)
            .collect()
    }

    async fn change(&mut self, wanted: Wanted) -> Result<(), FeedError> {
        match self.has_listed.load(Ordering::Relaxed) {
            true => self.publish(wanted).await,
            false => Err(FeedError::NotListed),
        }
    }

    /// What is written next is the difference from the records, so they must have every earlier write.
    async fn settle(&mut self) {
        if self.is_unsettled && self.failure.is_none() {
            self.failure = self.publisher.settle().await.err();
            self.is_unsettled = false;
        }
    }

    async fn publish(&mut self, wanted: Wanted) -> Result<(), FeedError> {
        self.settle().await;
        if self.failure.is_none() {
            self.is_unsettled = true;
            self.failure = self
                .publisher
                .publish(wanted, SystemTime::now().into(), None)
                .await
                .err();
            self.is_unsettled = false;
        }
        self.failure
            .as_ref()
            .map_or(Ok(()), |_| Err(FeedError::Stopped))
    }
}

impl std::fmt::Debug for Feed<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Feed").finish_non_exhaustive()
    }
}

pub struct Adapter<S> {
    pub id: SourceId,
    pub source: S,
    pub failed_at: ArcSwapOption<Instant>,
}

impl<S: Source> Adapter<S> {
    /// Returns why the source failed. One that ends well goes on counting as current.
    async fn attempt(
        &self,
        publisher: &Publisher<'_>,
        has_listed: &AtomicBool,
    ) -> Result<BoxError, SinkError> {
        let mut feed = Feed {
            publisher,
            has_listed,
            failure: None,
            is_unsettled: true,
        };
        let outcome = AssertUnwindSafe(async { self.source.run(&mut feed).await })
            .catch_unwind()
            .await;
        match (feed.failure, outcome) {
            (Some(failure), _) => Err(failure),
            (_, Ok(Ok(()))) if has_listed.load(Ordering::Relaxed) => std::future::pending().await,
            (_, Ok(Ok(()))) => Ok("the source ended without calling Feed::replace".into()),
            (_, Ok(Err(error))) => Ok(error),
            (_, Err(_)) => Ok("the source panicked".into()),
        }
    }
}

async fn keep_current(
    publisher: &Publisher<'_>,
    has_listed: &AtomicBool,
) -> Result<BoxError, SinkError> {
    loop {
        sleep(HEARTBEAT).await;
        if has_listed.load(Ordering::Relaxed) {
            publisher
                .publish(Wanted::new(), SystemTime::now().into(), None)
                .await?;
        }
    }
}

#[async_trait::async_trait]
impl<S: Source> source::Source for Adapter<S> {
    fn id(&self) -> SourceId {
        self.id.clone()
    }

    fn has_bcs_objects(&self) -> bool {
        false
    }

    fn is_versioned(&self) -> bool {
        false
    }

    /// Programs rely on their source being run once at a time, and on the leader.
    fn can_be_followed_alone(&self) -> bool {
        false
    }

    /// There is no way to tell but to have run it.
    async fn probe(&self) -> bool {
        self.failed_at
            .load()
            .as_ref()
            .is_none_or(|at| at.elapsed() > DOUBT)
    }

    async fn run(&self, publisher: &Publisher<'_>) -> Result<Infallible, SinkError> {
        let mut backoff = Backoff::default();
        loop {
            let (has_listed, started) = (AtomicBool::new(false), Instant::now());
            let error = tokio::select! {
                error = self.attempt(publisher, &has_listed) => error?,
                error = keep_current(publisher, &has_listed) => error?,
            };
            self.failed_at.store(Some(Instant::now().into()));
            publisher.failed(&*error);
            if started.elapsed() > HEARTBEAT {
                backoff = Backoff::default();
            }
            sleep(backoff.next_pause()).await;
        }
    }
}
