//! Compares replies with those that the Ferret project recorded from BIND, NSD, Knot and PowerDNS.
//!
//! `BCSDNS_FERRET` names a JSON file with a list of tests. Each is `[number, zone lines, name, type,
//! replies]`, and a reply is `[servers, code, AA, answer, authority, additional]`.

use std::collections::BTreeSet;

use hickory_server::proto::op::Message;
use hickory_server::proto::rr::{Record, RecordType};
use hickory_server::proto::serialize::binary::{BinDecodable, BinEncodable};

use crate::model::Change;
use crate::query::zone_record;
use crate::source::{parse_file, parse_record};
use crate::testing::paths::Paths;
use crate::testing::random::query;
use crate::testing::{Rig, config, write};

type Lines = Vec<String>;
type Reply = (Lines, String, bool, Lines, Lines, Lines);
type Test = (u32, Lines, String, String, Vec<Reply>);

const MOST_UNLIKE: usize = 25;

fn ours(records: &[Record]) -> BTreeSet<String> {
    records.iter().map(Record::to_string).collect()
}

fn theirs(lines: &[String]) -> BTreeSet<String> {
    let read = |line: &String| {
        let (record, _) = parse_record(line).unwrap();
        let bytes = zone_record(record.owner.as_ref(), &record).to_bytes();
        Record::from_bytes(&bytes.unwrap()).unwrap().to_string()
    };
    lines.iter().map(read).collect()
}

/// Beside an answer, the zone's NS records and their addresses are optional, and we send none.
fn is_alike(reply: &Message, (_, code, aa, answer, authority, additional): &Reply) -> bool {
    let is_optional = !answer.is_empty() && !authority.is_empty() && reply.authorities.is_empty();
    let is_optional = is_optional && authority.iter().all(|line| line.contains(" NS "));
    format!("{:?}", reply.metadata.response_code).eq_ignore_ascii_case(code)
        && reply.metadata.authoritative == *aa
        && ours(&reply.answers) == theirs(answer)
        && (is_optional
            || ours(&reply.authorities) == theirs(authority)
                && ours(&reply.additionals) == theirs(additional))
}

#[test]
#[ignore = "needs Ferret's tests in the file that BCSDNS_FERRET names"]
fn nearly_every_test_of_ferret_gets_the_reply_of_one_of_its_servers() {
    let path = std::env::var("BCSDNS_FERRET").expect("BCSDNS_FERRET");
    let tests: Vec<Test> = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
    let mut paths = Paths::new(Rig::synced(config()), 1 << 20);
    let mut unlike = 0;
    for (number, lines, name, qtype, replies) in &tests {
        let (id, zone) = parse_file("t.zone", lines.join("\n")).pop_first().unwrap();
        let zone = zone.object.unwrap_or_else(|| panic!("{number}: {lines:?}"));
        paths.rig.apply(write("zones", [Change::put(&id, &zone)]));
        let packet = query(name, qtype.parse::<RecordType>().unwrap().into());
        let reply = Message::from_vec(&paths.fast(&packet).unwrap()).unwrap();
        if !replies.iter().any(|each| is_alike(&reply, each)) {
            println!("{number}: {name} {qtype} in {lines:#?}\n{reply}\n{replies:?}");
            unlike += 1;
        }
    }
    println!("{unlike} of {} replies are unlike all", tests.len());
    assert!(!tests.is_empty() && unlike <= MOST_UNLIKE);
}
