//! Callbacks for changes to services, each on a thread of its own.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use super::Service;
use crate::model::ServiceKey;
use crate::store;

/// A change to one service.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event {
    /// It is new, or was there before the subscription.
    Added(Service),
    /// Some field of it differs.
    Updated {
        /// As the last event had it.
        old: Service,
        /// As it is now.
        new: Service,
    },
    /// It is gone. This is how the last event had it.
    Deleted(Service),
}

/// Keeps a callback subscribed. After it is dropped, at most one more call begins.
#[must_use = "the callback stops when this is dropped"]
pub struct Subscription(Weak<Hub>, Weak<Inbox>);

impl Drop for Subscription {
    fn drop(&mut self) {
        if let Some(hub) = self.0.upgrade() {
            lock(&hub.0)
                .inboxes
                .retain(|inbox| Arc::as_ptr(inbox) != self.1.as_ptr());
        }
    }
}

type Stored = Option<store::ServiceRef<'static>>;

/// The changes that a callback has yet to get: each service as it last saw it, and as it is.
struct Inbox {
    changes: Mutex<BTreeMap<ServiceKey, (Stored, Stored)>>,
    wake: SyncSender<()>,
}

#[derive(Default)]
pub struct Hub(Mutex<State>);

#[derive(Default)]
struct State {
    /// What a new subscriber begins with.
    services: BTreeMap<ServiceKey, store::ServiceRef<'static>>,
    /// A callback's thread ends with its inbox.
    inboxes: Vec<Arc<Inbox>>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Inbox {
    fn add(&self, key: &ServiceKey, old: Stored, new: Stored) {
        let mut changes = lock(&self.changes);
        let seen = changes.remove(key).map_or(old, |(seen, _)| seen);
        if seen.is_some() || new.is_some() {
            changes.insert(key.clone(), (seen, new));
            // If it is full, a wake is already due.
            let _ = self.wake.try_send(());
        }
    }
}

impl Hub {
    pub fn note(&self, event: &store::Event) {
        let (mut state, key) = (lock(&self.0), event.key());
        match event.after() {
            Some(service) => state.services.insert(key.clone(), service.into_owned()),
            None => state.services.remove(&key),
        };
        for inbox in &state.inboxes {
            let [old, new] =
                [event.before(), event.after()].map(|each| each.map(store::ServiceRef::into_owned));
            inbox.add(&key, old, new);
        }
    }

    pub fn subscribe(
        self: &Arc<Self>,
        callback: impl FnMut(Event) + Send + 'static,
    ) -> std::io::Result<Subscription> {
        let (wake, woken) = mpsc::sync_channel(1);
        let inbox = Arc::new(Inbox {
            changes: Mutex::default(),
            wake,
        });
        let watched = Arc::downgrade(&inbox);
        let thread = std::thread::Builder::new().name("bcsdns-events".into());
        thread.spawn(move || deliver(&watched, &woken, callback))?;
        let mut state = lock(&self.0);
        for (key, service) in &state.services {
            inbox.add(key, None, Some(service.clone()));
        }
        let subscription = Subscription(Arc::downgrade(self), Arc::downgrade(&inbox));
        state.inboxes.push(inbox);
        Ok(subscription)
    }
}

fn deliver(inbox: &Weak<Inbox>, woken: &Receiver<()>, mut callback: impl FnMut(Event)) {
    while woken.recv().is_ok() {
        let changes = inbox
            .upgrade()
            .map(|inbox| std::mem::take(&mut *lock(&inbox.changes)));
        for (_, (old, new)) in changes
            .into_iter()
            .flatten()
            .take_while(|_| inbox.strong_count() > 0)
        {
            let event = match [old, new].map(|stored| Service::of(&stored?)) {
                [None, Some(new)] => Event::Added(new),
                [Some(old), Some(new)] if old != new => Event::Updated { old, new },
                [Some(old), None] => Event::Deleted(old),
                _ => continue,
            };
            if catch_unwind(AssertUnwindSafe(|| callback(event))).is_err() {
                tracing::error!("a subscriber panicked; it still gets later events");
            }
        }
    }
}

impl std::fmt::Debug for Subscription {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Subscription").finish_non_exhaustive()
    }
}
