//! The board of webhook jobs, shared by the receiver and the pools.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use futures::future::{self, BoxFuture};
use tokio::sync::Notify;

use crate::{
    clock::Clock,
    model::{Delivery, JobFilter, JobId, KnownJob, PoolId, Repository},
    scaling::demand::{Board, BoardFull},
    webhook::{Signed, Sink, Unavailable},
};

pub struct Jobs {
    clock: Clock,
    shared: Mutex<Shared>,
}

#[derive(Default)]
struct Shared {
    board: Board,
    bells: BTreeMap<PoolId, Arc<Notify>>,
    /// What waited when the last term ended. A leader that the API server was cut off from could not record it.
    carried: BTreeMap<PoolId, Vec<(Repository, JobId)>>,
}

impl Jobs {
    pub(super) fn new(clock: Clock) -> Self {
        Self { clock, shared: Mutex::default() }
    }

    /// Changes the board and wakes the pools that this concerns. The lock is never held across a call.
    pub(super) fn with<T>(&self, change: impl FnOnce(&mut Board) -> T) -> T {
        let mut shared = self.lock();
        let result = change(&mut shared.board);
        for record in shared.board.take_stirred() {
            if let Some(bell) = shared.bells.get(&record) {
                bell.notify_one();
            }
        }
        result
    }

    pub fn known(&self, filter: JobFilter) -> Vec<KnownJob> {
        self.lock().board.known(filter)
    }

    pub(super) fn join(&self, record: &PoolId) -> Arc<Notify> {
        self.lock().bells.entry(record.clone()).or_default().clone()
    }

    pub(super) fn leave(&self, record: &PoolId) {
        self.lock().bells.remove(record);
        self.with(|board| board.close(record, self.clock.wall()));
    }

    /// Keeps only what a record would: which jobs to ask GitHub about.
    pub(super) fn end_term(&self) {
        let mut shared = self.lock();
        let Shared { board, bells, mut carried } = std::mem::take(&mut *shared);
        for (record, lane) in bells.keys().filter_map(|record| Some(record).zip(board.lane(record))) {
            let waiting: Vec<_> = lane.to_remember().map(|(repository, id)| (repository.clone(), id)).collect();
            carried.extend((!waiting.is_empty()).then(|| (record.clone(), waiting)));
        }
        shared.carried = carried;
    }

    /// Gives a pool's lane the jobs that it had in this process's last term.
    pub(super) fn resume(&self, record: &PoolId) {
        let (carried, now) = (self.lock().carried.remove(record).unwrap_or_default(), self.clock.wall());
        self.with(|board| carried.into_iter().for_each(|(repository, id)| board.restore(record, repository, id, now)));
    }

    fn lock(&self) -> MutexGuard<'_, Shared> {
        self.shared.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Sink for Jobs {
    fn accept<'a>(&'a self, delivery: Delivery, _: &'a Signed) -> BoxFuture<'a, Result<(), Unavailable>> {
        let accepted = self.with(|board| board.deliver(delivery, self.clock.wall()));
        Box::pin(future::ready(accepted.map_err(|BoardFull| Unavailable("too many jobs are waiting"))))
    }
}
