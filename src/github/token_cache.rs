//! A token that many callers share and one of them renews.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use jiff::Timestamp;

use super::{Error, credential::Fingerprint, lock};
use crate::{
    clock::Clock,
    model::{Backoff, Monotonic, Reason, elapsed, later},
};

const RENEW_EARLY: Duration = Duration::from_secs(60);
/// For a token whose expiry is unknown, or has already passed by our clock. If the guess is too long, a 401 shows it.
const ASSUMED_TTL: Duration = Duration::from_secs(600);
/// How long a failed renewal is returned to every caller before another is attempted.
const FAILURE_BACKOFF: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(15));

pub struct TokenCache<T> {
    clock: Clock,
    state: Mutex<State<T>>,
    renewing: tokio::sync::Mutex<()>,
}

struct State<T> {
    token: Option<Token<T>>,
    failure: Option<Failure>,
    /// Until this time, a 401 does not cause the token to be discarded.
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
    /// How many failures in a row came before this one.
    repeats: u32,
    until: Monotonic,
}

impl<T> TokenCache<T> {
    pub fn new(clock: Clock) -> Self {
        let state = State { token: None, failure: None, trusted_until: Monotonic::MIN };
        Self { clock, state: Mutex::new(state), renewing: tokio::sync::Mutex::new(()) }
    }

    /// The token for `identity`. If a new one is needed, `mint` creates it and returns it with its expiry.
    pub async fn get<F>(&self, identity: Fingerprint, mint: impl FnOnce() -> F) -> Result<Arc<T>, Error>
    where
        F: Future<Output = Result<(T, Option<Timestamp>), Error>>,
    {
        if let Some(cached) = self.cached(identity) {
            return cached;
        }
        let _renewing = match (self.renewing.try_lock(), self.usable()) {
            (Ok(guard), _) => guard,
            (Err(_), Some(old)) => return Ok(old),
            (Err(_), None) => self.renewing.lock().await,
        };
        if let Some(cached) = self.cached(identity) {
            return cached;
        }
        // Boxed, or every call's future would be as large as the whole token chain.
        match Box::pin(mint()).await {
            Ok((value, expires)) => Ok(self.store(identity, value, expires)),
            Err(error) => {
                self.record_failure(identity, error.clone());
                self.usable().ok_or(error)
            }
        }
    }

    /// The last token, if it has not expired. Callers use it while a renewal is slow or failing.
    pub fn usable(&self) -> Option<Arc<T>> {
        lock(&self.state).usable(self.clock.now())
    }

    /// Drops a token that GitHub refused, and returns whether the caller should retry with a new one.
    pub fn discard(&self, refused: &Arc<T>) -> bool {
        let mut state = lock(&self.state);
        if self.clock.now() < state.trusted_until {
            return false;
        }
        state.token.take_if(|token| Arc::ptr_eq(&token.value, refused));
        true
    }

    /// As [`Self::discard`], but allows one retry only. If `is_retry`, a fresh token was refused too, and minting
    /// another for each call would only waste the quota.
    pub fn discard_once(&self, refused: &Arc<T>, is_retry: bool) -> bool {
        if is_retry {
            lock(&self.state).trusted_until = later(self.clock.now(), FAILURE_BACKOFF.max);
        }
        !is_retry && self.discard(refused)
    }

    fn cached(&self, identity: Fingerprint) -> Option<Result<Arc<T>, Error>> {
        let (state, now) = (lock(&self.state), self.clock.now());
        if let Some(token) = state.token.as_ref().filter(|token| token.identity == identity && now < token.renew_at) {
            return Some(Ok(token.value.clone()));
        }
        let failure = state.failure.as_ref().filter(|failure| failure.identity == identity && now < failure.until)?;
        Some(state.usable(now).ok_or_else(|| failure.error.clone()))
    }

    fn store(&self, identity: Fingerprint, value: T, expires: Option<Timestamp>) -> Arc<T> {
        let ttl = expires.map(|expires| elapsed(self.clock.wall(), expires)).filter(|ttl| !ttl.is_zero());
        let (ttl, now, value) = (ttl.unwrap_or(ASSUMED_TTL), self.clock.now(), Arc::new(value));
        let renew_at = later(now, ttl.saturating_sub(RENEW_EARLY).max(ttl / 2));
        let token = Token { value: value.clone(), identity, renew_at, expires: later(now, ttl) };
        *lock(&self.state) = State { token: Some(token), failure: None, trusted_until: Monotonic::MIN };
        value
    }

    fn record_failure(&self, identity: Fingerprint, error: Error) {
        let (mut state, now) = (lock(&self.state), self.clock.now());
        let reason = error.diagnostic().reason;
        if reason == Reason::CredentialsRejected {
            // A bad new credential must fail now, while someone is watching, and not when the old token expires.
            state.token.take_if(|token| token.identity != identity);
        }
        let last = state.failure.as_ref().filter(|failure| failure.identity == identity);
        let repeats = last.map_or(0, |failure| failure.repeats.saturating_add(1));
        let until = error.retry_at().unwrap_or(Monotonic::MAX).min(later(now, FAILURE_BACKOFF.delay(repeats)));
        state.failure = Some(Failure { error, identity, repeats, until });
    }
}

impl<T> State<T> {
    fn usable(&self, now: Monotonic) -> Option<Arc<T>> {
        self.token.as_ref().filter(|token| now < token.expires).map(|token| token.value.clone())
    }
}
