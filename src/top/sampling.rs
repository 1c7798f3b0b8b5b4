//! Chooses how many queries one sample stands for, so that samples come at a bounded rate.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

const TICK_MILLIS: u64 = 500;
/// A tick gets between half this many samples and this many.
const SAMPLES_A_TICK: u64 = 1024;
const MAX_SHIFT: u8 = 16;

/// One sample stands for two to the power of this many queries.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Weight(u8);

impl Weight {
    pub fn from_shift(shift: u8) -> Self {
        Self(shift.min(MAX_SHIFT))
    }

    pub fn shift(self) -> u8 {
        self.0
    }

    /// Whether this query is a sample. It is chance, so no order of clients can hide one of them.
    #[inline]
    pub fn is_drawn(self) -> bool {
        self.0 == 0 || fastrand::u32(..).trailing_zeros() >= self.0.into()
    }

    pub(super) fn queries(self) -> u64 {
        1 << self.0
    }

    /// The least with which so many queries in a tick give no more samples than it should have.
    fn bearing(queries: u64) -> Self {
        let factor = queries.div_ceil(SAMPLES_A_TICK).next_power_of_two();
        Self((factor.ilog2() as u8).min(MAX_SHIFT))
    }
}

/// The queries of the current tick.
#[derive(Default)]
pub(super) struct Tick {
    number: u64,
    queries: u64,
}

/// A weight, below the number of the last tick that it holds for. So when a flood ends, every query
/// counts again without waiting for a sample.
#[derive(Default)]
pub(super) struct Sampler(AtomicU64);

fn tick_at(age: Duration) -> u64 {
    age.as_millis() as u64 / TICK_MILLIS
}

impl Sampler {
    pub fn weight(&self, age: Duration) -> Weight {
        let held = self.0.load(Relaxed);
        Weight(if tick_at(age) <= held >> 8 {
            held as u8
        } else {
            0
        })
    }

    /// Notes one sample. The weight rises within a tick, and falls at its end.
    pub fn adapt(&self, tick: &mut Tick, sample: Weight, age: Duration) {
        let number = tick_at(age).max(tick.number);
        let mut weight = self.weight(age);
        if number > tick.number {
            weight = Weight::bearing(if number == tick.number + 1 {
                tick.queries
            } else {
                0
            });
            *tick = Tick { number, queries: 0 };
        }
        tick.queries += sample.queries();
        let next = (number + 1) << 8 | u64::from(weight.0.max(Weight::bearing(tick.queries).0));
        // Every worker reads it, so it is written only when it differs.
        if self.0.load(Relaxed) != next {
            self.0.store(next, Relaxed);
        }
    }
}
