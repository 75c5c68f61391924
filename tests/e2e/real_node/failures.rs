//! Runners that cannot run, each reported by its own reason.

use serde_json::{Value, json};
use startline::fakes::github::PodBehavior;

use super::on_node;
use super::runners::{BUSYBOX_IMAGE, DIND_IMAGE, queue, remove_pool, template_running};
use crate::installation::Installation;

/// Gives the pool's message once `spoil` has made it fail for `reason`. Undoing that must let the waiting job run.
async fn report_of(site: &Installation, reason: &str, spoil: impl FnOnce(&mut Value)) -> String {
    let sound = template_running(site, "true");
    let mut spoilt = sound.clone();
    spoil(&mut spoilt["spec"]);
    let _serve = site.serve_linux(json!({"template": spoilt})).await;

    let job = queue(site, "linux");
    let message = site.until_reason("linux", reason).await;

    site.apply_pool("linux", json!({"template": sound})).await;
    site.until_succeeded(&[job]).await;
    site.assert_nothing_left().await;
    message
}

#[tokio::test]
async fn an_image_that_cannot_be_pulled_is_named() {
    let Some(site) = on_node().await else { return };
    let message = report_of(&site, "ImagePullFailed", |pod| {
        pod["containers"][0]["image"] = json!("127.0.0.1:1/missing:1");
    })
    .await;
    assert!(message.contains("127.0.0.1:1/missing:1"), "{message}");
}

#[tokio::test]
async fn a_runner_killed_for_memory_is_reported_as_such() {
    let Some(site) = on_node().await else { return };
    let message = report_of(&site, "RunnersFailing", |pod| {
        // containerd misses a kill that comes before it has begun to listen.
        pod["containers"][0]["command"] = json!(["sh", "-c", "sleep 2; exec tail /dev/zero"]);
        pod["containers"][0]["resources"] = json!({"limits": {"memory": "32Mi"}});
    })
    .await;
    assert!(message.contains(r#"container "runner" exited with code 137 (OOMKilled)"#), "{message}");
    assert!(message.contains("memory limit"), "{message}");
}

#[tokio::test]
async fn a_failed_init_container_is_named_with_its_exit_code() {
    let Some(site) = on_node().await else { return };
    let message = report_of(&site, "RunnersFailing", |pod| {
        pod["initContainers"] = json!([{"name": "prepare", "image": BUSYBOX_IMAGE, "command": ["sh", "-c", "exit 3"]}]);
    })
    .await;
    assert!(message.contains(r#"init container "prepare" exited with code 3"#), "{message}");
}

#[tokio::test]
async fn a_docker_daemon_that_keeps_crashing_is_named() {
    let Some(site) = on_node().await else { return };
    let mode = json!({"type": "dind", "image": DIND_IMAGE, "extraArgs": ["--no-such-flag"]});
    let _serve = site.serve_linux(json!({"containerMode": mode, "template": template_running(&site, "true")})).await;

    queue(&site, "linux");

    let message = site.until_reason("linux", "RunnersFailing").await;
    assert!(message.contains(r#""dind""#), "{message}");
    remove_pool(&site, "linux").await;
}

#[tokio::test]
async fn a_runner_whose_version_is_retired_is_reported_as_outdated() {
    let Some(site) = on_node().await else { return };
    site.github.next_runners([PodBehavior::Outdated; 100]);
    let _serve = site.serve_linux(json!({"template": template_running(&site, "true")})).await;

    queue(&site, "linux");

    site.until_reason("linux", "RunnerOutdated").await;
    remove_pool(&site, "linux").await;
}
