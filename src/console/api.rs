//! The console port: the dashboard's files, and the JSON that it and the commands read.

use axum::{
    Json, Router,
    extract::{Query, Request, State},
    middleware::{self, Next},
    response::{IntoResponse, Response},
    routing::get,
};
use http::{StatusCode, header};
use serde::Deserialize;

use super::{Console, Question, activity::Filter, guard::guard, history_api};
use crate::model::{Diagnostic, Reason};

const SCRIPT: &str = "text/javascript; charset=utf-8";
const FILES: &[(&str, &str, &str)] = &[
    ("/", "text/html; charset=utf-8", include_str!("dashboard/index.html")),
    ("/icon.svg", "image/svg+xml", include_str!("dashboard/icon.svg")),
    ("/style.css", "text/css; charset=utf-8", include_str!("dashboard/style.css")),
    ("/main.js", SCRIPT, include_str!("dashboard/main.js")),
    ("/chart.js", SCRIPT, include_str!("dashboard/chart.js")),
    ("/dom.js", SCRIPT, include_str!("dashboard/dom.js")),
    ("/views.js", SCRIPT, include_str!("dashboard/views.js")),
];

#[derive(Default, Deserialize)]
#[serde(default)]
struct WhyQuery {
    job: String,
}

impl Console {
    /// `faults` serves `/api/faults`, which lists the dashboard's buttons. Only the demo has any.
    pub fn router(&self, faults: Option<Router>) -> Router {
        let api = Router::new()
            .route("/api/status", get(async |State(console): State<Self>| Json(console.status(&console.overview()))))
            .route("/api/why", get(why))
            .route("/api/activity", get(activity))
            .route("/api/history", get(chart))
            .route_layer(middleware::from_fn_with_state(self.clone(), only_when_synced))
            // A leader that cannot list its pools is exactly when doctor is needed, so this works before the sync.
            .route("/api/doctor", get(doctor))
            .merge(history_api::routes())
            .route_layer(middleware::from_fn_with_state(self.clone(), only_as_leader))
            .with_state(self.clone());
        let faults = faults.unwrap_or_else(|| Router::new().route("/api/faults", get(async || Json([(); 0]))));
        let files = FILES.iter().fold(Router::new(), |router, &(path, kind, body)| {
            router.route(path, get(async move || ([(header::CONTENT_TYPE, kind)], body)))
        });
        files.merge(api).merge(faults).layer(middleware::from_fn(guard))
    }
}

async fn only_as_leader(State(console): State<Console>, request: Request, next: Next) -> Response {
    if (console.inputs.is_leader)() {
        return next.run(request).await;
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

async fn doctor(State(console): State<Console>) -> Response {
    let inputs = &console.inputs;
    Json(console.doctor_runs.share(inputs.clock, inputs.leader_checker.run_checks(|| inputs.snapshots.all())).await)
        .into_response()
}

async fn why(State(console): State<Console>, Query(asked): Query<WhyQuery>) -> Response {
    match asked.job.parse::<Question>() {
        Ok(question) => Json(console.why(&question).await).into_response(),
        Err(diagnostic) => (StatusCode::BAD_REQUEST, Json(diagnostic)).into_response(),
    }
}

async fn activity(State(console): State<Console>, Query(filter): Query<Filter>) -> Response {
    Json(console.activity(&filter)).into_response()
}

async fn chart(State(console): State<Console>, Query(filter): Query<Filter>) -> Response {
    Json(console.chart.samples(filter.pool.as_deref(), console.inputs.clock.calendar())).into_response()
}
