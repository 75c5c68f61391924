//! The output of scaling: a [`Plan`] and the actions in it.

use std::sync::Arc;

use super::{demand::JobCheck, state::Fault};
use crate::model::{
    HookResource, JobId, JobRef, LaunchLimits, PvcFacts, PvcName, PvcRelease, Repository, RunnerId, RunnerName,
    ScaleSetId,
};

/// Everything to do about one pool now. It is never edited, and the executor adds no decision of its own.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Plan {
    pub launches: Vec<Launch>,
    /// Why there are not more launches. `why`, status and metrics show this.
    pub limits: LaunchLimits,
    pub runner_actions: Vec<(RunnerName, RunnerAction)>,
    pub pvc_actions: Vec<PvcAction>,
    pub hook_actions: Vec<HookAction>,
    /// Jobs whose real state to ask GitHub for.
    pub job_checks: Vec<JobCheck>,
    pub session: SessionAction,
    /// The same for each scale set that has been replaced and not yet deleted.
    pub replaced_sessions: Vec<(ScaleSetId, SessionAction)>,
    /// List the runners at GitHub early, because that may end a back-off or advance a rollout.
    pub resync_runners: bool,
    /// Nothing is left of a deleted pool, so its state ConfigMap can go once the calls in flight have ended.
    pub delete_checkpoint: bool,
}

/// Create a pod, then its registration at GitHub, then the Secret with its credential.
#[derive(Clone, Debug, PartialEq)]
pub struct Launch {
    pub name: RunnerName,
    pub reason: LaunchReason,
    pub scale_set: ScaleSetId,
    /// It gets the revision that is being rolled out, and not the one that serves.
    pub is_new_revision: bool,
    /// Make a dry run of its Secret first, since a refused Secret wastes a pod and a registration.
    pub checks_secret: bool,
    /// One for each of the pool's caches, in order. Empty if the runner starts without them.
    pub pvcs: Vec<PvcAssignment>,
}

/// Logged as the field `why`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
pub enum LaunchReason {
    JobWaiting,
    /// To keep `minRunners` ready.
    Warm,
    /// `prewarm` expects a job.
    Forecast,
    /// To find out whether an edited template works. No job waits for it.
    Trial,
    /// To find out whether launches work again, whether jobs marked unrunnable can run after all, or whether jobs were
    /// lost while the capacity was 0.
    #[strum(to_string = "Probe")]
    Canary,
}

/// Where a new runner gets one of its caches. With neither option, it starts with an empty directory.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PvcAssignment {
    pub reuse: Option<PvcName>,
    /// Create a PVC if there is none to reuse, or if that one turns out to be gone.
    pub may_create: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum RunnerAction {
    /// Find out whether a pod that an earlier process launched got its Secret.
    FindSecret,
    /// Restore the labels of a pod that has left the watch, and read it.
    FindPod,
    /// Make the pool and its state ConfigMap the pod's owners, so that deleting one of them does not delete the pod.
    SetOwners,
    /// Touch the pod, so that a kubelet that tried to start it before the Secret existed tries again at once.
    WakePod,
    /// Patch the pod with the label and annotations that protect its job from eviction.
    MarkBusy {
        id: Option<RunnerId>,
        job: JobRef,
    },
    /// Look the runner up by name, because GitHub's list left it out.
    FindRegistration,
    /// Ask GitHub whether the runner's job still runs, because the list says that it does not and no source agrees.
    CheckJob(Repository, JobId),
    /// Ask GitHub to remove the runner. GitHub usually refuses if it has a job.
    Deregister {
        id: Option<RunnerId>,
        reason: RetireReason,
        /// If GitHub does remove it, which shows that it had no job, read this container's output.
        read_output: Option<Arc<str>>,
    },
    DeletePod {
        uid: Option<Arc<str>>,
    },
}

/// Why a runner is deregistered. Logged as the field `why`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
pub enum RetireReason {
    /// The pool has more runners than it needs.
    Surplus,
    /// The pool is drained or deleted, or `maxRunners` was lowered.
    Unwanted,
    /// A job of another pool needs its room under a quota.
    MakingRoom,
    /// The pod template has changed.
    Outdated,
    /// A trial runner that has not come online in time, or whose slot a job needs.
    TrialFailed,
    ScaleSetDeleted,
    /// The pool has a new scale set, and no job waits in this runner's.
    ScaleSetReplaced,
    /// It stayed idle while a job waited.
    #[strum(to_string = "PassedOver")]
    StuckIdle,
    NodeLost,
    /// Its image cannot be pulled, or a container cannot be created.
    #[strum(to_string = "Snagged")]
    FailedToStart,
    /// Its pod waits for a cache PVC that is broken or deleted.
    VolumeUnavailable,
    StartTimeout,
    /// Its container runs but has never connected, and jobs are waiting.
    NeverOnline,
    Offline,
    /// Its container runs, but its registration is gone.
    Unlisted,
    /// Its job is over, or it never had one, and it has not exited.
    NotBusy,
    #[strum(transparent)]
    Broken(Fault),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PvcAction {
    /// List the pool's PVCs. The answer repeats `has_caches`, so that one from before an edit is recognised.
    List { has_caches: bool },
    /// Record on the PVC that its runner no longer uses it.
    Release(PvcName, PvcRelease),
    /// Delete a PVC that has been unused for `keepFor`, unless it no longer matches these facts.
    Delete(PvcFacts),
    /// Read a pending pod's Events, to learn whether a volume is what keeps it from starting.
    ReadPodEvents(RunnerName),
}

/// What to do about the job pods, Secrets and Jobs that GitHub's container hooks create for a runner.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum HookAction {
    /// List the Secrets and Jobs. The answer repeats `has_runners`, so that an outdated one is recognised.
    List {
        has_runners: bool,
    },
    /// Give a job pod its runner's protection from eviction, and make the runner's pod its owner.
    Protect {
        pod: HookResource,
        runner_uid: Arc<str>,
        job: JobRef,
    },
    Delete(HookResource),
    /// Its runner is unknown here. Ask the API server first, because one watch can be ahead of another.
    DeleteIfRunnerIsGone(HookResource),
}

/// What to do with the pool's session on its scale set.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum SessionAction {
    #[default]
    Unchanged,
    /// Keep polling, and tell GitHub that the pool can run this many jobs in all.
    Poll {
        capacity: usize,
    },
    Close,
    DeleteScaleSet,
}

impl RunnerAction {
    /// Such an action is neither held up by an edit's preflight nor cancelled by a shutdown.
    pub fn protects_a_job(&self) -> bool {
        matches!(self, Self::MarkBusy { .. } | Self::SetOwners)
    }
}

impl PvcAction {
    /// The PVC that it writes, if any.
    pub(super) fn pvc(&self) -> Option<&PvcName> {
        match self {
            Self::Release(name, _) | Self::Delete(PvcFacts { name, .. }) => Some(name),
            Self::List { .. } | Self::ReadPodEvents(_) => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{Fault::*, LaunchReason::*, RetireReason::*};

    #[test]
    fn reasons_keep_the_names_that_logs_show() {
        assert_eq!([JobWaiting, Warm, Canary].map(|reason| reason.to_string()), ["JobWaiting", "Warm", "Probe"]);
        let chosen =
            [Surplus, Unwanted, Outdated, ScaleSetDeleted, StuckIdle, NodeLost, FailedToStart, VolumeUnavailable];
        let unhealthy = [StartTimeout, NeverOnline, Offline, Unlisted, NotBusy];
        let all = chosen.into_iter().chain(unhealthy).chain([Exited, Deleted, NoSecret, Orphan].map(Broken));
        assert_eq!(
            all.map(|reason| reason.to_string()).collect::<Vec<_>>().join(" "),
            "Surplus Unwanted Outdated ScaleSetDeleted PassedOver NodeLost Snagged VolumeUnavailable \
             StartTimeout NeverOnline Offline Unlisted NotBusy Exited Deleted NoSecret Orphan"
        );
    }
}
