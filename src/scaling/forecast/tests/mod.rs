//! Drives a forecaster with generated traffic, in a pool that launches and retires as it is told.

mod bounds;
mod parts;
mod pipelines;
mod properties;
mod storage;
mod traffic;

use std::collections::{BTreeMap, VecDeque};

use super::{
    store::{DamagedModel, MAX_MODEL_BYTES},
    *,
};
use crate::model::{Job, JobId, JobResult, JobState, Labels, Repository, RunId, Shortfall};

/// A Monday at midnight. Times in these tests are seconds after it.
const START: i64 = 1_772_409_600;
const MINUTE: i64 = 60;
const HOUR: i64 = 60 * MINUTE;
const DAY: i64 = 24 * HOUR;

fn at(second: i64) -> Timestamp {
    Timestamp::from_second(START + second).unwrap()
}

fn secs(seconds: i64) -> Duration {
    Duration::from_secs(seconds.try_into().unwrap())
}

fn target(seconds: i64) -> Prewarm {
    Prewarm { target_wait: secs(seconds), max_warm: 50, min_runners: 0, unused_allowance: 150 }
}

fn job(id: u64, run: u64, workflow: &str, name: &str) -> Job {
    Job {
        id: JobId(id),
        run: RunId(run),
        repository: Repository::parse("acme/shop").unwrap(),
        enterprise: None,
        name: name.into(),
        workflow: Some(workflow.into()),
        labels: Labels::default(),
        attempt: None,
        times: Default::default(),
    }
}

fn event(job: &Job, state: JobState) -> JobEvent {
    JobEvent { job: job.clone(), state, runner: None }
}

fn ended(conclusion: &str) -> JobState {
    JobState::Completed { conclusion: Some(conclusion.into()) }
}

/// Reports come at the times that the test gives, whether or not the pool had a runner for the job by then.
#[derive(Clone)]
struct World {
    forecaster: Forecaster,
    prewarm: Prewarm,
    startup: i64,
    has_webhooks: bool,
    now: i64,
    run: u64,
    workflow: String,
    jobs: Vec<PastJob>,
    /// By time, and then in the order of adding.
    reports: BTreeMap<(i64, usize), (JobEvent, bool)>,
    /// When each runner without a job was launched, and each waiting job was queued.
    runners: VecDeque<i64>,
    waiting: VecDeque<i64>,
    /// Each with its time.
    answers: Vec<(i64, usize)>,
    waits: Vec<(i64, i64)>,
    idle: Vec<(i64, i64)>,
    unused: Vec<i64>,
}

impl World {
    fn new(prewarm: Prewarm) -> Self {
        Self {
            forecaster: Forecaster::default(),
            prewarm,
            startup: 60,
            has_webhooks: true,
            now: 0,
            run: 1,
            workflow: "CI".into(),
            jobs: Vec::new(),
            reports: BTreeMap::new(),
            runners: VecDeque::new(),
            waiting: VecDeque::new(),
            answers: Vec::new(),
            waits: Vec::new(),
            idle: Vec::new(),
            unused: Vec::new(),
        }
    }

    /// Adds a job to the current run. It starts as soon as it is queued.
    fn add(&mut self, name: &str, is_ours: bool, queued: i64, takes: i64, conclusion: &str) {
        let id = self.jobs.len();
        let job = job(id as u64, self.run, &self.workflow, name);
        let steps = [(queued, JobState::Queued), (queued, JobState::Running), (queued + takes, ended(conclusion))];
        for (step, (time, state)) in steps.into_iter().enumerate() {
            self.reports.insert((time, 3 * id + step), (event(&job, state), is_ours));
        }
        self.jobs.push(PastJob {
            job: (&job).into(),
            is_ours,
            queued_at: at(queued),
            started_at: at(queued),
            completed_at: at(queued + takes),
            conclusion: Some(conclusion.into()),
        });
    }

    /// A job on another runner, as the first of a new run.
    fn build(&mut self, name: &str, queued: i64, takes: i64, conclusion: &str) {
        self.run += 1;
        self.add(name, false, queued, takes, conclusion);
    }

    fn tests(&mut self, count: usize, queued: i64) {
        (0..count).for_each(|shard| self.add(&format!("test ({shard})"), true, queued, 100, "success"));
    }

    /// Runs this many pipelines, one every 20 minutes: a build of five minutes on another runner, and then tests.
    fn pipelines(&mut self, runs: usize, tests: usize) {
        for _ in 0..runs {
            self.build("build", self.now, 300, "success");
            self.tests(tests, self.now + 301);
            self.pass(20 * MINUTE);
        }
    }

    /// Pushes at random times, each of which queues `jobs` at once.
    fn pushes(&mut self, days: i64, jobs: usize, per_hour: impl Fn(i64) -> f64) {
        let mut rng = fastrand::Rng::with_seed(1);
        for second in self.now..self.now + days * DAY {
            if rng.f64() * 3600.0 < per_hour(second) {
                self.run += 1;
                self.tests(jobs, second);
            }
        }
    }

    /// Returns the number of warm runners at the end.
    fn pass(&mut self, seconds: i64) -> usize {
        let end = self.now + seconds;
        loop {
            let forecast = self.reconcile();
            if self.now == end {
                return forecast.warm;
            }
            let report = self.reports.keys().next().map(|(time, _)| *time);
            let online = self.runners.iter().map(|launched| launched + self.startup).find(|time| *time > self.now);
            let next = [report, online].into_iter().flatten().fold(forecast.ask_again_at.as_second() - START, i64::min);
            self.now = next.clamp(self.now + 1, end);
        }
    }

    fn reconcile(&mut self) -> Forecast {
        let (now, startup) = (self.now, self.startup);
        while let Some(entry) = self.reports.first_entry().filter(|entry| entry.key().0 <= now) {
            let (event, is_ours) = entry.remove();
            self.report(&event, is_ours);
        }
        for _ in self.runners.iter().filter(|launched| *launched + startup == now) {
            self.forecaster.runner(RunnerReport::Online { startup: secs(startup) }, at(now));
        }
        while !self.waiting.is_empty()
            && let Some(launched) = self.runners.pop_front_if(|launched| *launched + startup <= now)
        {
            let (waited, idled) = (now - self.waiting.pop_front().unwrap(), now - launched - startup);
            self.forecaster.runner(RunnerReport::TookJob { waited: secs(waited), idled: secs(idled) }, at(now));
            self.waits.push((now, waited));
            self.idle.push((now, idled));
        }
        let spare = self.runners.len().saturating_sub(self.waiting.len());
        let forecast = self.forecaster.forecast(&self.prewarm, spare, at(now));
        self.answers.push((now, forecast.warm));
        let wanted = self.waiting.len() + forecast.warm.max(self.prewarm.min_runners);
        for launched in self.runners.drain(wanted.min(self.runners.len())..) {
            self.forecaster.runner(RunnerReport::Unused { lived: secs(now - launched) }, at(now));
            self.idle.push((now, now - launched));
            self.unused.push(now);
        }
        self.runners.resize(wanted, now);
        forecast
    }

    /// The scale set always reports the pool's own jobs, as it does in a real pool.
    fn report(&mut self, event: &JobEvent, is_ours: bool) {
        if self.has_webhooks {
            self.forecaster.webhook(event, is_ours, at(self.now));
        }
        if is_ours {
            let runner = Some(("runner".into(), None));
            let (change, result) = match &event.state {
                JobState::Queued | JobState::Gated => (Change::Assigned, None),
                JobState::Running => (Change::Started(runner), None),
                state if *state == ended("success") => (Change::Ended(runner), Some(JobResult::Succeeded)),
                JobState::Completed { .. } => (Change::Ended(runner), Some(JobResult::Failed)),
            };
            let (key, job) = (event.job.id.to_string().into(), (&event.job).into());
            self.waiting.extend((change == Change::Assigned).then_some(self.now));
            let assignment = Assignment { key, job, labels: Labels::default(), times: Default::default(), result };
            self.forecaster.scale_set(&assignment, &change, at(self.now));
        }
    }

    fn mean_wait_since(&self, since: i64) -> f64 {
        self.per_job(&self.waits, since)
    }

    fn idle_per_job_since(&self, since: i64) -> f64 {
        self.per_job(&self.idle, since)
    }

    fn per_job(&self, amounts: &[(i64, i64)], since: i64) -> f64 {
        let total: i64 = amounts.iter().filter(|(time, _)| *time >= since).map(|(_, amount)| amount).sum();
        total as f64 / self.waits.iter().filter(|(time, _)| *time >= since).count() as f64
    }

    fn reasons(&self) -> Vec<String> {
        self.forecaster.status().warm.iter().map(ToString::to_string).collect()
    }
}

/// A pool that has seen ten runs of `build` and its eight tests. The next run may start now.
fn trained() -> World {
    let mut world = World::new(target(8));
    world.pipelines(10, 8);
    // Until then the tests of the first run, which nothing announced, count as recent activity.
    world.pass(8 * HOUR);
    world
}
