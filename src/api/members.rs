//! Changing the group's members, through any one of them.

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};

use super::{Node, Refusal, Shared, error};
use crate::replication::{ManageError, Request};

async fn manage(node: &Node, request: Request) -> Response {
    let replica = match node.log.replica() {
        Ok(replica) => replica,
        Err(cause) => return Refusal::from(cause).into_response(),
    };
    match replica.manage(request).await {
        Ok(()) => StatusCode::NO_CONTENT.into_response(),
        Err(ManageError::Refused(why)) => error(StatusCode::CONFLICT, why),
        Err(ManageError::Unavailable(why)) => error(StatusCode::SERVICE_UNAVAILABLE, why),
    }
}

pub async fn remove(State(node): Shared, Path(name): Path<String>) -> Response {
    manage(&node, Request::Remove(name)).await
}

pub async fn promote(State(node): Shared, Path(name): Path<String>) -> Response {
    manage(&node, Request::Promote(name)).await
}

pub async fn transfer(State(node): Shared, Path(name): Path<String>) -> Response {
    manage(&node, Request::Transfer(Some(name))).await
}
