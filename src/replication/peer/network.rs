//! openraft's network, as calls to peers.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::{Backoff, RPCOption};
use openraft::raft::{
    AppendEntriesRequest, AppendError, AppendResult, SnapshotResponse, TransferLeaderRequest,
    TransferLeaderResponse, VoteRequest, VoteResponse,
};
use openraft::{OptionalSend, RaftNetworkFactory, RaftNetworkV2};
use tokio::sync::mpsc::{Receiver, channel};
use tokio::task::{JoinHandle, spawn_blocking};

use super::{Call, Client, PeerError, Peers, Reply};
use crate::model::encode;
use crate::replication::disk::Disk;
use crate::replication::snapshot::Contents;
use crate::replication::types::{Member, NodeId, Snapshot, Types, Vote};

const RETRY_PAUSE: Duration = Duration::from_millis(200);
/// Raft sends no heartbeat while one is under way, so one that takes this long is also sent over a new
/// connection. A connection that has died silently then costs less than the leader's lease.
const REDIAL_DELAY: Duration = Duration::from_millis(300);

pub struct Network(pub Arc<Peers>, pub Arc<Disk>);

impl RaftNetworkFactory<Types> for Network {
    type Network = Link;

    async fn new_client(&mut self, target: NodeId, member: &Member) -> Link {
        self.0.book.enter(target, member);
        Link {
            peers: Arc::clone(&self.0),
            disk: Arc::clone(&self.1),
            client: Client::new(&self.0),
            target,
        }
    }
}

pub struct Link {
    peers: Arc<Peers>,
    disk: Arc<Disk>,
    client: Client,
    target: NodeId,
}

fn unexpected() -> Unreachable<Types> {
    Unreachable::new(&PeerError::Unexpected)
}

impl Link {
    async fn call(&mut self, call: Call) -> Result<Reply, Unreachable<Types>> {
        let (peers, target) = (&self.peers, self.target);
        let heartbeat = call.copy_of_heartbeat();
        let redial = async {
            let heartbeat = heartbeat?;
            tokio::time::sleep(REDIAL_DELAY).await;
            let mut client = Client::new(peers);
            Some((client.call(target, heartbeat).await.ok()?, client))
        };
        let result = tokio::select! {
            biased;
            () = peers.stopped.cancelled() => return Err(Unreachable::new(&PeerError::Stopping)),
            result = self.client.call(target, call) => result,
            Some((reply, client)) = redial => {
                self.client = client;
                Ok(reply)
            }
        };
        let error = result.as_ref().err().map(ToString::to_string);
        self.peers.book.called(self.target, error);
        result.map_err(|error| Unreachable::new(&error))
    }

    /// Encodes each batch while the one before it is sent. It stops when the receiver is dropped.
    fn read(contents: Contents) -> (Receiver<Vec<u8>>, JoinHandle<io::Result<()>>) {
        let (sender, encoded) = channel(1);
        let send = move |batch| {
            sender
                .blocking_send(encode(&batch))
                .map_err(io::Error::other)
        };
        (
            encoded,
            spawn_blocking(move || contents.for_each_batch(send)),
        )
    }

    async fn ballot(
        &mut self,
        request: VoteRequest<Types>,
        pre_vote: bool,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        let call = Call::Vote {
            vote: (&request.vote).into(),
            last: request.last_log_id.map(Into::into),
            pre_vote,
            transfer: request.leadership_transfer_from.is_some(),
        };
        match self.call(call).await? {
            Reply::Ballot {
                vote,
                granted,
                last,
            } => Ok(VoteResponse {
                vote: vote.into(),
                vote_granted: granted,
                last_log_id: last.map(Into::into),
            }),
            _ => Err(unexpected().into()),
        }
    }
}

/// The deadlines in openraft's options are a heartbeat long, so calls have their own.
impl RaftNetworkV2<Types> for Link {
    type SnapshotData = Contents;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Result<AppendResult<Types>, RPCError<Types>> {
        let previous = request.prev_log_id;
        let last = request.entries.last().map(|it| it.log_id).or(previous);
        let call = Call::Append {
            vote: (&request.vote).into(),
            previous: previous.map(Into::into),
            entries: request.entries.into_iter().map(Into::into).collect(),
            committed: request.leader_commit.map(Into::into),
        };
        Ok(match self.call(call).await? {
            Reply::Done => Ok(last),
            Reply::AppendedUpTo(at) => Ok(at.map(Into::into)),
            Reply::Conflict => Err(AppendError::Conflict {
                log_id: previous.ok_or_else(unexpected)?,
                hint: None,
            }),
            Reply::Vote(vote) => Err(AppendError::HigherVote(vote.into())),
            _ => return Err(unexpected().into()),
        })
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.ballot(request, false).await
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.ballot(request, true).await
    }

    async fn full_snapshot(
        &mut self,
        vote: Vote,
        snapshot: Snapshot,
        cancel: impl Future<Output = ReplicationClosed> + OptionalSend + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        let send = async {
            let (upload, mut chunks) = (fastrand::u64(..), 0);
            let (mut encoded, reading) = Self::read(snapshot.snapshot);
            while let Some(bytes) = encoded.recv().await {
                let chunk = Call::SnapshotChunk {
                    upload,
                    index: chunks,
                    bytes,
                };
                self.call(chunk).await?;
                chunks += 1;
            }
            let read = reading.await.unwrap_or_else(|panic| Err(panic.into()));
            read.inspect_err(|error| self.disk.distrust_snapshot(error))
                .map_err(|error| Unreachable::new(&error))?;
            let end = Call::SnapshotEnd {
                upload,
                chunks,
                vote: (&vote).into(),
                head: (&snapshot.meta).into(),
            };
            match self.call(end).await? {
                Reply::Vote(vote) => Ok(SnapshotResponse::new(vote.into())),
                _ => Err(unexpected()),
            }
        };
        tokio::select! {
            closed = cancel => Err(closed.into()),
            result = send => Ok(result?),
        }
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Result<TransferLeaderResponse<Types>, RPCError<Types>> {
        let call = Call::Transfer {
            vote: request.from_leader().into(),
            to: *request.to_node_id(),
            last: request.last_log_id().copied().map(Into::into),
        };
        self.call(call).await?;
        Ok(Ok(()))
    }

    fn backoff(&self) -> Option<Backoff> {
        Some(Backoff::new(std::iter::repeat(RETRY_PAUSE)))
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::TcpListener;

    use super::super::message;
    use super::*;

    async fn link_to(peer: &TcpListener) -> Link {
        let peers = Peers::new(1.into(), None, None, None);
        let member = Member {
            name: "b".into(),
            address: peer.local_addr().ok(),
            learner: false,
        };
        let mut network = Network(peers, Arc::new(Disk::in_memory().unwrap()));
        network.new_client(2.into(), &member).await
    }

    fn heartbeat() -> Call {
        Call::Append {
            vote: (&Vote::new_committed(1, 1.into())).into(),
            previous: None,
            entries: Vec::new(),
            committed: None,
        }
    }

    #[tokio::test]
    async fn a_heartbeat_on_a_silent_connection_arrives_over_a_new_one() {
        let peer = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let mut link = link_to(&peer).await;
        let _peer = tokio_util::task::AbortOnDropHandle::new(tokio::spawn(async move {
            let _silent = peer.accept().await.unwrap();
            let (mut stream, body) = (peer.accept().await.unwrap().0, message::seal(&Reply::Done));
            stream.read_u8().await.unwrap();
            let head = format!("HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n", body.len());
            let reply = [head.as_bytes(), &body].concat();
            stream.write_all(&reply).await.unwrap();
            std::future::pending::<()>().await;
        }));
        assert!(matches!(link.call(heartbeat()).await, Ok(Reply::Done)));
    }

    #[tokio::test]
    async fn a_call_to_a_silent_peer_ends_when_the_node_stops() {
        let peer = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let mut link = link_to(&peer).await;
        let stopped = link.peers.stopped.clone();
        let stop = async { (peer.accept().await, stopped.cancel()) };
        let (result, _open) = tokio::join!(link.call(heartbeat()), stop);
        let error = result.err().unwrap().to_string();
        assert!(error.contains("this node is stopping"), "{error}");
    }
}
