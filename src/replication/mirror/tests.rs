//! What a parent serves, through its steps and a mirror's copy, without a network.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use fastrand::Rng;

use super::parent::{Copy, Effect, FollowError};
use super::steps::{Count, Steps};
use super::stream::Frame;
use crate::model::{Batch, Command, Records, SourceId, SourceVersion, Timestamp};
use crate::replication::peer::message;
use crate::state::{Expected, Origin, State};
use crate::store::{Domains, Moment};
use crate::testing::random::{random_change, seeds};
use crate::testing::{endpoints, put, write};

fn parent() -> (Arc<State>, Arc<Mutex<Steps>>) {
    let (state, steps) = (State::new(Expected::default()), Arc::default());
    let shared: Arc<Mutex<Steps>> = Arc::clone(&steps);
    state.relay_to(move |shown| _ = shared.lock().unwrap().add(shown, true, Instant::now()));
    state.log_feed().apply(0, None, true);
    (state, steps)
}

fn frames_after(steps: &Steps, sent: &mut Count) -> Vec<Frame> {
    let mut all = Vec::new();
    while *sent < steps.count {
        let frames = steps.take_after(sent).unwrap();
        all.extend(frames.iter().map(|it| message::open(&it[4..]).unwrap()));
    }
    all
}

fn batches(records: &Records) -> Vec<Batch> {
    records.to_batches().collect()
}

#[test]
fn a_mirror_serves_what_its_parent_does_also_while_that_detaches_and_rejoins() {
    for seed in seeds(0..2) {
        let (mut random, (parent, steps)) = (Rng::with_seed(seed), parent());
        let (mirror, feed) = (State::new(Expected::default()), parent.log_feed());
        let (mut copy, mut sent) = (Copy(Records::default()), steps.lock().unwrap().count);
        for index in 1..600 {
            match (random_change(&mut random), random.u8(..20)) {
                (Command::Write(batch), 0) => {
                    let from = parent.applied().served.version(&batch.source);
                    assert!(parent.write_alone(batch, from));
                }
                (_, 1) => parent.rejoin(&parent.own_sources()),
                (command, _) => feed.apply(index, Some(command), true),
            }
            for frame in frames_after(&steps.lock().unwrap(), &mut sent) {
                let Effect::Changed(deltas, origin) = copy.take(frame).unwrap() else {
                    panic!("seed {seed}: no step");
                };
                mirror.follow(copy.0.clone(), deltas, origin);
            }
            let [theirs, ours] = [&parent, &mirror].map(|it| batches(&it.applied().served));
            assert_eq!(ours, theirs, "seed {seed}, step {index}");
            let [theirs, ours] = [&parent, &mirror].map(|it| it.store().inventory().revision());
            assert_eq!(ours, theirs, "seed {seed}, step {index}");
        }
    }
}

fn web(address: &str) -> Command {
    write("api", [put("web", endpoints("shop/web", &[address]))])
}

#[test]
fn any_parent_goes_on_from_records_that_it_has_lately_served_and_from_no_older_ones() {
    let ((parent, steps), mut digests) = (parent(), Vec::new());
    for index in 1..=3 {
        let command = web(&format!("192.0.2.{index}"));
        parent.log_feed().apply(index, Some(command), true);
        digests.push(parent.applied().served.digest());
    }
    let mut steps = steps.lock().unwrap();
    let missing = |steps: &Steps, at: usize| {
        let mut sent = steps.find(digests[at])?;
        Some(frames_after(steps, &mut sent).len())
    };
    assert_eq!([0, 2].map(|at| missing(&steps, at)), [Some(2), Some(0)]);
    steps.forget_old(Instant::now() + Duration::from_secs(61));
    assert_eq!([0, 2].map(|at| missing(&steps, at)), [None, Some(0)]);
}

#[test]
fn a_follower_that_takes_nothing_costs_its_parent_a_bounded_number_of_steps() {
    let (parent, steps) = parent();
    let stalled = steps.lock().unwrap().count;
    let large = |index: u64| {
        let id = format!("{index}{}", "x".repeat(1 << 20));
        write("api", [put(&id, endpoints("shop/web", &["192.0.2.1"]))])
    };
    let holds_all = |after| {
        let mut steps = steps.lock().unwrap();
        steps.forget_old(Instant::now() + Duration::from_secs(after));
        steps.holds_all_after(stalled)
    };
    (1..=7).for_each(|index| parent.log_feed().apply(index, Some(large(index)), true));
    assert!(holds_all(11));
    parent.log_feed().apply(8, Some(large(8)), true);
    assert!(!holds_all(11));
}

#[test]
fn a_step_that_does_not_give_the_parents_records_is_refused() {
    let (parent, steps) = parent();
    let mut sent = steps.lock().unwrap().count;
    parent.log_feed().apply(1, Some(web("192.0.2.1")), true);
    let mut other = Records::default();
    other.apply(write("api", [put("db", endpoints("shop/db", &[]))]));
    let step = frames_after(&steps.lock().unwrap(), &mut sent).remove(0);
    assert!(matches!(Copy(other).take(step), Err(FollowError::Diverged)));
}

#[test]
fn a_new_parents_source_is_served_only_if_it_is_known_to_be_as_new() {
    let records = |address, version: Option<u64>| {
        let (mut records, Command::Write(batch)) = (Records::default(), web(address)) else {
            unreachable!()
        };
        records.apply(Command::Write(Batch {
            synced_at: Some(Timestamp(1)),
            version: version.map(SourceVersion),
            ..batch
        }));
        records
    };
    let origin = |history, index| Origin {
        moment: Moment { history, index },
        domains: Domains::Whole,
    };
    let (old, new) = ("192.0.2.1", "192.0.2.2");
    for (own_version, theirs, at, is_held) in [
        (Some(5), records(new, Some(6)), origin(2, 0), false),
        (Some(5), records(new, Some(4)), origin(2, 99), true),
        (Some(5), records(old, Some(4)), origin(2, 0), false),
        (Some(5), Records::default(), origin(2, 0), true),
        // A later entry of the same log counts, also if etcd was restored.
        (Some(5), records(new, Some(4)), origin(1, 11), false),
        (None, records(new, None), origin(1, 9), true),
        (None, records(new, None), origin(2, 99), true),
    ] {
        let (mirror, own) = (State::new(Expected::default()), records(old, own_version));
        mirror.adopt(own.clone(), origin(1, 10));
        mirror.adopt(theirs.clone(), at);
        let (applied, expected) = (mirror.applied(), if is_held { own } else { theirs });
        assert_eq!(batches(&applied.served), batches(&expected), "{at:?}");
        assert_eq!(applied.held().eq([&SourceId::local("api")]), is_held);
    }
}
