//! One job's whole answer: its cause, and its story so far.

use std::sync::Arc;

use jiff::Timestamp;

use super::{
    NOTHING_TO_DO, Pool, Survey, cause,
    line::{Standing, Waiter, has_taken},
};
use crate::{
    console::report::{Explanation, Moment, View},
    model::{
        Diagnostic, JobExecution, JobRef, JobState, KnownJob, Labels, PoolKey, Reason, RunnerName, elapsed,
        text::{plain, span},
    },
};

/// A job, by whatever speaks of it.
#[derive(Clone, Debug)]
pub enum Subject {
    /// A webhook or the REST API.
    Job(Box<KnownJob>),
    /// The scale set alone, before a runner took it.
    Assigned(PoolKey, Waiter),
    /// The scale set alone, since.
    Taken(Arc<JobExecution>),
}

/// What was found out about a subject.
#[derive(Default)]
struct Case<'a> {
    known: Option<&'a KnownJob>,
    execution: Option<&'a JobExecution>,
    pool: Option<&'a Pool>,
    waiter: Option<Waiter>,
}

impl Survey {
    /// `stints` are those of the job's run.
    pub fn why(&self, subject: &Subject, executions: &[Arc<JobExecution>]) -> Explanation {
        let case = match subject {
            Subject::Job(known) => self.trace(known, executions),
            Subject::Assigned(pool, waiter) => {
                Case { pool: self.pools.get(pool), waiter: Some(waiter.clone()), ..Case::default() }
            }
            Subject::Taken(execution) => {
                Case { execution: Some(execution), pool: self.pools.get(&execution.pool), ..Case::default() }
            }
        };
        let (job, labels) = case.job();
        let by_webhook = case.known.and_then(|known| known.heard).map(|time| (time, View::Webhook));
        let by_scale_set = case.assigned().map(|time| (time, View::ScaleSet));
        Explanation {
            verdict: self.verdict(&case),
            job: Some(self.card(case.pool, &job, &labels)),
            pool: case.pool.map(|pool| pool.name.clone()),
            runner: case.runner().cloned(),
            ahead: case.waiter.as_ref().and_then(Waiter::ahead),
            first_reported_by: by_webhook.into_iter().chain(by_scale_set).min().map(|(_, view)| view),
            timeline: case.timeline(),
            others: Vec::new(),
        }
    }

    fn trace<'a>(&'a self, known: &'a KnownJob, executions: &'a [Arc<JobExecution>]) -> Case<'a> {
        let job = JobRef::from(&known.job);
        let mut case = Case { known: Some(known), ..Case::default() };
        let is_open = matches!(known.state, JobState::Queued | JobState::Gated);
        let listed = |fits: &dyn Fn(&Waiter) -> bool| {
            let mut pools = self.pools.values().filter(|_| is_open);
            pools.find_map(|pool| Some((pool, pool.line.iter().find(|waiter| fits(waiter))?.clone())))
        };
        // The line may not have heard of an approval that GitHub has just told us of.
        let is_itself = |waiter: &Waiter| {
            waiter.job.id == job.id && (waiter.standing == Standing::Gated) == (known.state == JobState::Gated)
        };
        let is_namesake = |waiter: &Waiter| {
            known.state == JobState::Queued
                && waiter.job.id.is_none()
                && (waiter.job.run, &waiter.job.name) == (job.run, &job.name)
        };
        if let Some((pool, waiter)) = listed(&is_itself).or_else(|| listed(&is_namesake)) {
            return Case { pool: Some(pool), waiter: Some(waiter), ..case };
        }
        // The REST API is never behind the scale set, as a webhook may be.
        let is_its = |execution: &&Arc<JobExecution>| {
            known.runner.as_ref() == Some(&execution.runner) || (known.heard.is_some() && has_taken(execution, known))
        };
        case.execution = executions.iter().find(is_its).map(AsRef::as_ref);
        let recorded = case.execution.map(|execution| &execution.pool).or(known.pool.as_ref());
        case.pool = recorded.and_then(|pool| self.pools.get(pool));
        if is_open && case.execution.is_none() {
            case.pool = case.pool.or_else(|| self.pool_for(&known.job));
            case.waiter = case.pool.map(|pool| self.latecomer(pool, known));
        }
        case
    }

    /// A job that is not in its pool's line would join at the back, unless it is there under another name.
    fn latecomer(&self, pool: &Pool, known: &KnownJob) -> Waiter {
        let mut waiter = Waiter::reported(known, self.now);
        if let Standing::InLine { ahead } = &mut waiter.standing {
            *ahead = pool.line.iter().filter_map(Waiter::ahead).count();
        }
        let may_be_it =
            |other: &&Waiter| other.job.id.is_none() && other.job.run.is_none_or(|run| run == known.job.run);
        match pool.line.iter().rfind(may_be_it) {
            Some(other) if waiter.ahead().is_some() && pool.reason(&waiter) != Reason::PoolFull => {
                Waiter { standing: other.standing, assigned: other.assigned, ..waiter }
            }
            _ => waiter,
        }
    }

    fn verdict(&self, case: &Case) -> Diagnostic {
        let state = case.known.map(|known| &known.state);
        let on_runner = case.runner().map(|runner| format!(" on the runner {}", plain(runner, 80))).unwrap_or_default();
        let in_pool = case.pool.map(|pool| format!(" of the pool {}", pool.name)).unwrap_or_default();
        let conclusion = match state {
            Some(JobState::Completed { conclusion }) => Some(conclusion.as_deref().unwrap_or("no conclusion")),
            _ => None,
        };
        let ended =
            format!("the job ended{}", conclusion.map(|word| format!(" ({})", plain(word, 40))).unwrap_or_default());

        if let Some(death) = case.execution.and_then(|execution| execution.death.as_deref()) {
            let fix = match death.contains("OOMKilled") {
                true => "raise the memory limit in the pool's template, and run the job again",
                false => "run the job again; if it recurs, see the pod's and the node's events",
            };
            return match conclusion {
                Some(_) => {
                    Diagnostic::new(Reason::Completed, format!("{ended}; its runner died under it: {death}"), fix)
                }
                None => Diagnostic::new(Reason::RunnerLost, format!("the job's runner died under it: {death}"), fix),
            };
        }
        if conclusion.is_some() || case.execution.is_some_and(|execution| execution.ended.is_some()) {
            let place = if on_runner.is_empty() { String::new() } else { on_runner + &in_pool };
            return Diagnostic::new(Reason::Completed, ended + &place, NOTHING_TO_DO);
        }
        if case.execution.is_some() || state == Some(&JobState::Running) {
            let so_far = case.started().map(|time| format!(", for {} so far", span(elapsed(time, self.now))));
            let message = format!("the job is running{on_runner}{in_pool}{}", so_far.unwrap_or_default());
            return Diagnostic::new(Reason::Running, message, NOTHING_TO_DO);
        }
        match (case.pool.zip(case.waiter.as_ref()), case.known) {
            (Some((pool, waiter)), known) => {
                let verdict = pool.explain(waiter);
                let is_demand = waiter.assigned.is_some() || known.is_some_and(|known| known.pool.is_some());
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

impl Case<'_> {
    fn job(&self) -> (JobRef, Labels) {
        match (self.known, &self.waiter, self.execution) {
            (Some(known), ..) => ((&known.job).into(), known.job.labels.clone()),
            (None, Some(waiter), _) => (waiter.job.clone(), waiter.labels.clone()),
            (None, None, execution) => {
                (execution.map(|execution| execution.job.clone()).unwrap_or_default(), Labels::default())
            }
        }
    }

    fn runner(&self) -> Option<&RunnerName> {
        self.execution.map(|execution| &execution.runner).or_else(|| self.known?.runner.as_ref())
    }

    fn assigned(&self) -> Option<Timestamp> {
        self.execution.and_then(|execution| execution.assigned).or_else(|| self.waiter.as_ref()?.assigned)
    }

    fn started(&self) -> Option<Timestamp> {
        let seen = self.execution.filter(|execution| !execution.inherited).map(|execution| execution.started);
        seen.into_iter().chain(self.known.and_then(|known| known.started)).min()
    }

    fn timeline(&self) -> Vec<Moment> {
        let known = |field: fn(&KnownJob) -> Option<Timestamp>| self.known.and_then(field);
        let execution = |field: fn(&JobExecution) -> Option<Timestamp>| self.execution.and_then(field);
        let has_died = self.execution.is_some_and(|execution| execution.death.is_some());
        let stopped = execution(|execution| execution.ended);
        let moments = [
            (known(|known| known.job.created), "GitHub created the job"),
            (known(|known| known.heard), "a webhook reported it"),
            (known(|known| known.released), "GitHub let it through"),
            (self.assigned(), "the scale set reported it"),
            (execution(|execution| Some(execution.launched)), "the runner that took it was launched"),
            (self.started(), "it started"),
            (stopped.filter(|_| has_died), "its runner died"),
            (known(|known| known.ended).or(stopped.filter(|_| !has_died)), "it ended"),
        ];
        let mut timeline: Vec<_> =
            moments.into_iter().filter_map(|(time, event)| Some(Moment { time: time?, event: event.into() })).collect();
        timeline.sort_by_key(|moment| moment.time);
        timeline
    }
}
