//! Re-runs of lost jobs, and what `why` says of them.

use super::*;
use crate::{
    console::report::RerunStage,
    fakes::github::{AppKey, Conclusion, RunStatus},
    model::Decline,
    verification::simulation::test_cluster::WEBHOOK_SECRET,
};

fn rerun() -> Value {
    json!({"rerun": {"workflows": ["acme/*/ci.yml"]}})
}

async fn world_with(spec: Value) -> World {
    let world = World::with_pool(spec).await;
    world.pass_on_sigterm();
    world.advance(mins(1)).await;
    world
}

fn job(name: &str) -> Job {
    Job::new("acme/web", &["linux"]).named(name).lasting(mins(2))
}

fn run(world: &World, id: u64) -> RunStatus {
    world.github.workflow_run(id).unwrap()
}

/// The names that each re-run asked for.
fn rounds(world: &World, id: u64) -> Vec<String> {
    run(world, id)
        .reruns
        .iter()
        .map(|rerun| Vec::from_iter(rerun.jobs.iter().map(|job| &*job.name)).join(" "))
        .collect()
}

/// Has the scheduler preempt the runner of this job, once it runs. Returns the job's id.
async fn preempt(world: &World, id: u64, name: &str) -> u64 {
    let running = || {
        run(world, id)
            .jobs
            .into_iter()
            .rfind(|job| job.name == name && job.state == JobState::Running && job.interruption.is_none())
    };
    world.within(mins(20), "the job runs", || running().is_some()).await;
    world.advance(secs(2)).await;
    let job = running().unwrap();
    for cluster in world.test_clusters.iter().filter(|own| {
        own.cluster.get(crate::fakes::cluster::Resource::Pods, "ci", job.runner.as_ref().unwrap()).is_some()
    }) {
        cluster.node.preempt("ci", job.runner.as_ref().unwrap()).await;
    }
    world.advance(secs(2)).await;
    job.id
}

async fn until_passed(world: &World, id: u64) {
    world.within(mins(30), "the run has passed", || run(world, id).conclusion == Some(Conclusion::Success)).await;
}

async fn declined(world: &World, job: u64) -> Option<Decline> {
    world.advance(mins(15)).await;
    why(world, job).await.rerun.unwrap().reason
}

#[tokio::test(start_paused = true)]
async fn a_job_whose_node_vanishes_is_rerun_within_a_minute_of_its_runs_end_for_four_calls() {
    let world = world_with(rerun()).await;
    world.node.set_pod_behavior(Outcome::Interrupted(secs(20), PodFault::NodeLoss));
    let slow = job("slow").hosted().lasting(mins(14));
    let id = world.github.start_run([job("build"), slow, job("ship").needing(&["build"])]);
    let lost = run(&world, id).jobs[0].id;
    let waiting = until_why(&world, lost, Reason::RunnerLost, mins(7)).await;
    assert_contains(&waiting.verdict.message, &["(NodeLost)", "waits for GitHub to notice"]);
    world.node.set_pod_behavior(PodBehavior::default());
    assert_contains(&until_why(&world, lost, Reason::Completed, mins(7)).await.verdict.message, &["whole run to end"]);

    world.github.record_requests();
    until_passed(&world, id).await;
    let calls = world.github.take_requests().into_iter().filter(|call| call.path.contains("/repos/"));
    use Operation::*;
    assert_eq!(Vec::from_iter(calls.map(|call| call.operation)), [GetRun, ListRunJobs, ListWorkflowRuns, RerunJob]);
    let request = &run(&world, id).reruns[0];
    assert!(elapsed(request.after.0, request.at) < secs(15), "{request:?}");
    let answer = why(&world, lost).await;
    assert_eq!(answer.rerun.map(|rerun| (rerun.state, rerun.attempt)), Some((RerunStage::Started, Some(2))));
    assert_eq!(
        (&*answer.verdict.fix, &*answer.timeline.last().unwrap().event),
        ("nothing to do", "it was re-run as attempt 2")
    );
    assert_eq!(metric(&world, r#"reruns_total{pool="linux",result="started"}"#).await, Some(1.0));
}

#[tokio::test(start_paused = true)]
async fn losses_in_two_pools_take_one_round_unless_that_would_repeat_a_real_failure() {
    for (third, expected) in [(job("c"), &["a b"][..]), (job("c").failing(), &["b", "a"])] {
        let world = World::new();
        world.serve(&[("linux", rerun()), ("big", rerun())]).await;
        world.pass_on_sigterm();
        let id = world.github.start_run([job("a"), Job::new("acme/web", &["big"]).named("b").lasting(mins(2)), third]);
        preempt(&world, id, "a").await;
        preempt(&world, id, "b").await;
        world.advance(mins(15)).await;
        let mut rounds = rounds(&world, id);
        rounds.sort_by(|one, other| other.cmp(one));
        assert_eq!(rounds, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn the_siblings_that_fail_fast_cancelled_are_rerun_too() {
    let matrix = || [1, 2, 3].map(|leg| job(&format!("test ({leg})")).fail_fast());
    let gate = job("gate").needing(&["test"]).always();
    for (others, repeats_cancelled, expected) in [
        (vec![], true, &["test (1) test (2) test (3)"][..]),
        (vec![], false, &["test (1)", "test (2)", "test (3)"]),
        // The first round shows that the gate failed only because it needs the matrix.
        (vec![gate], true, &["test (1)", "test (2) test (3) gate"]),
    ] {
        let world = world_with(rerun()).await;
        world.github.configure(|settings| settings.reruns_cancelled_jobs = repeats_cancelled);
        let id = world.github.start_run(matrix().into_iter().chain(others));
        preempt(&world, id, "test (1)").await;
        until_passed(&world, id).await;
        assert_eq!(rounds(&world, id), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn why_says_why_a_lost_job_is_not_rerun() {
    use Decline::*;
    for expected in [WorkflowNotNamed, CauseNotListed, NoAttemptsLeft, Cancelled, Superseded, RerunByPerson] {
        let world = world_with(rerun()).await;
        let workflow = if expected == WorkflowNotNamed { "deploy.yml" } else { "ci.yml" };
        let id = world.github.start_run([job("a").of_workflow(workflow), job("b")]);
        // These do not supersede it: another branch, another workflow, and a pull request from a branch of that name.
        for other in [
            job("a").on("push", "refs/heads/next"),
            job("a").of_workflow("lint.yml"),
            job("a").on("pull_request", "refs/heads/main"),
        ] {
            world.github.queue(other.hosted());
        }
        let mut lost = run(&world, id).jobs[0].id;
        if expected == CauseNotListed {
            world.advance(secs(10)).await;
            world.delete_pod(&world.runner_of(lost)).await;
        } else {
            preempt(&world, id, "a").await;
        }
        world.advance(secs(30)).await;
        match expected {
            NoAttemptsLeft => lost = preempt(&world, id, "a").await,
            Cancelled => _ = world.github.cancel_run(id),
            Superseded => _ = world.github.queue(job("a").hosted()),
            RerunByPerson => {
                world.within(mins(3), "the run ends", || run(&world, id).conclusion.is_some()).await;
                world.github.rerun(run(&world, id).jobs[1].id).unwrap();
            }
            _ => {}
        }
        assert_eq!(declined(&world, lost).await, Some(expected));
        assert_eq!(rounds(&world, id).len(), usize::from(expected == NoAttemptsLeft), "{expected:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_lost_answer_or_a_crash_at_any_write_causes_no_second_rerun_and_forgets_none() {
    for writes in 0..8 {
        let world = world_with(rerun()).await;
        world.github.inject(Fault::on(Operation::RerunJob, Effect::AnswerLost).times(1));
        let id = world.github.start_run([job("a"), job("b"), job("c").failing()]);
        preempt(&world, id, "a").await;
        preempt(&world, id, "b").await;
        world.within(mins(3), "the run ends", || run(&world, id).conclusion.is_some()).await;
        world.advance(secs(6)).await;
        world.processes()[0].proxy.kill_after_writes(writes + 1);
        world.within(mins(3), "the controller dies", || world.processes().is_empty()).await;
        world.start();
        world.advance(mins(12)).await;
        assert_eq!(rounds(&world, id), ["a", "b"], "after {writes} writes");
    }
}

#[tokio::test(start_paused = true)]
async fn two_clusters_each_rerun_their_own_loss_once() {
    let world = World::of(0, "https://github.com", &[Some("east"), Some("west")]);
    for cluster in &world.test_clusters {
        cluster.create_pool("linux", rerun()).await;
        cluster.pass_on_sigterm();
        cluster.start();
    }
    world.advance(mins(1)).await;
    let id = world.github.start_run(
        ["east", "west"].map(|name| Job::new("acme/web", &[&format!("linux-{name}")]).named(name).lasting(mins(2))),
    );
    preempt(&world, id, "east").await;
    preempt(&world, id, "west").await;
    until_passed(&world, id).await;
    world.advance(mins(15)).await;
    assert_eq!(rounds(&world, id).len(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_missing_permission_is_reported_before_any_loss_and_the_rerun_follows_once_it_is_granted() {
    let (world, key) = (World::new(), AppKey::shared());
    world.github.add_app_key("7", key);
    world.github.install_app("7", "acme");
    let grant = |level| {
        world.github.set_app_permissions("7", &[("organization_self_hosted_runners", "write"), ("actions", level)])
    };
    grant("read");
    let files = [
        ("github_app_id", "7"),
        ("github_app_private_key", &key.pkcs1),
        ("github_url", "https://github.com"),
        ("webhook_secret", WEBHOOK_SECRET),
    ];
    world.credentials.replace(&[("default", &files)]);
    world.serve(&[("linux", rerun())]).await;
    world.pass_on_sigterm();
    let is_warned = || world.status("linux").conditions.iter().any(|own| own.reason == "RerunsNotPermitted");
    world.within(secs(20), "the pool warns", is_warned).await;

    let id = world.github.start_run([job("a")]);
    let lost = preempt(&world, id, "a").await;
    world.advance(mins(3)).await;
    assert_contains(&why(&world, lost).await.verdict.message, &["waits for a credential"]);
    grant("write");
    until_passed(&world, id).await;
    assert!(!is_warned());
}

#[tokio::test(start_paused = true)]
async fn reruns_that_keep_being_lost_are_paused_and_then_carried_out() {
    let world = world_with(json!({"rerun": {"workflows": ["acme/*/*"], "attempts": 10}})).await;
    world.node.set_pod_behavior(Outcome::Interrupted(secs(20), PodFault::NodeShutdown));
    let runs =
        Vec::from_iter((0..12).map(|n| world.github.start_run([job("a").on("push", &format!("refs/heads/{n}"))])));
    world
        .within(mins(5), "re-runs pause", || {
            world.status("linux").conditions.iter().any(|own| own.reason == "RerunsPaused")
        })
        .await;
    assert_eq!(metric(&world, r#"reruns_paused{pool="linux"}"#).await, Some(1.0));
    world.node.set_pod_behavior(PodBehavior::default());
    world.advance(mins(14)).await;
    assert!(runs.iter().all(|id| run(&world, *id).attempt == 2));
    assert_contains(&why(&world, run(&world, runs[0]).jobs[1].id).await.verdict.message, &["paused until"]);
    world.advance(mins(5)).await;
    assert!(runs.iter().all(|id| run(&world, *id).conclusion == Some(Conclusion::Success)));
}

#[tokio::test(start_paused = true)]
async fn a_rerun_that_github_neither_announces_nor_counts_gets_a_runner() {
    let world = world_with(rerun()).await;
    let id = world.github.start_run([job("a")]);
    preempt(&world, id, "a").await;
    world.within(mins(1), "the run ends", || run(&world, id).conclusion.is_some()).await;
    world.advance(secs(2)).await;
    world.github.configure(|settings| (settings.webhooks, settings.unannounced_assignments) = (false, 1.0));
    world.within(secs(30), "it runs again", || run(&world, id).jobs.last().unwrap().state == JobState::Running).await;
}

#[tokio::test(start_paused = true)]
async fn the_jobs_that_a_rerun_copies_are_not_missed_webhooks() {
    let world = world_with(rerun()).await;
    let id = world.github.start_run(["a", "b", "c", "d"].map(job));
    preempt(&world, id, "a").await;
    until_passed(&world, id).await;
    assert_eq!(run(&world, id).jobs.iter().filter(|job| job.is_copy).count(), 3);
    assert_eq!(world.repairs("linux", crate::model::RepairKind::MissedWebhook), 0);
}

#[tokio::test(start_paused = true)]
async fn a_loss_outlives_a_leader_that_dies_between_githubs_report_and_the_pods_end() {
    let world = world_with(rerun()).await;
    world.node.set_pod_behavior(PodBehavior { stop_delay: secs(25), stop_code: 143, ..PodBehavior::default() });
    let id = world.github.start_run([job("a")]);
    let lost = preempt(&world, id, "a").await;
    world.within(secs(20), "GitHub ends the job", || run(&world, id).conclusion.is_some()).await;
    world.advance(secs(2)).await;
    assert_eq!(world.pods("linux").len(), 1);
    world.kill();
    world.advance(mins(1)).await;
    world.start();
    until_passed(&world, id).await;
    assert_contains(&why(&world, lost).await.verdict.message, &["(Preempted)"]);
}

#[tokio::test(start_paused = true)]
async fn a_job_that_fails_by_itself_in_its_pods_grace_period_is_not_rerun_by_the_next_leader() {
    let world = World::with_pool(rerun()).await;
    world.node.set_pod_behavior(PodBehavior { stop_delay: secs(25), ..PodBehavior::default() });
    world.advance(mins(1)).await;
    let id = world.github.start_run([job("a").lasting(secs(15)).failing()]);
    let failed = preempt(&world, id, "a").await;
    world.kill();
    world.advance(mins(1)).await;
    world.start();
    assert_eq!(declined(&world, failed).await, Some(Decline::FailedByItself));
}

#[tokio::test(start_paused = true)]
async fn a_step_that_fails_with_its_preempted_job_pod_is_rerun_by_the_next_leader() {
    for loses_runner_pod in [true, false] {
        let world = World::with_pool(rerun()).await;
        world.node.set_pod_behavior(PodBehavior { stop_delay: secs(25), ..PodBehavior::default() });
        world.advance(mins(1)).await;
        let id = world.github.start_run([job("a").lasting(secs(20)).failing()]);
        let job = || run(&world, id).jobs.remove(0);
        if loses_runner_pod {
            preempt(&world, id, "a").await;
        }
        world.within(mins(5), "the job runs", || job().state == JobState::Running).await;
        let runner = job().runner.unwrap();
        let pod = json!({
            "metadata": {"name": "workflow", "labels": {"runner-pod": runner}},
            "spec": {"nodeName": "elsewhere", "containers": [{"name": "job", "image": "rust"}]},
        });
        let pods = kube::Api::<k8s_openapi::api::core::v1::Pod>::default_namespaced(world.cluster.client("ci"));
        pods.create(&Default::default(), &serde_json::from_value(pod).unwrap()).await.unwrap();
        world.advance(secs(3)).await;
        world.node.preempt("ci", "workflow").await;
        world.advance(secs(3)).await;
        world.kill();
        world.advance(mins(1)).await;
        world.start();
        world.advance(mins(15)).await;
        assert_eq!(rounds(&world, id), ["a"], "{loses_runner_pod}");
    }
}
