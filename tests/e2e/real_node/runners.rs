//! Pod templates for fake runners, and helpers to read their jobs' output.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use kube::api::DeleteParams;
use serde_json::{Value, json};
use startline::fakes::github::Job;

use super::NODE_NAME;
use crate::harness::{eventually, until};
use crate::test_env::TestEnv;

pub const RUNNER_IMAGE: &str = "localhost/runner:1";
pub const BUSYBOX_IMAGE: &str = "localhost/busybox:1";
pub const DIND_IMAGE: &str = "localhost/dind:1";
/// Builds an image from the runner's own busybox, runs it with Docker, and prints its host name, `inside`.
pub const NESTED_CONTAINER: &str = "tar -C / -c bin/busybox | docker import - nested >/dev/null
    docker run --rm --hostname inside nested /bin/busybox hostname";
const END_OF_STEPS: &str = "the steps ended with ";

/// A pod template whose job runs the shell commands `steps`, then waits for GitHub to end it, so its log can be read.
pub fn template(env: &TestEnv, steps: &str) -> Value {
    template_running(env, &format!("(set -e; {steps}\n) 2>&1; echo {END_OF_STEPS}$?; sleep 3600"))
}

/// A pod template whose job runs this shell command, and ends when the command does.
pub fn template_running(env: &TestEnv, command: &str) -> Value {
    // The kubelet reads `$$` as `$`, and `$(NAME)` as a variable.
    let command = command.replace('$', "$$");
    let variables =
        json!([{"name": "FAKE_GITHUB_URL", "value": env.github.url()}, {"name": "FAKE_JOB", "value": command}]);
    json!({"spec": {"containers": [{"name": "runner", "image": RUNNER_IMAGE, "env": variables}]}})
}

/// Queues a job that GitHub does not end by itself.
pub fn queue(env: &TestEnv, label: &str) -> u64 {
    env.github.queue(Job::new("acme/shop", &[label]).held())
}

/// Waits until a runner has taken the job, and returns its name.
pub async fn runner_of(env: &TestEnv, job: u64) -> String {
    env.until_running(&[job]).await;
    env.github.job(job).unwrap().runner.unwrap()
}

/// Waits until the steps of a [`template`] have succeeded, and returns the lines that they printed.
pub async fn output_of(env: &TestEnv, job: u64) -> Vec<String> {
    let runner = runner_of(env, job).await;
    let log = eventually("the job's steps end", async || {
        let log = env.namespace.api::<Pod>().logs(&runner, &Default::default()).await.ok()?;
        log.contains(END_OF_STEPS).then_some(log)
    })
    .await;
    assert!(log.contains(&format!("{END_OF_STEPS}0\n")), "the job's steps failed:\n{log}");
    let lines = log.lines().skip_while(|line| *line != "Listening for Jobs").skip(1);
    lines.take_while(|line| !line.starts_with(END_OF_STEPS)).map(str::to_owned).collect()
}

/// Waits until the pod is protected from eviction: labelled busy, and Running, because PDBs ignore Pending pods.
pub async fn until_busy(env: &TestEnv, runner: &str) {
    until("the runner is marked busy", async || {
        let pod = env.namespace.api::<Pod>().get(runner).await.unwrap();
        pod.labels().contains_key("startline.dev/busy")
            && pod.status.and_then(|status| status.phase).is_some_and(|phase| phase == "Running")
    })
    .await;
}

/// Runs shell commands in a runner's container, as a later step of its job.
pub async fn step(env: &TestEnv, runner: &str, commands: &str) -> String {
    env.kubectl(&["exec", runner, "--container", "runner", "--", "sh", "-ec", commands], "").await.unwrap()
}

/// Creates a StorageClass with `count` empty volumes, and returns its name. Like new disks, they are owned by root.
pub async fn storage_class(env: &TestEnv, count: usize) -> String {
    let class = &env.namespace.name;
    let mut items = vec![json!({
        "apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": {"name": class},
        "provisioner": "kubernetes.io/no-provisioner", "volumeBindingMode": "WaitForFirstConsumer",
    })];
    for index in 0..count {
        let path = tempfile::tempdir().unwrap().keep();
        fs::set_permissions(&path, Permissions::from_mode(0o755)).unwrap();
        let here = json!({"key": "kubernetes.io/hostname", "operator": "In", "values": [NODE_NAME]});
        items.push(json!({
            "apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": format!("{class}-{index}")},
            "spec": {
                "storageClassName": class, "capacity": {"storage": "100Gi"}, "accessModes": ["ReadWriteOnce"],
                "local": {"path": path},
                "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [here]}]}},
            },
        }));
    }
    let list = json!({"apiVersion": "v1", "kind": "List", "items": items});
    env.kubectl(&["create", "-f", "-"], &list.to_string()).await.unwrap();
    class.clone()
}

/// Deletes the pool, and waits until nothing of its runners is left.
pub async fn remove_pool(env: &TestEnv, name: &str) {
    env.pools().delete(name, &DeleteParams::default()).await.unwrap();
    env.assert_nothing_left().await;
}
