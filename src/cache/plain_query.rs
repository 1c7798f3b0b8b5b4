//! Recognises the queries that ordinary clients send, without copying or allocating.

use std::net::SocketAddr;

use hickory_server::net::xfer::Protocol;

use crate::model::NameRef;
use crate::query::{ClientInfo, Edns, Packet, Pipeline};
use crate::wire::{self, HEADER_LEN, QUESTION_TAIL_LEN, read_u16};

const CLASS_IN: u16 = 1;
/// The options that hickory takes whatever they hold, so that the handler would not refuse them.
const OPTION_COOKIE: u16 = 10;
const OPTION_PADDING: u16 = 12;

/// A standard query with one question of class IN, and at most an OPT record of version 0.
pub struct PlainQuery<'a> {
    pub header: &'a [u8; HEADER_LEN],
    /// As the client spelled it.
    pub name: &'a [u8],
    pub qtype: u16,
    /// The name, type and class.
    pub question: &'a [u8],
    pub edns: Option<Edns>,
    /// The data of the OPT record.
    options: &'a [u8],
    /// The length of the whole packet.
    pub len: usize,
}

impl<'a> PlainQuery<'a> {
    pub fn parse(packet: &'a [u8]) -> Option<Self> {
        let (header, body) = packet.split_first_chunk()?;
        let &[_, _, flags, _, 0, 1, 0, 0, 0, 0, 0, additional] = header else {
            return None;
        };
        let name_len = NameRef::measure(body)?;
        let (question, rest) = body.split_at_checked(name_len + QUESTION_TAIL_LEN)?;
        if flags & (wire::QR | wire::OPCODE) != 0 || read_u16(question, name_len + 2)? != CLASS_IN {
            return None;
        }
        let edns = match (additional, rest) {
            (0, []) => None,
            (1, _) => Some(parse_opt(rest)?),
            _ => return None,
        };
        Some(Self {
            header,
            name: &question[..name_len],
            qtype: read_u16(question, name_len)?,
            question,
            edns,
            options: rest.get(wire::OPT_LEN..).unwrap_or_default(),
            len: packet.len(),
        })
    }

    pub fn dnssec_ok(&self) -> bool {
        self.edns.is_some_and(|edns| edns.dnssec_ok)
    }

    pub fn client(&self, pipeline: &Pipeline, from: SocketAddr) -> ClientInfo<'a> {
        self.sent_by(ClientInfo::new(pipeline, from.ip(), Protocol::Udp), from)
    }

    /// Adds what the query says of its client.
    #[inline]
    pub fn sent_by(&self, client: ClientInfo<'a>, from: SocketAddr) -> ClientInfo<'a> {
        client
            .with_flags(
                self.header[3] & wire::AD != 0,
                self.header[3] & wire::CD != 0,
            )
            .with_edns(self.edns, self.options)
            .with_packet(Packet {
                port: from.port(),
                id: u16::from_be_bytes([self.header[0], self.header[1]]),
                len: self.len,
            })
    }
}

fn parse_opt(record: &[u8]) -> Option<Edns> {
    let (fixed, options) = record.split_first_chunk::<{ wire::OPT_LEN }>()?;
    // The root, type 41, the payload size, an extended code, version 0, flags, a length.
    let &[0, 0, 41, size_high, size_low, _, 0, flags, _, _, _] = fixed else {
        return None;
    };
    let is_plain = usize::from(read_u16(fixed, 9)?) == options.len()
        && wire::edns_options(options)
            .all(|each| matches!(each, Some((OPTION_COOKIE | OPTION_PADDING, _))));
    is_plain.then(|| Edns::new(u16::from_be_bytes([size_high, size_low]), flags & 0x80 != 0))
}
