//! What the resolver returns, and the building of its records.

use std::net::IpAddr;

use hickory_server::proto::op::ResponseCode;
use hickory_server::proto::rr::rdata::NULL;
use hickory_server::proto::rr::{self, RData, Record, RecordType};
use hickory_server::proto::serialize::binary::{BinDecoder, Restrict};

use crate::model::{Name, NameRef, ZoneRecord};

/// Whose name was asked for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Responder {
    /// This cluster's BCS zone, a short name or a BCS endpoint's address.
    Bcs,
    /// The cluster domain, or an address in a Service or its slices.
    Kubernetes,
    /// Another cluster under the BCS zone.
    OtherCluster,
    Custom,
    Hosts,
    ZoneFile,
    Upstream,
    Nobody,
}

/// The SOA record that backs a denial, not yet built.
#[derive(Debug, Clone, Copy)]
pub struct Denial<'a> {
    pub apex: NameRef<'a>,
    soa: &'a ZoneRecord,
    pub max_ttl: u32,
}

impl<'a> Denial<'a> {
    pub(super) fn new(apex: NameRef<'a>, soa: &'a ZoneRecord) -> Self {
        let max_ttl = u32::MAX;
        Self { apex, soa, max_ttl }
    }

    /// Its TTL is capped by its own last field (RFC 2308, section 3).
    pub fn record(&self) -> Record {
        let mut record = zone_record(self.apex, self.soa);
        if let RData::SOA(soa) = &record.data {
            record.ttl = record.ttl.min(soa.minimum).min(self.max_ttl);
        }
        record
    }
}

#[derive(Debug)]
pub struct Answer<'a> {
    pub rcode: ResponseCode,
    pub responder: Responder,
    pub authoritative: bool,
    /// An upstream has validated all of it with DNSSEC.
    pub authentic: bool,
    pub records: Vec<Record>,
    pub denial: Option<Denial<'a>>,
    /// The authority section, apart from the denial.
    pub authority: Vec<Record>,
    pub additional: Vec<Record>,
    /// The target of the CNAME record that `records` ends with, until it has been looked up.
    pub alias: Option<Name>,
    /// Its addresses take turns at coming first.
    pub rotates: bool,
}

impl<'a> Answer<'a> {
    pub fn failure(responder: Responder, rcode: ResponseCode) -> Self {
        Self {
            rcode,
            responder,
            authoritative: false,
            authentic: false,
            records: Vec::new(),
            denial: None,
            authority: Vec::new(),
            additional: Vec::new(),
            alias: None,
            rotates: false,
        }
    }

    /// The name exists. Without records, that is NODATA.
    pub(super) fn found(responder: Responder, records: Vec<Record>, denial: Denial<'a>) -> Self {
        Self {
            authoritative: true,
            denial: records.is_empty().then_some(denial),
            records,
            ..Self::failure(responder, ResponseCode::NoError)
        }
    }

    pub(super) fn no_such_name(responder: Responder, denial: Denial<'a>) -> Self {
        Self {
            rcode: ResponseCode::NXDomain,
            ..Self::found(responder, Vec::new(), denial)
        }
    }

    /// Whether it says what exists, and is no error.
    pub(super) fn is_conclusive(&self) -> bool {
        matches!(self.rcode, ResponseCode::NoError | ResponseCode::NXDomain)
    }

    /// Appends the answer for a CNAME record's target, whose outcome becomes that of the whole
    /// (RFC 6604). A target that nobody can be asked for is left for the client to follow.
    pub(super) fn continued_by(mut self, mut next: Answer<'_>) -> Self {
        match next.rcode {
            ResponseCode::Refused => self,
            ResponseCode::ServFail => Self::failure(self.responder, next.rcode),
            rcode => {
                self.records.append(&mut next.records);
                next.authority.extend(next.denial.map(|each| each.record()));
                Self {
                    rcode,
                    authority: next.authority,
                    additional: next.additional,
                    alias: next.alias,
                    ..self
                }
            }
        }
    }

    /// Makes the answer for the name `rewritten` one for the name that was asked.
    pub(super) fn renamed(mut self, rewritten: NameRef<'_>, asked: NameRef<'_>) -> Answer<'static> {
        let (rewritten, asked) = (proto_name(rewritten), proto_name(asked));
        for record in self
            .records
            .iter_mut()
            .filter(|each| each.name == rewritten)
        {
            record.name = asked.clone();
        }
        self.authority.extend(self.denial.map(|each| each.record()));
        Answer {
            authoritative: self.authoritative,
            records: self.records,
            authority: self.authority,
            additional: self.additional,
            alias: self.alias,
            ..Answer::failure(self.responder, self.rcode)
        }
    }

    pub(super) fn cap_ttls(&mut self, most: u32) {
        let sections = [&mut self.records, &mut self.authority, &mut self.additional];
        (sections.into_iter().flatten()).for_each(|record| record.ttl = record.ttl.min(most));
        self.denial
            .iter_mut()
            .for_each(|denial| denial.max_ttl = most);
    }

    /// Whether the reply says nothing about the name but that it cannot be given. Such a reply is
    /// the same for every name with this outcome under the returned suffix.
    pub fn generic_under(&self, name: NameRef<'_>) -> Option<NameRef<'a>> {
        let apex = self.denial.map_or(NameRef::ROOT, |denial| denial.apex);
        let sections = [&self.records, &self.authority, &self.additional];
        let generic = self.rcode != ResponseCode::NoError && sections.iter().all(|s| s.is_empty());
        (generic && name.wire().ends_with(apex.wire())).then_some(apex)
    }
}

/// The same name as hickory's type.
pub fn proto_name(name: NameRef<'_>) -> rr::Name {
    // Both types enforce the limits of RFC 1035, so this never falls back.
    rr::Name::from_labels(name.labels()).unwrap_or_else(|_| rr::Name::root())
}

pub(super) fn address_data(address: IpAddr) -> RData {
    match address {
        IpAddr::V4(address) => RData::A(address.into()),
        IpAddr::V6(address) => RData::AAAA(address.into()),
    }
}

/// A stored record, under the name `owner`.
pub(super) fn zone_record(owner: NameRef<'_>, record: &ZoneRecord) -> Record {
    use RecordType::{A, AAAA, CNAME, MX, NS, PTR, SOA, SRV};
    let code = RecordType::from(record.rtype);
    let length = Restrict::new(record.rdata.len() as u16);
    // Other types are passed on as the bytes that they are, whether hickory knows them or not.
    let decoded = matches!(code, A | AAAA | CNAME | MX | NS | PTR | SOA | SRV)
        .then(|| RData::read(&mut BinDecoder::new(&record.rdata), code, length).ok())
        .flatten();
    let data = decoded.unwrap_or_else(|| {
        let mut rdata = NULL::new();
        rdata.anything = record.rdata.to_vec();
        RData::Unknown { code, rdata }
    });
    Record::from_rdata(proto_name(owner), record.ttl, data)
}
