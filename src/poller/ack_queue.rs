//! The calls that received messages require: first acquiring the offered jobs, then acknowledging the messages.
//! They run concurrently with the poll, so that a call that fails or hangs does not delay new messages.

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
    desired::until,
};
use crate::{
    clock::Clock,
    github::{Error, RequestId, ScopeClient, Session},
    model::SessionEvent,
};

/// Bounds offers and messages separately. A dropped message returns in the next session, and offers are listed again.
const LIMIT: usize = 10_000;
const OFFERS_PER_CALL: usize = 50;
/// How long an acknowledgement waits for offers to be acquired first, since acquiring may be failing.
const ACQUIRE_TIMEOUT: Duration = Duration::from_secs(5);
/// How long the next poll waits for an acknowledgement.
const ACKNOWLEDGE_TIMEOUT: Duration = Duration::from_secs(1);
/// A call that GitHub has refused this many times is dropped, so that it does not block those behind it.
const REFUSAL_LIMIT: u32 = 5;

pub struct AckQueue {
    pending: watch::Sender<Pending>,
    desired: watch::Receiver<DesiredSession>,
    clock: Clock,
}

#[derive(Default)]
struct Pending {
    offers: VecDeque<RequestId>,
    /// GitHub may be offering jobs that `offers` lacks.
    offers_missed: bool,
    messages: VecDeque<u64>,
}

impl Pending {
    fn add_offers(&mut self, offers: &[RequestId]) {
        let room = LIMIT.saturating_sub(self.offers.len());
        self.offers.extend(offers.iter().take(room));
        self.offers_missed |= offers.len() > room;
    }
}

impl AckQueue {
    pub fn new(desired: watch::Receiver<DesiredSession>, clock: Clock) -> Self {
        Self { pending: watch::Sender::default(), desired, clock }
    }

    /// A new session redelivers unacknowledged messages, but not the offers in acknowledged ones, so those are listed.
    pub fn begin_session(&self) {
        self.pending.send_modify(|pending| {
            pending.messages.clear();
            pending.offers_missed = true;
        });
    }

    /// Queues a delivered message's offers and acknowledgement, and waits briefly for it unless others are pending.
    pub async fn enqueue(&self, message: u64, offers: &[RequestId]) {
        let behind = !self.pending.borrow().messages.is_empty();
        self.pending.send_modify(|pending| {
            pending.add_offers(offers);
            if pending.messages.len() < LIMIT && pending.messages.back() != Some(&message) {
                pending.messages.push_back(message);
            }
        });
        if !behind {
            timeout(ACKNOWLEDGE_TIMEOUT, self.until(|pending| pending.messages.is_empty())).await.ok();
        }
    }

    /// Schedules a listing of the jobs on offer. Call this when an offer may have been lost.
    pub fn relist_offers(&self) {
        self.pending.send_modify(|pending| pending.offers_missed = true);
    }

    /// Returns only when the session is gone.
    pub async fn run(&self, client: &ScopeClient, session: &Session, events: mpsc::Sender<SessionEvent>) -> Error {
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
            if self.pending.borrow().offers.is_empty() {
                count = OFFERS_PER_CALL;
            }
            self.until(|pending| !pending.offers.is_empty()).await;
            until(&self.desired, |desired| desired.capacity > 0).await;

            let offers: Vec<RequestId> = self.pending.borrow().offers.iter().take(count).copied().collect();
            match session.acquire(&offers).await {
                Ok(won) => {
                    report_acquired(events, &won).await;
                    backoff.reset();
                    self.pending.send_modify(|pending| drop(pending.offers.drain(..offers.len())));
                }
                Err(error) if error.is_session_gone() => return error,
                // Either this back end needs no acquiring, or the 404 was spurious. Listing the offers covers both.
                Err(error) if error.is_not_found() => {
                    self.pending.send_modify(|pending| drop(pending.offers.drain(..offers.len())));
                    self.relist_offers();
                }
                Err(error) => {
                    // If the call took effect, a retry wins nothing, so report a win now. At worst that wastes a pod.
                    if error.may_have_happened() && backoff.failures() == 0 {
                        report_acquired(events, &offers).await;
                    }
                    if error.is_refusal() && offers.len() == 1 && backoff.failures() >= REFUSAL_LIMIT {
                        // The job may no longer exist. If it does, listing the offers brings it back.
                        self.pending.send_modify(|pending| _ = pending.offers.pop_front());
                        self.relist_offers();
                    } else if error.is_refusal() {
                        // One bad offer may have failed the batch, so move the batch to the back and retry one by one.
                        count = 1;
                        self.pending.send_modify(|pending| pending.offers.rotate_left(offers.len()));
                    }
                    back_off(&mut backoff, session, &error).await;
                }
            }
        }
    }

    async fn acknowledge(&self, session: &Session) -> Error {
        let mut backoff = Backoff::new(self.clock);
        loop {
            self.until(|pending| !pending.messages.is_empty()).await;
            let due = self.pending.borrow().messages.clone();
            // Acquire first: if we crash in between, the offer is still in the queue for the next process.
            tokio::select! {
                biased;
                () = self.until(|pending| pending.offers.is_empty()) => {}
                () = until(&self.desired, |desired| desired.capacity == 0) => {}
                () = sleep(ACQUIRE_TIMEOUT) => {}
            }
            for message in due {
                while let Err(error) = session.acknowledge(message).await {
                    if error.is_session_gone() {
                        return error;
                    }
                    if error.is_refusal() && backoff.failures() >= REFUSAL_LIMIT {
                        break;
                    }
                    back_off(&mut backoff, session, &error).await;
                }
                backoff.reset();
                self.pending.send_modify(|pending| _ = pending.messages.pop_front());
            }
        }
    }

    async fn recover_offers(&self, client: &ScopeClient, session: &Session) -> Infallible {
        let mut backoff = Backoff::new(self.clock);
        loop {
            self.until(|pending| pending.offers_missed && pending.offers.len() < LIMIT / 2).await;
            self.pending.send_modify(|pending| pending.offers_missed = false);
            let offers = match client.acquirable_jobs(session.scale_set).await {
                Ok(offers) => offers,
                Err(error) if error.is_refusal() && backoff.failures() >= REFUSAL_LIMIT => Vec::new(),
                Err(error) => {
                    back_off(&mut backoff, session, &error).await;
                    self.relist_offers();
                    continue;
                }
            };
            backoff.reset();
            self.pending.send_modify(|pending| {
                let known: BTreeSet<RequestId> = pending.offers.iter().copied().collect();
                pending.add_offers(&offers.into_iter().filter(|offer| !known.contains(offer)).collect::<Vec<_>>());
            });
            // Limit how often we list, because whatever lost an offer may keep happening.
            sleep(backoff::MAX_DELAY).await;
        }
    }

    async fn until(&self, test: impl FnMut(&Pending) -> bool) {
        until(&self.pending.subscribe(), test).await;
    }
}

async fn report_acquired(events: &mpsc::Sender<SessionEvent>, won: &[RequestId]) {
    if !won.is_empty() {
        events.send(SessionEvent::Acquired(won.iter().map(|id| id.to_string().into()).collect())).await.ok();
    }
}

async fn back_off(backoff: &mut Backoff, session: &Session, error: &Error) {
    let delay = backoff.fail(error);
    // Warn once, on the second failure: the first may be transient, and later ones add nothing.
    if backoff.failures() == 2 {
        warn!(scale_set = %session.scale_set, "{error}");
    } else {
        debug!(scale_set = %session.scale_set, "{error}");
    }
    sleep(delay).await;
}
