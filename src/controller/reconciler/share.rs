//! Gets the pool's share of the room under quotas, and measures its runners for that.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use super::{Finished, PoolReconciler, preflight::RETRY_INTERVAL};
use crate::{
    cluster::pod::{self, CachePvcs},
    crd::{DefaultRequests, Pool},
    model::{Monotonic, RunnerName, quota::RunnerSize},
    scaling::{Claim, Demand, PeriodicCheck, Reply, Settings, Share},
};

/// A LimitRange or a sidecar injector may change. If a runner has grown, a refusal shows that sooner.
const MEASURE_INTERVAL: Duration = Duration::from_mins(5);

#[derive(Default)]
pub(super) struct Sizes {
    by_revision: BTreeMap<Arc<str>, PeriodicCheck<DefaultRequests, Arc<RunnerSize>>>,
    /// It stands in while a new revision is measured, so that the pool's job pods go on being counted.
    last: Option<Arc<RunnerSize>>,
}

pub(super) struct Measured(Arc<str>, Reply<DefaultRequests, Arc<RunnerSize>>);

impl Sizes {
    pub fn finish(&mut self, Measured(revision, reply): Measured, now: Monotonic) {
        self.by_revision
            .get_mut(&revision)
            .into_iter()
            .zip([reply])
            .for_each(|(check, reply)| check.finish(reply, now));
    }
}

impl PoolReconciler {
    /// Tells the ledger of the pods that an earlier process left, before the pool can want any.
    pub(super) fn report_usage(&self, now: Monotonic) {
        let (id, usage) = (&self.checkpoint.wanted.id, self.state.usage(now));
        self.manager
            .room
            .with(|ledger| ledger.limits(id).then(|| ledger.set_claim(id, Claim { usage, ..Claim::default() })));
    }

    pub(super) fn priority(&self) -> i32 {
        self.spec.as_ref().and_then(|pool| pool.spec.priority).unwrap_or(0)
    }

    /// `None` if no limit applies to the pool.
    pub(super) fn take_share(&mut self, settings: &Settings, demand: &Demand, now: Monotonic) -> Option<Share> {
        let (id, refusal) = (self.checkpoint.wanted.id.clone(), self.state.take_refusal());
        if refusal.is_none() && !self.manager.room.with(|ledger| ledger.limits(&id)) {
            return None;
        }
        let pools = [self.spec.clone(), self.candidate().cloned()];
        self.sizes.by_revision.retain(|revision, _| pools.iter().flatten().any(|pool| pool.revision == *revision));
        let is_idle = self.state.is_at_rest() && demand.is_empty();
        let [size, trial_size] = pools.map(|pool| self.size_of(&pool?, is_idle, now));
        // Once the new revision has a share of the launches, any of them may have its size.
        let has_share =
            settings.rollout.as_ref().is_some_and(|rollout| rollout.percent.is_some_and(|percent| percent > 0));
        let size = match (size, &trial_size) {
            (Some(size), Some(new)) if has_share => Some(Arc::new(size.at_least(new))),
            (size, _) => size,
        };
        let is_measured = size.is_some();
        self.sizes.last = size.or(self.sizes.last.take());
        let size = self.sizes.last.clone();
        let mut claim =
            Claim { priority: self.priority(), size, trial_size, ..self.state.claim(settings, demand, now) };
        // While a new revision is measured, the pool keeps its place in line at its last size, and launches nothing.
        if !is_measured {
            (claim.wants.at_once, claim.wants.trial) = (0, None);
        }
        let share = self.manager.room.with(|ledger| {
            ledger.set_claim(&id, claim);
            refusal.into_iter().for_each(|refusal| ledger.refused(&id, &refusal, now));
            ledger.take_share(&id, now)
        });
        Some(Share { launches: if is_measured { share.launches } else { 0 }, ..share })
    }

    /// It is measured before any job comes, so that a job need not wait for that. An idle pool is not measured again.
    fn size_of(&mut self, pool: &Arc<Pool>, is_idle: bool, now: Monotonic) -> Option<Arc<RunnerSize>> {
        let (owner, key) = (self.owner(), pool.default_requests);
        let check = self.sizes.by_revision.entry(pool.revision.clone()).or_default();
        let size = check.answer(&key).cloned();
        if let Some(owner) = owner.filter(|_| (size.is_none() || !is_idle) && check.start_if_due(&key, now)) {
            let name = RunnerName::fresh(&pool.key.name, &owner.id, &mut self.rng);
            let (manager, pool, earlier) = (self.manager.clone(), pool.clone(), size.clone().unwrap_or_default());
            self.spawn(async move {
                let _permit = manager.other_kubernetes_calls.acquire().await;
                let manifest = pod::build(&pool, &name, &owner, &CachePvcs::new());
                let (size, was_answered) = manager.cluster.measure_runner(&pool, &manifest, &earlier).await;
                let interval = if was_answered { MEASURE_INTERVAL } else { RETRY_INTERVAL };
                Finished::Measured(Measured(pool.revision.clone(), Reply(key, Some((Arc::new(size), interval)))))
            });
        }
        size
    }
}
