//! An HTTPS listener's connection, without a socket or TLS.

use std::net::SocketAddr;
use std::sync::Arc;

use arc_swap::ArcSwap;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio_util::sync::CancellationToken;

use super::tcp::Conversation;
use super::{Handler, https};
use crate::listen::{Connections, ListenerOptions};
use crate::query::Pipeline;

/// The server gets this many turns to answer before the client hangs up.
const TURNS: usize = 16;

/// What the server sends to a client that sends `requests`.
pub async fn over_https(pipeline: Arc<Pipeline>, requests: &[u8]) -> Vec<u8> {
    let (peer, connections) = (SocketAddr::from(([127, 0, 0, 1], 9)), Connections::new(1));
    let seat = connections.free_seat(peer.ip()).unwrap();
    let conversation = Conversation {
        peer,
        activity: &seat.activity,
        limits: ListenerOptions::default().limits(),
        handler: &Arc::new(ArcSwap::from_pointee(Handler::new(pipeline, Some(peer)))),
        stop: &CancellationToken::new(),
    };
    let (near, far) = tokio::io::duplex(requests.len() + 1024);
    let ((mut from_server, mut to_server), mut responses) = (tokio::io::split(near), Vec::new());
    let send = async {
        // The server may have closed the connection.
        let _ = to_server.write_all(requests).await;
        for _ in 0..TURNS {
            tokio::task::yield_now().await;
        }
        to_server.shutdown().await
    };
    let receive = from_server.read_to_end(&mut responses);
    let _outcomes = tokio::join!(https::converse(far, conversation), send, receive);
    responses
}
