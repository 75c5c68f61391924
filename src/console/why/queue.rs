//! Merges the two sources' waiting jobs into one list for people to read.
//!
//! The sources share no job id, so jobs are paired by workflow run and name. A wrong pair never makes a run look larger
//! than either source says. Scaling does not use this list.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use crate::model::{
    Calendar, JobExecution, JobRef, JobState, KnownJob, Monotonic, Position, QueuedJob, RunId, Snapshot, earlier,
};

/// How far a snapshot's list of assignments can lag behind its counts.
const DETAIL_LAG: Duration = Duration::from_secs(2);

pub(super) fn merge(pool: &Snapshot, mut jobs: Vec<KnownJob>, calendar: Calendar, now: Monotonic) -> Vec<QueuedJob> {
    let mut assignments = Assignments::default();
    for assigned in &pool.detail.assigned {
        assignments.0.entry(assigned.job.run).or_default().push_back(assigned);
    }
    // Each source still lists a job as waiting if only the other has seen a runner take it.
    let mut unreported = BTreeMap::<RunId, Vec<&JobExecution>>::new();
    for execution in pool.detail.executions.values() {
        let Some(run) = execution.job.run else { continue };
        if execution.assigned_at.is_none() {
            assignments.take_named(&execution.job).or_else(|| assignments.take_any(&execution.job));
        }
        if execution.job.id.is_none() {
            unreported.entry(run).or_default().push(execution);
        }
    }
    jobs.retain(|known| {
        let Some(executions) = unreported.get_mut(&known.job.run) else { return true };
        executions.extract_if(.., |execution| is_execution_of(execution, known, calendar)).next().is_none()
    });

    let mut queue: Vec<_> = jobs.iter().map(|job| QueuedJob::from_known(job, calendar, now)).collect();
    for take in [Assignments::take_named, Assignments::take_any] {
        for queued in queue.iter_mut().filter(|job| job.position != Position::Gated && job.assigned_at.is_none()) {
            if let Some(assigned) = take(&mut assignments, &queued.job) {
                (queued.assigned_at, queued.position) = (assigned.assigned_at, assigned.position);
            }
        }
    }
    queue.extend(assignments.0.into_values().flatten().cloned());

    // GitHub's count may include jobs that neither source has described.
    let waiting = || queue.iter().filter(|job| job.position != Position::Gated);
    let unnamed = pool.sources.scale_set.saturating_sub(waiting().count());
    let oldest_named = waiting().map(|job| earlier(job.since, DETAIL_LAG)).min();
    let since = pool.oldest_job.filter(|oldest| oldest_named.is_none_or(|named| *oldest < named)).unwrap_or(now);
    queue.extend(std::iter::repeat_n(QueuedJob { since, assigned_at: Some(since), ..QueuedJob::default() }, unnamed));

    queue.sort_by_key(|job| (job.position, job.assigned_at.is_none(), job.since));
    for (index, job) in queue.iter_mut().enumerate() {
        if let Position::Behind(ahead) = &mut job.position {
            *ahead = index;
        }
    }
    queue
}

/// Whether the scale set says that this runner took the job, although no webhook has.
///
/// A re-run has the same run and name, so the times are compared too.
pub(super) fn is_execution_of(execution: &JobExecution, known: &KnownJob, calendar: Calendar) -> bool {
    execution.job.id.is_none()
        && execution.job.run == Some(known.job.run)
        && execution.job.name.as_ref() == Some(&known.job.name)
        && known.state == JobState::Queued
        && known.queued_at(calendar).is_some_and(|queued| queued <= execution.started_at)
}

#[derive(Default)]
struct Assignments<'a>(BTreeMap<Option<RunId>, VecDeque<&'a QueuedJob>>);

impl<'a> Assignments<'a> {
    fn take_named(&mut self, job: &JobRef) -> Option<&'a QueuedJob> {
        let run = self.0.get_mut(&job.run)?;
        run.remove(run.iter().position(|assigned| job.name.is_some() && assigned.job.name == job.name)?)
    }

    fn take_any(&mut self, job: &JobRef) -> Option<&'a QueuedJob> {
        self.0.get_mut(&job.run)?.pop_front()
    }
}
