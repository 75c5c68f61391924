//! Converts a scheduled override: a first period and a recurrence rule. ARC's controller repeats it in UTC.

use jiff::{SignedDuration, Span, Timestamp, Unit, Zoned, tz::TimeZone};

use crate::tools::import::{ImportError, Result, builder::PoolBuilder, report::Outcome::Changed, yaml::Node};

pub fn convert(builder: &mut PoolBuilder, mut rule: Node) -> Result<Node> {
    let origin = rule.origin.clone();
    let invalid =
        |message: &str, fix: &str| ImportError::new(&origin, format!("this scheduled override {message}"), fix);
    let (Some(start), Some(end)) = (time(builder, &mut rule, "startTime")?, time(builder, &mut rule, "endTime")?)
    else {
        return Err(invalid("lacks its startTime or its endTime", "add both"));
    };
    if end <= start {
        return Err(invalid("does not end after it starts", "fix its endTime, or remove it"));
    }
    let mut recurrence = builder.take_map(&mut rule, "recurrenceRule")?;
    let last_start = time(builder, &mut recurrence, "untilTime")?;
    let mut schedule = Node::null_at(&origin);
    schedule.put("minRunners", min_runners(builder, &mut rule)?);
    schedule.put("from", start.timestamp().to_string());

    let mut note = "It becomes a schedule.".to_owned();
    let (unit, step) = match builder.take_text(&mut recurrence, "frequency")?.text() {
        "" => (Unit::Second, Span::new()),
        "Daily" => (Unit::Day, Span::new().days(1)),
        "Weekly" => (Unit::Week, Span::new().weeks(1)),
        "Monthly" => (Unit::Month, Span::new().months(1)),
        "Yearly" => (Unit::Year, Span::new().years(1)),
        _ => return Err(invalid("has an unknown frequency", "write Daily, Weekly, Monthly or Yearly")),
    };
    if step.is_zero() {
        schedule.put("until", end.timestamp().to_string());
    } else {
        // Round up to a whole minute, because cron has no seconds and a day is often written to end at 23:59:59.
        let closes = end.saturating_add(SignedDuration::from_secs(59));
        if closes < start.saturating_add(step) && cron(&start, unit) != cron(&closes, unit) {
            schedule.put("start", cron(&start, unit));
            schedule.put("end", cron(&closes, unit));
            note +=
                " Its times are in UTC, as ARC repeated them. To follow daylight saving, set timeZone and local times.";
            if unit == Unit::Month && (closes.month() != start.month() || closes.day() > 28) {
                note += " It now ends on a day of the month, not after a fixed time, which differs in shorter months.";
            }
        }
        if let Some(last_start) = last_start {
            let last = last_occurrence(&start, &last_start, unit, step).unwrap_or(last_start);
            schedule.put("until", last.saturating_add(end.duration_since(&start)).timestamp().to_string());
        }
    }
    builder.tracker.note(&schedule, Changed, note);
    builder.tracker.note_unknown(&recurrence, "frequency untilTime");
    builder.tracker.note_unknown(&rule, "startTime endTime minReplicas recurrenceRule");
    Ok(schedule)
}

/// An override without `minReplicas` still takes precedence over later ones, so it gets the pool's `minRunners`.
fn min_runners(builder: &mut PoolBuilder, rule: &mut Node) -> Result<Node> {
    let (min, max) = (builder.take_count(rule, "minReplicas")?, builder.spec["maxRunners"].json());
    Ok(if min.is_null() {
        builder.spec["minRunners"].json().into()
    } else if min.as_i64() > max.as_i64() {
        builder.tracker.note(&min, Changed, "It is lowered to maxRunners, which a schedule cannot exceed.");
        min.with(max)
    } else {
        min
    })
}

fn time(builder: &PoolBuilder, parent: &mut Node, key: &str) -> Result<Option<Zoned>> {
    let node = builder.take_text(parent, key)?;
    match node.text().parse::<Timestamp>() {
        Ok(time) => Ok(Some(time.to_zoned(TimeZone::UTC))),
        Err(_) if node.is_empty() => Ok(None),
        Err(_) => Err(builder.tracker.wrong_type(&node, "a time like 2027-01-04T08:00:00+01:00")),
    }
}

fn cron(time: &Zoned, unit: Unit) -> String {
    let days = match unit {
        Unit::Week => format!("* * {}", time.weekday().to_sunday_zero_offset()),
        Unit::Month => format!("{} * *", time.day()),
        Unit::Year => format!("{} {} *", time.day(), time.month()),
        _ => "* * *".to_owned(),
    };
    format!("{} {} {days}", time.minute(), time.hour())
}

/// `untilTime` limits when a period may start. The last one runs to its end.
fn last_occurrence(first: &Zoned, limit: &Zoned, unit: Unit, step: Span) -> Option<Zoned> {
    let steps = first.until(limit).ok()?.total((unit, first)).ok()?.floor().max(0.0);
    first.checked_add(step.checked_mul(steps as i64).ok()?).ok()
}
