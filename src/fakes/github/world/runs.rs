//! Workflow runs: jobs that need others, `fail-fast`, concurrency groups, and further attempts.

use std::time::Duration;

use jiff::Timestamp;

use super::jobs::JobEntry;
use super::{Timer, World};
use crate::fakes::github::scope::Scope;
use crate::fakes::github::{Conclusion, Job, JobState, JobStatus, RerunRecord};
use crate::model::{elapsed, later};

/// How long a cancellation waits for a runner that does not answer.
const CANCEL_TIMEOUT: Duration = Duration::from_mins(5);
const RERUN_WINDOW: Duration = Duration::from_hours(30 * 24);
const MAX_RERUNS: u32 = 50;

pub struct Run {
    pub repository: Scope,
    /// Its first job, which gives its workflow, ref and concurrency group.
    pub first: Job,
    /// Only a run that was dispatched has one.
    pub title: Option<String>,
    pub created_at: Timestamp,
    pub attempt: u32,
    pub end: Option<(Timestamp, Conclusion)>,
    pub reruns: Vec<RerunRecord>,
    /// The jobs of this attempt that GitHub has not created yet.
    blocked: Vec<Job>,
    /// Another run has its concurrency group.
    is_pending: bool,
    is_cancelled: bool,
    /// Its jobs are being created, so it has not ended even if all that exist have.
    is_changing: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RerunRefusal {
    Running,
    EarlierAttempt,
    TooOld,
    Impossible,
}

impl Run {
    pub(super) fn new(first: &Job, now: Timestamp) -> Self {
        Self {
            repository: Scope::of(&first.repository),
            first: first.clone(),
            title: None,
            created_at: now,
            attempt: 1,
            end: None,
            reruns: Vec::new(),
            blocked: Vec::new(),
            is_pending: false,
            is_cancelled: false,
            is_changing: false,
        }
    }

    fn group(&self) -> Option<(&Scope, &str)> {
        self.first.concurrency.as_ref().map(|(group, _)| (&self.repository, group.as_str()))
    }
}

impl World {
    /// `None` if there are no jobs.
    pub fn start_run(&mut self, jobs: Vec<Job>) -> Option<u64> {
        let first = jobs.first()?;
        let id = first.run_id.unwrap_or_else(|| self.jobs.next_run_id());
        let run = Run::new(first, self.now);
        self.runs.insert(id, Run { blocked: jobs.into_iter().map(|job| job.in_run(id)).collect(), ..run });
        self.begin_attempt(id);
        Some(id)
    }

    pub fn run_status(&self, id: u64) -> &'static str {
        let has_begun = |job: &JobEntry| matches!(job.status.state, JobState::Running | JobState::Finished(_));
        match self.runs.get(&id) {
            Some(Run { is_pending: true, .. }) => "pending",
            Some(Run { end: None, .. }) if self.current_jobs(id).any(has_begun) => "in_progress",
            Some(Run { end: None, .. }) => "queued",
            _ => "completed",
        }
    }

    /// Returns whether the run had not ended yet.
    pub fn cancel_run(&mut self, id: u64) -> bool {
        let Some(run) = self.runs.get_mut(&id).filter(|run| run.end.is_none()) else { return false };
        (run.is_cancelled, run.is_pending) = (true, false);
        self.log(format_args!("run {id} is cancelled"));
        self.cancel_jobs(id, |_| true);
        self.advance(id);
        true
    }

    /// Repeats one job, or else those that did not succeed, and the jobs that need them.
    pub fn rerun(&mut self, id: u64, job: Option<u64>, is_from_api: bool) -> Result<(), RerunRefusal> {
        let run = self.runs.get(&id).ok_or(RerunRefusal::Impossible)?;
        let end = run.end.ok_or(RerunRefusal::Running)?;
        let is_asked = |entry: &&JobEntry| match (job, entry.status.state) {
            (Some(job), _) => entry.status.id == job,
            (None, JobState::Finished(Conclusion::Cancelled)) => self.settings.reruns_cancelled_jobs,
            (None, state) => state == JobState::Finished(Conclusion::Failure),
        };
        let asked = Vec::from_iter(self.current_jobs(id).filter(is_asked));
        if elapsed(run.created_at, self.now) > RERUN_WINDOW {
            return Err(RerunRefusal::TooOld);
        } else if asked.is_empty() || run.attempt > MAX_RERUNS {
            return Err(if asked.is_empty() && job.is_some() {
                RerunRefusal::EarlierAttempt
            } else {
                RerunRefusal::Impossible
            });
        }
        let record =
            RerunRecord { at: self.now, after: end, jobs: asked.iter().map(|job| job.status.clone()).collect() };
        let mut kept = Vec::from_iter(self.current_jobs(id).filter(|job| !is_asked(job)));
        let mut repeated = asked;
        while let Some(index) = kept.iter().position(|job| repeated.iter().any(|other| job.spec.needs(&other.spec))) {
            repeated.push(kept.remove(index));
        }
        let repeated = Vec::from_iter(repeated.iter().map(|job| job.spec.clone()));
        let kept = Vec::from_iter(kept.iter().map(|job| (job.spec.clone(), job.status.clone())));

        self.stats.jobs_repeated += repeated.len() as u64;
        let Some(run) = self.runs.get_mut(&id) else { return Err(RerunRefusal::Impossible) };
        (run.attempt, run.end, run.is_cancelled, run.blocked) = (run.attempt + 1, None, false, repeated);
        run.reruns.extend(is_from_api.then_some(record));
        run.is_changing = true;
        self.log(format_args!("run {id} is re-run, for {job:?}"));
        kept.into_iter().for_each(|(spec, original)| self.copy_job(spec, original));
        self.runs.entry(id).and_modify(|run| run.is_changing = false);
        self.begin_attempt(id);
        Ok(())
    }

    /// A copy keeps the original's runner and times, so its start is before its own creation.
    fn copy_job(&mut self, spec: Job, original: JobStatus) {
        let JobState::Finished(conclusion) = original.state else { return };
        let id = self.insert_job(spec);
        self.jobs.all.entry(id).and_modify(|JobEntry { status, .. }| {
            (status.started_at, status.finished_at) =
                (original.started_at.or(Some(original.created_at)), original.finished_at);
            (status.is_copy, status.runner, status.interruption) = (true, original.runner, original.interruption);
        });
        self.end(id, conclusion);
    }

    pub(super) fn job_ended(&mut self, id: u64) {
        let Some(JobEntry { spec, status, .. }) = self.jobs.all.get(&id) else { return };
        let (run, matrix) = (status.run_id, spec.matrix().to_owned());
        if spec.fail_fast && !status.is_copy && status.state == JobState::Finished(Conclusion::Failure) {
            self.cancel_jobs(run, |other| other.matrix() == matrix);
        }
        self.advance(run);
    }

    pub(super) fn needs_succeeded(&self, job: &Job) -> bool {
        let mut others =
            job.run_id.filter(|_| !job.needs.is_empty()).into_iter().flat_map(|run| self.current_jobs(run));
        others.all(|other| !job.needs(&other.spec) || other.status.state == JobState::Finished(Conclusion::Success))
    }

    fn current_jobs(&self, run: u64) -> impl Iterator<Item = &JobEntry> {
        let attempt = self.runs.get(&run).map(|run| run.attempt);
        self.jobs.of_run(run).filter(move |job| Some(job.spec.attempt) == attempt)
    }

    fn cancel_jobs(&mut self, run: u64, is_chosen: impl Fn(&Job) -> bool) {
        let open =
            self.current_jobs(run).filter(|job| self.jobs.unfinished.contains(&job.status.id) && is_chosen(&job.spec));
        for (id, is_silent) in Vec::from_iter(open.map(|job| (job.status.id, job.status.interruption.is_some()))) {
            match is_silent {
                true => _ = self.timers.add(later(self.now, CANCEL_TIMEOUT), Timer::JobIsCancelled(id)),
                false => _ = self.cancel(id),
            }
        }
    }

    /// A group has at most one run in progress and one pending.
    fn begin_attempt(&mut self, id: u64) {
        let Some(run) = self.runs.get(&id) else { return };
        let cancels_running = run.first.concurrency.as_ref().is_some_and(|(_, cancels)| *cancels);
        let rivals = Vec::from_iter(self.rivals(id).map(|(rival, other)| (rival, other.is_pending)));
        self.runs.entry(id).and_modify(|run| run.is_pending = !rivals.is_empty());
        for (rival, _) in rivals.into_iter().filter(|(_, is_pending)| *is_pending || cancels_running) {
            self.cancel_run(rival);
        }
        self.advance(id);
    }

    /// The other runs of its concurrency group that have not ended.
    fn rivals(&self, id: u64) -> impl Iterator<Item = (u64, &Run)> {
        let group = self.runs.get(&id).and_then(Run::group);
        let others = group.into_iter().flat_map(|_| &self.runs);
        others
            .filter(move |(other, run)| **other != id && run.end.is_none() && run.group() == group)
            .map(|(id, run)| (*id, run))
    }

    /// Creates the jobs that need nothing more, and ends the run if none is left.
    fn advance(&mut self, id: u64) {
        let Some(run) = self.runs.get_mut(&id).filter(|run| run.end.is_none() && !run.is_pending && !run.is_changing)
        else {
            return;
        };
        run.is_changing = true;
        while let Some((job, is_cancelled)) = self.take_ready_job(id) {
            let is_skipped = is_cancelled || !(job.always || self.needs_succeeded(&job));
            let conclusion = job.conclusion;
            let created = self.create_job(if is_skipped { job.skipped() } else { job });
            // A later attempt may run it.
            self.jobs.all.entry(created).and_modify(|job| job.spec.conclusion = conclusion);
        }
        let has = |conclusion| self.current_jobs(id).any(|job| job.status.state == JobState::Finished(conclusion));
        let is_open = self.current_jobs(id).any(|job| self.jobs.unfinished.contains(&job.status.id));
        let worst =
            [Conclusion::Failure, Conclusion::Cancelled].into_iter().find(|conclusion| !is_open && has(*conclusion));
        let Some(run) = self.runs.get_mut(&id) else { return };
        run.is_changing = false;
        if is_open {
            return;
        }
        run.end = Some((
            self.now,
            if run.is_cancelled { Conclusion::Cancelled } else { worst.unwrap_or(Conclusion::Success) },
        ));
        if let [(next, true)] = Vec::from_iter(self.rivals(id).map(|(rival, run)| (rival, run.is_pending)))[..] {
            self.runs.entry(next).and_modify(|run| run.is_pending = false);
            self.advance(next);
        }
    }

    /// With whether the run is cancelled.
    fn take_ready_job(&mut self, id: u64) -> Option<(Job, bool)> {
        let blocked = &self.runs.get(&id)?.blocked;
        let open =
            || self.current_jobs(id).filter(|job| self.jobs.unfinished.contains(&job.status.id)).map(|job| &job.spec);
        let is_ready = |job: &Job| job.needs.is_empty() || !open().chain(blocked).any(|other| job.needs(other));
        let index = blocked.iter().position(is_ready)?;
        let run = self.runs.get_mut(&id)?;
        Some((run.blocked.remove(index), run.is_cancelled))
    }
}
