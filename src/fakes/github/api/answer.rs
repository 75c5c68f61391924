//! Responses in the formats of the REST API and the scale-set service, and the faults that corrupt them.

use std::convert::Infallible;
use std::time::Duration;

use axum::body::Body;
use axum::response::Response;
use bytes::Bytes;
use http::{HeaderValue, StatusCode};
use serde_json::{Value, json};

use crate::fakes::github::{Effect, Operation};

/// Both variants are sent to the client. `Err` only lets a handler return early with `?`.
pub type ApiResult<T = Answer> = Result<T, Answer>;

enum Content {
    Nothing,
    Json(String),
    Other(&'static str, String),
    Exception { kind: &'static str, message: String },
    Oversized,
}

pub struct Answer {
    status: u16,
    headers: Vec<(&'static str, String)>,
    content: Content,
    /// The ids of the jobs that this response reports to the scale set's client.
    pub reports: Vec<u64>,
}

impl Answer {
    fn new(status: u16, content: Content) -> Self {
        Self { status, headers: Vec::new(), content, reports: Vec::new() }
    }

    pub fn empty(status: u16) -> Self {
        Self::new(status, Content::Nothing)
    }

    pub fn json(status: u16, body: Value) -> Self {
        Self::new(status, Content::Json(body.to_string()))
    }

    pub fn text(status: u16, body: &str) -> Self {
        Self::new(status, Content::Other("text/plain; charset=utf-8", body.into()))
    }

    /// A list in the scale-set service's format.
    pub fn list(values: impl IntoIterator<Item = Value>) -> Self {
        let values: Vec<Value> = values.into_iter().collect();
        Self::json(200, json!({"count": values.len(), "value": values}))
    }

    /// An error in the REST API's format.
    pub fn error(status: u16, message: &str) -> Self {
        let documentation = "https://docs.github.com/rest";
        Self::json(
            status,
            json!({"message": message, "documentation_url": documentation, "status": status.to_string()}),
        )
    }

    /// An error in the scale-set service's format.
    pub fn exception(status: u16, kind: &'static str, message: impl Into<String>) -> Self {
        Self::new(status, Content::Exception { kind, message: message.into() })
    }

    /// A generic error whose message is the status code's reason phrase.
    pub fn failure(operation: Operation, status: u16) -> Self {
        let reason = StatusCode::from_u16(status).ok().and_then(|status| status.canonical_reason()).unwrap_or("Error");
        if operation.is_rest() { Self::error(status, reason) } else { Self::text(status, reason) }
    }

    pub fn throttled(status: u16, retry_after: Option<Duration>) -> Self {
        let body = json!({
            "message": "You have exceeded a secondary rate limit.",
            "documentation_url": "https://docs.github.com/rest/overview/rate-limits-for-the-rest-api#about-secondary-rate-limits",
        });
        let answer = Self::json(status, body);
        match retry_after {
            Some(wait) => answer.header("retry-after", wait.as_millis().div_ceil(1000)),
            None => answer,
        }
    }

    pub fn header(mut self, name: &'static str, value: impl ToString) -> Self {
        self.headers.push((name, value.to_string()));
        self
    }

    pub fn reporting(self, reports: Vec<u64>) -> Self {
        Self { reports, ..self }
    }

    /// The body of a 200 response, from which its ETag is computed.
    pub fn ok_body(&self) -> Option<&str> {
        match &self.content {
            Content::Json(body) if self.status == 200 => Some(body),
            _ => None,
        }
    }

    pub fn with_fault(self, effect: Option<Effect>, operation: Operation) -> Self {
        let content = match (effect, &self.content) {
            (Some(Effect::AnswerLost), _) => return Self::failure(operation, 502),
            (Some(Effect::Empty), _) => return Self::empty(200),
            (Some(Effect::Malformed), _) => Content::Other("text/html", "<html><h1>Please sign in</h1>".into()),
            (Some(Effect::Truncated), Content::Json(body)) => {
                Content::Json(body.chars().take(body.chars().count() / 2).collect())
            }
            (Some(Effect::Oversized), _) => Content::Oversized,
            (Some(Effect::UnknownType), _) if operation != Operation::Poll => {
                Content::Json(r#"{"kind":"Novelty","entries":[7]}"#.into())
            }
            _ => return self,
        };
        let status = if matches!(self.status, 202 | 204 | 304) { 200 } else { self.status };
        Self { status, content, reports: Vec::new(), ..self }
    }

    pub fn into_response(self, byte_order_mark: bool, plain_text_errors: bool) -> Response {
        const JSON: &str = "application/json; charset=utf-8";
        let marked = |body: String| Body::from(if byte_order_mark { format!("\u{feff}{body}") } else { body });
        let (content_type, body) = match self.content {
            Content::Nothing => (None, Body::empty()),
            Content::Json(body) => (Some(JSON), marked(body)),
            Content::Other(content_type, body) => (Some(content_type), body.into()),
            Content::Exception { message, .. } if plain_text_errors => (Some("text/plain"), marked(message)),
            Content::Exception { kind, message } => {
                let type_name = format!("GitHub.Actions.Runtime.WebApi.{kind}, GitHub.Actions.Runtime.WebApi");
                (Some(JSON), marked(json!({"typeName": type_name, "typeKey": kind, "message": message}).to_string()))
            }
            Content::Oversized => {
                let mebibyte = Ok::<_, Infallible>(Bytes::from(vec![b' '; 1 << 20]));
                (Some(JSON), Body::from_stream(futures::stream::iter(std::iter::repeat_n(mebibyte, 256))))
            }
        };
        let mut response = Response::new(body);
        *response.status_mut() = StatusCode::from_u16(self.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        for (name, value) in self.headers.into_iter().chain(content_type.map(|kind| ("content-type", kind.into()))) {
            if let Ok(value) = HeaderValue::try_from(value) {
                response.headers_mut().insert(name, value);
            }
        }
        response
    }
}
