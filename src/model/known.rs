//! A job as the webhook view remembers it, copied out for people to read.

use std::time::Duration;

use jiff::Timestamp;

use super::{Job, JobEvent, JobId, JobState, PoolKey, RunId, RunnerName, elapsed};

/// GitHub's times are whole seconds, and it ends a job after a day in the queue. Any other lag is a wrong clock.
const CREDIBLE_LAG: std::ops::Range<Duration> = Duration::from_secs(2)..Duration::from_hours(24);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JobFilter {
    Id(JobId),
    Run(RunId),
    /// Queued or gated, and counted by a pool.
    Counted,
    /// Queued, and matched by no pool.
    Unmatched,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KnownJob {
    pub job: Job,
    pub state: JobState,
    /// When the first delivery came. `None` if only the REST API has spoken of it.
    pub heard: Option<Timestamp>,
    /// When it was let through after waiting for approval.
    pub released: Option<Timestamp>,
    pub started: Option<Timestamp>,
    pub ended: Option<Timestamp>,
    pub runner: Option<RunnerName>,
    /// The pool that counts it, or that ran it.
    pub pool: Option<PoolKey>,
    /// A fresh runner of that pool did not get it.
    pub set_aside: bool,
}

impl KnownJob {
    /// When it began to wait for a runner. A wait for approval does not count, and a late webhook does.
    pub fn queued(&self) -> Option<Timestamp> {
        let heard = self.heard.map(|heard| Self::queued_before(heard, self.job.created));
        self.released.or(heard).or(self.job.created)
    }

    /// The better of when we heard of a job and when GitHub says that it was queued.
    pub(super) fn queued_before(heard: Timestamp, claimed: Option<Timestamp>) -> Timestamp {
        claimed.filter(|claimed| CREDIBLE_LAG.contains(&elapsed(*claimed, heard))).unwrap_or(heard)
    }
}

impl From<JobEvent> for KnownJob {
    fn from(JobEvent { job, state, runner }: JobEvent) -> Self {
        let runner = runner.map(|(name, _)| name);
        Self {
            job,
            state,
            runner,
            heard: None,
            released: None,
            started: None,
            ended: None,
            pool: None,
            set_aside: false,
        }
    }
}
