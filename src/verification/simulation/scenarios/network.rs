//! Connections that go silent, and an etcd restore.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

use axum::{extract::Request, middleware::Next};
use futures::StreamExt;
use k8s_openapi::api::coordination::v1::Lease;
use kube::{
    Api,
    api::{Patch, PatchParams},
};

use super::prelude::*;
use crate::{
    cluster::{Cluster, Watched},
    fakes::cluster::{Resource, client_for},
    verification::simulation::test_cluster::NAMESPACE,
};

/// Raises the cluster's resource version, as its other users do.
async fn write_elsewhere(world: &World, writes: usize) {
    let leases = Api::<Lease>::default_namespaced(world.cluster.client("elsewhere"));
    let lease = serde_json::from_value(json!({ "metadata": { "name": "other" } })).unwrap();
    leases.create(&Default::default(), &lease).await.ok();
    for count in 0..writes {
        let patch = Patch::Merge(json!({ "spec": { "leaseTransitions": count } }));
        leases.patch("other", &PatchParams::default(), &patch).await.unwrap();
    }
}

async fn run_jobs(world: &World, count: usize) {
    let jobs = world.queue_jobs(count, || world.job());
    world.within(secs(30), "the jobs have run", || world.succeeded(&jobs)).await;
    let are_gone = || jobs.iter().all(|job| !world.pods("linux").contains(&world.runner_of(*job)));
    world.within(secs(10), "their pods are gone", are_gone).await;
}

#[tokio::test(start_paused = true)]
async fn when_the_open_connections_go_silent_the_lease_is_kept_and_the_next_pod_comes_within_15_seconds() {
    for offset in 0..8 {
        let world = World::with_pool(json!({})).await;
        run_jobs(&world, 20).await;
        world.advance(secs(offset) / 4).await;
        let leader = world.processes().remove(0);

        leader.proxy.silence_connections();

        let job = world.github.queue(world.job());
        let while_leading = |done: bool| {
            assert!(leader.controller.is_leader());
            done
        };
        world.within(secs(14), "it has a pod", || while_leading(!world.pods("linux").is_empty())).await;
        world.within(secs(10), "it has run", || while_leading(world.succeeded(&[job]))).await;
        world.within(secs(2), "the watch shows that", || world.pods("linux").is_empty()).await;
    }
}

#[tokio::test(start_paused = true)]
async fn after_an_etcd_restore_a_pool_does_not_fill_with_finished_pods() {
    let world = World::with_pool(json!({ "maxRunners": 2 })).await;
    let running = world.github.queue(world.job().held());
    world.within(secs(10), "a job runs", || world.state(running) == JobState::Running).await;
    let backup = world.cluster.backup();
    write_elsewhere(&world, 1000).await;
    world.edit_pool("linux", json!({ "spec": { "maxRunners": 3 } })).await;
    let jobs = world.queue_jobs(3, || world.job());
    world.within(secs(30), "more jobs have run", || world.succeeded(&jobs) && world.pods("linux").len() == 1).await;

    world.cluster.restore(&backup);

    world.advance(secs(5)).await;
    assert!(world.processes()[0].controller.is_leader() && world.github.finish(running));
    run_jobs(&world, 6).await;
    assert_eq!(world.status("linux").observed_generation, 1, "the pool is as the backup had it");
    world.settle(&[running]).await;
}

#[tokio::test(start_paused = true)]
async fn a_pod_that_a_restore_brings_back_before_the_watch_shows_its_deletion_is_deleted_again() {
    let world = World::with_pool(json!({})).await;
    let job = world.github.queue(world.job().held());
    world.within(secs(10), "a job runs", || world.state(job) == JobState::Running).await;
    world.advance(secs(5)).await;
    world.cluster.set_watch_lag(secs(10));
    world.github.finish(job);
    world.advance(secs(5)).await;
    let backup = world.cluster.backup();
    world.within(secs(10), "its pod is deleted", || world.pods("linux").is_empty()).await;
    write_elsewhere(&world, 1000).await;

    world.cluster.restore(&backup);
    world.cluster.set_watch_lag(secs(0));

    assert_eq!(world.pods("linux").len(), 1);
    world.within(mins(1), "it is deleted again", || world.pods("linux").is_empty()).await;
}

#[tokio::test(start_paused = true)]
async fn a_restore_is_noticed_even_if_the_cluster_has_passed_our_version_again_by_the_time_it_answers() {
    let world = World::with_pool(json!({ "maxRunners": 1 })).await;
    let backup = world.cluster.backup();
    world.edit_pool("linux", json!({ "spec": { "maxRunners": 2 } })).await;
    world.advance(secs(5)).await;
    let sees_generation = |generation| world.snapshot("linux").unwrap().generation == generation;
    assert!(sees_generation(2));

    world.api.lock().unwrap().unavailable = true;
    world.cluster.restore(&backup);
    write_elsewhere(&world, 1000).await;
    world.advance(secs(3)).await;
    world.api.lock().unwrap().unavailable = false;

    world.within(secs(6), "the controller has the pool as the backup had it", || sees_generation(1)).await;
    run_jobs(&world, 2).await;
}

#[tokio::test(start_paused = true)]
async fn a_follower_that_a_restored_lease_names_waits_for_the_leader_to_stop() {
    let world = World::with_pool(json!({})).await;
    let (first, second) = (world.processes().remove(0), world.start());
    let backup = world.cluster.backup();
    write_elsewhere(&world, 1000).await;
    first.proxy.cut_off(true);
    world.within(secs(20), "the second leads", || second.controller.is_leader()).await;
    first.proxy.cut_off(false);
    world.advance(mins(1)).await;

    world.cluster.restore(&backup);

    for _ in 0..400 {
        world.advance(secs(1) / 20).await;
        assert!(!(first.controller.is_leader() && second.controller.is_leader()), "two leaders");
    }
    world.settle(&world.queue_jobs(2, || world.job())).await;
}

#[tokio::test(start_paused = true)]
async fn a_watch_lists_every_pod_only_at_its_start_and_after_a_restore() {
    let world = World::with_pool(json!({ "minRunners": 2 })).await;
    let lists = Arc::new(AtomicUsize::new(0));
    let counted = lists.clone();
    let router = world.cluster.router().layer(axum::middleware::from_fn(move |request: Request, next: Next| {
        let query = request.uri().query().unwrap_or_default();
        let reads_many = !query.contains("watch=true") && !query.contains("fieldSelector=metadata.name");
        counted.fetch_add(reads_many.into(), Ordering::Relaxed);
        next.run(request)
    }));
    let mut watch = Cluster::new(client_for(router, NAMESPACE)).watch_pods(NAMESPACE, world.clock).boxed();
    let mut lists_after = async |time| {
        let drain = async { while watch.next().await.is_some() {} };
        tokio::time::timeout(time, drain).await.unwrap_err();
        lists.load(Ordering::Relaxed)
    };
    assert_eq!(lists_after(mins(5)).await, 1);
    let backup = world.cluster.backup();
    world.edit_pool("linux", json!({ "spec": { "minRunners": 5 } })).await;
    world.cluster.drop_watches();
    assert_eq!((lists_after(mins(5)).await, world.cluster.count(Resource::Pods)), (1, 5));

    world.kill();
    world.cluster.restore(&backup);
    let next = tokio::time::timeout(secs(5), watch.next()).await.unwrap();
    assert!(matches!(next, Some(Watched::Listed { items, .. }) if items.len() == 2));
    assert_eq!(lists.load(Ordering::Relaxed), 2);
}
