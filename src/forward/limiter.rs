//! A limited number of places, shared fairly by client address.
//!
//! While there is room, any client may take all of it. When there is none, the client that holds the
//! most loses its oldest place to one that holds fewer.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;
use std::net::IpAddr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use foldhash::HashMap;
use tokio::sync::oneshot;
use tokio::time::Instant;

/// A place that is this old, and that a later one has overtaken, is taken to be for a dead name.
/// Anyone may have it then, so a client's dead names do not shut out its own good ones either.
const STUCK_AFTER: Duration = Duration::from_secs(1);

struct Holder {
    ticket: u64,
    since: Instant,
    /// Dropping it tells the place that it is lost.
    _tenure: oneshot::Sender<()>,
}

#[derive(Default)]
struct Table {
    /// Each client's oldest comes first.
    by_client: HashMap<IpAddr, VecDeque<Holder>>,
    taken: usize,
    last_ticket: u64,
    /// The latest ticket whose place was given back.
    last_returned: u64,
}

impl Table {
    /// Returns whether the place was still held.
    fn remove(&mut self, client: IpAddr, ticket: u64) -> bool {
        let Entry::Occupied(mut own) = self.by_client.entry(client) else {
            return false;
        };
        let Ok(at) = own.get().binary_search_by_key(&ticket, |each| each.ticket) else {
            return false;
        };
        own.get_mut().remove(at);
        if own.get().is_empty() {
            own.remove();
        }
        self.taken -= 1;
        true
    }

    /// The place that must go for `client` to have one more, if any must.
    fn loser(&self, client: IpAddr, now: Instant) -> Option<(IpAddr, u64)> {
        let own = self.by_client.get(&client).map_or(0, VecDeque::len);
        let (&heaviest, held) = self.by_client.iter().max_by_key(|(_, held)| held.len())?;
        let oldest = held.front()?;
        let is_stuck = oldest.ticket < self.last_returned && now - oldest.since >= STUCK_AFTER;
        (held.len() > own + 1 || is_stuck).then_some((heaviest, oldest.ticket))
    }
}

pub(super) struct FairLimiter {
    capacity: usize,
    table: Mutex<Table>,
}

impl FairLimiter {
    pub fn new(capacity: usize) -> Arc<Self> {
        let table = Mutex::default();
        Arc::new(Self { capacity, table })
    }

    fn table(&self) -> MutexGuard<'_, Table> {
        self.table.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Returns `None` if all are taken and the client has its share.
    pub fn take(self: &Arc<Self>, client: IpAddr, since: Instant) -> Option<Permit> {
        let mut table = self.table();
        if table.taken >= self.capacity {
            let (loser, ticket) = table.loser(client, since)?;
            table.remove(loser, ticket);
        }
        table.taken += 1;
        table.last_ticket += 1;
        let (ticket, (_tenure, loss)) = (table.last_ticket, oneshot::channel());
        table
            .by_client
            .entry(client)
            .or_default()
            .push_back(Holder {
                ticket,
                since,
                _tenure,
            });
        Some(Permit {
            places: Arc::clone(self),
            client,
            ticket,
            loss,
        })
    }
}

/// It is given back when it is dropped.
pub(super) struct Permit {
    places: Arc<FairLimiter>,
    client: IpAddr,
    ticket: u64,
    loss: oneshot::Receiver<()>,
}

impl Permit {
    /// Returns once another query has been given this place. It must not be called again then.
    pub async fn lost(&mut self) {
        let _ = (&mut self.loss).await;
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        // Otherwise the holder's removal would wake the task that is giving the place back.
        self.loss.close();
        let mut table = self.places.table();
        if table.remove(self.client, self.ticket) {
            table.last_returned = table.last_returned.max(self.ticket);
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    fn take_all(places: &Arc<FairLimiter>, client: u8) -> Vec<Permit> {
        std::iter::from_fn(|| places.take([10, 0, 0, client].into(), Instant::now())).collect()
    }

    /// Drops those that were lost, and counts the rest.
    fn kept(held: &mut Vec<Permit>) -> usize {
        held.retain_mut(|place| place.lost().now_or_never().is_none());
        held.len()
    }

    #[tokio::test(start_paused = true)]
    async fn a_lone_client_gets_every_place_and_several_get_equal_shares() {
        let places = FairLimiter::new(12);
        let mut first = take_all(&places, 1);
        assert_eq!(kept(&mut first), 12);
        let mut second = take_all(&places, 2);
        let mut third = take_all(&places, 3);
        assert_eq!([&mut first, &mut second, &mut third].map(kept), [4, 4, 4]);
        drop((first, second, third));
        assert!(places.table().by_client.is_empty());
        assert_eq!(take_all(&places, 2).len(), 12);
    }

    #[tokio::test(start_paused = true)]
    async fn an_old_place_goes_to_its_own_client_only_once_a_later_one_has_overtaken_it() {
        let places = FairLimiter::new(3);
        let mut held = take_all(&places, 1);
        tokio::time::advance(STUCK_AFTER).await;
        assert!(take_all(&places, 1).is_empty());
        held.pop();
        let newer = take_all(&places, 1);
        assert_eq!((newer.len(), kept(&mut held)), (3, 0));
    }
}
