//! The scale set's view: its count, checked against the assignments that it has announced.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    time::Duration,
};

use jiff::Timestamp;

use super::level::Level;
use crate::model::{AssignmentKey, Batch, Change, Repair, RepairKind, Statistics, elapsed, later};

/// GitHub allows 10,000 runners in a group, so no honest count or list is larger than this.
const LIMIT: usize = 20_000;
const FINISHED_LIMIT: usize = 1_000;
/// GitHub withdraws an assignment that nobody takes after about five minutes.
/// One that outlives this beside a fresh idle runner has lost its ending.
const ASSIGNMENT_LIFE: Duration = Duration::from_mins(7);

#[derive(Clone, Copy, Debug)]
struct Open {
    assigned: Timestamp,
    /// Moves forward when a runner has had its chance, so that a newer one is tried.
    untried_since: Timestamp,
    /// We acquired it or found it in the pool's record. GitHub has not announced it to us, so its ending may not come.
    presumed: bool,
}

#[derive(Debug, Default)]
pub(super) struct ScaleSetView {
    count: Statistics,
    waiting: BTreeMap<AssignmentKey, Open>,
    parked: Vec<AssignmentKey>,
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
                    let fresh = Open { assigned: now, untried_since: now, presumed: false };
                    self.waiting.entry(key.clone()).or_insert(fresh).presumed = false;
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

    pub fn presume(&mut self, key: AssignmentKey, now: Timestamp) {
        if !self.taken.contains(&key) && self.waiting.len() < LIMIT {
            self.waiting.entry(key).or_insert(Open { assigned: now, untried_since: now, presumed: true });
        }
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
        let before = self.waiting.len();
        self.waiting.retain(|_, open| {
            if open.untried_since > came_up {
                return true;
            }
            open.untried_since = later(came_up, Duration::from_nanos(1));
            !open.presumed && elapsed(open.assigned, now) < ASSIGNMENT_LIFE
        });
        let stale = before - self.waiting.len();
        let lost_ending = RepairKind::StaleAssignment.because("an assignment's ending never came; no runner gets it");
        repairs.extend(std::iter::repeat_n(lost_ending, stale));

        // Where the count still holds those, they are phantoms too.
        let Statistics { assigned, running } = self.count;
        let unexplained = assigned.saturating_sub(running + self.waiting.len());
        let refuted = (self.unexplained.held_since(came_up).max(self.phantom) + stale).min(unexplained);
        if refuted > self.phantom {
            self.phantom = refuted;
            repairs.push(RepairKind::CountTooHigh.because(format!(
                "GitHub counts {assigned} assigned jobs and {running} running, \
                 yet hands a fresh runner nothing; {refuted} set aside"
            )));
        }
    }

    /// Someone else may be reading its messages now. The assignments are kept in case that was our own old session.
    pub fn stand_by(&mut self) {
        let parked = std::mem::take(&mut self.waiting).into_keys().chain(self.parked.drain(..)).collect();
        *self = Self { parked, ..Self::default() };
    }

    pub fn resume(&mut self, now: Timestamp) {
        for key in std::mem::take(&mut self.parked) {
            self.presume(key, now);
        }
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

    pub fn has_announced_any(&self) -> bool {
        self.waiting.values().any(|open| !open.presumed)
    }

    pub fn assignments(&self) -> impl Iterator<Item = &AssignmentKey> {
        self.waiting.keys()
    }
}
