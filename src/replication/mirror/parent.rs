//! A mirror's side of the stream from one parent.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::pin::pin;
use std::time::{Duration, Instant};

use futures_util::future::{Fuse, FutureExt};
use http_body_util::{BodyExt, Limited};
use hyper::{StatusCode, header};
use tokio::time::timeout;

use super::claim::{Claim, Transit};
use super::stream::{Frame, Mark, PATH, PROTOCOL, Request, Stream, frame};
use super::{Mirror, ParentStatus, Question};
use crate::model::{Command, Delta, Records};
use crate::replication::peer::message::{self, MAX_BODY_BYTES, MAX_SNAPSHOT_BYTES};
use crate::replication::peer::{self, Holder, PeerError};
use crate::state::Origin;

const UPGRADE_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_REFUSAL_BYTES: usize = 1024;
const MAX_CLAIM_BYTES: usize = 1 << 20;
/// A parent with a current log has all that a mirror had this long ago.
const LEFT_BEHIND: Duration = Duration::from_secs(5);
/// How many nodes the records may come through.
const MAX_DEPTH: usize = 16;

#[derive(Debug, thiserror::Error)]
pub enum FollowError {
    #[error(transparent)]
    Peer(#[from] PeerError),
    #[error("it runs an earlier release, which has no mirrors")]
    EarlierRelease,
    #[error("it is no peer address, or only one of the two nodes has --peer-tls-dir")]
    NoPeer,
    #[error("it does not know this mirror's certificate; it needs the same mirrors.crt")]
    UnknownCertificate,
    #[error("it is this mirror, or follows it")]
    Circle,
    #[error("it is more than {MAX_DEPTH} mirrors away from its group")]
    TooDeep,
    #[error("it is not ready")]
    NotReady,
    #[error("its changes do not give the records that it has")]
    Diverged,
    #[error("its snapshot is larger than {MAX_SNAPSHOT_BYTES} bytes")]
    TooLarge,
}

/// A node that may be followed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Candidate {
    pub address: SocketAddr,
    /// The least that its certificate must be.
    pub least: Holder,
    /// It is followed only while no other candidate is as current.
    pub is_sibling: bool,
}

/// An open stream, on which nothing has been asked for yet.
pub struct Offer {
    pub candidate: Candidate,
    pub claim: Claim,
    /// Its group is the last parent's, or there has been none.
    pub is_in_known_group: bool,
    stream: Stream,
}

/// A parent's records as its frames build them, before queries see them.
pub struct Copy(pub Records);

/// What a frame asks of the mirror.
pub enum Effect {
    None,
    Claim(Box<Claim>),
    Changed(Vec<Delta>, Origin),
    Level(Origin),
    Ask(Question),
}

impl Copy {
    fn origin(&self, mark: Mark) -> Result<Origin, FollowError> {
        (mark.origin_of(self.0.digest())).ok_or(FollowError::Diverged)
    }

    pub fn take(&mut self, frame: Frame) -> Result<Effect, FollowError> {
        Ok(match frame {
            Frame::Claim(claim) => Effect::Claim(claim),
            Frame::Ask(question) => Effect::Ask(question),
            Frame::Refusal(why) => return Err(PeerError::from_refusal(why.as_bytes()).into()),
            Frame::Snapshot => {
                self.0 = Records::default();
                Effect::None
            }
            Frame::Part(batch) => {
                self.0.apply(Command::Write(batch));
                Effect::None
            }
            Frame::Step(commands, mark) => {
                let deltas = commands.into_iter().flat_map(|it| self.0.apply(it));
                Effect::Changed(deltas.collect(), self.origin(mark)?)
            }
            Frame::Level(heads, mark) => {
                // The digest covers objects alone, so the last parent's sources may have differed.
                let earlier = std::mem::take(&mut self.0);
                for head in heads {
                    self.0.take_source(&head.source, &earlier);
                    self.0.apply(Command::Write(head));
                }
                Effect::Level(self.origin(mark)?)
            }
        })
    }
}

impl Mirror {
    async fn upgrade(&self, candidate: Candidate) -> Result<Stream, PeerError> {
        let tls = self.options.tls.as_deref();
        let mut connection = peer::connect(candidate.address, tls, candidate.least).await?;
        let request = hyper::Request::get(PATH)
            .header(header::USER_AGENT, "bcsdns mirror")
            .header(header::CONNECTION, "upgrade")
            .header(header::UPGRADE, PROTOCOL);
        let upgrade = async {
            let response = connection.begin(request, Vec::new()).await?;
            if response.status() != StatusCode::SWITCHING_PROTOCOLS {
                let body = Limited::new(response.into_body(), MAX_REFUSAL_BYTES).collect();
                let body = body.await.map_err(std::io::Error::other)?;
                return Err(PeerError::from_refusal(&body.to_bytes()));
            }
            let upgraded = hyper::upgrade::on(response).await;
            Ok(upgraded.map_err(std::io::Error::other)?.into())
        };
        timeout(UPGRADE_TIMEOUT, upgrade).await?
    }

    fn check_path(&self, claim: &Claim) -> Result<(), FollowError> {
        match claim.path.len() {
            _ if claim.path.contains(&self.followers.id) => Err(FollowError::Circle),
            ..=MAX_DEPTH => Ok(()),
            _ => Err(FollowError::TooDeep),
        }
    }

    pub(super) async fn ask_for_offer(&self, candidate: Candidate) -> Result<Offer, FollowError> {
        let mut stream = self.upgrade(candidate).await.map_err(|error| match error {
            PeerError::Refused(why) if why.ends_with(message::PATH) => FollowError::EarlierRelease,
            PeerError::Refused(why) if why.is_empty() => FollowError::NoPeer,
            // hyper and rustls give these only as text.
            PeerError::Unreachable(cause) => match cause.to_string() {
                text if text.contains("alert: UnknownCA") => FollowError::UnknownCertificate,
                text if text.contains("invalid HTTP version")
                    || text.contains("corrupt message") =>
                {
                    FollowError::NoPeer
                }
                _ => PeerError::Unreachable(cause).into(),
            },
            other => other.into(),
        })?;
        let (first, _) = stream.receive(MAX_CLAIM_BYTES).await?;
        let Effect::Claim(claim) = Copy(Records::default()).take(first)? else {
            return Err(PeerError::Unexpected.into());
        };
        self.check_path(&claim)?;
        self.standing().note_neighbour(&claim);
        let known = self.claim_of_parent().group;
        let is_in_known_group = known.is_none() || claim.group == known;
        let claim = claim.is_ready.then_some(*claim);
        Ok(Offer {
            is_in_known_group,
            claim: claim.ok_or(FollowError::NotReady)?,
            candidate,
            stream,
        })
    }

    /// Follows until the stream fails. Unless it `may_resume`, it begins with a snapshot.
    pub(super) async fn follow(
        &self,
        offer: Offer,
        may_resume: bool,
    ) -> Result<Infallible, FollowError> {
        let (state, mut stream) = (&self.state, offer.stream);
        let (mut copy, moment) = (
            Copy(state.applied().records.clone()),
            state.parents_moment(),
        );
        // A group that was put back to an earlier entry is current, and yet behind this mirror.
        let is_left_behind = offer.claim.has_log()
            && self
                .claim_of_parent()
                .log
                .is_none_or(|age| age > LEFT_BEHIND);
        let pods = self.options.parents.pods.as_ref();
        let request = Request {
            sibling: (self.options.address).filter(|_| pods.is_some_and(|it| it.trusts_siblings)),
            node: self.options.name.clone(),
            digest: (may_resume && moment.is_some()).then(|| copy.0.digest()),
            position: moment.filter(|_| !is_left_behind).map(Into::into),
        };
        stream.send(&frame(&request)).await?;
        self.standing().note_loading(&offer.claim);
        let (mut transit, mut bytes, mut is_resumed) = (Transit::default(), 0, true);
        transit.undelayed(offer.claim.sent_at, Instant::now());
        let origin = loop {
            let (mut frame, length) = stream.receive(MAX_BODY_BYTES).await?;
            if let Frame::Part(batch) = &mut frame {
                state.applied().served.share_with(batch);
            }
            bytes += length;
            is_resumed &= !matches!(frame, Frame::Snapshot);
            match copy.take(frame)? {
                _ if bytes > MAX_SNAPSHOT_BYTES => return Err(FollowError::TooLarge),
                Effect::Level(origin) => break origin,
                Effect::Claim(claim) => self.standing().note_loading(&claim),
                _ => {}
            }
        };
        state.adopt(copy.0.clone(), origin);
        let (parent, address) = (offer.claim.node.clone(), offer.candidate.address);
        let by = if is_resumed { "resuming" } else { "a snapshot" };
        tracing::info!(parent, %address, by, "following a parent");
        // The records are newer than the offer, which was true when the link was idle.
        let offered_at = transit.undelayed(offer.claim.sent_at, Instant::now());
        self.standing()
            .begin(ParentStatus::new(address, &offer.claim));
        self.hear(offer.claim, offered_at);
        // A parent asks one question at a time.
        let mut answering = pin!(Fuse::terminated());
        loop {
            let (next, _) = tokio::select! {
                next = stream.receive(MAX_BODY_BYTES) => next?,
                answers = &mut answering => {
                    stream.send(&frame(&answers)).await?;
                    continue;
                }
            };
            match copy.take(next)? {
                Effect::Ask(question) => answering.set(self.answer(question).fuse()),
                Effect::Changed(deltas, origin) => {
                    state.follow(copy.0.clone(), deltas, origin);
                    self.release_held();
                }
                Effect::Claim(claim) => {
                    self.check_path(&claim)?;
                    let at = transit.undelayed(claim.sent_at, Instant::now());
                    self.hear(*claim, at);
                }
                Effect::None | Effect::Level(_) => return Err(PeerError::Unexpected.into()),
            }
        }
    }
}
