//! A pool's long-lived connections to GitHub: its scale set's session, and its subscription to the runner resync.

use std::future::pending;

use tokio::{
    sync::{mpsc, watch},
    task::JoinSet,
};
use tracing::Instrument;

use super::{Manager, joined};
use crate::{
    cluster::PoolCheckpoint,
    github::ScopeClient,
    model::{CredentialName, RunnerList, SessionEvent},
    poller::{self, DesiredSession, ScaleSetRef, SessionEnd, SessionOutcome, Subscription},
};

/// The poller acknowledges a message to GitHub once it is in this channel, so whatever waits here is lost in a crash.
const SESSION_EVENT_BUFFER: usize = 1;

#[derive(Default)]
pub(super) struct GitHubConnection {
    session: Option<Session>,
    /// The last poller deleted its session, so any session that exists now is another process's.
    last_session_released: bool,
    /// `None` while the pool may not use its credential.
    access: Option<Access>,
}

struct Access {
    credential: CredentialName,
    client: ScopeClient,
    resync: Subscription,
}

struct Session {
    credential: CredentialName,
    creates_scale_set: bool,
    desired: watch::Sender<DesiredSession>,
    events: mpsc::Receiver<SessionEvent>,
    poller: JoinSet<SessionOutcome>,
}

pub(super) enum GitHubEvent {
    Session(SessionEvent),
    Ended(SessionOutcome),
    RunnersListed(RunnerList),
}

impl GitHubConnection {
    /// Switches to the checkpoint's credential, or stops using any if the pool is not `permitted` to use it.
    pub fn set_credential(&mut self, manager: &Manager, checkpoint: &PoolCheckpoint, permitted: bool) {
        let PoolCheckpoint { credentials, url, id, .. } = checkpoint;
        self.access.take_if(|access| !permitted || access.credential != *credentials);
        if permitted && self.access.is_none() {
            self.access = Some(Access {
                credential: credentials.clone(),
                client: manager.github.scope(credentials, url),
                resync: manager.resync.subscribe(credentials, url, id),
            });
        }
    }

    pub fn client(&self) -> Option<&ScopeClient> {
        self.access.as_ref().map(|access| &access.client)
    }

    pub fn has_session(&self) -> bool {
        self.session.is_some()
    }

    /// Opens or updates the session. A poller that cannot do what is desired is closed, and a later call opens another.
    pub fn hold_session(
        &mut self,
        manager: &Manager,
        checkpoint: &PoolCheckpoint,
        create: bool,
        desired: DesiredSession,
    ) {
        let Some(session) = &self.session else {
            self.session = self.open_session(manager, checkpoint, create, desired);
            return;
        };
        let is_ending_differently = session.desired.borrow().end.is_some_and(|end| Some(end) != desired.end);
        if session.credential != checkpoint.credentials
            || (create && !session.creates_scale_set)
            || is_ending_differently
        {
            return self.close_session();
        }
        session.desired.send_if_modified(|before| std::mem::replace(before, desired.clone()) != desired);
    }

    pub fn close_session(&self) {
        if let Some(session) = &self.session {
            let close = SessionEnd::CloseSession;
            session.desired.send_if_modified(|desired| desired.end.replace(close) != Some(close));
        }
    }

    pub fn resync_runners(&self) {
        if let Some(access) = &self.access {
            access.resync.trigger();
        }
    }

    /// Cancel-safe.
    pub async fn next(&mut self) -> GitHubEvent {
        let Self { session, last_session_released, access } = self;
        let from_session = async {
            let Some(running) = session else { return pending().await };
            if let Some(event) = running.events.recv().await {
                return GitHubEvent::Session(event);
            }
            let outcome = running.poller.join_next().await.and_then(joined);
            (*session, *last_session_released) = (None, outcome == Some(SessionOutcome::SessionReleased));
            GitHubEvent::Ended(outcome.unwrap_or(SessionOutcome::SessionClosed))
        };
        let from_resync = async {
            let Some(access) = access else { return pending().await };
            GitHubEvent::RunnersListed(access.resync.next().await)
        };
        tokio::select! {
            biased;
            event = from_session => event,
            event = from_resync => event,
        }
    }

    fn open_session(
        &self,
        manager: &Manager,
        checkpoint: &PoolCheckpoint,
        create: bool,
        desired: DesiredSession,
    ) -> Option<Session> {
        let client = self.client()?.clone();
        let scale_set = ScaleSetRef {
            runner_group: checkpoint.runner_group.clone(),
            scale_set_name: checkpoint.scale_set_name.clone(),
            owner: manager.options.identity.clone(),
            predecessor: checkpoint.scale_set_id.zip(checkpoint.session_id.clone()),
            predecessor_released: self.last_session_released,
            create,
        };
        let ((desired, updates), (report, events)) = (watch::channel(desired), mpsc::channel(SESSION_EVENT_BUFFER));
        let mut poller = JoinSet::new();
        poller.spawn(poller::hold_session(client, scale_set, updates, report, manager.clock).in_current_span());
        Some(Session { credential: checkpoint.credentials.clone(), creates_scale_set: create, desired, events, poller })
    }
}
