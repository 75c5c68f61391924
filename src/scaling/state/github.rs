//! Applies what GitHub reports: webhooks, the scale set's messages, and the list of runners.

use std::collections::BTreeMap;

use super::{
    PoolState,
    runner::{Listed, Registration, Runner, RunnerJob, Secret, Status},
};
use crate::{
    model::{
        Batch, Change, Diagnostic, Monotonic, QueuedJob, RunnerList, RunnerName, RunnerRef, SessionEvent, elapsed,
    },
    scaling::demand::{QueueUpdates, ScaleSetJobs},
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
        let starting = self.runners.available().filter(|runner| !runner.is_idle()).count();
        self.withdrawn_jobs = self.withdrawn_jobs.saturating_add_signed(updates.withdrawn).min(starting);
    }

    pub(super) fn session_changed(&mut self, event: SessionEvent, now: Monotonic) {
        match event {
            SessionEvent::Opened { scale_set, statistics, .. } => {
                if self.scale_set.replace(scale_set).is_some_and(|before| before != scale_set) {
                    self.demand.scale_set = ScaleSetJobs::default();
                    for (_, runner) in self.runners.all_mut().filter(|(_, runner)| runner.is_registered()) {
                        runner.registration = Registration::InDeletedScaleSet;
                    }
                }
                self.demand.scale_set.resume(now);
                self.polled(Batch { statistics, changes: Vec::new() }, now);
            }
            SessionEvent::Polled(batch) => self.polled(batch, now),
            SessionEvent::Acquired(keys) => keys.into_iter().for_each(|key| self.demand.scale_set.assume(key, now)),
            SessionEvent::Resumed => self.session = Session::Polling,
            SessionEvent::LabelsDropped(labels) => self.dropped_labels = labels,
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
        for (assignment, change) in batch.changes {
            let queued = QueuedJob::from_assignment(&assignment, self.calendar, now);
            let announced = self.demand.scale_set.apply(&assignment.key, &change, &queued, now);
            match &change {
                Change::Assigned => self.demand.new_assignments.push(assignment),
                Change::Started(None) | Change::Ended(None) => {}
                Change::Started(Some(runner)) | Change::Ended(Some(runner)) => self.job_reported(runner, now, |job| {
                    let queued = announced.as_deref().unwrap_or(&queued);
                    job.queued_and_assigned_at.get_or_insert((queued.since, queued.assigned_at.unwrap_or(now)));
                    job.reported_by_scale_set = true;
                    job.ended_by_scale_set |= matches!(change, Change::Ended(_));
                    // A webhook describes the job better, since it has the job's id.
                    if !job.reported_by_webhook {
                        job.job = assignment.job.clone();
                    }
                }),
            }
        }
        if let Some(statistics) = batch.statistics {
            self.demand.scale_set.set_count(statistics);
        }
    }

    pub(super) fn runners_listed(&mut self, RunnerList { asked, runners }: RunnerList, now: Monotonic) {
        let mut listed: BTreeMap<_, _> = runners.into_iter().map(|runner| (runner.name.clone(), runner)).collect();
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
        // A runner from before a restart or an edit says nothing about whether launches work now.
        if !runner.inherited && self.revision.as_ref().is_none_or(|revision| *revision == runner.revision) {
            self.launches.came_online(name, elapsed(runner.running_since().unwrap_or(now), now));
        }
    }
}
