//! The dashboard's fault buttons. The console's guard stands before these routes too, so no other site can press one.

use axum::{
    Json, Router,
    extract::{Path, State},
    routing::{get, post},
};
use clap::ValueEnum;
use http::StatusCode;
use serde_json::{Value, json};

use super::faults::{Fault, Switchboard};

pub fn router(faults: Switchboard) -> Router {
    Router::new().route("/api/faults", get(list)).route("/api/faults/{name}", post(toggle)).with_state(faults)
}

async fn list(State(faults): State<Switchboard>) -> Json<Value> {
    let button = |fault: Fault| {
        let name = fault.to_possible_value()?.get_name().to_owned();
        Some(json!({"name": name, "title": fault.effect(), "active": faults.is_on(fault)}))
    };
    Json(Fault::ALL.into_iter().filter_map(button).collect())
}

async fn toggle(State(faults): State<Switchboard>, Path(name): Path<String>) -> Result<Json<Value>, StatusCode> {
    let fault = Fault::from_str(&name, false).map_err(|_| StatusCode::NOT_FOUND)?;
    faults.set(fault, !faults.is_on(fault));
    Ok(list(State(faults)).await)
}
