//! The custom-domain API of bcs-dns. Any member takes a write, and answers with it when it replies.

mod error;
mod message;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::State;
use axum::http::{Method, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use axum::routing::{delete, get};
use axum::{Json, Router, middleware};
use http_body_util::BodyExt;
use serde::Serialize;

use super::parameters::ParameterError;
use super::{Api, Node, Shared, access};
use crate::config::NeedsPersistence;
use crate::model::{Batch, Change, DomainEntry, Name, Object, ObjectId, Packed, Records};
use crate::node::ReadOnly;
use crate::replication::SubmitError;
use crate::state::Applied;
use error::RequestError;
use message::Message;

const MAX_BODY_BYTES: usize = 1 << 20;
/// This much more is read and dropped: a client that is cut off while it sends sees no reply.
const MAX_DRAINED_BYTES: usize = 32 << 20;
const BODY_TIMEOUT: Duration = Duration::from_secs(30);
/// Nothing expires them, and every node holds them all.
const MAX_ENTRIES: usize = 100_000;

/// Why a request had no effect, or may not have.
pub struct Failure(pub StatusCode, pub String);

type Outcome = Result<Response, Failure>;

#[derive(Serialize)]
struct Envelope<'a, T> {
    result: bool,
    code: u16,
    message: &'a str,
    data: T,
}

impl From<RequestError> for Failure {
    fn from(error: RequestError) -> Self {
        Self(StatusCode::BAD_REQUEST, error.to_string())
    }
}

impl From<ReadOnly> for Failure {
    fn from(cause: ReadOnly) -> Self {
        Self(StatusCode::CONFLICT, cause.to_string())
    }
}

impl From<SubmitError> for Failure {
    fn from(error: SubmitError) -> Self {
        Self(StatusCode::SERVICE_UNAVAILABLE, error.to_string())
    }
}

impl IntoResponse for Failure {
    /// As from bcs-dns, a bad request gets HTTP 200.
    fn into_response(self) -> Response {
        let Self(code, message) = self;
        let status = if code == StatusCode::BAD_REQUEST {
            StatusCode::OK
        } else {
            code
        };
        let body = Envelope {
            result: false,
            code: code.as_u16(),
            message: &message,
            data: (),
        };
        (status, Json(body)).into_response()
    }
}

fn success(message: &str, data: impl Serialize) -> Outcome {
    Ok(Json(Envelope {
        result: true,
        code: 0,
        message,
        data,
    })
    .into_response())
}

pub(super) fn router(node: &Arc<Api>) -> Router<Arc<Api>> {
    Router::new()
        .route(
            "/bcsdns/v1/domains",
            get(read).post(write).put(write).delete(delete_domain),
        )
        .route("/bcsdns/v1/domains/alias", delete(delete_alias))
        .route("/bcsdns/v1/domains/subdomains", get(list))
        .method_not_allowed_fallback(async || {
            Failure(
                StatusCode::METHOD_NOT_ALLOWED,
                "this route lacks that method".into(),
            )
        })
        .route_layer(middleware::from_fn_with_state(
            Arc::clone(node),
            access::guard_domains,
        ))
}

fn parameter(uri: &Uri, name: &str) -> Option<String> {
    let mut pairs = form_urlencoded::parse(uri.query()?.as_bytes());
    let (_, value) = pairs.find(|(key, _)| key == name)?;
    Some(value.trim().to_owned()).filter(|value| !value.is_empty())
}

/// Names of an earlier custom zone are still stored, and can be read and deleted.
fn name(node: &Node, uri: &Uri, key: &'static str) -> Result<Name, RequestError> {
    let text = parameter(uri, key).ok_or(ParameterError::Missing(key))?;
    let stranded = |cause| {
        let labels = text
            .strip_suffix('.')
            .unwrap_or(&text)
            .split('.')
            .map(str::as_bytes);
        let (name, applied) = (Name::from_labels(labels).ok(), node.state.applied());
        let is_held = |name: &Name| {
            under(&applied.records, ObjectId::new("")).any(|each| each.domain.as_ref().is_in(name))
        };
        name.filter(is_held)
            .ok_or_else(|| ParameterError::invalid(key, &text, cause).into())
    };
    message::name_in(&node.settings.load().custom_zone, &text).or_else(stranded)
}

fn under(records: &Records, prefix: ObjectId) -> impl Iterator<Item = &DomainEntry> {
    let objects = records.objects_under(&DomainEntry::source(), prefix);
    objects.filter_map(Packed::domain)
}

/// A domain, or one alias of it.
struct Selection {
    domain: Name,
    alias: Option<Name>,
}

impl Selection {
    fn new(node: &Node, uri: &Uri, alias: Option<String>) -> Result<Self, RequestError> {
        let domain = name(node, uri, "domain")?;
        let read = |text: String| {
            message::aliased(&domain, &text)
                .map_err(|cause| ParameterError::invalid("alias", &text, cause))
        };
        let alias = alias.map(read).transpose()?;
        Ok(Self { domain, alias })
    }

    /// At least one.
    fn entries<'a>(&self, records: &'a Records) -> Result<Vec<&'a DomainEntry>, RequestError> {
        let all = under(records, DomainEntry::id_prefix(&self.domain));
        let found: Vec<_> = all
            .filter(|each| self.alias.as_ref().is_none_or(|name| each.name == *name))
            .collect();
        let absent = || match &self.alias {
            Some(name) => RequestError::AliasNotFound(name.clone()),
            None => RequestError::DomainNotFound(self.domain.clone()),
        };
        Some(found)
            .filter(|found| !found.is_empty())
            .ok_or_else(absent)
    }
}

/// The records for a read: current if there is a quorum, and else as this node last had them.
async fn latest(node: &Node) -> Result<Arc<Applied>, Failure> {
    if let Ok(replica) = node.log.replica() {
        replica.try_to_catch_up().await;
    }
    let behind = || {
        Failure(
            StatusCode::SERVICE_UNAVAILABLE,
            "this node has not caught up; ask another".into(),
        )
    };
    Some(node.state.applied())
        .filter(|applied| applied.complete)
        .ok_or_else(behind)
}

async fn commit(node: &Node, changes: Vec<Change>) -> Result<(), Failure> {
    let batch = Batch {
        source: DomainEntry::source(),
        changes,
        synced_at: None,
        version: None,
    };
    Ok(node.log.replica()?.submit(batch).await?)
}

async fn receive(mut body: Body) -> Result<Vec<u8>, RequestError> {
    let (mut bytes, mut total) = (Vec::new(), 0);
    while let Some(frame) = body.frame().await.filter(|_| total <= MAX_DRAINED_BYTES) {
        let data = frame
            .map_err(RequestError::ReadBody)?
            .into_data()
            .unwrap_or_default();
        total += data.len();
        bytes.extend(data.iter().take(MAX_BODY_BYTES - bytes.len()));
    }
    (total <= MAX_BODY_BYTES)
        .then_some(bytes)
        .ok_or(RequestError::BodyTooLarge)
}

async fn write(State(node): Shared, method: Method, body: Body) -> Outcome {
    let body = tokio::time::timeout(BODY_TIMEOUT, receive(body)).await;
    let body = body.map_err(|_| RequestError::BodyTimeout)??;
    if node.log.replica()?.is_scratch() {
        return Err(RequestError::from(NeedsPersistence).into());
    }
    let entries = message::entries(&node.settings.load().custom_zone, &body)?;
    node.log.replica()?.catch_up().await?;
    let (applied, source) = (node.state.applied(), DomainEntry::source());
    let added = entries
        .keys()
        .filter(|id| applied.records.get(&source, id.as_str()).is_none())
        .count();
    if added > 0 && applied.records.count(&source) + added > MAX_ENTRIES {
        return Err(RequestError::GroupFull.into());
    }
    let (domain, messages) = (
        entries
            .values()
            .next()
            .map(|entry| entry.domain.to_string()),
        entries.len(),
    );
    let put = |(id, entry): (ObjectId, _)| Change::put(&id, &Object::Domain(Box::new(entry)));
    commit(&node, entries.into_iter().map(put).collect()).await?;
    tracing::info!(domain, messages, "wrote a custom domain");
    success(
        if method == Method::POST {
            "create success"
        } else {
            "update success"
        },
        (),
    )
}

async fn read(State(node): Shared, uri: Uri) -> Outcome {
    let selection = Selection::new(&node, &uri, parameter(&uri, "alias"))?;
    let applied = latest(&node).await?;
    let entries = selection.entries(&applied.records)?;
    success(
        "get success",
        Vec::from_iter(entries.into_iter().map(Message::of)),
    )
}

async fn remove(node: &Node, selection: Selection) -> Outcome {
    node.log.replica()?.catch_up().await?;
    let messages = selection.entries(&node.state.applied().records)?.len();
    let change = match &selection.alias {
        Some(name) => Change::Delete(DomainEntry::id_of(&selection.domain, name)),
        None => Change::DeleteAll(DomainEntry::id_prefix(&selection.domain)),
    };
    commit(node, vec![change]).await?;
    tracing::info!(domain = %selection.domain, messages, "deleted from a custom domain");
    success("delete success", ())
}

async fn delete_domain(State(node): Shared, uri: Uri) -> Outcome {
    // bcs-dns ignores it, and deletes more than the caller meant.
    if form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes())
        .any(|(key, _)| key == "alias")
    {
        return Err(RequestError::AliasInDomainDelete.into());
    }
    remove(&node, Selection::new(&node, &uri, None)?).await
}

async fn delete_alias(State(node): Shared, uri: Uri) -> Outcome {
    let alias = parameter(&uri, "alias")
        .ok_or(RequestError::Parameter(ParameterError::Missing("alias")))?;
    remove(&node, Selection::new(&node, &uri, Some(alias))?).await
}

async fn list(State(node): Shared, uri: Uri) -> Outcome {
    #[derive(Serialize)]
    struct Domain<'a> {
        domain: String,
        messages: Vec<Message<'a>>,
    }
    let zone = name(&node, &uri, "zone")?;
    let applied = latest(&node).await?;
    let describe = move || {
        let mut domains = BTreeMap::<_, Vec<_>>::new();
        for entry in under(&applied.records, ObjectId::new(""))
            .filter(|each| each.domain.as_ref().is_in(&zone))
        {
            domains
                .entry(entry.domain.to_string())
                .or_default()
                .push(Message::of(entry));
        }
        let domains = domains
            .into_iter()
            .map(|(domain, messages)| Domain { domain, messages });
        success("list success", Vec::from_iter(domains))
    };
    let described = tokio::task::spawn_blocking(describe).await;
    described.map_err(|cause| Failure(StatusCode::INTERNAL_SERVER_ERROR, cause.to_string()))?
}
