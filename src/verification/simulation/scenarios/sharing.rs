//! Pools that share the room under a quota.

use k8s_openapi::api::core::v1::ResourceQuota;
use kube::Api;
use serde_json::Value;

use super::prelude::*;
use crate::{
    fakes::{
        cluster::Resource,
        github::{AfterLastAssignment, Order},
    },
    verification::simulation::{bad_edits::with_image, test_cluster::NAMESPACE},
};

async fn set_quota(world: &World, hard: Value) {
    let api = Api::<ResourceQuota>::default_namespaced(world.cluster.client(NAMESPACE));
    let quota = serde_json::from_value(json!({ "metadata": { "name": "room" }, "spec": { "hard": hard } })).unwrap();
    api.create(&Default::default(), &quota).await.unwrap();
}

fn sized(cpu: u32, mut spec: Value) -> Value {
    spec["template"]["spec"]["containers"] = json!([{ "name": "runner", "resources": { "requests": { "cpu": cpu } } }]);
    spec
}

fn job(pool: &str) -> Job {
    Job::new("acme/web", &[pool])
}

fn running(world: &World, jobs: &[u64]) -> Vec<u64> {
    jobs.iter().copied().filter(|job| world.state(*job) == JobState::Running).collect()
}

fn refused(world: &World) -> u64 {
    world.cluster.refused_creates(Resource::Pods) + world.cluster.refused_creates(Resource::Secrets)
}

fn wait_message(world: &World, pool: &str) -> String {
    let condition = world.status(pool).conditions.into_iter().find(|own| own.type_ == "WaitingForCapacity");
    condition.map(|own| own.message).unwrap_or_default()
}

#[tokio::test(start_paused = true)]
async fn freed_room_is_held_for_a_larger_pod_of_higher_priority_with_a_resource_quota_or_the_flag() {
    for uses_flag in [false, true] {
        let mut world = World::new();
        match uses_flag {
            true => world.test_clusters[0].options.quota = "cpu=6".parse().unwrap(),
            false => set_quota(&world, json!({ "requests.cpu": "6" })).await,
        }
        world.serve(&[("matrix", sized(1, json!({}))), ("deploy", sized(2, json!({ "priority": 1 })))]).await;
        let matrix = world.queue_jobs(60, || job("matrix").held());
        world.advance(secs(10)).await;
        // A new leader must count the pods that it finds before it launches any.
        world.stop().await;
        world.start();
        let deploy = world.github.queue(job("deploy").held());
        world.advance(secs(45)).await;
        let message = wait_message(&world, "deploy");
        assert!(message.contains("6 of 6 used, by ci/matrix (6)") && message.contains("number 1 of 2"), "{message}");

        world.github.finish(running(&world, &matrix)[0]);
        world.advance(mins(1)).await;
        assert_eq!((running(&world, &matrix).len(), world.pods_created()), (5, 6));
        world.github.finish(running(&world, &matrix)[0]);
        world.within(secs(3), "the deployment runs", || world.state(deploy) == JobState::Running).await;
        assert_eq!((world.pods_created(), refused(&world), world.reason("matrix")), (7, 0, Reason::Ready));
    }
}

#[tokio::test(start_paused = true)]
async fn equal_pools_get_a_third_each_with_or_without_webhooks_and_one_alone_gets_all() {
    for (webhooks, cluster) in [(true, None), (false, None), (false, Some("east"))] {
        let (world, pools) = (World::of(0, "https://github.com", &[cluster]), ["one", "two", "three"]);
        world.github.configure(|settings| settings.webhooks = webhooks);
        set_quota(&world, json!({ "pods": "12" })).await;
        world.serve(&pools.map(|pool| (pool, json!({})))).await;
        world.queue_jobs(80, || job("one").lasting(secs(30)));
        world.within(secs(10), "one pool has it all", || world.pods("one").len() == 12).await;
        for pool in ["two", "three"] {
            world.queue_jobs(60, || job(pool).lasting(secs(30)));
        }
        // Among several clusters, a pool shows its demand one job at a time.
        world.advance(secs(if cluster.is_some() { 135 } else { 45 })).await;
        let mut used = 0;
        for _ in 0..100 {
            world.advance(secs(1)).await;
            let held = pools.map(|pool| world.pods(pool).len());
            assert!(held.iter().all(|held| *held <= 5), "{held:?}, {webhooks} {cluster:?}");
            used += held.iter().sum::<usize>();
        }
        assert!(used >= 12 * 95 && refused(&world) == 0, "{used} of 1200 used, {} refused", refused(&world));
    }
}

#[tokio::test(start_paused = true)]
async fn with_room_for_one_runner_an_old_backlog_takes_turns_with_a_new_job() {
    let world = World::new();
    set_quota(&world, json!({ "pods": "1" })).await;
    world.serve(&[("old", json!({})), ("new", json!({}))]).await;
    world.queue_jobs(50, || job("old").lasting(secs(10)));
    world.advance(secs(30)).await;
    let job = world.github.queue(job("new"));
    world.within(secs(30), "it has run", || world.succeeded(&[job])).await;
}

#[tokio::test(start_paused = true)]
async fn idle_runners_make_room_for_a_job_and_come_back_and_busy_ones_stay() {
    let world = World::new();
    set_quota(&world, json!({ "pods": "4" })).await;
    world.serve(&[("warm", json!({ "minRunners": 4, "priority": 5 })), ("other", json!({}))]).await;
    let busy = world.queue_jobs(1, || job("warm").held());
    world.advance(mins(1)).await;
    let (created, jobs) = (world.pods_created(), world.queue_jobs(2, || job("other").held()));
    world.within(secs(70), "the jobs run", || running(&world, &jobs) == jobs).await;
    world.advance(mins(1)).await;
    assert_eq!((world.pods("warm").len(), world.pods_created() - created, running(&world, &busy)), (2, 2, busy));

    jobs.iter().for_each(|job| assert!(world.github.finish(*job)));
    world.within(secs(10), "the warm runners are back", || world.pods("warm").len() == 4).await;
}

#[tokio::test(start_paused = true)]
async fn jobs_that_no_runner_gets_keep_room_for_only_one_runner() {
    let world = World::new();
    set_quota(&world, json!({ "pods": "4" })).await;
    world.serve(&[("high", json!({ "priority": 1 })), ("low", json!({}))]).await;
    for id in 1..=6 {
        world.deliver("queued", json!({ "id": id, "labels": ["high"] })).await;
    }
    world.within(secs(5), "they have the room", || world.pods("high").len() == 4).await;
    let jobs = world.queue_jobs(3, || job("low").held());
    world.within(secs(55), "the real jobs run", || running(&world, &jobs) == jobs).await;
}

#[tokio::test(start_paused = true)]
async fn a_job_that_waits_half_an_hour_for_room_runs_although_github_cancels_at_the_third_lapse() {
    for (webhooks, own_running) in [(true, 0), (false, 0), (false, 3)] {
        let world = World::new();
        world.github.configure(|settings| {
            (settings.webhooks, settings.capacity_zero_loses_jobs) = (webhooks, true);
            (settings.after_last_assignment, settings.job_order) = (AfterLastAssignment::Cancelled, Order::Oldest);
        });
        set_quota(&world, json!({ "pods": "3" })).await;
        world.serve(&[("high", json!({ "priority": 1 })), ("low", json!({}))]).await;
        // The room of each of these goes to the other pool, after GitHub has filled the slot that it leaves.
        for minutes in [8, 16, 24].into_iter().take(own_running) {
            world.github.queue(job("low").lasting(mins(minutes)));
        }
        world.advance(secs(20)).await;
        let high = world.queue_jobs(3, || job("high").held());
        world.advance(secs(20)).await;
        let low = world.queue_jobs(5, || job("low"));
        world.advance(mins(30)).await;
        assert_eq!(running(&world, &high), high, "{webhooks} {own_running}");
        high.iter().for_each(|job| assert!(world.github.finish(*job)));
        world.within(mins(2), "the jobs have run", || world.succeeded(&low)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn another_cluster_gets_what_exceeds_the_quota() {
    let world = World::of(0, "https://github.com", &[Some("east"), Some("west")]);
    world.github.configure(|settings| settings.scale_set_order = Order::Oldest);
    set_quota(&world, json!({ "pods": "4" })).await;
    for test_cluster in &world.test_clusters {
        test_cluster.create_pool("linux", json!({})).await;
        test_cluster.start();
        world.advance(secs(5)).await;
    }
    let jobs = world.queue_jobs(20, || world.job().held());
    world.within(secs(10), "every job runs", || running(&world, &jobs) == jobs).await;
    assert_eq!(Vec::from_iter(world.test_clusters.iter().map(|own| own.pods("linux").len())), [4, 16]);
}

#[tokio::test(start_paused = true)]
async fn an_edit_is_tried_in_a_full_quota_and_one_that_can_never_fit_stops_nothing() {
    let world = World::new();
    set_quota(&world, json!({ "requests.cpu": "3" })).await;
    world.serve(&[("linux", sized(1, json!({ "minRunners": 3 })))]).await;
    world.advance(mins(1)).await;

    let warm = world.pods("linux");
    world.edit_pool("linux", json!({ "spec": sized(400, json!({})) })).await;
    world.advance(mins(1)).await;
    let (reason, message) = world.warning("linux").unwrap();
    assert!(reason == "RolloutFailed" && message.contains("needs 400 of requests.cpu"), "{message}");
    assert_eq!(world.pods("linux"), warm);

    world.edit_pool("linux", with_image("runner:2")).await;
    let is_new = |pod: &String| world.pod(pod)["spec"]["containers"][0]["image"] == "runner:2";
    world.within(mins(6), "it has taken over", || world.pods("linux").iter().map(is_new).eq([true; 3])).await;
    assert_eq!(refused(&world), 0);
}

#[tokio::test(start_paused = true)]
async fn a_pool_whose_nodes_take_two_minutes_learns_to_keep_advertising_meanwhile() {
    let world = World::of(0, "https://github.com", &[Some("east")]);
    world.serve(&[("linux", json!({ "idleTimeout": "5s" }))]).await;
    let capacity = || world.github.scale_set("linux-east").unwrap().capacity;
    for expected in [0, 100] {
        world.node.set_schedulable(false).await;
        let job = world.github.queue(world.job());
        world.advance(mins(2)).await;
        assert_eq!(capacity(), Some(expected));
        world.node.set_schedulable(true).await;
        world.settle(&[job]).await;
        world.advance(mins(1)).await;
    }
    world.node.set_schedulable(false).await;
    world.github.queue(world.job());
    world.within(mins(3), "it stops when no node comes", || capacity() == Some(0)).await;
}

#[tokio::test(start_paused = true)]
async fn pods_that_no_node_takes_give_their_room_to_another_pools_job() {
    let world = World::new();
    set_quota(&world, json!({ "pods": "4" })).await;
    world.node.set_pod_behavior_with(|pod| {
        let is_stuck = pod.metadata.name.as_ref().is_some_and(|name| name.starts_with("matrix"));
        PodBehavior { schedule_delay: if is_stuck { mins(600) } else { secs(0) }, ..PodBehavior::default() }
    });
    world.serve(&[("matrix", json!({})), ("deploy", json!({ "priority": 1 }))]).await;
    world.queue_jobs(10, || job("matrix"));
    world.within(secs(10), "the quota is full", || world.pods("matrix").len() == 4).await;
    let deploy = world.github.queue(job("deploy"));
    world.within(mins(7), "the deployment has run", || world.succeeded(&[deploy])).await;
}

#[tokio::test(start_paused = true)]
async fn a_pool_whose_job_pods_would_be_refused_stops_until_an_edit_mends_them_and_a_bad_edit_stops_nothing() {
    let world =
        World::with_pool(json!({"containerMode": {"type": "kubernetes"}, "acceptRisks": ["SharedNamespace"]})).await;
    let run_a_job = async || {
        let jobs = [world.github.queue(world.job())];
        world.within(mins(1), "the job runs", || world.succeeded(&jobs)).await;
    };
    let set_job_pod = async |resources: Value| {
        let template = json!({"spec": {"containers": [{"name": "$job", "resources": resources}]}});
        world.edit_pool("linux", json!({"spec": {"containerMode": {"jobPodTemplate": template}}})).await;
        world.advance(secs(30)).await;
    };
    run_a_job().await;
    set_quota(&world, json!({"requests.cpu": "8"})).await;
    world.within(mins(3), "it stops", || world.reason("linux") == Reason::PodRefused).await;
    world.within(secs(10), "it takes no job", || world.github.scale_set("linux").unwrap().capacity == Some(0)).await;

    set_job_pod(json!({"requests": {"cpu": 1}})).await;
    run_a_job().await;
    set_job_pod(json!({})).await;
    run_a_job().await;
    assert_eq!(world.reason("linux"), Reason::Ready);
}

#[tokio::test(start_paused = true)]
async fn after_a_restart_a_pool_that_is_short_of_room_still_counts_the_jobs_that_only_webhooks_reported() {
    let world = World::new();
    set_quota(&world, json!({ "pods": "2" })).await;
    world.serve(&[("warm", json!({ "minRunners": 1, "maxRunners": 50 })), ("other", json!({}))]).await;
    let others = world.queue_jobs(40, || job("other").held());
    world.advance(secs(30)).await;
    world.queue_jobs(40, || job("warm").held());
    world.advance(mins(10)).await;
    assert_eq!(running(&world, &others).len(), 2);

    world.github.configure(|settings| settings.latency = Delay::of(secs(1)));
    world.stop().await;
    world.start();

    world.within(mins(2), "they count", || world.snapshot("warm").is_some_and(|own| own.sources.webhook == 40)).await;
}

#[tokio::test(start_paused = true)]
async fn room_stays_held_for_a_pool_while_its_edit_is_measured() {
    let world = World::new();
    set_quota(&world, json!({ "requests.cpu": "4" })).await;
    world.serve(&[("matrix", sized(1, json!({}))), ("deploy", sized(2, json!({ "priority": 1 })))]).await;
    let matrix = world.queue_jobs(20, || job("matrix").held());
    world.advance(secs(10)).await;
    world.github.queue(job("deploy").held());
    world.advance(secs(10)).await;
    world.github.finish(running(&world, &matrix)[0]);
    world.advance(secs(10)).await;

    world.edit_pool("deploy", json!({ "spec": { "allow": { "repositories": ["acme/web"] } } })).await;

    world.advance(secs(20)).await;
    assert_eq!(world.pods_created(), 4);
}

#[tokio::test(start_paused = true)]
async fn a_count_stuck_high_does_not_keep_pools_that_are_short_of_room_replacing_their_runners() {
    let world = World::new();
    set_quota(&world, json!({ "pods": "4" })).await;
    let spec = json!({ "idleTimeout": "30s" });
    world.serve(&[("a", spec.clone()), ("b", spec)]).await;
    let jobs = world.queue_jobs(4, || job("b").held());
    world.advance(secs(30)).await;
    world.github.configure(|settings| settings.assigned_overcount = 6);
    world.github.queue(job("a"));
    world.advance(mins(5)).await;
    jobs.iter().for_each(|job| assert!(world.github.finish(*job)));
    world.advance(mins(10)).await;

    let before = world.pods_created();
    world.advance(mins(30)).await;

    let created = world.pods_created() - before;
    assert!(created <= 16, "{created} pods are more than a canary for each pool every five minutes");
}
