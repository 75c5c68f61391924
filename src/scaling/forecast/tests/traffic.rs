//! Jobs that no preceding job announces.

use super::*;

fn office_hours(second: i64) -> f64 {
    if second / DAY % 7 < 5 && (9..17).contains(&(second / HOUR % 24)) { 8.0 } else { 0.0 }
}

fn after_steady_traffic(mut world: World, days: i64, jobs: usize, per_hour: f64) -> World {
    world.pushes(days, jobs, |_| per_hour);
    world.pass(days * DAY);
    world
}

#[test]
fn a_pool_that_has_seen_nothing_keeps_nothing_warm() {
    let mut world = World::new(target(0));
    assert_eq!(world.pass(HOUR), 0);
    let status = world.forecaster.status();
    assert_eq!((status.warm, status.mean_wait_seconds, status.shortfall), (Vec::new(), None, None));
}

#[test]
fn the_mean_wait_comes_within_a_quarter_of_the_target() {
    for seconds in [5, 12, 25] {
        let world = after_steady_traffic(World::new(target(seconds)), 4, 2, 15.0);
        let wait = world.mean_wait_since(2 * DAY);
        assert!((wait / seconds as f64 - 1.0).abs() < 0.25, "{wait} for a target of {seconds}");
        assert_eq!(world.forecaster.status().shortfall, None);
    }
}

#[test]
fn the_threshold_makes_up_for_waits_that_it_did_not_expect() {
    let mut forecaster = after_steady_traffic(World::new(target(12)), 1, 2, 15.0).forecaster;
    let before = forecaster.status().threshold;
    for _ in 0..50 {
        forecaster.runner(RunnerReport::TookJob { waited: secs(30), idled: secs(30) }, at(DAY));
    }
    assert!(forecaster.status().threshold < 0.9 * before);
}

#[test]
fn runners_are_warm_in_office_hours_and_not_at_night_or_on_weekends() {
    let mut world = World { has_webhooks: false, ..World::new(target(12)) };
    world.pushes(14, 3, office_hours);
    world.pass(14 * DAY);
    assert!(world.mean_wait_since(7 * DAY) < 15.0);
    let is_closed = |second: i64| second / DAY % 7 >= 5 || !(8..19).contains(&(second / HOUR % 24));
    assert!(world.answers.iter().all(|(time, warm)| *time < 7 * DAY || !is_closed(*time) || *warm == 0));

    // At the first target, a fifth of the jobs may go without, and these would be among them.
    world.prewarm = target(3);
    assert_eq!(world.pass(9 * HOUR + 5 * MINUTE), 3, "before Monday's first push");
    assert_eq!(world.reasons(), ["3 for the jobs that usually come at this hour"]);
}

#[test]
fn pushes_at_an_unusual_hour_bring_runners_for_a_while() {
    let mut world = World::new(target(12));
    world.pushes(5, 3, office_hours);
    assert_eq!(world.pass(5 * DAY + 2 * HOUR), 0);
    (0..12).for_each(|push| world.tests(3, world.now + push * 4 * MINUTE));
    assert_eq!(world.pass(46 * MINUTE), 3);
    assert_eq!(world.reasons(), ["3 for more jobs like the recent ones"]);
    assert_eq!(world.pass(4 * HOUR), 0);
}

#[test]
fn when_traffic_stops_the_pool_goes_to_zero_and_stays_there() {
    let mut world = after_steady_traffic(World::new(target(2)), 2, 1, 20.0);
    assert!(world.pass(1) > 0);
    world.pass(2 * HOUR);
    world.answers.clear();
    world.pass(2 * DAY);
    assert!(world.answers.iter().all(|(_, warm)| *warm == 0));
}

#[test]
fn heavy_steady_traffic_leaves_few_runners_unused() {
    let mut world = World::new(target(12));
    world.pushes(1, 1, |second| if second < 6 * HOUR { 600.0 } else { 0.0 });
    world.pass(6 * HOUR);
    assert!(world.unused.len() * 50 < world.waits.len(), "{} of {}", world.unused.len(), world.waits.len());
}

#[test]
fn both_sources_together_count_each_job_once_and_either_is_enough() {
    let with = |webhooks_until: i64| {
        let mut world = World::new(target(12));
        world.pushes(2, 4, |_| 6.0);
        world.pass(webhooks_until);
        world.has_webhooks = false;
        world.pass(2 * DAY - webhooks_until)
    };
    assert_eq!([with(2 * DAY), with(DAY), with(0)], [4, 4, 4]);
}

#[test]
fn the_status_gives_the_hit_rate_the_wait_and_the_idle_time() {
    let mut forecaster = Forecaster::default();
    for (waited, idled) in [(2, 100), (2, 20), (2, 30), (62, 2)] {
        forecaster.runner(RunnerReport::TookJob { waited: secs(waited), idled: secs(idled) }, at(0));
    }
    forecaster.runner(RunnerReport::Unused { lived: secs(248) }, at(0));
    let status = forecaster.status();
    assert_eq!(
        (status.hit_rate, status.mean_wait_seconds, status.idle_seconds_per_job),
        (Some(0.75), Some(17.0), Some(100.0))
    );
}

#[test]
fn a_target_that_cannot_be_met_names_the_cause() {
    let shortfall =
        |prewarm, jobs| after_steady_traffic(World::new(prewarm), 1, jobs, 6.0).forecaster.status().shortfall;
    assert_eq!(shortfall(Prewarm { max_warm: 2, ..target(12) }, 8), Some(Shortfall::MaxWarm));
    assert_eq!(shortfall(Prewarm { unused_allowance: 2, ..target(12) }, 8), Some(Shortfall::Registrations));
    assert_eq!(shortfall(Prewarm { max_warm: 2, min_runners: 8, ..target(12) }, 8), None);

    let mut rare = World::new(target(12));
    (0..6).for_each(|push| rare.tests(4, push * 53 * HOUR));
    rare.pass(12 * DAY);
    assert_eq!(rare.forecaster.status().shortfall, Some(Shortfall::Unforeseeable));

    let mut full = Forecaster::default();
    full.forecast(&target(12), 0, at(DAY));
    (0..50).for_each(|_| full.runner(RunnerReport::TookJob { waited: secs(600), idled: secs(0) }, at(DAY)));
    assert_eq!(full.status().shortfall, None, "it is too early to say");
    full.forecast(&target(12), 0, at(DAY + 7 * HOUR));
    assert_eq!(full.status().shortfall, Some(Shortfall::OtherWaits));
}
