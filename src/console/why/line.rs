//! A pool's waiting jobs as one list.
//!
//! The views share no job id, so they are paired here by run and name. That is good enough to read, and a wrong
//! pair never makes a run look larger than either view says. Demand is reckoned without it.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;

use crate::model::{Assigned, JobExecution, JobRef, JobState, KnownJob, Labels, RunId, Snapshot, earlier};

/// The count runs this far ahead of the listed assignments.
const DETAIL_LAG: Duration = Duration::from_secs(2);

#[derive(Clone, Debug)]
pub struct Waiter {
    /// Empty for a job that only the scale set's count shows.
    pub job: JobRef,
    pub labels: Labels,
    pub since: Timestamp,
    /// When the scale set reported it.
    pub assigned: Option<Timestamp>,
    pub(super) standing: Standing,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Standing {
    InLine { ahead: usize },
    SetAside,
    Gated,
}

pub(super) fn form(pool: &Snapshot, mut jobs: Vec<KnownJob>, now: Timestamp) -> Vec<Waiter> {
    let mut assignments = Assignments::default();
    for assigned in &pool.detail.assigned {
        assignments.0.entry(assigned.job.run).or_default().push_back(assigned);
    }
    // Each view still lists a job that only the other has seen a runner take.
    let mut unreported = BTreeMap::<RunId, Vec<&JobExecution>>::new();
    for (run, execution) in
        pool.detail.executions.values().filter_map(|execution| Some((execution.job.run?, execution)))
    {
        if execution.assigned.is_none() {
            assignments.take_named(&execution.job).or_else(|| assignments.take_any(&execution.job));
        }
        if execution.job.id.is_none() {
            unreported.entry(run).or_default().push(execution);
        }
    }
    jobs.retain(|known| {
        let Some(executions) = unreported.get_mut(&known.job.run) else { return true };
        executions.extract_if(.., |execution| has_taken(execution, known)).next().is_none()
    });

    let mut line: Vec<_> = jobs.iter().map(|job| Waiter::reported(job, now)).collect();
    for take in [Assignments::take_named, Assignments::take_any] {
        for waiter in line.iter_mut().filter(|waiter| waiter.standing != Standing::Gated && waiter.assigned.is_none()) {
            if let Some(assigned) = take(&mut assignments, &waiter.job) {
                (waiter.assigned, waiter.standing) = (Some(assigned.heard), Standing::InLine { ahead: 0 });
            }
        }
    }
    line.extend(assignments.0.into_values().flatten().map(|assigned| Waiter::assigned(assigned)));

    let queued = || line.iter().filter(|waiter| waiter.standing != Standing::Gated);
    let unnamed = pool.views.scale_set.saturating_sub(queued().count());
    let oldest_named = queued().map(|waiter| earlier(waiter.since, DETAIL_LAG)).min();
    let since = pool.oldest.filter(|oldest| oldest_named.is_none_or(|named| *oldest < named)).unwrap_or(now);
    line.extend(std::iter::repeat_n(Waiter::counted(since), unnamed));

    line.sort_by_key(|waiter| (waiter.standing, waiter.assigned.is_none(), waiter.since));
    for (place, waiter) in line.iter_mut().enumerate() {
        if let Standing::InLine { ahead } = &mut waiter.standing {
            *ahead = place;
        }
    }
    line
}

/// Whether the scale set says that this runner took the job, though no webhook has. A re-run has the same run and name.
pub(super) fn has_taken(execution: &JobExecution, known: &KnownJob) -> bool {
    execution.job.id.is_none()
        && execution.job.run == Some(known.job.run)
        && execution.job.name.as_ref() == Some(&known.job.name)
        && known.state == JobState::Queued
        && known.queued().is_some_and(|queued| queued <= execution.started)
}

#[derive(Default)]
struct Assignments<'a>(BTreeMap<Option<RunId>, VecDeque<&'a Arc<Assigned>>>);

impl<'a> Assignments<'a> {
    fn take_named(&mut self, job: &JobRef) -> Option<&'a Arc<Assigned>> {
        let run = self.0.get_mut(&job.run)?;
        run.remove(run.iter().position(|assigned| Some(&assigned.job.name) == job.name.as_ref())?)
    }

    fn take_any(&mut self, job: &JobRef) -> Option<&'a Arc<Assigned>> {
        self.0.get_mut(&job.run)?.pop_front()
    }
}

impl Waiter {
    pub(super) fn reported(known: &KnownJob, now: Timestamp) -> Self {
        let standing = match known.state {
            JobState::Gated => Standing::Gated,
            _ if known.set_aside => Standing::SetAside,
            _ => Standing::InLine { ahead: 0 },
        };
        let (job, labels) = ((&known.job).into(), known.job.labels.clone());
        Self { job, labels, since: known.queued().unwrap_or(now), assigned: None, standing }
    }

    fn assigned(assigned: &Assigned) -> Self {
        let (job, labels) = ((&assigned.job).into(), assigned.job.labels.clone());
        Self { job, labels, assigned: Some(assigned.heard), ..Self::counted(assigned.queued()) }
    }

    fn counted(since: Timestamp) -> Self {
        let (job, labels) = Default::default();
        Self { job, labels, since, assigned: Some(since), standing: Standing::InLine { ahead: 0 } }
    }

    pub fn ahead(&self) -> Option<usize> {
        match self.standing {
            Standing::InLine { ahead } => Some(ahead),
            Standing::SetAside | Standing::Gated => None,
        }
    }
}
