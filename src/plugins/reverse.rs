//! PTR records for cluster IPs and endpoints' addresses. One address may be that of services of
//! both platforms, so one plugin answers for both.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::Arc;

use hickory_server::proto::rr::rdata::PTR;
use hickory_server::proto::rr::{RData, Record, RecordType};
use itertools::Itertools;

use super::services::{ClusterZone, SHOWN, ServiceZones};
use super::{Registration, Setup, kubernetes};
use crate::config::ConfigError;
use crate::metrics::Responder;
use crate::model::{Cluster, Name, NameRef, Platform, Zones};
use crate::query::{Answer, Catalog, Denial, Outcome, Plugin, Query, Step, proto_name};
use crate::store::{EndpointRef, ServiceRef};

pub const PLUGIN: Registration = Registration::without_directive("reverse", build);

/// An address that more services share than this is answered with the first of them.
pub(super) const MAX_POINTERS: usize = 256;

/// An address for documentation (RFC 5737), whose name shows what becomes of an unknown one.
const UNUSED_ADDRESS: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 255);

struct Reverse {
    services: Arc<ServiceZones>,
    has_bcs: bool,
    /// Where Kubernetes' services are answered for.
    kubernetes: Zones,
    /// The block's cluster domain, which their PTR records point into.
    domain: ClusterZone,
}

fn build(setup: &mut Setup<'_>) -> Result<(), ConfigError> {
    if !setup.block.platforms.is_empty() {
        let (settings, services) = (kubernetes::settings(setup), kubernetes::services(setup)?);
        let first = || setup.config.names.cluster_domain();
        let domain = services.kubernetes_zone(settings.cluster_domain().unwrap_or_else(first))?;
        setup.add(Reverse {
            services,
            has_bcs: setup.serves(Platform::Bcs),
            kubernetes: settings.zones,
            domain,
        });
    }
    Ok(())
}

impl Plugin for Reverse {
    fn name(&self) -> &str {
        PLUGIN.name
    }

    fn answer<'a>(&'a self, query: &Query<'a>) -> Outcome<'a> {
        let Some(address) = address_of(query.name) else {
            return Outcome::Pass;
        };
        let (has_kubernetes, lookup) = (
            self.kubernetes.cover(query.name),
            self.services.look_up(query),
        );
        let is_unsynced = !query.store().synced().services && (self.has_bcs || has_kubernetes);
        if is_unsynced || (has_kubernetes && lookup.unlisted().is_some()) {
            return Outcome::Doubt(Responder::Kubernetes);
        }
        let is_served = |each: &ServiceRef<'_>| match each.key_ref().platform {
            Platform::Bcs => self.has_bcs,
            Platform::Kubernetes if self.services.options.no_endpoints => {
                has_kubernetes && each.allocated_addresses().contains(&address)
            }
            Platform::Kubernetes => has_kubernetes,
        };
        let all = query.store().services_at(address);
        let all = all
            .filter(is_served)
            .filter_map(|each| lookup.as_served(each));
        let services = owners(all, address);
        let Some(zone) = services.first().map(|first| self.zone_of(first)) else {
            return Outcome::Pass;
        };
        query.trace(|| {
            let mut step = Step::new(
                "address",
                "It is the address of a service or of a ready endpoint.",
            );
            step.services.extend(
                services
                    .iter()
                    .take(SHOWN)
                    .map(|each| each.clone().into_owned()),
            );
            step
        });
        let is_wanted = matches!(query.qtype, RecordType::PTR | RecordType::ANY);
        let services = services.iter().filter(|_| is_wanted);
        let targets: BTreeSet<_> = services
            .flat_map(|each| self.names_at(each, address))
            .collect();
        let records = (targets.iter().take(MAX_POINTERS))
            .map(|(_, target)| RData::PTR(PTR(proto_name(target.as_ref()))))
            .map(|data| Record::from_rdata(query.name(), zone.ttl, data));
        let denial = Denial::new(query.name, &zone.soa);
        Answer::found(zone.responder(), records.collect(), denial).into()
    }

    fn list_service<'a>(
        &'a self,
        query: &Query<'a>,
        service: &ServiceRef<'a>,
        catalog: &mut Catalog<'_>,
    ) {
        let key = service.key();
        let is_served = *key.cluster() == Cluster::Local
            && (self.has_bcs || service.is_kubernetes())
            && self
                .services
                .look_up(query)
                .as_served(service.clone())
                .is_some();
        if is_served {
            let ready = service.endpoints().map(EndpointRef::address);
            let left_out = service.left_out().filter_map(|each| each.address);
            (service.allocated_addresses().chain(ready).chain(left_out))
                .for_each(|address| catalog.add_reverse(address));
        }
    }

    fn list<'a>(&'a self, _: &Query<'a>, catalog: &mut Catalog<'_>) {
        catalog.add_reverse(UNUSED_ADDRESS.into());
    }
}

/// Anyone can write a cluster IP into any number of slices, and must not get its name that way. So
/// where some of `services` were allocated the address, only those count.
fn owners<'a>(
    mut services: impl Iterator<Item = ServiceRef<'a>>,
    address: IpAddr,
) -> Vec<ServiceRef<'a>> {
    let owns = |service: &ServiceRef<'_>| service.allocated_addresses().contains(&address);
    let first = Vec::from_iter(services.by_ref().take(MAX_POINTERS));
    let all = first.iter().cloned().chain(services);
    let owners = Vec::from_iter(all.filter(owns).take(MAX_POINTERS));
    if owners.is_empty() { first } else { owners }
}

impl Reverse {
    fn zone_of(&self, service: &ServiceRef<'_>) -> &ClusterZone {
        match service.key().platform() {
            Platform::Bcs => &self.services.bcs,
            Platform::Kubernetes => &self.domain,
        }
    }

    /// A Kubernetes endpoint's address points at the endpoint, and a BCS one's at its service. Each
    /// name has a rank, as clients take the first: a StatefulSet's pod must get its own.
    fn names_at(&self, service: &ServiceRef<'_>, address: IpAddr) -> Vec<([bool; 2], Name)> {
        let zone = self.zone_of(service);
        let name = |endpoint: Option<EndpointRef<'_>>| {
            let unnamed = endpoint.is_none_or(|each| each.hostname().is_none());
            let rank = [unnamed, service.allocated_addresses().next().is_some()];
            Some((rank, zone.full_name(&service.key(), endpoint)?))
        };
        if !service.is_kubernetes() || service.allocated_addresses().contains(&address) {
            return Vec::from_iter(name(None));
        }
        let endpoints = service.endpoints().filter(|each| each.address() == address);
        endpoints.map(Some).filter_map(name).collect()
    }
}

/// One address has one name: neither "01" nor "+1" is 1.
fn octet(label: &[u8]) -> Option<u8> {
    match label {
        [b'0'] | [b'1'..=b'9', ..] => str::from_utf8(label).ok()?.parse().ok(),
        _ => None,
    }
}

fn nibble(label: &[u8]) -> Option<u32> {
    match *label {
        [digit] => char::from(digit).to_digit(16),
        _ => None,
    }
}

/// Whether the name spells the start of an address, and so has addresses below it.
pub(super) fn is_partial_address(name: NameRef<'_>) -> bool {
    if !name.wire().ends_with(b"\x04arpa\0") {
        return false;
    }
    let labels: smallvec::SmallVec<[&[u8]; 34]> = name.labels().collect();
    match &labels[..] {
        [start @ .., b"in-addr", b"arpa"] => {
            start.len() < 4 && start.iter().all(|it| octet(it).is_some())
        }
        [start @ .., b"ip6", b"arpa"] => {
            start.len() < 32 && start.iter().all(|it| nibble(it).is_some())
        }
        _ => false,
    }
}

/// The address that a full `in-addr.arpa` or `ip6.arpa` name spells.
pub(super) fn address_of(name: NameRef<'_>) -> Option<IpAddr> {
    if !name.wire().ends_with(b"\x04arpa\0") {
        return None;
    }
    let labels: smallvec::SmallVec<[&[u8]; 34]> = name.labels().collect();
    match labels[..] {
        [d, c, b, a, b"in-addr", b"arpa"] => {
            Some(Ipv4Addr::new(octet(a)?, octet(b)?, octet(c)?, octet(d)?).into())
        }
        [ref nibbles @ .., b"ip6", b"arpa"] if nibbles.len() == 32 => {
            let bits = nibbles.iter().rev().try_fold(0, |bits, label| {
                Some(bits << 4 | u128::from(nibble(label)?))
            });
            bits.map(|bits| Ipv6Addr::from_bits(bits).into())
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests;
