//! Runners that cannot run. The pool's status gives a specific reason for each.

use serde_json::{Value, json};
use startline::fakes::github::RunnerBehavior;

use super::on_node;
use super::runners::{BUSYBOX_IMAGE, DIND_IMAGE, queue, remove_pool, template_running};
use crate::test_env::TestEnv;

/// Returns the pool's status message after `break_pod` has made it fail with `reason`. Also checks that the waiting job
/// runs once the pod spec is restored.
async fn failure_message(env: &TestEnv, reason: &str, break_pod: impl FnOnce(&mut Value)) -> String {
    let working = template_running(env, "true");
    let mut broken = working.clone();
    break_pod(&mut broken["spec"]);
    let _serve = env.serve_linux(json!({"template": broken})).await;

    let job = queue(env, "linux");
    let message = env.until_reason("linux", reason).await;

    env.apply_pool("linux", json!({"template": working})).await;
    env.until_succeeded(&[job]).await;
    env.assert_nothing_left().await;
    message
}

#[tokio::test]
async fn an_image_that_cannot_be_pulled_is_named() {
    let Some(env) = on_node().await else { return };
    let message = failure_message(&env, "ImagePullFailed", |pod| {
        pod["containers"][0]["image"] = json!("127.0.0.1:1/missing:1");
    })
    .await;
    assert!(message.contains("127.0.0.1:1/missing:1"), "{message}");
}

#[tokio::test]
async fn an_oom_killed_runner_is_reported_as_such() {
    let Some(env) = on_node().await else { return };
    let message = failure_message(&env, "RunnersFailing", |pod| {
        // containerd misses an OOM kill that happens before it starts watching the container, hence the sleep.
        pod["containers"][0]["command"] = json!(["sh", "-c", "sleep 2; exec tail /dev/zero"]);
        pod["containers"][0]["resources"] = json!({"limits": {"memory": "32Mi"}});
    })
    .await;
    assert!(message.contains(r#"container "runner" exited with code 137 (OOMKilled)"#), "{message}");
    assert!(message.contains("memory limit"), "{message}");
}

#[tokio::test]
async fn a_failed_init_container_is_named_with_its_exit_code() {
    let Some(env) = on_node().await else { return };
    let message = failure_message(&env, "RunnersFailing", |pod| {
        pod["initContainers"] = json!([{"name": "prepare", "image": BUSYBOX_IMAGE, "command": ["sh", "-c", "exit 3"]}]);
    })
    .await;
    assert!(message.contains(r#"init container "prepare" exited with code 3"#), "{message}");
}

#[tokio::test]
async fn a_docker_daemon_that_keeps_crashing_is_named() {
    let Some(env) = on_node().await else { return };
    let mode = json!({"type": "dind", "image": DIND_IMAGE, "extraArgs": ["--no-such-flag"]});
    let _serve = env.serve_linux(json!({"containerMode": mode, "template": template_running(&env, "true")})).await;

    queue(&env, "linux");

    let message = env.until_reason("linux", "RunnersFailing").await;
    assert!(message.contains(r#""dind""#), "{message}");
    remove_pool(&env, "linux").await;
}

#[tokio::test]
async fn a_runner_whose_version_is_retired_is_reported_as_outdated() {
    let Some(env) = on_node().await else { return };
    env.github.set_next_runner_behaviors([RunnerBehavior::Outdated; 100]);
    let _serve = env.serve_linux(json!({"template": template_running(&env, "true")})).await;

    queue(&env, "linux");

    env.until_reason("linux", "RunnerOutdated").await;
    remove_pool(&env, "linux").await;
}
