//! One job in the webhook view.

use std::time::Duration;

use jiff::Timestamp;

use crate::model::{
    Job, JobId, JobState, Labels, PoolId, PoolKey, Repository, RunId, RunnerName, Signers, elapsed, later,
};

/// A job in doubt is left out of demand this long, so that GitHub's answer can spare a pod.
const DOUBT_LIMIT: Duration = Duration::from_secs(20);
const LONGEST_QUEUED_RECHECK: Duration = Duration::from_mins(5);
const LONGEST_GATED_RECHECK: Duration = Duration::from_hours(1);
/// GitHub ends a job after a day in the queue, or 30 days without approval.
const QUEUED_LIFE: Duration = Duration::from_hours(25);
const GATED_LIFE: Duration = Duration::from_hours(31 * 24);

/// Signers are part of the key, so that one credential's secret cannot touch another's jobs.
pub(super) type JobKey = (JobId, Signers);

/// A question for GitHub: what state is this job really in?
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct JobCheck {
    pub repository: Repository,
    pub id: JobId,
    pub(super) signers: Signers,
    pub(super) version: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NoAnswer {
    /// The credential may not read the job, so asking again will not help.
    Refused,
    Failed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Doubt {
    /// Both `queued` and `waiting` were delivered, and they have no order.
    Conflict,
    /// It comes from the pool's record and may have ended while nobody listened.
    Restored,
}

#[derive(Clone, Debug)]
pub struct Tracked {
    pub job: Job,
    pub state: JobState,
    /// When the first delivery about it came.
    pub heard: Timestamp,
    /// When it was let through after waiting for approval.
    pub released: Option<Timestamp>,
    pub started: Option<Timestamp>,
    pub ended: Option<Timestamp>,
    pub runner: Option<RunnerName>,
    /// The pool that counts it, or that ran it.
    pub pool: Option<PoolKey>,
    /// A fresh runner of that pool did not get it.
    pub set_aside: bool,
    /// When it last became demand for that pool.
    pub(super) since: Timestamp,
    pub(super) doubt: Option<Doubt>,
    /// A runner has taken what looks like this job, and no webhook has said so.
    pub(super) suspect: bool,
    /// Asked because it had waited long, GitHub said that it is queued (true), or would not say (false).
    pub(super) confirmed: Option<bool>,
    /// GitHub assigned it to this pool, so it is not moved.
    pub(super) pinned: bool,
    /// More than one pool matches it.
    pub(super) contested: bool,
    pub(super) refuted_by: Vec<PoolId>,
    /// Counts deliveries, so that an answer older than the last one is not believed.
    pub(super) version: u32,
    pub(super) checks: u32,
    pub(super) checked: Option<Timestamp>,
    pub(super) asking: bool,
}

impl Tracked {
    pub(super) fn new(job: Job, state: JobState, now: Timestamp) -> Self {
        Self {
            job,
            state,
            heard: now,
            released: None,
            started: None,
            ended: None,
            runner: None,
            pool: None,
            set_aside: false,
            since: now,
            doubt: None,
            suspect: false,
            confirmed: None,
            pinned: false,
            contested: false,
            refuted_by: Vec::new(),
            version: 0,
            checks: 0,
            checked: None,
            asking: false,
        }
    }

    /// The record keeps only the repository and the id. The first check fills in the rest.
    pub(super) fn restored(repository: Repository, id: JobId, now: Timestamp) -> Self {
        let job = Job {
            id,
            run: RunId(0),
            repository,
            enterprise: None,
            name: "".into(),
            workflow: None,
            labels: Labels::default(),
            created: None,
        };
        Self { doubt: Some(Doubt::Restored), pinned: true, ..Self::new(job, JobState::Queued, now) }
    }

    pub fn is_open(&self) -> bool {
        matches!(self.state, JobState::Queued | JobState::Gated)
    }

    /// It may be waiting for a runner, whether or not it counts as demand now.
    pub(super) fn may_wait(&self) -> bool {
        self.state == JobState::Queued || self.doubt.is_some()
    }

    pub(super) fn is_demand(&self, now: Timestamp) -> bool {
        let believed = match self.doubt {
            None => self.state == JobState::Queued,
            Some(Doubt::Conflict) => elapsed(self.since, now) >= DOUBT_LIMIT,
            Some(Doubt::Restored) => self.checked.is_some_and(|asked| elapsed(asked, now) >= DOUBT_LIMIT),
        };
        believed && !self.set_aside
    }

    pub(super) fn has_expired(&self, now: Timestamp) -> bool {
        elapsed(self.since, now) >= if self.state == JobState::Gated { GATED_LIFE } else { QUEUED_LIFE }
    }

    /// Checks grow rarer for a job that stays as it is.
    pub(super) fn check_is_due(&self, interval: Duration, now: Timestamp) -> bool {
        let longest = if self.state == JobState::Gated { LONGEST_GATED_RECHECK } else { LONGEST_QUEUED_RECHECK };
        let wait = interval.saturating_mul(1 << self.checks.saturating_sub(1).min(16)).min(longest.max(interval));
        now >= later(self.checked.unwrap_or(self.since), wait)
    }

    /// Moves forward only: a late `queued` cannot bring back a job that has started.
    pub(super) fn advance(&mut self, state: JobState, now: Timestamp) {
        match (&self.state, &state) {
            (JobState::Completed { .. }, _) | (JobState::Running, JobState::Queued | JobState::Gated) => return,
            (JobState::Queued, JobState::Gated) | (JobState::Gated, JobState::Queued) => {
                (self.since, self.checks, self.checked, self.set_aside) = (now, 0, None, false);
                self.released = (state == JobState::Queued).then_some(now);
            }
            _ => {}
        }
        match state {
            JobState::Running => self.started = self.started.or(Some(now)),
            JobState::Completed { .. } => self.ended = Some(now),
            JobState::Queued | JobState::Gated => {}
        }
        self.state = state;
    }
}
