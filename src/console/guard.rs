//! Tells the console's two audiences apart, and keeps other sites from using it through someone's browser.

use std::{net::IpAddr, str::FromStr};

use axum::{
    Json,
    extract::{Request, State},
    middleware::Next,
    response::{IntoResponse, Response},
};
use http::{HeaderValue, Method, StatusCode, header, uri::Authority};
use url::Url;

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

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Audience {
    /// Someone who may port-forward to the pod.
    #[default]
    Operator,
    /// Anyone whom the sign-in proxy lets through.
    Shared,
}

/// The address at which a sign-in proxy shares the dashboard, as a `Host` header gives it.
#[derive(Clone, Debug)]
pub struct SharedHost(String);

impl FromStr for SharedHost {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_origin = |url: &Url| {
            matches!(url.scheme(), "http" | "https") && *url.as_str() == url.origin().ascii_serialization() + "/"
        };
        let url = Url::parse(text)
            .ok()
            .filter(is_origin)
            .ok_or("give a scheme and a host with no path, such as https://ci.example.com")?;
        Ok(Self(url.authority().into()))
    }
}

pub(super) async fn guard(State(shared): State<Option<SharedHost>>, mut request: Request, next: Next) -> Response {
    let mut response = match admit(&request, shared.as_ref()) {
        Ok(audience) => {
            request.extensions_mut().insert(audience);
            next.run(request).await
        }
        Err((message, fix)) => {
            (StatusCode::FORBIDDEN, Json(Diagnostic::new(Reason::Unknown, message, fix))).into_response()
        }
    };
    for (name, value) in HEADERS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

/// The error is a message and its fix.
fn admit(request: &Request, shared: Option<&SharedHost>) -> Result<Audience, (&'static str, &'static str)> {
    let header = |name: &str| request.headers().get(name).map(|value| value.to_str().unwrap_or_default());
    // A site that points its own name at 127.0.0.1 still sends that name.
    let host = header(header::HOST.as_str()).unwrap_or_default();
    let is_local =
        !host.contains('@') && host.parse::<Authority>().is_ok_and(|authority| is_loopback(authority.host()));
    let audience = match shared {
        Some(SharedHost(shared)) if host.strip_suffix(":443").unwrap_or(host).eq_ignore_ascii_case(shared) => {
            Audience::Shared
        }
        // The proxy passes on whatever `Host` its client sends, but always adds this header.
        Some(_) if is_local && header("x-forwarded-for").is_some() => Audience::Shared,
        _ if is_local => Audience::Operator,
        _ => {
            return Err((
                "the console answers only to a loopback Host, such as localhost or 127.0.0.1, and to that of --console-url",
                "reach it with `startline dashboard` or `kubectl port-forward`",
            ));
        }
    };
    let is_foreign = header("sec-fetch-site").is_some_and(|site| !matches!(site, "same-origin" | "none"))
        || header("origin").is_some_and(|origin| origin.split_once("://").is_none_or(|(_, from)| from != host));
    // A link from elsewhere, or the return from signing in, may open a page, which holds no data of its own.
    if is_foreign && !super::pages::is_page(request.uri().path()) {
        Err(("the console does not answer other sites", "open it in a tab of its own"))
    } else if audience == Audience::Shared && !matches!(*request.method(), Method::GET | Method::HEAD) {
        Err(("the shared dashboard is read-only", "use `startline dashboard`"))
    } else {
        Ok(audience)
    }
}

/// `host` has no port.
pub fn is_loopback(host: &str) -> bool {
    let address = host.strip_prefix('[').and_then(|inner| inner.strip_suffix(']')).unwrap_or(host);
    host.eq_ignore_ascii_case("localhost") || address.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
}
