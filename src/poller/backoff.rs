//! How long to wait after a failure.

use std::time::Duration;

use crate::{
    clock::Clock,
    github::Error,
    model::{Reason, elapsed},
};

const FIRST: Duration = Duration::from_secs(1);
pub const LONGEST: Duration = Duration::from_secs(10);

pub struct Backoff {
    clock: Clock,
    failures: u32,
}

impl Backoff {
    pub fn new(clock: Clock) -> Self {
        Self { clock, failures: 0 }
    }

    /// How many in a row.
    pub fn failures(&self) -> u32 {
        self.failures
    }

    pub fn reset(&mut self) {
        self.failures = 0;
    }

    /// Counts a failure, and returns the pause before the next try.
    pub fn fail(&mut self, error: &Error) -> Duration {
        let full = FIRST.saturating_mul(2u32.saturating_pow(self.failures)).min(LONGEST);
        self.failures = self.failures.saturating_add(1);
        // Pools that failed together should not all return together.
        let ours = full.mul_f64(1.0 - fastrand::f64() / 5.0).max(FIRST);
        match self.asked_to_wait(error) {
            None => ours,
            // The client sends nothing during a rate limit, so looking again is free, and notices a new credential.
            Some(wait) if error.diagnostic().reason == Reason::RateLimited => wait.clamp(FIRST, LONGEST),
            Some(wait) => wait.max(ours),
        }
    }

    pub fn asked_to_wait(&self, error: &Error) -> Option<Duration> {
        error.retry_at().map(|time| elapsed(self.clock.now(), time))
    }
}
