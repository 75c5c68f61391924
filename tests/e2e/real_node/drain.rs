//! `kubectl drain`, as an administrator runs it before an upgrade.

use std::process::Command;

use k8s_openapi::api::core::v1::Pod;
use serde_json::json;

use super::runners::{DIND_IMAGE, NESTED_CONTAINER, queue, remove_pool, runner_of, step, template, until_busy};
use super::{NODE_NAME, alone_on_node};
use crate::harness::{Background, Process, eventually};
use crate::installation::Installation;

/// Waits for an idle runner that is none of these, and gives its name and its node's.
async fn idle_runner(site: &Installation, besides: &[&str]) -> (String, String) {
    let runner = eventually("a runner is idle", async || {
        let mut runners = site.github.runners().into_iter();
        runners.find(|runner| runner.online && runner.job.is_none() && !besides.contains(&runner.name.as_str()))
    })
    .await;
    let pod = site.namespace.api::<Pod>().get(&runner.name).await.unwrap();
    (runner.name, pod.spec.unwrap().node_name.unwrap())
}

#[tokio::test]
async fn a_drain_moves_the_idle_runner_and_waits_for_the_busy_one_whose_docker_goes_on_working() {
    let Some(site) = alone_on_node().await else { return };
    let mode = json!({"type": "dind", "image": DIND_IMAGE});
    let _serve =
        site.serve_linux(json!({"minRunners": 1, "containerMode": mode, "template": template(&site, "true")})).await;
    let job = queue(&site, "linux");
    let busy = runner_of(&site, job).await;
    until_busy(&site, &busy).await;
    let (idle, node) = idle_runner(&site, &[]).await;
    assert_eq!(node, NODE_NAME);
    // The stand-in is the cluster's other node.
    let _other_node = Background::node(&site.node);

    // The selector passes over what a failed test may have left on the node.
    let ours = format!("--pod-selector=startline.dev/record={}", record_of(&site, &busy).await);
    let mut drain = Process::start(Command::new("kubectl").args(["drain", NODE_NAME, "--delete-emptydir-data", &ours]));

    drain.logs(&format!("pod/{idle} evicted")).await;
    assert_ne!(idle_runner(&site, &[&idle]).await.1, NODE_NAME);
    assert!(drain.logs("would violate the pod's disruption budget").await.contains(&busy));
    assert_eq!(step(&site, &busy, NESTED_CONTAINER).await, "inside\n");
    drain.assert_running();

    site.finish(&[job]).await;
    assert!(drain.exit().await.success());
    remove_pool(&site, "linux").await;
}

async fn record_of(site: &Installation, runner: &str) -> String {
    site.namespace.api::<Pod>().get(runner).await.unwrap().metadata.labels.unwrap()["startline.dev/record"].clone()
}
