use std::collections::BTreeSet;
use std::time::SystemTime;

use fastrand::Rng;
use hickory_server::proto::op::Message;
use itertools::Itertools;

use super::file::{read_frames, write_frames};
use super::*;
use crate::model::{Command, Name, Operation, SourceId};
use crate::query::{Hindsight, Question};
use crate::testing::answers::question;
use crate::testing::paths::Paths;
use crate::testing::random::{COREFILE, query, random_change, random_name, seeds};
use crate::testing::{Rig, config, corefile, delete, endpoints, put, write};

fn now() -> Timestamp {
    SystemTime::now().into()
}

/// A time after every change so far, and before any later one.
fn mark() -> Timestamp {
    let time = now();
    while now() == time {
        std::thread::yield_now();
    }
    time
}

/// A node that starts with the file `stored`, and has replayed `log` by the time it has caught up.
fn start(mut rig: Rig, (stored, log): (&[u8], &[Command]), limits: Limits) -> (Rig, Arc<History>) {
    let history = History::new(limits, read_frames(stored, limits));
    rig.state.record_in(Arc::clone(&history));
    rig.state.set_provisional(true);
    let synced = ["api", "zones"].map(|source| write(source, []));
    (synced.iter().chain(log).chain(&synced)).for_each(|command| rig.apply(command.clone()));
    rig.state.set_provisional(false);
    (rig, history)
}

fn fresh(limits: Limits) -> (Rig, Arc<History>) {
    start(Rig::unsynced(config()), (&[], &[]), limits)
}

fn restart(stored: &[u8], log: &[Command]) -> Rig {
    start(Rig::unsynced(config()), (stored, log), Limits::default()).0
}

fn file_of(history: &History) -> Vec<u8> {
    let (mut bytes, frames) = (Vec::new(), Vec::from(history.lock().frames.clone()));
    write_frames(&mut bytes, &frames, true).unwrap();
    bytes
}

fn web(address: &str) -> Command {
    write("api", [put("web", endpoints("shop/web", &[address]))])
}

fn hindsight(rig: &Rig, time: Timestamp) -> Option<Hindsight> {
    let mut past = rig.state.past()?;
    past.rewind_to(time)
        .then(|| Hindsight::new(past, &rig.pipeline(), None))
}

/// The addresses of `web.shop.svc`, or `None` before the start of the history.
fn web_at(rig: &Rig, time: Timestamp) -> Option<String> {
    let (name, qtype) = question("web.shop.svc A");
    let answer = hindsight(rig, time)?
        .explain(Question {
            name: name.as_ref(),
            qtype,
        })
        .answer;
    Some(answer.records.iter().map(|it| &it.data).join(" "))
}

#[test]
fn random_changes_are_undone_to_the_replies_that_were_sent_also_after_restarts() {
    let lines = |records: &[_]| BTreeSet::from_iter(records.iter().map(ToString::to_string));
    let mut changed = 0;
    for seed in seeds(0..4) {
        let (mut random, mut log, mut sent, mut stored) =
            (Rng::with_seed(seed), Vec::new(), Vec::new(), Vec::new());
        let names = Vec::from_iter((0..60).map(|_| {
            (
                random_name(&mut random),
                random.choice([1, 1, 12, 33]).unwrap(),
            )
        }));
        for _ in 0..3 {
            let (rig, history) = start(
                Rig::unsynced(corefile(COREFILE)),
                (&stored, &log),
                Limits::default(),
            );
            let mut paths = Paths::new(rig, 1 << 20);
            for _ in 0..25 {
                for command in (0..random.u8(1..6))
                    .map(|_| random_change(&mut random))
                    .collect_vec()
                {
                    paths.rig.apply(command.clone());
                    log.push(command);
                }
                let tcp = hickory_server::net::xfer::Protocol::Tcp;
                let ask = |(name, qtype): &(String, u16)| {
                    Message::from_vec(&paths.slow(&query(name, *qtype), tcp).unwrap()).unwrap()
                };
                let replies = Vec::from_iter(names.iter().map(ask));
                sent.push((mark(), replies));
            }
            for (time, replies) in &sent {
                let hindsight = hindsight(&paths.rig, *time).unwrap();
                for (reply, latest) in replies.iter().zip(&sent.last().unwrap().1) {
                    let asked = &reply.queries[0];
                    let name = Name::from_labels(asked.name().iter()).unwrap();
                    let then = hindsight
                        .explain(Question {
                            name: name.as_ref(),
                            qtype: asked.query_type(),
                        })
                        .answer;
                    let lower = |all: BTreeSet<String>| {
                        all.iter().map(|it| it.to_lowercase()).collect_vec()
                    };
                    assert_eq!(
                        (then.rcode, lower(lines(&then.records))),
                        (reply.metadata.response_code, lower(lines(&reply.answers))),
                        "seed {seed}: {asked} at {time}"
                    );
                    changed += usize::from(lines(&reply.answers) != lines(&latest.answers));
                }
            }
            stored = file_of(&history);
        }
    }
    assert!(changed > 500, "{changed}");
}

#[test]
fn a_names_timeline_has_the_changes_of_its_answer_with_their_objects_and_no_others() {
    let (mut rig, _) = fresh(Limits::default());
    let other = |address| put("other", endpoints("shop/other", &[address]));
    for command in [
        write(
            "api",
            [
                other("192.0.2.8"),
                put("web", endpoints("shop/web", &["192.0.2.1"])),
            ],
        ),
        write("api", [other("192.0.2.9")]),
        web("192.0.2.2"),
        write(
            "api",
            [put("z-rival", endpoints("shop/web", &["192.0.2.3"]))],
        ),
        write("api", [delete("web"), delete("z-rival"), delete("other")]),
    ] {
        mark();
        rig.apply(command);
    }
    let (name, qtype) = question("web.shop.svc A");
    let timeline = hindsight(&rig, now()).unwrap().timeline(
        (name.as_ref(), &[qtype]),
        |_| false,
        Duration::MAX,
    );
    let describe = |it: &crate::query::Alteration| {
        let objects = it
            .objects
            .iter()
            .map(|(key, how)| format!("{} {}", Operation::as_str(*how), key.id));
        format!(
            "{}: {}",
            objects.format(", "),
            it.after.records.iter().format(" ")
        )
    };
    assert_eq!(
        timeline
            .alterations
            .iter()
            .rev()
            .map(describe)
            .collect_vec(),
        [
            "add web: web.shop.svc. 5 IN A 192.0.2.1",
            "update web: web.shop.svc. 5 IN A 192.0.2.2",
            "delete web, delete z-rival: ",
        ]
    );
    assert!(timeline.earliest.records.is_empty() && !timeline.is_cut);
}

#[test]
fn the_oldest_changes_go_at_the_limit_of_bytes_and_a_time_before_the_start_has_no_answer() {
    let limits = Limits {
        bytes: 4096,
        ..Limits::default()
    };
    let (mut rig, history) = fresh(limits);
    let mut times = Vec::new();
    for number in 0..100 {
        rig.apply(web(&format!("192.0.2.{number}")));
        times.push(mark());
    }
    let (start, bytes) = history.extent(now()).unwrap();
    assert!((3500..=4096).contains(&bytes) && times[50] < start && start < times[95]);
    for (number, time) in times.into_iter().enumerate() {
        assert_eq!(
            web_at(&rig, time),
            (time >= start).then(|| format!("192.0.2.{number}"))
        );
    }
    let large = |mark: &str| write("api", [put("web", endpoints("shop/web", &[mark; 1000]))]);
    rig.apply(large("192.0.2.200"));
    let before = mark();
    rig.apply(large("192.0.2.201"));
    assert_eq!(
        [before, mark()].map(|time| web_at(&rig, time)),
        [None, Some("192.0.2.201".into())]
    );
    assert!(history.extent(now()).unwrap().1 < 200);
}

#[test]
fn changes_older_than_the_retention_go_and_the_state_that_they_left_stays_known() {
    let (mut rig, history) = fresh(Limits::default());
    (0..10).for_each(|number| rig.apply(web(&format!("192.0.2.{number}"))));
    let (applied, day) = (
        rig.state.applied(),
        Limits::default().retention.as_millis() as u64,
    );
    let later = Timestamp(now().0 + 2 * day);
    history.record(&[], (&applied.served, applied.synced), later);
    assert_eq!(history.lock().frames.len(), 1);
    assert_eq!(history.extent(later).unwrap().0, Timestamp(later.0 - day));
}

#[test]
fn a_sources_first_list_takes_no_room_and_is_undone_whole() {
    let (mut rig, history) = fresh(Limits::default());
    let before = mark();
    let many = (0..2000).map(|n| put(&format!("o{n}"), endpoints("shop/web", &["192.0.2.1"])));
    rig.apply(write("new", many));
    assert!(history.extent(now()).unwrap().1 < 400);
    let between = mark();
    rig.apply(Command::Drop(SourceId::local("new")));
    let answers = [before, between, mark()].map(|time| web_at(&rig, time).unwrap());
    assert_eq!(answers, ["", "192.0.2.1", ""]);
}

/// A log of three addresses, the time after each, and the file as it was then.
fn three_changes() -> (Vec<Command>, Vec<Timestamp>, Vec<Vec<u8>>) {
    let (mut rig, history) = fresh(Limits::default());
    let step = |command: Command| {
        rig.apply(command.clone());
        (command, mark(), file_of(&history))
    };
    ["192.0.2.1", "192.0.2.2", "192.0.2.3"]
        .map(web)
        .into_iter()
        .map(step)
        .multiunzip()
}

#[test]
fn after_a_crash_the_file_may_be_behind_the_log_or_ahead_of_it() {
    let (log, times, files) = three_changes();
    for (file, entries, expected) in [
        (2, 3, [1, 2, 3, 3]),
        (0, 3, [1, 1, 1, 3]),
        (2, 2, [1, 2, 2, 2]),
    ] {
        let rig = restart(&files[file], &log[..entries]);
        let answers =
            [times[0], times[1], times[2], mark()].map(|time| web_at(&rig, time).unwrap());
        assert_eq!(answers, expected.map(|n| format!("192.0.2.{n}")));
        // Each answer that differs from what was served then is said to be in doubt.
        let past = rig.state.past().unwrap();
        assert!((0..3).all(|at| expected[at] == at + 1 || past.restart_at(times[at]).is_some()));
    }
}

#[test]
fn a_file_that_does_not_lead_to_the_records_or_is_damaged_never_gives_a_wrong_answer() {
    let (log, times, files) = three_changes();
    let mut of_another_group = Rig::unsynced(config());
    of_another_group.apply(web("192.0.2.9"));
    let rig = start(of_another_group, (&files[2], &[]), Limits::default()).0;
    assert_eq!(
        [times[2], mark()].map(|time| web_at(&rig, time)),
        [None, Some("192.0.2.9".into())]
    );

    for at in (0..files[2].len()).step_by(7) {
        let mut changed = files[2].clone();
        changed[at] ^= 0x10;
        for file in [&changed[..], &files[2][..at]] {
            let rig = restart(file, &log);
            for (number, time) in (1..).zip(&times) {
                let is_vouched_for = rig.state.past().unwrap().restart_at(*time).is_none();
                let answer = web_at(&rig, *time).filter(|_| is_vouched_for);
                assert!(
                    answer.is_none_or(|it| it == format!("192.0.2.{number}")),
                    "byte {at}"
                );
            }
        }
    }
}

#[test]
fn a_file_of_the_first_format_is_read_whole() {
    let limits = Limits {
        retention: Duration::from_secs(u32::MAX.into()),
        ..Limits::default()
    };
    let file = include_bytes!("../../tests/cases/history-1");
    let log = ["192.0.2.1", "192.0.2.2", "192.0.2.3"].map(web);
    let rig = start(Rig::unsynced(config()), (file, &log), limits).0;
    let frames = read_frames(&file[..], limits);
    let answers = frames.iter().map(|frame| web_at(&rig, frame.at).unwrap());
    assert_eq!(
        answers.collect_vec(),
        ["", "192.0.2.1", "192.0.2.2", "192.0.2.3"]
    );
}
