//! Plays a trace's jobs in the order of a virtual clock, as GitHub would. It reads no job before that is queued.

use std::{cmp::Reverse, collections::BinaryHeap, time::Duration};

use jiff::Timestamp;

use super::{
    Options,
    fake_pool::{CREDENTIAL, FakePool},
    figures::Figures,
    pools::{self, PoolSpec},
    trace::Trace,
};
use crate::{
    model::{
        Calendar, Delivery, Diagnostic, Job, JobEvent, JobId, JobState, Labels, Monotonic, Repository, RunId,
        RunnerName, Scope, Signers, earlier, elapsed, later,
    },
    scaling::JobIndex,
    tools::diagnostic,
};

/// The pools and the jobs are all in one enterprise, since only labels decide where a job goes.
const ENTERPRISE: &str = "replay";
/// How soon the controller sees a delivery about another runner's job.
const TICK: Duration = Duration::from_secs(1);
/// Jobs with no run each get one of their own, beyond any that GitHub has.
const FIRST_MADE_UP_RUN: u64 = 1 << 62;

pub struct Replay<'a> {
    trace: &'a Trace,
    pub options: &'a Options,
    /// By job.
    pool_of: Vec<Option<usize>>,
    /// By pool.
    scopes: Vec<Scope>,
    pub calendar: Calendar,
    pub score_from: Timestamp,
}

pub struct Outcome {
    pub pools: Vec<Figures>,
    pub until: Timestamp,
    /// When each runner was launched.
    #[cfg(test)]
    pub launches: Vec<Timestamp>,
}

/// Those of one instant happen in this order. The number is a job's index.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Step {
    End(usize, Option<RunnerName>),
    Queue(usize),
    StartElsewhere(usize),
}

struct World<'a> {
    replay: &'a Replay<'a>,
    pools: Vec<FakePool<'a>>,
    index: JobIndex,
    agenda: BinaryHeap<Reverse<(Monotonic, Step)>>,
    signers: Signers,
    has_forecasts: bool,
    now: Monotonic,
    /// The jobs that have not been queued yet, and the pools' jobs that have not ended.
    unfinished: usize,
}

impl<'a> Replay<'a> {
    pub fn new(trace: &'a Trace, pools: &[PoolSpec], options: &'a Options) -> Result<Self, Diagnostic> {
        let pool_of = Vec::from_iter(trace.jobs.iter().map(|job| pools::choose(pools, job)));
        let [first, last] =
            [trace.jobs.first(), trace.jobs.last()].map(|job| job.map(|job| job.queued).unwrap_or_default());
        if pool_of.iter().all(Option::is_none) {
            let common = PoolSpec::for_each_label_set(trace).into_iter().take(5).map(|pool| format!("`{}`", pool.name));
            let message =
                format!("no pool matches any job; their commonest labels are {}", Vec::from_iter(common).join(", "));
            return Err(diagnostic(message, "give a pool those labels and a maxRunners above 0, or leave out --pools"));
        }
        if let Some(from) = options.score_from.filter(|from| *from > last) {
            let message = format!("--score-from {from} is after the last job was queued");
            return Err(diagnostic(message, format!("give a time between {first} and {last}")));
        }
        // The pools begin early enough for `minRunners` to be online.
        let calendar = Calendar { epoch: earlier(first, options.start_time) };
        // Pools share a limit only if they have the same host, and nothing else looks at that.
        let scopes =
            (0..pools.len()).map(|host| format!("https://{host}.example/enterprises/{ENTERPRISE}").parse::<Scope>());
        let scopes =
            scopes.collect::<Result<_, _>>().map_err(|why| diagnostic(why.to_string(), "report this as a bug"))?;
        Ok(Self {
            trace,
            options,
            pool_of,
            scopes,
            calendar,
            score_from: options.score_from.map_or(first, |from| from.max(first)),
        })
    }

    fn scope_of(&self, pool: usize, pools: &[PoolSpec]) -> Scope {
        let url = |pool: usize| pools[pool].written.as_ref().map(|own| &own.github.scope);
        let first = (0..pool).find(|other| !pools[pool].is_alone && url(*other) == url(pool));
        self.scopes[first.unwrap_or(pool)].clone()
    }

    pub fn jobs_of_no_pool(&self) -> usize {
        self.pool_of.iter().filter(|pool| pool.is_none()).count()
    }

    pub fn recorded_mean_wait(&self, pool: usize) -> Option<f64> {
        let own = self
            .trace
            .jobs
            .iter()
            .zip(&self.pool_of)
            .filter(|(job, own)| **own == Some(pool) && job.queued >= self.score_from);
        let waits = Vec::from_iter(own.map(|(job, _)| elapsed(job.queued, job.started).as_secs_f64()));
        (!waits.is_empty()).then(|| waits.iter().sum::<f64>() / waits.len() as f64)
    }

    /// `pools` are those that [`Self::new`] was given, with any settings.
    pub fn run(&self, pools: &[PoolSpec], progress: &dyn Fn(u64, u64)) -> Outcome {
        let jobs = &self.trace.jobs;
        let first_jobs = jobs.iter().enumerate().filter(|(_, job)| !job.is_follower);
        let total = jobs.len() + self.pool_of.iter().flatten().count();
        let mut world = World {
            replay: self,
            pools: (0..).zip(pools).map(|(n, pool)| FakePool::new(n, pool, self.scope_of(n, pools), self)).collect(),
            index: JobIndex::default(),
            agenda: first_jobs
                .map(|(job, own)| Reverse((self.calendar.monotonic(own.queued), Step::Queue(job))))
                .collect(),
            signers: [CREDENTIAL.into()].into(),
            has_forecasts: pools.iter().any(|pool| pool.prewarm.is_some()),
            now: Monotonic::ZERO,
            unfinished: total,
        };
        let mut reported = 0;
        while world.unfinished > 0 && world.advance() {
            let done = (total - world.unfinished) * jobs.len() / total;
            if done >= reported + 5_000 {
                progress(done as u64, jobs.len() as u64);
                reported = done;
            }
        }
        Outcome {
            #[cfg(test)]
            launches: world
                .pools
                .iter()
                .flat_map(|pool| &pool.launches)
                .map(|at| self.calendar.timestamp(*at))
                .collect(),
            until: self.calendar.timestamp(world.now),
            pools: world.pools.into_iter().map(|pool| pool.finish(world.now)).collect(),
        }
    }
}

impl World<'_> {
    /// Moves to the next instant at which anything happens. Returns false if there is none.
    fn advance(&mut self) -> bool {
        let next_step = self.agenda.peek().map(|Reverse((at, _))| *at);
        let Some(now) = self.pools.iter().filter_map(FakePool::next_change).chain(next_step).min() else {
            return false;
        };
        self.now = now;
        while self.agenda.peek().is_some_and(|Reverse((at, _))| *at <= now) {
            self.agenda.pop().into_iter().for_each(|Reverse((_, step))| self.take(step));
        }
        for pool in 0..self.pools.len() {
            while let Some((job, runner)) = self.pools[pool].start_next_job(now) {
                self.start(job, Some(runner));
            }
        }
        for pool in self.pools.iter_mut().filter(|pool| pool.is_due(now)) {
            pool.reconcile(&mut self.index, now);
        }
        self.index.take_finished();
        true
    }

    fn take(&mut self, step: Step) {
        let Replay { trace, pool_of, score_from, .. } = self.replay;
        match step {
            Step::Queue(job) => {
                let own = &trace.jobs[job];
                self.unfinished -= 1;
                let Some(pool) = pool_of[job] else {
                    self.schedule(elapsed(own.queued, own.started), Step::StartElsewhere(job));
                    return self.deliver(job, JobState::Queued, None);
                };
                let described = self.describe(job);
                if self.pools[pool].queue(job, &described, own.queued >= *score_from, self.now) {
                    self.deliver(job, JobState::Queued, None);
                }
            }
            Step::StartElsewhere(job) => self.start(job, None),
            Step::End(job, runner) => {
                let own = &trace.jobs[job];
                if let Some((pool, runner)) = pool_of[job].zip(runner.as_ref()) {
                    self.pools[pool].end_job(runner, own.conclusion.as_deref(), self.now);
                    self.unfinished -= 1;
                }
                self.deliver(job, JobState::Completed { conclusion: own.conclusion.clone() }, runner);
                own.followers.iter().for_each(|(follower, gap)| self.schedule(*gap, Step::Queue(*follower)));
            }
        }
    }

    fn start(&mut self, job: usize, runner: Option<RunnerName>) {
        let own = &self.replay.trace.jobs[job];
        self.deliver(job, JobState::Running, runner.clone());
        self.schedule(elapsed(own.started, own.ended), Step::End(job, runner));
    }

    fn schedule(&mut self, after: Duration, step: Step) {
        self.agenda.push(Reverse((later(self.now, after), step)));
    }

    fn deliver(&mut self, job: usize, state: JobState, runner: Option<RunnerName>) {
        // Only a forecast looks at the jobs of other runners.
        if self.replay.options.has_webhooks && (self.has_forecasts || self.replay.pool_of[job].is_some()) {
            let event = JobEvent { job: self.describe(job), state, runner: runner.map(|name| (name, None)) };
            self.index.deliver(Delivery { event, signers: self.signers.clone() }, self.now).ok();
            self.pools.iter_mut().for_each(|pool| pool.notice_delivery(later(self.now, TICK)));
        }
    }

    /// Its labels are those of the pool that was chosen for it, so that `scaling` makes the same choice.
    fn describe(&self, job: usize) -> Job {
        let own = &self.replay.trace.jobs[job];
        Job {
            id: JobId(job as u64 + 1),
            run: own.run.unwrap_or(RunId(FIRST_MADE_UP_RUN + job as u64)),
            repository: own
                .repository
                .clone()
                .unwrap_or(Repository { owner: "unknown".into(), name: "unknown".into() }),
            enterprise: Some(ENTERPRISE.into()),
            name: own.name.clone(),
            workflow: own.workflow.clone(),
            labels: self.replay.pool_of[job].map_or_else(Labels::default, |pool| self.pools[pool].labels().clone()),
            attempt: None,
            times: Default::default(),
        }
    }
}
