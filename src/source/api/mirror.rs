//! A copy in memory of a few API objects that steer this server and are no records, such as Secrets.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use kube::ResourceExt;
use kube::core::{ApiResource, DynamicObject};
use kube::runtime::watcher::{self, Event};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout_at};

use super::informer::{ABSENT_GRACE, ABSENT_POLL};
use super::requests::{ApiError, REQUEST_TIMEOUT, WATCH_SECONDS};
use super::{Api, Backoff};

/// kube's watcher has no resync and no deadlines, so it is replaced this often.
const RELIST: Duration = Duration::from_secs(60);

#[derive(Clone, Default)]
pub struct Mirrored {
    /// By name. They stay through a failure.
    pub objects: BTreeMap<String, Arc<DynamicObject>>,
    /// They have been listed, so one that is not among them does not exist.
    pub is_whole: bool,
    /// The API server has given a list, a refusal, or word that it lacks the kind.
    pub is_answered: bool,
    pub error: Option<String>,
}

pub struct Mirror {
    resource: ApiResource,
    namespace: Option<String>,
    selection: watcher::Config,
    state: watch::Sender<Mirrored>,
}

impl From<watcher::Error> for ApiError {
    fn from(error: watcher::Error) -> Self {
        use watcher::Error::{
            InitialListFailed, NoResourceVersion, WatchError, WatchFailed, WatchStartFailed,
        };
        match error {
            // Its message would quote the object.
            InitialListFailed(kube::Error::SerdeError(_))
            | WatchFailed(kube::Error::SerdeError(_))
            | NoResourceVersion => Self::Garbled("it is no list of objects".into()),
            InitialListFailed(error) | WatchStartFailed(error) | WatchFailed(error) => error.into(),
            WatchError(status) => (*status).into(),
        }
    }
}

impl Mirror {
    pub fn new(resource: ApiResource, namespace: Option<&str>, selection: watcher::Config) -> Self {
        Self {
            resource,
            namespace: namespace.map(Into::into),
            selection: selection.timeout(WATCH_SECONDS),
            state: watch::Sender::default(),
        }
    }

    /// It stays empty unless the mirror [runs](Self::run).
    pub fn subscribe(&self) -> watch::Receiver<Mirrored> {
        self.state.subscribe()
    }

    pub async fn run(&self, api: &Api) -> Infallible {
        let (mut backoff, mut absent_since) = (Backoff::default(), None);
        loop {
            let began = Instant::now();
            let outcome = self.follow(api).await;
            if began.elapsed() > REQUEST_TIMEOUT / 3 {
                backoff = Backoff::default();
            }
            if let Err(ApiError::NotFound | ApiError::Forbidden(_)) = outcome
                && let Ok(true) = api.lacks(&self.resource).await
            {
                let is_sure = absent_since.get_or_insert(began).elapsed() >= ABSENT_GRACE;
                self.state.send_modify(|state| {
                    (state.is_answered, state.error) = (true, None);
                    state.is_whole |= is_sure;
                    state.objects.retain(|_, _| !is_sure);
                });
                sleep(ABSENT_POLL).await;
                continue;
            }
            absent_since = None;
            match outcome {
                Ok(()) => continue,
                Err(ApiError::Expired) => {}
                Err(error) => self.state.send_modify(|state| {
                    state.is_answered |= matches!(error, ApiError::Forbidden(_));
                    state.error = Some(match error {
                        ApiError::Forbidden(why) => {
                            format!("{why}; grant the verbs list and watch")
                        }
                        other => other.to_string(),
                    });
                }),
            }
            sleep(backoff.next_pause()).await;
        }
    }

    /// One list, and the watch after it until the next is due.
    async fn follow(&self, api: &Api) -> Result<(), ApiError> {
        let client = api.client().await;
        let objects = match &self.namespace {
            Some(namespace) => kube::Api::namespaced_with(client, namespace, &self.resource),
            None => kube::Api::all_with(client, &self.resource),
        };
        let mut events = watcher::watcher(objects, self.selection.clone()).boxed();
        let (mut listed, mut is_listed, mut until) =
            (BTreeMap::new(), false, Instant::now() + REQUEST_TIMEOUT);
        let entry = |mut object: DynamicObject| {
            object.metadata.managed_fields = None;
            (object.name_any(), Arc::new(object))
        };
        while let Ok(Some(event)) = timeout_at(until, events.next()).await {
            match event? {
                Event::Init => listed.clear(),
                Event::InitApply(object) => listed.extend([entry(object)]),
                Event::InitDone => {
                    (is_listed, until) = (true, Instant::now() + RELIST);
                    self.state.send_replace(Mirrored {
                        objects: std::mem::take(&mut listed),
                        is_whole: true,
                        is_answered: true,
                        error: None,
                    });
                }
                Event::Apply(object) => self
                    .state
                    .send_modify(|state| state.objects.extend([entry(object)])),
                Event::Delete(object) => self
                    .state
                    .send_modify(|state| drop(state.objects.remove(&object.name_any()))),
            }
        }
        is_listed
            .then_some(())
            .ok_or(ApiError::Silent(REQUEST_TIMEOUT))
    }
}
