//! The feed of added, updated and deleted services.

use super::{Service, ServiceRef};
use crate::model::{Cluster, Platform, ServiceKey, ServiceKeyRef};

/// A change to one service. Queries already see it when a subscriber is called.
#[derive(Debug, Clone)]
pub struct Event {
    pub(super) old: Option<Service>,
    pub(super) new: Option<Service>,
}

impl Event {
    /// There is no event if the two are equal.
    pub(super) fn between(old: Option<Service>, new: Option<Service>) -> Option<Self> {
        (old != new).then_some(Self { old, new })
    }

    pub(super) fn key_ref(&self) -> ServiceKeyRef<'_> {
        let none = ServiceKeyRef::lowest(&Cluster::Local, Platform::Bcs, &[]);
        (self.new.as_ref().or(self.old.as_ref())).map_or(none, Service::key)
    }

    pub fn key(&self) -> ServiceKey {
        self.key_ref().to_key()
    }

    /// The service as it was, unless it is new.
    pub fn before(&self) -> Option<ServiceRef<'_>> {
        self.old.as_ref().map(ServiceRef::borrowed)
    }

    /// The service as it is now, unless it is deleted.
    pub fn after(&self) -> Option<ServiceRef<'_>> {
        self.new.as_ref().map(ServiceRef::borrowed)
    }
}

/// It is called on the writer's thread, in order, so it must return quickly.
pub type Subscriber = Box<dyn FnMut(&Event) + Send + Sync>;
