//! Answers from a master file: the algorithm of RFC 1034, section 4.3.2, with RFC 4592's wildcards
//! and RFC 6672's DNAME.

use hickory_server::proto::op::ResponseCode;
use hickory_server::proto::rr::rdata::CNAME;
use hickory_server::proto::rr::{RData, Record, RecordType};
use smallvec::SmallVec;

use crate::metrics::Responder;
use crate::model::{MAX_NAME_LEN, Name, NameRef, RecordRef, RecordSlice};
use crate::plugins::nearest;
use crate::query::{Answer, Cause, Denial, Query, Step, proto_name, zone_record};
use crate::store::ZoneIndex;

/// The driver follows no longer chain.
const MAX_CIRCLE: usize = 16;

fn of_type(
    node: RecordSlice<'_>,
    rtype: RecordType,
) -> impl Iterator<Item = RecordRef<'_>> + Clone {
    let rtype = u16::from(rtype);
    node.iter().filter(move |record| record.rtype == rtype)
}

pub fn answer<'a>(zone: &'a ZoneIndex, name: NameRef<'_>, qtype: RecordType) -> Answer<'a> {
    let denial = Denial::new(zone.origin(), zone.soa());

    // Walk down from the origin, to a DNAME, a delegation, the name, or the first label that is missing.
    let below = name.ancestors().take_while(|each| *each != zone.origin());
    let below: SmallVec<[NameRef<'_>; 8]> = below.collect();
    let mut encloser = zone.origin();
    let mut node = zone.node(encloser);
    for &step in below.iter().rev() {
        if let Some(dname) = of_type(node.unwrap_or_default(), RecordType::DNAME).next() {
            return redirection(dname, name, qtype, denial);
        }
        node = zone.node(step);
        let Some(records) = node else {
            node = wildcard(zone, encloser);
            break;
        };
        // A DS record lives on the parent's side of the cut.
        let parents_side = step == name && qtype == RecordType::DS;
        if !parents_side && of_type(records, RecordType::NS).next().is_some() {
            return referral(zone, step, records);
        }
        encloser = step;
    }
    let Some(node) = node else {
        return Answer::no_such_name(Responder::ZoneFile, denial);
    };

    // ANY gets one set of records, as RFC 8482 allows.
    let qtype = match (qtype, node.first()) {
        (RecordType::ANY, Some(first)) => first.rtype.into(),
        _ => qtype,
    };
    let cname = of_type(node, RecordType::CNAME).next();
    let cname = cname.filter(|_| of_type(node, qtype).next().is_none());
    let selected = of_type(node, cname.map_or(qtype, |_| RecordType::CNAME));
    let records = selected.clone().map(|record| zone_record(name, record));
    Answer {
        alias: cname.and_then(|record| Name::from_wire(record.rdata).ok()),
        additional: glue(zone, selected),
        ..Answer::found(Responder::ZoneFile, records.collect(), denial)
    }
}

/// The DNAME record, and the CNAME record that it makes for a name below its owner.
fn redirection<'a>(
    dname: RecordRef<'_>,
    name: NameRef<'_>,
    qtype: RecordType,
    denial: Denial<'a>,
) -> Answer<'a> {
    let owner = dname.owner;
    let records = vec![zone_record(owner, dname)];
    let mut answer = Answer::found(Responder::ZoneFile, records, denial);
    let front = name.wire().strip_suffix(owner.wire()).unwrap_or_default();
    let Ok(target) = Name::from_wire(&[front, dname.rdata].concat()) else {
        // The new name would be too long.
        answer.rcode = ResponseCode::YXDomain;
        return answer;
    };
    let data = RData::CNAME(CNAME(proto_name(target.as_ref())));
    (answer.records).push(Record::from_rdata(proto_name(name), dname.ttl, data));
    answer.alias = (!matches!(qtype, RecordType::CNAME | RecordType::ANY)).then_some(target);
    answer
}

/// Follows the answer's CNAME records for as long as the zone has their targets, as CoreDNS does,
/// whatever other blocks and plugins would make of those. A circle is left to the driver.
pub fn follow_within<'a>(
    query: &Query<'_>,
    zone: &'a ZoneIndex,
    start: &mut Answer<'a>,
    is_own: impl Fn(NameRef<'_>) -> bool,
) {
    let mut links: Vec<Answer<'a>> = Vec::new();
    while let Some(target) = &links.last().unwrap_or(start).alias
        && is_own(target.as_ref())
    {
        let link = answer(zone, target.as_ref(), query.qtype);
        let is_bare = zone
            .node(target.as_ref())
            .is_some_and(RecordSlice::is_empty);
        if link.rcode != ResponseCode::NoError || !link.authoritative || is_bare {
            break;
        }
        if links.len() == MAX_CIRCLE {
            return;
        }
        links.push(link);
    }
    for mut link in links {
        if let Some(target) = std::mem::replace(&mut start.alias, link.alias.take()) {
            query.explain(format_args!(
                "It leads to {target}, which the same file has."
            ));
        }
        let so_far = std::mem::replace(start, Answer::empty(ResponseCode::NoError));
        *start = so_far.continued_by(link.into_owned());
    }
}

/// Replaces the failure of a chain that never ends with the chain so far, as BIND answers, if the
/// chain stays in the zone. Only the driver can tell that it never ends, because any name in it
/// may belong to another plugin or a closer zone.
pub fn end_circle<'a>(
    query: &Query<'_>,
    answer: &mut Answer<'_>,
    zone: impl FnOnce() -> Option<&'a ZoneIndex>,
) {
    let has_failed =
        answer.cause == Some(Cause::TOO_LONG_A_CHAIN) || answer.rcode == ResponseCode::YXDomain;
    if has_failed
        && !query.is_nested()
        && answer.responder == Responder::ZoneFile
        && let Some(records) = zone().and_then(|zone| circle(zone, query.name, query.qtype))
    {
        query.explain("It leads in a circle, so the answer is the chain up to there.");
        *answer = Answer::new(records);
        answer.responder = Responder::ZoneFile;
    }
}

/// The chain from `start`, up to a name that it has had, or a DNAME record that it has used.
fn circle(zone: &ZoneIndex, start: NameRef<'_>, qtype: RecordType) -> Option<Vec<Record>> {
    let (mut records, mut name) = (Vec::new(), start.to_name());
    for _ in 0..=MAX_CIRCLE {
        name.as_ref().depth_in(zone.origin())?;
        let link = answer(zone, name.as_ref(), qtype);
        if records.contains(link.records.first()?) {
            return Some(records);
        }
        records.extend(link.records);
        name = link.alias?;
    }
    None
}

pub fn step(zone: &ZoneIndex, name: NameRef<'_>, answer: &Answer<'_>) -> Step {
    let is_absent = answer.rcode == ResponseCode::NXDomain;
    let is_redirected = answer.records.first().is_some_and(|first| {
        first.record_type() == RecordType::DNAME && first.name != proto_name(name)
    });
    let verb = match zone.node(name) {
        _ if is_absent => "lacks it",
        _ if !answer.authoritative => "delegates it to other servers",
        _ if is_redirected => "has a DNAME record above it",
        None => "has a wildcard for it",
        Some(_) => "has it",
    };
    let mut step = Step::new(
        "file",
        format!("The master file of {} {verb}.", zone.origin()),
    );
    step.objects.extend(zone.key.clone());
    step.nearest = nearest::names(
        name,
        zone.names().take_while(|_| is_absent).map(NameRef::to_name),
    );
    step
}

fn wildcard<'a>(zone: &'a ZoneIndex, encloser: NameRef<'_>) -> Option<RecordSlice<'a>> {
    let mut wire = SmallVec::<[u8; MAX_NAME_LEN + 1]>::from_slice(b"\x01*");
    wire.extend_from_slice(encloser.wire());
    zone.node(NameRef::from_wire(&wire)?)
}

fn referral<'a>(zone: &ZoneIndex, cut: NameRef<'_>, node: RecordSlice<'_>) -> Answer<'a> {
    let servers = of_type(node, RecordType::NS);
    Answer {
        authority: servers.clone().map(|ns| zone_record(cut, ns)).collect(),
        additional: glue(zone, servers),
        ..Answer::failure(Responder::ZoneFile, ResponseCode::NoError)
    }
}

/// The zone's addresses for the hosts that NS, MX, SRV, SVCB and HTTPS records name.
fn glue<'a>(zone: &ZoneIndex, records: impl Iterator<Item = RecordRef<'a>>) -> Vec<Record> {
    let target = |record: RecordRef<'a>| {
        let offset = match record.rtype.into() {
            RecordType::NS => 0,
            RecordType::MX | RecordType::SVCB | RecordType::HTTPS => 2,
            RecordType::SRV => 6,
            _ => return None,
        };
        let rest = record.rdata.get(offset..)?;
        NameRef::from_wire(rest.get(..NameRef::measure(rest)?)?)
    };
    let mut hosts: Vec<_> = records.filter_map(target).collect();
    hosts.sort_unstable_by_key(|host| host.wire());
    hosts.dedup();
    let addresses = |host| {
        let node = zone.node(host).unwrap_or_default();
        let found = of_type(node, RecordType::A).chain(of_type(node, RecordType::AAAA));
        found.map(move |record| zone_record(host, record))
    };
    hosts.into_iter().flat_map(addresses).collect()
}
