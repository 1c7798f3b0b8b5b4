//! A large zone as many objects, so that an edit changes few of them.
//!
//! The *pages* have the records below the apex. Where one ends depends only on the names there, and
//! its id on its contents. The *head* has the zone's own id, the records of the apex and the list of
//! pages. New pages are written before the head and old ones deleted after it, so the zone changes
//! in one step.
//!
//! All of these are zones without an SOA record, which an earlier release stores and does not serve.

use itertools::Itertools;
use xxhash_rust::xxh3::{xxh3_64, xxh3_128};

use super::{NameRef, Object, Packed, RecordList, RecordRef, RecordSlice, Zone, encode};

/// A smaller zone stays one object.
const MIN_ZONE_BYTES: usize = 128 << 10;
/// A page has about this many names, unless it reaches its size first.
const NAMES_IN_A_PAGE: u64 = 256;
const MAX_PAGE_BYTES: usize = 64 << 10;

/// The types of a head's records, from the range for private use. The first has a record of the apex:
/// its type, and then its data. The second has the pages' hashes, in order.
const WRAPPED: u16 = 65280;
const HASHES: u16 = 65281;

type Hash = [u8; 16];

fn page_id(head: &str, hash: Hash) -> String {
    format!("{head}/{:032x}", u128::from_be_bytes(hash))
}

/// What a stored [`Zone`] is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ZonePart {
    Whole,
    Head,
    Page,
}

impl Zone {
    pub fn part(&self) -> ZonePart {
        match self.soa() {
            Some(_) => ZonePart::Whole,
            None if self.records().of(self.origin.as_ref()).is_empty() => ZonePart::Page,
            None => ZonePart::Head,
        }
    }

    pub fn is_worth_pages(&self) -> bool {
        self.size() >= MIN_ZONE_BYTES
    }

    /// Those of a head that is stored under `id`.
    pub fn page_ids<'a>(&'a self, id: &'a str) -> impl Iterator<Item = String> {
        let list = (self.part() == ZonePart::Head).then(|| self.records().iter().last());
        let list = list.flatten().filter(|record| record.rtype == HASHES);
        let hashes = list.map_or(&[][..], |record| record.rdata.as_chunks().0);
        hashes.iter().map(move |hash| page_id(id, *hash))
    }
}

impl Packed {
    pub fn zone_part(&self) -> Option<ZonePart> {
        self.zone().map(Zone::part)
    }

    /// The id of the zone that it is, or is a page of.
    pub fn zone_id(&self) -> Option<&str> {
        match self.zone_part()? {
            ZonePart::Page => Some(self.id().rsplit_once('/')?.0),
            ZonePart::Whole | ZonePart::Head => Some(self.id()),
        }
    }
}

/// The pages of a whole zone, and last its head. `shared` may give an equal page in place of a new one.
pub fn split(id: &str, zone: &Zone, shared: impl Fn(Packed) -> Packed) -> Vec<Packed> {
    let (origin, mut objects, mut hashes) = (zone.origin.as_ref(), Vec::new(), Vec::new());
    let mut close = |records: RecordList| {
        let page = Zone::new(zone.origin.clone(), records);
        let hash = xxh3_128(&encode(&page)).to_be_bytes();
        hashes.push(hash);
        objects.push(shared(Packed::new(&page_id(id, hash), &Object::Zone(page))));
    };
    let (mut page, mut last) = (RecordList::default(), None);
    for record in zone.records().iter().filter(|it| it.owner != origin) {
        let is_cut = || {
            xxh3_64(record.owner.wire()).is_multiple_of(NAMES_IN_A_PAGE)
                || page.size() >= MAX_PAGE_BYTES
        };
        if last
            .replace(record.owner)
            .is_some_and(|it| it != record.owner)
            && is_cut()
        {
            close(std::mem::take(&mut page));
        }
        page.push(record);
    }
    if last.is_some() {
        close(page);
    }

    let mut head = RecordList::default();
    for record in zone.records().of(origin).iter() {
        head.push(RecordRef {
            rtype: WRAPPED,
            rdata: &[&record.rtype.to_be_bytes(), record.rdata].concat(),
            ..record
        });
    }
    head.push(RecordRef {
        owner: origin,
        rtype: HASHES,
        rdata: hashes.as_flattened(),
        ttl: 0,
    });
    let head = Object::Zone(Zone::new(zone.origin.clone(), head));
    objects.push(Packed::new(id, &head));
    objects
}

/// A zone's records, in whichever form it is stored.
#[derive(Clone)]
pub struct Assembled {
    /// It has the records of the apex, and all others if there are no pages.
    main: Zone,
    pages: Vec<Zone>,
}

impl From<Zone> for Assembled {
    fn from(main: Zone) -> Self {
        let pages = Vec::new();
        Self { main, pages }
    }
}

impl Assembled {
    /// Returns `None` unless `object` is a whole zone, or a head whose pages `find` has.
    pub fn new<'a>(object: &Packed, find: impl Fn(&str) -> Option<&'a Packed>) -> Option<Self> {
        let zone = object.zone()?;
        if zone.part() == ZonePart::Whole {
            return Some(zone.clone().into());
        }
        let wrapped = zone.records().iter().filter(|it| it.rtype == WRAPPED);
        let apex = wrapped.filter_map(|record| {
            let (rtype, rdata) = record.rdata.split_first_chunk()?;
            let rtype = u16::from_be_bytes(*rtype);
            Some(RecordRef {
                rtype,
                rdata,
                ..record
            })
        });
        let main = Zone::new(zone.origin.clone(), apex.collect());
        main.soa()?;
        let pages = zone.page_ids(object.id());
        let pages = pages.map(|id| find(&id)?.zone().cloned());
        let pages = pages.collect::<Option<_>>()?;
        Some(Self { main, pages })
    }

    pub fn origin(&self) -> NameRef<'_> {
        self.main.origin.as_ref()
    }

    pub fn soa(&self) -> Option<RecordRef<'_>> {
        self.main.soa()
    }

    pub fn records_of(&self, owner: NameRef<'_>) -> RecordSlice<'_> {
        let is_not_later = |page: &Zone| page.records().first().is_none_or(|it| it.owner <= owner);
        let page = self.pages[..self.pages.partition_point(is_not_later)].last();
        let page = page.filter(|_| owner != self.origin());
        page.unwrap_or(&self.main).records().of(owner)
    }

    /// Together they have every record once.
    pub fn slices(&self) -> impl Iterator<Item = RecordSlice<'_>> {
        [&self.main]
            .into_iter()
            .chain(&self.pages)
            .map(Zone::records)
    }

    /// In their order.
    pub fn records(&self) -> impl Iterator<Item = RecordRef<'_>> {
        let below = self.pages.iter().flat_map(|page| page.records().iter());
        (self.main.records().iter()).merge_by(below, |a, b| a.owner <= b.owner)
    }

    pub fn to_whole(&self) -> Zone {
        match self.pages.is_empty() {
            true => self.main.clone(),
            false => Zone::new(self.main.origin.clone(), self.records().collect()),
        }
    }
}

#[cfg(test)]
mod tests;
