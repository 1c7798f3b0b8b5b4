use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};

use super::*;
use crate::model::{Interval, Packed, Records, encode};
use crate::source::History;
use crate::testing::{put, write};

/// It started at second 10.
fn manifest(phase: &str, address: &str) -> Value {
    json!({
        "metadata": {"name": "p.0", "namespace": "shop", "uid": "u", "labels": {"team": "a", "svc": "s1"}},
        "spec": {},
        "status": {"phase": phase, "podIP": address, "startTime": "1970-01-01T00:00:10Z"},
    })
}

fn read(manifest: &Value, intake: &Intake) -> Arc<Object> {
    let conversion = (POD.convert)(manifest, intake).unwrap();
    assert_eq!(conversion.problem, None);
    conversion.object.unwrap()
}

#[test]
fn only_indexed_variables_are_kept() {
    let mut pod = manifest("Running", "10.0.0.1");
    let from_label = json!({"fieldRef": {"fieldPath": "metadata.labels['svc']"}});
    pod["metadata"]["annotations"] = json!({"note": "hunter2"});
    pod["spec"]["containers"] = json!([
        {"env": [{"name": "APP_ID", "value": "hunter2"}, {"name": "APP_ID", "value": "7"}, {"name": "app_id", "value": "hunter2"}]},
        {"env": [{"name": "APP_ID", "value": "8"}, {"name": "SERVICE_ID", "valueFrom": from_label}, {"name": "ZONE", "value": "z"}]},
        {"env": [{"name": "APP_ID", "value": "7"}, {"name": "ZONE", "valueFrom": {"secretKeyRef": {"name": "hunter2"}}}]},
        {"env": [{"name": "APP_ID", "value": "hunter2".repeat(40)}, {"name": "PASSWORD", "value": "hunter2"}]},
    ]);
    let pod_indexes = [
        PodIndex::of_variable("ZONE"),
        PodIndex::of_label("team"),
        PodIndex::of_label("absent"),
    ]
    .into();
    let object = read(
        &pod,
        &Intake {
            pod_indexes,
            ..Intake::default()
        },
    );
    let expected = [
        ("env.appId", "7"),
        ("env.appId", "8"),
        ("env.serviceId", "s1"),
        ("env.ZONE", "z"),
        ("label.team", "a"),
    ];
    assert_eq!(
        Vec::from_iter(object.pod().unwrap().values.iter()),
        expected
    );
    assert!(!String::from_utf8_lossy(&encode(&object)).contains("hunter2"));
}

#[test]
fn tenancies_follow_what_is_seen_and_seeing_it_again_changes_nothing() {
    // Each step is a second, and a phase and address or `gone`. The outcome is each tenancy's seconds.
    for (steps, expected) in [
        ("50 Running 10.0.0.1", "10.0.0.1 10-"),
        ("5 Running 10.0.0.1", "10.0.0.1 5-"),
        (
            "20 Pending ; 30 Running 10.0.0.1;40 gone ",
            "10.0.0.1 20-40",
        ),
        (
            "20 Running 10.0.0.1;30 Running 10.0.0.1;40 Running 10.0.0.2",
            "10.0.0.1 10-40 10.0.0.2 30-",
        ),
        (
            "20 Running 10.0.0.1;30 Running ;40 Running 10.0.0.1",
            "10.0.0.1 10-30 10.0.0.1 30-",
        ),
        (
            "20 Running 10.0.0.1;30 Succeeded 10.0.0.1;40 gone ",
            "10.0.0.1 10-30",
        ),
        ("50 Failed 10.0.0.1", "10.0.0.1 10-10"),
    ] {
        let (mut held, mut after) = (None, None);
        for step in steps.split(';') {
            let words = Vec::from_iter(step.trim_start().split(' '));
            let by = Timestamp(words[0].parse::<u64>().unwrap() * 1000);
            let new = (words[1] != "gone").then(|| {
                crate::testing::packed_pod(&read(&manifest(words[1], words[2]), &Intake::default()))
            });
            held = Packed::successor(new.clone(), held.as_ref(), Interval { after, by });
            after = Some(by);
            let later = Interval {
                after,
                by: Timestamp(99_000),
            };
            assert_eq!(
                Packed::successor(new.clone(), held.as_ref(), later),
                held,
                "{steps}"
            );
            assert!(new.is_none_or(|new| new.adds_nothing_to(held.as_ref().unwrap())));
        }
        let seconds = |time: Timestamp| (time.0 / 1000).to_string();
        let pod = held.as_ref().unwrap().pod().unwrap();
        let show = |each: Tenancy| {
            format!(
                "{} {}-{}",
                each.address,
                seconds(each.since),
                each.until.map(seconds).unwrap_or_default()
            )
        };
        assert_eq!(
            Vec::from_iter(pod.tenancies.iter().map(show)).join(" "),
            expected,
            "{steps}"
        );
        assert_eq!(
            pod.deleted,
            steps.contains("gone").then_some(Timestamp(40_000))
        );
    }
}

#[test]
fn the_oldest_deleted_pods_go_past_the_retention_or_the_count_and_live_ones_never() {
    let pod = |(id, deleted): (&str, Option<u64>)| {
        let deleted = deleted.map(Timestamp);
        put(
            id,
            Object::Pod(Pod {
                deleted,
                ..Pod::new(ObjectId::new(id))
            }),
        )
    };
    let mut records = Records::default();
    records.apply(write(
        "pods",
        [
            ("a", Some(30)),
            ("b", None),
            ("c", Some(10)),
            ("d", Some(20)),
        ]
        .map(pod),
    ));
    for (retention, count, expected) in [
        (100, 3, ""),
        (30, 3, "c"),
        (100, 1, "cd"),
        (20, 2, "cd"),
        (0, 0, "cda"),
    ] {
        let history = History {
            retention: Duration::from_millis(retention),
            count,
        };
        let expired = history.expired(&records, Timestamp(40));
        assert_eq!(
            String::from_iter(expired.iter().map(ObjectId::as_str)),
            expected
        );
    }
}
