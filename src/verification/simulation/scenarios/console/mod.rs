//! What the console, Events and metrics report. Each test causes the real condition.

mod clock;
mod deleted_pools;
mod events;
mod failed_starts;
mod health;
mod history;
mod job_lookup;
mod limits;
mod losses;
mod metrics;
mod prewarm;
mod reasons;
mod refused_jobs;
mod reruns;
mod revisions;
mod saturation;
mod security;
mod several_pools;
mod shared_dashboard;

use std::time::Duration;

use axum::{
    Router,
    body::{Body, to_bytes},
    http::{Request, StatusCode},
};
use serde_json::Value;
use tower::ServiceExt;

use super::prelude::*;
use crate::{
    console::report::{Explanation, PoolStatus, Status},
    model::elapsed,
};

async fn send(router: Router, request: axum::http::request::Builder) -> (StatusCode, String) {
    let Ok(response) = router.oneshot(request.body(Body::empty()).unwrap()).await;
    let status = response.status();
    (status, String::from_utf8(to_bytes(response.into_body(), usize::MAX).await.unwrap().into()).unwrap())
}

fn request(path: &str) -> axum::http::request::Builder {
    Request::get(path).header("host", "localhost:8081")
}

fn console(world: &World) -> Router {
    world.processes()[0].controller.console().router(None)
}

async fn get<T: serde::de::DeserializeOwned>(world: &World, path: &str) -> T {
    let (status, body) = send(console(world), request(path)).await;
    assert_eq!(status, StatusCode::OK, "{body}");
    serde_json::from_str(&body).unwrap()
}

async fn scrape(world: &World) -> String {
    send(world.processes()[0].ops.clone(), request("/metrics")).await.1
}

async fn metric(world: &World, series: &str) -> Option<f64> {
    value_in(&scrape(world).await, series)
}

fn value_in(scrape: &str, series: &str) -> Option<f64> {
    scrape.lines().find_map(|line| line.strip_prefix("startline_")?.strip_prefix(series)?.trim().parse().ok())
}

async fn pool_status(world: &World, name: &str) -> Option<PoolStatus> {
    get::<Status>(world, "/api/status").await.pools.into_iter().find(|pool| pool.pool == name)
}

fn run_url(world: &World, job: u64) -> String {
    let job = world.github.job(job).unwrap();
    format!("https://github.com/{}/actions/runs/{}", job.repository, job.run_id)
}

async fn why(world: &World, job: u64) -> Explanation {
    ask(world, &format!("{}/job/{job}", run_url(world, job))).await
}

async fn ask(world: &World, question: &str) -> Explanation {
    get(world, &format!("/api/why?job={question}")).await
}

/// Waits until `why` gives this reason.
async fn until_why(world: &World, job: u64, reason: Reason, limit: Duration) -> Explanation {
    let start = world.clock.wall();
    loop {
        world.advance(secs(1).max(limit / 30)).await;
        let answer = why(world, job).await;
        if answer.verdict.reason == reason {
            assert!(!answer.verdict.fix.is_empty());
            return answer;
        }
        assert!(elapsed(start, world.clock.wall()) < limit, "not {reason} within {limit:?}: {answer:#?}");
    }
}

/// Like [`until_why`], for the oldest job of the pool `linux`. The activity list, metrics and status must then agree.
async fn assert_reported_everywhere(world: &World, job: u64, reason: Reason, limit: Duration) -> String {
    let verdict = until_why(world, job, reason, limit).await.verdict;
    let activity: Value = get(world, "/api/activity").await;
    let listed = &activity["jobs"]["items"][0];
    assert_eq!((&listed["reason"], &listed["message"]), (&json!(reason), &json!(verdict.message)), "{activity:#}");
    let age = metric(world, &format!(r#"oldest_waiting_job_seconds{{pool="linux",reason="{reason}"}}"#)).await;
    assert!(age.is_some_and(|age| age > 0.0), "{}", scrape(world).await);
    if reason != Reason::AwaitingApproval {
        assert_eq!(pool_status(world, "linux").await.unwrap().verdict, verdict);
    }
    verdict.message
}

#[track_caller]
fn assert_contains(text: &str, parts: &[&str]) {
    assert!(parts.iter().all(|part| text.contains(part)), "{text:?} lacks one of {parts:?}");
}
