//! Polling, acknowledging and acquiring.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use axum::response::IntoResponse;
use http::StatusCode;
use serde_json::json;

use super::*;
use crate::fakes::github::{BackEnd, Effect, Fault, Operation};

const BACK_ENDS: [BackEnd; 2] = [BackEnd::Direct, BackEnd::Acquire];

fn rig_on(back_end: BackEnd) -> Rig {
    let rig = Rig::new();
    rig.hub.configure(|settings| settings.back_end = back_end);
    rig
}

/// Answers every poll at once, and returns their count.
fn answer_polls(rig: &Rig, answer: impl Fn(u64) -> (u16, String) + Send + 'static) -> Arc<AtomicU64> {
    let count = Arc::new(AtomicU64::new(0));
    let polls = count.clone();
    rig.script(move |request| {
        request.headers().get("x-scalesetmaxcapacity")?;
        let (status, body) = answer(polls.fetch_add(1, Relaxed));
        Some((StatusCode::from_u16(status).unwrap(), body).into_response())
    });
    count
}

/// Whether the pool could know of a job from these events.
fn shows_a_job(events: &[SessionEvent]) -> bool {
    events.iter().any(|event| match event {
        SessionEvent::Opened { statistics, .. } => statistics.is_some_and(|statistics| statistics.assigned > 0),
        SessionEvent::Polled(batch) => !batch.changes.is_empty(),
        _ => false,
    })
}

#[tokio::test(start_paused = true)]
async fn jobs_arrive_for_hours_on_both_back_ends_as_every_token_expires() {
    for back_end in BACK_ENDS {
        let rig = rig_on(back_end);
        rig.hub.configure(|settings| (settings.decorated_urls, settings.byte_order_mark) = (true, true));
        let mut pool = Pool::start(&rig).await;
        assert_eq!(pool.summary(), ["Opened"]);
        for _ in 0..6 {
            advance(1800).await;
            let job = queue(&rig, "build");
            advance(1).await;
            let expected: &[_] = if back_end == BackEnd::Acquire { &["Acquired", "build"] } else { &["build"] };
            assert_eq!(pool.summary(), expected);
            rig.hub.cancel(job);
        }
        assert_eq!(rig.calls(Operation::RefreshSession), 3);
    }
}

#[tokio::test(start_paused = true)]
async fn a_change_of_capacity_reaches_github_at_once_but_at_most_every_two_seconds() {
    let rig = Rig::new();
    let pool = Pool::start(&rig).await;
    advance(10).await;
    pool.set_capacity(0);
    tokio::time::sleep(Duration::from_millis(1)).await;
    assert_eq!(scale_set(&rig).capacity, Some(0));

    for capacity in 1..=200 {
        pool.set_capacity(capacity);
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    advance(2).await;
    assert_eq!(scale_set(&rig).capacity, Some(200));
    assert!(rig.calls(Operation::Poll) <= 13);
}

#[tokio::test(start_paused = true)]
async fn a_single_failure_is_not_reported_and_an_outage_is_reported_once() {
    let rig = Rig::new();
    rig.hub.inject(Fault::on(Operation::Poll, Effect::Status(502)).times(1));
    let mut pool = Pool::start(&rig).await;
    advance(5).await;
    assert_eq!(pool.summary(), ["Opened"]);

    rig.hub.configure(|settings| settings.outage = true);
    advance(70).await;
    assert_eq!(pool.summary(), ["GitHubUnreachable"]);
    assert!(rig.calls(Operation::Poll) < 20);

    rig.hub.configure(|settings| settings.outage = false);
    advance(25).await;
    assert_eq!(pool.summary().last().unwrap(), "Resumed");
}

#[tokio::test(start_paused = true)]
async fn the_session_stays_interrupted_while_polls_keep_timing_out() {
    let rig = Rig::new();
    rig.hub.configure(|settings| (settings.hanging_polls, settings.orphan_expiry) = (true, Duration::from_secs(3600)));
    let mut pool = Pool::start(&rig).await;
    advance(500).await;
    assert_eq!(pool.summary().last().unwrap(), "GitHubUnreachable");

    rig.hub.configure(|settings| settings.hanging_polls = false);
    queue(&rig, "build");
    advance(130).await;
    assert_eq!(pool.summary(), ["Resumed", "build"]);
}

#[tokio::test(start_paused = true)]
async fn a_throttled_poll_is_not_repeated_before_its_time() {
    let rig = Rig::new();
    let throttled = Effect::Throttled { status: 429, retry_after: Some(Duration::from_secs(45)) };
    rig.hub.inject(Fault::on(Operation::Poll, throttled).times(1));
    let mut pool = Pool::start(&rig).await;
    advance(43).await;
    assert_eq!(rig.calls(Operation::Poll), 1);
    advance(4).await;
    assert_eq!(pool.summary(), ["Opened", "RateLimited", "Resumed"]);
}

#[tokio::test(start_paused = true)]
async fn failing_acknowledgements_delay_no_messages_and_are_retried() {
    for effect in [Effect::Status(500), Effect::Hang] {
        let rig = Rig::new();
        let mut pool = Pool::start(&rig).await;
        pool.drain_events();
        rig.hub.inject(Fault::on(Operation::Acknowledge, effect));
        for name in ["one", "two", "three"] {
            queue(&rig, name);
            advance(2).await;
            assert_eq!(pool.summary(), [name]);
        }
        rig.hub.clear_faults();
        advance(30).await;
        pool.end(SessionEnd::CloseSession, 1).await.unwrap();
        assert_eq!(Pool::start(&rig).await.summary(), ["Opened"], "nothing was left in the queue");
    }
}

#[tokio::test(start_paused = true)]
async fn a_message_that_comes_again_in_a_new_session_is_not_delivered_again() {
    let rig = Rig::new();
    rig.hub.configure(|settings| settings.replays = 1.0);
    let mut pool = Pool::start(&rig).await;
    queue(&rig, "build");
    advance(1).await;
    rig.hub.drop_session("linux");
    advance(60).await;
    assert_eq!(pool.summary(), ["Opened", "build", "Opened"]);
    assert_eq!(rig.calls(Operation::Acknowledge), 2);
}

#[tokio::test(start_paused = true)]
async fn a_different_message_that_reuses_an_id_is_delivered() {
    let rig = Rig::new();
    answer_polls(&rig, |poll| {
        let Some(name) = ["build", "test"].get(poll as usize) else { return (202, String::new()) };
        let items = serde_json::json!([{"messageType": "JobAssigned", "jobId": name, "jobDisplayName": name}]);
        let message =
            serde_json::json!({"messageId": 1, "messageType": "RunnerScaleSetJobMessages", "body": items.to_string()});
        (200, message.to_string())
    });
    let mut pool = Pool::start(&rig).await;
    advance(10).await;
    assert_eq!(pool.summary(), ["Opened", "build", "test"]);
}

#[tokio::test(start_paused = true)]
async fn offers_are_acquired_before_they_are_acknowledged() {
    let rig = rig_on(BackEnd::Acquire);
    let _pool = Pool::start(&rig).await;
    rig.hub.inject(Fault::on(Operation::AcquireJobs, Effect::Status(500)).times(1));
    rig.hub.take_requests();
    queue(&rig, "build");
    advance(3).await;
    let order = rig.hub.take_requests().into_iter().map(|call| call.operation).filter(|call| *call != Operation::Poll);
    assert_eq!(
        order.take(3).collect::<Vec<_>>(),
        [Operation::AcquireJobs, Operation::AcquireJobs, Operation::Acknowledge]
    );
}

#[tokio::test(start_paused = true)]
async fn offers_wait_while_there_is_no_capacity_even_across_a_restart() {
    for restart in [false, true] {
        let rig = rig_on(BackEnd::Acquire);
        let mut pool = Pool::start(&rig).await;
        // The poll that is in flight still advertises a capacity of 10.
        pool.set_capacity(0);
        queue(&rig, "build");
        advance(60).await;
        assert_eq!((rig.calls(Operation::AcquireJobs), rig.calls(Operation::Acknowledge)), (0, 1));

        if restart {
            pool.end(SessionEnd::CloseSession, 1).await.unwrap();
            pool = Pool::start(&rig).await;
        }
        pool.set_capacity(5);
        advance(3).await;
        assert_eq!(pool.summary(), ["Opened", "Acquired", "build"]);
    }
}

#[tokio::test(start_paused = true)]
async fn no_immediate_response_makes_the_poller_spin() {
    let message = |id: u64| json!({"messageId": id, "messageType": "New"}).to_string();
    let answers =
        [(202, ""), (200, ""), (200, "{}"), (200, "<html>"), (400, ""), (401, ""), (403, ""), (404, ""), (500, "")];
    let answers = answers.map(|(status, body)| (status, body.to_owned()));
    for answer in answers.into_iter().chain([(200, message(7)), (200, r#"{"messageId":7,"bo"#.into())]) {
        let (rig, label) = (Rig::new(), format!("{answer:?}"));
        let polls = answer_polls(&rig, move |_| answer.clone());
        let mut pool = Pool::start(&rig).await;
        advance(100).await;
        assert!((5..=105).contains(&polls.load(Relaxed)), "{label}: {polls:?}");

        rig.script(|_| None);
        queue(&rig, "build");
        advance(25).await;
        assert!(pool.summary().contains(&"build".into()), "{label}");
    }

    let rig = Rig::new();
    let polls = answer_polls(&rig, move |count| (200, message(count + 1)));
    let _pool = Pool::start(&rig).await;
    advance(9).await;
    assert!(polls.load(Relaxed) <= 101);
}

#[tokio::test(start_paused = true)]
async fn a_message_that_can_never_be_read_is_deleted_and_a_new_session_brings_the_count() {
    let huge = format!(r#"{{"body":"{}","messageId":41}}"#, "x".repeat(5 << 20));
    for poison in [huge, r#"{"messageId":41,"body":"["#.to_owned()] {
        let rig = Rig::new();
        let mut deleted = false;
        rig.script(move |request| {
            deleted |= request.method() == "DELETE" && request.uri().path().ends_with("/41");
            (!deleted && request.headers().contains_key("x-scalesetmaxcapacity"))
                .then(|| poison.clone().into_response())
        });
        let mut pool = Pool::start(&rig).await;
        queue(&rig, "build");
        advance(30).await;
        assert_eq!(pool.summary(), ["Opened", "GitHubUnreachable", "Opened", "Resumed", "build"]);
    }
}

#[tokio::test(start_paused = true)]
async fn after_any_fault_on_any_call_the_pool_learns_of_a_queued_job() {
    use Operation::*;
    let operations = [
        RegistrationToken,
        RunnerRegistration,
        FindScaleSet,
        CreateScaleSet,
        CreateSession,
        Poll,
        Acknowledge,
        AcquireJobs,
    ];
    let statuses = [400, 401, 403, 404, 409, 429, 503].map(Effect::Status);
    let damage = [Effect::Malformed, Effect::Truncated, Effect::Empty, Effect::UnknownType, Effect::UnknownItem];
    let silence = [Effect::Hang, Effect::AnswerLost, Effect::AnswerHangs];
    for back_end in BACK_ENDS {
        for operation in operations {
            for effect in statuses.into_iter().chain(damage).chain(silence) {
                let rig = rig_on(back_end);
                // GitHub would otherwise make up for our mistakes by assigning the job again.
                rig.hub.configure(|settings| settings.assignment_timeout = Duration::from_secs(3600));
                rig.hub.inject(Fault::on(operation, effect));
                let mut pool = Pool::start(&rig).await;
                queue(&rig, "build");
                advance(40).await;
                rig.hub.clear_faults();
                advance(125).await;
                assert!(shows_a_job(&pool.drain_events()), "{back_end:?} {operation:?} {effect:?}");
            }
        }
    }
}
