//! What a pool keeps only for people and monitors. No decision rests on it.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;

use crate::{
    model::{
        Assigned, AssignmentKey, Change, Detail, JobExecution, JobId, PoolKey, Repair, RepairKind, RunnerName,
        SessionEvent, elapsed,
    },
    scaling::plan::{Event, Observed, Worker},
};

/// A pool passes up to twenty times a second, and the detail grows with its runners.
const DETAIL_PAUSE: Duration = Duration::from_millis(500);
const REPAIRS_KEPT: usize = 50;
/// As many as the scale set's view holds.
const ASSIGNMENT_LIMIT: usize = 20_000;

#[derive(Default)]
pub(super) struct Journal {
    pub repair_counts: BTreeMap<RepairKind, u64>,
    pub detail: Arc<Detail>,
    refreshed: Option<Timestamp>,
    repairs: VecDeque<Arc<(Timestamp, Repair)>>,
    assigned: BTreeMap<AssignmentKey, Arc<Assigned>>,
    /// Assignments that runners have taken since the last refresh.
    taken: BTreeMap<RunnerName, Arc<Assigned>>,
}

impl Journal {
    /// The scale set's view keeps only the keys of its assignments. Their names and times are kept here.
    pub fn hear(&mut self, event: &Event, now: Timestamp) {
        let Event::Session(SessionEvent::Polled(batch)) = event else { return };
        for (job, change) in &batch.changes {
            let fresh = || Arc::new(Assigned { job: job.clone(), heard: now });
            match change {
                Change::Assigned if self.assigned.len() < ASSIGNMENT_LIMIT => {
                    self.assigned.entry(job.key.clone()).or_insert_with(fresh);
                }
                Change::Started(Some((runner, _))) | Change::Ended(Some((runner, _)))
                    if self.taken.len() < ASSIGNMENT_LIMIT =>
                {
                    let assigned = self.assigned.remove(&job.key).unwrap_or_else(fresh);
                    self.taken.entry(runner.clone()).or_insert(assigned);
                }
                _ => {}
            }
        }
    }

    pub fn repaired(&mut self, repair: Repair, now: Timestamp) {
        *self.repair_counts.entry(repair.kind).or_default() += 1;
        if self.repairs.len() == REPAIRS_KEPT {
            self.repairs.pop_front();
        }
        self.repairs.push_back(Arc::new((now, repair)));
    }

    pub fn is_due(&self, now: Timestamp) -> bool {
        self.refreshed.is_none_or(|last| elapsed(last, now) >= DETAIL_PAUSE)
    }

    /// Makes the detail anew, and gives the stints of the runners that the pool has forgotten since.
    /// `queued` says when a job that webhooks know of began to wait.
    pub fn refresh(
        &mut self,
        pool: &PoolKey,
        seen: &mut Observed,
        queued: impl Fn(JobId) -> Option<Timestamp>,
        now: Timestamp,
    ) -> Vec<Arc<JobExecution>> {
        let open: BTreeSet<_> = seen.tally().assignments().collect();
        self.assigned.retain(|key, _| open.contains(key));

        let mut totals = self.detail.totals.clone();
        totals.failures.clone_from(seen.failures());
        let mut executions = BTreeMap::new();
        for worker in seen.workers(now) {
            let before = self.detail.executions.get(worker.name);
            let execution = follow(pool, &worker, before, self.taken.get(worker.name).map(AsRef::as_ref), &queued, now);
            totals.jobs_started += u64::from(before.is_none() && !execution.inherited);
            totals.jobs_lost += u64::from(execution.death.is_some() && before.is_none_or(|old| old.death.is_none()));
            if let (Some(queued), None, false) =
                (execution.queued, before.and_then(|old| old.queued), execution.inherited)
            {
                totals.waits.observe(elapsed(queued, execution.started));
            }
            executions.insert(worker.name.clone(), execution);
        }
        let forgotten = self.detail.executions.values().filter(|execution| !executions.contains_key(&execution.runner));
        let forgotten = forgotten.cloned().collect();

        self.taken.clear();
        self.refreshed = Some(now);
        self.detail = Arc::new(Detail {
            runners: seen.roster(now),
            executions,
            assigned: self.assigned.values().cloned().collect(),
            repairs: self.repairs.iter().cloned().collect(),
            totals,
        });
        forgotten
    }
}

/// The stint as it stands now. Most have not changed, and are shared with the last detail.
fn follow(
    pool: &PoolKey,
    worker: &Worker,
    before: Option<&Arc<JobExecution>>,
    assigned: Option<&Assigned>,
    queued: impl Fn(JobId) -> Option<Timestamp>,
    now: Timestamp,
) -> Arc<JobExecution> {
    let is_current = |old: &&Arc<JobExecution>| {
        let has_died_since = worker.death.is_some() && old.death.is_none();
        assigned.is_none() && old.job == *worker.job && old.ended.is_some() == worker.has_ended && !has_died_since
    };
    if let Some(old) = before.filter(is_current) {
        return old.clone();
    }
    let earlier = |field: fn(&JobExecution) -> Option<Timestamp>| before.and_then(|old| field(old));
    // A webhook's time comes first, because only webhooks tell of a wait for approval.
    let queued = earlier(|old| old.queued).or_else(|| queued(worker.job.id?)).or(assigned.map(Assigned::queued));
    Arc::new(JobExecution {
        pool: pool.clone(),
        runner: worker.name.clone(),
        job: worker.job.clone(),
        queued,
        assigned: earlier(|old| old.assigned).or(assigned.map(|assigned| assigned.heard)),
        launched: worker.launched,
        started: worker.started,
        inherited: before.map_or(worker.inherited, |old| old.inherited),
        ended: worker.has_ended.then(|| earlier(|old| old.ended).unwrap_or(now)),
        death: before.and_then(|old| old.death.clone()).or_else(|| worker.death.clone()),
    })
}
