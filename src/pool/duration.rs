use std::time::Duration;

use jiff::{Span, SpanRelativeTo};

use crate::model::text::plain;

/// Far beyond any use, and small enough to add to any clock.
const LONGEST: Duration = Duration::from_secs(365 * 24 * 60 * 60);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadDuration {
    #[error("{0:?} is not a duration such as 50ms, 90s, 2m, 1h30m or 7d")]
    Unreadable(String),
    #[error("{0:?} is longer than 365d")]
    TooLong(String),
}

/// Reads `50ms`, `90s`, `2m`, `1h30m` or `7d`. A day has 24 hours.
pub fn parse_duration(text: &str) -> Result<Duration, BadDuration> {
    let text = text.trim();
    if text == "0" {
        return Ok(Duration::ZERO);
    }
    let duration = text
        .parse::<Span>()
        .and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()))
        .and_then(Duration::try_from)
        .map_err(|_| BadDuration::Unreadable(plain(text, 40)))?;
    if duration > LONGEST {
        return Err(BadDuration::TooLong(plain(text, 40)));
    }
    Ok(duration)
}
