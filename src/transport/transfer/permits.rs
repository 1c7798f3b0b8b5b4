//! How many transfers run at once, in all and for one client.

use std::hash::BuildHasher;
use std::net::IpAddr;
use std::time::Duration;

use tokio::sync::{Semaphore, SemaphorePermit};

const MAX_TRANSFERS: usize = 16;
const MAX_OF_ONE_CLIENT: usize = 4;
/// Two clients in one slot share its places.
const CLIENT_SLOTS: usize = 256;
/// A secondary with many zones asks for them all at once, so a transfer waits this long for a place.
const WAIT_TIMEOUT: Duration = Duration::from_secs(5);

// They are the process's, as a transfer outlasts the configuration that it began under.
static ALL: Semaphore = Semaphore::const_new(MAX_TRANSFERS);
static BY_CLIENT: [Semaphore; CLIENT_SLOTS] =
    [const { Semaphore::const_new(MAX_OF_ONE_CLIENT) }; CLIENT_SLOTS];

pub struct Permit {
    _permits: [SemaphorePermit<'static>; 2],
}

impl Permit {
    /// Returns `None` if none came free in time.
    pub async fn take(client: IpAddr) -> Option<Self> {
        let hash = foldhash::quality::FixedState::default().hash_one(client.to_canonical());
        let both = async {
            let own = BY_CLIENT[hash as usize % CLIENT_SLOTS].acquire().await;
            let _permits = [own.ok()?, ALL.acquire().await.ok()?];
            Some(Self { _permits })
        };
        tokio::time::timeout(WAIT_TIMEOUT, both).await.ok()?
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn one_client_leaves_places_to_others_and_all_together_have_a_limit() {
        let take = |client: usize| Permit::take([192, 0, 2, client as u8].into());
        let mut held = Vec::new();
        for client in 0..MAX_TRANSFERS / MAX_OF_ONE_CLIENT {
            for _ in 0..MAX_OF_ONE_CLIENT {
                held.push(take(client).await.unwrap());
            }
            assert!(take(client).await.is_none());
        }
        assert!(take(99).await.is_none());
        held.pop();
        assert!(take(99).await.is_some());
    }
}
