//! A master file's records, packed in one run of bytes.

use std::borrow::Cow;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use serde::de::{SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::packed::bytes::{Cursor, put_bytes};
use super::{Name, NameRef};

pub const SOA: u16 = 6;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct ZoneRecord {
    pub owner: Name,
    /// The type's number, as on the wire.
    pub rtype: u16,
    /// Canonical wire form (RFC 4034, section 6.2): names uncompressed and in lower case.
    pub rdata: Box<[u8]>,
    pub ttl: u32,
}

/// A borrowed [`ZoneRecord`]. They sort alike.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct RecordRef<'a> {
    pub owner: NameRef<'a>,
    pub rtype: u16,
    pub rdata: &'a [u8],
    pub ttl: u32,
}

impl<'a> From<&'a ZoneRecord> for RecordRef<'a> {
    fn from(record: &'a ZoneRecord) -> Self {
        Self {
            owner: record.owner.as_ref(),
            rtype: record.rtype,
            rdata: &record.rdata,
            ttl: record.ttl,
        }
    }
}

impl RecordRef<'_> {
    pub fn to_record(self) -> ZoneRecord {
        ZoneRecord {
            owner: self.owner.to_name(),
            rtype: self.rtype,
            rdata: self.rdata.into(),
            ttl: self.ttl,
        }
    }
}

/// Zones are far smaller than 4 GiB.
#[derive(Default)]
pub struct RecordList {
    bytes: Vec<u8>,
    starts: Vec<u32>,
}

impl RecordList {
    pub fn push(&mut self, record: RecordRef<'_>) {
        self.starts.push(self.bytes.len() as u32);
        put_bytes(&mut self.bytes, record.owner.wire());
        self.bytes.extend(record.rtype.to_le_bytes());
        self.bytes.extend(record.ttl.to_le_bytes());
        put_bytes(&mut self.bytes, record.rdata);
    }

    pub fn len(&self) -> usize {
        self.starts.len()
    }

    fn at(&self, start: u32) -> RecordRef<'_> {
        let read = || {
            let mut from = Cursor(self.bytes.get(start as usize..)?);
            Some(RecordRef {
                owner: NameRef::as_stored(from.bytes()?),
                rtype: u16::from_le_bytes(from.array()?),
                ttl: u32::from_le_bytes(from.array()?),
                rdata: from.bytes()?,
            })
        };
        // `push` has written a whole record at each start.
        read().unwrap_or(RecordRef {
            owner: NameRef::ROOT,
            rtype: 0,
            rdata: &[],
            ttl: 0,
        })
    }

    pub fn get(&self, index: usize) -> RecordRef<'_> {
        self.at(self.starts[index])
    }

    pub fn all(&self) -> RecordSlice<'_> {
        let (list, starts) = (self, &self.starts);
        RecordSlice { list, starts }
    }

    /// The records with these indexes, in this order and each with a new TTL. A copy would double a
    /// large zone's memory, so their bytes stay where they are unless many records are left out.
    pub fn rearranged(mut self, order: impl ExactSizeIterator<Item = (usize, u32)>) -> Self {
        let is_sparse = order.len() < self.len() - self.len() / 8;
        let mut starts = Vec::with_capacity(order.len());
        for (index, ttl) in order {
            self.set_ttl(self.starts[index], ttl);
            starts.push(self.starts[index]);
        }
        self.starts = starts;
        match is_sparse {
            true => self.all().iter().collect(),
            false => self,
        }
    }

    fn set_ttl(&mut self, start: u32, ttl: u32) {
        let mut rest = Cursor(&self.bytes[start as usize..]);
        let _owner = rest.bytes();
        let at = self.bytes.len() - rest.0.len() + size_of::<u16>();
        self.bytes[at..][..size_of::<u32>()].copy_from_slice(&ttl.to_le_bytes());
    }

    /// The memory that the records take.
    pub fn size(&self) -> usize {
        self.bytes.len() + size_of_val(&*self.starts)
    }
}

impl PartialEq for RecordList {
    fn eq(&self, other: &Self) -> bool {
        self.len() == other.len() && self.all().iter().eq(other.all().iter())
    }
}

impl Eq for RecordList {}

impl<'a> FromIterator<RecordRef<'a>> for RecordList {
    fn from_iter<I: IntoIterator<Item = RecordRef<'a>>>(records: I) -> Self {
        let mut list = Self::default();
        records.into_iter().for_each(|record| list.push(record));
        list
    }
}

/// Records that are next to each other in a list.
#[derive(Clone, Copy)]
pub struct RecordSlice<'a> {
    list: &'a RecordList,
    starts: &'a [u32],
}

impl Default for RecordSlice<'_> {
    fn default() -> Self {
        static EMPTY: RecordList = RecordList {
            bytes: Vec::new(),
            starts: Vec::new(),
        };
        EMPTY.all()
    }
}

impl<'a> RecordSlice<'a> {
    pub fn iter(self) -> impl ExactSizeIterator<Item = RecordRef<'a>> + Clone {
        self.starts.iter().map(move |start| self.list.at(*start))
    }

    pub fn is_empty(self) -> bool {
        self.starts.is_empty()
    }

    pub fn len(self) -> usize {
        self.starts.len()
    }

    pub fn first(self) -> Option<RecordRef<'a>> {
        self.iter().next()
    }

    /// As much of `range` as it has.
    pub fn part(self, range: Range<usize>) -> Self {
        let starts = self.starts.get(range.start..range.end.min(self.len()));
        let starts = starts.unwrap_or_default();
        Self { starts, ..self }
    }

    /// Those of one owner, if they are sorted.
    pub fn of(self, owner: NameRef<'_>) -> Self {
        let owner_at = |start: &u32| self.list.at(*start).owner;
        let later = &self.starts[self.starts.partition_point(|it| owner_at(it) < owner)..];
        // Most owners have one or two.
        let near = later.iter().take(8).position(|it| owner_at(it) != owner);
        let count = near.unwrap_or_else(|| later.partition_point(|it| owner_at(it) == owner));
        let starts = &later[..count];
        Self { starts, ..self }
    }
}

/// A master file's contents. It has one SOA record, at `origin`, and no record outside `origin`. A
/// large one is stored as [pages](super::pages), which are zones without an SOA record. Cloning one
/// is cheap.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Zone {
    pub origin: Name,
    /// Sorted, so that the records of one owner stand together.
    records: Arc<RecordList>,
}

impl Zone {
    pub fn new(origin: Name, mut records: RecordList) -> Self {
        records.bytes.shrink_to_fit();
        records.starts.shrink_to_fit();
        let records = Arc::new(records);
        Self { origin, records }
    }

    pub fn records(&self) -> RecordSlice<'_> {
        self.records.all()
    }

    pub fn size(&self) -> usize {
        self.records.size()
    }

    pub fn soa(&self) -> Option<RecordRef<'_>> {
        let apex = self.records().of(self.origin.as_ref());
        apex.iter().find(|record| record.rtype == SOA)
    }
}

impl fmt::Debug for Zone {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ", self.origin)?;
        f.debug_list().entries(self.records().iter()).finish()
    }
}

/// A record as it is encoded.
#[derive(Serialize, Deserialize)]
struct Encoded<'a> {
    #[serde(with = "serde_bytes", borrow)]
    owner: Cow<'a, [u8]>,
    rtype: u16,
    #[serde(with = "serde_bytes", borrow)]
    rdata: Cow<'a, [u8]>,
    ttl: u32,
}

impl Serialize for RecordList {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.all().iter().map(|record| Encoded {
            owner: record.owner.wire().into(),
            rtype: record.rtype,
            rdata: record.rdata.into(),
            ttl: record.ttl,
        }))
    }
}

impl<'de> Deserialize<'de> for RecordList {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(Self::default())
    }
}

impl<'de> Visitor<'de> for RecordList {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a zone's records")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut records: A) -> Result<Self, A::Error> {
        while let Some(record) = records.next_element::<Encoded<'de>>()? {
            self.push(RecordRef {
                owner: NameRef::decoded(&record.owner)?,
                rtype: record.rtype,
                rdata: &record.rdata,
                ttl: record.ttl,
            });
        }
        self.bytes.shrink_to_fit();
        self.starts.shrink_to_fit();
        Ok(self)
    }
}
