//! Lets any replica serve the shared dashboard, by passing its questions to the leader's ops port.
//!
//! Other pods can reach that port, so each question is signed with a key that comes from the controller's credentials.

use std::time::Duration;

use axum::{
    Router,
    extract::{OriginalUri, Request, State},
    middleware::{self, Next},
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use futures::future::BoxFuture;
use hmac::{Hmac, KeyInit, Mac};
use http::{StatusCode, Uri, header};
use sha2::Sha256;

use super::{Console, api::unavailable, guard::Audience};
use crate::model::{Diagnostic, Reason};

const PREFIX: &str = "/console";
pub const SIGNATURE_HEADER: &str = "x-startline-signature";
/// Allows for the clocks of two nodes.
const SIGNATURE_TTL: Duration = Duration::from_mins(2);

/// Takes a path with its query, and a signature. Gives `None` if there is no leader, or it does not answer.
pub type AskLeader = Box<dyn Fn(String, String) -> BoxFuture<'static, Option<(StatusCode, Bytes)>> + Send + Sync>;

impl Console {
    /// For the ops port. It is empty unless the dashboard is shared.
    pub fn peer_router(&self) -> Router {
        match self.inputs.shared_host {
            Some(_) => Router::new()
                .nest(PREFIX, self.api().route_layer(middleware::from_fn_with_state(self.clone(), only_signed))),
            None => Router::new(),
        }
    }

    pub(super) async fn ask_leader(&self, uri: &Uri) -> Response {
        // The client escapes some characters, and the signature must be of what it sends.
        let escaped = url::Url::parse(&format!("http://leader{PREFIX}{}", path_and_query(uri)));
        let (path, time) = (
            escaped.map(|url| url[url::Position::BeforePath..].to_owned()).unwrap_or_default(),
            self.inputs.clock.wall().as_second(),
        );
        let answer = match self.mac(time, &path) {
            Some(mac) => {
                (self.inputs.ask_leader)(path, format!("{time}.{}", hex::encode(mac.finalize().into_bytes()))).await
            }
            None => None,
        };
        let (message, fix) = match answer {
            Some((StatusCode::NOT_FOUND, _)) => (
                "the leader does not take this replica's questions",
                "wait a minute; if it lasts, give every replica the same credentials, --console-url and time",
            ),
            Some((status, body)) => {
                return (status, [(header::CONTENT_TYPE, "application/json")], body).into_response();
            }
            None => (
                "no replica is leading, or the leader does not answer",
                "wait for another to take over; this page keeps trying",
            ),
        };
        unavailable(Diagnostic::new(Reason::Standby, message, fix))
    }

    fn mac(&self, time: i64, path: &str) -> Option<Hmac<Sha256>> {
        let key = self.inputs.leader_checker.credentials.replica_key()?;
        Some(Hmac::<Sha256>::new_from_slice(&key).ok()?.chain_update(format!("{time} {path}")))
    }

    fn is_signed(&self, path: &str, signature: &str) -> Option<()> {
        let (time, digest) = signature.split_once('.')?;
        let is_recent = |time: &i64| time.abs_diff(self.inputs.clock.wall().as_second()) <= SIGNATURE_TTL.as_secs();
        self.mac(time.parse().ok().filter(is_recent)?, path)?.verify_slice(&hex::decode(digest).ok()?).ok()
    }
}

/// Marks a request that has been passed on once, so that it cannot loop.
#[derive(Clone, Copy)]
pub(super) struct FromPeer;

async fn only_signed(
    State(console): State<Console>,
    OriginalUri(uri): OriginalUri,
    mut request: Request,
    next: Next,
) -> Response {
    let signature = request.headers().get(SIGNATURE_HEADER).and_then(|value| value.to_str().ok());
    if signature.and_then(|signature| console.is_signed(path_and_query(&uri), signature)).is_none() {
        return StatusCode::NOT_FOUND.into_response();
    }
    request.extensions_mut().insert(Audience::Shared);
    request.extensions_mut().insert(FromPeer);
    next.run(request).await
}

fn path_and_query(uri: &Uri) -> &str {
    uri.path_and_query().map_or("", |both| both.as_str())
}
