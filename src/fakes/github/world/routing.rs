//! Which scale set, and then which runner, gets a job.

use std::collections::BTreeSet;

use super::messages::Item;
use super::{Runner, ScaleSet, Timer, World};
use crate::fakes::github::scope::Scope;
use crate::fakes::github::{AfterLastAssignment, BackEnd, Conclusion, JobState};
use crate::model::later;

const ASSIGNMENTS: u32 = 3;

/// What a job asks of a runner. Jobs that ask the same wait in one line.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Needs {
    pub repository: Scope,
    pub public: bool,
    pub labels: Vec<String>,
    pub group: Option<String>,
}

impl World {
    fn satisfies(&self, scope: &Scope, group: u64, labels: &[String], needs: &Needs) -> bool {
        let Some(group) = self.groups.get(&group) else { return false };
        scope.covers(&needs.repository)
            && (matches!(scope, Scope::Repository(..)) || group.admits(&needs.repository, needs.public))
            && needs.group.as_ref().map_or(!needs.labels.is_empty(), |name| name.eq_ignore_ascii_case(&group.name))
            && needs.labels.iter().all(|needed| labels.iter().any(|label| label.eq_ignore_ascii_case(needed)))
    }

    fn set_satisfies(&self, set: &ScaleSet, needs: &Needs) -> bool {
        self.satisfies(&set.scope, set.group, &set.labels, needs)
    }

    fn runner_satisfies(&self, runner: &Runner, needs: &Needs) -> bool {
        self.satisfies(&runner.scope, runner.group, &runner.labels, needs)
    }

    /// A scale set gets new jobs only during a poll, and only up to the capacity that the poll named.
    fn has_room(&self, set: &ScaleSet) -> bool {
        let load = set.offered.len() + set.waiting.len() + set.running + self.switches.phantom_jobs;
        !self.switches.outage && set.is_polling(self.now) && set.capacity.is_some_and(|capacity| load < capacity)
    }

    /// Finds a taker for a queued job, or leaves it in the backlog.
    pub(super) fn route(&mut self, id: u64) {
        let Some(job) = self.jobs.all.get(&id) else { return };
        let sets: BTreeSet<u64> = (self.scale_sets.values())
            .filter(|set| self.has_room(set) && self.set_satisfies(set, &job.needs))
            .map(|set| set.id)
            .collect();
        let plain = (self.runners.idle_plain.iter().copied())
            .find(|runner| self.runners.all.get(runner).is_some_and(|runner| self.runner_satisfies(runner, &job.needs)))
            .filter(|_| sets.is_empty() || self.switches.plain_runners_win);

        if let Some(runner) = plain {
            self.runners.idle_plain.remove(&runner);
            return self.start(id, Some(runner));
        }
        self.jobs.backlog.entry(job.needs.clone()).or_default().insert(id);
        match self.switches.back_end {
            BackEnd::Acquire => sets.into_iter().for_each(|set| self.offer(id, set)),
            BackEnd::Direct => {
                if let Some(set) = self.switches.scale_set_order.pick(&sets, &mut self.random) {
                    self.assign(id, set);
                }
            }
        }
    }

    /// Gives a scale set as much of the backlog as it has room for.
    pub fn fill(&mut self, id: u64) {
        while let Some(set) = self.scale_sets.get(&id).filter(|set| self.has_room(set)) {
            let candidates = self.candidates(|needs| self.set_satisfies(set, needs), &set.offered);
            let Some(job) = self.switches.job_order.pick(&candidates, &mut self.random) else { return };
            match self.switches.back_end {
                BackEnd::Direct => self.assign(job, id),
                BackEnd::Acquire => self.offer(job, id),
            }
        }
    }

    /// The oldest and the newest job of each line in the backlog that `suits`.
    fn candidates(&self, suits: impl Fn(&Needs) -> bool, except: &BTreeSet<u64>) -> BTreeSet<u64> {
        let lines = self.jobs.backlog.iter().filter(|(needs, _)| suits(needs));
        let ends = lines.flat_map(|(_, line)| {
            let mut line = line.iter().copied().filter(|job| !except.contains(job));
            [line.next(), line.next_back()]
        });
        ends.flatten().collect()
    }

    fn offer(&mut self, id: u64, set: u64) {
        let (Some(job), Some(taker)) = (self.jobs.all.get_mut(&id), self.scale_sets.get_mut(&set)) else { return };
        job.offered_to.push(set);
        taker.offered.insert(id);
        self.tell(format_args!("job {id} is offered to scale set {}", self.scale_sets[&set].name));
        self.post(set, Item::Available(id));
    }

    pub fn acquire(&mut self, id: u64, set: u64) -> bool {
        let offered = self.scale_sets.get(&set).is_some_and(|set| set.offered.contains(&id));
        if offered {
            self.assign(id, set);
        }
        offered
    }

    fn assign(&mut self, id: u64, set: u64) {
        let unannounced = self.chance(self.switches.unannounced_assignments);
        let (Some(job), Some(taker)) = (self.jobs.all.get_mut(&id), self.scale_sets.get_mut(&set)) else { return };
        job.status.state = JobState::Assigned;
        job.status.assigned_at = Some(self.now);
        job.status.assignments += 1;
        job.status.scale_set = Some(taker.name.clone());
        job.scale_set = Some(set);
        job.offered_to.retain(|other| *other != set);
        self.timers.set(&mut job.timer, later(self.now, self.switches.assignment_life), Timer::AssignmentLapses(id));
        taker.offered.remove(&id);
        taker.waiting.insert(id);
        if unannounced {
            taker.unannounced.insert(id);
            // What it said of an earlier assignment, it has taken back.
            job.status.reported_by_scale_set.take_if(|_| job.status.assignments > 1);
        } else {
            self.post(set, Item::Assigned(id));
        }
        let manner = if unannounced { ", unannounced" } else { "" };
        self.tell(format_args!("job {id} is assigned to scale set {}{manner}", self.scale_sets[&set].name));
        self.leave_backlog(id);
        self.pair(set);
    }

    pub(super) fn leave_backlog(&mut self, id: u64) {
        let Some(job) = self.jobs.all.get_mut(&id) else { return };
        if let Some(line) = self.jobs.backlog.get_mut(&job.needs)
            && line.remove(&id)
            && line.is_empty()
        {
            self.jobs.backlog.remove(&job.needs);
        }
        for set in std::mem::take(&mut job.offered_to) {
            if let Some(loser) = self.scale_sets.get_mut(&set) {
                loser.offered.remove(&id);
                self.fill(set);
            }
        }
    }

    /// Hands a scale set's waiting jobs to its idle runners. Which runner was started for which job plays no part.
    fn pair(&mut self, id: u64) {
        while let Some(set) = self.scale_sets.get_mut(&id)
            && let Some(job) = self.switches.job_order.pick(&set.waiting, &mut self.random)
            && let Some(runner) = set.idle.pop_first()
        {
            self.start(job, Some(runner));
        }
    }

    /// Finds work for a runner that has come online.
    pub(super) fn employ(&mut self, id: u64) {
        let Some(runner) = self.runners.all.get(&id) else { return };
        if let Some(set) = runner.scale_set {
            if let Some(set) = self.scale_sets.get_mut(&set) {
                set.idle.insert(id);
            }
            return self.pair(set);
        }
        let candidates = self.candidates(|needs| self.runner_satisfies(runner, needs), &BTreeSet::new());
        match self.switches.job_order.pick(&candidates, &mut self.random) {
            Some(job) => self.start(job, Some(id)),
            None => _ = self.runners.idle_plain.insert(id),
        }
    }

    /// No runner took an assigned job in time. The scale set is told that it was cancelled, though it was not.
    pub(super) fn lapse(&mut self, id: u64) {
        let Some(job) = self.jobs.all.get(&id) else { return };
        let (set, last) = (job.scale_set, job.status.assignments >= ASSIGNMENTS);
        self.tell(format_args!("job {id} found no runner, and its assignment lapsed"));
        if let Some(set) = set.and_then(|set| self.scale_sets.get_mut(&set)) {
            set.waiting.remove(&id);
            if !set.unannounced.remove(&id) {
                let set = set.id;
                self.post(set, Item::Completed(id, Conclusion::Cancelled));
            }
        }
        self.unassign(id);
        match self.switches.after_last_assignment {
            AfterLastAssignment::Stranded if last => {}
            AfterLastAssignment::Cancelled if last => _ = self.cancel(id),
            _ => self.route(id),
        }
        set.into_iter().for_each(|set| self.fill(set));
    }

    pub(super) fn unassign(&mut self, id: u64) {
        let Some(job) = self.jobs.all.get_mut(&id) else { return };
        job.status.state = JobState::Queued;
        job.status.scale_set = None;
        job.scale_set = None;
        self.timers.cancel(&mut job.timer);
    }

    /// After a change of settings. With `recount`, every scale set is sent its statistics.
    pub fn reconsider(&mut self, recount: bool) {
        for id in self.scale_sets.keys().copied().collect::<Vec<_>>() {
            if recount {
                self.post(id, Item::Recount);
            }
            self.fill(id);
            self.scale_sets[&id].news.notify_waiters();
        }
        for runner in std::mem::take(&mut self.runners.idle_plain) {
            self.employ(runner);
        }
    }
}
