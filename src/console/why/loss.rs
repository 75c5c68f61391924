//! The story of a lost job: what took its runner, and what has become of its re-run.

use std::time::Duration;

use jiff::Timestamp;

use super::{NOTHING_TO_DO, Overview, Pool};
use crate::{
    console::report::{LossSummary, RerunReport, RerunStage},
    model::{Decline, Diagnostic, Loss, LossCause, LossReport, LostJob, Reason, RerunState, RunnerName, elapsed},
};

impl Overview {
    /// The log's entry for the job of this runner, and the log.
    pub(super) fn lost_job(&self, runner: &RunnerName) -> Option<(&LostJob, &LossReport)> {
        let mut logs = self.pools.values().map(|pool| &*pool.snapshot.losses);
        logs.find_map(|log| Some((log.jobs.iter().find(|lost| lost.runner == *runner)?, log)))
    }
}

impl Pool {
    /// In short, for a list.
    pub fn explain_loss(&self, lost: &LostJob) -> Diagnostic {
        let rerun = rerun(lost, &self.snapshot.losses);
        let fix = verdict(&(&lost.loss).into(), Some(&rerun), None).fix;
        Diagnostic::new(Reason::RunnerLost, format!("{}: {}", lost.loss.cause, rerun.message), fix)
    }
}

pub(super) fn rerun(lost: &LostJob, log: &LossReport) -> RerunReport {
    let reason = if let RerunState::Declined(why) = lost.state { Some(why) } else { None };
    let is_refused = log.warnings.iter().any(|warning| warning.reason == Reason::RerunsNotPermitted);
    let (state, message) = match (lost.rerun_as, reason, log.paused_until) {
        (Some((attempt, _)), None, _) => (RerunStage::Started, format!("it was re-run as attempt {attempt}")),
        (Some((attempt, _)), Some(why), _) => (
            RerunStage::Started,
            format!(
                "it was re-run as attempt {attempt}, but not all that its loss cancelled, because {}",
                why.explain()
            ),
        ),
        (None, Some(why), _) => (RerunStage::NotRerun, format!("it is not re-run, because {}", why.explain())),
        (None, None, Some(until)) => {
            (RerunStage::Paused, format!("its pool's re-runs are paused until {}", until.strftime("%H:%M UTC")))
        }
        _ if is_refused => (RerunStage::Paused, "its re-run waits for a credential that may write to Actions".into()),
        _ if lost.has_ended => (RerunStage::Waiting, "its re-run waits for the whole run to end".into()),
        _ => (
            RerunStage::Waiting,
            "its re-run waits for GitHub to notice, in up to ten minutes, and for the run to end".into(),
        ),
    };
    RerunReport { state, attempt: lost.rerun_as.map(|(attempt, _)| attempt), reason, message }
}

/// `ended` says how the job ended, once GitHub has ended it.
pub(super) fn verdict(Loss { cause, detail }: &Loss, rerun: Option<&RerunReport>, ended: Option<&str>) -> Diagnostic {
    let fix = match (rerun.map(|rerun| (rerun.state, rerun.reason)), cause) {
        (Some((RerunStage::Paused, _)), _) => {
            "see the pool's warning in `startline status`, or run the job again yourself"
        }
        (_, LossCause::OutOfMemory) => "raise the memory limit in the pool's template, and run the job again",
        (Some((RerunStage::Waiting | RerunStage::Started, None)), _) => NOTHING_TO_DO,
        (Some((_, Some(Decline::Superseded | Decline::RerunByPerson))), _) => NOTHING_TO_DO,
        (Some((_, Some(Decline::Off))), LossCause::NodeLost | LossCause::Preempted | LossCause::Evicted) => {
            "run the job again; with `rerun` in the pool's spec, Startline does that itself"
        }
        _ => "run the job again; if it recurs, see the pod's and the node's events",
    };
    let rerun = rerun.map(|rerun| format!("; {}", rerun.message)).unwrap_or_default();
    let how = format!("({cause}): {}{rerun}", detail.trim_end_matches('.'));
    match ended {
        Some(ended) => Diagnostic::new(Reason::Completed, format!("{ended}; its runner died during it {how}"), fix),
        None => Diagnostic::new(Reason::RunnerLost, format!("the job's runner died {how}"), fix),
    }
}

pub(super) fn summary(log: &LossReport, now: Timestamp) -> LossSummary {
    let mut summary = LossSummary::default();
    for lost in &log.jobs {
        summary.waiting_for_rerun += usize::from(lost.is_open() && lost.rerun_as.is_none());
        if elapsed(lost.loss.at, now) < Duration::from_hours(24) {
            *summary.last_day.entry(lost.loss.cause).or_default() += 1;
            summary.rerun += usize::from(lost.rerun_as.is_some());
        }
    }
    summary
}
