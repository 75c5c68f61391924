//! The fake's HTTP layer. It identifies each request, counts it, applies any injected fault, and responds.

mod access;
mod answer;
mod apps;
mod call;
mod queue;
mod rest;
mod runs;
mod service;
mod shell;
mod web;
mod workflows;

use std::future::pending;

use axum::Router;
use axum::extract::{Request, State};
use axum::response::{IntoResponse, Response};
use http::StatusCode;

use super::world::World;
use super::{Effect, GitHub, Operation, RecordedRequest, faults};
use answer::Answer;
use call::Call;

const MAX_BODY_BYTES: usize = 1 << 20;
const MAX_RECORDED_REQUESTS: usize = 100_000;

impl GitHub {
    /// Serves every host of this GitHub: the REST API, the scale-set service, its queues, and the web pages.
    pub fn router(&self) -> Router {
        web::routes()
            .route("/_fake/runner/{step}", axum::routing::post(shell::step))
            .fallback(respond)
            .with_state(self.clone())
    }
}

async fn respond(State(github): State<GitHub>, request: Request) -> Response {
    let (head, body) = request.into_parts();
    let Ok(body) = axum::body::to_bytes(body, MAX_BODY_BYTES).await else {
        return StatusCode::PAYLOAD_TOO_LARGE.into_response();
    };
    let (call, latency, effect) = {
        let world = &mut *github.world();
        let call = Call::new(head, body, world.api_host().as_deref());
        let effect = world.record_request(&call);
        (call, world.settings.latency.draw(&mut world.random), effect)
    };
    if !latency.is_zero() {
        tokio::time::sleep(latency).await;
    }

    let answer = match effect {
        Some(Effect::Hang) => pending().await,
        Some(Effect::Status(status)) => Answer::failure(call.operation, status),
        Some(Effect::Throttled { status, retry_after }) => Answer::throttled(status, retry_after),
        _ if call.operation == Operation::Poll => github.poll(&call, effect).await.unwrap_or_else(|refusal| refusal),
        _ if call.operation.is_rest() => github.world().rest(&call),
        _ => github.world().service(&call).unwrap_or_else(|refusal| refusal),
    };
    if effect == Some(Effect::AnswerHangs) {
        return pending().await;
    }
    github.world().finish_response(answer.with_fault(effect, call.operation), call.operation)
}

impl World {
    /// Counts and records a request, and picks the fault, if any, that applies to it.
    fn record_request(&mut self, call: &Call) -> Option<Effect> {
        let operation = call.operation;
        *self.stats.calls.entry(operation).or_default() += 1;
        if let Some(recording) = &mut self.recording {
            if recording.len() == MAX_RECORDED_REQUESTS {
                recording.pop_front();
            }
            recording.push_back(RecordedRequest {
                at: self.now,
                operation,
                method: call.head.method.clone(),
                path: call.head.uri.path().into(),
                query: call.query.clone(),
                headers: call.head.headers.clone(),
                body: call.body.clone(),
            });
        }
        let effect = if self.settings.outage {
            Effect::Status(503)
        } else if self.settings.hanging_polls && operation == Operation::Poll {
            Effect::Hang
        } else {
            faults::pick_effect(&mut self.faults, operation, &mut self.random)?
        };
        self.log(format_args!("a call to {operation:?} meets a fault: {effect:?}"));
        Some(effect)
    }

    fn finish_response(&mut self, answer: Answer, operation: Operation) -> Response {
        for job in &answer.reports {
            if let Some(job) = self.jobs.all.get_mut(job) {
                job.status.reported_by_scale_set.get_or_insert(self.now);
            }
        }
        let mut answer = answer.header("x-github-request-id", format!("{:016X}", self.random.u64(..)));
        if self.settings.clock_skew.is_some() {
            answer = answer.header("date", self.skewed(self.clock.wall()).strftime("%a, %d %b %Y %T GMT"));
        }
        if operation.is_rest() {
            return answer.into_response(false, false);
        }
        let answer = answer.header("activityid", self.uuid());
        answer.into_response(self.settings.byte_order_mark, self.settings.plain_text_errors)
    }
}
