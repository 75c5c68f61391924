//! GitHub never assigns a job that was queued while the scale set's capacity was 0.

use super::prelude::*;

async fn set_drained(world: &World, drained: bool) {
    let annotations = json!({ "startline.dev/drain": drained.then_some("true") });
    world.edit_pool("linux", json!({ "metadata": { "annotations": annotations } })).await;
    world.advance(secs(5)).await;
}

async fn drained_pool_without_webhooks() -> World {
    let world = World::with_pool(json!({})).await;
    world
        .credentials
        .replace(&[("default", &[("github_token", crate::verification::simulation::test_cluster::TOKEN)])]);
    world.github.configure(|settings| settings.webhooks = false);
    set_drained(&world, true).await;
    world
}

#[tokio::test(start_paused = true)]
async fn jobs_queued_during_a_drain_run_afterwards_and_cost_few_extra_pods() {
    for (count, extra) in [(0, 1), (1, 2), (40, 8)] {
        let world = drained_pool_without_webhooks().await;
        world.node.set_pod_behavior(PodBehavior { start_delay: secs(20), ..PodBehavior::default() });
        let jobs = world.queue_jobs(count, || world.job().lasting(secs(30)));
        set_drained(&world, false).await;
        world.within(mins(4), "they run", || world.succeeded(&jobs)).await;
        world.settle(&jobs).await;
        world.advance(mins(5)).await;
        assert_eq!(world.pods_created(), count as u64 + extra);
        assert_eq!(world.repairs("linux", RepairKind::CountTooLow), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_drain_that_ends_while_no_controller_runs_is_noticed_and_a_later_restart_launches_nothing() {
    let world = drained_pool_without_webhooks().await;
    let job = world.github.queue(world.job());
    world.kill();
    set_drained(&world, false).await;
    world.start();
    world.settle(&[job]).await;

    let before = world.pods_created();
    for is_clean in [true, false] {
        if is_clean {
            world.stop().await
        } else {
            world.kill()
        }
        world.start();
        world.advance(mins(3)).await;
    }
    assert_eq!(world.pods_created(), before);
}

#[tokio::test(start_paused = true)]
async fn a_pool_that_is_full_of_older_idle_runners_replaces_one_to_find_a_lost_job() {
    let world = World::with_pool(json!({ "minRunners": 2, "maxRunners": 2 })).await;
    world.github.configure(|settings| settings.webhooks = false);
    world.advance(secs(40)).await;
    world.edit_pool("linux", json!({ "spec": { "idleTimeout": "banana" } })).await;
    world.advance(secs(5)).await;
    let job = world.github.queue(world.job());
    world.edit_pool("linux", json!({ "spec": { "idleTimeout": null } })).await;
    world.within(secs(30), "it runs", || world.succeeded(&[job])).await;
}
