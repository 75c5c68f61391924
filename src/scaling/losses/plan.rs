//! Decides what to ask GitHub for, given a run and every pool's losses in it.

use std::collections::BTreeSet;

use jiff::Timestamp;

use super::{attempts::Attempts, log::Verdict};
use crate::model::{
    Decline, JobEnd, JobId, JobResult, LossCause, LostJob, PodLoss, PoolId, RerunPolicy, RerunState, RerunTarget, Run,
    RunJob, RunnerName, Steps,
};

/// GitHub allows a run 50 re-runs, and a person must still be able to ask for one.
const MAX_ATTEMPT: u32 = 20;

/// An entry of some pool's log. Those that are closed count too, since they tell what earlier attempts were for.
#[derive(Clone, Debug)]
pub struct Candidate {
    pub lost: LostJob,
    pub policy: Option<RerunPolicy>,
    /// Its pool's circuit breaker is open, or its credential lacks the permission.
    pub is_paused: bool,
}

#[derive(Debug, Default, PartialEq)]
pub struct RerunPlan {
    /// To be applied in this order, whatever becomes of the request.
    pub verdicts: Vec<(RunnerName, Verdict)>,
    pub request: Option<Request>,
}

#[derive(Debug, PartialEq)]
pub struct Request {
    pub target: RerunTarget,
    /// The entry whose pool lends its credential.
    pub on_behalf_of: RunnerName,
    /// The entries that are still open, whether or not this request is for them.
    pub open: Vec<RunnerName>,
    /// What holds once GitHub has accepted it.
    pub verdicts: Vec<(RunnerName, Verdict)>,
}

/// An open entry, and the jobs of the latest attempt that are to be repeated because of it.
struct Debt<'a> {
    candidate: &'a Candidate,
    execution: &'a RunJob,
    own: Option<JobId>,
    siblings: Vec<JobId>,
}

/// What the jobs alone show, while the run may still go on: who was lost, and who needs nothing more.
pub fn check_steps(jobs: &[RunJob], candidates: &[Candidate]) -> Vec<(RunnerName, Verdict)> {
    let view = View { attempts: Attempts::new(jobs), candidates, own_pools: &BTreeSet::new() };
    let mut verdicts = Vec::new();
    for Candidate { lost, .. } in candidates.iter().filter(|candidate| candidate.lost.is_open()) {
        let execution = view.attempts.on_runner(&lost.runner);
        let is_paid =
            |execution| view.attempts.standing_for(execution).is_none() && view.siblings(execution).is_empty();
        match execution {
            // GitHub's list can be behind the report of the job's end.
            Some(RunJob { result: None, .. }) => {}
            _ if lost.state == RerunState::Unverified => verdicts.push((lost.runner.clone(), verify(lost, execution))),
            Some(execution) if lost.asked_for.is_some() && is_paid(execution) => {
                let attempt = view.attempts.repeated_in(execution);
                verdicts.extend([Verdict::Repeated { attempt }, Verdict::Done].map(|it| (lost.runner.clone(), it)));
            }
            _ => {}
        }
    }
    verdicts
}

fn verify(lost: &LostJob, execution: Option<&RunJob>) -> Verdict {
    let failed = execution.filter(|job| job.result == Some(JobResult::Failed));
    // An earlier leader saw what hit the pod.
    if !lost.loss.detail.is_empty() {
        let was_hit = failed.is_some_and(|job| !lost.loss.spared(JobEnd { result: JobResult::Failed, at: job.ended }));
        return if was_hit { Verdict::Verified(lost.loss.clone()) } else { Verdict::NotLost };
    }
    let (cause, how) = match failed.map(|job| job.steps) {
        Some(Steps::Unfinished) => (LossCause::NodeLost, "never signed off"),
        Some(Steps::Cancelled) => (LossCause::Deleted, "was told to stop"),
        _ => return Verdict::NotLost,
    };
    let detail = format!("its pod vanished while no controller was watching, and its runner {how}");
    Verdict::Verified(PodLoss { earliest: Timestamp::UNIX_EPOCH, ..PodLoss::sudden(cause, &detail, lost.loss.at) })
}

/// `run` must have ended, and `jobs` are those of all its attempts. `own_pools` are this installation's.
pub fn plan(run: &Run, jobs: &[RunJob], candidates: &[Candidate], own_pools: &BTreeSet<PoolId>) -> RerunPlan {
    let view = View { attempts: Attempts::new(jobs), candidates, own_pools };
    let (mut plan, mut debts) = (RerunPlan::default(), Vec::new());
    for candidate in candidates.iter().filter(|candidate| candidate.lost.state == RerunState::Pending) {
        let mut say = |verdict| plan.verdicts.push((candidate.lost.runner.clone(), verdict));
        let debt = match view.debt(candidate) {
            Ok(debt) => debt,
            Err(verdict) => {
                say(verdict);
                continue;
            }
        };
        let by_person = view.was_rerun_by_person(&debt);
        if debt.own.is_none() && !by_person {
            say(Verdict::Repeated { attempt: view.attempts.repeated_in(debt.execution) });
        }
        match view.objection(run, &debt) {
            _ if by_person => say(Verdict::Declined(Decline::RerunByPerson)),
            _ if debt.jobs().next().is_none() => say(Verdict::Done),
            Some(why) => say(Verdict::Declined(why)),
            None => debts.push(debt),
        }
    }
    plan.request = view.request(&debts);
    plan
}

impl Debt<'_> {
    fn jobs(&self) -> impl Iterator<Item = JobId> {
        self.own.into_iter().chain(self.siblings.iter().copied())
    }
}

struct View<'a> {
    attempts: Attempts<'a>,
    candidates: &'a [Candidate],
    own_pools: &'a BTreeSet<PoolId>,
}

impl<'a> View<'a> {
    fn debt(&self, candidate: &'a Candidate) -> Result<Debt<'a>, Verdict> {
        let execution = self.attempts.on_runner(&candidate.lost.runner).ok_or(Verdict::Declined(Decline::Refused))?;
        let (own, siblings) = (self.attempts.standing_for(execution).map(|job| job.id), self.siblings(execution));
        match execution.result {
            Some(JobResult::Succeeded) => Err(Verdict::NotLost),
            _ => Ok(Debt { candidate, execution, own, siblings }),
        }
    }

    /// The cancelled jobs that this failure may have caused, and that no failure of another kind may have.
    fn siblings(&self, failed: &RunJob) -> Vec<JobId> {
        let is_sibling = |origin: &RunJob| {
            let causes = self.attempts.cancelled_by(origin);
            causes.iter().any(|cause| cause.id == failed.id) && causes.iter().all(|cause| self.was_lost(cause))
        };
        let cancelled = self.attempts.current.iter().filter(|(job, _)| job.result == Some(JobResult::Cancelled));
        cancelled.filter(|(_, origin)| is_sibling(origin)).map(|(job, _)| job.id).collect()
    }

    fn entry(&self, execution: &RunJob) -> Option<&LostJob> {
        self.candidates
            .iter()
            .map(|candidate| &candidate.lost)
            .find(|lost| Some(&lost.runner) == execution.runner.as_ref())
    }

    /// Another cluster's losses are not in our logs, but they show as failures without a failed step.
    fn was_lost(&self, execution: &RunJob) -> bool {
        match (self.entry(execution), execution.steps) {
            _ if execution.result != Some(JobResult::Failed) => false,
            (Some(lost), steps) => !failed_by_itself(lost, steps),
            (None, steps) => {
                matches!(steps, Steps::Unfinished | Steps::Cancelled)
                    && execution.runner.as_ref().is_some_and(RunnerName::is_generated)
            }
        }
    }

    /// Whether an attempt since the loss was started neither by us, nor by another cluster for a loss of its own.
    fn was_rerun_by_person(&self, debt: &Debt) -> bool {
        let is_elsewhere = |job: &RunJob| {
            let pool = job.runner.as_ref().filter(|runner| runner.is_generated()).and_then(RunnerName::pool_id);
            let may_be_lost = job.result == Some(JobResult::Failed) && !matches!(job.steps, Steps::Failed(_));
            may_be_lost && pool.is_some_and(|pool| !self.own_pools.contains(&pool))
        };
        let is_for_other_cluster = |attempt: u32| {
            let repeated = self.attempts.executions.iter().filter(|job| job.attempt == attempt);
            repeated.filter_map(|job| self.attempts.before(job).next()).any(|before| {
                let is_cancelled = before.result == Some(JobResult::Cancelled);
                is_elsewhere(before)
                    || (is_cancelled && self.attempts.cancelled_by(before).into_iter().any(is_elsewhere))
            })
        };
        let asked_for = self.candidates.iter().filter_map(|candidate| candidate.lost.asked_for).max();
        let accounted_for = debt.execution.attempt.max(asked_for.unwrap_or(0));
        (accounted_for..self.attempts.latest).any(|before| !is_for_other_cluster(before + 1))
    }

    fn objection(&self, run: &Run, &Debt { candidate, execution, .. }: &Debt<'a>) -> Option<Decline> {
        let (Some(policy), Some(repository)) = (&candidate.policy, &candidate.lost.job.repository) else {
            return Some(Decline::Off);
        };
        // A job that hung on a dead runner is cancelled like any other sibling, and is re-run only as one.
        let cancelled_for_a_loss = || {
            let causes = self.attempts.cancelled_by(execution);
            !causes.is_empty()
                && causes.iter().all(|cause| self.entry(cause).is_some_and(LostJob::is_open) && self.was_lost(cause))
        };
        if !policy.names(repository, Some(&run.file)) {
            Some(Decline::WorkflowNotNamed)
        } else if self.was_cancelled(run) || (execution.result == Some(JobResult::Cancelled) && !cancelled_for_a_loss())
        {
            Some(Decline::Cancelled)
        } else if failed_by_itself(&candidate.lost, execution.steps) {
            Some(Decline::FailedByItself)
        } else if self.attempts.before(execution).filter(|earlier| self.was_lost(earlier)).count() >= policy.attempts {
            Some(Decline::NoAttemptsLeft)
        } else {
            (run.attempt >= MAX_ATTEMPT).then_some(Decline::TooManyRounds)
        }
    }

    /// The copies of cancelled siblings can make an attempt that nobody cancelled conclude as cancelled.
    fn was_cancelled(&self, run: &Run) -> bool {
        let cancelled = self.attempts.current.iter().filter(|(job, _)| job.result == Some(JobResult::Cancelled));
        let (in_this_attempt, copies): (Vec<_>, Vec<_>) =
            cancelled.partition::<Vec<_>, _>(|(job, origin)| job.id == origin.id);
        (run.is_cancelled && (copies.is_empty() || !in_this_attempt.is_empty()))
            || in_this_attempt.iter().any(|(job, _)| self.attempts.cancelled_by(job).is_empty())
    }

    /// One request repeats either one job or every job that did not succeed. The latter only if all of those are owed.
    fn request(&self, debts: &[Debt]) -> Option<Request> {
        let due = Vec::from_iter(debts.iter().filter(|debt| !debt.candidate.is_paused));
        let is_own_failure = |debt: &&&Debt| debt.execution.result == Some(JobResult::Failed);
        let owed = BTreeSet::from_iter(due.iter().filter(is_own_failure).flat_map(|debt| debt.jobs()));
        let first = due.iter().filter(is_own_failure).find_map(|debt| debt.own).or(owed.first().copied())?;

        // A job that an earlier round repeated, although it was not lost, depends on the lost job and so on its matrix.
        // It is repeated with each sibling anyway.
        let only_siblings_are_left = due.iter().filter(is_own_failure).all(|debt| debt.own.is_none());
        let follows_them = |origin: &'a RunJob| {
            let failed_before = self.attempts.before(origin).next().filter(|job| job.result == Some(JobResult::Failed));
            let came_with_the_loss = |debt: &&Debt| self.attempts.repeated_in(debt.execution) == origin.attempt;
            let was_repeated_with_it = due.iter().filter(is_own_failure).all(came_with_the_loss);
            only_siblings_are_left
                && due.iter().filter(is_own_failure).count() == 1
                && was_repeated_with_it
                && failed_before.is_some_and(|before| !self.was_lost(before))
        };
        let unsuccessful = || self.attempts.current.iter().filter(|(job, _)| job.result != Some(JobResult::Succeeded));
        let all_at_once = owed.len() > 1
            && unsuccessful().all(|(job, origin)| owed.contains(&job.id) || follows_them(origin))
            && unsuccessful().any(|(job, _)| job.result == Some(JobResult::Failed));

        let mut verdicts = Vec::new();
        for debt in debts.iter().filter(|debt| debt.own.is_some_and(|own| own == first || all_at_once)) {
            let runner = &debt.candidate.lost.runner;
            verdicts.push((runner.clone(), Verdict::Repeated { attempt: self.attempts.latest + 1 }));
            // GitHub does not document that re-running failed jobs repeats cancelled ones, so that is checked afterwards.
            verdicts.extend(debt.siblings.is_empty().then(|| (runner.clone(), Verdict::Done)));
        }
        Some(Request {
            target: if all_at_once { RerunTarget::FailedJobs } else { RerunTarget::Job(first) },
            on_behalf_of: due.iter().find(|debt| debt.jobs().any(|job| job == first))?.candidate.lost.runner.clone(),
            open: debts.iter().map(|debt| debt.candidate.lost.runner.clone()).collect(),
            verdicts,
        })
    }
}

fn failed_by_itself(LostJob { loss, .. }: &LostJob, steps: Steps) -> bool {
    matches!(steps, Steps::Failed(at) if !loss.may_fail_a_step || at.as_second() < loss.earliest.as_second())
}
