use super::*;

/// A name that no normalization makes equal to another.
fn distinct(number: u64) -> String {
    number.to_string().bytes().map(|digit| char::from(digit - b'0' + b'k')).collect()
}

#[test]
fn a_flood_of_names_stays_within_the_bound_and_spares_what_recurs() {
    let mut world = trained();
    for run in 1000..51_000 {
        let now = at(world.now + run as i64 / 10);
        let first = job(2 * run, run, "CI", &distinct(2 * run));
        world.forecaster.webhook(&event(&first, ended("success")), false, now);
        world.forecaster.webhook(
            &event(&job(2 * run + 1, run, "CI", &distinct(2 * run + 1)), JobState::Queued),
            true,
            now,
        );
    }
    world.now += DAY;
    assert!(world.forecaster.model.pipelines.size() <= 3 * 512);
    assert!(world.forecaster.save().len() <= MAX_MODEL_BYTES);
    world.build("build", world.now, 300, "success");
    world.pass(280);
    assert!(world.reasons().iter().any(|reason| reason.contains("`build`")), "{:?}", world.reasons());
}

#[test]
fn a_model_that_is_too_large_is_saved_without_its_least_useful_part() {
    let mut world = trained();
    let repository = Repository::parse(&format!("{0}/{0}", "r".repeat(100))).unwrap();
    for run in 1000..1500 {
        let name = format!("{} {}", distinct(run), "🦀".repeat(100));
        let [first, second] =
            [0, 1].map(|step| Job { repository: repository.clone(), ..job(2 * run + step, run, "CI", &name) });
        world.forecaster.webhook(&event(&first, ended("success")), false, at(world.now));
        world.forecaster.webhook(&event(&second, JobState::Queued), true, at(world.now));
    }
    world.pass(MINUTE);
    assert!(serde_json::to_string(&world.forecaster.model).unwrap().len() > MAX_MODEL_BYTES);
    assert!(Forecaster::load(&world.forecaster.save()).unwrap().save().contains("build"));
}

#[test]
fn runs_that_never_end_stay_within_the_bound_and_expire() {
    let mut world = trained();
    for run in 1000..21_000 {
        world.forecaster.webhook(&event(&job(run, run, "CI", "build"), JobState::Running), false, at(world.now));
    }
    world.now += 280;
    assert_eq!(world.pass(0), world.prewarm.max_warm);
    assert!(world.forecaster.runs.size() <= 8192 + 1024);
    world.now += 2 * DAY;
    assert_eq!((world.pass(0), world.forecaster.runs.size()), (0, 0));
}

#[test]
fn builds_that_keep_failing_use_no_more_than_the_allowance_of_registrations() {
    let mut world = trained();
    world.prewarm.unused_allowance = 20;
    world.unused.clear();
    (0..8).for_each(|run| world.build("build", world.now + run * 45, 280, "failure"));
    world.pass(HOUR);
    let in_five_minutes =
        |from: &i64| world.unused.iter().filter(|time| (*from..from + 5 * MINUTE).contains(time)).count();
    assert_eq!(world.unused.iter().map(in_five_minutes).max(), Some(20));
}

#[test]
fn a_quiet_pool_need_be_asked_only_twice_a_minute() {
    let mut world = trained();
    world.answers.clear();
    world.pass(HOUR);
    assert_eq!(world.answers.len(), 121);
}
