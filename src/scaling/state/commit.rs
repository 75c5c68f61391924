//! Notes that a plan's actions are under way, so that the next plan does not repeat them.

use super::{
    PoolState, diagnose_failed_start,
    runner::{Phase, Runner},
};
use crate::{
    model::{Monotonic, PendingReason, RunnerName},
    scaling::{
        action::{LaunchReason, Plan, RetireReason, RunnerAction, SessionAction},
        event::LaunchStage,
        settings::Settings,
    },
};

impl PoolState {
    pub(in crate::scaling) fn commit(&mut self, plan: &Plan, settings: &Settings, now: Monotonic) {
        for launch in &plan.launches {
            let new = settings.rollout.as_ref().filter(|_| launch.is_new_revision).map(|rollout| &rollout.revision);
            let revision = new.or(self.revision.as_ref()).cloned().unwrap_or_default();
            let runner = self.runners.get_or_insert(&launch.name, || Runner::launching(revision, now));
            runner.scale_set = Some(launch.scale_set);
            runner.in_former_scale_set = self.scale_set != runner.scale_set;
            runner.is_trial = launch.reason == LaunchReason::Trial;
            runner.is_forecast = launch.reason == LaunchReason::Forecast;
            self.rollout.credit = (self.rollout.credit + self.rollout.share().unwrap_or(0)) % 100;
            if let Some(backoff) = self.launches.backoff.as_mut().filter(|_| !runner.is_trial) {
                backoff.canary = Some(launch.name.clone());
            }
        }
        for (name, action) in &plan.runner_actions {
            let Some(runner) = self.runners.get_mut(name) else { continue };
            match action {
                RunnerAction::Deregister { reason, .. } => self.start_retiring(name, *reason, now),
                RunnerAction::FindRegistration | RunnerAction::CheckJob(..) => runner.github_call.in_flight = true,
                RunnerAction::FindSecret
                | RunnerAction::FindPod
                | RunnerAction::SetOwners
                | RunnerAction::WakePod
                | RunnerAction::MarkBusy { .. }
                | RunnerAction::DeletePod { .. } => runner.kubernetes_call.in_flight = true,
            }
        }
        if let SessionAction::Poll { capacity } = plan.session {
            self.advertised = capacity;
            // Until the session is open, GitHub is told nothing.
            if self.scale_set.is_some() {
                self.uncounted_jobs.capacity_advertised(capacity, now);
            }
        }
        if !settings.awaiting_preflight {
            self.pvcs.commit(plan, self.calendar, now);
            self.hooks.commit(&plan.hook_actions);
        }
        self.runners.settle(now);
    }

    fn start_retiring(&mut self, name: &RunnerName, reason: RetireReason, now: Monotonic) {
        let Some(runner) = self.runners.get_mut(name) else { return };
        runner.github_call.in_flight = true;
        if matches!(runner.phase(), Phase::Retiring { .. }) {
            return;
        }
        runner.retire(reason, now);
        match reason {
            RetireReason::Surplus if runner.online_at.is_none() => {
                self.withdrawn_jobs = self.withdrawn_jobs.saturating_sub(1);
            }
            RetireReason::NeverOnline => self.launches.never_connected.record(runner.created_at, now),
            _ => {}
        }
        // Waiting for a node is not the pool's failure, and backing off would only slow the cluster autoscaler.
        let waited_for_node = matches!(runner.pending_reason(), Some((PendingReason::Unschedulable(_), _)));
        if runner.is_failed_start(reason) && (!waited_for_node || runner.is_trial) {
            let diagnostic = diagnose_failed_start(name, runner, self.runner_version.as_deref());
            self.record_failure(name, LaunchStage::Online, diagnostic, now);
        }
    }
}
