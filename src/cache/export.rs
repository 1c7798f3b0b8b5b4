//! A reply for a cache outside this process, which can check stamps and count TTLs down but cannot
//! look anything up.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use hickory_server::proto::op::ResponseCode;

use super::plain_query::PlainQuery;
use super::template::{Shape, Template};
use crate::metrics::Exchange;
use crate::model::NameRef;
use crate::query::{
    CacheMisses, ClientInfo, Context, Dependencies, Outlook, Pipeline, Question, Reach,
};
use crate::store::Snapshot;
use crate::wire;

/// Every client takes a message of this size, so a replica is never cut.
pub const MAX_REPLICA_BYTES: usize = 512;
const SECOND: Duration = Duration::from_secs(1);

pub struct ExportedReply {
    /// The reply to the rehearsed query.
    pub message: Vec<u8>,
    pub shape: Shape,
    pub exchange: Exchange,
    pub reach: Reach,
    pub dependencies: Dependencies,
    /// Where the TTLs are that lose one for each second since `counts_from`.
    pub countdowns: Vec<usize>,
    pub counts_from: Instant,
}

pub enum Rehearsal {
    Ready(Box<ExportedReply>),
    Lacks(CacheMisses),
    /// Such a query must come to a socket, at least for now.
    Unfit,
}

/// All that one rehearsal and its later versions share.
struct Stage<'a> {
    pipeline: &'a Pipeline,
    snapshot: &'a Snapshot<'a>,
    client: ClientInfo<'a>,
    from: SocketAddr,
    query: PlainQuery<'a>,
}

/// A replica that lasts until its TTLs first count down, and what comes after that.
struct Take(ExportedReply, Option<Outlook>, Option<Instant>);

/// Prepares the reply to `packet`, which has its name in lower case and an OPT record. `client` is
/// the one at `from`, and has nothing of the query yet.
pub fn rehearse(
    pipeline: &Pipeline,
    (snapshot, now): (&Snapshot<'_>, Instant),
    (packet, from): (&[u8], SocketAddr),
    client: ClientInfo<'_>,
) -> Rehearsal {
    let synced = snapshot.reader().synced();
    let is_settled = synced.services && synced.zones && !synced.is_provisional;
    let Some(query) = PlainQuery::parse(packet).filter(|_| is_settled) else {
        return Rehearsal::Unfit;
    };
    let stage = Stage {
        client: query.sent_by(client, from),
        pipeline,
        snapshot,
        from,
        query,
    };
    let Take(mut replica, outlook, deadline) = match stage.take(now, None) {
        Ok(take) => take,
        Err(lack) => return lack.map_or(Rehearsal::Unfit, Rehearsal::Lacks),
    };
    if let Some(outlook) = outlook {
        let (ticks, countdowns) = stage.foresee(&replica, &outlook, now);
        let end = outlook.next_tick + SECOND * ticks;
        replica.dependencies.valid_until = Some(deadline.map_or(end, |other| other.min(end)));
        replica.counts_from = outlook.next_tick.checked_sub(SECOND).unwrap_or(now);
        replica.countdowns = countdowns;
    }
    Rehearsal::Ready(Box::new(replica))
}

impl Stage<'_> {
    fn take(&self, now: Instant, earlier: Option<&Outlook>) -> Result<Take, Option<CacheMisses>> {
        let Self {
            pipeline, query, ..
        } = self;
        let name = NameRef::from_wire(query.name).ok_or(None)?;
        let qtype = query.qtype.into();
        let context = Context::rehearsal(pipeline, (self.snapshot, now), &self.client, earlier);
        let answer = context.resolve(Question { name, qtype });
        let block = context.block();
        if (pipeline.block(block)).is_some_and(|it| it.observers_of(name).next().is_some()) {
            return Err(None);
        }
        context.finished()?;
        let dependencies = context.dependencies();
        let says_what_exists = [ResponseCode::NoError, ResponseCode::NXDomain]
            .contains(&answer.rcode)
            && !answer.is_dropped
            && !answer.is_truncated;
        if !says_what_exists || !dependencies.is_valid_at(now) {
            return Err(None);
        }
        let reach = Reach::of(pipeline, answer.rcode, &dependencies).ok_or(None)?;
        let (question, block) = (Question { name, qtype }, (block, pipeline.options(block)));
        let template = Template::build(question, block, &self.client, answer, context.cache_use());
        let room = MAX_REPLICA_BYTES - wire::HEADER_LEN - query.question.len();
        let template = template.filter(|it| it.len() <= room).ok_or(None)?;
        let mut message = Vec::new();
        let replica = ExportedReply {
            exchange: template.replay(0, (query, self.from), &mut message),
            shape: template.form.shape(),
            countdowns: Vec::new(),
            counts_from: now,
            message,
            reach,
            dependencies,
        };
        Ok(Take(replica, context.outlook(), context.deadline()))
    }

    /// For how many seconds nothing changes but some TTLs, and where those are. Plugins cap and
    /// merge TTLs, so only another lookup at the later time can tell.
    fn foresee(&self, first: &ExportedReply, outlook: &Outlook, now: Instant) -> (u32, Vec<usize>) {
        let halves = std::iter::successors(Some(outlook.ticks), |ticks| Some(ticks / 2));
        let mut tries = halves.take_while(|ticks| *ticks > 0);
        let found = tries.find_map(|ticks| {
            let Take(last, ..) = self.take(now + SECOND * ticks, Some(outlook)).ok()?;
            Some((ticks, countdowns(&first.message, last.message, ticks)?))
        });
        found.unwrap_or_default()
    }
}

/// Where the TTLs are that have lost `ticks`. It is `None` if anything else differs.
fn countdowns(first: &[u8], mut last: Vec<u8>, ticks: u32) -> Option<Vec<usize>> {
    let mut places = Vec::new();
    for record in wire::records(first) {
        let at = wire::ttl_place(first, record.start)?;
        let (before, after) = (first.get(at..)?.first_chunk()?, last.get_mut(at..at + 4)?);
        if u32::from_be_bytes(*before)
            .wrapping_sub(ticks)
            .to_be_bytes()
            == *after
        {
            after.copy_from_slice(before);
            places.push(at);
        }
    }
    (first == last).then_some(places)
}
