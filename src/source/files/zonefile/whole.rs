//! The rules that the records of a zone must keep together.

use std::mem::take;
use std::sync::Arc;

use domain::base::iana::Rtype;

use super::delegations::Delegations;
use super::error::{Cause, Flaw, ZoneError};
use super::{Parser, Place};
use crate::model::{Name, Object, RecordList, RecordRef, Zone, encoded_len};
use crate::source::Conversion;

/// One record of the parser's list. A large zone has many, so it is small.
#[derive(Clone, Copy)]
pub struct Placed {
    index: u32,
    /// It replaces the one in the list.
    ttl: u32,
    place: Place,
}

impl Placed {
    pub(super) fn add(list: &mut RecordList, record: RecordRef<'_>, place: Place) -> Self {
        let (index, ttl) = (list.len() as u32, record.ttl);
        list.push(record);
        Self { index, ttl, place }
    }

    fn record(self, list: &RecordList) -> RecordRef<'_> {
        let ttl = self.ttl;
        RecordRef {
            ttl,
            ..list.get(self.index as usize)
        }
    }

    fn rtype(self, list: &RecordList) -> Rtype {
        Rtype::from_int(self.record(list).rtype)
    }
}

/// Only DNSSEC's records may stand beside a CNAME (RFC 4035, section 2.5).
fn may_join_cname(rtype: Rtype) -> bool {
    use Rtype as T;
    matches!(rtype, T::RRSIG | T::NSEC | T::KEY | T::SIG | T::NXT)
}

const FIRST_LINE: Place = Place { file: 0, line: 1 };

impl Parser<'_> {
    /// `wanted` is the zone that the file is served as, if something other than the file says so.
    pub(super) fn finish(&mut self, wanted: Option<&Name>) -> Result<Conversion, ZoneError> {
        let (mut list, mut records) = (take(&mut self.records), take(&mut self.placed));
        let origin = self.apex(&mut list, &mut records, wanted)?;
        let record = |each: &Placed| each.record(&list);
        records.retain(|each| {
            let is_inside = record(each).owner.is_in(&origin);
            if !is_inside {
                let (owner, origin) = (record(each).owner.to_name(), origin.clone());
                self.flaw(each.place, Flaw::OutOfZone { owner, origin });
            }
            is_inside
        });

        // The first record of each set is the first that was given.
        records.sort_unstable_by_key(|each| {
            let RecordRef { owner, rtype, .. } = record(each);
            (owner, rtype, each.index)
        });
        let mut stays = Vec::with_capacity(records.len());
        for node in records.chunk_by_mut(|a, b| record(a).owner == record(b).owner) {
            self.settle(&list, node, &mut stays);
        }
        let mut stays = stays.into_iter();
        records.retain(|_| stays.next() == Some(true));
        for node in records.chunk_by_mut(|a, b| record(a).owner == record(b).owner) {
            node.sort_by_key(record);
        }
        records.dedup_by(|a, b| record(a) == record(b));

        let delegations = Delegations::new(&origin, records.iter().map(record));
        for each in &records {
            if let Some(flaw) = delegations.flaw(record(each)) {
                self.flaw(each.place, flaw);
            }
        }

        let order = records
            .into_iter()
            .map(|each| (each.index as usize, each.ttl));
        let zone = Object::Zone(Zone::new(origin, list.rearranged(order)));
        if encoded_len(&zone) > Object::MAX_BYTES {
            return Err(self.at(FIRST_LINE, Cause::TooLarge));
        }
        Ok(Conversion {
            object: Some(Arc::new(zone)),
            problem: self.flaws.report(),
            triggered_at: None,
        })
    }

    /// The zone's name, which is the owner of its SOA record.
    fn apex(
        &mut self,
        list: &mut RecordList,
        records: &mut [Placed],
        wanted: Option<&Name>,
    ) -> Result<Name, ZoneError> {
        // A transfer's output repeats the SOA record at its end.
        let soas = Vec::from_iter(records.iter_mut().filter(|it| it.rtype(list) == Rtype::SOA));
        let Some(soa) = soas.first() else {
            // The line that could not be read may be the SOA record.
            return Err(match take(&mut self.flaws).into_first() {
                None => self.at(FIRST_LINE, Cause::NoSoa),
                Some(first) => ZoneError {
                    file: first.file,
                    line: first.line,
                    cause: Box::new(Cause::NoSoaAfter(*first.cause)),
                },
            });
        };
        let (place, soa) = (soa.place, soa.record(list).to_record());
        if let Some(second) = soas.iter().find(|it| it.record(list) != (&soa).into()) {
            return Err(self.at(second.place, Cause::SecondSoa));
        }
        let found = soa.owner.clone();
        let Some(wanted) = wanted.filter(|wanted| !found.as_ref().is_in(wanted)) else {
            return Ok(found);
        };
        // CoreDNS takes any SOA record for the zone's, so that one file can hold several zones.
        let moved = RecordRef {
            owner: wanted.as_ref(),
            ..(&soa).into()
        };
        let moved = Placed::add(list, moved, place);
        soas.into_iter().for_each(|soa| *soa = moved);
        let flaw = Flaw::OtherApex {
            found,
            wanted: wanted.clone(),
        };
        self.flaw(place, flaw);
        let is_inside = |each: &Placed| each.record(list).owner.is_in(wanted);
        if !(records.iter()).any(|each| each.rtype(list) != Rtype::SOA && is_inside(each)) {
            // With nothing else in the zone, a mistyped origin is the likelier cause.
            self.unread.add(None, None);
        }
        Ok(wanted.clone())
    }

    /// Gives each set of one owner's records one TTL, and adds to `stays` whether each record does.
    fn settle(&mut self, list: &RecordList, node: &mut [Placed], stays: &mut Vec<bool>) {
        let has = |rtype| node.iter().any(|each| each.rtype(list) == rtype);
        // As in CoreDNS, a CNAME hides the other records, unless a zone begins at its name.
        let is_alias = has(Rtype::CNAME) && !has(Rtype::SOA) && !has(Rtype::NS);
        // Each signature has the TTL of the set that it covers.
        let is_same_set = |a: &Placed, b: &Placed| {
            a.rtype(list) == b.rtype(list) && a.rtype(list) != Rtype::RRSIG
        };
        for set in node.chunk_by_mut(is_same_set) {
            let (rtype, ttl) = (set[0].rtype(list), set[0].ttl);
            // RFC 2181, section 5.2.
            set.iter_mut().for_each(|each| each.ttl = ttl);
            let is_displaced = is_alias != (rtype == Rtype::CNAME) && !may_join_cname(rtype);
            let is_single = matches!(rtype, Rtype::CNAME | Rtype::DNAME);
            for each in &*set {
                let is_second = is_single && each.record(list) != set[0].record(list);
                stays.push(!is_displaced && !is_second);
                let owner = || each.record(list).owner.to_name();
                if is_displaced {
                    let owner = owner();
                    self.flaw(each.place, Flaw::BesideCname { owner, rtype });
                } else if is_second {
                    let owner = owner();
                    self.flaw(each.place, Flaw::Second { owner, rtype });
                }
            }
        }
    }
}
