//! Recognises the queries that ordinary clients send, without copying or allocating.

use std::net::SocketAddr;

use crate::forward::Dnssec;
use crate::model::NameRef;
use crate::serve::Backend;
use crate::serve::outside::Asker;
use crate::wire::{self, HEADER_LEN, QUESTION_TAIL_LEN, read_u16};

const CLASS_IN: u16 = 1;
/// Options that change no reply of ours, whatever they hold.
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
    /// Of the whole packet.
    pub len: usize,
}

#[derive(Clone, Copy)]
pub struct Edns {
    pub payload: u16,
    pub dnssec_ok: bool,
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
            (1, _) => Some(Edns::parse(rest)?),
            _ => return None,
        };
        Some(Self {
            header,
            name: &question[..name_len],
            qtype: read_u16(question, name_len)?,
            question,
            edns,
            len: packet.len(),
        })
    }

    pub fn dnssec_ok(&self) -> bool {
        self.edns.is_some_and(|edns| edns.dnssec_ok)
    }

    pub fn asker(&self, backend: &Backend, client: SocketAddr) -> Asker {
        let dnssec = Dnssec {
            ok: self.dnssec_ok(),
            checking_disabled: self.header[3] & wire::CD != 0,
        };
        Asker::new(backend, client.ip(), dnssec, self.header[3] & wire::AD != 0)
    }
}

impl Edns {
    fn parse(record: &[u8]) -> Option<Self> {
        let (fixed, mut options) = record.split_first_chunk::<{ wire::OPT_LEN }>()?;
        // The root, type 41, the payload size, an extended code, version 0, flags, a length.
        let &[0, 0, 41, size_high, size_low, _, 0, flags, _, _, _] = fixed else {
            return None;
        };
        if usize::from(read_u16(fixed, 9)?) != options.len() {
            return None;
        }
        while !options.is_empty() {
            if !matches!(read_u16(options, 0)?, OPTION_COOKIE | OPTION_PADDING) {
                return None;
            }
            options = options.get(4 + usize::from(read_u16(options, 2)?)..)?;
        }
        Some(Self {
            payload: u16::from_be_bytes([size_high, size_low]),
            dnssec_ok: flags & 0x80 != 0,
        })
    }
}
