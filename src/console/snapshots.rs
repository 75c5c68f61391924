//! Where reconcilers publish their snapshots, and everything that reports on pools reads them.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use tokio::sync::Notify;

use crate::model::{JobExecution, PoolKey, Snapshot};

#[derive(Clone, Debug, Default)]
pub struct Snapshots {
    pools: Arc<Mutex<BTreeMap<PoolKey, Arc<Snapshot>>>>,
    changed: Arc<Notify>,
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

    /// The pools whose RunnerPool exists, and so can have a status and Events.
    pub fn existing(&self) -> BTreeMap<PoolKey, Arc<Snapshot>> {
        let mut pools = self.all();
        pools.retain(|_, snapshot| !snapshot.deleted);
        pools
    }

    /// Wakes only one waiter, which is the task that writes the pools' statuses.
    pub async fn changed(&self) {
        self.changed.notified().await;
    }

    /// The jobs that are running, or that ended a moment ago. History has the earlier ones.
    pub fn executions(&self) -> Vec<Arc<JobExecution>> {
        self.all().values().flat_map(|pool| pool.detail.executions.values()).cloned().collect()
    }

    fn lock(&self) -> MutexGuard<'_, BTreeMap<PoolKey, Arc<Snapshot>>> {
        self.pools.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
