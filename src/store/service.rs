//! A service: all the objects that claim one key, and which of them are in force.

use std::net::IpAddr;
use std::sync::Arc;

use smallvec::SmallVec;

use crate::model::{Endpoint, Object, ObjectKey, ServiceKey, ServiceSpec};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Service {
    key: ServiceKey,
    /// Best claim first. Losers are kept, so that one takes over when the winner goes and the
    /// order of events never matters.
    parts: SmallVec<[(ObjectKey, Arc<Object>); 2]>,
}

impl Service {
    pub(super) fn new(key: ServiceKey) -> Self {
        let parts = SmallVec::new();
        Self { key, parts }
    }

    pub(super) fn insert(&mut self, key: ObjectKey, object: Arc<Object>) {
        let rank = |object: &Object| object.claim().map(|claim| claim.standing);
        let own = (rank(&object), &key);
        let at = self.parts.partition_point(|(k, o)| (rank(o), k) < own);
        self.parts.insert(at, (key, object));
    }

    pub(super) fn remove(&mut self, key: &ObjectKey) {
        self.parts.retain(|(held, _)| held != key);
    }

    pub fn key(&self) -> &ServiceKey {
        &self.key
    }

    /// How many objects claim this service.
    pub fn object_count(&self) -> usize {
        self.parts.len()
    }

    /// The service's own addresses and aliases, if it has any. They replace the endpoints' under
    /// the service's name.
    pub fn virtual_spec(&self) -> Option<&ServiceSpec> {
        let spec = self.parts.iter().find_map(|(_, object)| match &**object {
            Object::Service(spec) => Some(spec),
            _ => None,
        })?;
        (!spec.addresses.is_empty() || !spec.aliases.is_empty()).then_some(spec)
    }

    pub fn endpoints(&self) -> &[Endpoint] {
        let found = self.parts.iter().find_map(|(_, object)| match &**object {
            Object::Endpoints(set) => Some(&*set.endpoints),
            _ => None,
        });
        found.unwrap_or_default()
    }

    /// Whether the service's name exists: one with nothing to point at does not.
    pub fn has_targets(&self) -> bool {
        self.virtual_spec().is_some() || !self.endpoints().is_empty()
    }

    /// The addresses whose PTR records name this service.
    pub(super) fn reverse_addresses(&self) -> impl Iterator<Item = IpAddr> {
        let own = self.endpoints().iter().filter(|endpoint| endpoint.reverse);
        own.map(|endpoint| endpoint.address)
    }

    /// Each object that is not served, with the one of its kind that is served instead.
    pub fn displaced(&self) -> impl Iterator<Item = (&ObjectKey, &ObjectKey)> {
        let kind = |object: &Object| std::mem::discriminant(object);
        self.parts.iter().filter_map(move |(key, object)| {
            let (winner, _) = self.parts.iter().find(|(_, o)| kind(o) == kind(object))?;
            (winner != key).then_some((key, winner))
        })
    }
}
