//! Decides what queries see: the replicated records, except for sources that this node has had to
//! follow on its own because there was no leader.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use arc_swap::ArcSwap;

use super::lock;
use super::types::GroupId;
use crate::model::{Batch, Command, Delta, Records, SourceId, SourceVersion};
use crate::store::{Moment, Writer};

/// The records as of one log index. Queries see them too by the time this is published.
#[derive(Default)]
pub struct Applied {
    pub index: u64,
    pub records: Records,
    /// What queries see. It differs from `records` only while `detached`.
    pub served: Records,
    pub detached: bool,
    /// The records are whole, and not an early part of a log that is still arriving.
    pub complete: bool,
}

pub struct Serving {
    state: Mutex<State>,
    published: ArcSwap<Applied>,
}

struct State {
    store: Writer,
    index: u64,
    replicated: Records,
    served: Records,
    /// The sources that are followed alone, each with the version of its latest change.
    own: BTreeMap<SourceId, Option<SourceVersion>>,
    /// The log has been applied up to the entry that lists this node.
    caught_up: bool,
    /// Tells this group's log from any other.
    history: u64,
    /// While any source is followed alone, this node has a history of its own.
    own_moment: Option<Moment>,
}

impl State {
    fn show(&mut self, deltas: &[Delta]) {
        self.own_moment = (!self.own.is_empty()).then(|| match self.own_moment {
            Some(last) => Moment {
                index: last.index + 1,
                ..last
            },
            None => Moment {
                history: fastrand::u64(..),
                index: 0,
            },
        });
        let shared = Moment {
            history: self.history,
            index: self.index,
        };
        self.store.apply(
            deltas,
            self.caught_up.then_some(&self.served),
            self.own_moment.unwrap_or(shared),
        );
    }

    /// Only the difference reaches the store, so no query sees a gap.
    fn show_replicated(&mut self) {
        let mut target = self.replicated.clone();
        for source in self.own.keys() {
            target.take_source(source, &self.served);
        }
        let deltas = self.served.diff(&target);
        self.served = target;
        self.show(&deltas);
    }
}

impl Serving {
    pub fn new(store: Writer) -> Arc<Self> {
        let mut state = State {
            store,
            index: 0,
            replicated: Records::default(),
            served: Records::default(),
            own: BTreeMap::new(),
            caught_up: false,
            history: 0,
            own_moment: None,
        };
        state.show(&[]);
        Arc::new(Self {
            state: Mutex::new(state),
            published: ArcSwap::default(),
        })
    }

    /// Call it before any entry is applied.
    pub fn set_group(&self, group: GroupId) {
        lock(&self.state).history = group.into();
    }

    pub fn applied(&self) -> Arc<Applied> {
        self.published.load_full()
    }

    fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = lock(&self.state);
        let result = change(&mut state);
        self.published.store(Arc::new(Applied {
            index: state.index,
            records: state.replicated.clone(),
            served: state.served.clone(),
            detached: !state.own.is_empty(),
            complete: state.caught_up,
        }));
        result
    }

    /// Applies a log entry. `listed` is whether the membership now has this node.
    pub fn apply(&self, index: u64, command: Option<Command>, listed: bool) {
        self.change(|state| {
            (state.index, state.caught_up) = (index, state.caught_up || listed);
            let Some(command) = command else {
                return state.show(&[]);
            };
            let source = command.source().clone();
            let deltas = state.replicated.apply(command);
            if state.own.is_empty() {
                state.served = state.replicated.clone();
            } else if state.own.contains_key(&source) {
                return;
            } else {
                state.served.take_source(&source, &state.replicated);
            }
            state.show(&deltas);
        });
    }

    pub fn install(&self, index: u64, records: Records, listed: bool) {
        self.change(|state| {
            (state.index, state.caught_up) = (index, state.caught_up || listed);
            state.replicated = records;
            state.show_replicated();
        });
    }

    /// Shows queries a batch that is not in the log. From now on its source is followed alone.
    /// Returns false, and does nothing, if the log has moved on since it was at `from`: it may have
    /// shown something newer than the batch.
    pub fn write_alone(&self, batch: Batch, from: Option<SourceVersion>) -> bool {
        self.change(|state| {
            let inherited = state.served.version(&batch.source);
            if inherited != from && !state.own.contains_key(&batch.source) {
                return false;
            }
            let latest = state.own.entry(batch.source.clone()).or_insert(inherited);
            if !batch.changes.is_empty() {
                *latest = batch.version;
            }
            let deltas = state.served.apply(Command::Write(batch));
            state.show(&deltas);
            true
        })
    }

    /// The sources that are followed alone.
    pub fn own_sources(&self) -> Vec<SourceId> {
        lock(&self.state).own.keys().cloned().collect()
    }

    /// Goes back to the log's records of `sources`, whatever they are.
    pub fn rejoin(&self, sources: &[SourceId]) {
        self.change(|state| {
            state.own.retain(|source, _| !sources.contains(source));
            state.show_replicated();
        });
    }

    /// Goes back to the log's records of `source`, unless that would be a step backwards. Returns
    /// whether the log's are now served.
    pub fn try_rejoin(&self, source: &SourceId) -> bool {
        self.change(|state| {
            let Some(&latest) = state.own.get(source) else {
                return true;
            };
            let log = &state.replicated;
            let same = || log.objects(source).eq(state.served.objects(source));
            let whole = log.synced_at(source).is_some();
            let as_new = whole && ((latest.is_some() && log.version(source) >= latest) || same());
            if as_new {
                state.own.remove(source);
                state.show_replicated();
            }
            as_new
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Change, Cluster, Platform, ServiceKeyRef, Timestamp};
    use crate::store::{Expected, Store};
    use crate::testing::{endpoints, put};

    /// Sets the service named for the source to an address that ends in `version`.
    fn batch(source: &str, version: u8) -> Batch {
        let object = endpoints(&format!("shop/{source}"), &[&format!("10.0.0.{version}")]);
        Batch {
            source: SourceId::local(source),
            changes: Vec::<Change>::from([put("x", object)]),
            synced_at: Some(Timestamp(1)),
            version: Some(SourceVersion(version.into())),
        }
    }

    fn seen(store: &Store, name: &str) -> String {
        let (cluster, namespace, name) = (&Cluster::Local, b"shop", name.as_bytes());
        let key = ServiceKeyRef {
            cluster,
            platform: Platform::Bcs,
            namespace,
            name,
        };
        let service = store.snapshot().reader().service(key).unwrap();
        service.endpoints().next().unwrap().address.to_string()
    }

    #[test]
    fn a_source_followed_alone_rejoins_the_log_only_when_that_is_no_step_backwards() {
        let (store, writer) = Store::new(Expected::default());
        let (serving, api) = (Serving::new(writer), SourceId::local("api"));
        let log =
            |source, version| serving.apply(1, Some(Command::Write(batch(source, version))), true);
        log("api", 2);
        assert!(!serving.write_alone(batch("api", 1), None));
        assert!(serving.write_alone(batch("api", 5), Some(SourceVersion(2))));

        log("api", 3);
        log("other", 4);
        serving.install(2, serving.applied().records.clone(), true);
        assert!(!serving.try_rejoin(&api) && serving.applied().detached);
        assert_eq!(
            [seen(&store, "api"), seen(&store, "other")],
            ["10.0.0.5", "10.0.0.4"]
        );

        log("api", 6);
        assert!(serving.try_rejoin(&api) && !serving.applied().detached);
        assert_eq!(seen(&store, "api"), "10.0.0.6");
    }

    #[test]
    fn a_source_whose_versions_started_again_can_still_be_followed_alone() {
        let (store, writer) = Store::new(Expected::default());
        let serving = Serving::new(writer);
        serving.apply(1, Some(Command::Write(batch("api", 9))), true);
        assert!(serving.write_alone(batch("api", 1), Some(SourceVersion(9))));
        assert_eq!(seen(&store, "api"), "10.0.0.1");
    }

    #[test]
    fn an_early_part_of_the_log_is_not_served_as_if_it_were_all() {
        let (store, writer) = Store::new(Expected::default());
        let serving = Serving::new(writer);
        serving.apply(1, Some(Command::Write(batch("api", 1))), false);
        assert!(!store.snapshot().reader().services_synced());
        serving.apply(2, None, true);
        assert!(store.snapshot().reader().services_synced());
    }
}
