//! The replies that the program has: it puts them there, counts their use, and says which to renew.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use foldhash::HashMap;

use super::Epoch;
use super::layout::{Audience, Question, Sample, reply_record};
use super::table::{Hits, Records, Table};
use crate::cache::ExportedReply;
use crate::metrics::{Exchange, Shard, Transport};
use crate::model::BlockId;
use crate::query::{Counts, Pipeline};
use crate::wire::OPT_LEN;

/// A reply that nobody has asked for in this time gives up its place.
const MAX_IDLE: Duration = Duration::from_secs(900);
/// A reply with outside names is looked up again this often while it is in use, as a UDP worker's
/// is. That keeps the names in the forwarder's cache, and finds a newer reply there.
const RECHECK: Duration = Duration::from_secs(1);
/// For this long after its end, a reply that was used is looked up again until it can be replaced.
const RENEWAL: Duration = Duration::from_secs(1);

struct Held {
    question: Question,
    series: Arc<Shard>,
    /// That of a query with EDNS.
    exchange: Exchange,
    counts: Counts,
    /// Without EDNS, and with it.
    reply_lens: [usize; 2],
    built: Instant,
    last_hit: Option<Instant>,
    expires: Option<Instant>,
}

impl Held {
    fn count(&self, hits: Hits) {
        let (series, mut exchange) = (self.series.lock(), self.exchange);
        let query_lens = [exchange.request_len - OPT_LEN, exchange.request_len];
        for (hits, query_len, reply_len) in itertools::izip!(hits, query_lens, self.reply_lens) {
            exchange.request_len = query_len;
            for _ in 0..hits {
                series.record(&exchange, Duration::ZERO);
                series.record_sent(reply_len);
            }
            self.counts.add(hits);
        }
    }

    fn is_due(&self, now: Instant) -> bool {
        let Some((expires, last_hit)) = self.expires.zip(self.last_hit) else {
            return false;
        };
        match now < expires {
            true => last_hit > self.built && now >= self.built + RECHECK,
            false => now < expires + RENEWAL,
        }
    }
}

pub struct Replies {
    table: Table<Held>,
    /// Those of one pipeline's blocks.
    series: (Weak<Pipeline>, HashMap<u16, Arc<Shard>>),
}

impl Replies {
    pub fn new(records: Records) -> Self {
        Self {
            table: Table::new(records),
            series: Default::default(),
        }
    }

    pub fn len(&self) -> usize {
        self.table.shelf.len()
    }

    fn series(&mut self, pipeline: &Arc<Pipeline>, block: BlockId) -> Arc<Shard> {
        if self.series.0.as_ptr() != Arc::as_ptr(pipeline) {
            self.series = (Arc::downgrade(pipeline), HashMap::default());
        }
        let new = || (pipeline.metrics).shard(&pipeline.series(block, Transport::Udp));
        Arc::clone(self.series.1.entry(block.0).or_insert_with(new))
    }

    pub fn put(&mut self, asked: (Question, Audience), replica: ExportedReply, epoch: &Epoch) {
        let ((question, audience), now) = (asked, Instant::now());
        let hash = question.hash(epoch.seed, audience);
        let earlier = self.table.shelf.find(hash);
        let turn = earlier.map_or(fastrand::u32(..).into(), |it| self.table.first_word(it.0));
        // A use of a reply that has since ended is no reason to renew the next one too.
        let earlier = earlier.filter(|(_, it)| it.expires.is_some_and(|end| now < end));
        let last_hit = earlier.and_then(|(_, it)| it.last_hit);
        let Some(record) = reply_record((&question, audience), &replica, (epoch.number, turn))
        else {
            return;
        };
        let (owner, length) = (question.sender.interface, replica.message.len());
        let held = Held {
            series: self.series(&epoch.pipeline, replica.exchange.block),
            exchange: replica.exchange,
            counts: replica.dependencies.counts,
            reply_lens: [length - replica.shape.opt_len, length],
            built: now,
            expires: replica.dependencies.valid_until,
            last_hit,
            question,
        };
        if let Some((earlier, hits)) = self.table.put((hash, owner), &record, held) {
            earlier.count(hits);
        }
    }

    /// Adds the program's answers to the metrics.
    pub fn count_hits(&mut self, now: Instant) {
        for (row, hits) in self.table.take_hits().filter(|(_, hits)| *hits != [0; 2]) {
            row.value.count(hits);
            (row.is_in_use, row.value.last_hit) = (true, Some(now));
        }
    }

    /// Counts one of them for `top`.
    pub fn count_sample(&self, sample: &Sample, pipeline: &Pipeline, now: Instant) {
        if let Some(row) = self.table.shelf.at(sample.place) {
            let (packet, rcode) = (row.value.question.packet(), row.value.exchange.rcode);
            pipeline.record_sample(sample.weight, (sample.client, &packet), Some(rcode), now);
        }
    }

    /// The questions to look up again, so that names in use stay in the kernel.
    pub fn due(&mut self, now: Instant) -> impl Iterator<Item = Question> {
        let all = self.table.shelf.rows_mut().map(|(_, row)| &mut row.value);
        all.filter(move |held| held.is_due(now)).map(move |held| {
            held.built = now;
            held.question.clone()
        })
    }

    pub fn forget_idle(&mut self, now: Instant) {
        let last_use = |held: &Held| held.built.max(held.last_hit.unwrap_or(held.built));
        self.table.remove(|held| now > last_use(held) + MAX_IDLE);
    }
}
