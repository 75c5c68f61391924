//! Which pool counts a job.

use super::prelude::*;
use crate::fakes::github::{Group, Order};

#[tokio::test(start_paused = true)]
async fn a_job_needs_all_its_labels_in_any_letter_case() {
    let world = World::with_pool(json!({ "labels": ["self-hosted", "Linux", "gpu"] })).await;
    world.github.configure(|settings| settings.hold_messages = true);
    let unmatched = world.github.queue(Job::new("acme/web", &["self-hosted", "arm64"]));
    world.github.queue(Job::new("rival/web", &["gpu"]));
    world.deliver("queued", json!({ "id": 1, "labels": [] })).await;
    world.advance(secs(5)).await;
    assert_eq!(world.pods_created(), 0);

    let matched = world.github.queue(Job::new("ACME/web", &["GPU", "linux"]));
    world.within(secs(5), "the job runs", || world.succeeded(&[matched])).await;
    assert_eq!((world.pods_created(), world.state(unmatched)), (1, JobState::Queued));
}

#[tokio::test(start_paused = true)]
async fn a_job_that_names_only_its_group_runs_in_that_group() {
    let world = World::new();
    world.github.set_group(Group::named("web").only(&["acme/web"]));
    world.github.set_group(Group::named("data").only(&["acme/data"]));
    let in_group = |group| json!({ "labels": ["x64"], "github": { "runnerGroup": group } });
    world.serve(&[("a", in_group("data")), ("b", in_group("web"))]).await;

    let job = world.github.queue(Job::new("acme/web", &[]).in_group("web"));
    world.settle(&[job]).await;
    assert_eq!((world.github.job(job).unwrap().scale_set.as_deref(), world.pods_created()), (Some("b"), 1));
}

#[tokio::test(start_paused = true)]
#[ignore = "slow; scripts/test runs it"]
async fn jobs_of_a_repository_outside_the_group_get_only_canaries_until_access_is_granted() {
    let world = World::new();
    world.github.set_group(Group::named("web").only(&["acme/web"]));
    world.serve(&[("linux", json!({ "github": { "runnerGroup": "web" } }))]).await;
    let excluded = world.queue_jobs(5, || Job::new("acme/data", &["linux"]));
    world.advance(mins(30)).await;
    assert_eq!(world.repairs("linux", RepairKind::JobRefuted), 5);
    assert!(world.pods_created() <= 5 + 6, "{} pods", world.pods_created());

    world.github.set_group(Group::named("web").only(&["acme/web", "acme/data"]));
    world.within(secs(70), "they run", || world.succeeded(&excluded)).await;
}

#[tokio::test(start_paused = true)]
async fn of_overlapping_pools_the_narrowest_counts_a_job_and_passes_on_what_it_has_no_room_for() {
    let world = World::new();
    world
        .serve(&[
            ("big", json!({ "labels": ["x64", "gpu"] })),
            ("small", json!({ "labels": ["x64"], "maxRunners": 2 })),
        ])
        .await;
    for id in 1..=3 {
        world.deliver("queued", json!({ "id": id, "labels": ["x64"] })).await;
    }
    world.advance(secs(1)).await;
    assert_eq!((world.pods("small").len(), world.pods("big").len()), (2, 1));
}

#[tokio::test(start_paused = true)]
async fn an_assignment_overrides_the_guess_among_overlapping_pools() {
    for (webhook_delay, message_delay, most_pods) in [(secs(5), secs(0), 10), (secs(0), secs(5), 20)] {
        let world = World::new();
        world.github.configure(|settings| settings.scale_set_order = Order::Oldest);
        world.serve(&[("big", json!({ "labels": ["x64", "gpu"] }))]).await;
        world.create_pool("small", json!({ "labels": ["x64"] })).await;
        world.advance(secs(5)).await;
        world.node.set_pod_behavior(PodBehavior { start_delay: secs(20), ..PodBehavior::default() });
        world.github.configure(|settings| {
            (settings.webhook_delay, settings.message_delay) = (Delay::of(webhook_delay), Delay::of(message_delay))
        });

        let jobs = world.queue_jobs(10, || Job::new("acme/web", &["x64"]));
        world.advance(secs(15)).await;
        assert_eq!((world.status("big").waiting, world.status("small").waiting), (10, 0));
        world.settle(&jobs).await;
        assert!(world.pods_created() <= most_pods, "{} pods", world.pods_created());
    }
}

#[tokio::test(start_paused = true)]
async fn a_job_that_came_before_its_pool_is_counted_when_the_pool_appears() {
    let world = World::with_pool(json!({})).await;
    world.deliver("queued", json!({ "id": 1, "labels": ["arm"] })).await;
    world.create_pool("arm", json!({})).await;
    world.within(secs(5), "a runner is launched", || world.pods("arm").len() == 1).await;
}
