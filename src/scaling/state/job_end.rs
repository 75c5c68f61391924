//! Decides whether a job was lost, from what became of its pods and from how and when GitHub ended it.
//!
//! An exit code says little. The stock image exits with 0 after a crash, and a wrapper script may exit with 1 after a
//! job that succeeded. So a runner that stops is a *suspect* until the evidence is in, which can be minutes after its pod
//! has gone.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::{JobProgress, PodWrite, PoolState, Runner};
use crate::{
    model::{JobEnd, JobRef, JobResult, ListedRunner, LossCause, Monotonic, PodLoss, PodStage, RunnerName, elapsed},
    scaling::{
        losses::Finding,
        timeouts::{CRASH_MARGIN, JOB_END_WAIT},
    },
};

/// Nearly all are cleared within a second, so only an outage of both sources reaches this.
const MAX_SUSPECTS: usize = 5_000;
const MAX_FINDINGS: usize = 5_000;

#[derive(Debug, Default)]
pub(super) struct JobEnds {
    suspects: BTreeMap<RunnerName, Suspect>,
    findings: Vec<Finding>,
    /// The runners in the last [`Finding::AtRisk`], with whether their loss may fail a step.
    at_risk: Vec<(RunnerName, (LossCause, bool))>,
}

#[derive(Debug)]
struct Suspect {
    job: JobRef,
    stopped_at: Monotonic,
    loss: PodLoss,
    kind: Kind,
    has_lost_job_pod: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    /// Something outside ended the runner during its job.
    Killed,
    /// The runner exited by itself, but something that the job needed was hit.
    Harmed,
    /// Nothing is known to have happened, except that the runner exited.
    Exited,
    /// The job guard refused its job, which may then look like a lost one at GitHub.
    Refused,
}

impl Suspect {
    fn of(runner: &Runner, job: JobRef, (now, wall): (Monotonic, Timestamp)) -> Option<Self> {
        let facts = runner.last_facts()?;
        let exit = if let PodStage::Exited(exit) = &facts.stage { Some(exit) } else { None };
        let is_ours = |loss: &PodLoss| loss.cause == LossCause::Deleted && runner.pod_write == PodWrite::Deleted;
        let of_pod = facts.loss.as_deref().filter(|loss| !is_ours(loss));
        let of_job_pod = runner.job_pod_loss();
        let (kind, loss) = match (of_pod, exit) {
            // A runner that is told to stop does not exit with 0, so this one may have finished its job in the grace period.
            (Some(loss), Some(exit)) if exit.code == Some(0) => {
                let may_fail_a_step = is_from_within(loss) || of_job_pod.is_some();
                (Kind::Harmed, PodLoss { may_fail_a_step, ..loss.clone() })
            }
            (Some(loss), _) => (Kind::Killed, loss.clone()),
            _ if let Some(loss) = of_job_pod => (Kind::Harmed, loss.clone()),
            (None, Some(exit)) => {
                let detail =
                    if exit.code == Some(0) { "the runner exited in the middle of the job" } else { &exit.detail };
                (Kind::Exited, PodLoss::sudden(LossCause::RunnerCrashed, detail, facts.usage.finished.unwrap_or(wall)))
            }
            // A watch that was interrupted shows neither the exit nor the deletion.
            (None, None) => (Kind::Exited, PodLoss::sudden(LossCause::Deleted, "its pod was deleted", wall)),
        };
        let is_presumed = runner.job().is_some_and(|job| job.progress == JobProgress::Presumed);
        let kind = match kind {
            _ if runner.refusal().is_some() => Kind::Refused,
            Kind::Killed if is_presumed || loss.cause == LossCause::RunnerCrashed => Kind::Harmed,
            kind => kind,
        };
        Some(Self { job, stopped_at: now, loss, kind, has_lost_job_pod: of_job_pod.is_some() })
    }

    /// For a leader that may never see how the runner exited, and so must not blame a failed step on a signal.
    fn may_fail_a_step_unwatched(&self) -> bool {
        let is_only_a_signal = self.kind == Kind::Killed && !is_from_within(&self.loss) && !self.has_lost_job_pod;
        self.loss.may_fail_a_step && !is_only_a_signal
    }

    /// `None` until it can be told.
    fn is_lost(&self, result: Option<(JobEnd, Monotonic)>) -> Option<bool> {
        match (self.kind, result) {
            (Kind::Refused, _) | (Kind::Harmed | Kind::Exited, None) => None,
            (_, Some((end, _))) if self.loss.spared(end) => Some(false),
            (Kind::Killed, _) => Some(true),
            (Kind::Harmed, Some((end, _))) => Some(end.result == JobResult::Failed),
            // Both clocks must agree, since a report can be late and a node's clock can be wrong.
            (Kind::Exited, Some((end, heard))) => Some(
                elapsed(self.stopped_at, heard) >= CRASH_MARGIN
                    && end.at.is_some_and(|at| elapsed(self.loss.at, at) >= CRASH_MARGIN),
            ),
        }
    }
}

fn is_from_within(loss: &PodLoss) -> bool {
    matches!(loss.cause, LossCause::OutOfMemory | LossCause::RunnerCrashed)
}

impl PoolState {
    /// A driver that wants to know of losses calls this after each reconcile.
    pub fn take_findings(&mut self) -> Vec<Finding> {
        std::mem::take(&mut self.job_ends.findings)
    }

    pub(super) fn find_stopped_jobs(&mut self, now: Monotonic) {
        let mut stopped = Vec::new();
        for (name, runner) in self.runners.unsettled_mut() {
            let Some(job) = runner.job().filter(|job| job.stopped_at.is_none()) else { continue };
            // A pod on a silent node looks as if it ran, whatever has become of it.
            let has_ended_unseen = job.result.is_some() && runner.unreachable_for(now).is_some();
            if runner.holds_slot(now) && !has_ended_unseen {
                continue;
            }
            let (result, names) = (job.result, runner.job_ref().cloned().unwrap_or_default());
            if result.is_none_or(|(end, _)| end.result != JobResult::Succeeded) {
                let suspect = Suspect::of(runner, names, (now, self.calendar.timestamp(now)));
                stopped.extend(suspect.map(|suspect| (name.clone(), suspect, result)));
            }
            runner.job_mut().into_iter().for_each(|job| job.stopped_at = Some(now));
        }
        for (name, suspect, result) in stopped {
            self.judge(name, suspect, result);
        }
        self.job_ends.suspects.retain(|_, suspect| elapsed(suspect.stopped_at, now) < JOB_END_WAIT);
        self.find_jobs_at_risk(now);
    }

    /// By the time that a loss is certain, its pod and GitHub's report may both be gone, and this process with them.
    fn find_jobs_at_risk(&mut self, now: Monotonic) {
        let is_disrupted = |runner: &Runner| {
            let may_fail = |end: JobEnd| end.result == JobResult::Failed;
            (runner.last_facts().is_some_and(|facts| facts.loss.is_some()) || runner.job_pod_loss().is_some())
                && runner
                    .job()
                    .is_some_and(|job| job.stopped_at.is_none() && job.result.is_none_or(|(end, _)| may_fail(end)))
        };
        let times = (now, self.calendar.timestamp(now));
        let stopping = Vec::from_iter(
            self.runners
                .unsettled()
                .filter(|(_, runner)| is_disrupted(runner))
                .filter_map(|(name, runner)| Some((name, Suspect::of(runner, runner.job_ref()?.clone(), times)?))),
        );
        let at_risk = || {
            let all = stopping.iter().map(|(name, suspect)| (*name, suspect)).chain(&self.job_ends.suspects);
            all.filter(|(_, suspect)| matches!(suspect.kind, Kind::Killed | Kind::Harmed) && suspect.job.run.is_some())
        };
        let gist = |suspect: &Suspect| (suspect.loss.cause, suspect.may_fail_a_step_unwatched());
        let reported = self.job_ends.at_risk.iter().map(|(name, gist)| (name, *gist));
        if !at_risk().map(|(name, suspect)| (name, gist(suspect))).eq(reported) {
            let loss = |it: &Suspect| PodLoss { may_fail_a_step: it.may_fail_a_step_unwatched(), ..it.loss.clone() };
            let jobs = Vec::from_iter(at_risk().map(|(name, it)| (name.clone(), it.job.clone(), loss(it))));
            self.job_ends.at_risk = at_risk().map(|(name, suspect)| (name.clone(), gist(suspect))).collect();
            self.job_ends.findings.push(Finding::AtRisk(jobs));
        }
    }

    pub(super) fn job_ended(&mut self, name: &RunnerName, names: JobRef, end: JobEnd, now: Monotonic) {
        let job = self.runners.get_mut(name).and_then(Runner::job_mut);
        let is_accounted_for = job.as_ref().is_some_and(|job| job.lost.is_none());
        if let Some(job) = job {
            job.result.get_or_insert((end, now));
            job.lost.take_if(|_| end.result == JobResult::Succeeded);
        }
        if end.result == JobResult::Succeeded {
            self.report_survival(name);
        }
        match self.job_ends.suspects.remove(name) {
            Some(suspect) => self.judge(name.clone(), Suspect { job: names, ..suspect }, Some((end, now))),
            None if is_accounted_for || name.pool_id().as_ref() != Some(&self.id) => {}
            None => self.report(Finding::Ended { runner: name.clone(), job: names, end }),
        }
    }

    /// GitHub drops a runner when its job ends. So one that it still lists, although its pod has stopped, left a job behind.
    pub(super) fn find_abandoned_jobs(&mut self, listed: &BTreeMap<RunnerName, ListedRunner>, asked: Monotonic) {
        for (name, entry) in listed {
            let is_overdue =
                |suspect: &Suspect| suspect.kind != Kind::Refused && elapsed(suspect.stopped_at, asked) >= CRASH_MARGIN;
            match self.job_ends.suspects.get(name).map(is_overdue) {
                Some(true) if entry.busy => {
                    let suspect = self.job_ends.suspects.remove(name);
                    suspect.into_iter().for_each(|suspect| self.confirm(name.clone(), suspect, false));
                }
                None if entry.busy && !entry.online && self.runners.get(name).is_none() => {
                    let detail = "its pod vanished while no controller was watching, and its runner never signed off";
                    let loss = PodLoss::sudden(LossCause::NodeLost, detail, self.calendar.timestamp(asked));
                    let loss = PodLoss { earliest: Timestamp::UNIX_EPOCH, ..loss };
                    self.report(Finding::Lost { runner: name.clone(), job: JobRef::default(), loss, has_ended: false });
                }
                _ => {}
            }
        }
    }

    fn judge(&mut self, name: RunnerName, suspect: Suspect, result: Option<(JobEnd, Monotonic)>) {
        match suspect.is_lost(result) {
            Some(true) => self.confirm(name, suspect, result.is_some()),
            None if self.job_ends.suspects.len() < MAX_SUSPECTS => drop(self.job_ends.suspects.insert(name, suspect)),
            Some(false) => self.report_survival(&name),
            None => {}
        }
    }

    /// An earlier leader may have stored the job as at risk.
    fn report_survival(&mut self, name: &RunnerName) {
        if self.runners.get(name).is_some_and(|runner| runner.inherited) {
            self.report(Finding::Survived(name.clone()));
        }
    }

    fn confirm(&mut self, name: RunnerName, Suspect { job, loss, .. }: Suspect, has_ended: bool) {
        if let Some(job) = self.runners.get_mut(&name).and_then(Runner::job_mut) {
            job.lost = Some((&loss).into());
        }
        self.report(Finding::Lost { runner: name, job, loss, has_ended });
    }

    fn report(&mut self, finding: Finding) {
        if self.job_ends.findings.len() < MAX_FINDINGS {
            self.job_ends.findings.push(finding);
        }
    }
}
