//! Who may use the API: whoever has the token, or without one, clients on loopback.

use std::path::{Path, PathBuf};

use axum::Extension;
use axum::extract::{Request, State};
use axum::http::{StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use subtle::ConstantTimeEq;

use super::domains::Failure;
use super::{Client, Node, Shared, error};

#[derive(Debug, thiserror::Error)]
#[error("cannot use the token in {path:?}: {cause}; --api-token-file needs a file with one word")]
pub struct TokenError {
    path: PathBuf,
    cause: String,
}

pub fn read_token(path: &Path) -> Result<String, TokenError> {
    let is_word = |text: &str| !text.is_empty() && text.bytes().all(|b| b.is_ascii_graphic());
    let cause = match std::fs::read_to_string(path) {
        Ok(text) => match text.trim_start_matches('\u{feff}').trim() {
            token if is_word(token) => return Ok(token.into()),
            _ => "it is empty, or has spaces or characters outside ASCII".into(),
        },
        Err(error) => error.to_string(),
    };
    let path = path.into();
    Err(TokenError { path, cause })
}

fn admit(node: &Node, client: Client, request: &Request) -> Result<(), (StatusCode, &'static str)> {
    let Some(file) = &node.token_file else {
        // A web page can make a browser on this machine send a request, and it then says so.
        let from_a_page = request.headers().contains_key(header::ORIGIN);
        let is_local = client.address.ip().to_canonical().is_loopback() && !from_a_page;
        return is_local
            .then_some(())
            .ok_or((StatusCode::FORBIDDEN, "only for programs on loopback"));
    };
    // Read each time, so that a new token needs no restart.
    let token = read_token(file).map_err(|_| {
        (
            StatusCode::SERVICE_UNAVAILABLE,
            "cannot read the token file",
        )
    })?;
    let given = request.headers().get(header::AUTHORIZATION);
    let given = given.and_then(|value| value.as_bytes().strip_prefix(b"Bearer "));
    let has_token = given.is_some_and(|given| given.ct_eq(token.as_bytes()).into());
    has_token.then_some(()).ok_or((
        StatusCode::UNAUTHORIZED,
        "this needs the token of --api-token-file",
    ))
}

pub async fn guard(
    State(node): Shared,
    Extension(client): Extension<Client>,
    request: Request,
    next: Next,
) -> Response {
    match admit(&node, client, &request) {
        Ok(()) => next.run(request).await,
        Err((code, why)) => error(code, why),
    }
}

/// A client certificate will do too. Where one is asked for, being on loopback will not.
pub async fn guard_domains(
    State(node): Shared,
    Extension(client): Extension<Client>,
    request: Request,
    next: Next,
) -> Response {
    let unauthorized = |why| Err((StatusCode::UNAUTHORIZED, why));
    let verdict = match (client.is_certified, admit(&node, client, &request)) {
        (Some(true), _) => Ok(()),
        _ if node.domains_are_open => Ok(()),
        (Some(false), _) if node.token_file.is_none() => {
            unauthorized("this needs a client certificate from ca-file")
        }
        (_, Err((StatusCode::FORBIDDEN, _))) => unauthorized(
            "only for programs on loopback; others need --api-token-file, ca-file or --open-custom-api",
        ),
        (_, verdict) => verdict,
    };
    match verdict {
        Ok(()) => next.run(request).await,
        Err((code, why)) => Failure(code, why.into()).into_response(),
    }
}
