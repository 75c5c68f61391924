//! The queued and gated jobs that one pool counts.

use std::collections::BTreeMap;

use super::tracked::{JobKey, TrackedJob};
use crate::model::{
    CredentialName, JobEnd, JobId, JobRef, JobState, Labels, Monotonic, PoolKey, Repair, RunnerName, RunnerRef, Scope,
};

/// Updates are taken on every reconcile, so only a flood reaches this. The scale set reports the same starts too.
const MAX_UPDATES: usize = 10_000;

/// Which jobs a pool takes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PoolSelector {
    pub pool: PoolKey,
    pub credential: CredentialName,
    pub scope: Scope,
    pub labels: Labels,
}

impl PoolSelector {
    pub(super) fn matches(&self, (_, signers): &JobKey, job: &TrackedJob) -> bool {
        self.labels.satisfy(&job.job().labels) && self.scope.includes(job.job()) && signers.contains(&self.credential)
    }
}

/// What webhooks and job checks have shown since the pool's last reconcile.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct QueueUpdates {
    /// Runners of the pool that have taken a job.
    pub started: Vec<(RunnerRef, JobRef)>,
    /// Those whose job has ended.
    pub ended: Vec<(RunnerName, JobRef, JobEnd)>,
    pub repairs: Vec<Repair>,
    /// The number of jobs that stopped waiting without using one of the pool's runners, minus the number that arrived.
    pub withdrawn: isize,
}

#[derive(Debug)]
pub struct PoolQueue {
    pub selector: PoolSelector,
    /// Slots without a job. Zero while the pool is drained or blocked.
    pub room: usize,
    /// Ids rise with time, so the oldest jobs come first.
    pub jobs: BTreeMap<JobKey, Box<TrackedJob>>,
    /// How many of the jobs count as demand. It is recounted on every reconcile, and adjusted in between.
    pub load: usize,
    /// The highest id among the jobs that the pool's runners have taken.
    pub newest_started: Option<JobId>,
    pub updates: QueueUpdates,
}

impl PoolQueue {
    pub fn new(selector: PoolSelector, room: usize) -> Self {
        Self { selector, room, jobs: BTreeMap::new(), load: 0, newest_started: None, updates: QueueUpdates::default() }
    }

    pub fn jobs(&self) -> impl Iterator<Item = &TrackedJob> {
        self.jobs.values().map(AsRef::as_ref)
    }

    pub fn has_room(&self) -> bool {
        self.load < self.room
    }

    pub fn report_repair(&mut self, repair: Repair) {
        if self.updates.repairs.len() < MAX_UPDATES {
            self.updates.repairs.push(repair);
        }
    }

    pub fn report_start(&mut self, runner: RunnerRef, job: JobRef) {
        self.newest_started = self.newest_started.max(job.id);
        if self.updates.started.len() < MAX_UPDATES {
            self.updates.started.push((runner, job));
        }
    }

    pub fn report_end(&mut self, runner: RunnerName, job: JobRef, end: JobEnd) {
        if self.updates.ended.len() < MAX_UPDATES {
            self.updates.ended.push((runner, job, end));
        }
    }

    /// A runner took this job and no webhook said so. Marks the queued jobs that may be it, to ask GitHub about them.
    pub fn mark_may_have_started(&mut self, started: &JobRef) {
        let in_run = |job: &TrackedJob| !job.may_have_started && started.run == Some(job.job().run);
        let has_name = |job: &TrackedJob| in_run(job) && started.name.as_ref() == Some(&job.job().name);
        let any_has_name = self.jobs().any(has_name);
        let candidates = self.jobs.values_mut().filter(|job| match started.run {
            Some(_) if any_has_name => has_name(job),
            Some(_) => in_run(job),
            None => !job.may_have_started && job.known.state == JobState::Queued,
        });
        // If even the run is unknown, the oldest job is the likeliest.
        for job in candidates.take(if started.run.is_some() { usize::MAX } else { 1 }) {
            (job.may_have_started, job.last_check, job.confirmed_queued) = (true, None, None);
        }
    }

    /// A job that was marked unrunnable has started here after all, so the others count as demand again.
    pub fn retry_unrunnable(&mut self, now: Monotonic) {
        for job in self.jobs.values_mut().filter(|job| job.known.unrunnable) {
            (job.known.unrunnable, job.since) = (false, now);
            job.unrunnable_in.clear();
        }
    }
}
