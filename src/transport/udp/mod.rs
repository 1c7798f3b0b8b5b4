//! A UDP worker: one thread and one socket. Receive a batch, answer it, send it.

mod backlog;
#[cfg(target_os = "linux")]
mod linux;
mod outlet;
#[cfg(any(test, not(target_os = "linux")))]
mod portable;
mod quota;

use std::future::ready;
use std::io;
use std::net::{IpAddr, Shutdown, SocketAddr, UdpSocket};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use hickory_server::net::xfer::Protocol;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub use outlet::Outlet;
pub use quota::ClientQuota;

use super::Current;
use super::handler::{Handler, NoReply};
use crate::cache::{ReplyCache, Served};
use crate::cost::Stopwatch;
use crate::metrics::{Exchange, Shard};
use crate::query::Progress;
use backlog::Backlog;
#[cfg(target_os = "linux")]
use linux::Batch as Native;
#[cfg(not(target_os = "linux"))]
use portable::Single as Native;
use quota::Permit;

/// Only Linux spreads the datagrams of one port over the sockets that share it.
pub const BALANCES_PORTS: bool = cfg!(target_os = "linux");
/// Longer datagrams are cut here, and then get FORMERR. Queries are far shorter.
const MAX_QUERY_BYTES: usize = 2048;
/// How late a worker notices shutdown where [`WorkerHandle::wake`] has no effect.
const RECEIVE_TIMEOUT: Duration = Duration::from_secs(1);
/// So many of the handler's replies leave in one system call, if they are ready together.
const LATE_BATCH: usize = 32;
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(10);

/// How full a socket's buffers are, in bytes as the kernel counts them.
#[derive(Debug, Clone, Copy, Default)]
struct Buffers {
    unread: usize,
    receive_limit: usize,
    unsent: usize,
    send_limit: usize,
    /// The datagrams that the kernel has dropped since the socket was opened. The count wraps.
    drops: u32,
}

/// Moves datagrams between a socket and buffers of its own.
trait Datagrams {
    /// All that is needed to reply to a datagram later, from another thread.
    type Route: Copy + Send + 'static;

    fn new() -> Self;
    /// Sets the options that a socket needs before it is bound to `address`.
    fn prepare(socket: &socket2::Socket, address: SocketAddr) -> io::Result<()>;
    /// Waits for at least one datagram, and returns how many it took.
    fn receive(&mut self, socket: &UdpSocket) -> io::Result<usize>;
    /// A datagram, its sender, and the buffer for its reply, which starts empty.
    fn slot(&mut self, index: usize) -> Option<(&[u8], SocketAddr, &mut Vec<u8>)>;
    fn route(&self, index: usize) -> Self::Route;
    /// Sends the replies that are not empty, without waiting, and returns how many were lost.
    fn send(&mut self, socket: &UdpSocket) -> usize;
    fn send_one(socket: &UdpSocket, route: Self::Route, reply: &[u8]) -> io::Result<()>;
    /// Like [`Self::send`], for replies that the handler has made.
    fn send_late(socket: &UdpSocket, replies: &mut [Late<Self::Route>]) -> usize {
        let is_lost = |late: &&Late<_>| Self::send_one(socket, late.route, &late.reply).is_err();
        replies.iter().filter(is_lost).count()
    }
    /// It is `None` if the system does not tell.
    fn buffers(socket: &UdpSocket) -> Option<Buffers>;
}

pub fn prepare(socket: &socket2::Socket, address: SocketAddr) -> io::Result<()> {
    socket.set_read_timeout(Some(RECEIVE_TIMEOUT))?;
    Native::prepare(socket, address)
}

pub struct Worker {
    pub outlet: Arc<Outlet>,
    pub handler: Current,
    pub runtime: tokio::runtime::Handle,
    pub tasks: TaskTracker,
    pub stop: CancellationToken,
}

/// A query that the front end has left to the handler.
struct Left<Route> {
    packet: Vec<u8>,
    client: SocketAddr,
    /// It is `None` if no lookup was begun.
    progress: Option<Progress>,
    route: Route,
}

/// The handler's reply to such a query.
struct Late<Route> {
    reply: Vec<u8>,
    client: IpAddr,
    route: Route,
}

/// One worker's own counts, by block.
#[derive(Default)]
struct Shards(Vec<Option<Arc<Shard>>>);

impl Shards {
    /// Each answer comes with its size, and `encoded` of them had no template.
    fn record(
        &mut self,
        handler: &Handler,
        answered: &[(Exchange, usize)],
        mut encoded: usize,
        elapsed: Duration,
    ) {
        for run in answered.chunk_by(|a, b| a.0.block == b.0.block) {
            let (block, index) = (run[0].0.block, usize::from(run[0].0.block.0));
            self.0.resize(self.0.len().max(index + 1), None);
            let new = || {
                handler
                    .pipeline
                    .metrics
                    .shard(handler.series(block, Protocol::Udp))
            };
            let series = self.0[index].get_or_insert_with(new).lock();
            series.record_replayed(run.len(), std::mem::take(&mut encoded));
            for (exchange, size) in run {
                series.record(exchange, elapsed);
                series.record_sent(*size);
            }
        }
    }
}

pub struct WorkerHandle {
    outlet: Arc<Outlet>,
    thread: JoinHandle<()>,
}

impl WorkerHandle {
    /// Ends the worker's wait for a datagram. Linux reports an error for this, and does it.
    pub fn wake(&self) {
        let _ = socket2::SockRef::from(&self.outlet.socket).shutdown(Shutdown::Read);
    }

    pub fn join(self) {
        // A panic has already been reported by its hook.
        let _ = self.thread.join();
    }
}

impl Worker {
    pub fn spawn(mut self, cache_bytes: usize) -> io::Result<WorkerHandle> {
        // Checking a token takes its lock, so each worker has its own.
        self.stop = self.stop.child_token();
        let outlet = Arc::clone(&self.outlet);
        let thread = thread::Builder::new().name("dns-udp".into());
        let thread = thread.spawn(move || self.run::<Native>(cache_bytes))?;
        Ok(WorkerHandle { outlet, thread })
    }

    fn run<D: Datagrams>(self, cache_bytes: usize) {
        let (mut handler, mut shards) = (self.handler.load_full(), Shards::default());
        let (mut datagrams, mut cache) = (D::new(), ReplyCache::new(cache_bytes));
        let (mut answered, mut others) = (Vec::new(), Vec::new());
        let (socket, mut backlog) = (&self.outlet.socket, Backlog::default());
        let mut flushes = 0;
        crate::tuning::prefer_short_turns();
        // A hit on an outside name may start a prefetch.
        let _context = self.runtime.enter();
        while !self.stop.is_cancelled() {
            // An empty batch goes on too, so that the last drops before a silence are counted.
            let count = datagrams.receive(socket).unwrap_or_else(|error| {
                pause_unless_routine(&error);
                0
            });
            if !Arc::ptr_eq(&self.handler.load(), &handler) {
                (handler, shards, cache) = (
                    self.handler.load_full(),
                    Shards::default(),
                    ReplyCache::new(cache_bytes),
                );
            }
            let (pipeline, started) = (&handler.pipeline, Instant::now());
            let overflowed = backlog.review(count, started, || D::buffers(socket));
            if overflowed > 0 {
                pipeline.metrics.dropped_by_kernel.inc_by(overflowed.into());
            }
            let flushed = pipeline.forwarder.as_ref().map_or(0, |it| it.flushes());
            if std::mem::replace(&mut flushes, flushed) != flushed {
                cache = ReplyCache::new(cache_bytes);
            }
            let (snapshot, weight) = (
                pipeline.store.snapshot(),
                pipeline.metrics.top.weight(started),
            );
            let (mut stopwatch, mut shed) = (Stopwatch::starting_at(started), 0);
            for index in 0..count {
                let Some((packet, client, out)) = datagrams.slot(index) else {
                    continue;
                };
                let sample =
                    |rcode| pipeline.sample_with(weight, (client.ip(), packet), rcode, started);
                if !backlog.admits(client.ip()) {
                    sample(None);
                    shed += 1;
                    continue;
                }
                let attempt =
                    || cache.answer(pipeline, (&snapshot, started), (packet, client), out);
                let served = catch_unwind(AssertUnwindSafe(attempt));
                if let Some(cost) = stopwatch.lap() {
                    (pipeline.costs).charge_worker(client.ip(), cost, stopwatch.now());
                }
                let progress = match served {
                    Ok(Some(Served::Replied(exchange))) => {
                        handler.observe(
                            exchange.block,
                            (client, Protocol::Udp),
                            [packet, out],
                            started,
                        );
                        sample(Some(exchange.rcode));
                        answered.push((exchange, out.len()));
                        continue;
                    }
                    Ok(Some(Served::Dropped)) => {
                        pipeline.metrics.dropped_by_plugin.inc();
                        sample(None);
                        continue;
                    }
                    Ok(Some(Served::Unfinished(progress))) => Some(progress),
                    Ok(None) => None,
                    Err(_) => {
                        pipeline.metrics.panics.inc();
                        out.clear();
                        cache = ReplyCache::new(cache_bytes);
                        continue;
                    }
                };
                others.reserve(count - index);
                others.push(Left {
                    packet: packet.to_vec(),
                    client,
                    progress,
                    route: datagrams.route(index),
                });
            }
            drop(snapshot);

            // Before sending, so that a client that has its reply finds its query counted.
            let elapsed = stopwatch.now().duration_since(started);
            shards.record(&handler, &answered, cache.take_encoded(), elapsed);
            answered.clear();
            if shed > 0 {
                pipeline.metrics.dropped_overload.inc_by(shed);
            }

            let lost = self.outlet.send_batch(&mut datagrams, count);
            if lost > 0 {
                pipeline.metrics.dropped_unsent.inc_by(lost as u64);
            }
            if !others.is_empty() {
                self.hand_over::<D>(&handler, std::mem::take(&mut others));
            }
        }
    }

    /// As one task, so that the handler's thread is woken once.
    fn hand_over<D: Datagrams>(&self, handler: &Arc<Handler>, queries: Vec<Left<D::Route>>) {
        let count = queries.len();
        let admit = |query: Left<_>| {
            let place = handler.udp_waiting.take(query.client.ip());
            if place.is_none() {
                (handler.pipeline).sample((query.client.ip(), &query.packet), None, Instant::now());
            }
            Some((place?, query))
        };
        let mut admitted = Vec::with_capacity(count);
        admitted.extend(queries.into_iter().filter_map(admit));
        (handler.pipeline.metrics.dropped_overload).inc_by((count - admitted.len()) as u64);
        if admitted.is_empty() {
            return;
        }
        let (handler, outlet) = (Arc::clone(handler), Arc::clone(&self.outlet));
        let task = async move {
            let handler = &handler;
            let answer = |(place, query): (Permit, Left<_>)| async move {
                place.take_turn().await;
                let reply = finish(handler, &query.packet, query.client, query.progress).await;
                let (client, route) = (query.client.ip(), query.route);
                reply.ok().map(|reply| Late {
                    reply,
                    client,
                    route,
                })
            };
            let answers: FuturesUnordered<_> = admitted.into_iter().map(answer).collect();
            let mut batches = answers
                .filter_map(ready)
                .ready_chunks(LATE_BATCH.min(count));
            while let Some(mut replies) = batches.next().await {
                let lost = outlet.send_late::<D>(&mut replies);
                if lost > 0 {
                    handler.pipeline.metrics.dropped_unsent.inc_by(lost as u64);
                }
            }
        };
        self.tasks.spawn_on(task, &self.runtime);
    }
}

/// The reply to a query that the worker has left, from the handler's thread or the slow lane.
async fn finish(
    handler: &Arc<Handler>,
    packet: &[u8],
    client: SocketAddr,
    progress: Option<Progress>,
) -> Result<Vec<u8>, NoReply> {
    {
        let work = pin!(handler.take_over(packet, client, progress));
        if let Some(reply) = handler.metered(packet, client, work).await {
            return reply;
        }
    }
    Box::pin(handler.exchange_on_lane(packet, client, Protocol::Udp)).await
}

/// Keeps a lasting error from spinning a core.
fn pause_unless_routine(error: &io::Error) {
    use io::ErrorKind::{Interrupted, TimedOut, WouldBlock};
    if !matches!(error.kind(), Interrupted | TimedOut | WouldBlock) {
        tracing::debug!(%error, "cannot receive");
        thread::sleep(PAUSE_AFTER_ERROR);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn echoes_now_and_later<D: Datagrams>() {
        let open = || {
            let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
            let patience = Some(Duration::from_secs(30));
            socket.set_read_timeout(patience).unwrap();
            socket
        };
        let (server, client) = (open(), open());
        client.connect(server.local_addr().unwrap()).unwrap();
        for packet in ["now", "later", "never", "again"] {
            client.send(packet.as_bytes()).unwrap();
        }

        let (mut datagrams, mut seen, mut later) = (D::new(), 0, None);
        while seen < 4 {
            let count = datagrams.receive(&server).unwrap();
            for index in 0..count {
                let (packet, from, out) = datagrams.slot(index).unwrap();
                assert_eq!(from, client.local_addr().unwrap());
                match packet {
                    b"later" => later = Some(datagrams.route(index)),
                    b"never" => {}
                    _ => out.extend(packet),
                }
            }
            assert_eq!(datagrams.send(&server), 0);
            seen += count;
        }
        let (client_address, route) = (client.local_addr().unwrap().ip(), later.unwrap());
        let late = |text: &str| Late {
            reply: text.into(),
            client: client_address,
            route,
        };
        D::send_one(&server, route, b"later").unwrap();
        assert_eq!(D::send_late(&server, &mut ["one", "two"].map(late)), 0);

        let mut buffer = [0; 16];
        for expected in ["now", "again", "later", "one", "two"] {
            let length = client.recv(&mut buffer).unwrap();
            assert_eq!(&buffer[..length], expected.as_bytes());
        }
    }

    #[test]
    fn the_native_loop_replies_at_once_later_or_not_at_all() {
        echoes_now_and_later::<Native>();
    }

    #[test]
    fn the_portable_loop_replies_at_once_later_or_not_at_all() {
        echoes_now_and_later::<portable::Single>();
    }
}
