//! Lays out history's answers for people.

mod cost;
mod jobs;
mod sizes;
mod waits;

use jiff::{Timestamp, tz::TimeZone};

pub use self::{cost::cost, jobs::jobs, sizes::sizes, waits::waits};
use crate::history::{Backend, Coverage};

fn local(time: Timestamp, coverage: &Coverage) -> String {
    time.to_zoned(TimeZone::get(&coverage.time_zone).unwrap_or(TimeZone::UTC)).strftime("%F %T").to_string()
}

/// The period, its time zone and its gaps.
pub fn heading(coverage: &Coverage) -> Vec<String> {
    let time = |time| local(time, coverage);
    let mut lines = vec![format!(
        "Jobs that ended from {} until {}, {}.",
        time(coverage.since),
        time(coverage.until),
        coverage.time_zone
    )];
    match coverage.generated_until {
        Some(until) => {
            lines.push(format!("The jobs before {} are generated traffic, made up for the demo.", time(until)))
        }
        None if coverage.backend == Backend::Memory => {
            lines.push(
                "This history is in the leader's memory, so it began at its start. `serve --history` keeps it.".into(),
            );
        }
        None => {}
    }
    lines.extend(
        coverage
            .gaps
            .iter()
            .map(|gap| format!("Gap from {} until {}: {}.", time(gap.since), time(gap.until), gap.cause)),
    );
    lines
}

fn no_jobs() -> String {
    "No job matches. `--runners all` includes the jobs that ran on other runners.".into()
}

fn capitalised(word: &str) -> String {
    let mut letters = word.chars();
    letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).collect()
}
