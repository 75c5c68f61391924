//! Tells the pool how its session fares: each change once, and a single blip not at all.

use std::time::Duration;

use tokio::sync::mpsc;
use tracing::{debug, info, warn};

use super::backoff::{self, Backoff};
use crate::{
    clock::Clock,
    github::{Error, Session},
    model::{Batch, Reason, SessionEvent},
};

pub struct Reporter {
    events: mpsc::Sender<SessionEvent>,
    scale_set: String,
    told: Told,
    /// Set once the pool has asked for an ending. It may then have stopped listening.
    ending: bool,
    pub backoff: Backoff,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Told {
    NoTrouble,
    Standby,
    Interrupted(Reason),
}

impl Reporter {
    pub fn new(events: mpsc::Sender<SessionEvent>, scale_set: &str, clock: Clock) -> Self {
        let backoff = Backoff::new(clock);
        Self { events, scale_set: scale_set.to_owned(), told: Told::NoTrouble, ending: false, backoff }
    }

    pub fn sender(&self) -> mpsc::Sender<SessionEvent> {
        self.events.clone()
    }

    pub fn stop_waiting_for_the_pool(&mut self) {
        self.ending = true;
    }

    pub fn is_interrupted(&self) -> bool {
        matches!(self.told, Told::Interrupted(_))
    }

    pub async fn opened(&mut self, session: &Session) {
        info!(scale_set = self.scale_set, session = %session.id, "holding the scale set's session");
        let (scale_set, statistics) = (session.scale_set, session.statistics);
        self.send(SessionEvent::Opened { scale_set, session: session.id.clone(), statistics }).await;
        self.resumed().await;
    }

    pub async fn resumed(&mut self) {
        if self.is_interrupted() {
            info!(scale_set = self.scale_set, "polling again");
            self.send(SessionEvent::Resumed).await;
        }
        self.told = Told::NoTrouble;
    }

    pub async fn polled(&mut self, batch: Batch) {
        self.backoff.reset();
        self.resumed().await;
        self.send(SessionEvent::Polled(batch)).await;
    }

    pub async fn standby(&mut self) {
        self.backoff.reset();
        if self.told != Told::Standby {
            info!(scale_set = self.scale_set, "another process holds the scale set's session; standing by");
            self.send(SessionEvent::Standby).await;
            self.told = Told::Standby;
        }
    }

    /// Counts a failure, reports it if it is more than a blip, and returns the pause before the next try.
    pub async fn setback(&mut self, error: &Error) -> Duration {
        let (pause, diagnostic) = (self.backoff.fail(error), error.diagnostic());
        let lasts = self.backoff.failures() > 1
            || error.is_timeout()
            || diagnostic.reason == Reason::InvalidPool
            || self.backoff.asked_to_wait(error).is_some_and(|wait| wait > backoff::LONGEST);
        let told = Told::Interrupted(diagnostic.reason);
        if lasts && self.told != told {
            warn!(scale_set = self.scale_set, reason = %diagnostic.reason, "{diagnostic}");
            self.send(SessionEvent::Interrupted(diagnostic)).await;
            self.told = told;
        } else {
            debug!(scale_set = self.scale_set, "{diagnostic}");
        }
        pause
    }

    async fn send(&self, event: SessionEvent) {
        if self.ending {
            self.events.try_send(event).ok();
        } else if self.events.send(event).await.is_err() {
            // Going on would acknowledge messages that nobody has heard.
            std::future::pending().await
        }
    }
}
