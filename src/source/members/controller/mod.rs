//! Starts, restarts and stops each member's scout through kube's work queue.

mod states;

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use futures_util::{FutureExt, Stream, StreamExt, stream};
use kube::ResourceExt;
use kube::core::DynamicObject;
use kube::runtime::controller::{Action, Config, applier};
use kube::runtime::reflector::{ObjectRef, store::Writer};
use kube::runtime::watcher::Event;
use tokio::sync::{Mutex, mpsc, watch};
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::claims::{Claim, Claims, Credentials, cluster_resource};
use super::scout::Scout;
use super::{MemberSink, Members, kubeconfig};
use crate::model::{Cluster, Label, MemberCluster, MemberOrigin};
use crate::source::api::Reflected;
use crate::source::{Informer, Publisher, Report, SinkError, Source};

/// How many members are started or stopped at once, and how often one of them.
const CONCURRENCY: u16 = 64;
const RESTART_PAUSE: Duration = Duration::from_secs(1);
/// How often a kubeconfig file that is unusable is read again.
const FILE_RETRY: Duration = Duration::from_secs(5);

struct Follower {
    origin: MemberOrigin,
    started_at: Instant,
    work: Work,
}

enum Work {
    /// Its client is being made, which may wait for a command of its kubeconfig.
    Connecting,
    Scouting(Credentials, Arc<Scout>, AbortOnDropHandle<()>),
    Unusable(Credentials, String),
    /// It has records, and this node neither has its kubeconfig nor knows that it was removed.
    Stranded,
}

pub struct Controller<'a> {
    members: &'a Members,
    sink: Arc<dyn MemberSink>,
    /// Of Clusters and of Secrets.
    reflectors: [watch::Receiver<Reflected>; 2],
    claims: ArcSwap<Claims>,
    /// Held while states are written, so that a removed member's is not written again. It is never
    /// held while a member connects.
    followers: Mutex<BTreeMap<Label, Follower>>,
}

impl<'a> Controller<'a> {
    pub fn new(
        members: &'a Members,
        sink: Arc<dyn MemberSink>,
        reflectors: [watch::Receiver<Reflected>; 2],
    ) -> Self {
        Self {
            members,
            sink,
            reflectors,
            claims: ArcSwap::default(),
            followers: Mutex::default(),
        }
    }

    pub async fn run(&self) -> Result<Infallible, SinkError> {
        let (failures, mut failure) = mpsc::channel(1);
        let reconcile = |key: Arc<DynamicObject>, failures: Arc<mpsc::Sender<SinkError>>| {
            let work = async move {
                let Ok(id) = key.name_any().parse() else {
                    return Ok::<_, Infallible>(Action::await_change());
                };
                Ok(self.reconcile(id, &failures).await.unwrap_or_else(|error| {
                    let _ = failures.try_send(error);
                    Action::await_change()
                }))
            };
            work.boxed()
        };
        let keys = Writer::new(cluster_resource());
        let (store, config) = (keys.as_reader(), Config::default().concurrency(CONCURRENCY));
        let queue = applier(
            reconcile,
            |_, never, _| match *never {},
            Arc::new(failures),
            store,
            self.requests(keys),
            config,
        );
        tokio::select! {
            Some(error) = failure.recv() => Err(error),
            stopped = self.record_states() => stopped,
            () = queue.for_each(|_| async {}).boxed() => Err(SinkError("the work queue ended".into())),
        }
    }

    /// Every member that is wanted or held: at once, and whenever what is wanted changes.
    fn requests(
        &self,
        keys: Writer<DynamicObject>,
    ) -> impl Stream<Item = Result<ObjectRef<DynamicObject>, Infallible>> + Send {
        let rounds = stream::unfold(
            (keys, self.reflectors.clone(), true),
            move |(mut keys, [mut clusters, mut secrets], is_first)| async move {
                loop {
                    let claims = Claims::of(
                        &self.members.options,
                        &clusters.borrow_and_update(),
                        &secrets.borrow_and_update(),
                        |id| Some(self.sink.records().member(id)?.origin.clone()),
                    );
                    if is_first || claims != **self.claims.load() {
                        let ids = self.adopt(claims);
                        let objects = Vec::from_iter(
                            ids.iter()
                                .map(|id| DynamicObject::new(id.as_str(), &cluster_resource())),
                        );
                        let listed = objects.iter().cloned().map(Event::InitApply);
                        for event in std::iter::once(Event::Init)
                            .chain(listed)
                            .chain([Event::InitDone])
                        {
                            keys.apply_watcher_event(&event);
                        }
                        let requests = objects
                            .into_iter()
                            .map(|key| Ok(ObjectRef::from_obj_with(&key, cluster_resource())));
                        return Some((stream::iter(requests), (keys, [clusters, secrets], false)));
                    }
                    tokio::select! { changed = clusters.changed() => changed, changed = secrets.changed() => changed }.ok()?;
                }
            },
        );
        rounds.flatten()
    }

    /// Returns the ids that are wanted, were wanted, or have records.
    fn adopt(&self, claims: Claims) -> BTreeSet<Label> {
        let report = &self.members.report;
        report.retain_problems(|id| claims.problems.contains_key(id));
        claims
            .problems
            .iter()
            .for_each(|(id, cause)| report.set_problem(id.as_str(), Some(&cause.to_string())));
        let (claims, records) = (Arc::new(claims), self.sink.records());
        let earlier = self.claims.swap(Arc::clone(&claims));
        let held = records.members().map(|member| &member.id).chain(
            records
                .sources()
                .filter_map(|source| source.cluster.member()),
        );
        claims
            .by_id
            .keys()
            .chain(earlier.by_id.keys())
            .chain(held)
            .cloned()
            .collect()
    }

    async fn reconcile(
        &self,
        id: Label,
        failures: &mpsc::Sender<SinkError>,
    ) -> Result<Action, SinkError> {
        let mut followers = self.followers.lock().await;
        let (claims, stored) = (
            self.claims.load_full(),
            self.sink.records().member(&id).cloned(),
        );
        // A Secret must not take over from a Cluster that only has not been listed yet.
        let unconfirmed = stored
            .as_ref()
            .map(|member| &member.origin)
            .filter(|origin| !claims.has_all_like(origin));
        let claim = claims.by_id.get(&id).filter(|claim| {
            !matches!(
                (unconfirmed, &claim.origin),
                (Some(MemberOrigin::Cluster(_)), MemberOrigin::Secret(_))
            )
        });

        if let Some(follower) = followers.get_mut(&id) {
            let is_settled = match (&follower.work, claim) {
                (Work::Unusable(Credentials::File(_), _), _) => false,
                (Work::Scouting(used, ..) | Work::Unusable(used, _), Some(claim)) => {
                    *used == claim.credentials
                }
                (Work::Stranded, None) => unconfirmed.is_some(),
                _ => false,
            };
            if is_settled {
                claim.inspect(|claim| follower.origin = claim.origin.clone());
                return Ok(Action::await_change());
            }
            let pause = RESTART_PAUSE.saturating_sub(follower.started_at.elapsed());
            if claim.is_some() && !pause.is_zero() && !matches!(follower.work, Work::Stranded) {
                return Ok(Action::requeue(pause));
            }
        }
        let follower = |origin: &MemberOrigin, work| Follower {
            origin: origin.clone(),
            started_at: Instant::now(),
            work,
        };
        let earlier = match (claim, unconfirmed) {
            (Some(claim), _) => {
                followers.insert(id.clone(), follower(&claim.origin, Work::Connecting))
            }
            (None, Some(origin)) => followers.insert(id.clone(), follower(origin, Work::Stranded)),
            (None, None) => followers.remove(&id),
        };
        // The queue gives a member to one call at a time, so no other changes this entry.
        drop(followers);
        if let Some(Work::Scouting(_, _, task)) = earlier.map(|it| it.work) {
            task.abort();
            let _ = task.await;
            Publisher::new(&self.members.report, &*self.sink)
                .settle()
                .await?;
        }
        let Some(claim) = claim else {
            if unconfirmed.is_none() {
                self.purge(&id).await?;
            }
            return Ok(Action::await_change());
        };
        let work = self.start(&id, claim, stored.as_ref(), failures).await;
        let action = match work {
            Work::Unusable(Credentials::File(_), _) => Action::requeue(FILE_RETRY),
            _ => Action::await_change(),
        };
        let started = follower(&claim.origin, work);
        self.followers.lock().await.insert(id, started);
        Ok(action)
    }

    /// How long a scout that has just started may hear nothing. A member that has been heard from
    /// must not be given much longer by a change of leader.
    fn grace(&self, stored: Option<&MemberCluster>) -> Duration {
        let options = &self.members.options;
        match stored.and_then(|member| member.heartbeat) {
            Some(_) => options.scout_delay.max(options.scout_timeout),
            None => options.scout_delay + options.scout_timeout,
        }
    }

    async fn start(
        &self,
        id: &Label,
        claim: &Claim,
        stored: Option<&MemberCluster>,
        failures: &mpsc::Sender<SinkError>,
    ) -> Work {
        let (members, options) = (self.members, &self.members.options);
        let (api, secrets) = match kubeconfig::connect(&claim.credentials).await {
            Ok((api, secrets)) => (api, Arc::from(secrets)),
            Err(cause) => return Work::Unusable(claim.credentials.clone(), cause.to_string()),
        };
        let informers = options.kinds.iter().map(|&kind| {
            let informer = Informer::new(
                Arc::clone(&api),
                kind,
                Arc::clone(&options.intake),
                options.resync,
            )
            .of(Cluster::Member(id.clone()));
            let report = Report::new(
                informer.id(),
                members
                    .metrics
                    .source(&informer.id(), informer.has_bcs_objects()),
            );
            (
                informer,
                members.roster.enter(report.hiding(Arc::clone(&secrets))),
            )
        });
        let scout = Scout::new(
            informers.collect(),
            options.scout_timeout,
            Instant::now() + self.grace(stored),
        );
        tracing::info!(cluster = %id, origin = %claim.origin, "following a member cluster");
        let (running, sink, failures) =
            (Arc::clone(&scout), Arc::clone(&self.sink), failures.clone());
        let task = tokio::spawn(async move {
            let Err(error) = running.run(&*sink).await;
            let _ = failures.try_send(error);
        });
        Work::Scouting(
            claim.credentials.clone(),
            scout,
            AbortOnDropHandle::new(task),
        )
    }

    async fn purge(&self, id: &Label) -> Result<(), SinkError> {
        let commands = self.sink.records().removal_of(id);
        if !commands.is_empty() {
            for command in commands {
                self.sink.carry_out(command).await?;
            }
            tracing::info!(cluster = %id, "removed a member cluster");
        }
        Ok(())
    }
}
