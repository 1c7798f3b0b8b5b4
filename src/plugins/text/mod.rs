//! Names, types, classes and codes as the text that a Corefile's rules are about.

mod pattern;
mod prefilter;

use std::str::FromStr;

use domain::base::iana::Rtype;
use hickory_server::proto::op::ResponseCode;
use hickory_server::proto::rr::{DNSClass, RecordType};
use smallvec::SmallVec;

pub use pattern::{Pattern, Substitution};

use crate::config::Diagnostic;
use crate::config::corefile::Word;
use crate::model::{MAX_NAME_LEN, Name, NameRef, Zones};

const CLASSES: [(&str, u16); 6] = [
    ("IN", 1),
    ("CS", 2),
    ("CH", 3),
    ("HS", 4),
    ("NONE", 254),
    ("ANY", 255),
];
/// By their numbers. The higher ones need EDNS, which not every client has.
const CODES: [&str; 11] = [
    "NOERROR", "FORMERR", "SERVFAIL", "NXDOMAIN", "NOTIMP", "REFUSED", "YXDOMAIN", "YXRRSET",
    "NXRRSET", "NOTAUTH", "NOTZONE",
];
const MAX_CODE: u8 = 15;

/// A name in lower case with its final dot. Any byte that a master file could take for something
/// else is written `\DDD`, so the text is one word wherever it is put.
pub struct NameText(SmallVec<[u8; MAX_NAME_LEN + 1]>);

impl NameText {
    /// It allocates nothing for a name without such bytes.
    pub fn new(name: NameRef<'_>) -> Self {
        let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_');
        let mut text = SmallVec::new();
        for label in name.labels() {
            if !label.iter().all(is_plain) {
                return Self(name.to_string().into_bytes().into());
            }
            text.extend_from_slice(label);
            text.push(b'.');
        }
        text.extend(text.is_empty().then_some(b'.'));
        Self(text)
    }

    pub fn as_str(&self) -> &str {
        // It is all ASCII.
        str::from_utf8(&self.0).unwrap_or_default()
    }
}

#[derive(Debug, thiserror::Error)]
#[error("it is no name: {0}")]
pub struct NoName(String);

/// The name that `text` spells, with or without its final dot.
pub fn name_of(text: &str) -> Result<Name, NoName> {
    let name = domain::base::Name::<Vec<u8>>::from_str(text);
    let name = name.map_err(|cause| NoName(cause.to_string()))?;
    Name::from_wire(name.as_slice()).map_err(|cause| NoName(cause.to_string()))
}

/// The most specific of the zones that `name` is in.
pub fn closest<'z>(zones: &'z Zones, name: NameRef<'_>) -> Option<&'z Name> {
    let around = zones.0.iter().filter(|zone| name.is_in(zone));
    around.max_by_key(|zone| Name::as_ref(zone).wire().len())
}

/// In lower case, and with a final dot.
pub fn absolute(text: &str) -> String {
    let dot = if text.ends_with('.') { "" } else { "." };
    text.to_ascii_lowercase() + dot
}

pub fn record_type(word: &Word) -> Result<RecordType, Diagnostic> {
    let rtype = Rtype::from_str(&word.text).map(|rtype| rtype.to_int().into());
    rtype.map_err(|_| word.says("expected a record type, such as A, AAAA or ANY"))
}

pub fn type_text(rtype: RecordType) -> String {
    Rtype::from_int(rtype.into()).to_string()
}

pub fn class(word: &Word) -> Result<DNSClass, Diagnostic> {
    let known = CLASSES
        .iter()
        .find(|(name, _)| word.text.eq_ignore_ascii_case(name));
    let known = known.map(|(_, code)| DNSClass::from(*code));
    known.ok_or_else(|| word.says("expected a class, such as IN, CH or ANY"))
}

pub fn class_text(class: DNSClass) -> String {
    let code = u16::from(class);
    let known = CLASSES.iter().find(|(_, known)| *known == code);
    known.map_or_else(|| format!("CLASS{code}"), |(name, _)| (*name).into())
}

/// A response code, by its name or its number.
pub fn response_code(word: &Word) -> Result<ResponseCode, Diagnostic> {
    let name = word.text.to_ascii_uppercase().replace("NOTIMPL", "NOTIMP");
    let named = (0..).zip(CODES).find(|(_, known)| *known == name);
    let number = name.parse().ok().filter(|code| *code <= MAX_CODE);
    let code = named.map(|(code, _)| code).or(number);
    code.map(ResponseCode::from_low)
        .ok_or_else(|| word.unknown("response code", &CODES))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_with_any_byte_is_one_word_and_reads_back_the_same() {
        for byte in 0..=u8::MAX {
            let name = Name::from_labels([&[byte, b'a'][..], b"test"]).unwrap();
            let text = NameText::new(name.as_ref());
            let is_safe = |each: char| each.is_ascii_alphanumeric() || r"-_*/.\".contains(each);
            assert!(text.as_str().chars().all(is_safe), "{}", text.as_str());
            assert_eq!(name_of(text.as_str()).unwrap(), name);
        }
        assert_eq!(NameText::new(NameRef::ROOT).as_str(), ".");
        assert_eq!(name_of(".").unwrap(), Name::root());
    }
}
