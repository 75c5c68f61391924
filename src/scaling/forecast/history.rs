//! Starts a forecast from past jobs, so that a new pool need not learn for a week.

use std::time::Duration;

use jiff::Timestamp;

use super::{
    Forecaster, MAX_UNWATCHED, Prewarm, seconds,
    sources::{JobReport, Step, is_success},
};
use crate::model::JobRef;

/// Older jobs would be mostly forgotten by the end.
pub const HISTORY_USED: Duration = Duration::from_hours(35 * 24);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PastJob {
    pub job: JobRef,
    /// Whether this pool would have run it. Other jobs matter as predecessors.
    pub is_ours: bool,
    pub queued_at: Timestamp,
    pub started_at: Timestamp,
    pub completed_at: Timestamp,
    pub conclusion: Option<String>,
}

impl Forecaster {
    /// Learns from jobs in any order, as if it had watched them. Nothing later than `now` is used, nor any job whose
    /// times are out of order. The work grows with the number of jobs, so keep it off a reconciler's task.
    ///
    /// `startup` is the pool's start-up time, if that is known. The threshold depends on it.
    pub fn from_history(jobs: &[PastJob], prewarm: &Prewarm, startup: Option<Duration>, now: Timestamp) -> Self {
        let usable = |job: &&PastJob| {
            [job.queued_at, job.started_at, job.completed_at].is_sorted()
                && seconds(now) - seconds(job.queued_at) < HISTORY_USED.as_secs_f64()
        };
        let mut events = Vec::new();
        for (id, job) in (0..).zip(jobs.iter().filter(usable)) {
            let ended = Step::Ended { succeeded: is_success(job.conclusion.as_deref()) };
            // Within one second an end goes before the jobs that it lets through, but after its own start.
            let end_order = if job.started_at == job.completed_at { 3 } else { 0 };
            let steps = [
                (job.queued_at, 1, Step::Queued),
                (job.started_at, 2, Step::Started),
                (job.completed_at, end_order, ended),
            ];
            let past = steps.into_iter().filter(|(at, ..)| *at <= now);
            events.extend(past.map(|(at, order, step)| (at, order, id, step, job)));
        }
        events.sort_by_key(|(at, order, id, ..)| (*at, *order, *id));

        let arrivals = events.iter().filter(|(.., step, job)| job.is_ours && *step == Step::Queued);
        let mut arrivals = arrivals.map(|(at, ..)| seconds(*at)).peekable();
        let mut forecaster = Self::default();
        startup.into_iter().for_each(|startup| forecaster.model.startups.add(startup.as_secs_f64()));
        forecaster.advance(seconds(events.first().map_or(now, |(at, ..)| *at)));
        for &(at, _, id, step, job) in &events {
            while arrivals.next_if(|arrival| *arrival < seconds(at)).is_some() {}
            forecaster.watch_until(seconds(at), arrivals.peek().copied(), prewarm);
            forecaster.job(&JobReport { id, job: job.job.clone(), is_ours: job.is_ours, step });
        }
        // The history may have ended long ago, so the time since then is not taken for a silence.
        forecaster.watch_until(seconds(now).min(forecaster.model.now + 60.0), None, prewarm);
        forecaster.advance(seconds(now));
        // The ids were made up here, so no later report would end a job that is still in flight.
        Self { model: forecaster.model, ..Self::default() }
    }

    /// The threshold learns only from the forecasts just before a job, so no others are made.
    fn watch_until(&mut self, end: f64, next_arrival: Option<f64>, prewarm: &Prewarm) {
        let forecast_from = next_arrival.map_or(f64::MAX, |arrival| arrival - self.startup());
        while self.model.now < end {
            let next = if self.model.now >= forecast_from { self.refresh(prewarm).1 } else { forecast_from };
            self.advance(next.clamp(self.model.now + 0.001, self.model.now + MAX_UNWATCHED / 2.0).min(end));
        }
    }
}
