//! The client for GitHub's REST API and its scale-set service.
//!
//! ```text
//! GitHub ─▶ Account (per credential: rate budget, installation tokens)
//!             └─▶ ScopeClient (per credential and scope: admin token) ─▶ Session (queue token)
//! ```
//!
//! Nothing here retries a call that failed, except to replace a token: callers know what is safe to repeat.

mod account;
pub mod app;
mod client;
mod credential;
mod credentials;
mod error;
mod groups;
mod jobs;
mod json;
pub mod manifest;
mod message;
pub mod probe;
mod rate_limit;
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

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use account::Account;
pub use client::ScopeClient;
use client::ScopeState;
pub use credentials::Credentials;
pub use error::Error;
pub use message::{Message, RequestId};
pub use rate_limit::{Api, Usage};
#[cfg(test)]
pub use runners::Registration;
pub use scale_sets::{GroupId, ScaleSet};
pub use session::{Polled, Session};
pub use transport::Transport;

use crate::{
    clock::Clock,
    model::{CredentialName, Scope},
};

/// Pools name credentials and scopes freely. Beyond this many, those that no client uses are forgotten.
const KEPT_UNUSED: usize = 1000;

/// Hands out clients that share tokens and rate budgets.
#[derive(Clone)]
pub struct GitHub(Arc<Shared>);

struct Shared {
    transport: Transport,
    credentials: Credentials,
    clock: Clock,
    accounts: Registry<CredentialName, Account>,
    scopes: Registry<(CredentialName, Scope), ScopeState>,
}

impl GitHub {
    pub fn new(transport: Transport, credentials: Credentials, clock: Clock) -> Self {
        Self(Arc::new(Shared { transport, credentials, clock, accounts: Registry::new(), scopes: Registry::new() }))
    }

    /// Call this once per pool: a client and its clones share one pool's allowance of concurrent calls.
    pub fn scope(&self, credential: &CredentialName, scope: &Scope) -> ScopeClient {
        let Shared { credentials, scopes, .. } = &*self.0;
        let (account, key) = (self.account(credential), (credential.clone(), scope.clone()));
        ScopeClient::new(scopes.get_or(key, || ScopeState::new(account, credentials.clone(), scope.clone())))
    }

    fn account(&self, credential: &CredentialName) -> Arc<Account> {
        let Shared { transport, clock, accounts, .. } = &*self.0;
        accounts.get_or(credential.clone(), || Account::new(credential.clone(), transport.clone(), *clock))
    }

    /// What each credential has spent, for metrics.
    pub fn usage(&self) -> Vec<Usage> {
        lock(&self.0.accounts.0).values().map(|account| account.budget.usage()).collect()
    }
}

/// One shared value per key, made on first use.
struct Registry<K, V>(Mutex<BTreeMap<K, Arc<V>>>);

impl<K: Ord, V> Registry<K, V> {
    fn new() -> Self {
        Self(Mutex::default())
    }

    fn get_or(&self, key: K, make: impl FnOnce() -> V) -> Arc<V> {
        let mut values = lock(&self.0);
        if values.len() >= KEPT_UNUSED && !values.contains_key(&key) {
            values.retain(|_, value| Arc::strong_count(value) > 1);
        }
        values.entry(key).or_insert_with(|| Arc::new(make())).clone()
    }
}

/// Every lock here guards a cache or a counter, which a panic elsewhere leaves usable.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
