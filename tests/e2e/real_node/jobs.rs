//! Plain jobs, from the webhook to the end of their container.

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
use crate::installation::{Installation, Serve};

/// The least that a kubelet waits before it tries a stuck pod again.
const KUBELET_BACK_OFF: i64 = 10;

#[tokio::test]
async fn each_job_runs_in_a_container_of_its_own_and_nothing_is_left() {
    let Some(site) = on_node().await else { return };
    let _serve = site.serve_linux(json!({"template": template_running(&site, "true")})).await;

    // Only the container can end these.
    let jobs = [(); 3].map(|()| queue(&site, "linux"));
    site.until_succeeded(&jobs).await;

    site.assert_nothing_left().await;
    assert_eq!(site.github.ledger().registrations_made, 3);
    assert!(jobs.iter().all(|job| site.github.job(*job).unwrap().reported_by_webhook.is_some()));
}

#[tokio::test]
async fn a_job_has_no_token_for_the_cluster_and_its_pod_says_whose_it_is() {
    let Some(site) = on_node().await else { return };
    let steps = "hostname; id -u; test ! -e /var/run/secrets";
    let _serve = site.serve_linux(json!({"template": template(&site, steps)})).await;

    let job = queue(&site, "linux");
    let runner = runner_of(&site, job).await;
    assert_eq!(output_of(&site, job).await, [&runner, "1001"]);
    until("the pod names the job's repository", async || {
        let pod = site.namespace.api::<Pod>().get(&runner).await.unwrap();
        pod.labels().get("startline.dev/repository").is_some_and(|repository| repository == "shop")
    })
    .await;

    site.finish(&[job]).await;
    site.assert_nothing_left().await;
}

#[tokio::test]
async fn a_secret_that_comes_late_costs_no_kubelet_back_off() {
    let Some(site) = on_node().await else { return };
    let mut serve = site.serve_linux(json!({"template": template(&site, "true")})).await;

    // A busy machine can be slower than the back-off, but a kubelet left to itself is never faster.
    for _ in 0..4 {
        let waited = seconds_from_last_refusal_to_start(&site, &mut serve).await;
        println!("seconds from the kubelet's last refusal to the container: {waited:?}");
        if waited.is_some_and(|seconds| seconds < KUBELET_BACK_OFF) {
            return;
        }
    }
    panic!("the kubelet sat out its back-off every time");
}

/// Runs one job whose Secret is late. `None` if it was not, after all.
async fn seconds_from_last_refusal_to_start(site: &Installation, serve: &mut Serve) -> Option<i64> {
    // The controller is frozen between the pod and the Secret, while it waits for a slow GitHub.
    site.github.switch(|github| github.latency = Delay::of(Duration::from_secs(2)));
    let job = queue(site, "linux");
    let pod = eventually("there is a pod", async || site.pods().await.pop()).await.name_any();
    serve.signal(Signal::STOP);
    site.github.switch(|github| github.latency = Delay::NONE);
    // The start of the pod's sandbox earns one more try, which must not be taken for our doing.
    until("the kubelet has left the pod alone for a while", async || {
        let is_settled = |refused| Timestamp::now().as_second() - refused >= 4;
        last_event(site, &pod, "Failed").await.is_some_and(is_settled)
            || last_event(site, &pod, "Created").await.is_some()
    })
    .await;
    serve.signal(Signal::CONT);

    let runner = runner_of(site, job).await;
    let created = eventually("the container is reported", async || last_event(site, &runner, "Created").await).await;
    let refused = last_event(site, &runner, "Failed").await;
    site.finish(&[job]).await;
    site.assert_nothing_left().await;
    Some(created - refused.filter(|_| runner == pod)?)
}

/// When the kubelet last said this of the pod, in seconds.
async fn last_event(site: &Installation, pod: &str, reason: &str) -> Option<i64> {
    let wanted = ListParams::default().fields(&format!("involvedObject.name={pod},reason={reason}"));
    let events = site.namespace.api::<Event>().list(&wanted).await.unwrap();
    events.into_iter().filter_map(|event| Some(event.last_timestamp?.0.as_second())).max()
}
