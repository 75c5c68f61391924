//! A pool's standing lines to GitHub: its session and its share of the audit.

use std::future::pending;

use tokio::{
    sync::{mpsc, watch},
    task::JoinSet,
};
use tracing::Instrument;

use super::{Context, joined};
use crate::{
    cluster::PoolCheckpoint,
    github::ScopeClient,
    model::{CredentialName, SessionEvent},
    poller::{self, DesiredSession, ScaleSetRef, SessionEnd, SessionOutcome, Subscription},
    scaling::plan::Event,
};

/// The poller acknowledges a message once it is in here, so little should wait here at a crash.
const SESSION_EVENTS: usize = 1;

#[derive(Default)]
pub(super) struct Link {
    session: Option<Session>,
    /// The last poller left no session behind.
    released: bool,
    /// Absent while the pool may not use its credential.
    access: Option<Access>,
}

struct Access {
    credentials: CredentialName,
    client: ScopeClient,
    audit: Subscription,
    clock: crate::clock::Clock,
}

struct Session {
    credentials: CredentialName,
    creates: bool,
    wish: watch::Sender<DesiredSession>,
    events: mpsc::Receiver<SessionEvent>,
    poller: JoinSet<SessionOutcome>,
}

pub(super) enum Heard {
    Event(Event),
    Ended(SessionOutcome),
}

impl Link {
    pub fn has_session(&self) -> bool {
        self.session.is_some()
    }

    /// Holds the session as wished, opening it if need be. A poller that no longer fits is closed first.
    pub fn hold(&mut self, context: &Context, record: &PoolCheckpoint, create: bool, wish: DesiredSession) {
        let Some(session) = &self.session else {
            let open =
                |client: &ScopeClient| Session::open(context, client.clone(), record, create, self.released, wish);
            self.session = self.client().map(open);
            return;
        };
        let ending = session.wish.borrow().end;
        let fits = session.credentials == record.credentials && (session.creates || !create);
        if !fits || ending.is_some_and(|ending| Some(ending) != wish.end) {
            return self.close();
        }
        session.wish.send_if_modified(|before| std::mem::replace(before, wish.clone()) != wish);
    }

    pub fn close(&self) {
        if let Some(session) = &self.session {
            session
                .wish
                .send_if_modified(|wish| wish.end.replace(SessionEnd::CloseSession) != Some(SessionEnd::CloseSession));
        }
    }

    /// Takes up the record's credential, or lets go of it.
    pub fn connect(&mut self, context: &Context, record: &PoolCheckpoint, permitted: bool) {
        self.access.take_if(|access| !permitted || access.credentials != record.credentials);
        if permitted && self.access.is_none() {
            self.access = Some(Access {
                credentials: record.credentials.clone(),
                client: context.github.scope(&record.credentials, &record.url),
                clock: context.clock,
                audit: context.audits.subscribe(&record.credentials, &record.url, &record.id),
            });
        }
    }

    pub fn client(&self) -> Option<&ScopeClient> {
        self.access.as_ref().map(|access| &access.client)
    }

    pub fn hurry_audit(&self) {
        if let Some(access) = &self.access {
            access.audit.trigger();
        }
    }

    /// Cancel-safe.
    pub async fn next(&mut self) -> Heard {
        let Self { session, released, access } = self;
        let from_session = async {
            let Some(running) = session else { return pending().await };
            if let Some(event) = running.events.recv().await {
                return Heard::Event(Event::Session(event));
            }
            let ended = running.poller.join_next().await.and_then(joined);
            (*session, *released) = (None, ended == Some(SessionOutcome::SessionReleased));
            Heard::Ended(ended.unwrap_or(SessionOutcome::SessionClosed))
        };
        let from_audit = async {
            let Some(access) = access else { return pending().await };
            let list = access.audit.next().await;
            Heard::Event(Event::Audit(access.clock.calendar().timestamp(list.asked), list))
        };
        tokio::select! {
            biased;
            heard = from_session => heard,
            heard = from_audit => heard,
        }
    }
}

impl Session {
    fn open(
        context: &Context,
        client: ScopeClient,
        record: &PoolCheckpoint,
        create: bool,
        released: bool,
        wish: DesiredSession,
    ) -> Self {
        let claim = ScaleSetRef {
            runner_group: record.runner_group.clone(),
            scale_set_name: record.scale_set_name.clone(),
            owner: context.options.identity.clone(),
            predecessor: record.scale_set_id.zip(record.session_id.clone()),
            predecessor_released: released,
            create,
        };
        let ((wish, wishes), (report, events)) = (watch::channel(wish), mpsc::channel(SESSION_EVENTS));
        let mut poller = JoinSet::new();
        poller.spawn(poller::hold_session(client, claim, wishes, report, context.clock).in_current_span());
        Self { credentials: record.credentials.clone(), creates: create, wish, events, poller }
    }
}
