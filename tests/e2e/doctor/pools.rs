//! Pools that cannot run a job, checked through `--console` on a manually started controller, with no kubeconfig.

use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::json;

use super::{Report, doctor, until_crd_is_published};
use crate::test_env::{TestEnv, controller_rules};

#[tokio::test]
async fn each_broken_pool_is_reported_only_for_its_root_cause() {
    let Some(env) = TestEnv::new().await else { return };
    env.write_credential("webhook_secret", "");
    let serve = env.serve().await;
    let run = || doctor(&["--console", &serve.address("console")]);
    let runner = |container| json!({"template": {"spec": {"containers": [container]}}});
    let context = json!({"privileged": true});
    env.kubectl(&["label", "namespace", &env.namespace.name, "pod-security.kubernetes.io/enforce=baseline"], "")
        .await
        .unwrap();
    env.apply_pool("a", json!({"github": {"credentials": "absent"}})).await;
    env.apply_pool("b", json!({"containerMode": {"type": "kubernetes"}})).await;
    env.apply_pool("c", runner(json!({"name": "runner", "securityContext": context}))).await;
    env.apply_pool("d", runner(json!({"name": "runner", "imagePullPolicey": "Always"}))).await;
    env.apply_pool("e", json!({"caBundle": {"configMap": "corporate-ca", "key": "ca.crt"}})).await;
    env.apply_pool("f", json!({"github": {"runnerGroup": "builders"}})).await;
    env.github.configure(|settings| settings.drop_extra_labels = true);
    env.apply_pool("g", json!({"labels": ["arm64"]})).await;
    env.until_reason("g", "LabelsDropped").await;
    env.apply_pool("h", json!({"github": {"scaleSetName": "g"}})).await;
    env.until_reason("h", "PoolConflict").await;
    until_crd_is_published(&env).await;

    let report = Report::until("dry-run", "fail", "PodSecurity", run).await;
    let line = |id: &str, pool: &str, words: &str| format!("fail {id} {}/{pool}: {words}", env.namespace.name);
    report.assert_fails(
        "pool pool dry-run pool pool-secrets runner-group labels ready",
        &[
            &line("pool", "a", "there is no credential named \"absent\""),
            &line("pool", "b", "spec.containerMode.type is kubernetes"),
            &line("dry-run", "c", "the API server refuses its pod"),
            "imagePullPolicey",
            &line("pool-secrets", "e", "the ConfigMap corporate-ca does not exist"),
            &line("runner-group", "f", "http"),
            &line("labels", "g", "the scale set lacks 1 label"),
            &line("ready", "h", "PoolConflict"),
        ],
    );

    env.kubectl(&["delete", "runnerpools", "a", "b", "c", "d", "f", "g", "h"], "").await.unwrap();
    env.namespace.apply::<ConfigMap>(json!({"metadata": {"name": "corporate-ca"}, "data": {"ca.pem": ""}})).await;
    Report::of(run()).await.assert_fails("pool-secrets", &["the key ca.crt of the ConfigMap corporate-ca"]);
    env.namespace.apply::<ConfigMap>(json!({"metadata": {"name": "corporate-ca"}, "data": {"ca.crt": ""}})).await;

    // The controller needs these permissions only when a pool has a cache.
    let mut fewer = controller_rules();
    fewer
        .as_array_mut()
        .unwrap()
        .retain(|rule| !["persistentvolumeclaims", "jobs"].iter().any(|it| rule["resources"][0] == *it));
    env.namespace.grant("startline", &env.service_account, fewer).await;
    Report::until("ready", "pass", "", run).await.assert_fails("", &[]);
    let cache = json!({"name": "docker", "claim": {"resources": {"requests": {"storage": "1Gi"}}}});
    env.apply_pool("e", json!({"containerMode": {"type": "dind"}, "caches": [cache]})).await;
    let report = Report::until("rights", "fail", "", run).await;
    report.assert_fails("rights", &["may not get, list, create, patch, delete persistentvolumeclaims. Fix"]);
}

#[tokio::test]
async fn a_pool_that_reruns_with_a_token_that_may_not_is_warned_of() {
    let Some(env) = TestEnv::new().await else { return };
    env.github.set_token_scopes(crate::test_env::TOKEN, &["admin:org"]);
    let serve = env.serve_linux(json!({"rerun": {"workflows": ["acme/*/ci.yml"]}})).await;
    until_crd_is_published(&env).await;
    Report::until("ready", "warn", "RerunsNotPermitted", || doctor(&["--console", &serve.address("console")])).await;
}
