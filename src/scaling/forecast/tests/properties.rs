use proptest::prelude::*;

use super::*;

/// For each run: the pause before it, how long its build takes, whether that succeeds, and its number of tests.
fn runs() -> impl Strategy<Value = Vec<(i64, i64, bool, usize)>> {
    prop::collection::vec((0..900i64, 5..400i64, prop::bool::weighted(0.8), 0..12usize), 1..25)
}

fn world_with(runs: &[(i64, i64, bool, usize)], prewarm: Prewarm) -> (World, i64) {
    let (mut world, mut time) = (World::new(prewarm), 0);
    for &(pause, takes, succeeds, tests) in runs {
        time += pause;
        world.build("build", time, takes, if succeeds { "success" } else { "failure" });
        world.tests(if succeeds { tests } else { 0 }, time + takes + 1);
    }
    (world, time + 10 * MINUTE)
}

fn any_time() -> impl Strategy<Value = Timestamp> {
    prop_oneof![20 => (0..600i64).prop_map(at), 2 => (-DAY..DAY).prop_map(at), 1 => Just(Timestamp::MIN), 1 => Just(Timestamp::MAX)]
}

fn any_duration() -> impl Strategy<Value = Duration> {
    prop_oneof![5 => (0..200i64).prop_map(secs), 1 => Just(Duration::MAX)]
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(32))]

    #[test]
    fn cutting_the_traffic_short_changes_no_earlier_answer(runs in runs(), share in 0.0..1.0) {
        let (mut whole, end) = world_with(&runs, target(10));
        let (mut cut, cut_at) = (whole.clone(), (end as f64 * share) as i64);
        cut.reports.retain(|(time, _), _| *time <= cut_at);
        for world in [&mut whole, &mut cut] {
            world.pass(end);
            world.answers.retain(|(time, _)| *time <= cut_at);
        }
        prop_assert_eq!(whole.answers, cut.answers);
    }

    #[test]
    fn the_limits_hold_and_every_runner_is_explained(runs in runs(), max_warm in 0..20usize, unused_allowance in 0..30usize) {
        let (mut world, end) = world_with(&runs, Prewarm { max_warm, unused_allowance, ..target(5) });
        while world.now < end {
            let warm = world.pass(47);
            prop_assert_eq!(world.forecaster.status().warm.iter().map(|group| group.runners).sum::<usize>(), warm);
        }
        prop_assert!(world.answers.iter().all(|(_, warm)| *warm <= max_warm));
        prop_assert!(world.unused.windows(unused_allowance + 1).all(|times| times[unused_allowance] - times[0] >= 5 * MINUTE));
    }

    #[test]
    fn any_reports_at_any_times_leave_a_model_that_loads(
        steps in prop::collection::vec((0..7u8, 0..12u64, any::<bool>(), ".{0,300}", any_time(), any_duration()), 0..60),
    ) {
        let mut forecaster = Forecaster::default();
        for (step, id, is_ours, name, now, duration) in steps {
            let job = job(id, id % 3, "CI", &name);
            match step {
                0 => forecaster.webhook(&event(&job, JobState::Queued), is_ours, now),
                1 => forecaster.webhook(&event(&job, JobState::Running), is_ours, now),
                2 => forecaster.webhook(&event(&job, ended("success")), is_ours, now),
                3 => forecaster.webhook(&event(&job, ended(&name)), is_ours, now),
                4 => forecaster.runner(RunnerReport::Online { startup: duration }, now),
                5 => forecaster.runner(RunnerReport::TookJob { waited: duration, idled: duration }, now),
                _ => forecaster.runner(RunnerReport::Unused { lived: duration }, now),
            }
            let prewarm = Prewarm { target_wait: duration, max_warm: usize::MAX, ..target(0) };
            let forecast = forecaster.forecast(&prewarm, id as usize, now);
            prop_assert!(forecast.ask_again_at > now || now == Timestamp::MAX);
            prop_assert!(forecast.ask_again_at <= later(now, secs(30)));
            prop_assert!((0.0..1.0).contains(&forecaster.status().threshold));
        }
        prop_assert!(Forecaster::load(&forecaster.save()).is_ok());
    }
}
