//! What someone needs to know who keeps copies of replies for longer than a second, and cannot ask
//! before each use.

use std::sync::{Arc, OnceLock};
use std::time::Instant;

use super::{Forwarder, Key, Outcome};
use crate::metrics::CacheUse;

type Callback = Arc<dyn Fn() + Send + Sync>;

/// Whoever keeps such copies, if anyone does.
#[derive(Default)]
pub(super) struct CacheObserver(OnceLock<Callback>);

impl CacheObserver {
    pub fn outdate(&self) {
        self.0.get().into_iter().for_each(|outdate| outdate());
    }
}

impl std::fmt::Debug for CacheObserver {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("CacheObserver").finish_non_exhaustive()
    }
}

impl Forwarder {
    /// Has `outdate` called before a flush returns, and when the networks that may forward change.
    /// Only the first callback counts.
    pub fn on_outdated(&self, outdate: Callback) {
        let cluster = self.clients.cluster.iter().map(|each| &each.keeper);
        for keeper in cluster.chain([&self.keeper]) {
            keeper.0.get_or_init(|| Arc::clone(&outdate));
        }
    }

    /// How many more times the TTLs of `held` count down before it may be replaced.
    pub fn steady_seconds(&self, key: &Key, held: &Outcome, now: Instant) -> u32 {
        let rule = self.route(key).and_then(|route| route.cache().prefetch);
        let entry = held.entry.as_ref().ok();
        let last_part = rule.zip(entry).and_then(|(rule, it)| it.last_part(rule));
        (held.seconds_left(now)).saturating_sub(last_part.unwrap_or(0) + 1)
    }

    pub fn has_fresh(&self, key: &Key, now: Instant) -> bool {
        (self.cache.get_again(key, now)).is_some_and(|held| held.cache != CacheUse::Stale)
    }
}
