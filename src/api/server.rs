//! The HTTP listener. axum's own has no limit on connections or on slow clients.

use std::sync::Arc;
use std::time::Duration;

use axum::Extension;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;

use super::{Client, Node, router};
use crate::listen;

const MAX_CONNECTIONS: usize = 256;
/// How long a connection may be idle or take over a request's headers.
const HEADER_TIMEOUT: Duration = Duration::from_secs(10);
/// Ends the connection of a client that never reads.
const CONNECTION_LIFETIME: Duration = Duration::from_secs(300);

/// Serves until it is dropped.
pub async fn serve(listener: TcpListener, node: Arc<Node>) {
    let (router, limit) = (router(node), Arc::new(Semaphore::new(MAX_CONNECTIONS)));
    let mut connections = JoinSet::new();
    while let Some(connection) = listen::accept(&listener, &limit).await {
        while connections.try_join_next().is_some() {}
        let service = router.clone().layer(Extension(Client(connection.peer)));
        connections.spawn(async move {
            let _permit = connection.permit;
            let serving = http1::Builder::new()
                .timer(TokioTimer::new())
                .header_read_timeout(HEADER_TIMEOUT)
                .serve_connection(
                    TokioIo::new(connection.stream),
                    TowerToHyperService::new(service),
                );
            let mut serving = std::pin::pin!(serving);
            if (tokio::time::timeout(CONNECTION_LIFETIME, &mut serving).await).is_err() {
                serving.as_mut().graceful_shutdown();
                let _ = tokio::time::timeout(HEADER_TIMEOUT, serving).await;
            }
        });
    }
}
