//! A copy in memory of a few API objects that steer this server and are no records, such as Secrets.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use kube::ResourceExt;
use kube::core::{ApiResource, DynamicObject};
use kube::runtime::watcher;
use serde_json::value::RawValue;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use super::alarm::{Alarm, Alarms};
use super::backoff::{jittered, relist_jitter};
use super::call::{Caller, Retries};
use super::informer::{ABSENT_GRACE, ABSENT_POLL};
use super::list::{Collection, List, ReadFrom, parse_version};
use super::watch::{Event, Events};
use super::{Api, ApiError, Backoff};
use crate::model::{Operation, SourceVersion as Version};

/// The objects are few, and a stale one could undo a member or a zone, so these lists are from etcd.
const RELIST: Duration = Duration::from_secs(60);
/// How long the first list from etcd may take before the API server's cache is asked too.
const ETCD_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Clone, Default)]
pub struct Reflected {
    /// By name. They stay through a failure.
    pub objects: BTreeMap<String, Arc<DynamicObject>>,
    /// They have been listed, so one that is not among them does not exist.
    pub is_whole: bool,
    /// They are not whole, but are what the API server's cache had while etcd did not answer.
    pub is_from_cache: bool,
    /// The API server has given a list, a refusal, or word that it lacks the kind.
    pub is_answered: bool,
    pub error: Option<String>,
}

pub struct Reflector {
    collection: Collection,
    state: watch::Sender<Reflected>,
}

type Entry = (String, Arc<DynamicObject>);

fn read(object: &RawValue) -> Result<(Version, Entry), ApiError> {
    // serde's message would quote the object.
    let garbled = |_| ApiError::Garbled("it is no list of objects".into());
    let mut object: DynamicObject = serde_json::from_str(object.get()).map_err(garbled)?;
    object.metadata.managed_fields = None;
    let version = parse_version(object.metadata.resource_version.as_deref())?;
    Ok((version, (object.name_any(), Arc::new(object))))
}

impl Reflector {
    /// Only the selectors of `selection` count.
    pub fn new(resource: ApiResource, namespace: Option<&str>, selection: watcher::Config) -> Self {
        let labels = selection.label_selector.map(|it| ("labelSelector", it));
        let fields = selection.field_selector.map(|it| ("fieldSelector", it));
        Self {
            collection: Collection {
                resource,
                namespace: namespace.map(Into::into),
                selectors: labels.into_iter().chain(fields).collect(),
            },
            state: watch::Sender::default(),
        }
    }

    /// It stays empty unless the reflector [runs](Self::run).
    pub fn subscribe(&self) -> watch::Receiver<Reflected> {
        self.state.subscribe()
    }

    /// Why a list would fail now, if it would.
    pub async fn check(&self, api: &Api, patience: Duration) -> Result<(), ApiError> {
        api.check(&self.collection, patience).await
    }

    pub async fn run(&self, api: &Api) -> Infallible {
        let alarms = Alarms::new();
        let tell = |trouble: Option<ApiError>| {
            self.state.send_modify(|state| {
                state.is_answered |= matches!(trouble, Some(ApiError::Forbidden(_)));
                state.error = trouble.map(|error| match error {
                    ApiError::Forbidden(why) => format!("{why}; grant the verbs list and watch"),
                    other => other.to_string(),
                });
            });
        };
        tokio::join!(
            self.keep_following(api, &alarms),
            alarms.relay(tell),
            self.make_do_with_the_cache(api)
        )
        .0
    }

    async fn list(&self, caller: Caller<'_>, from: ReadFrom) -> Result<List<Entry>, ApiError> {
        let keep = |object: &RawValue, entries: &mut Vec<Entry>| {
            read(object).map(|(_, entry)| entries.push(entry))
        };
        caller.list(&self.collection, from, keep).await
    }

    async fn make_do_with_the_cache(&self, api: &Api) {
        let (unheard, mut backoff) = (Alarm::default(), Backoff::default());
        sleep(ETCD_TIMEOUT).await;
        while !self.state.borrow().is_answered {
            match self.list(Caller::new(api, &unheard), ReadFrom::Cache).await {
                Ok(list) => self.state.send_modify(|state| {
                    if !std::mem::replace(&mut state.is_answered, true) {
                        (state.objects, state.is_from_cache) =
                            (list.items.into_iter().collect(), true);
                    }
                }),
                Err(error) => sleep(backoff.next_pause().max(error.pause_asked())).await,
            }
        }
    }

    async fn keep_following(&self, api: &Api, alarms: &Alarms) -> Infallible {
        let (mut backoff, mut absent_since) = (Backoff::default(), None);
        let caller = Caller::new(api, &alarms.list);
        loop {
            let began = Instant::now();
            let Err(error) = self.follow(api, alarms, &mut backoff).await;
            if let ApiError::NotFound | ApiError::Forbidden(_) = error
                && let Ok(true) = caller.lacks(&self.collection.resource).await
            {
                let since = absent_since.get_or_insert_with(Instant::now);
                let is_sure = began.duration_since(*since) >= ABSENT_GRACE;
                alarms.clear();
                self.state.send_modify(|state| {
                    state.is_answered = true;
                    state.is_whole |= is_sure;
                    state.objects.retain(|_, _| !is_sure);
                });
                sleep(ABSENT_POLL).await;
                continue;
            }
            absent_since = None;
            let pause = backoff.next_pause().max(error.pause_asked());
            match error {
                ApiError::Expired => sleep(relist_jitter()).await,
                error => alarms.start_again_after(error),
            }
            sleep(pause).await;
        }
    }

    /// Lists, and then watches, with a list beside the watch at intervals.
    async fn follow(
        &self,
        api: &Api,
        alarms: &Alarms,
        backoff: &mut Backoff,
    ) -> Result<Infallible, ApiError> {
        let caller = Caller::new(api, &alarms.list);
        let mut list = self.list(caller, ReadFrom::Etcd).await?;
        alarms.clear();
        loop {
            self.state.send_modify(|state| {
                state.objects = list.items.into_iter().collect();
                (state.is_whole, state.is_from_cache, state.is_answered) = (true, false, true);
            });
            let watcher = Caller::new(api, &alarms.watch);
            let mut watch = Following {
                reflector: self,
                events: super::watch::watch(watcher, &self.collection, list.version, read),
                cursor: list.version,
                backoff,
            };
            let (mut pause, mut retries) = (jittered(RELIST), Retries::default());
            list = loop {
                watch.during(sleep(pause)).await?;
                let from = watch.cursor;
                match watch.during(self.list(caller, ReadFrom::Etcd)).await? {
                    Ok(list) => {
                        alarms.list.clear();
                        // A list that the watch has overtaken would undo changes. One from before
                        // the watch's start is from a restored etcd.
                        if !(from..watch.cursor).contains(&list.version) {
                            break list;
                        }
                        (pause, retries) = (jittered(RELIST), Retries::default());
                    }
                    Err(error) => pause = retries.pause_after(error, &alarms.list),
                }
            };
        }
    }
}

struct Following<'a> {
    reflector: &'a Reflector,
    events: Events<'a, Entry>,
    cursor: Version,
    backoff: &'a mut Backoff,
}

impl Following<'_> {
    /// Applies the watch's events until `work` is done.
    async fn during<T>(&mut self, work: impl Future<Output = T>) -> Result<T, ApiError> {
        let mut work = pin!(work);
        loop {
            let event = tokio::select! {
                done = &mut work => return Ok(done),
                Some(event) = self.events.next() => event?,
            };
            if let Event::Changed(_, version, _) | Event::Current(version) = event {
                (self.cursor, *self.backoff) = (self.cursor.max(version), Backoff::default());
            }
            if let Event::Changed(operation, _, (name, object)) = event {
                self.reflector.state.send_modify(|state| {
                    match operation {
                        Operation::Delete => state.objects.remove(&name),
                        _ => state.objects.insert(name, object),
                    };
                });
            }
        }
    }
}
