//! Keeps other sites from reading the console, or acting on it, through the browser of someone who has it open.

use std::net::IpAddr;

use axum::{
    Json,
    extract::Request,
    middleware::Next,
    response::{IntoResponse, Response},
};
use http::{HeaderValue, StatusCode, header, uri::Authority};

use crate::model::{Diagnostic, Reason};

const HEADERS: [(&str, &str); 5] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
         base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'",
    ),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "no-referrer"),
    ("cross-origin-resource-policy", "same-origin"),
    ("cache-control", "no-store"),
];

pub(super) async fn guard(request: Request, next: Next) -> Response {
    let mut response = match refusal(&request) {
        Some(diagnostic) => (StatusCode::FORBIDDEN, Json(diagnostic)).into_response(),
        None => next.run(request).await,
    };
    for (name, value) in HEADERS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

fn refusal(request: &Request) -> Option<Diagnostic> {
    let header = |name: &str| request.headers().get(name).map(|value| value.to_str().unwrap_or_default());
    // A site that points its own name at 127.0.0.1 still sends that name.
    let host = header(header::HOST.as_str()).unwrap_or_default();
    if host.contains('@') || !host.parse::<Authority>().is_ok_and(|authority| is_loopback(authority.host())) {
        return Some(Diagnostic::new(
            Reason::Unknown,
            "the console answers only to a loopback Host, such as localhost or 127.0.0.1",
            "reach it with `startline dashboard` or `kubectl port-forward`",
        ));
    }
    let is_foreign = header("sec-fetch-site").is_some_and(|site| !matches!(site, "same-origin" | "none"))
        || header("origin").is_some_and(|origin| origin.split_once("://").is_none_or(|(_, from)| from != host));
    // A link from elsewhere may open the page, which holds no data of its own.
    (is_foreign && request.uri().path() != "/").then(|| {
        Diagnostic::new(Reason::Unknown, "the console does not answer other sites", "open it in a tab of its own")
    })
}

/// `host` has no port.
pub fn is_loopback(host: &str) -> bool {
    let address = host.strip_prefix('[').and_then(|inner| inner.strip_suffix(']')).unwrap_or(host);
    host.eq_ignore_ascii_case("localhost") || address.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
}
