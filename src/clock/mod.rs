//! Reads the time, for code that does I/O. Pure code takes the time as an argument instead.

mod fence;

use jiff::{SignedDuration, Timestamp, Unit};
use tokio::time::Instant;

pub use self::fence::{Deadline, Fence};
use crate::model::{Calendar, Monotonic, later};

/// Copies of one clock share their origin, so their [`Monotonic`] times can be compared.
#[derive(Clone, Copy, Debug)]
pub struct Clock {
    epoch: Timestamp,
    started: Instant,
    follows_system: bool,
}

impl Clock {
    pub fn system() -> Self {
        Self { epoch: Timestamp::now(), started: Instant::now(), follows_system: true }
    }

    /// A clock that moves only with tokio's, which a test can pause.
    #[cfg(any(test, feature = "fakes"))]
    pub fn starting_at(epoch: Timestamp) -> Self {
        Self { epoch, started: Instant::now(), follows_system: false }
    }

    /// For timeouts. Setting the machine's clock does not move it.
    pub fn now(&self) -> Monotonic {
        later(Monotonic::ZERO, self.started.elapsed())
    }

    /// The calendar time, for what other machines compare with their own clocks.
    pub fn wall(&self) -> Timestamp {
        if self.follows_system { Timestamp::now() } else { later(self.epoch, self.started.elapsed()) }
    }

    /// Follows changes to the machine's clock, but only in whole seconds. Otherwise the moment between reading
    /// the two clocks would make one time convert differently on each call.
    pub fn calendar(&self) -> Calendar {
        let drift = self.wall().duration_since(later(self.epoch, self.started.elapsed()));
        let drift = drift.round(Unit::Second).unwrap_or(SignedDuration::ZERO);
        Calendar { epoch: self.epoch.checked_add(drift).unwrap_or(self.epoch) }
    }
}
