//! Every call made for one credential passes here: it is admitted, sent, counted and, if it fails, explained.

use std::time::Duration;

use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode, header};
use secrecy::{ExposeSecret, SecretString};
use tokio::sync::{Semaphore, SemaphorePermit};
use tracing::warn;
use url::Url;

use super::{
    Registry,
    error::{Error, Kind},
    json::Object,
    rate_limit::{Api, Budget, Outcome, Priority, is_rate_limit},
    token_cache::TokenCache,
    transport::{Failure, Request, Response, Transport},
};
use crate::{
    clock::Clock,
    model::{CredentialName, Diagnostic, Reason, later, text::plain},
};

/// GitHub gives a request up after 10 s.
const DEADLINE: Duration = Duration::from_secs(15);
/// A poll is held for about 50 s, and 88 s has been seen.
const POLL_DEADLINE: Duration = Duration::from_secs(120);
const BODY_LIMIT: usize = 4 << 20;
/// GitHub allows 100.
const CONCURRENT_CALLS: usize = 80;
/// Leaves places for sessions, tokens and clean-up while several pools burst.
const CONCURRENT_REGISTRATIONS: usize = 64;
const CONCURRENT_REPAIRS: usize = 8;
const RETRYING: &str = "Startline keeps trying; if it lasts, see GitHub's status page and check any proxy on the way";

pub struct Account {
    pub name: CredentialName,
    pub clock: Clock,
    pub budget: Budget,
    /// By REST base and installation id.
    pub(super) installation_tokens: Registry<(String, u64), TokenCache<SecretString>>,
    pub(super) registrations: Semaphore,
    transport: Transport,
    calls: Semaphore,
    repairs: Semaphore,
}

pub struct Call {
    /// Completes "cannot …".
    purpose: &'static str,
    api: Api,
    priority: Priority,
    is_poll: bool,
    request: Request,
}

#[derive(Clone, Copy)]
pub enum Auth<'a> {
    /// A personal or installation token, whose calls count against the credential's quota.
    Quota(&'a SecretString),
    Bearer(&'a SecretString),
    Registration(&'a SecretString),
}

/// A 2xx or a 304.
pub struct Answer {
    purpose: &'static str,
    pub response: Response,
}

impl Call {
    pub fn new(purpose: &'static str, api: Api, method: Method, url: Url) -> Self {
        let (headers, body) = Default::default();
        let request = Request { method, url, headers, body, deadline: DEADLINE, body_limit: BODY_LIMIT };
        Self { purpose, api, priority: Priority::Essential, is_poll: false, request }
    }

    pub fn header(mut self, name: &'static str, value: &str) -> Self {
        if let Ok(value) = HeaderValue::from_str(value) {
            self.request.headers.insert(HeaderName::from_static(name), value);
        }
        self
    }

    pub fn json(mut self, body: &serde_json::Value) -> Self {
        self.request.body = body.to_string().into();
        self.header("content-type", "application/json")
    }

    pub fn priority(self, priority: Priority) -> Self {
        Self { priority, ..self }
    }

    pub fn body_limit(mut self, limit: usize) -> Self {
        self.request.body_limit = limit;
        self
    }

    pub fn long_poll(mut self) -> Self {
        self.request.deadline = POLL_DEADLINE;
        Self { is_poll: true, ..self }
    }
}

impl Account {
    pub fn new(name: CredentialName, transport: Transport, clock: Clock) -> Self {
        Self {
            budget: Budget::new(name.clone(), clock),
            name,
            clock,
            installation_tokens: Registry::new(),
            registrations: Semaphore::new(CONCURRENT_REGISTRATIONS),
            transport,
            calls: Semaphore::new(CONCURRENT_CALLS),
            repairs: Semaphore::new(CONCURRENT_REPAIRS),
        }
    }

    pub async fn send(&self, call: &Call, auth: Auth<'_>) -> Result<Answer, Error> {
        self.budget.honour_wait(call.api)?;
        let is_repair = call.priority != Priority::Essential;
        let _repair_turn = if is_repair { Some(take_turn(&self.repairs).await?) } else { None };
        let _turn = if call.is_poll { None } else { Some(take_turn(&self.calls).await?) };
        self.budget.admit(call.api, call.priority)?;

        let mut request = call.request.clone();
        request.headers.insert(header::AUTHORIZATION, auth.header()?);
        let response = self.transport.send(request).await.map_err(|failure| {
            self.budget.count(call.api, Outcome::Failed);
            unanswered(call, failure)
        })?;

        let outcome = match response.status.as_u16() {
            200..=299 | 304 => Outcome::Ok,
            _ if is_rate_limit(&response) => Outcome::RateLimited,
            408 | 500.. => Outcome::Failed,
            _ => Outcome::Refused,
        };
        self.budget.count(call.api, outcome);
        if matches!(auth, Auth::Quota(_)) {
            self.budget.note_quota(&response);
        }
        if is_repair && response.status == StatusCode::NOT_MODIFIED {
            self.budget.refund_repair();
        }
        match outcome {
            Outcome::Ok => Ok(Answer { purpose: call.purpose, response }),
            _ => Err(self.explain(call, auth, outcome, &response)),
        }
    }

    fn explain(&self, call: &Call, auth: Auth, outcome: Outcome, response: &Response) -> Error {
        let body = Object::parse(&response.body);
        let field = |key| body.as_ref().and_then(|body| body.string(key));
        let is_prose = body.is_none() && !response.body.trim_start().starts_with(['<', '{']);
        let said = field("message").or_else(|| is_prose.then(|| response.body.clone())).unwrap_or_default();
        // Proxies have been known to quote the request.
        let said = plain(&said.replace(auth.token().expose_secret(), "[token]"), 300);
        let said = if said.is_empty() { said } else { format!(": {said}") };
        let evidence = format!("GitHub answered {}{said}{}", response.status, request_id(&response.headers));
        if outcome == Outcome::RateLimited {
            let (until, diagnostic) = self.budget.note_limit(call.api, response, &evidence);
            return Error::new(Kind::Failed, diagnostic).until(Some(until));
        }

        let type_name = field("typeName").unwrap_or_default();
        let kind = match outcome {
            _ if type_name.contains("JobStillRunning") => Kind::RunnerBusy,
            // An error in plain text has no type.
            Outcome::Refused if said.contains("running a job") || said.contains("JobStillRunning") => Kind::RunnerBusy,
            _ if type_name.contains("SessionConflict") => Kind::SessionTaken,
            _ if type_name.contains("SessionExpired") => Kind::SessionGone,
            Outcome::Failed => Kind::Failed,
            _ if type_name.contains("NotFoundException") => Kind::Refused(StatusCode::NOT_FOUND),
            _ => Kind::Refused(response.status),
        };
        let name = &self.name;
        let (reason, fix) = match (response.status.as_u16(), response.header("x-accepted-github-permissions")) {
            (401, _) => (Reason::CredentialsRejected, format!("put a valid token or key in the credential \"{name}\"")),
            (403, Some(needed)) => (Reason::CredentialsRejected, format!("grant the credential \"{name}\" {needed}")),
            (403, None) => (
                Reason::CredentialsRejected,
                format!("check the permissions of the credential \"{name}\", and any IP allow list or single sign-on"),
            ),
            (300..=399, _) => (
                Reason::GitHubUnreachable,
                "use the address that GitHub has now: credentials follow no redirect to another host".to_owned(),
            ),
            _ => (Reason::GitHubUnreachable, RETRYING.to_owned()),
        };
        let retry_at = self.budget.retry_after(response).map(|wait| later(self.clock.now(), wait));
        Error::new(kind, Diagnostic::new(reason, format!("cannot {}: {evidence}", call.purpose), fix)).until(retry_at)
    }
}

impl<'a> Auth<'a> {
    fn token(self) -> &'a SecretString {
        let (Self::Quota(token) | Self::Bearer(token) | Self::Registration(token)) = self;
        token
    }

    fn header(self) -> Result<HeaderValue, Diagnostic> {
        let scheme = if matches!(self, Self::Registration(_)) { "RemoteAuth" } else { "Bearer" };
        let mut value = HeaderValue::try_from(format!("{scheme} {}", self.token().expose_secret()))
            .map_err(|_| Diagnostic::new(Reason::GitHubUnreachable, "a token holds control characters", RETRYING))?;
        value.set_sensitive(true);
        Ok(value)
    }
}

impl Answer {
    /// Reads the body as one JSON object.
    pub fn read<T>(&self, read: impl FnOnce(&Object) -> Option<T>) -> Result<T, Error> {
        Object::parse(&self.response.body).as_ref().and_then(read).ok_or_else(|| self.unreadable())
    }

    /// A proxy's page comes with a 200. Only a 204 shows that GitHub deleted something.
    pub fn deleted(&self) -> Result<(), Error> {
        if self.response.status == StatusCode::NO_CONTENT { Ok(()) } else { Err(self.unreadable()) }
    }

    pub fn unreadable(&self) -> Error {
        let flaw = match &self.response {
            response if response.oversized => "is too large",
            response if response.body.trim().is_empty() => "is empty",
            _ => "is malformed or incomplete",
        };
        self.flawed(flaw)
    }

    /// Logs the flaw. The body is never quoted, since it may hold a token.
    pub fn flawed(&self, flaw: &str) -> Error {
        let message = format!("cannot {}: GitHub's answer {flaw}{}", self.purpose, self.request_id());
        warn!("{message}");
        Error::new(Kind::Unreadable, Diagnostic::new(Reason::GitHubUnreachable, message, RETRYING))
    }

    pub fn request_id(&self) -> String {
        request_id(&self.response.headers)
    }
}

/// Waits for one of a bounded number of places, first come first served.
pub async fn take_turn(places: &Semaphore) -> Result<SemaphorePermit<'_>, Error> {
    let permit = tokio::time::timeout(DEADLINE, places.acquire()).await.ok().and_then(Result::ok);
    permit.ok_or_else(|| {
        Diagnostic::new(Reason::GitHubUnreachable, "GitHub answers too slowly for the calls that wait", RETRYING).into()
    })
}

fn unanswered(call: &Call, failure: Failure) -> Error {
    let (kind, cause) = match failure {
        Failure::NotSent(cause) => (Kind::NotSent, cause),
        Failure::Broken(cause, headers) => (Kind::Failed, format!("{cause}{}", request_id(&headers))),
        Failure::TimedOut => (Kind::TimedOut, format!("gave up after {} s", call.request.deadline.as_secs())),
    };
    let fix = if cause.contains("certificate") {
        "pass the CA that signed the server's certificate with --ca-file"
    } else {
        "check the address, DNS, the firewall and HTTPS_PROXY; Startline keeps trying"
    };
    let host = call.request.url.origin().ascii_serialization();
    let message = format!("cannot {}: no answer from {host}: {cause}", call.purpose);
    Error::new(kind, Diagnostic::new(Reason::GitHubUnreachable, message, fix))
}

/// What GitHub's support asks for, as ` (request ID)`, or nothing.
fn request_id(headers: &HeaderMap) -> String {
    [("x-github-request-id", "request"), ("activityid", "activity")]
        .iter()
        .filter_map(|(name, label)| Some(format!(" ({label} {})", plain(headers.get(*name)?.to_str().ok()?, 80))))
        .collect()
}
