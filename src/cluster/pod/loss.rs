//! What a pod's conditions and status would blame, if its job turns out to be lost.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{ContainerStateTerminated, ContainerStatus, Pod};

use super::facts::{PodView, exited, sanitise, terminated};
use crate::{
    crd::RUNNER_CONTAINER,
    model::{LossCause, PodLoss, earlier},
};

/// Kubernetes marks a node's pods up to about a minute after the node's last heartbeat.
const NODE_DETECTION_TIME: Duration = Duration::from_secs(90);
/// A kubelet that stops a pod may say so only after the pod's grace period.
const KUBELET_STOP_TIME: Duration = Duration::from_secs(60);

/// What took the pod away comes first, because it may kill containers in any way.
pub(super) fn of_runner(pod: &Pod) -> Option<PodLoss> {
    let view = PodView { spec: pod.spec.as_ref()?, status: pod.status.as_ref()? };
    let runner = view.containers().find(|container| container.name == RUNNER_CONTAINER)?;
    let running_since = runner.state.as_ref().and_then(|state| state.running.as_ref()?.started_at.as_ref());
    let started = running_since.or(terminated(runner).and_then(|end| end.started_at.as_ref())).map(|time| time.0);
    let stopped = terminated(runner).and_then(finished);
    let came_in_time = |loss: &PodLoss| stopped.is_none_or(|stopped| loss.earliest <= stopped);
    (view.taken_away(stopped).filter(came_in_time))
        .or_else(|| deleted(pod).filter(came_in_time))
        .or_else(|| view.out_of_memory(started))
        .or_else(|| view.crashed_daemon(started?).filter(came_in_time))
}

/// The container hooks delete a job pod after every job, so a deletion is no loss.
pub(super) fn of_job_pod(pod: &Pod) -> Option<PodLoss> {
    let view = PodView { spec: pod.spec.as_ref()?, status: pod.status.as_ref()? };
    let stopped = view.containers().filter_map(terminated).filter_map(finished).min();
    let loss = view.taken_away(stopped).or_else(|| view.out_of_memory(None))?;
    Some(PodLoss { detail: format!("its job pod: {}", loss.detail).into(), may_fail_a_step: true, ..loss })
}

fn deleted(pod: &Pod) -> Option<PodLoss> {
    let grace = Duration::from_secs(pod.metadata.deletion_grace_period_seconds.unwrap_or(0).unsigned_abs());
    let at = earlier(pod.metadata.deletion_timestamp.as_ref()?.0, grace);
    Some(PodLoss { may_fail_a_step: true, ..PodLoss::sudden(LossCause::Deleted, "its pod was deleted", at) })
}

impl PodView<'_> {
    /// `stopped` is when the pod's work ended, if it has.
    fn taken_away(&self, stopped: Option<Timestamp>) -> Option<PodLoss> {
        let since = |kind, status| Some(self.condition(kind, status)?.last_transition_time.as_ref()?.0);
        let (marked, target) =
            (since("DisruptionTarget", "True"), self.disruption().and_then(|it| it.reason.as_deref()));
        let cause = match (self.status.reason.as_deref(), target) {
            (Some("Preempting"), _) | (_, Some("PreemptionByScheduler")) => LossCause::Preempted,
            (Some("NodeLost" | "NodeShutdown" | "Shutdown" | "Terminated"), _) => LossCause::NodeLost,
            _ if self.unreachable() && target != Some("EvictionByEvictionAPI") => {
                let at = since("Ready", "False").or(marked)?;
                let loss = PodLoss::sudden(LossCause::NodeLost, "its node stopped reporting", at);
                return Some(PodLoss { earliest: earlier(at, NODE_DETECTION_TIME), ..loss });
            }
            _ if self.disrupted() => LossCause::Evicted,
            _ => return None,
        };
        let (at, earliest) = match (marked, stopped) {
            (Some(marked), _) if target != Some("TerminationByKubelet") => (marked, marked),
            (_, Some(stopped)) if marked.is_none_or(|marked| marked >= stopped) => {
                (stopped, earlier(stopped, KUBELET_STOP_TIME))
            }
            _ => marked.or_else(|| since("Ready", "False")).map(|at| (at, at))?,
        };
        Some(PodLoss { cause, detail: sanitise(&self.external_cause()?), at, earliest, may_fail_a_step: true })
    }

    /// Kubernetes does not say when a container's child was killed, so that may have been at any time since its start.
    fn out_of_memory(&self, runner_started: Option<Timestamp>) -> Option<PodLoss> {
        self.containers().chain(self.init_containers()).find_map(|container| {
            let end = ends(container).find(|end| end.reason.as_deref() == Some("OOMKilled"))?;
            let at = finished(end).filter(|at| runner_started.is_none_or(|started| *at >= started))?;
            Some(PodLoss {
                cause: LossCause::OutOfMemory,
                detail: sanitise(&exited("container", &container.name, end)),
                at,
                earliest: end.started_at.as_ref().map_or(at, |time| time.0),
                may_fail_a_step: true,
            })
        })
    }

    /// Only a restart counts, since the daemon is always stopped after the runner.
    fn crashed_daemon(&self, runner_started: Timestamp) -> Option<PodLoss> {
        let daemon = self.init_containers().find(|container| container.name == "dind" && self.restarts("dind"))?;
        let end = daemon.last_state.as_ref()?.terminated.as_ref()?;
        let at = finished(end).filter(|at| *at > runner_started)?;
        let loss = PodLoss::sudden(LossCause::RunnerCrashed, &sanitise(&exited("sidecar", &daemon.name, end)), at);
        Some(PodLoss { may_fail_a_step: true, ..loss })
    }
}

/// A sidecar is restarted after it is killed, and then only its last state shows that.
fn ends(container: &ContainerStatus) -> impl Iterator<Item = &ContainerStateTerminated> {
    container.state.iter().chain(&container.last_state).filter_map(|state| state.terminated.as_ref())
}

fn finished(end: &ContainerStateTerminated) -> Option<Timestamp> {
    end.finished_at.as_ref().map(|time| time.0)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use LossCause::*;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    fn ended(code: i32, reason: &str, second: i64) -> Value {
        json!({"terminated": {"exitCode": code, "reason": reason, "startedAt": at(100), "finishedAt": at(second)}})
    }

    fn condition(kind: &str, status: &str, reason: &str, second: i64) -> Value {
        json!({"type": kind, "status": status, "reason": reason, "lastTransitionTime": at(second)})
    }

    fn pod(runner: &Value, changes: Value) -> Pod {
        let mut pod = json!({
            "spec": {"containers": [], "initContainers": [{"name": "dind", "restartPolicy": "Always"}]},
            "status": {"containerStatuses": [{"name": "runner", "state": runner}]},
        });
        json_patch::merge(&mut pod, &changes);
        serde_json::from_value(pod).unwrap()
    }

    #[test]
    fn each_cause_is_read_with_the_time_from_which_it_can_have_cost_the_job() {
        let (runs, signalled, done) =
            (json!({"running": {"startedAt": at(100)}}), ended(143, "Error", 520), ended(0, "Completed", 400));
        let target =
            |reason, second| json!({"status": {"conditions": [condition("DisruptionTarget", "True", reason, second)]}});
        let by_kubelet = |reason: &str, message: &str| json!({"status": {"reason": reason, "message": message}});
        let silent = [condition("Ready", "False", "", 500), condition("ContainersReady", "True", "", 100)];
        let deletion = json!({"metadata": {"deletionTimestamp": at(530), "deletionGracePeriodSeconds": 30}});
        let daemon = |last: Value| json!({"status": {"initContainerStatuses": [{"name": "dind", "lastState": last}]}});
        for (runner, changes, expected) in [
            (&signalled, target("EvictionByEvictionAPI", 500), Some((Evicted, 500))),
            (&signalled, target("PreemptionByScheduler", 500), Some((Preempted, 500))),
            (&signalled, target("TerminationByKubelet", 500), Some((Evicted, 500))),
            (&signalled, target("TerminationByKubelet", 521), Some((Evicted, 460))),
            (&signalled, by_kubelet("Terminated", "imminent node shutdown"), Some((NodeLost, 460))),
            (&signalled, by_kubelet("Evicted", "exceeds the limit"), None),
            (&runs, json!({"status": {"conditions": silent}}), Some((NodeLost, 410))),
            (&runs, target("DeletionByPodGC", 500), Some((NodeLost, 410))),
            (&signalled, deletion.clone(), Some((Deleted, 500))),
            (&ended(137, "OOMKilled", 500), json!({}), Some((OutOfMemory, 100))),
            (&done, daemon(ended(137, "OOMKilled", 300)), Some((OutOfMemory, 100))),
            (&done, daemon(ended(2, "Error", 300)), Some((RunnerCrashed, 300))),
            // These came before the runner started, or after it had exited.
            (&done, daemon(ended(137, "OOMKilled", 90)), None),
            (&done, target("EvictionByEvictionAPI", 500), None),
            (&done, deletion, None),
        ] {
            let found = of_runner(&pod(runner, changes.clone())).map(|loss| (loss.cause, loss.earliest.as_second()));
            assert_eq!(found, expected, "{runner} {changes}");
        }
    }

    #[test]
    fn a_job_pod_is_lost_by_an_eviction_and_not_by_its_usual_deletion() {
        let (runs, mut changes) = (json!({"running": {}}), json!({"metadata": {"deletionTimestamp": at(530)}}));
        assert_eq!(of_job_pod(&pod(&runs, changes.clone())), None);
        changes["status"] =
            json!({"conditions": [condition("DisruptionTarget", "True", "EvictionByEvictionAPI", 500)]});
        assert_eq!(of_job_pod(&pod(&runs, changes)).map(|loss| loss.cause), Some(Evicted));
    }
}
