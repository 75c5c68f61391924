//! Saving, loading and learning from history.

use super::*;

fn warm_before_a_build_ends(mut world: World, forecaster: Forecaster) -> (usize, usize) {
    world.forecaster = forecaster;
    world.build("build", world.now, 300, "success");
    (world.pass(200), world.pass(80))
}

#[test]
fn a_loaded_model_forecasts_as_the_saved_one_would() {
    let mut saved = trained();
    saved.pushes(1, 3, |_| 5.0);
    saved.pass(DAY + HOUR);
    let mut loaded = World { forecaster: Forecaster::load(&saved.forecaster.save()).unwrap(), ..saved.clone() };
    for world in [&mut saved, &mut loaded] {
        world.answers.clear();
        world.pipelines(3, 8);
    }
    assert_eq!(saved.answers, loaded.answers);
    assert!(loaded.answers.iter().any(|(_, warm)| *warm >= 8));
}

#[test]
fn the_time_that_the_controller_was_down_is_not_taken_for_a_silence() {
    let mut world = World::new(target(5));
    world.pushes(2, 3, |_| 10.0);
    world.pass(2 * DAY);
    let mut loaded = Forecaster::load(&world.forecaster.save()).unwrap();
    assert!(loaded.forecast(&world.prewarm, 0, at(3 * DAY)).warm >= 3);
}

#[test]
fn a_clock_that_was_set_back_does_not_stop_the_forecast() {
    let mut world = trained();
    world.forecaster.forecast(&world.prewarm, 0, at(20 * DAY));
    assert_eq!(warm_before_a_build_ends(world.clone(), world.forecaster), (0, 8));
}

#[test]
fn damage_is_found_and_named() {
    let text = trained().forecaster.save();
    let damage = |text: &str| Forecaster::load(text).err();
    assert_eq!(damage(&text), None);
    assert_eq!(damage(""), Some(DamagedModel::NotAModel));
    assert_eq!(damage("{}\n{}"), Some(DamagedModel::NotAModel));
    assert_eq!(damage(&text[..text.len() - 1]), Some(DamagedModel::WrongChecksum));
    assert_eq!(damage(&text.replace("300", "301")), Some(DamagedModel::WrongChecksum));
    assert_eq!(damage(&text.replacen(" 1 ", " 2 ", 1)), Some(DamagedModel::OtherVersion(2)));
    assert_eq!(damage(&Forecaster::with_header("{}")), Some(DamagedModel::Unreadable));
}

#[test]
fn history_in_any_order_gives_a_model_that_works_at_once() {
    let world = trained();
    let mut jobs = world.jobs.clone();
    jobs.push(PastJob { started_at: at(-HOUR), ..jobs[0].clone() });
    fastrand::Rng::with_seed(1).shuffle(&mut jobs);
    let learn = |jobs: &[PastJob]| Forecaster::from_history(jobs, &world.prewarm, None, at(world.now));
    assert_eq!(warm_before_a_build_ends(world.clone(), learn(&jobs)).1, 8);
    assert_eq!(warm_before_a_build_ends(world.clone(), learn(&[])), (0, 0));
}

#[test]
fn history_gives_about_the_threshold_that_running_finds() {
    let mut world = World { startup: 120, ..World::new(target(12)) };
    world.pushes(2, 2, |_| 15.0);
    world.pass(2 * DAY);
    let mut learnt = Forecaster::from_history(&world.jobs, &world.prewarm, Some(secs(120)), at(world.now));
    learnt.forecast(&world.prewarm, 0, at(world.now));
    let (learnt, found) = (learnt.status().threshold, world.forecaster.status().threshold);
    assert!((learnt / found - 1.0).abs() < 0.3, "{learnt} against {found}");
}

#[test]
fn history_later_than_now_is_not_used() {
    let world = trained();
    let learn = |jobs: &[PastJob]| Forecaster::from_history(jobs, &world.prewarm, None, at(HOUR + 100)).save();
    let until_now: Vec<_> = world.jobs.iter().filter(|job| job.queued_at <= at(HOUR + 100)).cloned().collect();
    assert!(until_now.len() < world.jobs.len());
    assert_eq!(learn(&world.jobs), learn(&until_now));
}
