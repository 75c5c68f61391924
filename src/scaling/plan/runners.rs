//! A pool's runners, kept so that a pass costs what is changing, and not what exists.
//!
//! Most runners of a large pool are running a job or have just finished one, and need nothing until the next news of
//! them. Those are *settled*: a pass counts them and does not visit them. Any news unsettles a runner again.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;

use super::runner::{ALLOWANCE, Pod, Runner, Secret, Status};
use crate::model::{PodStage, RunnerName, elapsed};

const FORGET_EVERY: Duration = Duration::from_secs(1);

type ByName = BTreeMap<RunnerName, Box<Runner>>;

#[derive(Debug, Default)]
pub(super) struct Runners {
    unsettled: ByName,
    /// Each is busy, holds a slot, and is in the scale set's count of running jobs.
    working: ByName,
    /// Each only waits to be forgotten.
    finished: ByName,
    forgot: Option<Timestamp>,
}

impl Runners {
    pub fn is_empty(&self) -> bool {
        self.all().next().is_none()
    }

    pub fn get(&self, name: &RunnerName) -> Option<&Runner> {
        [&self.unsettled, &self.working, &self.finished].into_iter().find_map(|runners| Some(&**runners.get(name)?))
    }

    pub fn get_mut(&mut self, name: &RunnerName) -> Option<&mut Runner> {
        self.unsettle(name);
        self.unsettled.get_mut(name).map(AsMut::as_mut)
    }

    pub fn get_or_insert(&mut self, name: &RunnerName, new: impl FnOnce() -> Runner) -> &mut Runner {
        self.unsettle(name);
        self.unsettled.entry(name.clone()).or_insert_with(|| Box::new(new()))
    }

    /// In no one order.
    pub fn all(&self) -> impl Iterator<Item = (&RunnerName, &Runner)> {
        self.unsettled.iter().chain(&self.working).chain(&self.finished).map(|(name, runner)| (name, &**runner))
    }

    pub fn all_mut(&mut self) -> impl Iterator<Item = (&RunnerName, &mut Runner)> {
        self.unsettled.append(&mut self.working);
        self.unsettled.append(&mut self.finished);
        self.unsettled_mut()
    }

    /// Every runner that has no job is among them.
    pub fn unsettled(&self) -> impl Iterator<Item = (&RunnerName, &Runner)> {
        self.unsettled.iter().map(|(name, runner)| (name, &**runner))
    }

    pub fn unsettled_mut(&mut self) -> impl Iterator<Item = (&RunnerName, &mut Runner)> {
        self.unsettled.iter_mut().map(|(name, runner)| (name, &mut **runner))
    }

    /// Those that are starting or idle.
    pub fn available(&self) -> impl Iterator<Item = &Runner> {
        self.unsettled.values().map(AsRef::as_ref).filter(|runner| runner.is_available())
    }

    /// `fits` must give one answer for all settled runners that are working, and refuse those that have finished.
    pub fn count(&self, fits: impl Fn(&Runner) -> bool) -> usize {
        let working = self.working.values().next().filter(|runner| fits(runner)).map_or(0, |_| self.working.len());
        let count = working + self.unsettled.values().filter(|runner| fits(runner)).count();
        debug_assert_eq!(count, self.all().filter(|(_, runner)| fits(runner)).count());
        count
    }

    pub fn forget(&mut self, now: Timestamp) {
        self.unsettled.retain(|_, runner| !runner.can_be_forgotten(now));
        if self.forgot.is_none_or(|last| elapsed(last, now) >= FORGET_EVERY) {
            self.finished.retain(|_, runner| !runner.can_be_forgotten(now));
            self.forgot = Some(now);
        }
    }

    pub fn settle(&mut self, now: Timestamp) {
        self.working.extend(self.unsettled.extract_if(.., |_, runner| runner.is_working_quietly(now)));
        self.finished.extend(self.unsettled.extract_if(.., |_, runner| runner.has_finished_quietly(now)));
        debug_assert!(
            self.working
                .values()
                .chain(self.finished.values())
                .all(|runner| { runner.next_in_cluster(now).is_none() && runner.next_at_github(None, now).is_none() })
        );
    }

    fn unsettle(&mut self, name: &RunnerName) {
        if !self.unsettled.contains_key(name) {
            self.unsettled.extend(self.working.remove_entry(name).or_else(|| self.finished.remove_entry(name)));
        }
    }
}

/// Whatever of this holds now, holds until the runner is changed. The passing of time cannot end it.
impl Runner {
    fn is_working_quietly(&self, now: Timestamp) -> bool {
        let is_healthy = self
            .facts()
            .is_some_and(|pod| pod.stage == PodStage::Running && pod.deletion_deadline.is_none() && !pod.unreachable);
        is_healthy
            && self.job.as_ref().is_some_and(|job| !job.ended_by_scale_set && !self.needs_mark(job))
            && self.listed.is_none_or(|listed| listed.status == Status::Busy)
            && matches!(self.secret, Secret::Made(_))
            && self.registered
            && !self.pod_deleted
            && self.owes_nothing(now)
    }

    fn has_finished_quietly(&self, now: Timestamp) -> bool {
        matches!(self.pod, Pod::Gone { .. }) && self.usage_logged && self.owes_nothing(now)
    }

    /// No call is under way or wanted, and neither view is behind on its job.
    fn owes_nothing(&self, now: Timestamp) -> bool {
        let is_heard = self
            .job
            .as_ref()
            .is_some_and(|job| (job.heard_by_webhook && job.heard_by_scale_set) || elapsed(job.at, now) >= ALLOWANCE);
        is_heard && self.ending.is_none() && self.secret != Secret::Coming && !self.cluster.busy && !self.github.busy
    }
}
