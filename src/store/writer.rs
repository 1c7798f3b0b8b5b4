//! Changing the store.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;

use super::feed::Subscriber;
use super::stamps::Topic;
use super::view::{Member, Path, View, count};
use super::{
    Annotated, Event, Journal, Moment, PodRef, PodState, Service, ServiceRef, Store, Synced,
    Transition, ZoneIndex,
};
use crate::model::{
    Cluster, Delta, Detail, Fact, Label, MemberCluster, Name, Object, ObjectId, ObjectKey,
    ServiceKey,
};

pub struct Writer {
    pub(super) store: Arc<Store>,
    /// The next view to publish.
    pub(super) view: View,
    /// Every zone by origin; of two with one origin, the first is served.
    pub(super) zones: BTreeMap<Name, BTreeMap<ObjectKey, Arc<ZoneIndex>>>,
    pub(super) subscribers: Vec<Subscriber>,
}

impl Writer {
    pub(super) fn new(store: Arc<Store>) -> Self {
        Self {
            store,
            view: View::default(),
            zones: BTreeMap::new(),
            subscribers: Vec::new(),
        }
    }

    /// Calls `callback` for every service that is added, updated or deleted from now on.
    pub fn subscribe(&mut self, callback: impl FnMut(&Event) + Send + Sync + 'static) {
        self.subscribers.push(Box::new(callback));
    }

    /// However many of `deltas` touch a service, it goes from its old state to its new one in a
    /// single step.
    pub fn apply(&mut self, deltas: &[Delta], synced: Synced, moment: Moment) {
        self.view.generation = self.view.generation.next();
        let (events, moved) = self.change(deltas);
        self.write_journals(moment, deltas, &events, &moved);
        self.set_synced(synced);

        // A replacement is in place before what it replaces is gone.
        for service in events.iter().flat_map(|event| &event.new) {
            let key = service.key().clone();
            self.store.services.insert(key, Arc::clone(service));
        }
        for event in &events {
            if event.new.is_none() {
                self.store.services.invalidate(event.key());
            }
        }
        // Last, because a reader that has this generation is taken to have seen all of the write.
        self.store.view.store(Arc::new(self.view.clone()));
        // Otherwise moka's bookkeeping for these writes would fall to a query.
        self.store.services.run_pending_tasks();
        self.store.written.send_replace(());

        for event in &events {
            for subscriber in &mut self.subscribers {
                subscriber(event);
            }
        }
    }

    /// Changes the next view. Returns what became of services, and the addresses whose entries changed.
    pub(super) fn change(&mut self, deltas: &[Delta]) -> (Vec<Event>, Vec<IpAddr>) {
        let events = self.merge_services(deltas);
        let moved: Vec<_> = events.iter().flat_map(|event| self.index(event)).collect();
        for delta in deltas {
            for (object, step) in [(&delta.old, -1), (&delta.new, 1)] {
                object
                    .iter()
                    .for_each(|each| self.apply_single(&delta.key, each, step));
            }
        }
        self.apply_members(deltas);
        self.apply_pods(deltas);
        self.apply_zones(deltas);
        (events, moved)
    }

    pub(super) fn stamp(&self, topic: Topic<'_>) {
        self.store.stamps.stamp(topic, self.view.generation);
    }

    fn merge_services(&self, deltas: &[Delta]) -> Vec<Event> {
        let held = |key: &ServiceKey| self.view.by_namespace.get(key).cloned();
        let mut drafts = BTreeMap::<ServiceKey, Service>::new();
        for delta in deltas {
            for (object, is_new) in [(&delta.old, false), (&delta.new, true)] {
                let Some(object) = object else { continue };
                let Some(claim) = object.claim().filter(|_| !object.is_detail()) else {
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

    /// Returns the addresses whose entries changed.
    fn index(&mut self, event: &Event) -> BTreeSet<IpAddr> {
        let key = event.key();
        self.stamp(Topic::Service(key.as_ref()));
        let namespace = key.namespace().as_bytes();
        self.stamp(Topic::Services(key.cluster(), key.platform(), namespace));
        self.stamp(Topic::AllServices(key.platform()));

        let named = (key.name().clone(), key.clone());
        if let Some(service) = event.new.as_ref() {
            let view = &mut self.view;
            view.by_namespace.insert_cow(key.clone(), service.clone());
            if !service.is_kubernetes() {
                view.by_name.insert_cow(named, service.clone());
            }
        } else {
            self.view.by_namespace.remove_cow(key);
            self.view.by_name.remove_cow(&named);
        }

        match event.new.as_ref().filter(|service| service.is_foreign()) {
            Some(service) => drop(self.view.foreign.insert_cow(key.clone(), service.clone())),
            None if self.view.foreign.len() > 0 => drop(self.view.foreign.remove_cow(key)),
            None => {}
        }
        self.index_export(event);
        if *key.cluster() != Cluster::Local {
            return BTreeSet::new();
        }
        let addresses = |service: Option<&Arc<Service>>| -> BTreeMap<_, _> {
            service
                .into_iter()
                .flat_map(|s| s.reverse_addresses())
                .collect()
        };
        let (before, after) = (addresses(event.old.as_ref()), addresses(event.new.as_ref()));
        let all = before.keys().chain(after.keys()).copied();
        let moved: BTreeSet<_> = all
            .filter(|address| before.get(address) != after.get(address))
            .collect();
        for &address in &moved {
            self.stamp(Topic::Address(address));
            let entry = (address, key.clone());
            match after.get(&address) {
                Some(mark) => self.view.by_address.insert_cow(entry, *mark),
                None => self.view.by_address.remove_cow(&entry),
            };
        }
        moved
    }

    fn index_export(&mut self, event: &Event) {
        let exported = event.new.as_ref().filter(|service| service.is_exported());
        if exported.is_none()
            && !event
                .old
                .as_ref()
                .is_some_and(|service| service.is_exported())
        {
            return;
        }
        let key = event.key();
        let (namespace, name) = (key.namespace(), key.name());
        self.stamp(Topic::Exports(namespace.as_bytes(), None));
        self.stamp(Topic::Exports(namespace.as_bytes(), Some(name.as_bytes())));
        let place = (namespace.clone(), name.clone(), key.clone());
        match exported {
            Some(service) => self.view.exports.insert_cow(place, Arc::clone(service)),
            None => self.view.exports.remove_cow(&place),
        };
    }

    fn apply_members(&mut self, deltas: &[Delta]) {
        for delta in deltas {
            let [old, new] = [&delta.old, &delta.new].map(|object| object.as_ref()?.member());
            let Some(id) = new.or(old).map(|member| &member.id) else {
                continue;
            };
            if old.map(MemberCluster::bearing) != new.map(MemberCluster::bearing) {
                self.stamp(Topic::Member(id.as_bytes()));
            }
            let members = Arc::make_mut(&mut self.view.members);
            match new.cloned() {
                Some(state) => members.insert(
                    id.as_bytes().into(),
                    Arc::new(Member {
                        cluster: Cluster::Member(id.clone()),
                        state,
                    }),
                ),
                None => members.remove(id.as_bytes()),
            };
        }
    }

    fn apply_pods(&mut self, deltas: &[Delta]) {
        for [old, new] in deltas.iter().map(pods_of) {
            for address in old.iter().chain(&new).flat_map(|pod| pod.addresses()) {
                self.stamp(Topic::Address(address));
            }
            self.view.pods.replace(old.as_ref(), new.as_ref());
        }
    }

    /// A pod also changes when a service starts or stops pointing at it, which is at `moved`.
    fn write_journals(
        &mut self,
        moment: Moment,
        deltas: &[Delta],
        events: &[Event],
        moved: &[IpAddr],
    ) {
        let (before, view) = (self.store.view.load(), &mut self.view);
        view.moment = moment;
        if !moment.follows(before.moment) || (moment == before.moment && !deltas.is_empty()) {
            view.service_changes = Journal::beginning_after(moment);
            view.pod_changes = Journal::beginning_after(moment);
            return;
        }
        let bytes = |service: &ServiceRef<'_>| {
            600 + 150 * (service.endpoints().count() + service.left_out().count())
        };
        let transition = |event: &Event| {
            let [old, new] =
                [&event.old, &event.new].map(|each| each.clone().map(ServiceRef::owned));
            Transition::new(old, new, bytes)
        };
        view.service_changes
            .add(moment, events.iter().map(transition).collect());

        let mut pods = BTreeMap::<ObjectId, [Option<PodRef>; 2]>::new();
        for [old, new] in deltas.iter().map(pods_of) {
            if let Some(id) = old.as_ref().or(new.as_ref()).map(|pod| pod.id.clone()) {
                pods.entry(id).or_insert([old, None])[1] = new;
            }
        }
        let moved = moved.iter().take_while(|_| !view.pods.is_empty());
        for pod in moved.flat_map(|address| view.pods.holders(*address)) {
            pods.entry(pod.id.clone())
                .or_insert_with(|| [Some(pod.clone()), Some(pod.clone())]);
        }
        let bytes = |state: &PodState| 600 + 2 * state.pod.labels.bytes();
        let transition = |[old, new]: [Option<PodRef>; 2]| {
            let (old, new) = (
                old.map(|pod| before.state_of(&pod)),
                new.map(|pod| view.state_of(&pod)),
            );
            (old != new).then(|| Transition::new(old, new, bytes))
        };
        let transitions = pods.into_values().filter_map(transition).collect();
        view.pod_changes.add(moment, transitions);
    }

    /// Indexes the objects that are no part of a service, and no zone, pod or member.
    fn apply_single(&mut self, key: &ObjectKey, object: &Arc<Object>, step: isize) {
        match &**object {
            Object::Namespace(name) => self.count_namespace(key, name, step),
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
            Object::Endpoints(_) => {
                if let Some(detail) = object.detail() {
                    self.apply_detail(key, detail, step);
                }
            }
            Object::Service(_) | Object::Zone(_) | Object::Pod(_) | Object::Member(_) => {}
        }
    }

    fn count_namespace(&mut self, key: &ObjectKey, name: &Label, step: isize) {
        let cluster = &key.source.cluster;
        self.stamp(Topic::Namespace(cluster, name.as_bytes()));
        count(
            &mut self.view.namespaces,
            (cluster.clone(), name.clone()),
            step,
        );
    }

    fn apply_detail(&mut self, key: &ObjectKey, detail: Detail, step: isize) {
        if let Fact::AnnotatedNamespace(_) = detail.fact {
            self.count_namespace(key, &detail.namespace, step);
        }
        if let Fact::AnnotatedNamespace(rules) | Fact::UnservedNamespace(rules) = detail.fact {
            // Rules seldom change, so it is cheaper to outdate every reply than to have each note them.
            self.stamp(Topic::Layout);
            let annotated = Annotated {
                namespace: detail.namespace,
                object: key.clone(),
                rules,
            };
            return self.view.rules.set(annotated, step > 0);
        }
        let (stamps, generation) = (&self.store.stamps, self.view.generation);
        let stamp = |topic: Topic<'_>| stamps.stamp(topic, generation);
        self.view.details.set(key, detail, step > 0, stamp);
    }

    fn apply_zones(&mut self, deltas: &[Delta]) {
        let mut touched = BTreeSet::new();
        for delta in deltas {
            if let Some(Object::Zone(old)) = delta.old.as_deref() {
                let rivals = self.zones.entry(old.origin.clone()).or_default();
                rivals.remove(&delta.key);
                touched.insert(old.origin.clone());
            }
            if let Some(mut new) = delta.new.as_ref().and_then(ZoneIndex::new) {
                new.key = Some(delta.key.clone());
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
}

/// The old and the new, where they are pods.
fn pods_of(delta: &Delta) -> [Option<PodRef>; 2] {
    [&delta.old, &delta.new].map(|object| PodRef::new(object.as_ref()?))
}
