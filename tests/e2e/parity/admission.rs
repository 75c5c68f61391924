//! Pods that admission control rejects.

use k8s_openapi::api::core::v1::{Namespace, Pod};
use kube::api::{Api, DeleteParams, Patch, PatchParams, PostParams};
use serde_json::json;
use startline::fakes::cluster::Refusal;

use super::test_cluster::{Backend, TestCluster, assert_api_error, pod};
use crate::harness::{eventually, object, until};

on_both! {
    a_quota_refuses_pods_until_one_finishes,
    a_duplicate_create_uses_up_quota_until_a_pod_is_deleted,
    forbidden_errors_differ_only_in_their_message,
}

async fn limit_pods(cluster: &TestCluster<'_>, limit: usize) {
    match &cluster.backend {
        Backend::InMemory(fake) => fake.set_pod_quota(cluster.namespace(), Some(limit)),
        Backend::Real(_, namespace) => namespace.set_quota("pods", json!({"pods": limit.to_string()})).await,
    }
    // A real API server rejects every pod until its own cache has the quota's usage.
    let (pods, dry) = (cluster.api::<Pod>(), PostParams { dry_run: true, ..PostParams::default() });
    until("the quota admits a pod", async || pods.create(&dry, &object(pod("probe"))).await.is_ok()).await;
}

async fn a_quota_refuses_pods_until_one_finishes(cluster: TestCluster<'_>) {
    limit_pods(&cluster, 1).await;
    cluster.launch(pod("a"), "0").await;
    assert_eq!(
        assert_api_error(cluster.create::<Pod>(pod("b")).await, 403, "Forbidden"),
        r#"pods "b" is forbidden: exceeded quota: pods, requested: pods=1, used: pods=1, limited: pods=1"#
    );
    let _node = cluster.start_node();
    until("there is room", async || cluster.create::<Pod>(pod("b")).await.is_ok()).await;
    assert_eq!(cluster.pod("a").await["status"]["phase"], "Succeeded");
}

async fn a_duplicate_create_uses_up_quota_until_a_pod_is_deleted(cluster: TestCluster<'_>) {
    limit_pods(&cluster, 3).await;
    cluster.create::<Pod>(pod("a")).await.unwrap();
    // A real quota recount may reset the usage, so the number of attempts needed is not fixed.
    let message = eventually("duplicates fill the quota", async || match cluster.create::<Pod>(pod("a")).await {
        Err(kube::Error::Api(status)) if status.code == 403 => Some(status.message),
        _ => None,
    })
    .await;
    assert!(message.ends_with("used: pods=3, limited: pods=3"), "{message}");

    cluster.api::<Pod>().delete("a", &DeleteParams::default()).await.unwrap();
    for name in ["b", "c", "d"] {
        until("the quota is recounted", async || cluster.create::<Pod>(pod(name)).await.is_ok()).await;
    }
}

async fn forbidden_errors_differ_only_in_their_message(cluster: TestCluster<'_>) {
    let name = cluster.namespace();
    for (cause, words) in [
        (
            Refusal::NotPermitted,
            format!(r#"pods is forbidden: User "system:serviceaccount:{name}:startline" cannot create"#),
        ),
        (Refusal::MissingServiceAccount, format!(r#"service account {name}/ci: serviceaccount "ci" not found"#)),
        (Refusal::MissingRequests, "is forbidden: failed quota: cpu: must specify requests.cpu for: runner".into()),
        (Refusal::PodSecurity, r#"violates PodSecurity "restricted:latest": allowPrivilegeEscalation != false"#.into()),
    ] {
        let (mut pods, mut manifest) = (cluster.api::<Pod>(), pod("a"));
        if cause == Refusal::MissingServiceAccount {
            manifest["spec"]["serviceAccountName"] = "ci".into();
        }
        match (&cluster.backend, cause) {
            (Backend::InMemory(fake), _) => fake.refuse_pods(name, Some(cause)),
            (Backend::Real(_, namespace), Refusal::NotPermitted) => {
                pods = Api::default_namespaced(namespace.service_account("startline", json!([])).await.client().await);
            }
            (Backend::Real(_, namespace), Refusal::MissingRequests) => {
                namespace.set_quota("cpu", json!({"requests.cpu": "1"})).await;
            }
            (Backend::Real(..), Refusal::PodSecurity) => {
                let label = json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}});
                let namespaces = Api::<Namespace>::all(cluster.client.clone());
                namespaces.patch(name, &PatchParams::default(), &Patch::Merge(label)).await.unwrap();
            }
            (Backend::Real(..), _) => {}
        }
        let dry = PostParams { dry_run: true, ..PostParams::default() };
        let what = format!("a refusal says {words}");
        let refused = eventually(&what, async || {
            pods.create(&dry, &object(manifest.clone()))
                .await
                .err()
                .filter(|error| matches!(error, kube::Error::Api(status) if status.message.contains(&words)))
        });
        assert_api_error(Err::<(), _>(refused.await), 403, "Forbidden");
    }
}
