//! A job's lifecycle, from its creation to its end.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use super::events::Action;
use super::messages::Item;
use super::routing::Requirements;
use super::timers::TimerSlot;
use super::{Instruction, Run, Timer, World};
use crate::fakes::github::scope::Scope;
use crate::fakes::github::{Conclusion, Job, JobState, JobStatus};
use crate::model::later;

/// Real ids do not fit in 32 bits, so these do not either.
const FIRST_JOB: u64 = 50_000_000_000;
const FIRST_RUN: u64 = 17_000_000_000;
const MAX_FINISHED_JOBS: usize = 20_000;
const QUEUE_TIMEOUT: Duration = Duration::from_hours(24);

pub struct JobEntry {
    pub spec: Job,
    pub status: JobStatus,
    pub requirements: Requirements,
    /// Scale-set messages identify the job by `uuid` or `request_id`, neither of which is its REST id.
    pub uuid: String,
    pub request_id: u64,
    pub offered_to: Vec<u64>,
    pub scale_set: Option<u64>,
    pub runner: Option<u64>,
    pub runner_group: Option<u64>,
    /// The timer that ends the current state.
    pub timer: TimerSlot,
    expiry: TimerSlot,
}

#[derive(Default)]
pub struct Jobs {
    pub all: BTreeMap<u64, JobEntry>,
    pub unfinished: BTreeSet<u64>,
    /// Queued jobs that no scale set has been assigned.
    pub backlog: BTreeMap<Requirements, BTreeSet<u64>>,
    by_run: BTreeSet<(u64, u64)>,
    finished: VecDeque<u64>,
    created: u64,
    runs_started: u64,
}

impl Jobs {
    pub fn of_run(&self, run: u64) -> impl Iterator<Item = &JobEntry> {
        self.by_run.range((run, 0)..=(run, u64::MAX)).filter_map(|(_, id)| self.all.get(id))
    }

    /// Returns a run whose last job has been forgotten to make room.
    fn mark_finished(&mut self, id: u64) -> Option<u64> {
        self.unfinished.remove(&id);
        self.finished.push_back(id);
        let oldest = (self.finished.len() > MAX_FINISHED_JOBS).then(|| self.finished.pop_front())??;
        let run = self.all.remove(&oldest)?.status.run_id;
        self.by_run.remove(&(run, oldest));
        self.of_run(run).next().is_none().then_some(run)
    }

    /// The id of a run that is started now.
    pub(super) fn next_run_id(&mut self) -> u64 {
        self.runs_started += 1;
        FIRST_RUN + self.runs_started
    }
}

impl World {
    pub fn create_job(&mut self, spec: Job) -> u64 {
        let (gated, skipped) = (spec.gated, spec.conclusion == Conclusion::Skipped);
        let id = self.insert_job(spec);
        self.stats.jobs_created += 1;
        if skipped {
            self.end(id, Conclusion::Skipped);
        } else if gated {
            self.log(format_args!("job {id} awaits approval"));
            self.send_job_event(id, Action::Queued);
            self.send_job_event(id, Action::Waiting);
        } else {
            self.approve(id);
        }
        id
    }

    pub(super) fn insert_job(&mut self, mut spec: Job) -> u64 {
        self.jobs.created += 1;
        let serial = self.jobs.created;
        let (id, run_id) = (FIRST_JOB + serial, spec.run_id.unwrap_or_else(|| self.jobs.next_run_id()));
        let run = self.runs.entry(run_id).or_insert_with(|| Run::new(&spec, self.now));
        (spec.run_id, spec.attempt, run.end) = (Some(run_id), run.attempt, None);
        let repository = Scope::of(&spec.repository);
        let requirements = Requirements {
            public: self.public_repositories.contains(&repository),
            repository,
            labels: spec.labels.clone(),
            group: spec.group.clone(),
        };
        let status = JobStatus {
            id,
            run_id,
            attempt: spec.attempt,
            name: spec.name.clone(),
            is_copy: false,
            interruption: None,
            repository: spec.repository.clone(),
            labels: spec.labels.clone(),
            state: JobState::AwaitingApproval,
            created_at: self.now,
            queued_at: None,
            assigned_at: None,
            assignments: 0,
            started_at: None,
            finished_at: None,
            scale_set: None,
            runner: None,
            reported_by_webhook: None,
            reported_by_scale_set: None,
        };
        let entry = JobEntry {
            spec,
            status,
            requirements,
            uuid: self.uuid(),
            request_id: serial,
            offered_to: Vec::new(),
            scale_set: None,
            runner: None,
            runner_group: None,
            timer: TimerSlot::default(),
            expiry: TimerSlot::default(),
        };
        self.jobs.all.insert(id, entry);
        self.jobs.unfinished.insert(id);
        self.jobs.by_run.insert((run_id, id));
        id
    }

    pub fn job_of_request(request_id: u64) -> u64 {
        FIRST_JOB.saturating_add(request_id)
    }

    pub fn approve(&mut self, id: u64) -> bool {
        let Some(job) = self.jobs.all.get_mut(&id).filter(|job| job.status.state == JobState::AwaitingApproval) else {
            return false;
        };
        job.status.state = JobState::Queued;
        job.status.queued_at = Some(self.now);
        self.timers.set(&mut job.expiry, later(self.now, QUEUE_TIMEOUT), Timer::JobExpires(id));

        let Job { name, repository, labels, hosted, .. } = &self.jobs.all[&id].spec;
        let hosted = *hosted;
        self.log(format_args!("job {id} ({name} in {repository}) is queued for {labels:?}"));
        self.send_job_event(id, Action::Queued);
        if hosted {
            self.start(id, None);
        } else {
            self.lose_at_capacity_zero(id);
            self.route(id);
        }
        true
    }

    /// Starts the job on `runner`, or with `None` on a GitHub-hosted runner.
    pub(super) fn start(&mut self, id: u64, runner: Option<u64>) {
        self.stop_waiting(id);
        let Some(job) = self.jobs.all.get_mut(&id) else { return };
        job.status.state = JobState::Running;
        job.status.started_at = Some(self.now);
        self.stats.jobs_started += 1;
        self.timers.cancel(&mut job.expiry);
        self.timers.cancel(&mut job.timer);
        if let Some(duration) = job.spec.duration {
            self.timers.set(&mut job.timer, later(self.now, duration), Timer::JobCompletes(id));
        }

        let name = match runner.and_then(|runner| self.runners.all.get_mut(&runner)) {
            Some(runner) => {
                runner.job = Some(id);
                runner.instruct(Instruction::Work(job.spec.duration));
                (job.runner, job.runner_group) = (Some(runner.id), Some(runner.group));
                runner.name.clone()
            }
            None => format!("GitHub Actions {}", job.request_id),
        };
        job.status.runner = Some(name.clone());
        if let Some(set) = job.scale_set.and_then(|set| self.scale_sets.get_mut(&set)) {
            set.waiting.remove(&id);
            set.unannounced.remove(&id);
            set.running += 1;
            let set = set.id;
            self.post(set, Item::Started(id));
        }
        self.log(format_args!("job {id} started on {name}"));
        self.send_job_event(id, Action::InProgress);
    }

    pub fn complete(&mut self, id: u64) -> bool {
        let Some(job) = self.jobs.all.get(&id).filter(|job| job.status.state == JobState::Running) else {
            return false;
        };
        if job.runner.and_then(|runner| self.runners.running(runner)).is_some_and(|runner| !runner.online) {
            return false;
        }
        let check_run = self.settings.oddities.extra_check_run.then(|| Job { needs: Vec::new(), ..job.spec.clone() });
        let conclusion = if self.needs_succeeded(&job.spec) { job.spec.conclusion } else { Conclusion::Failure };
        let check_run = check_run.map(|spec| self.insert_job(spec.named("test report")));
        self.stats.jobs_completed += 1;
        self.end(id, conclusion);
        if let Some(id) = check_run {
            self.end(id, Conclusion::Success);
        }
        true
    }

    /// Completes a job whose runner reports that it failed.
    pub fn fail(&mut self, id: u64) -> bool {
        if let Some(job) = self.jobs.all.get_mut(&id) {
            job.spec.conclusion = Conclusion::Failure;
        }
        self.complete(id)
    }

    pub fn cancel(&mut self, id: u64) -> bool {
        let unfinished = self.jobs.unfinished.contains(&id);
        if unfinished {
            self.stats.jobs_cancelled += 1;
            self.end(id, Conclusion::Cancelled);
        }
        unfinished
    }

    pub(super) fn expire(&mut self, id: u64) {
        self.end(id, Conclusion::Cancelled);
    }

    /// Fails a job whose runner has been offline for too long.
    pub(super) fn give_up(&mut self, id: u64) {
        self.end(id, Conclusion::Failure);
    }

    pub(super) fn end(&mut self, id: u64, conclusion: Conclusion) {
        self.stop_waiting(id);
        let Some(job) = self.jobs.all.get_mut(&id) else { return };
        let was_running = job.status.state == JobState::Running;
        job.status.state = JobState::Finished(conclusion);
        job.status.finished_at.get_or_insert(self.now);
        self.timers.cancel(&mut job.timer);
        self.timers.cancel(&mut job.expiry);
        let (scale_set, runner) = (job.scale_set, job.runner);

        self.log(format_args!("job {id} ended: {}", <&str>::from(conclusion)));
        self.send_job_event(id, Action::Completed);
        if let Some(runner) = runner {
            self.remove(runner);
        }
        if let Some(set) = scale_set.and_then(|set| self.scale_sets.get_mut(&set)) {
            set.running -= usize::from(was_running);
            set.waiting.remove(&id);
            set.unannounced.remove(&id);
            let set = set.id;
            self.post(set, Item::Completed(id, conclusion));
            self.fill(set);
        }
        if let Some(forgotten) = self.jobs.mark_finished(id) {
            self.runs.remove(&forgotten);
        }
        self.job_ended(id);
    }
}
