//! What a lookup returns, and the building of its records.

use std::net::IpAddr;

use hickory_server::proto::op::ResponseCode;
use hickory_server::proto::rr::rdata::NULL;
use hickory_server::proto::rr::{self, RData, Record, RecordType};
use hickory_server::proto::serialize::binary::{BinDecodable, BinDecoder, BinEncodable, Restrict};

use super::Cause;
use crate::metrics::Responder;
use crate::model::{Name, NameRef, RecordRef, ZoneRecord};

/// More records than the largest message holds, so that a cut answer is still marked as cut.
pub const MAX_RECORDS: usize = 4200;

/// The SOA record that backs a denial, not yet built.
#[derive(Debug, Clone, Copy)]
pub struct Denial<'a> {
    pub apex: NameRef<'a>,
    pub soa: &'a ZoneRecord,
    pub max_ttl: u32,
}

impl<'a> Denial<'a> {
    pub fn new(apex: NameRef<'a>, soa: &'a ZoneRecord) -> Self {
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

/// A response code and the records that go with it.
#[derive(Debug, Clone)]
pub struct Answer<'a> {
    pub(crate) rcode: ResponseCode,
    pub(crate) responder: Responder,
    pub(crate) authoritative: bool,
    /// An upstream has validated all of it with DNSSEC.
    pub(crate) authentic: bool,
    pub(crate) records: Vec<Record>,
    pub(crate) denial: Option<Denial<'a>>,
    /// The authority section, apart from the denial.
    pub(crate) authority: Vec<Record>,
    pub(crate) additional: Vec<Record>,
    /// The target of the CNAME record that `records` ends with, until it has been looked up.
    pub(crate) alias: Option<Name>,
    /// Its addresses take turns at coming first.
    pub(crate) rotates: bool,
    /// No reply is sent. Where one must be, it is REFUSED.
    pub(crate) is_dropped: bool,
    /// The client may transfer the zone whose SOA record this is.
    pub(crate) begins_transfer: bool,
    /// An upstream has more records, which cannot be had. The reply gets the TC bit.
    pub(crate) is_truncated: bool,
    /// The RA and RD bits of the reply, where they are not to be the usual ones.
    pub(crate) recursion_available: Option<bool>,
    pub(crate) recursion_desired: Option<bool>,
    /// The extended error, for clients with EDNS.
    pub(crate) cause: Option<Cause>,
}

impl Answer<'_> {
    /// An authoritative NOERROR with these records. Without any, it says that the name exists and
    /// has no record of the asked type.
    pub fn new(records: impl IntoIterator<Item = Record>) -> Self {
        Self {
            records: records.into_iter().collect(),
            ..Self::empty(ResponseCode::NoError)
        }
    }

    /// An answer without records, such as NXDOMAIN or REFUSED. Resolvers cache a denial only if it
    /// has an SOA record in its [authority section](Self::authority_mut).
    pub fn empty(code: ResponseCode) -> Self {
        let mut answer = Self::failure(Responder::Unnamed, code);
        answer.authoritative = answer.is_conclusive();
        answer
    }

    /// The response code.
    pub fn response_code(&self) -> ResponseCode {
        self.rcode
    }

    /// The answer section. Records from master files and upstreams may be [`RData::Unknown`], which
    /// has their bytes, unless they are addresses or name other hosts.
    pub fn records(&self) -> &[Record] {
        &self.records
    }

    /// The answer section, to change it.
    pub fn records_mut(&mut self) -> &mut Vec<Record> {
        &mut self.records
    }

    /// The authority section, to change it.
    pub fn authority_mut(&mut self) -> &mut Vec<Record> {
        self.authority
            .extend(self.denial.take().map(|denial| denial.record()));
        &mut self.authority
    }

    /// The additional section, to change it.
    pub fn additional_mut(&mut self) -> &mut Vec<Record> {
        &mut self.additional
    }
}

impl<'a> Answer<'a> {
    pub(crate) fn failure(responder: Responder, rcode: ResponseCode) -> Self {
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
            is_dropped: false,
            begins_transfer: false,
            is_truncated: false,
            recursion_available: None,
            recursion_desired: None,
            cause: None,
        }
    }

    pub(crate) fn server_failure(responder: Responder) -> Self {
        Self::failure(responder, ResponseCode::ServFail)
    }

    /// Says why it is an error.
    pub(crate) fn because(mut self, cause: impl Into<Option<Cause>>) -> Self {
        self.cause = cause.into();
        self
    }

    /// The name exists. Without records, that is NODATA.
    pub(crate) fn found(responder: Responder, records: Vec<Record>, denial: Denial<'a>) -> Self {
        Self {
            authoritative: true,
            denial: records.is_empty().then_some(denial),
            records,
            ..Self::failure(responder, ResponseCode::NoError)
        }
    }

    pub(crate) fn no_such_name(responder: Responder, denial: Denial<'a>) -> Self {
        Self {
            rcode: ResponseCode::NXDomain,
            ..Self::found(responder, Vec::new(), denial)
        }
    }

    /// Whether a client would get the same from both. hickory's equality of records ignores TTLs.
    pub(crate) fn is_same_as(&self, other: &Answer<'_>) -> bool {
        let contents = |answer: Answer<'static>| {
            let sections = [answer.records, answer.authority, answer.additional];
            let with_ttl = |record: Record| (record.ttl, record);
            (
                answer.rcode,
                sections.map(|each| Vec::from_iter(each.into_iter().map(with_ttl))),
            )
        };
        contents(self.clone().into_owned()) == contents(other.clone().into_owned())
    }

    /// Whether it says what exists, and is no error.
    pub(crate) fn is_conclusive(&self) -> bool {
        matches!(self.rcode, ResponseCode::NoError | ResponseCode::NXDomain)
    }

    /// Appends the answer for a CNAME record's target, whose outcome becomes that of the whole
    /// (RFC 6604). A target that nobody can be asked for is left for the client to follow.
    pub(crate) fn continued_by(mut self, mut next: Answer<'static>) -> Self {
        match next.rcode {
            ResponseCode::Refused => self,
            ResponseCode::ServFail => Self::server_failure(self.responder).because(next.cause),
            rcode => {
                self.records.append(&mut next.records);
                Self {
                    rcode,
                    authority: std::mem::take(next.authority_mut()),
                    additional: next.additional,
                    is_truncated: next.is_truncated,
                    cause: next.cause,
                    ..self
                }
            }
        }
    }

    /// The same answer with its SOA record built, so that it borrows nothing.
    pub(crate) fn into_owned(mut self) -> Answer<'static> {
        Answer {
            authority: std::mem::take(self.authority_mut()),
            denial: None,
            rcode: self.rcode,
            responder: self.responder,
            authoritative: self.authoritative,
            authentic: self.authentic,
            records: self.records,
            additional: self.additional,
            alias: self.alias,
            rotates: self.rotates,
            is_dropped: self.is_dropped,
            begins_transfer: self.begins_transfer,
            is_truncated: self.is_truncated,
            recursion_available: self.recursion_available,
            recursion_desired: self.recursion_desired,
            cause: self.cause,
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
        self.authentic = false;
        self.into_owned()
    }

    /// Reads the records that are passed on as bytes, such as a master file's TXT, as a client would.
    pub(super) fn decode_records(&mut self) {
        for record in self.records.iter_mut().chain(&mut self.authority) {
            let decoded = record
                .to_bytes()
                .ok()
                .and_then(|bytes| Record::from_bytes(&bytes).ok());
            *record = decoded.unwrap_or_else(|| record.clone());
        }
    }

    pub(crate) fn cap_ttls(&mut self, most: u32) {
        let sections = [&mut self.records, &mut self.authority, &mut self.additional];
        (sections.into_iter().flatten()).for_each(|record| record.ttl = record.ttl.min(most));
        if let Some(denial) = &mut self.denial {
            denial.max_ttl = denial.max_ttl.min(most);
        }
    }

    /// Whether the reply says nothing about the name but that it cannot be given. Such a reply is
    /// the same for every name with this outcome under the returned suffix.
    pub(crate) fn generic_under(&self, name: NameRef<'_>) -> Option<NameRef<'a>> {
        let apex = self.denial.map_or(NameRef::ROOT, |denial| denial.apex);
        let sections = [&self.records, &self.authority, &self.additional];
        let generic = self.rcode != ResponseCode::NoError && sections.iter().all(|s| s.is_empty());
        (generic && name.wire().ends_with(apex.wire())).then_some(apex)
    }
}

/// The same name as hickory's type.
pub fn proto_name(name: NameRef<'_>) -> rr::Name {
    // Both types enforce the limits of RFC 1035, so this never falls back.
    rr::Name::from_bytes(name.wire()).unwrap_or_else(|_| rr::Name::root())
}

pub fn address_data(address: IpAddr) -> RData {
    match address {
        IpAddr::V4(address) => RData::A(address.into()),
        IpAddr::V6(address) => RData::AAAA(address.into()),
    }
}

/// A stored record, under the name `owner`.
pub fn zone_record<'r>(owner: NameRef<'_>, record: impl Into<RecordRef<'r>>) -> Record {
    use RecordType::{A, AAAA, CNAME, MX, NS, PTR, SOA, SRV};
    let record = record.into();
    let code = RecordType::from(record.rtype);
    let length = Restrict::new(record.rdata.len() as u16);
    // Other types are passed on as the bytes that they are, whether hickory knows them or not.
    let decoded = matches!(code, A | AAAA | CNAME | MX | NS | PTR | SOA | SRV)
        .then(|| RData::read(&mut BinDecoder::new(record.rdata), code, length).ok())
        .flatten();
    let data = decoded.unwrap_or_else(|| {
        let mut rdata = NULL::new();
        rdata.anything = record.rdata.to_vec();
        RData::Unknown { code, rdata }
    });
    Record::from_rdata(proto_name(owner), record.ttl, data)
}
