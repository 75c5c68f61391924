use super::*;

#[test]
fn after_ten_runs_the_tests_find_their_runners_online() {
    let mut world = World::new(target(1));
    world.pipelines(10, 8);
    let since = world.now;
    world.pipelines(5, 8);
    assert_eq!(world.mean_wait_since(since), 0.0);
}

#[test]
fn runners_start_one_startup_before_the_build_ends_and_say_why() {
    let mut world = trained();
    world.build("build", world.now, 300, "success");
    world.tests(8, world.now + 301);
    assert_eq!(world.pass(200), 0);
    assert_eq!(world.pass(60), 8);
    assert_eq!(world.reasons(), ["8 for the jobs that follow `build` in acme/shop, due in 40s"]);
    assert_eq!(
        serde_json::to_string(&world.forecaster.status().warm).unwrap(),
        r#"[{"runners":8,"reason":"PrecedingJob","repository":"acme/shop","job":"build","dueInSeconds":40}]"#
    );
    assert_eq!(world.pass(40), 8, "the build has ended, and its tests are not queued yet");
    assert_eq!(world.pass(1), 0, "the runners that the tests took are not replaced");
}

#[test]
fn a_slower_startup_is_measured_and_runners_start_earlier() {
    let mut world = World { startup: 150, ..World::new(target(8)) };
    world.pipelines(10, 8);
    world.pass(8 * HOUR);
    world.build("build", world.now, 300, "success");
    assert_eq!(world.forecaster.status().startup_seconds, 150.0);
    assert_eq!((world.pass(100), world.pass(70)), (0, 8));
}

#[test]
fn a_failed_build_withdraws_its_runners() {
    let mut world = trained();
    world.build("build", world.now, 280, "failure");
    assert_eq!((world.pass(279), world.pass(1)), (8, 0));
}

#[test]
fn a_build_that_hangs_releases_its_runners() {
    let mut world = trained();
    world.build("build", world.now, DAY, "success");
    assert_eq!((world.pass(290), world.pass(2 * HOUR)), (8, 0));
}

#[test]
fn two_runs_at_once_get_runners_for_both_up_to_max_warm() {
    let mut world = trained();
    world.build("build", world.now, 300, "success");
    world.build("build", world.now, 300, "success");
    assert_eq!(world.pass(280), 16);
    world.prewarm.max_warm = 10;
    assert_eq!(world.pass(1), 10);
}

/// Two builds that take turns at being slower, and tests that need both.
fn trained_on_a_matrix() -> World {
    let mut world = World::new(target(5));
    for run in 0..20 {
        let (linux, mac) = if run % 2 == 0 { (300, 320) } else { (320, 300) };
        world.build("build (linux)", world.now, linux, "success");
        world.add("build (mac)", false, world.now, mac, "success");
        world.tests(8, world.now + 321);
        world.pass(20 * MINUTE);
    }
    world.pass(8 * HOUR);
    world
}

#[test]
fn tests_that_need_a_whole_matrix_wait_for_its_last_job() {
    let mut world = trained_on_a_matrix();
    world.build("build (linux)", world.now, 300, "success");
    world.add("build (mac)", false, world.now + 200, 300, "success");
    assert_eq!(world.pass(290), 0, "the first is about to end");
    assert_eq!(world.pass(11), 0, "the first has just ended");
    assert_eq!(world.pass(189), 8);
}

#[test]
fn each_job_of_a_matrix_may_have_followers_of_its_own() {
    let mut world = World::new(target(8));
    for run in 0..11 {
        world.pass(if run == 10 { 8 * HOUR } else { 20 * MINUTE });
        world.build("build (linux)", world.now, 300, "success");
        world.add("build (mac)", false, world.now, 600, "success");
        world.tests(4, world.now + 301);
        world.tests(4, world.now + 601);
    }
    assert_eq!([200, 80, 170, 130].map(|seconds| world.pass(seconds)), [0, 4, 0, 4]);
}

#[test]
fn one_failure_in_a_matrix_withdraws_the_runners_of_all() {
    let mut world = trained_on_a_matrix();
    world.build("build (linux)", world.now, 290, "failure");
    world.add("build (mac)", false, world.now, 320, "success");
    assert_eq!((world.pass(289), world.pass(1)), (8, 0));
}

#[test]
fn names_that_differ_in_every_run_are_recognised() {
    let (mut world, mut rng) = (World::new(target(1)), fastrand::Rng::with_seed(1));
    for _ in 0..15 {
        world.workflow = (0..12).map(|_| rng.lowercase()).collect();
        let name = format!("build {:010x} of fix/{} (#{})", rng.u32(..), world.workflow, world.run);
        world.build(&name, world.now, 300, "success");
        world.tests(8, world.now + 301);
        world.pass(20 * MINUTE);
    }
    assert_eq!(world.mean_wait_since(world.now - HOUR), 0.0);
    assert!(world.idle_per_job_since(world.now - HOUR) < 200.0, "they were not simply kept warm");
}

#[test]
fn a_job_of_the_same_name_in_another_workflow_has_its_own_followers() {
    let mut world = trained();
    for _ in 0..5 {
        world.workflow = "Nightly".into();
        world.pipelines(1, 3);
        world.workflow = "CI".into();
        world.pipelines(1, 8);
    }
    world.workflow = "Nightly".into();
    world.build("build", world.now, 300, "success");
    assert_eq!(world.pass(280), 3);
}

#[test]
fn a_build_that_is_no_longer_followed_is_forgotten() {
    let mut world = trained();
    world.pipelines(40, 0);
    world.build("build", world.now, 300, "success");
    assert_eq!(world.pass(280), 0);
    assert!(!world.forecaster.save().contains("build"));
}

#[test]
fn a_workflow_that_has_not_run_for_weeks_is_forgotten() {
    let mut forecaster = trained().forecaster;
    for (days, is_remembered) in [(30, true), (40, false)] {
        forecaster.forecast(&target(8), 0, at(days * DAY));
        assert_eq!(forecaster.save().contains("build"), is_remembered);
    }
}

#[test]
fn a_build_that_got_faster_is_forecast_as_it_is_now() {
    let mut world = trained();
    for _ in 0..15 {
        world.build("build", world.now, 150, "success");
        world.tests(8, world.now + 151);
        world.pass(20 * MINUTE);
    }
    assert!(world.mean_wait_since(world.now - HOUR) < 8.0);
}

#[test]
fn followers_that_are_reported_before_the_end_of_their_build_still_count() {
    let mut world = World::new(target(8));
    for _ in 0..10 {
        world.build("build", world.now, 300, "success");
        world.tests(8, world.now + 297);
        world.pass(20 * MINUTE);
    }
    world.pass(8 * HOUR);
    world.build("build", world.now, 300, "success");
    world.tests(8, world.now + 297);
    assert_eq!((world.pass(200), world.pass(96), world.pass(1)), (0, 8, 0));
}

#[test]
fn a_skipped_job_does_not_take_the_credit_for_followers() {
    let mut world = World::new(target(8));
    for _ in 0..10 {
        world.build("build", world.now, 300, "success");
        world.add("publish", false, world.now + 300, 0, "skipped");
        world.tests(8, world.now + 301);
        world.pass(20 * MINUTE);
    }
    let model = world.forecaster.save();
    assert!(model.contains("build") && !model.contains("publish"));
}

#[test]
fn repeated_and_late_reports_change_nothing() {
    let mut once = World::new(target(8));
    for run in 0..10 {
        once.build("build", run * HOUR, 300, "success");
        once.tests(8, run * HOUR + 301);
    }
    let mut twice = once.clone();
    for second in (0..10 * HOUR).step_by(200) {
        let due = twice.reports.range(..=(second + 200, usize::MAX)).map(|(_, report)| report.clone());
        let due: Vec<_> = due.collect();
        twice.pass(200);
        for (event, is_ours) in due {
            twice.forecaster.webhook(&event, is_ours, at(twice.now));
        }
        once.pass(200);
    }
    assert_eq!(once.answers, twice.answers);
    assert!(once.answers.iter().any(|(_, warm)| *warm == 8));
}

#[test]
fn without_webhooks_the_pools_own_jobs_announce_their_followers() {
    let mut world = World { has_webhooks: false, ..World::new(target(12)) };
    for _ in 0..30 {
        world.run += 1;
        world.add("build", true, world.now, 300, "success");
        world.tests(8, world.now + 301);
        world.pass(HOUR);
    }
    world.run += 1;
    world.add("build", true, world.now, 300, "success");
    assert_eq!((world.pass(200), world.pass(80)), (0, 8));
}
