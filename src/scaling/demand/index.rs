//! Every job that a webhook has reported. A waiting job is in exactly one pool's queue, and any other is archived.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
};

use super::{
    archive::{Archive, with_id},
    observers::Observers,
    queue::{PoolQueue, QueueUpdates},
    tracked::{CheckError, JobCheck, JobKey, TrackedJob, Unverified},
};
use crate::model::{
    Assignment, Delivery, JobEnd, JobEvent, JobFilter, JobId, JobResult, JobState, KnownJob, Monotonic, PoolId,
    RepairKind, Repository, RunId, Signers, elapsed,
};
use crate::scaling::timeouts::OVERTAKEN_FOR;

/// For all pools together. Beyond it new jobs are refused, so that GitHub shows the delivery as failed.
const MAX_PENDING_JOBS: usize = 50_000;
const MAX_OVERTAKEN: usize = 1_000;
const MAX_OTHER_LABEL_SETS: usize = 64;

#[derive(Debug, PartialEq, Eq)]
pub struct IndexFull;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RunProgress {
    pub unfinished: usize,
    pub last_end: Option<Monotonic>,
}

#[derive(Debug, Default)]
pub struct JobIndex {
    pub(super) queues: BTreeMap<PoolId, PoolQueue>,
    /// Which queue each job is in, if it is in one.
    pub(super) pool_of: BTreeMap<JobKey, PoolId>,
    pub(super) archive: Archive,
    /// Assignments that arrived before their job's webhook, kept only where several pools match the job.
    pub(super) early_assignments: VecDeque<(Monotonic, PoolId, Assignment)>,
    pub(super) observers: Observers,
    dirty: BTreeSet<PoolId>,
    /// Not yet given to history.
    finished: Vec<KnownJob>,
    pub last_delivery: Option<Monotonic>,
    /// Jobs whose start was delivered before their `queued`. On a warm runner the two are moments apart, and may cross.
    overtaken: BTreeMap<JobId, (Monotonic, PoolId)>,
}

/// A job that has been taken out of the index to be changed. It must be attached again.
pub(super) struct Detached {
    pub key: JobKey,
    pub job: Box<TrackedJob>,
    pub from: Option<PoolId>,
    /// It counted as demand there, and none of that pool's runners has taken it.
    pub was_demand: bool,
}

impl Detached {
    pub fn new(key: JobKey, job: Box<TrackedJob>) -> Self {
        Self { key, job, from: None, was_demand: false }
    }
}

impl JobIndex {
    pub fn deliver(&mut self, Delivery { event, signers }: Delivery, now: Monotonic) -> Result<(), IndexFull> {
        let (key, is_pending) = (self.find(event.job.id, &signers), event.state.is_pending());
        self.last_delivery = Some(now);
        if key.is_none() && self.archive.has_long_finished(event.job.id, &signers) {
            return Ok(());
        }
        if key.is_none() && is_pending && self.pool_of.len() >= MAX_PENDING_JOBS {
            return Err(IndexFull);
        }
        let runners_pool = self.pool_of_runner(&event, &signers);
        // A re-run's copy of an earlier job names that job's runner, and was never queued.
        let skipped_queued = key.is_none() && !event.job.times.are_of_a_copy();
        // A late `queued` delivery may give the job's newer status, but never its runner.
        if is_pending || event.runner.is_none() {
            self.overtaken.remove(&event.job.id);
        } else if let Some(pool) =
            runners_pool.clone().filter(|_| skipped_queued && self.overtaken.len() < MAX_OVERTAKEN)
        {
            self.overtaken.insert(event.job.id, (now, pool));
        }
        let mut detached = key.and_then(|key| self.detach(key, now)).unwrap_or_else(|| {
            let state = if is_pending { event.state.clone() } else { JobState::Queued };
            Detached::new((event.job.id, signers), Box::new(TrackedJob::new(event.job.clone(), state, now)))
        });
        let job = &mut detached.job;
        job.deliveries = job.deliveries.wrapping_add(1);
        if is_pending && job.is_pending() && job.known.state != event.state {
            job.unverified = Some(Unverified::Conflict);
        }
        let observed =
            (!self.observers.is_empty()).then(|| (Arc::new(event.clone()), detached.key.clone(), runners_pool.clone()));
        self.apply(detached, event, runners_pool, now);
        if let Some((event, key, runners_pool)) = observed {
            let pool = runners_pool.or_else(|| self.pool_of.get(&key).cloned());
            self.tell_observers(&event, &key.1, pool.as_ref(), now);
        }
        Ok(())
    }

    /// Reports the jobs whose `queued` delivery has still not come.
    pub(super) fn report_overtaken(&mut self, now: Monotonic) {
        for (id, (_, pool)) in self.overtaken.extract_if(.., |_, (since, _)| elapsed(*since, now) >= OVERTAKEN_FOR) {
            let detail = "the job started, and no `queued` delivery came; the scale set reported it";
            if let Some(queue) = self.queues.get_mut(&pool) {
                queue.report_repair(RepairKind::MissedWebhook.because(detail).of_job(id));
                self.dirty.insert(pool);
            }
        }
    }

    /// Applies GitHub's answer to a job check.
    pub fn checked(&mut self, check: &JobCheck, answer: Result<JobEvent, CheckError>, now: Monotonic) {
        let Some(mut detached) = self.detach((check.id, check.signers.clone()), now) else { return };
        let job = &mut detached.job;
        job.check_in_flight = false;
        let is_refused = answer == Err(CheckError::Refused);
        let answer = answer.ok().filter(|answer| answer.job.id == check.id);
        let has_moved_on = answer.as_ref().is_some_and(|answer| !answer.state.is_pending());
        if !job.is_pending() || (job.deliveries != check.deliveries && !has_moved_on) {
            return self.reattach(detached, now);
        }
        let unverified = job.unverified.take();
        let Some(event) = answer else {
            // One pod too many is better than a job left waiting.
            if unverified.is_some() {
                job.advance(JobState::Queued, now);
            }
            job.confirmed_queued = job.confirmed_queued.or(is_refused.then_some(false));
            return self.reattach(detached, now);
        };
        let repair = match (unverified, has_moved_on) {
            (Some(Unverified::Restored), _) => None,
            (_, true) => Some(RepairKind::StaleJob.because("GitHub says that it no longer waits; no delivery said so")),
            _ if unverified.is_some() || job.known.state != event.state => {
                let state = if event.state == JobState::Gated { "still awaits approval" } else { "is queued" };
                Some(RepairKind::ApprovalChecked.because(format!("deliveries left it unclear; GitHub says it {state}")))
            }
            _ => None,
        };
        job.may_have_started = false;
        job.confirmed_queued = (unverified.is_none() && event.state == JobState::Queued).then_some(true);
        if let Some((repair, queue)) = repair.zip(detached.from.as_ref().and_then(|pool| self.queues.get_mut(pool))) {
            queue.report_repair(repair.of_job(check.id));
        }
        let runners_pool = self.pool_of_runner(&event, &check.signers);
        self.apply(detached, event, runners_pool, now);
    }

    /// Puts a job from a pool's checkpoint back in its queue, unless a delivery has reported the job since.
    pub fn restore(&mut self, pool: &PoolId, repository: Repository, id: JobId, now: Monotonic) {
        let Some(queue) = self.queues.get(pool) else { return };
        let signers: Signers = [queue.selector.credential.clone()].into();
        if self.pool_of.len() < MAX_PENDING_JOBS && self.find(id, &signers).is_none() {
            let job = Box::new(TrackedJob::restored(repository, id, now));
            self.attach(Detached::new((id, signers), job), Some(pool.clone()), now);
        }
    }

    /// What a new leader needs in order to ask GitHub about the pool's jobs that may still be waiting.
    pub fn jobs_to_checkpoint(&self, pool: &PoolId) -> impl Iterator<Item = (&Repository, JobId)> + use<'_> {
        let jobs = self.queues.get(pool).into_iter().flat_map(PoolQueue::jobs);
        jobs.filter(|job| job.may_be_waiting()).map(|job| (&job.job().repository, job.job().id))
    }

    /// Copies jobs out, for `why` and the dashboard.
    pub fn known(&self, filter: JobFilter) -> Vec<KnownJob> {
        let queued = self.queues.values().flat_map(PoolQueue::jobs);
        let archived = self.archive.iter().map(|(_, job)| job);
        let copy = |job: &TrackedJob| job.known.clone();
        match filter {
            JobFilter::Id(id) => {
                let queued = with_id(&self.pool_of, id).filter_map(|(key, pool)| self.queues.get(pool)?.jobs.get(key));
                queued.map(AsRef::as_ref).chain(self.archive.with_id(id).map(|(_, job)| job)).map(copy).collect()
            }
            JobFilter::Run(run) => {
                queued.chain(archived).filter(|job| job.job().known_run() == Some(run)).map(copy).collect()
            }
            JobFilter::InQueue => queued.map(copy).collect(),
            JobFilter::Unmatched => {
                let mut served_elsewhere = Vec::new();
                for KnownJob { job, runner, pool, .. } in archived.map(|job| &job.known) {
                    let is_new = runner.is_some() && pool.is_none() && !served_elsewhere.contains(&&job.labels);
                    served_elsewhere
                        .extend((is_new && served_elsewhere.len() < MAX_OTHER_LABEL_SETS).then_some(&job.labels));
                }
                let queued = self.archive.iter().map(|(_, job)| job).filter(|job| job.known.state == JobState::Queued);
                queued.filter(|job| !served_elsewhere.contains(&&job.job().labels)).map(copy).collect()
            }
        }
    }

    /// What webhooks have said of these runs. It visits every job, so ask about all runs at once.
    pub fn progress_of(&self, runs: &BTreeSet<RunId>) -> BTreeMap<RunId, RunProgress> {
        let queued = self.queues.values().flat_map(PoolQueue::jobs);
        let mut progress = BTreeMap::<RunId, RunProgress>::new();
        for TrackedJob { known, .. } in queued.chain(self.archive.iter().map(|(_, job)| job)) {
            if runs.contains(&known.job.run) {
                let own = progress.entry(known.job.run).or_default();
                own.unfinished += usize::from(!matches!(known.state, JobState::Completed { .. }));
                own.last_end = own.last_end.max(known.ended_at);
            }
        }
        progress
    }

    /// The pools whose queues have changed since the last call, and so need a reconcile.
    pub fn take_dirty(&mut self) -> BTreeSet<PoolId> {
        std::mem::take(&mut self.dirty)
    }

    /// The jobs whose end has been reported since the last call. A driver must call this, or they pile up.
    pub fn take_finished(&mut self) -> Vec<KnownJob> {
        std::mem::take(&mut self.finished)
    }

    pub(in crate::scaling) fn take_updates(&mut self, pool: &PoolId) -> QueueUpdates {
        self.queues.get_mut(pool).map(|queue| std::mem::take(&mut queue.updates)).unwrap_or_default()
    }

    pub(in crate::scaling) fn queue(&self, pool: &PoolId) -> impl Iterator<Item = (&JobKey, &TrackedJob)> {
        self.queues.get(pool).into_iter().flat_map(|queue| &queue.jobs).map(|(key, job)| (key, job.as_ref()))
    }

    /// The entry for this job that one of these signers may change.
    fn find(&self, id: JobId, signers: &Signers) -> Option<JobKey> {
        let queued = with_id(&self.pool_of, id).map(|(key, _)| key);
        let mut keys = queued.chain(self.archive.with_id(id).map(|(key, _)| key));
        keys.find(|(_, known)| known.iter().any(|signer| signers.contains(signer))).cloned()
    }

    /// The pool of the runner that the event names, if one of these signers is that pool's credential.
    fn pool_of_runner(&self, event: &JobEvent, signers: &Signers) -> Option<PoolId> {
        let pool = event.runner.as_ref()?.0.pool_id()?;
        signers.contains(&self.queues.get(&pool)?.selector.credential).then_some(pool)
    }

    fn apply(&mut self, mut detached: Detached, event: JobEvent, runners_pool: Option<PoolId>, now: Monotonic) {
        // One credential's webhook secret must not change what history says about another credential's runner.
        let names_our_runner =
            (event.runner.iter().filter_map(|(name, _)| name.pool_id())).any(|pool| self.queues.contains_key(&pool));
        let is_for_history =
            matches!(event.state, JobState::Completed { .. }) && names_our_runner == runners_pool.is_some();
        detached.job.advance(event.state, now);
        let known = &mut detached.job.known;
        known.job.update(event.job);
        let ran_in_its_pool = runners_pool.is_some() && runners_pool == detached.from;
        if let Some(runner) = event.runner {
            let is_copy = known.job.times.are_of_a_copy();
            (known.runner, known.pool) = (Some(runner.0.clone()), None);
            if let Some(pool) = runners_pool
                && let Some(queue) = self.queues.get_mut(&pool)
            {
                known.pool = Some(queue.selector.pool.clone());
                if let JobState::Completed { conclusion: Some(conclusion) } = &known.state
                    && let Some(result) = JobResult::from_conclusion(conclusion).filter(|_| !is_copy)
                {
                    let end = JobEnd { result, at: known.job.times.completed };
                    queue.report_end(runner.0.clone(), (&known.job).into(), end);
                }
                if !is_copy {
                    queue.report_start(runner, (&known.job).into());
                }
                if ran_in_its_pool && known.unrunnable {
                    queue.retry_unrunnable(now);
                }
                self.dirty.insert(pool);
            }
        }
        self.finished.extend(is_for_history.then(|| known.clone()));
        detached.was_demand &= !ran_in_its_pool;
        self.reattach(detached, now);
    }

    pub(super) fn detach(&mut self, key: JobKey, now: Monotonic) -> Option<Detached> {
        let Some(from) = self.pool_of.remove(&key) else {
            return self.archive.remove(&key).map(|job| Detached::new(key, job));
        };
        let queue = self.queues.get_mut(&from)?;
        let job = queue.jobs.remove(&key)?;
        let was_demand = job.is_demand(now);
        queue.load = queue.load.saturating_sub(was_demand.into());
        Some(Detached { key, job, from: Some(from), was_demand })
    }

    /// Puts a pending job back in its queue, or chooses one for it. Archives any other job.
    pub(super) fn reattach(&mut self, mut detached: Detached, now: Monotonic) {
        let pool = match detached.job.is_pending() {
            true => detached.from.clone().or_else(|| self.choose_pool(&mut detached, now)),
            false => None,
        };
        self.attach(detached, pool, now);
    }

    /// Puts a job in this pool's queue, or else in the archive.
    pub(super) fn attach(&mut self, detached: Detached, to: Option<PoolId>, now: Monotonic) {
        let Detached { key, mut job, from, was_demand } = detached;
        if let Some((pool, queue)) = from.as_ref().and_then(|from| Some(from).zip(self.queues.get_mut(from))) {
            queue.updates.withdrawn += isize::from(was_demand);
            self.dirty.insert(pool.clone());
        }
        let Some((pool, queue)) = to.and_then(|to| Some(to.clone()).zip(self.queues.get_mut(&to))) else {
            if job.is_pending() {
                job.known.pool = None;
            }
            return self.archive.insert(key, job);
        };
        if from.as_ref() != Some(&pool) {
            (job.since, job.known.unrunnable, job.check_in_flight) = (now, false, false);
            job.known.pool = Some(queue.selector.pool.clone());
        }
        let is_demand = job.is_demand(now);
        queue.load += usize::from(is_demand);
        queue.updates.withdrawn -= isize::from(is_demand);
        queue.jobs.insert(key.clone(), job);
        self.pool_of.insert(key, pool.clone());
        self.dirty.insert(pool);
    }
}
