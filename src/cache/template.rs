//! An encoded reply, and its adaptation to one query.

use std::cell::Cell;
use std::net::SocketAddr;
use std::ops::Range;

use hickory_server::proto::op::{MessageType, Metadata, OpCode, ResponseCode};
use hickory_server::proto::serialize::binary::BinDecoder;
use hickory_server::zone_handler::Queries;
use itertools::Itertools;
use smallvec::SmallVec;

use super::plain_query::PlainQuery;
use crate::metrics::{CacheUse, Exchange, Responder};
use crate::model::BlockId;
use crate::query::{Answer, BlockOptions, ClientInfo, Question, Reply};
use crate::wire::{self, Cause, HEADER_LEN, OPT_LEN};

pub struct Template {
    pub form: Form,
    /// Everything between the question and the OPT record, but for [`Form::head`].
    pub records: Box<[u8]>,
}

/// All of a reply but its records. Most replies have it in common with many others.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Form {
    cache: Option<CacheUse>,
    rcode: ResponseCode,
    responder: Responder,
    block: BlockId,
    header: [u8; HEADER_LEN],
    /// The RD bit, unless the reply does not take it from the query.
    echoed: u8,
    max_payload: u16,
    opt: SmallVec<[u8; 16]>,
    /// Where in the records the addresses that take turns are, and the size of each.
    addresses: Range<usize>,
    stride: usize,
    /// What each of those has in front of its address, if that is the same for all. The records
    /// then have only the addresses, which halves a usual reply.
    head: Option<[u8; HEAD_LEN]>,
}

/// A pointer to the owner, and the type, class, TTL and length.
const HEAD_LEN: usize = 12;

/// Which of a reply's addresses comes first next. No message has more than fit in this.
#[derive(Default)]
pub struct Rotation(Cell<u16>);

/// What [`Form::replay`] changes from one reply to the next, besides the id and the question.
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
        let after_question = message.get(start..)?;
        let (records, opt) = after_question.split_at(after_question.len().checked_sub(opt_len)?);
        let each = || records[addresses.clone()].chunks(stride.max(1));
        let head = (each()
            .map(|record| record.first_chunk().copied())
            .all_equal_value())
        .ok()
        .flatten();
        let head = head.filter(|_| [HEAD_LEN + 4, HEAD_LEN + 16].contains(&stride));
        let left_out = head.map_or(0, |head| head.len());
        let mut kept = records[..addresses.start].to_vec();
        each().for_each(|record| kept.extend_from_slice(&record[left_out..]));
        let own_addresses = addresses.start..kept.len();
        kept.extend_from_slice(&records[addresses.end..]);
        let form = Form {
            cache,
            rcode,
            responder,
            block,
            header: *message.first_chunk()?,
            echoed,
            max_payload: options.max_payload,
            opt: opt.into(),
            addresses: own_addresses,
            stride: stride - left_out,
            head,
        };
        let records = kept.into();
        Some(Self { form, records })
    }

    pub fn len(&self) -> usize {
        let left_out = self.form.shape().addresses.len() - self.form.addresses.len();
        self.records.len() + left_out + self.form.opt.len()
    }

    /// For a reply that is not kept. `first` picks the address that comes first.
    pub fn replay(
        &self,
        first: usize,
        asked: (&PlainQuery<'_>, SocketAddr),
        out: &mut Vec<u8>,
    ) -> Exchange {
        (self.form).replay((&self.records, &self.form.turn(first)), asked, out)
    }
}

fn add_addresses<const LEN: usize>(head: &[u8; HEAD_LEN], addresses: &[u8], out: &mut Vec<u8>) {
    let (addresses, start) = (addresses.as_chunks::<LEN>().0, out.len());
    out.resize(start + addresses.len() * (HEAD_LEN + LEN), 0);
    for (record, address) in out[start..].chunks_exact_mut(HEAD_LEN + LEN).zip(addresses) {
        record[..HEAD_LEN].copy_from_slice(head);
        record[HEAD_LEN..].copy_from_slice(address);
    }
}

impl Rotation {
    pub fn first(&self) -> usize {
        self.0.get().into()
    }
}

impl Form {
    pub fn turn(&self, first: usize) -> Rotation {
        let count = self.addresses.len().checked_div(self.stride).unwrap_or(1);
        Rotation(Cell::new((first % count) as u16))
    }

    pub fn shape(&self) -> Shape {
        let (count, start) = (
            self.addresses.len().checked_div(self.stride),
            self.addresses.start,
        );
        let stride = self.stride + self.head.map_or(0, |head| head.len());
        Shape {
            echoed: self.echoed,
            opt_len: self.opt.len(),
            addresses: start..start + count.unwrap_or(0) * stride,
            stride,
        }
    }

    pub fn replay(
        &self,
        (records, turn): (&[u8], &Rotation),
        (query, client): (&PlainQuery<'_>, SocketAddr),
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
        let first = start + turn.first() * self.stride;
        (turn.0).update(|at| if first + self.stride < end { at + 1 } else { 0 });
        out.extend_from_slice(&records[..start]);
        for run in [&records[first..end], &records[start..first]] {
            match &self.head {
                None => out.extend_from_slice(run),
                Some(head) if self.stride == 4 => add_addresses::<4>(head, run, out),
                Some(head) => add_addresses::<16>(head, run, out),
            }
        }
        out.extend_from_slice(&records[end..]);

        match query.edns {
            Some(edns) => {
                let opt = out.len();
                out.extend_from_slice(&self.opt);
                out[opt + 7] |= u8::from(edns.dnssec_ok) << 7;
            }
            None => {
                let additional = u16::from_be_bytes([header[10], header[11]]);
                wire::write_u16(out, wire::ARCOUNT, additional - 1);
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
