//! Holds an unknown client's first denials until the index has its pod.
//!
//! A kubelet reports a pod's address only after its containers have started, so a pod's first
//! queries nearly always come before the index knows it.

use std::net::IpAddr;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use quick_cache::unsync::Cache;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout_at;

use crate::model::Timestamp;
use crate::store::{Snapshot, Store, Viewer};

/// From an address's first denial. Resolvers give up on a query after 5 s.
const HOLD_TIMEOUT: Duration = Duration::from_secs(4);
/// Further queries get their denial at once.
const MAX_WAITING: usize = 512;
const MAX_REMEMBERED: usize = 4096;

pub(super) struct Newcomers {
    /// When each was first denied, so that a client that is no pod waits only once.
    first_denied: Mutex<Cache<IpAddr, (Instant, Timestamp)>>,
    places: Arc<Semaphore>,
}

pub(in crate::query) struct Wait {
    client: IpAddr,
    until: Instant,
    _place: OwnedSemaphorePermit,
}

impl Newcomers {
    pub fn new() -> Self {
        Self {
            first_denied: Mutex::new(Cache::new(MAX_REMEMBERED)),
            places: Arc::new(Semaphore::new(MAX_WAITING)),
        }
    }

    /// Returns `None` if the client is to get its denial now.
    pub fn wait_for(&self, client: IpAddr, snapshot: &Snapshot<'_>, now: Instant) -> Option<Wait> {
        if !snapshot.may_soon_know(client) {
            return None;
        }
        let mut all = self
            .first_denied
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        let known = all.get(&client).copied();
        let since = match known.filter(|(_, at)| !snapshot.changed_hands_after(client, *at)) {
            Some((since, _)) => since,
            None => {
                all.insert(client, (now, SystemTime::now().into()));
                now
            }
        };
        Some(Wait {
            client,
            until: Some(since + HOLD_TIMEOUT).filter(|until| now < *until)?,
            _place: Arc::clone(&self.places).try_acquire_owned().ok()?,
        })
    }
}

impl Wait {
    /// Returns once the index has the client, cannot be about to, or has had its time.
    pub async fn end(self, store: &Store) {
        let is_awaited = || {
            let snapshot = store.snapshot();
            snapshot.viewer(self.client, || false) == Viewer::Unknown
                && snapshot.may_soon_know(self.client)
        };
        let mut writes = store.writes();
        let known = async { while is_awaited() && writes.changed().await.is_ok() {} };
        // When the time is up, the client gets its denial.
        let _ = timeout_at(self.until.into(), known).await;
    }
}
