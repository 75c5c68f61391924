//! The ops port: probes and metrics.

use axum::{
    Router,
    http::{StatusCode, header},
    routing::get,
};

use super::Console;

impl Console {
    /// `readiness` gives what the process still waits for, if anything.
    pub fn ops_router(
        &self,
        readiness: impl Fn() -> Result<(), &'static str> + Clone + Send + Sync + 'static,
    ) -> Router {
        let ready = async move || match readiness() {
            Ok(()) => (StatusCode::OK, "ok\n".to_owned()),
            Err(why) => (StatusCode::SERVICE_UNAVAILABLE, format!("{why}\n")),
        };
        let console = self.clone();
        let scrape = async move || {
            let text = console.metrics().map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?;
            Ok::<_, StatusCode>(([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text))
        };
        Router::new()
            .route("/healthz", get(async || "ok\n"))
            .route("/readyz", get(ready))
            .route("/metrics", get(scrape))
    }
}
