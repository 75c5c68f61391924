//! The routes behind the dashboard's buttons. The console's guard covers them, so no other site can call them.

use axum::{
    Json, Router,
    extract::{Path, State},
    routing::{get, post},
};
use http::StatusCode;
use serde_json::{Value, json};
use strum::VariantArray;

use super::{
    faults::{Fault, FaultInjector},
    prewarm::PrewarmSwitch,
};

const PREWARM: &str = "prewarm";

type Switches = (FaultInjector, PrewarmSwitch);

pub fn router(faults: FaultInjector, prewarm: PrewarmSwitch) -> Router {
    Router::new()
        .route("/api/faults", get(list))
        .route("/api/faults/{name}", post(toggle))
        .with_state((faults, prewarm))
}

async fn list(State((faults, prewarm)): State<Switches>) -> Json<Value> {
    let faults = Fault::VARIANTS.iter().map(|&fault| (fault.name(), fault.effect(), faults.is_active(fault)));
    let buttons = faults.chain([(PREWARM, PrewarmSwitch::EFFECT, prewarm.is_on())]);
    Json(buttons.map(|(name, title, active)| json!({"name": name, "title": title, "active": active})).collect())
}

async fn toggle(
    State((faults, prewarm)): State<Switches>,
    Path(name): Path<String>,
) -> Result<Json<Value>, StatusCode> {
    match name.as_str() {
        PREWARM => prewarm.toggle().await,
        fault => faults.toggle(fault.parse().map_err(|_| StatusCode::NOT_FOUND)?),
    }
    Ok(list(State((faults, prewarm))).await)
}
