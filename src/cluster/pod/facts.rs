//! Reads a pod's status. The phase alone misleads: a pod stays `Running` while any sidecar does, and an evicted
//! one may end `Succeeded`.

use std::sync::Arc;

use k8s_openapi::api::core::v1::{ContainerStateTerminated, ContainerStatus, Pod, PodCondition, PodSpec, PodStatus};
use kube::ResourceExt;

use super::{
    BUSY_LABEL, POOL_ID_LABEL, Protection, REVISION_ANNOTATION, RUNNER_ID_ANNOTATION, SCALE_SET_ANNOTATION, loss,
    usage::usage,
};
use crate::{
    crd::{RUNNER_CONTAINER, names::GUARD},
    model::{
        Exit, PendingReason, PodFacts, PodStage, PoolId, Refusal, RunnerId, RunnerName, ScaleSetId, intern, text::plain,
    },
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
/// A pod's `status.reason` when its node stopped or rejected it. Reasons such as `OutOfcpu` are matched by prefix.
const NODE_REASONS: &[&str] =
    &["Preempting", "NodeAffinity", "NodeLost", "NodeShutdown", "Shutdown", "Terminated", "UnexpectedAdmissionError"];

/// The id of the pod's pool, and what the planner needs to know of the pod. `None` if it is not a runner's pod.
pub fn facts(pod: &Pod) -> Option<(PoolId, PodFacts)> {
    let name = RunnerName::from(pod.metadata.name.as_deref()?);
    // Labels can be edited, and a name cannot.
    let pool_id = name.pool_id().or_else(|| Some(pod.labels().get(POOL_ID_LABEL)?.as_str().into()))?;
    let no_status = PodStatus::default();
    let view = PodView { spec: pod.spec.as_ref()?, status: pod.status.as_ref().unwrap_or(&no_status) };
    let runner = view.spec.containers.iter().find(|container| container.name == RUNNER_CONTAINER);
    let volumes = view.spec.volumes.iter().flatten();
    let annotation = |key| pod.annotations().get(key).map(String::as_str);

    let facts = PodFacts {
        name,
        uid: pod.metadata.uid.as_deref()?.into(),
        created: pod.metadata.creation_timestamp.as_ref()?.0,
        revision: intern(annotation(REVISION_ANNOTATION).unwrap_or_default()),
        image: intern(runner.and_then(|runner| runner.image.as_deref()).unwrap_or_default()),
        stage: view.stage(),
        log_container: view.log_container().map(|container| intern(&container.name)),
        marked_busy: pod.labels().get(BUSY_LABEL).is_some_and(|value| value == "true"),
        protected: Protection::of_runner(&pod.metadata).is_on(&pod.metadata),
        owners: pod.owner_references().iter().map(|owner| intern(&owner.uid)).collect(),
        scale_set: annotation(SCALE_SET_ANNOTATION).and_then(|id| id.parse().ok()).map(ScaleSetId),
        runner_id: annotation(RUNNER_ID_ANNOTATION).and_then(|id| id.parse().ok()).map(RunnerId),
        deletion_deadline: pod.metadata.deletion_timestamp.as_ref().map(|time| time.0),
        disrupted: view.disrupted(),
        loss: loss::of_runner(pod).map(Into::into),
        deadline_exceeded: view.status.reason.as_deref() == Some("DeadlineExceeded"),
        unreachable: view.unreachable(),
        pvcs: volumes
            .filter_map(|volume| Some(volume.persistent_volume_claim.as_ref()?.claim_name.as_str().into()))
            .collect(),
        usage: usage(pod).into(),
    };
    Some((pool_id, facts))
}

pub(super) struct PodView<'a> {
    pub spec: &'a PodSpec,
    pub status: &'a PodStatus,
}

impl PodView<'_> {
    fn stage(&self) -> PodStage {
        let runner = self.containers().find(|container| container.name == RUNNER_CONTAINER);
        let termination = runner.and_then(terminated);
        let container_exit = (termination.map(|termination| exited("container", RUNNER_CONTAINER, termination)))
            .or_else(|| self.failed_init());
        let phase = self.status.phase.as_deref().filter(|phase| matches!(*phase, "Succeeded" | "Failed"));

        let detail = match (self.external_cause(), container_exit, phase) {
            (Some(cause), Some(_), _) | (Some(cause), _, Some(_)) => cause,
            (None, Some(container_exit), _) => container_exit,
            (None, None, Some(phase)) => format!("the pod ended as {phase} with no word from its runner"),
            _ if runner.and_then(|runner| runner.state.as_ref()?.running.as_ref()).is_some() => {
                return PodStage::Running;
            }
            _ => return PodStage::Pending(self.pending_reason()),
        };
        // The kubelet makes up the code 137 for a container that it cannot find, such as one that never started.
        let termination =
            termination.filter(|termination| termination.reason.as_deref() != Some("ContainerStatusUnknown"));
        PodStage::Exited(Exit {
            code: termination.map(|termination| termination.exit_code),
            detail: sanitise(&detail),
            refusal: termination.and_then(|termination| self.refusal(termination)),
        })
    }

    /// In a pod without the job guard, only a job can have written such a message. No template may use the name of
    /// the guard's volume.
    fn refusal(&self, termination: &ContainerStateTerminated) -> Option<Refusal> {
        let has_guard = self.spec.volumes.iter().flatten().any(|volume| volume.name == GUARD.volume);
        Refusal::parse(termination.message.as_deref().filter(|_| has_guard)?)
    }

    /// A deadline, an eviction or a rejection by the node. It explains more than the exit codes that result from it.
    pub fn external_cause(&self) -> Option<String> {
        let (reason, message) = match self.status.reason.as_deref().filter(|reason| !reason.is_empty()) {
            Some(reason) => (Some(reason), self.status.message.as_deref()),
            None => self.disruption().map(|target| (target.reason.as_deref(), target.message.as_deref()))?,
        };
        Some(describe("the pod was stopped".to_owned(), reason, message))
    }

    fn failed_init(&self) -> Option<String> {
        let mut failures = self.init_containers().filter(|container| !self.restarts(&container.name));
        failures.find_map(|container| Some(exited("init container", &container.name, failed(container)?)))
    }

    /// The runner if it has run, or else the init container or sidecar that keeps it from running.
    fn log_container(&self) -> Option<&ContainerStatus> {
        let is_running = |container: &ContainerStatus| container.state.as_ref().is_some_and(|it| it.running.is_some());
        let has_run = |container: &ContainerStatus| {
            let is_known = |end: &ContainerStateTerminated| end.reason.as_deref() != Some("ContainerStatusUnknown");
            is_running(container) || terminated(container).is_some_and(is_known)
        };
        let ordinary = |container: &&ContainerStatus| {
            !self.restarts(&container.name)
                && has_run(container)
                && (is_running(container) || failed(container).is_some())
        };
        let sidecar = |container: &&ContainerStatus| {
            let has_crashed =
                container.restart_count > 0 || container.last_state.iter().any(|it| it.terminated.is_some());
            self.restarts(&container.name) && container.started != Some(true) && (is_running(container) || has_crashed)
        };
        (self.containers().find(|container| container.name == RUNNER_CONTAINER && has_run(container)))
            .or_else(|| self.init_containers().find(ordinary))
            .or_else(|| self.init_containers().find(sidecar))
    }

    fn pending_reason(&self) -> Option<PendingReason> {
        let waiting_for = |reasons: &[&str]| {
            self.init_containers().chain(self.containers()).find_map(|container| {
                let waiting = container.state.as_ref()?.waiting.as_ref()?;
                let reason = waiting.reason.as_deref().filter(|reason| reasons.contains(reason))?;
                let subject = format!("container {:?} cannot start", container.name);
                Some(sanitise(&describe(subject, Some(reason), waiting.message.as_deref())))
            })
        };
        // Between two back-offs, a sidecar that keeps crashing shows as terminated.
        let crashing = || {
            let mut restarted = self.init_containers().filter(|container| container.restart_count > 0);
            restarted.find_map(|container| {
                let crash = failed(container).or_else(|| previous_crash(container))?;
                Some(sanitise(&exited("sidecar", &container.name, crash)))
            })
        };
        let unscheduled = || {
            let condition = self.condition("PodScheduled", "False")?;
            Some(sanitise(condition.message.as_deref().or(condition.reason.as_deref())?))
        };
        (waiting_for(IMAGE_REASONS).map(PendingReason::Image))
            .or_else(|| waiting_for(CONTAINER_REASONS).or_else(crashing).map(PendingReason::Container))
            .or_else(|| unscheduled().map(PendingReason::Unschedulable))
    }

    pub fn disrupted(&self) -> bool {
        let by_node = match self.status.reason.as_deref().unwrap_or_default() {
            // The kubelet also evicts a pod that outgrows its own storage limit, which is the pool's own fault.
            "Evicted" => !self.status.message.as_deref().unwrap_or_default().contains("limit"),
            reason => reason.starts_with("OutOf") || NODE_REASONS.contains(&reason),
        };
        by_node || self.disruption().is_some()
    }

    pub fn unreachable(&self) -> bool {
        // With no readiness gates a kubelet keeps these two conditions equal. The node controller changes only one.
        let marked_by_node_controller = self.condition("Ready", "False").is_some()
            && self.condition("ContainersReady", "True").is_some()
            && self.spec.readiness_gates.as_ref().is_none_or(Vec::is_empty);
        let reason = self.disruption().and_then(|target| target.reason.as_deref());
        marked_by_node_controller || matches!(reason, Some("DeletionByTaintManager" | "DeletionByPodGC"))
    }

    pub fn disruption(&self) -> Option<&PodCondition> {
        self.condition("DisruptionTarget", "True")
    }

    pub fn condition(&self, kind: &str, status: &str) -> Option<&PodCondition> {
        self.status.conditions.iter().flatten().find(|condition| condition.type_ == kind && condition.status == status)
    }

    pub fn containers(&self) -> impl Iterator<Item = &ContainerStatus> {
        self.status.container_statuses.iter().flatten()
    }

    pub fn init_containers(&self) -> impl Iterator<Item = &ContainerStatus> {
        self.status.init_container_statuses.iter().flatten()
    }

    /// Whether the kubelet starts this init container again after a failure, as it does a native sidecar.
    pub fn restarts(&self, name: &str) -> bool {
        let container = self.spec.init_containers.iter().flatten().find(|container| container.name == name);
        container.and_then(|container| container.restart_policy.as_deref()).is_some_and(|policy| policy != "Never")
    }
}

pub(super) fn terminated(container: &ContainerStatus) -> Option<&ContainerStateTerminated> {
    container.state.as_ref()?.terminated.as_ref()
}

fn failed(container: &ContainerStatus) -> Option<&ContainerStateTerminated> {
    terminated(container).filter(|termination| termination.exit_code != 0)
}

/// A crash-looping sidecar shows as running for a moment at each restart, which must not count as a recovery.
/// A single crash is ignored, because it may be transient.
fn previous_crash(container: &ContainerStatus) -> Option<&ContainerStateTerminated> {
    let is_restarting = container.restart_count > 1 && container.started != Some(true);
    container.last_state.as_ref()?.terminated.as_ref().filter(|_| is_restarting)
}

pub(super) fn exited(kind: &str, name: &str, termination: &ContainerStateTerminated) -> String {
    // Only the runtime's message is quoted. Any other was written by the container, and may hold a job's secrets.
    let message = termination.message.as_deref().filter(|_| termination.reason.as_deref() == Some("StartError"));
    describe(
        format!("{kind} {name:?} exited with code {}", termination.exit_code),
        termination.reason.as_deref(),
        message,
    )
}

/// `SUBJECT (REASON): MESSAGE`, without the parts that are missing.
fn describe(subject: String, reason: Option<&str>, message: Option<&str>) -> String {
    let reason = reason.filter(|text| !text.is_empty()).map(|reason| format!(" ({reason})"));
    let message = message.filter(|text| !text.is_empty()).map(|message| format!(": {message}"));
    subject + &reason.unwrap_or_default() + &message.unwrap_or_default()
}

pub(super) fn sanitise(text: &str) -> Arc<str> {
    plain(text, 500).into()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_log_to_read_is_the_runners_or_that_of_the_container_which_holds_it_up() {
        let (waits, runs) = (json!({"state": {"waiting": {}}}), json!({"state": {"running": {}}, "started": true}));
        let ended = |code: i32, reason: &str| json!({"state": {"terminated": {"exitCode": code, "reason": reason}}});
        let (done, unknown) = (ended(0, "Completed"), ended(137, "ContainerStatusUnknown"));
        let backs_off = json!({"state": {"waiting": {}}, "lastState": {"terminated": {"exitCode": 1}}});
        let fails_its_probe = json!({"state": {"running": {}}, "started": false});
        for (states, expected) in [
            ([&runs, &done, &runs], Some("runner")),
            ([&ended(143, "Error"), &done, &done], Some("runner")),
            ([&ended(143, "Error"), &ended(3, "Error"), &waits], Some("setup")),
            ([&runs, &runs, &waits], Some("setup")),
            ([&backs_off, &waits, &waits], Some("dind")),
            ([&fails_its_probe, &waits, &waits], Some("dind")),
            ([&runs, &done, &waits], None),
            ([&unknown, &unknown, &unknown], None),
        ] {
            let [dind, setup, runner] = [(0, "dind"), (1, "setup"), (2, "runner")].map(|(index, name)| {
                let mut status = states[index].clone();
                status["name"] = json!(name);
                status
            });
            let init = json!([{"name": "dind", "restartPolicy": "Always"}, {"name": "setup"}]);
            let spec = serde_json::from_value(json!({"containers": [], "initContainers": init})).unwrap();
            let status = json!({"initContainerStatuses": [dind, setup], "containerStatuses": [runner]});
            let view = PodView { spec: &spec, status: &serde_json::from_value(status).unwrap() };
            assert_eq!(view.log_container().map(|container| &*container.name), expected, "{states:?}");
        }
    }

    #[test]
    fn a_refusal_is_believed_only_from_the_runner_of_a_pod_with_the_job_guard() {
        let is_refused = |volume: &str, writer: &str| {
            let state = |name: &str| {
                let message = (name == writer).then_some("startline-job-refused: no");
                json!({"name": name, "state": {"terminated": {"exitCode": 0, "message": message}}})
            };
            let spec = serde_json::from_value(json!({"containers": [], "volumes": [{"name": volume}]})).unwrap();
            let status = serde_json::from_value(json!({"containerStatuses": [state("other"), state("runner")]}));
            let stage = PodView { spec: &spec, status: &status.unwrap() }.stage();
            matches!(stage, PodStage::Exited(Exit { refusal: Some(_), .. }))
        };
        assert!(is_refused(GUARD.volume, "runner"));
        assert!(!is_refused(GUARD.volume, "other") && !is_refused("work", "runner"));
    }
}
