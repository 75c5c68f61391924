//! Which of the jobs that webhooks reported to ask GitHub about. Each check spends REST quota.

use super::Input;
use crate::{
    model::{Backoff, elapsed},
    scaling::{
        demand::{JobCheck, JobIndex, TrackedJob, Unverified},
        settings::Mode,
        timeouts::{GATED_RECHECK_MAX, QUEUED_RECHECK_MAX},
    },
};

const MAX_IN_FLIGHT: usize = 8;

pub(super) fn choose(&Input { state, settings, demand, counts, now }: &Input, jobs: &JobIndex) -> Vec<JobCheck> {
    // A full pool's backlog is long and is expected to exceed GitHub's count, and an answer would change nothing.
    let has_room = settings.mode == Mode::Serving
        && state.scale_set.is_some()
        && counts.busy + demand.sources.scale_set < settings.max_runners;
    let is_urgent = |job: &TrackedJob| match job.unverified {
        Some(Unverified::Conflict) => true,
        Some(Unverified::Restored) => has_room,
        None => job.may_have_started && job.last_check.is_none(),
    };
    // These checks become rarer for a job that stays as it is.
    let is_routine = |job: &TrackedJob| {
        let may_be_stale = job.is_gated() || job.known.unrunnable || (demand.webhooks_exceed_scale_set && has_room);
        let max = if job.is_gated() { GATED_RECHECK_MAX } else { QUEUED_RECHECK_MAX };
        let backoff = Backoff::new(settings.repair_interval, max.max(settings.repair_interval));
        may_be_stale && elapsed(job.last_check.unwrap_or(job.since), now) >= backoff.delay(job.checks.saturating_sub(1))
    };

    let in_flight = jobs.queue(&state.id).filter(|(_, job)| job.check_in_flight).count();
    let due = jobs.queue(&state.id).filter(|(_, job)| !job.check_in_flight && (is_urgent(job) || is_routine(job)));
    let mut due: Vec<_> = due.collect();
    due.sort_by_key(|(_, job)| (!is_urgent(job), job.last_check));
    let checks = due.into_iter().take(MAX_IN_FLIGHT.saturating_sub(in_flight)).map(|((id, signers), job)| JobCheck {
        repository: job.job().repository.clone(),
        id: *id,
        signers: signers.clone(),
        deliveries: job.deliveries,
    });
    checks.collect()
}
