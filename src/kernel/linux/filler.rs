//! Turns the questions that the program passes on into records for it, and counts its answers.

use std::os::fd::{AsFd, BorrowedFd};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

use aya::maps::{MapData, PerCpuArray, RingBuf};

use super::Epoch;
use super::clients::{Clients, Locate};
use super::control::Control;
use super::fetcher::Fetcher;
use super::layout::{Audience, Question, Sample};
use super::program::Feeds;
use super::replies::Replies;
use crate::cache::{Rehearsal, rehearse};
use crate::kernel::metrics::Metrics;

/// One round takes at most so many of each, so that it ends soon whatever arrives.
const MAX_QUESTIONS: usize = 512;
const MAX_RENEWALS: usize = 512;
const MAX_SAMPLES: usize = 16_384;

/// How often answers are counted.
pub const COUNTING: Duration = Duration::from_millis(100);
/// How often clients' routes are looked up again, and idle replies are removed.
const REVIEW: Duration = Duration::from_secs(10);

pub struct CacheFiller {
    questions: RingBuf<MapData>,
    samples: RingBuf<MapData>,
    totals: PerCpuArray<MapData, [u64; 2]>,
    clients: Clients,
    replies: Replies,
    fetcher: Fetcher,
    metrics: Metrics,
    counted: Instant,
    reviewed: Instant,
}

impl CacheFiller {
    pub fn new(feeds: Feeds, seed: u64, locate: Locate, metrics: Metrics) -> Self {
        Self {
            questions: feeds.questions,
            samples: feeds.samples,
            totals: feeds.totals,
            clients: Clients::new(feeds.clients, locate),
            replies: Replies::new(feeds.replies),
            fetcher: Fetcher::new(seed, metrics.fetches.clone()),
            counted: Instant::now(),
            reviewed: Instant::now(),
            metrics,
        }
    }

    /// It is readable while there are questions.
    pub fn bell(&self) -> BorrowedFd<'_> {
        self.questions.as_fd()
    }

    pub fn is_fetching(&self) -> bool {
        self.fetcher.is_busy()
    }

    pub fn round(&mut self, epoch: &Epoch, control: &Control) {
        // A hit in the forwarder's cache may start a prefetch.
        let (now, _context) = (Instant::now(), epoch.runtime.enter());
        // First, as a sample names its reply by a place that learning may give to another.
        for _ in 0..MAX_SAMPLES {
            let Some(sample) = self.samples.next().and_then(|it| Sample::read(&it)) else {
                break;
            };
            self.replies.count_sample(&sample, &epoch.pipeline, now);
        }
        control.sample_by(epoch.pipeline.metrics.top.weight(now));

        let mut asked = self.fetcher.landed(now);
        if now >= self.counted + COUNTING {
            self.count(now);
            let due = self.replies.due(now).take(MAX_RENEWALS);
            asked.extend(due.map(|question| (question, 0)));
        }
        let passed = std::iter::from_fn(|| Question::read(&self.questions.next()?));
        asked.extend(passed.take(MAX_QUESTIONS).map(|question| (question, 0)));
        for each in asked {
            if catch_unwind(AssertUnwindSafe(|| self.learn(each, epoch))).is_err() {
                epoch.pipeline.metrics.panics.inc();
            }
        }
        if now >= self.reviewed + REVIEW {
            self.reviewed = now;
            self.clients.review(epoch);
            self.replies.forget_idle(now);
        }
        self.metrics.clients.set(self.clients.len() as i64);
        self.metrics.replies.set(self.replies.len() as i64);
    }

    fn learn(&mut self, (question, fetches): (Question, u8), epoch: &Epoch) {
        let (pipeline, snapshot) = (&epoch.pipeline, epoch.pipeline.store.snapshot());
        let met = self.clients.meet(question.sender, epoch, &snapshot);
        let Some((client, audiences)) = met.filter(|(_, all)| *all != [Audience::NONE; _]) else {
            return;
        };
        let (packet, from) = (question.packet(), (question.sender.address, 0).into());
        match rehearse(
            pipeline,
            (&snapshot, Instant::now()),
            (&packet, from),
            client,
        ) {
            Rehearsal::Ready(replica) => {
                let audience = audiences[replica.reach as usize];
                if audience != Audience::NONE {
                    self.replies.put((question, audience), *replica, epoch);
                }
            }
            Rehearsal::Lacks(lack) => self
                .fetcher
                .start((question, fetches), lack, &epoch.runtime),
            Rehearsal::Unfit => {}
        }
    }

    /// Brings the metrics up to date with the program's counts.
    pub fn count(&mut self, now: Instant) {
        self.counted = now;
        let Ok(by_cpu) = self.totals.get(&0, 0) else {
            return;
        };
        let (counters, total) = (&self.metrics.queries, |at: usize| {
            by_cpu.iter().map(|counts| counts[at]).sum::<u64>()
        });
        let news = [0, 1].map(|at| total(at).saturating_sub(counters[at].get()));
        // Before the total, so that whoever sees that finds its answers in the other series.
        if news[0] > 0 {
            self.replies.count_hits(now);
        }
        (counters.iter().zip(news)).for_each(|(counter, new)| counter.inc_by(new));
    }
}
