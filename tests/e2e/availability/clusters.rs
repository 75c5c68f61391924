//! Two installations that serve one label at one GitHub.

use serde_json::json;
use startline::fakes::github::Hook;
use tokio::time::Instant;

use super::traffic::Stream;
use super::{Elsewhere, assert_says, installation, records, replica, run, start_ready, stop};
use crate::harness::until;
use crate::installation::{Installation, Serve, WEBHOOK_SECRET, job};

/// Both hear every webhook.
async fn east_and_west(site: &Installation, west: &Elsewhere) -> [Serve; 2] {
    let east_serve = start_ready(replica(site, "east").args(["--cluster", "east"])).await;
    let west_serve = start_ready(west.replica(site, "west").args(["--cluster", "west"])).await;
    for serve in [&east_serve, &west_serve] {
        site.github.add_hook(Hook::url(&serve.address("webhook"), WEBHOOK_SECRET, None).unwrap());
    }
    site.apply_pool("linux", json!({"idleTimeout": "2s"})).await;
    west.apply_pool(site, "linux", json!({"idleTimeout": "2s"})).await;
    site.until_ready("linux").await;
    west.until_reason("linux", "Ready").await;
    [east_serve, west_serve]
}

fn ran_in(site: &Installation, jobs: &[u64], scale_set: &str) -> usize {
    jobs.iter().filter(|job| site.github.job(**job).unwrap().scale_set.as_deref() == Some(scale_set)).count()
}

#[tokio::test]
async fn when_one_cluster_is_drained_or_stopped_the_other_runs_the_jobs_at_one_pod_each() {
    let Some(site) = installation().await else { return };
    // Longer than the test, so only an abandoned poll can change the capacity.
    site.github.switch(|github| github.poll_hold = super::seconds(50, 110));
    let west = Elsewhere::beside(&site).await;
    let [_east_serve, mut west_serve] = east_and_west(&site, &west).await;
    let capacity = |scale_set| site.github.scale_set(scale_set).unwrap().capacity;
    let stream = Stream::start(&site);
    for scale_set in ["linux-east", "linux-west"] {
        until("both clusters run jobs", async || ran_in(&site, &stream.flows(2).await, scale_set) > 0).await;
    }

    let drained = Instant::now();
    run(&site.namespace, &["drain"], "").await.unwrap();
    until("east offers nothing", async || capacity("linux-east") == Some(0)).await;
    println!("MEASURED the drained cluster offered nothing after {:.1?}", drained.elapsed());
    assert_eq!(ran_in(&site, &stream.flows(10).await, "linux-west"), 10);

    run(&site.namespace, &["drain", "--undo"], "").await.unwrap();
    until("east offers again", async || capacity("linux-east") == Some(100)).await;
    // A job that GitHub has assigned stays with its cluster, so the clean way to stop one is to drain it first.
    run(&west.namespace, &["drain", "--wait"], "").await.unwrap();
    stop(&mut west_serve).await;
    assert_eq!(ran_in(&site, &stream.flows(10).await, "linux-east"), 10);

    let jobs = stream.finish(&site, "one of two clusters is drained, then the other stopped").await as u64;
    let runners = site.github.ledger().registrations_made;
    assert!(runners * 10 < jobs * 11, "{runners} runners for {jobs} jobs");
}

#[tokio::test]
async fn when_one_cluster_dies_new_jobs_run_in_the_other() {
    let Some(site) = installation().await else { return };
    let west = Elsewhere::beside(&site).await;
    let [_east_serve, west_serve] = east_and_west(&site, &west).await;
    // What GitHub gives a poll that nobody reads any more, it takes back after this long.
    site.github.switch(|github| github.assignment_life = super::seconds(300, 20));
    drop(west_serve);
    let stream = Stream::start(&site);
    assert_eq!(ran_in(&site, &stream.flows(12).await, "linux-east"), 12);
    let jobs = stream.finish(&site, "one of two clusters dies").await as u64;
    let runners = site.github.ledger().registrations_made;
    assert!(runners * 10 < jobs * 11, "{runners} runners for {jobs} jobs");
}

#[tokio::test]
async fn a_second_installation_stands_by_harms_nothing_and_takes_over_when_the_session_frees() {
    let Some(site) = installation().await else { return };
    let mut first = start_ready(&mut replica(&site, "first")).await;
    site.apply_pool("linux", json!({"minRunners": 1, "labels": ["x64"]})).await;
    let running = site.queue(1, job("linux").held());
    site.until_running(&running).await;
    site.until_count("linux", "idle", 1).await;
    let state = || {
        let scale_set = site.github.scale_set("linux").unwrap();
        (scale_set.id, scale_set.labels, scale_set.session_owner, site.github.runners())
    };
    let before = state();

    let other = Elsewhere::beside(&site).await;
    let mut second = start_ready(&mut other.replica(&site, "second")).await;
    let spec = json!({"minRunners": 2, "labels": ["arm64"]});
    other.apply_pool(&site, "linux", spec.clone()).await;
    assert_says(&other.until_reason("linux", "Standby").await, &["--cluster"]);
    other.kubectl(&["delete", "runnerpool", "linux"], "").await;
    until("the standby's record is gone", async || records(&other.namespace).await.is_empty()).await;
    other.apply_pool(&site, "linux", spec).await;
    other.until_reason("linux", "Standby").await;
    assert_eq!(state(), before);

    stop(&mut first).await;
    other.until_reason("linux", "Ready").await;
    site.until_succeeded(&site.queue(2, job("arm64"))).await;
    site.finish(&running).await;
    second.assert_running();
}

#[tokio::test]
async fn a_pool_name_that_is_too_long_with_the_clusters_is_refused_with_the_limit() {
    let Some(site) = installation().await else { return };
    let _serve = start_ready(replica(&site, "only").args(["--cluster", &"c".repeat(58)])).await;
    site.apply_pool("linux", json!({})).await;
    assert_says(&site.until_reason("linux", "InvalidPool").await, &["1 to 63 characters"]);
    assert_eq!(site.github.scale_sets(), []);
}
