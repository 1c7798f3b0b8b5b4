//! A lookup that is made ahead of a client's query. It is neither counted nor logged, and never waits.

use std::sync::Arc;
use std::time::Instant;

use super::upstream::Fetches;
use super::{ClientInfo, Context, Pace, Pipeline};
use crate::forward::Forwarder;
use crate::store::Snapshot;

/// A rehearsal gives up after this many names and records. Only small replies are worth one.
const MAX_WORK: usize = 256;

/// The outside names that a rehearsal needs and the forwarder lacks.
pub struct CacheMisses(Arc<Forwarder>, Fetches);

impl CacheMisses {
    /// Returns whether the forwarder has kept them all, so that another rehearsal gets further.
    pub async fn fetch(self) -> bool {
        self.1.warm(&self.0).await
    }
}

/// What time will do to an answer that has outside names.
pub struct Outlook {
    /// When its TTLs next count down.
    pub next_tick: Instant,
    /// How often they do so in all before an upstream may be asked again.
    pub ticks: u32,
    replies: Fetches,
}

impl<'a> Context<'a> {
    /// With `earlier`, the lookup has that one's outside names, as they will be at the time `now`.
    pub fn rehearsal(
        pipeline: &'a Pipeline,
        (snapshot, now): (&'a Snapshot<'a>, Instant),
        client: &'a ClientInfo<'a>,
        earlier: Option<&Outlook>,
    ) -> Self {
        let mut context = Self::new(pipeline, (snapshot, now), client, Pace::Handler);
        (context.is_rehearsal, context.may_wait) = (true, false);
        context.quick_work = MAX_WORK;
        if let Some(earlier) = earlier {
            context.fetches = earlier.replies.clone().into();
        }
        context
    }

    /// Fails if the lookup is unfinished, with what would let it go on, if anything would.
    pub fn finished(&self) -> Result<(), Option<CacheMisses>> {
        if !self.is_unfinished() {
            return Ok(());
        }
        let fetches = Some(self.fetches.take()).filter(Fetches::has_missing);
        let lack = self.pipeline.forwarder.clone().zip(fetches);
        Err(lack.map(|(forwarder, fetches)| CacheMisses(forwarder, fetches)))
    }

    pub fn outlook(&self) -> Option<Outlook> {
        let (next_tick, replies) = (self.next_tick.get()?, self.fetches.borrow().clone());
        Some(Outlook {
            next_tick,
            ticks: replies.steady_seconds(self.pipeline.forwarder.as_ref()?, self.now),
            replies,
        })
    }

    /// When the answer ends for any other reason than its outside names.
    pub fn deadline(&self) -> Option<Instant> {
        self.valid_until.get()
    }
}
