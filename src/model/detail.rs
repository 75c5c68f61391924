//! The part of a pool's snapshot that grows with its runners and jobs.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use jiff::Timestamp;
use serde::Serialize;

use super::{Assignment, JobRef, KnownJob, PoolKey, Reason, Repair, RunnerName};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Detail {
    /// Those that hold a slot.
    pub runners: Vec<RunnerView>,
    /// Of runners that have a job, or had one a moment ago.
    pub executions: BTreeMap<RunnerName, Arc<JobExecution>>,
    /// Jobs that the scale set has announced and no runner has taken.
    pub assigned: Vec<Arc<Assigned>>,
    /// The latest, oldest first.
    pub repairs: Vec<Arc<(Timestamp, Repair)>>,
    pub totals: Totals,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum RunnerState {
    Starting,
    Busy,
    Idle,
    Stopping,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RunnerView {
    pub name: RunnerName,
    pub state: RunnerState,
    pub since: Timestamp,
    /// What keeps its pod from starting.
    pub snag: Option<Arc<str>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Assigned {
    pub job: Assignment,
    pub heard: Timestamp,
}

impl Assigned {
    pub fn queued(&self) -> Timestamp {
        KnownJob::queued_before(self.heard, self.job.queued)
    }
}

/// One runner's work on its job. The runner's name is the only sure link between the two views.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct JobExecution {
    pub pool: PoolKey,
    pub runner: RunnerName,
    pub job: JobRef,
    pub queued: Option<Timestamp>,
    /// When the scale set announced the job.
    pub assigned: Option<Timestamp>,
    pub launched: Timestamp,
    pub started: Timestamp,
    /// The job was under way when this process first saw it, so `started` is only that moment.
    pub inherited: bool,
    pub ended: Option<Timestamp>,
    /// How the runner died under the job, if it did.
    pub death: Option<Arc<str>>,
}

/// Counted since this process took up the pool.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    pub jobs_started: u64,
    pub jobs_lost: u64,
    pub failures: BTreeMap<Reason, u64>,
    pub waits: Waits,
}

/// A histogram of the time from a job's queueing to its start.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Waits {
    /// One for each bound, and one for the rest.
    pub buckets: [u64; Self::BOUNDS.len() + 1],
    pub sum: Duration,
}

impl Waits {
    /// In seconds. Few, because each is a series for every pool.
    pub const BOUNDS: [u32; 10] = [2, 5, 10, 20, 30, 60, 120, 300, 900, 3600];

    pub fn observe(&mut self, wait: Duration) {
        self.buckets[Self::BOUNDS.partition_point(|bound| Duration::from_secs((*bound).into()) < wait)] += 1;
        self.sum = self.sum.saturating_add(wait);
    }
}
