//! A scale set's message session, and the calls that its queue token opens.

use std::sync::{Arc, Mutex};

use http::{Method, StatusCode};
use secrecy::SecretString;
use serde_json::json;
use tracing::warn;
use url::Url;

use super::{
    Api, Error, Message, RequestId, ScopeClient,
    account::{Answer, Auth, Call},
    client::{service_call, with_path, with_query},
    error::Kind,
    json::Object,
    lock,
    message::{salvage_id, statistics},
    scale_sets::SCALE_SETS,
    token_chain::token,
};
use crate::model::{Reason, ScaleSetId, SessionId, Statistics};

/// Dropping it does not end it at GitHub, where it then blocks a successor for about 90 s.
pub struct Session {
    pub scale_set: ScaleSetId,
    pub id: SessionId,
    /// As they were when it opened.
    pub statistics: Option<Statistics>,
    client: ScopeClient,
    queue: Mutex<Arc<Queue>>,
    refreshing: tokio::sync::Mutex<()>,
}

struct Queue {
    url: Url,
    token: SecretString,
    /// Kept so that acquiring needs no admin token.
    service: Url,
}

pub enum Polled {
    Message(Message),
    /// The poll ran out with no news.
    Quiet,
    /// A 200 with no body, which a session that GitHub has dropped can give.
    Blank(Error),
    /// A message that cannot be read, though its id can.
    Garbled(u64, Error),
}

impl ScopeClient {
    /// Fails with [`Error::is_session_taken`] while any other session is open, even an orphan of ours.
    pub async fn open_session(&self, scale_set: ScaleSetId, owner: &str) -> Result<Session, Error> {
        let (path, body) = (format!("{SCALE_SETS}/{scale_set}/sessions"), json!({"ownerName": owner}));
        let service = self.state.service().await?.url.clone();
        let call = |url: &Url| service_call("open a session", Method::POST, url, &path, &[]).json(&body);
        let answer = self.state.send_admin(call).await.map_err(|error| read_as(error, &[409], Kind::SessionTaken))?;
        let (id, statistics) = answer.read(|body| Some((session_id(body)?, statistics(body))))?;
        match self.read_queue(&answer, service) {
            Ok(queue) => {
                let (queue, refreshing) = (Mutex::new(queue), tokio::sync::Mutex::new(()));
                Ok(Session { scale_set, id, statistics, client: self.clone(), queue, refreshing })
            }
            Err(error) => {
                // It is open and of no use. If this fails too, it expires.
                self.delete_session(scale_set, &id).await.ok();
                Err(error)
            }
        }
    }

    /// One that is already gone counts as deleted.
    pub async fn delete_session(&self, scale_set: ScaleSetId, id: &SessionId) -> Result<(), Error> {
        let path = format!("{SCALE_SETS}/{scale_set}/sessions/{id}");
        let call = |url: &Url| service_call("delete a session", Method::DELETE, url, &path, &[]);
        match self.state.send_admin(call).await {
            Ok(answer) => answer.deleted(),
            Err(error) if error.is_not_found() || error.is_session_gone() => Ok(()),
            Err(error) => Err(error),
        }
    }

    /// The jobs on offer. The direct back end has none.
    pub async fn acquirable_jobs(&self, scale_set: ScaleSetId) -> Result<Vec<RequestId>, Error> {
        let path = format!("{SCALE_SETS}/{scale_set}/acquirablejobs");
        let call = |url: &Url| service_call("list the jobs on offer", Method::GET, url, &path, &[]);
        match self.state.send_admin(call).await {
            Ok(answer) if answer.response.status == StatusCode::NO_CONTENT => Ok(Vec::new()),
            Ok(answer) => answer.read(|body| {
                Some(body.list()?.iter().filter_map(|job| Object::parse(job.get())?.id("runnerRequestId")).collect())
            }),
            Err(error) if error.is_not_found() => Ok(Vec::new()),
            Err(error) => Err(error),
        }
    }

    fn read_queue(&self, answer: &Answer, service: Url) -> Result<Arc<Queue>, Error> {
        let (url, token) =
            answer.read(|body| Some((body.string("messageQueueUrl")?, token(body, "messageQueueAccessToken")?)))?;
        Ok(Arc::new(Queue { url: self.state.returned_url(answer, &url)?, token, service }))
    }
}

impl Session {
    /// Waits for the next message after `last`. `capacity` is the scale set's total, not its free slots.
    pub async fn poll(&self, last: Option<u64>, capacity: usize) -> Result<Polled, Error> {
        let last = last.filter(|last| *last > 0).map(|last| last.to_string());
        let query = last.as_deref().map(|last| ("lastMessageId", last));
        // The service reads a 32-bit number.
        let capacity = i32::try_from(capacity).unwrap_or(i32::MAX).to_string();
        let call = |queue: &Queue| {
            Call::new("poll for jobs", Api::ScaleSet, Method::GET, with_query(&queue.url, query.as_slice()))
                .header("accept", "application/json; api-version=6.0-preview")
                .header("x-scalesetmaxcapacity", &capacity)
                .long_poll()
        };
        let answer = self.send(call).await.map_err(|error| read_as(error, &[400, 404, 410], Kind::SessionGone))?;
        let response = &answer.response;
        if matches!(response.status, StatusCode::ACCEPTED | StatusCode::NO_CONTENT) {
            return Ok(Polled::Quiet);
        }
        if response.body.trim().is_empty() {
            return Ok(Polled::Blank(answer.unreadable()));
        }
        let Some(message) = Message::parse(&response.body) else {
            let error = answer.unreadable();
            return salvage_id(&response.body).map(|id| Polled::Garbled(id, error.clone())).ok_or(error);
        };
        if message.skipped > 0 {
            let (id, skipped, request) = (message.id, message.skipped, answer.request_id());
            warn!(scale_set = %self.scale_set, skipped, "skipped unknown or malformed parts of message {id}{request}");
        }
        Ok(Polled::Message(message))
    }

    /// Deletes a message, which would otherwise come again in the next session.
    pub async fn acknowledge(&self, message: u64) -> Result<(), Error> {
        let call = |queue: &Queue| {
            let url = with_path(&queue.url, &message.to_string());
            Call::new("acknowledge a message", Api::ScaleSet, Method::DELETE, url)
                .header("content-type", "application/json")
        };
        self.send(call).await.map(drop).or_else(|error| if error.is_not_found() { Ok(()) } else { Err(error) })
    }

    /// Asks for offered jobs. Those won come back as assignments, and cannot be handed back.
    /// The direct back end answers "not found".
    /// Gives the offers that were won.
    pub async fn acquire(&self, offers: &[RequestId]) -> Result<Vec<RequestId>, Error> {
        let (path, body) = (format!("{SCALE_SETS}/{}/acquirejobs", self.scale_set), json!(offers));
        let call = |queue: &Queue| service_call("acquire jobs", Method::POST, &queue.service, &path, &[]).json(&body);
        let answer = self.send(call).await?;
        if answer.response.status == StatusCode::NO_CONTENT {
            Ok(Vec::new())
        } else {
            let ids = answer
                .read(|body| Some(body.list()?.iter().filter_map(|id| id.get().parse().ok()).collect::<Vec<_>>()))?;
            Ok(offers.iter().copied().filter(|offer| ids.contains(offer)).collect())
        }
    }

    /// Gets a new queue token. Success also proves that the session is still ours.
    pub async fn refresh(&self) -> Result<(), Error> {
        let state = &self.client.state;
        let path = format!("{SCALE_SETS}/{}/sessions/{}", self.scale_set, self.id);
        let service = state.service().await?.url.clone();
        let call = |url: &Url| service_call("refresh the session", Method::PATCH, url, &path, &[]);
        let gone = |error| read_as(error, &[400, 404, 409, 410], Kind::SessionGone);
        let answer = state.send_admin(call).await.map_err(gone)?;
        if answer.response.body.trim().is_empty() {
            return Err(Error::new(Kind::SessionGone, answer.unreadable().diagnostic()));
        }
        *lock(&self.queue) = self.client.read_queue(&answer, service)?;
        Ok(())
    }

    async fn send(&self, build: impl Fn(&Queue) -> Call) -> Result<Answer, Error> {
        let state = &self.client.state;
        state.credential()?;
        let used = lock(&self.queue).clone();
        match state.account.send(&build(&used), Auth::Bearer(&used.token)).await {
            Err(error) if error.refused_with(&[401]) => {}
            result => return result,
        }
        let refreshing = self.refreshing.lock().await;
        if Arc::ptr_eq(&used, &lock(&self.queue)) {
            self.refresh().await?;
        }
        drop(refreshing);
        let queue = lock(&self.queue).clone();
        state.account.send(&build(&queue), Auth::Bearer(&queue.token)).await.map_err(|error| {
            if !error.refused_with(&[401]) {
                return error;
            }
            // The credential is sound, or the refresh would have failed.
            error.explained(Reason::GitHubUnreachable, "Startline keeps trying, and will open a new session")
        })
    }
}

/// Errors without a `typeName` have only their status to go by.
fn read_as(error: Error, statuses: &[u16], kind: Kind) -> Error {
    if error.refused_with(statuses) { Error::new(kind, error.diagnostic()) } else { error }
}

/// It goes into URL paths and the pool's record.
fn session_id(body: &Object) -> Option<SessionId> {
    let is_plain = |id: &String| id.len() <= 64 && id.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
    body.string("sessionId").filter(is_plain).map(|id| id.as_str().into())
}
