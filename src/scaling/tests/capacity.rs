//! What GitHub is told that the pool can run.

use super::*;

#[test]
fn capacity_includes_jobs_that_github_counts_as_running_on_dead_runners() {
    let mut pool = Pool::new();
    assert_eq!(pool.count(3, 3).plan().capacity(), 100, "the count may only be a moment behind");
    assert_eq!(pool.after(10).plan().capacity(), 103);
}

#[test]
fn a_job_that_github_has_not_counted_yet_does_not_hide_a_dead_runners_job() {
    let mut pool = Pool::new();
    let runner = pool.count(1, 1).queue([1]).launch(PodStage::Running);
    pool.after(9).webhook(1, JobState::Running, Some(&runner)).plan();
    assert_eq!(pool.after(1).plan().capacity(), 101);
}

#[test]
fn capacity_includes_unrunnable_jobs_up_to_max_runners_more() {
    for (jobs, capacity) in [(0, 1), (1, 2), (5, 2)] {
        let mut pool = Pool::with(|settings| (settings.min_runners, settings.max_runners) = (1, 1));
        let runner = pool.queue(0..jobs).launch_idle();
        assert_eq!(pool.idle_for_a_minute(&runner).plan().capacity(), capacity);
    }
}

#[test]
fn a_blocked_pool_advertises_one_more_than_it_runs_unless_there_are_other_clusters() {
    for (multi_cluster, capacity) in [(false, 2), (true, 1)] {
        let mut pool = Pool::new();
        pool.launch_busy(1);
        pool.queue([2]).fail_launch(LaunchStage::Pod);
        pool.settings.multi_cluster = multi_cluster;
        assert_eq!(pool.plan().capacity(), capacity);
    }
}

#[test]
fn a_drained_pool_advertises_nothing_and_launches_only_for_assigned_jobs() {
    let mut pool = Pool::with(|settings| (settings.mode, settings.min_runners) = (Mode::Drained, 5));
    let plan = pool.queue(0..3).count(1, 0).plan();
    assert_eq!((plan.capacity(), plan.launches.len()), (0, 1));
}
