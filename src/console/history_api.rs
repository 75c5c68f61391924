//! What `jobs` and `report` ask the leader.

use axum::{
    Json, Router,
    extract::{Path, Query, State},
    response::{IntoResponse, Response},
    routing::get,
};
use serde::{Deserialize, Serialize};

use super::{Console, api::unavailable};
use crate::{history, model::Diagnostic};

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Report {
    Cost,
    Waits,
    Sizes,
}

pub(super) fn routes() -> Router<Console> {
    Router::new().route("/api/jobs", get(jobs)).route("/api/report/{report}", get(report))
}

async fn jobs(State(console): State<Console>, Query(query): Query<history::Query>) -> Response {
    respond(console.inputs.history.store().jobs(&query, console.inputs.clock.wall()).await)
}

async fn report(
    State(console): State<Console>,
    Path(report): Path<Report>,
    Query(query): Query<history::Query>,
) -> Response {
    let (store, now) = (console.inputs.history.store(), console.inputs.clock.wall());
    match report {
        Report::Cost => respond(store.cost(&query, now).await),
        Report::Waits => respond(store.waits(&query, now).await),
        Report::Sizes => respond(store.sizes(&query, now).await),
    }
}

fn respond(answer: Result<impl Serialize, Diagnostic>) -> Response {
    answer.map_or_else(unavailable, |answer| Json(answer).into_response())
}
