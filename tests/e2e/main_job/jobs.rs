//! From a queued job to a pod, and back to nothing.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use k8s_openapi::api::core::v1::{ConfigMap, Pod, Secret};
use kube::ResourceExt;
use kube::api::{DeleteParams, ListParams};
use serde_json::json;
use startline::fakes::github::{BackEnd, Effect, Fault, Group, Job, Operation};
use startline::fakes::node::PodBehavior;

use crate::harness::until;
use crate::installation::{Installation, Login, Setup, job};

async fn twenty_jobs_get_one_pod_each(back_end: BackEnd, setup: Setup) {
    let Some(site) = Installation::with(setup).await else { return };
    site.github.switch(|github| github.back_end = back_end);
    let pods = Arc::new(AtomicUsize::new(0));
    let seen = pods.clone();
    site.node.choose_fates(move |_| {
        seen.fetch_add(1, Ordering::Relaxed);
        PodBehavior::default()
    });
    let _serve = site.serve_linux(json!({})).await;

    site.until_succeeded(&site.queue(20, job("linux"))).await;

    site.assert_nothing_left().await;
    let ledger = site.github.ledger();
    assert_eq!((pods.load(Ordering::Relaxed), ledger.registrations_made), (20, 20));
    assert!(ledger.deliveries_accepted >= 20, "{ledger:?}");
    assert_eq!(ledger.calls_to(Operation::AcquireJobs) > 0, back_end == BackEnd::Acquire);
}

#[tokio::test]
async fn jobs_run_on_the_direct_back_end_with_a_token_for_an_organisation() {
    twenty_jobs_get_one_pod_each(BackEnd::Direct, Setup::default()).await;
}

#[tokio::test]
async fn jobs_run_on_the_direct_back_end_with_an_app_for_a_repository_over_https() {
    twenty_jobs_get_one_pod_each(BackEnd::Direct, Setup { login: Login::AppPkcs1, scope: "acme/shop", https: true })
        .await;
}

#[tokio::test]
async fn jobs_run_on_the_acquire_back_end_with_a_token_for_an_enterprise_over_https() {
    let setup = Setup { login: Login::Token, scope: "enterprises/acme-group", https: true };
    twenty_jobs_get_one_pod_each(BackEnd::Acquire, setup).await;
}

#[tokio::test]
async fn jobs_run_on_the_acquire_back_end_with_a_converted_app_key_for_an_organisation() {
    twenty_jobs_get_one_pod_each(BackEnd::Acquire, Setup { login: Login::AppPkcs8, ..Setup::default() }).await;
}

#[tokio::test]
async fn with_messages_held_back_a_form_encoded_webhook_alone_starts_the_pod() {
    let Some(site) = Installation::new().await else { return };
    let _serve = site.serve_linux(json!({})).await;
    site.github.switch(|github| (github.hold_messages, github.form_encoding) = (true, true));

    let jobs = site.queue(1, job("linux"));

    site.until_succeeded(&jobs).await;
    assert_eq!(site.github.job(jobs[0]).unwrap().reported_by_scale_set, None);
    site.assert_nothing_left().await;
}

#[tokio::test]
async fn with_no_webhook_or_secret_the_poll_alone_runs_jobs_up_to_the_maximum() {
    let Some(site) = Installation::new().await else { return };
    site.write_credential("webhook_secret", "");
    let _serve = site.serve().await;
    site.apply_pool("linux", json!({"maxRunners": 2})).await;

    let jobs = site.queue(4, job("linux").held());

    site.until_count("linux", "busy", 2).await;
    assert_eq!(site.github.ledger().registrations_made, 2);
    site.finish(&jobs[..2]).await;
    site.finish(&jobs[2..]).await;
    site.assert_nothing_left().await;
    assert_eq!(site.github.ledger().registrations_made, 4);
}

#[tokio::test]
async fn a_warm_runner_takes_a_job_and_is_replaced() {
    let Some(site) = Installation::new().await else { return };
    site.github.set_group(Group::named("Builders"));
    let _serve = site.serve_auditing_often().await;
    site.apply_fixture("plain.yaml").await;
    site.until_count("build", "idle", 2).await;
    let warm: Vec<_> = site.pods().await.iter().map(Pod::name_any).collect();
    assert_eq!(site.github.scale_set("build").unwrap().group, "Builders");

    let jobs = site.queue(1, Job::new("acme/shop", &["self-hosted", "X64"]).held());

    site.until_running(&jobs).await;
    assert!(warm.contains(&site.github.job(jobs[0]).unwrap().runner.unwrap()));
    site.until_pods(3).await;
    site.finish(&jobs).await;
    site.until_pods(2).await;
    assert_eq!(site.github.ledger().registrations_made, 3);
}

#[tokio::test]
async fn a_surplus_runner_keeps_its_pod_until_github_has_let_it_go() {
    let Some(site) = Installation::new().await else { return };
    let _serve = site.serve_auditing_often().await;
    site.apply_pool("linux", json!({"minRunners": 1})).await;
    site.until_count("linux", "idle", 1).await;
    site.github.inject(Fault::on(Operation::DeleteAgent, Effect::Status(503)));

    site.apply_pool("linux", json!({"minRunners": 0, "idleTimeout": "1s"})).await;

    until("GitHub was asked twice", async || site.github.ledger().calls_to(Operation::DeleteAgent) >= 2).await;
    assert!(site.github.runners()[0].online);
    assert_eq!(site.pods().await[0].metadata.deletion_timestamp, None);
    site.github.clear_faults();
    site.assert_nothing_left().await;
}

#[tokio::test]
async fn the_template_reaches_the_pod_whole_and_a_job_marks_it_busy() {
    let Some(site) = Installation::new().await else { return };
    let sidecar = json!({"name": "mesh", "image": "registry.example/mesh:1", "args": ["--quiet"]});
    let runner = json!({
        "name": "runner", "image": "registry.example/runner:2",
        "env": [{"name": "NODE", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}}],
        "resources": {"limits": {"memory": "2Gi"}},
        "volumeMounts": [{"name": "scratch", "mountPath": "/scratch"}],
    });
    let spec = json!({
        "containers": [runner, sidecar],
        "volumes": [{"name": "scratch", "emptyDir": {"sizeLimit": "1Gi"}}],
        "securityContext": {"fsGroup": 123},
        "hostAliases": [{"ip": "192.0.2.1", "hostnames": ["cache.example"]}],
    });
    let metadata = json!({"labels": {"team": "platform"}, "annotations": {"example.com/cost": "ci"}});
    let template = json!({"metadata": metadata, "spec": spec});
    let _serve = site.serve_linux(json!({"template": template})).await;

    let jobs = site.queue(1, job("linux").held());

    let busy = ListParams::default().labels("startline.dev/pool=linux,startline.dev/busy=true");
    let pods = site.namespace.api::<Pod>();
    until("the pod is marked busy", async || pods.list(&busy).await.unwrap().items.len() == 1).await;
    let pod = json!(site.pods().await[0]);
    assert!(includes(&pod, &template), "{pod:#}");
    let variable = &pod["spec"]["containers"][0]["env"][0];
    assert_eq!(variable["name"], "ACTIONS_RUNNER_INPUT_JITCONFIG");
    let secret = variable["valueFrom"]["secretKeyRef"]["name"].as_str().unwrap();
    let secret = site.namespace.api::<Secret>().get(secret).await.unwrap();
    assert_eq!(secret.owner_references()[0].uid, pod["metadata"]["uid"]);

    // The sidecar runs on, and keeps nothing alive.
    site.finish(&jobs).await;
    site.assert_nothing_left().await;
}

fn includes(whole: &serde_json::Value, part: &serde_json::Value) -> bool {
    use serde_json::Value::{Array, Object};
    match (whole, part) {
        (Object(_), Object(fields)) => fields.iter().all(|(name, field)| includes(&whole[name], field)),
        (Array(all), Array(items)) => items.iter().all(|item| all.iter().any(|one| includes(one, item))),
        _ => whole == part,
    }
}

#[tokio::test]
async fn a_deleted_pool_lets_its_job_finish_and_then_leaves_no_record_or_scale_set() {
    let Some(site) = Installation::new().await else { return };
    let _serve = site.serve_linux(json!({"minRunners": 1})).await;
    let jobs = site.queue(1, job("linux").held());
    site.until_running(&jobs).await;
    site.until_pods(2).await;

    site.pools().delete("linux", &DeleteParams::default()).await.unwrap();

    site.until_pods(1).await;
    site.finish(&jobs).await;
    site.assert_nothing_left().await;
    let (records, ours) = (site.namespace.api::<ConfigMap>(), ListParams::default().labels("startline.dev/pool"));
    until("the record is gone", async || records.list(&ours).await.unwrap().items.is_empty()).await;
    assert_eq!(site.github.scale_sets(), []);
}
