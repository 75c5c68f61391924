//! `kubectl drain`, as an administrator runs it before an upgrade.

use std::process::Command;

use k8s_openapi::api::core::v1::Pod;
use serde_json::json;

use super::runners::{DIND_IMAGE, NESTED_CONTAINER, queue, remove_pool, runner_of, step, template, until_busy};
use super::{NODE_NAME, on_node_exclusively};
use crate::harness::{Background, Process, eventually};
use crate::test_env::TestEnv;

/// Waits for an idle runner that is not in `except`, and returns its name and its node's name.
async fn idle_runner(env: &TestEnv, except: &[&str]) -> (String, String) {
    let runner = eventually("a runner is idle", async || {
        let mut runners = env.github.runners().into_iter();
        runners.find(|runner| runner.online && runner.job.is_none() && !except.contains(&runner.name.as_str()))
    })
    .await;
    let pod = env.namespace.api::<Pod>().get(&runner.name).await.unwrap();
    (runner.name, pod.spec.unwrap().node_name.unwrap())
}

#[tokio::test]
async fn a_drain_moves_the_idle_runner_and_waits_for_the_busy_one_whose_docker_goes_on_working() {
    let Some(env) = on_node_exclusively().await else { return };
    let mode = json!({"type": "dind", "image": DIND_IMAGE});
    let _serve =
        env.serve_linux(json!({"minRunners": 1, "containerMode": mode, "template": template(&env, "true")})).await;
    let job = queue(&env, "linux");
    let busy = runner_of(&env, job).await;
    until_busy(&env, &busy).await;
    let (idle, node) = idle_runner(&env, &[]).await;
    assert_eq!(node, NODE_NAME);
    // A fake node gives the evicted runner somewhere to go.
    let _other_node = Background::node(&env.node);

    // The selector skips pods that a failed test may have left on the node.
    let ours = format!("--pod-selector=startline.dev/record={}", pool_id_of(&env, &busy).await);
    let mut drain = Process::start(Command::new("kubectl").args(["drain", NODE_NAME, "--delete-emptydir-data", &ours]));

    drain.logs(&format!("pod/{idle} evicted")).await;
    assert_ne!(idle_runner(&env, &[&idle]).await.1, NODE_NAME);
    assert!(drain.logs("would violate the pod's disruption budget").await.contains(&busy));
    assert_eq!(step(&env, &busy, NESTED_CONTAINER).await, "inside\n");
    drain.assert_running();

    env.finish(&[job]).await;
    assert!(drain.exit().await.success());
    remove_pool(&env, "linux").await;
}

async fn pool_id_of(env: &TestEnv, runner: &str) -> String {
    env.namespace.api::<Pod>().get(runner).await.unwrap().metadata.labels.unwrap()["startline.dev/record"].clone()
}
