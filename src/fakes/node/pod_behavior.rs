//! How the fake node treats a pod: its delays and failures.

use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PodBehavior {
    /// How long the pod is `Unschedulable`, as if a node were booting for it. Works only with the fake cluster.
    pub schedule_delay: Duration,
    /// From being bound until the kubelet looks for the Secret and starts the containers.
    pub start_delay: Duration,
    pub outcome: Outcome,
    /// Adds an ordinary container, as a service mesh does, which keeps the phase `Running` after the runner exits.
    /// A second container in the pod's spec has the same effect.
    pub injected_sidecar: bool,
    /// How long the runner keeps running after its pod is deleted, at most the grace period.
    pub stop_delay: Duration,
    /// The runner's exit code when it is stopped that way.
    pub stop_code: i32,
}

impl Default for PodBehavior {
    fn default() -> Self {
        Self {
            schedule_delay: Duration::ZERO,
            // About what a real kubelet takes when it has the image.
            start_delay: Duration::from_secs(1),
            outcome: Outcome::Runs,
            injected_sidecar: false,
            stop_delay: Duration::ZERO,
            stop_code: 0,
        }
    }
}

impl From<Outcome> for PodBehavior {
    fn from(outcome: Outcome) -> Self {
        Self { outcome, ..Self::default() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// The workload runs to its end and gives the exit code.
    Runs,
    /// The workload runs, and suffers this fault after this long unless it has ended by then.
    Interrupted(Duration, PodFault),
    /// The runner exits with this code at once, and the workload never runs.
    Exits(i32),
    /// The first ordinary init container exits with this code.
    InitContainerFails(i32),
    /// The first native sidecar keeps crashing, so the runner never starts.
    SidecarCrashes,
    /// `ErrImagePull`, then `ImagePullBackOff` indefinitely.
    ImagePullFails,
    ImageNeverPull,
    InvalidImageName,
    /// The runner's command does not exist.
    StartError,
    /// The kubelet rejects the pod: `Failed`, with no container statuses.
    OutOfCpu,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PodFault {
    /// The runner dies with this code.
    Crash(i32),
    OomKill,
    /// Only a child process is killed. The workload continues, and ends as `OOMKilled` with its own exit code.
    ChildOomKill,
    /// `activeDeadlineSeconds` passes. The pod fails although its runner exits 0.
    Deadline,
    /// A drain evicts the pod, and retries for as long as a PodDisruptionBudget refuses.
    Eviction,
    /// The kubelet evicts the pod, ignoring any PodDisruptionBudget, and leaves it `Failed`.
    NodePressure,
    /// Like [`super::Node::lose`]. With the fake cluster it affects only this pod.
    NodeLoss,
    /// The node shuts down in good order, as a spot node does after its notice. The pod is left `Failed`.
    NodeShutdown,
    /// The scheduler deletes the pod for one of a higher priority, ignoring any PodDisruptionBudget.
    Preemption,
}
