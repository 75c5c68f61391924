//! Carries a delivery to another replica's ops port, exactly as GitHub signed it.

use std::time::Duration;

use http::{StatusCode, uri::Authority};

use crate::{
    model::{Diagnostic, Reason},
    webhook::Signed,
};

/// A pod that is gone answers nothing at all.
const CONNECT_DEADLINE: Duration = Duration::from_secs(2);
const IDLE_CONNECTION: Duration = Duration::from_secs(30);
const MOST_IDLE_CONNECTIONS: usize = 32;

#[derive(Clone)]
pub struct LeaderForwarder(Wire);

#[derive(Clone)]
enum Wire {
    Network(reqwest::Client),
    #[cfg(any(test, feature = "fakes"))]
    InProcess(std::sync::Arc<Directory>),
}

#[cfg(any(test, feature = "fakes"))]
type Directory = dyn Fn(&str) -> Option<axum::Router> + Send + Sync;

impl LeaderForwarder {
    /// The proxy variables are meant for GitHub, so it ignores them.
    pub fn network() -> Result<Self, Diagnostic> {
        let client = reqwest::Client::builder()
            .no_proxy()
            .http1_only()
            .redirect(reqwest::redirect::Policy::none())
            .tls_certs_only([])
            .connect_timeout(CONNECT_DEADLINE)
            .pool_idle_timeout(IDLE_CONNECTION)
            .pool_max_idle_per_host(MOST_IDLE_CONNECTIONS)
            .build();
        client.map(|client| Self(Wire::Network(client))).map_err(|error| {
            Diagnostic::new(
                Reason::Unknown,
                format!("cannot make a client for other replicas: {error}"),
                "report this bug",
            )
        })
    }

    /// Opens no socket. `ops_router` gives the router at an address, or `None` if nothing listens there.
    #[cfg(any(test, feature = "fakes"))]
    pub fn in_process(ops_router: impl Fn(&str) -> Option<axum::Router> + Send + Sync + 'static) -> Self {
        Self(Wire::InProcess(std::sync::Arc::new(ops_router)))
    }

    /// `None` if there was no answer. The caller sets the deadline.
    pub(super) async fn carry(&self, address: &str, signed: &Signed) -> Option<StatusCode> {
        let address: Authority = address.parse().ok()?;
        match &self.0 {
            Wire::Network(client) => {
                let request = client.post(format!("http://{address}/webhook")).headers(signed.headers.clone());
                let mut response = request.body(signed.body.clone()).send().await.ok()?;
                // The answer is one line. Reading it frees the connection for the next delivery.
                response.chunk().await.ok();
                Some(response.status())
            }
            #[cfg(any(test, feature = "fakes"))]
            Wire::InProcess(ops_router) => {
                let mut request =
                    http::Request::post("/webhook").body(axum::body::Body::from(signed.body.clone())).ok()?;
                *request.headers_mut() = signed.headers.clone();
                let Ok(response) = tower::ServiceExt::oneshot(ops_router(address.as_str())?, request).await;
                Some(response.status())
            }
        }
    }
}
