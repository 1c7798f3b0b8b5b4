//! The parameters of SVCB and HTTPS records (RFC 9460).

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::str::FromStr;

use domain::base::iana::Rtype;

use super::super::words;
use super::fields::{counted, from_base64};
use super::{BadData, Reader, Written, checked};

const MANDATORY: u16 = 0;
const ALPN: u16 = 1;
const NO_DEFAULT_ALPN: u16 = 2;

type Encode = fn(&[u8]) -> Option<Vec<u8>>;

/// The keys that have a name, in the order of their numbers.
const KEYS: [(&str, Encode); 10] = [
    ("mandatory", keys),
    ("alpn", protocols),
    ("no-default-alpn", nothing),
    ("port", |value| {
        list(value, u16::to_be_bytes).filter(|port| port.len() == 2)
    }),
    ("ipv4hint", |value| list(value, |ip: Ipv4Addr| ip.octets())),
    ("ech", |value| from_base64(str::from_utf8(value).ok()?)),
    ("ipv6hint", |value| list(value, |ip: Ipv6Addr| ip.octets())),
    ("dohpath", |value| Some(value.into())),
    ("ohttp", nothing),
    ("tls-supported-groups", |value| {
        list(value, u16::to_be_bytes)
    }),
];

pub fn parameters(reader: &mut Reader<'_>) -> Written {
    let (mut all, mut has_raw_value) = (BTreeMap::new(), false);
    while !reader.is_done() {
        let (key, value) = reader.take("a parameter such as alpn=h2 or key19=x", |word| {
            let (name, value) = word.split_once('=').unwrap_or((word, ""));
            let ((key, encode), value) = (key(name)?, words::bytes(value)?);
            has_raw_value |= encode.is_none() && usize::from(key) < KEYS.len();
            match encode {
                Some(encode) => Some((key, encode(&value)?)),
                None => Some((key, value)),
            }
        })?;
        if all.insert(key, value).is_some() {
            return Err(BadData::RepeatedKey(key));
        }
    }
    let (mandatory, _) = all.get(&MANDATORY).map_or(&[][..], |v| v).as_chunks();
    let mut needed = (mandatory.iter().copied().map(u16::from_be_bytes))
        .chain(all.contains_key(&NO_DEFAULT_ALPN).then_some(ALPN));
    if let Some(key) = needed.find(|key| !all.contains_key(key)) {
        return Err(BadData::MissingKey(key));
    }
    for (key, value) in all {
        let length = u16::try_from(value.len()).map_err(|_| BadData::TooLong)?;
        reader.write([key, length].map(u16::to_be_bytes).concat())?;
        reader.write(value)?;
    }
    match has_raw_value {
        true => checked(Rtype::SVCB, &reader.wire).map(drop),
        false => Ok(()),
    }
}

/// The key's number and its syntax. A key that is given by number has its value in wire form.
fn key(name: &str) -> Option<(u16, Option<Encode>)> {
    match (0..).zip(KEYS).find(|(_, (known, _))| *known == name) {
        Some((number, (_, encode))) => Some((number, Some(encode))),
        None => Some((name.strip_prefix("key")?.parse().ok()?, None)),
    }
}

fn nothing(value: &[u8]) -> Option<Vec<u8>> {
    value.is_empty().then(Vec::new)
}

fn list<T: FromStr, const N: usize>(value: &[u8], encode: fn(T) -> [u8; N]) -> Option<Vec<u8>> {
    let items = str::from_utf8(value).ok()?.split(',');
    let items = items.map(|item| item.parse().ok().map(encode));
    Some(items.collect::<Option<Vec<_>>>()?.concat())
}

fn keys(value: &[u8]) -> Option<Vec<u8>> {
    let names = str::from_utf8(value).ok()?.split(',');
    let mut keys: Vec<_> = names
        .map(|name| Some(key(name)?.0))
        .collect::<Option<_>>()?;
    keys.sort_unstable();
    let is_sound = !keys.contains(&MANDATORY) && keys.is_sorted_by(|a, b| a < b);
    is_sound.then(|| keys.into_iter().flat_map(u16::to_be_bytes).collect())
}

/// A backslash that is left after the file's own escapes makes a comma part of an item.
fn protocols(value: &[u8]) -> Option<Vec<u8>> {
    let (mut items, mut bytes) = (vec![Vec::new()], value.iter().copied());
    while let Some(byte) = bytes.next() {
        match byte {
            b',' => items.push(Vec::new()),
            b'\\' => items.last_mut()?.push(bytes.next()?),
            _ => items.last_mut()?.push(byte),
        }
    }
    let items = (items.iter()).map(|item| counted(item).filter(|_| !item.is_empty()));
    Some(items.collect::<Option<Vec<_>>>()?.concat())
}
