//! One pool's real `scaling` state, between a scale set and a cluster that never fail.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use super::{
    Options,
    figures::{Figures, Tally},
    pools::PoolSpec,
    replay::Replay,
};
use crate::{
    model::{
        Assignment, Batch, Change, Exit, Job, JobRef, JobResult, JobTimes, Labels, ListedRunner, Monotonic, PodFacts,
        PodStage, PoolId, PoolKey, Removal, RunnerId, RunnerList, RunnerName, ScaleSetId, Scope, SessionEvent,
        Statistics, elapsed, later,
    },
    scaling::{Event, JobIndex, Outcome, PodWrite, PoolSelector, PoolState, RunnerAction, SessionAction, Settings},
};

pub const CREDENTIAL: &str = "default";
/// The controller's default `--repair-interval`.
const RESYNC_INTERVAL: Duration = Duration::from_secs(30);
/// The controller reconciles every second. These are enough while only a timeout or a schedule can change anything.
const SURPLUS_TICK: Duration = Duration::from_secs(5);
const SCHEDULE_TICK: Duration = Duration::from_secs(30);
/// A longer queue changes no decision, and would make each reconcile slower.
const BACKLOG_REPORTED: usize = 100;

struct Waiting {
    job: usize,
    assignment: Assignment,
    since: Monotonic,
    is_scored: bool,
}

struct Runner {
    launched: Monotonic,
    is_online: bool,
    job: Option<Assignment>,
}

pub struct FakePool<'a> {
    spec: &'a PoolSpec,
    options: &'a Options,
    state: PoolState,
    settings: Settings,
    rng: fastrand::Rng,
    runners: BTreeMap<RunnerName, Runner>,
    /// Each is oldest first.
    starting: VecDeque<(Monotonic, RunnerName)>,
    idle: VecDeque<RunnerName>,
    waiting: VecDeque<Waiting>,
    /// How many of the waiting jobs the scale set has been assigned, and how many it may have with the running ones.
    assigned: usize,
    capacity: usize,
    changes: Vec<(Assignment, Change)>,
    reconcile_at: Option<Monotonic>,
    resync_at: Option<Monotonic>,
    tally: Tally,
    #[cfg(test)]
    pub launches: Vec<Monotonic>,
}

impl<'a> FakePool<'a> {
    pub fn new(number: usize, spec: &'a PoolSpec, scope: Scope, replay: &'a Replay) -> Self {
        let (options, calendar) = (replay.options, replay.calendar);
        let id = PoolId::from(format!("{number:07}").as_str());
        let selector = PoolSelector {
            pool: PoolKey::new("replay", &id),
            credential: CREDENTIAL.into(),
            scope,
            labels: [&*id].into_iter().collect(),
        };
        let settings = Settings {
            min_runners: spec.min_runners,
            max_runners: spec.max_runners,
            prewarm: spec.prewarm,
            idle_timeout: spec.idle_timeout,
            start_timeout: spec.start_timeout,
            expects_webhooks: options.has_webhooks,
            repair_interval: RESYNC_INTERVAL,
            ..Settings::serving(selector, calendar)
        };
        let mut state = PoolState::new(id, calendar);
        let opened = SessionEvent::Opened { scale_set: ScaleSetId(1), session: "replay".into(), statistics: None };
        state.apply(Event::Session(opened), Monotonic::ZERO);
        state.set_forecaster(Box::default());
        Self {
            spec,
            options,
            state,
            settings,
            rng: fastrand::Rng::with_seed(number as u64),
            runners: BTreeMap::new(),
            starting: VecDeque::new(),
            idle: VecDeque::new(),
            waiting: VecDeque::new(),
            assigned: 0,
            capacity: 0,
            changes: Vec::new(),
            reconcile_at: Some(Monotonic::ZERO),
            resync_at: None,
            tally: Tally { since: calendar.monotonic(replay.score_from), ..Tally::default() },
            #[cfg(test)]
            launches: Vec::new(),
        }
    }

    pub fn labels(&self) -> &Labels {
        &self.settings.selector.labels
    }

    pub fn next_change(&self) -> Option<Monotonic> {
        [self.reconcile_at, self.resync_at, self.starting.front().map(|(online, _)| *online)]
            .into_iter()
            .flatten()
            .min()
    }

    pub fn is_due(&self, now: Monotonic) -> bool {
        self.next_change().is_some_and(|at| at <= now)
    }

    pub fn notice_delivery(&mut self, at: Monotonic) {
        if self.spec.prewarm.is_some() {
            self.reconcile_by(at);
        }
    }

    /// Returns whether a webhook should report it.
    pub fn queue(&mut self, job: usize, described: &Job, is_scored: bool, now: Monotonic) -> bool {
        let assignment = Assignment {
            key: job.to_string().into(),
            job: JobRef { id: None, ..described.into() },
            labels: described.labels.clone(),
            times: JobTimes { created: Some(self.settings.calendar.timestamp(now)), ..Default::default() },
            result: None,
        };
        self.waiting.push_back(Waiting { job, assignment, since: now, is_scored });
        self.reconcile_by(now);
        self.waiting.len() <= self.spec.max_runners + BACKLOG_REPORTED
    }

    /// Brings runners online, assigns jobs up to the capacity, and gives the oldest to the runner that has idled longest.
    pub fn start_next_job(&mut self, now: Monotonic) -> Option<(usize, RunnerName)> {
        while let Some((_, name)) = self.starting.pop_front_if(|(online, _)| *online <= now) {
            self.runners.entry(name.clone()).and_modify(|runner| runner.is_online = true);
            self.pod(&name, PodStage::Running, false, now);
            self.idle.push_back(name);
            self.runners_changed(now);
        }
        while let Some(next) = self.waiting.get(self.assigned).filter(|_| self.assigned + self.busy() < self.capacity) {
            self.changes.push((next.assignment.clone(), Change::Assigned));
            self.assigned += 1;
            self.reconcile_by(now);
        }
        let name = self.idle.pop_front_if(|_| self.assigned > 0)?;
        let (Waiting { job, assignment, since, is_scored }, runner) =
            self.waiting.pop_front().zip(self.runners.get_mut(&name))?;
        self.assigned -= 1;
        self.tally.waits.extend(is_scored.then(|| elapsed(since, now)));
        self.tally.idle_time += self.tally.scored(later(runner.launched, self.options.start_time), now);
        self.changes.push((assignment.clone(), Change::Started(Some((name.clone(), None)))));
        runner.job = Some(assignment);
        self.runners_changed(now);
        Some((job, name))
    }

    pub fn end_job(&mut self, name: &RunnerName, conclusion: Option<&str>, now: Monotonic) {
        let Some(assignment) = self.remove(name, now).and_then(|runner| runner.job) else { return };
        let result = match conclusion {
            None | Some("success" | "neutral") => JobResult::Succeeded,
            Some("cancelled") => JobResult::Cancelled,
            Some(_) => JobResult::Failed,
        };
        self.changes
            .push((Assignment { result: Some(result), ..assignment }, Change::Ended(Some((name.clone(), None)))));
        self.exit(name, true, now);
    }

    pub fn reconcile(&mut self, index: &mut JobIndex, now: Monotonic) {
        if !self.changes.is_empty() {
            let statistics = Some(Statistics { assigned: self.assigned + self.busy(), running: self.busy() });
            let batch = Batch { statistics, changes: std::mem::take(&mut self.changes) };
            self.state.apply(Event::Session(SessionEvent::Polled(batch)), now);
        }
        if self.resync_at.take_if(|at| *at <= now).is_some() {
            self.resync(now);
        }
        if let Some(pool) = &self.spec.scheduled {
            self.settings.min_runners = pool.min_runners_at(self.settings.calendar.timestamp(now));
        }
        let demand = self.state.estimate_demand(index, &self.settings, now);
        self.state.forecast(&self.settings, &demand, now);
        let plan = self.state.next_plan(&self.settings, &demand, None, &mut self.rng, now);
        self.state.take_repairs();
        self.state.take_ended_pods(false, now).for_each(drop);

        let capacity = if let SessionAction::Poll { capacity } = plan.session { capacity } else { 0 };
        // The next launches may have waited for these, or for the capacity.
        let goes_on = !plan.launches.is_empty() || capacity > self.capacity;
        (self.capacity, self.reconcile_at) = (capacity, goes_on.then_some(now));
        plan.launches.into_iter().for_each(|launch| self.launch(launch.name, now));
        plan.runner_actions.into_iter().for_each(|(name, action)| self.carry_out(name, action, now));

        let (forecast, forecast_due) = self.state.last_forecast().unzip();
        let warm = forecast.unwrap_or(0).max(self.settings.min_runners);
        let has_surplus = self.starting.len() + self.idle.len() > self.waiting.len() + warm;
        let ticks = [has_surplus.then_some(SURPLUS_TICK), self.spec.scheduled.as_ref().map(|_| SCHEDULE_TICK)];
        ticks
            .into_iter()
            .flatten()
            .map(|tick| later(now, tick))
            .chain(forecast_due)
            .for_each(|at| self.reconcile_by(at));
        if now >= self.tally.since {
            self.tally.peak_runners = self.tally.peak_runners.max(self.runners.len());
            self.tally.peak_warm = self.tally.peak_warm.max(forecast.unwrap_or(0));
        }
    }

    /// The runners that are left have had no job.
    pub fn finish(mut self, now: Monotonic) -> Figures {
        for runner in self.runners.values() {
            let life = self.tally.scored(runner.launched, now);
            (self.tally.runner_time, self.tally.idle_time) =
                (self.tally.runner_time + life, self.tally.idle_time + life);
        }
        let shortfall = self.state.forecast_status().and_then(|status| status.shortfall);
        self.tally.figures(self.spec, self.options, shortfall)
    }

    fn launch(&mut self, name: RunnerName, now: Monotonic) {
        self.state.apply(Event::Done(name.clone(), Outcome::Launched { id: RunnerId(1), uid: "uid".into() }), now);
        self.pod(&name, PodStage::Pending(None), false, now);
        self.starting.push_back((later(now, self.options.start_time), name.clone()));
        self.runners.insert(name, Runner { launched: now, is_online: false, job: None });
        #[cfg(test)]
        self.launches.push(now);
    }

    fn carry_out(&mut self, name: RunnerName, action: RunnerAction, now: Monotonic) {
        let (exists, is_busy) = self.runners.get(&name).map_or((false, false), |runner| (true, runner.job.is_some()));
        let done = |outcome| Event::Done(name.clone(), outcome);
        match action {
            RunnerAction::MarkBusy { job, .. } => {
                self.state.apply(done(Outcome::Marked { write: PodWrite::marking(&job), refused: None }), now);
                self.pod(&name, PodStage::Running, true, now);
            }
            RunnerAction::Deregister { .. } if exists && !is_busy => {
                self.state.apply(done(Outcome::Deregistered(Some(Removal::Removed))), now);
                self.idle.retain(|own| *own != name);
                self.starting.retain(|(_, own)| *own != name);
                let launched = self.remove(&name, now).map_or(now, |runner| runner.launched);
                self.tally.idle_time += self.tally.scored(launched, now);
                self.tally.unused_runners += usize::from(now >= self.tally.since);
                self.exit(&name, false, now);
            }
            RunnerAction::Deregister { .. } => {
                let removal = if is_busy { Removal::Busy } else { Removal::Gone };
                self.state.apply(done(Outcome::Deregistered(Some(removal))), now);
            }
            RunnerAction::DeletePod { .. } => {
                self.state.apply(done(Outcome::PodWritten(Some(PodWrite::Deleted))), now);
                self.state.apply(Event::PodUnwatched(name), now);
            }
            // The other actions repair faults, and there are none here.
            _ => {}
        }
    }

    fn remove(&mut self, name: &RunnerName, now: Monotonic) -> Option<Runner> {
        let runner = self.runners.remove(name)?;
        self.tally.runner_time += self.tally.scored(runner.launched, now);
        Some(runner)
    }

    fn exit(&mut self, name: &RunnerName, had_job: bool, now: Monotonic) {
        self.pod(name, PodStage::Exited(Exit { code: Some(0), detail: "".into(), refusal: None }), had_job, now);
        self.reconcile_by(now);
    }

    fn pod(&mut self, name: &RunnerName, stage: PodStage, is_busy: bool, now: Monotonic) {
        let pod = PodFacts { marked_busy: is_busy, protected: is_busy, ..PodFacts::plain(name, stage) };
        self.state.apply(Event::Pod(pod), now);
    }

    /// A list that would say nothing new is left out.
    fn runners_changed(&mut self, now: Monotonic) {
        let interval = RESYNC_INTERVAL.as_secs();
        let next = (elapsed(Monotonic::ZERO, now).as_secs() / interval + 1) * interval;
        self.resync_at.get_or_insert(later(Monotonic::ZERO, Duration::from_secs(next)));
        self.reconcile_by(now);
    }

    fn resync(&mut self, now: Monotonic) {
        let listed = self.runners.iter().map(|(name, runner)| ListedRunner {
            id: RunnerId(1),
            name: name.clone(),
            online: runner.is_online,
            busy: runner.job.is_some(),
            version: None,
        });
        self.state.apply(Event::RunnersListed(RunnerList { asked: now, runners: listed.collect() }), now);
    }

    fn busy(&self) -> usize {
        self.runners.len() - self.starting.len() - self.idle.len()
    }

    fn reconcile_by(&mut self, at: Monotonic) {
        self.reconcile_at = Some(self.reconcile_at.map_or(at, |earlier| earlier.min(at)));
    }
}
