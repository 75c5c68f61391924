//! One job that webhooks have reported, and what is needed to decide whether it still waits.

use crate::{
    model::{Job, JobId, JobState, KnownJob, Labels, Monotonic, PoolId, Repository, Signers, elapsed},
    scaling::timeouts::{GATED_JOB_TTL, QUEUED_JOB_TTL, UNVERIFIED_JOB_DELAY},
};

/// The signers are part of the key, so that one credential's webhook secret cannot change another credential's jobs.
pub type JobKey = (JobId, Signers);

/// A request to ask GitHub what state a job is really in.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct JobCheck {
    pub repository: Repository,
    pub id: JobId,
    pub(super) signers: Signers,
    pub(super) deliveries: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CheckError {
    /// The credential may not read the job, so asking again will not help.
    Refused,
    Failed,
}

/// Why a job's state must be checked with GitHub before it is trusted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unverified {
    /// Both `queued` and `waiting` were delivered, and deliveries have no reliable order.
    Conflict,
    /// It comes from the checkpoint, and may have ended while no controller was listening.
    Restored,
}

#[derive(Clone, Debug)]
pub struct TrackedJob {
    pub known: KnownJob,
    /// When it last began to count as demand for its pool.
    pub since: Monotonic,
    pub unverified: Option<Unverified>,
    /// A runner has taken what looks like this job, but no webhook has said so.
    pub may_have_started: bool,
    /// The result of a check on a job that had waited long: true if it is queued, false if GitHub refused to say.
    pub confirmed_queued: Option<bool>,
    /// GitHub assigned it to this pool, so it is not moved to another.
    pub pinned: bool,
    pub matches_several_pools: bool,
    /// The pools in which it has been marked unrunnable.
    pub unrunnable_in: Vec<PoolId>,
    /// Counted so that the answer to a check is ignored if a delivery has come since the check was sent.
    pub deliveries: u32,
    /// Since when it has been so near the front of its queue that it should soon start.
    pub at_front_since: Option<Monotonic>,
    pub checks: u32,
    pub last_check: Option<Monotonic>,
    pub check_in_flight: bool,
}

impl TrackedJob {
    pub fn new(job: Job, state: JobState, now: Monotonic) -> Self {
        Self {
            known: KnownJob { first_delivery_at: Some(now), ..KnownJob::new(job, state) },
            since: now,
            unverified: None,
            may_have_started: false,
            confirmed_queued: None,
            pinned: false,
            matches_several_pools: false,
            unrunnable_in: Vec::new(),
            deliveries: 0,
            at_front_since: None,
            checks: 0,
            last_check: None,
            check_in_flight: false,
        }
    }

    /// The checkpoint has only the repository and the id. The first check fills in the rest.
    pub fn restored(repository: Repository, id: JobId, now: Monotonic) -> Self {
        let job = Job {
            id,
            run: Job::UNKNOWN_RUN,
            repository,
            enterprise: None,
            name: "".into(),
            workflow: None,
            labels: Labels::default(),
            attempt: None,
            times: Default::default(),
        };
        let mut tracked = Self::new(job, JobState::Queued, now);
        (tracked.unverified, tracked.pinned, tracked.known.restored) = (Some(Unverified::Restored), true, true);
        tracked
    }

    pub fn job(&self) -> &Job {
        &self.known.job
    }

    pub fn is_pending(&self) -> bool {
        self.known.state.is_pending()
    }

    pub fn is_gated(&self) -> bool {
        self.known.state == JobState::Gated
    }

    /// Whether it may be waiting for a runner, even if it does not count as demand now.
    pub fn may_be_waiting(&self) -> bool {
        self.known.state == JobState::Queued || self.unverified.is_some()
    }

    pub fn is_demand(&self, now: Monotonic) -> bool {
        let is_trusted = match self.unverified {
            None => self.known.state == JobState::Queued,
            Some(Unverified::Conflict) => elapsed(self.since, now) >= UNVERIFIED_JOB_DELAY,
            Some(Unverified::Restored) => self.last_check.is_some_and(|at| elapsed(at, now) >= UNVERIFIED_JOB_DELAY),
        };
        is_trusted && !self.known.unrunnable
    }

    /// Whether GitHub must have ended it by now, or it seems to have run and GitHub will not say.
    pub fn is_stale(&self, now: Monotonic) -> bool {
        elapsed(self.since, now) >= if self.is_gated() { GATED_JOB_TTL } else { QUEUED_JOB_TTL }
            || (self.known.unrunnable && self.may_have_started && self.confirmed_queued == Some(false))
    }

    /// Only moves forward, so that a late `queued` delivery cannot bring back a job that has started.
    pub fn advance(&mut self, state: JobState, now: Monotonic) {
        let known = &mut self.known;
        if !known.state.may_become(&state) {
            return;
        }
        match state {
            JobState::Running => known.started_at = known.started_at.or(Some(now)),
            JobState::Completed { .. } => known.ended_at = Some(now),
            JobState::Queued | JobState::Gated if state != known.state => {
                (self.since, self.checks, self.last_check, known.unrunnable) = (now, 0, None, false);
                known.approved_at = (state == JobState::Queued).then_some(now);
            }
            JobState::Queued | JobState::Gated => {}
        }
        known.state = state;
    }
}
