//! Domain names and labels, always in lower case so that equal bytes mean equal names.

use std::borrow::Borrow;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, de};
use smol_str::{SmolStr, StrExt};

/// The longest name in wire form (RFC 1035, section 2.3.4).
pub const MAX_NAME_LEN: usize = 255;
const MAX_LABEL_LEN: usize = 63;

/// Why some text or bytes are not a name.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum NameError {
    #[error("a DNS label cannot be empty")]
    EmptyLabel,
    #[error("a DNS label holds at most 63 characters")]
    LongLabel,
    #[error("a DNS label holds only letters, digits, '-' and '_', not {0:?}")]
    Character(char),
    #[error("a domain name holds at most 253 characters")]
    LongName,
    #[error("the name has an empty or malformed label")]
    Malformed,
}

/// One label of a host name: 1 to 63 letters, digits, hyphens and underscores.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize)]
pub struct Label(SmolStr);

impl Label {
    /// Sorts before every real label, to start a range scan.
    pub const LOWEST: Self = Self(SmolStr::new_static(""));
    pub const DEFAULT: Self = Self(SmolStr::new_static("default"));
    pub const LOCAL: Self = Self(SmolStr::new_static("local"));
    pub const TCP: Self = Self(SmolStr::new_static("tcp"));

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn as_bytes(&self) -> &[u8] {
        self.0.as_bytes()
    }

    pub(super) fn check(text: &str) -> Result<(), NameError> {
        let allowed = |c: char| c.is_ascii_alphanumeric() || c == '-' || c == '_';
        match (text.len(), text.chars().find(|&c| !allowed(c))) {
            (_, Some(c)) => Err(NameError::Character(c)),
            (0, None) => Err(NameError::EmptyLabel),
            (1..=MAX_LABEL_LEN, None) => Ok(()),
            (_, None) => Err(NameError::LongLabel),
        }
    }

    /// One that was checked before it was stored.
    pub fn from_stored(bytes: &[u8]) -> Self {
        Self(str::from_utf8(bytes).unwrap_or_default().into())
    }

    /// The label that a question spells with these bytes, if a host name can have it.
    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        str::from_utf8(bytes).ok()?.parse().ok()
    }
}

impl FromStr for Label {
    type Err = NameError;

    fn from_str(text: &str) -> Result<Self, NameError> {
        Self::check(text).map(|()| Self(text.to_ascii_lowercase_smolstr()))
    }
}

/// Whatever a peer or a file says, a `Label` is one.
impl<'de> Deserialize<'de> for Label {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = SmolStr::deserialize(deserializer)?;
        Self::check(&text).map_err(de::Error::custom)?;
        Ok(Self(text))
    }
}

impl Borrow<str> for Label {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// An absolute domain name in uncompressed wire form.
#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize)]
pub struct Name(#[serde(with = "serde_bytes")] Box<[u8]>);

impl<'de> Deserialize<'de> for Name {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let wire: Box<[u8]> = serde_bytes::deserialize(deserializer)?;
        NameRef::decoded(&wire)?;
        Ok(Self(wire))
    }
}

impl Name {
    pub fn root() -> Self {
        NameRef::ROOT.to_name()
    }

    /// Joins labels, leftmost first, in front of the root.
    pub fn from_labels<'a>(labels: impl IntoIterator<Item = &'a [u8]>) -> Result<Self, NameError> {
        let mut wire = Vec::with_capacity(64);
        for label in labels {
            match label.len() {
                0 => return Err(NameError::EmptyLabel),
                len @ 1..=MAX_LABEL_LEN => wire.push(len as u8),
                _ => return Err(NameError::LongLabel),
            }
            wire.extend(label.iter().map(u8::to_ascii_lowercase));
        }
        wire.push(0);
        if wire.len() > MAX_NAME_LEN {
            return Err(NameError::LongName);
        }
        Ok(Self(wire.into()))
    }

    /// Reads a name that need not be a host's. It may also have `*`, and the `/` of a classless
    /// reverse zone (RFC 2317) anywhere but in its last label, where it would be a file's path.
    pub fn from_zone_text(text: &str) -> Result<Self, NameError> {
        let text = text.strip_suffix('.').unwrap_or(text);
        let last_label = text.rfind('.').unwrap_or(0);
        let is_allowed = |&(at, c): &(usize, char)| {
            c.is_ascii_alphanumeric()
                || ".-_*".contains(c)
                || (c == '/' && 0 < at && at < last_label)
        };
        match text.char_indices().find(|each| !is_allowed(each)) {
            Some((_, c)) => Err(NameError::Character(c)),
            None => Self::from_labels(text.split('.').map(str::as_bytes)),
        }
    }

    /// Checks and copies a name in wire form, in any letter case.
    pub fn from_wire(wire: &[u8]) -> Result<Self, NameError> {
        // Length octets are below 'A', so lowering them changes nothing.
        let lower = wire.to_ascii_lowercase();
        NameRef::from_wire(&lower).ok_or(NameError::Malformed)?;
        Ok(Self(lower.into()))
    }

    pub fn as_ref(&self) -> NameRef<'_> {
        NameRef(&self.0)
    }
}

impl FromStr for Name {
    type Err = NameError;

    /// Reads a host name, with or without its final dot.
    fn from_str(text: &str) -> Result<Self, NameError> {
        let labels = text.strip_suffix('.').unwrap_or(text).split('.');
        let labels = labels.map(Label::from_str).collect::<Result<Vec<_>, _>>()?;
        Self::from_labels(labels.iter().map(Label::as_bytes))
    }
}

impl Borrow<[u8]> for Name {
    fn borrow(&self) -> &[u8] {
        &self.0
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_ref().fmt(f)
    }
}

impl fmt::Debug for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self}")
    }
}

/// A borrowed [`Name`]. Questions are resolved in this form, straight from the packet.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct NameRef<'a>(&'a [u8]);

impl<'a> NameRef<'a> {
    pub const ROOT: NameRef<'static> = NameRef(&[0]);

    /// Borrows `wire` if it is exactly one name. The caller has already lowered its case.
    pub fn from_wire(wire: &'a [u8]) -> Option<Self> {
        (Self::measure(wire)? == wire.len()).then_some(Self(wire))
    }

    /// The same for bytes from a peer or a file.
    pub(super) fn decoded<E: de::Error>(wire: &'a [u8]) -> Result<Self, E> {
        Self::from_wire(wire).ok_or_else(|| E::custom(NameError::Malformed))
    }

    /// One that was checked before it was stored.
    pub(super) fn as_stored(wire: &'a [u8]) -> Self {
        Self(wire)
    }

    /// The length of the uncompressed name that `bytes` starts with.
    pub fn measure(bytes: &[u8]) -> Option<usize> {
        let mut at = 0;
        while at < MAX_NAME_LEN {
            match usize::from(*bytes.get(at)?) {
                0 => return Some(at + 1),
                len @ 1..=MAX_LABEL_LEN => at += 1 + len,
                _ => return None,
            }
        }
        None
    }

    pub fn wire(self) -> &'a [u8] {
        self.0
    }

    pub fn to_name(self) -> Name {
        Name(self.0.into())
    }

    /// Returns the leftmost label and the rest of the name, or `None` for the root.
    pub fn split_first(self) -> Option<(&'a [u8], Self)> {
        let (&len, rest) = self.0.split_first().filter(|(len, _)| **len != 0)?;
        let (label, parent) = rest.split_at_checked(usize::from(len))?;
        Some((label, Self(parent)))
    }

    /// The labels, leftmost first, without the root.
    pub fn labels(self) -> impl Iterator<Item = &'a [u8]> {
        std::iter::successors(self.split_first(), |(_, rest)| rest.split_first())
            .map(|(label, _)| label)
    }

    /// This name, its parent, and so on up to the root.
    pub fn ancestors(self) -> impl Iterator<Item = Self> {
        std::iter::successors(Some(self), |name| Some(name.split_first()?.1))
    }

    /// Returns how many labels this name has in front of `zone`, or `None` if it is not in `zone`.
    pub fn depth_in(self, zone: NameRef<'_>) -> Option<usize> {
        // Most zones are ruled out by their bytes alone.
        self.0.ends_with(zone.0).then_some(())?;
        self.ancestors()
            .position(|ancestor| ancestor.0.len() == zone.0.len())
    }

    /// Whether it is `zone` or below it.
    pub fn is_in(self, zone: &Name) -> bool {
        self.depth_in(zone.as_ref()).is_some()
    }

    /// This name with `labels` in front of it.
    pub fn child(self, labels: &[&[u8]]) -> Result<Name, NameError> {
        Name::from_labels(labels.iter().copied().chain(self.labels()))
    }
}

impl fmt::Display for NameRef<'_> {
    /// Master-file form, in which no byte of a label can be mistaken for anything else.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if *self == Self::ROOT {
            return f.write_str(".");
        }
        for label in self.labels() {
            for &byte in label {
                if byte.is_ascii_alphanumeric() || b"-_*/".contains(&byte) {
                    write!(f, "{}", char::from(byte))?;
                } else {
                    write!(f, "\\{byte:03}")?;
                }
            }
            f.write_str(".")?;
        }
        Ok(())
    }
}

impl fmt::Debug for NameRef<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn name(text: &str) -> Name {
        text.parse().unwrap()
    }

    #[test]
    fn case_and_the_final_dot_do_not_matter() {
        assert_eq!(name("Web.SHOP"), name("web.shop."));
        assert_eq!(Name::from_wire(b"\x03WeB\x00"), Ok(name("web")));
    }

    #[test]
    fn bad_names_are_refused_with_their_cause() {
        let parse = |text: &str| text.parse::<Name>().unwrap_err();
        assert_eq!(parse("a..b"), NameError::EmptyLabel);
        assert_eq!(parse("a b"), NameError::Character(' '));
        assert_eq!(parse(&"a".repeat(64)), NameError::LongLabel);
        assert_eq!(parse(&"a.".repeat(128)), NameError::LongName);
        assert_eq!(name(&"a.".repeat(127)).as_ref().wire().len(), MAX_NAME_LEN);
        for wire in [&b""[..], b"\x01a", b"\x01a\x00\x00", b"\xc0\x0c"] {
            assert_eq!(Name::from_wire(wire), Err(NameError::Malformed));
        }
    }

    #[test]
    fn decoding_refuses_a_name_a_label_or_an_owner_that_is_none() {
        use crate::model::{RecordList, RecordRef, encode};
        let cause = |error: rmp_serde::decode::Error| error.to_string();
        for (wire, is_sound) in [
            (&b"\x01a\0"[..], true),
            (b"\x05a\0", false),
            (b"\xc0\x0c", false),
        ] {
            let expected = (!is_sound).then(|| NameError::Malformed.to_string());
            let name = rmp_serde::from_slice::<Name>(&encode(&Name(wire.into())));
            assert_eq!(name.err().map(cause), expected);
            let zone = RecordList::from_iter([RecordRef {
                owner: NameRef(wire),
                rtype: 1,
                rdata: &[0; 4],
                ttl: 1,
            }]);
            let zone = rmp_serde::from_slice::<RecordList>(&encode(&zone));
            assert_eq!(zone.err().map(cause), expected);
        }
        for text in ["a", "", "a.b", &"a".repeat(64)] {
            let label = rmp_serde::from_slice::<Label>(&encode(&Label(text.into())));
            assert_eq!(
                label.map_err(cause),
                text.parse::<Label>().map_err(|it| it.to_string())
            );
        }
    }

    #[test]
    fn a_zone_may_have_a_slash_or_a_star_but_is_no_path() {
        for text in ["0/26.2.0.192.in-addr.arpa.", "*.test."] {
            assert_eq!(Name::from_zone_text(text).unwrap().to_string(), text);
        }
        for text in ["/etc/a.zone", "zones/a", "10.0.0/8"] {
            assert_eq!(Name::from_zone_text(text), Err(NameError::Character('/')));
        }
    }

    #[test]
    fn a_zone_is_matched_on_whole_labels() {
        let zone = name("com");
        assert_eq!(name("a.b.com").as_ref().depth_in(zone.as_ref()), Some(2));
        let disguised = Name::from_wire(b"\x05a\x03com\x00").unwrap();
        assert_eq!(disguised.as_ref().depth_in(zone.as_ref()), None);
        assert_eq!(disguised.to_string(), "a\\003com.");
    }
}
