//! Passes the pool's lost jobs to the log that all pools share.

use std::time::Duration;

use super::PoolReconciler;
use crate::{
    controller::losses::PoolContext,
    model::{Monotonic, RepairKind, elapsed},
    scaling::{Event, Settings},
};

/// After a missed webhook, the runs that wait for a re-run are polled for this long.
const WEBHOOK_DISTRUST: Duration = Duration::from_mins(30);

impl PoolReconciler {
    pub(super) fn report_losses(&mut self, settings: &Settings, now: Monotonic) {
        let (manager, id) = (&self.manager, &self.checkpoint.wanted.id);
        let missed_at = self.reporter.last_repair(&[RepairKind::MissedWebhook, RepairKind::StaleJob]);
        let context = PoolContext {
            key: self.key.clone(),
            uid: self.desired.object.as_ref().map(|object| object.uid.clone()),
            owner: self.owner(),
            policy: match self.desired.object {
                Some(_) => self.spec.as_ref().map(|pool| pool.spec.rerun.as_ref().map(|rerun| rerun.policy())),
                None => Some(None),
            },
            github: self.github.client().cloned(),
            has_webhooks: settings.expects_webhooks
                && !self.reporter.detail.webhooks_silent
                && missed_at.is_none_or(|at| elapsed(at, now) >= WEBHOOK_DISTRUST),
            wake: manager.jobs.subscribe(id),
        };
        let (report, needs_runner) =
            manager.losses.update(id, context, self.state.take_findings(), manager.clock.wall());
        self.losses = report;
        if needs_runner {
            self.apply(Event::JobsMayBeUncounted);
        }
    }
}
