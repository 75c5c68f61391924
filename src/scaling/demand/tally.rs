//! Sets the two views side by side and says how many jobs wait.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;

use super::{lane::Lane, scale_set::ScaleSetView};
use crate::model::{AssignmentKey, Batch, PoolId, Repair, RepairKind, RunId, Statistics, elapsed, later};

/// From one probe's coming online to the next one's launch. It leaves half a minute of the promised five.
const PROBE_PERIOD: Duration = Duration::from_secs(270);
/// With several clusters, GitHub has this long to assign a job before each of them tries a runner on it.
const UNASSIGNED_PATIENCE: Duration = Duration::from_mins(1);
/// How long the views may differ before that is worth reporting. They are often seconds apart.
const DISAGREEMENT: Duration = Duration::from_secs(30);

/// What the pool's runners have shown, which the views may not have caught up with.
#[derive(Clone, Debug, Default)]
pub struct Evidence {
    /// The run, where known, of each job that a runner took lately and that no webhook has reported.
    pub unheard_by_webhook: Vec<Option<RunId>>,
    /// Jobs that runners took lately and that the scale set has not reported.
    pub unheard_by_scale_set: usize,
    /// Other live runners with a job that the scale set has not reported ended.
    pub running: usize,
    /// When the newest runner came online that has since been handed nothing for a minute of polling.
    pub idle_witness: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug)]
pub struct Rules {
    /// False while drained: only jobs that GitHub has assigned still count.
    pub takes_new_jobs: bool,
    /// Other clusters hear the same webhooks.
    pub shared: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Demand {
    /// When each job that needs a runner appeared, oldest first. A probe is one of them.
    pub waiting: Vec<Timestamp>,
    /// One of `waiting` is a probe for demand that was set aside.
    pub probing: bool,
    pub by_webhook: usize,
    pub by_scale_set: usize,
    /// Webhook jobs that a fresh runner did not get.
    pub set_aside: usize,
    /// Jobs in GitHub's count that a fresh runner did not get.
    pub phantom: usize,
    /// Webhooks know of more jobs that may wait than the scale set does.
    pub exceeds_count: bool,
    /// Since when the longest-waiting job has waited, set aside or not.
    pub oldest: Option<Timestamp>,
}

impl Demand {
    /// Real jobs that wait, for people to read.
    pub fn jobs(&self) -> usize {
        self.by_scale_set.max(self.by_webhook + self.set_aside)
    }
}

/// One pool's memory of demand, besides its lane on the board.
#[derive(Debug, Default)]
pub struct Tally {
    scale_set: ScaleSetView,
    /// When the last runner that refuted demand came online.
    last_refuted: Option<Timestamp>,
    /// Since when the count has left out a job that is known to wait, and whether that has been reported.
    undercount: Option<(Timestamp, bool)>,
}

impl Tally {
    pub fn polled(&mut self, batch: &Batch, now: Timestamp) {
        self.scale_set.apply(batch, now);
    }

    pub fn stand_by(&mut self) {
        self.scale_set.stand_by();
    }

    pub fn resume(&mut self, now: Timestamp) {
        self.scale_set.resume(now);
    }

    /// The scale set is another one now.
    pub fn forget_scale_set(&mut self) {
        self.scale_set = ScaleSetView::default();
    }

    pub fn presume(&mut self, assignment: AssignmentKey, now: Timestamp) {
        self.scale_set.presume(assignment, now);
    }

    pub fn count(&self) -> Statistics {
        self.scale_set.count()
    }

    pub fn assignments(&self) -> impl Iterator<Item = &AssignmentKey> {
        self.scale_set.assignments()
    }

    /// The assignments that a successor could not infer from the count.
    pub fn to_remember(&self) -> impl Iterator<Item = &AssignmentKey> {
        self.scale_set.assignments().take(if self.scale_set.exceeds_count() { usize::MAX } else { 0 })
    }

    pub fn reckon(
        &mut self,
        (record, lane): (&PoolId, &mut Lane),
        evidence: &Evidence,
        rules: Rules,
        now: Timestamp,
        repairs: &mut Vec<Repair>,
    ) -> Demand {
        if let Some(came_up) = evidence.idle_witness {
            self.last_refuted = self.last_refuted.max(Some(came_up));
            self.scale_set.refute(came_up, now, repairs);
            if rules.takes_new_jobs {
                refute_jobs(record, lane, came_up, now, repairs);
            }
        }
        let by_scale_set = self.scale_set.waiting(evidence.unheard_by_scale_set, evidence.running, now);
        lane.load = lane.jobs().filter(|job| job.is_demand(now)).count();
        let mut by_webhook = webhook_waiting(lane, &evidence.unheard_by_webhook, now);

        let uncounted = lane.jobs().filter(|job| job.may_wait()).count() - lane.load;
        let oldest_job =
            lane.jobs().filter(|job| job.set_aside).map(|job| job.since).chain(by_webhook.first().copied());
        let oldest_assigned =
            by_scale_set.first().map(|first| self.scale_set.oldest_assignment().unwrap_or(*first).min(*first));
        let mut demand = Demand {
            waiting: Vec::new(),
            probing: false,
            by_webhook: by_webhook.len(),
            by_scale_set: by_scale_set.len(),
            set_aside: lane.jobs().filter(|job| job.set_aside).count(),
            phantom: self.scale_set.phantom(),
            exceeds_count: by_webhook.len() + uncounted > by_scale_set.len(),
            oldest: oldest_job.chain(oldest_assigned).min(),
        };
        self.notice_undercount(lane, &demand, rules, now, repairs);

        if !rules.takes_new_jobs {
            by_webhook.clear();
        } else if rules.shared {
            by_webhook.retain(|since| elapsed(*since, now) >= UNASSIGNED_PATIENCE);
            by_webhook.truncate(1);
        }
        demand.waiting = if by_webhook.len() > by_scale_set.len() { by_webhook } else { by_scale_set };

        // A runner launched for other demand tests the set-aside just as well.
        if rules.takes_new_jobs
            && demand.waiting.is_empty()
            && demand.set_aside + demand.phantom > 0
            && let Some(due) = self.last_refuted.map(|last| later(last, PROBE_PERIOD)).filter(|due| now >= *due)
        {
            demand.probing = true;
            demand.waiting.push(due);
        }
        demand
    }

    fn notice_undercount(
        &mut self,
        lane: &Lane,
        demand: &Demand,
        rules: Rules,
        now: Timestamp,
        repairs: &mut Vec<Repair>,
    ) {
        // A full pool's backlog is not assigned to it, nor a job that went to another cluster.
        let confirmed_unassigned = || {
            !rules.shared
                && demand.by_webhook > demand.by_scale_set
                && demand.by_scale_set < lane.offer.room
                && lane.jobs().any(|job| job.confirmed == Some(true) && job.is_demand(now))
        };
        let announced_uncounted = self.count().assigned == 0 && self.scale_set.has_announced_any();
        if !self.scale_set.exceeds_count() && !confirmed_unassigned() {
            self.undercount = None;
            return;
        }
        let certain = announced_uncounted || confirmed_unassigned();
        let (since, reported) = self.undercount.get_or_insert((now, false));
        if !*reported && (certain || elapsed(*since, now) >= DISAGREEMENT) {
            *reported = true;
            let Statistics { assigned, running } = self.scale_set.count();
            repairs.push(RepairKind::CountTooLow.because(format!(
                "GitHub counts {assigned} assigned jobs and {running} running, which leaves out a job that waits"
            )));
        }
    }
}

fn refute_jobs(record: &PoolId, lane: &mut Lane, came_up: Timestamp, now: Timestamp, repairs: &mut Vec<Repair>) {
    for job in lane.jobs.values_mut().filter(|job| job.is_demand(now) && job.since <= came_up) {
        job.set_aside = true;
        if !job.refuted_by.contains(record) {
            job.refuted_by.push(record.clone());
        }
        let detail = "a fresh runner has idled for a minute and GitHub has not handed it this job; set aside";
        repairs.push(RepairKind::JobRefuted.because(detail).of_job(job.job.id));
    }
}

/// When each waiting job appeared, oldest first, leaving out one for each that a runner has taken unreported.
///
/// A taken job whose run is known hides only a job of that run: if its own `queued` was lost, it hides nothing.
fn webhook_waiting(lane: &Lane, unheard: &[Option<RunId>], now: Timestamp) -> Vec<Timestamp> {
    let mut taken = BTreeMap::<Option<RunId>, usize>::new();
    for run in unheard {
        *taken.entry(*run).or_default() += 1;
    }
    let mut hides = |run: Option<RunId>| taken.get_mut(&run).filter(|left| **left > 0).map(|left| *left -= 1).is_some();
    let waiting = lane.jobs().filter(|job| job.is_demand(now) && !hides(Some(job.job.run)) && !hides(None));
    let mut ages: Vec<_> = waiting.map(|job| job.since).collect();
    ages.sort_unstable();
    ages
}
