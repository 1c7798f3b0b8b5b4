//! The hickory `RequestHandler`: checks a request, asks the resolver, and builds the reply.

use std::any::Any;
use std::hash::BuildHasher;
use std::net::{Ipv4Addr, SocketAddr};
use std::panic::AssertUnwindSafe;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use futures_util::FutureExt;
use hickory_server::net::runtime::{Time, TokioTime};
use hickory_server::net::xfer::Protocol;
use hickory_server::proto::op::{
    Header, HeaderCounts, MessageType, Metadata, OpCode, ResponseCode,
};
use hickory_server::proto::rr::{DNSClass, RecordType};
use hickory_server::proto::serialize::binary::{BinDecodable, BinDecoder};
use hickory_server::server::{Request, RequestHandler, ResponseHandler, ResponseInfo};
use hickory_server::zone_handler::Queries;

use tokio::sync::Semaphore;

use super::Backend;
use super::capture::Capture;
use super::fast::Pending;
use super::outside::{Asker, Lookups, Notes};
use super::query_log::Logged;
use super::reply::Reply;
use super::slow_lane::SlowLane;
use crate::forward::Dnssec;
use crate::metrics::{CacheUse, Exchange, SharedSeries, Transport, server_label};
use crate::model::{Name, NameRef};
use crate::resolve::{Answer, BlockId, Question, Responder};
use crate::wire;

const ROTATION_SLOTS: usize = 4096;
/// UDP queries that may wait for the handler, besides those that wait for an upstream. More are
/// dropped, and clients retry.
const MAX_UDP_WAITING: usize = 1024;

/// Answers the queries of one listen address, until a reload replaces it.
pub struct Handler {
    pub backend: Backend,
    costly: SlowLane,
    /// Nothing in a program that has its own listeners.
    address: Option<SocketAddr>,
    pub udp_waiting: Arc<Semaphore>,
    /// For UDP and TCP, by block. Most stub domains are never asked for, and so have none.
    series: Box<[OnceLock<[SharedSeries; 2]>]>,
    /// Whose turn it is, by a hash of the question. With one counter for all questions, a client
    /// that alternates two of them would always get the same one of two addresses.
    turns: Box<[AtomicUsize]>,
    hasher: foldhash::fast::RandomState,
}

impl Handler {
    pub fn new(backend: Backend, address: Option<SocketAddr>) -> Self {
        let forwarded = backend
            .forwarder
            .as_ref()
            .map_or(0, |each| each.max_waiting());
        let blocks = 0..=backend.resolver.block_zones().count();
        let handler = Self {
            costly: SlowLane::new(),
            address,
            udp_waiting: Arc::new(Semaphore::new(MAX_UDP_WAITING + forwarded)),
            series: blocks.map(|_| OnceLock::new()).collect(),
            turns: (0..ROTATION_SLOTS).map(|_| AtomicUsize::new(0)).collect(),
            hasher: Default::default(),
            backend,
        };
        handler.series(
            handler.backend.resolver.block_of(NameRef::ROOT),
            Protocol::Udp,
        );
        handler
    }

    /// `block` is one that this handler's resolver gave.
    pub fn series(&self, block: BlockId, protocol: Protocol) -> &SharedSeries {
        let index = usize::from(block.0);
        let [udp, tcp] = self.series[index].get_or_init(|| {
            let server = self
                .address
                .map_or(super::EMBEDDED_SERVER.into(), server_label);
            let zone = self.backend.resolver.block_zones().nth(index);
            let zone = zone.map_or("dropped".into(), Name::to_string);
            [Transport::Udp, Transport::Tcp]
                .map(|each| self.backend.metrics.series(&server, &zone, each))
        });
        if protocol == Protocol::Udp { udp } else { tcp }
    }

    fn block_of(&self, name: Option<&Name>) -> BlockId {
        self.backend
            .resolver
            .block_of(name.map_or(NameRef::ROOT, Name::as_ref))
    }

    /// Gives one of our replies to the logs of its block.
    pub fn log(
        &self,
        block: BlockId,
        client: (SocketAddr, Protocol),
        messages: [&[u8]; 2],
        started: Instant,
    ) {
        if let Some(logs) = self.backend.logs.get(usize::from(block.0)) {
            let ((client, protocol), [query, reply], server) = (client, messages, self.address);
            logs.record(&Logged {
                pods: self.backend.watches_pods.then_some(&self.backend.store),
                client,
                server,
                protocol,
                query,
                reply,
                started,
            });
        }
    }

    /// The reply to any packet, cut to what the transport can carry; nothing if none is due.
    pub async fn exchange(
        &self,
        packet: &[u8],
        client: SocketAddr,
        protocol: Protocol,
    ) -> Option<Vec<u8>> {
        // Answering a reply would let two servers bounce errors at each other forever.
        if packet.len() < wire::HEADER_LEN || packet[2] & wire::QR != 0 {
            self.backend.metrics.dropped_not_a_query.inc();
            return None;
        }
        self.guard(
            self.parse_and_handle(packet, client, protocol),
            packet,
            client,
            protocol,
        )
        .await
    }

    /// The same for a query that the front end has left. One that only lacks outside names is
    /// finished the front end's way, which saves parsing it and resolving it once more.
    pub async fn take_over(
        &self,
        packet: &[u8],
        client: SocketAddr,
        pending: Option<Pending>,
    ) -> Option<Vec<u8>> {
        let finish = async |pending: Pending| {
            let started = Instant::now();
            let (reply, exchange) = pending.finish(&self.backend, packet, client).await?;
            self.series(exchange.block, Protocol::Udp)
                .record(&exchange, started.elapsed());
            Some(reply)
        };
        if let Some(pending) = pending
            && let Some(reply) = self
                .guard(finish(pending), packet, client, Protocol::Udp)
                .await
        {
            return Some(reply);
        }
        Box::pin(self.exchange(packet, client, Protocol::Udp)).await
    }

    /// Counts and logs the reply that `work` gives, or its panic.
    async fn guard(
        &self,
        work: impl Future<Output = Option<Vec<u8>>>,
        packet: &[u8],
        client: SocketAddr,
        protocol: Protocol,
    ) -> Option<Vec<u8>> {
        let (started, attempt) = (Instant::now(), AssertUnwindSafe(work));
        let reply = attempt.catch_unwind().await;
        let reply = reply.inspect_err(|_| self.backend.metrics.panics.inc());
        let reply = reply.ok().flatten()?;
        let block = self.block_of(
            wire::question_name(&reply)
                .and_then(|name| Name::from_wire(name).ok())
                .as_ref(),
        );
        self.series(block, protocol).record_sent(reply.len());
        self.log(block, (client, protocol), [packet, &reply], started);
        Some(reply)
    }

    async fn parse_and_handle(
        &self,
        packet: &[u8],
        client: SocketAddr,
        protocol: Protocol,
    ) -> Option<Vec<u8>> {
        let request = match Request::from_bytes(packet.to_vec(), client, protocol) {
            Ok(request) => request,
            Err(error) => {
                tracing::debug!(%client, error = error.to_string(), "malformed query");
                return self.reject_malformed(packet, client, protocol);
            }
        };
        let name = asked_name(&request.queries).unwrap_or_else(Name::root);
        let capture = Capture::new(name);
        self.handle_request::<_, TokioTime>(&request, capture.clone())
            .await;
        let mut reply = capture.take()?;
        if protocol == Protocol::Udp {
            let advertised = request.edns.as_ref().map(|edns| edns.max_payload());
            wire::fit(&mut reply, wire::udp_limit(advertised));
        }
        Some(reply)
    }

    fn reject_malformed(
        &self,
        packet: &[u8],
        client: SocketAddr,
        protocol: Protocol,
    ) -> Option<Vec<u8>> {
        let started = Instant::now();
        let mut decoder = BinDecoder::new(packet);
        let header = Header::read(&mut decoder).ok()?;
        let rcode = match header.metadata.op_code {
            OpCode::Query => ResponseCode::FormErr,
            _ => ResponseCode::NotImp,
        };
        let single = header.counts.queries == 1;
        let queries = single.then(|| Queries::read(&mut decoder, 1).ok());
        let queries = queries.flatten().filter(|q| asked_name(q).is_some());
        // An OPT record in the reply tells the client that its own was understood to be broken,
        // and not that we lack EDNS (RFC 6891, section 7).
        let opt_follows = wire::type_at(packet, decoder.index()) == Some(wire::TYPE_OPT);
        let dnssec_ok = (queries.is_some() && opt_follows).then_some(false);

        let answer = Answer::failure(Responder::Nobody, rcode);
        let asker = Asker::new(&self.backend, client.ip(), Dnssec::default(), false);
        let reply = Reply::new(&header.metadata, dnssec_ok, asker, answer);
        let bytes = reply.encode(&queries.or_else(no_queries)?, NameRef::ROOT);
        let exchange = Exchange {
            client,
            block: self.block_of(None),
            qtype: RecordType::ZERO,
            dnssec_ok: false,
            request_len: packet.len(),
            rcode,
            responder: Responder::Nobody,
            cache: None,
        };
        self.series(exchange.block, protocol)
            .record(&exchange, started.elapsed());
        bytes.ok()
    }

    /// The reply to a request, counted.
    pub async fn respond(&self, request: &Request) -> Reply {
        let (started, name) = (Instant::now(), asked_name(&request.queries));
        let (reply, responder, cache) = self.reply(request, name.as_ref()).await;
        let first = request.queries.queries().first();
        let exchange = Exchange {
            client: request.src(),
            block: self.block_of(name.as_ref()),
            qtype: first.map_or(RecordType::ZERO, |query| query.query_type()),
            dnssec_ok: (request.edns.as_ref()).is_some_and(|edns| edns.flags().dnssec_ok),
            request_len: request.as_slice().len(),
            rcode: reply.rcode(),
            responder,
            cache,
        };
        (self.series(exchange.block, request.protocol())).record(&exchange, started.elapsed());
        reply
    }

    /// A reply from our own records alone, which is not counted.
    pub async fn look_up(&self, question: Question<'_>) -> Reply {
        let form = Form {
            metadata: Metadata::new(0, MessageType::Query, OpCode::Query),
            dnssec_ok: None,
            asker: Asker::new(
                &self.backend,
                Ipv4Addr::UNSPECIFIED.into(),
                Dnssec::default(),
                false,
            ),
        };
        self.draft(form, question, Notes::default()).await.reply
    }

    async fn reply(
        &self,
        request: &Request,
        name: Option<&Name>,
    ) -> (Reply, Responder, Option<CacheUse>) {
        let (metadata, edns) = (request.metadata, request.edns.as_ref());
        let dnssec_ok = edns.map(|edns| edns.flags().dnssec_ok);
        let dnssec = Dnssec {
            ok: dnssec_ok == Some(true),
            checking_disabled: metadata.checking_disabled,
        };
        let asker = Asker::new(
            &self.backend,
            request.src().ip(),
            dnssec,
            metadata.authentic_data,
        );
        let form = Form {
            metadata,
            dnssec_ok,
            asker,
        };
        let question = match question(request, name) {
            Ok(question) => question,
            Err(rcode) => {
                return (
                    form.failure(Responder::Nobody, rcode).reply,
                    Responder::Nobody,
                    None,
                );
            }
        };

        let mut draft = self.draft(form, question, Notes::default()).await;
        if let (Some(forwarder), [_, ..]) = (&self.backend.forwarder, &draft.notes.missing[..]) {
            draft.notes.complete(forwarder, draft.reply.rcode()).await;
            // From the start again, so that the cluster's part is as of now.
            draft = self.draft(form, question, draft.notes).await;
        }
        // No server can vouch for every class (RFC 1035, section 6.2).
        draft.reply.metadata.authoritative &= request
            .queries
            .queries()
            .iter()
            .all(|query| query.query_class() == DNSClass::IN);
        if let addresses @ [_, _, ..] = draft.reply.addresses_mut() {
            let slot = self.hasher.hash_one((question.name, question.qtype)) as usize;
            let turn = self.turns[slot % ROTATION_SLOTS].fetch_add(1, Ordering::Relaxed);
            addresses.rotate_left(turn % addresses.len());
        }
        (draft.reply, draft.responder, draft.notes.cache_use())
    }

    async fn draft(&self, form: Form, question: Question<'_>, notes: Notes) -> Draft {
        if !self.backend.resolver.is_costly(question.name) {
            return form.resolve(&self.backend, question, notes);
        }
        let (backend, name, qtype) = (
            self.backend.clone(),
            question.name.to_name(),
            question.qtype,
        );
        let work = move || {
            let name = name.as_ref();
            form.resolve(&backend, Question { name, qtype }, notes)
        };
        let busy = || form.failure(Responder::Bcs, ResponseCode::Refused);
        self.costly.run(work).await.unwrap_or_else(busy)
    }
}

/// What a reply takes from its request.
#[derive(Clone, Copy)]
struct Form {
    metadata: Metadata,
    /// Nothing without an OPT record.
    dnssec_ok: Option<bool>,
    asker: Asker,
}

/// A reply, which is final unless its notes say that outside names are missing.
struct Draft {
    reply: Reply,
    responder: Responder,
    notes: Notes,
}

impl Form {
    fn fill(self, answer: Answer<'_>, notes: Notes) -> Draft {
        Draft {
            responder: answer.responder,
            reply: Reply::new(&self.metadata, self.dnssec_ok, self.asker, answer),
            notes,
        }
    }

    fn failure(self, responder: Responder, rcode: ResponseCode) -> Draft {
        self.fill(Answer::failure(responder, rcode), Notes::default())
    }

    fn resolve(self, backend: &Backend, question: Question<'_>, notes: Notes) -> Draft {
        let snapshot = backend.store.snapshot();
        let lookups = Lookups {
            forwarder: backend.forwarder.as_ref(),
            asker: self.asker.asking_for(question.name, backend, &snapshot),
            now: Instant::now(),
            max_bytes: usize::MAX,
            notes: notes.into(),
        };
        let answer = backend
            .resolver
            .resolve(question, &snapshot.reader(), &lookups);
        self.fill(answer, lookups.notes.into_inner())
    }
}

#[async_trait::async_trait]
impl RequestHandler for Handler {
    async fn handle_request<R: ResponseHandler, T: Time>(
        &self,
        request: &Request,
        mut response_handle: R,
    ) -> ResponseInfo {
        let reply = self.respond(request).await;
        let summary = ResponseInfo::from(Header {
            metadata: reply.metadata,
            counts: HeaderCounts::default(),
        });

        // Only a sound question is echoed: the rest could be large, or point at nothing.
        let blank = asked_name(&request.queries)
            .is_none()
            .then(no_queries)
            .flatten();
        let queries = blank.as_ref().unwrap_or(&request.queries);
        // hickory's response type cannot carry a large reply's denser encoding; our own can.
        let own = (&response_handle as &dyn Any).downcast_ref::<Capture>();
        let sent = if let Some(capture) = own.filter(|_| reply.is_large()) {
            let bytes = reply.encode_large(queries).map_err(Into::into);
            bytes.map(|bytes| capture.put(bytes)).map(|()| summary)
        } else {
            response_handle.send_response(reply.message(queries)).await
        };
        sent.unwrap_or_else(|error| {
            self.backend.metrics.dropped_unsent.inc();
            tracing::debug!(client = %request.src(), %error, "cannot send a reply");
            summary
        })
    }
}

/// The name in the only question, unless it is compressed: it could only point into the header.
fn asked_name(queries: &Queries) -> Option<Name> {
    let length = queries.as_bytes().len();
    let wire = &queries.as_bytes()[..length.checked_sub(wire::QUESTION_TAIL_LEN)?];
    Name::from_wire(wire).ok().filter(|_| queries.len() == 1)
}

fn no_queries() -> Option<Queries> {
    Queries::read(&mut BinDecoder::new(&[]), 0).ok()
}

/// The question for the resolver, or the error that the request gets instead.
fn question<'a>(request: &Request, name: Option<&'a Name>) -> Result<Question<'a>, ResponseCode> {
    if request.version() > 0 {
        return Err(ResponseCode::BADVERS);
    }
    if request.metadata.op_code != OpCode::Query {
        return Err(ResponseCode::NotImp);
    }
    let (Some(name), [query]) = (name, request.queries.queries()) else {
        return Err(ResponseCode::FormErr);
    };
    if !matches!(query.query_class(), DNSClass::IN | DNSClass::ANY) {
        return Err(ResponseCode::Refused);
    }
    Ok(Question {
        name: name.as_ref(),
        qtype: query.query_type(),
    })
}
