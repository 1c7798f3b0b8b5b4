//! Queries over HTTPS (RFC 8484), with HTTP/2 if the upstream offers it, and else with HTTP/1.1.
//!
//! A connection carries one query at a time, so the route's limit on questions bounds them as it
//! bounds UDP sockets, and no query waits behind another.

use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::{Bytes, Incoming};
use hyper::client::conn::{http1, http2};
use hyper::header::{ACCEPT, AGE, CONTENT_TYPE, HOST};
use hyper::{Request, Response};
use hyper_util::rt::{TokioExecutor, TokioIo};
use prometheus::IntCounter;
use rustls::pki_types::ServerName;
use tokio::time::{Instant, timeout};
use tokio_util::either::Either;
use tokio_util::task::AbortOnDropHandle;

use super::Timeouts;
use super::address::{HTTPS_PATH, HTTPS_PORT};
use super::dialer::Dialer;
use super::query::Query;
use crate::wire;

const MEDIA_TYPE: &str = "application/dns-message";
const MAX_IDLE: usize = 64;
const HTTP_2: &[u8] = b"h2";

enum Sender {
    Http1(http1::SendRequest<Full<Bytes>>),
    Http2(http2::SendRequest<Full<Bytes>>),
}

impl Sender {
    async fn send(&mut self, request: Request<Full<Bytes>>) -> hyper::Result<Response<Incoming>> {
        match self {
            Self::Http1(sender) => {
                sender.ready().await?;
                sender.send_request(request).await
            }
            Self::Http2(sender) => {
                sender.ready().await?;
                sender.send_request(request).await
            }
        }
    }
}

struct Connection {
    sender: Sender,
    source: SocketAddr,
    opened: Instant,
    last_heard: Instant,
    _task: AbortOnDropHandle<hyper::Result<()>>,
}

pub(super) struct Https {
    dialer: Dialer,
    /// The host and port of its URL.
    authority: String,
    timeouts: Timeouts,
    /// The one that was used last is at the end.
    idle: Mutex<Vec<Connection>>,
    bad_replies: IntCounter,
}

impl Https {
    pub fn new(
        mut dialer: Dialer,
        name: &ServerName<'_>,
        timeouts: Timeouts,
        bad_replies: IntCounter,
    ) -> Self {
        if let Some(tls) = &mut dialer.tls {
            let mut config = (**tls.config()).clone();
            config.alpn_protocols = vec![HTTP_2.into(), b"http/1.1".into()];
            *tls = Arc::new(config).into();
        }
        let host = match name.to_str() {
            address if address.contains(':') => format!("[{address}]"),
            other => other.into(),
        };
        Self {
            authority: match dialer.address.socket.port() {
                HTTPS_PORT => host,
                port => format!("{host}:{port}"),
            },
            dialer,
            timeouts,
            idle: Mutex::default(),
            bad_replies,
        }
    }

    /// The idle connections, after closing those that have expired.
    fn idle(&self) -> MutexGuard<'_, Vec<Connection>> {
        let mut idle = self.idle.lock().unwrap_or_else(PoisonError::into_inner);
        let policy = &self.dialer.policy;
        idle.retain(|each| {
            each.last_heard.elapsed() < policy.idle_timeout && !policy.is_too_old(each.opened)
        });
        idle
    }

    pub fn close_idle_connections(&self) {
        drop(self.idle());
    }

    /// The caller bounds the time.
    pub async fn exchange(&self, query: &Query) -> io::Result<Vec<u8>> {
        let kept = self.idle().pop();
        // The server may have closed it, or a NAT forgotten it.
        if let Some(kept) = kept
            && let Ok(Ok(reply)) = timeout(self.timeouts.redial(), self.ask(kept, query)).await
        {
            return Ok(reply);
        }
        self.ask(self.open().await?, query).await
    }

    async fn open(&self) -> io::Result<Connection> {
        let (stream, source) = self.dialer.connect().await?;
        let is_http2 = match &stream {
            Either::Right(tls) => tls.get_ref().1.alpn_protocol() == Some(HTTP_2),
            Either::Left(_) => false,
        };
        let stream = TokioIo::new(stream);
        let (sender, task) = if is_http2 {
            let shaken = http2::handshake(TokioExecutor::new(), stream).await;
            let (sender, conversation) = shaken.map_err(io::Error::other)?;
            (Sender::Http2(sender), tokio::spawn(conversation))
        } else {
            let shaken = http1::handshake(stream).await;
            let (sender, conversation) = shaken.map_err(io::Error::other)?;
            (Sender::Http1(sender), tokio::spawn(conversation))
        };
        Ok(Connection {
            sender,
            source,
            opened: Instant::now(),
            last_heard: Instant::now(),
            _task: AbortOnDropHandle::new(task),
        })
    }

    fn request(&self, query: &Query, over: &Sender) -> hyper::http::Result<Request<Full<Bytes>>> {
        let (request, path) = match over {
            Sender::Http1(_) => (
                Request::builder().header(HOST, &self.authority),
                HTTPS_PATH.into(),
            ),
            Sender::Http2(_) => (
                Request::builder(),
                format!("https://{}{HTTPS_PATH}", self.authority),
            ),
        };
        let (request, body) = if self.dialer.policy.uses_get {
            let message = URL_SAFE_NO_PAD.encode(&query.bytes);
            (
                request.uri(format!("{path}?dns={message}")),
                Full::default(),
            )
        } else {
            let request = request
                .method("POST")
                .uri(path)
                .header(CONTENT_TYPE, MEDIA_TYPE);
            (request, query.bytes.to_vec().into())
        };
        request.header(ACCEPT, MEDIA_TYPE).body(body)
    }

    async fn ask(&self, mut connection: Connection, query: &Query) -> io::Result<Vec<u8>> {
        let request = self
            .request(query, &connection.sender)
            .map_err(io::Error::other)?;
        let response = connection.sender.send(request).await;
        let (head, body) = response.map_err(io::Error::other)?.into_parts();
        let body = Limited::new(body, u16::MAX.into()).collect().await;
        let reply = body.map_err(io::Error::other)?.to_bytes();
        if !head.status.is_success() || !query.is_answered_by(&reply) {
            self.bad_replies.inc();
            let what = format!("it sent HTTP {} and no reply to the question", head.status);
            return Err(io::Error::new(io::ErrorKind::InvalidData, what));
        }
        query.note_source(|| Some(connection.source));
        connection.last_heard = Instant::now();
        let (mut idle, wanted) = (self.idle(), self.dialer.policy.max_idle);
        if idle.len() < wanted.unwrap_or(MAX_IDLE).min(MAX_IDLE) {
            idle.push(connection);
        }
        let age = (head.headers.get(AGE)).and_then(|it| it.to_str().ok()?.parse().ok());
        Ok(aged(&reply, age.unwrap_or(0)))
    }
}

/// The reply, less the seconds that an HTTP cache has kept it (RFC 8484, section 5.1).
fn aged(reply: &[u8], seconds: u32) -> Vec<u8> {
    let mut aged = reply.to_vec();
    for (at, ttl) in wire::ttls(reply) {
        aged[at..][..size_of::<u32>()].copy_from_slice(&ttl.saturating_sub(seconds).to_be_bytes());
    }
    aged
}
