//! Sends the zone transfers (RFC 5936) that a block's plugins have allowed. A zone is listed and
//! encoded on the slow lane, one message at a time, and no faster than its client reads.

mod encoder;
mod permits;

use std::io;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use hickory_server::net::xfer::Protocol;
use hickory_server::proto::op::ResponseCode;
use hickory_server::proto::rr::{RData, Record, RecordType};
use hickory_server::server::Request;
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::sync::mpsc;
use tokio::time::timeout;

use super::handler::{Handler, NoReply, asked_name, question};
use crate::model::NameRef;
use crate::query::{
    Answer, Cause, Grant, Listing, MAX_TRANSFER_QUERY_BYTES, Pipeline, Progress, Resolution,
    is_transfer,
};
use crate::wire;
use encoder::Encoder;
use permits::Permit;

/// Names can be compressed against the whole of a message of this size.
const MESSAGE_BYTES: usize = 16 << 10;
/// A transfer keeps the records as they were at its start, so it must end at some time.
const MAX_DURATION: Duration = Duration::from_secs(15 * 60);

const NO_SERIAL: Cause = Cause {
    text: "an IXFR query needs an SOA record",
    ..Cause::PLUGIN
};

/// A transfer that has been allowed, and has its place among those that run.
struct Transfer {
    pipeline: Arc<Pipeline>,
    grant: Grant,
    _place: Permit,
}

pub(super) fn is_asked_by(query: &[u8]) -> bool {
    let qtype = wire::type_at(query, wire::HEADER_LEN).map(RecordType::from);
    qtype.is_some_and(is_transfer) && query.len() <= MAX_TRANSFER_QUERY_BYTES
}

fn serial_in(records: &[Record]) -> Option<u32> {
    match &records.first()?.data {
        RData::SOA(soa) => Some(soa.serial),
        _ => None,
    }
}

impl Handler {
    /// Writes all the messages that answer `query`. Each must be taken within `patience`.
    pub(super) async fn transfer(
        &self,
        (query, client): (&[u8], SocketAddr),
        writer: &mut (impl AsyncWrite + Unpin),
        patience: Duration,
    ) -> io::Result<()> {
        let (reply, transfer) = match self.open(query, client).await {
            Ok(opened) => opened,
            Err(NoReply::Dropped) => return Ok(()),
            Err(NoReply::Unanswerable) => return Err(io::ErrorKind::InvalidData.into()),
        };
        let Some(transfer) = transfer else {
            return write(writer, &reply, patience).await;
        };
        let (zone, (sender, mut messages)) =
            (transfer.grant.zone.clone(), mpsc::channel::<Vec<u8>>(1));
        let send = async move {
            while let Some(message) = messages.recv().await {
                write(writer, &message, patience).await?;
            }
            Ok(())
        };
        let both = async { tokio::try_join!(send, transfer.run(reply, MESSAGE_BYTES, sender)) };
        let outcome = timeout(MAX_DURATION, both).await;
        let outcome = outcome.unwrap_or_else(|late| Err(late.into()));
        match &outcome {
            Ok(((), records)) => tracing::info!(%zone, %client, records, "transferred a zone"),
            Err(error) => tracing::warn!(%zone, %client, %error, "a zone transfer broke off"),
        }
        outcome.map(drop)
    }

    /// For HTTP, which has one message for each query. A zone that needs more is refused.
    pub(super) async fn transfer_in_one_message(
        &self,
        query: &[u8],
        client: SocketAddr,
    ) -> Result<Vec<u8>, NoReply> {
        let (reply, transfer) = self.open(query, client).await?;
        let Some(transfer) = transfer else {
            return Ok(reply);
        };
        let (refusal, (sender, mut messages)) = (Encoder::refusal(&reply), mpsc::channel(1));
        let only = async move {
            let first = messages.recv().await;
            let has_more = messages.recv().await.is_some();
            first.filter(|_| !has_more)
        };
        match tokio::join!(only, transfer.run(reply, u16::MAX.into(), sender)) {
            (Some(whole), Ok(_)) => Ok(whole),
            _ => refusal.ok_or(NoReply::Unanswerable),
        }
    }

    /// Puts the query to the plugins, and counts and logs their reply. If there is a transfer, its
    /// messages take the place of that reply.
    async fn open(
        &self,
        query: &[u8],
        peer: SocketAddr,
    ) -> Result<(Vec<u8>, Option<Transfer>), NoReply> {
        let request = Request::from_bytes(query.to_vec(), peer, Protocol::Tcp).ok();
        let name = request.as_ref().and_then(|it| asked_name(&it.queries));
        let sound = |request| Some((request, question(request, name.as_ref()).ok()?));
        let Some((request, question)) = request.as_ref().and_then(sound) else {
            return Ok((self.exchange(query, peer, Protocol::Tcp).await?, None));
        };
        self.expect_query(query)?;
        let mut transfer = None;
        let work = async {
            let started = Instant::now();
            let client = self.client_of(request).counted(&self.pipeline, started);
            let resolving = (self.pipeline).resolve(question, &client, Progress::default());
            let mut resolution = resolving.await;
            match self.admit(request, question.name, &resolution).await {
                Ok(admitted) => transfer = admitted,
                Err((rcode, cause)) => {
                    let responder = resolution.answer.responder;
                    resolution.answer = Answer::failure(responder, rcode).because(cause);
                }
            }
            let concluded = self.conclude(request, (&client, Some(question)), resolution, started);
            let (reply, block) = concluded.ok_or(NoReply::Dropped)?;
            let bytes = reply.encode(&request.queries, question.name);
            Ok((bytes.map_err(|_| NoReply::Unanswerable)?, block))
        };
        let reply = self.guard(pin!(work), query, peer, Protocol::Tcp).await?;
        Ok((reply, transfer))
    }

    /// Returns `None` if the plugins' answer is all there is to send. For a client whose copy is
    /// current, that is the SOA record (RFC 1995, section 2).
    async fn admit(
        &self,
        request: &Request,
        zone: NameRef<'_>,
        Resolution { answer, block, .. }: &Resolution,
    ) -> Result<Option<Transfer>, (ResponseCode, Cause)> {
        let is_allowed = answer.begins_transfer && answer.rcode == ResponseCode::NoError;
        let Some(serial) = serial_in(&answer.records).filter(|_| is_allowed) else {
            return Ok(None);
        };
        if (request.queries.queries().iter()).any(|it| it.query_type() == RecordType::IXFR) {
            let theirs = serial_in(&request.authorities);
            if theirs.ok_or((ResponseCode::FormErr, NO_SERIAL))? == serial {
                return Ok(None);
            }
        }
        let place = Permit::take(request.src().ip()).await;
        Ok(Some(Transfer {
            _place: place.ok_or((ResponseCode::Refused, Cause::BUSY))?,
            pipeline: Arc::clone(&self.pipeline),
            grant: Grant {
                client: request.src().ip(),
                block: *block,
                zone: zone.to_name(),
                serial,
            },
        }))
    }
}

async fn write(
    writer: &mut (impl AsyncWrite + Unpin),
    message: &[u8],
    patience: Duration,
) -> io::Result<()> {
    let length = u16::try_from(message.len()).map_err(io::Error::other)?;
    let framed = [&length.to_be_bytes(), message].concat();
    timeout(patience, writer.write_all(&framed)).await??;
    timeout(patience, writer.flush()).await?
}

impl Transfer {
    /// Gives `messages` the zone in messages like `reply`, and returns how many records they have.
    async fn run(
        self,
        reply: Vec<u8>,
        message_bytes: usize,
        messages: mpsc::Sender<Vec<u8>>,
    ) -> io::Result<usize> {
        let (lane, client) = (self.pipeline.slow_lane.clone(), self.grant.client);
        let steps = async move {
            // All of it, so that the place is kept for as long as the lane works.
            let this = self;
            let snapshot = this.pipeline.store.snapshot();
            let mut listing = Listing::new(&this.pipeline, &snapshot, &this.grant);
            let mut encoder = Encoder::like(&reply, message_bytes).map_err(io::Error::other)?;
            let mut count = 0;
            while let Some(records) = listing.next_records().map_err(io::Error::other)? {
                count += records.len();
                for record in records {
                    if let Some(full) = encoder.add(&record).map_err(io::Error::other)? {
                        messages.send(full).await.map_err(io::Error::other)?;
                    }
                }
                // This ends the client's turn.
                tokio::task::yield_now().await;
            }
            (messages.send(encoder.take()).await).map_err(io::Error::other)?;
            Ok(count)
        };
        lane.drive(client, steps).await.map_err(io::Error::other)?
    }
}
