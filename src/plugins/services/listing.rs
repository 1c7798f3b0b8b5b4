//! The records of a cluster domain, for a transfer. As in CoreDNS, pods have none, and only the
//! endpoints of a service without a cluster IP have.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::num::NonZeroU16;

use hickory_server::proto::rr::RecordType;

use super::{ClusterZone, Lookup};
use crate::model::{Name, Platform, ServiceKeyRef, ZoneRecord};
use crate::query::{Contents, ServiceZone};
use crate::store::{PortRef, ServiceRef};

/// Records with one TTL. One that is added twice counts once.
pub struct RecordSet {
    ttl: u32,
    records: BTreeSet<ZoneRecord>,
    /// The owner, target and port of each SRV record. Their weights depend on their number.
    srv: BTreeSet<(Name, Name, NonZeroU16)>,
}

impl RecordSet {
    pub fn new(ttl: u32) -> Self {
        let (records, srv) = Default::default();
        Self { ttl, records, srv }
    }

    fn add(&mut self, owner: &Name, rtype: RecordType, rdata: &[u8]) {
        self.records.insert(ZoneRecord {
            owner: owner.clone(),
            rtype: rtype.into(),
            rdata: rdata.into(),
            ttl: self.ttl,
        });
    }

    pub fn add_addresses(&mut self, owner: &Name, addresses: impl IntoIterator<Item = IpAddr>) {
        for address in addresses {
            match address {
                IpAddr::V4(v4) => self.add(owner, RecordType::A, &v4.octets()),
                IpAddr::V6(v6) => self.add(owner, RecordType::AAAA, &v6.octets()),
            }
        }
    }

    /// For the types whose data is one name, such as CNAME.
    pub fn add_name(&mut self, owner: &Name, rtype: RecordType, target: &Name) {
        self.add(owner, rtype, target.as_ref().wire());
    }

    pub fn add_srv(&mut self, owner: &Name, port: PortRef<'_>, target: &Name) {
        self.srv
            .insert((owner.clone(), target.clone(), port.number));
    }

    /// Adds the SRV record at `_port._proto.service`, if the port has a name.
    pub fn add_named_port(&mut self, service: &Name, port: PortRef<'_>, target: &Name) {
        let Some(name) = port.name else { return };
        let labels = [name, port.protocol].map(|label| format!("_{label}"));
        if let Ok(owner) = (service.as_ref()).child(&labels.each_ref().map(String::as_bytes)) {
            self.add_srv(&owner, port, target);
        }
    }

    pub fn into_records(mut self) -> Vec<ZoneRecord> {
        let all = Vec::from_iter(std::mem::take(&mut self.srv));
        for set in all.chunk_by(|one, next| one.0 == next.0) {
            let weight = (100 / set.len()).max(1) as u16;
            for (owner, target, port) in set {
                let numbers = [0, weight, port.get()].map(u16::to_be_bytes);
                let rdata = [numbers.as_flattened(), target.as_ref().wire()].concat();
                self.add(owner, RecordType::SRV, &rdata);
            }
        }
        self.records.into_iter().collect()
    }
}

struct ClusterDomain<'a> {
    lookup: Lookup<'a>,
    zone: &'a ClusterZone,
}

impl<'a> Lookup<'a> {
    pub fn contents(self, zone: &'a ClusterZone) -> Contents<'a> {
        match self.store.synced().services && self.unlisted().is_none() {
            true => Contents::Services(Box::new(ClusterDomain { lookup: self, zone })),
            false => Contents::Unsynced,
        }
    }

    /// The service as queries of the cluster domain find it, if they do. A Kubernetes Service hides
    /// a BCS one of its name.
    fn listed(&self, service: ServiceRef<'a>) -> Option<ServiceRef<'a>> {
        let served =
            |each: ServiceRef<'a>| self.as_served(Some(each).filter(|it| it.is_defined())?);
        let rival = ServiceKeyRef {
            platform: Platform::Kubernetes,
            ..service.key_ref()
        };
        if !service.is_kubernetes() && self.store.service(rival).and_then(served).is_some() {
            return None;
        }
        served(service).filter(|each| !self.is_ignored(each))
    }
}

impl<'a> ServiceZone<'a> for ClusterDomain<'a> {
    fn soa(&self) -> &ZoneRecord {
        &self.zone.soa
    }

    fn name_server(&self) -> Vec<ZoneRecord> {
        let (zone, mut set) = (self.zone, RecordSet::new(self.zone.ttl));
        set.add_name(&zone.name, RecordType::NS, &zone.name_server);
        set.add_addresses(&zone.name_server, self.lookup.name_server_addresses());
        set.into_records()
    }

    fn records_of(&self, service: ServiceRef<'a>) -> Vec<ZoneRecord> {
        let (zone, mut set) = (self.zone, RecordSet::new(self.zone.ttl));
        let name = zone.full_name(&service.key(), None);
        let Some((name, service)) = name.zip(self.lookup.listed(service)) else {
            return Vec::new();
        };
        if let Some(target) = service.external_name() {
            set.add_name(&name, RecordType::CNAME, &target.to_name());
        } else if service.is_virtual() {
            set.add_addresses(&name, service.cluster_ips());
            for port in service.ports() {
                set.add_named_port(&name, port, &name);
                if service.is_kubernetes() {
                    set.add_srv(&name, port, &name);
                }
            }
        } else {
            for endpoint in service.endpoints() {
                set.add_addresses(&name, [endpoint.address()]);
                if let Some(host) = zone.full_name(&service.key(), Some(endpoint)) {
                    set.add_addresses(&host, [endpoint.address()]);
                    (endpoint.ports()).for_each(|port| set.add_named_port(&name, port, &host));
                }
            }
        }
        set.into_records()
    }
}
