//! Medians, their spread, and targets.

use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering};

pub static MISSED_A_TARGET: AtomicBool = AtomicBool::new(false);

pub const ROUNDS: usize = 11;

#[derive(Clone, Default)]
pub struct Samples(pub Vec<f64>);

impl Samples {
    pub fn quantile(&self, share: f64) -> f64 {
        let mut sorted = self.0.clone();
        sorted.sort_by(f64::total_cmp);
        sorted[((sorted.len() - 1) as f64 * share).round() as usize]
    }

    pub fn median(&self) -> f64 {
        self.quantile(0.5)
    }

    /// The median of the ratios within each round, which a drifting machine disturbs least.
    pub fn over(&self, other: &Self) -> f64 {
        Self(self.0.iter().zip(&other.0).map(|(a, b)| a / b).collect()).median()
    }
}

/// The median and the range.
impl fmt::Display for Samples {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let digits = f.precision().unwrap_or(2);
        let [median, low, high] = [0.5, 0.0, 1.0].map(|share| self.quantile(share));
        write!(f, "{median:.digits$} ({low:.digits$} to {high:.digits$})")
    }
}

pub fn target(what: &str, value: f64, at_most: f64) {
    MISSED_A_TARGET.fetch_or(value > at_most, Ordering::Relaxed);
    let verdict = if value <= at_most { "met" } else { "MISSED" };
    println!("{what}: {value:.3}, target {at_most:.3}: {verdict}");
}
