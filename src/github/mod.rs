//! The client for GitHub's REST API and its scale-set service.
//!
//! ```text
//! GitHub ─▶ Dispatcher (per credential: rate limits, installation tokens)
//!             └─▶ ScopeClient (per credential and scope: admin token) ─▶ Session (queue token)
//! ```
//!
//! A failed call is retried here only to replace a token, because only the caller knows what is safe to repeat.

pub mod app;
mod audience;
mod client;
mod credential;
mod credentials;
mod dispatcher;
mod error;
mod experiments;
mod groups;
mod jobs;
mod json;
pub mod manifest;
mod message;
mod past_jobs;
pub mod probe;
mod proxy;
mod rate_limit;
mod reruns;
mod runners;
mod scale_sets;
mod session;
#[cfg(test)]
#[cfg(feature = "fakes")]
pub mod tests;
mod token_cache;
mod token_chain;
mod transport;
mod versions;
mod workflows;

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

pub use audience::GroupRef;
pub use client::ScopeClient;
use client::ScopeState;
pub use credentials::Credentials;
use dispatcher::Dispatcher;
pub use error::Error;
pub use experiments::ScaleSetEdit;
pub use message::{Message, RequestId};
pub use past_jobs::{Page, PastRun};
pub use proxy::Proxies;
pub use rate_limit::{Api, Usage};
pub use reruns::{CachedRun, RerunAnswer};
#[cfg(test)]
pub use runners::Registration;
pub use scale_sets::ScaleSet;
use secrecy::{ExposeSecret, SecretString};
pub use session::{Polled, Session};
pub use transport::{Transport, error_chain, read_certificates};
pub use workflows::WorkflowRun;

use crate::{
    clock::Clock,
    model::{CredentialName, Scope},
};

/// Pools can name any credential and scope, so a registry of this size drops the entries that no client uses.
const REGISTRY_SOFT_LIMIT: usize = 1000;

/// Creates clients that share tokens and rate limits.
#[derive(Clone)]
pub struct GitHub(Arc<Shared>);

struct Shared {
    transport: Transport,
    credentials: Credentials,
    clock: Clock,
    dispatchers: Registry<CredentialName, Dispatcher>,
    scopes: Registry<(CredentialName, Scope), ScopeState>,
}

impl GitHub {
    pub fn new(transport: Transport, credentials: Credentials, clock: Clock) -> Self {
        Self(Arc::new(Shared { transport, credentials, clock, dispatchers: Registry::new(), scopes: Registry::new() }))
    }

    /// Call this once per pool: a client and its clones share one pool's limits on concurrent calls.
    pub fn scope(&self, credential: &CredentialName, scope: &Scope) -> ScopeClient {
        let Shared { credentials, scopes, .. } = &*self.0;
        let (dispatcher, key) = (self.dispatcher(credential), (credential.clone(), scope.clone()));
        ScopeClient::new(scopes.get_or(key, || ScopeState::new(dispatcher, credentials.clone(), scope.clone())))
    }

    /// For a command that is given one token.
    pub fn with_token(transport: Transport, token: &SecretString, scope: &Scope, clock: Clock) -> ScopeClient {
        let files = [("github_url", scope.to_string()), ("github_token", token.expose_secret().to_owned())];
        let files = files.map(|(name, content)| (name.to_owned(), content.into_bytes()));
        let credentials = Credentials::from_secrets(vec![("token".into(), files.into())]);
        Self::new(transport, credentials, clock).scope(&"token".into(), scope)
    }

    fn dispatcher(&self, credential: &CredentialName) -> Arc<Dispatcher> {
        let Shared { transport, clock, dispatchers, .. } = &*self.0;
        dispatchers.get_or(credential.clone(), || Dispatcher::new(credential.clone(), transport.clone(), *clock))
    }

    /// Each credential's call counts and remaining quota, for metrics.
    pub fn usage(&self) -> Vec<Usage> {
        lock(&self.0.dispatchers.0).values().map(|dispatcher| dispatcher.rate_limits.usage()).collect()
    }
}

/// One shared value per key, created on first use.
struct Registry<K, V>(Mutex<BTreeMap<K, Arc<V>>>);

impl<K: Ord, V> Registry<K, V> {
    fn new() -> Self {
        Self(Mutex::default())
    }

    fn get_or(&self, key: K, make: impl FnOnce() -> V) -> Arc<V> {
        let mut values = lock(&self.0);
        if values.len() >= REGISTRY_SOFT_LIMIT && !values.contains_key(&key) {
            values.retain(|_, value| Arc::strong_count(value) > 1);
        }
        values.entry(key).or_insert_with(|| Arc::new(make())).clone()
    }
}

/// Ignores poisoning: every lock here guards a cache or a counter, which stays usable after a panic elsewhere.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
