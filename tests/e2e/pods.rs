//! Modes, caches and the disruption budget on a real API server, under the controller's own rights.

use k8s_openapi::api::{
    batch::v1::Job,
    core::v1::{PersistentVolume, PersistentVolumeClaim, Pod, Secret, ServiceAccount},
    policy::v1::PodDisruptionBudget,
};
use kube::{Api, ResourceExt};
use serde_json::{Value, json};

use crate::harness::{Account, ControlPlane, eventually, until};
use crate::installation::{Installation, Serve, job, rules};

/// A controller that lives in a namespace of its own, with these rules in the installation's.
async fn serve_from_outside(site: &Installation, granted: Value) -> (Serve, Account) {
    let home = ControlPlane::shared().await.unwrap().namespace().await;
    let account = home.service_account("outside", rules()).await;
    site.namespace.grant("outside", &account, granted).await;
    let mut command = site.command();
    command.env("KUBECONFIG", account.kubeconfig()).args(["--namespace", &site.namespace.name]);
    let serve = Serve::start(&mut command).await;
    site.deliver_to(&serve);
    (serve, account)
}

async fn runner_pod(site: &Installation, job: u64) -> Pod {
    site.until_running(&[job]).await;
    site.namespace.api::<Pod>().get(&site.github.job(job).unwrap().runner.unwrap()).await.unwrap()
}

async fn until_warning(site: &Installation, pool: &str, reason: &str) -> String {
    eventually(&format!("the pool {pool} warns of {reason}"), async || {
        let status = site.status(pool).await;
        let warning = status["conditions"].as_array()?.iter().find(|condition| condition["type"] == "Warning")?;
        (warning["reason"] == reason).then(|| warning["message"].as_str().unwrap().to_owned())
    })
    .await
}

async fn until_protected(site: &Installation, pod: &str) {
    let pods = site.namespace.api::<Pod>();
    // Budgets ignore a pod that its node has not yet reported running.
    until("the pod is marked busy and running", async || {
        let pod = pods.get(pod).await.unwrap();
        pod.labels().contains_key("startline.dev/busy")
            && pod.status.and_then(|status| status.phase).is_some_and(|phase| phase == "Running")
    })
    .await;
    let refusal = site.node.evict(&site.namespace.name, pod).await.unwrap_err();
    assert!(refusal.to_string().contains("disruption budget"), "{refusal}");
}

#[tokio::test]
async fn the_api_server_accepts_every_examples_pod_and_claims() {
    let Some(site) = Installation::new().await else { return };
    let _serve = serve_from_outside(&site, rules()).await;
    for (file, pool) in [
        ("docker", "docker"),
        ("kubernetes", "kubernetes"),
        ("kubernetes-novolume", "novolume"),
        ("office-hours", "office"),
        ("proxy", "proxied"),
    ] {
        site.apply_fixture(&format!("{file}.yaml")).await;
        let warm = r#"{"spec": {"minRunners": 1, "schedules": null}}"#;
        site.kubectl(&["patch", "runnerpool", pool, "--type=merge", "-p", warm], "").await.unwrap();
    }
    let mut wanted = vec!["docker", "kubernetes", "novolume", "office", "proxied"];
    until("each pool has a pod", async || {
        let pods = site.pods().await;
        wanted.retain(|pool| !pods.iter().any(|pod| pod.labels()["startline.dev/pool"] == *pool));
        wanted.is_empty()
    })
    .await;
    let caches = site.kubectl(&["get", "pvc", "-l", "startline.dev/cache", "-o", "name"], "").await.unwrap();
    assert!(caches.contains("/docker-docker-") && caches.contains("/proxied-downloads-"), "{caches}");
}

#[tokio::test]
async fn a_field_that_only_the_api_server_can_judge_is_reported_with_no_job_and_costs_no_runner() {
    let Some(site) = Installation::new().await else { return };
    let _serve = site.serve_linux(json!({ "minRunners": 1 })).await;
    let warm = site.until_pods(1).await[0].name_any();
    let unmounted =
        json!({ "containers": [{ "name": "runner", "volumeMounts": [{ "name": "a", "mountPath": "/a" }] }] });
    let misspelt = json!({ "nodeChooser": { "disk": "ssd" } });

    site.apply_pool("unused", json!({ "template": { "spec": misspelt } })).await;
    assert!(site.until_reason("unused", "InvalidPool").await.contains("spec.template.spec.nodeChooser is not a field"));
    for (edit, expected) in [
        (json!({ "template": { "spec": misspelt } }), "nodeChooser"),
        (json!({ "template": { "spec": unmounted } }), "volumeMounts[0].name: Not found"),
        (json!({ "containerMode": { "type": "kubernetes" } }), "the controller's own namespace"),
    ] {
        site.apply_pool("linux", edit).await;
        let message = site.until_reason("linux", "InvalidPool").await;
        assert!(message.contains(expected), "{message}");
    }

    site.apply_pool("linux", json!({ "minRunners": 1 })).await;
    site.until_ready("linux").await;
    assert_eq!(runner_pod(&site, site.github.queue(job("linux").held())).await.name_any(), warm);
}

#[tokio::test]
async fn the_hooks_get_just_their_rights_and_what_they_make_shares_the_runners_protection_and_end() {
    let Some(site) = Installation::new().await else { return };
    let _serve = serve_from_outside(&site, rules()).await;
    site.apply_pool("linux", json!({ "containerMode": { "type": "kubernetes-novolume" } })).await;
    let held = site.github.queue(job("linux").held());
    let pod = runner_pod(&site, held).await;
    let (runner, account) = (pod.name_any(), pod.spec.unwrap().service_account_name.unwrap());
    let user = format!("--as=system:serviceaccount:{}:{account}", site.namespace.name);
    for (question, allowed) in [
        (&["create", "pods"][..], true),
        (&["create", "pods", "--subresource=exec"], true),
        (&["delete", "secrets"], true),
        (&["patch", "pods"], false),
        (&["create", "jobs"], false),
        (&["get", "configmaps"], false),
    ] {
        let answer = site.kubectl(&[&["auth", "can-i", &user], question].concat(), "").await;
        assert_eq!(answer.is_ok(), allowed, "{question:?}");
    }

    let metadata = |suffix: &str| json!({ "name": format!("{runner}-{suffix}"), "labels": { "runner-pod": runner } });
    let spec = json!({ "restartPolicy": "Never", "containers": [{ "name": "job", "image": "rust" }] });
    site.namespace.apply::<Secret>(json!({ "metadata": metadata("secret-1") })).await;
    site.namespace
        .apply::<Job>(
            json!({ "metadata": metadata("step-1"), "spec": { "suspend": true, "template": { "spec": spec } } }),
        )
        .await;
    site.node.set_pod_behavior(startline::fakes::node::PodBehavior {
        start_delay: std::time::Duration::from_secs(600),
        ..Default::default()
    });
    let job_pod: Pod = site.namespace.apply(json!({ "metadata": metadata("workflow"), "spec": spec })).await;
    let pods = site.namespace.api::<Pod>();
    until("the runner owns its job pod", async || {
        let marked = pods.get(&job_pod.name_any()).await.unwrap();
        marked.owner_references().iter().any(|owner| owner.name == runner)
            && marked.labels()["startline.dev/busy"] == "true"
    })
    .await;
    until_protected(&site, &runner).await;

    site.finish(&[held]).await;
    site.assert_nothing_left().await;
    until("the step's Job has gone", async || {
        site.kubectl(&["get", "jobs", "-o", "name"], "").await.unwrap().is_empty()
    })
    .await;
    site.pools().delete("linux", &Default::default()).await.unwrap();
    let (accounts, budgets) = (site.namespace.api::<ServiceAccount>(), site.namespace.api::<PodDisruptionBudget>());
    until("the account and the budget have gone with the pool", async || {
        accounts.get_opt(&account).await.unwrap().is_none()
            && budgets.list(&Default::default()).await.unwrap().items.is_empty()
    })
    .await;
}

#[tokio::test]
async fn missing_rights_are_reported_by_the_pools_that_need_them_and_stop_no_other_job() {
    let Some(site) = Installation::new().await else { return };
    let mut fewer = rules();
    let optional = ["poddisruptionbudgets", "persistentvolumeclaims", "roles", "serviceaccounts", "jobs"];
    fewer.as_array_mut().unwrap().retain(|rule| !optional.contains(&rule["resources"][0].as_str().unwrap()));
    let (_serve, account) = serve_from_outside(&site, fewer).await;
    site.apply_pool("plain", json!({})).await;
    site.apply_pool("cached", json!({ "containerMode": { "type": "dind" }, "caches": [{ "name": "docker" }] })).await;
    site.apply_pool("hooks", json!({ "containerMode": { "type": "kubernetes-novolume" } })).await;

    assert!(site.until_reason("hooks", "PodRefused").await.contains("cannot make the service account"));
    assert!(until_warning(&site, "cached", "VolumeUnavailable").await.contains("persistentvolumeclaims is forbidden"));
    assert!(until_warning(&site, "plain", "Unprotected").await.contains("poddisruptionbudgets"));
    site.until_succeeded(&[site.github.queue(job("plain")), site.github.queue(job("cached"))]).await;

    site.namespace.grant("outside", &account, rules()).await;
    site.until_ready("hooks").await;
}

#[tokio::test]
async fn a_claim_that_the_real_binder_has_bound_serves_one_job_after_another() {
    let Some(site) = Installation::new().await else { return };
    let class = &site.namespace.name;
    let volume = json!({
        "metadata": { "name": class },
        "spec": {
            "storageClassName": class, "capacity": { "storage": "10Gi" }, "accessModes": ["ReadWriteOnce"],
            "csi": { "driver": "disks.example", "volumeHandle": class },
        },
    });
    let volumes = Api::<PersistentVolume>::all(site.namespace.client.clone());
    volumes.create(&Default::default(), &serde_json::from_value(volume).unwrap()).await.unwrap();
    let caches = json!([{ "name": "docker", "claim": { "storageClassName": class, "resources": { "requests": { "storage": 1024 } } } }]);
    let _serve = site.serve_linux(json!({ "containerMode": { "type": "dind" }, "caches": caches })).await;
    let claims = site.namespace.api::<PersistentVolumeClaim>();

    for _ in 0..2 {
        let held = site.github.queue(job("linux").held());
        let pod = runner_pod(&site, held).await;
        let [claim] = &claims.list(&Default::default()).await.unwrap().items[..] else { panic!("not one claim") };
        assert_eq!(claim.annotations()["startline.dev/borrower"], pod.name_any());
        assert_eq!(json!(pod)["spec"]["volumes"][3]["persistentVolumeClaim"]["claimName"], claim.name_any());
        site.finish(&[held]).await;
        site.assert_nothing_left().await;
    }
}
