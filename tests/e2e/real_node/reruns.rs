//! Jobs whose runner the real kubelet or scheduler takes away.

use serde_json::{Value, json};
use startline::fakes::github::{Conclusion, Job, JobState};

use super::runners::{BUSYBOX_IMAGE, runner_of, template_running, until_busy};
use super::{NODE_NAME, on_node, on_node_exclusively};
use crate::harness::{eventually, startline, until};
use crate::test_env::{Serve, TestEnv};

/// A pool whose jobs run `steps` once `/tmp/go` exists, and a running job with its runner.
async fn running_job(env: &TestEnv, steps: &str, change: impl FnOnce(&mut Value)) -> (Serve, u64, String) {
    env.github.configure(|settings| settings.signal_report_time = std::time::Duration::from_secs(1));
    let mut template = template_running(env, &format!("until [ -e /tmp/go ]; do sleep 1; done; {steps}"));
    change(&mut template["spec"]);
    let rerun = json!({"workflows": ["acme/*/ci.yml"]});
    let serve = env.serve_linux(json!({"rerun": rerun, "template": template, "idleTimeout": "1s"})).await;
    let job = env.github.queue(Job::new("acme/shop", &["linux"]).held());
    let runner = runner_of(env, job).await;
    until_busy(env, &runner).await;
    (serve, job, runner)
}

async fn until_lost(serve: &Serve, job: u64) -> Value {
    eventually("why gives the loss", async || {
        let mut why = tokio::process::Command::from(startline());
        let output = why.args(["why", &job.to_string(), "-o", "json", "--console", &serve.address("console")]).output();
        serde_json::from_slice::<Value>(&output.await.unwrap().stdout)
            .ok()
            .filter(|answer| !answer["lost"].is_null() && !answer["rerun"].is_null())
    })
    .await
}

async fn go(env: &TestEnv, runner: &str) {
    // The pod may be gone before kubectl has its answer.
    env.kubectl(&["exec", runner, "--container", "runner", "--", "touch", "/tmp/go"], "").await.ok();
}

async fn assert_second_attempt_passes(env: &TestEnv, job: u64) {
    let run = || env.github.workflow_run(env.github.job(job).unwrap().run_id).unwrap();
    let again = eventually("it is re-run", async || Some(run().jobs.get(1)?.id)).await;
    until("it runs again", async || env.github.job(again).unwrap().state == JobState::Running).await;
    env.github.finish(again);
    until("the run has passed", async || run().conclusion == Some(Conclusion::Success)).await;
    assert_eq!((run().attempt, run().reruns.len(), env.github.stats().killed_jobs.len()), (2, 1, 1));
    let events = env.kubectl(&["get", "events", "--field-selector=reason=RunnerLost", "-o", "name"], "").await.unwrap();
    assert_eq!(events.lines().count(), 1, "{events}");
    env.pools().delete("linux", &Default::default()).await.unwrap();
    env.until_pods(0).await;
}

#[tokio::test]
async fn an_evicted_job_passes_as_a_second_attempt() {
    let Some(env) = on_node().await else { return };
    let (mut serve, job, runner) = running_job(&env, "true", |_| {}).await;

    // The PodDisruptionBudget holds an eviction back only while it selects the pod. The controller puts the label back.
    let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": runner}}).to_string();
    let path = format!("/api/v1/namespaces/{}/pods/{runner}/eviction", env.namespace.name);
    serve.signal(rustix::process::Signal::STOP);
    env.kubectl(&["label", "pod", &runner, "startline.dev/busy-"], "").await.unwrap();
    env.kubectl(&["create", "--raw", &path, "-f", "-"], &eviction).await.unwrap();
    serve.signal(rustix::process::Signal::CONT);

    assert_eq!(until_lost(&serve, job).await["lost"], "Evicted");
    assert_second_attempt_passes(&env, job).await;
}

#[tokio::test]
async fn a_preempted_job_passes_as_a_second_attempt() {
    let Some(env) = on_node_exclusively().await else { return };
    // Only one pod on the node can have this port.
    let ports = json!([{"containerPort": 47000, "hostPort": 47000}]);
    let (serve, job, _) = running_job(&env, "true", |pod| pod["containers"][0]["ports"] = ports.clone()).await;

    let class = json!({"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": "urgent"}, "value": 1000});
    let container = json!({"name": "urgent", "image": BUSYBOX_IMAGE, "command": ["true"], "ports": ports});
    let spec = json!({"priorityClassName": "urgent", "restartPolicy": "Never", "containers": [container], "nodeSelector": {"kubernetes.io/hostname": NODE_NAME}});
    for object in [class, json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "urgent"}, "spec": spec})] {
        eventually("it is created", async || env.kubectl(&["apply", "-f", "-"], &object.to_string()).await.ok()).await;
    }

    assert_eq!(until_lost(&serve, job).await["lost"], "Preempted");
    env.kubectl(&["delete", "pod/urgent", "--now"], "").await.unwrap();
    assert_second_attempt_passes(&env, job).await;
}

#[tokio::test]
async fn a_job_that_is_killed_for_memory_is_named_and_not_rerun() {
    let Some(env) = on_node().await else { return };
    let limit = |pod: &mut Value| pod["containers"][0]["resources"] = json!({"limits": {"memory": "32Mi"}});
    let (serve, job, runner) = running_job(&env, "tail /dev/zero; kill 1; sleep 60", limit).await;
    go(&env, &runner).await;

    let answer = until_lost(&serve, job).await;
    assert_eq!(
        (&answer["lost"], &answer["rerun"]["reason"]),
        (&json!("OutOfMemory"), &json!("CauseNotListed")),
        "{answer}"
    );
    env.pools().delete("linux", &Default::default()).await.unwrap();
    env.until_pods(0).await;
}
