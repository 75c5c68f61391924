//! Pools of stand-in runners, and what their jobs print.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use kube::api::DeleteParams;
use serde_json::{Value, json};
use startline::fakes::github::Job;

use super::NODE_NAME;
use crate::harness::{eventually, until};
use crate::installation::Installation;

pub const RUNNER_IMAGE: &str = "localhost/runner:1";
pub const BUSYBOX_IMAGE: &str = "localhost/busybox:1";
pub const DIND_IMAGE: &str = "localhost/dind:1";
/// Prints the host name inside a container, whose image it makes from the runner's own busybox.
pub const NESTED_CONTAINER: &str = "tar -C / -c bin/busybox | docker import - nested >/dev/null
    docker run --rm --hostname inside nested /bin/busybox hostname";
const END_OF_STEPS: &str = "the steps ended with ";

/// Each job runs the shell commands `steps`, and then lasts until GitHub ends it, so that its log can be read.
pub fn template(site: &Installation, steps: &str) -> Value {
    template_running(site, &format!("(set -e; {steps}\n) 2>&1; echo {END_OF_STEPS}$?; sleep 3600"))
}

/// Each job is this shell command, and ends with it.
pub fn template_running(site: &Installation, command: &str) -> Value {
    // The kubelet reads `$$` as `$`, and `$(NAME)` as a variable.
    let command = command.replace('$', "$$");
    let env = json!([{"name": "SANDBOX_URL", "value": site.github.url()}, {"name": "SANDBOX_JOB", "value": command}]);
    json!({"spec": {"containers": [{"name": "runner", "image": RUNNER_IMAGE, "env": env}]}})
}

/// Queues a job that GitHub does not end by itself.
pub fn queue(site: &Installation, label: &str) -> u64 {
    site.github.queue(Job::new("acme/shop", &[label]).held())
}

/// Waits until a runner has taken the job, and gives its name.
pub async fn runner_of(site: &Installation, job: u64) -> String {
    site.until_running(&[job]).await;
    site.github.job(job).unwrap().runner.unwrap()
}

/// Waits until the steps of a [`template`] have succeeded, and gives the lines that they printed.
pub async fn output_of(site: &Installation, job: u64) -> Vec<String> {
    let runner = runner_of(site, job).await;
    let log = eventually("the job's steps end", async || {
        let log = site.namespace.api::<Pod>().logs(&runner, &Default::default()).await.ok()?;
        log.contains(END_OF_STEPS).then_some(log)
    })
    .await;
    assert!(log.contains(&format!("{END_OF_STEPS}0\n")), "the job's steps failed:\n{log}");
    let lines = log.lines().skip_while(|line| *line != "Listening for Jobs").skip(1);
    lines.take_while(|line| !line.starts_with(END_OF_STEPS)).map(str::to_owned).collect()
}

/// Waits until the pod is protected: marked busy, and reported running, since budgets ignore pending pods.
pub async fn until_busy(site: &Installation, runner: &str) {
    until("the runner is marked busy", async || {
        let pod = site.namespace.api::<Pod>().get(runner).await.unwrap();
        pod.labels().contains_key("startline.dev/busy")
            && pod.status.and_then(|status| status.phase).is_some_and(|phase| phase == "Running")
    })
    .await;
}

/// Runs shell commands in a runner's container, as a later step of its job.
pub async fn step(site: &Installation, runner: &str, commands: &str) -> String {
    site.kubectl(&["exec", runner, "--container", "runner", "--", "sh", "-ec", commands], "").await.unwrap()
}

/// Makes `count` empty volumes of a new storage class, and gives its name. Like new disks, they belong to root.
pub async fn storage_class(site: &Installation, count: usize) -> String {
    let class = &site.namespace.name;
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
    site.kubectl(&["create", "-f", "-"], &list.to_string()).await.unwrap();
    class.clone()
}

/// Deletes the pool, and waits until nothing of its runners is left.
pub async fn remove_pool(site: &Installation, name: &str) {
    site.pools().delete(name, &DeleteParams::default()).await.unwrap();
    site.assert_nothing_left().await;
}
