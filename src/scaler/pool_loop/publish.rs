//! Tells the outside what a pass found.

use jiff::Timestamp;

use super::PoolLoop;
use crate::{
    demand::Demand,
    model::Snapshot,
    plan::{self, Settings},
};

impl PoolLoop {
    pub(super) fn publish(&mut self, settings: &Settings, demand: &Demand, now: Timestamp) {
        for repair in self.seen.take_repairs() {
            *self.repairs.entry(repair.kind).or_default() += 1;
            let (runner, job) = (repair.runner.as_deref(), repair.job.map(|job| job.0));
            let what = if repair.kind.is_disagreement() { "disagreement" } else { "repair" };
            tracing::warn!(reason = repair.kind.name(), runner, job, "{what}: {}", repair.detail);
        }
        let Some(declared) = &self.orders.declared else { return };
        let snapshot = Snapshot {
            uid: declared.uid.clone(),
            generation: declared.generation,
            counts: self.seen.counts(demand, now),
            trouble: plan::trouble(&self.seen, settings, now),
            last_poll: self.seen.last_poll(),
            repairs: self.repairs.clone(),
        };
        self.context.snapshots.publish(&self.key, snapshot);
    }
}
