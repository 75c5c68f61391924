//! Passes every delivery to the pools that forecast, whatever runner the job is for.

use std::{collections::BTreeMap, sync::Arc};

use super::index::JobIndex;
use crate::model::{JobEvent, Monotonic, PoolId, Signers};

/// They are taken every second, so only a flood reaches this.
const MAX_SEEN: usize = 5_000;
/// A tenth of the 1,500 runners that GitHub lets a scope register in five minutes.
const UNUSED_REGISTRATIONS: usize = 150;

#[derive(Debug)]
pub struct SeenJob {
    pub event: Arc<JobEvent>,
    /// It waits in this pool, or ran in it.
    pub is_ours: bool,
    pub at: Monotonic,
}

/// For each pool that forecasts: its `maxWarm`, and what it has not taken yet.
pub(super) type Observers = BTreeMap<PoolId, (usize, Vec<SeenJob>)>;

impl JobIndex {
    /// `pool` is the one that has the job, if any has.
    pub(super) fn tell_observers(
        &mut self,
        event: &Arc<JobEvent>,
        signers: &Signers,
        pool: Option<&PoolId>,
        at: Monotonic,
    ) {
        for (id, (_, seen)) in self.observers.iter_mut().filter(|(_, (_, seen))| seen.len() < MAX_SEEN) {
            let Some(selector) = self.queues.get(id).map(|queue| &queue.selector) else { continue };
            if signers.contains(&selector.credential) && selector.scope.includes(&event.job) {
                seen.push(SeenJob { event: event.clone(), is_ours: pool == Some(id), at });
            }
        }
    }

    /// Returns the deliveries since the last call, and the pool's part of its scope's unused registrations.
    pub(in crate::scaling) fn observe(&mut self, pool: &PoolId, max_warm: usize) -> (Vec<SeenJob>, usize) {
        let (own, seen) = self.observers.entry(pool.clone()).or_default();
        *own = max_warm;
        let seen = std::mem::take(seen);
        let scope = |pool| self.queues.get(pool).map(|queue| &queue.selector.scope);
        let own_scope = scope(pool);
        let in_scope = self.observers.iter().filter(|(other, _)| scope(other) == own_scope);
        let total: usize = in_scope.map(|(_, (max_warm, _))| max_warm).sum();
        (seen, UNUSED_REGISTRATIONS * max_warm / total.max(1))
    }

    pub(in crate::scaling) fn stop_observing(&mut self, pool: &PoolId) {
        self.observers.remove(pool);
    }
}
