//! Reading the store.

use std::cell::RefCell;
use std::net::IpAddr;
use std::sync::Arc;

use smallvec::SmallVec;

use super::details::Subject;
use super::sight::Sight;
use super::stamps::{Basis, Slot, Topic};
use super::view::{Path, View};
use super::{Member, PodRef, Rules, ServiceRef, Store, Synced, ZoneIndex};
use crate::model::{
    Aspect, Cluster, DomainEntry, Fact, Label, NameRef, Object, ObjectId, ObjectKey, Platform,
    ServiceKey, ServiceKeyRef, entries_from,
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
            sight: None,
        }
    }

    pub fn rules(&self) -> &Rules {
        &self.view.rules
    }

    /// Every service, whoever may see it. No reply may be built on this, as it is not noted.
    pub fn all_services(&self) -> impl Iterator<Item = ServiceRef<'_>> {
        let all = self.view.by_namespace.into_iter();
        all.map(|(_, service)| ServiceRef::borrowed(service))
    }

    /// Whether a reply built on `basis` is still right.
    pub fn holds(&self, basis: &Basis) -> bool {
        self.store.stamps.holds(basis)
    }

    /// The same for what was read of pods in this snapshot or an earlier one. It moves `basis` up
    /// to this snapshot, so until the next write, asking again reads nothing else.
    pub fn renew(&self, basis: &mut Basis) -> bool {
        let is_older = basis.generation < self.view.generation;
        if is_older && self.holds(basis) {
            basis.generation = self.view.generation;
        }
        basis.generation == self.view.generation
    }
}

/// Looks things up, and remembers what it was asked for. With isolation, it finds only what its
/// client [may see](super::sight).
pub struct Reader<'a> {
    store: &'a Store,
    view: &'a View,
    read: RefCell<SmallVec<[Slot; 4]>>,
    pub(super) sight: Option<Sight<'a>>,
}

impl<'a> Reader<'a> {
    fn note(&self, topic: Topic<'_>) -> Slot {
        let slot = self.store.stamps.slot(topic);
        let mut read = self.read.borrow_mut();
        if !read.contains(&slot) {
            read.push(slot);
        }
        slot
    }

    fn may_exist(&self, topic: Topic<'_>) -> bool {
        !self.store.stamps.never_written(self.note(topic))
    }

    /// Everything read so far.
    pub fn basis(&self) -> Basis {
        Basis {
            generation: self.view.generation,
            slots: self.read.borrow().clone(),
        }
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
        if !self.may_exist(Topic::Service(key)) {
            return None;
        }
        let service = match self.store.is_fork {
            false => self.store.services.get(&key).map(ServiceRef::owned),
            true => self.view.service(key).map(ServiceRef::borrowed),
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
        let view = self.view;
        let labels = || {
            Some((
                Label::from_bytes(namespace)?,
                name.map_or(Some(None), |name| Label::from_bytes(name).map(Some))?,
            ))
        };
        let labels = self
            .may_exist(Topic::Exports(namespace, name))
            .then(labels)
            .flatten();
        self.shown(labels.into_iter().flat_map(move |(namespace, name)| {
            let start = (
                namespace.clone(),
                name.clone().unwrap_or(Label::LOWEST),
                first_key(&Cluster::Local),
            );
            entries_from(&view.exports, &start).map_while(move |((held, called, _), service)| {
                (*held == namespace && name.as_ref().is_none_or(|name| name == called))
                    .then_some(ServiceRef::borrowed(service))
            })
        }))
    }

    fn shown<'s, I: Iterator<Item = ServiceRef<'a>>>(
        &'s self,
        all: I,
    ) -> impl Iterator<Item = ServiceRef<'a>> + use<'a, 's, I> {
        all.filter(|service| self.shows_service(service))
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
        self.depend_on_pods_at(address);
        let all = self.view.pods.holders(address);
        all.filter(|pod| self.shows((&Cluster::Local, pod.namespace().as_bytes()), || true))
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
            all.map_while(move |((path, _), object)| match &**object {
                Object::Domain(entry) if path.is_in(&top) => Some(&**entry),
                _ => None,
            })
        })
    }

    pub fn services_in_namespace<'s>(
        &'s self,
        cluster: &'a Cluster,
        platform: Platform,
        namespace: &[u8],
    ) -> impl Iterator<Item = ServiceRef<'a>> + use<'a, 's> {
        let view = self.view;
        let exists = self.may_exist(Topic::Services(cluster, platform, namespace));
        let namespace = exists.then(|| Label::from_bytes(namespace)).flatten();
        self.shown(namespace.into_iter().flat_map(move |namespace| {
            let start = ServiceKey::lowest(cluster.clone(), platform, Some(namespace.clone()));
            let scope = move |key: &ServiceKey| {
                (key.cluster(), key.platform(), key.namespace()) == (cluster, platform, &namespace)
            };
            let all = entries_from(&view.by_namespace, &start);
            all.map_while(move |(key, service)| scope(key).then_some(ServiceRef::borrowed(service)))
        }))
    }

    pub fn bcs_services_named<'s>(
        &'s self,
        cluster: &'a Cluster,
        name: &[u8],
    ) -> impl Iterator<Item = ServiceRef<'a>> + use<'a, 's> {
        self.note(Topic::AllServices(Platform::Bcs));
        let view = self.view;
        self.shown(Label::from_bytes(name).into_iter().flat_map(move |name| {
            entries_from(&view.by_name, &(name.clone(), first_key(cluster)))
                .take_while(move |((held, key), _)| *held == name && key.cluster() == cluster)
                .map(|(_, service)| ServiceRef::borrowed(service))
        }))
    }

    pub fn bcs_services(&self, cluster: &'a Cluster) -> impl Iterator<Item = ServiceRef<'a>> {
        self.note(Topic::AllServices(Platform::Bcs));
        entries_from(&self.view.by_namespace, &first_key(cluster))
            .take_while(move |(key, _)| key.cluster() == cluster && key.platform() == Platform::Bcs)
            .map(|(_, service)| ServiceRef::borrowed(service))
            .filter(|service| self.shows_service(service))
    }

    /// The services that were allocated this address, or have an endpoint whose own it is.
    pub fn services_at(
        &self,
        cluster: &'a Cluster,
        address: IpAddr,
    ) -> impl Iterator<Item = ServiceRef<'a>> {
        self.note(Topic::Address(address));
        self.view
            .services_at(cluster, address)
            .filter_map(|(key, _)| {
                self.note(Topic::Service(key.as_ref()));
                // Not from moka, which may be ahead of the index.
                self.view.by_namespace.get(key).map(ServiceRef::borrowed)
            })
            .filter(|service| self.shows_service(service))
    }

    /// No reply may be built on this, as it is not noted.
    pub fn all_services(&self) -> impl Iterator<Item = ServiceRef<'a>> {
        let all = self.view.by_namespace.into_iter();
        let all = all.map(|(_, service)| ServiceRef::borrowed(service));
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
        let all = entries_from(
            &self.view.by_namespace,
            first.unwrap_or(&first_key(&Cluster::Local)),
        );
        all.map(|(_, service)| ServiceRef::borrowed(service))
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

fn first_key(cluster: &Cluster) -> ServiceKey {
    ServiceKey::lowest(cluster.clone(), Platform::Bcs, None)
}
