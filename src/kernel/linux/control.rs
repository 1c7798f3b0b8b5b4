//! The words by which the agent turns the program on and off, and outdates all that it holds.

use std::net::IpAddr;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Instant;

use super::layout::{address_words, nanos};
use super::memory::Memory;
use crate::config::Kernel;
use crate::top::Weight;

/// The fields of `struct control`.
enum Field {
    Lease,
    Epoch,
    IsStopped,
    Seed,
    SampleShift,
    AddressCount,
    Addresses,
}

pub struct Control(Memory);

impl Control {
    pub const WORDS: usize = Field::Addresses as usize + 2 * Kernel::MAX_ADDRESSES;

    /// The program answers nothing until it is given a lease.
    pub fn new(memory: Memory, addresses: &[IpAddr]) -> Self {
        let control = Self(memory);
        let words = addresses.iter().copied().flat_map(address_words);
        let places = control.0.as_ref().iter().skip(Field::Addresses as usize);
        places
            .zip(words)
            .for_each(|(at, word)| at.store(word, SeqCst));
        (control.field(Field::AddressCount)).store(addresses.len() as u64, SeqCst);
        control.field(Field::Seed).store(rand::random(), SeqCst);
        control
    }

    fn field(&self, field: Field) -> &AtomicU64 {
        &self.0.as_ref()[field as usize]
    }

    /// The secret that hashes begin with, so that no client can choose names that collide.
    pub fn seed(&self) -> u64 {
        self.field(Field::Seed).load(SeqCst)
    }

    /// Read it before anything that a record is built from.
    pub fn epoch(&self) -> u64 {
        self.field(Field::Epoch).load(SeqCst)
    }

    /// No record of an earlier epoch is used once this has returned.
    pub fn outdate_all(&self) {
        self.field(Field::Epoch).fetch_add(1, SeqCst);
    }

    /// The program passes every query on from that time, unless it is given another.
    pub fn lease_until(&self, time: Instant) {
        self.field(Field::Lease).store(nanos(time), SeqCst);
    }

    pub fn has_lease(&self) -> bool {
        nanos(Instant::now()) < self.field(Field::Lease).load(SeqCst)
    }

    /// No lease counts after this.
    pub fn stop(&self) {
        self.field(Field::IsStopped).store(1, SeqCst);
    }

    pub fn sample_by(&self, weight: Weight) {
        (self.field(Field::SampleShift)).store(weight.shift().into(), SeqCst);
    }
}
