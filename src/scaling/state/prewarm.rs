//! Tells the pool's forecaster what happens, and keeps its answer for the plan.

use std::time::Duration;

use super::{Phase, PoolState, Runner};
use crate::{
    model::{ForecastStatus, JobFilter, Monotonic, elapsed},
    scaling::{
        action::RetireReason,
        demand::{Demand, JobIndex, SeenJob},
        forecast::{Forecaster, Prewarm, RunnerReport},
        settings::{Mode, Settings},
    },
};

/// Anything longer was a wait for something else, such as GitHub.
const LONGEST_CONNECT: Duration = Duration::from_secs(30);

#[derive(Debug, Default)]
pub struct PrewarmState {
    /// `None` without `prewarm`, and until the driver has supplied the pool's model.
    pub forecaster: Option<Box<Forecaster>>,
    /// How many runners the last forecast wanted warm, and when it may change by itself.
    pub runners: usize,
    due: Option<Monotonic>,
    /// What the forecaster has yet to be told. That is done outside the lock on the index.
    seen: Vec<SeenJob>,
    reports: Vec<RunnerReport>,
    unused_allowance: usize,
    /// How long a container runs before its runner takes a job that is waiting.
    connect_time: Option<Duration>,
    is_paused: bool,
    /// A runner has been used or retired since the model was last saved.
    has_news: bool,
}

impl PoolState {
    /// Starts the pool's forecast, or replaces what it has learnt.
    pub fn set_forecaster(&mut self, forecaster: Box<Forecaster>) {
        (self.prewarm.forecaster, self.prewarm.has_news) = (Some(forecaster), true);
    }

    /// What the forecast works with. `None` without `prewarm`.
    pub fn prewarm(&self, settings: &Settings) -> Option<Prewarm> {
        settings.prewarm.map(|own| Prewarm {
            target_wait: own.target_wait,
            max_warm: own.max_warm.min(settings.max_runners),
            min_runners: settings.min_runners,
            unused_allowance: self.prewarm.unused_allowance,
        })
    }

    pub(in crate::scaling) fn observe_for_forecast(&mut self, jobs: &mut JobIndex, settings: &Settings) {
        let Some(prewarm) = self.prewarm(settings).filter(|_| self.prewarm.forecaster.is_some()) else {
            self.prewarm = PrewarmState::default();
            return jobs.stop_observing(&self.id);
        };
        let (own, calendar) = (&mut self.prewarm, self.calendar);
        (own.seen, own.unused_allowance) = jobs.observe(&self.id, prewarm.max_warm);
        // Every cluster gets every webhook, and only the scale set shows which jobs come to this one.
        own.seen.retain(|_| !settings.multi_cluster);

        for (_, runner) in self.runners.unsettled_mut().filter(|(_, runner)| !runner.is_scored) {
            if let Some(job) = runner.job().filter(|job| !job.inherited) {
                let by_webhook = || jobs.known(JobFilter::Id(job.job.id?)).pop()?.queued_at(calendar);
                if let Some(queued) = by_webhook().or(job.queued_and_assigned_at.map(|(queued, _)| queued)) {
                    own.job_started(runner, queued, job.started_at);
                    runner.is_scored = true;
                }
            } else if let &Phase::Retiring { reason, since, job: None } = runner.phase() {
                // A runner that exited may have had a job that has not been reported yet.
                let is_unused = !matches!(reason, RetireReason::Broken(_));
                own.reports
                    .extend(is_unused.then(|| RunnerReport::Unused { lived: elapsed(runner.created_at, since) }));
                (runner.is_scored, own.has_news) = (is_unused, own.has_news || is_unused);
            }
        }
    }

    /// Works out how many runners to keep warm. Call it after [`Self::estimate_demand`], which gave `demand`.
    pub fn forecast(&mut self, settings: &Settings, demand: &Demand, now: Monotonic) {
        let (prewarm, calendar) = (self.prewarm(settings), self.calendar);
        let own = &mut self.prewarm;
        let Some((forecaster, prewarm)) = own.forecaster.as_mut().zip(prewarm) else { return };
        for SeenJob { event, is_ours, at } in own.seen.drain(..) {
            forecaster.webhook(&event, is_ours, calendar.timestamp(at));
        }
        own.reports.drain(..).for_each(|report| forecaster.runner(report, calendar.timestamp(now)));
        let spare = self.runners.available().count().saturating_sub(demand.waiting.len());
        let forecast = forecaster.forecast(&prewarm, spare, calendar.timestamp(now));
        (own.runners, own.due) = (forecast.warm, Some(calendar.monotonic(forecast.ask_again_at)));
        own.is_paused = settings.mode != Mode::Serving;
    }

    /// How many runners the last forecast wanted warm, and by when to forecast again.
    pub fn last_forecast(&self) -> Option<(usize, Monotonic)> {
        self.prewarm.due.map(|due| (self.prewarm.runners, due))
    }

    pub fn forecast_status(&self) -> Option<ForecastStatus> {
        let mut status = self.prewarm.forecaster.as_ref().filter(|_| self.prewarm.due.is_some())?.status();
        status.warm.retain(|_| !self.prewarm.is_paused);
        Some(status)
    }

    pub fn forecast_has_news(&self) -> bool {
        self.prewarm.has_news
    }

    /// The text that [`Forecaster::load`] reads.
    pub fn save_forecast(&mut self) -> Option<String> {
        self.prewarm.has_news = false;
        self.prewarm.forecaster.as_ref().map(|forecaster| forecaster.save())
    }
}

impl PrewarmState {
    /// GitHub does not say when a runner connected. One that a job waited for shows it by taking that job, and a warm one
    /// is taken to have needed as long as those.
    fn job_started(&mut self, runner: &Runner, queued: Monotonic, started: Monotonic) {
        let running = runner.earliest_online.unwrap_or(started).min(started);
        let mut connect = elapsed(running, started).min(LONGEST_CONNECT);
        if queued <= running && !runner.inherited {
            self.connect_time = Some(self.connect_time.map_or(connect, |usual| (usual * 3 + connect) / 4));
        } else {
            connect = connect.min(self.connect_time.unwrap_or_default());
        }
        let startup = elapsed(runner.created_at, running) + connect;
        self.reports.extend((!runner.inherited).then_some(RunnerReport::Online { startup }));
        let idled = elapsed(running, started).saturating_sub(connect);
        self.reports.push(RunnerReport::TookJob { waited: elapsed(queued, started), idled });
        self.has_news = true;
    }
}
