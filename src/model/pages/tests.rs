use std::collections::BTreeSet;

use super::*;
use crate::model::{Change, Name, Records, SourceId};
use crate::store::ZoneIndex;
use crate::testing::{file, write};

const ID: &str = "t.test.zone";

/// With names on both sides of the apex, one below a name that has no records, and one large set.
fn zone(serial: u32, hosts: impl Iterator<Item = u32>) -> Zone {
    let mut text =
        format!("@ 9 SOA ns me {serial} 1 1 1 9\n@ NS ns\na A 10.0.0.1\nx.y A 10.0.0.2\n");
    text.extend(hosts.map(|n| format!("h{n} A 10.1.{}.{}\nh{n} TXT x\n", n >> 8, n & 255)));
    text.extend((0..400).map(|n| format!("big TXT {n:0>200}\n")));
    let [Change::Put(object)] = &file(ID, &text)[..] else {
        panic!("there is more than a zone");
    };
    object.zone().unwrap().clone()
}

fn stored(objects: &[Packed]) -> Records {
    let mut records = Records::default();
    records.apply(write("zones", objects.iter().cloned().map(Change::Put)));
    records
}

#[test]
fn pages_give_the_same_records_as_the_whole_zone() {
    let whole = zone(1, 0..5000);
    let records = stored(&split(ID, &whole, |page| page));
    let paged = records.zone(&SourceId::local("zones"), ID).unwrap();
    assert!(records.has_zone_pages() && paged.slices().count() > 10);
    assert_eq!(paged.to_whole(), whole);
    let plain = stored(&[Packed::new(ID, &Object::Zone(whole.clone()))]);
    assert_eq!(records.with_whole_zones().digest(), plain.digest());
    assert!(!plain.has_zone_pages());

    let [paged, whole] = [paged, whole.into()].map(|zone| ZoneIndex::new(zone).unwrap());
    let others = ["y", "0", "h50000", "zzzzzzzzzz", "z.y"];
    let others = others.map(|front| format!("{front}.t.test").parse::<Name>().unwrap());
    for name in whole.names().chain(others.iter().map(Name::as_ref)) {
        let [ours, expected] =
            [&paged, &whole].map(|it| Some(Vec::from_iter(it.node(name)?.iter())));
        assert_eq!(ours, expected, "{name}");
    }
    let exists = |at: usize| paged.node(others[at].as_ref()).is_some();
    assert!(exists(0) && !exists(1));
    assert_eq!(paged.names().count(), 5005);
}

#[test]
fn a_new_or_removed_name_changes_at_most_two_pages() {
    let ids = |zone: &Zone| {
        BTreeSet::from_iter(
            split(ID, zone, |page| page)
                .iter()
                .map(|it| it.id().to_owned()),
        )
    };
    let cuts = |n: &u32| {
        let name: Name = format!("h{n}.t.test").parse().unwrap();
        xxh3_64(name.as_ref().wire()).is_multiple_of(NAMES_IN_A_PAGE)
    };
    let all = ids(&zone(1, 0..5000));
    for gone in [0, 2500, 4999, (0..5000).find(cuts).unwrap()] {
        let fewer = ids(&zone(2, (0..5000).filter(|n| *n != gone)));
        let changed = [
            all.difference(&fewer).count(),
            fewer.difference(&all).count(),
        ];
        assert!(
            changed.iter().all(|count| (1..=2).contains(count)),
            "{changed:?}"
        );
    }
}

#[test]
fn no_piece_has_an_soa_record_and_a_head_without_a_page_is_no_zone() {
    let objects = split(ID, &zone(1, 0..5000), |page| page);
    let records = objects
        .iter()
        .flat_map(|it| it.zone().unwrap().records().iter());
    assert!(records.map(|record| record.rtype).all(|rtype| rtype != 6));
    assert!(objects.iter().all(|object| object.zone_id() == Some(ID)));
    assert!(
        stored(&objects[1..])
            .zone(&SourceId::local("zones"), ID)
            .is_none()
    );
}

#[test]
fn the_store_serves_the_old_zone_until_the_head_comes_and_in_any_order_the_new_one_at_last() {
    let [old, new] = [zone(1, 0..5000), zone(2, 100..5100)].map(|it| split(ID, &it, |page| page));
    for is_head_first in [false, true] {
        let mut rig = crate::testing::Rig::synced(crate::testing::config());
        rig.apply(write("zones", old.iter().cloned().map(Change::Put)));
        let mut order = new.clone();
        order.rotate_right(usize::from(is_head_first));
        let answers = |rig: &_| {
            ["h0.t.test A", "h5099.t.test A"].map(|it| crate::testing::answers::describe(rig, it))
        };
        let before = answers(&rig);
        for object in order {
            assert!(is_head_first || answers(&rig) == before);
            rig.apply(write("zones", [Change::Put(object)]));
        }
        assert_eq!(
            answers(&rig),
            ["NXDOMAIN soa t.test. 9", "NOERROR 10.1.19.235"]
        );
    }
}
