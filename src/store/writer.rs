//! Changing the store.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;

use super::feed::Subscriber;
use super::stamps::Topic;
use super::view::{Path, View, count};
use super::{Event, Expected, Service, Store, ZoneIndex};
use crate::model::{Delta, Name, Object, ObjectKey, Records, ServiceKey, SourceId};

pub struct Writer {
    store: Arc<Store>,
    expected: Expected,
    /// The next view to publish.
    view: View,
    /// Every zone by origin; of two with one origin, the first is served.
    zones: BTreeMap<Name, BTreeMap<ObjectKey, Arc<ZoneIndex>>>,
    subscribers: Vec<Subscriber>,
}

impl Writer {
    pub(super) fn new(store: Arc<Store>, expected: Expected) -> Self {
        let mut writer = Self {
            store,
            expected,
            view: View::default(),
            zones: BTreeMap::new(),
            subscribers: Vec::new(),
        };
        writer.apply(&[], None);
        writer
    }

    /// Calls `callback` for every service that is added, updated or deleted from now on.
    pub fn subscribe(&mut self, callback: impl FnMut(&Event) + Send + Sync + 'static) {
        self.subscribers.push(Box::new(callback));
    }

    /// Applies the `deltas` that led to `records`. However many of them touch a service, it goes
    /// from its old state to its new one in a single step. Without `records`, nothing counts as
    /// synced yet.
    pub fn apply(&mut self, deltas: &[Delta], records: Option<&Records>) {
        self.view.revision = self.view.revision.next();
        let events = self.merge_services(deltas);
        for event in &events {
            self.index(event);
        }
        for delta in deltas {
            for (object, step) in [(&delta.old, -1), (&delta.new, 1)] {
                object
                    .iter()
                    .for_each(|each| self.apply_single(&delta.key, each, step));
            }
        }
        self.apply_zones(deltas);
        self.apply_sync_state(records);

        // A replacement is in place before what it replaces is gone.
        for service in events.iter().filter_map(Event::after) {
            let key = service.key().clone();
            self.store.services.insert(key, Arc::clone(service));
        }
        for event in &events {
            if let Event::Deleted(service) = event {
                self.store.services.invalidate(service.key());
            }
        }
        // Last, because a reader that has this revision is taken to have seen all of the write.
        self.store.view.store(Arc::new(self.view.clone()));
        // Otherwise moka's bookkeeping for these writes would fall to a query.
        self.store.services.run_pending_tasks();

        for event in &events {
            for subscriber in &mut self.subscribers {
                subscriber(event);
            }
        }
    }

    fn stamp(&self, topic: Topic<'_>) {
        self.store.stamps.stamp(topic, self.view.revision);
    }

    fn merge_services(&self, deltas: &[Delta]) -> Vec<Event> {
        let held = |key: &ServiceKey| self.view.by_namespace.get(key).cloned();
        let mut drafts = BTreeMap::<ServiceKey, Service>::new();
        for delta in deltas {
            for (object, is_new) in [(&delta.old, false), (&delta.new, true)] {
                let Some(object) = object else { continue };
                let Some(claim) = object.claim() else {
                    continue;
                };
                let cluster = delta.key.source.cluster.clone();
                let (namespace, name) = (claim.namespace.clone(), claim.name.clone());
                let key = ServiceKey::new(cluster, claim.platform, namespace, name);
                let draft = drafts.entry(key).or_insert_with_key(|key| {
                    held(key).map_or_else(|| Service::new(key.clone()), Arc::unwrap_or_clone)
                });
                if is_new {
                    draft.insert(delta.key.clone(), Arc::clone(object));
                } else {
                    draft.remove(&delta.key);
                }
            }
        }
        let event = |(key, draft): (ServiceKey, Service)| {
            let new = (draft.object_count() > 0).then(|| Arc::new(draft));
            Event::between(held(&key), new)
        };
        drafts.into_iter().filter_map(event).collect()
    }

    fn index(&mut self, event: &Event) {
        let key = event.service().key();
        self.stamp(Topic::Service(key.as_ref()));
        let namespace = key.namespace().as_bytes();
        self.stamp(Topic::Services(key.cluster(), key.platform(), namespace));
        self.stamp(Topic::AllServices(key.platform()));

        let named = (key.name().clone(), key.clone());
        if let Some(service) = event.after() {
            let view = &mut self.view;
            view.by_namespace.insert_cow(key.clone(), service.clone());
            if !service.is_kubernetes() {
                view.by_name.insert_cow(named, service.clone());
            }
        } else {
            self.view.by_namespace.remove_cow(key);
            self.view.by_name.remove_cow(&named);
        }

        let addresses = |service: Option<&Arc<Service>>| -> BTreeSet<IpAddr> {
            let service = service.into_iter();
            service.flat_map(|s| s.reverse_addresses()).collect()
        };
        let (before, after) = (addresses(event.before()), addresses(event.after()));
        for &address in before.symmetric_difference(&after) {
            self.stamp(Topic::Address(address));
            let entry = (address, key.clone());
            if after.contains(&address) {
                self.view.by_address.insert_cow(entry, ());
            } else {
                self.view.by_address.remove_cow(&entry);
            }
        }
    }

    /// Indexes the objects that are no part of a service or a zone.
    fn apply_single(&mut self, key: &ObjectKey, object: &Arc<Object>, step: isize) {
        let cluster = &key.source.cluster;
        match &**object {
            Object::Namespace(name) => {
                self.stamp(Topic::Namespace(cluster, name.as_bytes()));
                count(
                    &mut self.view.namespaces,
                    (cluster.clone(), name.clone()),
                    step,
                );
            }
            Object::Pod(pod) => {
                for &address in &pod.addresses {
                    self.stamp(Topic::Address(address));
                    count(
                        &mut self.view.pods,
                        (cluster.clone(), pod.namespace.clone(), address),
                        step,
                    );
                }
            }
            Object::Domain(entry) => {
                let name = entry.name.as_ref();
                name.ancestors()
                    .for_each(|each| self.stamp(Topic::Domains(each)));
                let place = (Path::of(name), key.id.clone());
                match step > 0 {
                    true => self.view.by_path.insert_cow(place, Arc::clone(object)),
                    false => self.view.by_path.remove_cow(&place),
                };
            }
            Object::Service(_) | Object::Endpoints(_) | Object::Zone(_) => {}
        }
    }

    fn apply_zones(&mut self, deltas: &[Delta]) {
        let mut touched = BTreeSet::new();
        for delta in deltas {
            if let Some(Object::Zone(old)) = delta.old.as_deref() {
                let rivals = self.zones.entry(old.origin.clone()).or_default();
                rivals.remove(&delta.key);
                touched.insert(old.origin.clone());
            }
            if let Some(new) = delta.new.as_ref().and_then(ZoneIndex::new) {
                let origin = new.origin().to_name();
                let rivals = self.zones.entry(origin.clone()).or_default();
                rivals.insert(delta.key.clone(), Arc::new(new));
                touched.insert(origin);
            }
        }
        self.zones.retain(|_, rivals| !rivals.is_empty());

        for origin in touched {
            self.stamp(Topic::Zone(origin.as_ref()));
            let served = self.zones.get(&origin).and_then(|all| all.values().next());
            let by_origin = Arc::make_mut(&mut self.view.by_origin);
            let replaced = match served {
                Some(zone) => by_origin.insert(origin, Arc::clone(zone)).is_some(),
                None => by_origin.remove(&origin).is_none(),
            };
            if !replaced {
                self.stamp(Topic::Layout);
            }
        }
    }

    fn apply_sync_state(&mut self, records: Option<&Records>) {
        let synced = |all: &[SourceId]| {
            records.is_some_and(|records| all.iter().all(|id| records.synced_at(id).is_some()))
        };
        let now = [
            records.is_some(),
            synced(&self.expected.services),
            synced(&self.expected.zones),
        ];
        let view = &self.view;
        if now != [view.caught_up, view.services_synced, view.zones_synced] {
            self.stamp(Topic::Layout);
            [
                self.view.caught_up,
                self.view.services_synced,
                self.view.zones_synced,
            ] = now;
        }
    }
}
