//! A zone's records, as queries read them.

use foldhash::HashSet;
use itertools::Itertools;

use crate::model::{Assembled, Name, NameRef, ObjectKey, RecordSlice, ZoneRecord};

pub struct ZoneIndex {
    zone: Assembled,
    /// The names that have others below them, and so exist with or without records.
    parents: HashSet<Name>,
    soa: ZoneRecord,
    /// The key is `None` for a zone that is not in the log.
    pub key: Option<ObjectKey>,
}

impl ZoneIndex {
    /// Returns `None` if the zone lacks its SOA record, or has a record outside it.
    pub fn new(zone: Assembled) -> Option<Self> {
        let (mut parents, mut last) = (HashSet::default(), None);
        for record in zone.records() {
            let parent = record.owner.split_first().map(|(_, parent)| parent);
            if record.owner == zone.origin() || std::mem::replace(&mut last, parent) == parent {
                continue;
            }
            let depth = record.owner.depth_in(zone.origin())?;
            for ancestor in record.owner.ancestors().take(depth).skip(1) {
                if !parents.contains(ancestor.wire()) {
                    parents.insert(ancestor.to_name());
                }
            }
        }
        Some(Self {
            soa: zone.soa()?.to_record(),
            key: None,
            parents,
            zone,
        })
    }

    pub fn origin(&self) -> NameRef<'_> {
        self.soa.owner.as_ref()
    }

    pub fn zone(&self) -> &Assembled {
        &self.zone
    }

    pub fn soa(&self) -> &ZoneRecord {
        &self.soa
    }

    /// Every name that exists, once.
    pub fn names(&self) -> impl Iterator<Item = NameRef<'_>> {
        let owners = self.zone.records().map(|record| record.owner).dedup();
        let parents = self.parents.iter().map(Name::as_ref);
        owners.chain(parents.filter(|name| self.zone.records_of(*name).is_empty()))
    }

    /// Returns the records that `name` owns, or `None` if the name does not exist.
    pub fn node(&self, name: NameRef<'_>) -> Option<RecordSlice<'_>> {
        let records = self.zone.records_of(name);
        (!records.is_empty() || self.parents.contains(name.wire())).then_some(records)
    }
}
