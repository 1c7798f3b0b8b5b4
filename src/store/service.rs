//! A service: all the objects that claim one key, and which of them are in force.

use std::net::IpAddr;
use std::sync::Arc;

use triomphe::ThinArc;

use crate::model::{
    ClaimRef, Cluster, Endpoint, EndpointRef, Object, ObjectKey, Packed, Platform, ServiceKeyRef,
    SetRef, SourceId, SpecRef, Standing,
};

/// One object of a service.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Part {
    pub source: Arc<SourceId>,
    pub object: Packed,
}

impl Part {
    pub fn key(&self) -> ObjectKey {
        ObjectKey::new(&self.source, self.object.id())
    }

    fn standing(&self) -> Option<Standing> {
        self.object.claim().map(|claim| claim.standing)
    }

    fn is_foreign(&self) -> bool {
        self.standing() == Some(Standing::Foreign)
    }
}

/// Its cluster, unless that is the local one, and its parts, of which it has at least one. The best
/// claim is first. Losers are kept, so that one takes over when the winner goes and the order of
/// events never matters. Cloning one is cheap.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Service(ThinArc<Option<Box<Cluster>>, Part>);

impl Service {
    /// Returns `None` if there are no parts. They must all claim the same name.
    pub fn new(cluster: &Cluster, mut parts: Vec<Part>) -> Option<Self> {
        fn rank(part: &Part) -> impl Ord {
            (part.standing(), &part.source, part.object.id_bytes())
        }
        parts.first()?;
        parts.sort_by(|a, b| rank(a).cmp(&rank(b)));
        let member = cluster.member().map(|_| Box::new(cluster.clone()));
        Some(Self(ThinArc::from_header_and_iter(
            member,
            parts.into_iter(),
        )))
    }

    /// The same service with the endpoints that `edit` gives for those that it has.
    pub fn edited(&self, edit: impl Fn(Endpoint) -> Option<Endpoint>) -> Self {
        let part = |part: &Part| {
            let Some(mut set) = part.object.set().map(SetRef::to_set) else {
                return part.clone();
            };
            set.endpoints = set.endpoints.into_iter().filter_map(&edit).collect();
            Part {
                source: Arc::clone(&part.source),
                object: Packed::new(part.object.id(), &Object::Endpoints(set)),
            }
        };
        let (member, parts) = (self.0.header.header.clone(), self.parts().iter().map(part));
        Self(ThinArc::from_header_and_iter(member, parts))
    }

    pub fn parts(&self) -> &[Part] {
        &self.0.slice
    }

    pub fn cluster(&self) -> &Cluster {
        self.0.header.header.as_deref().unwrap_or(&Cluster::Local)
    }

    pub fn key(&self) -> ServiceKeyRef<'_> {
        match self.parts().first().and_then(|best| best.object.claim()) {
            Some(claim) => ServiceKeyRef::of(self.cluster(), claim),
            None => ServiceKeyRef::lowest(self.cluster(), Platform::Bcs, &[]),
        }
    }

    fn best_endpoints(&self) -> Option<&Part> {
        let best = self.parts().iter().find(|part| part.object.is_set())?;
        // Nor may another namespace supply the endpoints of a namespace's own service.
        (!best.is_foreign() || self.is_foreign()).then_some(best)
    }

    /// The best spec, or else the object that keeps it from being served: cluster IPs from another
    /// namespace must not replace a namespace's own endpoints.
    fn best_spec(&self) -> Option<(&Part, Option<SpecRef<'_>>)> {
        let mut parts = self.parts().iter();
        let (part, spec) = parts.find_map(|part| Some((part, part.object.spec()?)))?;
        let rival = (spec.claim.standing == Standing::Foreign).then(|| self.best_endpoints());
        Some(match rival.flatten() {
            Some(own) if !own.is_foreign() => (own, None),
            _ => (part, Some(spec)),
        })
    }

    pub fn spec(&self) -> Option<SpecRef<'_>> {
        self.best_spec()?.1
    }

    /// Whether all its objects are stored in other namespaces than its own.
    pub fn is_foreign(&self) -> bool {
        self.parts().first().is_some_and(Part::is_foreign)
    }

    pub fn is_kubernetes(&self) -> bool {
        self.key().platform == Platform::Kubernetes
    }

    /// Those in force: every slice of a Kubernetes Service, or the best BcsEndpoint.
    fn sets_in_force(&self) -> impl Iterator<Item = &Packed> {
        let count = match self.is_kubernetes().then(|| self.spec()) {
            None => self.best_endpoints().map_or(0, |_| 1),
            Some(Some(spec)) if spec.external_name.is_none() => usize::MAX,
            Some(_) => 0,
        };
        let objects = self.parts().iter().map(|part| &part.object);
        objects.filter(|object| object.is_set()).take(count)
    }

    pub fn endpoint_sets(&self) -> impl Iterator<Item = SetRef<'_>> {
        self.sets_in_force().filter_map(Packed::set)
    }

    /// One that stands in two slices comes twice.
    pub fn endpoints(&self) -> impl Iterator<Item = EndpointRef<'_>> {
        self.endpoint_sets().flat_map(SetRef::endpoints)
    }

    /// The addresses that were allocated to this service alone. A BcsService's can be anyone's.
    pub fn allocated_addresses(&self) -> impl Iterator<Item = IpAddr> {
        let spec = self.spec().filter(|_| self.is_kubernetes());
        spec.into_iter().flat_map(|spec| spec.addresses.iter())
    }

    /// The objects whose addresses have PTR records that name this service or its endpoints.
    pub fn reverse_objects(&self) -> impl Iterator<Item = &Packed> {
        let spec = self.best_spec().filter(|_| self.is_kubernetes());
        let spec = spec.and_then(|(part, spec)| spec.and(Some(&part.object)));
        spec.into_iter().chain(self.sets_in_force())
    }

    /// That of its spec, or without one, of its BcsEndpoint.
    pub fn claim(&self) -> Option<ClaimRef<'_>> {
        let claim = self.spec().map(|spec| spec.claim);
        claim.or_else(|| self.endpoint_sets().next().map(|set| set.claim))
    }

    pub fn is_exported(&self) -> bool {
        self.claim().is_some_and(|claim| claim.exported)
    }

    /// Each part that is not served, with the one that is served instead.
    pub fn displaced(&self) -> impl Iterator<Item = (&Part, &Part)> {
        self.parts().iter().filter_map(|part| {
            let winner = match part.object.is_set() {
                false => self.best_spec()?.0,
                true if self.is_kubernetes() => part,
                true => self.best_endpoints().or(self.parts().first())?,
            };
            (!std::ptr::eq(winner, part)).then_some((part, winner))
        })
    }
}
