//! One runner: its phase, and what is known of its pod, its Secret and its registration.

use std::{collections::BTreeMap, sync::Arc};

use super::{
    retry::RetrySlot,
    runner_job::{JobProgress, RunnerJob},
};
use crate::{
    model::{JobPodUsage, JobRef, Monotonic, PodFacts, PodStage, RunnerId, ScaleSetId},
    scaling::{action::RetireReason, report::Recorded},
};

#[derive(Clone, Debug)]
pub struct Runner {
    phase: Phase,
    pub pod: Pod,
    pub pod_write: PodWrite,
    /// How often the pod has been marked busy, and when to do it again if the pod is still not protected by then.
    pub marks: (u32, Monotonic),
    pub secret: Secret,
    pub registration: Registration,
    pub id: Option<RunnerId>,
    /// `None` for a pod that does not say, until the pool's session is open.
    pub scale_set: Option<ScaleSetId>,
    /// Its scale set has been replaced or deleted, so it cannot take a job of the pool's current one.
    pub in_former_scale_set: bool,
    pub revision: Arc<str>,
    /// It has a revision that may not work, and is not online yet. No job counts on it.
    pub is_trial: bool,
    /// It was launched for a job that was only expected.
    pub is_forecast: bool,
    /// An earlier process launched it.
    pub inherited: bool,
    pub created_at: Monotonic,
    /// The earliest time at which it can have come online. `None` until its container runs, and it moves forward
    /// while GitHub lists the runner as offline.
    pub earliest_online: Option<Monotonic>,
    /// When we learned that it was online.
    pub online_at: Option<Monotonic>,
    pub listed: Option<Listed>,
    /// When a look-up by name last found it although GitHub's list left it out.
    pub found_by_name_at: Option<Monotonic>,
    /// There are two slots, so that a slow GitHub does not hold up a write to Kubernetes, or the reverse.
    pub kubernetes_call: RetrySlot,
    pub github_call: RetrySlot,
    /// When its pod got a node, if it had to wait for one.
    pub scheduled_at: Option<Monotonic>,
    /// By uid, with those that have ended.
    pub job_pods: BTreeMap<Arc<str>, JobPodUsage>,
    pub recorded: Option<Recorded>,
    /// The forecast has been told what became of it.
    pub is_scored: bool,
}

/// A runner's life.
///
/// ```text
/// Starting ─▶ Idle ─▶ Busy ───────────────▶ its container exits and its pod is deleted
///    │         │       │ ▲
///    ├─────────┤       ▼ │ GitHub refuses, or a job is reported
///    ▼         └────▶ Retiring ───────────▶ GitHub deregisters it and its pod is deleted
/// Broken ──────────────▲
/// ```
#[derive(Clone, Debug)]
pub enum Phase {
    Starting,
    Idle,
    /// It has taken a job. It stays in this phase after the job, until it is forgotten.
    Busy(RunnerJob),
    /// It can no longer take a job, and none was seen. A late report of a job still makes it `Busy`.
    Broken {
        fault: Fault,
        since: Monotonic,
    },
    /// A plan has chosen to deregister it. No event leads to this phase.
    Retiring {
        reason: RetireReason,
        since: Monotonic,
        job: Option<RunnerJob>,
    },
}

/// Why a runner can no longer take a job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
pub enum Fault {
    /// Its container exited.
    Exited,
    /// Someone else deleted or evicted its pod.
    Deleted,
    /// Its launch did not finish, in this process or an earlier one.
    NoSecret,
    /// It is registered under this pool's id, but has no pod.
    Orphan,
}

#[derive(Clone, Debug)]
pub enum Pod {
    /// We have created it, or are about to, and the watch has not shown it yet.
    Expected {
        uid: Option<Arc<str>>,
    },
    Live(LivePod),
    Gone {
        at: Monotonic,
        last: Option<PodFacts>,
        usage_logged: bool,
    },
}

#[derive(Clone, Debug)]
pub struct LivePod {
    pub facts: PodFacts,
    pub stage_since: Monotonic,
    pub unreachable_since: Option<Monotonic>,
    pub deletion_deadline: Option<Monotonic>,
    /// It has left the watch, and may or may not still exist.
    pub unwatched: bool,
    pub lacks_an_owner: bool,
}

/// Our writes to a pod, in the order in which they can happen. Each makes the earlier ones unnecessary.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum PodWrite {
    Created,
    Woken,
    MarkedBusy,
    /// Marked busy, and annotated with which job it runs.
    MarkedWithJob,
    Deleted,
}

impl PodWrite {
    /// What marking a pod busy with this job achieves. Some evidence shows that there is a job, but not which.
    pub fn marking(job: &JobRef) -> Self {
        if job.repository.is_some() { Self::MarkedWithJob } else { Self::MarkedBusy }
    }
}

/// The Secret that holds the runner's credential.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Secret {
    /// The launch is still in progress.
    Creating,
    /// It has existed since this time at the latest.
    Created(Monotonic),
    /// The pod is inherited, and we have not looked yet.
    Unknown,
    /// We know of none, but cannot rule one out: a write that got no answer could still create it.
    Missing,
    /// No write was ever sent, so the pod cannot be running a job.
    NeverCreated,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Registration {
    /// GitHub may have a runner with this name.
    MayExist,
    /// GitHub confirmed at this time that there is none, or none was ever requested.
    Gone(Monotonic),
}

/// The status that consecutive runner resyncs have shown, with the first and last time that they did.
#[derive(Clone, Copy, Debug)]
pub struct Listed {
    pub status: Status,
    pub first: Monotonic,
    pub last: Monotonic,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    /// Not in GitHub's list, which may be cut short or leave out scale sets.
    Omitted,
    /// Not found by name either.
    Absent,
    Offline,
    Idle,
    Busy,
}

impl Runner {
    pub fn launching(revision: Arc<str>, now: Monotonic) -> Self {
        Self {
            phase: Phase::Starting,
            pod: Pod::Expected { uid: None },
            pod_write: PodWrite::Created,
            marks: (0, now),
            secret: Secret::Creating,
            registration: Registration::MayExist,
            id: None,
            scale_set: None,
            in_former_scale_set: false,
            revision,
            is_trial: false,
            is_forecast: false,
            inherited: false,
            created_at: now,
            earliest_online: None,
            online_at: None,
            listed: None,
            found_by_name_at: None,
            kubernetes_call: RetrySlot::default(),
            github_call: RetrySlot::default(),
            scheduled_at: None,
            job_pods: BTreeMap::new(),
            recorded: None,
            is_scored: false,
        }
    }

    pub fn inherited(facts: &PodFacts, created_at: Monotonic, now: Monotonic) -> Self {
        let mut runner = Self {
            inherited: true,
            secret: Secret::Unknown,
            scale_set: facts.scale_set,
            earliest_online: (facts.stage == PodStage::Running).then_some(created_at),
            ..Self::launching(facts.revision.clone(), created_at)
        };
        if facts.marked_busy {
            runner.take_job(now, |job| (job.reported_by_webhook, job.inherited) = (true, true));
        }
        runner
    }

    pub fn orphan(id: RunnerId, now: Monotonic) -> Self {
        Self {
            phase: Phase::Broken { fault: Fault::Orphan, since: now },
            pod: Pod::Gone { at: now, last: None, usage_logged: false },
            secret: Secret::Missing,
            id: Some(id),
            inherited: true,
            ..Self::launching("".into(), now)
        }
    }

    pub fn come_online(&mut self, now: Monotonic) {
        self.online_at.get_or_insert(now);
        self.is_trial = false;
        if matches!(self.phase, Phase::Starting) {
            self.phase = Phase::Idle;
        }
    }

    /// Evidence of a running job overrides a fault or a plan to retire the runner. `update` records that evidence.
    pub fn take_job(&mut self, now: Monotonic, update: impl FnOnce(&mut RunnerJob)) {
        self.come_online(now);
        if let Some(job) = self.job_mut() {
            if job.progress == JobProgress::Presumed {
                job.progress = JobProgress::Started;
            }
            update(job);
            if job.may_be_running() && self.is_stopping() {
                self.cancel_retirement();
            }
            return;
        }
        // The previous leader may have read the scale set's message, in which case it will not come again.
        let mut job = RunnerJob { started_at: now, reported_by_scale_set: self.inherited, ..RunnerJob::default() };
        update(&mut job);
        self.phase = Phase::Busy(job);
    }

    /// The first fault is kept, unless the launch itself failed, which explains whatever else happened to the pod.
    pub fn record_fault(&mut self, fault: Fault, now: Monotonic) {
        if self.is_available() || (self.secret == Secret::Creating && fault == Fault::NoSecret && self.job().is_none())
        {
            self.phase = Phase::Broken { fault, since: now };
        }
    }

    /// Only committing a plan calls this.
    pub fn retire(&mut self, reason: RetireReason, now: Monotonic) {
        self.phase = Phase::Retiring { reason, since: self.stopping_since().unwrap_or(now), job: self.job().cloned() };
    }

    pub fn cancel_retirement(&mut self) {
        let jobless = if self.online_at.is_some() { Phase::Idle } else { Phase::Starting };
        self.phase = self.job().cloned().map_or(jobless, Phase::Busy);
    }

    pub fn phase(&self) -> &Phase {
        &self.phase
    }

    pub fn job_mut(&mut self) -> Option<&mut RunnerJob> {
        match &mut self.phase {
            Phase::Busy(job) | Phase::Retiring { job: Some(job), .. } => Some(job),
            _ => None,
        }
    }
}
