//! The lists of runners, jobs and repairs in a pool's snapshot, and the totals for metrics.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
};

use crate::{
    model::{
        Detail, Histogram, JobExecution, JobId, JobRef, Monotonic, PoolKey, Repair, RepairKind, RunnerName,
        RunnerState, RunnerSummary, elapsed,
        prices::{Resources, in_priced_unit},
    },
    scaling::{
        state::{PoolState, Runner, RunnerJob},
        timeouts::{DETAIL_INTERVAL, MISSED_WEBHOOK_AFTER},
    },
};

const REPAIRS_KEPT: usize = 50;
const REFUSALS_KEPT: usize = 100;

#[derive(Default)]
pub struct Reporter {
    pub repair_counts: BTreeMap<RepairKind, u64>,
    pub detail: Arc<Detail>,
    refreshed_at: Option<Monotonic>,
    repaired_at: BTreeMap<RepairKind, Monotonic>,
    repairs: VecDeque<Arc<(Monotonic, Repair)>>,
    /// When the last job started that a webhook reported, and the last that none reported in time.
    last_reported_start: Option<Monotonic>,
    last_unreported_start: Option<Monotonic>,
}

impl Reporter {
    pub fn record_repair(&mut self, repair: Repair, now: Monotonic) {
        *self.repair_counts.entry(repair.kind).or_default() += 1;
        self.repaired_at.insert(repair.kind, now);
        if self.repairs.len() == REPAIRS_KEPT {
            self.repairs.pop_front();
        }
        self.repairs.push_back(Arc::new((now, repair)));
    }

    pub fn last_repair(&self, kinds: &[RepairKind]) -> Option<Monotonic> {
        kinds.iter().filter_map(|kind| self.repaired_at.get(kind)).max().copied()
    }

    pub fn is_due(&self, now: Monotonic) -> bool {
        self.refreshed_at.is_none_or(|last| elapsed(last, now) >= DETAIL_INTERVAL)
    }

    /// Rebuilds the detail.
    ///
    /// `queued_at` says when a job that webhooks know of began to wait.
    pub fn refresh(
        &mut self,
        pool: &PoolKey,
        state: &PoolState,
        queued_at: impl Fn(JobId) -> Option<Monotonic>,
        now: Monotonic,
    ) {
        let mut totals = self.detail.totals.clone();
        totals.failures.clone_from(&state.launches.failures);
        let (mut executions, mut refused) = (BTreeMap::new(), self.detail.refused.clone());
        for (name, runner) in state.runners.all() {
            let Some(job) = runner.job() else { continue };
            let before = self.detail.executions.get(name);
            let execution = execution((pool, name), runner, job, before, &queued_at);
            totals.jobs_started += u64::from(before.is_none() && !execution.inherited);
            let is_new_refusal = execution.refusal.is_some() && before.is_none_or(|old| old.refusal.is_none());
            totals.jobs_refused += u64::from(is_new_refusal);
            // A source may name the job only after its refusal.
            match execution.refusal.as_ref().and_then(|_| refused.iter_mut().find(|old| old.runner == *name)) {
                Some(old) => *old = execution.clone(),
                None => refused.extend(is_new_refusal.then(|| execution.clone())),
            }
            let is_new_end = !execution.inherited && before.is_none_or(|old| old.ended_at.is_none());
            if let Some(ended_at) = execution.ended_at.filter(|_| is_new_end) {
                totals.durations.observe(Histogram::DURATIONS, elapsed(execution.started_at, ended_at));
            }
            let is_new_wait = !execution.inherited && before.is_none_or(|old| old.queued_at.is_none());
            if let Some(queued_at) = execution.queued_at.filter(|_| is_new_wait) {
                totals.waits.observe(Histogram::WAITS, elapsed(queued_at, execution.started_at));
            }
            // The scale set gives no job id, so a job that has one was reported by a webhook.
            if execution.job.id.is_some() {
                self.last_reported_start = self.last_reported_start.max(Some(execution.started_at));
            } else if elapsed(execution.started_at, now) >= MISSED_WEBHOOK_AFTER {
                self.last_unreported_start = self.last_unreported_start.max(Some(execution.started_at));
            }
            executions.insert(name.clone(), execution);
        }
        refused.drain(..refused.len().saturating_sub(REFUSALS_KEPT));
        totals.requested.set_requests(requests_by_state(state, now), now);

        let live = state.runners.all().filter(|(_, runner)| runner.holds_slot(now));
        let mut runners: Vec<_> = live.map(|(name, runner)| summary(name, runner)).collect();
        runners.sort_by(|one, other| one.name.cmp(&other.name));
        self.refreshed_at = Some(now);
        self.detail = Arc::new(Detail {
            runners,
            executions,
            assigned: state.demand.scale_set.announced().cloned().collect(),
            repairs: self.repairs.iter().cloned().collect(),
            refused,
            revisions: state.revisions(now),
            current_revision: state.revision.clone(),
            new_revision: state.rollout.settings.as_ref().map(|rollout| rollout.revision.clone()),
            totals,
            forecast: state.forecast_status(),
            webhooks_silent: self.last_unreported_start > self.last_reported_start,
        });
    }
}

fn requests_by_state(state: &PoolState, now: Monotonic) -> BTreeMap<RunnerState, Resources> {
    let mut totals = BTreeMap::<RunnerState, Resources>::new();
    for (_, runner) in state.runners.all().filter(|(_, runner)| runner.holds_slot(now)) {
        let job_pods = runner.job_pods.values().filter(|pod| pod.ended.is_none()).map(|pod| &pod.requests);
        let Resources(total) = totals.entry(state_since(runner).0).or_default();
        for (resource, amount) in runner.facts().map(|pod| &*pod.usage.requests).into_iter().chain(job_pods).flatten() {
            match total.get_mut(resource) {
                Some(total) => *total += in_priced_unit(resource, *amount),
                None => drop(total.insert(resource.clone(), in_priced_unit(resource, *amount))),
            }
        }
    }
    totals
}

fn state_since(runner: &Runner) -> (RunnerState, Monotonic) {
    match (runner.job(), runner.stopping_since(), runner.online_at) {
        (Some(job), ..) => (RunnerState::Busy, job.started_at),
        (None, Some(since), _) => (RunnerState::Stopping, since),
        (None, None, Some(since)) => (RunnerState::Idle, since),
        (None, None, None) => (RunnerState::Starting, runner.created_at),
    }
}

fn summary(name: &RunnerName, runner: &Runner) -> RunnerSummary {
    let (state, since) = state_since(runner);
    let pending_message = runner.pending_reason().map(|(reason, _)| reason.message().clone());
    RunnerSummary { name: name.clone(), state, since, pending_message }
}

/// Most executions have not changed since the last refresh, and are shared with it.
fn execution(
    (pool, name): (&PoolKey, &RunnerName),
    runner: &Runner,
    job: &RunnerJob,
    before: Option<&Arc<JobExecution>>,
    queued_at: impl Fn(JobId) -> Option<Monotonic>,
) -> Arc<JobExecution> {
    let refusal = runner.refusal().or(before.and_then(|old| old.refusal.as_ref())).cloned();
    let (ended_at, lost) = (job.stopped_at, job.lost.clone());
    let (queued_by_scale_set, assigned_at) = job.queued_and_assigned_at.unzip();
    let is_current = |old: &&Arc<JobExecution>| {
        (&old.job, old.assigned_at, old.ended_at, &old.lost) == (&job.job, assigned_at, ended_at, &lost)
            && old.refusal == refusal
    };
    if let Some(old) = before.filter(is_current) {
        return old.clone();
    }
    Arc::new(JobExecution {
        pool: pool.clone(),
        runner: name.clone(),
        job: job.job.clone(),
        // A webhook's time is preferred, because only webhooks show a wait for approval.
        queued_at: before.and_then(|old| old.queued_at).or_else(|| queued_at(job.job.id?)).or(queued_by_scale_set),
        assigned_at,
        launched_at: Some(runner.created_at),
        started_at: job.started_at,
        inherited: before.map_or(runner.inherited && job.job == JobRef::default(), |old| old.inherited),
        ended_at,
        lost,
        refusal,
    })
}
