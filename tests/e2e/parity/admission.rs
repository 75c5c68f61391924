//! Pods that are turned away.

use k8s_openapi::api::core::v1::{Namespace, Pod};
use kube::api::{Api, DeleteParams, Patch, PatchParams, PostParams};
use serde_json::json;
use startline::fakes::cluster::Refusal;

use super::world::{Backend, World, pod, refusal};
use crate::harness::{eventually, object, until};

on_both! {
    a_quota_refuses_pods_until_one_finishes,
    a_duplicate_create_uses_up_quota_until_a_pod_is_deleted,
    refusals_differ_only_in_their_words,
}

async fn limit_pods(world: &World<'_>, limit: usize) {
    match &world.backend {
        Backend::InMemory(cluster) => cluster.set_pod_quota(world.namespace(), Some(limit)),
        Backend::Real(_, namespace) => namespace.set_quota("pods", json!({"pods": limit.to_string()})).await,
    }
    // A real server refuses every pod until its own cache has the count.
    let (pods, dry) = (world.api::<Pod>(), PostParams { dry_run: true, ..PostParams::default() });
    until("the quota admits a pod", async || pods.create(&dry, &object(pod("probe"))).await.is_ok()).await;
}

async fn a_quota_refuses_pods_until_one_finishes(world: World<'_>) {
    limit_pods(&world, 1).await;
    world.launch(pod("a"), "0").await;
    assert_eq!(
        refusal(world.create::<Pod>(pod("b")).await, 403, "Forbidden"),
        r#"pods "b" is forbidden: exceeded quota: pods, requested: pods=1, used: pods=1, limited: pods=1"#
    );
    let _node = world.start_node();
    until("there is room", async || world.create::<Pod>(pod("b")).await.is_ok()).await;
    assert_eq!(world.pod("a").await["status"]["phase"], "Succeeded");
}

async fn a_duplicate_create_uses_up_quota_until_a_pod_is_deleted(world: World<'_>) {
    limit_pods(&world, 3).await;
    world.create::<Pod>(pod("a")).await.unwrap();
    // A real recount may wipe a charge out, so the number of tries is open.
    let message = eventually("duplicates fill the quota", async || match world.create::<Pod>(pod("a")).await {
        Err(kube::Error::Api(status)) if status.code == 403 => Some(status.message),
        _ => None,
    })
    .await;
    assert!(message.ends_with("used: pods=3, limited: pods=3"), "{message}");

    world.api::<Pod>().delete("a", &DeleteParams::default()).await.unwrap();
    for name in ["b", "c", "d"] {
        until("the quota is recounted", async || world.create::<Pod>(pod(name)).await.is_ok()).await;
    }
}

async fn refusals_differ_only_in_their_words(world: World<'_>) {
    let name = world.namespace();
    for (cause, words) in [
        (
            Refusal::NotPermitted,
            format!(r#"pods is forbidden: User "system:serviceaccount:{name}:startline" cannot create"#),
        ),
        (Refusal::MissingServiceAccount, format!(r#"service account {name}/ci: serviceaccount "ci" not found"#)),
        (Refusal::MissingRequests, "is forbidden: failed quota: cpu: must specify requests.cpu for: runner".into()),
        (Refusal::PodSecurity, r#"violates PodSecurity "restricted:latest": allowPrivilegeEscalation != false"#.into()),
    ] {
        let (mut pods, mut manifest) = (world.api::<Pod>(), pod("a"));
        if cause == Refusal::MissingServiceAccount {
            manifest["spec"]["serviceAccountName"] = "ci".into();
        }
        match (&world.backend, cause) {
            (Backend::InMemory(cluster), _) => cluster.refuse_pods(name, Some(cause)),
            (Backend::Real(_, namespace), Refusal::NotPermitted) => {
                pods = Api::default_namespaced(namespace.service_account("startline", json!([])).await.client().await);
            }
            (Backend::Real(_, namespace), Refusal::MissingRequests) => {
                namespace.set_quota("cpu", json!({"requests.cpu": "1"})).await;
            }
            (Backend::Real(..), Refusal::PodSecurity) => {
                let label = json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}});
                let namespaces = Api::<Namespace>::all(world.client.clone());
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
        refusal(Err::<(), _>(refused.await), 403, "Forbidden");
    }
}
