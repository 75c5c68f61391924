//! Scheduled events, such as expiries and webhook deliveries.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::sync::Notify;

use super::messages::Item;
use crate::fakes::github::hooks::Delivery;
use crate::model::elapsed;

pub enum Timer {
    Deliver(Delivery),
    TokenExpires(String),
    JobCompletes(u64),
    JobExpires(u64),
    JobIsGivenUp(u64),
    JobIsCancelled(u64),
    AssignmentExpires(u64),
    HeartbeatTimesOut(u64),
    RunnerExpires(u64),
    /// A late message item joins the queue of this scale set.
    Post(u64, Item, Option<String>),
    SessionExpires(u64),
    ScaleSetExpires(u64),
}

/// Holds at most one pending timer, so that its owner can replace or cancel it.
#[derive(Default)]
pub struct TimerSlot(Option<(Timestamp, u64)>);

#[derive(Default)]
pub struct Timers {
    pending: BTreeMap<(Timestamp, u64), Timer>,
    added: u64,
    wakeup: Arc<Notify>,
}

impl Timers {
    pub fn add(&mut self, at: Timestamp, timer: Timer) -> TimerSlot {
        if self.pending.first_key_value().is_none_or(|((next, _), _)| at < *next) {
            self.wakeup.notify_one();
        }
        self.added += 1;
        self.pending.insert((at, self.added), timer);
        TimerSlot(Some((at, self.added)))
    }

    pub fn set(&mut self, slot: &mut TimerSlot, at: Timestamp, timer: Timer) {
        self.cancel(slot);
        *slot = self.add(at, timer);
    }

    pub fn cancel(&mut self, slot: &mut TimerSlot) {
        if let Some(key) = slot.0.take() {
            self.pending.remove(&key);
        }
    }

    pub fn pop_due(&mut self, now: Timestamp) -> Option<Timer> {
        self.pending.first_entry().filter(|next| next.key().0 <= now).map(|next| next.remove())
    }

    pub fn time_to_next(&self, now: Timestamp) -> Option<Duration> {
        self.pending.first_key_value().map(|((next, _), _)| elapsed(now, *next))
    }

    /// Notified when a timer is added that is due before all the others.
    pub fn wakeup(&self) -> Arc<Notify> {
        self.wakeup.clone()
    }
}
