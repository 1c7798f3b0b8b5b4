//! A parent's side of the stream. Each follower reads shared frames at its own pace, and one that
//! falls too far behind is dropped, so none can hold up its parent or fill its memory.

mod snapshot;

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use http_body_util::Full;
use hyper::body::{Bytes, Incoming};
use hyper::{Response, StatusCode, header};
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore, watch};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use self::snapshot::Snapshots;
use super::asking::{Answers, Asked, Entry, Question, Roll};
use super::claim::{Claim, RunId};
use super::steps::{Count, Steps};
use super::stream::{BEAT, Frame, PROTOCOL, Request, Stream, frame, frame_of_claim};
use crate::replication::peer::{PeerError, Refusal};
use crate::state::State;

const MAX_REQUEST_BYTES: usize = 1024;
/// How long a parent that is behind its new follower has to draw level.
const DRAWING_LEVEL: Duration = Duration::from_secs(1);
/// After a write, a follower waits this long for each follower that there is. That gathers changes
/// into fewer writes, and keeps thousands of followers from taking a whole core.
const PAUSE_FOR_EACH: Duration = Duration::from_micros(50);

#[derive(Default)]
struct News {
    steps: Steps,
    /// The latest claim, which holds for the steps that were made by then.
    claim: Bytes,
}

pub struct Followers {
    pub(super) id: RunId,
    pub(super) roll: Roll,
    started: Instant,
    news: watch::Sender<News>,
    claimant: OnceLock<Box<dyn Fn() -> Option<Claim> + Send + Sync>>,
    has_claim: Notify,
    limit: usize,
    places: Arc<Semaphore>,
    snapshots: Snapshots,
    stop: ArcSwap<CancellationToken>,
}

/// Dropping it ends every stream, and any that begins later.
struct Stopping<'a>(&'a Followers);

impl Drop for Stopping<'_> {
    fn drop(&mut self) {
        self.0.stop.load().cancel();
    }
}

fn refused(why: &str) -> PeerError {
    PeerError::Refused(why.into())
}

impl Followers {
    /// Takes up to `limit` of them.
    pub fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self {
            id: RunId::random(),
            roll: Roll::default(),
            started: Instant::now(),
            news: watch::Sender::default(),
            claimant: OnceLock::new(),
            has_claim: Notify::new(),
            limit,
            places: Arc::new(Semaphore::new(limit)),
            snapshots: Snapshots::default(),
            stop: ArcSwap::default(),
        })
    }

    /// Passes on what `state` serves from now on.
    pub fn relay(self: &Arc<Self>, state: &State) {
        let (news, places, limit) = (self.news.clone(), Arc::clone(&self.places), self.limit);
        state.relay_to(move |shown| {
            let is_followed = places.available_permits() < limit;
            news.send_if_modified(|news| news.steps.add(shown, is_followed, Instant::now()));
        });
    }

    pub fn count(&self) -> usize {
        self.limit - self.places.available_permits()
    }

    /// The peer addresses of the followers that offer to be followed by their siblings.
    pub fn siblings(&self) -> BTreeSet<SocketAddr> {
        self.roll.siblings()
    }

    /// Ends every stream, so that each follower must show its certificate again.
    pub(in crate::replication) fn dismiss(&self) {
        self.stop.swap(Arc::default()).cancel();
    }

    /// Puts a request to all the mirrors below this node.
    pub async fn ask(&self, request: &str) -> Answers {
        self.roll.ask(Question::new(request)).await
    }

    /// Sends what `claimant` gives at each beat. Dropping the future drops the followers.
    pub async fn run(&self, claimant: impl Fn() -> Option<Claim> + Send + Sync + 'static) {
        self.claimant.get_or_init(|| Box::new(claimant));
        let _stop = Stopping(self);
        let mut pause = BEAT;
        loop {
            // While the parent's beats come, they are this node's too.
            let is_early = timeout(pause, self.has_claim.notified()).await.is_ok();
            pause = BEAT + BEAT / 2 * u32::from(is_early);
            let claim = (self.count() > 0).then(|| self.claim().ok()).flatten();
            self.news.send_modify(|news| {
                news.steps.forget_old(Instant::now());
                news.claim = claim.unwrap_or_default();
            });
        }
    }

    /// Has the next claim sent at once, so that it grows no older on this node.
    pub(super) fn pass_on(&self) {
        self.has_claim.notify_one();
    }

    fn claim(&self) -> Result<Bytes, PeerError> {
        let claim = self.claimant.get().and_then(|claimant| claimant());
        let mut claim = claim.ok_or_else(|| refused("it is starting or stopping"))?;
        claim.path.push(self.id);
        (claim.followers, claim.sent_at) = (self.count(), self.started.elapsed());
        claim.is_ready = self.news.borrow().steps.is_ready;
        Ok(frame_of_claim(claim))
    }

    /// Answers a request for the stream.
    pub(in crate::replication) fn admit(
        self: &Arc<Self>,
        request: hyper::Request<Incoming>,
        peer: SocketAddr,
    ) -> Result<Response<Full<Bytes>>, Refusal> {
        let place = Arc::clone(&self.places).try_acquire_owned();
        let place = place.map_err(|_| format!("it has {} followers already", self.limit))?;
        tokio::spawn(Arc::clone(self).serve(request, peer, place));
        let response = Response::builder().status(StatusCode::SWITCHING_PROTOCOLS);
        let response = response.header(header::CONNECTION, "upgrade");
        Ok((response.header(header::UPGRADE, PROTOCOL)).body(Full::default())?)
    }

    async fn serve(
        self: Arc<Self>,
        request: hyper::Request<Incoming>,
        peer: SocketAddr,
        _place: OwnedSemaphorePermit,
    ) {
        let Ok(mut stream) = hyper::upgrade::on(request).await.map(Stream::from) else {
            return;
        };
        let stop = self.stop.load_full();
        let ended = stop.run_until_cancelled(self.feed(&mut stream)).await;
        let Some(Err(error)) = ended else {
            return;
        };
        tracing::debug!(%peer, error = error.to_string(), "a follower is gone");
        if let PeerError::Refused(why) = error {
            // If it does not arrive, the follower sees the connection end.
            let _ = stream.send(&frame(&Frame::Refusal(why))).await;
        }
    }

    async fn feed(&self, stream: &mut Stream) -> Result<(), PeerError> {
        stream.send(&self.claim()?).await?;
        let (request, _) = stream.receive::<Request>(MAX_REQUEST_BYTES).await?;
        let mut news = self.news.subscribe();
        let is_level = |news: &News| {
            let is_behind = (request.position).is_some_and(|it| news.steps.mark.is_before(it));
            news.steps.is_ready && !is_behind
        };
        let drawing_level = timeout(DRAWING_LEVEL, news.wait_for(is_level));
        (drawing_level.await.map(drop)).map_err(|_| refused("it is behind this mirror"))?;
        let known = (request.digest).and_then(|digest| news.borrow().steps.find(digest));
        let sent = match known {
            Some(count) => count,
            // Boxed, as thousands of these futures last for days.
            None => Box::pin(self.send_snapshot(stream)).await?,
        };
        // The connection's own address says nothing: from a machine's network, it is a bridge's or a tunnel's.
        let entry = self.roll.enter(request.node, request.sibling);
        self.keep_feeding(stream, entry, sent).await
    }

    async fn keep_feeding(
        &self,
        stream: &mut Stream,
        mut entry: Entry<'_>,
        mut sent: Count,
    ) -> Result<(), PeerError> {
        let mut news = self.news.subscribe();
        let (mut is_level, mut last_claim, mut asked) = (false, Bytes::new(), None::<Asked>);
        loop {
            let (frames, has_all) = {
                let News { steps, claim } = &*news.borrow_and_update();
                let frames = steps.take_after(&mut sent);
                let mut frames = frames.ok_or_else(|| refused("this mirror has missed changes"))?;
                let has_all = sent == steps.count;
                if has_all && !std::mem::replace(&mut is_level, true) {
                    let heads = steps
                        .records
                        .heads()
                        .map(|it| it.last_batch(Vec::new()))
                        .collect();
                    frames.push(frame(&Frame::Level(heads, steps.mark)));
                }
                if has_all && *claim != last_claim {
                    last_claim = claim.clone();
                    frames.push(claim.clone());
                }
                (frames, has_all)
            };
            stream.send_all(&frames).await?;
            drop(frames);
            if !has_all {
                continue;
            }
            sleep(PAUSE_FOR_EACH * self.count() as u32).await;
            let room = asked.as_ref().map_or(0, |(it, _)| it.max_bytes);
            tokio::select! {
                _ = news.changed() => {}
                Some(next) = entry.questions.recv(), if asked.is_none() => {
                    stream.send(&frame(&Frame::Ask(next.0.clone()))).await?;
                    asked = Some(next);
                }
                answers = stream.receive(room.max(MAX_REQUEST_BYTES)) => {
                    let ((answers, _), asked) = (answers?, asked.take());
                    // Whoever asked may have given up.
                    let _ = asked.ok_or(PeerError::Unexpected)?.1.send(answers);
                }
            }
        }
    }
}
