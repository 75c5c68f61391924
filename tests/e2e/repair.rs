//! No job is stranded and none is killed, on a real control plane. The simulation covers what takes minutes.

use std::time::Duration;

use kube::ResourceExt;
use serde_json::json;
use startline::fakes::github::{Delay, Effect, Fault, Operation};
use startline::fakes::node::{Outcome, PodBehavior};

use crate::harness::until;
use crate::installation::{Installation, job};

#[tokio::test]
async fn a_pod_that_waits_for_a_node_outlives_empty_polls_and_a_dip_in_the_count() {
    let Some(site) = Installation::new().await else { return };
    site.github.switch(|github| github.poll_hold = Duration::from_secs(1));
    site.node.set_room(false).await;
    let _serve = site.serve().await;
    site.apply_pool("linux", json!({"idleTimeout": "0s"})).await;
    let first = site.queue(1, job("linux"));
    site.until_count("linux", "waiting", 1).await;
    let pod = site.until_pods(1).await[0].name_any();

    // With no webhook, this is all that a dip looks like.
    site.github.cancel(first[0]);
    site.until_count("linux", "waiting", 0).await;
    let polls = || site.github.ledger().calls_to(Operation::Poll);
    let so_far = polls();
    until("three more polls were empty", async || polls() > so_far + 3).await;
    let second = site.queue(1, job("linux"));
    site.node.set_room(true).await;

    site.until_succeeded(&second).await;
    assert_eq!(site.github.job(second[0]).unwrap().runner, Some(pod));
    site.assert_nothing_left().await;
}

#[tokio::test]
async fn failed_runners_free_their_slots_are_counted_and_the_pool_heals() {
    let Some(site) = Installation::new().await else { return };
    site.node.set_pod_behavior(Outcome::Exits(1));
    let serve = site.serve_linux(json!({"maxRunners": 2})).await;
    let failures = async || serve.metric(r#"startline_repairs_total{pool="linux",reason="runner_failed"}"#).await;
    assert_eq!(failures().await, Some(0.0));

    let jobs = site.queue(3, job("linux"));

    let message = site.until_reason("linux", "RunnersFailing").await;
    assert!(message.contains("code 1"), "{message}");
    until("as many have failed as the pool has slots", async || failures().await >= Some(2.0)).await;
    site.node.set_pod_behavior(PodBehavior::default());
    site.until_succeeded(&jobs).await;
    site.until_ready("linux").await;
    site.assert_nothing_left().await;
}

#[tokio::test]
async fn a_scale_down_that_races_an_assignment_loses_and_the_job_finishes() {
    let Some(site) = Installation::new().await else { return };
    let _serve = site.serve_auditing_often().await;
    site.apply_pool("linux", json!({"minRunners": 1})).await;
    site.until_count("linux", "idle", 1).await;
    // There is no webhook, and neither the scale set nor the audit can tell the controller that its idle runner is busy now.
    site.github.switch(|github| github.hold_messages = true);
    for listing in [Operation::ListRunners, Operation::FindAgents] {
        site.github.inject(Fault::on(listing, Effect::Status(503)));
    }
    let jobs = site.queue(1, job("linux").held());
    site.until_running(&jobs).await;
    // A controller that did not wait for GitHub's refusal would have time to delete the pod.
    site.github.switch(|github| github.latency = Delay::of(Duration::from_secs(2)));

    site.apply_pool("linux", json!({"minRunners": 0, "idleTimeout": "0s"})).await;

    site.until_count("linux", "busy", 1).await;
    assert!(site.github.ledger().calls_to(Operation::DeleteAgent) > 0, "the scale-down was never tried");
    site.github.switch(|github| github.latency = Delay::NONE);
    site.github.clear_faults();
    site.finish(&jobs).await;
    site.assert_nothing_left().await;
}

#[tokio::test]
async fn a_quotas_refusal_is_quoted_costs_no_registration_and_heals_when_it_is_raised() {
    let Some(site) = Installation::new().await else { return };
    site.namespace.set_quota("runners", json!({"pods": "0"})).await;
    let _serve = site.serve_linux(json!({})).await;

    let jobs = site.queue(4, job("linux"));

    let message = site.until_reason("linux", "PodRefused").await;
    assert!(message.contains("exceeded quota: runners") && message.contains("Fix: raise"), "{message}");
    assert_eq!(site.github.ledger().registrations_made, 0);
    site.namespace.set_quota("runners", json!({"pods": "10"})).await;
    site.until_succeeded(&jobs).await;
    site.until_ready("linux").await;
    site.assert_nothing_left().await;
}

#[tokio::test]
async fn after_kill_9_in_a_burst_the_next_start_runs_every_job_and_leaves_nothing() {
    let Some(site) = Installation::new().await else { return };
    let serve = site.serve_linux(json!({"idleTimeout": "1s"})).await;
    let running = site.queue(3, job("linux").held());
    site.until_running(&running).await;
    // So the kill finds launches at every stage: some done, some registered unawares, some not yet registered.
    site.github.inject(Fault::on(Operation::GenerateJitConfig, Effect::AnswerHangs).times(3));
    site.github.switch(|github| github.latency = Delay::between(Duration::ZERO, Duration::from_millis(500)));
    let burst = site.queue(30, job("linux"));
    until("the burst is under way", async || site.github.ledger().registrations_made >= 10).await;

    drop(serve);

    site.github.switch(|github| github.latency = Delay::NONE);
    let next = site.serve_auditing_often().await;
    site.deliver_to(&next);
    site.until_succeeded(&burst).await;
    site.finish(&running).await;
    site.assert_nothing_left().await;
    let unfinished = next.metric(r#"startline_repairs_total{pool="linux",reason="missing_secret"}"#).await;
    assert!(unfinished >= Some(3.0), "{unfinished:?}");
}

#[tokio::test]
async fn metrics_show_the_last_poll_and_a_lost_webhook() {
    let Some(site) = Installation::new().await else { return };
    site.github.switch(|github| (github.webhooks, github.poll_hold) = (false, Duration::from_secs(1)));
    let started = jiff::Timestamp::now().as_second() as f64;
    let mut serve = site.serve_linux(json!({})).await;
    let last_poll = async || serve.metric(r#"startline_last_poll_timestamp_seconds{pool="linux"}"#).await;
    until("a poll was answered", async || last_poll().await >= Some(started)).await;
    let earlier = last_poll().await;

    site.node.set_room(false).await;
    let jobs = site.queue(1, job("linux"));
    site.until_pods(1).await;
    site.github.switch(|github| github.webhooks = true);
    site.node.set_room(true).await;
    site.until_succeeded(&jobs).await;

    let missed = r#"startline_repairs_total{pool="linux",reason="missed_webhook"}"#;
    until("the lost webhook is counted", async || serve.metric(missed).await == Some(1.0)).await;
    until("a later poll is shown", async || last_poll().await > earlier).await;
    serve.logs(r#""reason":"missed_webhook""#).await;
}
