//! The names of a cluster's zones, for the catalog.

use std::net::IpAddr;

use hickory_server::proto::rr::RecordType::{self, A, AAAA, CNAME, NS, SOA, SRV, TXT};

use super::zone::{dash, full_name};
use super::{Lookup, host_label};
use crate::model::{Aspect, Cluster, Fact, Label, NameRef, Platform, ServiceKey};
use crate::query::{ADDRESS_TYPES, Catalog};
use crate::store::ServiceRef;

fn type_of(address: IpAddr) -> RecordType {
    if address.is_ipv4() { A } else { AAAA }
}

fn list_top(origin: NameRef<'_>, catalog: &mut Catalog<'_>) {
    catalog.add(origin, [SOA, NS]);
    catalog.add_below(origin, &[b"dns-version"], [TXT]);
    catalog.add_absent(origin);
    if let Ok(services) = origin.child(&[b"svc"]) {
        catalog.add(services.as_ref(), [A]);
        catalog.add_absent(services.as_ref());
    }
}

fn list_namespace(origin: NameRef<'_>, namespace: &Label, catalog: &mut Catalog<'_>) {
    if let Ok(name) = origin.child(&[namespace.as_bytes(), b"svc"]) {
        catalog.add(name.as_ref(), [A]);
        catalog.add_absent(name.as_ref());
    }
}

/// Lists a service's own name and its ports'. Its endpoints' names are below `hosts`.
fn list_at(
    (name, hosts): (NameRef<'_>, NameRef<'_>),
    service: &ServiceRef<'_>,
    catalog: &mut Catalog<'_>,
) {
    if service.external_name().is_some() {
        return catalog.add(name, [A, AAAA, CNAME]);
    }
    let srv = service.is_kubernetes().then_some(SRV);
    catalog.add(name, ADDRESS_TYPES.into_iter().chain(srv));
    let of_endpoints = service.endpoints().flat_map(|each| each.ports());
    for port in service.ports().chain(of_endpoints) {
        if let Some(own) = port.name {
            let labels = [own, port.protocol].map(|label| format!("_{label}"));
            catalog.add_below(name, &labels.each_ref().map(String::as_bytes), [SRV]);
        }
    }
    let mut add_host = |label: &str, address, srv: Option<RecordType>| {
        let types = [type_of(address)].into_iter().chain(srv);
        catalog.add_below(hosts, &[label.as_bytes()], types);
    };
    for endpoint in service.endpoints() {
        add_host(&host_label(endpoint), endpoint.address(), srv);
        if !service.is_kubernetes() {
            add_host(&dash(endpoint.address()), endpoint.address(), None);
        }
    }
    // These are denied, and another server may think that they are ready.
    for left_out in service.left_out() {
        if let Some(address) = left_out.address {
            add_host(&dash(address), address, None);
            add_host(left_out.name, address, None);
        }
    }
}

impl<'a> Lookup<'a> {
    fn first_service(&self, start: &ServiceKey) -> Option<ServiceKey> {
        let mut all = self.store.services_from(Some(start));
        Some(all.find(ServiceRef::is_defined)?.key().clone())
    }

    /// Lists the top of the local cluster's zone, if the cluster has services of that platform.
    pub fn list_zone(&self, origin: NameRef<'_>, platform: Platform, catalog: &mut Catalog<'_>) {
        let start = ServiceKey::lowest(Cluster::Local, platform, None);
        if !self
            .first_service(&start)
            .is_some_and(|it| it.is_local(platform))
        {
            return;
        }
        list_top(origin, catalog);
        if platform == Platform::Kubernetes {
            (self.store.namespaces(&Cluster::Local))
                .for_each(|namespace| list_namespace(origin, namespace, catalog));
        }
    }

    /// A service that the block's options hide is listed too, as its denial is worth comparing.
    pub fn list_service(
        &self,
        origin: NameRef<'_>,
        service: &ServiceRef<'a>,
        catalog: &mut Catalog<'_>,
    ) {
        let (key, served) = (&service.key(), self.as_served(service.clone()));
        let Some(name) = full_name(origin, key, None) else {
            return;
        };
        let names = (name.as_ref(), name.as_ref());
        list_at(names, served.as_ref().unwrap_or(service), catalog);
        // A namespace may have no object, and is then listed with its first service.
        let namespace = Some(key.namespace().clone());
        let start = ServiceKey::lowest(key.cluster().clone(), key.platform(), namespace);
        if self.first_service(&start).as_ref() == Some(key) {
            list_namespace(origin, key.namespace(), catalog);
        }
    }

    /// Lists what only a cluster domain has of a Service: a pod's name, and the zonal names.
    pub fn list_extras(
        &self,
        origin: NameRef<'_>,
        service: &ServiceRef<'_>,
        catalog: &mut Catalog<'_>,
    ) {
        let key = service.key();
        let (namespace, name) = (key.namespace().as_bytes(), key.name().as_bytes());
        if let Some(address) = service.endpoints().next().map(|each| each.address()) {
            let pod = dash(address);
            let labels = [pod.as_bytes(), namespace, b"pod"];
            catalog.add_below(origin, &labels, [type_of(address)]);
        }
        if !self.zones.options.is_zonal || !service.is_headless() {
            return;
        }
        for (_, fact) in self.store.details(Aspect::Zones, namespace, name) {
            let Fact::Zones(zones) = fact else { continue };
            for ((_, zone), rule) in itertools::iproduct!(zones, ["pin", "prefer"]) {
                let mut labels = Vec::from_iter(zone.split('.').map(str::as_bytes));
                labels.extend([rule.as_bytes(), b"_zone", name, namespace, b"svc"]);
                catalog.add_below(origin, &labels, [A, AAAA, SRV]);
            }
        }
    }

    /// Lists a zone of ServiceImports.
    pub fn list_imports(&self, origin: NameRef<'_>, catalog: &mut Catalog<'_>) {
        list_top(origin, catalog);
        for (namespace, name) in self.store.subjects(Aspect::Imports) {
            let Ok(full) = origin.child(&[name.as_bytes(), namespace.as_bytes(), b"svc"]) else {
                continue;
            };
            catalog.add(full.as_ref(), ADDRESS_TYPES);
            let found = self.exports_of(namespace.as_bytes(), name.as_bytes());
            for service in found.iter().flat_map(|(_, services)| services) {
                let cluster = service.cluster().member().map(Label::as_bytes);
                if let Ok(hosts) = full.as_ref().child(cluster.as_slice()) {
                    list_at((full.as_ref(), hosts.as_ref()), service, catalog);
                }
            }
        }
    }
}
