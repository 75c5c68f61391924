//! What is known about one pool. All of it can be rebuilt from GitHub, the pods and the pool's checkpoint.
//!
//! Events only record facts here. What to do about them is decided in `plan`.

mod commit;
mod failure;
mod github;
mod hooks;
mod launch_health;
mod observe;
mod outcomes;
mod pods;
mod pvc;
mod pvc_blame;
mod retry;
mod runner;
mod runners;

use std::sync::Arc;

pub use self::runner::PodWrite;
pub(super) use self::{
    failure::{diagnose_failed_start, diagnose_unschedulable},
    github::Session,
    pvc::{PodPresence, Pvc, PvcPool, PvcUser, PvcUsers},
    runner::{Fault, Phase, Pod, Registration, Runner, RunnerJob, Secret, Status},
    runners::RunnerCounts,
};
use self::{hooks::HookResources, launch_health::LaunchHealth, runners::Runners};
use super::{
    demand::DemandEstimator,
    event::Event,
    settings::{Mode, Settings},
    timeouts::UNSCHEDULABLE_TIMEOUT,
};
use crate::model::{AssignmentKey, Calendar, Monotonic, PendingReason, PoolId, Repair, ScaleSetId, elapsed};

#[derive(Debug)]
pub struct PoolState {
    pub(super) id: PoolId,
    pub(super) calendar: Calendar,
    pub(super) runners: Runners,
    pub(super) demand: DemandEstimator,
    pub(super) launches: LaunchHealth,
    pub(super) pvcs: PvcPool,
    pub(super) hooks: HookResources,
    /// Known once this process has held the session. Nothing is launched without it.
    pub(super) scale_set: Option<ScaleSetId>,
    /// The deleted pool's scale set needs no more clean-up.
    pub(super) scale_set_released: bool,
    pub(super) session: Session,
    pub(super) last_poll: Option<Monotonic>,
    /// Labels that GitHub did not keep on the scale set.
    pub(super) dropped_labels: Vec<String>,
    /// Since when GitHub has been free to assign jobs, because we poll and advertise our full capacity.
    pub(super) accepting_since: Option<Monotonic>,
    /// The pod template's revision that new runners get.
    pub(super) revision: Option<Arc<str>>,
    /// The runner version that GitHub last listed for that revision.
    pub(super) runner_version: Option<Arc<str>>,
    /// How many starting runners were launched for jobs that webhooks have since reported cancelled or run elsewhere.
    pub(super) withdrawn_jobs: usize,
    /// Not yet logged.
    pub(super) repairs: Vec<Repair>,
}

impl PoolState {
    pub fn new(id: PoolId, calendar: Calendar) -> Self {
        Self {
            id,
            calendar,
            runners: Runners::default(),
            demand: DemandEstimator::default(),
            launches: LaunchHealth::default(),
            pvcs: PvcPool::default(),
            hooks: HookResources::default(),
            scale_set: None,
            scale_set_released: false,
            session: Session::Opening,
            last_poll: None,
            dropped_labels: Vec::new(),
            accepting_since: None,
            revision: None,
            runner_version: None,
            withdrawn_jobs: 0,
            repairs: Vec::new(),
        }
    }

    pub fn apply(&mut self, event: Event, now: Monotonic) {
        match event {
            Event::Pod(facts) => self.pod_changed(facts, now),
            Event::PodGone(name) => self.pod_gone(&name, now),
            Event::PodsListed { asked, pods } => self.pods_listed(asked, pods, now),
            Event::Webhooks(updates) => self.webhooks_reported(updates, now),
            Event::Session(event) => self.session_changed(event, now),
            Event::ScaleSetReleased => self.scale_set_released = true,
            Event::RunnersListed(list) => self.runners_listed(list, now),
            Event::Done(name, outcome) => self.action_ended(&name, outcome, now),
            Event::Pvc(event) => self.pvcs.apply(event, now),
            Event::Hook(event) => self.hooks.apply(event, &self.id, now),
        }
    }

    /// Applies the passing of time and any change of settings.
    pub(super) fn tick(&mut self, settings: &Settings, now: Monotonic) {
        self.calendar = settings.calendar;
        self.scale_set_released &= settings.mode == Mode::Deleted;
        self.runners.forget_finished(now);
        self.find_missed_webhooks(settings, now);

        if settings.revision.is_some() && settings.revision != self.revision {
            (self.revision, self.runner_version) = (settings.revision.clone(), None);
            self.launches.template_changed();
        }
        if self.canary().is_none_or(|canary| !canary.is_supply(now)) {
            self.launches.expire_backoff(now);
        }
        let is_accepting = self.session == Session::Polling && !self.is_blocked(settings, now);
        self.accepting_since = is_accepting.then(|| self.accepting_since.unwrap_or(now));
    }

    /// The runner that was last launched to find out whether the pool can leave its back-off.
    pub(super) fn canary(&self) -> Option<&Runner> {
        self.runners.get(self.launches.backoff.as_ref()?.canary.as_ref()?)
    }

    /// Whether the pool cannot start runners now, so that new jobs are better off in another pool or cluster.
    pub(super) fn is_blocked(&self, settings: &Settings, now: Monotonic) -> bool {
        self.launches.backoff.is_some() || (settings.multi_cluster && self.long_unschedulable(now).is_some())
    }

    /// The scheduler's message about a pod that has waited too long for a node, if there is one.
    pub(super) fn long_unschedulable(&self, now: Monotonic) -> Option<&str> {
        self.runners.available().find_map(|runner| match runner.pending_reason()? {
            (PendingReason::Unschedulable(message), since) if elapsed(since, now) >= UNSCHEDULABLE_TIMEOUT => {
                Some(message.as_ref())
            }
            _ => None,
        })
    }

    pub fn scale_set(&self) -> Option<ScaleSetId> {
        self.scale_set
    }

    pub fn runner_version(&self) -> Option<&Arc<str>> {
        self.runner_version.as_ref()
    }

    /// The assignments that a new leader could not infer from GitHub's count, and so must find in the checkpoint.
    pub fn assignments_to_checkpoint(&self) -> impl Iterator<Item = &AssignmentKey> {
        self.demand.scale_set.uncounted_assignments()
    }

    /// Whether nothing can change merely because time passes.
    pub fn is_at_rest(&self) -> bool {
        self.runners.is_empty() && self.launches.backoff.is_none()
    }
}
