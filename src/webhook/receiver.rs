//! Verifies one delivery, passes it to the sink, and responds.

use std::{
    borrow::Cow,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use axum::{
    Router,
    body::Body,
    extract::State,
    routing::{get, post},
};
use bytes::Bytes;
use futures::future::BoxFuture;
use http::{HeaderMap, StatusCode, header};
use moka::{policy::EvictionPolicy, sync::Cache};
use sha2::{Digest, Sha256};
use strum::VariantArray;
use tokio::time::{Instant, timeout};

use super::{
    body::{BodyError, BodyMemory},
    payload,
    signature::{SIGNATURE_HEADER, Signature, Verifier},
};
use crate::model::{Delivery, WebhookSecret};

/// GitHub hangs up after 10 s.
const SINK_TIMEOUT: Duration = Duration::from_secs(8);
/// Short, so that a redelivery can still restore what a crash lost. Later duplicates are harmless: jobs are a set.
const DUPLICATE_WINDOW: Duration = Duration::from_secs(10 * 60);
const MAX_ACCEPTED_KEYS: u64 = 5_000;

/// Returns the current webhook secrets. It is called for every delivery, so it must not block.
pub type Secrets = Arc<dyn Fn() -> Arc<[WebhookSecret]> + Send + Sync>;

/// Receives job events. `Ok` promises that the event will be acted on.
pub trait Sink: Send + Sync {
    fn accept<'a>(&'a self, delivery: Delivery, signed: &'a Signed) -> BoxFuture<'a, Result<(), Unavailable>>;
}

/// A delivery exactly as GitHub sent it, so that another replica can verify its signature again.
#[derive(Clone)]
pub struct Signed {
    pub body: Bytes,
    /// The content type, the signature and every `X-GitHub-*` header.
    pub headers: HeaderMap,
}

/// Why a delivery cannot be accepted now. It becomes the body of a 503.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Unavailable(pub &'static str);

/// The result of handling a delivery. The names are metric labels.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, strum::IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum Outcome {
    Accepted,
    Ignored,
    Repeated,
    TooLarge,
    Incomplete,
    NoSecret,
    BadSignature,
    Unreadable,
    Unavailable,
}

impl Outcome {
    pub fn as_str(self) -> &'static str {
        self.into()
    }

    fn status(self) -> StatusCode {
        match self {
            Self::Accepted | Self::Ignored | Self::Repeated => StatusCode::ACCEPTED,
            Self::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            Self::Incomplete => StatusCode::REQUEST_TIMEOUT,
            Self::NoSecret | Self::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
            Self::BadSignature => StatusCode::UNAUTHORIZED,
            Self::Unreadable => StatusCode::BAD_REQUEST,
        }
    }

    fn because(self, why: impl Into<Cow<'static, str>>) -> Verdict {
        Verdict { outcome: self, why: why.into() }
    }
}

struct Verdict {
    outcome: Outcome,
    /// GitHub shows it on the hook's page of recent deliveries.
    why: Cow<'static, str>,
}

/// Clones share their counters, their cache of accepted deliveries and their memory limit.
#[derive(Clone)]
pub struct Receiver(Arc<Shared>);

struct Shared {
    secrets: Secrets,
    sink: Arc<dyn Sink>,
    memory: BodyMemory,
    /// When each delivery was accepted. Its age is checked here, as moka's own clock cannot be paused.
    accepted: Cache<[u8; 32], Instant>,
    counts: [AtomicU64; Outcome::VARIANTS.len()],
}

impl Receiver {
    pub fn new(secrets: Secrets, sink: Arc<dyn Sink>) -> Self {
        // moka's default policy would reject new entries once the cache is full.
        let accepted = Cache::builder().max_capacity(MAX_ACCEPTED_KEYS).eviction_policy(EvictionPolicy::lru()).build();
        Self(Arc::new(Shared { secrets, sink, memory: BodyMemory::new(), accepted, counts: Default::default() }))
    }

    /// `POST /webhook` and nothing else.
    pub fn router(&self) -> Router {
        Router::new().route("/webhook", post(respond)).with_state(self.0.clone())
    }

    /// Also answers a load balancer's health check, so that none needs the ops port.
    pub fn public_router(&self) -> Router {
        self.router().route("/healthz", get(async || StatusCode::OK))
    }

    /// The number of deliveries with each outcome since the process started.
    pub fn counts(&self) -> Vec<(Outcome, u64)> {
        Outcome::VARIANTS.iter().copied().zip(self.0.counts.iter().map(|count| count.load(Ordering::Relaxed))).collect()
    }
}

async fn respond(State(receiver): State<Arc<Shared>>, headers: HeaderMap, body: Body) -> (StatusCode, String) {
    let (Ok(Verdict { outcome, why }) | Err(Verdict { outcome, why })) = receiver.process(&headers, body).await;
    let count = receiver.counts[outcome as usize].fetch_add(1, Ordering::Relaxed) + 1;
    // Log only the 1st, 2nd, 4th, 8th and so on, so that unauthenticated clients cannot fill the log.
    if !outcome.status().is_success() && count.is_power_of_two() {
        tracing::warn!(result = outcome.as_str(), so_far = count, "refused a delivery: {why}");
    }
    (outcome.status(), format!("{why}\n"))
}

impl Shared {
    async fn process(&self, headers: &HeaderMap, body: Body) -> Result<Verdict, Verdict> {
        let mut verifier = Verifier::new(&(self.secrets)());
        let buffered = self.memory.read(body, &mut verifier).await.map_err(|error| match error {
            BodyError::TooLarge => Outcome::TooLarge.because("the body is larger than 25 MiB"),
            BodyError::Incomplete => Outcome::Incomplete.because("the body did not arrive whole within 30 s"),
        })?;
        if !verifier.has_secret() {
            return Err(Outcome::NoSecret.because("no webhook secret is set; put one in a credential's webhook_secret"));
        }
        let signature = Signature::read(headers).ok_or_else(|| {
            Outcome::BadSignature.because("X-Hub-Signature-256 is missing or malformed; give the hook a secret")
        })?;
        let signers = verifier.signers(signature).ok_or_else(|| {
            Outcome::BadSignature.because("the signature is wrong; give the hook a secret that is in webhook_secret")
        })?;
        let mut buffered =
            buffered.ok_or_else(|| Outcome::Unavailable.because("no room for a large body now; redeliver it"))?;
        let body = buffered.take_bytes();

        let name = headers.get("x-github-event").and_then(|name| name.to_str().ok());
        let event = payload::read(name, &body).map_err(|error| Outcome::Unreadable.because(error.to_string()))?;
        let Some(event) = event else {
            return Ok(Outcome::Ignored.because("ignored: not a change in a workflow job"));
        };
        let key = duplicate_key(headers, signature);
        if key.and_then(|key| self.accepted.get(&key)).is_some_and(|at| at.elapsed() < DUPLICATE_WINDOW) {
            return Ok(Outcome::Repeated.because("already accepted"));
        }

        let signed = Signed { body: body.into(), headers: github_headers(headers) };
        timeout(SINK_TIMEOUT, self.sink.accept(Delivery { event, signers }, &signed))
            .await
            .unwrap_or(Err(Unavailable("the controller did not take the delivery in time; redeliver it")))
            .map_err(|Unavailable(why)| Outcome::Unavailable.because(why))?;
        // Record it only after success, because a redelivery has the same GUID as the attempt that failed.
        if let Some(key) = key {
            self.accepted.insert(key, Instant::now());
        }
        Ok(Outcome::Accepted.because("accepted"))
    }
}

/// Includes the signature, because all hooks get the same GUID for an event, and each may sign for different pools.
fn duplicate_key(headers: &HeaderMap, signature: Signature) -> Option<[u8; 32]> {
    let guid = headers.get("x-github-delivery")?;
    Some(Sha256::new().chain_update(signature.0).chain_update(guid).finalize().into())
}

fn github_headers(headers: &HeaderMap) -> HeaderMap {
    let wanted = headers.iter().filter(|(name, _)| {
        name.as_str().starts_with("x-github-") || [SIGNATURE_HEADER, header::CONTENT_TYPE].contains(name)
    });
    wanted.map(|(name, value)| (name.clone(), value.clone())).collect()
}
