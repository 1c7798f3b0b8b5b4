//! What readers see of a service. These views hide how the store lays one out, so that it can change.

use std::borrow::Cow;
use std::net::IpAddr;

use super::service::{Part, Service};
use crate::model::{
    ClaimRef, Cluster, Endpoint, EndpointRef, Label, LabelsRef, LeftOutRef, NameRef, Object,
    ObjectKey, Packed, PortRef, Selector, ServiceKey, ServiceKeyRef, SourceId,
};

/// A service as it was when it was read. Cloning one is cheap.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ServiceRef<'a>(Cow<'a, Service>);

impl<'a> ServiceRef<'a> {
    pub(super) fn borrowed(service: &'a Service) -> Self {
        Self(Cow::Borrowed(service))
    }

    pub(super) fn owned(service: Service) -> Self {
        Self(Cow::Owned(service))
    }

    /// A service that is made for one lookup, and is not in the store. It is `None` without objects.
    pub fn of(
        cluster: &Cluster,
        objects: impl IntoIterator<Item = (ObjectKey, Object)>,
    ) -> Option<Self> {
        let part = |(key, object): (ObjectKey, Object)| Part {
            object: Packed::new(key.id.as_str(), &object),
            source: key.source,
        };
        Service::new(cluster, objects.into_iter().map(part).collect()).map(Self::owned)
    }

    /// A copy that has only the endpoints whose addresses `keep` takes.
    pub fn keeping(&self, keep: impl Fn(IpAddr) -> bool) -> Self {
        let edit = |endpoint: Endpoint| keep(endpoint.address).then_some(endpoint);
        Self::owned(self.0.edited(edit))
    }

    /// A copy in which each endpoint without a hostname gets the one that `name` has for its address.
    pub fn naming(&self, name: impl Fn(IpAddr) -> Option<Label>) -> Self {
        let edit = |mut endpoint: Endpoint| {
            endpoint.hostname = endpoint.hostname.or_else(|| name(endpoint.address));
            Some(endpoint)
        };
        Self::owned(self.0.edited(edit))
    }

    /// The same view, which may outlive the reader that gave it.
    pub fn into_owned(self) -> ServiceRef<'static> {
        ServiceRef::owned(self.0.into_owned())
    }

    pub fn key(&self) -> ServiceKey {
        self.0.key().to_key()
    }

    /// Cheaper than [`Self::key`].
    pub fn key_ref(&self) -> ServiceKeyRef<'_> {
        self.0.key()
    }

    pub fn cluster(&self) -> &Cluster {
        self.0.cluster()
    }

    pub fn is_kubernetes(&self) -> bool {
        self.0.is_kubernetes()
    }

    /// A BcsEndpoint needs no BcsService, but EndpointSlices without their Service define nothing.
    pub fn is_defined(&self) -> bool {
        !self.is_kubernetes() || self.0.spec().is_some()
    }

    /// Whether only BCS objects of other namespaces claim it.
    pub fn is_foreign(&self) -> bool {
        self.0.is_foreign()
    }

    pub fn is_exported(&self) -> bool {
        self.0.is_exported()
    }

    /// Whether it has cluster IPs or aliases. They replace the endpoints' addresses under its name.
    pub fn is_virtual(&self) -> bool {
        let spec = self.0.spec();
        spec.is_some_and(|spec| !spec.addresses.is_empty() || !spec.aliases.is_empty())
    }

    /// Whether it is a Kubernetes Service whose name stands for its endpoints.
    pub fn is_headless(&self) -> bool {
        let has_none = self.is_defined() && !self.is_virtual() && self.external_name().is_none();
        self.is_kubernetes() && has_none
    }

    /// Whether the service's name exists: one with nothing to point at does not.
    pub fn has_targets(&self) -> bool {
        self.is_virtual() || self.external_name().is_some() || self.0.endpoints().next().is_some()
    }

    pub fn cluster_ips(&self) -> impl Iterator<Item = IpAddr> {
        (self.0.spec().into_iter()).flat_map(|spec| spec.addresses.iter())
    }

    /// The cluster IPs that were allocated to this service alone. A BcsService's can be anyone's.
    pub fn allocated_addresses(&self) -> impl Iterator<Item = IpAddr> {
        self.0.allocated_addresses()
    }

    /// The names whose addresses are served as its own.
    pub fn aliases(&self) -> impl Iterator<Item = NameRef<'_>> {
        (self.0.spec().into_iter()).flat_map(|spec| spec.aliases.iter())
    }

    pub fn external_name(&self) -> Option<NameRef<'_>> {
        self.0.spec()?.external_name
    }

    /// The ports at its cluster IPs.
    pub fn ports(&self) -> impl Iterator<Item = PortRef<'_>> {
        (self.0.spec().into_iter()).flat_map(|spec| spec.ports.iter())
    }

    /// An endpoint that stands in two slices comes twice.
    pub fn endpoints(&self) -> impl Iterator<Item = EndpointRef<'_>> {
        self.0.endpoints()
    }

    pub fn left_out(&self) -> impl Iterator<Item = LeftOutRef<'_>> {
        self.0.endpoint_sets().flat_map(|set| set.left_out.iter())
    }

    fn own_labels(&self) -> LabelsRef<'_> {
        self.0.claim().map(ClaimRef::labels).unwrap_or_default()
    }

    pub fn labels(&self) -> impl Iterator<Item = (&str, &str)> {
        self.own_labels().iter()
    }

    pub fn is_selected_by(&self, selector: &Selector) -> bool {
        selector.matches(self.own_labels())
    }

    /// Every object that claims this service, the best claim first.
    pub fn objects(&self) -> impl Iterator<Item = ObjectKey> {
        self.0.parts().iter().map(Part::key)
    }

    /// The source of each of those.
    pub fn sources(&self) -> impl Iterator<Item = &SourceId> {
        self.0.parts().iter().map(|part| &*part.source)
    }

    /// Each object that is not served, with the one that is served instead.
    pub fn displaced(&self) -> impl Iterator<Item = (ObjectKey, ObjectKey)> {
        (self.0.displaced()).map(|(loser, winner)| (loser.key(), winner.key()))
    }
}
