//! Answers from a hosts file, as CoreDNS's `hosts` gives them.

use std::net::IpAddr;

use foldhash::HashMap;
use hickory_server::proto::op::ResponseCode;
use hickory_server::proto::rr::rdata::PTR;
use hickory_server::proto::rr::{RData, Record, RecordType};

use super::answer::{address_data, proto_name};
use super::services::MAX_RECORDS;
use super::{Answer, Question, Responder, reverse};
use crate::model::{Name, Zones};

#[derive(Default)]
pub struct Hosts {
    pub zones: Zones,
    /// Where a name that it lacks is passed on.
    pub passes: Zones,
    pub ttl: u32,
    pub reverse: bool,
    by_name: HashMap<Name, Vec<IpAddr>>,
    by_address: HashMap<IpAddr, Vec<Name>>,
}

impl Hosts {
    pub fn new(zones: Zones) -> Self {
        Self {
            zones,
            ttl: 3600,
            reverse: true,
            ..Self::default()
        }
    }

    /// A name outside its zones is left out.
    pub fn add(&mut self, address: IpAddr, name: Name) {
        if !self.zones.cover(name.as_ref()) {
            return;
        }
        let addresses = self.by_name.entry(name.clone()).or_default();
        if addresses.len() < MAX_RECORDS && !addresses.contains(&address) {
            addresses.push(address);
            let names = self.by_address.entry(address).or_default();
            names.extend((names.len() < MAX_RECORDS).then_some(name));
        }
    }

    /// Nothing if the question is passed on.
    pub(super) fn answer(&self, question: Question<'_>) -> Option<Answer<'static>> {
        let Question { name, qtype } = question;
        let record = |data| Record::from_rdata(proto_name(name), self.ttl, data);
        let records = if qtype == RecordType::PTR {
            let address = reverse::address_of(name).filter(|_| self.reverse)?;
            let names = self.by_address.get(&address)?.iter();
            names
                .map(|each| record(RData::PTR(PTR(proto_name(each.as_ref())))))
                .collect()
        } else if let Some(addresses) = self.by_name.get(name.wire()) {
            let all = addresses.iter().copied().map(address_data);
            all.filter(|data| data.record_type() == qtype)
                .map(record)
                .collect()
        } else {
            // It has no SOA record to back a denial with.
            let fails = self.zones.cover(name) && !self.passes.cover(name);
            return fails.then(|| Answer::failure(Responder::Hosts, ResponseCode::ServFail));
        };
        Some(Answer {
            authoritative: true,
            records,
            ..Answer::failure(Responder::Hosts, ResponseCode::NoError)
        })
    }
}
