//! The overall health that heads `status` and the dashboard, and the agreement of the dashboard's counts with its lists.

use super::*;
use crate::console::report::{Health, Level};

async fn health(world: &World) -> Health {
    get::<Status>(world, "/api/status").await.health
}

async fn problems(world: &World) -> Vec<(Level, Reason, usize)> {
    health(world).await.problems.iter().map(|it| (it.level, it.verdict.reason, it.pools.len())).collect()
}

#[tokio::test(start_paused = true)]
async fn a_ready_pool_whose_job_has_no_node_is_not_well() {
    let world = World::with_pool(json!({})).await;
    assert_eq!(health(&world).await.headline, "all is well: the pool is taking jobs");
    world.node.set_pod_behavior(PodBehavior { schedule_delay: secs(20), ..PodBehavior::default() });
    world.github.queue(world.job());
    world.advance(secs(10)).await;
    assert_eq!(problems(&world).await, [(Level::Warning, Reason::Unschedulable, 1)]);
    world.advance(secs(30)).await;
    assert_eq!(health(&world).await.level, Level::Good);
}

#[tokio::test(start_paused = true)]
async fn a_job_with_no_node_is_reported_also_while_an_older_one_is_starting() {
    let world = World::with_pool(json!({})).await;
    for delay in [secs(0), mins(1)] {
        world.node.set_pod_behavior(PodBehavior {
            schedule_delay: delay,
            start_delay: mins(1),
            ..PodBehavior::default()
        });
        world.github.queue(world.job());
        world.advance(secs(5)).await;
    }
    assert_eq!(pool_status(&world, "linux").await.unwrap().verdict.reason, Reason::RunnerStarting);
    assert_eq!(problems(&world).await, [(Level::Warning, Reason::Unschedulable, 1)]);
}

#[tokio::test(start_paused = true)]
async fn pools_with_one_fault_share_an_entry_and_the_worst_comes_first() {
    let world = World::with_pool(json!({"maxRunners": 1})).await;
    for name in ["a", "b", "c"] {
        world.create_pool(name, json!({"minRunners": 5, "maxRunners": 1})).await;
    }
    world.queue_jobs(2, || world.job().held());
    world.advance(secs(20)).await;
    assert_eq!(health(&world).await.headline, "3 of 4 pools are not ready");
    assert_eq!(
        problems(&world).await,
        [(Level::Critical, Reason::InvalidPool, 3), (Level::Warning, Reason::PoolFull, 1)]
    );
}

#[tokio::test(start_paused = true)]
async fn jobs_that_match_no_pool_are_a_problem_unless_they_are_for_githubs_runners() {
    let world = World::with_pool(json!({})).await;
    world.github.queue(Job::new("acme/web", &["ubuntu-24.04"]));
    world.advance(secs(30)).await;
    assert_eq!(problems(&world).await, []);
    world.queue_jobs(2, || Job::new("acme/web", &["linx"]));
    world.advance(secs(30)).await;
    assert_contains(&health(&world).await.problems[0].verdict.message, &["no pool will run 2 queued jobs", "linx"]);
}

#[tokio::test(start_paused = true)]
async fn lost_webhooks_are_a_warning_whose_end_is_shown_for_a_while() {
    let world = World::with_pool(json!({})).await;
    world.github.configure(|settings| settings.webhook_loss = 1.0);
    world.queue_jobs(4, || world.job());
    world.advance(secs(50)).await;
    assert_eq!(problems(&world).await, [(Level::Warning, Reason::WebhooksMissed, 1)]);
    world.advance(mins(2)).await;
    assert_eq!(problems(&world).await, [(Level::Warning, Reason::WebhooksMissed, 1)], "no delivery has come since");
    world.github.configure(|settings| settings.webhook_loss = 0.0);
    world.github.queue(world.job());
    world.advance(secs(10)).await;
    assert_eq!(problems(&world).await, [(Level::Good, Reason::WebhooksMissed, 1)]);
    world.advance(mins(15)).await;
    assert_eq!(problems(&world).await, []);
}

#[tokio::test(start_paused = true)]
async fn deliveries_that_cross_on_warm_runners_are_not_lost_ones() {
    let world = World::with_pool(json!({"minRunners": 20})).await;
    world.github.configure(|settings| settings.webhook_delay = Delay::between(secs(0), secs(5)));
    world.advance(secs(20)).await;
    world.queue_jobs(20, || world.job().lasting(secs(20)));
    world.advance(secs(90)).await;
    assert_eq!(problems(&world).await, []);
}

#[tokio::test(start_paused = true)]
async fn counts_and_lists_agree_at_every_moment() {
    let (world, mut random) = (World::with_pool(json!({"maxRunners": 6})).await, fastrand::Rng::with_seed(21));
    let mut seen = 0;
    for _ in 0..300 {
        if random.u8(..3) == 0 {
            world.github.queue(world.job().lasting(Duration::from_millis(random.u64(200..3000))));
        }
        world.advance(Duration::from_millis(random.u64(20..400))).await;
        let activity: Value = get(&world, "/api/activity").await;
        let (pool, runners) = (&activity["pools"][0], activity["runners"]["items"].as_array().unwrap());
        for state in ["starting", "idle", "busy"] {
            assert_eq!(pool[state], runners.iter().filter(|it| it["state"] == state).count(), "{activity:#}");
        }
        let waiting = pool["waiting"].as_u64().unwrap() + activity["uncounted"].as_u64().unwrap();
        assert_eq!(activity["jobs"]["total"], waiting, "{activity:#}");
        seen += waiting;
    }
    assert!(seen > 100, "{seen}");
}
