//! Events that are lost, repeated or out of order.

use axum::http::StatusCode;

use super::prelude::*;
use crate::{
    fakes::cluster::Resource,
    verification::simulation::test_cluster::{CONTROLLER, TOKEN},
};

#[tokio::test(start_paused = true)]
async fn an_ordinary_job_costs_four_writes_and_one_call_to_github() {
    let world = World::with_pool(json!({})).await;
    world.advance(secs(1)).await;
    let before = world.github.stats();
    let job = world.github.queue(world.job().lasting(secs(5)));
    world.settle(&[job]).await;

    let after = world.github.stats();
    let calls = after.calls.iter().map(|(operation, count)| (*operation, count - before.calls_to(*operation)));
    let own: Vec<_> = calls
        .filter(|(operation, count)| *count > 0 && !matches!(operation, Operation::Poll | Operation::Acknowledge))
        .collect();
    assert_eq!(own, [(Operation::GenerateJitConfig, 1)]);
    use crate::fakes::cluster::Verb::{Create, Delete, Patch};
    let writes = |resource| [Create, Patch, Delete].map(|verb| world.cluster.writes(CONTROLLER, verb, resource));
    assert_eq!((writes(Resource::Pods), writes(Resource::Secrets)), ([1, 1, 1], [1, 0, 0]));
}

#[tokio::test(start_paused = true)]
async fn a_lost_queued_event_does_not_strand_a_quiet_pool() {
    let world = World::with_pool(json!({ "maxRunners": 200 })).await;
    world.github.configure(|settings| settings.webhook_loss = 1.0);
    let job = world.github.queue(world.job());
    world.within(secs(60), "a runner is requested", || world.pods_created() == 1).await;
    world.within(secs(60), "the repair is counted", || world.repairs("linux", RepairKind::MissedWebhook) == 1).await;

    let rerun = world.github.rerun(job).unwrap();
    world.settle(&[rerun]).await;
    let matrix = world.queue_jobs(150, || world.job().in_run(7));
    world.settle(&matrix).await;
    assert_eq!(world.pods_created(), 152);
}

#[tokio::test(start_paused = true)]
async fn a_partial_rerun_starts_one_runner_in_whatever_order_its_events_come() {
    for place in 0..=5 {
        let world = World::with_pool(json!({})).await;
        world.deliver("completed", json!({ "id": 101, "conclusion": "success" })).await;
        let mut burst: Vec<_> = (101..=105).map(|id| ("completed", id)).collect();
        burst.insert(place, ("queued", 200));
        for (action, id) in burst.iter().chain(burst.iter().rev()) {
            assert_eq!(world.deliver(action, json!({ "id": id })).await, StatusCode::ACCEPTED);
        }
        world.advance(secs(20)).await;
        assert_eq!(world.pods_created(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn approval_events_in_any_order_end_with_one_runner() {
    for order in [["queued", "waiting", "queued"], ["queued", "queued", "waiting"], ["waiting", "queued", "queued"]] {
        let world = World::with_pool(json!({})).await;
        world.github.configure(|settings| (settings.webhooks, settings.hold_messages) = (false, true));
        let job = world.github.queue(world.job());
        for action in order {
            world.deliver(action, json!({ "id": job })).await;
        }
        world.within(secs(10), "the job runs", || world.succeeded(&[job])).await;
        world.advance(secs(60)).await;
        assert_eq!(world.pods_created(), 1, "{order:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn conflicting_events_that_github_cannot_resolve_count_as_a_waiting_job() {
    let world = World::with_pool(json!({})).await;
    world.github.inject(Fault::on(Operation::GetJob, Effect::Status(403)));
    world.deliver("waiting", json!({ "id": 5 })).await;
    world.deliver("queued", json!({ "id": 5 })).await;
    world.within(secs(5), "a runner is launched", || world.pods_created() == 1).await;
}

#[tokio::test(start_paused = true)]
async fn a_missed_completion_leaves_no_demand_in_a_pool_that_is_always_full() {
    let world = World::with_pool(json!({ "maxRunners": 2 })).await;
    world.github.queue(world.job().held());
    let job = world.github.queue(world.job().lasting(secs(3)));
    world.github.queue(world.job().held());
    world.advance(secs(1) / 10).await;
    world.github.configure(|settings| settings.webhook_loss = 1.0);

    world.advance(secs(60)).await;
    assert!(world.succeeded(&[job]));
    assert_eq!((world.status("linux").waiting, world.status("linux").busy), (0, 2));
    assert_eq!(world.repairs("linux", RepairKind::StaleJob), 3);
    world.deliver("queued", json!({ "id": job })).await;
    world.advance(secs(10)).await;
    assert_eq!((world.status("linux").waiting, world.pods_created()), (0, 3));
}

#[tokio::test(start_paused = true)]
async fn a_missed_cancellation_is_found_by_asking_github() {
    let world = World::with_pool(json!({})).await;
    world.node.set_schedulable(false).await;
    let job = world.github.queue(world.job());
    world.advance(secs(2)).await;
    world.github.configure(|settings| settings.webhook_loss = 1.0);
    world.github.cancel(job);
    world.within(secs(60), "the demand goes", || world.repairs("linux", RepairKind::StaleJob) == 1).await;
    world.within(mins(3), "the pending pod goes", || world.leftovers().is_empty()).await;
}

#[tokio::test(start_paused = true)]
#[ignore = "slow; scripts/test runs it"]
async fn a_gated_job_holds_no_pod_and_runs_when_approved_days_later() {
    for first_event_is_lost in [false, true] {
        let world = World::with_pool(json!({})).await;
        world.github.configure(|settings| settings.webhooks = !first_event_is_lost);
        let gated = world.github.queue(world.job().in_run(9).gated());
        world.github.configure(|settings| settings.webhooks = true);
        let ungated = world.github.queue(world.job().in_run(9));
        world.within(secs(10), "the ungated job runs", || world.succeeded(&[ungated])).await;

        // Stopping the controller makes the days cheap to simulate, and also makes it forget the job.
        world.advance(mins(20)).await;
        assert_eq!((world.pods_created(), world.leftovers()), (1, vec![]));
        world.stop().await;
        tokio::time::sleep(mins(3 * 24 * 60)).await;
        world.start();
        world.advance(secs(30)).await;
        world.github.approve(gated);
        world.within(secs(10), "the approved job runs", || world.succeeded(&[gated])).await;
        assert_eq!(world.pods_created(), 2);
    }
}

#[tokio::test(start_paused = true)]
async fn without_a_secret_deliveries_are_refused_and_with_two_either_is_accepted() {
    let world = World::with_pool(json!({})).await;
    let set_secrets =
        |secrets| world.credentials.replace(&[("default", &[("github_token", TOKEN), ("webhook_secret", secrets)])]);
    let queued = |secret, id: u64| world.deliver_signed(secret, "queued", json!({ "id": id }));

    set_secrets("\n");
    assert_eq!(queued("old", 1).await, StatusCode::SERVICE_UNAVAILABLE);
    set_secrets("old\nnew\n");
    assert_eq!(queued("other", 2).await, StatusCode::UNAUTHORIZED);
    world.advance(secs(5)).await;
    assert_eq!(world.pods_created(), 0);

    assert_eq!((queued("old", 3).await, queued("new", 4).await), (StatusCode::ACCEPTED, StatusCode::ACCEPTED));
    world.advance(secs(5)).await;
    assert_eq!(world.pods_created(), 2);
}
