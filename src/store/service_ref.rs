//! What readers see of a service. These views hide how the store lays one out, so that it can change.

use std::borrow::Cow;
use std::net::IpAddr;
use std::num::NonZeroU16;
use std::sync::Arc;

use serde::Serialize;

use super::service::Service;
use crate::model::{
    Endpoint, Label, Labels, Name, NameRef, Object, ObjectKey, Omission, Port, Selector, ServiceKey,
};

/// A service as it was when it was read. Cloning one is cheap.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ServiceRef<'a>(Cow<'a, Arc<Service>>);

/// One address of an instance that is ready.
#[derive(Debug, Clone, Copy)]
pub struct EndpointRef<'a> {
    endpoint: &'a Endpoint,
    /// The ports that all endpoints of its slice have.
    shared_ports: &'a [Port],
}

#[derive(Debug, Clone, Copy, Serialize)]
pub struct PortRef<'a> {
    pub name: Option<&'a str>,
    pub protocol: &'a str,
    pub number: NonZeroU16,
}

/// An instance that is in no answer.
#[derive(Debug, Clone, Copy)]
pub struct LeftOutRef<'a> {
    pub address: Option<IpAddr>,
    /// Its hostname or its pod's name, which is empty if it has neither.
    pub name: &'a str,
    pub why: Omission,
}

impl<'a> ServiceRef<'a> {
    pub(super) fn borrowed(service: &'a Arc<Service>) -> Self {
        Self(Cow::Borrowed(service))
    }

    pub(super) fn owned(service: Arc<Service>) -> Self {
        Self(Cow::Owned(service))
    }

    /// A service that is made for one lookup, and is not in the store.
    pub fn of(key: ServiceKey, objects: impl IntoIterator<Item = (ObjectKey, Object)>) -> Self {
        let mut service = Service::new(key);
        for (key, object) in objects {
            service.insert(key, Arc::new(object));
        }
        Self::owned(Arc::new(service))
    }

    /// A copy that has only the endpoints whose addresses `keep` takes.
    pub fn keeping(&self, keep: impl Fn(IpAddr) -> bool) -> Self {
        let edit = |endpoint: &Endpoint| keep(endpoint.address).then(|| endpoint.clone());
        Self::owned(Arc::new(self.0.edited(edit)))
    }

    /// A copy in which each endpoint without a hostname gets the one that `name` has for its address.
    pub fn naming(&self, name: impl Fn(IpAddr) -> Option<Label>) -> Self {
        let edit = |endpoint: &Endpoint| {
            let mut named = endpoint.clone();
            named.hostname = named.hostname.or_else(|| name(endpoint.address));
            Some(named)
        };
        Self::owned(Arc::new(self.0.edited(edit)))
    }

    /// The same view, which may outlive the reader that gave it.
    pub fn into_owned(self) -> ServiceRef<'static> {
        ServiceRef::owned(self.0.into_owned())
    }

    pub fn key(&self) -> &ServiceKey {
        self.0.key()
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
        self.0
            .spec()
            .into_iter()
            .flat_map(|spec| &spec.addresses)
            .copied()
    }

    /// The cluster IPs that were allocated to this service alone. A BcsService's can be anyone's.
    pub fn allocated_addresses(&self) -> impl Iterator<Item = IpAddr> {
        self.0.allocated_addresses().iter().copied()
    }

    /// The names whose addresses are served as its own.
    pub fn aliases(&self) -> impl Iterator<Item = NameRef<'_>> {
        self.0
            .spec()
            .into_iter()
            .flat_map(|spec| &spec.aliases)
            .map(Name::as_ref)
    }

    pub fn external_name(&self) -> Option<NameRef<'_>> {
        self.0.spec()?.external_name.as_ref().map(Name::as_ref)
    }

    /// The ports at its cluster IPs.
    pub fn ports(&self) -> impl Iterator<Item = PortRef<'_>> {
        self.0
            .spec()
            .into_iter()
            .flat_map(|spec| &spec.ports)
            .map(PortRef::of)
    }

    /// An endpoint that stands in two slices comes twice.
    pub fn endpoints(&self) -> impl Iterator<Item = EndpointRef<'_>> {
        self.0.endpoint_sets().flat_map(|set| {
            set.endpoints.iter().map(|endpoint| EndpointRef {
                endpoint,
                shared_ports: &set.ports,
            })
        })
    }

    pub fn left_out(&self) -> impl Iterator<Item = LeftOutRef<'_>> {
        self.0.left_out().map(|each| LeftOutRef {
            address: each.address,
            name: &each.name,
            why: each.why,
        })
    }

    pub fn labels(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.labels().into_iter().flat_map(Labels::iter)
    }

    pub fn is_selected_by(&self, selector: &Selector) -> bool {
        selector.matches(self.0.labels().unwrap_or(&Labels::default()))
    }

    /// Every object that claims this service, the best claim first.
    pub fn objects(&self) -> impl Iterator<Item = &ObjectKey> {
        self.0.objects()
    }

    /// Each object that is not served, with the one that is served instead.
    pub fn displaced(&self) -> impl Iterator<Item = (&ObjectKey, &ObjectKey)> {
        self.0.displaced()
    }
}

impl<'a> EndpointRef<'a> {
    pub fn address(self) -> IpAddr {
        self.endpoint.address
    }

    pub fn hostname(self) -> Option<&'a str> {
        self.endpoint.hostname.as_ref().map(|label| label.as_str())
    }

    pub fn ports(self) -> impl Iterator<Item = PortRef<'a>> {
        self.endpoint
            .ports
            .iter()
            .chain(self.shared_ports)
            .map(PortRef::of)
    }
}

impl<'a> PortRef<'a> {
    pub fn of(port: &'a Port) -> Self {
        Self {
            name: port.name.as_ref().map(|label| label.as_str()),
            protocol: port.protocol.as_str(),
            number: port.number,
        }
    }
}
