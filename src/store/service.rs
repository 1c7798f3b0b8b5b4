//! A service: all the objects that claim one key, and which of them are in force.

use std::net::IpAddr;
use std::sync::Arc;

use smallvec::SmallVec;

use crate::model::{
    Claim, Endpoint, EndpointSet, Labels, LeftOut, Object, ObjectKey, Platform, PodMark,
    ServiceKey, ServiceSpec, Standing,
};

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Service {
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

    /// The same service with the endpoints that `edit` gives for those that it has.
    pub(super) fn edited(&self, edit: impl Fn(&Endpoint) -> Option<Endpoint>) -> Self {
        let part = |(key, object): &(ObjectKey, Arc<Object>)| {
            let edited = endpoint_set(object).map(|set| EndpointSet {
                claim: set.claim.clone(),
                endpoints: set.endpoints.iter().filter_map(&edit).collect(),
                ports: set.ports.clone(),
                left_out: set.left_out.clone(),
            });
            let edited = edited.map(|set| Arc::new(Object::Endpoints(set)));
            (key.clone(), edited.unwrap_or_else(|| Arc::clone(object)))
        };
        Self {
            key: self.key.clone(),
            parts: self.parts.iter().map(part).collect(),
        }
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
        // Nor may another namespace supply the endpoints of a namespace's own service.
        let is_own = |(_, object): &(ObjectKey, Arc<Object>)| {
            object
                .claim()
                .is_some_and(|claim| claim.standing != Standing::Foreign)
        };
        self.best(endpoint_set).filter(|(_, set)| {
            set.claim.standing != Standing::Foreign || !self.parts.iter().any(is_own)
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

    pub fn spec(&self) -> Option<&ServiceSpec> {
        self.best_spec()?.1
    }

    /// Whether all its objects are stored in other namespaces than its own.
    pub fn is_foreign(&self) -> bool {
        let best = self.parts.first().and_then(|(_, object)| object.claim());
        best.is_some_and(|claim| claim.standing == Standing::Foreign)
    }

    pub fn is_kubernetes(&self) -> bool {
        self.key.platform() == Platform::Kubernetes
    }

    /// Those in force: every slice of a Kubernetes Service, or the best BcsEndpoint.
    pub fn endpoint_sets(&self) -> impl Iterator<Item = &EndpointSet> {
        let count = match (self.key.platform(), self.spec()) {
            (Platform::Bcs, _) => self.best_endpoints().map_or(0, |_| 1),
            (Platform::Kubernetes, Some(spec)) if spec.external_name.is_none() => usize::MAX,
            (Platform::Kubernetes, _) => 0,
        };
        let objects = self.parts.iter().map(|(_, object)| &**object);
        objects.filter_map(endpoint_set).take(count)
    }

    /// One that stands in two slices comes twice.
    pub fn endpoints(&self) -> impl Iterator<Item = &Endpoint> {
        self.endpoint_sets().flat_map(|set| &set.endpoints)
    }

    /// The addresses that were allocated to this service alone. A BcsService's can be anyone's.
    pub fn allocated_addresses(&self) -> &[IpAddr] {
        let spec = self.spec().filter(|_| self.is_kubernetes());
        spec.map_or(&[], |spec| &spec.addresses)
    }

    /// The addresses whose PTR records name this service or one of its endpoints.
    pub(super) fn reverse_addresses(&self) -> impl Iterator<Item = (IpAddr, Option<PodMark>)> {
        let own = self.endpoints().filter(|endpoint| endpoint.reverse);
        let allocated = self
            .allocated_addresses()
            .iter()
            .map(|address| (*address, None));
        allocated.chain(own.map(|endpoint| (endpoint.address, endpoint.pod)))
    }

    /// That of its spec, or without one, of its BcsEndpoint.
    fn claim(&self) -> Option<&Claim> {
        let claim = self.spec().map(|spec| &spec.claim);
        claim.or(self.endpoint_sets().next().map(|set| &set.claim))
    }

    pub fn labels(&self) -> Option<&Labels> {
        Some(&self.claim()?.labels)
    }

    pub fn is_exported(&self) -> bool {
        self.claim().is_some_and(|claim| claim.exported)
    }

    pub fn left_out(&self) -> impl Iterator<Item = &LeftOut> {
        self.endpoint_sets().flat_map(|set| &set.left_out)
    }

    pub fn objects(&self) -> impl Iterator<Item = &ObjectKey> {
        self.parts.iter().map(|(key, _)| key)
    }

    pub fn displaced(&self) -> impl Iterator<Item = (&ObjectKey, &ObjectKey)> {
        self.parts.iter().filter_map(|(key, object)| {
            let winner = match **object {
                Object::Service(_) => self.best_spec()?.0,
                _ if self.is_kubernetes() => key,
                _ => self
                    .best_endpoints()
                    .map(|(key, _)| key)
                    .or(self.objects().next())?,
            };
            (winner != key).then_some((key, winner))
        })
    }
}

fn endpoint_set(object: &Object) -> Option<&EndpointSet> {
    match object {
        Object::Endpoints(set) => Some(set),
        _ => None,
    }
}
