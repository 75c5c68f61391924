//! The console as developers reach it, through a sign-in proxy.

use super::*;
use crate::{console::SIGNATURE_HEADER, history::JobsPage};

const HOST: &str = "builds.example.com";

async fn shared_world() -> World {
    let mut world = World::new();
    world.test_clusters[0].options.shared_host = Some(format!("https://{HOST}").parse().unwrap());
    world.serve(&[("linux", json!({}))]).await;
    world
}

fn shared(path: &str) -> axum::http::request::Builder {
    Request::get(path).header("host", HOST)
}

#[tokio::test(start_paused = true)]
async fn developers_only_read_and_have_no_doctor_whatever_host_they_name() {
    let world = shared_world().await;
    let status = async |request| send(console(&world), request).await.0;
    for path in ["/", "/acme/web/actions/runs/1/job/2", "/api/activity", "/api/jobs", "/api/report/cost"] {
        assert_eq!(status(shared(path)).await, StatusCode::OK, "{path}");
    }
    let proxied = request("/api/doctor").header("x-forwarded-for", "192.0.2.1");
    let elsewhere = Request::get("/").header("host", "other.example.com");
    for refused in [shared("/api/doctor"), proxied, shared("/api/faults/slow-node").method("POST"), elsewhere] {
        assert_eq!(status(refused).await, StatusCode::FORBIDDEN);
    }
    assert_eq!(status(request("/api/doctor")).await, StatusCode::OK);
}

#[tokio::test(start_paused = true)]
async fn a_follower_answers_through_the_leader_and_then_in_its_place() {
    let world = shared_world().await;
    let (leader, follower) = (world.processes()[0].clone(), world.start());
    let job = world.github.queue(world.job().named("it's a job").held());
    world.advance(secs(10)).await;
    let ask = async |path: &str| send(follower.controller.console().router(None), shared(path)).await;
    assert_contains(&ask(&format!("/api/why?job={job}")).await.1, &["Running"]);
    assert_contains(&ask("/api/activity?search=it's%20a").await.1, &["it's a job"]);
    assert_eq!(ask("/api/doctor").await.0, StatusCode::FORBIDDEN);

    leader.proxy.killed.cancel();
    assert_contains(&ask("/api/activity").await.1, &["no replica is leading"]);
    world.advance(mins(3)).await;
    assert_contains(&ask(&format!("/api/why?job={}/job/{job}", run_url(&world, job))).await.1, &["Running"]);
}

#[tokio::test(start_paused = true)]
async fn the_ops_port_answers_no_question_that_a_replica_has_not_signed() {
    let world = shared_world().await;
    let now = world.clock.wall().as_second();
    for signature in [String::new(), format!("{now}."), format!("{now}.{}", "0".repeat(64))] {
        for path in ["/console/api/activity", "/console/api/jobs", "/console/api/doctor", "/console/", "/api/status"] {
            let request = shared(path).header(SIGNATURE_HEADER, &signature);
            let answer = send(world.processes()[0].ops.clone(), request).await;
            assert_eq!(answer, (StatusCode::NOT_FOUND, String::new()), "{path}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn endless_questions_take_a_bounded_part_of_the_rate_limit() {
    let world = shared_world().await;
    let calls = || world.github.stats().calls_to(Operation::GetJob);
    for id in 0..1200 {
        send(console(&world), shared(&format!("/api/why?job=https://github.com/acme/web/actions/runs/1/job/9{id}")))
            .await;
        world.advance(Duration::from_millis(500)).await;
    }
    let spent = calls();
    assert!((60..=91).contains(&spent), "{spent} calls in ten minutes");
    ask(&world, "https://github.com/acme/web/actions/runs/1/job/7").await;
    assert_eq!(calls(), spent + 1, "an operator's question is not held back");
}

#[tokio::test(start_paused = true)]
async fn pages_that_follow_jobs_cannot_crowd_out_a_new_question() {
    let world = shared_world().await;
    let mut answered = 0;
    for _ in 0..100 {
        answered += usize::from(send(console(&world), shared("/api/why?job=1&follow=true")).await.0.is_success());
    }
    assert!((20..=30).contains(&answered), "{answered}");
    assert_eq!(send(console(&world), shared("/api/why?job=1")).await.0, StatusCode::OK);
}

#[tokio::test(start_paused = true)]
async fn finished_jobs_are_found_by_any_name_and_wildcards_are_plain_text() {
    let world = shared_world().await;
    let jobs = ["Build 100%", "test (a_b)"].map(|name| world.github.queue(world.job().named(name)));
    world.advance(secs(30)).await;
    let url = format!("{}/job/{}", run_url(&world, jobs[1]), jobs[1]);
    let cases = [
        ("BUILD", 1),
        ("100", 1),
        ("Succeeded", 2),
        ("%25", 1),
        ("_", 1),
        ("acme/web", 2),
        ("linux", 2),
        ("ci.yml", 2),
        (&url, 1),
        ("'", 0),
    ];
    for (typed, found) in cases {
        assert_eq!(get::<JobsPage>(&world, &format!("/api/jobs?search={typed}")).await.jobs.len(), found, "{typed}");
    }
}
