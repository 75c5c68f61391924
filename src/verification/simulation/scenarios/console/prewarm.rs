//! `prewarm` in the whole controller.

use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api,
    api::{Patch, PatchParams},
};

use super::*;
use crate::{
    fakes::cluster::Resource, model::elapsed, tools::what_if::tests as what_if,
    verification::simulation::test_cluster::NAMESPACE,
};

async fn world_with(spec: Value, start_delay: Duration) -> World {
    let world = World::new();
    world.node.set_pod_behavior(PodBehavior { start_delay, ..PodBehavior::default() });
    world.serve(&[("linux", spec)]).await;
    world
}

fn prewarmed() -> Value {
    json!({"prewarm": {"targetWait": "3s"}, "idleTimeout": "20s"})
}

fn wait(world: &World, job: u64) -> f64 {
    let job = world.github.job(job).unwrap();
    elapsed(job.queued_at.unwrap(), job.started_at.unwrap()).as_secs_f64()
}

fn start_build(world: &World, run: u64) -> u64 {
    world.github.queue(Job::new("acme/web", &["ubuntu-latest"]).hosted().in_run(run).lasting(secs(60)))
}

/// Waits for the build, runs its three tests, and returns their longest wait.
async fn finish_run(world: &World, run: u64, build: u64) -> f64 {
    world.within(mins(2), "the build has ended", || world.succeeded(&[build])).await;
    let tests =
        Vec::from_iter((0..3).map(|n| world.github.queue(world.job().named(&format!("test ({n})")).in_run(run))));
    world.within(mins(2), "the tests have run", || world.succeeded(&tests)).await;
    world.advance(secs(15)).await;
    tests.into_iter().map(|job| wait(world, job)).fold(0.0, f64::max)
}

async fn run_pipelines(world: &World, runs: std::ops::Range<u64>) -> Vec<f64> {
    let mut waits = Vec::new();
    for run in runs {
        waits.push(finish_run(world, run, start_build(world, run)).await);
    }
    waits
}

fn model_name(world: &World) -> String {
    let all = world.cluster.list(Resource::ConfigMaps);
    all.iter()
        .filter_map(|own| own["metadata"]["name"].as_str())
        .find(|name| name.ends_with("-forecast"))
        .unwrap()
        .into()
}

#[tokio::test(start_paused = true)]
async fn tests_find_their_runners_online_and_status_says_why_even_after_a_crash_and_a_drain_ends_it() {
    let world = world_with(prewarmed(), secs(20)).await;
    let waits = run_pipelines(&world, 1..7).await;
    assert!(waits[0] >= 20.0 && waits[5] <= 1.0, "{waits:?}");

    // The new leader's history is empty, so only the stored model can tell it what follows the build.
    world.advance(mins(1)).await;
    world.kill();
    world.start();
    world.advance(mins(2)).await;
    let build = start_build(&world, 7);
    world.advance(secs(55)).await;
    let forecast = pool_status(&world, "linux").await.unwrap().prewarm.unwrap();
    assert!(forecast.runners() >= 3 && forecast.hit_rate > Some(0.3), "{forecast:?}");
    assert_eq!(metric(&world, r#"prewarm_runners{pool="linux"}"#).await, Some(forecast.runners() as f64));
    assert!(finish_run(&world, 7, build).await <= 1.0);

    world.edit_pool("linux", json!({"metadata": {"annotations": {"startline.dev/drain": "true"}}})).await;
    world.advance(secs(90)).await;
    start_build(&world, 8);
    world.advance(secs(55)).await;
    assert_eq!(world.pods("linux"), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_new_forecast_starts_from_history_and_a_damaged_model_is_dropped_with_a_warning() {
    let world = world_with(json!({"idleTimeout": "20s"}), secs(20)).await;
    assert!(run_pipelines(&world, 1..7).await.iter().all(|wait| *wait >= 20.0));
    world.edit_pool("linux", json!({"spec": prewarmed()})).await;
    world.advance(secs(5)).await;
    assert!(run_pipelines(&world, 7..8).await[0] <= 1.0);

    world.stop().await;
    let damage = Patch::Merge(json!({"data": {"model": "startline-forecast 1 0\n{"}}));
    let config_maps = Api::<ConfigMap>::default_namespaced(world.cluster.client(NAMESPACE));
    config_maps.patch(&model_name(&world), &PatchParams::default(), &damage).await.unwrap();
    world.start();
    world.advance(secs(30)).await;
    let status = pool_status(&world, "linux").await.unwrap();
    assert_eq!(
        (status.ready, Vec::from_iter(status.warnings.iter().map(|own| own.reason))),
        (true, vec![Reason::ForecastLost])
    );
    assert!(run_pipelines(&world, 8..14).await[5] <= 1.0);
}

#[tokio::test(start_paused = true)]
async fn pods_that_still_wait_for_a_node_are_withdrawn_when_their_jobs_do_not_come() {
    let world = world_with(json!({"prewarm": {"targetWait": "10s"}, "idleTimeout": "20s"}), secs(20)).await;
    run_pipelines(&world, 1..7).await;
    world.advance(mins(60)).await;
    world.node.set_pod_behavior(PodBehavior { schedule_delay: mins(600), ..PodBehavior::default() });
    let (before, build) = (world.pods("linux").len(), start_build(&world, 7));
    world.within(mins(2), "pods are launched for the tests", || world.pods("linux").len() > before).await;
    world.github.cancel(build);
    world.within(mins(2), "they are withdrawn", || world.pods("linux").len() <= before).await;
}

#[tokio::test(start_paused = true)]
#[ignore = "slow; scripts/test runs it"]
async fn what_if_agrees_with_the_whole_controller() {
    for spec in [json!({"minRunners": 2}), json!({"prewarm": {"targetWait": "20s"}})] {
        let traffic = what_if::pipelines(24, 240, "linux");
        let predicted = what_if::replay(traffic.clone(), spec.clone(), &what_if::options()).pools.remove(0).figures;

        let world = world_with(spec, mins(1)).await;
        world.advance(mins(1)).await;
        let queue = |job: &crate::history::FinishedJob| {
            let own = world.job().named(job.name.as_ref().unwrap()).in_run(job.run.unwrap().cast_unsigned());
            world.github.queue(own.lasting(elapsed(job.started_at.unwrap(), job.ended_at.unwrap())))
        };
        let (mut runs, mut builds, mut jobs) = (traffic.chunks(5).peekable(), Vec::new(), Vec::new());
        let (mut second, mut runner_seconds) = (0, 0.0);
        while runs.peek().is_some() || !builds.is_empty() || !world.succeeded(&jobs) {
            while let Some(run) = runs.next_if(|run| run[0].queued_at <= Some(what_if::at(second))) {
                builds.push((queue(&run[0]), &run[1..]));
            }
            for (build, tests) in builds.extract_if(.., |(build, _)| world.succeeded(&[*build])) {
                jobs.extend(tests.iter().map(queue).chain([build]));
            }
            world.advance(secs(1)).await;
            (second, runner_seconds) = (second + 1, runner_seconds + world.pods("linux").len() as f64);
        }
        let mean_wait = jobs.iter().map(|job| wait(&world, *job)).sum::<f64>() / jobs.len() as f64;
        let pairs = [
            (mean_wait, predicted.mean_wait_seconds.unwrap()),
            (runner_seconds, predicted.runner_seconds),
            (runner_seconds - (predicted.runner_seconds - predicted.idle_seconds), predicted.idle_seconds),
        ];
        println!("MEASURED wait, runner time and idle time, in the controller and in what-if: {pairs:.1?}");
        assert!(pairs.iter().all(|(real, predicted)| (predicted / real - 1.0).abs() <= 0.1), "{pairs:?}");
    }
}
