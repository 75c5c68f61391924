//! History against what GitHub and the cluster know to have happened.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex},
};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::Api;

use super::*;
use crate::{
    fakes::cluster::Resource,
    history::{FinishedJob, JobsPage, Location, Store, cost},
    model::LossCause,
    verification::simulation::test_cluster::NAMESPACE,
};

fn two_cores(mut spec: Value) -> Value {
    spec["template"] = json!({"spec": {"containers": [{"name": "runner", "resources": {"requests": {"cpu": "2"}}}]}});
    spec
}

async fn finished(world: &World, query: &str) -> Vec<FinishedJob> {
    get::<JobsPage>(world, &format!("/api/jobs?{query}")).await.jobs
}

async fn world_with(spec: Value, has_webhooks: bool) -> World {
    let world = World::new();
    world.github.configure(|settings| settings.webhooks = has_webhooks);
    world.serve(&[("linux", two_cores(spec))]).await;
    world
}

#[tokio::test(start_paused = true)]
async fn a_short_job_on_a_warm_runner_is_charged_only_its_own_time() {
    for has_webhooks in [true, false] {
        let world = world_with(json!({"minRunners": 1, "prices": {"cpu": 1800}}), has_webhooks).await;
        world.advance(secs(64)).await;
        let job = world.github.queue(world.job().lasting(secs(3)));
        world.advance(secs(10)).await;

        let [stored] = finished(&world, "").await.try_into().unwrap();
        assert_eq!(stored.runner, Some(world.runner_of(job)));
        assert_eq!((stored.id.is_some(), stored.attempt.is_some()), (has_webhooks, has_webhooks));
        let names = [&stored.workflow_file, &stored.conclusion, &stored.waited_for, &stored.no_usage, &stored.node];
        assert_eq!(
            names.map(|name| name.as_deref().unwrap()),
            ["acme/web/ci.yml", "success", "Ready", "TooShort", "node-1"]
        );
        assert_eq!((stored.run_seconds, stored.cost), (Some(3), Some(3.0)));
        let report: cost::Report = get(&world, "/api/report/cost").await;
        assert!(report.rows[0].amount.cpu_seconds == 6.0 && report.idle.seconds >= 60.0, "{report:#?}");

        let busy =
            metric(&world, r#"requested_resource_seconds_total{pool="linux",resource="cpu",state="busy"}"#).await;
        assert!(busy.is_some_and(|seconds| (4.0..=9.0).contains(&seconds)), "{busy:?}");
        assert_eq!(
            metric(&world, r#"job_duration_seconds_bucket{pool="linux",le="10"}"#).await,
            Some(1.0),
            "{}",
            scrape(&world).await
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_job_is_stored_although_its_pod_came_and_went_while_no_controller_ran() {
    let world = world_with(json!({"minRunners": 1}), false).await;
    world.advance(secs(30)).await;
    world.kill();
    let job = world.github.queue(world.job().lasting(secs(7)));
    world.advance(secs(20)).await;
    let pods = Api::<Pod>::default_namespaced(world.cluster.client(NAMESPACE));
    pods.delete(&world.runner_of(job), &kube::api::DeleteParams::default()).await.unwrap();
    world.start();
    world.advance(mins(3)).await;

    let [stored] = finished(&world, "").await.try_into().unwrap();
    assert_eq!((stored.runner, stored.conclusion.as_deref()), (Some(world.runner_of(job)), Some("success")));
    let report: cost::Report = get(&world, "/api/report/cost").await;
    assert_eq!((stored.run_seconds, report.rows[0].amount.cpu_seconds), (Some(7), 14.0));
}

#[tokio::test(start_paused = true)]
async fn two_crashes_lose_and_double_no_job_and_the_pod_time_is_the_clusters() {
    for has_webhooks in [true, false] {
        let world = world_with(json!({"maxRunners": 20}), has_webhooks).await;
        let lives = Arc::new(Mutex::new(BTreeMap::new()));
        let (seen, clock) = (lives.clone(), world.clock);
        world.cluster.observe(move |write| {
            let Some(pod) = write.before.as_ref().filter(|_| write.resource == Resource::Pods && write.after.is_none())
            else {
                return;
            };
            let time = |path| Some(pod.pointer(path)?.as_str()?.parse::<Timestamp>().unwrap().as_second());
            let ended =
                time("/status/containerStatuses/0/state/terminated/finishedAt").unwrap_or(clock.wall().as_second());
            seen.lock()
                .unwrap()
                .insert(pod["metadata"]["name"].to_string(), ended - time("/metadata/creationTimestamp").unwrap());
        });
        let mut jobs = Vec::new();
        for second in 0..150 {
            jobs.push(world.github.queue(world.job().lasting(secs([1, 5, 30][second % 3]))));
            world.advance(Duration::from_millis(1030)).await;
            if [30, 140].contains(&second) {
                world.kill();
                world.start();
            }
        }
        world.settle(&jobs).await;
        world.advance(secs(20)).await;

        let stored = finished(&world, "").await;
        let runners = BTreeSet::from_iter(stored.iter().map(|job| job.runner.clone().unwrap()));
        assert_eq!((stored.len(), runners), (jobs.len(), jobs.iter().map(|job| world.runner_of(*job)).collect()));
        let report: cost::Report = get(&world, "/api/report/cost").await;
        let (pod_time, job_time) = (lives.lock().unwrap().values().sum::<i64>() as f64, 50.0 * 36.0);
        assert!((report.total.seconds / pod_time - 1.0).abs() < 0.01, "{} of {pod_time}", report.total.seconds);
        assert!((report.rows[0].amount.seconds / job_time - 1.0).abs() < 0.02, "{report:#?}");
    }
}

#[tokio::test(start_paused = true)]
async fn after_a_restart_why_still_has_a_jobs_timeline_and_how_it_was_lost() {
    for has_webhooks in [true, false] {
        let world = world_with(json!({}), has_webhooks).await;
        world.node.set_pod_behavior(Outcome::Interrupted(secs(20), PodFault::OomKill));
        let job = world.github.queue(world.job().held());
        world.advance(mins(12)).await;
        let before = why(&world, job).await;
        world.stop().await;
        world.start();
        world.advance(secs(10)).await;

        let after = why(&world, job).await;
        assert_eq!((after.lost, &after.verdict), (Some(LossCause::OutOfMemory), &before.verdict));
        let events = Vec::from_iter(after.timeline.iter().map(|entry| &*entry.event)).join(", ");
        assert_contains(&events, &["was launched", "the scale set reported it", "it started", "its runner died"]);
        assert_eq!(events.contains("a webhook reported it"), has_webhooks);
        assert!(
            after.finished.unwrap().run_seconds.is_some_and(|seconds| seconds <= 20),
            "GitHub's ten minutes are not run time"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn each_job_says_what_it_mostly_waited_for() {
    for has_webhooks in [true, false] {
        let world = world_with(json!({"maxRunners": 1}), has_webhooks).await;
        world.node.set_pod_behavior(PodBehavior { start_delay: secs(20), ..PodBehavior::default() });
        world.settle(&world.queue_jobs(2, || world.job().lasting(mins(2)))).await;
        world.node.set_pod_behavior(PodBehavior { schedule_delay: secs(40), ..PodBehavior::default() });
        world.settle(&[world.github.queue(world.job())]).await;
        world.advance(secs(2)).await;

        let causes = Vec::from_iter(finished(&world, "").await.into_iter().rev().map(|job| job.waited_for.unwrap()));
        assert_eq!(causes, ["RunnerStarting", "PoolFull", "Unschedulable"]);
    }
}

#[tokio::test(start_paused = true)]
async fn jobs_on_other_runners_are_kept_apart_and_skipped_jobs_and_copies_are_not_kept() {
    let world = world_with(json!({"maxRunners": 1}), true).await;
    let in_run = |job: Job| world.github.queue(job.in_run(7));
    let [failed, cancelled] = [in_run(world.job().failing()), world.github.queue(world.job())];
    in_run(Job::new("acme/web", &["ubuntu-latest"]).hosted());
    in_run(world.job().skipped());
    world.advance(Duration::from_millis(200)).await;
    world.github.cancel(cancelled);
    world.advance(secs(30)).await;
    world.github.rerun(failed);
    world.advance(secs(30)).await;

    let summary = |job: FinishedJob| (job.conclusion.unwrap(), job.attempt.unwrap(), job.started_at.is_some());
    let ours = Vec::from_iter(finished(&world, "").await.into_iter().map(summary));
    assert_eq!(ours, [("failure".into(), 2, true), ("failure".into(), 1, true), ("cancelled".into(), 1, false)]);
    assert_eq!(
        Vec::from_iter(finished(&world, "runners=other").await.into_iter().map(summary)),
        [("success".into(), 1, true)]
    );
}

#[tokio::test(start_paused = true)]
async fn a_job_pod_counts_for_as_long_as_it_exists() {
    let world = world_with(json!({}), true).await;
    let job = world.github.queue(world.job().lasting(secs(100)));
    world.advance(secs(20)).await;
    let (runner, pods) = (world.runner_of(job), Api::<Pod>::default_namespaced(world.cluster.client(NAMESPACE)));
    let container = json!({"name": "job", "image": "rust", "resources": {"requests": {"cpu": "8"}}});
    let pod = json!({
        "metadata": {"name": "workflow", "labels": {"runner-pod": runner}},
        "spec": {"nodeName": "elsewhere", "containers": [container]},
    });
    pods.create(&Default::default(), &serde_json::from_value(pod).unwrap()).await.unwrap();
    world.advance(secs(50)).await;
    pods.delete("workflow", &kube::api::DeleteParams::default().grace_period(0)).await.unwrap();
    world.settle(&[job]).await;
    world.advance(secs(2)).await;

    let report: cost::Report = get(&world, "/api/report/cost").await;
    assert_eq!(report.rows[0].amount.cpu_seconds, 2.0 * 100.0 + 8.0 * 50.0);
}

#[tokio::test(start_paused = true)]
async fn jobs_run_as_fast_while_the_database_is_away_and_their_rows_are_written_when_it_returns() {
    let (mut world, dir) = (World::new(), tempfile::tempdir().unwrap());
    let missing = dir.path().join("not yet");
    world.test_clusters[0].options.history = Store::new(Location::File(missing.join("history.db")));
    world.serve(&[("linux", json!({}))]).await;
    let jobs = world.queue_jobs(10, || world.job());
    world.within(secs(5), "the jobs have succeeded", || world.succeeded(&jobs)).await;
    world.advance(mins(5)).await;

    let status: Status = get(&world, "/api/status").await;
    assert!(status.history.problem.is_some() && status.history.buffered_rows == 20, "{:?}", status.history);
    assert_eq!(metric(&world, "history_up").await, Some(0.0));
    assert_eq!(why(&world, jobs[0]).await.runner.as_deref(), Some(&*world.runner_of(jobs[0])));

    std::fs::create_dir(missing).unwrap();
    world.advance(secs(11)).await;
    let page: JobsPage = get(&world, "/api/jobs").await;
    assert_eq!((page.jobs.len(), page.coverage.gaps, metric(&world, "history_up").await), (10, vec![], Some(1.0)));
}
