use std::sync::Arc;

use jiff::Timestamp;

use super::{JobRef, PodLoss, PvcName, Refusal, RunnerId, RunnerName, ScaleSetId, quota::Amounts};

/// All that scaling needs to know about a runner's pod. The pod itself is not kept.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PodFacts {
    pub name: RunnerName,
    pub uid: Arc<str>,
    pub created: Timestamp,
    /// A hash of the pool settings that it was built from.
    pub revision: Arc<str>,
    /// The image of the container `runner`.
    pub image: Arc<str>,
    pub stage: PodStage,
    /// The container whose output would explain a failed start. `None` if no container that has run is to blame.
    pub log_container: Option<Arc<str>>,
    /// It carries the busy label.
    pub marked_busy: bool,
    /// It also carries the annotations that keep node autoscalers from evicting it.
    pub protected: bool,
    /// The uids in its owner references.
    pub owners: Vec<Arc<str>>,
    /// The scale set that its runner was registered in, if the pod says.
    pub scale_set: Option<ScaleSetId>,
    /// Annotated when the pod is marked busy, if it is known by then.
    pub runner_id: Option<RunnerId>,
    /// Someone deleted it; this is when its grace period ends.
    pub deletion_deadline: Option<Timestamp>,
    /// It was evicted or preempted, or its node rejected it, which is not the pool's fault.
    pub disrupted: bool,
    /// What its status would blame, if its job turns out to be lost.
    pub loss: Option<Arc<PodLoss>>,
    /// It was ended by its `activeDeadlineSeconds`.
    pub deadline_exceeded: bool,
    /// Its node has stopped reporting.
    pub unreachable: bool,
    /// The PersistentVolumeClaims that it mounts.
    pub pvcs: Vec<PvcName>,
    pub usage: Arc<PodUsage>,
}

impl PodFacts {
    /// A pod of the revision `1` with nothing wrong, for a driver of `scaling` other than the controller.
    pub fn plain(name: &RunnerName, stage: PodStage) -> Self {
        Self {
            name: name.clone(),
            uid: "uid".into(),
            created: Timestamp::UNIX_EPOCH,
            revision: "1".into(),
            image: "runner".into(),
            log_container: (!matches!(stage, PodStage::Pending(_))).then(|| "runner".into()),
            stage,
            marked_busy: false,
            protected: false,
            owners: Vec::new(),
            scale_set: None,
            runner_id: None,
            deletion_deadline: None,
            disrupted: false,
            loss: None,
            deadline_exceeded: false,
            unreachable: false,
            pvcs: Vec::new(),
            usage: Arc::default(),
        }
    }
}

/// How far the container `runner` has come. Sidecars and the pod's phase do not decide it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PodStage {
    Pending(Option<PendingReason>),
    Running,
    Exited(Exit),
}

/// What keeps a pod from starting, with Kubernetes' own message.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PendingReason {
    Unschedulable(Arc<str>),
    /// Any container's image cannot be pulled.
    Image(Arc<str>),
    /// A container cannot be created, or a native sidecar keeps crashing.
    /// A pod whose Secret does not exist yet looks the same.
    Container(Arc<str>),
}

impl PendingReason {
    pub fn message(&self) -> &Arc<str> {
        let (Self::Unschedulable(message) | Self::Image(message) | Self::Container(message)) = self;
        message
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Exit {
    /// The code of the container `runner`, or `None` if it never ran.
    pub code: Option<i32>,
    /// One sentence, such as `init container "setup" exited with code 3 (Error)`.
    pub detail: Arc<str>,
    /// The job guard ended the runner.
    pub refusal: Option<Refusal>,
}

/// What a pod reserves, and where and when.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PodUsage {
    /// From the annotations that were added when the pod was marked busy.
    pub job: JobRef,
    /// What the scheduler reserves for it, in thousandths of each resource's unit.
    pub requests: Arc<Amounts>,
    pub node: Option<String>,
    /// When the container `runner` started and finished.
    pub started: Option<Timestamp>,
    pub finished: Option<Timestamp>,
}

/// A job pod, Secret or Job that GitHub's container hooks created for a runner.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HookResource {
    pub kind: HookResourceKind,
    pub name: Arc<str>,
    pub uid: Arc<str>,
    pub runner: RunnerName,
    /// It is a job pod that lacks its protection from eviction.
    pub unmarked: bool,
    /// Only for a job pod that the watch has shown.
    pub usage: Option<Arc<JobPodUsage>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct JobPodUsage {
    pub requests: Amounts,
    pub created: Timestamp,
    pub ended: Option<Timestamp>,
    pub loss: Option<Arc<PodLoss>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::VariantArray)]
pub enum HookResourceKind {
    Pod,
    Secret,
    Job,
}
