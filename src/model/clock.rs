use std::time::Duration;

use jiff::Timestamp;
use tokio::time::Instant;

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
    #[cfg(any(test, feature = "sandbox"))]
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

/// Zero if `since` lies ahead, as it may when another machine's clock gave it.
pub fn elapsed(since: Timestamp, now: Timestamp) -> Duration {
    Duration::try_from(now.duration_since(since)).unwrap_or_default()
}

/// Saturates, because the duration may come from outside.
pub fn later(time: Timestamp, by: Duration) -> Timestamp {
    time.saturating_add(by).unwrap_or(Timestamp::MAX)
}

pub fn earlier(time: Timestamp, by: Duration) -> Timestamp {
    time.saturating_sub(by).unwrap_or(Timestamp::MIN)
}
