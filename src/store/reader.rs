//! Reading the store.

use std::cell::RefCell;
use std::net::IpAddr;
use std::sync::Arc;

use smallvec::SmallVec;

use super::stamps::{Basis, Slot, Topic};
use super::view::View;
use super::{Service, Store, ZoneIndex};
use crate::model::{Cluster, Label, NameRef, ServiceKey, ServiceKeyRef};

/// The store at one revision or later. Holding one blocks nobody.
pub struct Snapshot<'a> {
    store: &'a Store,
    view: arc_swap::Guard<Arc<View>>,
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
        }
    }

    /// Whether a reply built on `basis` is still right.
    pub fn holds(&self, basis: &Basis) -> bool {
        self.store.stamps.holds(basis)
    }
}

/// Looks things up, and remembers what it was asked for.
pub struct Reader<'a> {
    store: &'a Store,
    view: &'a View,
    read: RefCell<SmallVec<[Slot; 4]>>,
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
            revision: self.view.revision,
            slots: self.read.borrow().clone(),
        }
    }

    /// Whether every source of services has synced, now or before a restart.
    pub fn services_synced(&self) -> bool {
        self.view.services_synced
    }

    /// Whether every source of zones has synced, now or before a restart.
    pub fn zones_synced(&self) -> bool {
        self.view.zones_synced
    }

    pub fn service(&self, key: ServiceKeyRef<'_>) -> Option<Arc<Service>> {
        if !self.may_exist(Topic::Service(key)) {
            return None;
        }
        self.store.services.get(&key)
    }

    pub fn services_in_namespace(
        &self,
        cluster: &'a Cluster,
        namespace: &[u8],
    ) -> impl Iterator<Item = &'a Arc<Service>> + use<'a> {
        let view = self.view;
        let exists = self.may_exist(Topic::Namespace(cluster, namespace));
        let namespace = exists.then(|| Label::from_bytes(namespace)).flatten();
        namespace.into_iter().flat_map(move |namespace| {
            let start = ServiceKey::lowest(cluster.clone(), Some(namespace.clone()));
            view.by_namespace
                .range(start..)
                .take_while(move |(key, _)| {
                    key.cluster() == cluster && *key.namespace() == namespace
                })
                .map(|(_, service)| service)
        })
    }

    pub fn services_named(
        &self,
        cluster: &'a Cluster,
        name: &[u8],
    ) -> impl Iterator<Item = &'a Arc<Service>> + use<'a> {
        self.note(Topic::AllServices);
        let view = self.view;
        Label::from_bytes(name).into_iter().flat_map(move |name| {
            let start = (name.clone(), ServiceKey::lowest(cluster.clone(), None));
            view.by_name
                .range(start..)
                .take_while(move |((held, key), _)| *held == name && key.cluster() == cluster)
                .map(|(_, service)| service)
        })
    }

    pub fn all_services(
        &self,
        cluster: &'a Cluster,
    ) -> impl Iterator<Item = &'a Arc<Service>> + use<'a> {
        self.note(Topic::AllServices);
        self.view
            .by_namespace
            .range(ServiceKey::lowest(cluster.clone(), None)..)
            .take_while(move |(key, _)| key.cluster() == cluster)
            .map(|(_, service)| service)
    }

    /// The services that have an endpoint whose own address this is.
    pub fn services_at(
        &self,
        cluster: &'a Cluster,
        address: IpAddr,
    ) -> impl Iterator<Item = &'a ServiceKey> + use<'a> {
        self.note(Topic::Address(address));
        self.view
            .by_address
            .range((address, ServiceKey::lowest(cluster.clone(), None))..)
            .take_while(move |((held, key), ())| *held == address && key.cluster() == cluster)
            .map(|((_, key), ())| key)
    }

    /// The closest zone around `name` whose origin is at most `levels - 1` labels above it.
    pub fn zone(&self, name: NameRef<'_>, levels: usize) -> Option<&'a ZoneIndex> {
        let mut origins = name.ancestors().take(levels);
        let zone = origins.find_map(|origin| self.view.by_origin.get(origin.wire()))?;
        self.note(Topic::Zone(zone.origin()));
        Some(zone)
    }
}
