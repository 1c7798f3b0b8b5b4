//! When a mirror lists a source by itself, and when it serves its parent's records again.
//!
//! Thousands of mirrors lose their group at the same moment. So one whose parent will list waits
//! for that, and the others take turns.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Mirror;
use crate::model::SourceId;
use crate::replication::Detached;
use crate::replication::detached::{DELAY_AT_START, DETACH_DELAY, JITTER, Log};
use crate::replication::health::LEVEL;
use crate::state::State;

/// How long a mirror waits for a node that says that it will list.
const DELAY_IF_COVERED: Duration = Duration::from_secs(20);
/// The same for a mirror that has no records, and the most that its turn adds. It should be ready
/// within 15 s.
const DELAY_IF_COVERED_AT_START: Duration = Duration::from_secs(7);
const MAX_TURN_AT_START: Duration = Duration::from_secs(3);
/// For this long after a node has said so, it is expected to.
const COVER: Duration = Duration::from_secs(5);
/// Lists are spread over this long for each mirror that had the same parent.
const TURN_FOR_EACH: Duration = Duration::from_millis(20);
/// A snapshot may take this much longer for each follower that its parent has.
const LOADING_FOR_EACH: Duration = Duration::from_millis(100);
/// A node that is not ready yet is awaited this much longer for each mirror that had the same parent.
/// A few mirrors would only be late by waiting, but thousands would swamp the API server by listing.
const UNREADY_FOR_EACH: Duration = Duration::from_millis(100);
/// The time between the turns of the siblings that the others follow.
const TURN_OF_ELDER: Duration = Duration::from_millis(300);
/// A parent that has been current for this long with an earlier version has a restored source.
const MAX_HOLD: Duration = Duration::from_secs(30);

impl Log for Mirror {
    fn state(&self) -> &State {
        &self.state
    }

    fn keeps_current(&self, source: &SourceId) -> bool {
        self.parent().is_some() && self.age(source).is_some_and(|age| age < LEVEL)
    }
}

impl Mirror {
    /// How old the parent's records of `source` may be. It is `None` if it does not keep them current.
    fn age(&self, source: &SourceId) -> Option<Duration> {
        let lag = self.lag(Some(source));
        lag.behind.filter(|_| !lag.is_lacked)
    }

    /// Whether queries get the parent's records of `source`, and how old they are.
    pub fn served_age(&self, source: &SourceId) -> Option<Duration> {
        let is_own = self.state.applied().own().any(|own| own == source);
        self.age(source).filter(|_| !is_own)
    }

    /// This mirror's place among those that would list now. `draw` is random, from 0 to 1.
    pub fn turn(&self, draw: f64) -> Duration {
        let standing = self.standing();
        match standing.found.rank {
            Some(rank) => TURN_OF_ELDER * rank,
            None => JITTER.max(TURN_FOR_EACH * standing.crowd).mul_f64(draw),
        }
    }

    /// How long `source` may go without being current before this mirror lists it.
    pub fn patience(&self, source: &SourceId, draw: f64) -> Duration {
        let (turn, has_records) = (self.turn(draw), self.state.applied().has_synced(source));
        let standing = self.standing();
        let is_covered = (standing.covered.get(source)).is_some_and(|at| at.elapsed() < COVER);
        let is_searching = standing.parent.is_none() && standing.failure.is_none();
        let usual = match (
            has_records,
            is_covered || is_searching || standing.loading.is_some(),
        ) {
            (true, true) if is_covered && standing.parent.is_some() => DELAY_IF_COVERED + turn,
            (true, true) if is_covered => {
                DELAY_IF_COVERED.min(DETACH_DELAY + UNREADY_FOR_EACH * standing.crowd) + turn
            }
            (true, _) => DETACH_DELAY + turn,
            (false, true) => DELAY_IF_COVERED_AT_START + turn.min(MAX_TURN_AT_START),
            (false, false) => DELAY_AT_START + turn.min(MAX_TURN_AT_START),
        };
        usual + LOADING_FOR_EACH * standing.loading.unwrap_or(0)
    }

    pub fn detach(self: &Arc<Self>, source: SourceId, stay: Duration) -> Detached {
        Detached::new(self.clone(), source, stay)
    }

    /// Serves the parent's records of each [held](State::adopt) source, once they are as new. That
    /// is shown by their version, or by their being current as of a later time.
    pub(super) fn release_held(&self) {
        let (applied, adopted_at) = (self.state.applied(), self.standing().adopted_at);
        let is_overtaken = |source: &&SourceId| {
            let margin = (applied.served.version(source)).map_or(Duration::ZERO, |_| MAX_HOLD);
            let as_of = (self.age(source)).and_then(|age| Instant::now().checked_sub(age));
            applied.records.are_as_new_as(&applied.served, source)
                || as_of.is_some_and(|as_of| as_of > adopted_at + margin)
        };
        let overtaken = Vec::from_iter(applied.held().filter(is_overtaken).cloned());
        if !overtaken.is_empty() {
            self.state.rejoin(&overtaken);
        }
    }
}
