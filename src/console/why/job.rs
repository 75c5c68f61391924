//! One job's whole answer: its cause, and its timeline so far.

use std::sync::Arc;

use super::{NOTHING_TO_DO, Overview, Pool, cause, loss, queue::is_execution_of};
use crate::{
    console::report::{Explanation, Source, TimelineEntry},
    model::{
        Calendar, Diagnostic, JobExecution, JobRef, JobState, KnownJob, Labels, Monotonic, PoolKey, Position,
        QueuedJob, Reason, RunnerName, elapsed,
        text::{plain, span},
    },
};

/// A job, as described by the source that knows it.
#[derive(Clone, Debug)]
pub enum Subject {
    /// A webhook or the REST API.
    Job(Box<KnownJob>),
    /// The scale set alone, before a runner took it.
    Assigned(PoolKey, QueuedJob),
    /// The scale set alone, after a runner took it.
    Taken(Arc<JobExecution>),
}

/// What was found out about a subject.
#[derive(Default)]
struct Findings<'a> {
    known: Option<&'a KnownJob>,
    execution: Option<&'a JobExecution>,
    pool: Option<&'a Pool>,
    queued: Option<QueuedJob>,
}

impl Overview {
    /// `executions` are those of the job's run.
    pub fn why(&self, subject: &Subject, executions: &[Arc<JobExecution>]) -> Explanation {
        let findings = match subject {
            Subject::Job(known) => self.trace(known, executions),
            Subject::Assigned(pool, queued) => {
                Findings { pool: self.pools.get(pool), queued: Some(queued.clone()), ..Findings::default() }
            }
            Subject::Taken(execution) => {
                Findings { execution: Some(execution), pool: self.pools.get(&execution.pool), ..Findings::default() }
            }
        };
        let (job, labels) = findings.job();
        let by_webhook = findings.known.and_then(|known| known.first_delivery_at).map(|time| (time, Source::Webhook));
        let by_scale_set = findings.assigned().map(|time| (time, Source::ScaleSet));
        let is_chosen = findings.assigned().is_some() || findings.runner().is_some();
        let known_job = findings.known.map(|known| &known.job);
        let waits_in = findings.pool.filter(|_| findings.queued.is_some());
        let lost = findings.runner().and_then(|runner| self.lost_job(runner));
        let mut timeline = findings.timeline(self.calendar);
        let repeated = lost.and_then(|(lost, _)| lost.rerun_as);
        timeline.extend(
            repeated
                .map(|(attempt, time)| TimelineEntry { time, event: format!("it was re-run as attempt {attempt}") }),
        );
        Explanation {
            verdict: self.verdict(&findings),
            job: Some(self.card(findings.pool, &job, &labels)),
            pool: findings.pool.map(|pool| pool.name.clone()),
            runner: findings.runner().cloned(),
            ahead: findings.pool.zip(findings.queued.as_ref()).and_then(|(pool, queued)| pool.ahead_of(queued)),
            first_reported_by: by_webhook.into_iter().chain(by_scale_set).min().map(|(_, view)| view),
            several_pools: findings.pool.and_then(|pool| self.several_pools(pool, is_chosen, known_job, &labels)),
            failed_start: waits_in.and_then(|pool| pool.failed_start(self.calendar)),
            lost: findings.execution.and_then(|execution| Some(execution.lost.as_ref()?.cause)),
            conclusion: match findings.known.map(|known| &known.state) {
                Some(JobState::Completed { conclusion }) => conclusion.clone(),
                _ => None,
            },
            rerun: lost.map(|(lost, log)| loss::rerun(lost, log)),
            finished: None,
            timeline,
            others: Vec::new(),
        }
    }

    fn trace<'a>(&'a self, known: &'a KnownJob, executions: &'a [Arc<JobExecution>]) -> Findings<'a> {
        let job = JobRef::from(&known.job);
        let mut findings = Findings { known: Some(known), ..Findings::default() };
        let is_pending = known.state.is_pending();
        let listed = |fits: &dyn Fn(&QueuedJob) -> bool| {
            let mut pools = self.pools.values().filter(|_| is_pending);
            pools.find_map(|pool| Some((pool, pool.queue.iter().find(|queued| fits(queued))?.clone())))
        };
        // The queue may not yet show an approval that the REST API has just reported.
        let is_itself = |queued: &QueuedJob| {
            queued.job.id == job.id && (queued.position == Position::Gated) == (known.state == JobState::Gated)
        };
        let has_same_name = |queued: &QueuedJob| {
            known.state == JobState::Queued
                && queued.job.id.is_none()
                && (queued.job.run, &queued.job.name) == (job.run, &job.name)
        };
        if let Some((pool, queued)) = listed(&is_itself).or_else(|| listed(&has_same_name)) {
            return Findings { pool: Some(pool), queued: Some(queued), ..findings };
        }
        // The REST API is never behind the scale set, as a webhook may be.
        let is_its = |execution: &&Arc<JobExecution>| {
            known.runner.as_ref() == Some(&execution.runner)
                || (known.first_delivery_at.is_some() && is_execution_of(execution, known, self.calendar))
        };
        findings.execution = executions.iter().find(is_its).map(AsRef::as_ref);
        let recorded = findings.execution.map(|execution| &execution.pool).or(known.pool.as_ref());
        findings.pool = recorded.and_then(|pool| self.pools.get(pool));
        if is_pending && findings.execution.is_none() {
            findings.pool = findings.pool.or_else(|| self.pool_for(&known.job));
            findings.queued = findings.pool.map(|pool| self.late_arrival(pool, known));
        }
        findings
    }

    /// A job that is not in its pool's queue would join at the back, unless the scale set lists it there without its id.
    fn late_arrival(&self, pool: &Pool, known: &KnownJob) -> QueuedJob {
        let mut queued = QueuedJob::from_known(known, self.calendar, self.now);
        if let Position::Behind(ahead) = &mut queued.position {
            *ahead = pool.queue.iter().filter_map(QueuedJob::ahead).count();
        }
        let may_be_it =
            |other: &&QueuedJob| other.job.id.is_none() && other.job.run.is_none_or(|run| run == known.job.run);
        match pool.queue.iter().rfind(may_be_it) {
            Some(other) if queued.ahead().is_some() && pool.reason(&queued) != Reason::PoolFull => {
                QueuedJob { position: other.position, assigned_at: other.assigned_at, ..queued }
            }
            _ => queued,
        }
    }

    fn verdict(&self, findings: &Findings) -> Diagnostic {
        let state = findings.known.map(|known| &known.state);
        let on_runner =
            findings.runner().map(|runner| format!(" on the runner {}", plain(runner, 80))).unwrap_or_default();
        let in_pool = findings.pool.map(|pool| format!(" of the pool {}", pool.name)).unwrap_or_default();
        let conclusion = match state {
            Some(JobState::Completed { conclusion }) => Some(conclusion.as_deref().unwrap_or("no conclusion")),
            _ => None,
        };
        let ended =
            format!("the job ended{}", conclusion.map(|word| format!(" ({})", plain(word, 40))).unwrap_or_default());

        if let Some(refusal) = findings.execution.and_then(|execution| execution.refusal.as_ref()) {
            let mut verdict = refusal.explain("the job");
            if state == Some(&JobState::Running) {
                verdict.message += "; GitHub can take ten minutes to show that it failed";
            }
            return verdict;
        }
        if let Some(lost) = findings.execution.and_then(|execution| execution.lost.as_ref()) {
            let entry = findings.runner().and_then(|runner| self.lost_job(runner));
            let has_ended = conclusion.is_some() || entry.is_some_and(|(lost, _)| lost.has_ended);
            let rerun = entry.map(|(lost, log)| loss::rerun(lost, log));
            return loss::verdict(lost, rerun.as_ref(), has_ended.then_some(&ended));
        }
        if conclusion.is_some() || findings.execution.is_some_and(|execution| execution.ended_at.is_some()) {
            let location = if on_runner.is_empty() { String::new() } else { on_runner + &in_pool };
            return Diagnostic::new(Reason::Completed, ended + &location, NOTHING_TO_DO);
        }
        if findings.execution.is_some() || state == Some(&JobState::Running) {
            let so_far = findings.started().map(|time| format!(", for {} so far", span(elapsed(time, self.now))));
            let message = format!("the job is running{on_runner}{in_pool}{}", so_far.unwrap_or_default());
            return Diagnostic::new(Reason::Running, message, NOTHING_TO_DO);
        }
        match (findings.pool.zip(findings.queued.as_ref()), findings.known) {
            (Some((pool, queued)), known) => {
                let verdict = pool.explain(queued);
                let is_demand = queued.assigned_at.is_some() || known.is_some_and(|known| known.pool.is_some());
                let expects_runner = matches!(verdict.reason, Reason::RunnerStarting | Reason::NotAssigned);
                if expects_runner && !is_demand { unreported(pool) } else { verdict }
            }
            (None, Some(known)) if known.state == JobState::Gated => cause::approval(),
            (None, Some(known)) => self.no_pool(&known.job),
            (None, None) => Diagnostic::new(Reason::Unknown, "the job's pool has just gone", "ask again"),
        }
    }
}

fn unreported(pool: &Pool) -> Diagnostic {
    Diagnostic::new(
        Reason::Unknown,
        format!(
            "the job is queued and the pool {} could run it, but neither a webhook nor the scale set has told the pool",
            pool.name
        ),
        "ask again in a few seconds; if it lasts, check the runner group, any `group` in runs-on, \
         the webhook's recent deliveries, and GitHub's status page",
    )
}

impl Findings<'_> {
    fn job(&self) -> (JobRef, Labels) {
        match (self.known, &self.queued, self.execution) {
            (Some(known), ..) => ((&known.job).into(), known.job.labels.clone()),
            (None, Some(queued), _) => (queued.job.clone(), queued.labels.clone()),
            (None, None, execution) => {
                (execution.map(|execution| execution.job.clone()).unwrap_or_default(), Labels::default())
            }
        }
    }

    fn runner(&self) -> Option<&RunnerName> {
        self.execution.map(|execution| &execution.runner).or_else(|| self.known?.runner.as_ref())
    }

    fn assigned(&self) -> Option<Monotonic> {
        self.execution.and_then(|execution| execution.assigned_at).or_else(|| self.queued.as_ref()?.assigned_at)
    }

    fn started(&self) -> Option<Monotonic> {
        let seen = self.execution.filter(|execution| !execution.inherited).map(|execution| execution.started_at);
        seen.into_iter().chain(self.known.and_then(|known| known.started_at)).min()
    }

    fn timeline(&self, calendar: Calendar) -> Vec<TimelineEntry> {
        let known = |field: fn(&KnownJob) -> Option<Monotonic>| self.known.and_then(field);
        let execution = |field: fn(&JobExecution) -> Option<Monotonic>| self.execution.and_then(field);
        let has_died = self.execution.is_some_and(|execution| execution.lost.is_some());
        let was_refused = self.execution.is_some_and(|execution| execution.refusal.is_some());
        let is_restored = self.known.is_some_and(|known| known.restored);
        // The node's clock and GitHub's can differ by more than a short job lasts.
        let stopped = execution(|execution| execution.ended_at).and_then(|at| self.started().max(Some(at)));
        let entries = [
            (
                self.known.and_then(|known| known.job.times.created).map(|created| calendar.monotonic(created)),
                "GitHub created the job",
            ),
            (
                known(|known| known.first_delivery_at),
                if is_restored { "a new leader restored it" } else { "a webhook reported it" },
            ),
            (known(|known| known.approved_at), "GitHub let it through"),
            (self.assigned(), "the scale set reported it"),
            (execution(|execution| execution.launched_at), "the runner that took it was launched"),
            (self.started(), "it started"),
            (stopped.filter(|_| has_died), "its runner died"),
            (stopped.filter(|_| was_refused), "its runner exited, after the job guard refused it"),
            (known(|known| known.ended_at).or(stopped.filter(|_| !has_died && !was_refused)), "it ended"),
        ];
        let mut timeline: Vec<_> = entries
            .into_iter()
            .filter_map(|(time, event)| Some(TimelineEntry { time: calendar.timestamp(time?), event: event.into() }))
            .collect();
        timeline.sort_by_key(|entry| entry.time);
        timeline
    }
}
