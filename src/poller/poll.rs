//! The long poll of one session.

use std::{
    collections::BTreeMap,
    convert::Infallible,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    time::Duration,
};

use tokio::{
    sync::watch,
    time::{Instant, sleep, sleep_until},
};
use tracing::warn;

use super::{DesiredSession, backlog::Backlog, reporter::Reporter, wish::until};
use crate::{
    github::{Error, Message, Polled, ScopeClient, Session},
    model::{Batch, Diagnostic, Reason},
};

/// A poll this old is being held, and may be abandoned.
const HELD: Duration = Duration::from_secs(2);
/// A poll that lasted this long worked, even if something on the way then cut it.
const HELD_LONG: Duration = Duration::from_secs(20);
/// The least time from one poll to the next, by what the first brought, for servers that answer at once.
const GAP_AFTER_NEWS: Duration = Duration::from_millis(10);
const GAP_AFTER_MESSAGE: Duration = Duration::from_millis(100);
const GAP_AFTER_NOTHING: Duration = Duration::from_secs(1);
const PROBE_INTERVAL: Duration = Duration::from_secs(5);
/// A message may be cut on the way once. One that is garbled this often is given up.
const GARBLED_LIMIT: u32 = 4;
/// The same message this often in a row means that the queue is stuck.
const REPEAT_LIMIT: u32 = 3;
const FAILURES_PER_SESSION: u32 = 6;
const REMEMBERED_MESSAGES: usize = 10_000;

/// The messages that the pool has heard, across sessions of one scale set: each id, with a hash of its changes.
/// Nothing promises that a new session does not use an id again for other news.
pub type Delivered = BTreeMap<u64, u64>;

pub struct Poller<'a> {
    pub client: &'a ScopeClient,
    pub session: &'a Session,
    pub wish: &'a watch::Receiver<DesiredSession>,
    pub backlog: &'a Backlog,
    pub reporter: &'a mut Reporter,
    pub delivered: &'a mut Delivered,
}

/// Where one session stands in its queue.
#[derive(Default)]
struct Position {
    last_taken: Option<u64>,
    /// The latest message, and how often in a row it has come.
    streak: Option<(u64, u32)>,
    /// Both count polls in a row.
    failures: u32,
    timeouts: u32,
}

impl Position {
    fn times_seen(&mut self, id: u64) -> u32 {
        let times = self.streak.filter(|(last, _)| *last == id).map_or(1, |(_, times)| times.saturating_add(1));
        self.streak = Some((id, times));
        times
    }
}

impl Poller<'_> {
    /// Returns only when the session is gone or has been given up.
    pub async fn run(mut self) -> Error {
        let mut position = Position::default();
        loop {
            if let Err(error) = self.round(&mut position).await {
                return error;
            }
        }
    }

    /// One poll and the pause after it. An error means that the session is over.
    async fn round(&mut self, position: &mut Position) -> Result<(), Error> {
        let started = Instant::now();
        let Some(result) = self.poll(position, started).await else { return Ok(()) };
        let timed_out = result.as_ref().is_err_and(Error::is_timeout);
        let held_long = started.elapsed() >= HELD_LONG && !timed_out;
        position.timeouts = if timed_out { position.timeouts.saturating_add(1) } else { 0 };
        if held_long {
            self.reporter.backoff.reset();
            position.failures = 0;
        }
        let gap = match result {
            Ok(Polled::Message(message)) => match self.take(message, position).await {
                Ok(gap) => gap,
                Err(error) => return self.recover(error, position).await,
            },
            Ok(Polled::Quiet) => self.note_quiet(position).await,
            Ok(Polled::Blank(_)) if held_long => match self.session.refresh().await {
                Ok(()) => self.note_quiet(position).await,
                Err(error) => return self.recover(error, position).await,
            },
            Ok(Polled::Garbled(id, error)) if position.times_seen(id) >= GARBLED_LIMIT => {
                // The session goes with it, because a new one brings the count that the message held.
                warn!(scale_set = %self.session.scale_set, "deleting message {id}, which cannot be read");
                self.backlog.settle(id, &[]).await;
                return Err(error);
            }
            Ok(Polled::Blank(error) | Polled::Garbled(_, error)) | Err(error) => {
                return self.recover(error, position).await;
            }
        };
        position.failures = 0;
        sleep_until(started + gap).await;
        Ok(())
    }

    /// `None` if it was abandoned because the capacity changed. No message is lost: none is deleted unseen.
    async fn poll(&mut self, position: &Position, started: Instant) -> Option<Result<Polled, Error>> {
        let (wish, capacity) = (self.wish, self.wish.borrow().capacity);
        let outdated = async {
            sleep_until(started + HELD).await;
            until(wish, |wish| wish.capacity != capacity).await;
        };
        // Where polls alone keep vanishing, only an answer shows recovery.
        let may_confirm = self.reporter.is_interrupted() && position.timeouts < 2;
        tokio::select! {
            biased;
            result = self.session.poll(position.last_taken, capacity) => Some(result),
            never = confirm_recovery(self.client, self.session, self.reporter), if may_confirm => match never {},
            () = outdated => None,
        }
    }

    async fn note_quiet(&mut self, position: &mut Position) -> Duration {
        position.streak = None;
        self.reporter.polled(Batch::default()).await;
        GAP_AFTER_NOTHING
    }

    /// Delivers a message unless it was delivered before, and returns the least gap before the next poll.
    async fn take(&mut self, message: Message, position: &mut Position) -> Result<Duration, Error> {
        let Message { id, batch, offers, skipped } = message;
        let times = position.times_seen(id);
        if times > REPEAT_LIMIT {
            let problem = format!("GitHub keeps sending message {id}, and nothing after it");
            return Err(Diagnostic::new(Reason::GitHubUnreachable, problem, "Startline will open a new session").into());
        }
        let content = BuildHasherDefault::<DefaultHasher>::new().hash_one(&batch.changes);
        let batch = if self.delivered.get(&id) == Some(&content) { Batch::default() } else { batch };
        let gap = match times {
            1 if batch.changes.is_empty() && offers.is_empty() => GAP_AFTER_MESSAGE,
            1 => GAP_AFTER_NEWS,
            _ => GAP_AFTER_NOTHING,
        };
        self.reporter.polled(batch).await;
        if self.delivered.len() >= REMEMBERED_MESSAGES {
            self.delivered.pop_first();
        }
        self.delivered.insert(id, content);
        position.last_taken = Some(id);
        if skipped > 0 {
            self.backlog.ask_for_offers();
        }
        self.backlog.settle(id, &offers).await;
        Ok(gap)
    }

    /// Waits out a failure. An error means that the session is over.
    async fn recover(&mut self, error: Error, position: &mut Position) -> Result<(), Error> {
        if error.is_session_gone() {
            return Err(error);
        }
        sleep(self.reporter.setback(&error).await).await;
        if error.retry_at().is_some() {
            return Ok(());
        }
        position.failures = position.failures.saturating_add(1);
        if position.failures == 1 && !error.is_timeout() {
            return Ok(());
        }
        // A new session may cure what this one suffers from. While the old one cannot be deleted, it would get a 409.
        let session = self.session;
        if position.failures.is_multiple_of(FAILURES_PER_SESSION) {
            return self.client.delete_session(session.scale_set, &session.id).await.map_or(Ok(()), |()| Err(error));
        }
        session.refresh().await.or_else(|error| if error.is_session_gone() { Err(error) } else { Ok(()) })
    }
}

/// A held poll and a dead network look alike for a minute, so a short call tells the pool which it is.
async fn confirm_recovery(client: &ScopeClient, session: &Session, reporter: &mut Reporter) -> Infallible {
    sleep(HELD / 2).await;
    while client.scale_set(session.scale_set).await.is_err() {
        sleep(PROBE_INTERVAL).await;
    }
    reporter.resumed().await;
    std::future::pending().await
}
