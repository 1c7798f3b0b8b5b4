//! Fetches the outside names that the responder lacks, within limits that keep one pod's flood of
//! names from the upstreams and from other pods' turns.

use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use prometheus::IntCounter;
use quick_cache::unsync::Cache;
use tokio::runtime::Handle;

use super::layout::{Audience, Question};
use crate::query::CacheMisses;

const MAX_IN_FLIGHT: usize = 256;
const MAX_IN_FLIGHT_PER_INTERFACE: usize = 32;
/// Each interface may start fifty fetches a second, and two seconds' worth at once.
const COST: Duration = Duration::from_millis(20);
const BURST: Duration = Duration::from_secs(2);
/// One outside name can lead to another.
const MAX_ROUNDS: u8 = 4;
/// A question whose reply the forwarder did not keep is not fetched again for this long.
const PAUSE: Duration = Duration::from_secs(10);
const MAX_PAUSED: usize = 4096;

struct Share {
    in_flight: usize,
    /// When it will have earned the fetches that it has started.
    due: Instant,
}

/// A question's hash, and whether the forwarder has kept its names.
type Landed = (u64, bool);

/// Reports the end of a fetch when it is dropped, however its task ends.
struct Landing {
    hash: u64,
    is_kept: bool,
    landed: SyncSender<Landed>,
}

impl Drop for Landing {
    fn drop(&mut self) {
        // The channel has room for all flights, so this fails only once the fetcher is gone.
        let _ = self.landed.try_send((self.hash, self.is_kept));
    }
}

pub struct Fetcher {
    seed: u64,
    /// Each question with the number of its round.
    flights: HashMap<u64, (Question, u8)>,
    shares: HashMap<u32, Share>,
    paused: Cache<u64, Instant>,
    landings: (SyncSender<Landed>, Receiver<Landed>),
    started: IntCounter,
}

impl Fetcher {
    pub fn new(seed: u64, started: IntCounter) -> Self {
        Self {
            flights: HashMap::default(),
            shares: HashMap::default(),
            paused: Cache::new(MAX_PAUSED),
            landings: sync_channel(MAX_IN_FLIGHT),
            seed,
            started,
        }
    }

    pub fn is_busy(&self) -> bool {
        !self.flights.is_empty()
    }

    /// Does nothing if that would pass a limit. `rounds` fetches were made for the question before.
    pub fn start(
        &mut self,
        (question, rounds): (Question, u8),
        lack: CacheMisses,
        runtime: &Handle,
    ) {
        let (hash, now) = (question.hash(self.seed, Audience::NONE), Instant::now());
        let share = self.shares.entry(question.sender.interface);
        let share = share.or_insert(Share {
            in_flight: 0,
            due: now,
        });
        if rounds >= MAX_ROUNDS
            || share.in_flight >= MAX_IN_FLIGHT_PER_INTERFACE
            || share.due > now + BURST
            || self.flights.len() >= MAX_IN_FLIGHT
            || self.flights.contains_key(&hash)
            || self.paused.get(&hash).is_some_and(|until| now < *until)
        {
            return;
        }
        (share.in_flight, share.due) = (share.in_flight + 1, share.due.max(now) + COST);
        self.flights.insert(hash, (question, rounds + 1));
        self.started.inc();
        let landing = Landing {
            landed: self.landings.0.clone(),
            is_kept: false,
            hash,
        };
        runtime.spawn(async move {
            let mut landing = landing;
            landing.is_kept = lack.fetch().await;
            drop(landing);
        });
    }

    /// The questions whose names have arrived, each with how many fetches it has had.
    pub fn landed(&mut self, now: Instant) -> Vec<(Question, u8)> {
        let mut ready = Vec::new();
        for (hash, is_kept) in self.landings.1.try_iter() {
            let Some(flight) = self.flights.remove(&hash) else {
                continue;
            };
            let share = self.shares.entry(flight.0.sender.interface);
            share.and_modify(|share| share.in_flight -= 1);
            match is_kept {
                true => ready.push(flight),
                false => self.paused.insert(hash, now + PAUSE),
            }
        }
        (self.shares).retain(|_, share| share.in_flight > 0 || share.due > now);
        ready
    }
}
