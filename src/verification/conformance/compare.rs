//! Finds the differences between two clients' requests, operation by operation.

use std::collections::{BTreeMap, BTreeSet};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use serde_json::Value;

use crate::fakes::github::{Operation, RecordedRequest};

/// The HTTP library chooses these. Every other header is compared.
const INCIDENTAL_HEADERS: [&str; 3] = ["host", "content-length", "accept-encoding"];

/// One aspect of one operation. Each side lists the values it sent, in order and without repeats.
#[derive(Debug)]
pub struct Difference {
    pub operation: Operation,
    pub aspect: String,
    pub theirs: String,
    pub ours: String,
}

type Aspects = BTreeMap<String, String>;

pub fn differences(theirs: &[RecordedRequest], ours: &[RecordedRequest]) -> Vec<Difference> {
    let operations: BTreeSet<Operation> = theirs.iter().chain(ours).map(|request| request.operation).collect();
    let mut found = Vec::new();
    for operation in operations {
        let [theirs, ours]: [Vec<Aspects>; 2] = [theirs, ours]
            .map(|requests| requests.iter().filter(|request| request.operation == operation).map(aspects).collect());
        let mut note = |aspect: &str, theirs: String, ours: String| {
            if theirs != ours {
                found.push(Difference { operation, aspect: aspect.into(), theirs, ours });
            }
        };
        note("calls", theirs.len().to_string(), ours.len().to_string());
        if !theirs.is_empty() && !ours.is_empty() {
            for aspect in theirs.iter().chain(&ours).flat_map(Aspects::keys).collect::<BTreeSet<_>>() {
                note(aspect, values(&theirs, aspect), values(&ours, aspect));
            }
        }
    }
    found
}

fn values(requests: &[Aspects], aspect: &str) -> String {
    let mut values: Vec<&str> =
        requests.iter().map(|request| request.get(aspect).map_or("none", |value| value)).collect();
    values.dedup();
    values.join(", then ")
}

/// Splits a request into comparable parts, without what differs between runs: the port, tokens and the session id.
fn aspects(request: &RecordedRequest) -> Aspects {
    let path =
        request.path.split_once("/sessions/").map_or(request.path.clone(), |(set, _)| format!("{set}/sessions/ID"));
    let mut aspects = Aspects::from([("method".into(), request.method.to_string()), ("path".into(), path)]);
    aspects.extend(request.query.iter().map(|(name, value)| (format!("query {name}"), value.clone())));

    for (name, value) in request.headers.iter().filter(|(name, _)| !INCIDENTAL_HEADERS.contains(&name.as_str())) {
        let value = match (name.as_str(), value.to_str().unwrap()) {
            ("accept", "*/*") => continue,
            ("user-agent", _) => "a name".into(),
            ("authorization", value) => credential(value),
            (_, value) => value.into(),
        };
        aspects.insert(format!("header {name}"), value);
    }

    let body = String::from_utf8_lossy(&request.body).replace(request.headers["host"].to_str().unwrap(), "HOST");
    match serde_json::from_str(&body) {
        Ok(Value::Object(fields)) => {
            for (name, mut value) in fields {
                value.sort_all_objects();
                aspects.insert(format!("field {name}"), value.to_string());
            }
        }
        _ if body.is_empty() => {}
        _ => _ = aspects.insert("body".into(), body),
    }
    aspects
}

/// The scheme, and which kind of token follows it.
fn credential(authorization: &str) -> String {
    let (scheme, token) = authorization.split_once(' ').unwrap();
    let claims =
        || serde_json::from_slice::<Value>(&BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?).ok()?).ok();
    match claims() {
        None => format!("{scheme} {}…", &token[..4]),
        Some(claims) if claims["aud"].is_string() => format!("{scheme} token for {}", claims["aud"]),
        Some(claims) => {
            let ttl = claims["exp"].as_i64().unwrap() - claims["iat"].as_i64().unwrap();
            format!("{scheme} JWT of {} for {ttl} s", claims["iss"])
        }
    }
}
