use std::time::Duration;

use jiff::{Span, SpanRelativeTo};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::text::plain;

/// Longer than anyone needs, and short enough that adding it to a time cannot overflow.
const MAX_DURATION: Duration = Duration::from_secs(365 * 24 * 60 * 60);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum DurationError {
    #[error("{0:?} is not a duration such as 50ms, 90s, 2m, 1h30m or 7d")]
    Unreadable(String),
    #[error("{0:?} is longer than 365d")]
    TooLong(String),
}

/// Reads `50ms`, `90s`, `2m`, `1h30m` or `7d`. A day has 24 hours.
pub fn parse_duration(text: &str) -> Result<Duration, DurationError> {
    let duration = parse_long_duration(text)?;
    if duration > MAX_DURATION { Err(DurationError::TooLong(plain(text, 40))) } else { Ok(duration) }
}

/// The same with no limit, for a time that is only ever subtracted from the present.
pub fn parse_long_duration(text: &str) -> Result<Duration, DurationError> {
    let text = text.trim();
    if text == "0" {
        return Ok(Duration::ZERO);
    }
    text.parse::<Span>()
        .and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()))
        .and_then(Duration::try_from)
        .map_err(|_| DurationError::Unreadable(plain(text, 40)))
}

/// A duration field of the CRD, written as [`parse_duration`] reads it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
#[schemars(extend("maxLength" = 32, "x-duration" = true))]
pub struct HumanDuration(pub Duration);

/// These take no arguments, so that `#[serde(default = "...")]` can name them.
impl HumanDuration {
    pub fn seconds<const N: u64>() -> Self {
        Self(Duration::from_secs(N))
    }

    pub fn minutes<const N: u64>() -> Self {
        Self(Duration::from_mins(N))
    }

    pub fn days<const N: u64>() -> Self {
        Self(Duration::from_hours(N * 24))
    }
}

impl TryFrom<String> for HumanDuration {
    type Error = DurationError;

    fn try_from(text: String) -> Result<Self, DurationError> {
        parse_duration(&text).map(Self)
    }
}

impl From<HumanDuration> for String {
    fn from(duration: HumanDuration) -> Self {
        let millis = duration.0.as_millis();
        let mut units = [("d", 86_400_000), ("h", 3_600_000), ("m", 60_000), ("s", 1000)].into_iter();
        let (unit, size) = units.find(|(_, size)| millis.is_multiple_of(*size)).unwrap_or(("ms", 1));
        format!("{}{unit}", millis / size)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_mix_of_numbers_and_units_is_at_most_a_year_or_is_rejected_in_one_plain_line() {
        let numbers = ["0", "1", "1.5", "366", "8761", "9223372036854775807", "-1", "", "\u{1b}", "٣"];
        let units = ["ns", "ms", "s", "m", "h", "d", "w", "y", " ago", ":", "\n", ""];
        let (mut rng, mut read) = (fastrand::Rng::with_seed(1), 0);
        for _ in 0..5000 {
            let parts = (0..rng.usize(1..4)).flat_map(|_| [rng.choice(numbers), rng.choice(units)]);
            let text: String = parts.flatten().collect();
            match parse_duration(&text) {
                Ok(duration) => {
                    assert!(duration <= MAX_DURATION, "{text:?}");
                    read += 1;
                }
                Err(error) => assert!(!error.to_string().contains(char::is_control), "{text:?}"),
            }
        }
        assert!(read > 200, "{read}");
    }

    #[test]
    fn every_part_counts() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..1000 {
            let [days, hours, minutes, seconds, millis] = [(); 5].map(|()| rng.u64(..300));
            let total = (((days * 24 + hours) * 60 + minutes) * 60 + seconds) * 1000 + millis;
            let text = format!("{days}d{hours}h{minutes}m{seconds}s{millis}ms");
            assert_eq!(parse_duration(&text), Ok(Duration::from_millis(total)), "{text}");
        }
    }
}
