//! A pool's `spec.schedules`. Whether one is in force follows from the time alone, so a restart changes nothing.

use croner::{
    Cron,
    parser::{CronParser, Seconds, Year},
};
use jiff::{
    SignedDuration, Timestamp,
    civil::{self, DateTime},
    tz::TimeZone,
};

use super::fields::{Fields, invalid, nearest};
use crate::model::{Diagnostic, text::plain};

pub(super) const FIELDS: &[&str] = &["start", "end", "timeZone", "from", "until", "minRunners"];
const MOST_SCHEDULES: usize = 50;
const CRON_LIMIT: usize = 200;
/// The calendar repeats every 28 years, so a line that has never matched by then never will. A search goes back as far
/// as the year 1, so an early year keeps it short.
const ANY_TIME: DateTime = civil::datetime(31, 1, 1, 0, 0, 0, 0);

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Schedule {
    pub min_runners: usize,
    window: Option<Box<Window>>,
    from: Option<Timestamp>,
    until: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq)]
struct Window {
    start: Cron,
    end: Cron,
    zone: TimeZone,
}

impl Schedule {
    pub fn read_all(spec: &Fields, max_runners: usize) -> Result<Vec<Self>, Diagnostic> {
        spec.objects("schedules", MOST_SCHEDULES)?.iter().map(|fields| Self::read(fields, max_runners)).collect()
    }

    fn read(schedule: &Fields, max_runners: usize) -> Result<Self, Diagnostic> {
        schedule.allow_only(FIELDS)?;
        let path = schedule.path("minRunners");
        let min_runners = match schedule.count("minRunners", usize::MAX)? {
            Some(count) if count <= max_runners => count,
            Some(count) => {
                return Err(invalid(
                    format!("{path} ({count}) exceeds spec.maxRunners ({max_runners})"),
                    "lower the one or raise the other",
                ));
            }
            None => return Err(invalid(format!("{path} is missing"), "say how many idle runners to keep meanwhile")),
        };
        let (from, until) = (time(schedule, "from")?, time(schedule, "until")?);
        if from.zip(until).is_some_and(|(from, until)| until <= from) {
            return Err(invalid(
                format!("{} is not later than `from`", schedule.path("until")),
                "swap or mend the two",
            ));
        }
        let is_one_off =
            from.or(until).is_some() && ["start", "end", "timeZone"].iter().all(|key| schedule.get(key).is_null());
        let window = if is_one_off { None } else { Some(Box::new(Window::read(schedule)?)) };
        Ok(Self { min_runners, window, from, until })
    }

    pub fn is_in_force(&self, now: Timestamp) -> bool {
        self.from.is_none_or(|from| from <= now)
            && self.until.is_none_or(|until| now < until)
            && self.window.as_ref().is_none_or(|window| window.is_open(now))
    }
}

impl Window {
    fn read(schedule: &Fields) -> Result<Self, Diagnostic> {
        let (start, end) = (cron(schedule, "start")?, cron(schedule, "end")?);
        if start == end {
            return Err(invalid(
                format!("{} is the same as `start`, so the window would never close", schedule.path("end")),
                "change one of them, or use spec.minRunners",
            ));
        }
        Ok(Self { start, end, zone: zone(schedule)? })
    }

    /// Where one window ends as the next starts, it stays open.
    fn is_open(&self, now: Timestamp) -> bool {
        let reading = furthest_reading(&self.zone, now);
        let last = |line: &Cron| line.find_previous_occurrence(&reading, true).ok();
        last(&self.start).is_some_and(|start| Some(start) >= last(&self.end))
    }
}

/// The latest that the zone's clocks have shown, to the minute. It stands still while they repeat an hour, so that
/// nothing happens twice, and a time that they skip has passed once they have jumped.
fn furthest_reading(zone: &TimeZone, now: Timestamp) -> DateTime {
    let second = SignedDuration::from_secs(1);
    let change = zone.preceding(now.saturating_add(SignedDuration::from_nanos(1)).unwrap_or(now)).next();
    let before_change = change.and_then(|change| change.timestamp().checked_sub(second).ok());
    let reading = zone.to_datetime(now).max(zone.to_datetime(before_change.unwrap_or(now)));
    reading.date().at(reading.hour(), reading.minute(), 0, 0)
}

fn cron(schedule: &Fields, key: &str) -> Result<Cron, Diagnostic> {
    let fix = "write minute, hour, day of month, month and day of week, such as `0 8 * * 1-5`";
    let text = schedule.required_text(key, fix)?;
    let refuse = |why: &str| invalid(format!("{}: {:?} {why}", schedule.path(key), plain(text, 80)), fix);
    // The parser takes a lone comma for a field that matches nothing, and a search then tries every hour there is.
    let has_empty_item = text.split_whitespace().any(|field| field.split(',').any(str::is_empty));
    if text.len() > CRON_LIMIT || !text.is_ascii() || has_empty_item {
        return Err(refuse("is not a cron line"));
    }
    let parser = CronParser::builder().seconds(Seconds::Disallowed).year(Year::Disallowed).sloppy_ranges(true).build();
    let line = parser.parse(text).map_err(|error| refuse(&format!("is not a cron line ({error})")))?;
    line.find_previous_occurrence(&ANY_TIME, true).map_err(|_| refuse("names a day that never comes"))?;
    Ok(line)
}

fn zone(schedule: &Fields) -> Result<TimeZone, Diagnostic> {
    let Some(name) = schedule.text("timeZone")? else { return Ok(TimeZone::UTC) };
    TimeZone::get(name).ok().filter(|zone| !zone.is_unknown()).ok_or_else(|| {
        let known: Vec<String> = jiff::tz::db().available().map(|name| name.to_string()).collect();
        let example = nearest(name, known.iter().map(String::as_str)).map_or("Europe/Berlin", |(name, _)| name);
        invalid(
            format!("{}: {:?} is not a known time zone", schedule.path("timeZone"), plain(name, 80)),
            format!("use a name from the IANA database, such as {example}"),
        )
    })
}

fn time(schedule: &Fields, key: &str) -> Result<Option<Timestamp>, Diagnostic> {
    let Some(text) = schedule.text(key)? else { return Ok(None) };
    text.parse().map(Some).map_err(|_| {
        invalid(
            format!("{}: {:?} is not a time with an offset", schedule.path(key), plain(text, 80)),
            "write it like 2027-01-04T00:00:00+01:00",
        )
    })
}
