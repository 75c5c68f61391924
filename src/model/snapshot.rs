//! What each pool looked like after its last pass. Status, metrics and commands all read this.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;

use super::{CredentialName, Detail, Diagnostic, JobExecution, Labels, PoolKey, RepairKind, Scope, elapsed};

/// About 10 MiB.
const STINTS_KEPT: usize = 20_000;
const STINT_LIFE: Duration = Duration::from_hours(24);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counts {
    pub waiting: usize,
    pub starting: usize,
    pub idle: usize,
    pub busy: usize,
}

/// How many waiting jobs each view reports.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SourceCounts {
    pub webhook: usize,
    pub scale_set: usize,
    /// Jobs that webhooks reported and a fresh runner did not get.
    pub webhook_set_aside: usize,
    /// Jobs in the scale set's count that a fresh runner did not get.
    pub scale_set_set_aside: usize,
}

/// Which jobs a pool takes, and how many.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PoolConfig {
    pub scope: Scope,
    /// `None` while the pool may not use its credential.
    pub credential: Option<CredentialName>,
    pub runner_group: String,
    pub labels: Labels,
    pub dropped_labels: Labels,
    pub min_runners: usize,
    pub max_runners: usize,
    /// Other clusters serve the same labels.
    pub shared: bool,
    pub expects_webhooks: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Snapshot {
    /// The RunnerPool object that this describes.
    pub uid: Arc<str>,
    pub generation: i64,
    pub counts: Counts,
    /// Why the pool is not ready, if it is not.
    pub diagnostic: Option<Diagnostic>,
    /// What is amiss besides, and does not stop jobs.
    pub warnings: Vec<Diagnostic>,
    pub last_poll: Option<Timestamp>,
    pub repairs: BTreeMap<RepairKind, u64>,
    /// `None` until the pool has been valid.
    pub terms: Option<PoolConfig>,
    pub views: SourceCounts,
    /// Since when the longest-waiting job has been the pool's demand.
    pub oldest: Option<Timestamp>,
    /// How many starting runners wait for a node, and the scheduler's words. The pool may still be ready.
    pub unscheduled: Option<(usize, Diagnostic)>,
    /// Up to a second older than the rest.
    pub detail: Arc<Detail>,
}

#[derive(Clone, Debug, Default)]
pub struct Snapshots {
    pools: Arc<Mutex<BTreeMap<PoolKey, Arc<Snapshot>>>>,
    changed: Arc<Notify>,
    /// Of runners that are gone, in every pool, oldest first.
    past: Arc<Mutex<VecDeque<Arc<JobExecution>>>>,
}

impl Snapshots {
    pub fn publish(&self, pool: &PoolKey, snapshot: Snapshot) {
        let mut pools = self.lock();
        if pools.get(pool).is_none_or(|before| **before != snapshot) {
            pools.insert(pool.clone(), Arc::new(snapshot));
            self.changed.notify_one();
        }
    }

    pub fn retain(&self, exists: impl Fn(&PoolKey) -> bool) {
        self.lock().retain(|pool, _| exists(pool));
    }

    pub fn all(&self) -> BTreeMap<PoolKey, Arc<Snapshot>> {
        self.lock().clone()
    }

    /// For one waiter only: the task that writes statuses.
    pub async fn changed(&self) {
        self.changed.notified().await;
    }

    /// Keeps it for a day, or until newer ones need the room.
    pub fn remember(&self, execution: Arc<JobExecution>, now: Timestamp) {
        let mut past = self.past.lock().unwrap_or_else(PoisonError::into_inner);
        if past.len() >= STINTS_KEPT {
            past.pop_front();
        }
        while past.pop_front_if(|old| elapsed(old.ended.unwrap_or(old.started), now) > STINT_LIFE).is_some() {}
        past.push_back(execution);
    }

    /// Past and present, oldest first.
    pub fn executions(&self, wanted: impl Fn(&JobExecution) -> bool) -> Vec<Arc<JobExecution>> {
        let pools = self.all();
        let present = pools.values().flat_map(|pool| pool.detail.executions.values());
        let past = self.past.lock().unwrap_or_else(PoisonError::into_inner);
        past.iter().chain(present).filter(|execution| wanted(execution)).cloned().collect()
    }

    fn lock(&self) -> MutexGuard<'_, BTreeMap<PoolKey, Arc<Snapshot>>> {
        self.pools.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{JobRef, later};

    fn remember(snapshots: &Snapshots, hour: u64) {
        let now = later(Timestamp::UNIX_EPOCH, Duration::from_hours(hour));
        let execution = JobExecution {
            pool: PoolKey::new("ci", "linux"),
            runner: "runner".into(),
            job: JobRef::default(),
            queued: None,
            assigned: None,
            launched: now,
            started: now,
            inherited: false,
            ended: Some(now),
            death: None,
        };
        snapshots.remember(Arc::new(execution), now);
    }

    #[test]
    fn a_stint_is_kept_for_a_day_unless_newer_ones_need_the_room() {
        let snapshots = Snapshots::default();
        for (hour, kept) in [(0, 1), (24, 2), (25, 2)] {
            remember(&snapshots, hour);
            assert_eq!(snapshots.executions(|_| true).len(), kept);
        }
        (0..STINTS_KEPT).for_each(|_| remember(&snapshots, 26));
        assert_eq!(snapshots.executions(|_| true).len(), STINTS_KEPT);
    }
}
