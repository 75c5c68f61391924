//! The two kinds of time. They are different types, so that one cannot be compared with the other by mistake.
//!
//! - [`Monotonic`] is for timeouts and ages. Setting the machine's clock does not move it.
//! - [`Timestamp`] is calendar time, for what is stored, shown, or exchanged with another machine.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};

/// A point on this process's monotonic clock: nanoseconds since the process started.
///
/// Unlike `std::time::Instant` it can be made without reading a clock, so tests and replays can choose any time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Monotonic(i64);

impl Monotonic {
    pub const ZERO: Self = Self(0);
    pub const MIN: Self = Self(i64::MIN);
    pub const MAX: Self = Self(i64::MAX);

    fn from_offset(offset: SignedDuration) -> Self {
        Self(i64::try_from(offset.as_nanos()).unwrap_or(if offset.is_negative() { i64::MIN } else { i64::MAX }))
    }
}

/// Converts between the two kinds of time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Calendar {
    /// The calendar time at [`Monotonic::ZERO`].
    pub epoch: Timestamp,
}

impl Calendar {
    pub fn timestamp(self, time: Monotonic) -> Timestamp {
        self.epoch.saturating_add(time.offset()).unwrap_or(self.epoch)
    }

    pub fn monotonic(self, time: Timestamp) -> Monotonic {
        Monotonic::from_offset(time.duration_since(self.epoch))
    }
}

/// Either kind of time, for [`elapsed`], [`later`] and [`earlier`].
pub trait Time: Copy {
    /// The distance from this kind of time's origin.
    fn offset(self) -> SignedDuration;
    /// Saturates at the ends of the type's range.
    fn shifted(self, by: SignedDuration) -> Self;
}

impl Time for Monotonic {
    fn offset(self) -> SignedDuration {
        SignedDuration::from_nanos(self.0)
    }

    fn shifted(self, by: SignedDuration) -> Self {
        Self::from_offset(self.offset().saturating_add(by))
    }
}

impl Time for Timestamp {
    fn offset(self) -> SignedDuration {
        self.as_duration()
    }

    fn shifted(self, by: SignedDuration) -> Self {
        self.checked_add(by).unwrap_or(if by.is_negative() { Self::MIN } else { Self::MAX })
    }
}

/// Zero if `since` lies in the future, as it may when it came from another machine's clock.
pub fn elapsed<T: Time>(since: T, now: T) -> Duration {
    Duration::try_from(now.offset() - since.offset()).unwrap_or_default()
}

/// Saturates, because the duration may come from outside.
pub fn later<T: Time>(time: T, by: Duration) -> T {
    time.shifted(by.try_into().unwrap_or(SignedDuration::MAX))
}

pub fn earlier<T: Time>(time: T, by: Duration) -> T {
    time.shifted(-by.try_into().unwrap_or(SignedDuration::MAX))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_before_the_process_started_survives_conversion() {
        let calendar = Calendar { epoch: "2026-03-02T09:00:00Z".parse().unwrap() };
        let created = "2026-03-01T09:00:00Z".parse().unwrap();
        assert_eq!(elapsed(calendar.monotonic(created), Monotonic::ZERO), Duration::from_hours(24));
        assert_eq!(calendar.timestamp(calendar.monotonic(created)), created);
    }

    #[test]
    fn extreme_times_and_durations_saturate() {
        assert_eq!(later(Monotonic::ZERO, Duration::MAX), Monotonic::MAX);
        assert_eq!(earlier(Monotonic::ZERO, Duration::MAX), Monotonic::MIN);
        assert_eq!(later(Timestamp::UNIX_EPOCH, Duration::MAX), Timestamp::MAX);
        assert_eq!(Calendar::default().monotonic(Timestamp::MIN), Monotonic::MIN);
        assert_eq!(elapsed(Monotonic::MAX, Monotonic::MIN), Duration::ZERO);
    }
}
