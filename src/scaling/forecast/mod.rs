//! Decides how many runners to start before their jobs are queued.
//!
//! ```text
//! job reports ─▶ sources ─▶ runs ─┬─▶ pipelines: what follows which job, and when ─┐
//!                                 └─▶ bursts ─▶ rate: jobs that nothing announces ─┴─▶ chances ─┐
//! runner reports ─▶ score: the wait achieved ─▶ threshold ──────────────────────────────────────┴─▶ warm runners
//! ```
//!
//! The k-th warm runner saves waiting only if at least k jobs come within one start-up time, and it costs the same
//! either way. So it is kept while that chance is above a *threshold*. This is the newsvendor rule. One threshold for
//! all hours puts the idle time where it saves the most waiting, and it is set to meet the target wait.
//!
//! Inside this module a time is seconds since the Unix epoch. It is calendar time because the model outlives the process.

mod bursts;
mod chances;
mod durations;
mod explain;
mod history;
mod names;
mod pipelines;
mod rate;
mod runs;
mod score;
mod sizes;
mod sources;
mod store;
#[cfg(test)]
mod tests;
mod threshold;
mod week;

use std::{collections::VecDeque, time::Duration};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub use self::history::{HISTORY_USED, PastJob};
use self::{
    bursts::Bursts,
    chances::Chances,
    durations::Durations,
    pipelines::Pipelines,
    runs::Runs,
    score::Score,
    sources::{JobReport, Sources},
    threshold::Threshold,
};
use crate::model::{Assignment, Change, JobEvent, later};

const HOUR: f64 = 3600.0;
const DAY: f64 = 24.0 * HOUR;
/// Assumed until a runner has come online.
const DEFAULT_STARTUP: f64 = 60.0;
/// GitHub limits registrations over this time.
const REGISTRATION_WINDOW: f64 = 300.0;
/// Bounds the work of one forecast. The allowance of registrations is lower anyway.
const MAX_WARM: usize = 256;
/// A longer time without a call means that the controller was down, and not that no jobs came.
const MAX_UNWATCHED: f64 = 15.0 * 60.0;
/// A runner is launched at the threshold, and kept down to this share of it. Without the gap, a chance that hovers at the
/// threshold would pay for one start-up after another.
const KEEP: f64 = 0.8;

/// The pool's settings and limits. They may change from one call to the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Prewarm {
    pub target_wait: Duration,
    pub max_warm: usize,
    /// The pool keeps these whatever the forecast says, so the forecast counts on them.
    pub min_runners: usize,
    /// How many runners this pool may register in five minutes and never use.
    pub unused_allowance: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Forecast {
    /// How many runners to have starting or idle besides those for waiting jobs. It is not added to `minRunners`: the
    /// larger of the two applies. Runners beyond it are surplus like any other.
    pub warm: usize,
    /// When to ask again at the latest. Any report can change the answer sooner.
    pub ask_again_at: Timestamp,
}

/// What became of one of the pool's runners.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RunnerReport {
    /// It came online this long after its launch.
    Online { startup: Duration },
    /// It took a job that had been queued for `waited`, after being online for `idled`.
    TookJob { waited: Duration, idled: Duration },
    /// It is being retired without a job. `lived` is its whole life, from its launch until its pod will be gone.
    ///
    /// Report it at once, since the allowance of registrations counts on that.
    Unused { lived: Duration },
}

/// One pool's forecast. The same calls always give the same answers.
#[derive(Clone, Debug, Default)]
pub struct Forecaster {
    model: Model,
    runs: Runs,
    /// The latest chances, and until when they hold. `None` once a report has outdated them.
    chances: Option<(Chances, f64)>,
    /// The latest answer.
    warm: usize,
    /// When the allowance of registrations last lowered an answer.
    over_allowance_at: Option<f64>,
}

/// What is kept across restarts. Jobs in flight are not, since their ends would be missed.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Model {
    now: f64,
    sources: Sources,
    startups: Durations,
    pipelines: Pipelines,
    bursts: Bursts,
    threshold: Threshold,
    score: Score,
    /// When each recent runner was retired unused, oldest first.
    unused: VecDeque<f64>,
}

impl Forecaster {
    /// Takes a webhook about a job on any runner in the pool's scope. `is_ours` says whether it is this pool's job.
    ///
    /// Reports may be repeated, lost or a few seconds out of order.
    pub fn webhook(&mut self, event: &JobEvent, is_ours: bool, now: Timestamp) {
        self.advance(seconds(now));
        if let Some(report) = self.model.sources.webhook(event, is_ours, self.model.now) {
            self.job(&report);
        }
    }

    /// Takes a message of the pool's scale set. It is used only while no webhooks report the pool's jobs.
    pub fn scale_set(&mut self, assignment: &Assignment, change: &Change, now: Timestamp) {
        self.advance(seconds(now));
        if let Some(report) = self.model.sources.scale_set(assignment, change, self.model.now) {
            self.job(&report);
        }
    }

    /// Takes a report about any of the pool's runners, whatever it was launched for.
    pub fn runner(&mut self, report: RunnerReport, now: Timestamp) {
        self.advance(seconds(now));
        let startup = self.startup();
        let model = &mut self.model;
        match report {
            RunnerReport::Online { startup } => model.startups.add(startup.as_secs_f64()),
            RunnerReport::TookJob { waited, idled } => {
                let was_over_allowance = self.over_allowance_at.is_some_and(|at| model.now - at < 2.0 * startup);
                model.score.job(waited.as_secs_f64(), idled.as_secs_f64(), startup, was_over_allowance);
                model.score.first_job_at.get_or_insert(model.now);
                model.threshold.correct(waited.as_secs_f64(), startup);
            }
            RunnerReport::Unused { lived } => {
                model.score.unused_runner(lived.as_secs_f64());
                model.unused.push_back(model.now);
                model.unused.drain(..model.unused.len().saturating_sub(4 * MAX_WARM));
            }
        }
    }

    /// `spare` is the number of runners that are starting or idle, less the jobs that wait.
    pub fn forecast(&mut self, prewarm: &Prewarm, spare: usize, now: Timestamp) -> Forecast {
        self.advance(seconds(now));
        if self.model.threshold.aim_for(prewarm.target_wait.as_secs_f64()) {
            self.model.score = Score::default();
        }
        let threshold = self.model.threshold.current(self.startup());
        let (chances, until) = self.refresh(prewarm);
        let (to_launch, to_keep, until) =
            (chances.runners_worth(threshold), chances.runners_worth(threshold * KEEP), *until);
        // In heavy traffic a job will take a runner sooner than a retired one would be gone and replaced.
        let soon_taken = self.model.bursts.expected_jobs(2.0 * self.startup()) as usize;
        let wanted = spare.clamp(to_launch, to_keep.max(soon_taken)).min(prewarm.max_warm);

        // Any warm runner may end up unused, so each needs its place in the allowance before it is launched. Those
        // that are already warm may stay, since retiring them would give no registration back.
        let allowed = prewarm.unused_allowance.saturating_sub(self.model.unused.len());
        self.warm = wanted.min(allowed.max(spare.min(self.warm)));
        if self.warm < wanted {
            self.over_allowance_at = Some(self.model.now);
        }
        let valid_for = Duration::try_from_secs_f64((until - self.model.now).max(0.001)).unwrap_or_default();
        Forecast { warm: self.warm, ask_again_at: later(now, valid_for) }
    }

    /// The time to look ahead. It is longer than most start-ups, since a late runner costs more than an early one.
    fn startup(&self) -> f64 {
        self.model.startups.quantile(0.75).unwrap_or(DEFAULT_STARTUP).clamp(2.0, 900.0)
    }

    fn job(&mut self, report: &JobReport) {
        let (now, startup) = (self.model.now, self.startup());
        let effect = self.runs.apply(report, &self.model.pipelines, now);
        if effect.is_arrival {
            self.model.threshold.job_came(now, startup);
        }
        if effect.is_arrival || effect.changes_forecast {
            self.chances = None;
        }
    }

    fn refresh(&mut self, prewarm: &Prewarm) -> &(Chances, f64) {
        let (now, startup) = (self.model.now, self.startup());
        self.chances.take_if(|(_, until)| now >= *until);
        self.chances.get_or_insert_with(|| {
            let Model { bursts, pipelines, threshold, .. } = &mut self.model;
            let mut chances =
                Chances::of_bursts(bursts.expected(startup), bursts.sizes(), prewarm.max_warm.min(MAX_WARM));
            // On average this answer is used until half a step from now, so it looks that much further ahead.
            let step = pipeline_step(startup);
            for followers in self.runs.expected(pipelines, now, startup + step / 2.0) {
                chances.add(&followers);
            }
            threshold.note_forecast(&chances, prewarm, now, startup);
            (chances, rate::step_after(now).min(if self.runs.is_waiting() { now + step } else { f64::MAX }))
        })
    }

    /// Lets time pass, and learns from the jobs that are now old enough to tell what followed what.
    fn advance(&mut self, now: f64) {
        let passed = now - self.model.now;
        if passed < -MAX_UNWATCHED {
            // The clock was set back, so the times of everything in flight now lie in the future.
            (self.runs, self.model.now) = (Runs::default(), now);
            self.model.unused.clear();
        }
        if passed.abs() > MAX_UNWATCHED {
            self.model.bursts.resume(now, passed.max(0.0));
            self.model.threshold.forget_forecasts();
            self.chances = None;
        }
        let startup = self.startup();
        let model = &mut self.model;
        if now > model.now {
            let whole_hours = (now / HOUR).floor() - (model.now / HOUR).floor();
            if whole_hours > 0.0 {
                model.threshold.fade(whole_hours * HOUR);
                model.score.fade(whole_hours * HOUR);
                model.pipelines.forget_old(now);
            }
            model.now = now;
        }
        while model.unused.pop_front_if(|at| model.now - *at > REGISTRATION_WINDOW).is_some() {}
        while let Some(ending) = self.runs.pop_ending(model.now) {
            model.pipelines.learn(&ending);
        }
        while let Some(arrival) = self.runs.pop_arrival(model.now) {
            model.bursts.add(arrival.at, arrival.notice, startup);
        }
        model.bursts.advance(model.now);
    }
}

/// How often the chances are renewed while a preceding job runs.
fn pipeline_step(startup: f64) -> f64 {
    (startup / 12.0).clamp(1.0, rate::STEP)
}

fn seconds(time: Timestamp) -> f64 {
    time.as_millisecond() as f64 / 1000.0
}

/// What is left of a memory after `passed`, if it shrinks to 1/e in `lifetime`.
fn faded(passed: f64, lifetime: f64) -> f64 {
    (-passed / lifetime).exp()
}
