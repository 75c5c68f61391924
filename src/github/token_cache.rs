//! A token that many callers share and one of them renews.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use jiff::Timestamp;

use super::{Error, credential::Fingerprint, lock};
use crate::{
    clock::Clock,
    model::{Monotonic, Reason, elapsed, later},
};

const RENEW_EARLY: Duration = Duration::from_secs(60);
/// For a token whose expiry is unknown, or has passed by our clock. A 401 corrects the guess.
const ASSUMED_LIFE: Duration = Duration::from_secs(600);
/// How long a failure answers for everyone, at first and at most.
const FIRST_HOLD: Duration = Duration::from_secs(1);
const LONGEST_HOLD: Duration = Duration::from_secs(15);

pub struct TokenCache<T> {
    clock: Clock,
    state: Mutex<State<T>>,
    renewing: tokio::sync::Mutex<()>,
}

struct State<T> {
    token: Option<Token<T>>,
    failure: Option<Failure>,
    /// Until then a 401 is not blamed on the token.
    trusted_until: Monotonic,
}

struct Token<T> {
    value: Arc<T>,
    identity: Fingerprint,
    renew_at: Monotonic,
    expires: Monotonic,
}

struct Failure {
    error: Error,
    identity: Fingerprint,
    hold: Duration,
    until: Monotonic,
}

impl<T> TokenCache<T> {
    pub fn new(clock: Clock) -> Self {
        let state = State { token: None, failure: None, trusted_until: Monotonic::MIN };
        Self { clock, state: Mutex::new(state), renewing: tokio::sync::Mutex::new(()) }
    }

    /// The token for `identity`. `mint` makes one, and gives its expiry by the calendar.
    pub async fn get<F>(&self, identity: Fingerprint, mint: impl FnOnce() -> F) -> Result<Arc<T>, Error>
    where
        F: Future<Output = Result<(T, Option<Timestamp>), Error>>,
    {
        if let Some(known) = self.known(identity) {
            return known;
        }
        let _renewing = match (self.renewing.try_lock(), self.usable()) {
            (Ok(guard), _) => guard,
            (Err(_), Some(old)) => return Ok(old),
            (Err(_), None) => self.renewing.lock().await,
        };
        if let Some(known) = self.known(identity) {
            return known;
        }
        // Boxed, or every call's future would be as large as the whole token chain.
        match Box::pin(mint()).await {
            Ok((value, expires)) => Ok(self.keep(identity, value, expires)),
            Err(error) => {
                self.note_failure(identity, error.clone());
                self.usable().ok_or(error)
            }
        }
    }

    /// The last token, if it has not expired. It bridges a renewal that is slow or fails.
    pub fn usable(&self) -> Option<Arc<T>> {
        lock(&self.state).usable(self.clock.now())
    }

    /// Drops a token that GitHub refused, and says whether to try again with another.
    pub fn discard(&self, refused: &Arc<T>) -> bool {
        let mut state = lock(&self.state);
        if self.clock.now() < state.trusted_until {
            return false;
        }
        state.token.take_if(|token| Arc::ptr_eq(&token.value, refused));
        true
    }

    /// A new token was refused as well. Minting one for each call would only spend the quota.
    pub fn stop_discarding(&self) {
        lock(&self.state).trusted_until = later(self.clock.now(), LONGEST_HOLD);
    }

    fn known(&self, identity: Fingerprint) -> Option<Result<Arc<T>, Error>> {
        let (state, now) = (lock(&self.state), self.clock.now());
        if let Some(token) = state.token.as_ref().filter(|token| token.identity == identity && now < token.renew_at) {
            return Some(Ok(token.value.clone()));
        }
        let failure = state.failure.as_ref().filter(|failure| failure.identity == identity && now < failure.until)?;
        Some(state.usable(now).ok_or_else(|| failure.error.clone()))
    }

    fn keep(&self, identity: Fingerprint, value: T, expires: Option<Timestamp>) -> Arc<T> {
        let life = expires.map(|expires| elapsed(self.clock.wall(), expires)).filter(|life| !life.is_zero());
        let (life, now, value) = (life.unwrap_or(ASSUMED_LIFE), self.clock.now(), Arc::new(value));
        let renew_at = later(now, life.saturating_sub(RENEW_EARLY).max(life / 2));
        let token = Token { value: value.clone(), identity, renew_at, expires: later(now, life) };
        *lock(&self.state) = State { token: Some(token), failure: None, trusted_until: Monotonic::MIN };
        value
    }

    fn note_failure(&self, identity: Fingerprint, error: Error) {
        let (mut state, now) = (lock(&self.state), self.clock.now());
        let reason = error.diagnostic().reason;
        if reason == Reason::CredentialsRejected {
            // A bad replacement must show now, while someone is watching, and not when the old token expires.
            state.token.take_if(|token| token.identity != identity);
        }
        let last = state.failure.as_ref().filter(|failure| failure.identity == identity);
        let hold = last.map_or(FIRST_HOLD, |failure| (failure.hold * 2).min(LONGEST_HOLD));
        let until = error.retry_at().unwrap_or(Monotonic::MAX).min(later(now, hold));
        state.failure = Some(Failure { error, identity, hold, until });
    }
}

impl<T> State<T> {
    fn usable(&self, now: Monotonic) -> Option<Arc<T>> {
        self.token.as_ref().filter(|token| now < token.expires).map(|token| token.value.clone())
    }
}
