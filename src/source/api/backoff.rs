//! Pauses between attempts.

use std::time::Duration;

const FIRST: Duration = Duration::from_millis(100);
/// Short, because names go stale for as long as this after the API server is back.
const LONGEST: Duration = Duration::from_secs(4);

/// Doubles with each failure.
pub struct Backoff(Duration);

impl Default for Backoff {
    fn default() -> Self {
        Self(FIRST)
    }
}

impl Backoff {
    pub fn next_pause(&mut self) -> Duration {
        let pause = jittered(self.0);
        self.0 = (self.0 * 2).min(LONGEST);
        pause
    }
}

/// Up to a fifth longer, so that servers that started together do not ask together.
fn jittered(duration: Duration) -> Duration {
    duration.mul_f64(1.0 + fastrand::f64() / 5.0)
}

/// The pause before the next resync: long enough that listing takes at most 5% of the time.
pub fn resync_pause(period: Duration, listing_took: Duration) -> Duration {
    jittered(period.max(listing_took * 19))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_grow_to_a_limit() {
        let mut backoff = Backoff::default();
        let pauses: Vec<_> = (0..20).map(|_| backoff.next_pause()).collect();
        assert!(pauses[0] < FIRST * 2 && pauses[..7].is_sorted());
        assert!((LONGEST..LONGEST * 2).contains(&pauses[19]));
    }

    #[test]
    fn a_slow_list_stretches_the_resync_period() {
        let seconds = |took| resync_pause(Duration::from_secs(60), Duration::from_secs(took));
        assert!((60..=72).contains(&seconds(1).as_secs()));
        assert!((190..=228).contains(&seconds(10).as_secs()));
    }
}
