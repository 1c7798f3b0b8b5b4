//! The few forms that packed values are made of. Reading never panics, whatever the bytes.

use std::marker::PhantomData;
use std::net::IpAddr;

use crate::model::NameRef;

/// Seven bits a byte, the lowest first.
pub fn put_number(out: &mut Vec<u8>, mut number: u64) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

pub fn put_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    put_number(out, bytes.len() as u64);
    out.extend_from_slice(bytes);
}

/// `None` is a zero, and anything else has its length plus one.
pub fn put_optional(out: &mut Vec<u8>, bytes: Option<&[u8]>) {
    put_number(out, bytes.map_or(0, |bytes| bytes.len() as u64 + 1));
    out.extend_from_slice(bytes.unwrap_or_default());
}

/// Without its length, which the caller notes in some flag.
pub fn put_octets(out: &mut Vec<u8>, address: IpAddr) {
    match address {
        IpAddr::V4(address) => out.extend(address.octets()),
        IpAddr::V6(address) => out.extend(address.octets()),
    }
}

pub fn put_address(out: &mut Vec<u8>, address: IpAddr) {
    out.push(address.is_ipv6().into());
    put_octets(out, address);
}

/// A list has its length in bytes in front, so a reader can skip it.
pub fn put_list<T>(out: &mut Vec<u8>, items: &[T], mut put: impl FnMut(&mut Vec<u8>, &T)) {
    let start = out.len();
    items.iter().for_each(|item| put(out, item));
    let length = out.len() - start;
    put_number(out, length as u64);
    let head = out.len() - start - length;
    out[start..].rotate_right(head);
}

/// One bit for each, from the lowest.
pub fn flags<const N: usize>(bits: [bool; N]) -> u8 {
    (bits.into_iter().rev()).fold(0, |flags, bit| flags << 1 | u8::from(bit))
}

/// What is left to read.
#[derive(Debug, Clone, Copy, Default)]
pub struct Cursor<'a>(pub &'a [u8]);

impl<'a> Cursor<'a> {
    pub fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        let (first, rest) = self.0.split_first_chunk()?;
        self.0 = rest;
        Some(*first)
    }

    pub fn byte(&mut self) -> Option<u8> {
        self.0.split_off_first().copied()
    }

    pub fn flags<const N: usize>(&mut self) -> Option<[bool; N]> {
        let flags = self.byte()?;
        Some(std::array::from_fn(|bit| flags >> bit & 1 == 1))
    }

    pub fn number(&mut self) -> Option<u64> {
        let (mut number, mut shift) = (0, 0);
        loop {
            let byte = self.byte()?;
            number |= u64::from(byte & 0x7f).checked_shl(shift)?;
            if byte < 0x80 {
                return Some(number);
            }
            shift += 7;
        }
    }

    pub fn length(&mut self) -> Option<usize> {
        self.number()?.try_into().ok()
    }

    pub fn take(&mut self, length: usize) -> Option<&'a [u8]> {
        self.0.split_off(..length)
    }

    pub fn bytes(&mut self) -> Option<&'a [u8]> {
        let length = self.length()?;
        self.take(length)
    }

    pub fn text(&mut self) -> Option<&'a str> {
        self.bytes().map(text)
    }

    pub fn optional(&mut self) -> Option<Option<&'a [u8]>> {
        match self.length()? {
            0 => Some(None),
            length => self.take(length - 1).map(Some),
        }
    }

    pub fn octets(&mut self, is_ipv6: bool) -> Option<IpAddr> {
        match is_ipv6 {
            true => self.array::<16>().map(IpAddr::from),
            false => self.array::<4>().map(IpAddr::from),
        }
    }

    pub fn list<T>(&mut self) -> Option<List<'a, T>> {
        Some(List(Cursor(self.bytes()?), PhantomData))
    }
}

/// Bytes that were packed from text.
pub fn text(bytes: &[u8]) -> &str {
    str::from_utf8(bytes).unwrap_or_default()
}

pub trait Unpack<'a>: Sized {
    fn unpack(from: &mut Cursor<'a>) -> Option<Self>;
}

impl Unpack<'_> for IpAddr {
    fn unpack(from: &mut Cursor<'_>) -> Option<Self> {
        let [is_ipv6] = from.flags()?;
        from.octets(is_ipv6)
    }
}

impl<'a> Unpack<'a> for NameRef<'a> {
    fn unpack(from: &mut Cursor<'a>) -> Option<Self> {
        from.bytes().map(NameRef::as_stored)
    }
}

/// Packed values in a row, which are read as they are iterated.
#[derive(Debug)]
pub struct List<'a, T>(Cursor<'a>, PhantomData<fn() -> T>);

impl<T> Clone for List<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for List<'_, T> {}

impl<T> Default for List<'_, T> {
    fn default() -> Self {
        Self(Cursor::default(), PhantomData)
    }
}

impl<'a, T: Unpack<'a>> List<'a, T> {
    pub fn is_empty(self) -> bool {
        self.0.0.is_empty()
    }

    pub fn iter(mut self) -> impl Iterator<Item = T> + Clone {
        std::iter::from_fn(move || T::unpack(&mut self.0))
    }
}
