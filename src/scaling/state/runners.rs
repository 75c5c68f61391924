//! A pool's runners, stored so that a reconcile costs time only for those that are changing.
//!
//! In a large pool most runners are running a job or have just finished one, and need nothing until the next event
//! about them. Those are *settled*: a reconcile counts them without visiting them. Any mutable access
//! makes a runner unsettled again.

use std::collections::BTreeMap;

use super::runner::{LivePod, Pod, PodWrite, Runner, Secret, Status};
use crate::{
    model::{Monotonic, PodFacts, PodStage, RunnerName, ScaleSetId, elapsed, quota::Amounts},
    scaling::timeouts::{COUNT_LAG, DEREGISTER_GIVE_UP, FORGET_INTERVAL, SOURCE_LAG},
};

type ByName = BTreeMap<RunnerName, Box<Runner>>;

#[derive(Debug, Default)]
pub struct Runners {
    unsettled: ByName,
    settled_busy: ByName,
    /// What the pods of those request.
    settled_requests: Amounts,
    /// These only wait to be forgotten.
    settled_finished: ByName,
    last_forgotten: Option<Monotonic>,
}

/// Totals over all runners, settled ones included. Every count is of runners that hold a slot, except the last.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RunnerCounts {
    /// Those that count towards `maxRunners`.
    pub live: usize,
    pub busy: usize,
    /// Broken or retiring.
    pub stopping: usize,
    /// Idle or busy, and not stopping.
    pub online: usize,
    /// Busy with a job that GitHub's count of running jobs has had time to include.
    pub expected_in_count: usize,
    /// Busy with a job that the scale set has reported started, or should have by now, and has not reported ended.
    pub running_for_scale_set: usize,
    /// Launches that are still in progress.
    pub launching: usize,
}

impl RunnerCounts {
    fn of_settled_busy(count: usize) -> Self {
        Self {
            live: count,
            busy: count,
            stopping: 0,
            online: count,
            expected_in_count: count,
            running_for_scale_set: count,
            launching: 0,
        }
    }

    fn add(mut self, runner: &Runner, now: Monotonic) -> Self {
        self.launching += usize::from(runner.secret == Secret::Creating);
        if !runner.holds_slot(now) {
            return self;
        }
        self.live += 1;
        self.busy += usize::from(runner.job().is_some());
        self.stopping += usize::from(runner.is_stopping());
        self.online += usize::from(!runner.is_stopping() && runner.online_at.is_some());
        if let Some(job) = runner.job().filter(|job| !job.ended_by_scale_set && !runner.in_former_scale_set) {
            let is_reported_or_older = |lag| job.reported_by_scale_set || elapsed(job.started_at, now) >= lag;
            self.expected_in_count += usize::from(is_reported_or_older(COUNT_LAG));
            self.running_for_scale_set +=
                usize::from(is_reported_or_older(SOURCE_LAG) && runner.listed_as(Status::Absent).is_none());
        }
        self
    }
}

impl Runners {
    pub fn is_empty(&self) -> bool {
        self.all().next().is_none()
    }

    /// Whether any pod is left, or any registration that we still mean to delete.
    pub fn have_anything_left(&self) -> bool {
        let is_left = |runner: &Runner| {
            !matches!(runner.pod, Pod::Gone { .. }) || (runner.is_registered() && runner.is_stopping())
        };
        self.all().any(|(_, runner)| is_left(runner))
    }

    pub fn counts(&self, now: Monotonic) -> RunnerCounts {
        let add = |counts: RunnerCounts, (_, runner): (_, &Runner)| counts.add(runner, now);
        let counts = self.unsettled().fold(RunnerCounts::of_settled_busy(self.settled_busy.len()), add);
        debug_assert_eq!(counts, self.all().fold(RunnerCounts::default(), add));
        counts
    }

    /// How many of the runners that hold a slot have a pod that the watch has shown, and what those pods request.
    pub fn requests(&self, now: Monotonic) -> (usize, Amounts) {
        let (mut count, mut requests) = (self.settled_busy.len(), self.settled_requests.clone());
        for (_, runner) in self.unsettled().filter(|(_, runner)| runner.facts().is_some() && runner.holds_slot(now)) {
            count += 1;
            apply_requests(&mut requests, runner, u64::saturating_add);
        }
        (count, requests)
    }

    pub fn get(&self, name: &RunnerName) -> Option<&Runner> {
        let maps = [&self.unsettled, &self.settled_busy, &self.settled_finished];
        maps.into_iter().find_map(|runners| Some(&**runners.get(name)?))
    }

    pub fn get_mut(&mut self, name: &RunnerName) -> Option<&mut Runner> {
        self.unsettle(name);
        self.unsettled.get_mut(name).map(AsMut::as_mut)
    }

    pub fn get_or_insert(&mut self, name: &RunnerName, new: impl FnOnce() -> Runner) -> &mut Runner {
        self.unsettle(name);
        self.unsettled.entry(name.clone()).or_insert_with(|| Box::new(new()))
    }

    /// In no particular order.
    pub fn all(&self) -> impl Iterator<Item = (&RunnerName, &Runner)> {
        let all = self.unsettled.iter().chain(&self.settled_busy).chain(&self.settled_finished);
        all.map(|(name, runner)| (name, &**runner))
    }

    pub fn all_mut(&mut self) -> impl Iterator<Item = (&RunnerName, &mut Runner)> {
        self.unsettled.append(&mut self.settled_busy);
        self.settled_requests.clear();
        self.unsettled.append(&mut self.settled_finished);
        self.unsettled_mut()
    }

    /// Those that may need an action. They include every runner that has no job or is in a former scale set.
    pub fn unsettled(&self) -> impl Iterator<Item = (&RunnerName, &Runner)> {
        self.unsettled.iter().map(|(name, runner)| (name, &**runner))
    }

    pub fn unsettled_mut(&mut self) -> impl Iterator<Item = (&RunnerName, &mut Runner)> {
        self.unsettled.iter_mut().map(|(name, runner)| (name, &mut **runner))
    }

    /// The unsettled runners that can take, or have taken, a job of the pool's current scale set.
    pub fn of_current_scale_set(&self) -> impl Iterator<Item = (&RunnerName, &Runner)> {
        self.unsettled().filter(|(_, runner)| !runner.in_former_scale_set)
    }

    pub fn of_former_scale_set(&self, id: ScaleSetId) -> impl Iterator<Item = &Runner> + Clone {
        let runners = self.unsettled.values().map(AsRef::as_ref);
        runners.filter(move |runner| runner.in_former_scale_set && runner.scale_set == Some(id))
    }

    /// Every runner that is starting or idle, except trial runners.
    pub fn available(&self) -> impl Iterator<Item = &Runner> {
        self.unsettled.values().map(AsRef::as_ref).filter(|runner| runner.is_available() && !runner.is_trial)
    }

    pub fn forget_finished(&mut self, now: Monotonic) {
        self.unsettled.retain(|_, runner| !can_be_forgotten(runner, now));
        if self.last_forgotten.is_none_or(|last| elapsed(last, now) >= FORGET_INTERVAL) {
            self.settled_finished.retain(|_, runner| !can_be_forgotten(runner, now));
            self.last_forgotten = Some(now);
        }
    }

    /// The conditions for settling must be ones that the passing of time cannot end.
    pub fn settle(&mut self, now: Monotonic) {
        let is_busy = |runner: &Runner| is_healthy_and_busy(runner, now) && awaits_nothing(runner, now);
        let is_finished =
            |runner: &Runner| matches!(runner.pod, Pod::Gone { usage_logged: true, .. }) && awaits_nothing(runner, now);
        for (name, runner) in self.unsettled.extract_if(.., |_, runner| is_busy(runner)) {
            apply_requests(&mut self.settled_requests, &runner, u64::saturating_add);
            self.settled_busy.insert(name, runner);
        }
        self.settled_finished.extend(self.unsettled.extract_if(.., |_, runner| is_finished(runner)));
    }

    fn unsettle(&mut self, name: &RunnerName) {
        if !self.unsettled.contains_key(name) {
            let busy = self.settled_busy.remove_entry(name);
            if let Some((_, runner)) = &busy {
                apply_requests(&mut self.settled_requests, runner, u64::saturating_sub);
            }
            self.unsettled.extend(busy.or_else(|| self.settled_finished.remove_entry(name)));
        }
    }
}

fn apply_requests(totals: &mut Amounts, runner: &Runner, combine: fn(u64, u64) -> u64) {
    for (resource, amount) in runner.facts().into_iter().flat_map(|pod| &*pod.usage.requests) {
        match totals.get_mut(resource) {
            Some(total) => *total = combine(*total, *amount),
            None => drop(totals.insert(resource.clone(), combine(0, *amount))),
        }
    }
}

fn is_healthy_and_busy(runner: &Runner, now: Monotonic) -> bool {
    let is_healthy =
        |pod: &PodFacts| pod.stage == PodStage::Running && pod.protected && !pod.unreachable && pod.loss.is_none();
    let needs_no_call = |pod: &LivePod| pod.deletion_deadline.is_none() && !pod.unwatched && !pod.lacks_an_owner;
    runner.live_pod().is_some_and(|pod| is_healthy(&pod.facts) && needs_no_call(pod))
        && runner.job_pod_loss().is_none()
        && !runner.in_former_scale_set
        && runner.job().is_some_and(|job| !job.ended_by_scale_set)
        && !runner.needs_busy_mark(now)
        && runner.listed.is_none_or(|listed| listed.status == Status::Busy)
        && matches!(runner.secret, Secret::Created(_))
        && runner.is_registered()
        && runner.pod_write != PodWrite::Deleted
}

/// Whether no call about it is in flight, and neither source is behind on its job.
fn awaits_nothing(runner: &Runner, now: Monotonic) -> bool {
    let sources_caught_up =
        runner.job().is_some_and(|job| (job.reported_by_webhook && job.reported_by_scale_set) || !job.is_recent(now));
    sources_caught_up && !runner.is_stopping() && !has_call_in_flight(runner)
}

fn has_call_in_flight(runner: &Runner) -> bool {
    runner.secret == Secret::Creating || runner.kubernetes_call.in_flight || runner.github_call.in_flight
}

/// A runner is remembered for a while after its pod has gone. A source may still be behind on its job, and a list of
/// pods or runners that was already on its way may still show it.
fn can_be_forgotten(runner: &Runner, now: Monotonic) -> bool {
    let Pod::Gone { at, .. } = runner.pod else { return false };
    let needs_deregistering = runner.is_registered() && runner.is_stopping() && elapsed(at, now) < DEREGISTER_GIVE_UP;
    let is_recent = elapsed(at, now) < SOURCE_LAG || runner.job().is_some_and(|job| job.is_recent(now));
    !(has_call_in_flight(runner) || needs_deregistering || is_recent)
}
