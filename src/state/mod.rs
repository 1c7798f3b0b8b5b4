//! Which changes queries see, and how old they are. It needs neither a disk nor raft.
//!
//! Two kinds of writer feed it. An ordered log has a [`LogFeed`]. A source that this node follows on
//! its own calls [`State::write_alone`], and its records then stand in for the log's until it rejoins.
//! On a mirror, the [parent's records](parent) take the place of the log's.

mod feed;
mod loading;
mod parent;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};

use arc_swap::ArcSwap;

pub use feed::LogFeed;
pub use loading::Preview;
pub use parent::{Origin, Shown};

use crate::history::{History, Past};
use crate::model::{
    Batch, Command, Delta, DomainEntry, MemberCluster, Pod, Records, SourceId, SourceVersion,
    Timestamp,
};
use crate::store::{Domains, Event, Moment, Store, Synced, Writer};

/// The sources that must have synced once before a name can be denied.
#[derive(Debug, Clone, Default)]
pub struct Expected {
    /// Sources that can hold services.
    pub services: Vec<SourceId>,
    /// Sources that can hold zones.
    pub zones: Vec<SourceId>,
}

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
    pub synced: Synced,
    own: BTreeMap<SourceId, Own>,
}

/// A source whose served records are not the log's.
#[derive(Clone, Copy)]
struct Own {
    /// The version of its latest change.
    latest: Option<SourceVersion>,
    /// Its records are left from an earlier log, and nothing keeps them current.
    is_held: bool,
}

impl Applied {
    /// Whether this node keeps the served records of `source` current by itself.
    pub fn follows_alone(&self, source: &SourceId) -> bool {
        self.own.get(source).is_some_and(|own| !own.is_held)
    }

    /// The sources whose served records are not the log's.
    pub fn own(&self) -> impl Iterator<Item = &SourceId> {
        self.own.keys()
    }

    /// The sources whose records are left from an earlier log.
    pub fn held(&self) -> impl Iterator<Item = &SourceId> {
        let held = self.own.iter().filter(|(_, own)| own.is_held);
        held.map(|(source, _)| source)
    }

    /// Whether queries get any custom domain.
    pub fn serves_domains(&self) -> bool {
        self.synced.domains != Domains::Unknown && self.served.count(&DomainEntry::source()) > 0
    }

    /// Whether the served records of `source` were whole at some time.
    pub fn has_synced(&self, source: &SourceId) -> bool {
        (self.complete || self.own.contains_key(source)) && self.served.synced_at(source).is_some()
    }

    /// The served records, without those from an early part of a log that is still arriving.
    pub fn whole(&self) -> Records {
        whole(&self.served, self.complete, &self.own)
    }

    /// Whether the log has the names of a member cluster that queries do not get yet.
    pub fn withholds_a_member(&self) -> bool {
        let is_served = |id| self.served.member(id).is_some_and(|own| own.has_synced);
        (self.records.members()).any(|logged| logged.has_synced && !is_served(&logged.id))
    }

    /// How long ago the served records of `source` were last known to be current. It is `None` if
    /// the source has never synced.
    pub fn age(&self, source: &SourceId) -> Option<Duration> {
        let synced_at = self.served.synced_at(source)?;
        Some(Timestamp::from(SystemTime::now()).since(synced_at))
    }
}

fn whole(served: &Records, is_complete: bool, own: &BTreeMap<SourceId, Own>) -> Records {
    if is_complete {
        return served.clone();
    }
    let mut whole = Records::default();
    own.keys().for_each(|it| whole.take_source(it, served));
    whole
}

pub struct State {
    store: Arc<Store>,
    inner: Mutex<Inner>,
    published: ArcSwap<Applied>,
}

struct Inner {
    writer: Writer,
    expected: Expected,
    index: u64,
    replicated: Records,
    served: Records,
    own: BTreeMap<SourceId, Own>,
    /// Counts the logs that have been given up.
    epoch: u64,
    /// The log may lack a custom domain that was acknowledged.
    doubts_domains: bool,
    /// The group takes no custom domains, so it needs no log to know that there are none.
    refuses_domains: bool,
    is_provisional: bool,
    /// The log has been applied up to the entry that lists this node.
    caught_up: bool,
    /// Tells this group's log from any other.
    history: u64,
    /// While any source is followed alone, this node has a history of its own.
    own_moment: Option<Moment>,
    /// Notes each change that queries see. It is `None` if no past is kept.
    recorder: Option<Arc<History>>,
    /// Passes them on to mirrors. It is `None` on a node that nobody can follow.
    relay: Option<parent::Relay>,
    /// It keeps changes from the store while a stored log is loaded.
    loading: Option<loading::Loading>,
}

impl Inner {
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
        let (synced, moment) = (self.synced(), self.moment());
        // Read first, so that nobody has had the new answer before the time that it is dated at.
        let now = SystemTime::now().into();
        match &mut self.loading {
            Some(loading) => loading.note(deltas, moment, &self.served),
            None => self.writer.apply(deltas, synced, moment),
        }
        if let Some(recorder) = &self.recorder {
            recorder.record(deltas, (&self.served, synced), now);
        }
        if let Some(relay) = &self.relay {
            let domains = synced.domains;
            relay(Shown {
                records: whole(&self.served, self.caught_up, &self.own),
                deltas,
                origin: Origin { moment, domains },
                is_ready: synced.services && !synced.is_provisional,
            });
        }
    }

    fn moment(&self) -> Moment {
        let (history, index) = (self.history, self.index);
        self.own_moment.unwrap_or(Moment { history, index })
    }

    fn synced(&self) -> Synced {
        self.synced_with(&self.served, self.caught_up, self.doubts_domains)
    }

    /// An early part of the log says nothing of what exists now, so until the node has caught up,
    /// only the sources that it follows alone count.
    fn synced_with(&self, served: &Records, caught_up: bool, doubts_domains: bool) -> Synced {
        let has_synced = |source: &SourceId| {
            (caught_up || self.own.contains_key(source)) && served.synced_at(source).is_some()
        };
        let is_fed = caught_up || self.own.keys().any(has_synced);
        let holds_domains = self.own.contains_key(&DomainEntry::source());
        Synced {
            domains: match (caught_up || self.refuses_domains, holds_domains) {
                (true, false) if !doubts_domains => Domains::Whole,
                (false, false) => Domains::Unknown,
                _ => Domains::Partial,
            },
            is_provisional: self.is_provisional,
            services: is_fed && self.expected.services.iter().all(has_synced),
            zones: is_fed && self.expected.zones.iter().all(has_synced),
            pods: has_synced(&Pod::source()),
            members: has_synced(&MemberCluster::source()),
        }
    }

    fn hold(&mut self, records: Records) {
        // Custom domains are held even if there are none, so that a new log's past is not shown.
        let custom = DomainEntry::source();
        let holds_domains = !self.refuses_domains || records.count(&custom) > 0;
        let others = records.sources().filter(|source| **source != custom);
        let own = others
            .chain(holds_domains.then_some(&custom))
            .map(|source| {
                let (latest, is_held) = (records.version(source), true);
                (source.clone(), Own { latest, is_held })
            });
        (self.own, self.replicated) = (own.collect(), Records::default());
        (self.index, self.caught_up, self.doubts_domains) = (0, false, holds_domains);
        self.epoch += 1;
        let deltas = self.served.diff(&records);
        self.served = records;
        self.show(&deltas);
    }

    fn replicated_with_own(&self) -> Records {
        let mut records = self.replicated.clone();
        for source in self.own.keys() {
            records.take_source(source, &self.served);
        }
        records
    }

    /// Only the difference reaches the store, so no query sees a gap.
    fn show_replicated(&mut self) {
        let target = self.replicated_with_own();
        let deltas = self.served.diff(&target);
        self.served = target;
        self.show(&deltas);
    }
}

impl State {
    /// A state with an empty store, in which nothing has synced.
    pub fn new(expected: Expected) -> Arc<Self> {
        let (store, writer) = Store::new();
        Arc::new(Self {
            store,
            inner: Mutex::new(Inner {
                writer,
                expected,
                index: 0,
                replicated: Records::default(),
                served: Records::default(),
                own: BTreeMap::new(),
                epoch: 0,
                doubts_domains: false,
                refuses_domains: false,
                is_provisional: false,
                caught_up: false,
                history: 0,
                own_moment: None,
                recorder: None,
                relay: None,
                loading: None,
            }),
            published: ArcSwap::default(),
        })
    }

    fn lock(&self) -> MutexGuard<'_, Inner> {
        self.inner.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// What queries read.
    pub fn store(&self) -> &Arc<Store> {
        &self.store
    }

    /// Calls `callback` for every service that is added, updated or deleted from now on.
    pub fn subscribe(&self, callback: impl FnMut(&Event) + Send + Sync + 'static) {
        self.lock().writer.subscribe(callback);
    }

    /// Names the log that feeds this state, so that its revisions differ from any other log's. Call
    /// it before any entry is applied.
    pub fn set_history(&self, history: u64) {
        self.lock().history = history;
    }

    /// Notes in `history` what queries see from now on. Call it before any entry is applied.
    pub fn record_in(&self, history: Arc<History>) {
        self.lock().recorder = Some(history);
    }

    /// What queries see now, to be taken back in time. It is `None` while there is no history.
    pub fn past(&self) -> Option<Past> {
        let state = self.lock();
        (state.recorder.as_ref()?).past(&state.writer, SystemTime::now().into())
    }

    pub fn applied(&self) -> Arc<Applied> {
        self.published.load_full()
    }

    fn change<T>(&self, change: impl FnOnce(&mut Inner) -> T) -> T {
        let mut state = self.lock();
        let result = change(&mut state);
        self.published.store(Arc::new(Applied {
            index: state.index,
            records: state.replicated.clone(),
            served: state.served.clone(),
            detached: !state.own.is_empty(),
            complete: state.caught_up,
            synced: state.synced(),
            own: state.own.clone(),
        }));
        result
    }

    /// Gives up the log, and serves `records` until the sources or a new log take their place.
    pub fn hold(&self, records: Records) {
        self.change(|state| state.hold(records));
    }

    /// The same with the records that are served now, which it returns.
    pub fn hold_served(&self) -> Records {
        self.change(|state| {
            state.hold(state.served.clone());
            state.served.clone()
        })
    }

    /// Keeps custom domains from being denied until [`LogFeed::trust_domains`].
    pub fn doubt_domains(&self) {
        self.change(|state| {
            state.doubts_domains = true;
            state.show(&[]);
        });
    }

    /// Has custom domains denied without a log. Call it before any entry is applied.
    pub fn refuse_domains(&self) {
        self.lock().refuses_domains = true;
    }

    /// While the records are provisional, clients are told not to keep a denial.
    pub fn set_provisional(&self, is_provisional: bool) {
        self.change(|state| {
            state.is_provisional = is_provisional;
            state.show(&[]);
        });
    }

    /// Serves the records that `own` has of `source`, which is followed alone from now on. Returns
    /// false, and does nothing, if the log has moved past them since it was at `from`.
    pub fn take_over(&self, source: &SourceId, own: &Records, from: Option<SourceVersion>) -> bool {
        self.change(|state| {
            let (inherited, version) = (state.served.version(source), own.version(source));
            if inherited != from && inherited > version {
                return false;
            }
            let mut before = Records::default();
            before.take_source(source, &state.served);
            let deltas = before.diff(own);
            let known = state.own.get(source).map_or(inherited, |it| it.latest);
            let (latest, is_held) = (if deltas.is_empty() { known } else { version }, false);
            state.own.insert(source.clone(), Own { latest, is_held });
            state.served.take_source(source, own);
            state.show(&deltas);
            true
        })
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
            let latest = match state.own.get(&batch.source) {
                _ if !batch.changes.is_empty() => batch.version,
                known => known.map_or(inherited, |own| own.latest),
            };
            let is_held = false;
            (state.own).insert(batch.source.clone(), Own { latest, is_held });
            let deltas = state.served.apply(Command::Write(batch));
            state.show(&deltas);
            true
        })
    }

    /// The sources that are followed alone.
    pub fn own_sources(&self) -> Vec<SourceId> {
        self.lock().own.keys().cloned().collect()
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
            let Some(&Own { latest, .. }) = state.own.get(source) else {
                return true;
            };
            let log = &state.replicated;
            let same = || log.objects(source).eq(state.served.objects(source));
            let whole = state.caught_up && log.synced_at(source).is_some();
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
mod tests;
