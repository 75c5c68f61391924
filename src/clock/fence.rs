//! What keeps a leader that has outlived its Lease from acting.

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

/// Open until a deadline that each renewal of the Lease moves. It starts shut, and its clones are one fence.
///
/// It shuts by the clock alone, so after a freeze it does not matter which task wakes first.
#[derive(Clone)]
pub struct Fence {
    clock: Clock,
    until: Arc<Mutex<Option<Deadline>>>,
}

/// By both clocks: the steady one stands still while the machine is suspended, and the calendar can be set back.
#[derive(Clone, Copy)]
pub struct Deadline {
    steady: Monotonic,
    wall: Timestamp,
}

impl Fence {
    pub fn new(clock: Clock) -> Self {
        Self { clock, until: Arc::default() }
    }

    pub fn deadline_in(&self, time: Duration) -> Deadline {
        Deadline { steady: later(self.clock.now(), time), wall: later(self.clock.wall(), time) }
    }

    pub fn open(&self, until: Deadline) {
        *self.lock() = Some(until);
    }

    /// Does nothing once it has shut: calls have been stopped, and only a new term makes up for them.
    pub fn extend(&self, until: Deadline) {
        let mut current = self.lock();
        *current = current.filter(|current| !self.time_to(*current).is_zero()).map(|_| until);
    }

    pub fn shut(&self) {
        *self.lock() = None;
    }

    pub fn is_open(&self) -> bool {
        !self.time_left().is_zero()
    }

    pub fn time_left(&self) -> Duration {
        self.lock().map_or(Duration::ZERO, |until| self.time_to(until))
    }

    /// Runs `call` only while the fence is open. After that it never ends, and is dropped with its term.
    ///
    /// The check is made at every step, as a call may have been waiting for its connection when the process froze.
    pub async fn guard<T>(&self, call: impl Future<Output = T>) -> T {
        let (mut call, mut stopped) = (pin!(call), false);
        poll_fn(|context| {
            stopped |= !self.is_open();
            if stopped { Poll::Pending } else { call.as_mut().poll(context) }
        })
        .await
    }

    fn time_to(&self, until: Deadline) -> Duration {
        elapsed(self.clock.now(), until.steady).min(elapsed(self.clock.wall(), until.wall))
    }

    fn lock(&self) -> MutexGuard<'_, Option<Deadline>> {
        self.until.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
