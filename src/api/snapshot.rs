//! `GET /v1/snapshot`. The file is encoded as it is sent, so it is never all in memory.

use std::convert::Infallible;
use std::io;
use std::time::Duration;

use axum::body::Body;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use tokio::runtime::Handle;
use tokio::sync::{Semaphore, mpsc};
use tokio::time::{Instant, timeout_at};

use super::{Shared, error};
use crate::node::ReadOnly;
use crate::replication::Backup;
use crate::store::Domains;

/// Each has a thread, and keeps old records alive.
static DOWNLOADS: Semaphore = Semaphore::const_new(4);
/// A client that has not taken the whole file by then gets it cut short, which its checksum shows.
const MAX_DOWNLOAD: Duration = Duration::from_secs(600);

struct ToClient {
    pieces: mpsc::Sender<Vec<u8>>,
    runtime: Handle,
    deadline: Instant,
}

impl io::Write for ToClient {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let send = async { timeout_at(self.deadline, self.pieces.send(bytes.into())).await };
        self.runtime.block_on(send)?.map_err(io::Error::other)?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Needs no quorum: it is for when there is none.
pub async fn download(State(node): Shared) -> Response {
    let applied = node.state.applied();
    let refusal = match node.log.replica().map(|it| it.has_directory()) {
        Ok(true) => (!applied.complete).then_some("this node has not caught up; ask another"),
        // What it has read of its directory may be all that is left.
        Ok(false) => (applied.synced.domains != Domains::Whole && !applied.serves_domains())
            .then_some("this node cannot use its data directory, and lacks the custom domains"),
        Err(ReadOnly) => (applied.synced.domains != Domains::Whole && !applied.serves_domains())
            .then_some("this mirror lacks the custom domains; ask another node"),
    };
    if let Some(refusal) = refusal {
        return error(StatusCode::CONFLICT, refusal);
    }
    let Ok(turn) = DOWNLOADS.try_acquire() else {
        let refusal = "four snapshots are being downloaded already; try again when one is done";
        return error(StatusCode::TOO_MANY_REQUESTS, refusal);
    };
    let (pieces, mut body) = mpsc::channel(1);
    let client = ToClient {
        pieces,
        runtime: Handle::current(),
        deadline: Instant::now() + MAX_DOWNLOAD,
    };
    tokio::task::spawn_blocking(move || {
        if let Err(error) = Backup::write(&applied.served, client) {
            tracing::debug!(%error, "a client did not take the whole snapshot");
        }
        drop(turn);
    });
    let body = futures_util::stream::poll_fn(move |context| {
        (body.poll_recv(context)).map(|piece| piece.map(Ok::<_, Infallible>))
    });
    let kind = [(header::CONTENT_TYPE, "application/octet-stream")];
    (kind, Body::from_stream(body)).into_response()
}
