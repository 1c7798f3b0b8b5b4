//! One HTTP/1.1 client connection, for peers and for the command line.

use std::error::Error;
use std::io;

use http_body_util::{BodyExt, Full, Limited};
use hyper::body::{Bytes, Incoming};
use hyper::client::conn::http1;
use hyper::http::request::Builder;
use hyper::http::response::Parts;
use hyper::{Request, Response, header};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::task::AbortOnDropHandle;

pub struct Connection {
    sender: http1::SendRequest<Full<Bytes>>,
    _driver: AbortOnDropHandle<hyper::Result<()>>,
}

/// The innermost cause, which is the one that says what happened.
fn cause(error: &(dyn Error + 'static)) -> io::Error {
    let chain = std::iter::successors(Some(error), |&error| error.source());
    io::Error::other(chain.last().unwrap_or(error).to_string())
}

impl Connection {
    pub async fn over(
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    ) -> io::Result<Self> {
        let handshake = http1::handshake(TokioIo::new(stream)).await;
        let (sender, driver) = handshake.map_err(|error| cause(&error))?;
        let _driver = AbortOnDropHandle::new(tokio::spawn(driver.with_upgrades()));
        Ok(Self { sender, _driver })
    }

    pub fn is_closed(&self) -> bool {
        self.sender.is_closed()
    }

    /// Returns when the reply has begun. The caller sets the deadline.
    pub async fn begin(
        &mut self,
        request: Builder,
        body: Vec<u8>,
    ) -> io::Result<Response<Incoming>> {
        let mut request: Request<_> = request.body(body.into()).map_err(io::Error::other)?;
        let host = request.headers_mut().entry(header::HOST);
        host.or_insert(header::HeaderValue::from_static("bcsdns"));
        self.sender.ready().await.map_err(|error| cause(&error))?;
        self.sender
            .send_request(request)
            .await
            .map_err(|error| cause(&error))
    }

    /// The same with the whole reply.
    pub async fn send(
        &mut self,
        request: Builder,
        body: Vec<u8>,
        max_reply_bytes: usize,
    ) -> io::Result<(Parts, Bytes)> {
        let (head, body) = self.begin(request, body).await?.into_parts();
        let body = Limited::new(body, max_reply_bytes).collect().await;
        Ok((head, body.map_err(|error| cause(&*error))?.to_bytes()))
    }
}
