//! `prewarm` on the real control plane.

use std::time::Duration;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;
use serde_json::json;
use startline::fakes::github::Job;

use crate::harness::until;
use crate::test_env::{Serve, TestEnv, job};

#[tokio::test]
async fn within_ten_runs_of_a_pipeline_its_dependent_jobs_find_their_runners_online() {
    let Some(env) = TestEnv::new().await else { return };
    env.apply_pool("linux", json!({"prewarm": {"targetWait": "0s"}, "idleTimeout": "1s"})).await;
    let serve = Serve::start(env.command().args(["-n", &env.namespace.name])).await;
    env.deliver_to(&serve);
    env.until_ready("linux").await;

    let mut runs = 1..=10;
    loop {
        let run = runs.next().expect("no run's tests found their runners online");
        let build = Job::new("acme/web", &["ubuntu-latest"]).hosted().in_run(run).lasting(Duration::from_secs(6));
        env.until_succeeded(&[env.github.queue(build)]).await;
        let online = Vec::from_iter(env.github.runners().into_iter().filter(|own| own.online).map(|own| own.name));
        let tests = env.queue(3, job("linux").named("test").in_run(run));
        env.until_succeeded(&tests).await;
        if tests.iter().all(|test| online.contains(&env.github.job(*test).unwrap().runner.unwrap())) {
            println!("MEASURED the tests of run {run} found their runners online");
            break;
        }
    }
    until("the model is stored", async || {
        let all = env.namespace.api::<ConfigMap>().list(&Default::default()).await.unwrap();
        all.iter().any(|own| own.name_any().ends_with("-forecast"))
    })
    .await;
}
