//! Stops a leader from acting once its Lease may have expired.

use std::{
    future::poll_fn,
    pin::pin,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    task::Poll,
    time::Duration,
};

use jiff::Timestamp;

use super::Clock;
use crate::model::{Monotonic, elapsed, later};

/// Open until a deadline that each Lease renewal extends. It starts closed, and clones share their state.
///
/// It closes by the clock alone, so after the process has been frozen it does not matter which task wakes first.
#[derive(Clone)]
pub struct Fence {
    clock: Clock,
    until: Arc<Mutex<Option<Deadline>>>,
}

/// Uses both clocks: the monotonic one stops while the machine is suspended, and the wall clock can be set back.
#[derive(Clone, Copy)]
pub struct Deadline {
    monotonic: Monotonic,
    wall: Timestamp,
}

impl Fence {
    pub fn new(clock: Clock) -> Self {
        Self { clock, until: Arc::default() }
    }

    pub fn deadline_in(&self, time: Duration) -> Deadline {
        Deadline { monotonic: later(self.clock.now(), time), wall: later(self.clock.wall(), time) }
    }

    pub fn open(&self, until: Deadline) {
        *self.lock() = Some(until);
    }

    /// Does nothing once the fence has closed: calls were stopped for good, and only a new term restarts that work.
    pub fn extend(&self, until: Deadline) {
        let mut current = self.lock();
        *current = current.filter(|current| !self.time_to(*current).is_zero()).map(|_| until);
    }

    pub fn close(&self) {
        *self.lock() = None;
    }

    pub fn is_open(&self) -> bool {
        !self.time_left().is_zero()
    }

    pub fn time_left(&self) -> Duration {
        self.lock().map_or(Duration::ZERO, |until| self.time_to(until))
    }

    /// Runs `call` only while the fence is open. Once it closes, this never completes, and is dropped with the term.
    ///
    /// The fence is checked on every poll, because a call may have been waiting to connect when the process froze.
    pub async fn guard<T>(&self, call: impl Future<Output = T>) -> T {
        let (mut call, mut stopped) = (pin!(call), false);
        poll_fn(|context| {
            stopped |= !self.is_open();
            if stopped { Poll::Pending } else { call.as_mut().poll(context) }
        })
        .await
    }

    fn time_to(&self, until: Deadline) -> Duration {
        elapsed(self.clock.now(), until.monotonic).min(elapsed(self.clock.wall(), until.wall))
    }

    fn lock(&self) -> MutexGuard<'_, Option<Deadline>> {
        self.until.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
