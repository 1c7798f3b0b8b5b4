//! Serving from a store that is still being loaded after a restart.
//!
//! A reader that needs something which is not there yet finds nothing, and notes what it *lacks*. Its
//! answer must then be thrown away, and the lookup made again once [`Store::supply`] has returned.

use std::io;
use std::sync::Arc;

use itertools::Itertools;
use tokio::sync::Semaphore;

use super::{Moment, Part, Service, Store, Synced, Writer};
use crate::model::{Delta, Label, ServiceKeyRef};

/// Queries for further names wait for the whole load, so a flood of names cannot fill the memory.
const MAX_NAMES: u64 = 20_000;
const READS_AT_ONCE: usize = 2;

/// What a lookup needed of a store that is being loaded. Each is there before the next.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lack {
    /// The services with this namespace and name.
    Name(Box<(Label, Label)>),
    /// All services, and their indexes.
    Services,
    Pods,
}

/// Reads every object that claims a namespace and name, in any cluster. It may block.
pub type ReadParts = Box<dyn Fn(&Label, &Label) -> io::Result<Vec<Part>> + Send + Sync>;

/// The services that queries have asked for so far.
pub(super) struct OnDemand {
    read: ReadParts,
    turns: Semaphore,
    by_name: moka::sync::Cache<(Label, Label), Arc<[Service]>>,
}

impl OnDemand {
    pub fn new(read: ReadParts) -> Self {
        Self {
            read,
            turns: Semaphore::new(READS_AT_ONCE),
            by_name: moka::sync::Cache::builder().build(),
        }
    }

    pub fn get(&self, key: ServiceKeyRef<'_>) -> Result<Option<Service>, Lack> {
        let Some(name) = Label::from_bytes(key.namespace).zip(Label::from_bytes(key.name)) else {
            return Ok(None);
        };
        let all = self.by_name.get(&name).ok_or(Lack::Name(name.into()))?;
        Ok(all.iter().find(|service| service.key() == key).cloned())
    }

    fn load(&self, name: (Label, Label)) -> io::Result<()> {
        let scope = |part: &Part| {
            let platform = part.object.claim().map(|claim| claim.platform);
            (part.source.cluster.clone(), platform)
        };
        let groups = (self.read)(&name.0, &name.1)?.into_iter();
        let groups = groups.into_group_map_by(scope).into_iter();
        let services = groups.filter_map(|((cluster, _), parts)| Service::new(&cluster, parts));
        self.by_name.insert(name, services.collect());
        Ok(())
    }

    /// Returns `None` if the name must wait for the whole load.
    async fn fetch(self: Arc<Self>, name: (Label, Label)) -> Option<()> {
        let (_turn, this) = (self.turns.acquire().await.ok()?, Arc::clone(&self));
        if self.by_name.contains_key(&name) {
            return Some(());
        }
        (self.by_name.entry_count() < MAX_NAMES).then_some(())?;
        // Whatever is wrong with the file, the whole load finds it too, and reports it.
        let loaded = tokio::task::spawn_blocking(move || this.load(name)).await;
        loaded.ok()?.ok()
    }
}

/// Some changes, and the moment that they lead to.
pub type Step = (Vec<Delta>, Moment);

fn is_of_pod(delta: &Delta) -> bool {
    delta.sides().any(|(object, _)| object.is_pod())
}

impl Writer {
    /// From the next write on, readers get services by `read`, and know that they lack the rest.
    pub fn load_on_demand(&mut self, read: ReadParts) {
        self.view.on_demand = Some(Arc::new(OnDemand::new(read)));
        self.view.lacks_pods = true;
    }

    /// Writes `first` and then each of `later`, so that watches can go on from any of them. Readers
    /// get only the outcome: first that of all but the pods, whose index takes longest.
    pub fn load(&mut self, (mut first, start): Step, later: &[Step], synced: Synced) {
        let pods = Vec::from_iter(first.extract_if(.., |delta| is_of_pod(delta)));
        let has_pods = !pods.is_empty() || later.iter().flat_map(|it| &it.0).any(is_of_pod);
        self.view.generation = self.view.generation.next();
        (self.view.on_demand, self.view.lacks_pods) = (None, has_pods);
        self.set_synced(synced);
        let mut events = self.step(&first, start);
        drop(first);
        self.store.services.write(&events);
        let at_start = has_pods.then(|| self.view.clone());
        for (deltas, moment) in later {
            let others = Vec::from_iter(deltas.iter().filter(|it| !is_of_pod(it)).cloned());
            let news = self.step(&others, *moment);
            self.store.services.write(&news);
            events.extend(news);
        }
        self.publish(&events);
        drop(events);

        // A pod's changes depend on the services of their time, so the steps are taken again.
        let Some(mut view) = at_start else { return };
        (view.generation, view.lacks_pods) = (self.view.generation.next(), false);
        self.view = view;
        self.step(&pods, start);
        for (deltas, moment) in later {
            self.step(deltas, *moment);
        }
        self.publish(&[]);
    }
}

impl Store {
    /// Returns once the store has what a reader lacked. The caller must bound the wait.
    pub async fn supply(&self, lack: Lack) {
        let (mut writes, on_demand) = (self.writes(), self.view.load().on_demand.clone());
        let is_lacking = || match lack {
            Lack::Pods => self.view.load().lacks_pods,
            Lack::Name(_) | Lack::Services => self.view.load().on_demand.is_some(),
        };
        let loaded = async { while is_lacking() && writes.changed().await.is_ok() {} };
        let fetched = async {
            match &lack {
                Lack::Name(name) => on_demand?.fetch((**name).clone()).await,
                Lack::Services | Lack::Pods => None,
            }
        };
        tokio::select! {
            () = loaded => {}
            Some(()) = fetched => {}
        }
    }
}
