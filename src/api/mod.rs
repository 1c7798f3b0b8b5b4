//! HTTP: health, readiness, metrics and status.

mod access;
mod members;
mod server;
mod status;

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use axum::extract::{Path, State};
use axum::http::{StatusCode, header};
use axum::middleware;
use axum::response::{IntoResponse, Response};
use axum::routing::{delete, get, post};
use axum::{Json, Router};
use prometheus::{Registry, TEXT_FORMAT, TextEncoder};

pub use access::read_token;
pub use server::serve;

use crate::forward::Forwarder;
use crate::metrics::ControlMetrics;
use crate::model::{Command, Label, SourceId};
use crate::replica::{Applied, Backup, Replica};
use crate::source::Report;

/// What the routes report on.
pub struct Node {
    pub replica: Replica,
    pub cluster_id: Label,
    /// One for each source that this node is configured with.
    pub reports: Vec<Report>,
    pub forwarder: Option<Arc<Forwarder>>,
    pub token_file: Option<std::path::PathBuf>,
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
    fn unready(&self, applied: &Applied) -> Option<String> {
        if self.draining.load(Ordering::Relaxed) {
            return Some("shutting down".into());
        }
        if !applied.complete {
            return Some("not caught up with the group".into());
        }
        let waiting = self.reports.iter().map(|report| &report.source);
        let waiting = waiting.filter(|source| applied.served.synced_at(source).is_none());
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
        .route("/v1/snapshot", get(snapshot))
        .route("/v1/sources/{name}", delete(drop_source))
        .route("/v1/members/{name}", delete(members::remove))
        .route("/v1/members/{name}/promote", post(members::promote))
        .route("/v1/members/{name}/lead", post(members::transfer))
        .route_layer(middleware::from_fn_with_state(node.clone(), access::guard))
        .route("/health", get(async || "OK"))
        .route("/ready", get(ready))
        .route("/metrics", get(metrics))
        .with_state(node)
}

fn error(code: StatusCode, message: impl ToString) -> Response {
    let body = serde_json::json!({ "error": message.to_string() });
    (code, Json(body)).into_response()
}

async fn ready(State(node): Shared) -> (StatusCode, String) {
    match node.unready(&node.replica.applied()) {
        None => (StatusCode::OK, "OK".into()),
        Some(reason) => (StatusCode::SERVICE_UNAVAILABLE, reason),
    }
}

async fn status(State(node): Shared) -> Json<status::Status> {
    Json(status::Status::of(&node))
}

/// Needs no quorum: it is for when there is none.
async fn snapshot(State(node): Shared) -> Response {
    let applied = node.replica.applied();
    if !applied.complete {
        return error(
            StatusCode::CONFLICT,
            "this node has not caught up; ask another",
        );
    }
    match tokio::task::spawn_blocking(move || Backup::encode(&applied.served)).await {
        Ok(bytes) => bytes.into_response(),
        Err(cause) => error(StatusCode::INTERNAL_SERVER_ERROR, cause),
    }
}

async fn metrics(State(node): Shared) -> Response {
    status::Status::of(&node).export(&node.metrics);
    if let Some(forwarder) = &node.forwarder {
        forwarder.export();
    }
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
    use axum::extract::Request;
    use tower::ServiceExt;

    use super::*;
    use crate::store::Store;

    #[tokio::test]
    async fn only_health_readiness_and_metrics_are_open_beyond_loopback() {
        let (directory, registry) = (tempfile::tempdir().unwrap(), Registry::new());
        let (_, writer) = Store::new(Default::default());
        let router = router(Arc::new(Node {
            replica: Replica::open(
                crate::replica::Options::alone(directory.path(), "a"),
                writer,
            )
            .await
            .unwrap(),
            cluster_id: "local".parse().unwrap(),
            reports: Vec::new(),
            forwarder: None,
            token_file: None,
            metrics: ControlMetrics::register(&registry).unwrap(),
            registry,
            draining: AtomicBool::new(false),
        }));
        for (client, method, path, expected) in [
            ("192.0.2.7:1", "GET", "/health", 200),
            ("192.0.2.7:1", "POST", "/v1/members/a/lead", 403),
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
