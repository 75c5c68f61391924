//! The cause of a lost job, in `why`, the metrics and Events.

use super::*;
use crate::{
    fakes::cluster::Resource,
    history::{Location, Store},
    model::LossCause,
};

async fn running_job(world: &World, job: Job) -> u64 {
    let job = world.github.queue(job);
    world.within(secs(20), "the job runs", || world.state(job) == JobState::Running).await;
    job
}

async fn lost_total(world: &World) -> Option<f64> {
    metric(world, r#"jobs_lost_total{pool="linux"}"#).await
}

fn loss_events(world: &World) -> usize {
    world.cluster.list(Resource::Events).iter().filter(|event| event["reason"] == "RunnerLost").count()
}

/// With a history that is empty again, as the default one in memory is.
fn start_without_history(world: &mut World) {
    world.test_clusters[0].options.history = Store::new(Location::Memory);
    world.start();
}

#[tokio::test(start_paused = true)]
async fn each_cause_is_named_counted_and_has_an_event_and_is_known_after_a_restart() {
    use {LossCause::*, PodFault::*};
    for (fault, cause) in [
        (NodeLoss, NodeLost),
        (NodeShutdown, NodeLost),
        (Preemption, Preempted),
        (NodePressure, Evicted),
        (OomKill, OutOfMemory),
        (Crash(1), RunnerCrashed),
        // The stock image exits with 0 when its listener crashes.
        (Crash(0), RunnerCrashed),
    ] {
        let mut world = World::with_pool(json!({})).await;
        world.pass_on_sigterm();
        world.node.set_pod_behavior(Outcome::Interrupted(secs(20), fault));
        let job = running_job(&world, world.job().held()).await;
        world.within(mins(6), "the loss has its Event", || loss_events(&world) == 1).await;
        world.advance(secs(2)).await;
        assert_eq!(why(&world, job).await.lost, Some(cause), "{fault:?}");
        assert_eq!(metric(&world, &format!(r#"job_losses_total{{pool="linux",cause="{cause}"}}"#)).await, Some(1.0));

        world.kill();
        start_without_history(&mut world);
        world.advance(mins(12)).await;
        for answer in [why(&world, job).await, ask(&world, &job.to_string()).await] {
            assert_eq!((answer.verdict.reason, answer.lost), (Reason::Completed, Some(cause)), "{fault:?}");
            assert_contains(&answer.verdict.message, &["(failure)", "its pool had no `rerun`"]);
        }
        assert_eq!((loss_events(&world), lost_total(&world).await), (1, Some(0.0)), "{fault:?}");
        assert_eq!(pool_status(&world, "linux").await.unwrap().losses.last_day, [(cause, 1)].into());
    }
}

#[tokio::test(start_paused = true)]
async fn a_wrapper_script_that_fails_after_the_job_loses_nothing_even_if_the_result_comes_late() {
    for fails in [false, true] {
        let world = World::with_pool(json!({})).await;
        world.github.configure(|settings| {
            (settings.webhooks, settings.completed_delay) = (false, Delay::between(mins(6), mins(6)));
        });
        world.github.set_next_runner_behaviors([RunnerBehavior::HangsAfterJob]);
        world.node.set_pod_behavior(Outcome::Interrupted(secs(20), PodFault::Crash(1)));
        let job = world.job().lasting(secs(10));
        let job = running_job(&world, if fails { job.failing() } else { job }).await;
        world.advance(mins(9)).await;
        assert_eq!((why(&world, job).await.lost, lost_total(&world).await), (None, Some(0.0)), "{fails}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_child_that_is_killed_for_memory_loses_the_job_only_if_the_job_fails() {
    let world = World::with_pool(json!({})).await;
    world.node.set_pod_behavior(Outcome::Interrupted(secs(5), PodFault::ChildOomKill));
    let jobs = [world.job(), world.job().failing()].map(|job| world.github.queue(job.lasting(secs(10))));
    world.advance(mins(1)).await;
    assert_eq!(
        [why(&world, jobs[0]).await.lost, why(&world, jobs[1]).await.lost],
        [None, Some(LossCause::OutOfMemory)]
    );
}

#[tokio::test(start_paused = true)]
async fn a_pod_that_vanishes_while_no_controller_runs_is_a_loss_unless_its_job_had_failed_by_itself() {
    for (signalled, fails_first, down_for, expected) in [
        (false, false, mins(1), Some(LossCause::NodeLost)),
        (false, false, mins(12), Some(LossCause::NodeLost)),
        (true, false, mins(1), Some(LossCause::Deleted)),
        (true, true, mins(1), None),
    ] {
        let mut world = World::with_pool(json!({})).await;
        let job = running_job(&world, world.job().held().failing()).await;
        world.advance(secs(5)).await;
        world.stop().await;
        if signalled {
            world.pass_on_sigterm();
        }
        if fails_first {
            world.github.finish(job);
        }
        world.delete_pod(&world.runner_of(job)).await;
        world.advance(down_for).await;
        start_without_history(&mut world);
        world.advance(secs(50)).await;

        let (answer, count) = (why(&world, job).await, usize::from(expected.is_some()));
        assert_eq!(answer.lost, expected, "{signalled} {fails_first} {down_for:?}: {answer:#?}");
        world.advance(mins(12)).await;
        assert_eq!((loss_events(&world), lost_total(&world).await), (count, Some(count as f64)));
    }
}

#[tokio::test(start_paused = true)]
async fn an_idle_runner_on_a_node_that_is_shutting_down_is_replaced_before_its_pod_stops() {
    let world = World::new();
    let shuts_down = Outcome::Interrupted(mins(1), PodFault::NodeShutdown);
    world.node.set_pod_behavior(PodBehavior { stop_delay: mins(2), ..shuts_down.into() });
    world.serve(&[("linux", json!({"minRunners": 1, "maxRunners": 2}))]).await;
    world.advance(secs(10)).await;
    world.node.set_pod_behavior(PodBehavior::default());
    let doomed = world.pods("linux").remove(0);
    let is_marked =
        || world.cluster.list(Resource::Pods).iter().any(|pod| pod.to_string().contains("DisruptionTarget"));
    world.within(mins(1), "the node begins to shut down", is_marked).await;
    let is_replaced = || world.github.runners().iter().map(|runner| runner.online && runner.name != doomed).eq([true]);
    world.within(secs(4), "only its replacement is registered", is_replaced).await;
}

#[tokio::test(start_paused = true)]
async fn a_job_that_ends_by_itself_in_its_pods_grace_period_is_not_rerun() {
    for fails in [false, true] {
        let world = World::with_pool(json!({"rerun": {"workflows": ["acme/*/*"]}})).await;
        world.github.configure(|settings| {
            (settings.webhooks, settings.completed_delay) = (false, Delay::between(secs(5), secs(5)));
        });
        world.node.set_pod_behavior(PodBehavior {
            stop_delay: secs(30),
            ..Outcome::Interrupted(secs(10), PodFault::Preemption).into()
        });
        let job = world.job().lasting(secs(20));
        running_job(&world, if fails { job.failing() } else { job }).await;
        world.advance(mins(3)).await;
        assert_eq!((lost_total(&world).await, world.github.stats().jobs_repeated), (Some(fails.into()), 0));
    }
}
