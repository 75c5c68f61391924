//! What lies between one controller process and the servers: it can delay, cut and lose, and it sees the process die.

use std::{
    future::pending,
    sync::{Arc, Mutex},
    time::Duration,
};

use axum::{
    Router,
    extract::Request,
    http::{Method, StatusCode, header},
    response::{IntoResponse, Response},
};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tower::ServiceExt;

/// How a cluster's API server treats the controller. The node is spared.
#[derive(Clone, Copy, Debug, Default)]
pub struct ApiFaults {
    pub away: bool,
    pub latency: Duration,
    /// The chance that a write is carried out and answered with an error.
    pub lost_answers: f64,
    pub throttle: Option<Throttle>,
}

/// Lets so many writes through in each period, and tells the others when the next begins. Leases are spared.
#[derive(Clone, Copy, Debug)]
pub struct Throttle {
    writes: u64,
    period: Duration,
    left: u64,
    until: Instant,
    pub pods_refused: u64,
}

impl Throttle {
    pub fn new(writes: u64, period: Duration) -> Self {
        Self { writes, period, left: 0, until: Instant::now(), pods_refused: 0 }
    }

    /// As API Priority and Fairness refuses: in plain text, with the wait in the header alone.
    fn refusal(&mut self, request: &Request) -> Option<Response> {
        let (now, path) = (Instant::now(), request.uri().path());
        if request.method() == Method::GET || path.contains("/leases") {
            return None;
        }
        if now >= self.until {
            (self.left, self.until) = (self.writes, now + self.period);
        }
        if self.left > 0 {
            self.left -= 1;
            return None;
        }
        self.pods_refused += u64::from(path.ends_with("/pods"));
        let wait = [(header::RETRY_AFTER, (self.until - now).as_secs_f64().ceil().to_string())];
        Some((StatusCode::TOO_MANY_REQUESTS, wait, "Too many requests, please try again later.\n").into_response())
    }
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
        Router::new().fallback(move |request: Request| wire.clone().carry(server.clone(), faults.clone(), request))
    }

    async fn carry(self, server: Router, shared: Arc<Mutex<ApiFaults>>, request: Request) -> Response {
        let faults = *shared.lock().unwrap();
        if !self.is_reachable() {
            return pending().await;
        }
        if !faults.latency.is_zero() {
            tokio::time::sleep(faults.latency.mul_f64(fastrand::f64())).await;
        }
        if faults.away {
            return StatusCode::SERVICE_UNAVAILABLE.into_response();
        }
        if let Some(refusal) = shared.lock().unwrap().throttle.as_mut().and_then(|it| it.refusal(&request)) {
            return refusal;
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
