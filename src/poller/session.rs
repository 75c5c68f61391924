//! One pool's hold on its scale set: find or create it, open its session, poll, and let go.
//!
//! Each phase is a future that an ending may drop at any point, so all that must survive is in [`Holder`].

use std::{convert::Infallible, sync::Arc, time::Duration};

use futures::future::BoxFuture;
use tokio::{
    sync::{mpsc, watch},
    time::{Instant, sleep, timeout},
};
use tracing::{debug, info, warn};

use super::{
    DesiredSession, ScaleSetRef, SessionEnd, SessionOutcome,
    backlog::Backlog,
    labels::keep_labels,
    poll::{Delivered, Poller},
    reporter::Reporter,
    wish::until,
};
use crate::{
    clock::Clock,
    github::{Error, GroupId, ScaleSet, ScopeClient, Session},
    model::{Diagnostic, Reason, ScaleSetId, SessionEvent, SessionId},
};

const STANDBY_RETRY: Duration = Duration::from_secs(5);
const CLOSE_DEADLINE: Duration = Duration::from_secs(5);
const CLOSE_RETRY: Duration = Duration::from_secs(1);
/// An orphaned session expires within about 92 s. One that outlasts this has a live holder.
pub const ORPHAN_SESSION_TTL: Duration = Duration::from_secs(130);

/// Holds the session and reports on it until the wish names an ending. Nothing that GitHub does makes it return.
pub async fn hold_session(
    client: ScopeClient,
    claim: ScaleSetRef,
    mut wish: watch::Receiver<DesiredSession>,
    events: mpsc::Sender<SessionEvent>,
    clock: Clock,
) -> SessionOutcome {
    let mut holder = Holder {
        reporter: Reporter::new(events, &claim.scale_set_name, clock),
        backlog: Backlog::new(wish.clone(), clock),
        wish: wish.clone(),
        stale: claim.predecessor.clone(),
        may_own_an_orphan: claim.predecessor.is_some() && !claim.predecessor_released,
        client,
        claim,
        clock,
        session: None,
        opening: None,
        refused_since: None,
        held_by_another: false,
        delivered: None,
    };
    let ending = tokio::select! {
        biased;
        ending = wished_ending(&mut wish, |_| true) => ending,
        never = holder.serve() => match never {},
    };
    holder.reporter.stop_waiting_for_the_pool();
    if ending == SessionEnd::DeleteScaleSet {
        tokio::select! {
            biased;
            _ = wished_ending(&mut wish, |ending| ending == SessionEnd::CloseSession) => {}
            ended = holder.delete_scale_set() => return ended,
        }
    }
    timeout(CLOSE_DEADLINE, holder.close()).await.unwrap_or_else(|_| {
        warn!(
            scale_set = holder.claim.scale_set_name,
            "could not close the session in time; GitHub will let it expire"
        );
        SessionOutcome::SessionClosed
    })
}

async fn wished_ending(wish: &mut watch::Receiver<DesiredSession>, test: fn(SessionEnd) -> bool) -> SessionEnd {
    let wish = wish.wait_for(|wish| wish.end.is_some_and(test)).await;
    wish.ok().and_then(|wish| wish.end).unwrap_or(SessionEnd::CloseSession)
}

struct Holder {
    client: ScopeClient,
    claim: ScaleSetRef,
    wish: watch::Receiver<DesiredSession>,
    clock: Clock,
    reporter: Reporter,
    backlog: Backlog,
    session: Option<Arc<Session>>,
    /// A request to open that is under way. Dropping it could leave a session whose id nobody knows.
    opening: Option<BoxFuture<'static, Result<Session, Error>>>,
    /// A session of ours, or of our predecessor, that may still be open.
    stale: Option<(ScaleSetId, SessionId)>,
    may_own_an_orphan: bool,
    /// When the current run of 409s began.
    refused_since: Option<Instant>,
    /// The last 409 came from a live holder, and not from an orphan of ours.
    held_by_another: bool,
    delivered: Option<(ScaleSetId, Delivered)>,
}

impl Holder {
    async fn serve(&mut self) -> Infallible {
        loop {
            let error = match self.take_session().await {
                Ok((scale_set, session)) => self.poll(scale_set, &session).await,
                Err(error) => error,
            };
            self.wait_after(&error).await;
            if self.held_by_another {
                // A pool that takes no jobs would win the session when its holder restarts, and starve it.
                until(&self.wish, |wish| wish.capacity > 0).await;
            }
        }
    }

    async fn wait_after(&mut self, error: &Error) {
        if error.is_session_taken() {
            self.reporter.standby().await;
            sleep(STANDBY_RETRY).await;
        } else {
            sleep(self.reporter.setback(error).await).await;
        }
    }

    /// Always by name: GitHub deletes scale sets that go unused, and people delete them too.
    async fn take_session(&mut self) -> Result<(ScaleSet, Arc<Session>), Error> {
        let (client, name) = (&self.client, &self.claim.scale_set_name);
        let group = client.runner_group(&self.claim.runner_group).await?;
        let scale_set = match client.find_scale_set(group, name).await?.filter(|found| self.claim.covers(found.id)) {
            Some(found) => found,
            None if self.claim.create => {
                let labels = self.wish.borrow().labels_or(name);
                create(client, group, name, &labels).await?
            }
            None => {
                let message = format!("{} has no scale set named {name:?}", client.scope());
                return Err(Diagnostic::new(Reason::InvalidPool, message, "none is needed if the pool is gone").into());
            }
        };
        let session = self.open(scale_set.id).await?;
        Ok((scale_set, session))
    }

    async fn open(&mut self, scale_set: ScaleSetId) -> Result<Arc<Session>, Error> {
        self.stale.take_if(|(stale, _)| *stale != scale_set);
        if let Err(error) = self.delete_stale().await {
            debug!(scale_set = self.claim.scale_set_name, "waiting the old session out: {error}");
        }
        let (client, owner) = (self.client.clone(), self.claim.owner.clone());
        let result = self.opening.insert(Box::pin(async move { client.open_session(scale_set, &owner).await })).await;
        self.note_opening(result)
    }

    async fn finish_opening(&mut self) {
        if let Some(opening) = &mut self.opening {
            let result = opening.await;
            self.note_opening(result).ok();
        }
    }

    fn note_opening(&mut self, result: Result<Session, Error>) -> Result<Arc<Session>, Error> {
        self.opening = None;
        if result.as_ref().map_or_else(Error::may_have_happened, |_| true) {
            self.may_own_an_orphan = true;
            self.refused_since = None;
            self.held_by_another = false;
        }
        if result.as_ref().is_err_and(Error::is_session_taken) {
            let refused_for = self.refused_since.get_or_insert_with(Instant::now).elapsed();
            self.held_by_another = !self.may_own_an_orphan || refused_for >= ORPHAN_SESSION_TTL;
        }
        let session = Arc::new(result?);
        self.stale = None;
        Ok(self.session.insert(session).clone())
    }

    async fn delete_stale(&mut self) -> Result<(), Error> {
        if let Some((scale_set, session)) = &self.stale {
            self.client.delete_session(*scale_set, session).await?;
        }
        self.stale = None;
        Ok(())
    }

    /// Marks the session for deletion: GitHub may call it gone and still refuse another because of it.
    fn give_up_session(&mut self) {
        if let Some(session) = self.session.take() {
            self.stale = Some((session.scale_set, session.id.clone()));
        }
    }

    /// Returns why the session ended.
    async fn poll(&mut self, scale_set: ScaleSet, session: &Session) -> Error {
        let Self { client, wish, reporter, backlog, .. } = self;
        if self.delivered.take_if(|(id, _)| *id != scale_set.id).is_some() {
            *backlog = Backlog::new(wish.clone(), self.clock);
        }
        let (_, delivered) = self.delivered.get_or_insert_with(|| (scale_set.id, Delivered::new()));
        backlog.begin_session();
        reporter.opened(session).await;
        let labels = keep_labels(client, scale_set, wish, reporter.sender(), self.clock);
        let acquired = reporter.sender();
        let poller = Poller { client, session, wish, backlog, reporter, delivered };
        let error = tokio::select! {
            biased;
            never = labels => match never {},
            error = backlog.pay(client, session, acquired) => error,
            error = poller.run() => error,
        };
        info!(scale_set = self.claim.scale_set_name, "the session has ended, and a new one will be opened: {error}");
        self.give_up_session();
        error
    }

    async fn close(&mut self) -> SessionOutcome {
        self.finish_opening().await;
        let was_held = self.session.is_some();
        self.give_up_session();
        while let Err(error) = self.delete_stale().await {
            debug!(scale_set = self.claim.scale_set_name, "{error}");
            if error.is_refusal() {
                return SessionOutcome::SessionClosed;
            }
            sleep(CLOSE_RETRY).await;
        }
        if was_held { SessionOutcome::SessionReleased } else { SessionOutcome::SessionClosed }
    }

    async fn delete_scale_set(&mut self) -> SessionOutcome {
        self.finish_opening().await;
        self.reporter.backoff.reset();
        while !self.held_by_another {
            match self.try_to_delete().await {
                Ok(()) => return SessionOutcome::ScaleSetDeleted,
                Err(_) if self.held_by_another => break,
                Err(error) => self.wait_after(&error).await,
            }
        }
        SessionOutcome::HeldByAnother
    }

    async fn try_to_delete(&mut self) -> Result<(), Error> {
        // Nothing polls now, so the session may have lapsed and gone to another installation.
        if let Some(session) = &self.session {
            match session.refresh().await {
                Err(error) if error.is_session_gone() => self.give_up_session(),
                result => result?,
            }
        }
        let id = match &self.session {
            Some(session) => session.scale_set,
            None => {
                let Some(found) = self.find().await? else { return Ok(()) };
                self.open(found).await?;
                found
            }
        };
        match self.client.delete_scale_set(id).await {
            Err(error) if error.is_not_found() && self.find().await? != Some(id) => Ok(()),
            result => result,
        }
    }

    async fn find(&mut self) -> Result<Option<ScaleSetId>, Error> {
        let Some(group) = self.client.find_runner_group(&self.claim.runner_group).await? else { return Ok(None) };
        let found = self.client.find_scale_set(group, &self.claim.scale_set_name).await?;
        Ok(found.filter(|found| self.claim.covers(found.id)).map(|found| found.id))
    }
}

async fn create(client: &ScopeClient, group: GroupId, name: &str, labels: &[String]) -> Result<ScaleSet, Error> {
    let error = match client.create_scale_set(group, name, labels).await {
        Ok(created) => {
            info!(scale_set = name, scope = %client.scope(), "created the scale set");
            return Ok(created);
        }
        Err(error) => error,
    };
    // Someone else was quicker, or our own answer was lost.
    if let Some(found) = client.find_scale_set(group, name).await? {
        return Ok(found);
    }
    // A label that the server will not take should cost that label, not the pool.
    let bare = [name.to_owned()];
    if error.is_refusal() && labels != bare { client.create_scale_set(group, name, &bare).await } else { Err(error) }
}
