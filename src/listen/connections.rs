//! Which clients are connected, so that at the limit the one with the most connections makes room,
//! and so that a client gains no time on the threads by having many.

use std::net::IpAddr;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use foldhash::HashMap;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};

use crate::turnstile::Turnstile;

/// Closing a busy connection loses work. So one is closed only if its client has over this many
/// times as many connections as any client that has an idle one, and over this many at all.
const BUSY_WORTH: usize = 4;
/// The connections of a client that has more than this many take turns.
const CROWD: usize = 16;
/// How many of those go on in one round of the scheduler.
const TURNS_AT_ONCE: usize = 4;

/// The connections under one limit, which several listeners may share.
pub struct Connections {
    pub(super) limit: Arc<Semaphore>,
    capacity: usize,
    started: Instant,
    open: Mutex<Open>,
}

#[derive(Default)]
struct Open {
    connections: HashMap<u64, Arc<Activity>>,
    clients: HashMap<IpAddr, Arc<Client>>,
    last_id: u64,
}

struct Client {
    address: IpAddr,
    /// It changes only under the lock.
    connections: AtomicUsize,
    turns: Turnstile,
}

/// What a connection is doing, and whether it has been told to close.
pub struct Activity {
    client: Arc<Client>,
    started: Instant,
    /// Nanoseconds from `started` to when it was last done with a request. Part of one does not count.
    idle_since: AtomicU64,
    is_busy: AtomicBool,
    is_shed: AtomicBool,
    shed: Notify,
}

/// One connection's place under the limit, until it is dropped.
pub struct ConnectionPermit {
    all: Arc<Connections>,
    id: u64,
    pub activity: Arc<Activity>,
    _permit: OwnedSemaphorePermit,
}

impl Connections {
    pub fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self {
            limit: Arc::new(Semaphore::new(limit)),
            capacity: limit,
            started: Instant::now(),
            open: Mutex::default(),
        })
    }

    pub fn capacity(&self) -> usize {
        self.capacity
    }

    fn open(&self) -> MutexGuard<'_, Open> {
        self.open.lock().unwrap_or_else(PoisonError::into_inner)
    }

    #[cfg(any(test, fuzzing))]
    pub fn free_seat(self: &Arc<Self>, client: IpAddr) -> Option<ConnectionPermit> {
        Some(self.seat(client, self.limit.clone().try_acquire_owned().ok()?))
    }

    /// The connection counts as busy until its task has had a look at it.
    pub(super) fn seat(
        self: &Arc<Self>,
        client: IpAddr,
        permit: OwnedSemaphorePermit,
    ) -> ConnectionPermit {
        let (address, open) = (client.to_canonical(), &mut *self.open());
        let client = open.clients.entry(address).or_insert_with(|| {
            Arc::new(Client {
                address,
                connections: AtomicUsize::new(0),
                turns: Turnstile::new(TURNS_AT_ONCE),
            })
        });
        client.connections.fetch_add(1, Relaxed);
        let activity = Arc::new(Activity {
            client: Arc::clone(client),
            started: self.started,
            idle_since: AtomicU64::new(self.started.elapsed().as_nanos() as u64),
            is_busy: AtomicBool::new(true),
            is_shed: AtomicBool::new(false),
            shed: Notify::new(),
        });
        open.last_id += 1;
        open.connections.insert(open.last_id, Arc::clone(&activity));
        ConnectionPermit {
            all: Arc::clone(self),
            id: open.last_id,
            activity,
            _permit: permit,
        }
    }

    /// Tells a connection of the client that has the most to close: its longest idle one, or else
    /// the one that has been busy longest. It returns false if none may be closed.
    pub(super) fn shed_one(&self) -> bool {
        let mut open = self.open();
        let ranked = open.connections.iter().filter_map(|(id, each)| {
            let count = each.client.connections.load(Relaxed);
            let weight = match each.is_busy.load(Relaxed) {
                true => Some(count - 1).filter(|_| count > BUSY_WORTH)?,
                false => count * BUSY_WORTH,
            };
            let age = std::cmp::Reverse(each.idle_since.load(Relaxed));
            Some((weight, age, *id))
        });
        let Some(activity) = ranked.max().and_then(|(.., id)| open.remove(id)) else {
            return false;
        };
        activity.is_shed.store(true, Relaxed);
        activity.shed.notify_one();
        true
    }
}

impl Open {
    fn remove(&mut self, id: u64) -> Option<Arc<Activity>> {
        let activity = self.connections.remove(&id)?;
        if activity.client.connections.fetch_sub(1, Relaxed) == 1 {
            self.clients.remove(&activity.client.address);
        }
        Some(activity)
    }
}

impl Activity {
    pub fn set_busy(&self) {
        self.is_busy.store(true, Relaxed);
    }

    pub fn set_idle_since(&self, time: Instant) {
        let since = time.saturating_duration_since(self.started).as_nanos();
        self.idle_since.store(since as u64, Relaxed);
        self.is_busy.store(false, Relaxed);
    }

    pub fn is_shed(&self) -> bool {
        self.is_shed.load(Relaxed)
    }

    /// Returns when the connection must close. Only one caller may wait at a time.
    pub async fn shed(&self) {
        if !self.is_shed() {
            self.shed.notified().await;
        }
    }

    /// Lets other clients go first, if this one has a crowd of connections.
    pub async fn take_turn(&self) {
        if self.client.connections.load(Relaxed) > CROWD {
            self.client.turns.pass().await;
        }
    }
}

impl Drop for ConnectionPermit {
    fn drop(&mut self) {
        self.all.open().remove(self.id);
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    /// Each letter is a client's connection, in upper case if it is busy, and the oldest is first.
    /// Returns the place of the one that is closed.
    fn shed(connections: &str) -> Option<usize> {
        let all = Connections::new(connections.len());
        let seats = Vec::from_iter(connections.bytes().zip(0..).map(|(letter, at)| {
            let permit = Arc::clone(&all.limit).try_acquire_owned().unwrap();
            let seat = all.seat([10, 0, 0, letter.to_ascii_lowercase()].into(), permit);
            (seat.activity).set_idle_since(all.started + Duration::from_secs(at));
            if letter.is_ascii_uppercase() {
                seat.activity.set_busy();
            }
            seat
        }));
        let has_shed = all.shed_one();
        let closed = seats.iter().position(|seat| seat.activity.is_shed());
        assert_eq!(has_shed, closed.is_some());
        drop(seats);
        assert!(all.open().clients.is_empty());
        closed
    }

    #[test]
    fn the_client_with_the_most_connections_makes_room_with_an_idle_one_if_it_can() {
        for (connections, expected) in [
            ("abc", Some(0)),
            ("abb", Some(1)),
            ("aBBBBBb", Some(6)),
            ("aBBBBBB", Some(1)),
            ("BBBBa", Some(4)),
            ("AABBBB", None),
        ] {
            assert_eq!(shed(connections), expected, "{connections}");
        }
    }
}
