//! Calls another replica's ops port: with a delivery exactly as GitHub signed it, or with a question from the dashboard.

use std::time::Duration;

use bytes::Bytes;
use http::{StatusCode, uri::Authority};

use crate::{
    console::SIGNATURE_HEADER,
    model::{Diagnostic, Reason},
    webhook::Signed,
};

/// Short, because connecting to a deleted pod's address hangs instead of failing.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
/// Leaves time for another attempt when a connection has gone silent. The leader recognises a duplicate.
const READ_TIMEOUT: Duration = Duration::from_secs(2);
/// Below [`READ_TIMEOUT`], so that the next attempt is not made on another connection that went silent with the first.
const IDLE_TIMEOUT: Duration = Duration::from_secs(1);
const MAX_IDLE_CONNECTIONS: usize = 32;
pub(super) const QUESTION_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_ANSWER_BYTES: usize = 8 << 20;

#[derive(Clone)]
pub struct LeaderForwarder(Backend);

#[derive(Clone)]
enum Backend {
    /// For deliveries, and for questions, whose answers can take longer.
    Network(reqwest::Client, reqwest::Client),
    #[cfg(any(test, feature = "fakes"))]
    InProcess(std::sync::Arc<RouterLookup>),
}

#[cfg(any(test, feature = "fakes"))]
type RouterLookup = dyn Fn(&str) -> Option<axum::Router> + Send + Sync;

impl LeaderForwarder {
    /// Ignores the proxy environment variables, which are meant for calls to GitHub.
    pub fn network() -> Result<Self, Diagnostic> {
        let client = |read_timeout| {
            reqwest::Client::builder()
                .no_proxy()
                .http1_only()
                .redirect(reqwest::redirect::Policy::none())
                .tls_certs_only([])
                .connect_timeout(CONNECT_TIMEOUT)
                .read_timeout(read_timeout)
                .pool_idle_timeout(IDLE_TIMEOUT)
                .pool_max_idle_per_host(MAX_IDLE_CONNECTIONS)
                .build()
        };
        let both = client(READ_TIMEOUT)
            .and_then(|for_deliveries| Ok(Backend::Network(for_deliveries, client(QUESTION_TIMEOUT)?)));
        both.map(Self).map_err(|error| {
            let message = format!("cannot create a client for other replicas: {error}");
            Diagnostic::new(Reason::Unknown, message, "report this bug")
        })
    }

    /// Opens no socket. `ops_router` gives the router at an address, or `None` if nothing listens there.
    #[cfg(any(test, feature = "fakes"))]
    pub fn in_process(ops_router: impl Fn(&str) -> Option<axum::Router> + Send + Sync + 'static) -> Self {
        Self(Backend::InProcess(std::sync::Arc::new(ops_router)))
    }

    /// `None` if there was no whole response. The caller sets the timeout.
    pub(super) async fn ask(&self, address: &str, path: &str, signature: &str) -> Option<(StatusCode, Bytes)> {
        let address: Authority = address.parse().ok()?;
        let (status, body) = match &self.0 {
            Backend::Network(_, client) => {
                let request = client.get(format!("http://{address}{path}")).header(SIGNATURE_HEADER, signature);
                let response = request.send().await.ok()?;
                (response.status(), axum::body::Body::from_stream(response.bytes_stream()))
            }
            #[cfg(any(test, feature = "fakes"))]
            Backend::InProcess(ops_router) => {
                let request = http::Request::get(path)
                    .header(SIGNATURE_HEADER, signature)
                    .body(axum::body::Body::empty())
                    .ok()?;
                let Ok(response) = tower::ServiceExt::oneshot(ops_router(address.as_str())?, request).await;
                (response.status(), response.into_body())
            }
        };
        Some((status, axum::body::to_bytes(body, MAX_ANSWER_BYTES).await.ok()?))
    }

    /// The status and the start of the body, or `None` if there was no response. The caller sets the timeout.
    pub(super) async fn forward(&self, address: &str, signed: &Signed) -> Option<(StatusCode, Bytes)> {
        let address: Authority = address.parse().ok()?;
        match &self.0 {
            Backend::Network(client, _) => {
                let request = client.post(format!("http://{address}/webhook")).headers(signed.headers.clone());
                let mut response = request.body(signed.body.clone()).send().await.ok()?;
                // The response is one line. Reading it frees the connection for the next delivery.
                let line = response.chunk().await.ok().flatten();
                Some((response.status(), line.unwrap_or_default()))
            }
            #[cfg(any(test, feature = "fakes"))]
            Backend::InProcess(ops_router) => {
                let mut request =
                    http::Request::post("/webhook").body(axum::body::Body::from(signed.body.clone())).ok()?;
                *request.headers_mut() = signed.headers.clone();
                let Ok(response) = tower::ServiceExt::oneshot(ops_router(address.as_str())?, request).await;
                Some((response.status(), axum::body::to_bytes(response.into_body(), 1024).await.unwrap_or_default()))
            }
        }
    }
}

#[cfg(test)]
#[cfg(feature = "fakes")]
mod tests {
    use std::sync::Arc;

    use tokio::{net::TcpListener, sync::Barrier, task::JoinSet, time::timeout};

    use super::*;
    use crate::github::tests::silent_proxy::{SilentProxy, fast_forward};

    #[tokio::test]
    async fn when_the_connections_of_a_burst_go_silent_the_second_attempt_is_in_time() {
        // No delivery of the burst is answered until all four have arrived, so each has its own connection.
        let (mut tasks, all_arrived) = (JoinSet::new(), Arc::new(Barrier::new(4)));
        let leader = axum::Router::new().fallback(async move |body: String| {
            if body == "burst" {
                all_arrived.wait().await;
            }
        });
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let proxy = SilentProxy::to(listener.local_addr().unwrap()).await;
        tasks.spawn(async { axum::serve(listener, leader).await });
        let (forwarder, address) = (LeaderForwarder::network().unwrap(), proxy.address.to_string());
        let forward = async |body: &'static str| {
            forwarder.forward(&address, &Signed { body: body.into(), headers: http::HeaderMap::new() }).await
        };
        futures::future::join_all(["burst"; 4].map(&forward)).await;

        proxy.silence();

        let first = async { timeout(Duration::from_secs(3), forward("one")).await };
        assert_eq!(fast_forward(first).await, Ok(None));
        assert!(forward("one").await.is_some());
    }
}
