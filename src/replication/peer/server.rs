//! Takes members' calls. Everything is checked before raft sees it: raft trusts what it is given,
//! and stops for good on what it cannot use.

use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use http_body_util::{BodyExt, Full, Limited};
use hyper::body::{Body, Bytes, Incoming};
use hyper::{Request, Response};
use openraft::raft::{AppendEntriesRequest, AppendError, TransferLeaderRequest, VoteRequest};
use tokio::time::timeout;

use super::listener::Refusal;
use super::message::{self, Call, Envelope, MAX_BODY_BYTES, MAX_SNAPSHOT_BYTES, NO_GROUP, Reply};
use crate::model::{Batch, Command, Records};
use crate::replication::format::{self, Position};
use crate::replication::snapshot::Contents;
use crate::replication::types::{Entry, LogId, Snapshot, Types, Vote};
use crate::replication::{Core, lock};

const CALL_TIMEOUT: Duration = Duration::from_secs(120);

/// The snapshot that is arriving. Only one leader sends at a time, so a new one replaces it.
#[derive(Default)]
struct Upload {
    id: u64,
    /// What its chunks have built so far.
    records: Records,
    chunks: usize,
    bytes: usize,
}

pub struct Server {
    core: Arc<Core>,
    upload: Mutex<Upload>,
}

impl Server {
    pub fn new(core: Arc<Core>) -> Self {
        let upload = Mutex::default();
        Self { core, upload }
    }

    /// `log_refusal` is told of a call that is garbled, or not for this node.
    pub async fn respond(
        &self,
        request: Request<Incoming>,
        log_refusal: impl Fn(&str),
    ) -> Result<Response<Full<Bytes>>, Refusal> {
        let reply = timeout(CALL_TIMEOUT, self.handle(request, log_refusal)).await??;
        let mut response = Response::new(message::seal(&reply).into());
        if matches!(reply, Reply::Hello { .. }) && self.core.state.applied().serves_domains() {
            (response.headers_mut()).insert(message::DOMAINS_HEADER, 1.into());
        }
        Ok(response)
    }

    async fn handle(
        &self,
        request: Request<Incoming>,
        log_refusal: impl Fn(&str),
    ) -> Result<Reply, Refusal> {
        // The body may take long to arrive, and says nothing of the time since it was sent.
        let (arrived, report) = (
            Instant::now(),
            request.headers().get(message::REPORT_HEADER),
        );
        let report = report.and_then(|text| serde_json::from_slice(text.as_bytes()).ok());
        let call = self.admit(request).await;
        let call = call.inspect_err(|cause| log_refusal(&cause.to_string()))?;
        if let Call::Append { committed, .. } = &call {
            let (progress, index) = (
                &self.core.peers.progress,
                committed.map_or(0, |it| it.index),
            );
            progress.hear(index, report.unwrap_or_default(), arrived);
        }
        self.answer(call).await
    }

    /// The call, if it is whole and meant for this node of this group.
    async fn admit(&self, request: Request<Incoming>) -> Result<Call, Refusal> {
        if request.uri().path() != message::PATH {
            return Err(format!("this node speaks only the protocol {}", message::PATH).into());
        }
        if request.body().size_hint().lower() > MAX_BODY_BYTES as u64 {
            return Err(format!("the message is larger than {MAX_BODY_BYTES} bytes").into());
        }
        let body = Limited::new(request.into_body(), MAX_BODY_BYTES);
        let envelope: Envelope = message::open(&body.collect().await?.to_bytes())?;

        let peers = &self.core.peers;
        // In this order: a claim that was won has set the group before it ends.
        let is_claiming = self.core.is_claiming.load(Ordering::SeqCst);
        // A node that has only asked a group to take it in has nothing to offer one that greets it.
        let is_hollow = matches!(envelope.call, Call::Hello) && self.core.is_blank().await;
        let Some(group) = peers.group().filter(|_| !is_hollow) else {
            if !self.core.disk.is_durable() {
                // It must not pass for blank: its directory may have the group's only data.
                self.core
                    .note_caller(envelope.from_address.filter(|_| envelope.to.is_some()));
                return Err("this node cannot use its data directory".into());
            }
            return Err(match is_claiming {
                true => "this node may be founding a group".into(),
                false => NO_GROUP.into(),
            });
        };
        if envelope.group != Some(group) && !matches!(envelope.call, Call::Hello) {
            return Err(super::PeerError::OtherGroup.into());
        }
        if envelope.to.is_some_and(|to| to != peers.node) {
            return Err("another node has this address now".into());
        }
        if let Some(address) = envelope.from_address {
            peers.book.heard_from(envelope.from, address);
        }
        Ok(envelope.call)
    }

    async fn answer(&self, call: Call) -> Result<Reply, Refusal> {
        let (raft, peers) = (&self.core.raft, &self.core.peers);
        let log_id = |position: Option<Position>| position.map(LogId::from);
        Ok(match call {
            Call::Hello => Reply::Hello {
                group: peers.group().ok_or(NO_GROUP)?,
                node: peers.node,
                has_leader: self.core.has_leader(),
                moves: peers.book.moves(),
            },
            Call::Manage { request, forwarded } => {
                self.core.manage(request, !forwarded).await?;
                Reply::Done
            }
            Call::Commit(batch) => Reply::Applied(self.core.commit_here(batch).await?),
            Call::Account => Reply::Account(self
                .core
                .options
                .account
                .get()
                .ok_or("this node is starting")?()),
            Call::Ask(request) => {
                let answerer = Arc::clone(&self.core.options.answerer);
                let answer = tokio::task::spawn_blocking(move || Some(answerer.get()?(&request)));
                Reply::Account(answer.await?.ok_or("this node is starting")?)
            }
            Call::AskMirrors(request) => {
                let peering = self.core.options.peering.as_ref();
                let followers = &peering.ok_or("this node has no peers")?.followers;
                Reply::Answers(followers.ask(&request).await)
            }
            Call::Probe(sources) => match (self.core.options.probe)(sources).await {
                true => Reply::Done,
                false => return Err("this node cannot read those sources".into()),
            },
            Call::Append {
                vote,
                previous,
                entries,
                committed,
            } => {
                let entries = entries.into_iter().map(Entry::try_from);
                self.append(AppendEntriesRequest {
                    vote: vote.into(),
                    prev_log_id: log_id(previous),
                    entries: entries.collect::<Result<_, _>>()?,
                    leader_commit: log_id(committed),
                })
                .await?
            }
            Call::Vote {
                vote,
                last,
                pre_vote,
                transfer,
            } => {
                let mut request = VoteRequest::<Types>::new(vote.into(), log_id(last));
                // The call does not say which leader has handed over. It is that of the term before.
                let known = self.core.metrics().vote;
                let is_its_heir =
                    known.leader_id.term.checked_add(1) == Some(request.vote.leader_id.term);
                request.leadership_transfer_from = (transfer && is_its_heir).then_some(known);
                let ballot = match pre_vote {
                    true => raft.pre_vote(request).await?,
                    false => raft.vote(request).await?,
                };
                Reply::Ballot {
                    vote: (&ballot.vote).into(),
                    granted: ballot.vote_granted,
                    last: ballot.last_log_id.map(Into::into),
                }
            }
            Call::Transfer { vote, to, last } => {
                let request = TransferLeaderRequest::new(vote.into(), to, log_id(last));
                // If it comes to nothing, an ordinary election follows.
                let _ = raft.handle_transfer_leader(request).await?;
                Reply::Done
            }
            Call::SnapshotChunk {
                upload,
                index,
                bytes,
            } => self.take_chunk(upload, index, bytes)?,
            Call::SnapshotEnd {
                upload,
                chunks,
                vote,
                head,
            } => {
                let arrived = std::mem::take(&mut *lock(&self.upload));
                if chunks != arrived.chunks || (chunks > 0 && upload != arrived.id) {
                    return Err("the snapshot is incomplete".into());
                }
                let (vote, snapshot) = (Vote::from(vote), Contents::Memory(arrived.records));
                let meta = head.try_into()?;
                let snapshot = Snapshot { meta, snapshot };
                check_order(&vote, snapshot.meta.last_log_id, &[])?;
                let vote = raft.install_full_snapshot(vote, snapshot).await?.vote;
                tracing::info!(chunks, "installed a snapshot from the leader");
                Reply::Vote((&vote).into())
            }
        })
    }

    async fn append(&self, request: AppendEntriesRequest<Types>) -> Result<Reply, Refusal> {
        check_order(&request.vote, request.prev_log_id, &request.entries)?;
        let last = (request.entries.last().map(|it| it.log_id)).or(request.prev_log_id);
        let reply = match self.core.raft.append_entries(request).await? {
            Err(AppendError::HigherVote(vote)) => return Ok(Reply::Vote((&vote).into())),
            Err(AppendError::Conflict { .. }) => Reply::Conflict,
            Ok(at) if at == last => Reply::Done,
            Ok(at) => Reply::AppendedUpTo(at.map(Into::into)),
        };
        self.core.heard_from_leader();
        Ok(reply)
    }

    fn take_chunk(&self, id: u64, index: usize, bytes: Vec<u8>) -> Result<Reply, Refusal> {
        let batch = format::decode::<Batch>(&bytes);
        let mut batch = batch.map_err(|e| format!("the snapshot is damaged: {e}"))?;
        self.core.state.applied().served.share_with(&mut batch);
        let mut upload = lock(&self.upload);
        if index == 0 {
            *upload = Upload::default();
            upload.id = id;
        }
        if (upload.id, upload.chunks) != (id, index) {
            return Err("the snapshot's chunks are out of order".into());
        }
        upload.bytes += bytes.len();
        if upload.bytes > MAX_SNAPSHOT_BYTES {
            *upload = Upload::default();
            return Err(format!("the snapshot is larger than {MAX_SNAPSHOT_BYTES} bytes").into());
        }
        upload.records.apply(Command::Write(batch));
        upload.chunks += 1;
        Ok(Reply::Done)
    }
}

/// Only an elected leader sends a log, and that log counts up and has nothing of a later leader's.
fn check_order(vote: &Vote, mut last: Option<LogId>, entries: &[Entry]) -> Result<(), Refusal> {
    for entry in entries {
        let next = last.map_or(Some(0), |last| last.index.checked_add(1));
        if Some(entry.log_id.index) != next || Some(entry.log_id) <= last {
            return Err("the message is garbled: its entries are out of order".into());
        }
        last = Some(entry.log_id);
    }
    // Raft panics on an index that has no next.
    let is_possible = |last: LogId| last.leader_id <= vote.leader_id && last.index < u64::MAX;
    match vote.committed && last.is_none_or(is_possible) {
        true => Ok(()),
        false => Err("the message is garbled: its sender cannot have written it".into()),
    }
}
