//! The layout of an encoded message: finding its records, and cutting it to a size.

mod cause;
mod rdata;

use std::ops::Range;

pub use cause::{Cause, OPTION_EXTENDED_ERROR};
pub use rdata::{spell_out, with_lower_names};

pub const HEADER_LEN: usize = 12;
/// The type and class that follow a question's name.
pub const QUESTION_TAIL_LEN: usize = 4;
/// An OPT record without options.
pub const OPT_LEN: usize = 11;
pub const TYPE_OPT: u16 = 41;
/// Codes of EDNS options.
pub const OPTION_NSID: u16 = 3;
pub const OPTION_SUBNET: u16 = 8;

/// Offsets of the header's counts.
pub const QDCOUNT: usize = 4;
pub const ANCOUNT: usize = 6;
pub const NSCOUNT: usize = 8;
pub const ARCOUNT: usize = 10;

/// Bits of the header's third byte.
pub const QR: u8 = 0x80;
pub const OPCODE: u8 = 0x78;
pub const AA: u8 = 0x04;
pub const TC: u8 = 0x02;
pub const RD: u8 = 0x01;
/// Bits of its fourth.
pub const RA: u8 = 0x80;
pub const AD: u8 = 0x20;
pub const CD: u8 = 0x10;
pub const RCODE: u8 = 0x0f;

/// The largest UDP reply: it needs no fragments on any IPv6 path.
pub const MAX_UDP_PAYLOAD: u16 = 1232;

/// The size that a UDP reply may have, given the size in the query's OPT record and our own.
pub fn udp_limit(advertised: Option<u16>, own: u16) -> usize {
    advertised.unwrap_or(0).min(own).max(512).into()
}

pub fn read_u16(bytes: &[u8], at: usize) -> Option<u16> {
    Some(u16::from_be_bytes(*bytes.get(at..)?.first_chunk()?))
}

pub fn write_u16(bytes: &mut [u8], at: usize, value: u16) {
    bytes[at..at + 2].copy_from_slice(&value.to_be_bytes());
}

fn skip_name(message: &[u8], mut at: usize) -> Option<usize> {
    loop {
        match *message.get(at)? {
            0 => return Some(at + 1),
            0xc0.. => return Some(at + 2),
            len => at += 1 + usize::from(len),
        }
    }
}

/// Where the question section ends, if it has at most one question.
pub fn question_end(message: &[u8]) -> Option<usize> {
    match read_u16(message, QDCOUNT)? {
        0 => Some(HEADER_LEN),
        1 => Some(skip_name(message, HEADER_LEN)? + QUESTION_TAIL_LEN),
        _ => None,
    }
}

/// The name in a message's only question, as it is spelled there.
pub fn question_name(message: &[u8]) -> Option<&[u8]> {
    message.get(HEADER_LEN..question_end(message)?.checked_sub(QUESTION_TAIL_LEN)?)
}

/// The type of the record that starts at `at`.
pub fn type_at(message: &[u8], at: usize) -> Option<u16> {
    read_u16(message, skip_name(message, at)?)
}

/// Where the TTL is of the record that starts at `at`.
pub fn ttl_place(message: &[u8], at: usize) -> Option<usize> {
    Some(skip_name(message, at)? + 4)
}

/// Each record's TTL, and where it is. An OPT record has none.
pub fn ttls(message: &[u8]) -> impl Iterator<Item = (usize, u32)> {
    let timed = records(message).filter(|it| type_at(message, it.start) != Some(TYPE_OPT));
    timed.filter_map(|record| {
        let at = ttl_place(message, record.start)?;
        Some((at, u32::from_be_bytes(*message.get(at..)?.first_chunk()?)))
    })
}

/// Where each record is, in all sections, up to the first that is not whole.
pub fn records(message: &[u8]) -> impl Iterator<Item = Range<usize>> {
    let record_at = |start: usize| {
        let length_at = skip_name(message, start)? + 8;
        let end = length_at + 2 + usize::from(read_u16(message, length_at)?);
        (end <= message.len()).then_some(start..end)
    };
    let first = question_end(message).and_then(record_at);
    std::iter::successors(first, move |previous| record_at(previous.end))
}

/// Cuts one of our replies down to `limit` bytes, keeping its OPT record.
///
/// Its extended error goes first, as that is not worth a retry over TCP. Additional records go next
/// and all together, which is not truncation (RFC 2181, section 9) unless they are a referral's glue
/// (RFC 9471). Then as many other records stay as fit, for the clients that cannot retry over TCP.
pub fn fit(message: &mut Vec<u8>, limit: usize) {
    if message.len() <= limit {
        return;
    }
    let last = records(message).last();
    let opt = last.filter(|last| type_at(message, last.start) == Some(TYPE_OPT));
    if let Some(opt) = &opt {
        message.truncate(opt.start + OPT_LEN);
        write_u16(message, opt.start + OPT_LEN - 2, 0);
        if message.len() <= limit {
            return;
        }
    }
    let count = |at| read_u16(message, at).unwrap_or(0);
    let (answers, authority, has_opt) = (count(ANCOUNT), count(NSCOUNT), opt.is_some());
    let tail = if has_opt { OPT_LEN } else { 0 };

    let (mut kept, mut end) = (0, question_end(message).unwrap_or(HEADER_LEN));
    for record in records(message).take(usize::from(answers) + usize::from(authority)) {
        if record.end + tail > limit {
            break;
        }
        (kept, end) = (kept + 1, record.end);
    }
    if kept < answers + authority || answers == 0 {
        message[2] |= TC;
    }
    write_u16(message, ANCOUNT, kept.min(answers));
    write_u16(message, NSCOUNT, kept.saturating_sub(answers));
    write_u16(message, ARCOUNT, has_opt.into());
    message.drain(end..message.len() - tail);
}

/// The code and data of each option in an OPT record's data. It ends with `None` at one that is cut.
pub fn edns_options(mut data: &[u8]) -> impl Iterator<Item = Option<(u16, &[u8])>> {
    std::iter::from_fn(move || {
        let rest = Some(std::mem::take(&mut data)).filter(|rest| !rest.is_empty())?;
        let mut next = || {
            let (option, after) = rest.split_at_checked(4 + usize::from(read_u16(rest, 2)?))?;
            data = after;
            Some((read_u16(option, 0)?, &option[4..]))
        };
        Some(next())
    })
}

/// A message's OPT record, if it has one.
pub fn opt_record(message: &[u8]) -> Option<&[u8]> {
    let mut all = records(message).filter_map(|record| message.get(record));
    all.find(|record| record.len() >= OPT_LEN && record.starts_with(&[0, 0, TYPE_OPT as u8]))
}

/// Gives a client-subnet option without an address the family IPv4, if it has none. `dig +subnet=0`
/// sends such an option, and hickory would refuse the query.
pub fn name_subnet_family(query: &mut [u8]) {
    let is_opt = |at: &Range<usize>| query[at.clone()].starts_with(&[0, 0, TYPE_OPT as u8]);
    let Some(opt) = records(query).find(is_opt) else {
        return;
    };
    let mut at = opt.start + OPT_LEN;
    let is_empty = edns_options(&query[at..opt.end])
        .flatten()
        .any(|(code, data)| {
            at += 4 + data.len();
            code == OPTION_SUBNET && data == [0; 4]
        });
    if is_empty {
        write_u16(query, at - 4, 1);
    }
}

#[cfg(test)]
mod tests {
    use hickory_server::proto::op::{Edns, Message};
    use hickory_server::proto::rr::rdata::opt::EdnsOption;
    use hickory_server::proto::rr::{Name, RData, Record};

    use super::*;

    #[test]
    fn an_extended_error_is_dropped_before_any_record_and_without_truncation() {
        let mut message = Message::query();
        let record = Record::from_rdata(Name::root(), 1, RData::A("192.0.2.1".parse().unwrap()));
        message.answers = vec![record; 3];
        let option = EdnsOption::Unknown(OPTION_EXTENDED_ERROR, Cause::STALE.to_bytes());
        message
            .edns
            .insert(Edns::new())
            .options_mut()
            .insert(option);
        let (whole, option) = (message.to_vec().unwrap(), Cause::STALE.option_len());
        for (short_by, expected) in [
            (0, (1, 3, false)),
            (option, (0, 3, false)),
            (option + 1, (0, 2, true)),
        ] {
            let mut bytes = whole.clone();
            fit(&mut bytes, whole.len() - short_by);
            let cut = Message::from_vec(&bytes).unwrap();
            let options = cut.edns.as_ref().unwrap().options().as_ref().len();
            assert_eq!(
                (options, cut.answers.len(), cut.metadata.truncation),
                expected
            );
        }
    }
}
