//! A scheduled override: a first period, and how often it comes again. ARC's controller repeats it in UTC.

use jiff::{SignedDuration, Span, Timestamp, Unit, Zoned, tz::TimeZone};

use crate::tools::import::{Problem, draft::Draft, report::Verdict::Changed, yaml::Node};

pub fn convert(draft: &mut Draft, mut rule: Node) -> Result<Node, Problem> {
    let origin = rule.origin.clone();
    let bad = |message: &str, fix: &str| Problem::new(&origin, format!("this scheduled override {message}"), fix);
    let (Some(start), Some(end)) = (time(draft, &mut rule, "startTime")?, time(draft, &mut rule, "endTime")?) else {
        return Err(bad("lacks its startTime or its endTime", "add both"));
    };
    if end <= start {
        return Err(bad("does not end after it starts", "mend its endTime, or remove it"));
    }
    let mut recurrence = draft.map(&mut rule, "recurrenceRule")?;
    let last_start = time(draft, &mut recurrence, "untilTime")?;
    let mut schedule = Node::null_at(&origin);
    schedule.put("minRunners", min_runners(draft, &mut rule)?);
    schedule.put("from", start.timestamp().to_string());

    let mut note = "It becomes a schedule.".to_owned();
    let (unit, step) = match draft.text(&mut recurrence, "frequency")?.text() {
        "" => (Unit::Second, Span::new()),
        "Daily" => (Unit::Day, Span::new().days(1)),
        "Weekly" => (Unit::Week, Span::new().weeks(1)),
        "Monthly" => (Unit::Month, Span::new().months(1)),
        "Yearly" => (Unit::Year, Span::new().years(1)),
        _ => return Err(bad("has an unknown frequency", "write Daily, Weekly, Monthly or Yearly")),
    };
    if step.is_zero() {
        schedule.put("until", end.timestamp().to_string());
    } else {
        // Cron has no seconds, and people end a day at 23:59:59.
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
    draft.ledger.note(&schedule, Changed, note);
    draft.ledger.ignore_rest(&recurrence, "frequency untilTime");
    draft.ledger.ignore_rest(&rule, "startTime endTime minReplicas recurrenceRule");
    Ok(schedule)
}

/// An override with no number still hides those after it.
fn min_runners(draft: &mut Draft, rule: &mut Node) -> Result<Node, Problem> {
    let (min, max) = (draft.count(rule, "minReplicas")?, draft.spec["maxRunners"].json());
    Ok(if min.is_null() {
        draft.spec["minRunners"].json().into()
    } else if min.integer() > max.as_i64() {
        draft.ledger.note(&min, Changed, "It is lowered to maxRunners, which a schedule cannot exceed.");
        min.with(max)
    } else {
        min
    })
}

fn time(draft: &Draft, parent: &mut Node, key: &str) -> Result<Option<Zoned>, Problem> {
    let node = draft.text(parent, key)?;
    match node.text().parse::<Timestamp>() {
        Ok(time) => Ok(Some(time.to_zoned(TimeZone::UTC))),
        Err(_) if node.is_empty() => Ok(None),
        Err(_) => Err(draft.ledger.wrong_kind(&node, "a time like 2027-01-04T08:00:00+01:00")),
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
