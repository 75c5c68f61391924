use axum::response::IntoResponse;
use secrecy::ExposeSecret;
use serde_json::json;

use super::{Rig, advance, name};
use crate::{
    fakes::github::{Effect, Fault, Job, Operation},
    model::{JobId, JobState, Removal, Repository, RunnerId},
};

/// Returns the job's id. Its runner is `name(0)`.
async fn run_a_job(rig: &mut Rig) -> u64 {
    let config = rig.hub.add_plain_runner("acme", &name(0), &["linux"]).unwrap();
    rig.start_runner(&config).await;
    let job = rig.hub.queue(Job::new("acme/web", &["Linux"]).named("build").held());
    advance(5).await;
    job
}

#[tokio::test(start_paused = true)]
async fn a_registration_with_a_bad_response_is_not_retried_and_can_be_removed_by_name() {
    let rig = Rig::new();
    let scale_set = rig.add_scale_set();
    let effects = [
        Effect::AnswerLost,
        Effect::AnswerHangs,
        Effect::Malformed,
        Effect::Truncated,
        Effect::Oversized,
        Effect::Empty,
        Effect::UnknownType,
    ];
    for (number, effect) in effects.into_iter().enumerate() {
        rig.hub.inject(Fault::on(Operation::GenerateJitConfig, effect).times(1));
        let error = rig.client.register(scale_set, &name(number)).await.unwrap_err();
        assert!(error.may_have_happened(), "{effect:?}");
        assert!(effect == Effect::AnswerHangs || error.to_string().contains("(request "), "{error}");
        assert_eq!(rig.client.deregister(&name(number), None).await.unwrap(), Removal::Removed);
    }
    assert_eq!(rig.calls(Operation::GenerateJitConfig), effects.len() as u64);
}

#[tokio::test(start_paused = true)]
async fn removal_tells_removed_gone_and_busy_apart() {
    let mut rig = Rig::new();
    run_a_job(&mut rig).await;
    let scale_set = rig.add_scale_set();
    for (number, (plain_text, absent_is_204)) in [(false, false), (true, false), (false, true)].into_iter().enumerate()
    {
        rig.hub.configure(|settings| (settings.byte_order_mark, settings.plain_text_errors) = (true, plain_text));
        rig.hub.configure(|settings| settings.deletes_absent_runners = absent_is_204);
        let idle = name(1 + number);
        let id = rig.client.register(scale_set, &idle).await.unwrap().id;

        assert_eq!(rig.client.deregister(&idle, Some(id)).await.unwrap(), Removal::Removed);
        assert_eq!(rig.client.deregister(&idle, Some(id)).await.unwrap(), Removal::Gone);
        assert_eq!(rig.client.deregister(&idle, None).await.unwrap(), Removal::Gone);
        assert_eq!(rig.client.deregister(&name(0), None).await.unwrap(), Removal::Busy);
        assert_eq!(rig.client.deregister(&name(0), Some(id)).await.unwrap(), Removal::Busy);
    }
}

#[tokio::test(start_paused = true)]
async fn an_ambiguous_response_never_confirms_the_removal_of_a_busy_runner() {
    let mut rig = Rig::new();
    run_a_job(&mut rig).await;
    let id = RunnerId(rig.hub.runner(&name(0)).unwrap().id);
    let answers = [
        (404, ""),
        (200, ""),
        (200, "{}"),
        (200, "[]"),
        (200, "<html>"),
        (200, r#"{"count":1,"value":[]}"#),
        (200, r#"{"count":1,"value":[{}]}"#),
        (200, r#"{"count":0,"value":"none"}"#),
    ];
    for (status, body) in answers {
        rig.answer(&["/agents"], status, &[], body);
        for id in [Some(id), None] {
            assert!(rig.client.deregister(&name(0), id).await.is_err(), "{status} {body} {id:?}");
        }
    }
    rig.answer(&["DELETE"], 404, &[], "");
    assert!(rig.client.deregister(&name(0), Some(id)).await.is_err());
}

#[tokio::test(start_paused = true)]
async fn a_lookup_that_misses_a_busy_runner_does_not_release_it() {
    let mut rig = Rig::new();
    run_a_job(&mut rig).await;
    let id = RunnerId(rig.hub.runner(&name(0)).unwrap().id);
    rig.answer(&["agentName"], 200, &[], r#"{"count":0,"value":[]}"#);
    assert_eq!(rig.client.deregister(&name(0), Some(id)).await.unwrap(), Removal::Busy);
}

#[tokio::test(start_paused = true)]
async fn a_lookup_that_fails_does_not_hold_up_a_removal() {
    let mut rig = Rig::new();
    run_a_job(&mut rig).await;
    let busy = RunnerId(rig.hub.runner(&name(0)).unwrap().id);
    let idle = rig.client.register(rig.add_scale_set(), &name(1)).await.unwrap().id;
    rig.answer(&["agentName"], 500, &[], "");
    assert_eq!(rig.client.deregister(&name(0), Some(busy)).await.unwrap(), Removal::Busy);
    assert_eq!(rig.client.deregister(&name(1), Some(idle)).await.unwrap(), Removal::Removed);
}

#[tokio::test(start_paused = true)]
async fn a_lookup_that_returns_other_names_removes_none_of_them() {
    let rig = Rig::new();
    rig.answer(&["agentName"], 200, &[], r#"{"Count":1,"Value":[{"Id":5,"Name":"theirs"}]}"#);
    assert_eq!(rig.client.deregister(&name(0), None).await.unwrap(), Removal::Gone);
    assert_eq!(rig.calls(Operation::DeleteAgent), 0);
}

#[tokio::test(start_paused = true)]
async fn the_services_list_shows_each_state_and_costs_no_quota() {
    let mut rig = Rig::new();
    run_a_job(&mut rig).await;
    let scale_set = rig.add_scale_set();
    let idle = rig.client.register(scale_set, &name(1)).await.unwrap();
    rig.start_runner(idle.config.expose_secret()).await;
    rig.client.register(scale_set, &name(2)).await.unwrap();

    let listed = rig.client.list_runners().await.unwrap();

    let states: Vec<_> = listed.into_iter().map(|runner| (runner.name, runner.online, runner.busy)).collect();
    assert_eq!(states, [(name(0), true, true), (name(1), true, false), (name(2), false, false)]);
    assert_eq!(rig.calls(Operation::ListRunners), 0);
}

#[tokio::test(start_paused = true)]
async fn listing_falls_back_to_rest_with_etags_when_the_service_has_no_runner_states() {
    let lists = [
        (404, ""),
        (200, r#"{"count":1,"value":[{"id":1,"name":"a"}]}"#),
        (200, r#"{"count":1,"value":[{"id":1,"name":"a","status":0,"busy":false}]}"#),
    ];
    for (status, body) in lists {
        let rig = Rig::new();
        (0..250).for_each(|number| drop(rig.hub.add_plain_runner("acme", &name(number), &["x"])));
        rig.answer(&["/agents"], status, &[], body);
        assert_eq!(rig.client.list_runners().await.unwrap().len(), 250);
        let remaining = rig.github.usage()[0].remaining;

        rig.script(|_| None);
        assert_eq!(rig.client.list_runners().await.unwrap().len(), 250);
        assert_eq!((rig.calls(Operation::FindAgents), rig.github.usage()[0].remaining), (0, remaining));
    }
}

#[tokio::test(start_paused = true)]
async fn runners_removed_between_pages_do_not_hide_other_runners() {
    let rig = Rig::new();
    (0..250).for_each(|number| drop(rig.hub.add_plain_runner("acme", &name(number), &["x"])));
    let (hub, mut ended) = (rig.hub.clone(), 0..);
    rig.script(move |request| {
        if request.uri().path().ends_with("/runners") {
            hub.remove_runner(&name(ended.next().unwrap()));
        }
        request.uri().path().ends_with("/agents").then(|| http::StatusCode::NOT_FOUND.into_response())
    });

    let listed = rig.client.list_runners().await.unwrap();

    assert!(rig.hub.runners().iter().all(|runner| listed.iter().any(|listed| listed.id.0 == runner.id)));
}

#[tokio::test(start_paused = true)]
async fn a_damaged_list_is_an_error_and_never_an_empty_list() {
    let rig = Rig::new();
    rig.hub.add_plain_runner("acme", &name(0), &["x"]);
    for operation in [Operation::FindAgents, Operation::ListRunners] {
        for effect in [Effect::Malformed, Effect::Truncated, Effect::Empty, Effect::UnknownType, Effect::Status(500)] {
            rig.hub.inject(Fault::on(operation, effect).times(1));
            assert!(rig.client.list_runners().await.is_err(), "{operation:?} {effect:?}");
        }
        rig.answer(&["/agents"], 404, &[], "");
    }
    rig.answer(&["/runners?"], 200, &[], &json!({"total_count": 9, "runners": []}).to_string());
    assert!(rig.client.list_runners().await.is_err());
}

#[tokio::test(start_paused = true)]
async fn a_job_check_follows_the_job_through_its_states() {
    let mut rig = Rig::new();
    let running = run_a_job(&mut rig).await;
    let gated = rig.hub.queue(Job::new("acme/web", &["gpu"]).gated());
    let repository = Repository::parse("acme/web").unwrap();
    let check = async |job| rig.client.job(&repository, JobId(job)).await;

    let event = check(running).await.unwrap();
    assert_eq!((event.state, event.runner.unwrap().0, &*event.job.name), (JobState::Running, name(0), "build"));
    assert!(event.job.labels.contains("linux") && event.job.times.created.is_some());
    rig.hub.finish(running);
    assert_eq!(check(running).await.unwrap().state, JobState::Completed { conclusion: Some("success".into()) });

    assert_eq!(check(gated).await.unwrap().state, JobState::Gated);
    rig.hub.approve(gated);
    assert_eq!(check(gated).await.map(|event| (event.state, event.runner)).unwrap(), (JobState::Queued, None));
    assert!(check(1).await.unwrap_err().is_not_found());
}
