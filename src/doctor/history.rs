//! Whether history is being written, and whether it can say what jobs use. Jobs run without either.

use super::check::{Check, HISTORY, USAGE};
use crate::{
    cluster::Error,
    history::{Backend, Health, Location},
    model::text::count,
};

pub(super) fn evaluate(location: &Location, health: &Health) -> Check {
    let lost = count(health.lost_rows.try_into().unwrap_or(usize::MAX), "row");
    match &health.problem {
        Some(problem) => {
            let buffered = count(health.buffered_rows, "row");
            HISTORY.warn(format!("{}; {buffered} buffered and {lost} lost so far", problem.message), &problem.fix)
        }
        None if health.lost_rows > 0 => HISTORY.warn(
            format!("it is written to {location} again, but {lost} did not fit in the buffer meanwhile"),
            "`startline history import` fetches the jobs of a gap from GitHub, without their requests",
        ),
        None if health.backend == Backend::Memory => {
            HISTORY.pass("it is kept in memory, so a restart or a new leader begins it anew; --history keeps it")
        }
        None => HISTORY.pass(format!("it is written to {location}")),
    }
}

/// `answer` is that of a call for samples. The check `rights` reports a missing permission.
pub(super) fn evaluate_usage(answer: Result<(), Error>) -> Check {
    let without = "so `startline report sizes` cannot say what jobs use";
    match answer {
        Ok(()) => USAGE.pass("metrics.k8s.io answers, so what jobs use is sampled"),
        Err(error) if error.is_transient() => {
            USAGE.warn(format!("metrics.k8s.io fails, {without}: {error}"), "check the pods of metrics-server")
        }
        Err(error) if error.code() == Some(403) => {
            USAGE.pass(format!("the controller may not read metrics.k8s.io, {without}"))
        }
        Err(_) => USAGE.pass(format!("the cluster has no metrics-server, {without}")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        doctor::tests::assert_warns,
        model::{Diagnostic, Reason},
    };

    #[test]
    fn a_database_that_is_away_or_has_lost_rows_is_a_warning() {
        let problem = Some(Diagnostic::new(Reason::Unknown, "it is down", "start it"));
        let check = |health| [evaluate(&Location::Memory, &health)];
        assert_warns(
            &check(Health { problem, buffered_rows: 7, ..Health::default() }),
            "history",
            &["it is down", "7 rows"],
        );
        assert_warns(&check(Health { lost_rows: 3, ..Health::default() }), "history", &["3 rows did not fit"]);
    }
}
