//! HTTP: health, readiness, metrics and status.

mod server;
mod status;

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use axum::extract::{Path, Request, State};
use axum::http::{StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{delete, get};
use axum::{Extension, Json, Router};
use prometheus::{Registry, TEXT_FORMAT, TextEncoder};

pub use server::serve;

use crate::metrics::ControlMetrics;
use crate::model::{Command, Label, Records, SourceId};
use crate::replica::Replica;
use crate::source::Report;

/// What the routes report on.
pub struct Node {
    pub replica: Replica,
    pub cluster_id: Label,
    /// One for each source that this node is configured with.
    pub reports: Vec<Report>,
    pub registry: Registry,
    pub metrics: ControlMetrics,
    /// Set on the way to shutdown, while DNS still answers.
    pub draining: AtomicBool,
}

/// The address of whoever sent a request.
#[derive(Clone, Copy)]
struct Client(SocketAddr);

type Shared = State<Arc<Node>>;

impl Node {
    /// Why the node is not ready, if it is not. Losing a source that has once synced is no reason.
    fn unready(&self, records: &Records) -> Option<String> {
        if self.draining.load(Ordering::Relaxed) {
            return Some("shutting down".into());
        }
        let waiting = self.reports.iter().map(|report| &report.source);
        let waiting = waiting.filter(|source| records.synced_at(source).is_none());
        let waiting: Vec<_> = waiting.map(SourceId::to_string).collect();
        (!waiting.is_empty()).then(|| format!("never synced: {}", waiting.join(", ")))
    }

    pub fn report(&self, source: &SourceId) -> Option<&Report> {
        self.reports.iter().find(|report| report.source == *source)
    }
}

fn router(node: Arc<Node>) -> Router {
    Router::new()
        .route("/v1/status", get(status))
        .route("/v1/sources/{name}", delete(drop_source))
        .route_layer(middleware::from_fn(loopback_only))
        .route("/health", get(async || "OK"))
        .route("/ready", get(ready))
        .route("/metrics", get(metrics))
        .with_state(node)
}

fn error(code: StatusCode, message: impl ToString) -> Response {
    let body = serde_json::json!({ "error": message.to_string() });
    (code, Json(body)).into_response()
}

async fn loopback_only(client: Extension<Client>, request: Request, next: Next) -> Response {
    match client.0.0.ip().to_canonical().is_loopback() {
        true => next.run(request).await,
        false => error(StatusCode::FORBIDDEN, "only for clients on loopback"),
    }
}

async fn ready(State(node): Shared) -> (StatusCode, String) {
    match node.unready(&node.replica.applied().records) {
        None => (StatusCode::OK, "OK".into()),
        Some(reason) => (StatusCode::SERVICE_UNAVAILABLE, reason),
    }
}

async fn status(State(node): Shared) -> Json<status::Status> {
    Json(status::Status::of(&node))
}

async fn metrics(State(node): Shared) -> Response {
    status::Status::of(&node).export(&node.metrics);
    match TextEncoder::new().encode_to_string(&node.registry.gather()) {
        Ok(text) => ([(header::CONTENT_TYPE, TEXT_FORMAT)], text).into_response(),
        Err(cause) => error(StatusCode::INTERNAL_SERVER_ERROR, cause),
    }
}

/// Leaving out a flag must not wipe a cluster's names, so a source's records go only this way.
async fn drop_source(State(node): Shared, Path(name): Path<String>) -> Response {
    let applied = node.replica.applied();
    let mut held = applied.records.sources();
    let Some(source) = held.find(|source| source.to_string() == name) else {
        return error(StatusCode::NOT_FOUND, "no such source; see /v1/status");
    };
    if node.report(source).is_some() {
        let advice = "this source is in use; restart without its flag first";
        return error(StatusCode::CONFLICT, advice);
    }
    let command = Command::Drop(source.clone());
    let commit = async { node.replica.leadership().await?.commit(command).await };
    if let Err(cause) = commit.await {
        return error(StatusCode::SERVICE_UNAVAILABLE, cause);
    }
    node.metrics.forget(source);
    let objects = applied.records.count(source);
    tracing::info!(%source, objects, "dropped a source's records");
    Json(serde_json::json!({ "source": name, "dropped": objects })).into_response()
}

#[cfg(test)]
mod tests {
    use tower::ServiceExt;

    use super::*;
    use crate::store::Store;

    #[tokio::test]
    async fn only_health_readiness_and_metrics_are_open_beyond_loopback() {
        let (directory, registry) = (tempfile::tempdir().unwrap(), Registry::new());
        let (_, writer) = Store::new(Default::default());
        let router = router(Arc::new(Node {
            replica: Replica::open(directory.path(), "a", writer).await.unwrap(),
            cluster_id: "local".parse().unwrap(),
            reports: Vec::new(),
            metrics: ControlMetrics::register(&registry).unwrap(),
            registry,
            draining: AtomicBool::new(false),
        }));
        for (client, method, path, expected) in [
            ("192.0.2.7:1", "GET", "/health", 200),
            ("192.0.2.7:1", "GET", "/ready", 200),
            ("192.0.2.7:1", "GET", "/metrics", 200),
            ("192.0.2.7:1", "GET", "/v1/status", 403),
            ("192.0.2.7:1", "DELETE", "/v1/sources/zones", 403),
            ("[::ffff:127.0.0.1]:1", "GET", "/v1/status", 200),
            ("[::1]:1", "DELETE", "/v1/sources/zones", 404),
        ] {
            let request = Request::builder().method(method).uri(path);
            let request = request.extension(Client(client.parse().unwrap()));
            let request = request.body(axum::body::Body::empty()).unwrap();
            let response = router.clone().oneshot(request).await.unwrap();
            assert_eq!(response.status(), expected, "{client} {method} {path}");
        }
    }
}
