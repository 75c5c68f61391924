//! The input of scaling: everything that can happen to a pool.

use std::sync::Arc;

use super::{demand::QueueUpdates, state::PodWrite};
use crate::model::{
    ContainerOutput, Diagnostic, HookResource, Monotonic, PodFacts, PvcFacts, PvcName, PvcUpdate, Removal, RunnerId,
    RunnerList, RunnerName, ScaleSetId, SessionEvent, quota::LimitRefusal,
};

#[derive(Clone, Debug, PartialEq)]
pub enum Event {
    Pod(PodFacts),
    /// The pod has left the watch. It was deleted, or else someone has removed its label.
    PodUnwatched(RunnerName),
    /// Every pod of the pool, from a list that was requested at `asked`.
    PodsListed {
        asked: Monotonic,
        pods: Vec<PodFacts>,
    },
    Webhooks(QueueUpdates),
    Session(SessionEvent),
    /// The scale set has been deleted, or another installation holds it. Either way, nothing is left to clean up.
    ScaleSetReleased,
    /// A replaced scale set from the checkpoint. This comes before the pods are listed.
    ReplacedRestored(ScaleSetId),
    ReplacedSession(ScaleSetId, SessionEvent),
    /// As [`Self::ScaleSetReleased`], for a replaced scale set.
    ReplacedReleased(ScaleSetId),
    /// GitHub may have a job that it does not count until a new runner connects. Either the checkpoint says that the pool
    /// advertised a capacity of 0, or a job has just been re-run.
    JobsMayBeUncounted,
    RunnersListed(RunnerList),
    /// A launch or another action on this runner has ended.
    Done(RunnerName, Outcome),
    Pvc(PvcEvent),
    Hook(HookEvent),
}

/// `None` always means that the call got no usable answer, and is to be repeated.
#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    Launched {
        id: RunnerId,
        uid: Arc<str>,
    },
    LaunchFailed(Box<LaunchFailure>),
    SecretFound(Option<bool>),
    RegistrationFound(Option<bool>),
    PodFound(Option<Option<Box<PodFacts>>>),
    /// Whether GitHub says that the runner's job is still running on it.
    JobChecked(Option<bool>),
    PodWritten(Option<PodWrite>),
    /// The pod has every part of its protection that the cluster admits. `refused` describes the rest.
    Marked {
        write: PodWrite,
        refused: Option<Diagnostic>,
    },
    OwnersSet(Option<Result<(), Diagnostic>>),
    Deregistered(Option<Removal>),
    /// GitHub removed the registration at that time, and then the output was read.
    DeregisteredWithOutput(Monotonic, ContainerOutput),
}

/// The steps of a runner's start, in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum LaunchStage {
    Pod,
    /// The registration at GitHub and the Secret.
    Credential,
    Online,
}

#[derive(Clone, Debug, PartialEq)]
pub struct LaunchFailure {
    pub stage: LaunchStage,
    pub diagnostic: Diagnostic,
    /// The API server refused, and the cause is or may be a limit.
    pub limit: Option<LimitRefusal>,
    /// A server failed or did not answer, and so the next launch may well work.
    pub is_transient: bool,
    /// GitHub or the API server asked us to wait until then.
    pub retry_at: Option<Monotonic>,
    /// A write whose answer was lost may have happened, so the next three are true unless we know that it did not.
    pub pod_may_exist: bool,
    pub registration_may_exist: bool,
    pub secret_may_exist: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum PvcEvent {
    /// `pvcs` is `None` if no answer came, and an error if the API server refused.
    Listed {
        has_caches: bool,
        asked: Monotonic,
        pvcs: Option<Result<Vec<PvcFacts>, Diagnostic>>,
    },
    Updated(PvcUpdate),
    /// A launch has ended with these results for its PVCs. Its pod mounts at most those in `mounted`.
    LaunchEnded {
        runner: RunnerName,
        updates: Vec<PvcUpdate>,
        mounted: Vec<PvcName>,
    },
    /// The messages of a pod's Events about volumes that failed to attach or mount.
    VolumeFailures(RunnerName, Vec<Arc<str>>),
}

#[derive(Clone, Debug, PartialEq)]
pub enum HookEvent {
    /// All of the pool's job pods.
    JobPods(Vec<HookResource>),
    /// The hooks' Secrets and Jobs in the whole namespace, or `None` if the list failed.
    Listed { has_runners: bool, resources: Option<Vec<HookResource>> },
    /// A call about the resource with this uid has ended. `refused` is the part of a protection that was not admitted.
    Done { uid: Arc<str>, call: HookCall, succeeded: bool, refused: Option<Diagnostic> },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum HookCall {
    Protect,
    Delete,
}
