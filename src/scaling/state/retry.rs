use std::time::Duration;

use crate::{
    model::{Monotonic, later},
    scaling::timeouts::CALL_BACKOFF,
};

/// Allows one call at a time about an object, and backs off after a call that got no answer.
#[derive(Clone, Copy, Debug, Default)]
pub struct RetrySlot {
    pub in_flight: bool,
    not_before: Option<Monotonic>,
    failures: u32,
}

impl RetrySlot {
    pub fn is_free(&self, now: Monotonic) -> bool {
        !self.in_flight && self.not_before.is_none_or(|time| now >= time)
    }

    pub fn finish(&mut self, answered: bool, now: Monotonic) {
        *self = match answered {
            true => Self::default(),
            false => Self {
                in_flight: false,
                not_before: Some(later(now, CALL_BACKOFF.delay(self.failures))),
                failures: self.failures.saturating_add(1),
            },
        };
    }

    /// Whether the last call got no answer.
    pub fn has_failed(&self) -> bool {
        self.failures > 0
    }

    pub fn delay(&mut self, delay: Duration, now: Monotonic) {
        self.not_before = Some(later(now, delay));
    }
}
