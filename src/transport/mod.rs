//! The DNS listeners: the hickory handler, TCP, TLS, HTTPS, and the batched UDP front end before the
//! handler.
//!
//! Queries run on threads of their own, which share nothing with replication or listing.

mod bind;
mod capture;
#[cfg(any(test, fuzzing))]
#[allow(clippy::unwrap_used)]
pub mod fuzz;
mod handler;
mod hickory;
mod https;
mod metered;
mod streams;
mod tcp;
mod transfer;
mod udp;

use std::io;
use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub use bind::Sockets;
pub use handler::Handler;

use crate::listen::{Connections, ListenerOptions};
pub use crate::query::EMBEDDED_SERVER;
use crate::query::Pipeline;

/// Bytes of encoded replies that all UDP workers keep together, and the least that one keeps.
const REPLY_CACHE_BYTES: usize = 64 << 20;
const MIN_WORKER_CACHE_BYTES: usize = 4 << 20;
const MAX_HANDLER_THREADS: usize = 4;
/// How long queries in progress get to finish at shutdown.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(2);

/// A listener's handler. A query is finished by the one that it began with.
type Current = Arc<ArcSwap<Handler>>;

/// What one listener answers from, and how it treats its connections.
#[derive(Clone)]
pub struct Listener {
    pub pipeline: Arc<Pipeline>,
    pub options: ListenerOptions,
}

/// The running listeners. Dropping it stops them without waiting.
pub struct DnsServer {
    runtime: Option<tokio::runtime::Runtime>,
    workers: Vec<udp::WorkerHandle>,
    listeners: Vec<(SocketAddr, Current)>,
    tasks: TaskTracker,
    stop: CancellationToken,
}

impl DnsServer {
    pub fn start(
        sockets: Vec<Sockets>,
        listeners: Vec<Listener>,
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
            listeners: Vec::new(),
            tasks: TaskTracker::new(),
            stop: CancellationToken::new(),
        };

        let _context = handle.enter();
        let connections = Connections::new(max_connections);
        let threads = sockets.iter().map(|each| each.udp.len()).sum::<usize>();
        let cache_bytes = (REPLY_CACHE_BYTES / threads.max(1)).max(MIN_WORKER_CACHE_BYTES);
        for (Sockets { address, tcp, udp }, listener) in sockets.into_iter().zip(listeners) {
            let handler = Arc::new(ArcSwap::from_pointee(Handler::serving(listener, address)));
            server.listeners.push((address, Arc::clone(&handler)));
            server.tasks.spawn(streams::serve(
                tokio::net::TcpListener::from_std(tcp)?,
                Arc::clone(&handler),
                Arc::clone(&connections),
                server.tasks.clone(),
                server.stop.clone(),
            ));
            for socket in udp {
                let worker = udp::Worker {
                    outlet: Arc::new(udp::Outlet::new(socket)),
                    handler: Arc::clone(&handler),
                    runtime: handle.clone(),
                    tasks: server.tasks.clone(),
                    stop: server.stop.clone(),
                };
                server.workers.push(worker.spawn(cache_bytes)?);
            }
        }
        Ok(server)
    }

    /// Answers the queries that arrive from now on from `listeners`, one for each listener.
    pub fn replace(&self, listeners: Vec<Listener>) {
        for ((address, current), listener) in self.listeners.iter().zip(listeners) {
            current.store(Arc::new(Handler::serving(listener, *address)));
        }
    }

    /// The threads that answer queries, where what queries wait for must run too.
    pub fn runtime(&self) -> Option<&tokio::runtime::Handle> {
        self.runtime.as_ref().map(tokio::runtime::Runtime::handle)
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
