//! The names, types and times in requests, as people type them.

use std::net::IpAddr;
use std::str::FromStr;
use std::time::{Duration, SystemTime};

use hickory_server::proto::rr::{self, RecordType};

use crate::model::{Name, NameError, Timestamp};

/// The caller's clock may be this much ahead of the node's.
const CLOCK_SKEW: Duration = Duration::from_secs(60);

/// A whole name. An address stands for its reverse name.
pub struct Subject {
    pub name: Name,
    is_address: bool,
}

impl FromStr for Subject {
    type Err = NameError;

    fn from_str(text: &str) -> Result<Self, NameError> {
        let address = text.parse::<IpAddr>().ok();
        let labels = text.strip_suffix('.').unwrap_or(text).split('.');
        let name = match address {
            Some(address) => Name::from_labels(rr::Name::from(address).iter())?,
            None if text == "." => Name::root(),
            None => Name::from_labels(labels.map(str::as_bytes))?,
        };
        let is_address = address.is_some();
        Ok(Self { name, is_address })
    }
}

impl Subject {
    /// The type that `explain` asks for by default.
    pub fn usual_type(&self) -> RecordType {
        if self.is_address {
            RecordType::PTR
        } else {
            RecordType::A
        }
    }

    /// The types that a name of this form has.
    pub fn likely_types(&self) -> Vec<RecordType> {
        let name = self.name.as_ref();
        match (name.labels().next(), name.labels().last()) {
            (_, Some(b"arpa")) => vec![RecordType::PTR],
            (Some([b'_', ..]), _) => vec![RecordType::SRV, RecordType::TXT],
            _ => vec![RecordType::A, RecordType::AAAA],
        }
    }
}

/// A type's name in any case, or `TYPE` and its number.
pub struct Type(pub RecordType);

impl FromStr for Type {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.to_ascii_uppercase();
        let numbered = text
            .strip_prefix("TYPE")
            .and_then(|it| it.parse::<u16>().ok());
        let is_word = text.bytes().all(|byte| byte.is_ascii_alphanumeric());
        let named = || is_word.then(|| text.parse().ok())?;
        let qtype = numbered.map(RecordType::from).or_else(named);
        qtype.map(Self).ok_or("expected one such as A or SRV")
    }
}

/// A time in RFC 3339, or how long ago it was.
pub struct PastTime(pub Timestamp);

impl FromStr for PastTime {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (now, span) = (
            SystemTime::now(),
            text.trim_start_matches('-').trim_end_matches("ago"),
        );
        let ago = |span| {
            now.checked_sub(span)
                .unwrap_or(SystemTime::UNIX_EPOCH)
                .into()
        };
        // In a URL, the + of an offset reads as a space.
        let with_plus = || {
            text.rsplit_once(' ')
                .and_then(|(a, b)| format!("{a}+{b}").parse().ok())
        };
        let time = (text.parse().ok().or_else(with_plus))
            .or_else(|| humantime::parse_duration(span.trim()).ok().map(ago))
            .ok_or("expected a time with its zone, such as 2026-01-31T12:00:00Z, or one such as 10m for ten minutes ago")?;
        match time <= Timestamp::from(now + CLOCK_SKEW) {
            true => Ok(Self(time)),
            false => Err("it lies in the future"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_is_read_with_any_offset_or_as_how_long_ago_it_was() {
        let read = |text: &str| text.parse().map(|PastTime(time)| time);
        for text in [
            "2020-01-31T12:00:00Z",
            "2020-01-31 14:00:00+02:00",
            "2020-01-31T14:00:00 02:00",
        ] {
            assert_eq!(read(text), Ok(Timestamp(1_580_472_000_000)), "{text}");
        }
        for text in ["10m", "-10m", "10 minutes ago", "600s"] {
            let time = read(text).unwrap();
            let ago = Timestamp::from(SystemTime::now()).since(time);
            assert_eq!(ago.as_secs() / 60, 10, "{text}");
        }
        assert!(read("2020-01-31T12:00:00").unwrap_err().contains("zone"));
        assert!(read("2999-01-31T12:00:00Z").unwrap_err().contains("future"));
        assert_eq!(read("9999999y"), Ok(Timestamp(0)));
    }
}
