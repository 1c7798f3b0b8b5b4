//! The places of the UDP queries that wait for the handler or for an upstream.

use std::net::IpAddr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use foldhash::HashMap;

use crate::turnstile::Turnstile;

/// The queries of a client that has more than this many places take turns at beginning.
const CROWD: usize = 256;
/// How many of those begin in one round of the scheduler.
const TURNS_AT_ONCE: usize = 8;

/// A client gets a place while it has fewer than are free. So one alone can have half of them, two
/// a third each, and some are always left for a client that has none.
pub struct ClientQuota {
    taken: Mutex<Taken>,
    turns: Turnstile,
}

struct Taken {
    by_client: HashMap<IpAddr, usize>,
    free: usize,
}

/// It is given back when it is dropped.
pub struct Permit {
    all: Arc<ClientQuota>,
    client: IpAddr,
    is_in_crowd: bool,
}

impl ClientQuota {
    pub fn new(most_for_one_client: usize) -> Arc<Self> {
        let taken = Mutex::new(Taken {
            by_client: HashMap::default(),
            free: 2 * most_for_one_client,
        });
        let turns = Turnstile::new(TURNS_AT_ONCE);
        Arc::new(Self { taken, turns })
    }

    fn taken(&self) -> MutexGuard<'_, Taken> {
        self.taken.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn take(self: &Arc<Self>, client: IpAddr) -> Option<Permit> {
        let Taken { by_client, free } = &mut *self.taken();
        let held = (*free > 0).then(|| by_client.entry(client).or_default());
        let held = held.filter(|held| **held < *free)?;
        (*held, *free) = (*held + 1, *free - 1);
        Some(Permit {
            all: Arc::clone(self),
            client,
            is_in_crowd: *held > CROWD,
        })
    }
}

impl Permit {
    /// Lets other clients go first, if this one has a crowd of queries.
    pub async fn take_turn(&self) {
        if self.is_in_crowd {
            self.all.turns.pass().await;
        }
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let Taken { by_client, free } = &mut *self.all.taken();
        *free += 1;
        match by_client.get_mut(&self.client) {
            Some(held @ 2..) => *held -= 1,
            _ => drop(by_client.remove(&self.client)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_greedy_client_leaves_half_of_the_free_places() {
        let places = ClientQuota::new(8);
        let take_all = |last| {
            let take = || places.take([10, 0, 0, last].into());
            Vec::from_iter(std::iter::from_fn(take))
        };
        let held = [1, 2, 3, 4, 5, 6].map(take_all);
        assert_eq!(held.each_ref().map(Vec::len), [8, 4, 2, 1, 1, 0]);
        drop(held);
        assert!(places.taken().by_client.is_empty());
        assert_eq!(take_all(6).len(), 8);
    }
}
