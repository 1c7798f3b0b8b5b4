//! A service: all the objects that claim one key, and which of them are in force.

use std::net::IpAddr;
use std::sync::Arc;

use smallvec::SmallVec;

use crate::model::{
    Claim, Endpoint, EndpointSet, Object, ObjectKey, ServiceKey, ServiceSpec, Standing,
};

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

    /// The best of the objects that `pick` takes.
    fn best<'a, T>(&'a self, pick: impl Fn(&'a Object) -> Option<T>) -> Option<(&'a ObjectKey, T)> {
        let mut parts = self.parts.iter();
        parts.find_map(|(key, object)| Some((key, pick(object)?)))
    }

    fn best_endpoints(&self) -> Option<(&ObjectKey, &EndpointSet)> {
        self.best(|object| match object {
            Object::Endpoints(set) => Some(set),
            _ => None,
        })
    }

    /// The best spec, or else the object that keeps it from being served: cluster IPs from another
    /// namespace must not replace a namespace's own endpoints.
    fn best_spec(&self) -> Option<(&ObjectKey, Option<&ServiceSpec>)> {
        let (key, spec) = self.best(|object| match object {
            Object::Service(spec) => Some(spec),
            _ => None,
        })?;
        let foreign = |claim: &Claim| claim.standing == Standing::Foreign;
        Some(match self.best_endpoints() {
            Some((own, set)) if foreign(&spec.claim) && !foreign(&set.claim) => (own, None),
            _ => (key, Some(spec)),
        })
    }

    /// The service's own addresses and aliases, if it has any. They replace the endpoints' under
    /// the service's name.
    pub fn virtual_spec(&self) -> Option<&ServiceSpec> {
        let spec = self.best_spec()?.1?;
        (!spec.addresses.is_empty() || !spec.aliases.is_empty()).then_some(spec)
    }

    pub fn endpoints(&self) -> &[Endpoint] {
        self.best_endpoints().map_or(&[], |(_, set)| &set.endpoints)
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

    /// Each object that is not served, with the one that is served instead.
    pub fn displaced(&self) -> impl Iterator<Item = (&ObjectKey, &ObjectKey)> {
        self.parts.iter().filter_map(|(key, object)| {
            let winner = match **object {
                Object::Service(_) => self.best_spec()?.0,
                _ => self.best_endpoints()?.0,
            };
            (winner != key).then_some((key, winner))
        })
    }
}
