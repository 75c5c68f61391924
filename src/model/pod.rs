use std::sync::Arc;

use jiff::Timestamp;

use super::{RunnerId, RunnerName};

/// All that planning needs to know of a runner's pod. The pod itself is not kept.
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
    /// It carries the busy label.
    pub marked_busy: bool,
    /// Written with the busy label, where known.
    pub runner_id: Option<RunnerId>,
    /// Someone deleted it; this is when its grace period ends.
    pub deletion_deadline: Option<Timestamp>,
    /// It was evicted or preempted, or its node turned it away: no fault of the pool.
    pub disrupted: bool,
    /// Its node has stopped reporting.
    pub unreachable: bool,
}

/// How far the container `runner` has come. Sidecars and the pod's phase do not decide it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PodStage {
    Pending(Option<Snag>),
    Running,
    Exited(Exit),
}

/// What keeps a pod from starting, in Kubernetes' own words.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Snag {
    Unschedulable(Arc<str>),
    /// Any container's image cannot be had.
    Image(Arc<str>),
    /// A container cannot be created, or a native sidecar keeps crashing.
    /// A Secret that has not come yet looks the same.
    Container(Arc<str>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Exit {
    /// The code of the container `runner`, or `None` if it never ran.
    pub code: Option<i32>,
    /// One sentence, such as `init container "setup" exited with code 3 (Error)`.
    pub detail: Arc<str>,
}
