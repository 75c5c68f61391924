//! The scale set's view: its count, checked against the assignments that it has announced.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    time::Duration,
};

use jiff::Timestamp;

use super::level::Level;
use crate::model::{AssignmentKey, Batch, Change, Repair, RepairKind, Statistics, elapsed};

/// GitHub allows 10,000 runners in a group, so no honest count or list is larger than this.
const LIMIT: usize = 20_000;
const FINISHED_LIMIT: usize = 1_000;
/// GitHub withdraws an assignment that nobody takes three times, five minutes apart.
/// One that outlives this, uncounted and beside an idle runner, has lost its ending.
const ASSIGNMENT_LIFE: Duration = Duration::from_mins(20);

#[derive(Clone, Copy, Debug)]
struct Open {
    assigned: Timestamp,
    /// Moves forward when a runner has had its chance, so that a newer one is tried.
    untried_since: Timestamp,
    /// It comes from the pool's record, so its ending may have gone to our predecessor.
    restored: bool,
}

#[derive(Debug, Default)]
pub(super) struct ScaleSetView {
    count: Statistics,
    waiting: BTreeMap<AssignmentKey, Open>,
    /// Started or finished, so that a repeated `JobAssigned` is inert.
    taken: BTreeSet<AssignmentKey>,
    taken_in_order: VecDeque<AssignmentKey>,
    /// The waiting jobs in the count that no announced assignment explains.
    unexplained: Level,
    /// The part of those that a fresh runner has refuted.
    phantom: usize,
}

impl ScaleSetView {
    pub fn apply(&mut self, batch: &Batch, now: Timestamp) {
        for (assignment, change) in &batch.changes {
            let key = &assignment.key;
            match change {
                Change::Assigned if self.taken.contains(key) || self.waiting.len() >= LIMIT => {}
                Change::Assigned => {
                    let fresh = Open { assigned: now, untried_since: now, restored: false };
                    self.waiting.entry(key.clone()).or_insert(fresh).restored = false;
                }
                Change::Started(_) => {
                    if self.waiting.remove(key).is_none() && !self.taken.contains(key) && self.phantom > 0 {
                        // A job known only from the count was real, so the others may be.
                        (self.phantom, self.unexplained) = (0, Level::default());
                    }
                    self.note_taken(key);
                }
                Change::Ended(Some(_)) => {
                    self.waiting.remove(key);
                    self.note_taken(key);
                }
                Change::Ended(None) => {
                    // It may be assigned again under the same key.
                    self.waiting.remove(key);
                    self.taken.remove(key);
                }
            }
        }
        if let Some(Statistics { assigned, running }) = batch.statistics {
            self.count = Statistics { assigned: assigned.min(LIMIT), running: running.min(LIMIT) };
        }
    }

    fn note_taken(&mut self, key: &AssignmentKey) {
        if self.taken.insert(key.clone()) {
            self.taken_in_order.push_back(key.clone());
        }
        if self.taken_in_order.len() > FINISHED_LIMIT
            && let Some(oldest) = self.taken_in_order.pop_front()
        {
            self.taken.remove(&oldest);
        }
    }

    pub fn restore(&mut self, key: AssignmentKey, now: Timestamp) {
        self.waiting.entry(key).or_insert(Open { assigned: now, untried_since: now, restored: true });
    }

    /// When each waiting job appeared, oldest first, leaving out `unheard` that runners have already taken.
    ///
    /// `running` is the number of our other runners whose job it has not reported ended. Where its own figure is
    /// lower, it is stale.
    pub fn waiting(&mut self, unheard: usize, running: usize, now: Timestamp) -> Vec<Timestamp> {
        let under_way = self.count.running.max(running);
        self.unexplained.set(self.count.assigned.saturating_sub(under_way + self.waiting.len()), now);
        self.phantom = self.phantom.min(self.unexplained.current());

        let announced = self.waiting.values().map(|open| open.untried_since);
        let mut ages: Vec<_> = announced.chain(self.unexplained.ages().skip(self.phantom)).collect();
        ages.sort_unstable();
        ages.drain(..unheard.min(ages.len()));
        ages
    }

    /// A runner that came online at `came_up` has been handed nothing for a minute.
    pub fn refute(&mut self, came_up: Timestamp, now: Timestamp, repairs: &mut Vec<Repair>) {
        let refuted = self.unexplained.held_since(came_up);
        if refuted > self.phantom {
            self.phantom = refuted;
            let Statistics { assigned, running } = self.count;
            repairs.push(RepairKind::CountTooHigh.because(format!(
                "GitHub counts {assigned} assigned jobs and {running} running, yet hands a fresh runner nothing; {refuted} set aside"
            )));
        }
        let uncounted = self.exceeds_count();
        self.waiting.retain(|_, open| {
            if open.untried_since > came_up {
                return true;
            }
            open.untried_since = crate::model::later(came_up, Duration::from_nanos(1));
            let stale = open.restored || (uncounted && elapsed(open.assigned, now) >= ASSIGNMENT_LIFE);
            if stale {
                repairs
                    .push(RepairKind::StaleAssignment.because("an assignment's ending never came; no runner gets it"));
            }
            !stale
        });
    }

    pub fn phantom(&self) -> usize {
        self.phantom
    }

    pub fn count(&self) -> Statistics {
        self.count
    }

    pub fn oldest_assignment(&self) -> Option<Timestamp> {
        self.waiting.values().map(|open| open.assigned).min()
    }

    /// Whether it has announced more waiting jobs than it counts. A successor would learn only the count.
    pub fn exceeds_count(&self) -> bool {
        self.waiting.len() > self.count.assigned.saturating_sub(self.count.running)
    }

    pub fn assignments(&self) -> impl Iterator<Item = &AssignmentKey> {
        self.waiting.keys()
    }
}
