//! How long the poller waits after a failed call.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};

use crate::{
    clock::Clock,
    github::Error,
    model::{Reason, elapsed},
};

const MIN_DELAY: Duration = Duration::from_secs(1);
pub const MAX_DELAY: Duration = Duration::from_secs(10);

pub struct Backoff {
    clock: Clock,
    delays: ExponentialBackoff,
    failures: u32,
}

impl Backoff {
    pub fn new(clock: Clock) -> Self {
        let delays = ExponentialBuilder::new().with_min_delay(MIN_DELAY).with_max_delay(MAX_DELAY).without_max_times();
        // Unless it is given a seed, backon draws one from `fastrand`, which would shift a simulation's random numbers.
        Self { clock, delays: delays.with_jitter_seed(0).build(), failures: 0 }
    }

    /// The number of consecutive failures.
    pub fn failures(&self) -> u32 {
        self.failures
    }

    pub fn reset(&mut self) {
        *self = Self::new(self.clock);
    }

    /// Counts a failure, and returns the delay before the next attempt.
    pub fn fail(&mut self, error: &Error) -> Duration {
        let full = self.delays.next().unwrap_or(MAX_DELAY);
        self.failures = self.failures.saturating_add(1);
        // Jitter spreads out pools that failed together. backon's own jitter is not used: it would exceed the maximum.
        let jittered = full.mul_f64(1.0 - fastrand::f64() / 5.0).max(MIN_DELAY);
        match self.requested_wait(error) {
            None => jittered,
            // The client sends nothing during a rate limit, so retrying early is free, and picks up a new credential.
            Some(wait) if error.diagnostic().reason == Reason::RateLimited => wait.clamp(MIN_DELAY, MAX_DELAY),
            Some(wait) => wait.max(jittered),
        }
    }

    pub fn requested_wait(&self, error: &Error) -> Option<Duration> {
        error.retry_at().map(|time| elapsed(self.clock.now(), time))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Diagnostic;

    #[test]
    fn delays_double_up_to_the_maximum_and_each_draws_exactly_one_random_number() {
        let error = Error::from(Diagnostic::new(Reason::GitHubUnreachable, "down", "wait"));
        let mut rng = fastrand::Rng::with_seed(1);
        fastrand::seed(1);
        let mut backoff = Backoff::new(Clock::system());
        for _ in 0..2 {
            for seconds in [1, 2, 4, 8, 10, 10] {
                let expected = Duration::from_secs(seconds).mul_f64(1.0 - rng.f64() / 5.0).max(MIN_DELAY);
                assert_eq!(backoff.fail(&error), expected);
            }
            backoff.reset();
        }
    }
}
