//! The job index, shared between the webhook receiver and every pool's reconciler.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use futures::future::{self, BoxFuture};
use tokio::sync::Notify;

use crate::{
    clock::Clock,
    history::{Recorder, Row},
    model::{Delivery, JobFilter, JobId, KnownJob, Monotonic, PoolId, Repository},
    scaling::{IndexFull, JobIndex, PoolSelector},
    webhook::{Signed, Sink, Unavailable},
};

pub(super) const INDEX_FULL: Unavailable = Unavailable("too many jobs are waiting");

pub struct SharedJobs {
    clock: Clock,
    history: Recorder,
    several_namespaces: bool,
    shared: Mutex<Shared>,
}

#[derive(Default)]
struct Shared {
    index: JobIndex,
    subscribers: BTreeMap<PoolId, Arc<Notify>>,
    /// The jobs that were waiting when this process last lost the Lease. If it lost the Lease because it could not reach
    /// the API server, it could not checkpoint them either.
    from_last_term: BTreeMap<PoolId, Vec<(Repository, JobId)>>,
}

impl SharedJobs {
    pub(super) fn new(clock: Clock, history: Recorder, several_namespaces: bool) -> Self {
        Self { clock, history, several_namespaces, shared: Mutex::default() }
    }

    /// Changes the index, and wakes the pools whose queues have changed. The lock is never held across a call.
    pub(super) fn with<T>(&self, change: impl FnOnce(&mut JobIndex) -> T) -> T {
        let mut shared = self.lock();
        let result = change(&mut shared.index);
        for pool in shared.index.take_dirty() {
            if let Some(subscriber) = shared.subscribers.get(&pool) {
                subscriber.notify_one();
            }
        }
        let finished = shared.index.take_finished();
        drop(shared);
        let row = |known| Row::of_reported_job(known, self.several_namespaces, self.clock.calendar());
        finished.iter().filter_map(row).for_each(|row| self.history.record_job(row));
        result
    }

    pub fn known(&self, filter: JobFilter) -> Vec<KnownJob> {
        self.lock().index.known(filter)
    }

    pub fn last_delivery(&self) -> Option<Monotonic> {
        self.lock().index.last_delivery
    }

    pub(super) fn subscribe(&self, pool: &PoolId) -> Arc<Notify> {
        self.lock().subscribers.entry(pool.clone()).or_default().clone()
    }

    pub(super) fn remove_pool(&self, pool: &PoolId) {
        self.lock().subscribers.remove(pool);
        self.with(|index| index.remove_pool(pool, self.clock.now()));
    }

    /// Forgets everything except what a checkpoint would hold, which is the jobs to ask GitHub about.
    pub(super) fn end_term(&self) {
        let mut shared = self.lock();
        let Shared { index, subscribers, mut from_last_term } = std::mem::take(&mut *shared);
        for pool in subscribers.into_keys() {
            let jobs: Vec<_> =
                index.jobs_to_checkpoint(&pool).map(|(repository, id)| (repository.clone(), id)).collect();
            from_last_term.extend((!jobs.is_empty()).then_some((pool, jobs)));
        }
        shared.from_last_term = from_last_term;
    }

    /// Creates a pool's queue, with the jobs from its checkpoint and from this process's last term as leader.
    pub(super) fn restore(
        &self,
        pool: &PoolId,
        selector: &PoolSelector,
        jobs: impl Iterator<Item = (Repository, JobId)>,
    ) {
        let (from_last_term, now) = (self.lock().from_last_term.remove(pool).unwrap_or_default(), self.clock.now());
        self.with(|index| {
            index.update_pool(pool, selector, 0, now);
            jobs.chain(from_last_term).for_each(|(repository, id)| index.restore(pool, repository, id, now));
        });
    }

    fn lock(&self) -> MutexGuard<'_, Shared> {
        self.shared.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Sink for SharedJobs {
    fn accept<'a>(&'a self, delivery: Delivery, _: &'a Signed) -> BoxFuture<'a, Result<(), Unavailable>> {
        let accepted = self.with(|index| index.deliver(delivery, self.clock.now()));
        Box::pin(future::ready(accepted.map_err(|IndexFull| INDEX_FULL)))
    }
}
