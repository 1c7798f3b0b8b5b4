//! Serving from a store that is still being loaded after a restart.
//!
//! A reader that needs something which is not there yet finds nothing, and notes what it *lacks*. Its
//! answer must then be thrown away, and the lookup made again once [`Store::supply`] has returned.

use std::io;
use std::sync::Arc;

use itertools::Itertools;
use tokio::sync::Semaphore;

use super::{Part, Service, Store};
use crate::model::{Label, ServiceKeyRef};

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
