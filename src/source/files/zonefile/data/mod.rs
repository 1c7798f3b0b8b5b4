//! Record data from text to wire form. A type is a list of fields, and a field is a function that
//! takes some words and writes some bytes.

mod fields;
mod location;
mod mnemonics;
mod rare;
mod service;

use domain::base::iana::Rtype;
use hickory_server::proto::rr::{RData, RecordType};
use hickory_server::proto::serialize::binary::{BinDecoder, DecodeError, Restrict};

use super::words::{NameError, Origin};
use crate::source::quoted;
use crate::wire::with_lower_names;

#[derive(Debug, thiserror::Error)]
pub enum BadData {
    #[error("{0} is missing")]
    Missing(&'static str),
    #[error("expected {expected}, found {}", quoted(.found))]
    Unexpected {
        expected: &'static str,
        found: String,
    },
    #[error("{} is one word too many", quoted(.0))]
    Surplus(String),
    #[error(transparent)]
    Name(#[from] NameError),
    #[error("it takes over 65,535 bytes")]
    TooLong,
    #[error("this type can be written only as \\# LENGTH HEX (RFC 3597)")]
    OnlyGeneric,
    #[error("it has {found} bytes, not {stated}")]
    Length { stated: u16, found: usize },
    /// Bytes that were given as they are do not fit their type.
    #[error(transparent)]
    Wire(Box<DecodeError>),
    #[error("a name in it is damaged or compressed")]
    DamagedName,
    #[error("the parameter key{0} is there twice")]
    RepeatedKey(u16),
    #[error("the parameter key{0} is needed by another, and missing")]
    MissingKey(u16),
}

/// The words that are left, and the bytes so far.
struct Reader<'a> {
    words: &'a [String],
    origin: &'a Origin,
    wire: Vec<u8>,
}

type Written = Result<(), BadData>;
type Field = fn(&mut Reader<'_>) -> Written;

/// Returns `None` for a type that has no syntax of its own.
#[rustfmt::skip]
fn syntax(rtype: Rtype) -> Option<&'static [Field]> {
    use {Rtype as T, fields::*, mnemonics::*};
    Some(match rtype {
        T::A => &[ipv4],
        T::AAAA => &[ipv6],
        T::NS | T::CNAME | T::DNAME | T::PTR | T::NSAPPTR => &[name],
        T::MB | T::MD | T::MF | T::MG | T::MR => &[name],
        T::MINFO | T::RP | T::TALINK => &[name, name],
        T::MX | T::AFSDB | T::KX | T::LP | T::RT => &[int16, name],
        T::SOA => &[name, name, int32, seconds, seconds, seconds, seconds],
        T::SRV => &[int16, int16, int16, name],
        T::PX => &[int16, name, name],
        T::NAPTR => &[int16, int16, string, string, string, name],
        T::SVCB | T::HTTPS => &[int16, name, service::parameters],
        T::TXT | T::SPF | T::AVC | T::NINFO | T::RESINFO | T::WALLET | T::CLA | T::IPN => &[strings],
        T::X25 => &[string],
        T::HINFO => &[string, string],
        T::GPOS => &[string, string, string],
        T::ISDN => &[string, optional_string],
        T::CAA => &[int8, tag, last_string],
        T::URI => &[int16, int16, last_string],
        T::LOC => &[location::location],

        T::DS | T::CDS | T::DLV | T::TA => &[int16, algorithm, digest_type, hex],
        T::DNSKEY | T::CDNSKEY | T::RKEY => &[key_flags, key_protocol, algorithm, base64],
        T::KEY => &[key_flags, key_protocol, algorithm, optional_base64],
        T::RRSIG | T::SIG => &[record_type, algorithm, int8, seconds, date, date, int16, name, base64],
        T::NSEC => &[name, type_bitmap],
        T::NSEC3 => &[int8, int8, int16, salt, hashed_name, type_bitmap],
        T::NSEC3PARAM => &[int8, int8, int16, salt],
        T::CSYNC => &[int32, int16, type_bitmap],
        T::DSYNC => &[record_type, sync_scheme, int16, name],
        T::ZONEMD => &[int32, int8, int8, hex],
        T::SSHFP => &[int8, int8, hex],
        T::TLSA | T::SMIMEA => &[int8, int8, int8, hex],
        T::CERT => &[certificate_type, int16, algorithm, base64],
        T::OPENPGPKEY | T::DHCID | T::HHIT | T::BRID => &[base64],

        T::EUI48 => &[eui::<6>],
        T::EUI64 => &[eui::<8>],
        T::L32 => &[int16, ipv4],
        T::L64 | T::NID => &[int16, locator],
        T::EID | T::NIMLOC => &[hex],
        T::SINK => &[int8, int8, int8, optional_base64],
        T::DOA => &[int32, int32, int8, string, base64_or_dash],
        T::IPSECKEY => &[int8, rare::ipsec_gateway, optional_base64],
        T::AMTRELAY => &[int8, rare::multicast_relay],
        T::APL => &[rare::prefixes],
        T::HIP => &[rare::host_identity],
        T::WKS => &[ipv4, ip_protocol, rare::ports],
        T::NXT => &[name, rare::short_type_bitmap],
        T::NSAP => &[rare::nsap_address],
        T::ATMA => &[rare::atm_address],
        T::A6 => &[rare::partial_ipv6],
        _ => return None,
    })
}

pub fn read(rtype: Rtype, words: &[String], origin: &Origin) -> Result<Box<[u8]>, BadData> {
    let mut reader = Reader {
        words,
        origin,
        wire: Vec::new(),
    };
    if reader.skip("\\#") {
        generic(&mut reader)?;
        reader.wire = checked(rtype, &reader.wire)?;
    } else {
        let fields = syntax(rtype).ok_or(BadData::OnlyGeneric)?;
        fields.iter().try_for_each(|field| field(&mut reader))?;
    }
    if let Some(word) = reader.words.first() {
        return Err(BadData::Surplus(word.clone()));
    }
    u16::try_from(reader.wire.len()).map_err(|_| BadData::TooLong)?;
    Ok(reader.wire.into())
}

/// The form of RFC 3597, after its marker.
fn generic(reader: &mut Reader<'_>) -> Written {
    let stated: u16 = reader.parse("a length")?;
    if !reader.is_done() {
        fields::hex(reader)?;
    }
    match reader.wire.len() {
        found if found == usize::from(stated) => Ok(()),
        found => Err(BadData::Length { stated, found }),
    }
}

/// Clients would refuse every reply with a record whose bytes do not fit its type.
/// Returns the data with its names in lower case, as in a record of the usual form.
fn checked(rtype: Rtype, wire: &[u8]) -> Result<Vec<u8>, BadData> {
    let length = u16::try_from(wire.len()).map_err(|_| BadData::TooLong)?;
    let (mut decoder, code) = (BinDecoder::new(wire), rtype.to_int());
    // hickory has given ANAME a number that is for anyone's private use.
    if code != u16::from(RecordType::ANAME) {
        let read = RData::read(&mut decoder, code.into(), Restrict::new(length));
        read.map_err(|error| BadData::Wire(error.into()))?;
    }
    let lowered = with_lower_names(wire, code).filter(|it| it.eq_ignore_ascii_case(wire));
    lowered.ok_or(BadData::DamagedName)
}

fn expect<T>(expected: &'static str, found: &str, value: Option<T>) -> Result<T, BadData> {
    value.ok_or_else(|| BadData::Unexpected {
        expected,
        found: found.into(),
    })
}

impl<'a> Reader<'a> {
    fn is_done(&self) -> bool {
        self.words.is_empty()
    }

    fn word(&mut self, expected: &'static str) -> Result<&'a str, BadData> {
        let word = self.words.split_off_first();
        word.map(String::as_str).ok_or(BadData::Missing(expected))
    }

    /// Takes the next word if it is this one.
    fn skip(&mut self, word: &str) -> bool {
        let is_next = self.words.first().is_some_and(|next| next == word);
        is_next && self.words.split_off_first().is_some()
    }

    /// Takes a word. `expected` says what `parse` can read.
    fn take<T>(
        &mut self,
        expected: &'static str,
        parse: impl FnOnce(&str) -> Option<T>,
    ) -> Result<T, BadData> {
        let word = self.word(expected)?;
        expect(expected, word, parse(word))
    }

    /// Takes all the words that are left, as one.
    fn take_rest<T>(
        &mut self,
        expected: &'static str,
        parse: impl FnOnce(&str) -> Option<T>,
    ) -> Result<T, BadData> {
        let text = self.word(expected)?.to_owned() + &std::mem::take(&mut self.words).concat();
        expect(expected, &text, parse(&text))
    }

    fn parse<T: std::str::FromStr>(&mut self, expected: &'static str) -> Result<T, BadData> {
        self.take(expected, |word| word.parse().ok())
    }

    fn write(&mut self, bytes: impl AsRef<[u8]>) -> Written {
        self.wire.extend_from_slice(bytes.as_ref());
        Ok(())
    }

    /// Takes a word, and writes the bytes that `encode` makes of it.
    fn convert<B: AsRef<[u8]>>(
        &mut self,
        expected: &'static str,
        encode: impl FnOnce(&str) -> Option<B>,
    ) -> Written {
        let bytes = self.take(expected, encode)?;
        self.write(bytes)
    }

    /// Reads `field` until no word is left.
    fn repeat(&mut self, field: Field) -> Written {
        while !self.is_done() {
            field(self)?;
        }
        Ok(())
    }
}
