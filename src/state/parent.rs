//! How what one node serves becomes what its mirrors serve.

use super::{Inner, Own, State};
use crate::model::{Delta, Records};
use crate::store::{Domains, Moment};

/// What a parent says of its records.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Origin {
    pub moment: Moment,
    pub domains: Domains,
}

/// One change of what queries see.
pub struct Shown<'a> {
    /// Those that are [whole](super::Applied::whole), after the change.
    pub records: Records,
    pub deltas: &'a [Delta],
    pub origin: Origin,
    /// The node can deny a name with these records, and so can a mirror.
    pub is_ready: bool,
}

pub(super) type Relay = Box<dyn Fn(Shown<'_>) + Send>;

impl Inner {
    fn take_from_parent(&mut self, records: Records, origin: Origin) {
        (self.history, self.index) = (origin.moment.history, origin.moment.index);
        (self.replicated, self.caught_up) = (records, true);
        self.doubts_domains = origin.domains != Domains::Whole && !self.refuses_domains;
    }
}

impl State {
    /// Calls `relay` with each change from now on. It must not wait.
    pub fn relay_to(&self, relay: impl Fn(Shown<'_>) + Send + 'static) {
        self.lock().relay = Some(Box::new(relay));
    }

    /// Where the last parent's records are in its history. It is `None` before the first parent.
    pub fn parents_moment(&self) -> Option<Moment> {
        let state = self.lock();
        let (history, index) = (state.history, state.index);
        state.caught_up.then_some(Moment { history, index })
    }

    /// Serves a new parent's records. A source that may be older there is
    /// [held](super::Applied::held) as it is, so that no answer goes backwards.
    pub fn adopt(&self, records: Records, origin: Origin) {
        self.change(|state| {
            let Moment { history, index } = origin.moment;
            let is_sequel = history == state.history && index >= state.index;
            for source in state.served.sources().filter(|_| !is_sequel) {
                if !records.are_as_new_as(&state.served, source) {
                    let (latest, is_held) = (state.served.version(source), true);
                    (state.own.entry(source.clone())).or_insert(Own { latest, is_held });
                }
            }
            state.take_from_parent(records, origin);
            state.show_replicated();
        });
    }

    /// Serves the same parent's next records, which differ from its last by `deltas`.
    pub fn follow(&self, records: Records, mut deltas: Vec<Delta>, origin: Origin) {
        self.change(|state| {
            state.take_from_parent(records, origin);
            deltas.retain(|delta| !state.own.contains_key(&*delta.source));
            state.served = state.replicated_with_own();
            state.show(&deltas);
        });
    }
}
