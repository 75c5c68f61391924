//! The loopback web server that sends the browser to GitHub and receives it back. It never shows a secret.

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
/// How long a request waits for the next stage before it renders the current one.
const STAGE_TIMEOUT: Duration = Duration::from_secs(10);
/// The policy has no `form-action`, because that would also restrict the redirects of GitHub's sign-in.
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
    /// The browser has returned from GitHub with a code.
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

pub struct WebServer {
    pub manifest: Manifest,
    pub destination: String,
    /// A random token that proves that a request comes from the user who can read the terminal.
    pub state: String,
    pub stage: watch::Sender<Stage>,
    /// Notified when the browser returns from installing the App.
    pub browser_returned: Notify,
    /// Notified when the browser has requested the final page.
    pub final_page_served: Notify,
}

type Parameters = Query<BTreeMap<String, String>>;

impl WebServer {
    pub fn router(self: &Arc<Self>) -> Router {
        Router::new()
            .route("/", get(current))
            .route(CREATED, get(created))
            .route(INSTALLED, get(installed))
            .layer(from_fn(loopback_only))
            .with_state(self.clone())
    }

    /// Compares digests, so that timing reveals nothing about the token.
    fn has_valid_state(&self, parameters: &Parameters) -> bool {
        parameters.get("state").is_some_and(|state| Sha256::digest(state) == Sha256::digest(&self.state))
    }

    async fn show(&self, headers: &HeaderMap, is_ready: impl FnMut(&Stage) -> bool) -> Response {
        let mut stage = self.stage.subscribe();
        drop(tokio::time::timeout(STAGE_TIMEOUT, stage.wait_for(is_ready)).await);
        let stage = stage.borrow().clone();
        if matches!(stage, Stage::Done { .. }) {
            self.final_page_served.notify_one();
        }
        // Use the Host header, because the browser may reach us through a tunnel on another port.
        Html(pages::render(self, &stage, &format!("http://{}", host(headers)))).into_response()
    }
}

async fn current(State(server): State<Arc<WebServer>>, parameters: Parameters, headers: HeaderMap) -> Response {
    if !server.has_valid_state(&parameters) {
        return forbidden();
    }
    server.show(&headers, |stage| !matches!(stage, Stage::Redeem(_) | Stage::Store)).await
}

async fn created(State(server): State<Arc<WebServer>>, parameters: Parameters, headers: HeaderMap) -> Response {
    if !server.has_valid_state(&parameters) {
        return forbidden();
    }
    let Some(Ok(code)) = parameters.get("code").cloned().map(Code::try_from) else {
        return error_page(StatusCode::BAD_REQUEST, "this address holds no code from GitHub");
    };
    // Only the first code is used. Reloading the page shows the current stage.
    server.stage.send_if_modified(|stage| {
        let is_expected = matches!(stage, Stage::Create { .. });
        if is_expected {
            *stage = Stage::Redeem(code);
        }
        is_expected
    });
    current(State(server), parameters, headers).await
}

/// GitHub stores this URL permanently, so it has no state token. The request is not trusted: it only makes the flow
/// check the installation with GitHub.
async fn installed(State(server): State<Arc<WebServer>>, headers: HeaderMap) -> Response {
    if !matches!(*server.stage.borrow(), Stage::Install { .. } | Stage::Done { .. }) {
        return forbidden();
    }
    let mut stages = server.stage.subscribe();
    server.browser_returned.notify_one();
    if !matches!(*stages.borrow(), Stage::Done { .. }) {
        // Wait for the next check, because a hint from before the installation is out of date.
        tokio::time::timeout(STAGE_TIMEOUT, stages.changed()).await.ok();
    }
    server.show(&headers, |stage| !matches!(stage, Stage::Install { hint: None, .. })).await
}

async fn loopback_only(request: Request, next: Next) -> Response {
    // Prevents DNS rebinding: a site that points its own name at 127.0.0.1 still sends that name as the Host.
    let host = host(request.headers());
    let is_allowed = !host.contains('@') && host.parse::<Authority>().is_ok_and(|host| is_loopback(host.host()));
    let mut response = match is_allowed {
        true => next.run(request).await,
        false => error_page(StatusCode::FORBIDDEN, "setup answers only at a loopback address"),
    };
    for (name, value) in HEADERS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

fn host(headers: &HeaderMap) -> &str {
    headers.get(header::HOST).and_then(|host| host.to_str().ok()).unwrap_or_default()
}

fn forbidden() -> Response {
    error_page(StatusCode::FORBIDDEN, "this address does not belong to the setup that is running")
}

fn error_page(status: StatusCode, message: &str) -> Response {
    let diagnostic = diagnostic(message, "open the whole address that the terminal shows");
    (status, Html(pages::error_page(&diagnostic))).into_response()
}
