//! What a pool has of the room under quotas, and how long it has been short.

use std::collections::VecDeque;

use super::{PoolState, Runner, Secret, UncountedJobs};
use crate::{
    model::{Monotonic, PendingReason, earlier, elapsed, quota::LimitRefusal},
    scaling::{
        demand::{Demand, WindowedMin},
        share::{Share, Usage},
        timeouts::{
            ASSIGNMENT_WAIT_LIMIT, JOB_DOUBT_TIME, JOB_PICKUP_TIME, MAX_UNSCHEDULABLE_TIMEOUT, QUOTA_CHARGE_LAG,
            QUOTA_RELEASE_LAG, SPARE_TIME, TRIAL_ROOM_TIME,
        },
    },
};

#[derive(Debug, Default)]
pub struct RoomState {
    /// Some limit applies to the pool.
    pub is_limited: bool,
    /// Since when it has wanted a runner that there is no room for.
    pub short_since: Option<Monotonic>,
    /// The last refusal, until the ledger has been told.
    pub refusal: Option<LimitRefusal>,
    /// When the pods that went within [`QUOTA_RELEASE_LAG`] did.
    just_gone: VecDeque<Monotonic>,
    /// When an idle runner was last seen not to get the jobs that seem to wait.
    jobs_doubted_at: Option<Monotonic>,
    spare: WindowedMin,
    with_job_pod: WindowedMin,
}

impl RoomState {
    pub fn note_share(&mut self, share: Option<&Share>, now: Monotonic) {
        self.is_limited = share.is_some();
        self.short_since = share.and_then(|share| share.wait.as_ref()).map(|_| self.short_since.unwrap_or(now));
    }

    pub fn pod_gone(&mut self, now: Monotonic) {
        self.forget_gone(now);
        self.just_gone.push_back(now);
    }

    fn forget_gone(&mut self, now: Monotonic) {
        while self.just_gone.pop_front_if(|at| elapsed(*at, now) >= QUOTA_RELEASE_LAG).is_some() {}
    }
}

impl PoolState {
    pub(in crate::scaling) fn tick_room(&mut self, demand: &Demand, now: Monotonic) {
        self.doubt_jobs(demand, now);
        let jobs = demand.waiting.len().min(self.most_runners_for_jobs());
        let room = &mut self.room;
        room.is_limited = true;
        room.forget_gone(now);
        let available = self.runners.available().filter(|runner| !runner.in_former_scale_set).count();
        room.spare.set(available.saturating_sub(jobs.max(self.uncounted_jobs.spare_runners())), now);
        room.with_job_pod.set(self.hooks.runners_with_a_job_pod(&self.runners, now), now);

        // From here on the pool advertises only the runners that it has. At a capacity of 0 that can lose jobs, so it
        // looks for those as after a drain.
        let assigned_since = room.short_since.map(|since| self.demand.scale_set.oldest_assignment().unwrap_or(since));
        let has_waited = assigned_since.is_some_and(|since| elapsed(since, now) >= ASSIGNMENT_WAIT_LIMIT);
        // Looking for lost jobs replaces an idle runner. While an idle runner gets none of the jobs that GitHub counts,
        // it must stay, because only a minute of idling shows that the count is wrong.
        let is_testing_jobs = room.jobs_doubted_at.is_some() && self.runners.available().any(Runner::is_idle);
        let lacks_runners = demand.sources.scale_set > available && !is_testing_jobs;
        if has_waited && lacks_runners && self.uncounted_jobs == UncountedJobs::None {
            self.uncounted_jobs = UncountedJobs::Possible;
        }
    }

    /// GitHub's count can be wrong for minutes, and runners for jobs that do not exist would keep room from those that do.
    /// So would pods that no node ever takes.
    fn doubt_jobs(&mut self, demand: &Demand, now: Monotonic) {
        let offered_since =
            demand.waiting.first().copied().zip(self.accepting_since).map(|(job, since)| job.max(since));
        let gets_no_job = |runner: &Runner| {
            let since = runner.online_at.zip(offered_since).map(|(online, offered)| online.max(offered));
            since.is_some_and(|since| elapsed(since, now) >= JOB_PICKUP_TIME)
        };
        let gets_no_node = |runner: &Runner| {
            let pending = runner.pending_reason().filter(|(why, _)| matches!(why, PendingReason::Unschedulable(_)));
            pending.is_some_and(|(_, since)| elapsed(since, now) >= MAX_UNSCHEDULABLE_TIMEOUT)
        };
        let has_new_job =
            |runner: &Runner| runner.job().is_some_and(|job| elapsed(job.started_at, now) < JOB_PICKUP_TIME);
        let doubted_at = &mut self.room.jobs_doubted_at;
        if demand.waiting.is_empty() || self.runners.unsettled().any(|(_, runner)| has_new_job(runner)) {
            *doubted_at = None;
        } else if self.runners.available().any(|runner| gets_no_job(runner) || gets_no_node(runner)) {
            *doubted_at = Some(now);
        }
        doubted_at.take_if(|at| elapsed(*at, now) >= JOB_DOUBT_TIME);
    }

    /// How many runners without a job may have room ahead of warm ones. One is enough to show that doubted jobs are real.
    pub(in crate::scaling) fn most_runners_for_jobs(&self) -> usize {
        if self.room.jobs_doubted_at.is_some() { 1 } else { usize::MAX }
    }

    pub fn usage(&self, now: Monotonic) -> Usage {
        let counts = self.runners.counts(now);
        let count =
            |test: &dyn Fn(&Runner) -> bool| self.runners.unsettled().filter(|(_, runner)| test(runner)).count();
        let is_new = |runner: &Runner| match runner.secret {
            Secret::Created(at) => elapsed(at, now) < QUOTA_CHARGE_LAG,
            other => other == Secret::Creating,
        };
        // Its room does not come free until GitHub answers, so another runner must make way.
        let cannot_be_released = |runner: &Runner| {
            runner.is_stopping() && runner.holds_slot(now) && runner.is_registered() && runner.github_call.has_failed()
        };
        let with_job_pod = self.room.with_job_pod.min_since(earlier(now, QUOTA_CHARGE_LAG));
        Usage {
            runners: counts.live,
            seen: self.runners.requests(now),
            just_launched: count(&is_new),
            without_job_pod: counts.live.saturating_sub(with_job_pod),
            spare: self.room.spare.min_since(earlier(now, SPARE_TIME)) + count(&|runner| runner.is_slow_trial(now)),
            stopping: counts.stopping - count(&cannot_be_released),
            just_ended: self.room.just_gone.len()
                + count(&|runner| runner.facts().is_some() && !runner.holds_slot(now)),
        }
    }

    pub fn take_refusal(&mut self) -> Option<LimitRefusal> {
        self.room.refusal.take()
    }

    /// Whether the pool wants a runner for jobs that it cannot see, because it advertises no capacity until it has one.
    pub(in crate::scaling) fn needs_runner_to_see_jobs(&self) -> bool {
        self.room.is_limited
            && self.uncounted_jobs == UncountedJobs::Possible
            && self.runners.available().next().is_none()
    }
}

impl Runner {
    /// Whether it is a trial runner that has had its time, and gives way to any job.
    pub fn is_slow_trial(&self, now: Monotonic) -> bool {
        self.is_trial && self.is_available() && elapsed(self.created_at, now) >= TRIAL_ROOM_TIME
    }
}
