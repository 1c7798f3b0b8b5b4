//! The DNS listeners: the hickory handler, TCP, and the batched UDP front end before the handler.
//!
//! Queries run on threads of their own, which share nothing with replication or listing.

mod bind;
mod capture;
mod connections;
mod fast;
mod handler;
mod outside;
mod query_log;
mod reply;
mod slow_lane;
mod tcp;
mod udp;

use std::io;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub use bind::Sockets;
pub use query_log::QueryLog;

use crate::forward::Forwarder;
use crate::metrics::DnsMetrics;
use crate::resolve::Resolver;
use crate::store::Store;
use connections::Connections;
use handler::Handler;

/// Bytes of encoded replies that all UDP workers keep together, and the least that one keeps.
const REPLY_CACHE_BYTES: usize = 64 << 20;
const MIN_WORKER_CACHE_BYTES: usize = 4 << 20;
/// UDP queries that may wait for the handler, besides those that wait for an upstream. More are dropped, and clients retry.
const MAX_UDP_IN_HANDLER: usize = 1024;
const MAX_HANDLER_THREADS: usize = 4;
/// How long queries in progress get to finish at shutdown.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(2);

/// What every listener answers from.
#[derive(Clone)]
pub struct Backend {
    pub store: Arc<Store>,
    pub resolver: Arc<Resolver>,
    /// Nothing without an upstream.
    pub forwarder: Option<Arc<Forwarder>>,
    pub query_log: Option<Arc<QueryLog>>,
    pub metrics: Arc<DnsMetrics>,
}

/// The running listeners. Dropping it stops them without waiting.
pub struct DnsServer {
    runtime: Option<tokio::runtime::Runtime>,
    workers: Vec<udp::WorkerHandle>,
    query_log: Option<Arc<QueryLog>>,
    tasks: TaskTracker,
    stop: CancellationToken,
}

impl DnsServer {
    pub fn start(
        sockets: Vec<Sockets>,
        backend: &Backend,
        workers: NonZeroUsize,
        max_connections: usize,
    ) -> io::Result<Self> {
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(workers.get().min(MAX_HANDLER_THREADS))
            .thread_name("dns-handler")
            .enable_all()
            .build()?;
        let handle = runtime.handle().clone();
        let mut server = Self {
            runtime: Some(runtime),
            workers: Vec::new(),
            query_log: backend.query_log.clone(),
            tasks: TaskTracker::new(),
            stop: CancellationToken::new(),
        };

        let _context = handle.enter();
        let connections = Arc::new(Connections::new(max_connections));
        let forwarded = backend
            .forwarder
            .as_ref()
            .map_or(0, |each| each.max_waiting());
        let in_handler = Arc::new(Semaphore::new(MAX_UDP_IN_HANDLER + forwarded));
        let threads = sockets.iter().map(|each| each.udp.len()).sum::<usize>();
        let cache_bytes = (REPLY_CACHE_BYTES / threads.max(1)).max(MIN_WORKER_CACHE_BYTES);
        for Sockets { address, tcp, udp } in sockets {
            let handler = Arc::new(Handler::new(backend.clone(), address));
            server.tasks.spawn(tcp::serve(
                tokio::net::TcpListener::from_std(tcp)?,
                Arc::clone(&handler),
                Arc::clone(&connections),
                server.tasks.clone(),
                server.stop.clone(),
            ));
            for socket in udp {
                let worker = udp::Worker {
                    socket: Arc::new(socket),
                    handler: Arc::clone(&handler),
                    in_handler: Arc::clone(&in_handler),
                    runtime: handle.clone(),
                    tasks: server.tasks.clone(),
                    stop: server.stop.clone(),
                };
                server.workers.push(worker.spawn(cache_bytes)?);
            }
        }
        if let Some(forwarder) = &backend.forwarder {
            handle.spawn(Arc::clone(forwarder).monitor());
        }
        Ok(server)
    }

    /// Stops reading, and lets the queries already read get their replies.
    pub async fn shutdown(mut self) {
        self.stop.cancel();
        let workers = std::mem::take(&mut self.workers);
        workers.iter().for_each(udp::WorkerHandle::wake);
        self.tasks.close();
        let drained = async {
            let join = move || workers.into_iter().for_each(udp::WorkerHandle::join);
            let _ = tokio::task::spawn_blocking(join).await;
            self.tasks.wait().await;
        };
        if tokio::time::timeout(DRAIN_TIMEOUT, drained).await.is_err() {
            tracing::warn!("closing connections whose clients did not read their replies");
        }
        if let Some(log) = &self.query_log {
            log.flush().await;
        }
    }
}

impl Drop for DnsServer {
    fn drop(&mut self) {
        self.stop.cancel();
        self.workers.iter().for_each(udp::WorkerHandle::wake);
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

#[cfg(test)]
mod tests;
