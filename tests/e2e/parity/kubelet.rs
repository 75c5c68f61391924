//! What the fake node reports, and that a real API server accepts it.

use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use kube::api::DeleteParams;
use serde_json::json;
use startline::fakes::node::{Outcome, PodBehavior, PodFault};

use super::test_cluster::{TestCluster, condition, pod};
use crate::harness::{eventually, until};

on_both! {
    the_workloads_exit_code_ends_the_pod,
    a_late_secret_is_found_once_the_pod_is_patched,
    an_ordinary_sidecar_keeps_the_pod_running_and_a_native_one_does_not,
    each_outcome_is_reported_as_a_kubelet_would,
    a_pod_is_unschedulable_until_a_node_is_available,
    deleting_a_running_pod_kills_its_workload,
}

const RUNNER: &str = "/status/containerStatuses/0/state";

async fn the_workloads_exit_code_ends_the_pod(cluster: TestCluster<'_>) {
    let _node = cluster.start_node();
    for (name, code, phase, reason) in [("a", 0, "Succeeded", "Completed"), ("b", 7, "Failed", "Error")] {
        cluster.launch(pod(name), &code.to_string()).await;
        let pod = cluster.pod_in(name, phase).await;
        let end = &pod.pointer(RUNNER).unwrap()["terminated"];
        assert_eq!((&end["exitCode"], &end["reason"]), (&json!(code), &json!(reason)));
        assert_eq!(condition(&pod, "PodScheduled")["status"], "True");
        assert_eq!(condition(&pod, "Ready")["status"], "False");

        cluster.api::<Pod>().delete(name, &DeleteParams::default()).await.unwrap();
        assert!(!cluster.exists::<Pod>(name).await, "a finished pod goes at once");
    }
}

async fn a_late_secret_is_found_once_the_pod_is_patched(cluster: TestCluster<'_>) {
    let _node = cluster.start_node();
    cluster.create::<Pod>(pod("a")).await.unwrap();
    let stuck = cluster.pod_with("a", &format!("{RUNNER}/waiting/reason"), "CreateContainerConfigError").await;
    assert_eq!(stuck.pointer(RUNNER).unwrap()["waiting"]["message"], r#"secret "a" not found"#);
    assert_eq!(stuck["status"]["phase"], "Pending");

    cluster.configure("a", "wait").await;
    cluster.patch::<Pod>("a", json!({"metadata": {"annotations": {"wake": "1"}}})).await.unwrap();
    assert_eq!(condition(&cluster.pod_in("a", "Running").await, "Ready")["status"], "True");
}

async fn an_ordinary_sidecar_keeps_the_pod_running_and_a_native_one_does_not(cluster: TestCluster<'_>) {
    let _node = cluster.start_node();
    let (mut ordinary, mut native) = (pod("ordinary"), pod("native"));
    ordinary["spec"]["containers"].as_array_mut().unwrap().push(json!({"name": "side", "image": "side:1"}));
    native["spec"]["initContainers"] = json!([{"name": "side", "image": "side:1", "restartPolicy": "Always"}]);
    cluster.launch(ordinary, "0").await;
    cluster.launch(native, "0").await;

    for (name, phase) in [("ordinary", "Running"), ("native", "Succeeded")] {
        let pod = cluster.pod_with(name, &format!("{RUNNER}/terminated/exitCode"), 0).await;
        assert_eq!(pod["status"]["phase"], phase);
    }
    cluster.api::<Pod>().delete("ordinary", &DeleteParams::default()).await.unwrap();
    cluster.until_gone::<Pod>("ordinary").await;
}

async fn each_outcome_is_reported_as_a_kubelet_would(cluster: TestCluster<'_>) {
    let interrupted = |fault| Outcome::Interrupted(Duration::from_millis(10), fault);
    let (waiting, ended) = (format!("{RUNNER}/waiting/reason"), format!("{RUNNER}/terminated/reason"));
    let (code, init) = (format!("{RUNNER}/terminated/exitCode"), "/status/initContainerStatuses/0/state");
    let init_code = format!("{init}/terminated/exitCode");
    let reason = "/status/reason".to_owned();
    let cases = [
        (Outcome::Exits(2), "Failed", json!({&code: 2})),
        (Outcome::InitContainerFails(3), "Failed", json!({&init_code: 3, &waiting: "PodInitializing"})),
        (Outcome::SidecarCrashes, "Pending", json!({&init_code: 1, &waiting: "PodInitializing"})),
        (Outcome::ImagePullFails, "Pending", json!({&waiting: "ErrImagePull"})),
        (Outcome::ImageNeverPull, "Pending", json!({&waiting: "ErrImageNeverPull"})),
        (Outcome::InvalidImageName, "Pending", json!({&waiting: "InvalidImageName"})),
        (Outcome::StartError, "Failed", json!({&ended: "StartError", &code: 128})),
        (Outcome::OutOfCpu, "Failed", json!({&reason: "OutOfcpu", "/status/containerStatuses": null})),
        (interrupted(PodFault::Crash(134)), "Failed", json!({&ended: "Error", &code: 134})),
        (interrupted(PodFault::OomKill), "Failed", json!({&ended: "OOMKilled", &code: 137})),
        (interrupted(PodFault::Deadline), "Failed", json!({&reason: "DeadlineExceeded", &code: 0})),
        (interrupted(PodFault::NodePressure), "Failed", json!({&reason: "Evicted", &code: 137})),
    ];
    let outcomes = cases.each_ref().map(|(outcome, ..)| *outcome);
    cluster.node.set_pod_behavior_with(move |pod| PodBehavior {
        start_delay: Duration::ZERO,
        ..outcomes[pod.name_any().parse::<usize>().unwrap()].into()
    });
    let _node = cluster.start_node();

    for (index, (outcome, phase, fields)) in cases.into_iter().enumerate() {
        let name = index.to_string();
        cluster.launch(pod(&name), "wait").await;
        until(&format!("{outcome:?} shows as {phase} with {fields}"), async || {
            let pod = cluster.pod(&name).await;
            let shows = |(pointer, value): (&String, _)| pod.pointer(pointer).unwrap_or(&json!(null)) == value;
            pod["status"]["phase"] == phase && fields.as_object().unwrap().iter().all(shows)
        })
        .await;
    }
    assert_eq!(cluster.running_workloads(), 0);
}

async fn a_pod_is_unschedulable_until_a_node_is_available(cluster: TestCluster<'_>) {
    let _node = cluster.start_node();
    cluster.node.set_schedulable(false).await;
    cluster.launch(pod("a"), "wait").await;
    let waiting = eventually("the scheduler gives up", async || {
        Some(cluster.pod("a").await).filter(|pod| condition(pod, "PodScheduled")["reason"] == "Unschedulable")
    })
    .await;
    assert_eq!(condition(&waiting, "PodScheduled")["status"], "False");
    assert!(waiting["spec"]["nodeName"].is_null() && waiting["status"]["containerStatuses"].is_null());

    cluster.node.set_schedulable(true).await;
    assert!(condition(&cluster.pod_in("a", "Running").await, "PodScheduled")["reason"].is_null());
}

async fn deleting_a_running_pod_kills_its_workload(cluster: TestCluster<'_>) {
    let _node = cluster.start_node();
    for (name, grace) in [("graceful", None), ("forced", Some(0))] {
        cluster.launch(pod(name), "wait").await;
        until("the workload runs", async || cluster.running_workloads() == 1).await;
        let params = DeleteParams { grace_period_seconds: grace, ..DeleteParams::default() };
        let answer = cluster.api::<Pod>().delete(name, &params).await.unwrap().left().unwrap();
        assert_eq!(answer.metadata.deletion_grace_period_seconds, Some(grace.unwrap_or(30).into()));
        cluster.until_gone::<Pod>(name).await;
        until("the workload is killed", async || cluster.running_workloads() == 0).await;
    }
}
