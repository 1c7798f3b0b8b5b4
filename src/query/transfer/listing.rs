//! Goes through a zone as it was at one moment, a few records at a time.

use std::net::IpAddr;
use std::time::Instant;

use hickory_server::net::xfer::Protocol;
use hickory_server::proto::rr::{DNSClass, RecordType};

use super::Contents;
use crate::model::{BlockId, Cluster, Name, RecordRef, ZoneRecord};
use crate::query::{ClientInfo, Context, Pace, Pipeline, Query, Question};
use crate::store::{ServiceRef, Snapshot};

/// A step ends after this many records or services, but never within a service.
const STEP: usize = 256;
/// An SOA record's data ends with the serial and four more numbers.
const NUMBERS_LEN: usize = 20;

/// A transfer that the plugins of a block have allowed.
pub struct Grant {
    /// It gets only the names that it may see.
    pub client: IpAddr,
    pub block: BlockId,
    pub zone: Name,
    /// That of the plugins' answer. The records are at least as new.
    pub serial: u32,
}

pub struct Listing<'a> {
    pipeline: &'a Pipeline,
    snapshot: &'a Snapshot<'a>,
    grant: &'a Grant,
    services: Box<dyn Iterator<Item = ServiceRef<'a>> + Send + 'a>,
    /// How many steps have been taken. It is `None` after the last.
    steps: Option<usize>,
}

#[derive(Debug, thiserror::Error)]
#[error("the zone is no longer served")]
pub struct ZoneGone;

fn with_serial(soa: &ZoneRecord, serial: u32) -> ZoneRecord {
    let mut soa = soa.clone();
    if let Some(numbers) = soa.rdata.last_chunk_mut::<NUMBERS_LEN>() {
        numbers[..4].copy_from_slice(&serial.to_be_bytes());
    }
    soa
}

impl<'a> Listing<'a> {
    pub fn new(pipeline: &'a Pipeline, snapshot: &'a Snapshot<'a>, grant: &'a Grant) -> Self {
        Self {
            services: Box::new(snapshot.all_services()),
            steps: Some(0),
            pipeline,
            snapshot,
            grant,
        }
    }

    /// The zone's SOA record comes first and last. A step in between may have no record.
    pub fn next_records(&mut self) -> Result<Option<Vec<ZoneRecord>>, ZoneGone> {
        let Some(step) = self.steps else {
            return Ok(None);
        };
        let (pipeline, now) = (self.pipeline, Instant::now());
        let client = ClientInfo::new(pipeline, self.grant.client, Protocol::Tcp);
        let context = Context::new(pipeline, (self.snapshot, now), &client, Pace::Slow);
        let question = Question {
            name: self.grant.zone.as_ref(),
            qtype: RecordType::AXFR,
        };
        let block = pipeline.block(self.grant.block).ok_or(ZoneGone)?;
        let query = Query::new(&context, block, question, DNSClass::IN);
        let (mut records, mut is_last) = (Vec::new(), false);
        let soa = match query.zone_contents().ok_or(ZoneGone)? {
            Contents::Unsynced => return Err(ZoneGone),
            Contents::File(index) => {
                let mut skipped = step * STEP;
                for slice in index.zone().slices() {
                    let room = STEP - records.len();
                    let piece = slice.part(skipped..skipped + room);
                    records.extend(piece.iter().map(RecordRef::to_record));
                    skipped = skipped.saturating_sub(slice.len());
                }
                is_last = records.len() < STEP;
                records.retain(|record| record != index.soa());
                index.soa().clone()
            }
            Contents::Services(zone) => {
                if step == 0 {
                    records = zone.name_server();
                }
                for _ in 0..STEP {
                    match self.services.next() {
                        Some(service)
                            if *service.cluster() == Cluster::Local
                                && query.store().shows_service(&service) =>
                        {
                            records.extend(zone.records_of(service));
                        }
                        Some(_) => {}
                        None => is_last = true,
                    }
                    if is_last || records.len() >= STEP {
                        break;
                    }
                }
                with_serial(zone.soa(), self.grant.serial)
            }
        };
        if step == 0 {
            records.insert(0, soa.clone());
        }
        records.extend(is_last.then_some(soa));
        self.steps = (!is_last).then_some(step + 1);
        Ok(Some(records))
    }
}
