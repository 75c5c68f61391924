//! Sums up what the pool's runners show about demand. The sources may not have caught up with it yet.

use super::{
    PoolState, Session,
    runner::{Runner, Status},
};
use crate::{
    model::{Monotonic, RepairKind, elapsed},
    scaling::{
        demand::RunnerObservations,
        settings::{Mode, Settings},
        timeouts::{MISSED_WEBHOOK_AFTER, RESYNC_JITTER, UNRUNNABLE_AFTER},
    },
};

impl PoolState {
    /// Notes, once each, the jobs that a runner took a while ago and that no webhook has reported.
    pub(super) fn find_missed_webhooks(&mut self, settings: &Settings, now: Monotonic) {
        let overdue = MISSED_WEBHOOK_AFTER.min(settings.repair_interval.saturating_add(RESYNC_JITTER));
        for (name, runner) in self.runners.unsettled_mut().filter(|_| settings.expects_webhooks) {
            let Some(job) = runner.job_mut() else { continue };
            if !job.reported_by_webhook && !job.webhook_missed && elapsed(job.started_at, now) >= overdue {
                job.webhook_missed = true;
                self.demand.missed_webhooks.push(job.job.clone());
                let repair = RepairKind::MissedWebhook.because("no delivery reported the job that it took");
                self.repairs.push(repair.of_runner(name));
            }
        }
    }

    pub(in crate::scaling) fn observe_runners(&self, settings: &Settings, now: Monotonic) -> RunnerObservations {
        let counts = self.runners.counts(now);
        let slots = if settings.mode == Mode::Serving { settings.max_runners.saturating_sub(counts.busy) } else { 0 };
        let takes_jobs = !self.is_blocked(settings, now) && self.session != Session::Standby;
        let mut observed = RunnerObservations {
            free_slots: if self.scale_set.is_some() && self.room.short_since.is_none() { slots } else { 0 },
            room: if takes_jobs { slots } else { 0 },
            forecast: self.prewarm.runners,
            running: counts.running_for_scale_set,
            expected_in_count: counts.expected_in_count,
            waiting_in_replaced: self.replaced_waiting(),
            // Jobs that were queued while the capacity was 0 are missing from GitHub's count through our own doing.
            advertised: if self.may_have_uncounted_jobs() { 0 } else { self.advertised },
            ..RunnerObservations::default()
        };
        for (_, runner) in self.runners.unsettled() {
            if runner.is_available() && !runner.is_trial && !runner.in_former_scale_set {
                observed.available += 1;
                observed.idle_runner_started = observed.idle_runner_started.max(self.proven_idle(runner, now));
            }
            if let Some(job) = runner.job().filter(|job| job.is_recent(now)) {
                observed.unreported_by_webhook.extend((!job.reported_by_webhook).then_some(job.job.run));
                observed.unreported_by_scale_set +=
                    usize::from(!job.reported_by_scale_set && !runner.in_former_scale_set);
            }
        }
        observed
    }

    /// When this runner started, if GitHub has since had a minute to give it a job and still lists it as idle.
    fn proven_idle(&self, runner: &Runner, now: Monotonic) -> Option<Monotonic> {
        let since = runner.online_at?.max(self.accepting_since?);
        let still_listed_idle =
            elapsed(since, runner.listed_as(Status::Idle)?.last) >= UNRUNNABLE_AFTER - RESYNC_JITTER;
        let poll_answered = self.last_poll? > since;
        runner.earliest_online.filter(|_| still_listed_idle && poll_answered && elapsed(since, now) >= UNRUNNABLE_AFTER)
    }
}
