//! The loopback site that sends a browser to GitHub and receives it back. It shows the flow's stage, and no secret.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use axum::{
    Router,
    extract::{Query, Request, State},
    middleware::{Next, from_fn},
    response::{Html, IntoResponse, Response},
    routing::get,
};
use http::{HeaderMap, HeaderValue, StatusCode, header, uri::Authority};
use sha2::{Digest, Sha256};
use tokio::sync::{Notify, watch};

use super::{diagnostic, pages};
use crate::{
    console::is_loopback,
    github::manifest::{Code, Manifest},
    model::Diagnostic,
};

pub const CREATED: &str = "/created";
pub const INSTALLED: &str = "/installed";
/// How long a page waits for the flow before it shows itself unfinished.
const PATIENCE: Duration = Duration::from_secs(10);
/// There is no `form-action`, because it would also bind the redirects of GitHub's sign-in.
const HEADERS: [(&str, &str); 4] = [
    (
        "content-security-policy",
        "default-src 'none'; style-src 'unsafe-inline'; img-src data:; base-uri 'none'; frame-ancestors 'none'",
    ),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "strict-origin"),
    ("cache-control", "no-store"),
];

#[derive(Clone)]
pub enum Stage {
    Create {
        notice: Option<Diagnostic>,
    },
    /// The browser has brought a code.
    Redeem(Code),
    Store,
    Install {
        app: String,
        page: String,
        hint: Option<String>,
    },
    Done {
        app: String,
    },
    Failed(Diagnostic),
}

pub struct Site {
    pub manifest: Manifest,
    pub destination: String,
    /// Shows that a request comes from the person who read the terminal.
    pub state: String,
    pub stage: watch::Sender<Stage>,
    /// Rung when the browser comes back from installing.
    pub returned: Notify,
    /// Rung when the last page has been asked for.
    pub seen_off: Notify,
}

type Parameters = Query<BTreeMap<String, String>>;

impl Site {
    pub fn router(self: &Arc<Self>) -> Router {
        Router::new()
            .route("/", get(current))
            .route(CREATED, get(created))
            .route(INSTALLED, get(installed))
            .layer(from_fn(guard))
            .with_state(self.clone())
    }

    /// Digests are compared, so the time taken tells nothing of the state.
    fn recognises(&self, parameters: &Parameters) -> bool {
        parameters.get("state").is_some_and(|state| Sha256::digest(state) == Sha256::digest(&self.state))
    }

    async fn show(&self, headers: &HeaderMap, is_ready: impl FnMut(&Stage) -> bool) -> Response {
        let mut stage = self.stage.subscribe();
        drop(tokio::time::timeout(PATIENCE, stage.wait_for(is_ready)).await);
        let stage = stage.borrow().clone();
        if matches!(stage, Stage::Done { .. }) {
            self.seen_off.notify_one();
        }
        // The browser's own name for us, since a tunnel may have given us another port.
        Html(pages::render(self, &stage, &format!("http://{}", host(headers)))).into_response()
    }
}

async fn current(State(site): State<Arc<Site>>, parameters: Parameters, headers: HeaderMap) -> Response {
    if !site.recognises(&parameters) {
        return stranger();
    }
    site.show(&headers, |stage| !matches!(stage, Stage::Redeem(_) | Stage::Store)).await
}

async fn created(State(site): State<Arc<Site>>, parameters: Parameters, headers: HeaderMap) -> Response {
    if !site.recognises(&parameters) {
        return stranger();
    }
    let Some(Ok(code)) = parameters.get("code").cloned().map(Code::try_from) else {
        return refusal(StatusCode::BAD_REQUEST, "this address holds no code from GitHub");
    };
    // Only the first counts. A page that is loaded again shows how far things are.
    site.stage.send_if_modified(|stage| {
        let is_awaited = matches!(stage, Stage::Create { .. });
        if is_awaited {
            *stage = Stage::Redeem(code);
        }
        is_awaited
    });
    current(State(site), parameters, headers).await
}

/// GitHub keeps this address for good, so it holds no state. Nothing in it is believed: the flow asks GitHub.
async fn installed(State(site): State<Arc<Site>>, headers: HeaderMap) -> Response {
    if !matches!(*site.stage.borrow(), Stage::Install { .. } | Stage::Done { .. }) {
        return stranger();
    }
    let mut stages = site.stage.subscribe();
    site.returned.notify_one();
    if !matches!(*stages.borrow(), Stage::Done { .. }) {
        // A hint from before the installation is out of date.
        tokio::time::timeout(PATIENCE, stages.changed()).await.ok();
    }
    site.show(&headers, |stage| !matches!(stage, Stage::Install { hint: None, .. })).await
}

async fn guard(request: Request, next: Next) -> Response {
    // A site that points its own name at 127.0.0.1 still sends that name.
    let host = host(request.headers());
    let is_ours = !host.contains('@') && host.parse::<Authority>().is_ok_and(|host| is_loopback(host.host()));
    let mut response = match is_ours {
        true => next.run(request).await,
        false => refusal(StatusCode::FORBIDDEN, "setup answers only at a loopback address"),
    };
    for (name, value) in HEADERS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

fn host(headers: &HeaderMap) -> &str {
    headers.get(header::HOST).and_then(|host| host.to_str().ok()).unwrap_or_default()
}

fn stranger() -> Response {
    refusal(StatusCode::FORBIDDEN, "this address does not belong to the setup that is running")
}

fn refusal(status: StatusCode, message: &str) -> Response {
    let diagnostic = diagnostic(message, "open the whole address that the terminal shows");
    (status, Html(pages::refusal(&diagnostic))).into_response()
}
