//! Jobs that run containers: through Docker, and as pods.

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use kube::api::{DeleteParams, EvictParams};
use serde_json::{Value, json};

use super::runners::{
    BUSYBOX_IMAGE, DIND_IMAGE, NESTED_CONTAINER, output_of, queue, runner_of, step, storage_class, template, until_busy,
};
use super::{enter, install, on_node};
use crate::harness::{ControlPlane, until};
use crate::installation::{Installation, Serve, rules};

#[tokio::test]
async fn a_job_runs_a_nested_container_that_sees_its_work_folder_and_the_externals() {
    let Some(site) = on_node().await else { return };
    // The daemon looks both paths up in its own container.
    let steps = format!(
        "{NESTED_CONTAINER}
        echo checked-out >_work/file
        docker run --rm -v $PWD/_work:/work -v $PWD/externals:/externals nested \
            /bin/busybox cat /work/file /externals/node"
    );
    let mode = json!({"type": "dind", "image": DIND_IMAGE});
    let _serve = site.serve_linux(json!({"containerMode": mode, "template": template(&site, &steps)})).await;

    let job = queue(&site, "linux");
    assert_eq!(output_of(&site, job).await, ["inside", "checked-out"]);

    site.finish(&[job]).await;
    site.assert_nothing_left().await;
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

/// Jobs in these modes can read their namespace's Secrets, so the controller lives in another.
async fn serve_from_elsewhere(plane: &ControlPlane, site: &Installation, spec: Value) -> Serve {
    let account = plane.namespace().await.service_account("startline", rules()).await;
    site.namespace.grant("startline", &account, rules()).await;
    let mut command = site.command();
    command.env("KUBECONFIG", account.kubeconfig()).args(["--namespace", &site.namespace.name]);
    let serve = Serve::start(&mut command).await;
    site.deliver_to(&serve);
    site.apply_pool("linux", spec).await;
    site.until_ready("linux").await;
    serve
}

/// Returns once the job pod is known to be protected, with the runner's name.
async fn runner_with_job_pod(site: &Installation, job: u64) -> String {
    let runner = runner_of(site, job).await;
    until_busy(site, &runner).await;
    let (pods, name) = (site.namespace.api::<Pod>(), format!("{runner}-workflow"));
    let annotations = pods.get(&name).await.unwrap().annotations().clone();
    assert_eq!(annotations["cluster-autoscaler.kubernetes.io/safe-to-evict"], "false");
    assert_eq!(annotations["karpenter.sh/do-not-disrupt"], "true");
    let refusal = pods.evict(&name, &EvictParams::default()).await.unwrap_err();
    assert!(matches!(&refusal, kube::Error::Api(status) if status.code == 429), "{refusal}");
    runner
}

async fn until_no_pod_or_secret(site: &Installation) {
    until("the runner, its job pod and their Secrets have gone", async || {
        site.kubectl(&["get", "pods,secrets,persistentvolumeclaims", "--output=name"], "").await.unwrap().is_empty()
    })
    .await;
}

#[tokio::test]
async fn a_job_pod_shares_the_work_volume_is_protected_and_goes_when_its_runner_is_killed() {
    let Some(plane) = enter() else { return };
    let site = install(&plane).await;
    let volumes = json!([{"name": "work", "persistentVolumeClaim": {"claimName": "RUNNER-work"}}]);
    let hooks = hook_steps(&volumes, &json!([{"name": "work", "mountPath": "/__w"}]), "cat /__w/file");
    let mode = json!({"type": "kubernetes", "workVolumeClaim": {"storageClassName": storage_class(&site, 1).await}});
    let template = template(&site, &format!("echo checked-out >_work/file\n{hooks}"));
    let _serve = serve_from_elsewhere(&plane, &site, json!({"containerMode": mode, "template": template})).await;

    let job = queue(&site, "linux");
    assert_eq!(output_of(&site, job).await, ["checked-out"]);
    let runner = runner_with_job_pod(&site, job).await;

    site.namespace.api::<Pod>().delete(&runner, &DeleteParams::default().grace_period(0)).await.unwrap();
    until_no_pod_or_secret(&site).await;
}

#[tokio::test]
async fn a_job_pod_without_a_volume_goes_when_its_runner_is_killed_for_memory() {
    let Some(plane) = enter() else { return };
    let site = install(&plane).await;
    let mut template = template(&site, &hook_steps(&json!([]), &json!([]), "echo in the job pod"));
    // The runner itself must outgrow the limit: the kernel would kill a hungry child alone.
    let runner = "/home/runner/run.sh & until [ -e /tmp/hungry ]; do sleep 1; done; exec tail /dev/zero";
    template["spec"]["containers"][0]["command"] = json!(["sh", "-c", runner]);
    template["spec"]["containers"][0]["resources"] = json!({"limits": {"memory": "256Mi"}});
    let spec = json!({"containerMode": {"type": "kubernetes-novolume"}, "template": template});
    let mut serve = serve_from_elsewhere(&plane, &site, spec).await;

    let job = queue(&site, "linux");
    assert_eq!(output_of(&site, job).await, ["in the job pod"]);
    let runner = runner_with_job_pod(&site, job).await;

    step(&site, &runner, "touch /tmp/hungry").await;
    until_no_pod_or_secret(&site).await;
    assert!(serve.logs("OOMKilled").await.contains(&runner));
}
