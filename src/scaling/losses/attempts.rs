//! Reads the attempts of a run from the list of all its jobs.
//!
//! Job ids change with each attempt. An attempt that does not repeat a job has a copy of it, with the same name and start.
//! An *execution* is a job that is no copy.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;

use crate::model::{JobResult, RunJob, RunnerName, Steps, elapsed};

/// A job that `fail-fast` cancels ends within five minutes, even if its runner is dead.
const CANCEL_TIME: Duration = Duration::from_mins(6);
/// One whose runner is alive usually ends within this.
const QUICK_CANCEL_TIME: Duration = Duration::from_mins(1);
/// The siblings' ends may be stamped a moment before the failure's.
const STAMP_JITTER: Duration = Duration::from_secs(2);

pub(super) struct Attempts<'a> {
    pub latest: u32,
    /// Oldest first.
    pub executions: Vec<&'a RunJob>,
    /// The jobs of the latest attempt, each with the execution that it is or that it copies.
    pub current: Vec<(&'a RunJob, &'a RunJob)>,
}

impl<'a> Attempts<'a> {
    pub fn new(jobs: &'a [RunJob]) -> Self {
        let mut jobs = Vec::from_iter(jobs);
        jobs.sort_by_key(|job| (job.attempt, job.id));
        let latest = jobs.last().map_or(0, |job| job.attempt);
        let mut attempts = Self { latest, executions: Vec::new(), current: Vec::new() };
        // Two jobs of one attempt may share a name and a start.
        let mut by_start = BTreeMap::<(&str, Option<Timestamp>), Vec<&RunJob>>::new();
        for job in jobs {
            let alike = by_start.entry((&job.name, job.started)).or_default();
            let earlier = || alike.iter().filter(|other| other.attempt < job.attempt && other.result == job.result);
            let origin = earlier().find(|other| other.runner == job.runner).or_else(|| earlier().next()).copied();
            if origin.is_none() {
                alike.push(job);
                attempts.executions.push(job);
            }
            if job.attempt == latest {
                attempts.current.push((job, origin.unwrap_or(job)));
            }
        }
        attempts
    }

    pub fn on_runner(&self, runner: &RunnerName) -> Option<&'a RunJob> {
        self.executions.iter().rfind(|job| job.runner.as_ref() == Some(runner)).copied()
    }

    /// The job that stands for this execution in the latest attempt. `None` if it has been repeated.
    pub fn standing_for(&self, execution: &RunJob) -> Option<&'a RunJob> {
        self.current.iter().find(|(_, origin)| origin.id == execution.id).map(|(job, _)| *job)
    }

    /// The executions of the same job in earlier attempts, newest first.
    pub fn before(&self, execution: &'a RunJob) -> impl Iterator<Item = &'a RunJob> {
        self.executions
            .iter()
            .rev()
            .copied()
            .filter(|other| other.name == execution.name && other.attempt < execution.attempt)
    }

    /// The attempt that repeated this execution. A job that waits for others is not listed there yet.
    pub fn repeated_in(&self, execution: &RunJob) -> u32 {
        let again =
            self.executions.iter().find(|other| other.name == execution.name && other.attempt > execution.attempt);
        again.map_or(self.latest, |again| again.attempt)
    }

    /// The failures that may have cancelled this execution through `fail-fast`.
    ///
    /// GitHub does not say which jobs form a matrix. By default they are called `NAME (VALUES)`. If a workflow names them
    /// otherwise only their times tell, so those must be close.
    pub fn cancelled_by(&self, cancelled: &RunJob) -> Vec<&'a RunJob> {
        let may_have = |failed: &&RunJob| {
            let limit = match (matrix(failed), matrix(cancelled)) {
                (None, None) if cancelled.steps != Steps::Unfinished => QUICK_CANCEL_TIME,
                (one, other) if one == other => CANCEL_TIME,
                _ => return false,
            };
            let times = failed.ended.zip(cancelled.ended);
            times.is_some_and(|(first, then)| elapsed(then, first) <= STAMP_JITTER && elapsed(first, then) <= limit)
        };
        let failed = |job: &&RunJob| job.attempt == cancelled.attempt && job.result == Some(JobResult::Failed);
        self.executions.iter().copied().filter(failed).filter(may_have).collect()
    }
}

fn matrix(job: &RunJob) -> Option<&str> {
    Some(job.name.split_once(" (")?.0)
}
