//! Times as people type them and as spreadsheets save them.

use std::sync::LazyLock;

use jiff::{
    Timestamp,
    civil::{Date, DateTime},
    tz::TimeZone,
};
use regex::Regex;

use crate::{
    crd::parse_long_duration,
    model::{Diagnostic, earlier, text::plain},
    tools::diagnostic,
};

/// A date in three numbers, a time, perhaps AM or PM, and perhaps an offset.
static SPELLING: LazyLock<Option<Regex>> = LazyLock::new(|| {
    let date = r"([0-9]{1,4})([-/.])([0-9]{1,2})[-/.]([0-9]{1,4})";
    let time = r"([0-9]{1,2}):([0-9]{2})(?::([0-9]{2})(?:[.,][0-9]+)?)?";
    Regex::new(&format!(r"^{date}[T ,]+{time} *(AM|PM)? *(Z|UTC|[+-][0-9]{{2}}(?::?[0-9]{{2}})?)?$")).ok()
});

/// The value of `--since` or `--until`: a duration before now, a day's start, or a time.
pub fn period_edge(flag: &str, text: &str, zone: &TimeZone, now: Timestamp) -> Result<Timestamp, Diagnostic> {
    let text = text.trim();
    let local = || text.parse::<DateTime>().ok()?.to_zoned(zone.clone()).ok().map(|time| time.timestamp());
    let ago = || parse_long_duration(text).ok().map(|ago| earlier(now, ago));
    text.parse().ok().or_else(local).or_else(ago).ok_or_else(|| {
        diagnostic(
            format!("{flag} {:?} is neither a time nor a duration", plain(text, 60)),
            "write it like 30d, 12h, 2026-03-01, 2026-03-01T09:00 or 2026-03-01T09:00:00Z",
        )
    })
}

/// A time in a CSV file. One that could be read in two ways, or that has lost its seconds, is refused with the cause.
pub fn in_file(text: &str, zone: &TimeZone) -> Result<Timestamp, &'static str> {
    // Nearly every file has this form, and it is much quicker to read.
    let plain = Some(text).filter(|text| text.len() == 20).and_then(|text| text.parse().ok());
    let time = plain.map_or_else(|| spelled(&text.to_uppercase(), zone), Ok)?;
    let is_plausible = (946_684_800..7_258_118_400).contains(&time.as_second());
    if is_plausible { Ok(time) } else { Err("is not between the years 2000 and 2200") }
}

fn spelled(text: &str, zone: &TimeZone) -> Result<Timestamp, &'static str> {
    const UNREADABLE: &str = "is not a date with a time";
    let parts = SPELLING.as_ref().and_then(|spelling| spelling.captures(text)).ok_or(UNREADABLE)?;
    let part = |index| parts.get(index).map_or("", |part| part.as_str());
    let [year, month, day] = match (part(1).len(), part(2), part(4).len()) {
        (4, _, _) => [part(1), part(3), part(4)],
        (_, ".", 4) => [part(4), part(3), part(1)],
        _ => return Err("does not say which number is the day and which the month"),
    };
    if part(7).is_empty() {
        return Err("has lost its seconds");
    }
    let small = |text: &str| text.parse::<i8>().map_err(|_| UNREADABLE);
    let hour = match (small(part(5))?, part(8)) {
        (hour, "") => hour,
        (hour @ 1..=12, half) => hour % 12 + if half == "PM" { 12 } else { 0 },
        _ => return Err(UNREADABLE),
    };
    let date = Date::new(year.parse().map_err(|_| UNREADABLE)?, small(month)?, small(day)?).map_err(|_| UNREADABLE)?;
    let time = jiff::civil::Time::new(hour, small(part(6))?, small(part(7))?, 0).map_err(|_| UNREADABLE)?;
    match part(9) {
        "" => zone.to_timestamp(date.to_datetime(time)),
        offset => format!("{date}T{time}{}", offset.replace("UTC", "Z")).parse(),
    }
    .map_err(|_| UNREADABLE)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_spelling_gives_the_same_time_or_says_why_it_cannot() {
        let (berlin, expected) = (TimeZone::get("Europe/Berlin").unwrap(), "2026-04-03T19:10:34Z".parse());
        for text in [
            "2026-04-03T19:10:34Z",
            "2026-04-03t19:10:34.250z",
            "2026-04-03 19:10:34 UTC",
            "2026-04-03T15:10:34-04:00",
            "2026-04-03 19:10:34+00",
            "2026/4/3 21:10:34",
            "03.04.2026 21:10:34",
            "2026-04-03 9:10:34 pm",
        ] {
            assert_eq!(in_file(text, &berlin).ok(), expected.clone().ok(), "{text}");
        }
        for (text, cause) in [
            ("4/3/2026 21:10:34", "day"),
            ("2026-04-03 21:10", "seconds"),
            ("46115.8", "not a date"),
            ("2026-02-30 10:00:00", "not a date"),
            ("1970-01-01T00:00:00Z", "2000"),
        ] {
            assert!(in_file(text, &berlin).unwrap_err().contains(cause), "{text}");
        }
    }

    #[test]
    fn a_periods_edge_is_in_the_given_zone_unless_it_has_its_own() {
        let (berlin, now) = (TimeZone::get("Europe/Berlin").unwrap(), "2027-06-01T00:00:00Z".parse().unwrap());
        let edge = |text| {
            period_edge("--since", text, &berlin, now).map(|time| time.to_string()).map_err(|error| error.message)
        };
        assert_eq!(edge("2026-03-01").unwrap(), "2026-02-28T23:00:00Z");
        assert_eq!(edge("2026-03-01T09:00Z").unwrap(), "2026-03-01T09:00:00Z");
        assert_eq!(edge("400d").unwrap(), "2026-04-27T00:00:00Z");
        assert!(edge("last month").unwrap_err().contains("--since"));
    }
}
