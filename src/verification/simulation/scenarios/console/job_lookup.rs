//! Where `why` finds a job: in either source of demand, at GitHub, or among the finished jobs that it remembers.

use super::*;

#[tokio::test(start_paused = true)]
async fn without_webhooks_github_is_asked_and_the_scale_set_supplies_the_rest() {
    let world = World::with_pool(json!({"maxRunners": 1})).await;
    world.github.configure(|settings| settings.webhooks = false);
    world.node.set_pod_behavior(PodBehavior { start_delay: secs(20), ..PodBehavior::default() });
    let [first, second] = ["build", "test"].map(|name| world.github.queue(world.job().named(name).in_run(7).held()));
    let unmatched = world.github.queue(Job::new("acme/web", &["arm64"]));

    assert_reported_everywhere(&world, first, Reason::RunnerStarting, secs(5)).await;
    assert_eq!(json!(why(&world, first).await.first_reported_by), "scaleSet");
    assert_eq!(why(&world, second).await.verdict.reason, Reason::PoolFull);
    assert_eq!(why(&world, unmatched).await.verdict.reason, Reason::NoMatchingPool);
    assert_eq!(ask(&world, &second.to_string()).await.verdict.reason, Reason::PoolFull);

    let running = until_why(&world, first, Reason::Running, mins(1)).await;
    assert_eq!(running.pool.as_deref(), Some("linux"));

    world.github.inject(Fault::on(Operation::ListRunJobs, Effect::Status(403)));
    assert_eq!(ask(&world, &run_url(&world, first)).await.verdict.reason, Reason::Running);
}

#[tokio::test(start_paused = true)]
async fn a_run_is_explained_by_its_job_that_waits() {
    let world = World::with_pool(json!({})).await;
    let done = world.github.queue(world.job().named("lint").in_run(7));
    world.github.queue(world.job().named("build").in_run(7).held());
    world.github.queue(Job::new("acme/web", &["arm64"]).named("package").in_run(7));
    world.advance(secs(10)).await;
    for question in [run_url(&world, done), "7".into()] {
        let answer = ask(&world, &question).await;
        assert_eq!((answer.verdict.reason, answer.job.unwrap().name), (Reason::NoMatchingPool, Some("package".into())));
        assert_eq!(
            answer.others.iter().map(|other| other.reason).collect::<Vec<_>>(),
            [Reason::Running, Reason::Completed]
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_job_whose_completion_was_lost_is_not_reported_as_waiting() {
    let world = World::with_pool(json!({})).await;
    let job = world.github.queue(Job::new("acme/web", &["arm64"]));
    world.advance(mins(1)).await;
    world.github.configure(|settings| settings.webhooks = false);
    world.github.cancel(job);
    assert_contains(&why(&world, job).await.verdict.message, &["ended (cancelled)"]);
}

#[tokio::test(start_paused = true)]
async fn a_job_whose_approval_was_lost_is_not_reported_as_awaiting_it() {
    let world = World::with_pool(json!({})).await;
    world.node.set_pod_behavior(PodBehavior { start_delay: mins(1), ..PodBehavior::default() });
    let job = world.github.queue(world.job().gated());
    world.advance(mins(5)).await;
    world.github.configure(|settings| settings.webhooks = false);
    world.github.approve(job);
    until_why(&world, job, Reason::RunnerStarting, secs(3)).await;
}

#[tokio::test(start_paused = true)]
async fn how_a_runner_died_is_remembered_with_its_job() {
    for (fault, text, webhooks) in [
        (PodFault::OomKill, "OOMKilled", true),
        (PodFault::OomKill, "OOMKilled", false),
        (PodFault::NodeLoss, "node stopped reporting", true),
    ] {
        let world = World::with_pool(json!({})).await;
        world.github.configure(|settings| settings.webhooks = webhooks);
        world.node.set_pod_behavior(Outcome::Interrupted(secs(30), fault));
        let job = world.github.queue(world.job().held());
        assert_contains(&until_why(&world, job, Reason::RunnerLost, mins(8)).await.verdict.message, &[text]);
        assert_eq!(metric(&world, r#"jobs_lost_total{pool="linux"}"#).await, Some(1.0));

        world.advance(mins(12)).await;
        let later = why(&world, job).await.verdict;
        assert_eq!(later.reason, Reason::Completed);
        assert_contains(&later.message, &[text]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_job_that_fails_by_itself_blames_no_runner() {
    let world = World::with_pool(json!({})).await;
    let job = world.github.queue(world.job().failing());
    world.advance(mins(2)).await;
    assert!(why(&world, job).await.verdict.message.starts_with("the job ended (failure) on the runner"));
    assert_eq!(metric(&world, r#"jobs_lost_total{pool="linux"}"#).await, Some(0.0));
}

#[tokio::test(start_paused = true)]
#[ignore = "slow; scripts/test runs it"]
async fn history_answers_for_the_jobs_that_the_index_has_forgotten() {
    let world = World::with_pool(json!({})).await;
    let ours = world.github.queue(world.job());
    world.settle(&[ours]).await;
    let labels: Vec<_> = (0..100).map(|index| format!("{index:0>250}")).collect();
    for id in 1_000_000..1_000_500 {
        world.deliver("completed", json!({"id": id, "labels": labels, "runner_name": "GitHub Actions 2"})).await;
    }
    world.github.inject(Fault::on(Operation::GetJob, Effect::Status(404)));
    assert_eq!(ask(&world, &ours.to_string()).await.verdict.reason, Reason::Completed);
    assert_eq!(ask(&world, "1000000").await.verdict.reason, Reason::Completed);
    assert_eq!(ask(&world, "1000499").await.verdict.reason, Reason::Completed);
}

#[tokio::test(start_paused = true)]
async fn a_restored_job_links_to_its_own_run_or_to_none() {
    let world = World::with_pool(json!({"maxRunners": 0})).await;
    let job = world.github.queue(world.job().named("build").in_run(7));
    world.advance(mins(1)).await;
    world.stop().await;
    world.start();
    world.advance(secs(5)).await;

    let listed = &get::<Value>(&world, "/api/activity").await["jobs"]["items"][0]["job"];
    assert_eq!([&listed["id"], &listed["run"], &listed["url"]], [&json!(job), &Value::Null, &Value::Null]);
    assert_eq!(ask(&world, "0").await.verdict.reason, Reason::Unknown);
    let answer = ask(&world, &job.to_string()).await;
    assert_eq!(answer.job.unwrap().url, Some(format!("{}/job/{job}", run_url(&world, job))));
    assert_eq!(answer.timeline.last().unwrap().event, "a new leader restored it");
}

#[tokio::test(start_paused = true)]
async fn why_asks_github_while_job_checks_have_used_up_their_share() {
    let world = World::with_pool(json!({})).await;
    world.queue_jobs(200, || world.job().gated());
    world.advance(mins(1)).await;
    let checks = world.github.stats().calls_to(Operation::GetJob);
    assert!((60..200).contains(&checks), "{checks} checks");

    world.github.configure(|settings| settings.webhooks = false);
    for job in world.queue_jobs(5, || Job::new("acme/web", &["arm64"])) {
        assert_eq!(why(&world, job).await.verdict.reason, Reason::NoMatchingPool);
        assert_eq!(ask(&world, &run_url(&world, job)).await.verdict.reason, Reason::NoMatchingPool);
    }
}
