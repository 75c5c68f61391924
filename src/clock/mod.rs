//! Reading the time.

mod fence;

use jiff::Timestamp;
use tokio::time::Instant;

pub use self::fence::{Deadline, Fence};
use crate::model::later;

/// The time, for code at the edges. Pure code takes `now` as an argument.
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

    /// Never steps, so setting the machine's clock fires no timeout.
    pub fn now(&self) -> Timestamp {
        later(self.epoch, self.started.elapsed())
    }

    /// The calendar's time, for what other machines compare with theirs.
    pub fn wall(&self) -> Timestamp {
        if self.follows_system { Timestamp::now() } else { self.now() }
    }
}
