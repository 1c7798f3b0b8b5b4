//! The structures of `responder.bpf.c`, as words of 64 bits in little-endian order.

use std::net::{IpAddr, Ipv6Addr};
use std::time::{Duration, Instant};

use nix::time::ClockId;

use crate::cache::{ExportedReply, MAX_REPLICA_BYTES};
use crate::query::Reach;
use crate::store::Basis;
use crate::top::Weight;
use crate::wire::{self, HEADER_LEN, QUESTION_TAIL_LEN};

const MAX_SLOTS: usize = 16;
const MAX_COUNTDOWNS: usize = 32;
const BASIS_WORDS: usize = 4 + MAX_SLOTS / 2;
const BODY_WORDS: usize = (MAX_REPLICA_BYTES - HEADER_LEN).div_ceil(8);

/// A record begins with its version and two counts of hits, which are not in what is built here.
pub const HEAD_WORDS: usize = 3;
pub const CLIENT_WORDS: usize = HEAD_WORDS + 4 + Reach::ALL.len() + BASIS_WORDS;
pub const REPLY_WORDS: usize = HEAD_WORDS + 8 + BASIS_WORDS + MAX_COUNTDOWNS / 4 + BODY_WORDS;

/// Bits of a question's tag.
const WANTS_AD: u64 = 1 << 16;
const HAS_CD: u64 = 1 << 17;
const HAS_DO: u64 = 1 << 18;

/// Stands for the clients that get the same replies. No reply is for [`Self::NONE`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Audience(pub u64);

impl Audience {
    pub const NONE: Self = Self(0);
}

/// One for each [`Reach`].
pub type Audiences = [Audience; Reach::ALL.len()];

/// The program's clock at `time`, or a moment before.
pub fn nanos(time: Instant) -> u64 {
    let clock = (ClockId::CLOCK_MONOTONIC.now()).map_or(Duration::ZERO, Duration::from);
    let now = Instant::now();
    let ahead = clock + time.saturating_duration_since(now);
    (ahead.saturating_sub(now.saturating_duration_since(time))).as_nanos() as u64
}

/// The last word is filled up with zeros.
fn words(bytes: &[u8]) -> impl Iterator<Item = u64> {
    let word =
        |chunk: &[u8]| (chunk.iter().rev()).fold(0, |word, byte| word << 8 | u64::from(*byte));
    bytes.chunks(8).map(word)
}

fn padded(bytes: &[u8], length: usize) -> impl Iterator<Item = u64> {
    words(bytes).chain(std::iter::repeat(0)).take(length)
}

fn hash(seed: u64, words: impl IntoIterator<Item = u64>) -> u64 {
    words.into_iter().fold(seed, |hash, word| {
        let hash = (hash ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let hash = (hash ^ hash >> 32).wrapping_mul(0xd6e8_feb8_6659_fd93);
        hash ^ hash >> 29
    })
}

pub fn address_words(address: IpAddr) -> [u64; 2] {
    let long = match address {
        IpAddr::V4(short) => short.to_ipv6_mapped(),
        IpAddr::V6(long) => long,
    };
    let bits = u128::from_le_bytes(long.octets());
    [bits as u64, (bits >> 64) as u64]
}

fn split_address(bytes: &[u8]) -> Option<(IpAddr, &[u8])> {
    let (octets, rest) = bytes.split_first_chunk()?;
    Some((Ipv6Addr::from_octets(*octets).to_canonical(), rest))
}

/// Where a query comes from.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Sender {
    pub address: IpAddr,
    pub interface: u32,
}

impl Sender {
    fn words(self) -> [u64; 3] {
        let [high, low] = address_words(self.address);
        [high, low, self.interface.into()]
    }

    pub fn hash(self, seed: u64) -> u64 {
        hash(seed, self.words())
    }
}

/// A query that the program has passed on, without what makes no difference to its reply.
#[derive(Clone)]
pub struct Question {
    pub sender: Sender,
    tag: u64,
    /// In lower case. It has not been checked.
    name: Box<[u8]>,
}

impl Question {
    pub fn read(bytes: &[u8]) -> Option<Self> {
        let (address, rest) = split_address(bytes)?;
        let (fixed, name) = rest.split_at_checked(16)?;
        let mut fixed = words(fixed);
        let interface = fixed.next()? as u32;
        Some(Self {
            sender: Sender { address, interface },
            tag: fixed.next()?,
            name: name.into(),
        })
    }

    pub fn hash(&self, seed: u64, audience: Audience) -> u64 {
        hash(seed, words(&self.name).chain([self.tag, audience.0]))
    }

    /// A query that asks it, with an OPT record.
    pub fn packet(&self) -> Vec<u8> {
        let bit = |own: u64, bit: u8| if self.tag & own == 0 { 0 } else { bit };
        let flags = bit(WANTS_AD, wire::AD) | bit(HAS_CD, wire::CD);
        let header = [0, 0, 0, flags, 0, 1, 0, 0, 0, 0, 0, 1];
        let opt = [0, 0, 41, 2, 0, 0, 0, bit(HAS_DO, 0x80), 0, 0, 0];
        let qtype = (self.tag as u16).to_be_bytes();
        [&header, &*self.name, &qtype, &[0, 1], &opt].concat()
    }
}

/// One of the program's answers, which stands for `weight` of them.
pub struct Sample {
    pub client: IpAddr,
    /// That of the reply.
    pub place: u32,
    pub weight: Weight,
}

impl Sample {
    pub fn read(bytes: &[u8]) -> Option<Self> {
        let (client, rest) = split_address(bytes)?;
        let word = words(rest).next()?;
        Some(Self {
            client,
            place: word as u32,
            weight: Weight::from_shift((word >> 32) as u8),
        })
    }
}

/// It is `None` if the basis has too many slots.
fn basis_words(epoch: u64, basis: &Basis, until: Option<Instant>) -> Option<Vec<u64>> {
    let slots = Vec::from_iter(basis.slots().flat_map(u32::to_le_bytes));
    let (count, expires) = (slots.len() / 4, until.map_or(u64::MAX, nanos));
    let mut all = vec![epoch, basis.generation(), expires, count as u64];
    all.extend(padded(&slots, MAX_SLOTS / 2));
    (count <= MAX_SLOTS).then_some(all)
}

pub fn client_record(
    (sender, is_behind_veth): (Sender, bool),
    audiences: Audiences,
    (epoch, basis): (u64, &Basis),
) -> Option<Vec<u64>> {
    let mut record = Vec::from(sender.words());
    record.push(is_behind_veth.into());
    record.extend(audiences.map(|audience| audience.0));
    record.extend(basis_words(epoch, basis, None)?);
    Some(record)
}

/// `turn` says which address comes first next. It is `None` if the reply does not fit in a record.
pub fn reply_record(
    (question, audience): (&Question, Audience),
    replica: &ExportedReply,
    (epoch, turn): (u64, u64),
) -> Option<Vec<u64>> {
    let ExportedReply {
        shape,
        countdowns,
        dependencies: on,
        ..
    } = replica;
    let (header, body) = replica.message.split_at_checked(HEADER_LEN)?;
    let numbers =
        |all: &[usize]| Vec::from_iter(all.iter().flat_map(|n| (*n as u16).to_le_bytes()));
    let mut record = vec![turn, audience.0, question.tag, nanos(replica.counts_from)];
    record.extend(words(&numbers(&[
        body.len(),
        shape.opt_len,
        question.name.len() + QUESTION_TAIL_LEN + shape.addresses.start,
        shape.addresses.len(),
        shape.stride,
        shape.echoed.into(),
        countdowns.len(),
    ])));
    record.extend(words(header));
    record.extend(basis_words(epoch, &on.records, on.valid_until)?);
    let ttls_at = Vec::from_iter(countdowns.iter().map(|at| at - HEADER_LEN));
    record.extend(padded(&numbers(&ttls_at), MAX_COUNTDOWNS / 4));
    record.extend(words(body));
    (countdowns.len() <= MAX_COUNTDOWNS).then_some(record)
}
