//! HTTP: health, readiness, metrics, status, lists, watches, explanations, the past, the heaviest
//! clients, the cache, the page and custom domains.

mod access;
mod cache;
mod domains;
mod explain;
mod group;
mod history;
mod members;
mod names;
mod objects;
mod page;
mod parameters;
mod question;
mod rate;
mod removal;
mod server;
mod snapshot;
mod status;
mod top;

use std::net::SocketAddr;
use std::ops::Deref;
use std::path::PathBuf;
use std::sync::Arc;

use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::middleware;
use axum::response::{IntoResponse, Response};
use axum::routing::{delete, get, post};
use axum::{Json, Router};
use prometheus::{TEXT_FORMAT, TextEncoder};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;

use crate::config::Routes;
use crate::lane::{Lane, LaneError};
use crate::node::{self, Node, ReadOnly};
use rate::Rates;

/// What the routes share: the node that they report on, and their own limits and settings.
struct Api {
    node: Arc<Node>,
    /// A permit for each watch that may be open.
    watchers: Arc<Semaphore>,
    /// For work that may read every object, which must stay off the threads that run raft.
    heavy: Lane,
    rates: Rates,
    token_file: Option<PathBuf>,
    domains_are_open: bool,
}

impl Deref for Api {
    type Target = Node;

    fn deref(&self) -> &Node {
        &self.node
    }
}

/// Those who wait for it are bounded by the limits on connections and watchers.
fn heavy_lane() -> Lane {
    Lane::new(2, Semaphore::MAX_PERMITS)
}

/// The running HTTP listeners. Dropping it stops them.
pub struct Listeners(JoinSet<()>);

impl Listeners {
    /// Serves the HTTP sockets that `server` has opened.
    pub fn start(server: &mut node::Server) -> Self {
        let api = Arc::new(Api {
            node: Arc::clone(&server.node),
            watchers: Arc::new(Semaphore::new(node::max_watchers())),
            heavy: heavy_lane(),
            rates: Rates::default(),
            token_file: server.config.node.api_token_file.clone(),
            domains_are_open: server.config.node.open_custom_api,
        });
        let mut tasks = JoinSet::new();
        for (listener, routes) in server.take_http_sockets() {
            tasks.spawn(server::serve(listener, routes, Arc::clone(&api)));
        }
        status::share(&server.node);
        group::take_requests(&server.node);
        if server.http.is_some() {
            tasks.spawn(rate::sample(api));
        }
        Self(tasks)
    }

    pub async fn shutdown(mut self) {
        self.0.shutdown().await;
    }
}

/// Whoever sent a request.
#[derive(Clone, Copy)]
struct Client {
    address: SocketAddr,
    /// Whether it showed a certificate. It is `None` if none was asked for.
    is_certified: Option<bool>,
}

type Shared = State<Arc<Api>>;

/// Every series, with the gauges brought up to date.
pub fn gather(node: &Node) -> Vec<prometheus::proto::MetricFamily> {
    let _alone = node.metrics.scraping.lock();
    status::Status::of(node).export(&node.metrics);
    if let Some(forwarder) = &node.settings.load().pipeline.forwarder {
        forwarder.export();
    }
    node.registry.gather()
}

fn router(node: &Arc<Api>, routes: Routes) -> Router {
    let mut router = Router::new();
    if routes.all {
        router = router
            .route("/v1/status", get(status))
            .route(
                "/v1/status/leader",
                get(async |State(node): Shared| Json(status::of_reader(&node).await)),
            )
            .route("/v1/explain", get(explain::explain))
            .route("/v1/history", get(history::history))
            .route("/v1/top", get(top::top))
            .route("/v1/cache", get(cache::list).delete(cache::flush))
            .route("/v1/names", get(names::list))
            .route("/v1/rates", get(rate::rates))
            .merge(objects::router())
            .merge(page::router())
            .route("/v1/snapshot", get(snapshot::download))
            .route("/v1/sources/{name}", delete(removal::drop_source))
            .route("/v1/clusters/{id}", delete(removal::drop_cluster))
            .route("/v1/members/{name}", delete(members::remove))
            .route("/v1/members/{name}/promote", post(members::promote))
            .route("/v1/members/{name}/lead", post(members::transfer))
            .route_layer(middleware::from_fn_with_state(node.clone(), access::guard))
            .route("/metrics", get(metrics));
    }
    if routes.all || routes.health {
        router = router.route("/health", get(async || "OK"));
    }
    if routes.all || routes.ready {
        router = router.route("/ready", get(ready));
    }
    if routes.all || routes.domains {
        router = router.merge(domains::router(node));
    }
    router.with_state(Arc::clone(node))
}

fn error(code: StatusCode, message: impl ToString) -> Response {
    let body = serde_json::json!({ "error": message.to_string() });
    (code, Json(body)).into_response()
}

/// Why a request is not carried out.
struct Refusal(StatusCode, String);

impl From<String> for Refusal {
    fn from(message: String) -> Self {
        Self(StatusCode::BAD_REQUEST, message)
    }
}

impl From<ReadOnly> for Refusal {
    fn from(cause: ReadOnly) -> Self {
        Self(StatusCode::CONFLICT, cause.to_string())
    }
}

impl From<LaneError> for Refusal {
    fn from(cause: LaneError) -> Self {
        Self(StatusCode::INTERNAL_SERVER_ERROR, cause.to_string())
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        error(self.0, self.1)
    }
}

async fn ready(State(node): Shared) -> (StatusCode, String) {
    let applied = node.state.applied();
    match (node.unready(&applied), node.outside_group(&applied)) {
        (None, None) => (StatusCode::OK, "OK".into()),
        (None, Some(reason)) => (StatusCode::OK, format!("OK, but {reason}")),
        (Some(reason), _) => (StatusCode::SERVICE_UNAVAILABLE, reason),
    }
}

async fn status(State(node): Shared) -> Json<status::Status> {
    Json(status::Status::of(&node))
}

async fn metrics(State(node): Shared) -> Response {
    match TextEncoder::new().encode_to_string(&gather(&node)) {
        Ok(text) => ([(header::CONTENT_TYPE, TEXT_FORMAT)], text).into_response(),
        Err(cause) => error(StatusCode::INTERNAL_SERVER_ERROR, cause),
    }
}

#[cfg(test)]
mod tests;
