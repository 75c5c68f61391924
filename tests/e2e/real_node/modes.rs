//! Container modes: jobs that run containers through Docker, or as pods.

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use kube::api::{DeleteParams, EvictParams};
use serde_json::{Value, json};

use super::runners::{
    BUSYBOX_IMAGE, DIND_IMAGE, NESTED_CONTAINER, output_of, queue, runner_of, step, storage_class, template, until_busy,
};
use super::{control_plane_on_node, create_env, on_node};
use crate::harness::{ControlPlane, until};
use crate::test_env::{Serve, TestEnv, controller_rules};

#[tokio::test]
async fn a_job_runs_a_nested_container_that_sees_its_work_directory_and_the_externals() {
    let Some(env) = on_node().await else { return };
    // The Docker daemon resolves both paths in its own container, so they must be mounted there too.
    let steps = format!(
        "{NESTED_CONTAINER}
        echo checked-out >_work/file
        docker run --rm -v $PWD/_work:/work -v $PWD/externals:/externals nested \
            /bin/busybox cat /work/file /externals/node"
    );
    let mode = json!({"type": "dind", "image": DIND_IMAGE});
    let _serve = env.serve_linux(json!({"containerMode": mode, "template": template(&env, &steps)})).await;

    let job = queue(&env, "linux");
    assert_eq!(output_of(&env, job).await, ["inside", "checked-out"]);

    env.finish(&[job]).await;
    env.assert_nothing_left().await;
}

#[tokio::test]
async fn docker_gets_the_pods_mtu_unless_it_is_given_another() {
    let Some(env) = on_node().await else { return };
    let pool = |extra: &[&str]| {
        let steps = "grep -o -- '--mtu=[0-9]*' _work/dockerd-arguments";
        json!({"containerMode": {"type": "dind", "extraArgs": extra}, "template": template(&env, steps)})
    };
    let _serve = env.serve_linux(pool(&[])).await;
    env.apply_pool("given", pool(&["--mtu=1400"])).await;
    env.until_ready("given").await;

    let jobs = [queue(&env, "linux"), queue(&env, "given")];
    assert_eq!(output_of(&env, jobs[0]).await, ["--mtu=1450"]);
    assert_eq!(output_of(&env, jobs[1]).await, ["--mtu=1400"]);

    env.finish(&jobs).await;
    env.assert_nothing_left().await;
}

/// Does with `kubectl` what GitHub's container hooks do: makes a Secret and the pod `RUNNER-workflow`, both labelled
/// `runner-pod=RUNNER` and with no owner, merges the template into the pod, and runs a step in it.
fn hook_steps(volumes: &Value, mounts: &Value, command: &str) -> String {
    let pod = json!({
        "apiVersion": "v1", "kind": "Pod",
        "metadata": {"name": "RUNNER-workflow", "labels": {"runner-pod": "RUNNER"}},
        "spec": {
            "restartPolicy": "Never", "volumes": volumes,
            "containers": [{
                "name": "job", "image": BUSYBOX_IMAGE, "volumeMounts": mounts,
                "command": ["sh", "-c", "trap exit TERM; sleep 3600 & wait"],
            }],
        },
    });
    let secret = json!({
        "apiVersion": "v1", "kind": "Secret",
        "metadata": {"name": "RUNNER-secret-0a1b2c3d", "labels": {"runner-pod": "RUNNER"}},
    });
    format!(
        r#"runner=$ACTIONS_RUNNER_POD_NAME
        echo '{secret}' | sed "s/RUNNER/$runner/g" | kubectl create -f - >/dev/null
        echo '{pod}' | sed "s/RUNNER/$runner/g" |
            kubectl patch --local -f - --type merge --patch-file "$ACTIONS_RUNNER_CONTAINER_HOOK_TEMPLATE" -o json |
            kubectl create -f - >/dev/null
        until [ "$(kubectl get pod $runner-workflow -o jsonpath={{.status.phase}})" = Running ]; do sleep 1; done
        kubectl logs $runner-workflow
        kubectl exec $runner-workflow -- {command}"#
    )
}

/// Jobs in these modes can read their namespace's Secrets, so the controller runs in another namespace.
async fn serve_from_other_namespace(plane: &ControlPlane, env: &TestEnv, spec: Value) -> Serve {
    let account = plane.namespace().await.service_account("startline", controller_rules()).await;
    env.namespace.grant("startline", &account, controller_rules()).await;
    let mut command = env.command();
    command.env("KUBECONFIG", account.kubeconfig()).args(["--namespace", &env.namespace.name]);
    let serve = Serve::start(&mut command).await;
    env.deliver_to(&serve);
    env.apply_pool("linux", spec).await;
    env.until_ready("linux").await;
    serve
}

/// Checks that the job pod is protected from eviction, and returns the runner's name.
async fn runner_with_job_pod(env: &TestEnv, job: u64) -> String {
    let runner = runner_of(env, job).await;
    until_busy(env, &runner).await;
    let (pods, name) = (env.namespace.api::<Pod>(), format!("{runner}-workflow"));
    let annotations = pods.get(&name).await.unwrap().annotations().clone();
    assert_eq!(annotations["cluster-autoscaler.kubernetes.io/safe-to-evict"], "false");
    assert_eq!(annotations["karpenter.sh/do-not-disrupt"], "true");
    let refusal = pods.evict(&name, &EvictParams::default()).await.unwrap_err();
    assert!(matches!(&refusal, kube::Error::Api(status) if status.code == 429), "{refusal}");
    runner
}

async fn until_no_pod_or_secret(env: &TestEnv) {
    until("the runner, its job pod and their Secrets have gone", async || {
        env.kubectl(&["get", "pods,secrets,persistentvolumeclaims", "--output=name"], "").await.unwrap().is_empty()
    })
    .await;
}

#[tokio::test]
async fn a_job_pod_shares_the_work_volume_is_protected_and_is_deleted_when_its_runner_is_killed() {
    let Some(plane) = control_plane_on_node() else { return };
    let env = create_env(&plane).await;
    let volumes = json!([{"name": "work", "persistentVolumeClaim": {"claimName": "RUNNER-work"}}]);
    let hooks = hook_steps(&volumes, &json!([{"name": "work", "mountPath": "/__w"}]), "cat /__w/file");
    let mode = json!({"type": "kubernetes", "workVolumeClaim": {"storageClassName": storage_class(&env, 1).await}});
    let template = template(&env, &format!("echo checked-out >_work/file\n{hooks}"));
    let _serve = serve_from_other_namespace(
        &plane,
        &env,
        json!({"containerMode": mode, "template": template, "acceptRisks": ["SharedNamespace"]}),
    )
    .await;

    let job = queue(&env, "linux");
    assert_eq!(output_of(&env, job).await, ["checked-out"]);
    let runner = runner_with_job_pod(&env, job).await;

    env.namespace.api::<Pod>().delete(&runner, &DeleteParams::default().grace_period(0)).await.unwrap();
    until_no_pod_or_secret(&env).await;
}

#[tokio::test]
async fn a_job_pod_without_a_volume_is_deleted_when_its_runner_is_oom_killed() {
    let Some(plane) = control_plane_on_node() else { return };
    let env = create_env(&plane).await;
    let mut template = template(&env, &hook_steps(&json!([]), &json!([]), "echo in the job pod"));
    // The container's main process must exceed the limit. If a child did, the kernel would kill only the child.
    let runner = "/home/runner/run.sh & until [ -e /tmp/exceed-limit ]; do sleep 1; done; exec tail /dev/zero";
    template["spec"]["containers"][0]["command"] = json!(["sh", "-c", runner]);
    template["spec"]["containers"][0]["resources"] = json!({"limits": {"memory": "256Mi"}});
    let spec = json!({"containerMode": {"type": "kubernetes-novolume"}, "template": template, "acceptRisks": ["SharedNamespace"]});
    let mut serve = serve_from_other_namespace(&plane, &env, spec).await;

    let job = queue(&env, "linux");
    assert_eq!(output_of(&env, job).await, ["in the job pod"]);
    let runner = runner_with_job_pod(&env, job).await;

    step(&env, &runner, "touch /tmp/exceed-limit").await;
    until_no_pod_or_secret(&env).await;
    assert!(serve.logs("OOMKilled").await.contains(&runner));
}
