//! The board of webhook jobs, shared by the receiver and the pools.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use futures::future::{self, BoxFuture};
use tokio::sync::Notify;

use crate::{
    demand::{Board, BoardFull},
    model::{Clock, Delivery, JobFilter, KnownJob, RecordId},
    webhook::{Signed, Sink, Unavailable},
};

pub struct Jobs {
    clock: Clock,
    shared: Mutex<Shared>,
}

#[derive(Default)]
struct Shared {
    board: Board,
    bells: BTreeMap<RecordId, Arc<Notify>>,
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

    pub(super) fn join(&self, record: &RecordId) -> Arc<Notify> {
        self.lock().bells.entry(record.clone()).or_default().clone()
    }

    pub(super) fn leave(&self, record: &RecordId) {
        self.lock().bells.remove(record);
        self.with(|board| board.close(record, self.clock.now()));
    }

    pub(super) fn clear(&self) {
        *self.lock() = Shared::default();
    }

    fn lock(&self) -> MutexGuard<'_, Shared> {
        self.shared.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Sink for Jobs {
    fn accept<'a>(&'a self, delivery: Delivery, _: &'a Signed) -> BoxFuture<'a, Result<(), Unavailable>> {
        let accepted = self.with(|board| board.deliver(delivery, self.clock.now()));
        Box::pin(future::ready(accepted.map_err(|BoardFull| Unavailable("too many jobs are waiting"))))
    }
}
