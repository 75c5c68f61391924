//! When GitHub or the API server throttles us, we slow down, report it, and lose no job.

use super::prelude::*;
use crate::verification::simulation::proxy::Throttle;

/// How many launches may be in flight when the first one is refused.
const MAX_IN_FLIGHT: u64 = 32;

/// Checks the pool's diagnostic in memory. Its status may lag, because status writes are throttled too.
fn has_diagnostic(world: &World, reason: Reason, text: &str) -> bool {
    let diagnostic = world.snapshot("linux").and_then(|snapshot| snapshot.diagnostic.clone());
    diagnostic.is_some_and(|diagnostic| diagnostic.reason == reason && diagnostic.message.contains(text))
}

#[tokio::test(start_paused = true)]
async fn at_1500_registrations_in_five_minutes_the_rest_wait_their_turn() {
    let world = World::with_pool(json!({})).await;
    world.github.configure(|settings| settings.registration_limit = true);
    world.github.consume_registrations("acme", 1460);
    let jobs = world.queue_jobs(100, || world.job());

    world.advance(secs(10)).await;
    let pods_at_the_limit = world.pods_created();
    world.advance(secs(285)).await;
    let (stats, (reason, message)) = (world.github.stats(), world.readiness("linux"));
    assert_eq!(stats.jobs_completed, 40);
    // No poll is sent either, so the scale set's count is from before the last jobs started.
    assert!(world.status("linux").waiting >= 60);
    assert!(reason == Reason::RateLimited && message.contains("until 09:05:0"), "{reason}: {message}");
    assert!((1..=MAX_IN_FLIGHT).contains(&stats.rate_limited), "{}", stats.rate_limited);
    assert_eq!((world.pods_created(), world.pods("linux")), (pods_at_the_limit, vec![]));

    world.within(secs(30), "the rest run once the window has passed", || world.succeeded(&jobs)).await;
    world.settle(&jobs).await;
    // That stale count launches a few extra runners.
    assert!(world.github.stats().registrations_made <= 100 + MAX_IN_FLIGHT);
    assert_eq!(world.reason("linux"), Reason::Ready);
}

#[tokio::test(start_paused = true)]
#[ignore = "slow; scripts/test runs it"]
async fn a_window_that_frees_little_by_little_is_used_as_it_frees() {
    let world = World::with_pool(json!({})).await;
    world.github.configure(|settings| settings.registration_limit = true);
    for _ in 0..300 {
        world.github.consume_registrations("acme", 5);
        world.advance(secs(1)).await;
    }
    let jobs = world.queue_jobs(200, || world.job());

    // At five registrations a second, 200 take 40 s.
    world.within(secs(55), "all run", || world.succeeded(&jobs)).await;
    world.settle(&jobs).await;
    let stats = world.github.stats();
    assert_eq!(stats.registrations_made, 200);
    assert!((1..=MAX_IN_FLIGHT).contains(&stats.rate_limited), "{}", stats.rate_limited);
}

#[tokio::test(start_paused = true)]
async fn a_secondary_limit_without_retry_after_is_retried_with_exponential_backoff() {
    let world = World::with_pool(json!({})).await;
    world.github.inject(Fault::on(Operation::GenerateJitConfig, Effect::Throttled { status: 403, retry_after: None }));
    let calls = || world.github.stats().calls_to(Operation::GenerateJitConfig);
    let jobs = world.queue_jobs(10, || world.job());
    world.advance(secs(1)).await;

    for wait in [mins(1), mins(2), mins(4)] {
        let before = calls();
        world.advance(wait - secs(5)).await;
        assert_eq!((calls(), world.reason("linux")), (before, Reason::RateLimited));
        world.within(secs(10), "one retry is sent", || calls() == before + 1).await;
    }
    world.github.clear_faults();
    world.settle(&jobs).await;
}

#[tokio::test(start_paused = true)]
async fn an_api_server_that_takes_no_write_is_retried_one_pod_at_a_time_and_costs_no_registration() {
    let world = World::with_pool(json!({})).await;
    world.api.lock().unwrap().throttle = Some(Throttle::new(0, secs(20)));
    let pods_refused = || world.api.lock().unwrap().throttle.unwrap().pods_refused;
    let jobs = world.queue_jobs(100, || world.job());

    world.advance(secs(15)).await;
    let at_first = pods_refused();
    world.advance(mins(2)).await;
    assert!(has_diagnostic(&world, Reason::PodRefused, "Too many requests"));
    assert!((1..=6).contains(&(pods_refused() - at_first)), "{at_first}, then {}", pods_refused());
    assert_eq!(world.github.stats().registrations_made, 0);

    world.api.lock().unwrap().throttle = None;
    world.within(secs(60), "all run", || world.succeeded(&jobs)).await;
    world.settle(&jobs).await;
}

#[tokio::test(start_paused = true)]
async fn an_api_server_that_takes_few_writes_gets_every_job_through_at_its_pace() {
    let world = World::with_pool(json!({})).await;
    world.api.lock().unwrap().throttle = Some(Throttle::new(40, secs(5)));
    let jobs = world.queue_jobs(100, || world.job());

    world
        .within(secs(30), "the pool reports the throttling", || {
            has_diagnostic(&world, Reason::PodRefused, "Too many requests")
        })
        .await;
    // At four writes a job and eight writes a second, 100 jobs take 50 s.
    world.within(secs(100), "all run", || world.succeeded(&jobs)).await;
    world.settle(&jobs).await;
    let registrations = world.github.stats().registrations_made;
    assert!(registrations <= 110, "{registrations}");
}

#[tokio::test(start_paused = true)]
#[ignore = "slow; scripts/test runs it"]
async fn finished_pods_do_not_pile_up_behind_a_slow_api_server() {
    let world = World::with_pool(json!({"maxRunners": 200})).await;
    world.api.lock().unwrap().latency = secs(1);
    let (jobs, most) = (world.queue_jobs(1400, || world.job()), std::cell::Cell::new(0));
    let have_run = || {
        most.set(most.get().max(world.pods("linux").len()));
        world.succeeded(&jobs)
    };
    world.within(mins(10), "all have run", have_run).await;

    assert!((600..950).contains(&most.get()), "{} pods at once", most.get());
}
