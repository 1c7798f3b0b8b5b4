//! Keeps the records of one kind equal to the API server's: list, watch, and list again at
//! intervals while the watch goes on.

mod objects;
mod pace;
mod session;
mod survey;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use tokio::time::{Instant, sleep};

use super::alarm::Alarms;
use super::backoff::{Backoff, relist_jitter};
use super::list::Collection;
use super::{Api, ApiError, Kind};
use crate::model::{Aspect, Cluster, Packed, Platform, SourceId};
use crate::source::{Changes, Intake, Publisher, SinkError, Source, details};
use objects::{Held, Objects};
use session::Session;

/// How often to ask whether a missing kind has appeared.
pub(super) const ABSENT_POLL: Duration = Duration::from_secs(2);
/// How long a kind must stay missing before its records go. An API server that is starting may
/// not show it yet.
pub(super) const ABSENT_GRACE: Duration = Duration::from_secs(15);
const PROBE_TIMEOUT: Duration = Duration::from_secs(2);

/// It keeps no state between or across runs, so several can feed several sinks at once.
pub struct Informer {
    cluster: Cluster,
    objects: Arc<Objects>,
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

/// What one attempt to follow the kind leaves for the next.
#[derive(Default)]
struct Attempts {
    backoff: Backoff,
    /// The last list's version was too old to watch from, as when one API server's cache is behind
    /// another's. That cache would give the same list again.
    needs_proof: bool,
}

fn held_by(publisher: &Publisher<'_>) -> Held {
    let (records, source) = (publisher.records(), publisher.report.source.clone());
    Held {
        version: records.version(&source),
        records,
        source,
    }
}

#[async_trait::async_trait]
impl Source for Informer {
    fn id(&self) -> SourceId {
        let Objects { aspect, kind, .. } = *self.objects;
        SourceId {
            cluster: self.cluster.clone(),
            name: aspect.map_or(kind.plural, Aspect::source_name).into(),
        }
    }

    fn has_bcs_objects(&self) -> bool {
        self.objects.kind.platform == Platform::Bcs
    }

    fn is_versioned(&self) -> bool {
        true
    }

    async fn probe(&self) -> bool {
        self.check(PROBE_TIMEOUT).await.is_ok()
    }

    async fn run(&self, publisher: &Publisher<'_>) -> Result<Infallible, SinkError> {
        let alarms = Alarms::new();
        let tell = |trouble: Option<ApiError>| match trouble {
            Some(error) => publisher.failed(&error),
            None => publisher.recovered(),
        };
        tokio::select! {
            never = alarms.relay(tell) => Ok(never),
            error = self.keep_following(publisher, &alarms) => Err(error),
        }
    }
}

impl Informer {
    pub fn new(api: Arc<Api>, kind: &'static Kind, intake: Arc<Intake>, resync: Duration) -> Self {
        Self::build(api, kind, None, intake, resync)
    }

    /// One that keeps the local cluster's details of one aspect.
    pub fn of_details(
        api: Arc<Api>,
        aspect: Aspect,
        intake: Arc<Intake>,
        resync: Duration,
    ) -> Self {
        Self::build(api, details::kind_of(aspect), Some(aspect), intake, resync)
    }

    fn build(
        api: Arc<Api>,
        kind: &'static Kind,
        aspect: Option<Aspect>,
        intake: Arc<Intake>,
        resync: Duration,
    ) -> Self {
        let objects = Arc::new(Objects {
            api,
            kind,
            aspect,
            collection: Collection::all(kind.resource()),
            intake,
        });
        Self {
            cluster: Cluster::Local,
            objects,
            resync,
        }
    }

    /// The same for another cluster than the local one.
    pub fn of(self, cluster: Cluster) -> Self {
        Self { cluster, ..self }
    }

    /// Why a list from etcd would fail now, if it would.
    pub async fn check(&self, patience: Duration) -> Result<(), ApiError> {
        let objects = &self.objects;
        objects.api.check(&objects.collection, patience).await
    }

    async fn keep_following(&self, publisher: &Publisher<'_>, alarms: &Alarms) -> SinkError {
        let mut attempts = Attempts::default();
        loop {
            let Err(mut stop) = self.follow(publisher, alarms, &mut attempts).await;
            if let Stop::Api(ApiError::NotFound | ApiError::Forbidden(_)) = stop
                && let Ok(true) = self.objects.is_absent(&alarms.list).await
            {
                match self.wait_for_kind(publisher, alarms).await {
                    Ok(()) => continue,
                    Err(other) => stop = other,
                }
            }
            let mut pause = attempts.backoff.next_pause();
            match stop {
                Stop::Sink(error) => return error,
                Stop::Api(ApiError::Expired) => {
                    tracing::info!(source = %self.id(), "the watch has expired; listing again");
                    pause += relist_jitter();
                }
                Stop::Api(error) => {
                    pause = pause.max(error.pause_asked());
                    alarms.start_again_after(error);
                }
            }
            sleep(pause).await;
        }
    }

    /// A kind that does not exist has no objects, which counts as synced.
    async fn wait_for_kind(&self, publisher: &Publisher<'_>, alarms: &Alarms) -> Result<(), Stop> {
        let Objects { aspect, kind, .. } = *self.objects;
        publisher.report.absent(match (kind.platform, aspect) {
            (_, Some(Aspect::Imports)) => None,
            (Platform::Bcs, _) => Some("for BCS names, `bcsdns crds | kubectl apply -f -` adds it"),
            (Platform::Kubernetes, _) => Some("it needs Kubernetes 1.21 or later"),
        });
        let end = aspect.map(Aspect::end_of_list);
        let end = end.map(|(id, object)| Packed::new(id.as_str(), &object));
        publisher.report.retain_problems(|_| false);
        let since = Instant::now();
        loop {
            alarms.clear();
            let deletes = publisher.all_but(|id| end.iter().any(|end| end.id() == id));
            if deletes.is_empty() || since.elapsed() >= ABSENT_GRACE {
                let puts = Vec::from_iter(end.clone());
                publisher
                    .publish(Changes { puts, deletes }, SystemTime::now().into(), None)
                    .await?;
            }
            sleep(ABSENT_POLL).await;
            if !self.objects.is_absent(&alarms.list).await? {
                return Ok(());
            }
        }
    }

    async fn follow(
        &self,
        publisher: &Publisher<'_>,
        alarms: &Alarms,
        attempts: &mut Attempts,
    ) -> Result<Infallible, Stop> {
        let (held, needs_proof) = (|| held_by(publisher), attempts.needs_proof);
        let survey = self.objects.first_list(held, needs_proof, &alarms.list);
        let survey = survey.await?;
        publisher.report.present();
        let mut session = Session::begin(self, publisher, alarms, survey).await?;
        // Not before, as the records are stale until the list is served.
        alarms.clear();
        let stop = loop {
            if let Err(stop) = session.step().await {
                break stop;
            }
        };
        // However long the API server was away, a watch that then expires is listed for at once.
        if session.has_watched || !attempts.needs_proof {
            attempts.backoff = Backoff::default();
        }
        attempts.needs_proof = !session.has_watched;
        Err(stop)
    }
}

#[cfg(test)]
mod tests;
