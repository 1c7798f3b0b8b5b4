//! All that one listener answers from, and the waiting that a lookup itself never does.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::{Arc, LazyLock, OnceLock};
use std::time::{Duration, Instant};

use hickory_server::net::xfer::Protocol;
use hickory_server::proto::op::ResponseCode;
use tokio::time::timeout_at;

use super::networks::Classes;
use super::{
    Answer, Block, BlockOptions, Cause, ClientInfo, ClientPolicy, Context, Counts, Pace, Progress,
    Question, Sent, Step,
};
use crate::cost::Costs;
use crate::forward::Forwarder;
use crate::lane::{Lane, LaneError};
use crate::listen::Scheme;
use crate::metrics::{CacheUse, DnsMetrics, Responder, SharedSeries, Transport, server_label};
use crate::model::{BlockId, NameRef};
use crate::store::Store;

/// How many costly queries may wait, and for how long. A client has given up on most by then.
const MAX_COSTLY: usize = 1024;
const MAX_COSTLY_WAIT: Duration = Duration::from_secs(3);
const MAX_LANE_THREADS: usize = 4;
/// The slow lane leaves a core to the other queries, if there are two.
static LANE_THREADS: LazyLock<usize> = LazyLock::new(|| {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    (cores - 1).clamp(1, MAX_LANE_THREADS)
});
/// The `server` label in a program that has its own listeners.
pub const EMBEDDED_SERVER: &str = "embedded";
/// All explanations share one client's turns, since whoever asks for one chooses its client.
const EXPLAINER: IpAddr = IpAddr::V4(Ipv4Addr::UNSPECIFIED);
/// An upstream's CNAME record can lead to one of our names, and that to another outside name. Each
/// `forward` that hands a name to the next takes one more.
const MAX_FETCHES: usize = 10;
/// How long a query waits for records that a restart has yet to load. Resolvers give up after 5 s.
const MAX_LOADING_WAIT: Duration = Duration::from_secs(4);

pub struct Pipeline {
    pub store: Arc<Store>,
    /// It is `None` if no block has an upstream.
    pub forwarder: Option<Arc<Forwarder>>,
    pub metrics: Arc<DnsMetrics>,
    pub clients: Arc<ClientPolicy>,
    blocks: Vec<Arc<Block>>,
    /// Some block takes only the queries that its view chooses.
    pub(super) has_views: bool,
    pub(super) network_classes: Classes,
    /// It stays empty in a program that has its own listeners.
    pub listener: OnceLock<SocketAddr>,
    pub scheme: OnceLock<Scheme>,
    pub costs: Costs,
    pub slow_lane: Lane,
    /// Its store is a copy from the history, and its lookups are for no client's query.
    pub(super) is_past: bool,
}

/// Why a lane did not finish a lookup, and whom its answer would have been counted for.
struct Unfinished(LaneError, Option<Responder>, BlockId);

/// A final answer.
pub struct Resolution {
    pub answer: Answer<'static>,
    /// The server block that took the question.
    pub block: BlockId,
    counts: Counts,
    /// It is `None` if no upstream had a part in the answer.
    pub cache: Option<CacheUse>,
    /// It is empty unless the lookup was for [`Pipeline::explain`].
    pub steps: Vec<Step>,
}

impl Resolution {
    /// An answer that no plugin gave.
    pub fn new(answer: Answer<'static>, block: BlockId) -> Self {
        Self {
            answer,
            block,
            counts: Counts::default(),
            cache: None,
            steps: Vec::new(),
        }
    }
}

impl Pipeline {
    pub fn new(
        blocks: Vec<Arc<Block>>,
        store: Arc<Store>,
        forwarder: Option<Arc<Forwarder>>,
        clients: Arc<ClientPolicy>,
        metrics: Arc<DnsMetrics>,
    ) -> Arc<Self> {
        Arc::new(Self::assemble(blocks, store, forwarder, clients, metrics))
    }

    /// The same plugins over a store from the history. No name is forwarded.
    pub(super) fn over_past(&self, store: Arc<Store>) -> Arc<Self> {
        let (clients, metrics) = (Arc::clone(&self.clients), Arc::clone(&self.metrics));
        Arc::new(Self {
            listener: self.listener.clone(),
            scheme: self.scheme.clone(),
            is_past: true,
            ..Self::assemble(self.blocks.clone(), store, None, clients, metrics)
        })
    }

    fn assemble(
        blocks: Vec<Arc<Block>>,
        store: Arc<Store>,
        forwarder: Option<Arc<Forwarder>>,
        clients: Arc<ClientPolicy>,
        metrics: Arc<DnsMetrics>,
    ) -> Self {
        let options = blocks.iter().map(|block| &block.options);
        Self {
            is_past: false,
            has_views: options.clone().any(|each| each.view.is_some()),
            network_classes: Classes::new(options.flat_map(|each| &each.networks)),
            listener: OnceLock::new(),
            scheme: OnceLock::new(),
            store,
            forwarder,
            metrics,
            clients,
            blocks,
            costs: Costs::new(),
            slow_lane: Lane::with_patience(*LANE_THREADS, MAX_COSTLY, MAX_COSTLY_WAIT),
        }
    }

    pub fn blocks(&self) -> impl Iterator<Item = &Block> {
        self.blocks.iter().map(Arc::as_ref)
    }

    pub fn block_count(&self) -> usize {
        self.blocks.len()
    }

    pub fn block(&self, id: BlockId) -> Option<&Block> {
        self.blocks.get(usize::from(id.0)).map(Arc::as_ref)
    }

    pub fn options(&self, id: BlockId) -> &BlockOptions {
        (self.block(id)).map_or(BlockOptions::USUAL, |block| &block.options)
    }

    pub fn server_label(&self) -> String {
        let listener = self.listener.get().copied();
        let scheme = self.scheme.get().copied().unwrap_or_default();
        listener.map_or(EMBEDDED_SERVER.into(), |it| server_label(scheme, it))
    }

    /// The series that count a block's queries.
    pub fn series(&self, id: BlockId, transport: Transport) -> SharedSeries {
        let (block, view) = (self.block(id), self.options(id).view_name());
        let zone = block.map_or("dropped".into(), |block| block.zone.to_string());
        let plugins = Vec::from_iter(block.into_iter().flat_map(Block::plugin_names));
        (self.metrics).series([&self.server_label(), &zone, view], &plugins, transport)
    }

    /// The blocks whose zones are around `name`, in the order of the Corefile.
    pub(super) fn blocks_around(
        &self,
        name: NameRef<'_>,
    ) -> impl Iterator<Item = (BlockId, &Block)> {
        let all = (0..).map(BlockId).zip(self.blocks.iter().map(Arc::as_ref));
        all.filter(move |(_, block)| name.is_in(&block.zone))
    }

    pub(super) fn no_block(&self) -> BlockId {
        BlockId(self.blocks.len() as u16)
    }

    /// The block with the most specific zone around `name`, whatever its view says. Of several, it
    /// is the last, as only that can be without a view.
    pub fn block_of(&self, name: NameRef<'_>) -> BlockId {
        let around = self.blocks_around(name);
        let closest = around.max_by_key(|(_, block)| block.zone.as_ref().wire().len());
        closest.map_or(self.no_block(), |(id, _)| id)
    }

    /// Shows one of our replies to the plugins of its block that observe them.
    pub fn observe(
        &self,
        block: BlockId,
        (client, server, protocol): (SocketAddr, Option<SocketAddr>, Protocol),
        [query, reply]: [&[u8]; 2],
        started: Instant,
    ) {
        for observer in self.block(block).iter().flat_map(|block| &block.observers) {
            observer.observe(&Sent {
                client,
                server,
                protocol,
                query,
                reply,
                started,
                pods: self.clients.watches_pods.then_some(&self.store),
            });
        }
    }

    /// The final answer to a question. `progress` is what an attempt on a UDP worker left, if any.
    pub async fn resolve(
        self: &Arc<Self>,
        question: Question<'_>,
        client: &ClientInfo<'_>,
        progress: Progress,
    ) -> Resolution {
        let turns = (&self.slow_lane, client.address);
        match self.finish(question, client, progress, turns).await {
            Ok(resolution) => {
                resolution.counts.add_up();
                resolution
            }
            // The caller counts panics, wherever they happen.
            Err(Unfinished(LaneError::Panicked, ..)) => std::panic::resume_unwind(Box::new(())),
            Err(Unfinished(LaneError::Full, responder, block)) => {
                let responder = responder.unwrap_or(Responder::Nobody);
                let refusal = Answer::failure(responder, ResponseCode::Refused);
                Resolution::new(refusal.because(Cause::BUSY), block)
            }
        }
    }

    /// The same lookup with its steps. Those may read every object, so it runs on `lane`.
    pub async fn explain(
        self: &Arc<Self>,
        question: Question<'_>,
        client: &ClientInfo<'_>,
        lane: &Lane,
    ) -> Result<Resolution, LaneError> {
        let progress = Progress {
            is_costly: true,
            is_traced: true,
            ..Progress::default()
        };
        let outcome = self.finish(question, client, progress, (lane, EXPLAINER));
        let mut resolution = outcome.await.map_err(|Unfinished(error, ..)| error)?;
        resolution.answer.decode_records();
        Ok(resolution)
    }

    /// The lookup moves to the lane and waits for its pod at most once each, and fetches at most
    /// [`MAX_FETCHES`] times. Each attempt starts afresh, so that the cluster's part of the answer is
    /// as of the last one.
    async fn finish(
        self: &Arc<Self>,
        question: Question<'_>,
        client: &ClientInfo<'_>,
        mut progress: Progress,
        (lane, turns_of): (&Lane, IpAddr),
    ) -> Result<Resolution, Unfinished> {
        let (mut fetches, mut is_on_lane, mut waits_since) = (0, false, None);
        let (mut loading_since, mut reconsidered) = (None, None::<Box<ClientInfo<'_>>>);
        loop {
            if let Some(lack) = progress.lack.take() {
                // The last attempt took what it lacked for absent, and may have gone astray.
                progress.fetches.forget_missing();
                let until = *loading_since.get_or_insert_with(Instant::now) + MAX_LOADING_WAIT;
                // Boxed, as it would make the future of every query larger.
                if Box::pin(timeout_at(until.into(), self.store.supply(lack)))
                    .await
                    .is_err()
                {
                    let failure = Answer::server_failure(Responder::Nobody);
                    return Ok(Resolution::new(
                        failure.because(Cause::NOT_SYNCED),
                        progress.block,
                    ));
                }
                reconsidered = Some(Box::new(client.reconsidered(self)));
            } else if let Some(wait) = progress.wait.take() {
                // Boxed, as it would make the future of every query larger.
                Box::pin(wait.end(&self.store)).await;
                progress.has_waited = true;
            } else if progress.is_costly && !is_on_lane {
                // The last attempt was cut short, so it has not seen all that the lookup lacks.
                progress.fetches.forget_missing();
                is_on_lane = true;
            } else if let Some(forwarder) = self
                .forwarder
                .as_ref()
                .filter(|_| progress.fetches.has_missing())
            {
                let (block, is_optional) = (progress.block, progress.can_do_without);
                if let Some(deadline) = self.options(block).deadline {
                    let until = *waits_since.get_or_insert_with(Instant::now) + deadline;
                    let fetch = progress.fetches.complete(forwarder, is_optional);
                    // Boxed, as it would make the future of every query larger.
                    if Box::pin(timeout_at(until.into(), fetch)).await.is_err() {
                        let failure = Answer::server_failure(Responder::Upstream);
                        return Ok(Resolution::new(failure.because(Cause::CANCELLED), block));
                    }
                } else {
                    progress.fetches.complete(forwarder, is_optional).await;
                }
                fetches += 1;
            }
            let client = reconsidered.as_deref().unwrap_or(client);
            let (resolution, unfinished) = if is_on_lane {
                let (this, client) = (Arc::clone(self), client.to_owned());
                let (name, qtype) = (question.name.to_name(), question.qtype);
                let (responder, block) = (progress.responder, progress.block);
                let attempt = move || {
                    let name = name.as_ref();
                    this.attempt(Question { name, qtype }, &client, progress, Pace::Slow)
                };
                let outcome = lane.run(turns_of, attempt).await;
                outcome.map_err(|error| Unfinished(error, responder, block))?
            } else {
                self.attempt(question, client, progress, Pace::Handler)
            };
            match unfinished {
                Some(next)
                    if fetches < MAX_FETCHES
                        || next.lack.is_some()
                        || (next.is_costly && !is_on_lane) =>
                {
                    progress = next
                }
                _ => return Ok(resolution),
            }
        }
    }

    pub(super) fn attempt(
        &self,
        question: Question<'_>,
        client: &ClientInfo<'_>,
        progress: Progress,
        pace: Pace,
    ) -> (Resolution, Option<Progress>) {
        let snapshot = self.store.snapshot();
        let context =
            Context::new(self, (&snapshot, Instant::now()), client, pace).resuming(progress);
        let answer = context.resolve(question).into_owned();
        let (cache, steps) = (context.cache_use(), context.take_steps());
        let unfinished = context.unfinished(&answer);
        (
            Resolution {
                answer,
                block: context.block(),
                counts: context.counts.take(),
                cache,
                steps,
            },
            unfinished,
        )
    }
}
