//! Finds the jobs that were queued while the pool advertised a capacity of 0, or that a re-run has queued.
//!
//! GitHub may never assign or count such a job, but gives it to the next runner that connects. So when the capacity
//! rises, the pool keeps a new runner on offer until one stays idle.

use super::{runner::Runner, runners::Runners};
use crate::{
    model::{Monotonic, elapsed},
    scaling::{settings::Settings, timeouts::UNCOUNTED_JOB_WAIT},
};

/// The runners of the last round find no job, so this is also the most that a search wastes.
const MAX_SPARE_RUNNERS: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UncountedJobs {
    None,
    /// The capacity has been 0, and has not risen yet.
    Possible,
    /// The capacity rose at `since`. `found` such jobs have started since then.
    Searching {
        since: Monotonic,
        found: usize,
    },
}

impl UncountedJobs {
    pub fn capacity_advertised(&mut self, capacity: usize, now: Monotonic) {
        if capacity == 0 {
            *self = Self::Possible;
        } else if *self == Self::Possible {
            *self = Self::Searching { since: now, found: 0 };
        }
    }

    /// A runner took a job that had not been waiting for it in the scale set.
    pub fn unassigned_job_started(&mut self, queued_at: Monotonic) {
        if let Self::Searching { since, found } = self {
            *found += usize::from(queued_at <= *since);
        }
    }

    /// Ends the search once a new runner has stayed idle.
    pub fn tick(&mut self, settings: &Settings, runners: &Runners, now: Monotonic) {
        // Webhooks launch a runner for each job that they reported, so one spare is enough beside those.
        if let Self::Searching { found, .. } = self
            && settings.expects_webhooks
            && !settings.multi_cluster
        {
            *found = 0;
        }
        let stayed_idle = |runner: &Runner| runner.online_at.is_some_and(|at| elapsed(at, now) >= UNCOUNTED_JOB_WAIT);
        if self.spare_runners() > 0 && runners.available().any(|runner| self.can_find(runner) && stayed_idle(runner)) {
            *self = Self::None;
        }
    }

    /// How many new runners to keep on offer. Each job that is found adds one, so a long queue is not taken one by one.
    pub fn spare_runners(&self) -> usize {
        if let Self::Searching { found, .. } = self { (1 + found).min(MAX_SPARE_RUNNERS) } else { 0 }
    }

    /// How many of those have yet to be launched.
    pub fn missing_runners(&self, runners: &Runners, now: Monotonic) -> usize {
        let on_offer = runners.unsettled().filter(|(_, runner)| self.can_find(runner) && runner.is_supply(now));
        self.spare_runners() - on_offer.take(self.spare_runners()).count()
    }

    /// A runner that was already online when the jobs were queued is not given them.
    pub fn can_find(&self, runner: &Runner) -> bool {
        matches!(self, Self::Searching { since, .. } if runner.created_at >= *since && !runner.in_former_scale_set)
    }
}
