//! An encoded reply, and its adaptation to one query.

use std::cell::Cell;
use std::net::SocketAddr;
use std::ops::Range;

use hickory_server::proto::op::{MessageType, Metadata, OpCode, ResponseCode};
use hickory_server::proto::serialize::binary::BinDecoder;
use hickory_server::zone_handler::Queries;

use super::plain_query::PlainQuery;
use crate::metrics::{CacheUse, Exchange, Responder};
use crate::model::BlockId;
use crate::query::{Answer, BlockOptions, ClientInfo, Question, Reply};
use crate::wire::{self, Cause, HEADER_LEN, OPT_LEN};

pub struct Template {
    cache: Option<CacheUse>,
    rcode: ResponseCode,
    responder: Responder,
    block: BlockId,
    header: [u8; HEADER_LEN],
    /// The RD bit, unless the reply does not take it from the query.
    echoed: u8,
    max_payload: u16,
    /// Everything after the question, ending with an OPT record.
    records: Box<[u8]>,
    /// The size of that OPT record.
    opt_len: usize,
    /// Where in `records` the addresses that take turns are, and the size of each.
    addresses: Range<usize>,
    stride: usize,
    /// How far into `addresses` the next reply starts.
    turn: Cell<usize>,
}

/// What [`Template::replay`] changes from one reply to the next, besides the id and the question.
#[derive(Clone, PartialEq, Eq)]
pub struct Shape {
    /// The bits of the header's third byte that are the query's.
    pub echoed: u8,
    /// The size of the OPT record at the end, which goes if the query has none.
    pub opt_len: usize,
    /// Where the addresses that take turns are, from the end of the question, and the size of each.
    pub addresses: Range<usize>,
    pub stride: usize,
}

impl Template {
    /// Returns `None` if the reply cannot be replayed faithfully.
    pub fn build(
        Question { name, qtype }: Question<'_>,
        (block, options): (BlockId, &BlockOptions),
        client: &ClientInfo<'_>,
        answer: Answer<'_>,
        cache: Option<CacheUse>,
    ) -> Option<Self> {
        let question = [name.wire(), &u16::from(qtype).to_be_bytes(), &[0, 1]].concat();
        let queries = Queries::read(&mut BinDecoder::new(&question), 1).ok()?;
        let (rcode, responder) = (answer.rcode, answer.responder);
        let opt_len = OPT_LEN + answer.cause.map_or(0, Cause::option_len);
        let echoed = answer.recursion_desired.map_or(wire::RD, |_| 0);
        let request = Metadata::new(0, MessageType::Query, OpCode::Query);
        let mut reply = Reply::with_opt(&request, Some(false), (client, options), answer);
        let address_count = reply.addresses_mut().len();
        let other_count = reply.answer_count() - address_count;
        let message = reply.encode(&queries, name).ok()?;

        let start = HEADER_LEN + question.len();
        let answers = wire::records(&message).take(wire::read_u16(&message, wire::ANCOUNT)?.into());
        let spans = match address_count {
            0 | 1 => Vec::new(),
            _ => answers.skip(other_count).collect(),
        };
        let (addresses, stride) = match &spans[..] {
            [first, .., last] => (first.start - start..last.end - start, first.len()),
            _ => (0..0, 0),
        };
        // Records can change places only if no owner is spelled out for the others to point at.
        if stride > 0 && spans.iter().any(|span| message[span.start] < 0xc0) {
            return None;
        }
        Some(Self {
            cache,
            rcode,
            responder,
            block,
            header: *message.first_chunk()?,
            echoed,
            max_payload: options.max_payload,
            records: message.get(start..)?.into(),
            opt_len,
            turn: Cell::new(0),
            addresses,
            stride,
        })
    }

    /// Which address comes first next.
    pub fn turn(&self) -> usize {
        self.turn.get() / self.stride.max(1)
    }

    pub fn set_turn(&self, turn: usize) {
        self.turn
            .set(turn * self.stride % self.addresses.len().max(1));
    }

    pub fn shape(&self) -> Shape {
        Shape {
            echoed: self.echoed,
            opt_len: self.opt_len,
            addresses: self.addresses.clone(),
            stride: self.stride,
        }
    }

    pub fn len(&self) -> usize {
        self.records.len()
    }

    pub fn replay(
        &self,
        query: &PlainQuery<'_>,
        client: SocketAddr,
        out: &mut Vec<u8>,
    ) -> Exchange {
        let mut header = self.header;
        header[..2].copy_from_slice(&query.header[..2]);
        header[2] |= query.header[2] & self.echoed;
        header[3] |= query.header[3] & wire::CD;
        out.clear();
        out.extend_from_slice(&header);
        out.extend_from_slice(query.question);

        let Range { start, end } = self.addresses;
        let turn = self.turn.get();
        let next = turn + self.stride;
        self.turn.set(if next < end - start { next } else { 0 });
        out.extend_from_slice(&self.records[..start]);
        out.extend_from_slice(&self.records[start + turn..end]);
        out.extend_from_slice(&self.records[start..start + turn]);
        out.extend_from_slice(&self.records[end..]);

        let opt = out.len() - self.opt_len;
        match query.edns {
            Some(edns) => out[opt + 7] |= u8::from(edns.dnssec_ok) << 7,
            None => {
                let additional = u16::from_be_bytes([header[10], header[11]]);
                wire::write_u16(out, wire::ARCOUNT, additional - 1);
                out.truncate(opt);
            }
        }
        wire::fit(
            out,
            wire::udp_limit(query.edns.map(|edns| edns.max_payload), self.max_payload),
        );
        Exchange {
            client,
            block: self.block,
            qtype: query.qtype.into(),
            dnssec_ok: query.dnssec_ok(),
            request_len: query.len,
            rcode: self.rcode,
            responder: self.responder,
            cache: self.cache,
        }
    }
}
