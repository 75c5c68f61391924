//! Wraps each call to the API server in a timeout, and retries it only after a 429, which means that it had no effect.

use std::{error::Error as _, time::Duration};

use http::{
    Method, Request, Response, StatusCode,
    header::{ACCEPT, CONTENT_TYPE, RETRY_AFTER},
};
use kube::client::Body;
use serde::de::DeserializeOwned;
use serde_json::json;

use super::Cluster;
use crate::model::text::plain;

pub(super) const JSON: &str = "application/json";
/// Longer than the 10 s that an admission webhook may take by default.
const TIMEOUT: Duration = Duration::from_secs(15);
const MAX_ATTEMPTS: usize = 3;
/// A longer `Retry-After` is returned to the caller, so that the pool backs off and reports it.
const MAX_RETRY_DELAY: Duration = Duration::from_secs(4);

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("{message}")]
    Refused { code: u16, message: String, retry_after: Option<Duration> },
    #[error("the API server did not answer: {0}")]
    NoAnswer(String),
}

impl Error {
    pub fn code(&self) -> Option<u16> {
        match self {
            Self::Refused { code, .. } => Some(*code),
            Self::NoAnswer(_) => None,
        }
    }

    /// Whether the request may have taken effect despite the error.
    pub fn may_have_happened(&self) -> bool {
        self.code().is_none_or(|code| code >= 500)
    }

    /// Whether the same call may succeed if it is retried soon.
    pub fn is_transient(&self) -> bool {
        self.may_have_happened() || matches!(self.code(), Some(409 | 429))
    }

    pub fn retry_after(&self) -> Option<Duration> {
        match self {
            Self::Refused { retry_after, .. } => *retry_after,
            Self::NoAnswer(_) => None,
        }
    }
}

impl From<kube::Error> for Error {
    fn from(error: kube::Error) -> Self {
        if let kube::Error::Api(status) = error {
            let seconds = status.details.map(|details| details.retry_after_seconds).filter(|seconds| *seconds > 0);
            return Self::Refused {
                code: status.code,
                message: plain(&status.message, 800),
                retry_after: seconds.map(|seconds| Duration::from_secs(seconds.min(60).into())),
            };
        }
        // A parser's message may quote the body, which may be a Secret.
        if matches!(error, kube::Error::SerdeError(_)) {
            return Self::NoAnswer("its answer was not the JSON expected".into());
        }
        let root_cause = std::iter::successors(error.source(), |cause| (*cause).source()).last();
        Self::NoAnswer(plain(&root_cause.map_or_else(|| error.to_string(), ToString::to_string), 300))
    }
}

pub(super) async fn call<T, F>(mut request: impl FnMut() -> F) -> Result<T, Error>
where
    F: Future<Output = kube::Result<T>>,
{
    let mut attempts = 1;
    loop {
        let error = match tokio::time::timeout(TIMEOUT, request()).await {
            Ok(Ok(answer)) => return Ok(answer),
            Ok(Err(error)) => Error::from(error),
            Err(_) => Error::NoAnswer(format!("timed out after {} s", TIMEOUT.as_secs())),
        };
        let delay = error.retry_after().unwrap_or(Duration::from_secs(1));
        if error.code() != Some(429) || attempts == MAX_ATTEMPTS || delay > MAX_RETRY_DELAY {
            return Err(error);
        }
        attempts += 1;
        tokio::time::sleep(delay).await;
    }
}

impl Cluster {
    /// For the requests that kube's typed API cannot make.
    pub(super) async fn send_json<T>(&self, method: Method, path: &str, accept: &str, body: &[u8]) -> Result<T, Error>
    where
        T: DeserializeOwned,
    {
        call(|| async {
            let request =
                Request::builder().method(&method).uri(path).header(CONTENT_TYPE, JSON).header(ACCEPT, accept);
            self.client.request(request.body(body.to_vec()).map_err(kube::Error::HttpError)?).await
        })
        .await
    }
}

/// API Priority and Fairness answers 429 in plain text with a `Retry-After` header, which kube drops.
/// This rewrites the body as a `Status` that includes the delay.
pub(super) fn keep_retry_after(response: Response<Body>) -> Response<Body> {
    let header = |name| response.headers().get(name)?.to_str().ok();
    let is_status = header(CONTENT_TYPE).is_some_and(|kind| kind.contains("json"));
    match header(RETRY_AFTER).and_then(|seconds| seconds.parse::<u32>().ok()) {
        Some(seconds) if response.status() == StatusCode::TOO_MANY_REQUESTS && !is_status => {
            let status = json!({
                "status": "Failure", "code": 429, "reason": "TooManyRequests",
                "message": "Too many requests, please try again later.", "details": { "retryAfterSeconds": seconds },
            });
            response.map(|_| status.to_string().into_bytes().into())
        }
        _ => response,
    }
}

/// Turns "not found" into `None`.
pub(super) fn optional<T>(result: Result<T, Error>) -> Result<Option<T>, Error> {
    match result {
        Err(error) if error.code() == Some(404) => Ok(None),
        other => other.map(Some),
    }
}
