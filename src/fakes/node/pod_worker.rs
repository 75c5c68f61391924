//! Drives one pod from its creation until it is removed.

use std::future::pending;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures::FutureExt;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Container, Pod};
use kube::ResourceExt;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use super::calls::PodCalls;
use super::signal::Signal;
use super::status::{self, RUNNER, Report, Stage};
use super::{Node, Outcome, PodBehavior, PodFault};

const CONFIG_VARIABLE: &str = "ACTIONS_RUNNER_INPUT_JITCONFIG";
/// How long a real kubelet takes to retry a stuck pod, unless the pod changes.
const RESYNC_INTERVAL: Duration = Duration::from_secs(12);
/// The control plane's default delays for an unreachable node: until its pods are marked not ready, until they are
/// deleted, and, once the Node is removed, until they are garbage-collected.
const NODE_MONITOR_GRACE_PERIOD: Duration = Duration::from_secs(50);
const DEFAULT_TOLERATION_SECONDS: u64 = 300;
const POD_GC_DELAY: Duration = Duration::from_secs(60);

pub struct PodWorker {
    node: Node,
    /// The pod as the watch last showed it.
    seen: Arc<Signal<Arc<Pod>>>,
    pod: Arc<Pod>,
    calls: PodCalls,
    pod_behavior: PodBehavior,
    stage: Stage,
    started: Option<Timestamp>,
    termination_message: Arc<OnceLock<String>>,
    /// Whether the pod has reached a terminal phase.
    finished: bool,
}

/// The pod's machine has become unreachable.
struct NodeLost;

impl PodWorker {
    pub fn new(node: Node, seen: Arc<Signal<Arc<Pod>>>) -> Self {
        let pod = seen.read(Arc::clone);
        let (calls, pod_behavior) =
            (PodCalls::new(&node.0.client, node.0.permits.clone(), &pod), node.behavior_of(&pod));
        let phase = pod.status.as_ref().and_then(|status| status.phase.as_deref());
        let finished = matches!(phase, Some("Succeeded" | "Failed"));
        Self {
            node,
            seen,
            pod,
            calls,
            pod_behavior,
            stage: Stage::Creating,
            started: None,
            termination_message: Arc::default(),
            finished,
        }
    }

    pub async fn run(mut self) {
        let Some(machine) = self.wait_until_bound().await else { return };
        let node = self.node.clone();
        let lost = tokio::select! {
            biased;
            () = node.0.machines.until(|machines| machines.machine > machine) => Err(NodeLost),
            result = self.run_kubelet() => result,
        };
        if lost.is_err() && node.0.in_memory {
            self.handle_node_loss().await;
        }
    }

    /// Waits until the pod is bound, and returns the machine's number if it is one of this node's.
    async fn wait_until_bound(&self) -> Option<u32> {
        let bound_to = |pod: &Arc<Pod>| pod.spec.as_ref()?.node_name.clone();
        let machines = &self.node.0.machines;
        if self.node.0.in_memory && bound_to(&self.pod).is_none() {
            if !self.pod_behavior.schedule_delay.is_zero() || !machines.read(|machines| machines.schedulable) {
                let mut condition = status::condition("PodScheduled", false, Some("Unschedulable"), self.now());
                condition["message"] = "0/1 nodes are available: 1 Insufficient cpu.".into();
                self.calls.patch_status(json!({"conditions": [condition]})).await;
                sleep(self.pod_behavior.schedule_delay).await;
                machines.until(|machines| machines.schedulable).await;
            }
            self.calls.bind(&self.node.machine_name(machines.read(|machines| machines.machine))).await;
        }
        self.seen.until(|pod| bound_to(pod).is_some()).await;
        self.node.machine_number(&self.seen.read(bound_to)?)
    }

    /// Acts as the kubelet: runs the containers, and finishes the pod's deletion.
    async fn run_kubelet(&mut self) -> Result<(), NodeLost> {
        let (seen, stop_delay) = (self.seen.clone(), self.pod_behavior.stop_delay);
        let (node, name) = (self.node.clone(), self.pod.name_any());
        let stopped = async {
            seen.until(|pod| pod.metadata.deletion_timestamp.is_some()).await;
            node.0.on_sigterm.read(Arc::clone)(&name);
            let grace = seen.read(|pod| pod.metadata.deletion_grace_period_seconds).unwrap_or_default();
            sleep(stop_delay.min(Duration::from_secs(grace.unsigned_abs()))).await;
        };
        let containers = async {
            if !self.finished {
                self.run_containers().await?;
            }
            pending().await
        };
        tokio::select! {
            biased;
            () = stopped => {}
            lost = containers => return lost,
        }
        if !self.finished {
            if self.stage == Stage::Running {
                self.stage = Stage::exited(self.pod_behavior.stop_code);
            }
            self.publish(true, json!({})).await;
        }
        self.calls.delete(Some(0)).await;
        Ok(())
    }

    async fn run_containers(&mut self) -> Result<(), NodeLost> {
        if self.pod_behavior.outcome == Outcome::OutOfCpu {
            let message = "Pod was rejected: Node didn't have enough resource: cpu";
            self.calls.patch_status(json!({"phase": "Failed", "reason": "OutOfcpu", "message": message})).await;
            self.finished = true;
            return Ok(());
        }
        if !self.pod_behavior.start_delay.is_zero() {
            self.enter(Stage::Creating).await;
            sleep(self.pod_behavior.start_delay).await;
        }
        let image = self.runner().and_then(|runner| runner.image.clone()).unwrap_or_default();
        let last = match self.pod_behavior.outcome {
            Outcome::InitContainerFails(code) => Stage::InitFailed(code),
            Outcome::SidecarCrashes => Stage::SidecarCrashing,
            Outcome::ImagePullFails => {
                self.enter(Stage::Waiting("ErrImagePull", format!("failed to pull image {image:?}: not found"))).await;
                sleep(RESYNC_INTERVAL).await;
                Stage::Waiting("ImagePullBackOff", format!("Back-off pulling image {image:?}"))
            }
            Outcome::ImageNeverPull => Stage::Waiting(
                "ErrImageNeverPull",
                format!("Container image {image:?} is not present with pull policy of Never"),
            ),
            Outcome::InvalidImageName => Stage::Waiting(
                "InvalidImageName",
                format!("Failed to apply default image tag {image:?}: invalid reference format"),
            ),
            outcome => match (self.jit_config().await, outcome) {
                (_, Outcome::StartError) => Stage::Exited("StartError", 128),
                (_, Outcome::Exits(code)) => Stage::exited(code),
                (Some(jit_config), _) => return self.run_workload(&jit_config).await,
                (None, _) => Stage::exited(1),
            },
        };
        self.enter(last).await;
        Ok(())
    }

    /// Reads the JIT config. Like a kubelet, it retries a missing Secret only after a while, or when the pod is edited.
    async fn jit_config(&mut self) -> Option<String> {
        let variable = self.runner()?.env.iter().flatten().find(|variable| variable.name == CONFIG_VARIABLE)?.clone();
        let Some(reference) = variable.value_from.and_then(|source| source.secret_key_ref) else {
            return variable.value;
        };
        loop {
            let tried = self.seen.read(Arc::clone);
            match self.calls.secret_value(&reference.name, &reference.key).await {
                Ok(jit_config) => return Some(jit_config),
                Err(message) => {
                    let stage = Stage::Waiting("CreateContainerConfigError", message);
                    if stage != self.stage {
                        self.enter(stage).await;
                    }
                }
            }
            let edited = self.seen.until(|pod| {
                pod.metadata.annotations != tried.metadata.annotations || pod.metadata.labels != tried.metadata.labels
            });
            let _ = timeout(RESYNC_INTERVAL, edited).await;
        }
    }

    async fn run_workload(&mut self, jit_config: &str) -> Result<(), NodeLost> {
        self.started = Some(self.now());
        self.enter(Stage::Running).await;
        let mut workload = (self.node.0.workload)(jit_config);
        if let Some(guard) = self.runner().and_then(|runner| self.node.job_guard_of(runner)) {
            let file = self.termination_message.clone();
            workload = guard.run(self.pod.name_any(), workload, move |message| drop(file.set(message))).boxed();
        }
        let Outcome::Interrupted(after, fault) = self.pod_behavior.outcome else {
            self.enter(Stage::exited(workload.await)).await;
            return Ok(());
        };
        let (stage, overrides) = match (timeout(after, &mut workload).await, fault) {
            (Ok(code), _) => (Stage::exited(code), None),
            (_, PodFault::Crash(code)) => (Stage::exited(code), None),
            (_, PodFault::OomKill) => (Stage::Exited("OOMKilled", 137), None),
            (_, PodFault::ChildOomKill) => (Stage::Exited("OOMKilled", (&mut workload).await), None),
            (_, PodFault::Eviction) => {
                let drain = async {
                    self.calls.evict().await;
                    pending().await
                };
                (Stage::exited(tokio::select! { biased; code = &mut workload => code, never = drain => never }), None)
            }
            (_, PodFault::Deadline) => {
                let message = "Pod was active on the node longer than the specified deadline";
                (Stage::exited(0), Some(json!({"phase": "Failed", "reason": "DeadlineExceeded", "message": message})))
            }
            (_, PodFault::NodePressure) => {
                let message = "The node was low on resource: memory.";
                let conditions = [status::disruption("TerminationByKubelet", message, self.now())];
                self.calls.patch_status(json!({"conditions": conditions})).await;
                (Stage::exited(137), Some(json!({"phase": "Failed", "reason": "Evicted", "message": message})))
            }
            (_, PodFault::NodeShutdown) => {
                let message = "Pod was terminated in response to imminent node shutdown.";
                let conditions = [status::disruption("TerminationByKubelet", message, self.now())];
                self.node.0.on_sigterm.read(Arc::clone)(&self.pod.name_any());
                self.calls.patch_status(json!({"conditions": conditions})).await;
                sleep(self.pod_behavior.stop_delay).await;
                (Stage::exited(143), Some(json!({"phase": "Failed", "reason": "Terminated", "message": message})))
            }
            (_, PodFault::Preemption) => {
                self.calls.preempt(self.now()).await;
                (Stage::exited((&mut workload).await), None)
            }
            (_, PodFault::NodeLoss) => {
                if !self.node.0.in_memory {
                    self.node.0.machines.change(|machines| machines.machine += 1);
                }
                return Err(NodeLost);
            }
        };
        drop(workload);
        self.stage = stage;
        self.publish(overrides.is_some(), overrides.unwrap_or_else(|| json!({}))).await;
        Ok(())
    }

    /// Does what a real control plane does with a pod on an unreachable node.
    async fn handle_node_loss(&self) {
        let machines = &self.node.0.machines;
        let removals = machines.read(|machines| machines.removals);
        let pod_gc = async {
            machines.until(|machines| machines.removals > removals).await;
            sleep(POD_GC_DELAY).await;
        };
        let taint_eviction = async {
            sleep(NODE_MONITOR_GRACE_PERIOD).await;
            self.calls.patch_status(json!({"conditions": [status::condition("Ready", false, None, self.now())]})).await;
            sleep(self.toleration()).await;
            let message = "Taint manager: deleting due to NoExecute taint";
            let conditions = [status::disruption("DeletionByTaintManager", message, self.now())];
            self.calls.patch_status(json!({"conditions": conditions})).await;
            self.calls.delete(None).await;
            pending().await
        };
        tokio::select! { biased; () = pod_gc => {}, () = taint_eviction => {} }
        let conditions = [status::disruption("DeletionByPodGC", "PodGC: node no longer exists", self.now())];
        self.calls.patch_status(json!({"phase": "Failed", "conditions": conditions})).await;
        self.calls.delete(Some(0)).await;
    }

    fn toleration(&self) -> Duration {
        let mut tolerations = self.pod.spec.iter().flat_map(|spec| spec.tolerations.iter().flatten());
        let own = tolerations.find(|it| it.key.as_deref() == Some("node.kubernetes.io/unreachable"));
        own.map_or(Duration::from_secs(DEFAULT_TOLERATION_SECONDS), |own| {
            own.toleration_seconds.map_or(Duration::MAX, |seconds| Duration::from_secs(seconds.max(0).unsigned_abs()))
        })
    }

    async fn enter(&mut self, stage: Stage) {
        self.stage = stage;
        self.publish(false, json!({})).await;
    }

    /// Patches the pod's status. `overrides` holds pod-level fields, such as `phase` and `reason`.
    async fn publish(&mut self, stopped: bool, overrides: Value) {
        let (now, injected_sidecar) = (self.now(), self.pod_behavior.injected_sidecar);
        let started = self.started.unwrap_or(now);
        let termination_message = self.termination_message.get();
        let report =
            Report { pod: &self.pod, stage: &self.stage, termination_message, injected_sidecar, stopped, started, now };
        let (mut status, finished) = (report.status(), report.is_final());
        json_patch::merge(&mut status, &overrides);
        self.calls.patch_status(status).await;
        self.finished = finished;
    }

    fn runner(&self) -> Option<&Container> {
        self.pod.spec.as_ref()?.containers.iter().find(|container| container.name == RUNNER)
    }

    fn now(&self) -> Timestamp {
        self.node.0.clock.wall()
    }
}
