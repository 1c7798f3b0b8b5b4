//! Reading the store.

use std::cell::RefCell;
use std::net::IpAddr;
use std::sync::Arc;

use itertools::Itertools;
use smallvec::SmallVec;

use super::details::Subject;
use super::stamps::{Basis, Place, Slot, Topic};
use super::view::{ByName, ByNamespaceAndName, Path, View};
use super::visibility::Visibility;
use super::{Lack, Member, PodRef, Rules, Service, ServiceRef, Store, Synced, ZoneIndex};
use crate::model::{
    Aspect, Cluster, DomainEntry, Fact, Label, NameRef, ObjectId, ObjectKey, Platform, ServiceKey,
    ServiceKeyRef, entries_from, keys_past,
};

/// The store at one generation or later. Holding one blocks nobody.
pub struct Snapshot<'a> {
    store: &'a Store,
    pub(super) view: arc_swap::Guard<Arc<View>>,
}

impl<'a> Snapshot<'a> {
    pub(super) fn new(store: &'a Store) -> Self {
        let view = store.view.load();
        Self { store, view }
    }

    /// A reader for one question.
    pub fn reader(&self) -> Reader<'_> {
        Reader {
            store: self.store,
            view: &self.view,
            read: RefCell::default(),
            lack: RefCell::default(),
            sight: None,
        }
    }

    pub fn rules(&self) -> &Rules {
        &self.view.rules
    }

    /// Every service, whoever may see it. No reply may be built on this, as it is not noted.
    pub fn all_services(&self) -> impl Iterator<Item = ServiceRef<'_>> {
        self.view.services().map(ServiceRef::borrowed)
    }

    /// Whether a reply built on `basis` is still right. If so, it moves `basis` up to this snapshot,
    /// so that until the next change, asking again reads next to nothing.
    pub fn holds(&self, basis: &Basis) -> bool {
        self.store.stamps.renew(basis, self.view.generation)
    }

    /// The same for what was read of pods in this snapshot or an earlier one.
    pub fn still_has(&self, basis: &Basis) -> bool {
        basis.is_of(self.view.generation) || self.holds(basis)
    }
}

/// Looks things up, and remembers what it was asked for. With isolation, it finds only what its
/// client [may see](super::sight).
pub struct Reader<'a> {
    store: &'a Store,
    view: &'a View,
    read: RefCell<SmallVec<[Slot; 4]>>,
    lack: RefCell<Option<Lack>>,
    pub(super) sight: Option<Visibility<'a>>,
}

impl<'a> Reader<'a> {
    fn note(&self, topic: Topic<'_>) -> Place {
        let place = self.store.stamps.place(topic);
        let mut read = self.read.borrow_mut();
        if !read.contains(&place.slot) {
            read.push(place.slot);
        }
        place
    }

    fn may_exist(&self, topic: Topic<'_>) -> bool {
        !self.store.stamps.never_written(self.note(topic))
    }

    /// Everything read so far.
    pub fn basis(&self) -> Basis {
        Basis::new(self.view.generation, &self.read.borrow())
    }

    fn note_lack(&self, lack: Lack) {
        let mut known = self.lack.borrow_mut();
        *known = known.take().max(Some(lack));
    }

    /// What it was asked for and the store has [yet to load](super::unloaded).
    pub fn lack(&self) -> Option<Lack> {
        self.lack.borrow().clone()
    }

    pub fn is_lacking(&self) -> bool {
        self.lack.borrow().is_some()
    }

    /// Notes that the answer rests on all the services being there.
    pub fn require_services(&self) {
        if self.view.on_demand.is_some() {
            self.note_lack(Lack::Services);
        }
    }

    /// The same for pods.
    pub fn require_pods(&self) {
        if self.view.lacks_pods {
            self.note_lack(Lack::Pods);
        }
    }

    /// For the indexes of services.
    fn indexes(&self) -> &'a View {
        self.require_services();
        self.view
    }

    /// Every reply depends on this, so reading it is not noted.
    pub fn synced(&self) -> Synced {
        self.view.synced
    }

    /// As with [`Self::synced`], reading these is not noted.
    pub fn rules(&self) -> &'a Rules {
        &self.view.rules
    }

    pub fn service(&self, key: ServiceKeyRef<'_>) -> Option<ServiceRef<'a>> {
        let may_exist = self.may_exist(Topic::Service(key));
        let service = match &self.view.on_demand {
            Some(loaded) => {
                let service = loaded.get(key).map_err(|lack| self.note_lack(lack));
                service.ok()?.map(ServiceRef::owned)
            }
            None if !may_exist => None,
            None if self.store.is_fork => self.view.service(key).map(ServiceRef::borrowed),
            None => self.store.services.get(key).map(ServiceRef::owned),
        };
        service.filter(|service| self.shows_service(service))
    }

    pub fn has_namespace(&self, cluster: &Cluster, name: &[u8]) -> bool {
        self.holds_namespace(cluster, name) && self.shows((cluster, name), || false)
    }

    pub(super) fn holds_namespace(&self, cluster: &Cluster, name: &[u8]) -> bool {
        let held = |name| self.view.namespaces.get(&(cluster.clone(), name)).is_some();
        self.may_exist(Topic::Namespace(cluster, name)) && Label::from_bytes(name).is_some_and(held)
    }

    pub fn member(&self, id: &[u8]) -> Option<&'a Member> {
        self.note(Topic::Member(id));
        self.view.members.get(id).map(Arc::as_ref)
    }

    /// The exported services of every cluster, in the order of their names and then their keys.
    pub fn exports<'s>(
        &'s self,
        namespace: &[u8],
        name: Option<&[u8]>,
    ) -> impl Iterator<Item = ServiceRef<'a>> + use<'a, 's> {
        self.note(Topic::Exports(namespace, name));
        let start = (namespace, name.unwrap_or_default());
        let is_below = |held: &ByNamespaceAndName| {
            let key = held.0.key();
            (key.namespace, key.name) < start
        };
        let later = keys_past(&self.indexes().exports, &is_below).map(|held| &held.0);
        let namespace = Label::from_bytes(namespace);
        let name = name.map(Label::from_bytes);
        let is_it = move |service: &&Service| {
            let key = service.key();
            spells(&namespace, key.namespace) && name.iter().all(|name| spells(name, key.name))
        };
        self.shown(later.take_while(is_it))
    }

    fn shown<'s, I: Iterator<Item = &'a Service>>(
        &'s self,
        all: I,
    ) -> impl Iterator<Item = ServiceRef<'a>> + use<'a, 's, I> {
        (all.map(ServiceRef::borrowed)).filter(|service| self.shows_service(service))
    }

    /// Whether the details of an aspect are complete. As with [`Self::synced`], this is not noted.
    pub fn has_listed(&self, aspect: Aspect) -> bool {
        self.view.details.has_listed(aspect)
    }

    /// The details of one aspect about a service of the local cluster, each with its object.
    pub fn details<'s>(
        &'s self,
        aspect: Aspect,
        namespace: &[u8],
        name: &[u8],
    ) -> impl Iterator<Item = (&'a ObjectKey, &'a Fact)> + use<'a, 's> {
        let (view, subject) = (self.view, || {
            Label::from_bytes(namespace).zip(Label::from_bytes(name))
        });
        let subject = self
            .may_exist(Topic::Details(aspect, namespace, name))
            .then(subject);
        subject.flatten().into_iter().flat_map(move |subject| {
            let namespace = subject.0.clone();
            let all = view.details.about(aspect, subject);
            all.filter(move |(key, _)| self.shows_object(key, namespace.as_bytes()))
        })
    }

    /// The namespace and name of each Service that has this external address.
    pub fn exposed_at(&self, address: IpAddr) -> impl Iterator<Item = &'a Subject> {
        self.note(Topic::Address(address));
        let all = self.view.details.exposed_at(address);
        let shown =
            all.filter(|(key, (namespace, _))| self.shows_object(key, namespace.as_bytes()));
        shown.map(|(_, subject)| subject)
    }

    /// The pods that have this address now.
    pub fn pods_at(&self, address: IpAddr) -> impl Iterator<Item = &'a PodRef> {
        self.require_pods();
        self.depend_on_pods_at(address);
        let all = self.view.pods.holders(address);
        all.filter(|pod| {
            self.shows((&Cluster::Local, pod.view().namespace().as_bytes()), || {
                true
            })
        })
    }

    /// Outdates the reply when a pod that has or gets this address changes.
    pub fn depend_on_pods_at(&self, address: IpAddr) {
        self.note(Topic::Address(address));
    }

    /// The entries of custom domains whose names are `name` or below it.
    pub fn domains_under(
        &self,
        name: NameRef<'_>,
    ) -> impl Iterator<Item = &'a DomainEntry> + use<'a> {
        let view = self.view;
        let top = self.may_exist(Topic::Domains(name)).then(|| Path::of(name));
        top.into_iter().flat_map(move |top| {
            let all = entries_from(&view.by_path, &(top.clone(), ObjectId::new("")));
            all.map_while(move |((path, _), object)| object.domain().filter(|_| path.is_in(&top)))
        })
    }

    pub fn services_in_namespace<'s>(
        &'s self,
        cluster: &'a Cluster,
        platform: Platform,
        namespace: &[u8],
    ) -> impl Iterator<Item = ServiceRef<'a>> + use<'a, 's> {
        let (view, start) = (
            self.indexes(),
            ServiceKeyRef::lowest(cluster, platform, namespace),
        );
        let exists = self.may_exist(Topic::Services(cluster, platform, namespace));
        let later = exists
            .then(|| view.services_from(start))
            .into_iter()
            .flatten();
        let namespace = Label::from_bytes(namespace);
        self.shown(later.take_while(move |service| {
            let key = service.key();
            (key.cluster, key.platform) == (cluster, platform) && spells(&namespace, key.namespace)
        }))
    }

    pub fn bcs_services_named<'s>(
        &'s self,
        cluster: &'a Cluster,
        name: &[u8],
    ) -> impl Iterator<Item = ServiceRef<'a>> + use<'a, 's> {
        self.note(Topic::AllServices(Platform::Bcs));
        let is_below = |held: &ByName| (held.0.key().name, held.0.cluster()) < (name, cluster);
        let later = keys_past(&self.indexes().by_name, &is_below).map(|held| &held.0);
        let name = Label::from_bytes(name);
        self.shown(
            later.take_while(move |it| it.cluster() == cluster && spells(&name, it.key().name)),
        )
    }

    pub fn bcs_services(&self, cluster: &'a Cluster) -> impl Iterator<Item = ServiceRef<'a>> {
        self.note(Topic::AllServices(Platform::Bcs));
        let later = self.indexes().services_from(first_key(cluster));
        self.shown(later.take_while(move |it| it.cluster() == cluster && !it.is_kubernetes()))
    }

    /// The local services that were allocated this address, or have an endpoint whose own it is.
    pub fn services_at(&self, address: IpAddr) -> impl Iterator<Item = ServiceRef<'a>> {
        self.note(Topic::Address(address));
        let keys = self.indexes().by_address.services_at(address);
        self.shown(keys.map(|(key, _)| key).dedup().filter_map(|key| {
            self.note(Topic::Service(key));
            // Not from moka, which may be ahead of the index.
            self.view.service(key)
        }))
    }

    /// No reply may be built on this, as it is not noted.
    pub fn all_services(&self) -> impl Iterator<Item = ServiceRef<'a>> {
        let all = self.indexes().services().map(ServiceRef::borrowed);
        all.filter(|service| self.aside(|| self.shows_service(service)))
    }

    /// The closest zone around `name` whose origin is at most `levels - 1` labels above it.
    pub fn zone(&self, name: NameRef<'_>, levels: usize) -> Option<&'a ZoneIndex> {
        let mut origins = name.ancestors().take(levels);
        let zone = origins.find_map(|origin| self.view.by_origin.get(origin.wire()))?;
        self.note(Topic::Zone(zone.origin()));
        Some(zone)
    }
}

/// What the catalog of names reads. No reply may be built on these, as they are not noted.
impl<'a> Reader<'a> {
    /// In the order of their keys, from `first` or else from the start.
    pub fn services_from(
        &self,
        first: Option<&ServiceKey>,
    ) -> impl Iterator<Item = ServiceRef<'a>> + use<'a> {
        let first = first.map_or(first_key(&Cluster::Local), ServiceKey::as_ref);
        self.indexes()
            .services_from(first)
            .map(ServiceRef::borrowed)
    }

    pub fn namespaces(&self, cluster: &'a Cluster) -> impl Iterator<Item = &'a Label> + use<'a> {
        let all = entries_from(&self.view.namespaces, &(cluster.clone(), Label::LOWEST));
        all.map_while(move |((held, name), _)| (held == cluster).then_some(name))
    }

    /// The namespace and name of each thing that has a detail of this aspect.
    pub fn subjects(&self, aspect: Aspect) -> impl Iterator<Item = &'a Subject> + use<'a> {
        self.view.details.subjects(aspect)
    }

    pub fn zones(&self) -> impl Iterator<Item = &'a ZoneIndex> + use<'a> {
        self.view.by_origin.values().map(Arc::as_ref)
    }
}

fn first_key(cluster: &Cluster) -> ServiceKeyRef<'_> {
    ServiceKeyRef::lowest(cluster, Platform::Bcs, &[])
}

/// `asked` is `None` for a label of a question that no stored name can have.
fn spells(asked: &Option<Label>, stored: &[u8]) -> bool {
    asked.as_ref().is_some_and(|it| it.as_bytes() == stored)
}
