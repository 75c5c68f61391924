//! Where webhooks go, and how they are signed and sent.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::FutureExt;
use futures::future::BoxFuture;
use hmac::{Hmac, KeyInit, Mac};
use http::{Request, StatusCode};
use sha2::Sha256;

use super::GitHub;
use super::scope::Scope;

/// GitHub gives up on a delivery after this long, and never retries it.
const DELIVERY_TIMEOUT: Duration = Duration::from_secs(10);

type Receiver = dyn Fn(Request<Bytes>) -> BoxFuture<'static, Option<StatusCode>> + Send + Sync;

#[derive(Clone)]
pub struct Hook {
    pub(super) secret: String,
    pub(super) scope: Option<Scope>,
    /// The URL shown in the webhook's settings.
    pub(super) address: String,
    pub(super) app: Option<String>,
    receiver: Arc<Receiver>,
}

impl Hook {
    /// Posts to `url`, through no proxy. For HTTPS it trusts `ca` (PEM) and nothing else.
    pub fn url(url: &str, secret: &str, ca: Option<&str>) -> reqwest::Result<Self> {
        let roots = ca.map(|pem| reqwest::Certificate::from_pem_bundle(pem.as_bytes())).transpose()?;
        let client = reqwest::Client::builder()
            .no_proxy()
            .redirect(reqwest::redirect::Policy::none())
            .tls_certs_only(roots.unwrap_or_default())
            .build()?;
        let url = client.post(url).build()?.url().clone();
        let address = url.to_string();
        let receiver = move |request: Request<Bytes>| {
            let (head, body) = request.into_parts();
            let sent = client.post(url.clone()).headers(head.headers).body(body).send();
            sent.map(|answer| Some(answer.ok()?.status())).boxed()
        };
        Ok(Self::new(&address, secret, Arc::new(receiver)))
    }

    /// Hands each delivery, a `POST /webhook`, to a function in this process.
    pub fn function<F>(secret: &str, receive: impl Fn(Request<Bytes>) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = StatusCode> + Send + 'static,
    {
        let receiver = move |request| receive(request).map(Some).boxed();
        Self::new("https://receiver.example/webhook", secret, Arc::new(receiver))
    }

    /// Every delivery fails to connect, and nothing is sent to `url`.
    pub fn unreachable(url: &str, secret: &str) -> Self {
        Self::new(url, secret, Arc::new(|_| async { None }.boxed()))
    }

    fn new(address: &str, secret: &str, receiver: Arc<Receiver>) -> Self {
        Self { secret: secret.into(), scope: None, address: address.into(), app: None, receiver }
    }

    /// Shows another URL in the webhook's settings, without changing where deliveries go.
    pub fn listed_as(self, url: &str) -> Self {
        Self { address: url.into(), ..self }
    }

    pub(super) fn of_app(self, app: &str) -> Self {
        Self { app: Some(app.into()), ..self }
    }

    pub(super) fn route(&mut self, via: &Self) {
        self.receiver = via.receiver.clone();
    }

    /// Limits the webhook to one organisation or repository, written as a web path.
    pub fn only(self, scope: &str) -> Self {
        Self { scope: Some(Scope::of(scope)), ..self }
    }

    fn request(&self, delivery: &Delivery) -> Option<Request<Bytes>> {
        let content_type = if delivery.form { "application/x-www-form-urlencoded" } else { "application/json" };
        let target = match (&self.app, &self.scope) {
            (Some(_), _) => "integration",
            (None, Some(Scope::Repository(..))) => "repository",
            (None, _) => "organization",
        };
        let mut request = Request::post("/webhook")
            .header("content-type", content_type)
            .header("content-length", delivery.body.len())
            .header("user-agent", "GitHub-Hookshot/5a9d0b1")
            .header("x-github-event", delivery.event)
            .header("x-github-delivery", &delivery.guid)
            .header("x-github-hook-id", delivery.hook)
            .header("x-github-hook-installation-target-type", target)
            .header("x-github-hook-installation-target-id", 1);
        if !self.secret.is_empty() {
            request = request.header("x-hub-signature-256", signature(&self.secret, &delivery.body)?);
        }
        request.body(delivery.body.clone()).ok()
    }
}

pub(super) fn signature(secret: &str, body: &[u8]) -> Option<String> {
    let digest = Hmac::<Sha256>::new_from_slice(secret.as_bytes()).ok()?.chain_update(body).finalize();
    Some(format!("sha256={}", hex::encode(digest.into_bytes())))
}

#[derive(Clone)]
pub(super) struct Delivery {
    pub hook: u64,
    pub event: &'static str,
    pub guid: String,
    pub form: bool,
    pub body: Bytes,
    /// The job that this delivery reports as runnable.
    pub reports: Option<u64>,
    pub action: Option<&'static str>,
    pub repository: Option<u64>,
    pub installation: Option<u64>,
    pub redelivery: bool,
}

#[derive(Clone, Copy)]
pub(super) enum DeliveryResult {
    Answered(StatusCode),
    Unreachable,
    TimedOut,
}

impl DeliveryResult {
    pub fn is_success(self) -> bool {
        matches!(self, Self::Answered(status) if status.is_success())
    }
}

impl GitHub {
    pub(super) async fn deliver(&self, delivery: Delivery) {
        let Some(hook) = self.world().hooks.get(&delivery.hook).cloned() else { return };
        let Some(request) = hook.request(&delivery) else { return };
        let began = self.world().now;
        let result = match tokio::time::timeout(DELIVERY_TIMEOUT, (hook.receiver)(request)).await {
            Ok(status) => status.map_or(DeliveryResult::Unreachable, DeliveryResult::Answered),
            Err(_) => DeliveryResult::TimedOut,
        };
        let mut world = self.world();
        world.record_delivery(&delivery, result);
        if let Some(app) = &hook.app {
            world.log_attempt(app, delivery, result, began);
        }
    }
}
