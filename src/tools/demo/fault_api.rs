//! The routes behind the dashboard's fault buttons. The console's guard covers them, so no other site can call them.

use axum::{
    Json, Router,
    extract::{Path, State},
    routing::{get, post},
};
use http::StatusCode;
use serde_json::{Value, json};
use strum::VariantArray;

use super::faults::{Fault, FaultInjector};

pub fn router(faults: FaultInjector) -> Router {
    Router::new().route("/api/faults", get(list)).route("/api/faults/{name}", post(toggle)).with_state(faults)
}

async fn list(State(faults): State<FaultInjector>) -> Json<Value> {
    let button =
        |&fault: &Fault| json!({"name": fault.name(), "title": fault.effect(), "active": faults.is_active(fault)});
    Json(Fault::VARIANTS.iter().map(button).collect())
}

async fn toggle(State(faults): State<FaultInjector>, Path(name): Path<String>) -> Result<Json<Value>, StatusCode> {
    faults.toggle(name.parse().map_err(|_| StatusCode::NOT_FOUND)?);
    Ok(list(State(faults)).await)
}
