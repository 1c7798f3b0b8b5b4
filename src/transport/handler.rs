//! Checks a request, has it resolved, and builds the reply.

use std::hash::BuildHasher;
use std::net::SocketAddr;
use std::panic::AssertUnwindSafe;
use std::pin::{Pin, pin};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use futures_util::FutureExt;
use hickory_server::net::runtime::TokioTime;
use hickory_server::net::xfer::Protocol;
use hickory_server::proto::op::{Header, MessageType, Metadata, OpCode, ResponseCode};
use hickory_server::proto::rr::{DNSClass, RecordType};
use hickory_server::proto::serialize::binary::{BinDecodable, BinDecoder};
use hickory_server::server::{Request, RequestHandler};
use hickory_server::zone_handler::Queries;

use super::Listener;
use super::capture::Capture;
use super::udp::ClientQuota;
use crate::cache::{self, Served};
use crate::listen::ListenerOptions;
use crate::metrics::{Exchange, Responder, SharedSeries, Transport};
use crate::model::{BlockId, Name, NameRef};
use crate::query::{
    Answer, BlockOptions, ClientInfo, Edns, Packet, Pipeline, Progress, Question, Reply, Resolution,
};
use crate::wire;

const ROTATION_SLOTS: usize = 4096;
/// One client's UDP queries that may wait for the handler, besides those that wait for an upstream.
/// More are dropped, and the client retries.
const MAX_UDP_WAITING: usize = 1024;

/// Why a packet gets no reply.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum NoReply {
    /// It is no query, or handling it failed. A connection that it came on is closed.
    Unanswerable,
    /// A plugin has decided so. A connection that it came on stays open.
    Dropped,
}

/// A reply, and the server block that it is counted and logged for.
type Encoded = (Vec<u8>, BlockId);

/// Answers the queries of one listen address, until a reload replaces it.
pub struct Handler {
    pub pipeline: Arc<Pipeline>,
    /// It is `None` in a program that has its own listeners.
    address: Option<SocketAddr>,
    pub(super) options: ListenerOptions,
    pub(super) udp_waiting: Arc<ClientQuota>,
    /// For UDP and TCP, by block. Most stub domains are never asked for, and so have none.
    series: Box<[OnceLock<[SharedSeries; 2]>]>,
    /// Whose turn it is, by a hash of the question. With one counter for all questions, a client
    /// that alternates two of them would always get the same one of two addresses.
    turns: Box<[AtomicUsize]>,
    hasher: foldhash::fast::RandomState,
}

impl Handler {
    pub fn new(pipeline: Arc<Pipeline>, address: Option<SocketAddr>) -> Self {
        if let Some(address) = address {
            pipeline.listener.get_or_init(|| address);
        }
        let forwarded = pipeline
            .forwarder
            .as_ref()
            .map_or(0, |each| each.max_waiting());
        let blocks = 0..=pipeline.block_count();
        let handler = Self {
            address,
            options: ListenerOptions::default(),
            udp_waiting: ClientQuota::new(MAX_UDP_WAITING + forwarded),
            series: blocks.map(|_| OnceLock::new()).collect(),
            turns: (0..ROTATION_SLOTS).map(|_| AtomicUsize::new(0)).collect(),
            hasher: Default::default(),
            pipeline,
        };
        handler.series(handler.pipeline.block_of(NameRef::ROOT), Protocol::Udp);
        handler
    }

    pub(super) fn serving(Listener { pipeline, options }: Listener, address: SocketAddr) -> Self {
        pipeline.scheme.get_or_init(|| options.scheme);
        Self {
            options,
            ..Self::new(pipeline, Some(address))
        }
    }

    /// `block` is one that this handler's pipeline gave.
    pub fn series(&self, block: BlockId, protocol: Protocol) -> &SharedSeries {
        let index = usize::from(block.0);
        let both = || [Transport::Udp, Transport::Tcp].map(|it| self.pipeline.series(block, it));
        let [udp, tcp] = self.series[index].get_or_init(both);
        if protocol == Protocol::Udp { udp } else { tcp }
    }

    fn block_of(&self, name: Option<&Name>) -> BlockId {
        self.pipeline
            .block_of(name.map_or(NameRef::ROOT, Name::as_ref))
    }

    /// Shows one of our replies to the plugins that log them.
    pub fn observe(
        &self,
        block: BlockId,
        (client, protocol): (SocketAddr, Protocol),
        messages: [&[u8]; 2],
        started: Instant,
    ) {
        (self.pipeline).observe(block, (client, self.address, protocol), messages, started);
    }

    /// The reply to any packet, cut to what the transport can carry.
    pub async fn exchange(
        &self,
        packet: &[u8],
        client: SocketAddr,
        protocol: Protocol,
    ) -> Result<Vec<u8>, NoReply> {
        self.expect_query(packet)?;
        self.guard(
            pin!(self.parse_and_handle(packet, client, protocol)),
            packet,
            client,
            protocol,
        )
        .await
    }

    /// REFUSED, for a query that there is no time for.
    pub(super) async fn refuse(
        &self,
        packet: &[u8],
        client: SocketAddr,
        protocol: Protocol,
    ) -> Result<Vec<u8>, NoReply> {
        self.expect_query(packet)?;
        let refusal = async {
            let reply = self.reject(packet, client, protocol, ResponseCode::Refused);
            reply.ok_or(NoReply::Unanswerable)
        };
        self.guard(pin!(refusal), packet, client, protocol).await
    }

    /// Answering a reply would let two servers bounce errors at each other forever.
    pub(super) fn expect_query(&self, packet: &[u8]) -> Result<(), NoReply> {
        if packet.len() < wire::HEADER_LEN || packet[2] & wire::QR != 0 {
            self.pipeline.metrics.dropped_not_a_query.inc();
            return Err(NoReply::Unanswerable);
        }
        Ok(())
    }

    /// Like [`Self::exchange`], for a query that the front end has left. One whose lookup it began is
    /// finished the front end's way, which saves parsing it and looking it up once more.
    pub async fn take_over(
        &self,
        packet: &[u8],
        client: SocketAddr,
        progress: Option<Progress>,
    ) -> Result<Vec<u8>, NoReply> {
        let finish = async |progress: Progress| {
            let (started, mut reply) = (Instant::now(), Vec::new());
            match cache::finish(&self.pipeline, (packet, client), progress, &mut reply).await {
                Some(Served::Replied(exchange)) => {
                    self.series(exchange.block, Protocol::Udp)
                        .record(&exchange, started.elapsed());
                    (self.pipeline).sample((client.ip(), packet), Some(exchange.rcode), started);
                    Ok((reply, exchange.block))
                }
                Some(Served::Dropped) => {
                    self.pipeline.metrics.dropped_by_plugin.inc();
                    self.pipeline.sample((client.ip(), packet), None, started);
                    Err(NoReply::Dropped)
                }
                _ => Box::pin(self.parse_and_handle(packet, client, Protocol::Udp)).await,
            }
        };
        match progress {
            Some(progress) => {
                self.guard(pin!(finish(progress)), packet, client, Protocol::Udp)
                    .await
            }
            None => Box::pin(self.exchange(packet, client, Protocol::Udp)).await,
        }
    }

    /// Counts and logs the reply that `work` gives, or its panic. Taken by value, that future would be
    /// in this one twice, and be copied with every query.
    pub(super) async fn guard(
        &self,
        work: Pin<&mut impl Future<Output = Result<Encoded, NoReply>>>,
        packet: &[u8],
        client: SocketAddr,
        protocol: Protocol,
    ) -> Result<Vec<u8>, NoReply> {
        let (started, attempt) = (Instant::now(), AssertUnwindSafe(work));
        let reply = attempt.catch_unwind().await;
        let reply = reply.inspect_err(|_| self.pipeline.metrics.panics.inc());
        let (reply, block) = reply.unwrap_or(Err(NoReply::Unanswerable))?;
        self.series(block, protocol).record_sent(reply.len());
        self.observe(block, (client, protocol), [packet, &reply], started);
        Ok(reply)
    }

    async fn parse_and_handle(
        &self,
        packet: &[u8],
        client: SocketAddr,
        protocol: Protocol,
    ) -> Result<Encoded, NoReply> {
        let mut bytes = packet.to_vec();
        wire::name_subnet_family(&mut bytes);
        let request = match Request::from_bytes(bytes, client, protocol) {
            Ok(request) => request,
            Err(error) => {
                tracing::debug!(%client, error = error.to_string(), "malformed query");
                return (self.reject(packet, client, protocol, ResponseCode::FormErr))
                    .ok_or(NoReply::Unanswerable);
            }
        };
        let name = asked_name(&request.queries).unwrap_or_else(Name::root);
        let capture = Capture::new(name);
        self.handle_request::<_, TokioTime>(&request, capture.clone())
            .await;
        let mut reply = capture.take().ok_or(NoReply::Dropped)?;
        let block = capture.block().get().copied().unwrap_or_default();
        if protocol == Protocol::Udp {
            let own = self.pipeline.options(block).max_payload;
            let advertised = request.edns.as_ref().map(|edns| edns.max_payload());
            wire::fit(&mut reply, wire::udp_limit(advertised, own));
        }
        Ok((reply, block))
    }

    /// An error reply that is made from the header and the question alone.
    fn reject(
        &self,
        packet: &[u8],
        client: SocketAddr,
        protocol: Protocol,
        rcode: ResponseCode,
    ) -> Option<Encoded> {
        let started = Instant::now();
        let mut decoder = BinDecoder::new(packet);
        let header = Header::read(&mut decoder).ok()?;
        let rcode = match header.metadata.op_code {
            OpCode::Query => rcode,
            _ => ResponseCode::NotImp,
        };
        let single = header.counts.queries == 1;
        let queries = single.then(|| Queries::read(&mut decoder, 1).ok());
        let queries = queries.flatten().filter(|q| asked_name(q).is_some());
        // An OPT record in the reply tells the client that its own was understood to be broken,
        // and not that we lack EDNS (RFC 6891, section 7).
        let opt_follows = wire::type_at(packet, decoder.index()) == Some(wire::TYPE_OPT);
        let dnssec_ok = (queries.is_some() && opt_follows).then_some(false);

        // A malformed query is counted under no zone and no type.
        let sound = queries.as_ref().filter(|_| rcode == ResponseCode::Refused);
        let block = self.block_of(sound.and_then(asked_name).as_ref());
        let first = sound.and_then(|queries| queries.queries().first());
        let qtype = first.map_or(RecordType::ZERO, |query| query.query_type());

        let answer = Answer::failure(Responder::Nobody, rcode);
        let asker = ClientInfo::new(&self.pipeline, client.ip(), protocol);
        let to = (&asker, BlockOptions::USUAL);
        let reply = Reply::with_opt(&header.metadata, dnssec_ok, to, answer);
        let logged_for = self.block_of(queries.as_ref().and_then(asked_name).as_ref());
        let bytes = reply.encode(&queries.or_else(no_queries)?, NameRef::ROOT);
        let exchange = Exchange {
            client,
            block,
            qtype,
            dnssec_ok: false,
            request_len: packet.len(),
            rcode,
            responder: Responder::Nobody,
            cache: None,
        };
        self.series(exchange.block, protocol)
            .record(&exchange, started.elapsed());
        (self.pipeline).sample((client.ip(), packet), Some(rcode), started);
        Some((bytes.ok()?, logged_for))
    }

    /// The reply to a request, counted. It is `None` if a plugin drops the query.
    pub async fn respond(&self, request: &Request) -> Option<Reply> {
        Some(self.respond_in_block(request).await?.0)
    }

    pub(super) async fn respond_in_block(&self, request: &Request) -> Option<(Reply, BlockId)> {
        let (started, name) = (Instant::now(), asked_name(&request.queries));
        let client = self.client_of(request).counted(&self.pipeline, started);
        let question = question(request, name.as_ref());
        let resolution = match question {
            Ok(question) => {
                self.pipeline
                    .resolve(question, &client, Progress::default())
                    .await
            }
            Err(rcode) => {
                let failure = Answer::failure(Responder::Nobody, rcode);
                Resolution::new(failure, self.block_of(name.as_ref()))
            }
        };
        self.conclude(request, (&client, question.ok()), resolution, started)
    }

    /// Makes the reply, and counts it.
    pub(super) fn conclude(
        &self,
        request: &Request,
        (client, question): (&ClientInfo<'_>, Option<Question<'_>>),
        resolution: Resolution,
        started: Instant,
    ) -> Option<(Reply, BlockId)> {
        let Resolution {
            answer,
            block,
            cache,
            ..
        } = resolution;
        let rcode = (!answer.is_dropped).then_some(answer.rcode);
        (self.pipeline).sample((request.src().ip(), request.as_slice()), rcode, started);
        if answer.is_dropped {
            self.pipeline.metrics.dropped_by_plugin.inc();
            return None;
        }
        let first = request.queries.queries().first();
        let exchange = Exchange {
            client: request.src(),
            block,
            qtype: first.map_or(RecordType::ZERO, |query| query.query_type()),
            dnssec_ok: (request.edns.as_ref()).is_some_and(|edns| edns.flags().dnssec_ok),
            request_len: request.as_slice().len(),
            rcode: answer.rcode,
            responder: answer.responder,
            cache,
        };
        let to = (client, self.pipeline.options(block));
        let mut reply = Reply::new(&request.metadata, to, answer);
        // No server can vouch for every class (RFC 1035, section 6.2).
        reply.metadata.authoritative &=
            first.is_some_and(|query| query.query_class() != DNSClass::ANY);
        if let (Some(Question { name, qtype }), addresses @ [_, _, ..]) =
            (question, reply.addresses_mut())
        {
            let slot = self.hasher.hash_one((name, qtype)) as usize;
            let turn = self.turns[slot % ROTATION_SLOTS].fetch_add(1, Ordering::Relaxed);
            addresses.rotate_left(turn % addresses.len());
        }
        (self.series(exchange.block, request.protocol())).record(&exchange, started.elapsed());
        Some((reply, block))
    }

    /// A reply for a client that may have no name forwarded. It is not counted.
    pub async fn look_up(&self, question: Question<'_>) -> Reply {
        let client = ClientInfo::anonymous(&self.pipeline, false);
        let resolution = self
            .pipeline
            .resolve(question, &client, Progress::default())
            .await;
        let request = Metadata::new(0, MessageType::Query, OpCode::Query);
        Reply::new(&request, (&client, BlockOptions::USUAL), resolution.answer)
    }

    pub fn client_of<'a>(&self, request: &'a Request) -> ClientInfo<'a> {
        let (metadata, edns) = (request.metadata, request.edns.as_ref());
        let opt = edns.and_then(|_| wire::opt_record(request.as_slice()));
        let first = request.queries.queries().first();
        ClientInfo::new(&self.pipeline, request.src().ip(), request.protocol())
            .with_class(first.map_or(DNSClass::IN, |query| query.query_class()))
            .with_packet(Packet {
                port: request.src().port(),
                id: metadata.id,
                len: request.as_slice().len(),
            })
            .with_flags(metadata.authentic_data, metadata.checking_disabled)
            .with_edns(
                edns.map(|edns| Edns::new(edns.max_payload(), edns.flags().dnssec_ok)),
                opt.map_or(&[], |opt| &opt[wire::OPT_LEN..]),
            )
    }
}

/// The name in the only question, unless it is compressed: it could only point into the header.
pub(super) fn asked_name(queries: &Queries) -> Option<Name> {
    let length = queries.as_bytes().len();
    let wire = &queries.as_bytes()[..length.checked_sub(wire::QUESTION_TAIL_LEN)?];
    Name::from_wire(wire).ok().filter(|_| queries.len() == 1)
}

pub(super) fn no_queries() -> Option<Queries> {
    Queries::read(&mut BinDecoder::new(&[]), 0).ok()
}

/// The question for the plugins, or the error that the request gets instead.
pub(super) fn question<'a>(
    request: &Request,
    name: Option<&'a Name>,
) -> Result<Question<'a>, ResponseCode> {
    if request.version() > 0 {
        return Err(ResponseCode::BADVERS);
    }
    if request.metadata.op_code != OpCode::Query {
        return Err(ResponseCode::NotImp);
    }
    let (Some(name), [query]) = (name, request.queries.queries()) else {
        return Err(ResponseCode::FormErr);
    };
    Ok(Question {
        name: name.as_ref(),
        qtype: query.query_type(),
    })
}
