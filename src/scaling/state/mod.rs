//! What is known about one pool. All of it can be rebuilt from GitHub, the pods and the pool's checkpoint.
//!
//! Events only record facts here. What to do about them is decided in `plan`.

mod commit;
mod failed_start;
mod failure;
mod github;
mod hooks;
mod job_end;
mod job_pods;
mod launch_health;
mod node_times;
mod observe;
mod outcomes;
mod pods;
mod prewarm;
mod pvc;
mod pvc_blame;
mod replaced;
mod retry;
mod rollout;
mod room;
mod runner;
mod runner_job;
mod runner_status;
mod runners;
mod uncounted_jobs;

use std::{collections::BTreeMap, sync::Arc};

pub use self::runner::PodWrite;
pub(super) use self::{
    failure::{diagnose_failed_start, diagnose_unschedulable},
    github::Session,
    pvc::{PodPresence, Pvc, PvcPool, PvcUser, PvcUsers},
    replaced::ReplacedScaleSet,
    runner::{Fault, Phase, Pod, Registration, Runner, Secret, Status},
    runner_job::{JobProgress, RunnerJob},
    runners::RunnerCounts,
    uncounted_jobs::UncountedJobs,
};
use self::{
    hooks::HookResources, job_end::JobEnds, launch_health::LaunchHealth, node_times::NodeTimes, prewarm::PrewarmState,
    rollout::Rollout, room::RoomState, runners::Runners,
};
use super::{
    demand::DemandEstimator,
    event::{Event, HookCall, HookEvent},
    settings::{Mode, Settings},
    timeouts::UNPROTECTED_TTL,
};
use crate::model::{
    AssignmentKey, Calendar, Diagnostic, JobRecord, Monotonic, PendingReason, PoolId, Repair, RunnerName, ScaleSetId,
    ScaleSetReport, elapsed,
};

#[derive(Debug)]
pub struct PoolState {
    pub(super) id: PoolId,
    pub(super) calendar: Calendar,
    pub(super) runners: Runners,
    pub(super) demand: DemandEstimator,
    pub(super) launches: LaunchHealth,
    pub(super) room: RoomState,
    pub(super) prewarm: PrewarmState,
    pub(super) node_times: NodeTimes,
    pub(super) pvcs: PvcPool,
    pub(super) hooks: HookResources,
    job_ends: JobEnds,
    /// For history: the jobs whose end the scale set reported only after their runners had been forgotten.
    pub(super) late_jobs: Vec<(RunnerName, JobRecord)>,
    /// Known once this process has held the session. Nothing is launched without it.
    pub(super) scale_set: Option<ScaleSetId>,
    /// The deleted pool's scale set needs no more clean-up.
    pub(super) scale_set_released: bool,
    pub(super) session: Session,
    pub(super) last_poll: Option<Monotonic>,
    /// The capacity that the last plan advertised.
    pub(super) advertised: usize,
    pub(super) uncounted_jobs: UncountedJobs,
    pub(super) scale_set_report: Option<ScaleSetReport>,
    /// Earlier scale sets of the pool, which may still have jobs and runners.
    pub(super) replaced: BTreeMap<ScaleSetId, ReplacedScaleSet>,
    /// The uids that should own every pod.
    pub(super) owners: Vec<Arc<str>>,
    /// What the cluster last refused of each kind of protection, and when.
    pub(super) unprotected: BTreeMap<Protection, (Diagnostic, Monotonic)>,
    /// Since when GitHub has been free to assign jobs, because we poll and advertise our full capacity.
    pub(super) accepting_since: Option<Monotonic>,
    /// The revision of the pod that serves.
    pub(super) revision: Option<Arc<str>>,
    pub(super) rollout: Rollout,
    /// The runner version that GitHub last listed for that revision.
    pub(super) runner_version: Option<Arc<str>>,
    /// How many starting runners were launched for jobs that webhooks have since reported cancelled or run elsewhere.
    pub(super) withdrawn_jobs: usize,
    /// Not yet logged.
    pub(super) repairs: Vec<Repair>,
}

/// A policy may admit one of these and refuse another, so a success ends only the warning about its own kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Protection {
    RunnerPod,
    JobPod,
    Owners,
}

impl PoolState {
    pub fn new(id: PoolId, calendar: Calendar) -> Self {
        Self {
            id,
            calendar,
            runners: Runners::default(),
            demand: DemandEstimator::default(),
            launches: LaunchHealth::default(),
            room: RoomState::default(),
            prewarm: PrewarmState::default(),
            node_times: NodeTimes::default(),
            pvcs: PvcPool::default(),
            hooks: HookResources::default(),
            job_ends: JobEnds::default(),
            late_jobs: Vec::new(),
            scale_set: None,
            scale_set_released: false,
            session: Session::Opening,
            last_poll: None,
            advertised: 0,
            uncounted_jobs: UncountedJobs::None,
            scale_set_report: None,
            replaced: BTreeMap::new(),
            owners: Vec::new(),
            unprotected: BTreeMap::new(),
            accepting_since: None,
            revision: None,
            rollout: Rollout::default(),
            runner_version: None,
            withdrawn_jobs: 0,
            repairs: Vec::new(),
        }
    }

    pub fn apply(&mut self, event: Event, now: Monotonic) {
        match event {
            Event::Pod(facts) => self.pod_changed(facts, now),
            Event::PodUnwatched(name) => self.pod_unwatched(&name, now),
            Event::PodsListed { asked, pods } => self.pods_listed(asked, pods, now),
            Event::Webhooks(updates) => self.webhooks_reported(updates, now),
            Event::Session(event) => self.session_changed(event, now),
            Event::ScaleSetReleased => self.scale_set_released = true,
            Event::ReplacedRestored(id) => {
                drop(self.replaced.insert(id, ReplacedScaleSet::new(Default::default(), now)))
            }
            Event::ReplacedSession(id, event) => self.replaced_session_changed(id, event, now),
            Event::ReplacedReleased(id) => drop(self.replaced.remove(&id)),
            Event::JobsMayBeUncounted => self.uncounted_jobs = UncountedJobs::Possible,
            Event::RunnersListed(list) => self.runners_listed(list, now),
            Event::Done(name, outcome) => self.action_ended(&name, outcome, now),
            Event::Pvc(event) => self.pvcs.apply(event, now),
            Event::Hook(event) => {
                if let HookEvent::Done { call: HookCall::Protect, succeeded: true, refused, .. } = &event {
                    self.protection_tried(Protection::JobPod, refused.clone(), now);
                }
                if let HookEvent::JobPods(pods) = &event {
                    self.job_pods_changed(pods, now);
                }
                self.hooks.apply(event, &self.id, now);
            }
        }
    }

    /// Applies the passing of time and any change of settings.
    pub(super) fn tick(&mut self, settings: &Settings, now: Monotonic) {
        self.calendar = settings.calendar;
        self.scale_set_released &= settings.mode == Mode::Deleted;
        self.expire_failed_start(now);
        self.find_stopped_jobs(now);
        self.runners.forget_finished(now);
        self.find_missed_webhooks(settings, now);
        self.set_owners(&settings.owners);
        self.count_replaced_jobs(settings, now);
        self.uncounted_jobs.tick(settings, &self.runners, now);
        self.unprotected.retain(|_, (_, at)| elapsed(*at, now) < UNPROTECTED_TTL);

        if settings.revision.is_some() && settings.revision != self.revision {
            (self.revision, self.runner_version) = (settings.revision.clone(), None);
            self.launches.template_changed();
        }
        self.tick_rollout(settings);
        if self.canary().is_none_or(|canary| !canary.is_supply(now)) {
            self.launches.expire_backoff(now);
        }
        let is_accepting = self.session == Session::Polling && !self.is_blocked(settings, now);
        self.accepting_since = is_accepting.then(|| self.accepting_since.unwrap_or(now));
    }

    fn protection_tried(&mut self, kind: Protection, refused: Option<Diagnostic>, now: Monotonic) {
        match refused {
            Some(refused) => self.unprotected.insert(kind, (refused, now)),
            None => self.unprotected.remove(&kind),
        };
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
            (PendingReason::Unschedulable(message), since) if elapsed(since, now) >= self.node_times.timeout() => {
                Some(message.as_ref())
            }
            _ => None,
        })
    }

    pub fn has_runners(&self) -> bool {
        !self.runners.is_empty()
    }

    /// Whether a new leader would have to look for jobs that were queued while the capacity was 0.
    pub fn may_have_uncounted_jobs(&self) -> bool {
        self.uncounted_jobs != UncountedJobs::None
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
        self.runners.is_empty()
            && self.launches.backoff.is_none()
            && self.rollout.settings.as_ref().is_none_or(|_| self.rollout.share().is_some())
            && self.replaced.is_empty()
            && self.uncounted_jobs.spare_runners() == 0
    }
}
