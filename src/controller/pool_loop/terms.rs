//! The pool's spec, its record and the command line, as the planner and the board need them.

use std::time::Duration;

use super::PoolLoop;
use crate::scaling::{
    demand::Offer,
    plan::{Mode, Settings},
};

impl PoolLoop {
    pub(super) fn settings(&self) -> Settings {
        let (options, record, pool) = (&self.context.options, &self.keeper.record, self.last_valid.as_deref());
        let obstacle = self
            .orders
            .obstacle(&record.scale_set_name)
            .or_else(|| self.keeper.owner().err())
            .or_else(|| self.preflight.obstacle.clone());
        let mode = match (&self.orders.declared, obstacle) {
            (None, _) => Mode::Deleted,
            (Some(_), Some(diagnostic)) => Mode::Suspended(diagnostic),
            (Some(_), None) if pool.is_some_and(|pool| pool.drained) => Mode::Drained,
            (Some(_), None) => Mode::Serving,
        };
        Settings {
            revision: pool.filter(|_| matches!(mode, Mode::Serving | Mode::Drained)).map(|pool| pool.revision.clone()),
            mode,
            min_runners: pool.map_or(0, |pool| pool.min_runners_at(self.context.clock.wall())),
            // A pool that has never been valid in this process has no limits to go by. It launches nothing.
            max_runners: pool.map_or(usize::MAX, |pool| pool.max_runners),
            idle_timeout: pool.map_or(Duration::from_mins(10), |pool| pool.idle_timeout),
            start_timeout: pool.map_or(Duration::from_hours(1), |pool| pool.start_timeout),
            shared: options.cluster.is_some(),
            expects_webhooks: self
                .context
                .credentials
                .webhook_secrets()
                .iter()
                .any(|own| own.credential == record.credentials),
            repair_interval: options.repair_interval,
        }
    }

    /// The scale set's name first, since some servers keep only that one.
    pub(super) fn labels(&self) -> Vec<String> {
        let record = &self.keeper.record;
        let extra = self.last_valid.iter().flat_map(|pool| &pool.labels);
        let mut labels: Vec<String> = Vec::new();
        for label in [&record.scale_set_name, &record.pool].into_iter().chain(extra) {
            if !labels.iter().any(|earlier| earlier.eq_ignore_ascii_case(label)) {
                labels.push(label.clone());
            }
        }
        labels
    }

    pub(super) fn offer(&self) -> Offer {
        let record = &self.keeper.record;
        let labels = if self.orders.declared.is_some() { self.labels() } else { Vec::new() };
        Offer {
            pool: self.key.clone(),
            credential: record.credentials.clone(),
            scope: record.url.clone(),
            labels: labels.into_iter().collect(),
            room: 0,
        }
    }
}
