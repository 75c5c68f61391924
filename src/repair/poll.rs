//! The long poll of one session.

use std::{collections::BTreeSet, convert::Infallible, time::Duration};

use tokio::{
    sync::watch,
    time::{Instant, sleep, sleep_until},
};
use tracing::warn;

use super::{Wish, backlog::Backlog, reporter::Reporter, wish::until};
use crate::{
    github::{Error, Message, Polled, ScopeClient, Session},
    model::{Batch, Reason, Trouble},
};

/// A poll this old is being held. It may then be abandoned, and counts as a sign of recovery.
const HELD: Duration = Duration::from_secs(2);
/// A poll that lasted this long worked, even if something on the way then cut it.
const HELD_LONG: Duration = Duration::from_secs(20);
/// The least time from one poll to the next, by what the first brought, for servers that answer at once.
const GAP_AFTER_NEWS: Duration = Duration::from_millis(10);
const GAP_AFTER_MESSAGE: Duration = Duration::from_millis(100);
const GAP_AFTER_NOTHING: Duration = Duration::from_secs(1);
const PROBE_INTERVAL: Duration = Duration::from_secs(5);
/// A message may be cut on the way once. One that is garbled this often is given up.
const GARBLED_LIMIT: u32 = 3;
/// The same message this often in a row means that the queue is stuck.
const REPEAT_LIMIT: u32 = 10;
const FAILURES_PER_SESSION: u32 = 6;
const REMEMBERED_MESSAGES: usize = 10_000;

/// The ids of the messages that the pool has heard. They hold across sessions of one scale set.
pub type Delivered = BTreeSet<u64>;

pub struct Poller<'a> {
    pub client: &'a ScopeClient,
    pub session: &'a Session,
    pub wish: &'a watch::Receiver<Wish>,
    pub backlog: &'a Backlog,
    pub reporter: &'a mut Reporter,
    pub delivered: &'a mut Delivered,
}

/// How often in a row one message has come.
#[derive(Default)]
struct Streak(Option<(u64, u32)>);

impl Streak {
    fn count(&mut self, id: u64) -> u32 {
        let times = self.0.filter(|(last, _)| *last == id).map_or(1, |(_, times)| times.saturating_add(1));
        self.0 = Some((id, times));
        times
    }
}

impl Poller<'_> {
    /// Returns only when the session is gone or has been given up.
    pub async fn run(mut self) -> Error {
        let (mut last, mut streak, mut failures) = (None, Streak::default(), 0);
        loop {
            let started = Instant::now();
            let Some(result) = self.poll(last, started).await else { continue };
            let held_long = started.elapsed() >= HELD_LONG && !result.as_ref().is_err_and(Error::is_timeout);
            if held_long {
                self.reporter.backoff.reset();
                failures = 0;
            }
            let gap = match result {
                Ok(polled) => self.take(polled, held_long, &mut last, &mut streak).await,
                Err(error) => Err(error),
            };
            match gap {
                Ok(gap) => {
                    failures = 0;
                    sleep_until(started + gap).await;
                }
                Err(error) => {
                    failures += 1;
                    if let Err(gone) = self.recover(error, failures).await {
                        return gone;
                    }
                }
            }
        }
    }

    /// `None` if it was abandoned because the capacity changed. No message is lost: none is deleted unseen.
    async fn poll(&mut self, last: Option<u64>, started: Instant) -> Option<Result<Polled, Error>> {
        let (wish, capacity) = (self.wish, self.wish.borrow().capacity);
        let outdated = async {
            sleep_until(started + HELD).await;
            until(wish, |wish| wish.capacity != capacity).await;
        };
        tokio::select! {
            biased;
            result = self.session.poll(last, capacity) => Some(result),
            never = confirm_recovery(self.client, self.session, self.reporter) => match never {},
            () = outdated => None,
        }
    }

    /// Acts on an answer, and returns the least gap before the next poll.
    async fn take(
        &mut self,
        polled: Polled,
        held_long: bool,
        last: &mut Option<u64>,
        streak: &mut Streak,
    ) -> Result<Duration, Error> {
        let (message, times) = match polled {
            Polled::Message(message) => {
                let times = streak.count(message.id);
                (message, times)
            }
            Polled::Garbled(id, error) => match streak.count(id) {
                ..GARBLED_LIMIT => {
                    warn!(scale_set = %self.session.scale_set, "asking again for message {id}");
                    return Ok(GAP_AFTER_NOTHING);
                }
                times => {
                    warn!(scale_set = %self.session.scale_set, "giving up message {id}: {error}");
                    (Message { id, ..Message::default() }, times)
                }
            },
            Polled::Blank(error) if !held_long => return Err(error),
            Polled::Blank(_) | Polled::Quiet => {
                if matches!(polled, Polled::Blank(_)) {
                    self.session.refresh().await?;
                }
                *streak = Streak::default();
                self.reporter.polled(Batch::default()).await;
                return Ok(GAP_AFTER_NOTHING);
            }
        };
        if times > REPEAT_LIMIT {
            let problem = format!("GitHub keeps sending message {}, and nothing after it", message.id);
            return Err(Trouble::new(Reason::GitHubUnreachable, problem, "Startline will open a new session").into());
        }
        *last = Some(message.id);
        let gap = self.deliver(message).await;
        Ok(if times > 1 { GAP_AFTER_NOTHING } else { gap })
    }

    async fn deliver(&mut self, Message { id, batch, offers, .. }: Message) -> Duration {
        let batch = if self.delivered.contains(&id) { Batch::default() } else { batch };
        let gap = if batch.changes.is_empty() && offers.is_empty() { GAP_AFTER_MESSAGE } else { GAP_AFTER_NEWS };
        self.reporter.polled(batch).await;
        if self.delivered.len() >= REMEMBERED_MESSAGES {
            self.delivered.pop_first();
        }
        self.delivered.insert(id);
        self.backlog.settle(id, &offers).await;
        gap
    }

    /// Waits out a failure. An error means that the session is over.
    async fn recover(&mut self, error: Error, failures: u32) -> Result<(), Error> {
        if error.is_session_gone() {
            return Err(error);
        }
        sleep(self.reporter.setback(&error).await).await;
        if error.retry_at().is_some() || failures == 1 && !error.is_timeout() {
            return Ok(());
        }
        // A new session may cure what this one suffers from. While the old one cannot be deleted, it would get a 409.
        let session = self.session;
        if failures.is_multiple_of(FAILURES_PER_SESSION) {
            return self.client.delete_session(session.scale_set, &session.id).await.map_or(Ok(()), |()| Err(error));
        }
        session.refresh().await.or_else(|error| if error.is_session_gone() { Err(error) } else { Ok(()) })
    }
}

/// A held poll and a dead network look alike for a minute, so a short call tells the pool which it is.
async fn confirm_recovery(client: &ScopeClient, session: &Session, reporter: &mut Reporter) -> Infallible {
    if reporter.is_interrupted() {
        sleep(HELD / 2).await;
        while client.scale_set(session.scale_set).await.is_err() {
            sleep(PROBE_INTERVAL).await;
        }
        reporter.resumed().await;
    }
    std::future::pending().await
}
