//! The store at one revision, for lists and watches.

use std::sync::Arc;

use super::journal::{Journal, Revision};
use super::view::View;
use super::{PodFilter, PodRef, ServiceRef, Synced};
use crate::model::{Cluster, Platform, ServiceKey, entries_from};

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
        let later =
            entries_from(&self.0.by_namespace, &start).skip_while(move |(key, _)| **key == start);
        later.map(|(_, service)| ServiceRef::borrowed(service))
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
        self.0.foreign.into_iter().map(|(key, service)| {
            let namespace = (key.cluster().clone(), key.namespace().clone());
            let first = ServiceKey::lowest(
                key.cluster().clone(),
                Platform::Bcs,
                Some(key.namespace().clone()),
            );
            let is_beside = |other: &ServiceKey| {
                (other.cluster(), other.namespace()) == (key.cluster(), key.namespace())
            };
            let exists = self.0.namespaces.get(&namespace).is_some()
                || (entries_from(&self.0.by_namespace, &first).take(MAX_NEIGHBOURS))
                    .any(|(other, service)| is_beside(other) && !service.is_foreign());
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
