//! The real program and its learner over a test's store. The program is attached to nothing, and
//! runs once for each frame that it is given.

use std::sync::Arc;
use std::time::{Duration, Instant};

use aya::programs::{TestRun, TestRunOptions};
use hickory_server::net::xfer::Protocol;

use super::frame;
use crate::kernel::linux::filler::CacheFiller;
use crate::kernel::linux::interfaces::Location;
use crate::kernel::linux::program::Program;
use crate::kernel::linux::{Control, Epoch, LEASE};
use crate::kernel::metrics::Metrics;
use crate::testing::paths::Paths;
use crate::wire;

const NEXT: u32 = u32::MAX;
const REDIRECT: u32 = 7;
/// Only upstreams give longer TTLs than this in these tests.
const MAX_OWN_TTL: u32 = 90_000;

pub struct Probe {
    program: Program,
    control: Control,
    learner: CacheFiller,
    pub(super) metrics: Metrics,
    /// How many of the replies that were compared had TTLs that count down.
    pub relayed: usize,
}

impl Probe {
    pub fn new(paths: &Paths) -> Self {
        Self::with_proof(paths, true)
    }

    /// `is_proven` says whether routes lead back to the senders.
    pub(super) fn with_proof(paths: &Paths, is_proven: bool) -> Self {
        let (program, maps) = Program::load(&frame::services()).unwrap();
        assert!(paths.rig.store.copy_stamps_to(Box::new(maps.stamps)));
        let metrics = Metrics::register(&prometheus::Registry::new()).unwrap();
        let location = Location {
            is_proven,
            is_behind_veth: false,
        };
        let locate = Box::new(move |_| Some(location));
        Self {
            learner: CacheFiller::new(maps.feeds, maps.control.seed(), locate, metrics.clone()),
            control: maps.control,
            relayed: 0,
            program,
            metrics,
        }
    }

    /// The frame that the program sends back. If there is none, it must have changed nothing.
    #[track_caller]
    pub(super) fn run(&mut self, frame: &[u8]) -> Option<Vec<u8>> {
        self.control.lease_until(Instant::now() + LEASE);
        let mut out = vec![0; 2048];
        let options = TestRunOptions {
            data_in: Some(frame),
            data_out: Some(&mut out),
            ..TestRunOptions::new()
        };
        let result = self.program.entry().unwrap().test_run(options).unwrap();
        out.truncate(result.data_size_out as usize);
        if result.return_value == REDIRECT {
            return Some(out);
        }
        assert_eq!((result.return_value, &*out), (NEXT, frame));
        None
    }

    /// Returns once the learner has done all that it can with the queries so far.
    pub(super) fn learn(&mut self, paths: &Paths) {
        let epoch = Epoch {
            number: self.control.epoch(),
            seed: self.control.seed(),
            pipeline: Arc::clone(&paths.pipeline),
            runtime: paths.rig.runtime().handle().clone(),
        };
        self.learner.round(&epoch, &self.control);
        while self.learner.is_fetching() {
            let pause = async { tokio::time::sleep(Duration::from_millis(1)).await };
            paths.rig.runtime().block_on(pause);
            self.learner.round(&epoch, &self.control);
        }
    }

    /// The program's reply to the current client, with what it knows now.
    #[track_caller]
    pub(super) fn ask(&mut self, paths: &Paths, packet: &[u8]) -> Option<Vec<u8>> {
        let reply = self.run(&frame::query(paths.client, packet))?;
        Some(frame::message_in(&reply, paths.client))
    }

    /// The same, once it has had the chance to learn it.
    #[track_caller]
    pub(super) fn ask_twice(&mut self, paths: &Paths, packet: &[u8]) -> Option<Vec<u8>> {
        self.ask(paths, packet).or_else(|| {
            self.learn(paths);
            self.ask(paths, packet)
        })
    }

    /// Returns whether the program has a reply, which must be the handler's.
    #[track_caller]
    pub fn agrees(&mut self, paths: &Paths, packet: &[u8], context: &str) -> bool {
        let began = Instant::now();
        let Some(own) = self.ask_twice(paths, packet) else {
            return false;
        };
        let reference = paths.slow(packet, Protocol::Udp).expect(context);
        let [(own, own_ttls), (reference, ttls)] = [own, reference].map(normalised);
        assert_eq!(own, reference, "{context}");
        let slack = 1 + began.elapsed().as_secs() as u32;
        let is_close = |(own, other): (&u32, &u32)| own.abs_diff(*other) <= slack;
        assert!(own_ttls.iter().zip(&ttls).all(is_close), "{context}");
        self.relayed += usize::from(!ttls.is_empty());
        true
    }
}

/// A message with its last answers in order if they are addresses, and apart from it the TTLs that
/// may count down between two replies.
fn normalised(mut message: Vec<u8>) -> (Vec<u8>, Vec<u32>) {
    let (records, mut ttls) = (Vec::from_iter(wire::records(&message)), Vec::new());
    for record in &records {
        let at = wire::ttl_place(&message, record.start).unwrap();
        let ttl = u32::from_be_bytes(*message[at..].first_chunk().unwrap());
        if ttl > MAX_OWN_TTL {
            ttls.push(ttl);
            message[at..at + 4].fill(0xff);
        }
    }
    let answers = &records[..wire::read_u16(&message, wire::ANCOUNT).unwrap().into()];
    let is_address = |at: usize| matches!(wire::type_at(&message, at), Some(1 | 28));
    let last_set = answers.chunk_by(|a, b| message[a.start..][..4] == message[b.start..][..4]);
    if let Some([first, .., last]) = last_set.last().filter(|set| is_address(set[0].start)) {
        let set = &mut message[first.start..last.end];
        let mut sorted = Vec::from_iter(set.chunks(first.len()));
        sorted.sort();
        let sorted = sorted.concat();
        set.copy_from_slice(&sorted);
    }
    (message, ttls)
}
