//! Describes runners for history, each time that something worth storing has been learned about one.

use jiff::Timestamp;

use super::wait_causes::{Wait, WaitCauses};
use crate::{
    model::{
        Assignment, Calendar, JobId, JobRecord, JobRef, JobResult, KnownJob, Monotonic, PodFacts, RunnerName,
        RunnerRecord,
    },
    scaling::state::{JobProgress, Pod, PoolState, Runner, RunnerJob},
};

/// They are taken at each reconcile, and one message has far fewer.
const MAX_LATE_JOBS: usize = 5_000;

/// How much history has been told about a runner. It is cheap to work out, unlike the record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Recorded([bool; 8], [u8; 2]);

impl Recorded {
    fn of(runner: &Runner) -> Self {
        let job = reported_job(runner);
        let job_has = |test: fn(&RunnerJob) -> bool| job.is_some_and(|(job, _)| test(job));
        let milestones = [
            runner.online_at.is_some(),
            runner.has_stopped(),
            job.is_some(),
            job.is_some_and(|(_, names)| names.id.is_some()),
            job_has(|job| job.assignment.is_some()),
            job_has(|job| job.ended_by_scale_set),
            job_has(|job| job.stopped_at.is_some()),
            job_has(|job| job.lost.is_some()),
        ];
        let ended_job_pods = runner.job_pods.values().filter(|pod| pod.ended.is_some()).count();
        Self(milestones, [runner.job_pods.len() as u8, ended_job_pods as u8])
    }
}

impl PoolState {
    /// Call it before [`Self::next_plan`], which may settle the runners. `known` finds what webhooks said about a job.
    pub fn take_records(
        &mut self,
        causes: &WaitCauses,
        known: impl Fn(JobId) -> Option<KnownJob>,
        now: Monotonic,
    ) -> Vec<RunnerRecord> {
        let calendar = self.calendar;
        let changed = self.runners.unsettled_mut().filter_map(|(_, runner)| {
            let recorded = runner.last_facts().map(|_| Recorded::of(runner));
            (std::mem::replace(&mut runner.recorded, recorded) != recorded).then_some(&*runner)
        });
        let describe = |runner: &Runner| {
            let known = reported_job(runner).and_then(|(_, names)| known(names.id?));
            Some(Describer { runner, pod: runner.last_facts()?, known, calendar }.record(causes, now))
        };
        changed.filter_map(describe).collect()
    }

    pub fn take_late_jobs(&mut self) -> Vec<(RunnerName, JobRecord)> {
        std::mem::take(&mut self.late_jobs)
    }

    /// After a failover, this message about a job's end may be the only word of the job.
    pub(in crate::scaling) fn record_if_late(&mut self, runner: &RunnerName, ended: &Assignment, now: Monotonic) {
        let is_forgotten = self.runners.get(runner).and_then(Runner::last_facts).is_none();
        // GitHub also reports a job as cancelled when it takes it back, and the runner may then have run another.
        let has_run = ended.result != Some(JobResult::Cancelled);
        if !is_forgotten || !has_run || runner.pool_id().as_ref() != Some(&self.id) {
            return;
        }
        let record = JobRecord {
            job: ended.job.clone(),
            workflow_file: ended.job.workflow_file(),
            labels: ended.labels.clone(),
            queued: ended.times.created,
            started: ended.times.started,
            ended: ended.times.completed.or(Some(self.calendar.timestamp(now))),
            result: ended.result,
            ..JobRecord::default()
        };
        if self.late_jobs.len() < MAX_LATE_JOBS {
            self.late_jobs.push((runner.clone(), record));
        }
    }
}

/// A runner that only a list showed as busy, which can be wrong, has had a job once it exits.
fn reported_job(runner: &Runner) -> Option<(&RunnerJob, &JobRef)> {
    runner.job().zip(runner.job_ref()).filter(|(job, names)| {
        let has_exited = runner.last_facts().is_some_and(|pod| pod.usage.finished.is_some());
        // GitHub reports a job that it takes back as cancelled, and may then give the runner another.
        let is_cancelled = job.assignment.as_ref().is_some_and(|own| own.result == Some(JobResult::Cancelled));
        let is_named = **names != JobRef::default() || (job.progress != JobProgress::Presumed && has_exited);
        is_named && (!is_cancelled || runner.has_stopped())
    })
}

struct Describer<'a> {
    runner: &'a Runner,
    pod: &'a PodFacts,
    known: Option<KnownJob>,
    calendar: Calendar,
}

impl Describer<'_> {
    fn record(&self, causes: &WaitCauses, now: Monotonic) -> RunnerRecord {
        let Self { runner, pod, calendar, .. } = self;
        let noticed_end = if let Pod::Gone { at, .. } = runner.pod { at } else { now };
        let mut job = reported_job(runner).map(|(job, names)| self.job(job, names));
        let ready = self.ready(job.as_ref());
        if let Some(job) = job.as_mut().filter(|_| runner.job().is_some_and(|job| !job.inherited)) {
            job.waited_for = self.wait(job, ready).map(|wait| causes.main_cause(&wait));
        }
        RunnerRecord {
            name: pod.name.clone(),
            revision: pod.revision.clone(),
            usage: pod.usage.clone(),
            created: pod.created,
            ready,
            ended: runner.has_stopped().then(|| pod.usage.finished.unwrap_or(calendar.timestamp(noticed_end))),
            job,
            job_pods: runner.job_pods.values().cloned().collect(),
        }
    }

    /// GitHub does not say when a runner connected, and a list shows it only up to 30 s later. So a warm runner is
    /// ready when its container starts, and one that a job was waiting for when it is first known to be online.
    fn ready(&self, job: Option<&JobRecord>) -> Option<Timestamp> {
        let online = self.calendar.timestamp(self.runner.online_at?);
        let running = self.pod.usage.started.unwrap_or(online);
        let awaited = job
            .and_then(|job| job.queued.zip(job.started))
            .filter(|(queued, _)| queued.as_second() <= running.as_second());
        Some(awaited.map_or(running, |(_, started)| online.min(started)))
    }

    fn job(&self, job: &RunnerJob, names: &JobRef) -> JobRecord {
        let time = |at: Monotonic| self.calendar.timestamp(at);
        let (assignment, known) = (job.assignment.as_deref(), self.known.as_ref());
        // GitHub's own times do not include a late message's delay, but its clock may differ from ours.
        let plausible = |by_github: Option<Timestamp>, heard: Monotonic| {
            by_github.filter(|at| (self.pod.created..=time(heard)).contains(at))
        };
        let times = assignment.map(|own| own.times).unwrap_or_default();
        let started = plausible(times.started, job.started_at).or((!job.inherited).then(|| time(job.started_at)));
        let reported_end = match job.progress {
            JobProgress::Ended(at) => Some(plausible(times.completed, at).unwrap_or(time(at))),
            _ => None,
        };
        // GitHub takes up to ten minutes to end a job whose node is lost, and the pod stays for longer still.
        let lost_at =
            job.stopped_at.filter(|_| job.lost.is_some()).map(|at| self.pod.usage.finished.unwrap_or(time(at)));
        let before_start = |at: Option<Monotonic>| at.filter(|at| *at <= job.started_at && !job.inherited).map(time);
        let (queued_by_scale_set, assigned) = job.queued_and_assigned_at.unzip();
        let queued_by_webhook = known.and_then(|known| known.queued_at(self.calendar));
        JobRecord {
            job: names.clone(),
            workflow_file: assignment.and_then(|own| own.job.workflow_file()).or_else(|| names.workflow_file()),
            labels: known
                .map(|known| &known.job.labels)
                .or(assignment.map(|own| &own.labels))
                .cloned()
                .unwrap_or_default(),
            queued: before_start(queued_by_webhook).or(queued_by_scale_set.map(time)),
            assigned: before_start(assigned),
            delivered: before_start(known.filter(|known| !known.restored).and_then(|known| known.first_delivery_at)),
            approved: before_start(known.and_then(|known| known.approved_at)),
            started,
            ended: lost_at.into_iter().chain(reported_end).min(),
            waited_for: None,
            result: assignment.and_then(|own| own.result),
            lost: job.lost.clone(),
            refusal: self.runner.refusal().cloned(),
        }
    }

    fn wait(&self, job: &JobRecord, ready: Option<Timestamp>) -> Option<Wait> {
        Some(Wait {
            queued: self.calendar.monotonic(job.queued?),
            launched: self.runner.created_at,
            scheduled: self.runner.scheduled_at,
            ready: self.calendar.monotonic(ready?),
            started: self.calendar.monotonic(job.started?),
        })
    }
}
