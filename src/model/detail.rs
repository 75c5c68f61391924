//! The part of a pool's snapshot that grows with its runners and jobs.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use serde::Serialize;

use super::{
    JobExecution, Monotonic, QueuedJob, Reason, Repair, RevisionStatus, RunnerName, elapsed, prices::Resources,
};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Detail {
    /// The runners that count towards `maxRunners`.
    pub runners: Vec<RunnerSummary>,
    /// For the runners that have a job, or had one a moment ago.
    pub executions: BTreeMap<RunnerName, Arc<JobExecution>>,
    /// Jobs that the scale set has announced and no runner has taken.
    pub assigned: Vec<Arc<QueuedJob>>,
    /// The most recent repairs, oldest first.
    pub repairs: Vec<Arc<(Monotonic, Repair)>>,
    /// The last jobs that the job guard refused, oldest first.
    pub refused: Vec<Arc<JobExecution>>,
    /// The revisions that get new runners or still have some.
    pub revisions: Vec<RevisionStatus>,
    /// Of those, the one that serves, and the one that is being rolled out.
    pub current_revision: Option<Arc<str>>,
    pub new_revision: Option<Arc<str>>,
    pub totals: Totals,
    /// `None` without `prewarm`.
    pub forecast: Option<super::ForecastStatus>,
    /// No webhook reported the job that started last, although there has been time for one.
    pub webhooks_silent: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::IntoStaticStr)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum RunnerState {
    Starting,
    Busy,
    Idle,
    Stopping,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RunnerSummary {
    pub name: RunnerName,
    pub state: RunnerState,
    pub since: Monotonic,
    /// What keeps its pod from starting.
    pub pending_message: Option<Arc<str>>,
}

/// Counted since this process began to reconcile the pool.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Totals {
    pub jobs_started: u64,
    pub jobs_refused: u64,
    pub failures: BTreeMap<Reason, u64>,
    /// From a job's queueing to its start, in the buckets [`Histogram::WAITS`].
    pub waits: Histogram,
    /// From a job's start to its end, in the buckets [`Histogram::DURATIONS`].
    pub durations: Histogram,
    pub requested: RequestedSeconds,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Histogram {
    /// One for each bound, and one for longer times.
    pub buckets: [u64; 11],
    pub sum: Duration,
}

impl Histogram {
    /// In seconds. There are few, because each adds a Prometheus series for every pool.
    pub const WAITS: [u32; 10] = [2, 5, 10, 20, 30, 60, 120, 300, 900, 3600];
    pub const DURATIONS: [u32; 10] = [10, 30, 60, 120, 300, 600, 1200, 1800, 3600, 7200];

    pub fn observe(&mut self, bounds: [u32; 10], time: Duration) {
        self.buckets[bounds.partition_point(|bound| Duration::from_secs((*bound).into()) < time)] += 1;
        self.sum = self.sum.saturating_add(time);
    }
}

/// What the pool's pods have requested, times the seconds for which they did, by their runners' state.
///
/// It holds a rate, so that the snapshot does not change merely because time passes.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RequestedSeconds {
    since: Monotonic,
    before: BTreeMap<RunnerState, Resources>,
    current: BTreeMap<RunnerState, Resources>,
}

impl RequestedSeconds {
    pub fn set_requests(&mut self, current: BTreeMap<RunnerState, Resources>, now: Monotonic) {
        if current != self.current {
            *self = Self { since: now, before: self.until(now), current };
        }
    }

    pub fn until(&self, now: Monotonic) -> BTreeMap<RunnerState, Resources> {
        let mut totals = self.before.clone();
        for (state, requests) in &self.current {
            totals.entry(*state).or_default().add(requests, elapsed(self.since, now).as_secs_f64());
        }
        totals
    }
}
