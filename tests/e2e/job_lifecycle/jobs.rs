//! From a queued job to a runner pod, and its cleanup.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use k8s_openapi::api::core::v1::{ConfigMap, Pod, Secret};
use kube::ResourceExt;
use kube::api::{DeleteParams, ListParams};
use serde_json::json;
use startline::fakes::github::{BackEnd, Effect, Fault, Group, Job, Operation};
use startline::fakes::node::PodBehavior;

use crate::harness::until;
use crate::test_env::{Auth, EnvOptions, TestEnv, job};

async fn twenty_jobs_get_one_pod_each(back_end: BackEnd, options: EnvOptions) {
    let Some(env) = TestEnv::with(options).await else { return };
    env.github.configure(|github| github.back_end = back_end);
    let pods = Arc::new(AtomicUsize::new(0));
    let seen = pods.clone();
    env.node.set_pod_behavior_with(move |_| {
        seen.fetch_add(1, Ordering::Relaxed);
        PodBehavior::default()
    });
    let _serve = env.serve_linux(json!({})).await;

    env.until_succeeded(&env.queue(20, job("linux"))).await;

    env.assert_nothing_left().await;
    let stats = env.github.stats();
    assert_eq!((pods.load(Ordering::Relaxed), stats.registrations_made), (20, 20));
    assert!(stats.deliveries_accepted >= 20, "{stats:?}");
    assert_eq!(stats.calls_to(Operation::AcquireJobs) > 0, back_end == BackEnd::Acquire);
}

#[tokio::test]
async fn jobs_run_on_the_direct_back_end_with_a_token_for_an_organisation() {
    twenty_jobs_get_one_pod_each(BackEnd::Direct, EnvOptions::default()).await;
}

#[tokio::test]
async fn jobs_run_on_the_direct_back_end_with_an_app_for_a_repository_over_https() {
    twenty_jobs_get_one_pod_each(BackEnd::Direct, EnvOptions { auth: Auth::AppPkcs1, scope: "acme/shop", https: true })
        .await;
}

#[tokio::test]
async fn jobs_run_on_the_acquire_back_end_with_a_token_for_an_enterprise_over_https() {
    let options = EnvOptions { auth: Auth::Token, scope: "enterprises/acme-group", https: true };
    twenty_jobs_get_one_pod_each(BackEnd::Acquire, options).await;
}

#[tokio::test]
async fn jobs_run_on_the_acquire_back_end_with_a_converted_app_key_for_an_organisation() {
    twenty_jobs_get_one_pod_each(BackEnd::Acquire, EnvOptions { auth: Auth::AppPkcs8, ..EnvOptions::default() }).await;
}

#[tokio::test]
async fn with_messages_held_back_a_form_encoded_webhook_alone_starts_the_pod() {
    let Some(env) = TestEnv::new().await else { return };
    let _serve = env.serve_linux(json!({})).await;
    env.github.configure(|github| (github.hold_messages, github.form_encoding) = (true, true));

    let jobs = env.queue(1, job("linux"));

    env.until_succeeded(&jobs).await;
    assert_eq!(env.github.job(jobs[0]).unwrap().reported_by_scale_set, None);
    env.assert_nothing_left().await;
}

#[tokio::test]
async fn with_no_webhook_or_secret_the_poll_alone_runs_jobs_up_to_the_maximum() {
    let Some(env) = TestEnv::new().await else { return };
    env.write_credential("webhook_secret", "");
    let _serve = env.serve().await;
    env.apply_pool("linux", json!({"maxRunners": 2})).await;

    let jobs = env.queue(4, job("linux").held());

    env.until_count("linux", "busy", 2).await;
    assert_eq!(env.github.stats().registrations_made, 2);
    env.finish(&jobs[..2]).await;
    env.finish(&jobs[2..]).await;
    env.assert_nothing_left().await;
    assert_eq!(env.github.stats().registrations_made, 4);
}

#[tokio::test]
async fn a_warm_runner_takes_a_job_and_is_replaced() {
    let Some(env) = TestEnv::new().await else { return };
    env.github.set_group(Group::named("Builders"));
    let _serve = env.serve_with_fast_resync().await;
    env.apply_fixture("plain.yaml").await;
    env.until_count("build", "idle", 2).await;
    let warm: Vec<_> = env.pods().await.iter().map(Pod::name_any).collect();
    assert_eq!(env.github.scale_set("build").unwrap().group, "Builders");

    let jobs = env.queue(1, Job::new("acme/shop", &["self-hosted", "X64"]).held());

    env.until_running(&jobs).await;
    assert!(warm.contains(&env.github.job(jobs[0]).unwrap().runner.unwrap()));
    env.until_pods(3).await;
    env.finish(&jobs).await;
    env.until_pods(2).await;
    assert_eq!(env.github.stats().registrations_made, 3);
}

#[tokio::test]
async fn a_surplus_runner_keeps_its_pod_until_it_is_deregistered() {
    let Some(env) = TestEnv::new().await else { return };
    let _serve = env.serve_with_fast_resync().await;
    env.apply_pool("linux", json!({"minRunners": 1})).await;
    env.until_count("linux", "idle", 1).await;
    env.github.inject(Fault::on(Operation::DeleteAgent, Effect::Status(503)));

    env.apply_pool("linux", json!({"minRunners": 0, "idleTimeout": "1s"})).await;

    until("GitHub was asked twice", async || env.github.stats().calls_to(Operation::DeleteAgent) >= 2).await;
    assert!(env.github.runners()[0].online);
    assert_eq!(env.pods().await[0].metadata.deletion_timestamp, None);
    env.github.clear_faults();
    env.assert_nothing_left().await;
}

#[tokio::test]
async fn the_pod_has_every_field_of_the_template_and_a_job_marks_it_busy() {
    let Some(env) = TestEnv::new().await else { return };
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
    let _serve = env.serve_linux(json!({"template": template})).await;

    let jobs = env.queue(1, job("linux").held());

    let busy = ListParams::default().labels("startline.dev/pool=linux,startline.dev/busy=true");
    let pods = env.namespace.api::<Pod>();
    until("the pod is marked busy", async || pods.list(&busy).await.unwrap().items.len() == 1).await;
    let pod = json!(env.pods().await[0]);
    assert!(includes(&pod, &template), "{pod:#}");
    let variable = &pod["spec"]["containers"][0]["env"][0];
    assert_eq!(variable["name"], "ACTIONS_RUNNER_INPUT_JITCONFIG");
    let secret = variable["valueFrom"]["secretKeyRef"]["name"].as_str().unwrap();
    let secret = env.namespace.api::<Secret>().get(secret).await.unwrap();
    assert_eq!(secret.owner_references()[0].uid, pod["metadata"]["uid"]);

    // The sidecar is still running, which must not keep the pod from being deleted.
    env.finish(&jobs).await;
    env.assert_nothing_left().await;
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
async fn a_deleted_pool_lets_its_job_finish_and_then_leaves_no_config_map_or_scale_set() {
    let Some(env) = TestEnv::new().await else { return };
    let _serve = env.serve_linux(json!({"minRunners": 1})).await;
    let jobs = env.queue(1, job("linux").held());
    env.until_running(&jobs).await;
    env.until_pods(2).await;

    env.pools().delete("linux", &DeleteParams::default()).await.unwrap();

    env.until_pods(1).await;
    env.finish(&jobs).await;
    env.assert_nothing_left().await;
    let (config_maps, ours) = (env.namespace.api::<ConfigMap>(), ListParams::default().labels("startline.dev/pool"));
    until("the state ConfigMap is gone", async || config_maps.list(&ours).await.unwrap().items.is_empty()).await;
    assert_eq!(env.github.scale_sets(), []);
}
