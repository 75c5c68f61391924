//! What we owe GitHub for the messages received: jobs to acquire, then acknowledgements.
//! It is paid beside the poll, so that a call that fails or hangs holds up no news.

use std::{
    collections::{BTreeSet, VecDeque},
    convert::Infallible,
    time::Duration,
};

use tokio::{
    sync::{mpsc, watch},
    time::{sleep, timeout},
};
use tracing::{debug, warn};

use super::{
    DesiredSession,
    backoff::{self, Backoff},
    wish::until,
};
use crate::{
    clock::Clock,
    github::{Error, RequestId, ScopeClient, Session},
    model::SessionEvent,
};

/// Of each kind. A message that is forgotten comes again in the next session, and offers are asked for again.
const LIMIT: usize = 10_000;
const OFFERS_PER_CALL: usize = 50;
/// How long an acknowledgement waits for acquiring, which may be failing.
const ACQUIRE_PATIENCE: Duration = Duration::from_secs(5);
/// How long the next poll waits for an acknowledgement.
const ACKNOWLEDGE_PATIENCE: Duration = Duration::from_secs(1);
/// A call that GitHub refuses this often makes way for those behind it.
const REFUSAL_LIMIT: u32 = 5;

pub struct Backlog {
    owed: watch::Sender<Owed>,
    wish: watch::Receiver<DesiredSession>,
    clock: Clock,
}

#[derive(Default)]
struct Owed {
    offers: VecDeque<RequestId>,
    /// GitHub may be offering jobs that `offers` lacks.
    offers_missed: bool,
    messages: VecDeque<u64>,
}

impl Owed {
    fn add_offers(&mut self, offers: &[RequestId]) {
        let room = LIMIT.saturating_sub(self.offers.len());
        self.offers.extend(offers.iter().take(room));
        self.offers_missed |= offers.len() > room;
    }
}

impl Backlog {
    pub fn new(wish: watch::Receiver<DesiredSession>, clock: Clock) -> Self {
        Self { owed: watch::Sender::default(), wish, clock }
    }

    /// Unacknowledged messages will come again. Offers that an earlier session acknowledged will not.
    pub fn begin_session(&self) {
        self.owed.send_modify(|owed| {
            owed.messages.clear();
            owed.offers_missed = true;
        });
    }

    /// Notes a message that has been delivered, and gives GitHub a moment to take its acknowledgement.
    pub async fn settle(&self, message: u64, offers: &[RequestId]) {
        let behind = !self.owed.borrow().messages.is_empty();
        self.owed.send_modify(|owed| {
            owed.add_offers(offers);
            if owed.messages.len() < LIMIT && owed.messages.back() != Some(&message) {
                owed.messages.push_back(message);
            }
        });
        if !behind {
            timeout(ACKNOWLEDGE_PATIENCE, self.until(|owed| owed.messages.is_empty())).await.ok();
        }
    }

    /// For when an offer may have been lost.
    pub fn ask_for_offers(&self) {
        self.owed.send_modify(|owed| owed.offers_missed = true);
    }

    /// Returns only when the session is gone.
    pub async fn pay(&self, client: &ScopeClient, session: &Session, events: mpsc::Sender<SessionEvent>) -> Error {
        tokio::select! {
            biased;
            gone = self.acquire(session, &events) => gone,
            gone = self.acknowledge(session) => gone,
            never = self.recover_offers(client, session) => match never {},
        }
    }

    async fn acquire(&self, session: &Session, events: &mpsc::Sender<SessionEvent>) -> Error {
        let (mut backoff, mut count) = (Backoff::new(self.clock), OFFERS_PER_CALL);
        loop {
            if self.owed.borrow().offers.is_empty() {
                count = OFFERS_PER_CALL;
            }
            self.until(|owed| !owed.offers.is_empty()).await;
            until(&self.wish, |wish| wish.capacity > 0).await;

            let offers: Vec<RequestId> = self.owed.borrow().offers.iter().take(count).copied().collect();
            match session.acquire(&offers).await {
                Ok(won) => {
                    report(events, &won).await;
                    backoff.reset();
                    self.owed.send_modify(|owed| drop(owed.offers.drain(..offers.len())));
                }
                Err(error) if error.is_session_gone() => return error,
                // Either nothing needs acquiring here, or the 404 was a fault. The list of offers tells which.
                Err(error) if error.is_not_found() => {
                    self.owed.send_modify(|owed| drop(owed.offers.drain(..offers.len())));
                    self.ask_for_offers();
                }
                Err(error) => {
                    // If it took effect, the next try wins nothing. An offer that we did not win costs a pod at most.
                    if error.may_have_happened() && backoff.failures() == 0 {
                        report(events, &offers).await;
                    }
                    if error.is_refusal() && offers.len() == 1 && backoff.failures() >= REFUSAL_LIMIT {
                        // Its job may be gone. If it is not, the list of offers brings it back.
                        self.owed.send_modify(|owed| _ = owed.offers.pop_front());
                        self.ask_for_offers();
                    } else if error.is_refusal() {
                        // One bad offer may be the cause, so the rest go singly, and ahead of it.
                        count = 1;
                        self.owed.send_modify(|owed| owed.offers.rotate_left(offers.len()));
                    }
                    pause(&mut backoff, session, &error).await;
                }
            }
        }
    }

    async fn acknowledge(&self, session: &Session) -> Error {
        let mut backoff = Backoff::new(self.clock);
        loop {
            self.until(|owed| !owed.messages.is_empty()).await;
            let due = self.owed.borrow().messages.clone();
            // Acquire first: if we die in between, the offer is still in the queue for our successor.
            tokio::select! {
                biased;
                () = self.until(|owed| owed.offers.is_empty()) => {}
                () = until(&self.wish, |wish| wish.capacity == 0) => {}
                () = sleep(ACQUIRE_PATIENCE) => {}
            }
            for message in due {
                while let Err(error) = session.acknowledge(message).await {
                    if error.is_session_gone() {
                        return error;
                    }
                    if error.is_refusal() && backoff.failures() >= REFUSAL_LIMIT {
                        break;
                    }
                    pause(&mut backoff, session, &error).await;
                }
                backoff.reset();
                self.owed.send_modify(|owed| _ = owed.messages.pop_front());
            }
        }
    }

    async fn recover_offers(&self, client: &ScopeClient, session: &Session) -> Infallible {
        let mut backoff = Backoff::new(self.clock);
        loop {
            self.until(|owed| owed.offers_missed && owed.offers.len() < LIMIT / 2).await;
            self.owed.send_modify(|owed| owed.offers_missed = false);
            let offers = match client.acquirable_jobs(session.scale_set).await {
                Ok(offers) => offers,
                Err(error) if error.is_refusal() && backoff.failures() >= REFUSAL_LIMIT => Vec::new(),
                Err(error) => {
                    pause(&mut backoff, session, &error).await;
                    self.ask_for_offers();
                    continue;
                }
            };
            backoff.reset();
            self.owed.send_modify(|owed| {
                let known: BTreeSet<RequestId> = owed.offers.iter().copied().collect();
                owed.add_offers(&offers.into_iter().filter(|offer| !known.contains(offer)).collect::<Vec<_>>());
            });
            // Whatever made us ask may go on happening.
            sleep(backoff::LONGEST).await;
        }
    }

    async fn until(&self, test: impl FnMut(&Owed) -> bool) {
        until(&self.owed.subscribe(), test).await;
    }
}

async fn report(events: &mpsc::Sender<SessionEvent>, won: &[RequestId]) {
    if !won.is_empty() {
        events.send(SessionEvent::Acquired(won.iter().map(|id| id.to_string().into()).collect())).await.ok();
    }
}

async fn pause(backoff: &mut Backoff, session: &Session, error: &Error) {
    let pause = backoff.fail(error);
    // The first may be a blip, and the later ones add nothing.
    if backoff.failures() == 2 {
        warn!(scale_set = %session.scale_set, "{error}");
    } else {
        debug!(scale_set = %session.scale_set, "{error}");
    }
    sleep(pause).await;
}
