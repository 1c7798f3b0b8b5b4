//! Notices an API server that has gone without closing its connections, and notices its return.
//!
//! A quiet watch looks just like one across a cut link. So while any request is waiting, the API
//! server is pinged, once for all of them.

use std::time::Duration;

use hyper::Request;
use kube::Client;
use kube::client::Body;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::alarm::Alarm;
use super::{Api, ApiError};

/// The API server never throttles this path, and reads nothing for it.
const PATH: &str = "/livez?exclude=etcd";
/// With the timeout, this makes at most 7 s to notice an outage. Its end is noticed in at most 5 s.
const INTERVAL: Duration = Duration::from_secs(3);
const TIMEOUT: Duration = Duration::from_secs(4);
/// A request that is answered within this time causes no ping.
const GRACE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct LivenessProbe(watch::Sender<Beat>);

#[derive(Default)]
struct Beat {
    is_being_taken: bool,
    next_at: Option<Instant>,
    failure: Option<ApiError>,
}

impl LivenessProbe {
    /// Why the next ping failed, if it did.
    async fn next(&self, client: Client) -> Option<ApiError> {
        let mut beats = self.0.subscribe();
        // The ping is a task of its own, as the caller that starts it may be dropped or held up.
        self.0.send_if_modified(|beat| {
            if !std::mem::replace(&mut beat.is_being_taken, true) {
                tokio::spawn(take(client, beat.next_at, self.0.clone()));
            }
            false
        });
        beats.changed().await.ok()?;
        beats.borrow().failure.clone()
    }
}

async fn take(client: Client, at: Option<Instant>, beats: watch::Sender<Beat>) {
    sleep_until(at.unwrap_or_else(Instant::now)).await;
    let ping = async {
        let request = Request::get(PATH).body(Body::empty());
        let reply = client
            .send(request.map_err(kube::Error::HttpError)?)
            .await?;
        // Any status shows that the way is open.
        Ok::<_, ApiError>(reply)
    };
    let failure = match timeout(TIMEOUT, ping).await {
        Ok(reply) => reply.err(),
        Err(_) => Some(ApiError::Silent(TIMEOUT)),
    };
    beats.send_replace(Beat {
        is_being_taken: false,
        next_at: failure.is_none().then(|| Instant::now() + INTERVAL),
        failure,
    });
}

impl Api {
    /// Raises the alarm if the API server cannot be reached, and returns once it can be again. The
    /// connections from before that may be dead. It never returns while all is well.
    pub(super) async fn outage_ended(&self, alarm: &Alarm) -> ApiError {
        let mut outage = None;
        loop {
            sleep(GRACE).await;
            match (self.pulse.next(self.client().await).await, outage) {
                (None, Some(cause)) => return cause,
                (None, None) => outage = None,
                (Some(cause), earlier) => {
                    if earlier.is_none() {
                        self.forget_connections();
                    }
                    alarm.warn(cause.clone());
                    outage = Some(cause);
                }
            }
        }
    }
}
