//! Two installations that serve the same runner label on the same GitHub.

use serde_json::json;
use startline::fakes::github::Hook;
use tokio::time::Instant;

use super::traffic::JobStream;
use super::{OtherCluster, assert_contains_all, new_env, replica, run, start_ready, state_config_maps, stop};
use crate::harness::until;
use crate::test_env::{Serve, TestEnv, WEBHOOK_SECRET, job};

/// Starts a controller in each cluster. Both receive every webhook.
async fn east_and_west(env: &TestEnv, west: &OtherCluster) -> [Serve; 2] {
    let east_serve = start_ready(replica(env, "east").args(["--cluster", "east"])).await;
    let west_serve = start_ready(west.replica(env, "west").args(["--cluster", "west"])).await;
    for serve in [&east_serve, &west_serve] {
        env.github.add_hook(Hook::url(&serve.address("webhook"), WEBHOOK_SECRET, None).unwrap());
    }
    env.apply_pool("linux", json!({"idleTimeout": "2s"})).await;
    west.apply_pool(env, "linux", json!({"idleTimeout": "2s"})).await;
    env.until_ready("linux").await;
    west.until_reason("linux", "Ready").await;
    [east_serve, west_serve]
}

fn ran_in(env: &TestEnv, jobs: &[u64], scale_set: &str) -> usize {
    jobs.iter().filter(|job| env.github.job(**job).unwrap().scale_set.as_deref() == Some(scale_set)).count()
}

#[tokio::test]
async fn when_one_cluster_is_drained_or_stopped_the_other_runs_the_jobs_at_one_pod_each() {
    let Some(env) = new_env().await else { return };
    // Polls last longer than the test, so GitHub sees a new capacity only if the controller cancels its poll.
    env.github.configure(|github| github.poll_hold = super::seconds(50, 110));
    let west = OtherCluster::beside(&env).await;
    let [_east_serve, mut west_serve] = east_and_west(&env, &west).await;
    let capacity = |scale_set| env.github.scale_set(scale_set).unwrap().capacity;
    let stream = JobStream::start(&env);
    for scale_set in ["linux-east", "linux-west"] {
        until("both clusters run jobs", async || ran_in(&env, &stream.next_started(2).await, scale_set) > 0).await;
    }

    let drained = Instant::now();
    run(&env.namespace, &["drain"], "").await.unwrap();
    until("east advertises no capacity", async || capacity("linux-east") == Some(0)).await;
    println!("MEASURED the drained cluster advertised no capacity after {:.1?}", drained.elapsed());
    assert_eq!(ran_in(&env, &stream.next_started(10).await, "linux-west"), 10);

    run(&env.namespace, &["drain", "--undo"], "").await.unwrap();
    until("east advertises capacity again", async || capacity("linux-east") == Some(100)).await;
    // A job that GitHub has assigned stays with its cluster, so the clean way to stop one is to drain it first.
    run(&west.namespace, &["drain", "--wait"], "").await.unwrap();
    stop(&mut west_serve).await;
    assert_eq!(ran_in(&env, &stream.next_started(10).await, "linux-east"), 10);

    let jobs = stream.finish(&env, "one of two clusters is drained, then the other stopped").await as u64;
    let runners = env.github.stats().registrations_made;
    assert!(runners * 10 < jobs * 11, "{runners} runners for {jobs} jobs");
}

#[tokio::test]
async fn when_one_cluster_dies_new_jobs_run_in_the_other() {
    let Some(env) = new_env().await else { return };
    let west = OtherCluster::beside(&env).await;
    let [_east_serve, west_serve] = east_and_west(&env, &west).await;
    // GitHub may assign jobs to the dead controller's open poll. It takes them back after this long.
    env.github.configure(|github| github.assignment_timeout = super::seconds(300, 20));
    drop(west_serve);
    let stream = JobStream::start(&env);
    assert_eq!(ran_in(&env, &stream.next_started(12).await, "linux-east"), 12);
    let jobs = stream.finish(&env, "one of two clusters dies").await as u64;
    let runners = env.github.stats().registrations_made;
    assert!(runners * 10 < jobs * 11, "{runners} runners for {jobs} jobs");
}

#[tokio::test]
async fn a_second_installation_stands_by_harms_nothing_and_takes_over_when_the_session_frees() {
    let Some(env) = new_env().await else { return };
    let mut first = start_ready(&mut replica(&env, "first")).await;
    env.apply_pool("linux", json!({"minRunners": 1, "labels": ["x64"]})).await;
    let running = env.queue(1, job("linux").held());
    env.until_running(&running).await;
    env.until_count("linux", "idle", 1).await;
    let state = || {
        let scale_set = env.github.scale_set("linux").unwrap();
        (scale_set.id, scale_set.labels, scale_set.session_owner, env.github.runners())
    };
    let before = state();

    let other = OtherCluster::beside(&env).await;
    let mut second = start_ready(&mut other.replica(&env, "second")).await;
    let spec = json!({"minRunners": 2, "labels": ["arm64"]});
    other.apply_pool(&env, "linux", spec.clone()).await;
    assert_contains_all(&other.until_reason("linux", "Standby").await, &["--cluster"]);
    other.kubectl(&["delete", "runnerpool", "linux"], "").await;
    until("the standby's state ConfigMap is gone", async || state_config_maps(&other.namespace).await.is_empty()).await;
    other.apply_pool(&env, "linux", spec).await;
    other.until_reason("linux", "Standby").await;
    assert_eq!(state(), before);

    stop(&mut first).await;
    other.until_reason("linux", "Ready").await;
    env.until_succeeded(&env.queue(2, job("arm64"))).await;
    env.finish(&running).await;
    second.assert_running();
}

#[tokio::test]
async fn a_pool_name_too_long_for_the_cluster_suffix_is_rejected_with_the_limit() {
    let Some(env) = new_env().await else { return };
    let _serve = start_ready(replica(&env, "only").args(["--cluster", &"c".repeat(58)])).await;
    env.apply_pool("linux", json!({})).await;
    assert_contains_all(&env.until_reason("linux", "InvalidPool").await, &["1 to 63 characters"]);
    assert_eq!(env.github.scale_sets(), []);
}
