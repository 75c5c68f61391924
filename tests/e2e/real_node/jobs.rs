//! Ordinary jobs, from the webhook until their container exits.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Event, Pod};
use kube::ResourceExt;
use kube::api::ListParams;
use rustix::process::Signal;
use serde_json::json;
use startline::fakes::github::Delay;

use super::on_node;
use super::runners::{output_of, queue, runner_of, template, template_running};
use crate::harness::{eventually, until};
use crate::test_env::{Serve, TestEnv};

/// The kubelet's shortest delay, in seconds, before it retries a container that it could not create.
const KUBELET_BACK_OFF: i64 = 10;

#[tokio::test]
async fn each_job_runs_in_a_container_of_its_own_and_nothing_is_left() {
    let Some(env) = on_node().await else { return };
    let _serve = env.serve_linux(json!({"template": template_running(&env, "true")})).await;

    // The fake GitHub never ends these jobs, so they succeed only if their containers do.
    let jobs = [(); 3].map(|()| queue(&env, "linux"));
    env.until_succeeded(&jobs).await;

    env.assert_nothing_left().await;
    assert_eq!(env.github.stats().registrations_made, 3);
    assert!(jobs.iter().all(|job| env.github.job(*job).unwrap().reported_by_webhook.is_some()));
}

#[tokio::test]
async fn a_job_has_no_service_account_token_and_its_pod_is_labelled_with_its_repository() {
    let Some(env) = on_node().await else { return };
    let steps = "hostname; id -u; test ! -e /var/run/secrets";
    let _serve = env.serve_linux(json!({"template": template(&env, steps)})).await;

    let job = queue(&env, "linux");
    let runner = runner_of(&env, job).await;
    assert_eq!(output_of(&env, job).await, [&runner, "1001"]);
    until("the pod names the job's repository", async || {
        let pod = env.namespace.api::<Pod>().get(&runner).await.unwrap();
        pod.labels().get("startline.dev/repository").is_some_and(|repository| repository == "shop")
    })
    .await;

    env.finish(&[job]).await;
    env.assert_nothing_left().await;
}

#[tokio::test]
async fn a_late_secret_does_not_wait_for_the_kubelet_back_off() {
    let Some(env) = on_node().await else { return };
    let mut serve = env.serve_linux(json!({"template": template(&env, "true")})).await;

    // A busy machine can be slower than the back-off, so try several times. One fast start proves the point, because
    // the kubelet never retries that early unless the controller wakes it.
    for _ in 0..4 {
        let waited = seconds_from_last_refusal_to_start(&env, &mut serve).await;
        println!("seconds from the kubelet's last refusal to the container: {waited:?}");
        if waited.is_some_and(|seconds| seconds < KUBELET_BACK_OFF) {
            return;
        }
    }
    panic!("the kubelet waited out its back-off every time");
}

/// Runs one job whose Secret is created late. Returns `None` if the Secret arrived in time after all.
async fn seconds_from_last_refusal_to_start(env: &TestEnv, serve: &mut Serve) -> Option<i64> {
    // A slow GitHub leaves time to freeze the controller after it creates the pod and before it creates the Secret.
    env.github.configure(|github| github.latency = Delay::of(Duration::from_secs(2)));
    let job = queue(env, "linux");
    let pod = eventually("there is a pod", async || env.pods().await.pop()).await.name_any();
    serve.signal(Signal::STOP);
    env.github.configure(|github| github.latency = Delay::NONE);
    // The kubelet retries once when the pod's sandbox starts. Wait that out, so it is not credited to the controller.
    until("the kubelet has left the pod alone for a while", async || {
        let is_settled = |refused| Timestamp::now().as_second() - refused >= 4;
        last_event(env, &pod, "Failed").await.is_some_and(is_settled)
            || last_event(env, &pod, "Created").await.is_some()
    })
    .await;
    serve.signal(Signal::CONT);

    let runner = runner_of(env, job).await;
    let created = eventually("the container is reported", async || last_event(env, &runner, "Created").await).await;
    let refused = last_event(env, &runner, "Failed").await;
    env.finish(&[job]).await;
    env.assert_nothing_left().await;
    Some(created - refused.filter(|_| runner == pod)?)
}

/// The Unix time of the pod's latest Event with this reason.
async fn last_event(env: &TestEnv, pod: &str, reason: &str) -> Option<i64> {
    let wanted = ListParams::default().fields(&format!("involvedObject.name={pod},reason={reason}"));
    let events = env.namespace.api::<Event>().list(&wanted).await.unwrap();
    events.into_iter().filter_map(|event| Some(event.last_timestamp?.0.as_second())).max()
}
