//! The peer listener. It lets members make calls, and members and mirrors follow this node.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use http_body_util::Full;
use hyper::body::{Bytes, Incoming};
use hyper::server::conn::http1;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::message::PAGES_HEADER;
use super::server::Server;
use super::{Holder, Tls};
use crate::listen;
use crate::replication::{Core, Followers, lock, mirror};

/// A mirror counts only until its stream has begun.
const MAX_CONNECTIONS: usize = 512;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);
const IDLE_TIMEOUT: Duration = Duration::from_secs(60);
/// Refusals are logged at most this often, as whoever is refused keeps trying.
const LOG_INTERVAL: Duration = Duration::from_secs(5);
const AUTHORITIES_POLL: Duration = Duration::from_secs(2);
/// Bounds what the kernel holds for a mirror that does not read.
const SEND_BUFFER_BYTES: usize = 128 << 10;

/// Why a call was refused. The caller is told.
pub type Refusal = Box<dyn std::error::Error + Send + Sync>;

pub struct PeerListener {
    tls: Option<Arc<Tls>>,
    /// It is `None` on a mirror.
    calls: Option<Server>,
    followers: Arc<Followers>,
    logged_at: Mutex<Option<Instant>>,
}

impl PeerListener {
    pub fn new(
        tls: Option<Arc<Tls>>,
        core: Option<Arc<Core>>,
        followers: Arc<Followers>,
    ) -> Arc<Self> {
        Arc::new(Self {
            tls,
            calls: core.map(Server::new),
            followers,
            logged_at: Mutex::default(),
        })
    }

    /// Serves until it is dropped.
    pub async fn serve(self: Arc<Self>, listener: Arc<TcpListener>) {
        let limit = listen::Connections::new(MAX_CONNECTIONS);
        let mut connections = JoinSet::new();
        connections.spawn(Arc::clone(&self).watch_authorities());
        while let Some(connection) = listen::accept(&listener, &limit, || ()).await {
            while connections.try_join_next().is_some() {}
            connections.spawn(Arc::clone(&self).take(connection));
        }
    }

    /// A stream lasts for days, so it must not outlast the authority that its certificate is from.
    async fn watch_authorities(self: Arc<Self>) {
        let mut known = None;
        while let Some(tls) = &self.tls {
            if let Ok(keys) = tls.current() {
                let now = (keys.authority.clone(), keys.mirrors_authority.clone());
                if known.replace(now.clone()).is_some_and(|was| was != now) {
                    self.followers.dismiss();
                }
            }
            tokio::time::sleep(AUTHORITIES_POLL).await;
        }
    }

    async fn take(self: Arc<Self>, listen::Connection { stream, peer, seat }: listen::Connection) {
        seat.activity.set_idle_since(Instant::now());
        // It fails only on a connection that is already dead.
        let _ = socket2::SockRef::from(&stream).set_send_buffer_size(SEND_BUFFER_BYTES);
        let serving = async {
            let Some(tls) = &self.tls else {
                return self.converse(stream, (peer, Holder::Member)).await;
            };
            let Ok(keys) = tls.current() else {
                return;
            };
            match timeout(HANDSHAKE_TIMEOUT, keys.accept(stream)).await {
                Ok(Ok((stream, holder))) => {
                    // Strangers and mirrors make room first.
                    if holder == Holder::Member {
                        seat.activity.set_busy();
                    }
                    self.converse(stream, (peer, holder)).await;
                }
                Ok(Err(error)) => self.log_refusal(peer, &error.to_string()),
                Err(_) => {}
            }
        };
        tokio::select! {
            () = serving => {}
            () = seat.activity.shed() => {}
        }
    }

    async fn converse(
        &self,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        caller: (SocketAddr, Holder),
    ) {
        let service = hyper::service::service_fn(|request| async move {
            let outcome = self.respond(request, caller).await;
            let mut response = outcome.unwrap_or_else(|cause| {
                let mut response = Response::new(cause.to_string().into());
                *response.status_mut() = StatusCode::BAD_REQUEST;
                response
            });
            response.headers_mut().insert(PAGES_HEADER, 1.into());
            Ok::<_, Infallible>(response)
        });
        let mut builder = http1::Builder::new();
        builder.timer(TokioTimer::new());
        builder.header_read_timeout(IDLE_TIMEOUT);
        let connection = builder.serve_connection(TokioIo::new(stream), service);
        // The caller sees a broken connection for itself.
        let _ = connection.with_upgrades().await;
    }

    async fn respond(
        &self,
        request: Request<Incoming>,
        (peer, holder): (SocketAddr, Holder),
    ) -> Result<Response<Full<Bytes>>, Refusal> {
        let refusal = match (&self.calls, holder) {
            _ if request.uri().path() == mirror::PATH => {
                return self.followers.admit(request, peer);
            }
            (Some(calls), Holder::Member) => {
                let log = |cause: &str| self.log_refusal(peer, cause);
                // Boxed, as raft's futures nest deeper than rustc will lay out inside these.
                return Box::pin(calls.respond(request, log)).await;
            }
            (Some(_), Holder::Mirror) => "a mirror's certificate is only for following",
            (None, _) => "this node is a mirror, and no member of a group",
        };
        self.log_refusal(peer, refusal);
        Err(refusal.into())
    }

    fn log_refusal(&self, peer: SocketAddr, cause: &str) {
        let mut logged_at = lock(&self.logged_at);
        if logged_at.is_none_or(|at| at.elapsed() > LOG_INTERVAL) {
            *logged_at = Some(Instant::now());
            tracing::warn!(%peer, cause, "refused a peer's call");
        }
    }
}
