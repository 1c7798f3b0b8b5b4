//! Who may use the routes under `/v1`: whoever has the token, or without one, clients on loopback.

use std::path::{Path, PathBuf};

use axum::Extension;
use axum::extract::{Request, State};
use axum::http::{StatusCode, header};
use axum::middleware::Next;
use axum::response::Response;
use subtle::ConstantTimeEq;

use super::{Client, Shared, error};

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

pub async fn guard(
    State(node): Shared,
    Extension(client): Extension<Client>,
    request: Request,
    next: Next,
) -> Response {
    let Some(file) = &node.token_file else {
        // A web page can make a browser on this machine send a request, and it then says so.
        let from_a_page = request.headers().contains_key(header::ORIGIN);
        return match client.0.ip().to_canonical().is_loopback() && !from_a_page {
            true => next.run(request).await,
            false => error(StatusCode::FORBIDDEN, "only for programs on loopback"),
        };
    };
    // Read each time, so that a new token needs no restart.
    let Ok(token) = read_token(file) else {
        return error(
            StatusCode::SERVICE_UNAVAILABLE,
            "cannot read the token file",
        );
    };
    let given = request.headers().get(header::AUTHORIZATION);
    let given = given.and_then(|value| value.as_bytes().strip_prefix(b"Bearer "));
    match given.is_some_and(|given| given.ct_eq(token.as_bytes()).into()) {
        true => next.run(request).await,
        false => error(
            StatusCode::UNAUTHORIZED,
            "this needs the token of --api-token-file",
        ),
    }
}
