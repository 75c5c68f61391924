//! `startline drain`, and deleting a pool.

use serde_json::json;
use startline::fakes::github::JobState;
use tokio::time::Instant;

use super::{assert_contains_all, command, new_env, replica, run, seconds, start_ready, state_config_maps, stop};
use crate::harness::{Process, until};
use crate::test_env::job;

#[tokio::test]
async fn a_drain_cancels_the_long_poll_survives_a_restart_and_waits_for_the_last_job() {
    let Some(env) = new_env().await else { return };
    env.github.configure(|github| github.poll_hold = seconds(88, 110));
    let mut serve = env.serve_linux(json!({"minRunners": 1})).await;
    env.apply_pool("other", json!({})).await;
    let running = env.queue(2, job("linux").named("compile").held());
    env.until_count("linux", "busy", 2).await;
    env.until_count("linux", "idle", 1).await;

    let (pool, asked) = (format!("{}/linux", env.namespace.name), Instant::now());
    let mut waiting = Process::start(&mut command(&env.namespace, &["drain", &pool, "--wait"]).await);
    until("the pool advertises no capacity", async || env.github.scale_set("linux").unwrap().capacity == Some(0)).await;
    println!("MEASURED the drained pool advertised no capacity after {:.1?}", asked.elapsed());
    waiting.logs("running   compile of acme/shop, on linux-").await;
    env.until_pods(2).await;

    stop(&mut serve).await;
    let serve = start_ready(&mut env.command()).await;
    env.deliver_to(&serve);
    let not_accepted = env.queue(1, job("linux"));
    env.until_succeeded(&env.queue(1, job("other"))).await;
    env.finish(&running[..1]).await;
    waiting.logs("waiting for 1 job").await;
    waiting.assert_running();
    env.finish(&running[1..]).await;
    assert!(waiting.exit().await.success());
    assert_contains_all(&waiting.log(), &["finished  compile of acme/shop", "no job is left"]);
    assert_eq!(env.github.job(not_accepted[0]).unwrap().state, JobState::Queued);

    run(&env.namespace, &["drain", "linux", "--undo"], "").await.unwrap();
    env.until_succeeded(&not_accepted).await;
}

#[tokio::test]
async fn draining_a_pool_that_does_not_exist_lists_those_that_do() {
    let Some(env) = new_env().await else { return };
    assert_contains_all(&run(&env.namespace, &["drain"], "").await.unwrap_err(), &["has no pools", "-n"]);
    env.apply_pool("linux", json!({})).await;
    env.apply_pool("windows", json!({})).await;
    let refusal = run(&env.namespace, &["drain", "linus"], "").await.unwrap_err();
    assert_contains_all(&refusal, &[r#"no pool named "linus""#, "linux, windows"]);
    assert_eq!(env.pools().get("linux").await.unwrap().metadata.annotations, None);
}

#[tokio::test]
async fn a_deleted_pool_disappears_at_once_lets_its_jobs_finish_and_can_be_recreated_meanwhile() {
    let Some(env) = new_env().await else { return };
    let _serve = env.serve_linux(json!({"minRunners": 1})).await;
    let running = env.queue(1, job("linux").held());
    env.until_count("linux", "busy", 1).await;
    env.until_count("linux", "idle", 1).await;
    let delete = async || env.kubectl(&["delete", "runnerpool", "linux", "--timeout=60s"], "").await.unwrap();

    delete().await;
    env.until_pods(1).await;
    env.apply_pool("linux", json!({})).await;
    env.until_succeeded(&env.queue(2, job("linux"))).await;

    delete().await;
    env.until_pods(1).await;
    env.finish(&running).await;
    env.assert_nothing_left().await;
    until("the state ConfigMap is gone", async || state_config_maps(&env.namespace).await.is_empty()).await;
    assert_eq!((env.github.scale_sets(), env.github.stats().open_sessions), (Vec::new(), 0));
}

#[tokio::test]
async fn a_state_config_map_from_a_newer_version_is_reported_and_left_untouched() {
    let Some(env) = new_env().await else { return };
    let mut serve = env.serve_linux(json!({"minRunners": 1})).await;
    env.until_count("linux", "idle", 1).await;
    stop(&mut serve).await;
    let name = state_config_maps(&env.namespace).await.remove(0).metadata.name.unwrap();
    env.kubectl(&["patch", "configmap", &name, "-p", r#"{"data": {"version": "2"}}"#], "").await.unwrap();
    let before = (state_config_maps(&env.namespace).await, env.github.runners());

    let mut serve = start_ready(&mut replica(&env, "older")).await;
    assert_contains_all(&env.until_reason("linux", "InvalidPool").await, &["version 2", "left untouched"]);
    env.kubectl(&["delete", "runnerpool", "linux"], "").await.unwrap();
    serve.logs("cannot clean up after a deleted pool").await;
    stop(&mut serve).await;
    let credentials = env.path("credentials");
    let cleanup = ["cleanup", "--yes", "--credentials", credentials.to_str().unwrap()];
    assert_contains_all(&run(&env.namespace, &cleanup, "").await.unwrap_err(), &["version 2"]);
    assert_eq!((state_config_maps(&env.namespace).await, env.github.runners()), before);
    assert_eq!(env.pods().await.len(), 1);
}
