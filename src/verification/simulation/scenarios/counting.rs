//! Counting demand, also when GitHub's own count is wrong.

use std::time::Duration;

use super::prelude::*;
use crate::fakes::github::{BackEnd, Order};

#[tokio::test(start_paused = true)]
async fn when_another_job_takes_the_runner_the_first_still_gets_one() {
    let world = World::with_pool(json!({})).await;
    world.github.configure(|settings| settings.job_order = Order::Newest);
    let first = world.github.queue(world.job().held());
    world.advance(secs(1) / 2).await;
    let first_pod = world.pods("linux").remove(0);
    let second = world.github.queue(world.job().held());
    world.within(secs(10), "both run", || [first, second].map(|job| world.state(job)) == [JobState::Running; 2]).await;
    assert_eq!(world.runner_of(second), first_pod);

    world.github.finish(second);
    world.advance(secs(5)).await;
    assert_eq!((world.pods("linux"), world.pods_created()), (vec![world.runner_of(first)], 2));
}

#[tokio::test(start_paused = true)]
#[ignore = "slow; scripts/test runs it"]
async fn jobs_beyond_the_maximum_all_run_across_a_restart() {
    let world = World::with_pool(json!({ "maxRunners": 2 })).await;
    let jobs = world.queue_jobs(20, || world.job().lasting(mins(30)));
    world.advance(mins(140)).await;
    world.kill();
    world.start();
    world.within(mins(170), "all have run", || world.succeeded(&jobs)).await;
    world.settle(&jobs).await;
    assert_eq!(world.pods_created(), 20);
}

/// Pods created for 200 jobs of mixed length, some in a burst and some in a stream.
async fn pods_under_skew(webhook_delay: Delay, message_delay: Delay) -> u64 {
    let world = World::with_pool(json!({})).await;
    world
        .github
        .configure(|settings| (settings.webhook_delay, settings.message_delay) = (webhook_delay, message_delay));
    let job = || world.job().lasting(secs([1, 5, 20, 90][fastrand::usize(..4)]));
    let mut jobs = world.queue_jobs(50, job);
    for _ in 0..150 {
        world.advance(Duration::from_millis(fastrand::u64(..4000))).await;
        jobs.push(world.github.queue(job()));
    }
    world.settle(&jobs).await;
    world.advance(mins(2)).await;
    world.pods_created()
}

#[tokio::test(start_paused = true)]
#[ignore = "slow; scripts/test runs it"]
async fn jobs_that_both_sources_report_up_to_thirty_seconds_apart_get_one_pod_each() {
    let (none, late, varying) = (Delay::NONE, Delay::of(secs(30)), Delay::between(secs(0), secs(30)));
    let mut pods = Vec::new();
    for (webhooks, messages) in [(late, none), (none, late), (varying, none), (none, varying), (varying, varying)] {
        pods.push(pods_under_skew(webhooks, messages).await);
    }
    eprintln!("pods for 200 jobs: {pods:?}");
    assert!(pods.iter().all(|pods| *pods <= 208), "{pods:?}");
}

#[tokio::test(start_paused = true)]
async fn the_debounce_delays_neither_a_lone_job_nor_a_stream() {
    let world = World::with_pool(json!({})).await;
    world.advance(secs(3)).await;
    world.github.queue(world.job().held());
    world.advance(Duration::from_millis(2)).await;
    assert_eq!(world.pods_created(), 1);

    for sent in 2..=90 {
        world.github.queue(world.job().held());
        world.advance(Duration::from_millis(20)).await;
        assert!(world.pods_created() + 4 >= sent, "{} pods for {sent} jobs", world.pods_created());
    }
}

#[tokio::test(start_paused = true)]
async fn a_count_stuck_high_is_discounted_and_a_real_job_still_starts_at_once() {
    let world = World::with_pool(json!({ "maxRunners": 15 })).await;
    world.github.configure(|settings| settings.assigned_overcount = 15);
    let first = world.github.queue(world.job());
    world.stop().await;
    world.start();
    world.advance(mins(10)).await;
    assert!(world.succeeded(&[first]));
    assert!(world.repairs("linux", RepairKind::CountTooHigh) >= 1);
    assert!(world.pods("linux").len() <= 1, "only a canary may be left");

    world.github.configure(|settings| settings.webhooks = false);
    let real = world.github.queue(world.job());
    world.within(secs(10), "the real job runs", || world.succeeded(&[real])).await;
    let before = world.pods_created();
    world.advance(mins(30)).await;
    assert!((6..=8).contains(&(world.pods_created() - before)), "canaries should be at most five minutes apart");
}

#[tokio::test(start_paused = true)]
async fn a_job_that_the_count_leaves_out_gets_a_runner_and_the_disagreement_is_counted() {
    let world = World::with_pool(json!({})).await;
    world.github.configure(|settings| settings.unannounced_assignments = 1.0);
    world.node.set_pod_behavior(PodBehavior { start_delay: secs(50), ..PodBehavior::default() });
    let job = world.github.queue(world.job());
    world.settle(&[job]).await;
    assert_eq!((world.pods_created(), world.repairs("linux", RepairKind::CountTooLow)), (1, 1));
}

#[tokio::test(start_paused = true)]
async fn an_assignment_beside_a_count_of_zero_gets_a_runner_without_any_webhook() {
    let world = World::with_pool(json!({})).await;
    world.github.configure(|settings| (settings.webhooks, settings.zero_beside_assignment) = (false, 1.0));
    let job = world.github.queue(world.job());
    world.within(secs(10), "the job runs", || world.succeeded(&[job])).await;
    assert_eq!(world.repairs("linux", RepairKind::CountTooLow), 1);
}

#[tokio::test(start_paused = true)]
async fn a_job_whose_runner_died_does_not_use_up_the_capacity_for_ten_minutes() {
    let world = World::with_pool(json!({ "maxRunners": 1 })).await;
    world.github.set_next_runner_behaviors([RunnerBehavior::DiesBusy]);
    world.github.queue(world.job().held());
    let next = world.github.queue(world.job());
    world.within(secs(30), "the next job runs", || world.succeeded(&[next])).await;
    world.settle(&[next]).await;
}

#[tokio::test(start_paused = true)]
async fn a_stream_of_short_jobs_does_not_hide_a_job_whose_runner_died() {
    let world = World::with_pool(json!({ "maxRunners": 5 })).await;
    // With this delay, each job's start arrives by webhook before the scale set's count includes it.
    world.github.configure(|settings| settings.message_delay = Delay::of(secs(1) / 5));
    world.github.set_next_runner_behaviors([RunnerBehavior::DiesBusy]);
    world.queue_jobs(100, || world.job().lasting(secs(3)));
    let capacity = || world.github.scale_set("linux").unwrap().capacity;
    world.within(secs(30), "its slot is offered again", || capacity() == Some(6)).await;
    for _ in 0..20 {
        world.advance(secs(1)).await;
        assert_eq!(capacity(), Some(6));
    }
}

#[tokio::test(start_paused = true)]
async fn a_job_is_not_held_back_by_a_dead_runner_that_a_count_of_zero_hides() {
    let world = World::new();
    world.github.set_next_runner_behaviors([RunnerBehavior::DiesBusy]);
    world.serve(&[("linux", json!({ "maxRunners": 1, "minRunners": 1 }))]).await;
    world.advance(secs(5)).await;
    world.github.configure(|settings| settings.zero_beside_assignment = 1.0);
    world.github.queue(world.job().held());
    world.advance(mins(1)).await;
    world.github.configure(|settings| settings.zero_beside_assignment = 0.0);
    assert_eq!(world.github.scale_set("linux").unwrap().capacity, Some(1), "the count should hide the dead runner");

    let next = world.github.queue(world.job());
    world.within(mins(4), "the next job runs", || world.succeeded(&[next])).await;
}

#[tokio::test(start_paused = true)]
async fn runners_that_an_administrator_removed_hide_no_assigned_job_when_they_are_retired() {
    let world = World::new();
    world.github.configure(|settings| settings.webhooks = false);
    world.github.set_next_runner_behaviors([RunnerBehavior::RemovedByAdministrator(secs(40)); 3]);
    world.serve(&[("linux", json!({ "minRunners": 3, "idleTimeout": "1s" }))]).await;
    world.within(secs(50), "they are registered", || world.github.runners().len() == 3).await;
    world.within(secs(50), "they are removed", || world.github.runners().is_empty()).await;
    world.edit_pool("linux", json!({ "spec": { "minRunners": 0 } })).await;
    world.advance(secs(5)).await;

    let jobs = world.queue_jobs(3, || world.job().lasting(secs(1)));
    world.within(secs(15), "the jobs run", || world.succeeded(&jobs)).await;
}

#[tokio::test(start_paused = true)]
async fn an_acquired_job_gets_a_runner_though_github_neither_announces_nor_counts_it() {
    let world = World::new();
    world.github.configure(|settings| {
        (settings.back_end, settings.webhooks, settings.unannounced_assignments) = (BackEnd::Acquire, false, 1.0);
    });
    world.serve(&[("linux", json!({}))]).await;
    let job = world.github.queue(world.job());
    world.within(secs(10), "the job runs", || world.succeeded(&[job])).await;
    world.advance(mins(5)).await;
    assert_eq!(world.pods_created(), 1);
}
