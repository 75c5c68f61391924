//! Applies what GitHub reports: webhooks, the scale set's messages, and the list of runners.

use std::collections::BTreeMap;

use super::{
    PoolState,
    runner::{Listed, Runner, Secret, Status},
    runner_job::{JobProgress, RunnerJob},
};
use crate::{
    model::{
        Batch, Change, Diagnostic, JobEnd, JobFilter, JobResult, JobState, Monotonic, QueuedJob, RunnerList,
        RunnerName, RunnerRef, ScaleSetId, SessionEvent, elapsed,
    },
    scaling::demand::{JobIndex, QueueUpdates, ScaleSetJobs},
};

/// The state of the pool's session on its scale set.
#[derive(Clone, Debug, PartialEq)]
pub enum Session {
    Opening,
    Polling,
    /// Another process holds it.
    Standby,
    Interrupted(Diagnostic),
}

impl PoolState {
    pub(super) fn webhooks_reported(&mut self, mut updates: QueueUpdates, now: Monotonic) {
        self.repairs.append(&mut updates.repairs);
        for (runner, job) in updates.started {
            self.job_reported(&runner, now, |known| (known.reported_by_webhook, known.job) = (true, job));
        }
        for (runner, job, end) in updates.ended {
            self.job_ended(&runner, job, end, now);
        }
        let starting = self.runners.available().filter(|runner| !runner.is_idle()).count();
        self.withdrawn_jobs = self.withdrawn_jobs.saturating_add_signed(updates.withdrawn).min(starting);
    }

    /// Notes the jobs that a webhook has reported ended. That matters only if their runners linger.
    pub(in crate::scaling) fn find_ended_jobs(&mut self, jobs: &JobIndex, now: Monotonic) {
        for (_, runner) in self.runners.unsettled_mut() {
            let lingers = runner.running_since().is_some() && runner.shown_without_job(now).is_some();
            let Some(id) = runner.job_ref().and_then(|job| job.id).filter(|_| lingers) else { continue };
            if let Some(job) = runner.job_mut().filter(|job| job.may_be_running())
                && jobs.known(JobFilter::Id(id)).iter().any(|known| matches!(known.state, JobState::Completed { .. }))
            {
                job.end(now);
            }
        }
    }

    pub(super) fn session_changed(&mut self, event: SessionEvent, now: Monotonic) {
        match event {
            SessionEvent::Opened { scale_set, statistics, .. } => {
                if self.scale_set.replace(scale_set).is_some_and(|before| before != scale_set) {
                    self.demand.scale_set = ScaleSetJobs::default();
                }
                for (_, runner) in self.runners.all_mut() {
                    runner.in_former_scale_set = *runner.scale_set.get_or_insert(scale_set) != scale_set;
                }
                self.demand.scale_set.resume(now);
                self.polled(Batch { statistics, changes: Vec::new() }, now);
            }
            SessionEvent::Polled(batch) => self.polled(batch, now),
            SessionEvent::Acquired(keys) => keys.into_iter().for_each(|key| self.demand.scale_set.assume(key, now)),
            SessionEvent::Resumed => self.session = Session::Polling,
            SessionEvent::Compared(report) => self.scale_set_report = Some(report),
            SessionEvent::Replaced { .. } => self.scale_set_replaced(now),
            SessionEvent::Standby => {
                if self.scale_set.take().is_some() {
                    self.demand.scale_set.stand_by();
                }
                self.session = Session::Standby;
            }
            SessionEvent::Interrupted(diagnostic) => self.session = Session::Interrupted(diagnostic),
        }
    }

    fn polled(&mut self, batch: Batch, now: Monotonic) {
        (self.session, self.last_poll) = (Session::Polling, Some(now));
        self.apply_batch(None, batch, now);
    }

    /// Applies a message from a `replaced` scale set, or else from the current one.
    pub(super) fn apply_batch(&mut self, replaced: Option<ScaleSetId>, batch: Batch, now: Monotonic) {
        for (assignment, change) in batch.changes {
            if let Some(forecaster) = &mut self.prewarm.forecaster {
                forecaster.scale_set(&assignment, &change, self.calendar.timestamp(now));
            }
            let queued = QueuedJob::from_assignment(&assignment, self.calendar, now);
            let announced = self.jobs_of(replaced).apply(&assignment.key, &change, &queued, now);
            let queued = announced.as_deref().unwrap_or(&queued);
            let assigned_at = queued.assigned_at.unwrap_or(now);
            let (runner, has_ended) = match &change {
                Change::Assigned => {
                    self.demand.new_assignments.push(assignment);
                    continue;
                }
                Change::Started(None) | Change::Ended(None) => continue,
                Change::Started(Some(runner)) => (runner, false),
                Change::Ended(Some(runner)) => (runner, true),
            };
            if !has_ended && assigned_at == now {
                self.uncounted_jobs.unassigned_job_started(queued.since);
            }
            if let Some(result) = assignment.result.filter(|_| has_ended) {
                self.count_result(&runner.0, result);
                self.record_if_late(&runner.0, &assignment, now);
            }
            self.job_reported(runner, now, |job| {
                job.queued_and_assigned_at.get_or_insert((queued.since, assigned_at));
                (job.reported_by_scale_set, job.assignment) = (true, Some(Box::new(assignment.clone())));
                job.ended_by_scale_set |= has_ended;
                // GitHub can take a job back from a runner and give it another, so a start overrides an earlier end.
                if has_ended {
                    job.end(now)
                } else {
                    job.result.take_if(|(end, _)| end.result == JobResult::Cancelled);
                    job.progress = JobProgress::Started
                }
                // A webhook describes the job better, since it has the job's id.
                if !job.reported_by_webhook {
                    job.job = assignment.job.clone();
                }
            });
            if let Some(result) = assignment.result.filter(|_| has_ended) {
                self.job_ended(
                    &runner.0,
                    assignment.job.clone(),
                    JobEnd { result, at: assignment.times.completed },
                    now,
                );
            }
        }
        if let Some(statistics) = batch.statistics {
            self.jobs_of(replaced).set_count(statistics);
        }
    }

    fn jobs_of(&mut self, replaced: Option<ScaleSetId>) -> &mut ScaleSetJobs {
        replaced.and_then(|id| self.replaced.get_mut(&id)).map_or(&mut self.demand.scale_set, |set| &mut set.jobs)
    }

    pub(super) fn runners_listed(&mut self, RunnerList { asked, runners }: RunnerList, now: Monotonic) {
        let mut listed: BTreeMap<_, _> = runners.into_iter().map(|runner| (runner.name.clone(), runner)).collect();
        self.find_abandoned_jobs(&listed, asked);
        let mut connected = Vec::new();
        for (name, runner) in self.runners.all_mut() {
            let entry = listed.remove(name);
            let status = match &entry {
                Some(entry) if entry.busy => Status::Busy,
                Some(entry) if entry.online => Status::Idle,
                Some(_) => Status::Offline,
                None if runner.listed_as(Status::Absent).is_some() => continue,
                None if matches!(runner.secret, Secret::Created(at) if at < asked) => Status::Omitted,
                None => continue,
            };
            if let Some(entry) = entry {
                (runner.id, runner.found_by_name_at) = (runner.id.or(Some(entry.id)), None);
                if entry.version.is_some() && self.revision.as_ref() == Some(&runner.revision) {
                    self.runner_version = entry.version;
                }
            }
            let first = runner.listed_as(status).map_or(now, |before| before.first);
            runner.listed = Some(Listed { status, first, last: now });
            match status {
                Status::Offline if runner.online_at.is_none() => {
                    runner.earliest_online = runner.earliest_online.map(|started| started.max(asked));
                }
                Status::Idle | Status::Busy if runner.is_registered() => connected.push((name.clone(), status)),
                _ => {}
            }
        }
        for (name, status) in connected {
            match status {
                Status::Busy => self.job_reported(&(name, None), now, |_| {}),
                _ => self.came_online(&name, now),
            }
        }
        // What is left of the list has no pod. A busy one cannot be deleted yet, and the next resync shows it again.
        for (name, entry) in listed.into_iter().filter(|(_, entry)| !entry.busy) {
            self.runners.get_or_insert(&name, || Runner::orphan(entry.id, now));
        }
    }

    /// There is evidence that this runner has a job. `update` records where it came from.
    pub(super) fn job_reported(&mut self, (name, id): &RunnerRef, now: Monotonic, update: impl FnOnce(&mut RunnerJob)) {
        self.came_online(name, now);
        if let Some(runner) = self.runners.get_mut(name) {
            runner.id = runner.id.or(*id);
            runner.take_job(now, update);
        }
    }

    fn came_online(&mut self, name: &RunnerName, now: Monotonic) {
        let Some(runner) = self.runners.get_mut(name).filter(|runner| runner.online_at.is_none()) else { return };
        runner.come_online(now);
        runner.earliest_online.get_or_insert(now);
        self.rollout.came_online.insert(runner.revision.clone());
        if self.rollout.is_of_new_revision(runner) {
            self.rollout.failure = None;
        }
        // A runner from before a restart or an edit says nothing about whether launches work now.
        if !runner.inherited && self.revision.as_ref().is_none_or(|revision| *revision == runner.revision) {
            self.launches.came_online(name, elapsed(runner.running_since().unwrap_or(now), now));
        }
    }
}
