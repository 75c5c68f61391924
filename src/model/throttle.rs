//! Back-off and rate limiting as plain values, for code that keeps its own state and is given the time.
//!
//! A loop that simply sleeps between attempts uses the `backon` crate instead.

use std::time::Duration;

use super::{Monotonic, earlier, elapsed, later};

/// A delay that doubles with each failure, up to a maximum.
#[derive(Clone, Copy, Debug)]
pub struct Backoff {
    pub first: Duration,
    pub max: Duration,
}

impl Backoff {
    pub const fn new(first: Duration, max: Duration) -> Self {
        Self { first, max }
    }

    /// The delay after a failure that follows this many earlier ones in a row.
    pub fn delay(self, earlier_failures: u32) -> Duration {
        self.first.saturating_mul(2u32.saturating_pow(earlier_failures)).min(self.max)
    }
}

/// A token bucket, kept as the time at which it will be full again.
///
/// Each call costs some time, which is the interval between calls at the sustained rate. `burst` is the size of the
/// bucket, in the same unit.
#[derive(Clone, Copy, Debug, Default)]
pub struct RateLimiter {
    full_at: Monotonic,
}

impl RateLimiter {
    /// How long a call of this cost must wait. Zero means that it may go now.
    pub fn wait(self, cost: Duration, burst: Duration, now: Monotonic) -> Duration {
        elapsed(now, self.full_at).saturating_add(cost).saturating_sub(burst)
    }

    /// Counts a call, even one that should have waited. Later calls then wait longer.
    pub fn charge(&mut self, cost: Duration, now: Monotonic) {
        self.full_at = later(self.full_at.max(now), cost);
    }

    pub fn refund(&mut self, cost: Duration) {
        self.full_at = earlier(self.full_at, cost);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[test]
    fn a_delay_doubles_up_to_its_maximum_however_many_failures_there_were() {
        let backoff = Backoff::new(SECOND * 5, SECOND * 30);
        assert_eq!([0, 1, 2, 3, u32::MAX].map(|failures| backoff.delay(failures).as_secs()), [5, 10, 20, 30, 30]);
    }

    #[test]
    fn a_limiter_allows_a_burst_and_then_one_call_per_interval() {
        let (mut limiter, mut allowed) = (RateLimiter::default(), Vec::new());
        for second in [0, 0, 0, 0, 9, 10, 10, 100, 100, 100, 100] {
            let now = later(Monotonic::ZERO, SECOND * second);
            if limiter.wait(SECOND * 10, SECOND * 30, now).is_zero() {
                limiter.charge(SECOND * 10, now);
                allowed.push(second);
            }
        }
        assert_eq!(allowed, [0, 0, 0, 10, 100, 100, 100]);
    }
}
