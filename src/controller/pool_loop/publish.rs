//! Tells the outside what a pass found.

use jiff::Timestamp;

use super::PoolLoop;
use crate::{
    model::{JobFilter, KnownJob, PoolConfig, Snapshot, SourceCounts},
    scaling::{
        demand::Demand,
        plan::{self, Settings},
    },
};

impl PoolLoop {
    pub(super) fn publish(&mut self, settings: &Settings, demand: &Demand, now: Timestamp) {
        for repair in self.seen.take_repairs() {
            let (runner, job) = (repair.runner.as_deref(), repair.job.map(|job| job.0));
            let what = if repair.kind.is_disagreement() { "disagreement" } else { "repair" };
            tracing::warn!(reason = repair.kind.name(), runner, job, "{what}: {}", repair.detail);
            self.journal.repaired(repair, now);
        }
        // A pool at rest has little to list, and its next pass is far off.
        if self.journal.is_due(now) || (self.seen.is_at_rest() && *demand == Demand::default()) {
            let queued = |id| self.context.jobs.known(JobFilter::Id(id)).iter().find_map(KnownJob::queued);
            for execution in self.journal.refresh(&self.key, &mut self.seen, queued, now) {
                self.context.snapshots.remember(execution, now);
            }
        }
        let Some(declared) = &self.orders.declared else { return };
        let snapshot = Snapshot {
            uid: declared.uid.clone(),
            generation: declared.generation,
            counts: self.seen.counts(demand, now),
            diagnostic: plan::diagnostic(&self.seen, settings, now),
            warnings: self.warnings.current.clone(),
            last_poll: self.seen.last_poll(),
            repairs: self.journal.repair_counts.clone(),
            terms: self.terms(settings),
            views: SourceCounts {
                webhook: demand.by_webhook,
                scale_set: demand.by_scale_set,
                webhook_set_aside: demand.set_aside,
                scale_set_set_aside: demand.phantom,
            },
            oldest: demand.oldest,
            unscheduled: self.seen.unscheduled(),
            detail: self.journal.detail.clone(),
        };
        self.context.snapshots.publish(&self.key, snapshot);
    }

    fn terms(&self, settings: &Settings) -> Option<PoolConfig> {
        let record = self.last_valid.as_ref().and(Some(&self.keeper.record))?;
        Some(PoolConfig {
            scope: record.url.clone(),
            credential: self.orders.barred.is_none().then(|| record.credentials.clone()),
            runner_group: record.runner_group.clone(),
            labels: self.labels().into_iter().collect(),
            dropped_labels: self.seen.dropped_labels(),
            min_runners: settings.min_runners,
            max_runners: settings.max_runners,
            shared: settings.shared,
            expects_webhooks: settings.expects_webhooks,
        })
    }
}
