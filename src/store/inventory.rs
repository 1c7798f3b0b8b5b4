//! The store at one revision, for lists and watches.

use std::sync::Arc;

use super::journal::{Journal, Revision};
use super::view::{ByKey, View};
use super::{PodFilter, PodRef, ServiceRef, Synced};
use crate::model::{Cluster, Label, Platform, ServiceKey, ServiceKeyRef};

/// How many services of a claimed namespace are looked at for one that is its own.
const MAX_NEIGHBOURS: usize = 16;

/// A pod, with the services whose answers have it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PodState {
    pub pod: PodRef,
    pub services: Vec<ServiceKey>,
}

/// Holding one blocks nobody.
#[derive(Clone)]
pub struct Inventory(pub(super) Arc<View>);

impl Inventory {
    pub fn revision(&self) -> Revision {
        self.0.moment.revision()
    }

    pub fn synced(&self) -> Synced {
        self.0.synced
    }

    /// In the order of their keys, from the one after `last`.
    pub fn services(&self, last: Option<ServiceKey>) -> impl Iterator<Item = ServiceRef<'_>> {
        let start = last.unwrap_or(ServiceKey::lowest(Cluster::Local, Platform::Bcs, None));
        let later = self.0.services_from(start.as_ref());
        let later = later.skip_while(move |service| service.key() == start.as_ref());
        later.map(ServiceRef::borrowed)
    }

    /// In the order of their ids, from the one after `last`.
    pub fn pods<'a>(
        &'a self,
        filter: &'a PodFilter,
        last: &str,
    ) -> impl Iterator<Item = PodState> + use<'a> {
        self.0
            .pods
            .select(filter, last)
            .map(|pod| self.0.state_of(pod))
    }

    /// The services that only objects of other namespaces claim, each with whether the claimed
    /// namespace is one of its cluster. Where Namespaces are not watched, its own services show that.
    pub fn foreign_services(&self) -> impl Iterator<Item = (ServiceRef<'_>, bool)> {
        self.0.foreign.into_iter().map(|(ByKey(service), ())| {
            let key = service.key();
            let namespace = (key.cluster.clone(), Label::from_stored(key.namespace));
            let first = ServiceKeyRef::lowest(key.cluster, Platform::Bcs, key.namespace);
            let is_beside = |other: ServiceKeyRef<'_>| {
                (other.cluster, other.namespace) == (key.cluster, key.namespace)
            };
            let exists = self.0.namespaces.get(&namespace).is_some()
                || (self.0.services_from(first).take(MAX_NEIGHBOURS))
                    .any(|other| is_beside(other.key()) && !other.is_foreign());
            (ServiceRef::borrowed(service), exists)
        })
    }

    pub fn service_changes(&self) -> &Journal<ServiceRef<'static>> {
        &self.0.service_changes
    }

    pub fn pod_changes(&self) -> &Journal<PodState> {
        &self.0.pod_changes
    }
}
