//! One request to the API server: its deadline, and when it is sent again.

use std::time::Duration;

use http_body_util::{BodyExt, Limited};
use hyper::header::{CONNECTION, RETRY_AFTER};
use hyper::{Request, Response};
use kube::client::Body;
use kube::core::Status;
use tokio::time::{Instant, sleep, timeout};

use super::alarm::Alarm;
use super::backoff::Backoff;
use super::{Api, ApiError};

/// For a reply to begin, and for each later part of it.
pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
/// A request that has no reply after this long raises the alarm, and goes on waiting.
const LATE: Duration = Duration::from_secs(5);
/// Throttling that holds one request up for this long raises the alarm.
const LONG_THROTTLING: Duration = Duration::from_secs(3);
/// How often one request is sent again before its caller is told. client-go has the same number.
const RETRIES: u32 = 10;
const LARGEST_REFUSAL: usize = 64 << 10;

#[derive(Clone, Copy)]
pub struct Caller<'a> {
    pub api: &'a Api,
    pub alarm: &'a Alarm,
    /// No request is sent again after this time.
    pub deadline: Option<Instant>,
    /// A connection keeps the buffer that its largest reply needed, of up to 400 kB. So it is not used
    /// again after a whole list.
    pub closes_connection: bool,
}

impl<'a> Caller<'a> {
    pub fn new(api: &'a Api, alarm: &'a Alarm) -> Self {
        Self {
            api,
            alarm,
            deadline: None,
            closes_connection: false,
        }
    }

    /// One attempt, up to the start of a successful reply.
    pub async fn get(self, path: &str) -> Result<Body, ApiError> {
        let throttle = self.api.throttle.get();
        if let Some(throttle) = throttle {
            throttle.turn().await;
        }
        let call = async {
            let mut request = Request::get(path);
            if self.closes_connection {
                request = request.header(CONNECTION, "close");
            }
            let request = (request.body(Body::empty())).map_err(kube::Error::HttpError)?;
            let client = self.api.client().await;
            let reply = match throttle {
                Some(throttle) => throttle.send(client, request).await?,
                None => client.send(request).await?,
            };
            match reply.status().is_success() {
                true => Ok(reply.into_body()),
                false => Err(refusal(reply).await),
            }
        };
        let silence = async {
            sleep(LATE).await;
            self.alarm.warn(ApiError::Late(LATE));
            sleep(REQUEST_TIMEOUT - LATE).await;
            ApiError::Silent(REQUEST_TIMEOUT)
        };
        tokio::select! {
            biased;
            reply = call => reply,
            error = silence => Err(error),
            error = self.api.outage_ended(self.alarm) => Err(error),
        }
    }

    /// The same, but throttling is waited out.
    pub async fn get_patiently(self, path: &str) -> Result<Body, ApiError> {
        let mut retries = Retries::default();
        loop {
            match self.get(path).await {
                Err(error) if error.is_throttling() => retries.wait(self, error).await?,
                reply => return reply,
            }
        }
    }
}

async fn refusal(reply: Response<Body>) -> ApiError {
    let (code, header) = (reply.status().as_u16(), reply.headers().get(RETRY_AFTER));
    // A proxy may give a date, for which our own pauses will do.
    let seconds = header.map(|value| value.to_str().unwrap_or("").trim().parse().unwrap_or(0));
    let body = Limited::new(reply.into_body(), LARGEST_REFUSAL).collect();
    let body = timeout(LATE, body).await.ok().and_then(Result::ok);
    let body = body.map(|body| body.to_bytes()).unwrap_or_default();
    let status = serde_json::from_slice(&body)
        .unwrap_or_else(|_| Status::failure(String::from_utf8_lossy(&body).trim(), ""));
    ApiError::of(status.with_code(code), seconds.map(Duration::from_secs))
}

/// The failures of one request so far.
#[derive(Default)]
pub struct Retries {
    backoff: Backoff,
    count: u32,
    paused: Duration,
}

impl Retries {
    /// How long to wait after `error`. It raises the alarm, unless it is brief throttling.
    pub fn pause_after(&mut self, error: ApiError, alarm: &Alarm) -> Duration {
        let pause = self.backoff.next_pause().max(error.pause_asked());
        self.paused = self.paused.saturating_add(pause);
        if !error.is_throttling() || self.paused >= LONG_THROTTLING {
            alarm.raise(error);
        }
        pause
    }

    /// Waits for the next attempt, or gives the error back if there is to be none.
    pub async fn wait(&mut self, caller: Caller<'_>, error: ApiError) -> Result<(), ApiError> {
        self.count += 1;
        let pause = self.pause_after(error.clone(), caller.alarm);
        let is_too_late = caller
            .deadline
            .is_some_and(|at| Instant::now() + pause >= at);
        if self.count > RETRIES || is_too_late {
            return Err(error);
        }
        sleep(pause).await;
        Ok(())
    }
}
