//! A call that is repeated at intervals, and at once when the thing that it asks about changes.

use std::time::Duration;

use super::timeouts::CALL_BACKOFF;
use crate::model::{Monotonic, elapsed, later};

/// `K` is the key, which says what is asked about. `A` is the answer.
#[derive(Debug)]
pub struct PeriodicCheck<K, A> {
    current: Option<Check<K, A>>,
    /// There is one call at a time, even across a change of key.
    in_flight: bool,
}

#[derive(Debug)]
struct Check<K, A> {
    key: K,
    since: Monotonic,
    answer: Option<A>,
    due: Monotonic,
    failures: u32,
}

/// How a call for a key ended: with an answer and the time until the next call, or with no answer.
pub struct Reply<K, A>(pub K, pub Option<(A, Duration)>);

impl<K, A> Default for PeriodicCheck<K, A> {
    fn default() -> Self {
        Self { current: None, in_flight: false }
    }
}

impl<K: PartialEq + Clone, A> PeriodicCheck<K, A> {
    /// A new key discards the last answer, and makes a call due.
    pub fn set_key(&mut self, key: &K, now: Monotonic) {
        if self.current.as_ref().is_none_or(|check| check.key != *key) {
            self.current = Some(Check { key: key.clone(), since: now, answer: None, due: now, failures: 0 });
        }
    }

    pub fn clear(&mut self) {
        self.current = None;
    }

    pub fn is_due(&self, now: Monotonic) -> bool {
        !self.in_flight && self.current.as_ref().is_some_and(|check| check.due <= now)
    }

    /// The call's reply must come to [`Self::finish`].
    pub fn start(&mut self) {
        self.in_flight = true;
    }

    /// Sets the key, and says whether to make the call now.
    pub fn start_if_due(&mut self, key: &K, now: Monotonic) -> bool {
        self.set_key(key, now);
        let is_due = self.is_due(now);
        self.in_flight |= is_due;
        is_due
    }

    /// A call that got no answer leaves the last answer in place.
    pub fn finish(&mut self, Reply(key, answer): Reply<K, A>, now: Monotonic) {
        self.in_flight = false;
        let Some(check) = self.current.as_mut().filter(|check| check.key == key) else { return };
        match answer {
            Some((answer, interval)) => {
                (check.answer, check.due, check.failures) = (Some(answer), later(now, interval), 0)
            }
            None => {
                check.due = later(now, CALL_BACKOFF.delay(check.failures));
                check.failures = check.failures.saturating_add(1);
            }
        }
    }

    pub fn answer(&self, key: &K) -> Option<&A> {
        self.current.as_ref().filter(|check| check.key == *key)?.answer.as_ref()
    }

    /// How long the current key has gone without any answer. `None` once it has one.
    pub fn unanswered_for(&self, now: Monotonic) -> Option<Duration> {
        self.current.as_ref().filter(|check| check.answer.is_none()).map(|check| elapsed(check.since, now))
    }
}
