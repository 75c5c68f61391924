//! Reads a pod's status. The phase alone misleads: a pod stays `Running` while any sidecar does, and an evicted
//! one may end `Succeeded`.

use std::sync::Arc;

use k8s_openapi::api::core::v1::{ContainerStateTerminated, ContainerStatus, Pod, PodCondition, PodSpec, PodStatus};
use kube::ResourceExt;

use super::{BUSY_LABEL, POOL_ID_LABEL, REVISION_ANNOTATION, RUNNER_ID_ANNOTATION, usage::usage};
use crate::{
    crd::RUNNER_CONTAINER,
    model::{Exit, PendingReason, PodFacts, PodStage, PoolId, RunnerId, text::plain},
};

const IMAGE_REASONS: &[&str] = &[
    "ErrImagePull",
    "ImagePullBackOff",
    "ErrImageNeverPull",
    "InvalidImageName",
    "ImageInspectError",
    "RegistryUnavailable",
    "SignatureValidationFailed",
];
const CONTAINER_REASONS: &[&str] =
    &["CreateContainerConfigError", "CreateContainerError", "RunContainerError", "CrashLoopBackOff"];
/// A pod's `status.reason` when its node ended it or turned it away. `OutOfcpu` and its like come on top.
const NODE_REASONS: &[&str] =
    &["Preempting", "NodeAffinity", "NodeLost", "NodeShutdown", "Shutdown", "Terminated", "UnexpectedAdmissionError"];

/// What planning needs to know of a pod, and whose it is. `None` if it is not a runner's.
pub fn facts(pod: &Pod) -> Option<(PoolId, PodFacts)> {
    let record = pod.labels().get(POOL_ID_LABEL)?.as_str().into();
    let no_status = PodStatus::default();
    let view = View { spec: pod.spec.as_ref()?, status: pod.status.as_ref().unwrap_or(&no_status) };
    let runner = view.spec.containers.iter().find(|container| container.name == RUNNER_CONTAINER);
    let volumes = view.spec.volumes.iter().flatten();
    let annotation = |key| pod.annotations().get(key).map(String::as_str);

    let facts = PodFacts {
        name: pod.metadata.name.as_deref()?.into(),
        uid: pod.metadata.uid.as_deref()?.into(),
        created: pod.metadata.creation_timestamp.as_ref()?.0,
        revision: annotation(REVISION_ANNOTATION).unwrap_or_default().into(),
        image: runner.and_then(|runner| runner.image.as_deref()).unwrap_or_default().into(),
        stage: view.stage(),
        marked_busy: pod.labels().get(BUSY_LABEL).is_some_and(|value| value == "true"),
        runner_id: annotation(RUNNER_ID_ANNOTATION).and_then(|id| id.parse().ok()).map(RunnerId),
        deletion_deadline: pod.metadata.deletion_timestamp.as_ref().map(|time| time.0),
        disrupted: view.disrupted(),
        unreachable: view.unreachable(),
        claims: volumes
            .filter_map(|volume| Some(volume.persistent_volume_claim.as_ref()?.claim_name.as_str().into()))
            .collect(),
        usage: usage(pod).into(),
    };
    Some((record, facts))
}

struct View<'a> {
    spec: &'a PodSpec,
    status: &'a PodStatus,
}

impl View<'_> {
    fn stage(&self) -> PodStage {
        let runner = self.containers().find(|container| container.name == RUNNER_CONTAINER);
        let ending = runner.and_then(terminated);
        let own = (ending.map(|ending| exited("container", RUNNER_CONTAINER, ending))).or_else(|| self.failed_init());
        let phase = self.status.phase.as_deref().filter(|phase| matches!(*phase, "Succeeded" | "Failed"));

        let detail = match (self.ended_from_outside(), own, phase) {
            (Some(cause), Some(_), _) | (Some(cause), _, Some(_)) => cause,
            (None, Some(own), _) => own,
            (None, None, Some(phase)) => format!("the pod ended as {phase} with no word from its runner"),
            _ if runner.and_then(|runner| runner.state.as_ref()?.running.as_ref()).is_some() => {
                return PodStage::Running;
            }
            _ => return PodStage::Pending(self.snag()),
        };
        // The kubelet makes up the code 137 for a container that it cannot find, such as one that never started.
        let ending = ending.filter(|ending| ending.reason.as_deref() != Some("ContainerStatusUnknown"));
        PodStage::Exited(Exit { code: ending.map(|ending| ending.exit_code), detail: sentence(&detail) })
    }

    /// A deadline, an eviction or a node's refusal, which says more than the exit codes that follow from it.
    fn ended_from_outside(&self) -> Option<String> {
        let (reason, message) = match self.status.reason.as_deref().filter(|reason| !reason.is_empty()) {
            Some(reason) => (Some(reason), self.status.message.as_deref()),
            None => self.disruption().map(|target| (target.reason.as_deref(), target.message.as_deref()))?,
        };
        Some(explained("the pod was stopped".to_owned(), reason, message))
    }

    fn failed_init(&self) -> Option<String> {
        let mut failures = self.init_containers().filter(|container| !self.restarts(&container.name));
        failures.find_map(|container| Some(exited("init container", &container.name, failed(container)?)))
    }

    fn snag(&self) -> Option<PendingReason> {
        let waiting_for = |reasons: &[&str]| {
            self.init_containers().chain(self.containers()).find_map(|container| {
                let waiting = container.state.as_ref()?.waiting.as_ref()?;
                let reason = waiting.reason.as_deref().filter(|reason| reasons.contains(reason))?;
                let subject = format!("container {:?} cannot start", container.name);
                Some(sentence(&explained(subject, Some(reason), waiting.message.as_deref())))
            })
        };
        // Between two back-offs, a sidecar that keeps crashing shows as terminated.
        let crashing = || {
            let mut restarted = self.init_containers().filter(|container| container.restart_count > 0);
            restarted.find_map(|container| {
                let crash = failed(container).or_else(|| crash_before_this_try(container))?;
                Some(sentence(&exited("sidecar", &container.name, crash)))
            })
        };
        let unscheduled = || {
            let condition = self.condition("PodScheduled", "False")?;
            Some(sentence(condition.message.as_deref().or(condition.reason.as_deref())?))
        };
        (waiting_for(IMAGE_REASONS).map(PendingReason::Image))
            .or_else(|| waiting_for(CONTAINER_REASONS).or_else(crashing).map(PendingReason::Container))
            .or_else(|| unscheduled().map(PendingReason::Unschedulable))
    }

    fn disrupted(&self) -> bool {
        let by_node = match self.status.reason.as_deref().unwrap_or_default() {
            // The kubelet also evicts a pod that outgrows its own storage limit, and that is the pool's doing.
            "Evicted" => !self.status.message.as_deref().unwrap_or_default().contains("limit"),
            reason => reason.starts_with("OutOf") || NODE_REASONS.contains(&reason),
        };
        by_node || self.disruption().is_some()
    }

    fn unreachable(&self) -> bool {
        // With no readiness gates a kubelet keeps these two conditions equal. The node controller changes only one.
        let marked_by_node_controller = self.condition("Ready", "False").is_some()
            && self.condition("ContainersReady", "True").is_some()
            && self.spec.readiness_gates.as_ref().is_none_or(Vec::is_empty);
        let reason = self.disruption().and_then(|target| target.reason.as_deref());
        marked_by_node_controller || matches!(reason, Some("DeletionByTaintManager" | "DeletionByPodGC"))
    }

    fn disruption(&self) -> Option<&PodCondition> {
        self.condition("DisruptionTarget", "True")
    }

    fn condition(&self, kind: &str, status: &str) -> Option<&PodCondition> {
        self.status.conditions.iter().flatten().find(|condition| condition.type_ == kind && condition.status == status)
    }

    fn containers(&self) -> impl Iterator<Item = &ContainerStatus> {
        self.status.container_statuses.iter().flatten()
    }

    fn init_containers(&self) -> impl Iterator<Item = &ContainerStatus> {
        self.status.init_container_statuses.iter().flatten()
    }

    /// Whether the kubelet starts this init container again after a failure, as it does a native sidecar.
    fn restarts(&self, name: &str) -> bool {
        let container = self.spec.init_containers.iter().flatten().find(|container| container.name == name);
        container.and_then(|container| container.restart_policy.as_deref()).is_some_and(|policy| policy != "Never")
    }
}

fn terminated(container: &ContainerStatus) -> Option<&ContainerStateTerminated> {
    container.state.as_ref()?.terminated.as_ref()
}

fn failed(container: &ContainerStatus) -> Option<&ContainerStateTerminated> {
    terminated(container).filter(|ending| ending.exit_code != 0)
}

/// Each try shows as running for a moment, which must not pass for a recovery. One crash may have been bad luck.
fn crash_before_this_try(container: &ContainerStatus) -> Option<&ContainerStateTerminated> {
    let is_trying_again = container.restart_count > 1 && container.started != Some(true);
    container.last_state.as_ref()?.terminated.as_ref().filter(|_| is_trying_again)
}

fn exited(kind: &str, name: &str, ending: &ContainerStateTerminated) -> String {
    // Only the runtime's message is quoted. Any other was written by the container, and may hold a job's secrets.
    let message = ending.message.as_deref().filter(|_| ending.reason.as_deref() == Some("StartError"));
    explained(format!("{kind} {name:?} exited with code {}", ending.exit_code), ending.reason.as_deref(), message)
}

/// `SUBJECT (REASON): MESSAGE`, less what is missing.
fn explained(subject: String, reason: Option<&str>, message: Option<&str>) -> String {
    let reason = reason.filter(|text| !text.is_empty()).map(|reason| format!(" ({reason})"));
    let message = message.filter(|text| !text.is_empty()).map(|message| format!(": {message}"));
    subject + &reason.unwrap_or_default() + &message.unwrap_or_default()
}

fn sentence(text: &str) -> Arc<str> {
    plain(text, 500).into()
}
