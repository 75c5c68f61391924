//! The job that a runner took, and how far each source has caught up with it.

use crate::{
    model::{Assignment, JobEnd, JobRef, Loss, Monotonic, elapsed},
    scaling::timeouts::SOURCE_LAG,
};

#[derive(Clone, Debug, Default)]
pub struct RunnerJob {
    pub job: JobRef,
    pub started_at: Monotonic,
    /// According to the scale set: when the job was queued, and when it was assigned to the pool.
    pub queued_and_assigned_at: Option<(Monotonic, Monotonic)>,
    pub reported_by_webhook: bool,
    pub reported_by_scale_set: bool,
    pub ended_by_scale_set: bool,
    /// Its webhook is overdue, and that has been reported.
    pub webhook_missed: bool,
    pub progress: JobProgress,
    /// When GitHub was last asked about the job.
    pub checked_at: Option<Monotonic>,
    /// The scale set's latest message about it.
    pub assignment: Option<Box<Assignment>>,
    /// An earlier process saw it start, so `started_at` is only when this one found it.
    pub inherited: bool,
    /// When its runner stopped holding a slot.
    pub stopped_at: Option<Monotonic>,
    /// The first report of its result, and when that came.
    pub result: Option<(JobEnd, Monotonic)>,
    pub lost: Option<Loss>,
}

/// What is known of whether the job runs. The list of runners is no part of this, because it can be wrong.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum JobProgress {
    /// Nothing has shown a job. The runner's registration was gone, as it is after one.
    Presumed,
    #[default]
    Started,
    /// GitHub was asked about the job itself, and said that it still runs.
    Confirmed,
    /// A webhook, the scale set or GitHub's record of the job said at this time that it is over.
    Ended(Monotonic),
}

impl RunnerJob {
    /// Whether a source that has not reported the job may simply be late.
    pub fn is_recent(&self, now: Monotonic) -> bool {
        elapsed(self.started_at, now) < SOURCE_LAG
    }

    /// Whether it is known to have started, and has not been reported ended.
    pub fn may_be_running(&self) -> bool {
        matches!(self.progress, JobProgress::Started | JobProgress::Confirmed)
    }

    /// The first report of the end is kept.
    pub fn end(&mut self, now: Monotonic) {
        if !matches!(self.progress, JobProgress::Ended(_)) {
            self.progress = JobProgress::Ended(now);
        }
    }
}
