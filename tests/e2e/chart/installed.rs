//! Installs the chart on a real control plane, and runs the controller with what the chart gives it.

use std::path::PathBuf;

use serde_json::{Value, json};

use super::{Helm, in_mode, settings, values};
use crate::harness::{ControlPlane, eventually, until};
use crate::test_env::{EnvOptions, Serve, TestEnv};

const MODES: [&str; 2] = ["kubernetes", "kubernetes-novolume"];

#[tokio::test]
async fn pools_run_in_the_namespaces_that_the_chart_creates_and_cannot_leave_them() {
    // The aggregated roles change the whole cluster.
    let (Some(helm), Some(plane)) = (Helm::new(), ControlPlane::private(&[]).await) else { return };
    let env = TestEnv::on(&plane, EnvOptions::default()).await;
    let helm = helm.connected(plane.admin().kubeconfig());
    let pools = MODES.map(|mode| {
        let mut spec = in_mode(mode);
        spec["github"]["url"] = format!("{}/acme", env.github.url()).into();
        spec["minRunners"] = 1.into();
        (mode, json!({"namespace": mode, "createNamespace": true, "spec": spec}))
    });
    let values = values(
        json!({"pools": Value::from_iter(pools), "networkPolicy": {"blockMetadata": true}, "rbac": {"aggregatedRoles": "edit"}}),
    );
    helm.run(&["install", "startline", "--create-namespace", "--no-hooks", "--skip-crds"], &values).unwrap();

    let _serve = serve_as_installed(&env, &plane, &helm.objects(&values)).await;

    for namespace in MODES {
        let account = eventually(&format!("{namespace} admits a runner"), async || {
            let pods = env.kubectl(&["-n", namespace, "get", "pods", "-ojson"], "").await.unwrap();
            let account = &serde_json::from_str::<Value>(&pods).unwrap()["items"][0]["spec"]["serviceAccountName"];
            Some(format!("system:serviceaccount:{namespace}:{}", account.as_str()?))
        })
        .await;
        a_job_is_kept_in_its_namespace(&env, namespace, &account).await;
    }
    the_built_in_roles_cover_pools(&env).await;
}

/// The control plane has no node for the controller's pods, so this process stands in for them.
async fn serve_as_installed(env: &TestEnv, plane: &ControlPlane, objects: &[Value]) -> Serve {
    env.write_credential("namespaces", &super::credentials::default_namespaces(objects, "default").join("\n"));
    let mut command = env.command();
    command.env("KUBECONFIG", controllers_kubeconfig(env, plane).await);
    Serve::start(command.env("STARTLINE_NAMESPACE", settings(objects, "STARTLINE_NAMESPACE")[0])).await
}

async fn controllers_kubeconfig(env: &TestEnv, plane: &ControlPlane) -> PathBuf {
    let token = env.kubectl(&["-n", "startline", "create", "token", "startline"], "").await.unwrap();
    let mut kubeconfig: Value = serde_json::from_slice(&std::fs::read(plane.admin().kubeconfig()).unwrap()).unwrap();
    kubeconfig["users"][0]["user"]["token"] = token.trim().into();
    kubeconfig["contexts"][0]["context"]["namespace"] = "startline".into();
    env.write("controller.kubeconfig", &kubeconfig.to_string())
}

async fn can(env: &TestEnv, user: &str, action: &str) -> bool {
    let arguments: Vec<_> = ["auth", "can-i", "--as", user].into_iter().chain(action.split(' ')).collect();
    env.kubectl(&arguments, "").await.is_ok()
}

async fn a_job_is_kept_in_its_namespace(env: &TestEnv, namespace: &str, account: &str) {
    until("the runner may create pods", async || can(env, account, &format!("create pods -n {namespace}")).await).await;
    for action in ["get secrets -n startline", "list secrets -n startline-runners", "create pods -n startline-runners"]
    {
        assert!(!can(env, account, action).await, "{action}");
    }

    let try_pod = async |container: Value, volumes: Value| {
        let spec = json!({"containers": [container], "volumes": volumes});
        let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "job"}, "spec": spec});
        env.kubectl(&["-n", namespace, "--as", account, "create", "--dry-run=server", "-f", "-"], &pod.to_string())
            .await
    };
    let ordinary = json!({"name": "job", "image": "alpine"});
    try_pod(ordinary.clone(), json!([])).await.unwrap();
    let privileged = json!({"name": "job", "image": "alpine", "securityContext": {"privileged": true}});
    let root = json!([{"name": "root", "hostPath": {"path": "/"}}]);
    for refusal in [try_pod(privileged, json!([])).await, try_pod(ordinary, root).await] {
        assert!(refusal.as_ref().unwrap_err().contains(r#"violates PodSecurity "baseline"#), "{refusal:?}");
    }
}

async fn the_built_in_roles_cover_pools(env: &TestEnv) {
    for (role, action) in [("view", "list"), ("edit", "create"), ("admin", "delete")] {
        let bind = ["-n", "startline-runners", "create", "rolebinding", role, "--clusterrole", role, "--user", role];
        env.kubectl(&bind, "").await.unwrap();
        let action = format!("{action} runnerpools -n startline-runners");
        until(&format!("{role} may {action}"), async || can(env, role, &action).await).await;
    }
    for (role, action) in [
        ("view", "patch runnerpools -n startline-runners"),
        ("admin", "patch runnerpools --subresource status -n startline-runners"),
        ("admin", "list runnerpools -n kubernetes"),
    ] {
        assert!(!can(env, role, action).await, "{role} may {action}");
    }
}
