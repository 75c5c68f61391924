use jiff::{SignedDuration, Timestamp, tz::TimeZone};
use serde_json::{Value, json};

use super::testing::{example, pool};
use crate::crd::Pool;

fn window(start: &str, end: &str, zone: &str) -> Pool {
    pool(json!({ "schedules": [{ "start": start, "end": end, "timeZone": zone, "minRunners": 1 }] }))
}

#[track_caller]
fn assert_counts(pool: &Pool, expected: &[(&str, usize)]) {
    for (time, count) in expected {
        assert_eq!(pool.min_runners_at(time.parse().unwrap()), *count, "at {time}");
    }
}

#[test]
fn office_hours_follow_the_local_clock_across_its_changes_and_the_first_schedule_wins() {
    assert_counts(
        &Pool::read(&example("office-hours")).unwrap(),
        &[
            ("2026-03-27T06:59:59Z", 1),
            ("2026-03-27T07:00:00Z", 10),
            ("2026-03-27T16:59:59Z", 10),
            ("2026-03-27T17:00:00Z", 1),
            ("2026-03-28T12:00:00Z", 1),
            // Summer time has begun over the weekend.
            ("2026-03-30T05:59:59Z", 1),
            ("2026-03-30T06:00:00Z", 10),
            ("2026-03-30T16:00:00Z", 1),
            ("2026-12-29T12:00:00Z", 0),
        ],
    );
}

#[test]
fn a_skipped_time_passes_at_the_jump_and_a_repeated_one_happens_once() {
    assert_counts(
        &window("30 2 * * *", "0 4 * * *", "Europe/Berlin"),
        &[("2026-03-29T01:59:59+01:00", 0), ("2026-03-29T03:00:00+02:00", 1), ("2026-10-25T02:10:00+01:00", 1)],
    );
    assert_counts(
        &window("10 2 * * *", "40 2 * * *", "Europe/Berlin"),
        &[("2026-03-29T03:00:00+02:00", 0), ("2026-10-25T02:20:00+02:00", 1), ("2026-10-25T02:20:00+01:00", 0)],
    );
}

#[test]
fn windows_that_touch_stay_open_and_bounds_limit_a_schedule() {
    let weekdays = window("0 0 * * 1-5", "0 0 * * 2-6", "UTC");
    assert_counts(&weekdays, &[("2026-03-03T00:00:00Z", 1), ("2026-03-06T23:59:59Z", 1), ("2026-03-07T00:00:00Z", 0)]);

    let schedules: Value = json!([
        { "from": "2026-05-01T00:00:00+09:00", "until": "2026-05-02T00:00:00+09:00", "minRunners": 7 },
        { "start": "0 8 * * *", "end": "0 9 * * *", "until": "2026-06-01T00:00:00Z", "minRunners": 3 },
    ]);
    assert_counts(
        &pool(json!({ "schedules": schedules })),
        &[
            ("2026-04-30T08:30:00Z", 3),
            ("2026-04-30T15:00:00Z", 7),
            ("2026-05-01T15:00:00Z", 0),
            ("2026-06-01T08:30:00Z", 0),
        ],
    );
}

/// The reference model steps through every quarter of an hour once, like a cron daemon that never restarts.
#[test]
fn the_time_alone_gives_what_a_daemon_that_ran_all_along_would_have() {
    let (quarter, mut rng) = (SignedDuration::from_mins(15), fastrand::Rng::with_seed(1));
    for _ in 0..60 {
        let name =
            rng.choice(["Europe/Berlin", "America/Santiago", "Australia/Lord_Howe", "America/St_Johns"]).unwrap();
        let zone = TimeZone::get(name).unwrap();
        let change = zone.following("2026-01-01T00:00:00Z".parse().unwrap()).nth(rng.usize(..4)).unwrap().timestamp();
        let [start, end] = [(); 2].map(|()| (rng.choice([0, 1, 2, 3, 23]).unwrap(), 15 * rng.i8(0..4)));
        if start == end {
            continue;
        }
        let line = |(hour, minute)| format!("{minute} {hour} * * *");
        let pool = window(&line(start), &line(end), name);

        let mut now: Timestamp = change - SignedDuration::from_hours(48);
        let (mut reached, mut open) = (zone.to_datetime(now), None);
        for _ in 0..4 * 72 {
            now += quarter;
            while reached < zone.to_datetime(now) {
                reached += quarter;
                let time = (reached.hour(), reached.minute());
                open = [(start, 1), (end, 0)].iter().find(|(at, _)| *at == time).map(|(_, count)| *count).or(open);
            }
            assert!(
                open.is_none_or(|count| pool.min_runners_at(now) == count),
                "{start:?} to {end:?} in {name} at {now}"
            );
        }
    }
}
