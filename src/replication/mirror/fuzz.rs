//! The readers of a mirror's stream, behind checksums that are right.

use std::time::{Duration, Instant};

use super::claim::{Claim, RunId, Transit};
use super::parent::{Copy, Effect};
use super::stream::{Frame, Mark, Request};
use super::{Answers, Question};
use crate::model::{Command, Records, SourceId, encode};
use crate::replication::peer::message;

/// All that a mirror works out from a claim.
fn believe(claim: Claim) {
    let (mut transit, now) = (Transit::default(), Instant::now());
    for sent_at in [Duration::ZERO, claim.sent_at, claim.sent_at / 2] {
        assert!(transit.undelayed(sent_at, now) <= now);
    }
    let (mut claim, source) = (claim.aged(Duration::from_secs(1)), SourceId::local("api"));
    claim.sum_up([&source].into_iter());
    std::hint::black_box([None, Some(&source)].map(|it| claim.is_current(it)));
}

/// What the frame would have a mirror apply. The bytes are also read as what a mirror sends.
pub fn read_frame(body: &[u8]) -> Option<Vec<Command>> {
    let bytes = message::with_checksum(body);
    drop(message::open::<Request>(&bytes));
    drop(message::open::<Answers>(&bytes));
    if let Ok(Effect::Claim(claim)) = Copy(Records::default()).take(message::open(&bytes).ok()?) {
        believe(*claim);
    }
    // No fuzzer finds a mark's digest, so the records count whatever that is.
    Some(match message::open(&bytes).ok()? {
        Frame::Part(batch) => vec![Command::Write(batch)],
        Frame::Step(commands, _) => commands,
        Frame::Level(heads, _) => heads.into_iter().map(Command::Write).collect(),
        _ => Vec::new(),
    })
}

/// Frames that carry these commands, and one of each other kind.
pub fn frames(commands: Vec<Command>) -> Vec<Vec<u8>> {
    let (age, source) = (Some(Duration::from_millis(20)), SourceId::local("api"));
    let claim = Claim {
        node: "a".into(),
        path: vec![RunId::random()],
        log: age,
        apart: [(source.clone(), age)].into(),
        covered: [source].into(),
        ..Claim::default()
    };
    let mut frames = vec![
        Frame::Claim(claim.into()),
        Frame::Refusal("it is full".into()),
        Frame::Snapshot,
        Frame::Ask(Question::new("top")),
    ];
    for command in commands {
        if let Command::Write(batch) = &command {
            let level = Frame::Level(vec![batch.clone()], Mark::default());
            frames.extend([Frame::Part(batch.clone()), level]);
        }
        frames.push(Frame::Step(vec![command], Mark::default()));
    }
    frames.iter().map(encode).collect()
}
