//! The console port: the JSON that the dashboard and the commands read.

use std::{sync::Arc, time::Duration};

use axum::{
    Extension, Json, Router,
    extract::{Query, Request, State},
    middleware::{self, Next},
    response::{IntoResponse, Response},
    routing::get,
};
use http::StatusCode;
use serde::Deserialize;

use super::{
    Console, Question,
    activity::{Filter, Moment},
    github_lookups::Asker,
    guard::{Audience, guard},
    history_api, lock, pages,
    peers::FromPeer,
};
use crate::model::{Diagnostic, Reason, elapsed};

/// However many pages are open, the job index is copied for them only this often.
const MOMENT_SHARED_FOR: Duration = Duration::from_millis(500);
/// Each `why` copies the job index under the controller's lock. This allows for 50 pages that follow a job.
const SHARED_QUESTION_INTERVAL: Duration = Duration::from_millis(40);
const SHARED_QUESTION_BURST: Duration = Duration::from_secs(2);

#[derive(Default, Deserialize)]
#[serde(default)]
struct WhyQuery {
    job: String,
    follow: bool,
}

impl Console {
    /// `faults` serves `/api/faults`, which lists the dashboard's buttons. Only the demo has any.
    pub fn router(&self, faults: Option<Router>) -> Router {
        let faults = faults.unwrap_or_else(|| Router::new().route("/api/faults", get(async || Json([(); 0]))));
        let guard = middleware::from_fn_with_state(self.inputs.shared_host.clone(), guard);
        pages::routes().merge(self.api()).merge(faults).layer(guard)
    }

    pub(super) fn api(&self) -> Router {
        Router::new()
            .route("/api/status", get(status))
            .route("/api/why", get(why))
            .route("/api/activity", get(activity))
            .route("/api/history", get(chart))
            .route_layer(middleware::from_fn_with_state(self.clone(), only_when_synced))
            // A leader that cannot list its pools is exactly when doctor is needed, so this works before the sync.
            .route("/api/doctor", get(doctor))
            .merge(history_api::routes())
            .route_layer(middleware::from_fn_with_state(self.clone(), only_as_leader))
            .with_state(self.clone())
    }

    /// Half of a burst is left for new questions.
    fn admits_question(&self, is_following: bool) -> bool {
        let (mut limiter, now) = (lock(&self.shared_questions), self.inputs.clock.now());
        let burst = SHARED_QUESTION_BURST / if is_following { 2 } else { 1 };
        let has_room = limiter.wait(SHARED_QUESTION_INTERVAL, burst, now).is_zero();
        if has_room {
            limiter.charge(SHARED_QUESTION_INTERVAL, now);
        }
        has_room
    }

    fn moment_for(&self, audience: Audience) -> Arc<Moment> {
        if audience == Audience::Operator {
            return Arc::new(self.moment());
        }
        let (mut last, now) = (lock(&self.shared_moment), self.inputs.clock.now());
        last.take_if(|(at, _)| elapsed(*at, now) >= MOMENT_SHARED_FOR);
        last.get_or_insert_with(|| (now, Arc::new(self.moment()))).1.clone()
    }
}

async fn only_as_leader(
    State(console): State<Console>,
    Extension(audience): Extension<Audience>,
    request: Request,
    next: Next,
) -> Response {
    if (console.inputs.is_leader)() {
        return next.run(request).await;
    }
    if audience == Audience::Shared && request.extensions().get::<FromPeer>().is_none() {
        let uri = request.uri().clone();
        return console.ask_leader(&uri).await;
    }
    unavailable(Diagnostic::new(
        Reason::Standby,
        "this replica is not the leader, so it knows of no jobs",
        "leave out --console, or run `startline dashboard`: both find the leader",
    ))
}

/// A replica that knows of no pools must not say that there are none.
async fn only_when_synced(State(console): State<Console>, request: Request, next: Next) -> Response {
    let inputs = &console.inputs;
    if (inputs.is_synced)() || !inputs.snapshots.all().is_empty() {
        return next.run(request).await;
    }
    let message = "the controller is still listing pools and pods";
    unavailable(Diagnostic::new(Reason::Unknown, message, "wait a few seconds, or read its log"))
}

pub(super) fn unavailable(diagnostic: Diagnostic) -> Response {
    (StatusCode::SERVICE_UNAVAILABLE, Json(diagnostic)).into_response()
}

async fn status(State(console): State<Console>, Extension(audience): Extension<Audience>) -> Response {
    Json(console.status(&console.moment_for(audience))).into_response()
}

async fn doctor(State(console): State<Console>, Extension(audience): Extension<Audience>) -> Response {
    if audience == Audience::Shared {
        let refusal = Diagnostic::new(Reason::Unknown, "the shared dashboard has no doctor", "run `startline doctor`");
        return (StatusCode::FORBIDDEN, Json(refusal)).into_response();
    }
    let inputs = &console.inputs;
    Json(console.doctor_runs.share(inputs.clock, inputs.leader_checker.run_checks(|| inputs.snapshots.all())).await)
        .into_response()
}

async fn why(
    State(console): State<Console>,
    Extension(audience): Extension<Audience>,
    Query(asked): Query<WhyQuery>,
) -> Response {
    if audience == Audience::Shared && !console.admits_question(asked.follow) {
        return unavailable(Diagnostic::new(Reason::Unknown, "the dashboard has too many questions", "ask again"));
    }
    let console = Console { asker: Asker { audience, is_following: asked.follow }, ..console };
    match asked.job.parse::<Question>() {
        Ok(question) => Json(console.why(&question).await).into_response(),
        Err(diagnostic) => (StatusCode::BAD_REQUEST, Json(diagnostic)).into_response(),
    }
}

async fn activity(
    State(console): State<Console>,
    Extension(audience): Extension<Audience>,
    Query(filter): Query<Filter>,
) -> Response {
    Json(console.activity(&console.moment_for(audience), &filter)).into_response()
}

async fn chart(State(console): State<Console>, Query(filter): Query<Filter>) -> Response {
    Json(console.recent.samples(filter.pool.as_deref(), console.inputs.clock.calendar())).into_response()
}
