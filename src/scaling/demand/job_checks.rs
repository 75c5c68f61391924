//! Which of the jobs that webhooks reported are in enough doubt to ask GitHub about. Each check spends REST quota.

use std::time::Duration;

use super::{
    queue::PoolQueue,
    tracked::{JobCheck, TrackedJob, Unverified},
};
use crate::{
    model::{Backoff, JobState, Monotonic, elapsed},
    scaling::timeouts::{GATED_RECHECK_MAX, QUEUED_RECHECK_MAX},
};

const MAX_IN_FLIGHT: usize = 8;

impl PoolQueue {
    /// Returns the jobs that are due for a check, and notes that each is being checked.
    ///
    /// Without `has_room` most are left alone: a full pool's backlog is long, and an answer would change nothing.
    pub fn take_due_checks(
        &mut self,
        exceeds_count: bool,
        has_room: bool,
        is_below_maximum: bool,
        interval: Duration,
        now: Monotonic,
    ) -> Vec<JobCheck> {
        self.mark_front(has_room, now);
        let is_urgent = |job: &TrackedJob| match job.unverified {
            Some(Unverified::Conflict) => true,
            // Under a quota, a pool gets room only for the jobs that it counts.
            Some(Unverified::Restored) => has_room || is_below_maximum,
            None => job.may_have_started && job.last_check.is_none(),
        };
        let newest_started = self.newest_started;
        // These checks become rarer for a job that stays as it is.
        let is_routine = |job: &TrackedJob| {
            let max = if job.is_gated() { GATED_RECHECK_MAX } else { QUEUED_RECHECK_MAX };
            let delay = || Backoff::new(interval, max.max(interval)).delay(job.checks.saturating_sub(1));
            let could_have_started = has_room || newest_started > Some(job.job().id);
            let is_stuck =
                could_have_started && job.at_front_since.is_some_and(|since| elapsed(since, now) >= interval);
            let may_be_stale = job.is_gated() || job.known.unrunnable || (exceeds_count && is_stuck);
            may_be_stale && elapsed(job.last_check.unwrap_or(job.since), now) >= delay()
        };

        let free = MAX_IN_FLIGHT.saturating_sub(self.jobs().filter(|job| job.check_in_flight).count());
        let due = self.jobs.iter_mut().filter(|(_, job)| !job.check_in_flight && (is_urgent(job) || is_routine(job)));
        let mut due: Vec<_> = due.collect();
        due.sort_by_key(|(_, job)| (!is_urgent(job), job.last_check));
        let checks = due.into_iter().take(free).map(|(key, job)| {
            (job.check_in_flight, job.last_check, job.checks) = (true, Some(now), job.checks.saturating_add(1));
            JobCheck {
                repository: job.job().repository.clone(),
                id: key.0,
                signers: key.1.clone(),
                deliveries: job.deliveries,
            }
        });
        checks.collect()
    }

    /// The front is the oldest job, and as many as the pool has room for. A job that stays there is suspect.
    ///
    /// The jobs behind are only waiting their turn. A backlog's pool has room for a moment whenever a job ends, so
    /// room alone is no reason to check them.
    fn mark_front(&mut self, has_room: bool, now: Monotonic) {
        let mut places = if has_room { self.room.max(1) } else { 1 };
        for job in self.jobs.values_mut() {
            let is_at_front = places > 0 && job.known.state == JobState::Queued && !job.known.unrunnable;
            job.at_front_since = is_at_front.then(|| job.at_front_since.unwrap_or(now));
            places -= usize::from(is_at_front);
        }
    }
}
