//! A pool's runners one by one, for people to read.

use std::sync::Arc;

use jiff::Timestamp;

use super::{
    observed::Observed,
    runner::{Runner, Taken},
};
use crate::model::{JobRef, PendingReason, PodStage, RunnerName, RunnerState, RunnerView};

/// A runner that has a job, or had one a moment ago.
pub struct Worker<'a> {
    pub name: &'a RunnerName,
    pub job: &'a JobRef,
    pub launched: Timestamp,
    pub started: Timestamp,
    /// It may have taken the job before this process began.
    pub inherited: bool,
    pub has_ended: bool,
    pub death: Option<Arc<str>>,
}

impl Observed {
    pub fn roster(&self, now: Timestamp) -> Vec<RunnerView> {
        let live = self.runners.all().filter(|(_, runner)| runner.holds_slot(now));
        let views = live.map(|(name, runner)| {
            let (state, since) = match (&runner.job, runner.ending, runner.online) {
                (Some(job), ..) => (RunnerState::Busy, job.at),
                (None, Some((_, since)), _) => (RunnerState::Stopping, since),
                (None, None, Some(since)) => (RunnerState::Idle, since),
                (None, None, None) => (RunnerState::Starting, runner.born),
            };
            let snag = runner.snag().map(|(snag, _)| match snag {
                PendingReason::Unschedulable(words) | PendingReason::Image(words) | PendingReason::Container(words) => {
                    words.clone()
                }
            });
            RunnerView { name: name.clone(), state, since, snag }
        });
        let mut views: Vec<_> = views.collect();
        views.sort_by(|one, other| one.name.cmp(&other.name));
        views
    }

    pub fn workers(&self, now: Timestamp) -> impl Iterator<Item = Worker<'_>> {
        self.runners.all().filter_map(move |(name, runner)| {
            let job = runner.job.as_ref()?;
            let has_ended = !runner.holds_slot(now);
            Some(Worker {
                name,
                job: &job.note,
                launched: runner.born,
                started: job.at,
                inherited: runner.inherited && job.note == JobRef::default(),
                has_ended,
                death: has_ended.then(|| death(runner, job)).flatten(),
            })
        })
    }
}

/// How a runner that no longer holds a slot died under its job, if it did. A job that fails still exits 0.
fn death(runner: &Runner, job: &Taken) -> Option<Arc<str>> {
    let facts = runner.last_facts()?;
    let ended_by_us = runner.pod_deleted || !runner.registered;
    match &facts.stage {
        PodStage::Exited(exit) if facts.disrupted && !job.ended_by_scale_set => Some(exit.detail.clone()),
        PodStage::Exited(exit) => (exit.code != Some(0) && runner.registered).then(|| exit.detail.clone()),
        _ if job.ended_by_scale_set => None,
        _ if facts.unreachable => Some("its node stopped reporting".into()),
        _ => (!ended_by_us).then(|| "its pod was deleted or evicted".into()),
    }
}
