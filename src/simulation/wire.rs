//! What lies between one controller process and the servers: it can delay, cut and lose, and it sees the process die.

use std::{
    future::pending,
    sync::{Arc, Mutex},
    time::Duration,
};

use axum::{
    Router,
    extract::Request,
    http::{Method, StatusCode},
    response::{IntoResponse, Response},
};
use tokio_util::sync::CancellationToken;
use tower::ServiceExt;

/// How a cluster's API server treats the controller. The node is spared.
#[derive(Clone, Copy, Debug, Default)]
pub struct ApiFaults {
    pub away: bool,
    pub latency: Duration,
    /// The chance that a write is carried out and answered with an error.
    pub lost_answers: f64,
}

#[derive(Clone, Default)]
pub struct Wire {
    pub killed: CancellationToken,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    writes_to_live: Option<u32>,
    cut_off: bool,
}

impl Wire {
    /// The process dies once this many more of its writes have been carried out, before it hears the last answer.
    pub fn kill_after_writes(&self, writes: u32) {
        self.state.lock().unwrap().writes_to_live = Some(writes);
    }

    pub fn spare(&self) {
        self.state.lock().unwrap().writes_to_live = None;
    }

    /// The process runs on, and nothing that it sends arrives.
    pub fn cut_off(&self, cut_off: bool) {
        self.state.lock().unwrap().cut_off = cut_off;
    }

    pub fn is_reachable(&self) -> bool {
        !self.killed.is_cancelled() && !self.state.lock().unwrap().cut_off
    }

    pub fn to(&self, server: Router, faults: Arc<Mutex<ApiFaults>>) -> Router {
        let wire = self.clone();
        Router::new().fallback(move |request: Request| {
            let faults = *faults.lock().unwrap();
            wire.clone().carry(server.clone(), faults, request)
        })
    }

    async fn carry(self, server: Router, faults: ApiFaults, request: Request) -> Response {
        if !self.is_reachable() {
            return pending().await;
        }
        if !faults.latency.is_zero() {
            tokio::time::sleep(faults.latency.mul_f64(fastrand::f64())).await;
        }
        if faults.away {
            return StatusCode::SERVICE_UNAVAILABLE.into_response();
        }
        let is_write = request.method() != Method::GET;
        let Ok(answer) = server.oneshot(request).await;
        if is_write && self.dies_now() {
            self.killed.cancel();
            return pending().await;
        }
        if is_write && fastrand::f64() < faults.lost_answers {
            StatusCode::GATEWAY_TIMEOUT.into_response()
        } else {
            answer
        }
    }

    fn dies_now(&self) -> bool {
        let mut state = self.state.lock().unwrap();
        state.writes_to_live = state.writes_to_live.map(|left| left.saturating_sub(1));
        state.writes_to_live == Some(0)
    }
}
