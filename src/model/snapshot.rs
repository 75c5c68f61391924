//! What each pool looked like after its last pass. Status, metrics and commands all read this.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;

use super::{PoolKey, RepairKind, Trouble};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counts {
    pub waiting: usize,
    pub starting: usize,
    pub idle: usize,
    pub busy: usize,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Snapshot {
    /// The RunnerPool object that this describes.
    pub uid: Arc<str>,
    pub generation: i64,
    pub counts: Counts,
    /// Why the pool is not ready, if it is not.
    pub trouble: Option<Trouble>,
    pub last_poll: Option<Timestamp>,
    pub repairs: BTreeMap<RepairKind, u64>,
}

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

    /// For one waiter only: the task that writes statuses.
    pub async fn changed(&self) {
        self.changed.notified().await;
    }

    fn lock(&self) -> MutexGuard<'_, BTreeMap<PoolKey, Arc<Snapshot>>> {
        self.pools.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
