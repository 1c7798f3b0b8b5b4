//! Changing the store.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use super::feed::Subscriber;
use super::stamps::Topic;
use super::view::{ByKey, ByName, ByNamespaceAndName, Member, Path, View, count};
use super::zones::Zones;
use super::{
    Annotated, Event, Journal, Moment, Part, PodRef, PodState, Service, ServiceRef, Store, Synced,
    Transition,
};
use crate::model::{
    Cluster, Delta, Detail, Fact, Label, MemberCluster, ObjectId, ObjectKey, Ordered, Packed,
    ServiceKeyRef,
};

pub struct Writer {
    pub(super) store: Arc<Store>,
    /// The next view to publish.
    pub(super) view: View,
    pub(super) zones: Zones,
    pub(super) subscribers: Vec<Subscriber>,
}

impl Writer {
    pub(super) fn new(store: Arc<Store>) -> Self {
        Self {
            store,
            view: View::default(),
            zones: Zones::default(),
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
        let events = self.step(deltas, moment);
        self.set_synced(synced);
        self.store.services.write(&events);
        self.publish(&events);
    }

    /// Changes the next view and its journals.
    pub(super) fn step(&mut self, deltas: &[Delta], moment: Moment) -> Vec<Event> {
        let before = self.view.clone();
        let (events, moved) = self.change(deltas);
        self.write_journals((&before, moment), deltas, &events, &moved);
        events
    }

    pub(super) fn publish(&mut self, events: &[Event]) {
        // Last, because a reader that has this generation is taken to have seen all of the write.
        self.store.view.store(Arc::new(self.view.clone()));
        self.store.services.tidy();
        self.store.written.send_replace(());

        for event in events {
            for subscriber in &mut self.subscribers {
                subscriber(event);
            }
        }
    }

    /// Changes the next view. Returns what became of services, and the addresses at which that may
    /// concern a pod.
    pub(super) fn change(&mut self, deltas: &[Delta]) -> (Vec<Event>, Vec<IpAddr>) {
        let events = self.merge_services(deltas);
        let mut moved = Vec::new();
        for event in &events {
            self.index(event, &mut moved);
        }
        for delta in deltas {
            for (object, is_new) in delta.sides() {
                self.apply_single(delta, object, is_new);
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
        /// One side of a delta.
        type Step<'a> = (&'a Delta, &'a Packed);
        fn key_of<'a>((delta, object): &Step<'a>) -> Option<ServiceKeyRef<'a>> {
            Some(ServiceKeyRef::of(&delta.source.cluster, object.claim()?))
        }
        let steps = (deltas.iter()).flat_map(|it| it.sides().map(move |(side, _)| (it, side)));
        let mut steps = Vec::from_iter(steps.filter(|(_, object)| object.is_part()));
        // The sort is stable, so the steps of one service stay in their order.
        steps.sort_by(|a, b| key_of(a).cmp(&key_of(b)));
        let event = |steps: &[Step<'_>]| {
            let key = key_of(steps.first()?)?;
            let old = self.view.service(key);
            let held = old.iter().flat_map(|service| service.parts());
            let held = held.map(|part| ((&part.source, part.object.id_bytes()), &part.object));
            let mut parts = BTreeMap::from_iter(held);
            for (delta, object) in steps {
                let place = (&delta.source, object.id_bytes());
                match delta
                    .new
                    .as_ref()
                    .is_some_and(|new| std::ptr::eq(new, *object))
                {
                    true => parts.insert(place, object),
                    false => parts.remove(&place),
                };
            }
            let parts = parts.into_iter().map(|((source, _), object)| Part {
                source: Arc::clone(source),
                object: object.clone(),
            });
            Event::between(old.cloned(), Service::new(key.cluster, parts.collect()))
        };
        let by_service = steps.chunk_by(|a, b| key_of(a) == key_of(b));
        by_service.filter_map(event).collect()
    }

    fn index(&mut self, event: &Event, moved: &mut Vec<IpAddr>) {
        let (key, view) = (event.key_ref(), &mut self.view);
        let (stamps, generation) = (&self.store.stamps, view.generation);
        let stamp = |topic: Topic<'_>| stamps.stamp(topic, generation);
        stamp(Topic::Service(key));
        stamp(Topic::Services(key.cluster, key.platform, key.namespace));
        stamp(Topic::AllServices(key.platform));

        reindex(&mut view.by_key, event, ByKey, |_| true);
        reindex(&mut view.by_name, event, ByName, |it| !it.is_kubernetes());
        reindex(&mut view.foreign, event, ByKey, Service::is_foreign);
        if reindex(
            &mut view.exports,
            event,
            ByNamespaceAndName,
            Service::is_exported,
        ) {
            stamp(Topic::Exports(key.namespace, None));
            stamp(Topic::Exports(key.namespace, Some(key.name)));
        }
        if *key.cluster == Cluster::Local {
            let has_pods = !view.pods.is_empty();
            view.by_address.update(event, |address| {
                stamp(Topic::Address(address));
                moved.extend(has_pods.then_some(address));
            });
        }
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
            for address in (old.iter().chain(&new)).flat_map(|pod| pod.view().addresses()) {
                self.stamp(Topic::Address(address));
            }
            self.view.pods.replace(old.as_ref(), new.as_ref());
        }
    }

    /// A pod also changes when a service starts or stops pointing at it, which is at `moved`.
    fn write_journals(
        &mut self,
        (before, moment): (&View, Moment),
        deltas: &[Delta],
        events: &[Event],
        moved: &[IpAddr],
    ) {
        let view = &mut self.view;
        view.moment = moment;
        if !moment.is_a_step_from(before.moment, deltas) {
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
            if let Some(id) = (old.as_ref().or(new.as_ref())).map(|pod| ObjectId::new(pod.id())) {
                pods.entry(id).or_insert([old, None])[1] = new;
            }
        }
        for pod in moved.iter().flat_map(|address| view.pods.holders(*address)) {
            pods.entry(ObjectId::new(pod.id()))
                .or_insert_with(|| [Some(pod.clone()), Some(pod.clone())]);
        }
        let bytes = |state: &PodState| 600 + 2 * state.pod.view().labels().bytes();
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
    fn apply_single(&mut self, delta: &Delta, object: &Packed, adds: bool) {
        let step = if adds { 1 } else { -1 };
        if let Some(name) = object.namespace() {
            self.count_namespace(&delta.source.cluster, &name, step);
        } else if let Some(detail) = object.detail() {
            self.apply_detail(&delta.key(), detail, step);
        } else if let Some(entry) = object.domain() {
            let name = entry.name.as_ref();
            (name.ancestors()).for_each(|each| self.stamp(Topic::Domains(each)));
            let place = (Path::of(name), ObjectId::new(object.id()));
            match adds {
                true => self.view.by_path.insert_cow(place, object.clone()),
                false => self.view.by_path.remove_cow(&place),
            };
        }
    }

    fn count_namespace(&mut self, cluster: &Cluster, name: &Label, step: isize) {
        self.stamp(Topic::Namespace(cluster, name.as_bytes()));
        count(
            &mut self.view.namespaces,
            (cluster.clone(), name.clone()),
            step,
        );
    }

    fn apply_detail(&mut self, key: &ObjectKey, detail: Detail, step: isize) {
        if let Fact::AnnotatedNamespace(_) = detail.fact {
            self.count_namespace(&key.source.cluster, &detail.namespace, step);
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
        for origin in self.zones.apply(deltas) {
            self.stamp(Topic::Zone(origin.as_ref()));
            let served = self.zones.served(&origin);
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

/// Updates an index that has the services which `belongs` takes. Returns whether it has or had this one.
fn reindex<K: Ord + Clone>(
    index: &mut Ordered<K, ()>,
    event: &Event,
    entry: impl Fn(Service) -> K,
    belongs: impl Fn(&Service) -> bool,
) -> bool {
    match [&event.old, &event.new].map(|it| it.as_ref().filter(|service| belongs(service))) {
        [_, Some(new)] => index.insert_cow(entry(new.clone()), ()),
        [Some(old), None] => index.remove_cow(&entry(old.clone())),
        [None, None] => return false,
    };
    true
}

/// The old and the new, where they are pods.
fn pods_of(delta: &Delta) -> [Option<PodRef>; 2] {
    [&delta.old, &delta.new].map(|object| PodRef::new(object.as_ref()?))
}
