//! Tells history about the pool's runners and prices.

use super::PoolReconciler;
use crate::{
    history::Row,
    model::{
        JobFilter, Monotonic,
        prices::{Prices, Resources},
    },
};

impl PoolReconciler {
    pub(super) fn record_runners(&mut self, now: Monotonic) {
        let manager = &self.manager;
        let records = self.state.take_records(&self.wait_causes, |id| manager.jobs.known(JobFilter::Id(id)).pop(), now);
        for record in records {
            let row = Row::of_runner((&self.key, &self.label()), &record);
            let finished = record.job.as_ref().and_then(|job| Some((job.started, job.ended.or(record.ended)?)));
            manager.history.record_runner(match finished {
                Some((started, ended)) => {
                    row.with_usage(manager.usage.usage(&self.key.namespace, &record.name, started, ended))
                }
                None => row,
            });
        }
        for (runner, job) in self.state.take_late_jobs() {
            manager.history.fill_in_job(Row::of_late_job((&self.key, &self.label()), &runner, &job));
        }
    }

    /// A deleted pool leaves its last prices in the database.
    pub(super) fn record_prices(&self) {
        match self.spec.as_ref().filter(|_| self.desired.object.is_some()) {
            Some(pool) => {
                let prices = Prices(Resources(pool.spec.prices.clone().unwrap_or_default()));
                self.manager.history.set_prices(&self.label(), prices);
            }
            None => self.manager.history.forget_prices(&self.label()),
        }
    }

    pub(super) fn label(&self) -> String {
        self.key.label(self.manager.options.has_several_namespaces())
    }
}
