//! DNS over TCP (RFC 7766). hickory's own listener has no limit on connections and ends on some
//! errors, so this one feeds the same handler instead.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use hickory_server::net::xfer::Protocol;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::handler::Handler;
use crate::listen::{self, Connection};

/// How long a client gets to send a whole query, and to take a whole reply.
const CLIENT_TIMEOUT: Duration = Duration::from_secs(10);
const READ_BUFFER_BYTES: usize = 1024;

pub async fn serve(
    listener: TcpListener,
    handler: Arc<Handler>,
    limit: Arc<Semaphore>,
    tasks: TaskTracker,
    stop: CancellationToken,
) {
    let next = || stop.run_until_cancelled(listen::accept(&listener, &limit));
    while let Some(connection) = next().await.flatten() {
        let (handler, stop) = (Arc::clone(&handler), stop.clone());
        tasks.spawn(async move {
            let peer = connection.peer;
            if let Err(error) = converse(connection, &handler, &stop).await {
                tracing::trace!(%peer, %error, "connection ended");
            }
        });
    }
}

async fn converse(
    connection: Connection,
    handler: &Handler,
    stop: &CancellationToken,
) -> io::Result<()> {
    let (peer, _permit) = (connection.peer, connection.permit);
    let mut stream = BufReader::with_capacity(READ_BUFFER_BYTES, connection.stream);
    loop {
        let read = timeout(CLIENT_TIMEOUT, read_message(&mut stream));
        let Some(query) = stop.run_until_cancelled(read).await else {
            return Ok(());
        };
        let Some(reply) = handler.exchange(&query??, peer, Protocol::Tcp).await else {
            return Ok(());
        };
        let length = u16::try_from(reply.len()).map_err(io::Error::other)?;
        let framed = [&length.to_be_bytes(), &reply[..]].concat();
        timeout(CLIENT_TIMEOUT, stream.write_all(&framed)).await??;
    }
}

/// Memory grows with what arrives, not with what the length promises.
async fn read_message(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<Vec<u8>> {
    let length = stream.read_u16().await?;
    let mut message = Vec::new();
    stream.take(length.into()).read_to_end(&mut message).await?;
    if message.len() < length.into() {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    Ok(message)
}
