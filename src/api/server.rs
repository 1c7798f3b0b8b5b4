//! The HTTP listener. axum's own has no limit on connections or on slow clients.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::{Extension, Router};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::{Client, Node, Routes, router};
use crate::listen;

const WARNING_PAUSE: Duration = Duration::from_secs(10);
const MAX_CONNECTIONS: usize = 256;
/// How long a connection may be idle or take over a request's headers.
const HEADER_TIMEOUT: Duration = Duration::from_secs(10);
/// Ends the connection of a client that never reads.
const CONNECTION_LIFETIME: Duration = Duration::from_secs(300);

/// Serves until it is dropped.
pub async fn serve(listener: TcpListener, routes: Routes, node: Arc<Node>) {
    let (router, limit) = (
        router(&node, routes),
        Arc::new(Semaphore::new(MAX_CONNECTIONS)),
    );
    let (mut connections, warned_at) = (JoinSet::new(), Arc::new(std::sync::Mutex::new(None)));
    while let Some(connection) = listen::accept(&listener, &limit).await {
        while connections.try_join_next().is_some() {}
        let (router, tls) = (router.clone(), node.settings.load().domains_tls.clone());
        let warned_at = Arc::clone(&warned_at);
        connections.spawn(async move {
            let (stream, address, _permit) =
                (connection.stream, connection.peer, connection.permit);
            let Some(tls) = tls.filter(|_| routes.domains) else {
                return converse(
                    stream,
                    router,
                    Client {
                        address,
                        is_certified: None,
                    },
                )
                .await;
            };
            match timeout(HEADER_TIMEOUT, tls.acceptor.accept(stream)).await {
                Ok(Ok(stream)) => {
                    let has_one = stream.get_ref().1.peer_certificates().is_some();
                    let is_certified = tls.asks_for_certificates.then_some(has_one);
                    converse(
                        stream,
                        router,
                        Client {
                            address,
                            is_certified,
                        },
                    )
                    .await;
                }
                Ok(Err(error)) if error.kind() == io::ErrorKind::InvalidData && is_time_to_warn(&warned_at) => {
                    tracing::warn!(client = %address, error = super::tls::describe(&error), "refused a TLS client");
                }
                Ok(Err(error)) => tracing::debug!(client = %address, %error, "no TLS handshake"),
                Err(_) => {}
            }
        });
    }
}

fn is_time_to_warn(last: &std::sync::Mutex<Option<Instant>>) -> bool {
    last.try_lock().is_ok_and(|mut last| {
        let is_due = last.is_none_or(|at| at.elapsed() >= WARNING_PAUSE);
        *last = is_due.then(Instant::now).or(*last);
        is_due
    })
}

async fn converse(stream: impl AsyncRead + AsyncWrite + Unpin, router: Router, client: Client) {
    let service = TowerToHyperService::new(router.layer(Extension(client)));
    let serving = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(HEADER_TIMEOUT)
        .serve_connection(TokioIo::new(stream), service);
    let mut serving = std::pin::pin!(serving);
    if (timeout(CONNECTION_LIFETIME, &mut serving).await).is_err() {
        serving.as_mut().graceful_shutdown();
        let _ = timeout(HEADER_TIMEOUT, serving).await;
    }
}
